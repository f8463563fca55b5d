"""`//`, `%` and `fmod`, bit for bit as NumPy computes them. Nothing here traps, whatever the divisor."""

from taut.codegen.floats import (
    bits_of,
    copysign,
    fabs,
    floor,
    fma,
    format_of,
    from_bits,
    is_uniform,
    mended,
    split_significand,
    trunc,
    unsigned,
)
from taut.codegen.ir import BOOL, F32, F64, I32, I64, U64, Value, integer, intrinsic, matched, maximum

_LOW_HALF = 0xFFFFFFFF


def magnitude(x: Value) -> Value:
    """An integer's absolute value, as the unsigned type that can hold it."""
    if x.type.kind != "i":
        return x
    if x.function.target.is_gpu and x.type.bits == 16:  # NVIDIA's assembler takes `abs.s16` to be under 2**15
        return intrinsic("umin", unsigned(x), unsigned(-x))
    name = f"llvm.abs.{x.type.suffix(x.lanes)}"
    return unsigned(x.function.call(name, x.type, x, x.function.constant(0, BOOL), lanes=x.lanes, pure=True))


def integer_floor_divide(a: Value, b: Value) -> Value:
    return _unless_zero(b, _floor_quotient(a, b))


def integer_remainder(a: Value, b: Value) -> Value:
    def general() -> Value:
        return _unless_zero(b, a - _floor_quotient(a, b) * b)

    if a.type != I64 or a.lanes > 1 or b.lanes > 1 or is_uniform(b, a) or a.function.target.is_gpu:
        return general()
    # The processor's own remainder has the least latency, and is right unless a sign is negative.
    return mended((unsigned(a) % intrinsic("umax", unsigned(b), 1)).to(I64), (a | b) < 0, general)


def integer_fmod(a: Value, b: Value) -> Value:
    size, divisor = magnitude(a), magnitude(b)
    rest = (size - _quotient(size, divisor) * divisor).to(a.type)
    return _unless_zero(b, (a < 0).select(-rest, rest))


def _unless_zero(divisor: Value, result: Value) -> Value:
    return result & divisor.ne(0).convert("sext", result.type)


def _floor_quotient(a: Value, b: Value) -> Value:
    if a.type != I64 or a.lanes == 1 or b.lanes > 1:
        return _any_floor_quotient(a, b)
    # Vectors have no 64-bit product. Under 2**50, `a + 1/2` is further from a multiple of b than the roundings reach.
    inverse = 1.0 / b.eq(0).select(1, b).to(F64)
    shifter = b.function.constant(format_of(inverse).shifter, F64)
    whole = floor(fma(from_bits(a + bits_of(shifter)) - shifter, inverse, 0.5 * fabs(inverse)))
    large = (unsigned(a + 2**50) >> 51).ne(0)
    return mended(bits_of(whole + shifter) - bits_of(shifter), large, lambda: _any_floor_quotient(a, b))


def _any_floor_quotient(a: Value, b: Value) -> Value:
    if a.type.kind == "u":
        return _quotient(a, b)
    # Negate both where b is negative. Then a // b is ~(~a // b) where a is negative.
    negated = b >> b.type.bits - 1
    flipped = a ^ negated
    below = (flipped < negated).convert("sext", a.type)
    return _quotient(unsigned((flipped - negated) ^ below), magnitude(b)).to(a.type) ^ below


def _quotient(a: Value, b: Value) -> Value:
    """Divide unsigned integers. A divisor of 0 acts as 1."""
    divisor = intrinsic("umax", b, 1)
    on_gpu = a.function.target.is_gpu  # where a thread takes too few elements to repay finding a multiplier
    if is_uniform(b, a) and not on_gpu:
        return _quotient_by_multiplying(a, divisor)
    a, divisor = matched(a, divisor)
    if (a.type.bits == 32) if on_gpu else (a.lanes == 1):
        return a / divisor
    # No processor divides vectors of integers, but a float quotient never rounds up to the next integer.
    if a.type.bits < 32:
        return (a.to(I32).to(F32) / divisor.to(I32).to(F32)).to(I32).to(a.type)
    wide = _quotient_of_52_bits(a.to(U64), divisor.to(U64)).to(a.type)
    return wide if a.type.bits == 32 else mended(wide, ((a | divisor) >> 52).ne(0), lambda: a / divisor)


def _quotient_of_52_bits(a: Value, b: Value) -> Value:
    x, y = (from_bits(whole | 0x433 << 52) - 2.0**52 for whole in (a, b))
    return unsigned(bits_of(floor(x / y) + 2.0**52) ^ 0x433 << 52)


