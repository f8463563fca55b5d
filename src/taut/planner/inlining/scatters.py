"""Indexed writes, `ufunc.at`, `bincount` and histograms: kernels find the positions, and a `PUT` stores the values."""

from functools import reduce
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, INT32
from taut.functions import histograms, indexing, scatters
from taut.functions.arithmetic import absolute, add, divide, less, maximum, minimum, multiply, subtract
from taut.functions.creation import linspace
from taut.functions.operands import length_of, part, stretched
from taut.graph import Node, Slice, apply, where
from taut.graph.leaves import IOTA
from taut.graph.sizes import dense_strides
from taut.planner.indices import volume
from taut.planner.inlining.rules import Rules
from taut.planner.inlining.searches import ascending, search, suits
from taut.planner.simplify import GATHER, PUT, REQUIRE, in_range

_COMBINERS = ("add", "subtract", "multiply", "divide", "minimum", "maximum", "fmin", "fmax")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor")
_WIDEST_ASSIGNED = 8  # a longer row is quicker to copy
_COPIES_FOR_A_STORE = 6  # elements that are copied in the time of one scattered store
_WIDEST_COMPARED = 64
_MOST_ELEMENTS = 2**31
_BLOCK = 65536  # values that one thread counts, as np.histogram takes them
_MOST_EDGES = 1 << 16


def _positions(x: Node, indices: tuple[Node, ...], key: tuple[Any, ...]) -> Node:
    """Give the place in row-major order of each element of `x[key]`, in the shape of that."""
    spare = x.ndim - sum(entry is not None and entry is not ... for entry in key)
    axes, arrays = iter(zip(x.dims, dense_strides(x.dims), strict=True)), iter(indices)
    picked, ranges, before, start = [], [], 0, 0
    for entry in indexing.without_ellipsis(key, [Slice()] * spare):
        length, stride = (1, 0) if entry is None else next(axes)
        if entry is None or isinstance(entry, Slice):
            span = (entry or Slice()).span(length)
            ranges.append(_times(graph.iota(span.length), span.step * stride))
            start += span.start * stride
        elif entry == indexing.ARRAY:
            picked.append(_times(in_range(next(arrays), length), stride))
            before = len(ranges)
        else:
            start += (entry + length if entry < 0 else entry) * stride
    ranges.insert(before if indexing.gathers_in_place(key) else 0, reduce(add, picked))
    total = reduce(lambda outer, inner: add(graph.index(outer, (..., *[None] * inner.ndim)), inner), ranges)
    return total if type(start) is int and not start else add(total, length_of(start))


def _times(index: Node, stride: int) -> Node:
    narrow = graph.astype(index, INT32)
    return narrow if type(stride) is int and stride == 1 else multiply(narrow, length_of(stride))


def _put(x: Node, value: Node, indices: tuple[Node, ...], key: tuple[Any, ...], combiner: str | None) -> Node | None:
    """Make the `PUT` for a key with arrays of integers, or give None where NumPy is quicker or has more to check."""
    if not indices or any(index.dtype.kind not in "iu" for index in indices) or volume(x) >= _MOST_ELEMENTS:
        return None
    if any(type(entry) is bool for entry in key) or not (count := volume(positions := _positions(x, indices, key))):
        return None
    has_rows = key[-1] is ... or isinstance(key[-1], Slice) or (len(key) < x.ndim and ... not in key)
    is_wide = (
        has_rows and positions.ndim > max(index.ndim for index in indices) and positions.dims[-1] > _WIDEST_ASSIGNED
    )
    if combiner is None and is_wide and count * _COPIES_FOR_A_STORE > volume(x):
        return _with_rows(x, value, indices, key, positions.shape)
    if value.ndim:
        value = graph.reshape(_fitted(value, positions.shape), (1, -1))
    return PUT(x, graph.reshape(positions, (1, -1)), value, combiner=combiner)


