"""The iteration domain of one loop nest, and the ways to refine it so that every index stays affine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

from taut.planner.indices import Affine, Index, along, identity, replace_axes


@dataclass(frozen=True)
class Domain:
    lengths: Mapping[int, int]  # of the loop axes, none of them 1
    index: Index  # into the result, without its axes of length 1
    inner: tuple[int, ...] | None = None  # the axes that reductions run over, in row-major order, once one is met
    unrolled: frozenset[int] = frozenset()

    @staticmethod
    def covering(shape: Sequence[int]) -> Domain:
        return Domain(dict(enumerate(shape)), identity(shape))

    @property
    def new_axis(self) -> int:
        return max(self.lengths, default=-1) + 1

    @property
    def outer_loops(self) -> list[int]:
        return [axis for axis in self.lengths if axis not in self.unrolled and axis not in (self.inner or ())]

    @property
    def inner_loops(self) -> list[int]:
        return [axis for axis in self.inner or () if axis not in self.unrolled]

    def copies(self, index: Index) -> Iterator[Index]:
        """`index` for each combination of positions on the unrolled axes that it uses."""
        used = sorted({axis for a in index for axis, _ in a.scales} & self.unrolled)
        for positions in product(*(range(self.lengths[axis]) for axis in used)):
            yield replace_axes(index, dict(zip(used, map(Affine, positions), strict=True))) if used else index

    def with_new_inner(self, lengths: Sequence[int]) -> Domain:
        added = dict(enumerate(lengths, self.new_axis))
        return replace(self, lengths={**self.lengths, **added}, inner=tuple(added))

    def split(self, axis: int, factor: int) -> Domain:
        """Make an axis two nested loops, the inner one `factor` long."""
        low = self.new_axis
        lengths: dict[int, int] = {}
        for other, length in self.lengths.items():
            lengths |= {other: length // factor, low: factor} if other == axis else {other: length}
        index = replace_axes(self.index, {axis: Affine(0, ((axis, factor), (low, 1)))})
        inner = self.inner and tuple(a for other in self.inner for a in ((other, low) if other == axis else (other,)))
        return replace(self, lengths=lengths, index=index, inner=inner)

    def cut(self, axis: int, seams: Sequence[int]) -> list[Domain]:
        """The pieces between these positions on an outer axis."""
        pieces = []
        for start, stop in pairwise([0, *seams, self.lengths[axis]]):
            lengths = {**self.lengths, axis: stop - start}
            if stop - start == 1:
                del lengths[axis]
            position = along(axis).shifted(start) if axis in lengths else Affine(start)
            pieces.append(replace(self, lengths=lengths, index=replace_axes(self.index, {axis: position})))
        return pieces

    def unroll(self, axes: Sequence[int]) -> Domain:
        return replace(self, unrolled=self.unrolled | set(axes))
