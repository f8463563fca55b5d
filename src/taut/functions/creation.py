"""Arrays made from nothing. They are formulas of the index, so they take no memory unless they are results."""

import math
import operator
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, INT64, DType, as_dtype
from taut.errors import SchemaError
from taut.functions.arithmetic import add, divide, equal, multiply, subtract
from taut.functions.conversions import dtype_named, in_order
from taut.functions.operands import Unsupported, concrete, holds_node, operand, spread, stored_as, tensor
from taut.functions.views import diagonal, ravel
from taut.graph import Dim, Node, Operand, Size
from taut.graph.movement import as_shape
from taut.graph.traced import as_index, example_of, is_traced

__all__ = [
    "arange", "diag", "diagflat", "empty", "empty_like", "eye", "full", "full_like", "identity", "indices", "linspace",
    "logspace", "meshgrid", "ones", "ones_like", "tri", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def zero_of(dtype: DType) -> Node:
    blank = np.zeros((), dtype)
    return graph.data(blank) if dtype.kind in "OSUTV" else graph.constant(blank[()])


def full(shape: Any, fill_value: Operand, dtype: Any = None, order: str | None = "C") -> Node:
    if order not in ("C", "F", None):
        raise Unsupported(f"order={order!r} has no meaning for a new array")
    return in_order(_filled(shape, fill_value, dtype), order or "C")


def _filled(shape: Any, value: Operand, dtype: Any) -> Node:
    if isinstance(shape, str):
        raise Unsupported("a shape is not text")
    fill = operand(value)
    if dtype is None or (fill.weak and fill.dtype.kind != "i"):
        fill = tensor(fill)  # only Python's integers must fit the dtype
    return graph.broadcast_to(fill if dtype is None else stored_as(fill, dtype_named(dtype)), shape)


def zeros(shape: Any, dtype: Any = None, order: str | None = "C") -> Node:
    return full(shape, zero_of(dtype_named(dtype)), order=order)


def ones(shape: Any, dtype: Any = None, order: str | None = "C") -> Node:
    return full(shape, 1, dtype_named(dtype), order)


def full_like(a: Operand, fill_value: Operand, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Node:
    x = tensor(a)
    return in_order(
        _filled(x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype), order
    )


def zeros_like(a: Operand, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Node:
    x = tensor(a)
    return full_like(x, zero_of(x.dtype if dtype is None else dtype_named(dtype)), dtype, order, shape=shape)


def ones_like(a: Operand, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Node:
    return full_like(a, 1, dtype, order, shape=shape)


empty, empty_like = zeros, zeros_like


def _is_integer(bound: Any) -> bool:
    return graph.sizes.is_whole(bound) if type(bound) is Size else type(example_of(bound)) is int


def _counting(start: Dim, stop: Dim, step: int) -> Node:
    """A range of integers with a bound that is a length, and so need not be known yet."""
    count = (stop - start + step - (1 if step > 0 else -1)) // step
    counter = graph.iota(count if type(count) is Size else max(count, 0))
    scaled = counter if step == 1 else multiply(counter, step)
    return scaled if type(start) is int and not start else add(scaled, start)


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None) -> Node:
    if stop is None:
        start, stop = 0, start
    lengths = [bound for bound in (start, stop) if type(bound) is Size or is_traced(bound)]
    if lengths and _is_integer(start) and _is_integer(stop) and type(step) is int and 0 < abs(step) < 2**16:
        is_plain = type(start) is int and (start, step) == (0, 1)
        # Only a program can check that the count is not negative, and only these dtypes hold every such value.
        is_checked = all(is_traced(length) or any(graph.sizes.symbols_of(length)) for length in lengths)
        is_modest = all(abs(bound) < 2**40 for bound in (start, stop) if type(bound) is not Size)
        target = INT64 if dtype is None else as_dtype(dtype)
        if (is_plain and target.kind in "iuf") or (is_checked and is_modest and target in (INT64, FLOAT64)):
            return graph.astype(_counting(start, stop, step), target)
    start, stop, step = (concrete(bound, "a range") for bound in (start, stop, 1 if step is None else step))
    target = np.result_type(INT64, *map(np.asarray, (start, stop, step))) if dtype is None else as_dtype(dtype)
    count = (stop - start) / step
    if (target.kind in "iu" or target in (FLOAT32, FLOAT64)) and 2 < count < math.inf:
        # NumPy stores the first two values, and goes on in steps of their difference in the result's dtype.
        head = np.array([start, start + step], target)
        delta = np.diff(head)
        if (head[0] + np.arange(2, dtype=target) * delta).tobytes() == head.tobytes():
            counter = graph.astype(graph.iota(math.ceil(count)), target)
            scaled = counter if delta[0] == 1 else multiply(counter, delta[0])
            return scaled if head[0] == 0 and delta[0] > 0 else add(head[0], scaled)
    return graph.data(np.arange(start, stop, step, dtype=dtype))


def _may_vanish(start: Any, stop: Any, intervals: int, dtype: DType) -> bool:
    """Whether the step of a linspace may underflow to zero, which NumPy avoids by dividing last."""
    return bool(abs(complex(stop) - complex(start)) / intervals < np.finfo(dtype).smallest_normal)


def linspace(start: Operand, stop: Operand, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Node:
    first, last, count = operand(start), operand(stop), as_index(num)
    if count < 0:
        raise SchemaError(f"error in linspace: the number of samples cannot be {count}")
    if first.ndim or last.ndim:
        raise Unsupported("linspace has arrays for ends")
    working = graph.result_dtype(first, last, graph.constant(1.0))
    first, last = graph.astype(first, working), graph.astype(last, working)
    intervals, span = count - bool(concrete(endpoint, "endpoint")), subtract(last, first)
    counter = graph.astype(graph.iota(count), working)
    step = divide(span, intervals) if intervals > 0 else span
    offsets = multiply(counter, step)
    most = 2**48 if is_traced(intervals) else intervals
    if intervals > 0 and (holds_node((start, stop)) or _may_vanish(start, stop, most, working)):
        offsets = graph.where(equal(step, 0), multiply(divide(counter, intervals), span), offsets)
    values = add(offsets, first)
    if endpoint and count > 1:
        values = graph.where(equal(graph.iota(count), count - 1), last, values)
    if dtype is None:
        return values
    return stored_as(graph.apply("floor", values) if as_dtype(dtype).kind in "iu" else values, dtype_named(dtype))


def logspace(
    start: Operand, stop: Operand, num: int = 50, endpoint: bool = True, base: Operand = 10.0, dtype: Any = None
) -> Node:
    if operand(base).ndim:
        raise Unsupported("logspace has an array for a base")
    values = graph.apply("power", operand(base), linspace(start, stop, num, endpoint))
    return values if dtype is None else stored_as(values, dtype_named(dtype))


def _against_diagonal(comparison: str, rows: Dim, columns: Dim | None, k: int) -> Node:
    height, width = as_shape((rows, rows if columns is None else columns))
    if any(isinstance(dim, int) and dim < 0 for dim in (height, width)):
        raise Unsupported("a length is negative")
    offset = max(-(2**62), min(operator.index(k), 2**62))  # any further diagonal is as far outside
    return graph.apply(comparison, graph.iota(width), add(spread(graph.iota(height), 0, 2), offset))


def eye(N: Dim, M: Dim | None = None, k: int = 0, dtype: Any = float, order: str = "C") -> Node:
    return in_order(graph.astype(_against_diagonal("equal", N, M, k), dtype), order)


def identity(n: Dim, dtype: Any = None) -> Node:
    return eye(n, dtype=dtype)


def tri(N: Dim, M: Dim | None = None, k: int = 0, dtype: Any = float) -> Node:
    return in_order(graph.astype(_against_diagonal("less_equal", N, M, k), dtype), "C")


def _triangle(comparison: str, m: Operand, k: int) -> Node:
    x = tensor(m)
    if not x.ndim:
        raise Unsupported("a scalar has no triangle")
    return graph.where(_against_diagonal(comparison, x.shape[-2:][0], x.shape[-1], k), x, zero_of(x.dtype))


def tril(m: Operand, k: int = 0) -> Node:
    return _triangle("less_equal", m, k)


def triu(m: Operand, k: int = 0) -> Node:
    return _triangle("greater_equal", m, k)


def diagflat(v: Operand, k: int = 0) -> Node:
    x = ravel(v)
    padded = graph.concatenate([x, zeros(abs(k), x.dtype)]) if k else x
    values = spread(padded, 0, 2) if k > 0 else padded
    return in_order(graph.where(_against_diagonal("equal", padded.shape[0], None, k), values, zero_of(x.dtype)), "C")


def diag(v: Operand, k: int = 0) -> Node:
    x = tensor(v)
    if x.ndim not in (1, 2):
        raise SchemaError(f"error in diag: {x.describe()} is neither a vector nor a matrix")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def _grids(vectors: list[Node], axes: list[int], sparse: bool) -> tuple[Node, ...]:
    shape, rank = tuple(vectors[axis].shape[0] for axis in axes), len(axes)
    keys = [tuple(slice(None) if k == axis else None for k in range(rank)) for axis in axes]
    grids = map(graph.index, vectors, keys)
    return tuple(grids if concrete(sparse, "sparse") else (in_order(graph.broadcast_to(g, shape), "C") for g in grids))


def meshgrid(*xi: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Node, ...]:
    if indexing not in ("xy", "ij"):
        raise SchemaError(f"error in meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    if copy is not True:
        raise Unsupported("meshgrid(copy=False) gives views")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    return _grids([ravel(x) for x in xi], axes, sparse)


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    counters = [arange(dim, dtype=dtype) for dim in as_shape(tuple(dimensions))]
    grids = _grids(counters, list(range(len(counters))), sparse)
    if sparse:
        return grids
    return in_order(graph.concatenate([graph.index(grid, None) for grid in grids]), "C") if grids else zeros(0, dtype)
