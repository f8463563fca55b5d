"""The C library's functions, bit for bit as CPython gets them, and mostly without a call.

A library that is good to 0.52 of the last place gives the nearest float, unless the true value is within 0.02 of a
tie. So a value is computed to more places here, and the library is asked only about those near a tie.
"""

import math
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from taut.codegen import floats
from taut.codegen.elementary.exponential import reduced, times_power
from taut.codegen.elementary.logarithm import split
from taut.codegen.elementary.powers import long_log
from taut.codegen.elementary.quadrants import quadrant
from taut.codegen.floats import bits_of, fabs, fma, from_bits, ordered_sum, polynomial, product
from taut.codegen.ir import BOOL, F64, I64, PTR, Value, from_lanes, integer, matched, maximum, minimum
from taut.codegen.target import host
from taut.runtime.native.system import c_address

# In last places: what glibc's errors may exceed a half by, as its sources state, with a little for those made here.
_EXP_MARGIN, _LOG_MARGIN, _POW_MARGIN, _SINE_MARGIN = 0.015, 0.03, 0.03, 0.06
_MOST_LOG = 300.0  # of a power, up to which that margin holds
_MOST_WHOLE_EXPONENT = 16


class _Nearest(NamedTuple):
    value: Value
    is_doubtful: Value


def _call(name: str, *operands: Value) -> Value:
    values = matched(*operands)
    f, type, lanes = values[0].function, values[0].type, values[0].lanes
    if lanes > 1:
        return from_lanes([_call(name, *(x.lane(lane) for x in values)) for lane in range(lanes)])
    address, listed = f.constant(c_address(name), PTR), ", ".join(map(str, operands))
    return f.pure(f"call {type.text} {address.text}({listed}) nounwind willreturn memory(none)", type, 1, *operands)


def _settled(nearest: _Nearest, name: str, *operands: Value) -> Value:
    """Give the nearest value, but the library's result in each lane where that is in doubt."""
    usual, is_doubtful = nearest
    f, lanes = usual.function, usual.lanes
    if lanes == 1:
        return floats.mended(usual, is_doubtful, lambda: _call(name, *operands))

    def mended() -> Value:
        places = [f.stack(8 * lanes) for _ in (usual, *operands)]
        for place, value in zip(places, (usual, *operands), strict=True):
            f.store(place, value.splat(lanes))
        rest = f.variable(is_doubtful.bitcast(integer(lanes, signed=False)).to(I64))
        with f.loop() as loop:
            lane = f.call("llvm.cttz.i64", I64, rest.value, f.constant(True, BOOL), pure=True)
            target, *sources = (place.offset(lane, F64) for place in places)
            f.store(target, _call(name, *(f.load(source, F64) for source in sources)))
            rest.set(rest.value & rest.value - 1)
            loop.leave(rest.value.eq(0))
        return f.load(places[0], F64, lanes)

    return floats.mended(usual, is_doubtful, mended)


def _last_place(x: Value) -> Value:
    """At a power of two this is that of the floats just below, which is the safer one."""
    return from_bits((bits_of(x) - 1) & 0x7FF << 52) * 2.0**-52


def _rounded(head: Value, tail: Value, margin: Value | float, rough: Value | None = None) -> _Nearest:
    """Round a sum. `rough` is a part of the tail that may be off by a few of its own last places."""
    value, lost = ordered_sum(head, tail)
    distance = fabs(lost) if rough is None else fma(fabs(rough), 2.0**-50.5, fabs(lost))
    return _Nearest(value, ~(distance < _last_place(value) * (0.5 - margin)))


def _taylor(x: Value, powers: range, sign: int = 1) -> Value:
    return polynomial(x, [sign**k / math.factorial(power) for k, power in enumerate(powers)])


def _is_usual(power: Value) -> Value:
    return (fabs(power) < math.exp(_MOST_LOG)) & (fabs(power) > math.exp(-_MOST_LOG))


def _square(x: Value) -> _Nearest:
    rounded, error = product(x, x)
    is_clear = fabs(error) < _last_place(rounded) * (0.5 - _POW_MARGIN)
    return _Nearest(rounded, ~((is_clear & _is_usual(rounded)) | x.eq(0.0)))


def _root(x: Value) -> _Nearest:
    root = floats.sqrt(x)
    is_clear = fabs(floats.residual(root, root, x)) < root * _last_place(root) * (1 - 2 * _POW_MARGIN)
    return _Nearest(root, ~(is_clear & (x > 1e-250) & (x < math.inf)))


def _whole_power(x: Value, exponent: int) -> _Nearest:
    high, low = x, x.like(0.0)
    for bit in f"{abs(exponent):b}"[1:]:
        (high, lost), carried = product(high, high), (high + high) * low
        low = lost + carried
        if bit == "1":
            high, lost = product(high, x)
            low = fma(low, x, lost)
    is_usual = _is_usual(high)
    if exponent < 0:
        inverse = 1.0 / high
        high, low = inverse, fma(inverse, -low, floats.residual(inverse, high, 1.0)) * inverse
    value, is_doubtful = _rounded(high, low, _POW_MARGIN)
    return _Nearest(value, is_doubtful | ~is_usual)


