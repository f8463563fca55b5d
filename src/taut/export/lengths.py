"""Named and derived axis lengths as arithmetic on the inputs' shapes, which keeps them dynamic."""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from taut.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, is_float
from taut.errors import ExpressionError
from taut.export import portable
from taut.graph import Dim, Node, Size, Slice, apply, astype, constant, index
from taut.graph.sizes import Calculation, Factor, Quotient, Sliced, Symbol, is_whole, symbols_of


def forwards(part: Slice) -> Slice:
    """The slice with explicit bounds and a positive step. One that ran backwards applies to the reversed axis."""
    start, stop, step = part
    if step is not None and step < 0:
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    bounds = (start or 0, portable.FAR if stop is None else stop, abs(step or 1))
    return Slice(*(max(-portable.FAR, min(bound, portable.FAR)) for bound in bounds))


_UFUNCS = {"mul": "multiply", "truediv": "divide", "floordiv": "floor_divide", "mod": "remainder", "pow": "power"}
_UFUNCS |= {"abs": "absolute", "round": "rint"}
_STEPS = (round, math.floor, math.ceil, operator.floordiv, operator.mod)


def unknown_length(label: str) -> Size:
    """A dynamic axis of someone else's tensor. Unlike a named one, it may turn out as long as any other."""
    return Size.of(Sliced(Size.of(label), Slice()))


def _stays_short(dim: Dim) -> bool:
    """Whether this is a sum of counts of elements, which fits int32 where `n * n` or `n * 1000` may not."""
    terms = dim.terms if isinstance(dim, Size) else ()
    are_counts = all(symbol.high == portable.FAR for symbol in symbols_of(dim))
    return are_counts and all(not f or (abs(a) == 1 and len(set(f)) == len(f)) for f, a in terms)


class Lengths:
    def __init__(self, inputs: Sequence[Node], computed: Mapping[Symbol, Node], has_doubles: bool) -> None:
        self._has_doubles = has_doubles
        self._given = {Size.of(symbol): node for symbol, node in computed.items()}
        for x in inputs:
            shape = portable.shape_of(x)
            for axis, dim in enumerate(x.shape):
                if isinstance(dim, Size):
                    self._given.setdefault(dim, index(shape, axis))

    def of(self, number: Size | float, dtype: DType) -> Node:
        """A length, or a number calculated from lengths, in this dtype."""
        if not isinstance(number, Size):
            return astype(constant(number), dtype)
        if not is_whole(number):
            # Python calculates in float64. A target without it may use float32 where that is all that is wanted.
            rounded = not self._has_doubles and is_float(dtype) and dtype != FLOAT64
            return astype(self._factor(number.terms[0][0][0], FLOAT32 if rounded else np.dtype(number.kind)), dtype)
        working = INT32 if dtype == INT32 or number.name else INT64
        products = [
            reduce(partial(apply, "multiply"), [self._factor(f, working) for f in factors], self.of(scale, working))
            for factors, scale in number.terms
        ]
        return astype(reduce(partial(apply, "add"), products), dtype)

    def _factor(self, factor: Factor, dtype: DType) -> Node:
        if Size.of(factor) in self._given:
            return astype(self._given[Size.of(factor)], dtype)
        if isinstance(factor, Calculation):
            return astype(self._calculated(factor, dtype), dtype)
        if isinstance(factor, Sliced):
            return astype(_sliced_length(self.of(factor.whole, INT32), factor.part), dtype)
        if isinstance(factor, Quotient):
            return astype(self._divided("floor_divide", factor.dividend, factor.divisor), dtype)
        raise ExpressionError(f"error in export: no input has the axis {factor!r}, so its length is unknown")

    def _divided(self, name: str, *operands: Any) -> Node:
        return apply(name, *(self.of(x, INT32 if all(map(_stays_short, operands)) else INT64) for x in operands))

    def _calculated(self, step: Calculation, dtype: DType) -> Node:
        name = _UFUNCS.get(step.function.__name__, step.function.__name__)
        if name in ("floor", "ceil") and (ratio := _ratio(step.operands[0])):
            return self._divided("floor_divide", ratio[0] + (ratio[1] - 1 if name == "ceil" else 0), ratio[1])
        if all(map(is_whole, step.operands)) and name in ("remainder", "absolute", "rint", "floor", "ceil"):
            return self._divided("positive" if name == "rint" else name, *step.operands)
        if step.function in _STEPS or not is_float(dtype):  # a last digit could change these by a whole step
            dtype = np.dtype(step.kind) if issubclass(step.kind, np.floating) else FLOAT64
        return apply(name, *(self.of(x, dtype) for x in step.operands))


def _ratio(number: Any) -> tuple[Any, ...] | None:
    """The operands of `a / b`, if they are integers and `b` is a positive constant."""
    factor = None if is_whole(number) else number.terms[0][0][0]
    if isinstance(factor, Calculation) and factor.function is operator.truediv and all(map(is_whole, factor.operands)):
        return factor.operands if not isinstance(factor.operands[1], Size) and factor.operands[1] > 0 else None
    return None


def _sliced_length(whole: Node, part: Slice) -> Node:
    def position(bound: int) -> Node:
        return apply("minimum", whole, bound) if bound >= 0 else apply("maximum", apply("add", whole, bound), 0)

    start, stop, step = (bound or 0 for bound in forwards(part))
    span = apply("maximum", apply("subtract", position(stop), position(start)), 0)
    return span if step == 1 else apply("add", apply("floor_divide", apply("subtract", span, 1), step), 1)
