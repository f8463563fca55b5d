"""Arithmetic on the regions that blocks cover."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, TypeAlias

from taut.dtypes import Array
from taut.graph import Region
from taut.graph.regions import whole

Lengths: TypeAlias = tuple[int, ...]


def shape_of(region: Region) -> Lengths:
    return tuple(map(len, region))


def volume_of(region: Region) -> int:
    return math.prod(map(len, region))


def as_slice(positions: range, origin: int = 0) -> slice:
    """The slice for positions in either direction, counted from `origin`."""
    if len(positions) == 1:
        return slice(positions[0] - origin, positions[0] - origin + 1)
    stop = positions.stop - origin
    return slice(positions.start - origin, stop if stop >= 0 else None, positions.step)


def as_key(region: Region) -> tuple[slice, ...]:
    return tuple(map(as_slice, region))


def view_of(array: Array, region: Region) -> Array:
    key: Any = (*as_key(region), ...)  # the ellipsis keeps rank 0 an array
    view: Array = array[key]
    return view


def dense(positions: range) -> range:
    return range(positions[0], positions[-1] + 1)


def places_between(positions: range, start: int, stop: int) -> range:
    """Which of the positions, in either direction, are at least `start` and under `stop`."""
    first, last = (start, stop - 1) if positions.step > 0 else (stop - 1, start)
    low, high = -((positions.start - first) // positions.step), (last - positions.start) // positions.step
    return range(max(low, 0), max(min(high + 1, len(positions)), 0))


def select(positions: range, places: range) -> range:
    return positions[places.start : places.stop : places.step]


def clipped(region: Region, shape: Sequence[int]) -> Region:
    return tuple([range(r.start, min(r.stop, length)) for r, length in zip(region, shape, strict=True)])


def overlap(a: Region, b: Region) -> Region:
    """The region that two regions without gaps have in common."""
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def _step(positions: range) -> int:
    return positions.step if len(positions) > 1 else 0


def _hull(a: range, b: range) -> range:
    return range(min(a[0], b[0]), max(a[-1], b[-1]) + 1, math.gcd(_step(a), _step(b), a[0] - b[0]) or 1)


def merged(regions: Iterable[Region]) -> list[Region]:
    """Regions that cover these. Two become one wherever that is no larger than both, as a stencil's are."""
    kept: list[Region] = []
    for region in dict.fromkeys(regions):
        for other in kept[::-1]:
            hull = tuple(map(_hull, region, other))
            if volume_of(hull) <= volume_of(region) + volume_of(other):
                kept.remove(other)
                region = hull
        kept.append(region)
    return kept


def key_within(outer: Region, inner: Region) -> tuple[slice, ...] | None:
    """The index that picks `inner` from the values of `outer`, if they are all there."""
    if not all(b[0] in a and b[-1] in a and _step(b) % a.step == 0 for a, b in zip(outer, inner, strict=True)):
        return None
    return tuple(
        slice(a.index(b[0]), a.index(b[-1]) + 1, _step(b) // a.step or 1) for a, b in zip(outer, inner, strict=True)
    )


def tiles(shape: Lengths, block: Lengths) -> Iterator[Region]:
    """The blocks that cover a shape, in row-major order."""
    if 0 in shape:
        return
    for starts in product(*(range(0, length, step) for length, step in zip(shape, block, strict=True))):
        yield tuple([range(at, min(at + step, end)) for at, step, end in zip(starts, block, shape, strict=True)])


def tile_count(shape: Lengths, block: Lengths) -> int:
    return 0 if 0 in shape else math.prod(-(-length // step) for length, step in zip(shape, block, strict=True))


def flat_position(index: Iterable[int], shape: Sequence[int]) -> int:
    position = 0
    for at, length in zip(index, shape, strict=True):
        position = position * length + at
    return position


def boxes_of_span(start: int, stop: int, shape: Sequence[int]) -> list[Region]:
    """The regions that hold, one after another, the values from one row-major position up to another."""
    if start == stop or not shape:
        return [()] * (stop - start)
    row = math.prod(shape[1:])

    def part_of_row(number: int, low: int, high: int) -> list[Region]:
        boxes = boxes_of_span(low - number * row, high - number * row, shape[1:])
        return [(range(number, number + 1), *box) for box in boxes]

    first, end = -(-start // row), stop // row
    if first > end:
        return part_of_row(end, start, stop)
    middle = [(range(first, end), *whole(shape[1:]))] if first < end else []
    return [*part_of_row(first - 1, start, first * row), *middle, *part_of_row(end, end * row, stop)]
