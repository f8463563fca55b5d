"""Typed values of LLVM IR, with Python's operators. A scalar beside a vector is repeated across its lanes."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from taut.codegen.function import Function


class Type(NamedTuple):
    """The type of one lane. Unlike LLVM's, it knows its signedness."""

    text: str
    kind: str  # f(loat), i(nt), u(nsigned), b(ool) or p(ointer)
    bits: int

    def spelled(self, lanes: int = 1) -> str:
        return self.text if lanes == 1 else f"<{lanes} x {self.text}>"

    def suffix(self, lanes: int = 1) -> str:
        """Spell the type as the names of overloaded intrinsics do."""
        lane = "p0" if self.kind == "p" else f"f{self.bits}" if self.kind == "f" else self.text
        return lane if lanes == 1 else f"v{lanes}{lane}"


def integer(bits: int, signed: bool = True) -> Type:
    return Type(f"i{bits}", "i" if signed else "u", bits)


BOOL = Type("i1", "b", 1)
PTR = Type("ptr", "p", 64)
F16, F32, F64 = Type("half", "f", 16), Type("float", "f", 32), Type("double", "f", 64)
I8, I32, I64 = (integer(bits) for bits in (8, 32, 64))
U8, U16, U32, U64 = (integer(bits, signed=False) for bits in (8, 16, 32, 64))


def literal(number: float, type: Type) -> str:
    if type.kind == "f":
        with np.errstate(over="ignore"):
            rounded = number if type.bits == 64 else float(np.dtype(f"f{type.bits // 8}").type(number))
        return "0x" + struct.pack(">d", rounded).hex()
    if type.kind == "p":
        return f"inttoptr (i64 {number} to ptr)" if number else "null"
    if type.kind == "b":
        return "true" if number else "false"
    half = 1 << type.bits - 1
    return str((int(number) + half) % (2 * half) - half)


Operand: TypeAlias = "Value | float"
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}


