"""Medians and quantiles by NumPy's arithmetic, step for step, over any of three ways to put the values in order.

NumPy's own functions partition at several places, in scalar code. Its sort, and its partition at one place, use SIMD.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, INT32, INT64, is_float
from taut.functions import sorting
from taut.functions.arithmetic import add, divide, equal, isnan, less, maximum, minimum, multiply, subtract
from taut.functions.operands import spread
from taut.functions.views import moveaxis
from taut.graph import Node, Operation, apply, where
from taut.graph.sizes import volume
from taut.planner.inlining import networks
from taut.planner.inlining.rules import Rules
from taut.planner.simplify import GATHER, REQUIRE

_MOST_LEVELS, _MOST_SELECTED = 8, 2
LONG_ROW = 2048  # from here on a partition or two take less than a sort
_MASKED_ROW = 600  # NumPy's `nanmedian` of shorter rows averages the middle value with itself


class Ranking(NamedTuple):
    """The rows of an array in order, with NaN last."""

    at: Callable[[Node], Node]  # the value at a position in each row
    after: Callable[[Node], Node]  # the next one, or the last if there is none
    has_nan: Node


# It takes an array, the axes to rank along, the number of positions that will be asked for, and whether NaN is skipped.
Ranker: TypeAlias = Callable[[Node, Sequence[int], int, bool], Ranking | None]


def by_network(x: Node, axes: Sequence[int], positions: int, skips_nan: bool) -> Ranking | None:
    if (values := networks.few_values(x, axes, may_be_long=not skips_nan)) is None:
        return None
    ranked = networks.in_order([where(isnan(x), math.inf, x) for x in values] if skips_nan else values)

    def at(position: Node) -> Node:
        return reduce(lambda rest, k: where(equal(position, k), ranked[k], rest), range(len(ranked) - 1), ranked[-1])

    return Ranking(at, lambda k: at(add(k, 1)), reduce(partial(apply, "logical_or"), map(isnan, values)))


def _rows(x: Node, axes: Sequence[int], fewest_bytes: int) -> Node:
    """Narrower integers are widened, since NumPy may have no SIMD code for them."""
    is_narrow = x.dtype.kind in "iu" and x.dtype.itemsize < fewest_bytes
    moved, kept = moveaxis(graph.astype(x, INT32) if is_narrow else x, axes, range(-len(axes), 0)), x.ndim - len(axes)
    return graph.reshape(moved, (*moved.shape[:kept], volume(moved.shape[kept:])))


def by_sorting(x: Node, axes: Sequence[int], positions: int, skips_nan: bool) -> Ranking:
    rows = _rows(x, axes, 4)
    *kept, length = rows.shape
    ranked = sorting.SORT(rows, axis=len(kept), stable=False)
    counters, last = [spread(graph.iota(n), k, len(kept)) for k, n in enumerate(kept)], graph.size_node(length - 1)

    def at(position: Node) -> Node:
        found = GATHER(ranked, *counters, graph.astype(minimum(maximum(position, 0), last), INT64))
        return graph.astype(found, x.dtype)

    return Ranking(at, lambda k: at(add(k, 1)), isnan(at(last)))


def _neighbours(rows: Any, position: Any) -> Any:
    """Give the value at a position of each sorted row, and the next one that is not NaN."""
    at = min(max(int(position), 0), rows.shape[-1] - 1)
    parted = np.partition(rows, at)
    return np.stack([parted[..., at], np.fmin.reduce(parted[..., min(at + 1, rows.shape[-1] - 1) :], -1)])


_NEIGHBOURS = Operation("partition", lambda x, _: ((2, *x.shape[:-1]), x.dtype), _neighbours, can_fail=False)


def by_selecting(x: Node, axes: Sequence[int], positions: int, skips_nan: bool) -> Ranking:
    rows = _rows(x, axes, 2)
    if (skips_nan and rows.ndim > 1) or positions > _MOST_SELECTED or rows.dims[-1] < LONG_ROW:
        return by_sorting(x, axes, positions, skips_nan)
    at, after = (lambda k, side=side: graph.astype(graph.index(_NEIGHBOURS(rows, k), side), x.dtype) for side in (0, 1))
    return Ranking(at, after, graph.reduce("any", isnan(rows), -1))


def _quickest(x: Node, *given: Any) -> Ranking:
    return by_network(x, *given) or by_selecting(x, *given)


def _count(x: Node, axes: Sequence[int], skips_nan: bool) -> Node:
    if skips_nan:
        return graph.reduce("sum", equal(x, x), tuple(axes))
    return graph.size_node(volume(x.shape[axis] for axis in axes))


def _unless_missing(ranking: Ranking, count: Node, skips_nan: bool, statistic: Node) -> Node:
    return where(equal(count, 0) if skips_nan else ranking.has_nan, math.nan, statistic)


def _median(ranker: Ranker, node: Node, x: Node, axes: tuple[int, ...], keepdims: bool) -> Node | None:
    skips_nan = node.op is sorting.NANMEDIAN
    is_understood = x.dtype in (FLOAT32, FLOAT64) if skips_nan else x.dtype.kind in "iuf"
    if not is_understood or (ranking := ranker(x, axes, 1, skips_nan)) is None:
        return None
    count = _count(x, axes, skips_nan)
    middle, is_odd = apply("right_shift", subtract(count, 1), 1), equal(apply("bitwise_and", count, 1), 1)
    wide = FLOAT64 if not is_float(x.dtype) else FLOAT32 if x.dtype.itemsize < 4 else x.dtype
    low, high = (add(graph.astype(pick(middle), wide), 0) for pick in (ranking.at, ranking.after))
    is_masked = skips_nan and len(axes) < x.ndim
    alone = where(less(_count(x, axes, False), _MASKED_ROW), divide(add(low, low), 2), low) if is_masked else low
    found = where(is_odd, alone, divide(add(low, high), 2))
    return graph.reshape(_unless_missing(ranking, count, skips_nan, found), node.shape)


def _quantile(
    ranker: Ranker, node: Node, x: Node, q: Node, axes: tuple[int, ...], keepdims: bool, method: str
) -> Node | None:
    skips_nan = node.op in (sorting.NANQUANTILE, sorting.NANPERCENTILE)
    levels = graph.astype(q, q.dtype) if node.op in (sorting.QUANTILE, sorting.NANQUANTILE) else divide(q, 100)
    is_wide = x.dtype in (FLOAT32, FLOAT64) or (x.dtype.kind in "iu" and not skips_nan)
    is_few = all(type(length) is int and length <= _MOST_LEVELS for length in q.shape)
    if method != "linear" or not is_wide or not is_few or levels.dtype not in (FLOAT32, FLOAT64):
        return None
    if (ranking := ranker(x, axes, math.prod(q.dims), skips_nan)) is None:
        return None
    count = _count(x, axes, skips_nan)
    last = graph.astype(subtract(count, 1), levels.dtype)

    def between(level: Node) -> Node:
        position = multiply(level, last)
        below = apply("floor", position)
        weight = subtract(position, below)
        shares = [graph.astype(share, node.dtype) if q.weak else share for share in (weight, subtract(1, weight))]
        low = ranking.at(index := graph.astype(below, INT64))
        high = where(less(below, last), ranking.after(index), low)
        up, down = (multiply(subtract(high, low), share) for share in shares)
        found = _unless_missing(ranking, count, skips_nan, where(less(weight, 0.5), add(low, up), subtract(high, down)))
        is_level = apply("logical_and", apply("greater_equal", level, 0), apply("less_equal", level, 1))
        return REQUIRE(found, apply("logical_and", is_level, less(last, 2.0 ** np.finfo(levels.dtype).nmant)))

    each = [graph.index(levels, k) for k in range(q.dims[0])] if q.ndim else [levels]
    return graph.reshape(graph.concatenate([graph.index(between(level), None) for level in each]), node.shape)


def rules(ranker: Ranker) -> Rules:
    quantiles = sorting.QUANTILE, sorting.PERCENTILE, sorting.NANQUANTILE, sorting.NANPERCENTILE
    medians = dict.fromkeys((sorting.MEDIAN, sorting.NANMEDIAN), partial(_median, ranker))
    return {**medians, **dict.fromkeys(quantiles, partial(_quantile, ranker))}


RULES, WITH_SORTS = rules(by_network), rules(_quickest)
