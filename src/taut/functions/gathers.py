"""The functions that index with integer arrays."""

from taut import graph
from taut.dtypes import BOOL, INT64
from taut.errors import IndexingError, SchemaError
from taut.functions.arithmetic import maximum, minimum, subtract
from taut.functions.conversions import in_order
from taut.functions.indexing import gather
from taut.functions.joins import flat_or_along
from taut.functions.operands import Unsupported, spread, tensor
from taut.graph import Node, Operand

__all__ = ["take", "take_along_axis"]


def take(a: Operand, indices: Operand, axis: int | None = None, *, mode: str = "raise") -> Node:
    x, axis = flat_or_along("take", a, axis)
    positions, length = tensor(indices), graph.size_node(x.shape[axis])
    if mode not in ("raise", "wrap", "clip") or positions.dtype.kind not in "biu" or x.shape[axis] == 0:
        raise Unsupported(f"take has no definition for {positions.describe()} in {x.describe()}, mode {mode!r}")
    if mode != "raise" or positions.dtype == BOOL:
        positions = graph.astype(positions, INT64)
    if mode == "wrap":
        positions = graph.apply("remainder", positions, length)
    elif mode == "clip":
        positions = minimum(maximum(positions, 0), subtract(length, 1))
    return in_order(gather(x, {axis: positions}, axis), "C")


def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Node:
    x, axis = flat_or_along("take_along_axis", arr, axis)
    positions = tensor(indices)
    if positions.dtype.kind not in "iu":
        raise IndexingError(f"error in take_along_axis: indices must be integers, not {positions.describe()}")
    if positions.ndim != x.ndim:
        raise SchemaError(f"error in take_along_axis: {positions.describe()} and {x.describe()} differ in rank")
    counters = {k: positions if k == axis else spread(graph.iota(dim), k, x.ndim) for k, dim in enumerate(x.shape)}
    return gather(x, counters, 0)
