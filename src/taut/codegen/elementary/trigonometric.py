"""The circular functions and their inverses."""

import math

from taut.codegen.elementary.coefficients import ARCSIN, ARCTAN, COS, HALF_PI, SIN, X_COT, Table
from taut.codegen.elementary.quadrants import quadrant
from taut.codegen.floats import bits_of, copysign, fabs, flip_sign, fma, polynomial, residual, sign_bit, sqrt
from taut.codegen.ir import Value, matched, minimum


def _odd_turn(turns: Value) -> Value:
    return (turns << turns.type.bits - 1) < 0


def _sine(turns: Value, r: Value) -> Value:
    square, bits = r * r, r.type.bits
    sine = fma(r, fma(square, polynomial(square, SIN[bits]), 0.0), r)  # adding 0.0 keeps the sign of r = -0.0
    cosine = fma(square, polynomial(square, COS[bits]), 1.0)
    return flip_sign(_odd_turn(turns).select(cosine, sine), (turns << bits - 2) & (1 << bits - 1))


def sin(x: Value) -> Value:
    shifted, r = quadrant(x)
    return _sine(bits_of(shifted), r)


def cos(x: Value) -> Value:
    shifted, r = quadrant(x)
    return _sine(bits_of(shifted) + 1, r)


def tan(x: Value) -> Value:
    """`r / q` or `-q / r`, where `q = r cot(r)`, corrected for the roundings of r, q and the quotient."""
    shifted, r, r_lost = quadrant(x, with_lost=True)
    square, odd = r * r, _odd_turn(bits_of(shifted))
    series = polynomial(square, X_COT[x.type.bits])
    q = fma(square, series, 1.0)
    q_lost = fma(square, series, 1.0 - q)
    top, bottom = odd.select(q, r), odd.select(-r, q)
    inverse = 1.0 / bottom
    rough = top * inverse
    lost = fma(rough, odd.select(r_lost, -q_lost), odd.select(q_lost, r_lost))
    return x.eq(0.0).select(x, fma(residual(rough, bottom, top) + lost, inverse, rough))


def _angle(quarters: Value, x: Value, square: Value, series: Table) -> Value:
    """`quarters * pi / 2 + x + x * square * P(square)`. With 1.5 for pi / 2, the first sum is mostly exact."""
    rest = math.fsum([*HALF_PI[64], -1.5])
    return fma(quarters, 1.5, x) + fma(x * square, polynomial(square, series[x.type.bits]), quarters * rest)


def _arcsine_parts(x: Value) -> tuple[Value, Value, Value]:
    """Past 1/2, `arcsin(x) = pi / 2 - 2 arcsin(sqrt((1 - x) / 2))`: whether x is, the series' square, and the root."""
    size = fabs(x)
    folded = fma(size, -0.5, 0.5)
    return size > 0.5, minimum(x * x, folded), sqrt(folded)


def arcsin(x: Value) -> Value:
    far, square, root = _arcsine_parts(x)
    angle = _angle(far.select(x.like(1.0), 0.0), far.select(-2.0 * root, fabs(x)), square, ARCSIN)
    return flip_sign(angle, sign_bit(x))


def arccos(x: Value) -> Value:
    far, square, root = _arcsine_parts(x)
    sign = copysign(1.0, x)
    return _angle(1.0 - far.select(sign, 0.0), far.select((root + root) * sign, -x), square, ARCSIN)


def arctan(x: Value) -> Value:
    """Measure the angle from 0, pi / 4 or pi / 2, so that the series' argument is at most 1/2."""
    size, one = fabs(x), x.like(1.0)
    past_half, past_two = size > 0.5, size > 2.0
    rise, run = past_half.select(one, 0.0), past_two.select(0.0, one)
    ratio = (past_two.select(0.0, size) - rise) / (past_half.select(size, 0.0) + run)
    return flip_sign(_angle(fma(rise - run, 0.5, 0.5), ratio, ratio * ratio, ARCTAN), sign_bit(x))


def arctan2(y: Value, x: Value) -> Value:
    y, x = matched(y, x)
    steep = fabs(y) > fabs(x)
    short, long = steep.select(fabs(x), fabs(y)), steep.select(fabs(y), fabs(x))
    diagonal = (short >= 0.5 * long) & (short > 0.0)
    scale = (long > 1.0).select(x.like(0.5), 1.0)  # lest the sum overflow
    top = diagonal.select((short - long) * scale, short)
    bottom = diagonal.select(fma(short, scale, long * scale), long)
    ratio = short.eq(long).select(0.0, top / bottom)  # also for two zeros or two infinities
    quarters = diagonal.select(x.like(0.5), steep.select(x.like(1.0), 0.0))
    quarters = (bits_of(x) < 0).select(2.0 - quarters, quarters)
    ratio = flip_sign(steep.select(-ratio, ratio), sign_bit(x))
    return copysign(_angle(quarters, ratio, ratio * ratio, ARCTAN), y)
