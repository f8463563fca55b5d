"""Powers and roots."""

import math
from collections.abc import Callable

from taut.codegen.elementary.coefficients import CBRT, LN2, LONG_LOG, THIRD
from taut.codegen.elementary.exponential import leaves_normal_range, reduced, times_any_power, times_power
from taut.codegen.elementary.logarithm import split, split_any
from taut.codegen.floats import (
    bits_of,
    copysign,
    fabs,
    fma,
    format_of,
    is_uniform,
    mended,
    ordered_sum,
    polynomial,
    product,
    residual,
    rint,
    sqrt,
)
from taut.codegen.ir import BOOL, I32, Value

# What NumPy computes when the exponent is one of these scalars. The square root differs from pow at -0.0 and -inf.
_SHORTCUTS: dict[float, Callable[[Value], Value]] = {2.0: lambda x: x * x, 0.5: sqrt, -1.0: lambda x: 1.0 / x}
_LARGEST_WHOLE_EXPONENT = 32.0


def power(x: Value, y: Value) -> Value:
    if not is_uniform(y, x):
        return float_power(x, y)
    function = x.function
    result, remaining = function.variable(x), function.variable(function.constant(1, BOOL, x.lanes))
    with function.when((fabs(y) >= 2.0) & (fabs(y) <= _LARGEST_WHOLE_EXPONENT) & rint(y).eq(y) & y.ne(2.0)):
        value, unusual = _whole_power(x, y)
        result.set(value)
        remaining.set(unusual)
    with function.choose(y.eq(2.0) | y.eq(0.5) | y.eq(-1.0)) as choice:
        for exponent, shortcut in _SHORTCUTS.items():
            with function.when(y.eq(exponent)):
                result.set(shortcut(x))
        choice.otherwise()
        with function.when(remaining.value.any()):
            result.set(remaining.value.select(float_power(x, y), result.value))
    return result.value


def _whole_power(x: Value, y: Value) -> tuple[Value, Value]:
    """Raise to a power by squaring, in sums of two floats, and mark the lanes too near an overflow or underflow."""
    function, layout, count = x.function, format_of(x), fabs(y).to(I32)
    high, low = function.variable(x), function.variable(x.like(0.0).splat(x.lanes))
    bit = function.variable(sum(((count >= 2 << n).to(I32) << max(0, n - 1) for n in range(5)), count.like(0)))

    def multiply(factor: Value, carried: Value) -> None:
        rough, lost = product(high.value, factor)
        low.set(fma(low.value, carried, lost))
        high.set(rough)

    with function.loop() as loop:
        multiply(high.value, high.value + high.value)
        with function.when((count & bit.value).ne(0)):
            multiply(x, x)
        bit.set(bit.value >> 1)
        loop.leave(bit.value.eq(0))
    value, limit = function.variable(high.value + low.value), 2.0 ** (layout.bias - 2 * layout.fraction)
    with function.when(y < 0.0):
        inverse = 1.0 / value.value
        value.set(fma(fma(inverse, -low.value, residual(inverse, high.value, 1.0)), inverse, inverse))
    return value.value, ~((fabs(high.value) < limit) & (fabs(high.value) > 1 / limit))


def float_power(x: Value, y: Value) -> Value:
    """`exp(y log|x|)`, with the logarithm and the product carried as sums of two floats."""
    size = fabs(x)
    log_high, log_low = long_log(*(split_any if is_uniform(x, y) else split)(size))
    exponent, lost = product(y, log_high)
    parts = reduced(exponent, fma(y, log_low, lost))
    head, tail = parts.significand()

    def general() -> Value:
        value = times_any_power(head + tail, parts.shifted, exponent)
        whole = rint(y).eq(y)
        value = (y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & whole)).select(1.0, value)
        value = (whole & rint(0.5 * y).ne(0.5 * y)).select(copysign(value, x), value)
        return ((x < 0.0) & (x > -math.inf) & ~whole).select(math.nan, value)

    unusual = leaves_normal_range(exponent) | (bits_of(x) < 0)
    return mended(times_power(head + tail, parts.shifted), unusual, general)


def long_log(significand: Value, k: Value) -> tuple[Value, Value]:
    """The natural logarithm as a sum of two floats, from `log((1 + s) / (1 - s)) = 2 (s + s**3 / 3 + ...)`."""
    bits, f = k.type.bits, significand - 1.0
    inverse = 1.0 / (significand + 1.0)
    s = f * inverse
    s_lost = residual(s, f, fma(s, -2.0, f)) * inverse
    square, square_lost = product(s, s)
    cube, cube_lost = product(s, square)
    third, third_low = THIRD[bits]
    head = fma(cube, third, s)
    tail = fma(fma(s, square_lost, cube_lost), third, -residual(cube, third, head - s))
    tail += fma(s_lost, fma(square, square, square), s_lost)
    tail = fma(cube, fma(square, polynomial(square, LONG_LOG[bits]), third_low), tail)
    high, low = LN2[bits]
    total, lost = ordered_sum(k * high, head + head)
    return total, fma(tail, 2.0, fma(k, low, lost))


def cbrt(x: Value) -> Value:
    """Halley's method, which triples the correct digits, on a number that is within a factor 2**1.5 of 1."""
    significand, k = split(fabs(x))
    shifter = format_of(x).shifter
    thirds = fma(k, 1 / 3, shifter)
    near = times_power(significand, fma(thirds - shifter, -3.0, k) + shifter)
    root = polynomial(near, CBRT[x.type.bits])
    for _ in range(x.type.bits // 32):
        shortfall = residual(root * root, root, near)
        root = fma(root, shortfall / fma(shortfall, -2.0, 3.0 * near), root)
    return (fabs(k) < math.inf).select(copysign(times_power(root, thirds), x), x)


def hypot(a: Value, b: Value) -> Value:
    layout, total = format_of(a), fma(a, a, b * b)
    unusual = ~((total > layout.smallest_normal * 2.0**layout.fraction) & (total < math.inf))

    def general() -> Value:
        far = 2.0 ** (layout.bias * 4 // 5)
        scale = unusual.select((total > 1.0).select(a.like(1 / far), far), 1.0)
        x, y = a * scale, b * scale
        return (fabs(a).eq(math.inf) | fabs(b).eq(math.inf)).select(math.inf, sqrt(fma(x, x, y * y)) / scale)

    return mended(sqrt(total), unusual, general)
