"""NumPy's named reductions and running totals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64
from taut.errors import SchemaError
from taut.functions.arithmetic import divide, maximum, sqrt, square, subtract
from taut.functions.folds import fold, selection
from taut.functions.operands import Unsupported, concrete, stored_as, tensor
from taut.functions.views import atleast_1d
from taut.graph import Node, Operand
from taut.graph.movement import normalize_axis
from taut.graph.reductions import reduced_shape

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "max",
    "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def sum(a: Operand, axis: Any = None, dtype: Any = None, **options: Any) -> Node:
    return fold(np.add, a, axis, dtype, **options)


def prod(a: Operand, axis: Any = None, dtype: Any = None, **options: Any) -> Node:
    return fold(np.multiply, a, axis, dtype, **options)


def min(a: Operand, axis: Any = None, **options: Any) -> Node:
    return fold(np.minimum, a, axis, None, **options)


def max(a: Operand, axis: Any = None, **options: Any) -> Node:
    return fold(np.maximum, a, axis, None, **options)


def any(a: Operand, axis: Any = None, *, keepdims: bool = False, where: Operand = True) -> Node:
    return fold(np.logical_or, a, axis, keepdims=keepdims, where=where)


def all(a: Operand, axis: Any = None, *, keepdims: bool = False, where: Operand = True) -> Node:
    return fold(np.logical_and, a, axis, keepdims=keepdims, where=where)


def argmin(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return graph.reduce("argmin", tensor(a), axis, keepdims)


def argmax(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return graph.reduce("argmax", tensor(a), axis, keepdims)


def cumsum(a: Operand, axis: int | None = None, dtype: Any = None) -> Node:
    return graph.scan("cumsum", tensor(a), axis, dtype)


def cumprod(a: Operand, axis: int | None = None, dtype: Any = None) -> Node:
    return graph.scan("cumprod", tensor(a), axis, dtype)


def _cumulative(name: str, x: Operand, axis: int | None, dtype: Any, include_initial: bool) -> Node:
    node = atleast_1d(x)
    if axis is None and node.ndim > 1:
        raise SchemaError(f"error in {name}: {node.describe()} has several axes, so one must be named")
    axis = normalize_axis(name, axis or 0, node.ndim)
    totals = graph.scan(name, node, axis, dtype)
    if not concrete(include_initial, "include_initial"):
        return totals
    initial = stored_as(int(name == "cumprod"), totals.dtype)
    return graph.concatenate([graph.broadcast_to(initial, reduced_shape(node.shape, (axis,), True)), totals], axis)


def cumulative_sum(x: Operand, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Node:
    return _cumulative("cumsum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Node:
    return _cumulative("cumprod", x, axis, dtype, include_initial)


def per_count(total: Node, count: Node) -> Node:
    """NumPy divides in float64. Up to a count of 2**24 float32 gives the same bits, and TFLite has no more."""
    return graph.astype(divide(total, graph.astype(count, np.promote_types(total.dtype, FLOAT32))), total.dtype)


def degrees_lost(ddof: float) -> float:
    """A whole number as an int, so that subtracting it from a count needs no float64."""
    value: float = concrete(ddof, "ddof")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _selected_mean(x: Node, mask: Node, axis: Any, keepdims: bool, ddof: float = 0) -> Node:
    count = graph.reduce("sum", mask, axis, keepdims)
    freedom = maximum(subtract(count, ddof), 0) if ddof else count
    return per_count(sum(x, axis, keepdims=keepdims, where=mask), freedom)


def _moment(name: str, a: Operand, axis: Any, dtype: Any, keepdims: bool, where: Operand, ddof: float = 0) -> Node:
    x = tensor(a)
    if where is True:
        return graph.reduce(name, x, axis, keepdims, dtype, ddof)
    x, mask = graph.astype(x, FLOAT64) if x.dtype.kind in "biu" else x, selection(name, where, x.shape)
    if dtype is not None or x.dtype not in (FLOAT32, FLOAT64):
        raise Unsupported(f"{name} with where= is defined in float32 and float64, without dtype=")
    if name == "mean":
        return _selected_mean(x, mask, axis, keepdims)
    squares = square(subtract(x, _selected_mean(x, mask, axis, keepdims=True)))
    variance = _selected_mean(squares, mask, axis, keepdims, ddof)
    return sqrt(variance) if name == "std" else variance


def mean(a: Operand, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Operand = True) -> Node:
    return _moment("mean", a, axis, dtype, keepdims, where)


def _spread(name: str) -> Callable[..., Node]:
    def definition(
        a: Operand,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Operand = True,
        correction: float | None = None,
    ) -> Node:
        if correction is not None and ddof != 0:
            raise SchemaError(f"error in {name}: ddof and correction are two names for one thing")
        return _moment(name, a, axis, dtype, keepdims, where, degrees_lost(correction or ddof))

    return definition


var, std = _spread("var"), _spread("std")
amin, amax = min, max
