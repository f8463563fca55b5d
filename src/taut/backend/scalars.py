"""Scalars and sizes as LLVM values."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from taut.backend import libm
from taut.codegen import floats, operations
from taut.codegen.conversions import register_type
from taut.codegen.function import Function
from taut.codegen.ir import BOOL, F64, I64, Value, maximum, minimum
from taut.dtypes import INT64, DType
from taut.graph import Node, topological
from taut.graph.complexes import COMPLEX, IMAG, REAL, part_dtype
from taut.graph.leaves import CONSTANT, INPUT, SIZE, WEAKEN
from taut.graph.sizes import Quotient, Size, Sliced, Symbol
from taut.graph.traced import Guard, is_traced

# A complex number has two parts, and any other has one.
Parts: TypeAlias = tuple[Value, ...]

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.or_, operator.lt)


def part_dtypes(dtype: DType) -> tuple[DType, ...]:
    return (part_dtype(dtype),) * 2 if dtype.kind == "c" else (dtype,)


def _overflows(name: str, a: Value, b: Value) -> Value:
    """Test whether int64 arithmetic overflows. For vectors this errs on the safe side, near the limit."""
    f = a.function
    if max(a.lanes, b.lanes) > 1:
        return floats.fabs(getattr(operator, name)(a.to(F64), b.to(F64))) > 9e18
    intrinsic = f"llvm.s{name}.with.overflow.i64"
    f.module.declarations.setdefault(intrinsic, f"declare {{i64, i1}} @{intrinsic}(i64, i64)")
    pair = f.pure(f"call {{i64, i1}} @{intrinsic}({a}, {b})", I64, 1, a, b)
    return f.pure(f"extractvalue {{i64, i1}} {pair.text}, 1", BOOL, 1, pair)


def _floor_divide(a: Value, b: Value) -> Value:
    if b.known is not None and b.known > 0 and int(b.known).bit_count() == 1:
        return a >> int(b.known).bit_length() - 1
    return operations.apply("floor_divide", [a, b], [INT64] * 2, INT64)


def combine(node: Node, operands: Sequence[Parts], f: Function) -> Parts:
    """Write an elementwise primitive or a constant. The operands already have the dtypes that it computes in."""
    if node.op is CONSTANT:
        value = np.asarray(node.attrs["value"]).astype(node.dtype)[()]
        numbers = (value.real, value.imag) if node.dtype.kind == "c" else (value,)
        type = register_type(part_dtypes(node.dtype)[0])
        return tuple(f.constant(float(x) if type.kind == "f" else int(x), type) for x in numbers)
    if node.op in (REAL, IMAG):
        return (operands[0][node.op is IMAG],)
    if node.op is WEAKEN:
        return operands[0]
    values = [parts[0] for parts in operands]
    if node.op is COMPLEX:
        return tuple(values)
    family, _, name = node.op.name.partition(".")
    if family == "libm":
        return (libm.apply(name, *values),)
    if family == "overflows":
        return (_overflows(name, *values),)
    return (operations.apply(node.op.name, values, [arg.dtype for arg in node.args], node.dtype),)


class ScalarWriter:
    """Computes each scalar once, where it is first needed."""

    def __init__(self, function: Function, variable: Callable[[Any], Value] | None = None) -> None:
        """`variable` gives the value of a tape's variable from its name, which by default is a symbol."""
        self.f = function
        self.known: dict[Node, Parts] = {}
        self._traced: dict[int, Value] = {}
        self._variable = variable or (lambda symbol: self.scalar(symbol.node))

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What is computed here is forgotten afterwards, unless a statement has defined it."""
        known, traced = len(self.known), dict(self._traced)
        with self.f.aside():
            yield
        for node in list(self.known)[known:]:
            if node.args or node.op is SIZE:
                del self.known[node]
        self._traced = traced

    def parts(self, root: Node) -> Parts:
        for node in topological([root], self.known) if root not in self.known else ():
            if node.op is SIZE:
                self.known[node] = (self.size(node.attrs["size"]),)
            elif node not in self.known and node.op is not INPUT:
                self.known[node] = combine(node, [self.known.get(x) or self._undefined(x) for x in node.args], self.f)
        return self.known.get(root) or self._undefined(root)

    def _undefined(self, variable: Node) -> Parts:
        raise KeyError(f"no statement has defined {variable}")

    def zeros(self, dtype: DType) -> Parts:
        return tuple(self.f.constant(0, register_type(part)) for part in part_dtypes(dtype))

    def scalar(self, node: Node) -> Value:
        return self.parts(node)[0]

    def size(self, dim: Any) -> Value:
        if is_traced(dim):
            return self._formula(dim)
        if not isinstance(dim, Size):
            return self.f.constant(dim, F64 if type(dim) is float else I64)
        products = (
            reduce(self._product, [*map(self._factor, factors), self.size(scale)]) for factors, scale in dim.terms
        )
        return reduce(lambda a, b: a._binary("add nsw", b), products)

    def _product(self, a: Value, b: Value) -> Value:
        return a if b.known == 1 else a._binary("mul nsw", b)

    def _factor(self, factor: Any) -> Value:
        if type(factor) is Symbol:
            return self.scalar(factor.node)
        if isinstance(factor, Quotient):
            return _floor_divide(self.size(factor.dividend), self.size(factor.divisor))
        assert isinstance(factor, Sliced)
        start, step, stop = self.bounds(factor.part, factor.whole)
        return maximum(_floor_divide(stop - start + (step - (1 if step > 0 else -1)), self.f.constant(step)), 0)

    def bounds(self, part: Any, whole: Any) -> tuple[Value, int, Value]:
        """Give the start, the step and the stop of a constant slice of an axis whose length may vary."""
        length, step = self.size(whole), operator.index(part.step or 1)
        low, high = (self.f.constant(0), length) if step > 0 else (self.f.constant(-1), length - 1)

        def placed(bound: Any, default: Value) -> Value:
            if bound is None:
                return default
            return maximum(length + self.size(bound), low) if bound < 0 else minimum(self.size(bound), high)

        return placed(part.start, low if step > 0 else high), step, placed(part.stop, high if step > 0 else low)

    def _formula(self, traced: Any) -> Value:
        """Without recursion, since a sum over a program's kernels is as deep as they are many."""
        pending = [traced]
        while pending:
            if id(last := pending[-1]) in self._traced:
                pending.pop()
            elif last.function is None:
                self._traced[id(last)] = self._variable(last.operands[0])
            elif missing := [x for x in last.operands if is_traced(x) and id(x) not in self._traced]:
                pending += missing
            else:
                self._traced[id(last)] = self._applied(last.function, last.operands)
        return self._traced[id(traced)]

    def _applied(self, function: Callable[..., Any], operands: Sequence[Any]) -> Value:
        values = [self.size(operand) for operand in operands]
        if function is operator.truediv or any(value.type == F64 for value in values):
            values = [value.to(F64) for value in values]
        if function is math.trunc:
            return values[0].to(I64)
        a, b = values
        if function in (operator.floordiv, operator.mod):
            quotient = operations.apply("floor", [a / b], [np.dtype(float)], np.dtype(float)) if a.type == F64 else None
            quotient = _floor_divide(a, b) if quotient is None else quotient
            return quotient if function is operator.floordiv else a - quotient * b
        others: dict[Any, Any] = {min: minimum, max: maximum, operator.eq: Value.eq, operator.truediv: operator.truediv}
        result: Value = (function if function in _ARITHMETIC else others[function])(a, b)
        return result

    def holds(self, guard: Guard) -> Value:
        answer = self._applied(guard.relation, (guard.left, guard.right))
        return answer if guard.outcome else ~answer
