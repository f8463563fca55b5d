"""The one table of elementwise operations, for vectors of any length on every target."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from taut.codegen import division, elementary, floats
from taut.codegen.conversions import cast, from_memory, memory_type, rounded, to_memory
from taut.codegen.floats import bits_of, fabs, from_bits, is_uniform, unsigned
from taut.codegen.ir import BOOL, U8, Value, integer, intrinsic, matched, maximum, minimum
from taut.dtypes import DType, name_of

Row: TypeAlias = Callable[..., Value]


def apply(name: str, operands: Sequence[Value], dtypes: Sequence[DType], result: DType) -> Value:
    """A primitive on operands in register form, which already have the dtypes of NumPy's loop.

    An operand with one lane stands for every lane of the others.
    """
    first = operands[0]
    if name == "astype":
        value = cast(first, dtypes[0], result)
    elif name == "bitcast":
        value = from_memory(to_memory(first, dtypes[0]).bitcast(memory_type(result)), result)
    elif name in _BY_DTYPE and first.type.kind == "f":
        value = _BY_DTYPE[name](*operands, result)
    elif name in _ANY_KIND:
        value = _ANY_KIND[name](*operands)
    elif first.type.kind != "f":
        value = (_BOOL if first.type.kind == "b" else _INTEGER)[name](*operands)
    elif name in _EXACT:
        value = _EXACT[name](*operands)
    else:
        value = rounded(_ROUNDING[name](*operands), result)
    return value.splat(max(operand.lanes for operand in operands))


def _same(x: Value) -> Value:
    return x


def _always(answer: bool, x: Value) -> Value:
    return x.function.constant(answer, BOOL)


def _truth(x: Value) -> Value:
    return x if x.type.kind == "b" else x.ne(0)


def _compare(relation: Row, a: Value, b: Value) -> Value:
    if a.type == b.type:
        return relation(a, b)
    # int64 against uint64: a negative number is less than every unsigned one.
    signed = a if a.type.kind == "i" else b
    ranks = (signed.like(0), signed.like(1)) if signed is a else (signed.like(1), signed.like(0))
    return (signed < 0).select(relation(*ranks), relation(unsigned(a), unsigned(b)))


def _integer_extreme(which: str, a: Value, b: Value) -> Value:
    return intrinsic(("s" if a.type.kind == "i" else "u") + which, a, b)


def _integer_sign(x: Value) -> Value:
    return _integer_extreme("min", x if x.type.kind == "u" else _integer_extreme("max", x, x.like(-1)), x.like(1))


def _integer_reciprocal(x: Value) -> Value:
    """NumPy casts `1.0 / x`, so 0 gives what this processor makes of infinity."""
    with np.errstate(all="ignore"):
        infinity = int(np.reciprocal(np.zeros(1, f"{x.type.kind}{x.type.bits // 8}"))[0])
    return x.eq(0).select(infinity, division.magnitude(x).eq(1).select(x, 0))


def _integer_power(base: Value, exponent: Value) -> Value:
    function, lanes = base.function, max(base.lanes, exponent.lanes)
    product = function.variable(base.like(1).splat(lanes))
    square, rest = function.variable(base), function.variable(unsigned(exponent))
    with function.loop() as loop:
        product.set((rest.value & 1).ne(0).select(product.value * square.value, product.value))
        rest.set(rest.value >> 1)
        loop.leave(~rest.value.ne(0).any())
        square.set(square.value * square.value)
    return product.value


def _shift(shift: Row, x: Value, count: Value) -> Value:
    """A count that is negative or past the width shifts every bit out."""
    last = x.type.bits - 1
    if shift is operator.rshift and x.type.kind == "i":
        return x >> intrinsic("umin", count, last)
    inside = unsigned(count) <= last
    # For a GPU, LLVM would drop the select and shift by the count's low 32 bits.
    if is_uniform(count, x) or x.function.target.is_gpu:
        return shift(x, count & last) & inside.convert("sext", x.type)
    return inside.select(shift(x, count), 0)


def _float_extreme(pick: Row, a: Value, b: Value) -> Value:
    """Give NumPy's minimum or maximum, which keeps a NaN. `pick` gives its second operand if either is NaN."""
    target = a.function.target
    if not target.is_x86 and not (target.is_gpu and a.type.bits == 64):
        return intrinsic(pick.__name__, a, b)
    if is_uniform(a, b):
        a, b = b, a
    if b.known is not None and not math.isnan(b.known):
        return pick(b, a)
    if is_uniform(b, a):
        return from_bits(bits_of(pick(b, a)) | bits_of(b.is_nan().select(b, 0.0)))
    return b.is_nan().select(b, pick(b, a))


def _extreme_number(pick: Row, a: Value, b: Value) -> Value:
    return b.is_nan().select(a, pick(a, b))


