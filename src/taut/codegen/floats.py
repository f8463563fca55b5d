"""Exact building blocks on float32 and float64 values, in forms that no target turns into a library call."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from taut.codegen.ir import F32, F64, I32, I64, Operand, Type, Value, integer, intrinsic, matched, maximum, minimum


class Format(NamedTuple):
    """The layout of a binary floating-point type."""

    signed: Type  # the integer of the same width
    fraction: int  # bits after the point
    bias: int

    @property
    def shifter(self) -> float:
        """Adding this rounds a number to an integer, which the sum's low bits then hold."""
        return 1.5 * 2.0**self.fraction

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction) - 1


_FORMATS = {F32: Format(I32, 23, 127), F64: Format(I64, 52, 1023)}
_LONGEST_CHAIN = 7


def format_of(x: Value) -> Format:
    return _FORMATS[x.type]


def bits_of(x: Value) -> Value:
    return x.bitcast(format_of(x).signed)


def unsigned(x: Value) -> Value:
    return x.to(integer(x.type.bits, signed=False))


def from_bits(bits: Value) -> Value:
    return bits.bitcast(F32 if bits.type.bits == 32 else F64)


def is_uniform(x: Value, beside: Value) -> bool:
    """Whether `x` stays the same while `beside` varies, so that work on `x` alone leaves the loop."""
    return x.lanes == 1 and (beside.lanes > 1 or x.depth < beside.depth)


def fabs(x: Value) -> Value:
    return intrinsic("fabs", x)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def copysign(magnitude: Operand, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def sign_bit(x: Value) -> Value:
    return bits_of(x) & (1 << x.type.bits - 1)


def flip_sign(x: Value, sign: Value) -> Value:
    """`x`, negated where `sign`, an integer with no other bit set, has its top bit."""
    return from_bits(bits_of(x) ^ sign)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once where the target can."""
    x, y, z = matched(a, b, c)
    return intrinsic("fma", x, y, z) if x.function.target.has_fma else x * y + z


def split_significand(x: Value) -> tuple[Value, Value]:
    """The upper half of the significand, and the rest."""
    high = from_bits(bits_of(x) & -(1 << format_of(x).fraction // 2 + 1))
    return high, x - high


def residual(a: Operand, b: Operand, c: Operand) -> Value:
    """`c - a * b` where the two nearly cancel, as if the product were not rounded."""
    x, y, z = matched(a, b, c)
    if x.function.target.has_fma:
        return fma(x, -y, z)
    (x_high, x_low), (y_high, y_low) = split_significand(x), split_significand(y)
    return z - x_high * y_high - x_high * y_low - x_low * y_high - x_low * y_low


def product(a: Operand, b: Operand) -> tuple[Value, Value]:
    """`a * b`, and what rounding took from it."""
    x, y = matched(a, b)
    return x * y, -residual(x, y, x * y)


def always_fused(a: Value, b: Operand, c: Value) -> Value:
    """`a * b + c` for a small c, without the product's rounding on any target."""
    if a.function.target.has_fma:
        return fma(a, b, c)
    rough, lost = product(a, b)
    underflowed = fabs(rough) < format_of(a).smallest_normal * 4  # `lost` is then less than its own roundings
    return rough + (underflowed.select(0.0, lost) + c)


def ordered_sum(larger: Operand, smaller: Operand) -> tuple[Value, Value]:
    """The sum, and what rounding took from it."""
    x, y = matched(larger, smaller)
    return x + y, x - (x + y) + y


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial, lowest term first. A long one runs as two chains, but for its two lowest terms."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    if len(terms) > _LONGEST_CHAIN:
        even, odd = (_horner(x * x, terms[start::2]) for start in (2, 3))
        terms[2:] = [fma(odd, x, even)]
    return _horner(x, terms)


def _horner(x: Value, terms: Sequence[Value]) -> Value:
    return reduce(lambda total, term: fma(total, x, term), reversed(terms))


def has_rounding(x: Value) -> bool:
    target = x.function.target
    return not target.is_x86 or "sse4.1" in target.features


def rint(x: Value) -> Value:
    if has_rounding(x):
        return intrinsic("roundeven", x)
    size, whole = fabs(x), 2.0 ** format_of(x).fraction
    return copysign((size < whole).select(size + whole - whole, size), x)


def floor(x: Value) -> Value:
    if has_rounding(x):
        return intrinsic("floor", x)
    nearest = rint(x)
    return nearest - (nearest > x).select(x.like(1.0), 0.0)


def ceil(x: Value) -> Value:
    return intrinsic("ceil", x) if has_rounding(x) else -floor(-x)


def trunc(x: Value) -> Value:
    return intrinsic("trunc", x) if has_rounding(x) else copysign(floor(fabs(x)), x)


def ldexp(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, rounded once: only the last factor can leave a non-zero result subnormal."""
    layout = format_of(x)
    reach = layout.bias - 1
    wide = exponent.to(I64) if x.type.bits > exponent.type.bits else exponent
    total = maximum(minimum(wide, 3 * reach), -3 * reach).to(layout.signed)
    last = maximum(minimum(total, reach), -reach)
    first = (total - last) >> 1
    for part in (first, total - last - first, last):
        x *= from_bits((part + layout.bias) << layout.fraction)
    return x


def all_mended(usual: Sequence[Value], unusual: Value, general: Callable[[], Sequence[Value]]) -> list[Value]:
    """`usual`, or `general()` if any lane is `unusual`. The two must agree on the other lanes."""
    function = unusual.function
    results = [function.variable(value) for value in usual]
    with function.when(unusual.any(), rare=True):
        for result, value in zip(results, general(), strict=True):
            result.set(value)
    return [function.final(result) for result in results]


def mended(usual: Value, unusual: Value, general: Callable[[], Value]) -> Value:
    return all_mended([usual], unusual, lambda: [general()])[0]
