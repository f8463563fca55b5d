"""An exact dependence test, for accesses such as `d[i, j]` and `d[j, i]` in a triangle, whose ranges overlap.

It recovers the subscripts from the offsets, and shows by Fourier-Motzkin elimination that they cannot all be equal.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import TypeAlias

from taut.graph import Dim, Size
from taut.graph.sizes import Symbol, symbols_of
from taut.ir import program as ir
from taut.ir.facts import Facts

# A sum of variables times their factors, with the invariant rest under None. As a constraint, it is not negative.
# A variable is a symbol or one of a view's axes, in the first or in the second iteration.
Linear: TypeAlias = dict[tuple[Symbol | int, int] | None, Dim]

_MOST_CONSTRAINTS = 60
_LOOSE_BOUND = 2**40


def is_multiple(dim: Dim, modulus: Dim) -> bool:
    if not isinstance(modulus, Size):
        return all(scale % modulus == 0 for _, scale in dim.terms) if isinstance(dim, Size) else dim % modulus == 0
    quotient = dim // modulus
    return dim == 0 or (quotient * modulus == dim and set(symbols_of(quotient)) <= set(symbols_of(dim)))


def _terms(dim: Dim) -> list[Dim]:
    return [Size((term,)) if term[0] else term[1] for term in dim.terms] if isinstance(dim, Size) else [dim]


def _sum(*parts: tuple[Dim, Linear]) -> Linear:
    total: Linear = {}
    for scale, part in parts:
        for key, factor in part.items():
            total[key] = total.get(key, 0) + factor * scale
    return {key: factor for key, factor in total.items() if factor != 0}


def _less(a: Linear, b: Linear) -> Linear:
    return _sum((1, b), (-1, a), (-1, {None: 1}))


def _nearest_quotient(dim: Dim, modulus: Dim) -> Dim:
    if isinstance(modulus, Size):
        leading = _terms(modulus)[0]
        return sum(term // leading for term in _terms(dim) if is_multiple(term, leading))
    terms = dim.terms if isinstance(dim, Size) else [((), dim)]
    return sum((Size(((factors, 1),)) if factors else 1) * round(scale / modulus) for factors, scale in terms)


class Subscripts:
    """The constraints on two iterations of one loop."""

    def __init__(self, facts: Facts, counter: Symbol, is_fixed: Callable[[Dim], bool]) -> None:
        self._facts, self._counter, self._is_fixed = facts, counter, is_fixed
        self._bounds: list[Linear] = []
        self._bounded: set[tuple[Symbol, int]] = set()

    def never_meet(self, a: ir.View, b: ir.View, moduli: list[Dim], times: tuple[Dim, Dim] | None = None) -> bool:
        """Tell whether two views of different iterations are certainly apart. `moduli` are strides, largest first.

        With a time for each, it asks only about where `a` is of the earlier iteration, but not of the earlier time.
        """
        first, second = self._element(a, 0), self._element(b, 1)
        if first is None or second is None:
            return False
        differences = []
        for modulus in moduli:
            if (one := self._divided(first, modulus)) and (other := self._divided(second, modulus)):
                differences.append(_sum((1, one[0]), (-1, other[0])))
                first, second = one[1], other[1]
        differences.append(_sum((1, first), (-1, second)))
        equal = [_sum((sign, difference)) for difference in differences for sign in (1, -1)]
        counters: list[Linear] = [{(self._counter, side): 1} for side in (0, 1)]
        if times is None:
            return all(self._is_impossible([*equal, _less(*pair)]) for pair in (counters, counters[::-1]))
        early, late = (self._linear(time, side) for side, time in enumerate(times))
        if early is None or late is None:
            return False
        return self._is_impossible([*equal, _less(*counters), _sum((1, early), (-1, late))])

    def _element(self, view: ir.View, side: int) -> Linear | None:
        element = self._linear(view.offset, side)
        for axis, (length, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
            if element is None or not self._is_fixed(stride) or (limit := self._linear(length, side)) is None:
                return None
            element[axis, side] = stride
            self._bounds += [{(axis, side): 1}, _less({(axis, side): 1}, limit)]
        return element

    def _linear(self, dim: Dim, side: int) -> Linear | None:
        """Convert a size, and note the bounds of the symbols in it that change."""
        parts: list[tuple[Dim, Linear]] = []
        for term in _terms(dim):
            moving = [x for x in symbols_of(term) if not self._is_fixed(Size.of(x))]
            if moving and not self._is_fixed(term // Size.of(moving[0])):
                return None
            parts.append((term // Size.of(moving[0]), {(moving[0], side): 1}) if moving else (term, {None: 1}))
            if moving and (moving[0], side) not in self._bounded:
                self._bounded.add((moving[0], side))
                self._bounds += self._bounds_of(moving[0], side)
        return _sum(*parts)

    def _bounds_of(self, symbol: Symbol, side: int) -> Iterator[Linear]:
        for sign, bound in ((1, symbol.low), (-1, symbol.high)):
            if (type(bound) is not int or abs(bound) < _LOOSE_BOUND) and (end := self._linear(bound, side)) is not None:
                yield _sum((sign, {(symbol, side): 1}), (-sign, end))

    def _divided(self, offset: Linear, modulus: Dim) -> tuple[Linear, Linear] | None:
        """Find a quotient and a remainder, if the remainder is certainly under the modulus and not negative."""
        nearest = {key: _nearest_quotient(factor, modulus) for key, factor in offset.items()}
        for carry in (0, -1, 1):
            quotient = _sum((1, nearest), (carry, {None: 1}))
            rest = _sum((1, offset), (modulus * -1, quotient))
            if self._is_impossible([_less(rest, {})]) and self._is_impossible([_less({None: modulus - 1}, rest)]):
                return quotient, rest
        return None

    def _is_impossible(self, claims: list[Linear]) -> bool:
        """Leaving a constraint out can only make the others possible, so any that is hard to use may go."""
        system = [x for x in (*claims, *self._bounds) if all(type(x[key]) is int for key in x if key)]
        while keys := dict.fromkeys(key for constraint in system for key in constraint if key):
            key = min(keys, key=lambda key: sum(key in constraint for constraint in system))
            lower, upper = ([x for x in system if x.get(key, 0) * sign > 0] for sign in (1, -1))
            system = [x for x in system if key not in x]
            system += [_sum((b[key] * -1, a), (a[key], b)) for a, b in product(lower, upper)]
            system = list({frozenset(x.items()): x for x in system}.values())[:_MOST_CONSTRAINTS]
        rests = sorted((constraint.get(None, 0) for constraint in system), key=lambda rest: type(rest) is not int)
        return any(self._facts.is_at_least(-1, rest) for rest in rests)
