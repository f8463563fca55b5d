"""Axis lengths that are known only by name, and the arithmetic that shape inference needs on them."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, TypeAlias

from taut.errors import SchemaError
from taut.graph.symbols import CONVERT, asked_by_user, refuse, refusing
from taut.graph.traced import is_traced


class Slice(NamedTuple):
    """A hashable `slice`."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None

    def over(self, length: int) -> range:
        return range(*slice(*self).indices(length))

    def span(self, length: int) -> Span:
        if not any(map(is_traced, (length, *self))):
            positions = self.over(length)
            return Span(positions.start, positions.step, len(positions))
        step = self.step or 1
        low, high = (0, length) if step > 0 else (-1, length - 1)
        start, stop = (
            default if bound is None else max(bound + length, low) if bound < 0 else min(bound, high)
            for bound, default in zip(self, (low, high) if step > 0 else (high, low), strict=False)
        )
        return Span(start, step, max(0, (stop - start + step + (-1 if step > 0 else 1)) // step))


class Span(NamedTuple):
    """A `range` whose numbers may be traced."""

    start: int
    step: int
    length: int

    @property
    def last(self) -> int:
        return self.start + self.step * (self.length - 1)


class Symbol(str):
    """The name of an integer that a program computes. It lies between its bounds, which may be sizes too."""

    node: Any  # the scalar that gives its value
    order: int  # its bounds mention only earlier symbols
    low: Dim
    high: Dim
    require_equal: Callable[[Dim, Dim], None]  # has the program check that two lengths agree


@dataclass(frozen=True)
class Sliced:
    """The length that a slice leaves of an axis."""

    whole: Dim
    part: Slice

    def __str__(self) -> str:
        bounds = self.part if self.part.step is not None else self.part[:2]
        return f"len({self.whole}[{':'.join('' if bound is None else str(bound) for bound in bounds)}])"


@dataclass(frozen=True)
class Broadcast(Sliced):
    """The common length of axes of which any may turn out to be 1. `whole` calculates it, and nothing is sliced off."""

    lengths: tuple[Dim, ...]

    def __str__(self) -> str:
        return f"broadcast({', '.join(map(str, self.lengths))})"


@dataclass(frozen=True)
class Quotient:
    """A floor division that does not cancel."""

    dividend: Dim
    divisor: Dim

    def __str__(self) -> str:
        return f"({self.dividend})//({self.divisor})"


@dataclass(frozen=True)
class Calculation:
    """Python's own arithmetic on lengths and numbers, where it gives no polynomial: `h / 128`, `round(h * 0.7)`."""

    function: Callable[..., Any]
    operands: tuple[Size | float, ...]
    kind: type  # int, float, or the type of a NumPy scalar

    def __str__(self) -> str:
        return f"{self.function.__name__}({', '.join(map(str, self.operands))})"


Factor: TypeAlias = str | Sliced | Quotient | Calculation


def is_whole(number: Any) -> bool:
    return issubclass(number.kind if isinstance(number, Size) else number.__class__, (int, Integral))


def _calculate(function: Callable[..., Any], *operands: Any) -> Any:
    if not all(isinstance(x, (Size, Real)) for x in operands):
        return NotImplemented
    if function is operator.pow and is_whole(operands[0]) and type(operands[1]) is int and operands[1] >= 0:
        return volume([operands[0]] * operands[1])
    sample = function(*(x.kind(1) if isinstance(x, Size) else x for x in operands))
    return Size.of(Calculation(function, tuple(map(untraced, operands)), type(sample)))


def _calculating(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: _calculate(function, *(operands[::-1] if reflected else operands))


@dataclass(frozen=True, eq=False)
class Size:
    """A polynomial in named axes, in a canonical form so that equal lengths compare equal.

    To users it is a Python number. One that is a float is a single `Calculation`, so that its order of rounding stays.
    """

    terms: tuple[tuple[tuple[Factor, ...], int], ...]
    __array_ufunc__: ClassVar[Callable[..., Any]]  # set where Expr is defined

    @staticmethod
    def of(factor: Factor) -> Size:
        return Size((((factor,), 1),))

    @property
    def name(self) -> str | None:
        """The axis's name, unless this length is derived from others."""
        match self.terms:
            case (((str(name),), 1),) if type(name) is str:
                return name
        return None

    @property
    def kind(self) -> type:
        factor = self.terms[0][0][0]
        return factor.kind if isinstance(factor, Calculation) else int

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Size) and self.terms == other.terms:
            return True
        if isinstance(other, (Size, int, Real)) and asked_by_user():
            refuse(f"{self} == {other}")
        return NotImplemented

    def __hash__(self) -> int:
        return refuse(f"{self} in {{...}}") if asked_by_user() else hash(self.terms)

    def __bool__(self) -> bool:
        return refuse(f"{self} != 0") if asked_by_user() else True

    def __add__(self, other: Dim) -> Dim:
        if not (is_whole(self) and is_whole(other)):
            return _calculate(operator.add, self, other)  # type: ignore[no-any-return]
        return _polynomial(self.terms + _terms(other))

    def __mul__(self, other: Dim) -> Dim:
        if not (is_whole(self) and is_whole(other)):
            return _calculate(operator.mul, self, other)  # type: ignore[no-any-return]
        return _polynomial((f + g, a * b) for f, a in self.terms for g, b in _terms(other))

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1 if isinstance(other, (Size, int, Real)) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        if not (is_whole(self) and is_whole(other)):
            return _calculate(operator.floordiv, self, other)  # type: ignore[no-any-return]
        if len(divisor := _terms(other)) == 1:
            cancelled, scale = Counter(divisor[0][0]), divisor[0][1]
            if all(a % scale == 0 and cancelled <= Counter(f) for f, a in self.terms):
                return _polynomial((tuple((Counter(f) - cancelled).elements()), a // scale) for f, a in self.terms)
        return Size.of(Quotient(self, untraced(other)))

    def __rfloordiv__(self, other: Dim) -> Dim:
        whole = is_whole(self) and is_whole(other)
        return Size.of(Quotient(untraced(other), self)) if whole else _calculate(operator.floordiv, other, self)

    def __neg__(self) -> Dim:
        return self * -1

    def __divmod__(self, other: Dim) -> tuple[Dim, Dim]:
        return self // other, self % other

    __radd__ = __add__
    __rmul__ = __mul__
    __truediv__, __rtruediv__ = _calculating(operator.truediv), _calculating(operator.truediv, reflected=True)
    __mod__, __rmod__ = _calculating(operator.mod), _calculating(operator.mod, reflected=True)
    __pow__, __rpow__ = _calculating(operator.pow), _calculating(operator.pow, reflected=True)
    __abs__, __floor__, __ceil__ = _calculating(abs), _calculating(math.floor), _calculating(math.ceil)
    __lt__, __le__, __gt__, __ge__ = (refusing(f"{{}} {symbol} {{}}") for symbol in ("<", "<=", ">", ">="))
    __int__, __float__ = refusing("int({})", CONVERT), refusing("float({})", CONVERT)

    def __round__(self, digits: None = None) -> Any:
        return _calculate(round, self) if digits is None else refuse(f"round({self}, {digits})", CONVERT)

    def __repr__(self) -> str:
        products = ("*".join(map(str, f if f and a == 1 else (a, *f))) for f, a in self.terms)
        return "+".join(products).replace("+-", "-")


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def untraced(dim: Dim) -> Dim:
    """A traced length as a polynomial in a program's symbols, if it is one. A `Size` never holds a traced length."""
    if not is_traced(dim):
        return dim
    traced: Any = dim
    if traced.function is None and type(traced.operands[0]) is Symbol:
        return Size.of(traced.operands[0])
    if traced.function not in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod):
        return int(dim)
    a, b = map(untraced, traced.operands)
    return a - a // b * b if traced.function is operator.mod else traced.function(a, b)


def _terms(dim: Dim) -> tuple[tuple[tuple[Factor, ...], int], ...]:
    dim = untraced(dim)
    return dim.terms if isinstance(dim, Size) else (((), dim),) if dim else ()


def _polynomial(terms: Iterable[tuple[tuple[Factor, ...], int]]) -> Dim:
    """Add up terms into the canonical form, which is an int if no symbol is left."""
    summed: dict[tuple[Factor, ...], int] = {}
    for factors, scale in terms:
        key = tuple(sorted(factors, key=str)) if len(factors) > 1 else factors
        summed[key] = summed.get(key, 0) + scale
    kept = [term for term in summed.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), str(term[0])))
    return Size(tuple(kept)) if kept and kept[0][0] else summed.get((), 0)


def symbols_of(*dims: Dim) -> Iterator[Symbol]:
    for dim in dims:
        for factor in (f for factors, _ in dim.terms for f in factors) if type(dim) is Size else ():
            if type(factor) is Symbol:
                yield factor
            elif isinstance(factor, Sliced):
                yield from symbols_of(factor.whole)
            elif isinstance(factor, Quotient):
                yield from symbols_of(factor.dividend, factor.divisor)


def dense_strides(shape: Sequence[Any], order: Sequence[int] | None = None) -> tuple[Any, ...]:
    """Give the strides of an array without gaps, in elements, with the axes of `order` from outermost to innermost."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride = stride * (1 if shape[axis] == 0 else shape[axis])
    return tuple(strides)


def volume(shape: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in shape:
        total = total * dim
    return total


def sliced_length(whole: Dim, part: Slice) -> Dim:
    if isinstance(whole, int):
        return part.span(whole if is_traced(whole) else max(whole, 0)).length  # a proof may try any value
    start, stop, step = part = Slice(*(x if x is None else int(x) for x in part))
    if start is None and stop is None and step in (None, 1, -1):
        return whole
    is_named = not any(symbols_of(whole))
    if is_named and step in (None, 1) and (stop or 0) - (start or 0) == 1 and (stop is None or stop):
        return 1  # so that x[:1] broadcasts; an empty axis is noticed when its length is given
    if step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0):
        # x[1:] and x[:-1] must have the same length.
        dropped = (start or 0) - (stop or 0)
        return Size.of(Sliced(whole, Slice(dropped))) if dropped else whole
    return Size.of(Sliced(whole, part))


def resolve(dim: Dim, lengths: Mapping[str, Dim]) -> Dim:
    """`dim` with the given lengths in place of their names."""

    def value(factor: Factor) -> Any:
        if isinstance(factor, Calculation):
            return factor.function(*(resolve(x, lengths) if isinstance(x, Size) else x for x in factor.operands))
        if isinstance(factor, str):
            return lengths.get(factor, Size.of(factor))
        if isinstance(factor, Sliced):
            return sliced_length(resolve(factor.whole, lengths), factor.part)
        divisor = resolve(factor.divisor, lengths)
        return resolve(factor.dividend, lengths) // divisor if divisor else 0

    if isinstance(dim, Size) and not is_whole(dim):
        return value(dim.terms[0][0][0])  # type: ignore[no-any-return]
    return dim if isinstance(dim, int) else sum(volume(map(value, f)) * a for f, a in dim.terms)


def may_equal(a: Dim, b: Dim) -> bool:
    """False where two lengths differ, or have different names. The other cases are checked once they are known."""
    if (type(a) is Size or type(b) is Size) and (symbol := next(symbols_of(a, b), None)):
        symbol.require_equal(a, b)
        return True
    if isinstance(a, Size) and isinstance(b, Size):
        return a == b or a.name is None or b.name is None
    return a == b or isinstance(a, Size) or isinstance(b, Size)


def may_stretch(have: Dim, need: Dim) -> bool:
    """Whether it shows only at run time if an axis is stretched. A compiled program checks its own lengths instead."""
    return isinstance(have, Size) and have != need and need != 1 and not any(symbols_of(have, need))


def broadcast_parts(dim: Dim) -> tuple[Dim, ...]:
    """The lengths that were broadcast to give this one, or else itself."""
    match dim:
        case Size(((((Broadcast() as factor),), 1),)):
            return factor.lengths
    return (dim,)


def _broadcast_length(a: Size, b: Size) -> Size:
    lengths = tuple(sorted({*broadcast_parts(a), *broadcast_parts(b)}, key=str))
    for own in (length for length in lengths if isinstance(length, Size)):
        if own.name and all(resolve(length, {own.name: 1}) == 1 for length in lengths):
            return own  # it is 1 only where the others are too
    whole: Dim = lengths[0]
    for length in lengths[1:]:
        whole = length + (whole - 1) * (1 // length)  # the quotient is 0 unless the length is 1
    return Size.of(Broadcast(whole, Slice(), lengths))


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
            elif isinstance(other := merged[axis], Size) and isinstance(dim, Size) and may_stretch(other, dim):
                merged[axis] = _broadcast_length(other, dim)
        result = tuple(merged)
    return result