def _exp(x: Value, rest: Value | None = None, margin: Value | float = _EXP_MARGIN) -> _Nearest:
    parts = reduced(x, rest)
    r, r_lost = ordered_sum(parts.high, parts.low)
    (linear, linear_lost), (square, square_lost) = ordered_sum(1.0, r), product(r, 0.5 * r)
    head, lost = ordered_sum(linear, square)
    rough = square * (r + r) * _taylor(r, range(3, 15))
    value, is_doubtful = _rounded(head, rough + fma(r_lost, head, linear_lost + square_lost + lost), margin, rough)
    return _Nearest(times_power(value, parts.shifted), is_doubtful | ~(fabs(x) < 700.0))


def _log(x: Value) -> _Nearest:
    return _rounded(*long_log(*split(x)), _LOG_MARGIN)


def _pow(x: Value, y: Value) -> _Nearest:
    high, low = ordered_sum(*long_log(*split(x)))
    exponent, lost = product(y, high)
    return _exp(exponent, fma(y, low, lost), fma(fabs(exponent), 0.01, _POW_MARGIN))


def _sine(x: Value, quarters: int = 0) -> _Nearest:
    shifted, r, r_lost = quadrant(x, with_lost=True)
    turns, (square, square_lost) = bits_of(shifted) + quarters, product(r, r)
    is_cosine = (turns << 63) < 0
    # The first two terms, `r - r**3 / 6` or `1 - r**2 / 2`, are carried in two floats.
    sixth = r * (1 / 6)
    factor = is_cosine.select(0.5, sixth)
    factor_lost = is_cosine.select(0.0, floats.residual(sixth, 6.0, r) * (1 / 6))
    second, second_lost = product(square, factor)
    head, lost = ordered_sum(is_cosine.select(1.0, r), -second)
    series = is_cosine.select(_taylor(square, range(4, 22, 2), -1), r * _taylor(square, range(5, 23, 2), -1))
    slope = is_cosine.select(fma(sixth, square, -r), fma(square, fma(square, 1 / 24, -0.5), 1.0))
    small = fma(r_lost, slope, lost - fma(square, factor_lost, fma(square_lost, factor, second_lost)))
    rough = square * square * series
    value, is_doubtful = _rounded(head, rough + small, _SINE_MARGIN, rough)
    is_usual = (fabs(x) < 1e6) & (fabs(r) > 1e-9)
    return _Nearest(floats.flip_sign(value, (turns << 62) & (1 << 63)), is_doubtful | ~is_usual)


def _norm(x: Value, y: Value) -> Value:
    """Compute `math.hypot` where neither square overflows or vanishes, correcting the root by its exact residual."""
    (a, a_error), (b, b_error) = product(x, x), product(y, y)
    total, lost = ordered_sum(maximum(a, b), minimum(a, b))
    root = floats.sqrt(total)
    square, square_error = product(root, root)
    residual = (total - square) + ((lost - square_error) + (a_error + b_error))
    return (a + b).eq(0.0).select(root, root + residual / (root + root))


_IN_LANES: dict[str, Callable[..., _Nearest]] = {
    "exp": _exp, "log": _log, "pow": _pow, "sin": _sine, "cos": lambda x: _sine(x, 1),
}  # fmt: skip


@cache
def _has_known_errors() -> bool:
    """Only glibc states bounds, for the functions that it has had since 2.28."""
    name = os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()) else None
    return host().has_fma and name is not None and [*map(int, name.split()[1].split(".")[:2])] >= [2, 28]


def has_lanes(name: str) -> bool:
    """Tell whether a vector takes far less time than a call for each lane."""
    return name in _IN_LANES and _has_known_errors()


def is_short_power(exponent: float | None) -> bool:
    """Tell whether a power with this constant exponent takes only a few instructions."""
    is_whole = exponent in range(-_MOST_WHOLE_EXPONENT, _MOST_WHOLE_EXPONENT + 1) and exponent != 0
    return (exponent == 0.5 or is_whole) and _has_known_errors()


def apply(name: str, *operands: Value) -> Value:
    """Write one of the operations of `ir.scalars.LIBM`."""
    x, exponent = operands[0], operands[-1].known
    if name == "norm":
        return _norm(*operands)
    if name == "square":
        return _settled(_square(x), "pow", x, x.like(2.0))
    if name == "pow" and exponent is not None and is_short_power(exponent):
        return _settled(_root(x) if exponent == 0.5 else _whole_power(x, int(exponent)), name, *operands)
    if max(operand.lanes for operand in operands) > 1 and has_lanes(name):
        return _settled(_IN_LANES[name](*matched(*operands)), name, *operands)
    return _call(name, *operands)
