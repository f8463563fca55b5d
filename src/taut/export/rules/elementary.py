"""Elementary functions from exp, log, power, sin, cos, sqrt and one arc tangent, without losing digits near zero."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from taut.export.rules.values import Rule, Value, bare, cast
from taut.graph import apply
from taut.tensors import to_node, wrap

_LN2 = math.log(2)
_HUGE = 2.0**30  # from here on, x * x + 1 is x * x in float64
_ERFC_VANISHES = 26.0  # erfc is under 1e-295 from here on


def _logarithm(base: int, x: Value) -> Value:
    # Whole powers of the base get an exact result, which ceil(log2(x)) relies on.
    estimate = np.log(x) / math.log(base)
    return np.where(np.power(base, np.rint(estimate)) == x, np.rint(estimate), estimate)


def _sqrt(x: Value) -> Value:
    # LiteRT's default kernel misses a fifth of the whole roots. One step of Newton's method finds them.
    root = bare("sqrt", x)
    refined = root + (x / root - root) * 0.5
    return np.where(np.isnan(refined), root, refined)


def _log1p_near_zero(x: Value, terms: int) -> Value:
    """Twice the series of arctanh(x / (2 + x))."""
    ratio = x / (2 + x)
    return ratio * _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)])


def _log(x: Value) -> Value:
    # LiteRT's default kernel has no digits left beside 1, and gives a finite number for infinity.
    return np.where(abs(x - 1) < 0.25, _log1p_near_zero(x - 1, 4), np.where(x < np.inf, bare("log", x), x))


def _log1p(x: Value) -> Value:
    return np.where(abs(x) < 0.5, _log1p_near_zero(x, 16 if x.dtype == np.float64 else 7), np.log(1 + x))


def _undelegated(name: str, x: Value) -> Value:
    """XNNPACK does not reduce a large angle, so that its sin(1e9) is in the hundreds. It declines seven axes."""
    return bare(name, x.reshape((1,) * (7 - x.ndim) + x.shape)).reshape(x.shape)


def _expm1(x: Value) -> Value:
    # The series is complete to float64's precision below 0.5, and above it the subtraction loses under two bits.
    terms = 15 if x.dtype == np.float64 else 8
    series = x * _polynomial(x, [1 / math.factorial(k + 1) for k in range(terms)])
    return np.where(abs(x) < 0.5, series, np.exp(x) - 1)


def _half_exp(x: Value) -> Value:
    """exp(x) / 2, which is finite a little further than exp(x) is."""
    root = np.exp(x / 2)
    return root / 2 * root


def _sinh(x: Value) -> Value:
    excess = np.expm1(abs(x))
    return np.copysign(np.where(abs(x) < 20, (excess + excess / (excess + 1)) / 2, _half_exp(abs(x))), x)


def _arcsinh(x: Value) -> Value:
    moderate = np.log1p(abs(x) + x * x / (1 + np.sqrt(1 + x * x)))
    return np.copysign(np.where(abs(x) < _HUGE, moderate, np.log(abs(x)) + _LN2), x)


def _arccosh(x: Value) -> Value:
    moderate = np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1))
    return np.where(x < _HUGE, moderate, np.log(x) + _LN2)


def _arctan(x: Value) -> Value:
    if x.dtype == np.float32:
        return np.arctan2(x, 1)
    # What float32's answer lacks is the arc tangent of a number so small that it equals it.
    estimate = cast(np.arctan(cast(x, "float32")), x.dtype)
    sine, cosine, slope = np.sin(estimate), np.cos(estimate), np.where(abs(x) > 1e30, np.copysign(1e30, x), x)
    return np.where(abs(x) < 1e-8, x, estimate + (slope * cosine - sine) / (cosine + slope * sine))


def _arctan2(y: Value, x: Value) -> Value:
    slope = np.where(abs(y) == abs(x), np.sign(abs(y)), abs(y) / abs(x))  # 0 / 0 is 0 here, and inf / inf is 1
    angle = np.arctan(slope)
    return np.copysign(np.where(np.signbit(x), np.pi - angle, angle), y)


def _logaddexp(x: Value, y: Value) -> Value:
    return np.where(x == y, x + _LN2, np.maximum(x, y) + np.log1p(np.exp(-abs(x - y))))


def _cbrt(x: Value) -> Value:
    root = np.copysign(np.power(abs(x), 1 / 3), x)  # 1 / 3 is rounded, which a step of Newton's method mends
    return np.where((x == 0) | np.isinf(x), x, root + (x / (root * root) - root) / 3)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@cache
def _scaled_erfc_coefficients(degree: int) -> list[float]:
    """A polynomial for erfc(x) * exp(x * x) * (x + 2), in the variable (x - 2) / (x + 2)."""
    top = (_ERFC_VANISHES - 2) / (_ERFC_VANISHES + 2)
    nodes = (np.cos(np.linspace(0, np.pi, 8 * degree)) + 1) * (top + 1) / 2 - 1
    points = (2 * (1 + nodes) / (1 - nodes)).astype(np.float32).astype(float)  # rounded, so that x * x is exact
    values = [math.erfc(x) * math.exp(x * x) * (x + 2) for x in points]
    fit = Chebyshev.fit((points - 2) / (points + 2), values, degree)
    return list(map(float, fit.convert(kind=Polynomial).coef))


def _erfc(x: Value) -> Value:
    size = np.where(abs(x) > 2 * _ERFC_VANISHES, 2 * _ERFC_VANISHES, abs(x))
    coefficients = _scaled_erfc_coefficients(24 if x.dtype == np.float64 else 10)
    tail = _polynomial((size - 2) / (size + 2), coefficients) / (size + 2) * np.exp(-size * size)
    return np.where(x < 0, 2 - tail, tail)


def _erf(x: Value) -> Value:
    terms = 13 if x.dtype == np.float64 else 6
    taylor = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(terms)]
    return np.where(abs(x) < 0.5, x * _polynomial(x * x, taylor), 1 - wrap(apply("erfc", to_node(x))))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "exp": lambda x: np.where(np.isnan(x), x, bare("exp", x)),  # LiteRT's default kernel gives 0 for NaN
    "log": _log,
    **{name: partial(_undelegated, name) for name in ("sin", "cos")},
    "sqrt": _sqrt,
    "float_power": np.power,
    "exp2": lambda x: np.power(2, x),
    "expm1": _expm1,
    "log2": lambda x: _logarithm(2, x),
    "log10": lambda x: _logarithm(10, x),
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "logaddexp2": lambda x, y: np.logaddexp(x * _LN2, y * _LN2) / _LN2,
    "cbrt": _cbrt,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arcsin": lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "arctan": _arctan,
    "arctan2": _arctan2,
    "sinh": _sinh,
    "cosh": lambda x: _half_exp(abs(x)) + np.exp(-abs(x)) / 2,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda x: np.copysign(np.log1p(2 * abs(x) / (1 - abs(x))) / 2, x),
    "erf": _erf,
    "erfc": _erfc,
}
