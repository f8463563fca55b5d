"""Moves vectors between registers and strided memory, touching no byte beyond the first and the last element."""

from collections.abc import Mapping, Sequence

from taut.codegen.ir import I64, Type, Value, from_lanes


def halves(value: Value) -> tuple[Value, Value]:
    half = value.lanes // 2
    return value.shuffle(range(half)), value.shuffle(range(half, 2 * half))


def _joined(vectors: Sequence[Value]) -> Value:
    """One after another, padded to a power of two of them."""
    if len(vectors) == 1:
        return vectors[0]
    padded = [*vectors, vectors[-1]] if len(vectors) % 2 else vectors
    return _joined([a.shuffle(range(2 * a.lanes), b) for a, b in zip(padded[::2], padded[1::2], strict=True)])


def load_interleaved(start: Value, type: Type, lanes: int, stride: int, offsets: Sequence[int]) -> dict[int, Value]:
    """For each offset, the elements `offset + stride * lane`."""
    function, span = start.function, (lanes - 1) * stride + max(offsets) + 1
    if span == lanes * stride:
        whole, where = function.load(start, type, span), list(range(span))
    else:  # the last vector is moved back, so that it ends with the last element
        firsts = [min(first, span - lanes) for first in range(0, span, lanes)]
        whole = _joined([function.load(start.offset(first, type), type, lanes) for first in firsts])
        where = [at + at // lanes * lanes - firsts[at // lanes] for at in range(span)]
    return {offset: whole.shuffle(where[offset::stride]) for offset in offsets}


def interleaved(values: Mapping[int, Value]) -> Value:
    lanes = values[0].lanes
    whole = _joined([values[offset] for offset in range(len(values))])
    return whole.shuffle([offset * lanes + lane for lane in range(lanes) for offset in range(len(values))])


def reversed_lanes(value: Value) -> Value:
    return value.shuffle(range(value.lanes)[::-1])


def lane_pointers(start: Value, type: Type, lanes: int, stride: Value, moved: Value | None = None) -> list[Value]:
    pointers = [start if stride.known == 0 else start.offset(stride * lane, type) for lane in range(lanes)]
    return pointers if moved is None else [p.offset(moved.lane(lane).to(I64), type) for lane, p in enumerate(pointers)]


def load_lanes(pointers: Sequence[Value], type: Type) -> Value:
    return from_lanes([pointer.function.load(pointer, type) for pointer in pointers])