def _with_rows(
    x: Node, value: Node, indices: tuple[Node, ...], key: tuple[Any, ...], shape: graph.Shape
) -> Node | None:
    """Replace many whole rows in one pass. Only the number of the last value for each row is scattered."""
    rank = len(indices)
    if key[:rank] != (indexing.ARRAY,) * rank or any(entry not in (Slice(), ...) for entry in key[rank:]):
        return None
    row, none = x.shape[rank:], graph.broadcast_to(np.int32(-1), x.shape[:rank])
    positions = graph.reshape(_positions(none, indices, key[:rank]), (1, -1))
    numbers = graph.reshape(graph.astype(graph.iota(count := positions.dims[1]), INT32), (1, -1))
    last = PUT(none, positions, numbers, combiner=None)
    if value.ndim:
        value = GATHER(graph.reshape(_fitted(value, shape), (count, *row)), maximum(last, 0))
    return where(graph.index(less(last, 0), (..., *[None] * len(row))), x, value)


def _fitted(value: Node, shape: graph.Shape) -> Node:
    return stretched(graph.reshape(value, value.shape[max(value.ndim - len(shape), 0) :]), shape)


def _assign(node: Node, x: Node, value: Node, *indices: Node, key: tuple[Any, ...]) -> Node | None:
    return _put(x, value, indices, key, None)


def _ufunc_at(node: Node, x: Node, value: Node, *indices: Node, ufunc: np.ufunc, key: tuple[Any, ...]) -> Node | None:
    dtype, *others = set(ufunc.resolve_dtypes((x.dtype, value.dtype, None)))
    if others or ufunc.__name__ not in _COMBINERS + _BITWISE or not np.can_cast(dtype, x.dtype, "same_kind"):
        return None
    return _put(x, graph.astype(value, dtype), indices, key, ufunc.__name__)


def _scatter_add(node: Node, values: Node, *indices: Node, shape: graph.Shape) -> Node | None:
    if len(indices) == node.ndim == 2 and node.dims[1] <= _WIDEST_COMPARED and _counts_rows(indices[0], node, values):
        columns = graph.index(in_range(indices[1], node.dims[1]), (..., None))
        is_chosen = apply("equal", graph.iota(node.dims[1]), columns)
        return stretched(where(is_chosen, graph.index(values, (..., None)), 0), node.shape)
    if not values.ndim:
        return None
    zeros = graph.broadcast_to(node.dtype.type(0), node.shape)
    chosen = values.shape[: values.ndim - node.ndim + len(indices)]
    return _put(zeros, values, tuple(stretched(x, chosen) for x in indices), (indexing.ARRAY,) * len(indices), "add")


def _counts_rows(index: Node, matrix: Node, values: Node) -> bool:
    """Tell whether an index counts the rows, as in `x[np.arange(len(x)), labels]`."""
    return index.op is IOTA and index.shape == values.shape == matrix.shape[:1]


