"""Lengths that record what is asked of them, so that code written for one length serves many.

A `Traced` behaves as its example. Arithmetic on it builds a formula, and each comparison leaves a guard on the tape.
Whatever was decided for the example holds for every value that passes those guards.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

N = TypeVar("N", bound=float)


class Guard(NamedTuple):
    """`relation(left, right)` gave `outcome`. The relation is `operator.lt` or `operator.eq`."""

    relation: Callable[[Any, Any], bool]
    left: Any
    right: Any
    outcome: bool


class Tape:
    """Records the formulas and the guards of one set of traced integers."""

    def __init__(self) -> None:
        self.guards: dict[Hashable, Guard] = {}
        self._formulas: dict[Hashable, Traced] = {}
        self._hashed: dict[int, Traced] = {}

    def variable(self, name: Any, example: int) -> Any:
        return Traced(self, None, (name,), example)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        key = function, *map(_identity, operands)
        if key not in self._formulas:
            self._formulas[key] = Traced(self, function, operands, function(*map(example_of, operands)))
        return self._formulas[key]

    def ask(self, relation: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
        outcome = bool(relation(example_of(left), example_of(right)))
        if left is not right:
            self.guards.setdefault((relation, _identity(left), _identity(right)), Guard(relation, left, right, outcome))
        return outcome

    def keep_apart(self, lengths: Iterable[int]) -> None:
        """Guard what dicts and sets never ask: that those of these lengths which were keys stay different."""
        distinct = {_identity(length): length for length in lengths}.values()
        hashed, fixed = [x for x in distinct if id(x) in self._hashed], [x for x in distinct if not is_traced(x)]
        for left, right in (*combinations(hashed, 2), *((x, number) for x in hashed for number in fixed)):
            self.ask(operator.eq, left, right)


def is_traced(value: Any) -> bool:
    return type(value) is Traced


def example_of(value: Any) -> Any:
    return value.example if type(value) is Traced else value


def as_index(value: Any) -> Any:
    """`operator.index`, except that a traced integer stays one."""
    return value if type(value) is Traced and type(value.example) is int else operator.index(value)


def least(a: N, b: N) -> N:
    """`min` as a formula, where the builtin would leave a guard."""
    return _either(min, a, b)


def greatest(a: N, b: N) -> N:
    return _either(max, a, b)


def _either(function: Callable[..., Any], a: N, b: N) -> N:
    traced: Any = a if is_traced(a) else b
    chosen: N = traced.tape.apply(function, a, b) if type(traced) is Traced and a is not b else function(a, b)
    return chosen


def _identity(value: Any) -> Any:
    return id(value) if type(value) is Traced else (type(value), value)


def _is_number(value: Any) -> bool:
    return type(value) in (Traced, int, float, bool)


def _is_huge(value: Any) -> bool:
    """Whether native code, which checks guards in 64 bits, could wrap on it."""
    return type(value) is int and abs(value) >= 2**62


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if not _is_number(other) or _is_huge(other):
            return function(*(self.pinned() if x is self else x for x in operands))
        return self.tape.apply(function, *operands)

    return method


def _comparison(relation: Callable[[Any, Any], bool], swap: bool, negate: bool) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: Any) -> Any:
        if not _is_number(other):
            if not hasattr(other, "dtype") or getattr(other, "shape", None) != ():
                return NotImplemented
            other = other.item()
        if _is_huge(other):  # and so beyond any length
            return bool(relation(*((other, self.example) if swap else (self.example, other)))) != negate
        return self.tape.ask(relation, *((other, self) if swap else (self, other))) != negate

    return method


class Traced:
    """An int or a float, as `isinstance` sees it. What needs the real number gets it by a guard on its exact value."""

    __slots__ = ("example", "function", "operands", "tape")

    def __init__(
        self, tape: Tape, function: Callable[..., Any] | None, operands: tuple[Any, ...], example: Any
    ) -> None:
        self.tape = tape
        self.function = function  # None for a variable, whose one operand is its name
        self.operands = operands
        self.example = example

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    def pinned(self) -> Any:
        """Give the example, and guard that the value is exactly that."""
        self.tape.ask(operator.eq, self, self.example)
        return self.example

    def _constant_part(self, function: Callable[..., Any]) -> int | None:
        matches = self.function is function and type(self.example) is int and type(self.operands[1]) is int
        return self.operands[1] if matches else None

    def __add__(self, other: Any) -> Any:
        if type(other) is int and (part := self._constant_part(operator.add)) is not None:
            return self.operands[0] + (part + other)
        if type(other) is int and other == 0:
            return self
        return self.tape.apply(operator.add, self, other) if _is_number(other) else other + self.pinned()

    def __mul__(self, other: Any) -> Any:
        if type(other) is int and (part := self._constant_part(operator.mul)) is not None:
            return self.operands[0] * (part * other)
        if type(other) is int and other in (0, 1):
            return self if other else self.example * 0
        return self.tape.apply(operator.mul, self, other) if _is_number(other) else other * self.pinned()

    def __sub__(self, other: Any) -> Any:
        if other is self:
            return self.example * 0
        return self + -other if type(other) is int else _arithmetic(operator.sub)(self, other)

    def __floordiv__(self, other: Any) -> Any:
        if type(other) is int and other and (part := self._constant_part(operator.mul) or 1) % other == 0:
            return (self.operands[0] if part != 1 else self) * (part // other)
        return _arithmetic(operator.floordiv)(self, other)

    __radd__, __rmul__ = __add__, __mul__
    __rsub__, __rfloordiv__ = _arithmetic(operator.sub, True), _arithmetic(operator.floordiv, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __or__ = __ror__ = _arithmetic(operator.or_)
    __lt__, __ge__ = _comparison(operator.lt, False, False), _comparison(operator.lt, False, True)
    __gt__, __le__ = _comparison(operator.lt, True, False), _comparison(operator.lt, True, True)
    __eq__, __ne__ = _comparison(operator.eq, False, False), _comparison(operator.eq, False, True)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __trunc__(self) -> Any:
        return self if type(self.example) is int else self.tape.apply(math.trunc, self)

    def __bool__(self) -> bool:
        return not self.tape.ask(operator.eq, self, 0)

    def __hash__(self) -> int:
        self.tape._hashed[id(self)] = self
        return hash(self.example)

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        import numpy as np

        return np.array(self.pinned(), dtype)

    def __pow__(self, other: Any) -> Any:
        return self.pinned() ** other

    def __rpow__(self, other: Any) -> Any:
        return other ** self.pinned()

    def bit_length(self) -> int:
        bits: int = self.example.bit_length()
        if not (1 << bits >> 1) <= abs(self) < 1 << bits:  # the guards that keep the answer
            raise AssertionError
        return bits

    def __repr__(self) -> str:
        return repr(self.example)
