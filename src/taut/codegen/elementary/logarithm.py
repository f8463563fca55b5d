"""Logarithms and the functions made of them.

Each writes its argument as `2**k (1 + f)` with 1 + f within a factor sqrt(2) of 1, and takes a series in f / (2 + f).
Zero, infinity and negative numbers get a k of -inf, inf and NaN, which then reaches the result unaided.
"""

import math
from typing import NamedTuple

from taut.codegen.elementary.coefficients import LN2, LOG, LOG2_E, LOG10_2, LOG10_E, Table
from taut.codegen.elementary.exponential import LOG_2, reduced, times_far_power
from taut.codegen.floats import (
    all_mended,
    always_fused,
    bits_of,
    copysign,
    fabs,
    fma,
    format_of,
    from_bits,
    ordered_sum,
    polynomial,
    product,
    residual,
    sqrt,
    unsigned,
)
from taut.codegen.ir import F32, Value, maximum


class Base(NamedTuple):
    """The logarithms of 2 and of e in one base. None stands for 1."""

    of_two: Table | None
    of_e: Table | None


_NATURAL, _BINARY, _DECIMAL = Base(LN2, None), Base(None, LOG2_E), Base(LOG10_2, LOG10_E)


def _exponent_field(x: Value) -> Value:
    """Give k in the place where it would be added to a float's bits."""
    return (bits_of(x) - bits_of(x.like(math.sqrt(0.5)))) & ~format_of(x).fraction_mask


def _split_normal(x: Value) -> tuple[Value, Value]:
    layout, field = format_of(x), _exponent_field(x)
    if x.type == F32:
        k = (field >> layout.fraction).to(F32)
    else:  # few processors convert or sign-extend vectors of 64-bit integers
        k = from_bits((unsigned(field) >> 52) ^ (0x433 << 52 | 2048)) - (2.0**52 + 2048)
    return from_bits(bits_of(x) - field), k


def _special_exponent(x: Value, k: Value) -> Value:
    special = x.eq(0.0).select(-math.inf, (x > 0.0).select(x, math.nan))
    return ((x > 0.0) & (x < math.inf)).select(k, special)


def _is_unusual(x: Value) -> Value:
    """Whether this is anything but a positive normal number."""
    layout = format_of(x)
    lowest = 1 << layout.fraction
    return unsigned(bits_of(x) - lowest) >= 2 * layout.bias * lowest


def split_any(x: Value) -> tuple[Value, Value]:
    """`split` without a branch, so that it can leave a loop."""
    layout = format_of(x)
    tiny = x < layout.smallest_normal
    significand, k = _split_normal(tiny.select(x * 2.0**layout.fraction, x))
    return significand, _special_exponent(x, k - tiny.select(x.like(layout.fraction), 0.0))


def split(x: Value) -> tuple[Value, Value]:
    """Give the 1 + f and the k of `x = 2**k (1 + f)`."""
    significand, k = all_mended(_split_normal(x), _is_unusual(x), lambda: split_any(x))
    return significand, k


def _assembled(f: Value, divisor: Value, k: Value, base: Base, extra: Value | None = None) -> Value:
    """`k log(2) + log(1 + f) + extra`, converted to the base. `divisor` is 2 + f."""
    bits, s = f.type.bits, f / divisor
    factor = fma(s * s, polynomial(s * s, LOG[bits]), -f)  # log(1 + f) = f + s * factor
    if base.of_e is None:
        if bits == 32 and extra is None:  # log(2) happens to be very near a float32
            return fma(k, LOG_2, fma(s, factor, f))
        high, low = LN2[bits]
        return fma(k, high, f + fma(s, factor, k * low if extra is None else fma(k, low, extra)))
    high, low = base.of_e[bits]
    small = fma(s * factor if extra is None else fma(s, factor, extra), high + low, f * low)
    if base.of_two is None:
        return k + always_fused(f, high, small)
    return fma(k, base.of_two[bits][0], always_fused(f, high, fma(k, base.of_two[bits][1], small)))