class Value:
    """An SSA value. `==` is Python's identity: compare with `eq` and `ne`. Integer arithmetic wraps."""

    __slots__ = ("depth", "function", "known", "lanes", "text", "type")

    def __init__(
        self, function: Function, text: str, type: Type, lanes: int = 1, depth: int = 0, known: float | None = None
    ) -> None:
        self.function = function
        self.text = text
        self.type = type
        self.lanes = lanes
        self.depth = depth  # of the scope that defines it
        self.known = known  # every lane's value, if this is a constant

    @property
    def spelled(self) -> str:
        return self.type.spelled(self.lanes)

    def __str__(self) -> str:
        """Spell the value as an operand: the type, then the name."""
        return f"{self.type.spelled(self.lanes)} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("generated code branches with Function.when")

    def like(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else self.function.constant(number, self.type)

    def splat(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        if self.known is not None:
            return self.function.constant(self.known, self.type, lanes)
        vector = self.type.spelled(lanes)
        first = self.function.pure(f"insertelement {vector} poison, {self}, i32 0", self.type, lanes, self)
        text = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.function.pure(text, self.type, lanes, first)

    def _binary(self, instruction: str, other: Operand, result: Type | None = None, swap: bool = False) -> Value:
        a, b = matched(self.like(other), self) if swap else matched(self, other)
        return self.function.pure(f"{instruction} {a}, {b.text}", result or self.type, a.lanes, a, b)

    def _by_kind(self, floating: str, signed: str, unsigned: str | None = None) -> str:
        return floating if self.type.kind == "f" else signed if self.type.kind == "i" else unsigned or signed

    def _compare(self, predicate: str, other: Operand) -> Value:
        sign = "" if predicate in ("eq", "ne") else "s" if self.type.kind == "i" else "u"
        return self._binary(
            self._by_kind(f"fcmp {_FLOAT_PREDICATES[predicate]}", f"icmp {sign}{predicate}"), other, BOOL
        )

    def __add__(self, other: Operand) -> Value:
        """On a pointer, this steps by bytes."""
        if self.type.kind == "p":
            return self.offset(other, I8)
        return self._binary(self._by_kind("fadd", "add"), other)

    def __sub__(self, other: Operand) -> Value:
        return self._binary(self._by_kind("fsub", "sub"), other)

    def __rsub__(self, other: Operand) -> Value:
        return self._binary(self._by_kind("fsub", "sub"), other, swap=True)

    def __mul__(self, other: Operand) -> Value:
        return self._binary(self._by_kind("fmul", "mul"), other)

    def __truediv__(self, other: Operand) -> Value:
        """Integers truncate. It may be moved out of loops, so an integer divisor must never make it trap."""
        return self._binary(self._by_kind("fdiv", "sdiv", "udiv"), other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.like(other) / self

    def __mod__(self, other: Operand) -> Value:
        """Take the remainder of integers, which has the dividend's sign."""
        return self._binary(self._by_kind("", "srem", "urem"), other)

    def __and__(self, other: Operand) -> Value:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary("xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self._binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(self._by_kind("", "ashr", "lshr"), other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.function.pure(f"fneg {self}", self.type, self.lanes, self) if self.type.kind == "f" else 0 - self

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __lt__(self, other: Operand) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare("ge", other)

    def eq(self, other: Operand) -> Value:
        return self._compare("eq", other)

    def ne(self, other: Operand) -> Value:
        return self._compare("ne", other)

    def is_nan(self) -> Value:
        return self._binary("fcmp uno", self, BOOL)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Choose by this bool. At least one of the choices must be a Value, to give the type."""
        a, b = matched(if_true, if_false, lanes=self.lanes)
        return self.function.pure(f"select {self}, {a}, {b}", a.type, a.lanes, self, a, b)

    def convert(self, instruction: str, type: Type) -> Value:
        return self.function.pure(f"{instruction} {self} to {type.spelled(self.lanes)}", type, self.lanes, self)

    def to(self, type: Type) -> Value:
        """C's conversion. A float that the integer type cannot hold gives poison, and bool takes the low bit."""
        source = self.type
        if source.text == type.text:
            return Value(self.function, self.text, type, self.lanes, self.depth)
        if "p" in (source.kind, type.kind):
            return self.convert("ptrtoint" if source.kind == "p" else "inttoptr", type)
        if source.kind == "f":
            resize = "fpext" if type.bits > source.bits else "fptrunc"
            return self.convert(resize if type.kind == "f" else "fptosi" if type.kind == "i" else "fptoui", type)
        if type.kind == "f":
            return self.convert(self._by_kind("", "sitofp", "uitofp"), type)
        return self.convert("trunc" if type.bits < source.bits else self._by_kind("", "sext", "zext"), type)

    def bitcast(self, type: Type) -> Value:
        """The same bits as another type. The number of lanes changes if the width does."""
        lanes = self.lanes * self.type.bits // type.bits
        return self.function.pure(f"bitcast {self} to {type.spelled(lanes)}", type, lanes, self)

    def offset(self, count: Operand, element: Type) -> Value:
        """This pointer, moved by `count` elements."""
        steps = count if isinstance(count, Value) else self.function.constant(count, I64)
        if steps.known == 0:
            return self
        lanes = max(self.lanes, steps.lanes)
        return self.function.pure(f"getelementptr {element.text}, {self}, {steps}", PTR, lanes, self, steps)

    def lane(self, position: int) -> Value:
        if self.lanes == 1:
            return self
        return self.function.pure(f"extractelement {self}, i32 {position}", self.type, 1, self)

    def shuffle(self, positions: Sequence[int | None], other: Value | None = None) -> Value:
        """Lanes chosen from this vector followed by `other`. None leaves a lane undefined."""
        if len(positions) == 1 and positions[0] is not None:
            return (other if other is not None and positions[0] >= self.lanes else self).lane(positions[0] % self.lanes)
        mask = ", ".join("i32 poison" if position is None else f"i32 {position}" for position in positions)
        second = f"{self.spelled} poison" if other is None else other
        text = f"shufflevector {self}, {second}, <{len(positions)} x i32> <{mask}>"
        return self.function.pure(text, self.type, len(positions), self, self if other is None else other)

    def any(self) -> Value:
        """Whether any lane of a bool is set, as a scalar."""
        if self.function.target.is_gpu:  # which has no vectors of bools
            return reduce(Value.__or__, map(self.lane, range(self.lanes)))
        return self if self.lanes == 1 else self.bitcast(integer(self.lanes)).ne(0)


def matched(*operands: Operand, lanes: int = 1) -> list[Value]:
    """The operands as Values of one type with the same number of lanes."""
    model = None
    for operand in operands:
        if isinstance(operand, Value):
            model = operand if model is None else model
            lanes = max(lanes, operand.lanes)
    assert model is not None, "one operand must give the type"
    return [model.like(operand).splat(lanes) for operand in operands]


def intrinsic(name: str, *operands: Operand) -> Value:
    """`llvm.<name>` where operands and result share one type: sqrt, fma, fabs, floor, copysign, smin and the like."""
    values = matched(*operands)
    type, lanes = values[0].type, values[0].lanes
    return values[0].function.call(f"llvm.{name}.{type.suffix(lanes)}", type, *values, lanes=lanes, pure=True)


def minimum(a: Operand, b: Operand) -> Value:
    """`a if a < b else b`, which is one instruction on x86."""
    x, y = matched(a, b)
    return (x < y).select(x, y)


def maximum(a: Operand, b: Operand) -> Value:
    """`a if a > b else b`."""
    x, y = matched(a, b)
    return (x > y).select(x, y)


def halves(value: Value) -> tuple[Value, Value]:
    half = value.lanes // 2
    return value.shuffle(range(half)), value.shuffle(range(half, 2 * half))


def from_lanes(scalars: Sequence[Value]) -> Value:
    function, type, lanes = scalars[0].function, scalars[0].type, len(scalars)
    if lanes == 1:
        return scalars[0]
    vector = Value(function, "poison", type, lanes)
    for position, scalar in enumerate(scalars):
        vector = function.pure(f"insertelement {vector}, {scalar}, i32 {position}", type, lanes, vector, scalar)
    return vector
