"""A loop nest with its real lengths, addresses and scalars: what a kernel is made from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from taut.dtypes import DType, is_float
from taut.planner.kernel import CHECKS, Term
from taut.planner.primitives import COSTS

# Up to this stride, vectors are loaded whole and shuffled. Axes up to this length can be unrolled.
SHUFFLE_LIMIT = 8
TRANSPOSE_BLOCK = 8
_TRANSPOSED_ROW_LIMIT = 64
_TRANSPOSED_LIMIT = 4


class Place(NamedTuple):
    """The element at `offset + sum(step * index)`. A position has no buffer."""

    buffer: Hashable
    offset: int
    steps: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Scratch:
    """A buffer that holds no node's value: partial results, or something computed ahead of a loop."""

    size: int
    dtype: DType


def lane_bytes(dtype: DType) -> int:
    """Give the bytes of one lane in a register, where a 16-bit float is a float32."""
    return max(dtype.itemsize, 4 * is_float(dtype))


def term_cost(term: Term) -> int:
    if term.op in ("power", "floor_divide", "remainder") and not is_float(term.dtype):
        return 20
    return 0 if term.op == "scalar" else COSTS.get(term.op, 1)


@dataclass(frozen=True, eq=False)
class Nest:
    """A nest is like a `Kernel`, but a scalar's detail is its value, and a load's or a position's is a `Place`."""

    lengths: tuple[int, ...]
    outer: int
    terms: tuple[Term, ...]
    stores: tuple[tuple[int, Place], ...]
    vector: int = -1  # until the loops are arranged
    blocks: int | None = None
    last_block: int = 0
    typical_length: int = 0  # of the vector axis in the nests that should share this one's kernel
    jammed: bool = False  # it comes from `jam`, whose rows take one vector at a time
    tiled: bool = False  # it comes from `as_product`
    carries: bool = False  # a step on the last outer axis adds to what the one before stored, so tiles span that axis

    @property
    def inner(self) -> int:
        return len(self.lengths) - self.outer

    @cached_property
    def accesses(self) -> list[tuple[Place, DType]]:
        """The places and the dtypes of the loads, and then of the stores."""
        loads = [(term.detail, term.dtype) for term in self.terms if term.op == "load"]
        return loads + [(place, self.terms[term].dtype) for term, place in self.stores]

    def places(self) -> Iterator[Place]:
        yield from (term.detail for term in self.terms if isinstance(term.detail, Place))
        yield from (place for _, place in self.stores)

    @cached_property
    def masks(self) -> list[int]:
        """For each term, a bit for each axis along which it changes."""
        inner = (1 << len(self.lengths)) - (1 << self.outer)
        masks: list[int] = []
        for term in self.terms:
            mask = inner if term.op == "scan" else 0
            if isinstance(term.detail, Place):
                mask = sum(1 << axis for axis, step in enumerate(term.detail.steps) if step)
            for arg in term.args:
                mask |= masks[arg]
            masks.append(mask & ~inner if term.op == "reduce" else mask)
        return masks

    @property
    def is_sequential(self) -> bool:
        """Whether one lane must take a whole row. A product of floats could overflow in another order."""
        products = (term for term in self.terms if term.op == "reduce" and term.detail == "prod")
        return any(term.op == "scan" for term in self.terms) or any(is_float(term.dtype) for term in products)

    @property
    def is_ordered(self) -> bool:
        """Whether the inner loops must run in the order given."""
        return self.is_sequential or any(term.op == "reduce" and len(term.args) == 2 for term in self.terms)

    @property
    def is_scatter(self) -> bool:
        return any(term.op == "moved" for term in self.terms)

    @property
    def overwritten(self) -> tuple[int, ...]:
        """The loads from buffers that it stores into."""
        written = {place.buffer for _, place in self.stores}
        return tuple([k for k, term in enumerate(self.terms) if term.op == "load" and term.detail.buffer in written])

    @property
    def can_fail(self) -> bool:
        return any(term.op in CHECKS for term in self.terms)

    def _vector_terms(self) -> list[Term]:
        return [term for term, mask in zip(self.terms, self.masks, strict=True) if mask >> self.vector & 1]

    def work(self) -> int:
        """Roughly the instructions for one vector."""
        return sum(map(term_cost, self._vector_terms())) + len(self.stores)

    def longest_chain(self) -> int:
        """The most terms that each wait for the one before."""
        depths: list[int] = []
        for term in self.terms:
            depths.append(1 + max([depths[arg] for arg in term.args], default=0))
        return max(depths)

    def combined_masks(self) -> int:
        """How many terms make one bool of two."""
        pairs = (term.args for term in self._vector_terms() if term.dtype.kind == "b" and len(term.args) == 2)
        return sum(self.terms[first].dtype.kind == "b" for first, _ in pairs)

    def widest(self) -> int:
        """The bytes in the widest lane."""
        dtypes = [term.dtype for term in self._vector_terms()] + [self.terms[term].dtype for term, _ in self.stores]
        return max(map(lane_bytes, dtypes))

    def traffic(self) -> int:
        """The bytes that it reads and writes."""
        touched = {
            (place.buffer, place.steps): dtype.itemsize
            * prod(length for length, step in zip(self.lengths, place.steps, strict=True) if step)
            * (step if 1 < (step := abs(place.steps[self.vector])) <= SHUFFLE_LIMIT else 1)
            for place, dtype in self.accesses
        }
        return sum(touched.values())

    def moves_single_lanes(self) -> bool:
        """Whether it moves some vector one lane at a time."""
        moved = [term.args[0] for term in self.terms if term.op == "load" and term.args]
        strided = {place for place, _ in self.accesses if not -1 <= place.steps[self.vector] <= SHUFFLE_LIMIT}
        return any(self.masks[term] >> self.vector & 1 for term in moved) or strided > set(self.transposed)

    def transposable(self, vector: int, across: int) -> list[Place]:
        """The places that are strided along one axis and contiguous along the other, if a small copy can turn them."""
        if vector >= self.outer:
            return []
        places = [term.detail for term in self.terms if term.op == "load" and not term.args]
        if self.inner:
            if self.inner > 1 or across < self.outer:
                return []
            places += [place for _, place in self.stores]
        turned = [place for place in places if abs(place.steps[vector]) > SHUFFLE_LIMIT and place.steps[across] == 1]
        # Lengths come last, since each question about one divides the lengths that a plan serves.
        if not turned or self.lengths[vector] < TRANSPOSE_BLOCK or self.lengths[across] < TRANSPOSE_BLOCK:
            return []
        if self.inner and self.lengths[across] > _TRANSPOSED_ROW_LIMIT:
            return []
        return list(dict.fromkeys(turned))[:_TRANSPOSED_LIMIT]

    @cached_property
    def transposed(self) -> list[Place]:
        across = self.outer if self.inner else self.vector - 1
        return self.transposable(self.vector, across) if across >= 0 and self.blocks is None and not self.tiled else []

    def with_places(self, change: Callable[[Place], Place]) -> Nest:
        terms = [
            Term(*term[:3], change(term.detail)) if isinstance(term.detail, Place) else term for term in self.terms
        ]
        return replace(self, terms=tuple(terms), stores=tuple([(term, change(place)) for term, place in self.stores]))

    def moved(self, axis: int, start: int) -> Nest:
        """Start an axis at another index."""
        return self.with_places(lambda place: place._replace(offset=place.offset + place.steps[axis] * start))

    def renaming(self, old: Hashable, new: Hashable) -> Nest:
        return self.with_places(lambda place: place._replace(buffer=new) if place.buffer is old else place)

    def with_axes(self, axes: Sequence[int | None], lengths: Sequence[int], outer: int) -> Nest:
        """Keep the steps of these axes, in this order. None is a new axis along which nothing moves."""
        if list(axes) == list(range(len(self.lengths))):
            return replace(self, lengths=tuple(lengths), outer=outer)
        moved = self.with_places(
            lambda p: Place(*p[:2], tuple([0 if axis is None else p.steps[axis] for axis in axes]))
        )
        return replace(moved, lengths=tuple(lengths), outer=outer)

    def storing(self, stores: Sequence[tuple[int, Place]], terms: Sequence[Term] | None = None) -> Nest:
        """Replace the stores, and keep only the terms that the new ones need."""
        terms = self.terms if terms is None else terms
        needed = {term for term, _ in stores}
        for position in reversed(range(len(terms))):
            if position in needed:
                needed.update(terms[position].args)
        renamed = {old: new for new, old in enumerate(sorted(needed))}
        kept = [terms[old]._replace(args=tuple([renamed[arg] for arg in terms[old].args])) for old in renamed]
        return replace(self, terms=tuple(kept), stores=tuple([(renamed[term], place) for term, place in stores]))