def _totals(positions: Node, weights: tuple[Node, ...], bins: int, in_order: bool) -> Node:
    """The count or the weight at each position. Unless the order matters, threads share long blocks of the values."""
    values = graph.astype(weights[0], FLOAT64) if weights else graph.constant(np.int64(1))
    count = positions.dims[0]
    blocks = 1 if in_order else max(1, count // max(_BLOCK, 16 * bins))
    whole = count // blocks * blocks

    def added(totals: Node, start: int, stop: int) -> Node:
        rows = [
            graph.reshape(part(x, 0, start, stop), (totals.dims[0], -1)) if x.ndim else x for x in (positions, values)
        ]
        return PUT(totals, *rows, combiner="add")

    totals = added(graph.broadcast_to(values.dtype.type(0), (blocks, bins)), 0, whole)
    totals = graph.reduce("sum", totals, 0, keepdims=True) if blocks > 1 else totals
    return graph.index(added(totals, whole, count) if whole < count else totals, 0)


def _bincount(node: Node, x: Node, *weights: Node, length: int) -> Node | None:
    if length >= _MOST_ELEMENTS:
        return None
    inside = apply("logical_and", apply("greater_equal", x, 0), less(x, length))
    return _totals(REQUIRE(where(inside, graph.astype(x, INT32), 0), inside), weights, length, in_order=bool(weights))


def _even_bin(x: Node, edges: Node) -> Node:
    """Find the bin of a value between the first edge and the last. As in NumPy, arithmetic comes within one bin."""
    first, last, bins = graph.index(edges, 0), graph.index(edges, -1), length_of(edges.dims[0] - 1)
    width = subtract(last, first)
    scaled = multiply(divide(subtract(x, first), REQUIRE(width, apply("isfinite", width))), graph.astype(bins, x.dtype))
    guess = maximum(minimum(graph.astype(scaled, INT32), subtract(bins, 1)), 0)
    below, above = less(x, GATHER(edges, guess)), apply("greater_equal", x, GATHER(edges, add(guess, 1)))
    return subtract(add(guess, graph.astype(above, INT32)), graph.astype(below, INT32))


def _bin(x: Node, edges: Node, even: bool = False) -> tuple[Node, Node]:
    """Each value's bin, and whether it is in one. The last bin includes its upper edge."""
    dtype = np.result_type(x.dtype, edges.dtype)
    values, table = graph.astype(x, dtype), graph.astype(edges, dtype)
    if even:
        if x.dtype.kind in "iu":  # NumPy compares integers with the range exactly
            table = REQUIRE(table, less(absolute(table), 2.0**53))
        found = _even_bin(values, table)
    else:
        table = ascending(table)
        found = subtract(search(table, values, "right"), 1)
    ends = apply("greater_equal", values, graph.index(table, 0)), apply("less_equal", values, graph.index(table, -1))
    return minimum(found, length_of(edges.dims[0] - 2)), apply("logical_and", *ends)


def _binned(node: Node, positions: Node, inside: Node, weights: tuple[Node, ...], in_order: bool) -> Node:
    bins = volume(node)  # and one more takes the values that are outside them all
    totals = _totals(where(inside, positions, length_of(bins)), weights, bins + 1, in_order)
    return graph.reshape(part(totals, 0, None, -1), node.shape)


def _bin_edges(node: Node, extremes: Node, function: Any, bins: int) -> Node | None:
    """Equal extremes, and edges that are not finite or not distinct, are left to NumPy."""
    if function is not np.histogram_bin_edges or extremes.dtype != FLOAT64:
        return None
    edges = linspace(graph.index(extremes, 0), graph.index(extremes, 1), bins + 1)
    rises = less(part(edges, 0, None, -1), part(edges, 0, 1))
    return REQUIRE(edges, graph.reduce("all", rises))


def _histogram(node: Node, x: Node, edges: Node, *weights: Node, even: bool, range: Any) -> Node | None:
    if volume(node) > _MOST_EDGES or any(w.dtype not in (FLOAT32, FLOAT64) for w in weights):
        return None
    if not (edges.dtype in (FLOAT32, FLOAT64) if even else suits(edges, x)):
        return None
    if not even:  # NumPy subtracts running totals, so one weight that is not finite spoils the later bins too
        weights = tuple(REQUIRE(w, apply("isfinite", w)) for w in weights)
    return _binned(node, *_bin(x, edges, even), weights, in_order=False)


def _histogram2d(node: Node, x: Node, y: Node, rows: Node, columns: Node, *weights: Node) -> Node | None:
    """NumPy bisects the edges too, so a kernel is quicker however few the values are."""
    if min(node.dims) < 1 or volume(node) >= _MOST_ELEMENTS - 1:
        return None
    (row, in_rows), (column, in_columns) = _bin(x, rows), _bin(y, columns)
    positions = add(multiply(row, length_of(node.dims[1])), column)
    return _binned(node, positions, apply("logical_and", in_rows, in_columns), weights, in_order=bool(weights))


RULES: Rules = {
    histograms.BIN_EDGES: _bin_edges,
    indexing.SCATTER: _assign,
    scatters.UFUNC_AT: _ufunc_at,
    scatters.SCATTER_ADD: _scatter_add,
    scatters.BINCOUNT: _bincount,
    histograms.HISTOGRAM: _histogram,
    histograms.HISTOGRAM2D: _histogram2d,
}
