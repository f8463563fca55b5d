"""`searchsorted`, `digitize` and `interp` as comparisons and gathers, which a vector's lanes make together.

What NumPy finds in a table that is out of order depends on the path of its search, so such a table is left to it.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, INT32
from taut.functions import sorting
from taut.functions.arithmetic import absolute, add, divide, equal, greater, less, maximum, minimum, multiply, subtract
from taut.functions.operands import length_of, part
from taut.functions.views import flip
from taut.graph import Node, apply, where
from taut.planner.indices import volume
from taut.planner.inlining.rules import Rules
from taut.planner.simplify import GATHER, REQUIRE

_LONGEST_SCANNED = 32
_BUCKETS_PER_ENTRY = 16
_VALUES_PER_BUCKET = 16
_FEWEST_BISECTED = 256
_MOST_BUCKETS = 1 << 20


def _buckets(table: Node, values: Node) -> int:
    return min(_BUCKETS_PER_ENTRY * table.dims[0], volume(values) // _VALUES_PER_BUCKET, _MOST_BUCKETS)


def suits(table: Node, values: Node) -> bool:
    """Without buckets to start from, a long search is slower than `np.interp`'s, which starts from the last."""
    return table.dims[0] >= 2 and (table.dims[0] <= _LONGEST_SCANNED or _buckets(table, values) >= 2 * table.dims[0])


def ascending(table: Node, *conditions: Node) -> Node:
    """The table, which is required to be in order and without NaN, and to meet these conditions everywhere."""
    ordered = apply("less_equal", part(table, 0, None, -1), part(table, 0, 1))
    checks = [graph.reduce("all", condition) for condition in (ordered, *conditions)]
    return REQUIRE(table, reduce(lambda a, b: apply("logical_and", a, b), checks))


def _passed(entry: Node, values: Node, side: str, count: int = 1) -> Node:
    """`count` where a value belongs after this entry, as NaN does, and 0 elsewhere."""
    stops = apply("greater_equal" if side == "left" else "greater", entry, values)
    return where(stops, np.int32(0), length_of(count))


def _bisect(table: Node, values: Node, side: str) -> Node:
    found, left = graph.constant(np.int32(0)), table.dims[0]
    while left > 1:
        middle = GATHER(table, add(found, length_of(left // 2 - 1)))
        found, left = add(found, _passed(middle, values, side, left // 2)), left - left // 2
    return add(found, _passed(GATHER(table, found), values, side))


def _bucket(x: Node, table: Node, count: int) -> Node:
    """A number from 0 to `count` that never falls as `x` grows, whatever the rounding. NaN gets the greatest."""
    wide, low, high = (graph.astype(z, FLOAT64) for z in (x, graph.index(table, 0), graph.index(table, -1)))
    most = graph.astype(graph.size_node(count), FLOAT64)
    width = absolute(subtract(high, low))  # which could be -0.0
    scaled = multiply(subtract(where(less(wide, low), low, wide), low), divide(most, width))
    return graph.astype(where(less(scaled, most), scaled, most), INT32)


def search(table: Node, values: Node, side: str) -> Node:
    """`np.searchsorted` as int32, for operands of one dtype and a table of two entries or more."""
    if not suits(table, values):
        return _bisect(table, values, side)
    if table.dims[0] <= _LONGEST_SCANNED:
        entries = [graph.index(table, k) for k in range(_LONGEST_SCANNED) if k < table.dims[0]]
        return reduce(add, (_passed(entry, values, side) for entry in entries))
    # A value is compared only with the entry in its own bucket. A vector that meets a crowded bucket bisects.
    count = _buckets(table, values)
    numbers, own = graph.astype(graph.iota(count + 1), INT32), _bucket(table, table, count)
    first, end = _bisect(own, numbers, "left"), _bisect(own, numbers, "right")
    starts = where(greater(subtract(end, first), 1), -1, minimum(first, length_of(table.dims[0] - 1)))
    start = GATHER(starts, _bucket(values, table, count))
    near = add(start, _passed(GATHER(table, maximum(start, 0)), values, side))
    return where(less(start, 0), _bisect(table, values, side), near)


def _searchsorted(node: Node, a: Node, v: Node, *sorter: Node, side: str) -> Node | None:
    is_worth_checking = volume(v) >= _FEWEST_BISECTED and 2 <= a.dims[0] <= min(4 * volume(v), 2**30)
    if sorter or not (suits(a, v) or is_worth_checking) or not {a.dtype.kind, v.dtype.kind} <= set("iuf"):
        return None
    dtype = np.result_type(a.dtype, v.dtype)
    return search(ascending(graph.astype(a, dtype)), graph.astype(v, dtype), side)


def _digitize(node: Node, x: Node, bins: Node, right: bool) -> Node | None:
    if not suits(bins, x) or not {x.dtype.kind, bins.dtype.kind} <= set("iuf"):
        return None
    # NumPy finds the direction in float64.
    descends = greater(*(graph.astype(graph.index(bins, end), FLOAT64) for end in (0, -1)))
    found = graph.astype(
        sorting.searchsorted(where(descends, flip(bins), bins), x, "left" if right else "right"), INT32
    )
    return where(descends, subtract(length_of(bins.dims[0]), found), found)


def _interp(node: Node, *operands: Node, **ends: Any) -> Node | None:
    x, points, values = (graph.astype(operand, FLOAT64) for operand in operands)
    if not suits(points, x) or points.shape != values.shape or "period" in ends:
        return None
    if not all(isinstance(end, (int, float)) for end in ends.values()):
        return None
    # NumPy has second thoughts about a NaN that comes of infinities, so there must be none.
    points = ascending(points, less(absolute(points), 2.0**1000), apply("not_equal", absolute(values), math.inf))
    slopes = divide(*(subtract(part(table, 0, 1), part(table, 0, None, -1)) for table in (values, points)))
    last = graph.index(points, -1)
    piece = minimum(maximum(subtract(search(points, x, "right"), 1), 0), length_of(points.dims[0] - 2))
    start, base = GATHER(points, piece), GATHER(values, piece)
    result = where(equal(x, start), base, add(multiply(GATHER(slopes, piece), subtract(x, start)), base))
    result = where(equal(x, last), graph.index(values, -1), result)
    result = where(less(x, graph.index(points, 0)), ends.get("left", graph.index(values, 0)), result)
    return where(greater(x, last), ends.get("right", graph.index(values, -1)), result)


def _unless_bytes(rule: Callable[..., Node | None], place: int, node: Node, *args: Node, **attrs: Any) -> Node | None:
    """Many 8-bit values, which are the operand at `place`, look up the answers for all 256."""
    x = args[place]
    if x.dtype not in (np.int8, np.uint8) or volume(x) < 256 * _VALUES_PER_BUCKET:
        return rule(node, *args, **attrs)
    answers = graph.rebuild(node, [*args[:place], graph.astype(graph.iota(256), x.dtype), *args[place + 1 :]])
    return graph.take(answers, graph.astype(x, np.uint8))


RULES: Rules = {
    sorting.SEARCHSORTED: partial(_unless_bytes, _searchsorted, 1),
    sorting.DIGITIZE: partial(_unless_bytes, _digitize, 0),
    sorting.INTERP: partial(_unless_bytes, _interp, 0),
}
