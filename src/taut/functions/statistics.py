"""Reductions that skip NaN, and statistics made of several reductions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, FLOAT32, FLOAT64, DType, is_float
from taut.errors import DTypeError, SchemaError
from taut.functions import reductions
from taut.functions.arithmetic import divide, greater, isnan, multiply, sqrt, square, subtract
from taut.functions.operands import Unsupported, concrete, tensor
from taut.functions.operations import over_axes, same_schema
from taut.functions.reductions import degrees_lost, per_count
from taut.graph import Node, Operand, Operation, Shape, apply, reduce
from taut.graph.complexes import IMAG, REAL
from taut.graph.movement import normalize_axes
from taut.graph.reductions import reduced_shape
from taut.graph.regions import looked_up, reduced_axes
from taut.graph.sizes import may_equal

__all__ = [
    "average", "corrcoef", "count_nonzero", "cov", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar", "ptp",
]  # fmt: skip


def _without_nan(a: Operand, value: float) -> Node:
    x = tensor(a)
    return graph.where(isnan(x), value, x) if is_float(x.dtype) or x.dtype.kind == "c" else x


def nansum(a: Operand, axis: Any = None, dtype: Any = None, **options: Any) -> Node:
    return reductions.sum(_without_nan(a, 0), axis, dtype, **options)


def nanprod(a: Operand, axis: Any = None, dtype: Any = None, **options: Any) -> Node:
    return reductions.prod(_without_nan(a, 1), axis, dtype, **options)


def nancumsum(a: Operand, axis: int | None = None, dtype: Any = None) -> Node:
    return reductions.cumsum(_without_nan(a, 0), axis, dtype)


def nancumprod(a: Operand, axis: int | None = None, dtype: Any = None) -> Node:
    return reductions.cumprod(_without_nan(a, 1), axis, dtype)


def _count(x: Node, axes: tuple[int, ...], keepdims: bool) -> Node:
    return reduce("sum", apply("equal", x, x), axes, keepdims)


def _extreme(name: str, x: Node, axes: tuple[int, ...], keepdims: bool) -> Node:
    extreme = reduce(name, _without_nan(x, math.inf if name == "min" else -math.inf), axes, keepdims)
    return graph.where(reduce("all", isnan(x), axes, keepdims), math.nan, extreme)


def _mean(x: Node, axes: tuple[int, ...], keepdims: bool) -> Node:
    return per_count(reduce("sum", _without_nan(x, 0), axes, keepdims), _count(x, axes, keepdims))


def _variance(x: Node, axes: tuple[int, ...], keepdims: bool, ddof: float) -> Node:
    deviations = graph.where(isnan(x), 0, subtract(x, _mean(x, axes, keepdims=True)))
    freedom = subtract(_count(x, axes, keepdims), ddof)
    variance = per_count(reduce("sum", square(deviations), axes, keepdims), freedom)
    return graph.where(greater(freedom, 0), variance, math.nan)


def _deviation(x: Node, **attrs: Any) -> Node:
    return sqrt(_variance(x, **attrs))


_DEFINITIONS: dict[str, Callable[..., Node]] = {
    "nanmin": partial(_extreme, "min"),
    "nanmax": partial(_extreme, "max"),
    "nanmean": _mean,
    "nanvar": _variance,
    "nanstd": _deviation,
}


def _infer_skipping(name: str, x: Node, axes: tuple[int, ...], keepdims: bool, ddof: float = 0) -> tuple[Shape, DType]:
    if name in ("nanmin", "nanmax") and any(x.shape[k] == 0 for k in axes):
        raise SchemaError(f"error in {name}: {x.describe()} has no values along the reduced axes")
    return reduced_shape(x.shape, axes, keepdims), x.dtype


_SKIPPING_NAN = {
    name: Operation(
        name,
        partial(_infer_skipping, name),
        partial(over_axes, getattr(np, name)),
        definition,
        can_fail=False,
        needs=reduced_axes,
    )
    for name, definition in _DEFINITIONS.items()
}


def _skipping_nan(name: str, a: Operand, axis: Any, dtype: Any, keepdims: bool, **ddof: float) -> Node:
    x = tensor(a)
    if x.dtype.kind in "biu":
        return reduce(name, x, axis, keepdims, dtype, **ddof)
    if x.dtype.kind == "c" and name in ("var", "std") and dtype is None:
        parts = (graph.where(isnan(x), math.nan, part(x)) for part in (REAL, IMAG))
        variance = apply("add", *(_skipping_nan("var", part, axis, None, keepdims, **ddof) for part in parts))
        return sqrt(variance) if name == "std" else variance
    if not is_float(x.dtype) or (dtype is not None and dtype != x.dtype):
        raise Unsupported(f"nan{name} is defined for real floats, in their own dtype")
    if x.dtype.itemsize < 4:  # whose sums would overflow, or stop growing, after a few hundred values
        return graph.astype(_skipping_nan(name, graph.astype(x, FLOAT32), axis, None, keepdims, **ddof), x.dtype)
    axes = tuple(sorted(normalize_axes(f"nan{name}", axis, x.ndim)))
    return _SKIPPING_NAN[f"nan{name}"](x, axes=axes, keepdims=bool(keepdims), **ddof)


def nanmin(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Node:
    return _skipping_nan("min", a, axis, None, keepdims)


def nanmax(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Node:
    return _skipping_nan("max", a, axis, None, keepdims)


def nanmean(a: Operand, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return _skipping_nan("mean", a, axis, dtype, keepdims)


def nanvar(a: Operand, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    return _skipping_nan("var", a, axis, dtype, keepdims, ddof=degrees_lost(ddof))


def nanstd(a: Operand, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    return _skipping_nan("std", a, axis, dtype, keepdims, ddof=degrees_lost(ddof))


def ptp(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Node:
    x = tensor(a)
    return subtract(reduce("max", x, axis, keepdims), reduce("min", x, axis, keepdims))


def count_nonzero(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Node:
    return reduce("sum", graph.astype(tensor(a), BOOL), axis, keepdims)


def _nonzero_total(total: Any) -> Any:
    if np.any(total == 0):
        raise ZeroDivisionError("error in average: the weights sum to zero")
    return total


TOTAL_WEIGHT = Operation("total_weight", same_schema, _nonzero_total, needs=looked_up(0))


def average(a: Operand, axis: Any = None, weights: Operand = None, *, keepdims: bool = False) -> Node:
    x = tensor(a)
    if weights is None:
        if 0 in x.shape:
            raise Unsupported("the average of an empty array")
        return reduce("mean", x, axis, keepdims)
    w, axes = tensor(weights), normalize_axes("average", axis, x.ndim)
    if w.shape != x.shape:
        if axis is None:
            raise DTypeError(f"error in average: weights of {w.describe()} for {x.describe()} need an axis")
        if w.ndim != len(axes) or not all(map(may_equal, w.shape, (x.shape[k] for k in axes))):
            raise SchemaError(f"error in average: weights of {w.describe()} do not fit axis {axis} of {x.describe()}")
        ordered = graph.transpose(w, np.argsort(axes).tolist())
        w = graph.index(ordered, tuple(slice(None) if k in axes else None for k in range(x.ndim)))
    dtype = np.result_type(x.dtype, w.dtype, *(("f8",) if x.dtype.kind in "biu" else ()))
    x, w = graph.astype(x, dtype), graph.astype(w, dtype)
    return divide(reduce("sum", multiply(x, w), axes, keepdims), TOTAL_WEIGHT(reduce("sum", w, axes, keepdims)))


def _infer_pairwise(x: Node, *others: Node, rowvar: bool, **_: Any) -> tuple[Shape, DType]:
    if any(not 0 < z.ndim <= 2 or 0 in z.shape for z in (x, *others)):
        raise Unsupported("a covariance is defined for vectors and matrices that have values")
    # NumPy takes a second operand of one row for one variable, whatever `rowvar` says.
    counts = [1 if z.ndim == 1 or (k and z.shape[0] == 1) else z.shape[not rowvar] for k, z in enumerate((x, *others))]
    count = sum(counts)
    return () if count == 1 else (count, count), np.result_type(FLOAT64, *(z.dtype for z in (x, *others)))


COV, CORRCOEF = (
    Operation("cov", _infer_pairwise, np.cov, can_fail=False),
    Operation("corrcoef", _infer_pairwise, np.corrcoef, can_fail=False),
)


def cov(m: Operand, y: Operand = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Node:
    rowvar, bias, ddof = concrete((rowvar, bias, ddof), "an option of cov")
    return COV(*(tensor(z) for z in (m, y) if z is not None), rowvar=rowvar, bias=bias, ddof=ddof)


def corrcoef(x: Operand, y: Operand = None, rowvar: bool = True) -> Node:
    return CORRCOEF(*(tensor(z) for z in (x, y) if z is not None), rowvar=concrete(rowvar, "rowvar"))
