"""exp and the functions made of it. Each writes its argument as `n log(2) + r`, and takes a polynomial in r.

n is kept in the low bits of a float, `shifted`, from where one shift moves it into an exponent field.
"""

import math
from typing import NamedTuple

from taut.codegen.elementary.coefficients import EXP, EXP2, EXPM1, LN2, X_COTH
from taut.codegen.floats import (
    bits_of,
    copysign,
    fabs,
    flip_sign,
    fma,
    format_of,
    from_bits,
    mended,
    ordered_sum,
    polynomial,
    sign_bit,
    split_significand,
    unsigned,
)
from taut.codegen.ir import Value, intrinsic, maximum, minimum

LOG_2 = math.log(2)


class Reduced(NamedTuple):
    """`n log(2) + high + low`, where `high` is exact."""

    shifted: Value
    high: Value
    low: Value

    def tail(self) -> Value:
        """`exp(high + low) - 1 - high`."""
        r = self.high + self.low
        return fma(r * r, polynomial(r, EXPM1[r.type.bits]), self.low)

    def significand(self) -> tuple[Value, Value]:
        """`exp(high + low)` as a sum of two, good to a fraction of the last place."""
        head, lost = ordered_sum(1.0, self.high)
        return head, lost + self.tail()


def _nearest(x: Value, factor: float, bias: int = 0) -> tuple[Value, Value]:
    """The integer nearest `x * factor`: in low bits with the bias added, and as a float."""
    shifter = format_of(x).shifter + bias
    shifted = fma(x, factor, shifter)
    return shifted, shifted - shifter


def reduced(x: Value, rest: Value | None = None) -> Reduced:
    """Reduce the argument `x`, or `x + rest` without rounding that sum."""
    shifted, n = _nearest(x if rest is None else x + rest, 1 / LOG_2)
    high, low = LN2[x.type.bits]
    return Reduced(shifted, fma(n, -high, x), n * -low if rest is None else fma(n, -low, rest))


def times_power(value: Value, shifted: Value) -> Value:
    """`value * 2**n`, if that is a normal number."""
    return from_bits(bits_of(value) + (bits_of(shifted) << format_of(value).fraction))


def times_far_power(value: Value, shifted: Value, x: Value, unit: float = LOG_2) -> Value:
    """`value * 2**n`, which may overflow or underflow. n is near `x / unit`, and at most twice the exponent's bias."""
    layout = format_of(value)
    exponent = unsigned(bits_of(shifted)) + 2 * layout.bias
    half = exponent >> 1
    # Processors are slow at products that underflow, but not at those with zero.
    value = (x < -(layout.bias + layout.fraction + 1) * unit).select(0.0, value)
    return value * from_bits(half << layout.fraction) * from_bits((exponent - half) << layout.fraction)


def times_any_power(value: Value, shifted: Value, x: Value, unit: float = LOG_2) -> Value:
    """Do as `times_far_power` for any x, even where it has made garbage of `value` and n."""
    bias = format_of(x).bias
    saturated = maximum(0.0, x) * 2.0**bias
    return (fabs(x) < 1.5 * bias * unit).select(times_far_power(value, shifted, x, unit), saturated)


def leaves_normal_range(x: Value, unit: float = LOG_2) -> Value:
    """Whether `2**(x / unit)` is NaN, or close to being subnormal or infinite."""
    return ~(fabs(x) < (format_of(x).bias - 2) * unit)


def _scaled(value: Value, shifted: Value, x: Value, unit: float) -> Value:
    unusual = leaves_normal_range(x, unit)
    return mended(times_power(value, shifted), unusual, lambda: times_any_power(value, shifted, x, unit))


def exp(x: Value) -> Value:
    shifted, n = _nearest(x, 1 / LOG_2)
    high, low = LN2[x.type.bits]
    r = fma(n, -low, fma(n, -high, x))
    return _scaled(polynomial(r, (1.0, *EXP[x.type.bits])), shifted, x, LOG_2)


def exp2(x: Value) -> Value:
    shifted, n = _nearest(x, 1.0)
    return _scaled(polynomial(x - n, (1.0, *EXP2[x.type.bits])), shifted, x, 1.0)


def _saturation(x: Value) -> float:
    """From here on, `exp(-x)` is lost beside 1."""
    return (format_of(x).fraction + 4) * LOG_2


def _or_huge(usual: Value, x: Value, parts: Reduced, factor: float) -> Value:
    """`usual`, but `factor * exp(x)` where 2**n may overflow."""
    huge = x > (format_of(x).bias - 2) * LOG_2

    def general() -> Value:
        return huge.select(times_any_power((parts.high + parts.tail() + 1.0) * factor, parts.shifted, x), usual)

    return mended(usual, huge, general)


def expm1(x: Value) -> Value:
    parts = reduced(maximum(-_saturation(x), x))
    scale = times_power(x.like(1.0), parts.shifted)
    usual = fma(scale, parts.tail(), fma(scale, parts.high, scale - 1.0))
    return copysign(_or_huge(usual, x, parts, 1.0), x)


def sinh(x: Value) -> Value:
    """`sinh(a + r) = sinh(a) cosh(r) + cosh(a) sinh(r)`, where a is `n log(2)`."""
    size = fabs(x)
    parts = reduced(size)
    rising = times_power(x.like(0.5), parts.shifted)
    falling = from_bits(bits_of(x.like(0.5)) - (bits_of(parts.shifted) << format_of(x).fraction))
    sinh_a, cosh_a = rising - falling, rising + falling
    r, series = parts.high + parts.low, EXPM1[x.type.bits]
    square = r * r
    even = square * polynomial(square, series[::2])
    odd = fma(square * r, polynomial(square, series[1::2]), parts.low)
    usual = fma(cosh_a, parts.high, sinh_a) + fma(sinh_a, even, cosh_a * odd)
    return copysign(_or_huge(usual, size, parts, 0.5), x)


def cosh(x: Value) -> Value:
    size = fabs(x)
    parts = reduced(size)
    half = times_power(x.like(0.5), parts.shifted)
    rising = fma(half, parts.high + parts.tail(), half)
    return _or_huge(rising + 0.25 / rising, size, parts, 0.5)


def tanh(x: Value) -> Value:
    """With `2 x = n log(2) + 2 r` and `q = r coth(r)`, this is `(below q + above r) / (above q + below r)`.

    Only its distance from x, or from 1, is computed, which makes the roundings of that quotient small.
    """
    size, base = fabs(x), minimum(1.0, fabs(x))
    limit = x.like(_saturation(x) / 2)
    # An integer minimum leaves the multipliers free. It drops a NaN, which reaches the result through `base`.
    size = from_bits(intrinsic("smin", bits_of(size), bits_of(limit))) if x.type.bits == 32 else minimum(size, limit)
    shifted, n = _nearest(size, 2 / LOG_2, format_of(x).bias)
    high, low = LN2[x.type.bits]
    r = fma(n, -LOG_2 / 2, size) if x.type.bits == 32 else fma(n, -low / 2, fma(n, -high / 2, size))
    scale = from_bits(bits_of(shifted) << format_of(x).fraction)
    below, above = scale - 1.0, scale + 1.0
    excess = r * r * polynomial(r * r, X_COTH[x.type.bits])  # q - 1
    if not x.function.target.has_fma:
        base = split_significand(base)[0]  # short enough for exact products
    with_q, with_r = fma(base, above, -below), fma(base, below, -above)
    distance = fma(with_q, excess, fma(with_r, r, with_q))
    return flip_sign(base - distance / fma(above, excess, fma(below, r, above)), sign_bit(x))
