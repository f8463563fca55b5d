"""Finds a long axis's mean and variance in one pass over memory instead of two, as accurately.

A short block is summed, and then measured against its own mean `m` while it is still in registers. For the whole
mean `c`, a block of `k` values adds `sum((x - m)**2) + (m - c) * (2 * sum(x - m) + k * (m - c))` to the squares.
"""

from collections.abc import Sequence

from taut import graph
from taut.dtypes import is_float
from taut.graph import Node, apply
from taut.graph.elementwise import CAST
from taut.graph.leaves import CONSTANT, SIZE
from taut.graph.reductions import REDUCTIONS
from taut.planner.boundaries import reduced_length
from taut.planner.machine import Machine
from taut.planner.simplify import is_library_call

_BLOCK = 64  # a power of two, which divides exactly
_FEWEST_BLOCKS = 16


def share_a_pass(roots: Sequence[Node], machine: Machine) -> list[Node]:
    """Rewrite each long variance of a simplified graph to share the pass that finds its mean."""
    totals = {
        node: total
        for node in graph.topological(roots)
        if (total := _total_behind(node)) is not None and machine.reads_once(total) and _is_long(total)
    }
    if not totals:
        return list(roots)
    replaced = set(totals.values())

    def visit(old: Node, args: list[Node]) -> Node:
        node = graph.rebuild(old, args)
        if old in totals:
            x, centre = args[0].args[0].args
            return _squares(x, centre, *node.attrs["axes"])
        return _total(args[0], *node.attrs["axes"]) if old in replaced else node

    return graph.interpret(roots, visit)


def _is_sum(node: Node) -> bool:
    return node.op is REDUCTIONS["sum"] and is_float(node.dtype) and not is_library_call(node)


def _divides_by(mean: Node, count: int, like: Node) -> bool:
    if mean.op.name not in ("divide", "multiply"):
        return False
    factor, is_division = mean.args[1], mean.op.name == "divide"
    if factor.op is CAST and factor.args[0].op is SIZE:
        return is_division and bool(factor.args[0].attrs["size"] == count)
    return factor.op is CONSTANT and bool(factor.attrs["value"] == like.dtype.type(count if is_division else 1 / count))


def _total_behind(node: Node) -> Node | None:
    """`sum(x)`, if this node is `sum((x - sum(x) / count)**2)`."""
    if not _is_sum(node) or node.args[0].op.name not in ("square", "multiply"):
        return None
    difference, *others = dict.fromkeys(node.args[0].args)
    if others or difference.op.name != "subtract":
        return None
    x, mean = difference.args
    if not _divides_by(mean, reduced_length(node), node):
        return None
    total = mean.args[0]
    return total if _is_sum(total) and total.args == (x,) and total.attrs == node.attrs else None


def _is_long(total: Node) -> bool:
    return len(total.attrs["axes"]) == 1 and reduced_length(total) >= _BLOCK * _FEWEST_BLOCKS


def _sum(x: Node, axis: int) -> Node:
    return graph.reduce("sum", x, axis, keepdims=True, dtype=x.dtype)


def _times(x: Node, number: float) -> Node:
    return apply("multiply", x, x.dtype.type(number))


class _Blocks:
    """An axis cut into blocks, and perhaps a remainder.

    Each call makes new nodes. The planner would store a mean that was shared, and then read the blocks again.
    """

    def __init__(self, x: Node, axis: int) -> None:
        self._x, self._axis, self._before = x, axis, (slice(None),) * axis
        self._count, left = divmod(x.dims[axis], _BLOCK)
        self.rest = graph.index(x, (*self._before, slice(-left, None))) if left else None

    def values(self) -> Node:
        x, axis = self._x, self._axis
        whole = graph.index(x, (*self._before, slice(self._count * _BLOCK)))
        return graph.reshape(whole, (*x.dims[:axis], self._count, _BLOCK, *x.dims[axis + 1 :]))

    def deviations(self) -> Node:
        values = self.values()
        return apply("subtract", values, _times(_sum(values, self._axis + 1), 1 / _BLOCK))

    def sums(self, values: Node) -> Node:
        """Sum each block, keeping the array's own rank."""
        return graph.index(_sum(values, self._axis + 1), (*self._before, slice(None), 0))


def _total(x: Node, axis: int) -> Node:
    blocks = _Blocks(x, axis)
    total = _sum(blocks.sums(blocks.values()), axis)
    return total if blocks.rest is None else apply("add", total, _sum(blocks.rest, axis))


def _squares(x: Node, centre: Node, axis: int) -> Node:
    blocks = _Blocks(x, axis)
    shift = apply("subtract", _times(blocks.sums(blocks.values()), 1 / _BLOCK), centre)
    between = apply("multiply", shift, apply("add", _times(blocks.sums(blocks.deviations()), 2), _times(shift, _BLOCK)))
    total = _sum(apply("add", blocks.sums(apply("square", blocks.deviations())), between), axis)
    if blocks.rest is None:
        return total
    return apply("add", total, _sum(apply("square", apply("subtract", blocks.rest, centre)), axis))