def _float_sign(x: Value, dtype: DType) -> Value:
    zero = x if name_of(dtype) == "bfloat16" else x + 0.0  # ml_dtypes keeps the sign of a zero, and NumPy does not
    return (fabs(x) > 0.0).select(floats.copysign(1.0, x), zero)


def _heaviside(x: Value, at_zero: Value) -> Value:
    return x.eq(0.0).select(at_zero, (x > 0.0).select(1.0, maximum(0.0, x)))


def _next_after(x: Value, towards: Value, dtype: DType) -> Value:
    x, towards = matched(x, towards)
    stored = to_memory(x.eq(0.0).select(floats.copysign(0.0, towards), x), dtype)
    bits = stored.bitcast(integer(stored.type.bits))
    outwards = x.eq(0.0) | ((x < towards) ^ (x < 0.0))
    moved = from_memory((bits + outwards.select(bits.like(1), -1)).bitcast(stored.type), dtype)
    keeps_sign = name_of(dtype) == "float16" and np.signbit(np.nextafter(np.float16(-0.0), np.float16(0.0)))
    arrived = x if keeps_sign else towards  # they differ only as zeros, and NumPy's versions differ there
    return (x.is_nan() | towards.is_nan()).select(math.nan, x.eq(towards).select(arrived, moved))


def _times_ratio(numerator: float, denominator: float, x: Value) -> Value:
    """The ratio is taken in the operand's precision, as NumPy's angle conversions take it."""
    number = np.float32 if x.type.bits == 32 else np.float64
    return x * float(number(numerator) / number(denominator))


_RELATIONS: dict[str, Row] = {
    "equal": Value.eq,
    "not_equal": Value.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_ANY_KIND: dict[str, Row] = {
    **{name: partial(_compare, relation) for name, relation in _RELATIONS.items()},
    "where": Value.select,
    "positive": _same,
    "conjugate": _same,
    "negative": operator.neg,
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "logical_not": lambda x: ~_truth(x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_WHOLE: dict[str, Row] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), _same),
    **dict.fromkeys(("isnan", "isinf"), partial(_always, False)),
    "isfinite": partial(_always, True),
}
_ARITHMETIC: dict[str, Row] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "square": lambda x: x * x,
}
_BOOL: dict[str, Row] = {
    **_WHOLE,
    **dict.fromkeys(("add", "maximum", "fmax"), _ANY_KIND["bitwise_or"]),
    **dict.fromkeys(("multiply", "minimum", "fmin"), _ANY_KIND["bitwise_and"]),
    "absolute": _same,
}
_INTEGER: dict[str, Row] = {
    **_WHOLE,
    **_ARITHMETIC,
    **dict.fromkeys(("minimum", "fmin"), partial(_integer_extreme, "min")),
    **dict.fromkeys(("maximum", "fmax"), partial(_integer_extreme, "max")),
    "absolute": lambda x: division.magnitude(x).to(x.type),
    "sign": _integer_sign,
    "reciprocal": _integer_reciprocal,
    "power": _integer_power,
    "left_shift": partial(_shift, operator.lshift),
    "right_shift": partial(_shift, operator.rshift),
    "bitwise_count": lambda x: intrinsic("ctpop", division.magnitude(x)).to(U8),
    "floor_divide": division.integer_floor_divide,
    "remainder": division.integer_remainder,
    "fmod": division.integer_fmod,
}
# On floats. The results of these fit a 16-bit dtype whenever the operands do.
_EXACT: dict[str, Row] = {
    **dict.fromkeys(("absolute", "fabs"), fabs),
    "copysign": floats.copysign,
    "signbit": lambda x: bits_of(x) < 0,
    "heaviside": _heaviside,
    "floor": floats.floor,
    "ceil": floats.ceil,
    "trunc": floats.trunc,
    "rint": floats.rint,
    "isnan": Value.is_nan,
    "isinf": lambda x: fabs(x).eq(math.inf),
    "isfinite": lambda x: fabs(x) < math.inf,
    "minimum": partial(_float_extreme, minimum),
    "maximum": partial(_float_extreme, maximum),
    "fmin": partial(_extreme_number, minimum),
    "fmax": partial(_extreme_number, maximum),
    "fmod": division.float_fmod,
}
_BY_DTYPE: dict[str, Row] = {"sign": _float_sign, "nextafter": _next_after}
_ROUNDING: dict[str, Row] = {
    **_ARITHMETIC,
    **elementary.FUNCTIONS,
    **dict.fromkeys(("deg2rad", "radians"), partial(_times_ratio, math.pi, 180.0)),
    **dict.fromkeys(("rad2deg", "degrees"), partial(_times_ratio, 180.0, math.pi)),
    "multiply_add": floats.fma,
    "divide": division.float_divide,
    "reciprocal": lambda x: 1.0 / x,
    "sqrt": floats.sqrt,
    "ldexp": floats.ldexp,
    "floor_divide": division.float_floor_divide,
    "remainder": division.float_remainder,
}