def _logarithm(x: Value, base: Base) -> Value:
    significand, k = split(x)
    return _assembled(significand - 1.0, significand + 1.0, k, base)


def log(x: Value) -> Value:
    return _logarithm(x, _NATURAL)


def log2(x: Value) -> Value:
    return _logarithm(x, _BINARY)


def log10(x: Value) -> Value:
    return _logarithm(x, _DECIMAL)


def _log1p_plus(x: Value, extra: Value | None, base: Base = _NATURAL) -> Value:
    """`log(1 + x) + extra`. Callers make up for the roundings in `x` with `extra`."""
    whole = x + 1.0
    field, k = _exponent_field(whole), _split_normal(whole)[1]
    # f is x / 2**k + (1 / 2**k - 1), where 1 / 2**k alone could leave the normal range.
    f, lost = ordered_sum(fma(from_bits(bits_of(x.like(4.0)) - field), 0.25, -1.0), from_bits(bits_of(x) - field))
    unusual, rest = _is_unusual(whole), [f] if extra is None else [f, extra + lost]
    k, f, *extras = all_mended(
        [k, *rest], unusual, lambda: [_special_exponent(whole, k), *(unusual.select(0.0, part) for part in rest)]
    )
    return _assembled(f, f + 2.0, k, base, *extras)


def log1p(x: Value) -> Value:
    return copysign(_log1p_plus(x, None), x)


def arctanh(x: Value) -> Value:
    size = fabs(x)
    gap, gap_lost = ordered_sum(1.0, -size)
    ratio = (size + size) / gap
    lost = fma(ratio, -gap_lost, residual(ratio, gap, size + size))
    return copysign(0.5 * _log1p_plus(ratio, lost * fma(size, -0.5, 1.0)), x)


def _log1p_with_root(x: Value, larger: Value, smaller: Value, root: Value, shortfall: Value) -> Value:
    """`log1p(larger + smaller)`, which holds a `root` whose square falls short. For a huge x it is `log(2 x)`."""
    layout = format_of(x)
    total, lost = ordered_sum(larger, smaller)
    extra = fma(lost, root, 0.5 * shortfall) / fma(root, total + 1.0, layout.smallest_normal)
    huge = x > 2.0**layout.fraction
    return _log1p_plus(huge.select(x, total), huge.select(LOG_2, extra))


def arcsinh(x: Value) -> Value:
    size = fabs(x)
    root = sqrt(fma(size, size, 1.0))
    excess = root - 1.0
    shortfall = fma(excess, -excess, fma(size, size, -2.0 * excess))
    return copysign(_log1p_with_root(size, size, excess, root, shortfall), x)


def arccosh(x: Value) -> Value:
    excess = maximum(0.0, x) - 1.0
    root = sqrt(fma(excess, excess, excess + excess))
    shortfall = fma(excess, excess, residual(root, root, excess + excess))
    return _log1p_with_root(x, root, excess, root, shortfall)


def _log_of_sum(a: Value, b: Value, base: Base) -> Value:
    """`larger + log1p(base**(smaller - larger))`."""
    first = a > b
    larger, smaller = first.select(a, b), first.select(b, a)
    gap, reach = smaller - larger, format_of(a).bias * 1.25
    moved = gap - smaller
    gap_lost = (fabs(gap) < reach).select((smaller - (gap - moved)) - (larger + moved), 0.0)
    gap = a.eq(b).select(0.0, maximum(-reach, gap))
    if base is _BINARY:
        high, low = LN2[a.type.bits]
        (gap, lost), rest = product(gap, high), fma(gap, low, gap_lost * LOG_2)
        gap_lost = lost + rest
    parts = reduced(gap, gap_lost)
    significand, lost = ordered_sum(*parts.significand())
    power = times_far_power(significand, parts.shifted, gap)
    return larger + _log1p_plus(power, lost * power / fma(significand, power, significand), base)


def logaddexp(a: Value, b: Value) -> Value:
    return _log_of_sum(a, b, _NATURAL)


def logaddexp2(a: Value, b: Value) -> Value:
    return _log_of_sum(a, b, _BINARY)
