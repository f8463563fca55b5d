"""Puts a nest's loops in the order of its memory, merges those that are contiguous, and picks the one to vectorise."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from taut.planner.nest import SHUFFLE_LIMIT, Nest, lane_bytes, term_cost

_UNROLLED_WORK_LIMIT = 400
_ROW_COST = 10  # of starting and ending a row


def runs(nest: Nest) -> tuple[list[list[int]], list[list[int]]]:
    """The outer axes and the inner ones, outermost first, in lists that can each be one loop."""
    places = list(nest.places())
    spread = [sum(abs(place.steps[axis]) for place, _ in nest.accesses) for axis in range(len(nest.lengths))]

    def merged(axes: range, ordered: bool) -> list[list[int]]:
        loops: list[list[int]] = []
        for axis in axes if ordered else sorted(axes, key=lambda axis: -spread[axis]):
            if loops and all(p.steps[loops[-1][-1]] == p.steps[axis] * nest.lengths[axis] for p in places):
                loops[-1].append(axis)
            else:
                loops.append([axis])
        return loops

    return merged(range(nest.outer), False), merged(range(nest.outer, len(nest.lengths)), nest.is_ordered)


def _native_lanes(nest: Nest) -> int:
    """Count the nest's lanes in a vector of 32 bytes, up to eight."""
    moving = (term for term, mask in zip(nest.terms, nest.masks, strict=True) if mask)
    return 4 if any(lane_bytes(term.dtype) == 8 for term in moving) else 8


def _suits_a_vector(nest: Nest, axis: int, length: int) -> bool:
    """Whether vectors along a tiny axis are about as quick as unrolling it, which takes far longer to compile."""
    costs = [(term_cost(term), mask >> axis & 1) for term, mask in zip(nest.terms, nest.masks, strict=True) if mask]
    work, row_work = (sum(cost for cost, along in costs if along == which) for which in (1, 0))
    moves = sum(1 for place, _ in nest.accesses if place.steps[axis])
    unrolled = ((work + 2 * moves) * length + row_work) / _native_lanes(nest)
    return length >= 4 and not nest.inner and work * -(-length // 4) + row_work + _ROW_COST < 1.1 * unrolled


def worth_unrolling(nest: Nest) -> list[int]:
    """The axes of a tiny loop along which memory is contiguous: three channels, say. A longer one is vectorised."""
    outer, inner = runs(nest)
    # With no inner loop left, a reduction would have nothing to run over.
    for loop in reversed(outer + (inner if len(inner) > 1 and not nest.is_ordered else [])):
        length = prod(nest.lengths[axis] for axis in loop)
        fills_vectors = length == SHUFFLE_LIMIT and all(abs(place.steps[loop[-1]]) <= 1 for place, _ in nest.accesses)
        if length > SHUFFLE_LIMIT or fills_vectors or prod(nest.lengths) < 4 * length:
            continue
        work = sum(term_cost(term) for term, mask in zip(nest.terms, nest.masks, strict=True) if mask >> loop[-1] & 1)
        if work * length <= _UNROLLED_WORK_LIMIT and any(abs(p.steps[loop[-1]]) == 1 for p, _ in nest.accesses):
            return [] if _suits_a_vector(nest, loop[-1], length) else loop
    return []


def _vector_cost(nest: Nest, loop: list[int], loops: list[list[int]], work: int, row_work: int) -> float:
    """Roughly the instructions for eight elements, if this loop is vectorised."""
    axis, length = loop[-1], prod(nest.lengths[axis] for axis in loop)
    turned = {place for other in loops if other is not loop for place in nest.transposable(axis, other[-1])}
    moving = 0.0
    for position, (place, _) in enumerate(nest.accesses):
        step, stores = place.steps[axis], position >= len(nest.accesses) - len(nest.stores)
        cost = 0 if step in (0, 1) else 3 if -1 <= step <= SHUFFLE_LIMIT else 7 if place in turned else 20
        moving += cost * (1.5 if stores else 1)
    # A short row fills a vector of wide lanes, so it loses less against a long one than with narrow lanes.
    native = _native_lanes(nest) if not nest.inner else 8
    lanes = 1 << min(native, length).bit_length() - 1
    finishing = row_work / prod(nest.lengths[nest.outer :]) if axis >= nest.outer else 0
    return (work + moving) * -(-length // lanes) * native / length + 8 * (finishing + 10 / length)


def arrange(nest: Nest, across_outputs: bool = False, cost: Callable[[list[int]], float] | None = None) -> Nest:
    """Order and merge the loops. `across_outputs` vectorises an outer one, and `cost` rates each for that."""
    outer, inner = runs(nest)
    candidates = outer + ([] if across_outputs or nest.is_sequential else inner[-1:] if nest.is_ordered else inner)

    def length(loop: list[int]) -> int:
        return prod(nest.lengths[axis] for axis in loop)

    along_rows = [mask >> nest.outer or not nest.inner for mask in nest.masks]
    work = sum(term_cost(term) for term, along in zip(nest.terms, along_rows, strict=True) if along)
    # Reducing across lanes, and computing with the result, is done one row at a time.
    row_work = sum(
        (40 * len(term.args) - 22 if term.op == "reduce" else 2 * term_cost(term))
        for term, along, mask in zip(nest.terms, along_rows, nest.masks, strict=True)
        if mask and not along
    )
    cost = cost or (lambda loop: _vector_cost(nest, loop, outer + inner, work, row_work))
    vector = min(reversed(candidates), key=cost, default=None)
    if vector in inner:
        inner.append(inner.pop(inner.index(vector)))
    elif vector is not None:
        strided = [place for place, _ in nest.accesses if abs(place.steps[vector[-1]]) > SHUFFLE_LIMIT]
        # What is strided along the vector axis is read in tiles, with its own nearest axis as their other side.
        outer.sort(key=lambda loop: (loop is vector, any(abs(place.steps[loop[-1]]) == 1 for place in strided)))
    axes: list[int | None] = [] if outer else [None]
    axes += [loop[-1] for loop in outer + inner]
    lengths = (list(map(length, outer)) or [1]) + list(map(length, inner))
    count = max(1, len(outer))
    return replace(nest.with_axes(axes, lengths, count), vector=len(axes) - 1 if vector in inner else count - 1)
