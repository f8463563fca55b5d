"""Separates an arranged nest into its kernel, which is compiled once, and the numbers that each launch passes."""

from collections.abc import Callable, Hashable
from math import prod

from taut.graph.traced import greatest
from taut.planner.kernel import NAMED_WORDS, SUM_RUN, Access, Kernel, Store, Streaming, Stride, Term
from taut.planner.machine import Machine
from taut.planner.nest import SHUFFLE_LIMIT, Nest, Place
from taut.planner.plan import Launch
from taut.planner.tiling import is_streamed


def encode(nest: Nest, machine: Machine, buffer_number: Callable[[Hashable], int]) -> Launch:
    """Make a nest's launch, which has no roots and no reason yet."""
    schedule = machine.schedule(nest)
    words = [*nest.lengths, *[0] * NAMED_WORDS]
    pointers: list[tuple[int, int]] = []
    slots: dict[Hashable, int] = {}
    starts = _interleaved_starts(nest)

    def word(key: Hashable, value: int) -> int:
        if key not in slots:
            slots[key] = len(words)
            words.append(value)
        return slots[key]

    def step(place: Place, axis: int) -> Stride:
        stride = place.steps[axis]
        if axis == nest.vector:
            known = stride in (0, 1) or (
                schedule.lanes > 1 and place.buffer is not None and -1 <= stride <= SHUFFLE_LIMIT
            )
        else:  # an axis of length 1 may be longer in the next launch
            known = stride == 0 and (axis >= nest.outer or nest.outer > 1 or not any(place.steps))
        return Stride(stride) if known else Stride(word=word((place.buffer, axis, stride), stride))

    def access(place: Place, itemsize: int, storing: bool = False) -> Access:
        steps = tuple([step(place, axis) for axis in range(len(nest.lengths))])
        if place.buffer is None:
            return Access(word(place, place.offset), 0, steps)
        start = starts.get((place, storing), place.offset) if schedule.lanes > 1 else place.offset
        key = place.buffer, start, place.steps, storing
        if key not in slots:
            slots[key] = len(pointers)
            pointers.append((buffer_number(place.buffer), start * itemsize))
        return Access(slots[key], place.offset - start, steps)

    def encoded(term: Term) -> Term:
        if term.op == "scalar":
            value = term.detail[0]
            return Term(
                *term[:3], word(term, int.from_bytes(value, "little", signed=True) if type(value) is bytes else value)
            )
        return Term(*term[:3], access(term.detail, term.dtype.itemsize)) if isinstance(term.detail, Place) else term

    terms = tuple(map(encoded, nest.terms))
    stores = tuple(Store(term, access(place, nest.terms[term].dtype.itemsize, True)) for term, place in nest.stores)
    in_place = nest.overwritten
    sides = (False, True) if nest.inner else (False,)  # only whole rows are stored by way of a copy
    keys = [(place.buffer, place.offset, place.steps, side) for place in schedule.transposed for side in sides]
    transposed = frozenset(slots[key] for key in keys if key in slots)
    kernel = Kernel(nest.outer, nest.inner, nest.vector, schedule.lanes, terms, stores, nest.blocks, in_place)
    kernel = kernel._replace(keeps_rows=schedule.keeps_rows, transposed=transposed)
    if nest.jammed:
        run = prod(nest.lengths[nest.outer :]) if nest.blocks is None else SUM_RUN + 1
        has_short_sums = run <= SUM_RUN * (schedule.lanes if nest.vector >= nest.outer else 1)
        inner = prod(nest.lengths[nest.outer :]) * (1 if nest.blocks is None else nest.lengths[nest.blocks])
        is_cached = nest.tiled and not is_streamed(inner, nest.lengths[nest.vector])
        kernel = kernel._replace(has_short_sums=has_short_sums, is_cached=is_cached)
    words[kernel.last_block_word] = nest.last_block
    words[kernel.streaming_word] = int(Streaming.NEVER if in_place else schedule.streaming)
    tiles = prod(nest.lengths[: max(0, nest.outer - 2)])
    for axis, length in zip(reversed(range(nest.outer)), schedule.tile, strict=False):
        count = greatest(1, nest.lengths[axis] // length)
        words[kernel.tile_word(axis) : kernel.tile_word(axis) + 2] = length, count
        tiles *= count
    return machine.adapt(Launch(kernel, tuple(pointers), tuple(words), tiles, schedule.nanoseconds, (), ""), nest)


def _interleaved_starts(nest: Nest) -> dict[tuple[Place, bool], int]:
    """For each place with a small stride along the vector axis, the offset of the first that it interleaves with."""
    loads = {(term.detail, False) for term in nest.terms if term.op == "load" and not term.args}
    accesses = loads | {(place, True) for _, place in nest.stores}
    starts: dict[tuple[Place, bool], int] = {}
    latest: dict[Hashable, int] = {}
    interleaved = (access for access in accesses if 1 < access[0].steps[nest.vector] <= SHUFFLE_LIMIT)
    for place, storing in sorted(interleaved, key=lambda access: access[0].offset):
        stride, family = place.steps[nest.vector], (place.buffer, place.steps, storing)
        if place.offset >= latest.get(family, place.offset - stride) + stride:
            latest[family] = place.offset
        starts[place, storing] = latest[family]
    return starts