def _quotient_by_multiplying(a: Value, divisor: Value) -> Value:
    """Granlund and Montgomery's method for division by an invariant integer."""
    width, function = a.type.bits, a.function
    wide = divisor.to(U64)
    length = 64 - _leading_zeros(wide - 1)
    excess = length.eq(64).select(0, function.constant(1, U64) << length) - wide
    multiplier = (_long_quotient(excess, wide) if width == 64 else (excess << width) / wide) + 1
    high = _high_product(a, multiplier.to(a.type))
    first = length.ne(0).to(a.type)
    return (high + ((a - high) >> first)) >> (length.to(a.type) - first)


def _leading_zeros(x: Value) -> Value:
    return x.function.call("llvm.ctlz.i64", U64, x, x.function.constant(0, BOOL), pure=True)


def _long_quotient(high: Value, divisor: Value) -> Value:
    """`(high << 64) // divisor` by long division in base 2**32, since LLVM's 128-bit division is a library call."""
    shift = _leading_zeros(divisor)
    rest, divisor = high << shift, divisor << shift
    upper, lower = divisor >> 32, divisor & _LOW_HALF
    quotient = high.like(0)
    for _ in range(2):
        digit = rest / upper
        have, need = (rest - digit * upper) << 32, digit * lower
        digit -= (need > have).select((need - have > divisor).to(U64) + 1, 0)
        rest, quotient = (rest << 32) - digit * divisor, (quotient << 32) | digit
    return quotient


def _high_product(a: Value, b: Value) -> Value:
    a, b = matched(a, b)
    width = a.type.bits
    if width < 64 or a.lanes == 1:
        wide = integer(2 * width, signed=False)
        # LLVM finds the instruction for this only if the widening stays in the loop.
        factor = a.function.effect(f"zext {b} to {wide.spelled(b.lanes)}", wide, b.lanes)
        return (a.to(wide) * factor >> width).to(a.type)
    a_low, a_high, b_low, b_high = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + ((a_low * b_high + (middle & _LOW_HALF)) >> 32)


def float_divide(a: Value, b: Value) -> Value:
    if not a.function.target.is_gpu:
        return a / b
    # A GPU takes a slow path for a dividend of zero. With one that cannot overflow, only the sign or a NaN is needed.
    is_zero = a.eq(0.0)
    quotient = is_zero.select(2.0 ** -(a.type.bits - 2), a) / b
    return is_zero.select(a * quotient, quotient)


def float_fmod(a: Value, b: Value) -> Value:
    size, divisor = fabs(a).splat(max(a.lanes, b.lanes)), fabs(b)
    size = mended(size, size > divisor * 2.0 ** _step_bits(a), lambda: _brought_near(size, divisor))
    return copysign((size < divisor).select(size, _rest(size, divisor)), a)


def float_remainder(a: Value, b: Value) -> Value:
    rest = float_fmod(a, b)
    return copysign(_opposed(rest, b).select(rest + b, rest), b)


def float_floor_divide(a: Value, b: Value) -> Value:
    rest = float_fmod(a, b)
    nearly = (a - rest) / b - _opposed(rest, b).select(a.like(1.0), 0.0)
    whole = floor(nearly)
    whole += (nearly - whole > 0.5).select(a.like(1.0), 0.0)
    return b.eq(0.0).select(a * copysign(float("inf"), b), copysign(whole, from_bits(bits_of(a) ^ bits_of(b))))


def _opposed(rest: Value, divisor: Value) -> Value:
    return rest * copysign(1.0, divisor) < 0.0


def _step_bits(x: Value) -> int:
    """How long a quotient `_rest` is sure to take exactly."""
    fraction = format_of(x).fraction
    return (fraction if x.function.target.has_fma else fraction // 2) - 2


def _rest(size: Value, divisor: Value) -> Value:
    count = trunc(size / divisor)
    if size.function.target.has_fma:
        rest = fma(count, -divisor, size)
    else:
        high, low = split_significand(divisor)
        rest = size - count * high - count * low
    return rest + (rest < 0.0).select(divisor, 0.0)


def _brought_near(size: Value, divisor: Value) -> Value:
    """`size`, less as many multiples of the divisor as it takes to leave a short quotient."""
    function, layout = size.function, format_of(size)
    normal = (divisor < layout.smallest_normal).select(divisor * 2.0**layout.fraction, divisor)
    significand = bits_of(normal) & layout.fraction_mask
    rest = function.variable(size)
    with function.loop() as loop:
        exponent = maximum((bits_of(rest.value) >> layout.fraction) - _step_bits(size), 1)
        multiple = from_bits(significand | (exponent << layout.fraction))
        far = (divisor > 0.0) & (multiple > divisor) & (rest.value >= multiple)
        loop.leave(~far.any())
        rest.set(far.select(_rest(rest.value, multiple), rest.value))
    return rest.value
