"""Derivatives of SciPy's special functions. That of digamma is the derivative of its own formulas."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from taut.functions.special import LOG_ROOT_TWO_PI, SPECIAL
from taut.tensors import to_node, wrap

Value: TypeAlias = Any  # an Expr


def _digamma(x: Value) -> Value:
    return wrap(SPECIAL["digamma"](to_node(x)))


def _digamma_rise(a: Value, b: Value) -> Value:
    """digamma(a + b) - digamma(a), term by term, since the two cancel where b is much less than a."""
    steps = sum(b / (a + k + b) / (a + k) for k in range(10))
    near, far = 1 / (a + 10), 1 / (a + 10 + b)
    series = slope = 0.0  # of the asymptotic series in the squares: its value at one, and its secant to the other
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = series * (near * near) + coefficient
        slope = slope * (far * far) + series
    rise = steps + np.log1p(b * near) + b * far * near * (0.5 + (near + far) * slope)
    return np.where((a > 0) & (b > 0), rise, _digamma(a + b) - _digamma(a))


def _betaln(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    return -g * _digamma_rise(a, b), -g * _digamma_rise(b, a)


def _log_ndtr(g: Value, y: Value, x: Value) -> Value:
    # Far to the left the exponent is a small difference of large numbers, so Laplace's continued fraction takes over.
    fraction = -x
    for k in range(24, 0, -1):
        fraction = k / fraction - x
    return g * np.where(x < -6, fraction, np.exp(x * x * -0.5 - LOG_ROOT_TWO_PI - y))


def _over(x: Value, y: Value) -> Value:
    """`x / y`, but 0 where both are zero, since `0 * log(y)` is constant."""
    return x / np.where((x == 0) & (y == 0), 1, y)


RULES: dict[str, Callable[..., Any]] = {
    "gammaln": lambda g, y, x: g * _digamma(x),
    "betaln": _betaln,
    "ndtr": lambda g, y, x: g * np.exp(x * x * -0.5) / math.sqrt(math.tau),
    "log_ndtr": _log_ndtr,
    "ndtri": lambda g, y, p: g * np.exp(y * y * 0.5) * math.sqrt(math.tau),
    "logit": lambda g, y, p: g / (p * (1 - p)),
    "xlogy": lambda g, y, a, b: (g * np.log(b), g * _over(a, b)),
    "xlog1py": lambda g, y, a, b: (g * np.log1p(b), g * _over(a, 1 + b)),
}
