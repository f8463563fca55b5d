"""The strides that NumPy would give a value, which decide whether a reshape is a view or a copy."""

from collections.abc import Sequence
from typing import Any

from taut.graph import Node
from taut.graph.movement import CONCATENATE, LAY_OUT, UPDATE, VIEWS
from taut.planner.indices import dense_strides
from taut.planner.layouts import Strides, memory_order, view_strides

_KEEP_THEIR_ORDER = (UPDATE.name, "scatter")


def of_array(array: Any) -> Strides:
    return tuple([stride // array.dtype.itemsize for stride in array.strides])


def of_node(node: Node, operands: list[Strides]) -> Strides:
    """The strides of any node, from its operands'."""
    if node.op in VIEWS and 0 not in node.shape and (viewed := view_strides(node, operands[0])):
        return viewed[1]
    if "array" in node.attrs:
        return of_array(node.attrs["array"])
    return dense_strides(node.dims, _order(node, operands) if node.ndim > 1 else None)


def _order(node: Node, operands: list[Strides]) -> Sequence[int] | None:
    described = [(x.dims, strides) for x, strides in zip(node.args, operands, strict=True)]
    if node.op is LAY_OUT:
        return list(node.attrs["order"])
    if node.op.elementwise or node.op is CONCATENATE:
        return memory_order(node.ndim, described)
    if node.op.name in _KEEP_THEIR_ORDER:
        return memory_order(node.ndim, described[:1])
    if "keepdims" in node.attrs and not node.op.name.startswith("arg"):
        rank = node.args[0].ndim
        kept = [axis for axis in range(rank) if node.attrs["keepdims"] or axis not in node.attrs["axes"]]
        return [kept.index(axis) for axis in memory_order(rank, described[:1]) if axis in kept]
    return None


def is_row_major(shape: Sequence[int], strides: Strides) -> bool:
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense_strides(shape), strict=True))


def overlaps_itself(shape: Sequence[int], strides: Strides) -> bool:
    """Whether two indices may name one element."""
    reach = 1
    for stride, length in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride < reach:
            return True
        reach += stride * (length - 1)
    return False
