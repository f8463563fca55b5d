"""A stand-in for a Python number in a filler, which records a graph that gives exactly Python's result.

Python's integers never wrap and its divisions raise, so each stand-in carries bounds on its values. An operation whose
bounds do not prove that a kernel agrees with Python raises `Untraceable`, as does anything that needs the value.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from functools import cache, reduce
from typing import Any, NoReturn

import numpy as np

from taut import graph
from taut.builder.elements import EXACT_INTEGERS
from taut.dtypes import FLOAT64, INT32, INT64, DType
from taut.graph import Node, Operation, apply, astype

_MONOTONIC = (np.sqrt, np.exp, np.exp2, np.log, np.log2, np.log10, np.log1p, np.tanh, np.arctan)
_PERIODIC = (np.sin, np.cos)
UFUNCS = frozenset(_MONOTONIC + _PERIODIC)


class Untraceable(Exception):
    pass


def _require(condition: bool) -> None:
    if not condition:
        raise Untraceable


def _working_dtype(bounds: Iterable[Any]) -> DType:
    """The narrowest type in which values between these bounds are exact."""
    listed = list(bounds)
    reach = max(map(abs, listed))
    if any(isinstance(bound, float) for bound in listed):
        _require(all(map(math.isfinite, listed)))
        return FLOAT64
    _require(reach < 2**63)
    return INT32 if reach < 2**31 else INT64


def _method(function: Callable[[Number, Number], Any], reflected: bool = False) -> Callable[[Number, Any], Any]:
    return lambda self, other: function(lift(other), self) if reflected else function(self, lift(other))


def _applied(name: str, operands: tuple[Number, ...], results: Iterable[Any]) -> Number:
    """An operation whose values lie between the least and the greatest of `results`."""
    listed = list(results)
    dtype = _working_dtype([*listed, *(bound for x in operands for bound in x.bounds)])
    low, high = min(listed), max(listed)
    node = apply(name, *(astype(x.node, dtype) for x in operands))
    return Number(node, *((float(low), float(high)) if dtype == FLOAT64 else (low, high)))


def _monotonic(name: str, function: Callable[[Any, Any], Any], x: Number, y: Number) -> Number:
    return _applied(name, (x, y), itertools.starmap(function, itertools.product(x.bounds, y.bounds)))


def _add(x: Number, y: Number) -> Number:
    return _monotonic("add", operator.add, x, y)


def _subtract(x: Number, y: Number) -> Number:
    return _monotonic("subtract", operator.sub, x, y)


def _multiply(x: Number, y: Number) -> Number:
    if x is y:  # a square is never negative
        return _applied("multiply", (x, y), (bound * bound for bound in abs(x).bounds))
    return _monotonic("multiply", operator.mul, x, y)


def _divide(x: Number, y: Number) -> Number:
    _require(not y.low <= 0 <= y.high and x.is_exact_as_float and y.is_exact_as_float)
    return _monotonic("divide", operator.truediv, x, y)


def _floor_divide(x: Number, y: Number) -> Number:
    _require(not y.low <= 0 <= y.high and x.is_integer and y.is_integer)
    return _monotonic("floor_divide", operator.floordiv, x, y)


def _remainder(x: Number, y: Number) -> Number:
    _require(not y.low <= 0 <= y.high)
    nearer = int(x.is_integer and y.is_integer)  # a float remainder can round up to its divisor
    return _applied("remainder", (x, y), (0, y.high - nearer if y.low > 0 else y.low + nearer))


def _power(x: Number, y: Number) -> Number:
    _require(x.is_integer and y.is_integer and y.low == y.high and 0 <= y.low < 64)
    return reduce(_multiply, [x] * y.low) if y.low else lift(1)


def _shift(name: str, function: Callable[[int, int], int]) -> Callable[[Number, Number], Number]:
    def shift(x: Number, y: Number) -> Number:
        _require(x.is_integer and y.is_integer and y.low >= 0 and y.high < 32)
        return _monotonic(name, function, x, y)

    return shift


def _bitwise(name: str) -> Callable[[Number, Number], Number]:
    def combine(x: Number, y: Number) -> Number:
        _require(x.is_integer and y.is_integer)
        if name == "bitwise_and" and max(x.low, y.low) >= 0:
            return _applied(name, (x, y), (0, min(each.high for each in (x, y) if each.low >= 0)))
        span = 1 << max(bound.bit_length() for bound in x.bounds + y.bounds)
        return _applied(name, (x, y), (0 if min(x.low, y.low) >= 0 else -span, span - 1))

    return combine


def _comparison(name: str) -> Callable[[Number, Any], Any]:
    def compare(x: Number, y: Number) -> Number:
        # NumPy's booleans, which its floats compare to, add up as `or` does.
        _require(not (x.from_numpy or y.from_numpy))
        _require((x.is_integer and y.is_integer) or (x.is_exact_as_float and y.is_exact_as_float))
        return Number(astype(_applied(name, (x, y), (0, 1)).node, INT32), 0, 1)

    return _method(compare)


@cache
def _in_numpy(ufunc: np.ufunc) -> Operation:
    """A library call, since a kernel's elementary functions may differ from NumPy's in the last bit."""
    return Operation(f"numpy.{ufunc.__name__}", lambda x: (x.shape, FLOAT64), ufunc)


class Number:
    """Integers if the bounds are, and otherwise floats. A boolean is the integer 0 or 1."""

    __slots__ = ("high", "low", "node")

    def __init__(self, node: Node, low: Any, high: Any) -> None:
        self.node, self.low, self.high = node, low, high

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.low, self.high

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int)

    @property
    def is_exact_as_float(self) -> bool:
        return not self.is_integer or max(-self.low, self.high) <= EXACT_INTEGERS

    @property
    def from_numpy(self) -> bool:
        return any(node.op.name.startswith("numpy.") for node in graph.topological([self.node]))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Number:
        # NumPy would take a boolean as float16.
        _require(ufunc in UFUNCS and method == "__call__" and not options and not 0 <= self.low <= self.high <= 1)
        with np.errstate(all="ignore"):
            ends = (-1.0, 1.0) if ufunc in _PERIODIC else ufunc(np.array(self.bounds, float)).tolist()
        low, high = (end + side * 4 * math.ulp(end) for end, side in zip(ends, (-1, 1), strict=True))
        _working_dtype((low, high))
        return Number(_in_numpy(ufunc)(astype(self.node, FLOAT64)), low, high)

    def __neg__(self) -> Number:
        return _applied("negative", (self,), (-self.high, -self.low))

    def __abs__(self) -> Number:
        return _applied("absolute", (self,), (max(self.low, -self.high, 0), max(-self.low, self.high)))

    def __invert__(self) -> Number:
        _require(self.is_integer)
        return _subtract(lift(-1), self)

    def _needs_value(self, *args: Any) -> NoReturn:
        raise Untraceable

    # fmt: off
    __bool__ = __index__ = __float__ = __format__ = __str__ = __repr__ = __hash__ = __array__ = _needs_value
    __add__, __radd__ = _method(_add), _method(_add, True)
    __sub__, __rsub__ = _method(_subtract), _method(_subtract, True)
    __mul__, __rmul__ = _method(_multiply), _method(_multiply, True)
    __truediv__, __rtruediv__ = _method(_divide), _method(_divide, True)
    __floordiv__, __rfloordiv__ = _method(_floor_divide), _method(_floor_divide, True)
    __mod__, __rmod__ = _method(_remainder), _method(_remainder, True)
    __pow__ = _method(_power)
    __lshift__ = _method(_shift("left_shift", operator.lshift))
    __rshift__ = _method(_shift("right_shift", operator.rshift))
    __and__ = __rand__ = _method(_bitwise("bitwise_and"))
    __or__ = __ror__ = _method(_bitwise("bitwise_or"))
    __xor__ = __rxor__ = _method(_bitwise("bitwise_xor"))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")
    # fmt: on


def lift(value: Any) -> Number:
    if type(value) is Number:
        return value
    _require(type(value) in (bool, int, float))
    value = value if type(value) is float else int(value)
    return Number(graph.constant(_working_dtype([value]).type(value)), value, value)


def counter(node: Node, count: int) -> Number:
    """A stand-in for an index below `count`."""
    return Number(astype(node, _working_dtype([count])), 0, count - 1)
