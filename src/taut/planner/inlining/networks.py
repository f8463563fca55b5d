"""Sorts, medians and quantiles of a few values at a time, by a fixed sequence of comparisons.

Each lane of a vector sorts a row of its own. A comparison whose results nothing uses is never computed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import combinations, product

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, INT32, is_float
from taut.functions import sorting
from taut.functions.arithmetic import (
    absolute,
    add,
    divide,
    equal,
    greater,
    isnan,
    less,
    maximum,
    minimum,
    multiply,
    subtract,
)
from taut.functions.operands import along
from taut.graph import Node, apply, where
from taut.planner.inlining.rules import Rules
from taut.planner.simplify import REQUIRE

_LONGEST_SORT = 8  # the results of a longer one would not share a kernel
_LONGEST = 32
_MANY_ROWS = 4096  # repay the compilation of a network that is twice as long


def comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which is Algorithm 5.2.2M in Knuth's The Art of Computer Programming."""
    powers = [1 << k for k in reversed(range((count - 1).bit_length()))]
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            yield from ((i, i + distance) for i in range(count - distance) if i & p == bit)


def _values(x: Node, axes: Sequence[int], longest: int) -> list[Node] | None:
    """The elements along these axes, each without them, unless there are too many."""
    if math.prod(x.dims[axis] for axis in axes) > longest:
        return None
    positions = [[k for k in range(longest) if k < x.dims[axis]] for axis in axes]
    keys = (dict(zip(axes, position, strict=True)) for position in product(*positions))
    return [graph.index(x, tuple(key.get(axis, slice(None)) for axis in range(x.ndim))) for key in keys]


def _longest(x: Node, axes: Sequence[int], usual: int = _LONGEST) -> int:
    rows = math.prod(length for axis, length in enumerate(x.dims) if axis not in axes)
    return 2 * usual if math.prod(x.dims[axis] for axis in axes) > usual and rows >= _MANY_ROWS else usual


def _exchange(a: Node, b: Node) -> tuple[Node, Node]:
    """Give the lesser and the greater in one instruction each. NaN may be lost, and a zero may change its sign."""
    if not is_float(a.dtype):
        return minimum(a, b), maximum(a, b)
    return where(less(a, b), a, b), where(less(b, a), a, b)


def _exchange_exactly(a: Node, b: Node) -> tuple[Node, Node]:
    """Put two values in order without changing either, with NaN last."""
    if not is_float(a.dtype):
        return _exchange(a, b)
    swaps = apply("logical_or", less(b, a), isnan(a))
    return where(swaps, b, a), where(swaps, a, b)


def _sorted(values: Sequence[Node], exchange: Callable[[Node, Node], tuple[Node, Node]] = _exchange) -> list[Node]:
    ranked = list(values)
    for i, j in comparisons(len(ranked)):
        ranked[i], ranked[j] = exchange(ranked[i], ranked[j])
    return ranked


def _sort(node: Node, x: Node, axis: int, stable: bool) -> Node | None:
    longest = _longest(x, [axis], _LONGEST_SORT)
    if x.dtype.itemsize > 4 and axis == x.ndim - 1:  # NumPy's own vectors take such rows whole
        longest = min(longest, 12)
    values = None if stable and is_float(x.dtype) else _values(x, [axis], longest)
    if values is None:
        return None
    return graph.concatenate([graph.index(v, along(axis, None)) for v in _sorted(values, _exchange_exactly)], axis)


def _argsort(node: Node, x: Node, axis: int, stable: bool) -> Node | None:
    """Each value's rank is the count of those before it. NumPy's unstable sort orders ties in a way of its own."""
    values = _values(x, [axis], _LONGEST_SORT) if stable or x.dtype.kind == "f" else None
    if values is None or len(values) < 2:
        return None
    pairs = list(combinations(range(len(values)), 2))
    is_turned = {(i, j): graph.astype(_is_before(values[j], values[i]), INT32) for i, j in pairs}
    ranks = [graph.constant(np.int32(k)) for k in range(len(values))]
    for i, j in pairs:
        ranks[i], ranks[j] = add(ranks[i], is_turned[i, j]), subtract(ranks[j], is_turned[i, j])
    found = [
        reduce(add, (where(equal(rank, k), np.int32(i), np.int32(0)) for i, rank in enumerate(ranks) if i))
        for k in range(len(values))
    ]
    if not stable:
        differ = (greater(absolute(subtract(values[i], values[j])), 0) for i, j in pairs)
        found[0] = REQUIRE(found[0], reduce(partial(apply, "logical_and"), differ))
    return graph.concatenate([graph.index(graph.astype(v, node.dtype), along(axis, None)) for v in found], axis)


