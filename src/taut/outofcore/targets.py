"""What a pass makes: each target says what a block of it needs, and takes what was computed."""

import math
from collections.abc import Sequence

from taut.dtypes import Array
from taut.graph import Node, Region
from taut.outofcore.regions import Lengths, overlap
from taut.outofcore.rules import Need
from taut.outofcore.sinks import MemorySink, Sink


def byte_size(node: Node) -> int:
    return math.prod(node.dims) * node.dtype.itemsize


class Target:
    node: Node
    operands: tuple[Node, ...]
    shape: Lengths  # which is cut into blocks
    is_earlier = True  # whether it is made for later passes, and is not an output
    is_in_order = False  # whether its blocks must be consecutive runs of its values
    sink: Sink | None = None  # without one, blocks come back to whoever runs the pass

    def needs(self, region: Region) -> list[Need]:
        return [(operand, region) for operand in self.operands]

    def needs_for(self, element: Region, region: Region) -> list[Need]:
        """The part of a block's needs on which one element of the node depends."""
        return [(self.node, overlap(element, region))]

    def results(self, parts: list[Node]) -> list[Node]:
        """What to compute for a block, from a node for each need."""
        return parts

    @property
    def held_bytes(self) -> int:
        """The memory that this takes from its first block on."""
        return 0

    def accept(self, region: Region, results: Sequence[Array]) -> None:
        if self.sink is not None:
            self.sink.write(region, results[0])

    def finish(self) -> Array | None:
        """The node's value, if it has been kept in memory."""
        return self.sink.array if isinstance(self.sink, MemorySink) else None


class Copy(Target):
    """A node's values, which go to a sink."""

    def __init__(self, node: Node, sink: Sink, *, is_earlier: bool = False) -> None:
        self.node, self.operands, self.shape, self.sink = node, (node,), node.dims, sink
        self.is_earlier = is_earlier

    @staticmethod
    def in_memory(node: Node, *, is_earlier: bool = False) -> "Copy":
        return Copy(node, MemorySink(node.dims, node.dtype), is_earlier=is_earlier)

    @property
    def held_bytes(self) -> int:
        return byte_size(self.node) if isinstance(self.sink, MemorySink) else 0


class Streamed(Target):
    """Nodes of one shape, whose blocks go together to whoever runs the pass. It has `reserved` bytes for them."""

    is_earlier = False

    def __init__(self, nodes: Sequence[Node], *, in_order: bool, reserved: int = 0) -> None:
        self.node, self.operands, self.shape, self.is_in_order = nodes[0], tuple(nodes), nodes[0].dims, in_order
        self._reserved = reserved

    @property
    def held_bytes(self) -> int:
        return self._reserved
