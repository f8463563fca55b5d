"""Sorts of a few values at a time, by a fixed sequence of comparisons.

Each lane of a vector sorts a row of its own. A comparison whose results nothing uses is never computed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import combinations, product

import numpy as np

from taut import graph
from taut.dtypes import INT32, is_float
from taut.functions import sorting
from taut.functions.arithmetic import (
    absolute,
    add,
    equal,
    greater,
    isnan,
    less,
    maximum,
    minimum,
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


def in_order(values: Sequence[Node], exchange: Callable[[Node, Node], tuple[Node, Node]] = _exchange) -> list[Node]:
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
    return graph.concatenate([graph.index(v, along(axis, None)) for v in in_order(values, _exchange_exactly)], axis)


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


def few_values(x: Node, axes: Sequence[int], may_be_long: bool) -> list[Node] | None:
    """The elements along these axes, if a network should put them in order."""
    return _values(x, axes, _longest(x, axes) if may_be_long else _LONGEST)


RULES: Rules = {sorting.SORT: _sort, sorting.ARGSORT: _argsort}
