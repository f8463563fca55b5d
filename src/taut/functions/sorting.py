"""Sorting, searching and order statistics. They are library calls, unless the planner inlines them."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, INT32, INT64, DType
from taut.errors import SchemaError
from taut.functions.arithmetic import add, isnan
from taut.functions.joins import flat_or_along
from taut.functions.operands import Unsupported, concrete, operand, spread, tensor
from taut.functions.operations import library, over_axes, same_schema, same_shape, sampled_dtype
from taut.graph import Node, Operand, Operation, Shape, apply
from taut.graph.movement import normalize_axes, normalize_axis
from taut.graph.node import along_axis
from taut.graph.reductions import reduced_shape
from taut.graph.regions import looked_up, reduced_axes

__all__ = [
    "argpartition", "argsort", "digitize", "interp", "isin", "median", "nanargmax", "nanargmin", "nanmedian",
    "nanpercentile", "nanquantile", "partition", "percentile", "quantile", "searchsorted", "sort",
]  # fmt: skip

# Below this length NumPy's insertion sort is as quick as packing keys.
_SHORTEST_PACKED = 32


def _positions(x: Node, *_: Node, **__: Any) -> tuple[Shape, DType]:
    return x.shape, INT64


def _ranked(x: Node) -> Node:
    """32-bit integers in the order of NumPy's sort, where the two zeros tie and NaN is last."""
    if x.dtype != FLOAT32:
        return x
    bits = graph.bitcast(add(x, 0), INT32)
    ordered = apply("bitwise_xor", bits, apply("bitwise_and", apply("right_shift", bits, 31), 2**31 - 1))
    return graph.where(isnan(x), 2**31 - 1, ordered)


def _argsort_by_keys(x: Node, axis: int, stable: bool) -> Any:
    """NumPy's stable sort is scalar code. Keys that end in their position are distinct, so its SIMD sort will do."""
    length = x.shape[axis]
    if not (stable and x.dtype in (FLOAT32, INT32) and isinstance(length, int) and _SHORTEST_PACKED <= length < 2**32):
        return NotImplemented
    high = apply("left_shift", graph.astype(_ranked(x), INT64), 32)
    keys = apply("bitwise_or", high, spread(graph.iota(length), axis, x.ndim))
    return graph.lay_out(apply("bitwise_and", SORT(keys, axis=axis, stable=False), 2**32 - 1))


SORT = Operation("sort", same_schema, np.sort, can_fail=False, spans=along_axis)
ARGSORT = Operation(
    "argsort", _positions, np.argsort, _argsort_by_keys, can_fail=False, spans=along_axis, hides_nan=True
)
PARTITION = Operation("partition", same_schema, np.partition, spans=along_axis)
ARGPARTITION = Operation("argpartition", _positions, np.argpartition, spans=along_axis, hides_nan=True)


def _is_stable(kind: str | None, stable: bool | None) -> bool:
    if kind not in (None, "quicksort", "stable", "mergesort") or (kind is not None and stable is not None):
        raise Unsupported(f"sorting has no definition for kind={kind!r}")
    return bool(concrete(stable, "stable")) or kind in ("stable", "mergesort")


def _sorted_axis(operation: str, a: Operand, axis: int | None) -> tuple[Node, int]:
    x = tensor(a)
    return flat_or_along(operation, x, axis if axis is None else normalize_axis(operation, axis, x.ndim))


