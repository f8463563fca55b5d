"""erf and erfc."""

from taut.codegen.elementary.coefficients import ERF_FAR, ERF_NEAR, ERFC
from taut.codegen.elementary.exponential import reduced, times_far_power
from taut.codegen.floats import fabs, flip_sign, fma, ordered_sum, polynomial, product, residual, sign_bit
from taut.codegen.ir import Value, minimum

# By the float's width: where the fits end, because erf has rounded to 1 and erfc to 0.
_ERF_END = {32: 4.0, 64: 6.0}
_ERFC_END = {32: 10.25, 64: 27.5}


def erf(x: Value) -> Value:
    """Past 1, the fourth root of erfc is smooth enough for a short polynomial, which saves an exponential."""
    size, bits = fabs(x), x.type.bits
    near = fma(size, polynomial(x * x, ERF_NEAR[bits]), size)
    root = polynomial(minimum(_ERF_END[bits], size) - 1.0, ERF_FAR[bits])
    return flip_sign((size < 1.0).select(near, fma(root * root, -(root * root), 1.0)), sign_bit(x))


def erfc(x: Value) -> Value:
    """`exp(h - x**2) / (1 + 2 x)`, where h is so small that its roundings hardly matter."""
    size = minimum(_ERFC_END[x.type.bits], fabs(x))
    t = size / (size + 2.0)
    exponent, lost = product(size, -size)
    parts = reduced(exponent, fma(t, polynomial(t - 0.5, ERFC[x.type.bits]), lost))
    head, tail = parts.significand()
    divisor, divisor_lost = ordered_sum(1.0, size + size)
    inverse = 1.0 / divisor
    rough = (head + tail) * inverse
    quotient = fma(fma(rough, -divisor_lost, residual(rough, divisor, head) + tail), inverse, rough)
    value = times_far_power(quotient, parts.shifted, exponent)
    return (x < 0.0).select(2.0 - value, value)
