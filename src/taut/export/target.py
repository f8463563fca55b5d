"""What lowering needs to know of a runtime: the operations that it has kernels for, and in which dtypes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from taut.dtypes import name_of
from taut.graph import Node

BOOLEAN = frozenset({"bool"})
SINGLE = frozenset({"float32"})
FLOATS = frozenset({"float32", "float64"})
HALVES = frozenset({"float16", "bfloat16"})
INTEGERS = frozenset({"int32", "int64"})
NARROW = frozenset({"int8", "uint8", "int16", "uint16"})
UNSIGNED = frozenset({"uint32", "uint64"})
NUMBERS = FLOATS | INTEGERS
EVERY = BOOLEAN | NARROW | UNSIGNED | HALVES | NUMBERS


class Kernel(NamedTuple):
    """One row of a target's table. `form` is whatever that target needs to write the operation."""

    form: Any
    dtypes: frozenset[str]
    max_rank: int = 64
    broadcasts: bool = True


@dataclass(frozen=True)
class Target:
    name: str
    kernels: Mapping[str, Kernel]
    dtypes: frozenset[str]  # that its tensors can have
    broadcast_rank: int = 64  # the most axes over which its elementwise kernels broadcast
    narrows: bool = False  # whether float32 stands in for float64
    wants_long_rows: bool = False  # whether it is slow along a short last axis
    keeps: Callable[[Node], bool] = lambda node: False  # nodes that it writes itself, whatever they are
    edition: str = ""  # for messages, where another edition has more kernels

    @property
    def has_doubles(self) -> bool:
        return "float64" in self.kernels["add"].dtypes

    def runs(self, node: Node) -> bool:
        kernel = self.kernels.get(node.op.name)
        if kernel is None or max(x.ndim for x in (node, *node.args)) > kernel.max_rank:
            return False
        typed = (node, *node.args) if node.op.name == "bare_astype" else value_operands(node)
        return all(name_of(x.dtype) in kernel.dtypes for x in typed)

    def broadcasts(self, node: Node) -> bool:
        """Whether the kernel takes the operands in the shapes that they have."""
        if not node.op.elementwise or len(node.args) < 2:
            return True
        same_shapes = all(x.shape == node.shape for x in node.args)
        return node.ndim <= self.broadcast_rank and (same_shapes or self.kernels[node.op.name].broadcasts)


_VALUE_OPERANDS = {
    **dict.fromkeys(("where", "bare_where"), slice(1, None)),
    **dict.fromkeys(("bare_scatter", "bare_place"), slice(1, 2)),
    **dict.fromkeys(("bare_reshape", "bare_broadcast", "bare_gather", "bare_gather_rows", "bare_top"), slice(1)),
    **dict.fromkeys(("put", "paste"), slice(2)),
    **dict.fromkeys(("gather", "top", "ldexp"), slice(1)),
}


def value_positions(node: Node) -> range:
    """Which operands hold values, as opposed to conditions, indices and shapes."""
    return range(len(node.args))[_VALUE_OPERANDS.get(node.op.name, slice(None))]


def value_operands(node: Node) -> list[Node]:
    return [node.args[position] for position in value_positions(node)]