def _is_before(a: Node, b: Node) -> Node:
    if not is_float(a.dtype):
        return less(a, b)
    return apply("logical_or", less(a, b), apply("logical_and", isnan(b), equal(a, a)))


def _unless_missing(values: Sequence[Node], statistic: Node) -> Node:
    if not is_float(values[0].dtype):
        return statistic
    return where(reduce(partial(apply, "logical_or"), map(isnan, values)), math.nan, statistic)


def _mean(values: Sequence[Node]) -> Node:
    dtype = values[0].dtype
    wide = [
        graph.astype(x, FLOAT64 if not is_float(dtype) else FLOAT32 if dtype.itemsize < 4 else dtype) for x in values
    ]
    return divide(reduce(add, wide, graph.constant(0)), len(wide))


def _median(node: Node, x: Node, axes: tuple[int, ...], keepdims: bool) -> Node | None:
    if (values := _values(x, axes, _longest(x, axes))) is None or x.dtype.kind not in "iuf":
        return None
    middle = _sorted(values)[(len(values) - 1) // 2 : len(values) // 2 + 1]
    return graph.reshape(_unless_missing(values, _mean(middle)), node.shape)


def _chosen(ranked: Sequence[Node], position: Node) -> Node:
    """Pick the value at a position, or the last one if the position is past it."""
    return reduce(lambda rest, k: where(equal(position, k), ranked[k], rest), range(len(ranked) - 1), ranked[-1])


def _nanmedian(node: Node, x: Node, axes: tuple[int, ...], keepdims: bool) -> Node | None:
    values = _values(x, axes, _LONGEST)
    if values is None or x.dtype not in (FLOAT32, FLOAT64) or len(axes) == x.ndim:
        return None
    ranked = _sorted([where(isnan(value), math.inf, value) for value in values])[: len(values) // 2 + 1]
    count = reduce(add, (graph.astype(equal(value, value), INT32) for value in values))
    middle = [_chosen(ranked, apply("floor_divide", k, 2)) for k in (subtract(count, 1), count)]
    return graph.reshape(where(equal(count, 0), math.nan, _mean(middle)), node.shape)


def _quantile(
    whole: int, node: Node, x: Node, q: Node, axes: tuple[int, ...], keepdims: bool, method: str
) -> Node | None:
    """Compute quantiles by NumPy's arithmetic, step for step. `whole` is the level of the largest value."""
    values = _values(x, axes, _longest(x, axes))
    wide = x.dtype.kind in "iu" or x.dtype in (FLOAT32, FLOAT64)
    if values is None or method != "linear" or not wide or math.prod(q.dims) > _LONGEST_SORT:
        return None
    level = graph.astype(q, q.dtype) if whole == 1 else divide(q, whole)
    if level.dtype not in (FLOAT32, FLOAT64):
        return None
    ranked = _sorted(values)

    def between(level: Node) -> Node:
        position = multiply(level, len(values) - 1)
        below = apply("floor", position)
        weight = subtract(position, below)
        shares = [graph.astype(share, node.dtype) if q.weak else share for share in (weight, subtract(1, weight))]
        low, high = _chosen(ranked, below), _chosen(ranked, add(below, 1))
        up, down = (multiply(subtract(high, low), share) for share in shares)
        result = _unless_missing(values, where(less(weight, 0.5), add(low, up), subtract(high, down)))
        return REQUIRE(result, apply("logical_and", apply("greater_equal", level, 0), apply("less_equal", level, 1)))

    levels = [graph.index(level, k) for k in range(q.dims[0])] if q.ndim else [level]
    return graph.reshape(graph.concatenate([graph.index(between(k), None) for k in levels]), node.shape)


RULES: Rules = {
    sorting.SORT: _sort,
    sorting.ARGSORT: _argsort,
    sorting.MEDIAN: _median,
    sorting.NANMEDIAN: _nanmedian,
    sorting.QUANTILE: partial(_quantile, 1),
    sorting.PERCENTILE: partial(_quantile, 100),
}