def sort(a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Node:
    x, axis = _sorted_axis("sort", a, axis)
    # Equal integers cannot be told apart, and the unstable sort is the quicker.
    return SORT(x, axis=axis, stable=_is_stable(kind, stable) and (x.dtype.kind not in "iu" or x.dtype.itemsize < 4))


def argsort(a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Node:
    x, axis = flat_or_along("argsort", a, axis)
    return ARGSORT(x, axis=axis, stable=_is_stable(kind, stable))


def _partitioned(operation: Operation, x: Node, axis: int, kth: Any) -> Node:
    places = tuple(map(operator.index, kth if isinstance(kth, (list, tuple, range, np.ndarray)) else (kth,)))
    length = x.shape[axis]
    if isinstance(length, int) and 0 not in x.shape and not all(-length <= k < length for k in places):
        raise SchemaError(f"error in {operation.name}: kth={kth} is out of range for axis {axis} of {x.describe()}")
    return operation(x, kth=places[0] if len(places) == 1 else places, axis=axis)


def partition(a: Operand, kth: Any, axis: int | None = -1) -> Node:
    return _partitioned(PARTITION, *_sorted_axis("partition", a, axis), kth)


def argpartition(a: Operand, kth: Any, axis: int | None = -1) -> Node:
    return _partitioned(ARGPARTITION, *flat_or_along("argpartition", a, axis), kth)


def _check_vectors(operation: str, *vectors: Node) -> None:
    if any(x.ndim != 1 for x in vectors):
        raise SchemaError(f"error in {operation}: it needs rank 1, not {' and '.join(x.describe() for x in vectors)}")


def _infer_search(a: Node, v: Node, *sorter: Node, side: str) -> tuple[Shape, DType]:
    _check_vectors("searchsorted", a, *sorter)
    if side not in ("left", "right"):
        raise SchemaError(f"error in searchsorted: side must be 'left' or 'right', not {side!r}")
    return v.shape, INT64


def _search(a: Any, v: Any, sorter: Any = None, *, side: Any) -> Any:
    return np.searchsorted(a, v, side, sorter)


SEARCHSORTED = Operation("searchsorted", _infer_search, _search, can_fail=False, needs=looked_up(1), hides_nan=True)
DIGITIZE = Operation("digitize", _positions, np.digitize, needs=looked_up(0), hides_nan=True)
INTERP = replace(library(np.interp, same_shape), needs=looked_up(0))
ISIN = replace(library(np.isin, same_shape), needs=looked_up(0))


def searchsorted(a: Operand, v: Operand, side: str = "left", sorter: Operand = None) -> Node:
    return SEARCHSORTED(tensor(a), tensor(v), *(() if sorter is None else (tensor(sorter),)), side=side)


def digitize(x: Operand, bins: Operand, right: bool = False) -> Node:
    _check_vectors("digitize", edges := tensor(bins))
    return DIGITIZE(tensor(x), edges, right=bool(concrete(right, "right")))


def interp(x: Operand, xp: Operand, fp: Operand, left: Any = None, right: Any = None, period: Any = None) -> Node:
    points, values = tensor(xp), tensor(fp)
    _check_vectors("interp", points, values)
    given = {"left": left, "right": right, "period": period}
    options = {name: np.asarray(concrete(value, name)).item() for name, value in given.items() if value is not None}
    return INTERP(tensor(x), points, values, **options)


def isin(element: Operand, test_elements: Operand, *, invert: bool = False) -> Node:
    return ISIN(tensor(element), tensor(test_elements), invert=bool(concrete(invert, "invert")))


def _infer_statistic(
    function: Callable[..., Any], x: Node, axes: tuple[int, ...], keepdims: bool
) -> tuple[Shape, DType]:
    return reduced_shape(x.shape, axes, keepdims), sampled_dtype(function, 1, x.dtype)


def _over_axes(
    infer: Callable[..., tuple[Shape, DType]], *functions: Callable[..., Any], can_fail: bool = False
) -> list[Operation]:
    return [
        Operation(f.__name__, partial(infer, f), partial(over_axes, f), can_fail=can_fail, needs=reduced_axes)
        for f in functions
    ]


def _statistic(operation: Operation) -> Callable[..., Node]:
    name = operation.name

    def definition(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Node:
        x = tensor(a)
        if 0 in x.shape or (name.startswith("nanarg") and isinstance(axis, (tuple, list))):
            raise Unsupported(f"{name} has no definition for axis {axis} of {x.describe()}")
        return operation(x, axes=normalize_axes(name, axis, x.ndim), keepdims=bool(keepdims))

    return definition


MEDIAN, NANMEDIAN = _over_axes(_infer_statistic, np.median, np.nanmedian)
median, nanmedian = map(_statistic, (MEDIAN, NANMEDIAN))
NANARGMIN, NANARGMAX = _over_axes(_infer_statistic, np.nanargmin, np.nanargmax, can_fail=True)
nanargmin, nanargmax = map(_statistic, (NANARGMIN, NANARGMAX))


@cache
def _quantile_dtype(function: Callable[..., Any], values: DType, q: DType, weak: bool, rank: int, method: str) -> DType:
    sample = np.zeros((1,) * rank, q)
    return np.asarray(function(np.ones(2, values), sample.item() if weak else sample, method=method)).dtype


def _infer_quantile(
    function: Callable[..., Any], x: Node, q: Node, axes: tuple[int, ...], keepdims: bool, method: str
) -> tuple[Shape, DType]:
    dtype = _quantile_dtype(function, x.dtype, q.dtype, q.weak, q.ndim, method)
    return q.shape + reduced_shape(x.shape, axes, keepdims), dtype


def _quantile(operation: Operation) -> Callable[..., Node]:
    name = operation.name

    def definition(a: Operand, q: Operand, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Node:
        x, levels = tensor(a), operand(q)
        if 0 in x.shape or levels.ndim > 1:
            raise Unsupported(f"{name} has no definition for {levels.describe()} of {x.describe()}")
        return operation(x, levels, axes=normalize_axes(name, axis, x.ndim), keepdims=bool(keepdims), method=method)

    return definition


PERCENTILE, QUANTILE = _over_axes(_infer_quantile, np.percentile, np.quantile)
percentile, quantile = map(_quantile, (PERCENTILE, QUANTILE))
NANPERCENTILE, NANQUANTILE = _over_axes(_infer_quantile, np.nanpercentile, np.nanquantile)
nanpercentile, nanquantile = map(_quantile, (NANPERCENTILE, NANQUANTILE))
