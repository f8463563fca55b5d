"""Axis lengths that are known only by name, and the arithmetic that shape inference needs on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple, TypeAlias

from taut.errors import SchemaError


class Slice(NamedTuple):
    """A hashable `slice`."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None

    def over(self, length: int) -> range:
        return range(*slice(*self).indices(length))


@dataclass(frozen=True)
class Sliced:
    """The length that a slice leaves of an axis."""

    whole: Dim
    part: Slice

    def __str__(self) -> str:
        bounds = self.part if self.part.step is not None else self.part[:2]
        return f"len({self.whole}[{':'.join('' if bound is None else str(bound) for bound in bounds)}])"


@dataclass(frozen=True)
class Quotient:
    """A floor division that does not cancel."""

    dividend: Dim
    divisor: Dim

    def __str__(self) -> str:
        return f"({self.dividend})//({self.divisor})"


Factor: TypeAlias = str | Sliced | Quotient


@dataclass(frozen=True)
class Size:
    """A polynomial in named axes, in a canonical form so that equal lengths compare equal."""

    terms: tuple[tuple[tuple[Factor, ...], int], ...]

    @staticmethod
    def of(factor: Factor) -> Size:
        return Size((((factor,), 1),))

    @property
    def name(self) -> str | None:
        """The axis's name, unless this length is derived from others."""
        match self.terms:
            case (((str(name),), 1),):
                return name
        return None

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, (Size, int, Integral)):
            return NotImplemented
        return _polynomial(self.terms + _terms(other))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, (Size, int, Integral)):
            return NotImplemented
        return _polynomial((f + g, a * b) for f, a in self.terms for g, b in _terms(other))

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1 if isinstance(other, (Size, int, Integral)) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        if not isinstance(other, (Size, int, Integral)):
            return NotImplemented
        if len(divisor := _terms(other)) == 1:
            cancelled, scale = Counter(divisor[0][0]), divisor[0][1]
            if all(a % scale == 0 and cancelled <= Counter(f) for f, a in self.terms):
                return _polynomial((tuple((Counter(f) - cancelled).elements()), a // scale) for f, a in self.terms)
        return Size.of(Quotient(self, other))

    def __rfloordiv__(self, other: Dim) -> Dim:
        return Size.of(Quotient(other, self))

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        products = ("*".join(map(str, f if f and a == 1 else (a, *f))) for f, a in self.terms)
        return "+".join(products).replace("+-", "-")


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def _terms(dim: Dim) -> tuple[tuple[tuple[Factor, ...], int], ...]:
    return dim.terms if isinstance(dim, Size) else (((), dim),) if dim else ()


def _polynomial(terms: Iterable[tuple[tuple[Factor, ...], int]]) -> Dim:
    summed: Counter[tuple[Factor, ...]] = Counter()
    for factors, scale in terms:
        summed[tuple(sorted(factors, key=str))] += scale
    kept = sorted(((f, a) for f, a in summed.items() if a), key=lambda term: (-len(term[0]), str(term[0])))
    return Size(tuple(kept)) if any(f for f, _ in kept) else summed[()]


def volume(shape: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in shape:
        total = total * dim
    return total


def sliced_length(whole: Dim, part: Slice) -> Dim:
    if isinstance(whole, int):
        return len(part.over(whole))
    start, stop, step = part
    if start is None and stop is None and step in (None, 1, -1):
        return whole
    if step in (None, 1) and (stop or 0) - (start or 0) == 1 and (stop is None or stop):
        return 1  # so that x[:1] broadcasts; an empty axis is noticed when its length is given
    if step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0):
        # x[1:] and x[:-1] must have the same length.
        dropped = (start or 0) - (stop or 0)
        return Size.of(Sliced(whole, Slice(dropped))) if dropped else whole
    return Size.of(Sliced(whole, part))


def resolve(dim: Dim, lengths: Mapping[str, Dim]) -> Dim:
    """`dim` with the given lengths in place of their names."""

    def value(factor: Factor) -> Dim:
        if isinstance(factor, str):
            return lengths.get(factor, Size.of(factor))
        if isinstance(factor, Sliced):
            return sliced_length(resolve(factor.whole, lengths), factor.part)
        divisor = resolve(factor.divisor, lengths)
        return resolve(factor.dividend, lengths) // divisor if divisor else 0

    return dim if isinstance(dim, int) else sum(volume(map(value, f)) * a for f, a in dim.terms)


def may_equal(a: Dim, b: Dim) -> bool:
    """False where two lengths differ, or have different names. The other cases are checked once they are known."""
    if isinstance(a, Size) and isinstance(b, Size):
        return a == b or a.name is None or b.name is None
    return a == b or isinstance(a, Size) or isinstance(b, Size)


def describe_shape(shape: Iterable[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def broadcast_shapes(operation: str, *shapes: Shape) -> Shape:
    result = max(shapes, key=len)
    for shape in shapes:
        if not shape or shape == result:
            continue
        merged = list(result)
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if dim != 1 and merged[axis] != 1 and not may_equal(dim, merged[axis]):
                listed = " and ".join(map(describe_shape, shapes))
                raise SchemaError(f"error in {operation}: shapes {listed} do not broadcast", result, shape)
            if merged[axis] == 1 or (isinstance(dim, int) and dim != 1):
                merged[axis] = dim
        result = tuple(merged)
    return result
