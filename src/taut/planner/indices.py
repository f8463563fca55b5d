"""Indices as affine functions of loop axes. A view costs nothing, since it only rewrites the index."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from taut.graph import Node, Slice
from taut.graph.movement import BROADCAST, INDEX, RESHAPE, TRANSPOSE, WINDOWS, Key
from taut.graph.sizes import Span, dense_strides

_ANCHOR = np.zeros(1, np.uint8)


class Affine(NamedTuple):
    """`constant + sum(scale * axis)`, with the axes in order and no scale zero."""

    constant: int = 0
    scales: tuple[tuple[int, int], ...] = ()

    def shifted(self, amount: int) -> "Affine":
        return Affine(self.constant + amount, self.scales)

    def bounds(self, lengths: Mapping[int, int]) -> tuple[int, int]:
        """The least and the greatest value."""
        reaches = [scale * (lengths[axis] - 1) for axis, scale in self.scales]
        return self.constant + sum(r for r in reaches if r < 0), self.constant + sum(r for r in reaches if r > 0)


Index: TypeAlias = tuple[Affine, ...]
ZERO = Affine()


def along(axis: int) -> Affine:
    return Affine(0, ((axis, 1),))


def identity(shape: Sequence[int]) -> Index:
    return tuple([along(axis) if length > 1 else ZERO for axis, length in enumerate(shape)])


def combine(parts: Sequence[Affine], weights: Sequence[int], constant: int = 0) -> Affine:
    scales: dict[int, int] = {}
    for part, weight in zip(parts, weights, strict=True):
        constant += part.constant * weight
        for axis, scale in part.scales:
            scales[axis] = scales.get(axis, 0) + scale * weight
    return Affine(constant, tuple(sorted([item for item in scales.items() if item[1]])))


def replace_axes(index: Index, values: Mapping[int, Affine]) -> Index:
    return tuple(
        combine([values.get(axis) or along(axis) for axis, _ in a.scales], [scale for _, scale in a.scales], a.constant)
        for a in index
    )


def may_overlap(*layouts: tuple[int, Sequence[int], Sequence[int]]) -> bool:
    """Whether two views of one buffer may share an element. Each is an offset, a shape and strides."""
    # NumPy solves this from addresses alone, so these arrays need no memory behind them.
    strided = np.lib.stride_tricks.as_strided
    a, b = (strided(_ANCHOR, (2, *shape), (offset, *strides))[1, ...] for offset, shape, strides in layouts)
    try:
        return bool(np.shares_memory(a, b, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def may_overlap_itself(shape: Iterable[int], strides: Iterable[int]) -> bool:
    """Whether two indices may name one element. They cannot if each axis steps over all that the finer axes span."""
    reach, axes = 1, [(abs(stride), length) for stride, length in zip(strides, shape, strict=True) if length > 1]
    for stride, length in sorted(axes, key=lambda axis: axis[0]):
        if stride < reach:
            return True
        reach += stride * (length - 1)
    return False


class NotAffine(Exception):
    """An index would need a division. It might not if `axis` were two loops, the inner one `factor` long."""

    def __init__(self, axis: int | None = None, factor: int = 1) -> None:
        self.axis = axis
        self.factor = factor


def unflatten(flat: Affine, shape: Sequence[int], lengths: Mapping[int, int]) -> Index:
    """The index into `shape` of a row-major position."""
    index: list[Affine] = []
    for length in reversed(shape[1:]):
        low_scales, high_scales = [], []
        for axis, scale in flat.scales:
            high = abs(scale) // length * (1 if scale > 0 else -1)
            if high:
                high_scales.append((axis, high))
            if scale != high * length:
                low_scales.append((axis, scale - high * length))
        low = Affine(flat.constant % length, tuple(low_scales))
        least, greatest = low.bounds(lengths)
        if least < 0 or greatest >= length:
            for axis, scale in low_scales:
                factor = length // abs(scale)
                if length % scale == 0 and 1 < factor < lengths[axis] and lengths[axis] % factor == 0:
                    raise NotAffine(axis, factor)
            raise NotAffine
        index.append(low)
        flat = Affine(flat.constant // length, tuple(high_scales))
    return (flat, *reversed(index)) if shape else ()


def broadcast_index(index: Index, shape: Sequence[int]) -> Index:
    """The index into an operand of this shape that is broadcast against the others."""
    trailing = index[len(index) - len(shape) :]
    return tuple([ZERO if length == 1 else a for a, length in zip(trailing, shape, strict=True)])


def key_spans(key: Key, shape: Sequence[int]) -> list[Span]:
    """The positions that a key selects on each axis."""
    entries = [entry for entry in key if entry is not None]
    return [
        entry.span(length) if isinstance(entry, Slice) else Span(entry + length if entry < 0 else entry, 1, 1)
        for entry, length in zip(entries, shape, strict=True)
    ]


def operand_index(view: Node, index: Index, lengths: Mapping[int, int]) -> Index:
    """Where in its operand a view's element is."""
    shape = view.args[0].dims
    if view.op is INDEX:
        given = iter(index)
        key = view.attrs["key"]
        parts = [ZERO if isinstance(entry, int) else next(given) for entry in key]
        parts = [part for part, entry in zip(parts, key, strict=True) if entry is not None]
        ranges = key_spans(key, shape)
        return tuple(
            [
                part.shifted(r.start) if r.step == 1 else combine([part], [r.step], r.start)
                for part, r in zip(parts, ranges, strict=True)
            ]
        )
    if view.op is TRANSPOSE:
        return tuple([index[view.attrs["axes"].index(axis)] for axis in range(len(shape))])
    if view.op is BROADCAST:
        return broadcast_index(index, shape)
    if view.op is WINDOWS:
        axis = view.attrs["axis"]
        return (*index[:axis], combine([index[axis], index[-1]], [1, 1]), *index[axis + 1 : -1])
    assert view.op is RESHAPE
    return unflatten(combine(index, dense_strides(view.dims)), shape, lengths)


def volume(node: Node) -> int:
    return prod(node.dims)


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([length for length in shape if length != 1])
