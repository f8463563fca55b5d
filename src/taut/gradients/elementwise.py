"""Derivatives of elementwise operations, as NumPy code over lazy expressions.

A rule takes the result's gradient `g`, the result `y` and the operands. It gives each operand's gradient, or None for
zero. Rules use `y` wherever they can, so that a kernel computes a costly function once for a loss and its gradient.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from taut import graph
from taut.gradients import special
from taut.gradients.cotangent import Cotangent, unbroadcast
from taut.graph import Node
from taut.tensors import to_node, wrap

Value: TypeAlias = Any  # an Expr, which NumPy's annotations would take for an array


class Chosen(NamedTuple):
    """The gradient of an operand that counts only where `mask` holds."""

    value: Value
    mask: Value


def _extreme(g: Value, y: Value, a: Value, b: Value) -> tuple[Chosen, Chosen]:
    share = np.where(a == b, g * 0.5, g)
    return Chosen(share, a == y), Chosen(share, b == y)


def _divide(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    scaled = g / b
    return scaled, -scaled * y


def _power(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    # a ** 0 and 0 ** b are constant, but the formulas alone give 0 * inf for them.
    base = np.where(b == 0, np.where(np.isinf(1 / a), 1, a), a)
    return g * b * np.power(base, b - 1), g * y * np.log(np.where(y == 0, 1, np.where(a == 0, 1, a)))


def _cosine(side: Value, length: Value) -> Value:
    return np.where(np.isinf(side), np.sign(side), side / length)


def _hypot(g: Value, y: Value, a: Value, b: Value) -> tuple[Chosen, Chosen]:
    return Chosen(g * _cosine(a, y), y != 0), Chosen(g * _cosine(b, y), y != 0)


def _arctan2(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    length = np.hypot(a, b)
    return g * _cosine(b, length) / length, -g * _cosine(a, length) / length


def _logaddexp(exp: Callable[[Value], Value], g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    # exp(a - y) has only the digits that are left of y's last places, and its own derivative cancels.
    odds = exp(np.where(np.isinf(a) & (a == b), 0, b - a))
    return g / (1 + odds), g / (1 + 1 / odds)


def _tanh(g: Value, y: Value, x: Value) -> Value:
    # 1 - y * y has no digits left once y is near 1. Unlike abs, the choice of a side leaves no corner at zero.
    return g * (np.exp(np.where(x < 0, x, -x) * 2) * np.square(1 + np.where(x < 0, -y, y)))


def _sinc(g: Value, y: Value, x: Value) -> Value:
    # Near zero the two terms cancel, so the series takes over. It is complete to float64's precision there.
    turned, series = np.pi * x, 0.0
    for k in range(9, 0, -1):
        series = series * (turned * turned) + (-1) ** k * 2 * k / math.factorial(2 * k + 1)
    return g * np.where(abs(turned) < 1, np.pi * turned * series, (np.cos(turned) - y) / x)


def _gaussian(x: Value) -> Value:
    return 2 / math.sqrt(math.pi) * np.exp(-x * x)


_LN2, _LN10 = math.log(2), math.log(10)
_UNARY: dict[str, Callable[[Value, Value, Value], Value]] = {
    **dict.fromkeys(("astype", "positive", "conjugate", "watch_finite"), lambda g, y, x: g),
    **dict.fromkeys(("absolute", "fabs"), lambda g, y, x: g * np.sign(x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda g, y, x: g * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda g, y, x: g * (180 / math.pi)),
    "negative": lambda g, y, x: -g,
    "square": lambda g, y, x: g * 2 * x,
    "reciprocal": lambda g, y, x: -g * y * y,
    "sqrt": lambda g, y, x: g * 0.5 / y,
    "cbrt": lambda g, y, x: g / (3 * y * y),
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * _LN2 * y,
    "expm1": lambda g, y, x: g * np.exp(x),  # y + 1 has no digits left below x = -17
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / _LN2 / x,
    "log10": lambda g, y, x: g / _LN10 / x,
    "log1p": lambda g, y, x: g / (1 + x),
    "sin": lambda g, y, x: g * np.cos(x),
    "cos": lambda g, y, x: -g * np.sin(x),
    "tan": lambda g, y, x: g * (1 + y * y),
    "arcsin": lambda g, y, x: g / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda g, y, x: -g / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda g, y, x: g / (1 + x * x),
    "sinh": lambda g, y, x: g * np.cosh(x),
    "cosh": lambda g, y, x: g * np.sinh(x),
    "tanh": _tanh,
    "arcsinh": lambda g, y, x: g / np.hypot(x, 1),
    "arccosh": lambda g, y, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda g, y, x: g / ((1 - x) * (1 + x)),
    "sinc": _sinc,
    "erf": lambda g, y, x: g * _gaussian(x),
    "erfc": lambda g, y, x: -g * _gaussian(x),
}
_OTHERS: dict[str, Callable[..., tuple[Value, ...]]] = {
    **dict.fromkeys(("maximum", "minimum", "fmax", "fmin"), _extreme),
    **dict.fromkeys(("power", "float_power"), _power),
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": _divide,
    "remainder": lambda g, y, a, b: (g, -g * (a // b)),
    "fmod": lambda g, y, a, b: (g, -g * np.rint((a - y) / b)),
    "copysign": lambda g, y, a, b: (g * np.sign(a) * np.sign(y), None),
    "heaviside": lambda g, y, a, b: (None, Chosen(g, a == 0)),
    "hypot": _hypot,
    "arctan2": _arctan2,
    "ldexp": lambda g, y, a, b: (np.ldexp(g, b), None),
    "nextafter": lambda g, y, a, b: (g, None),
    "logaddexp": partial(_logaddexp, np.exp),
    "logaddexp2": partial(_logaddexp, np.exp2),
    "where": lambda g, y, condition, a, b: (None, Chosen(g, condition), Chosen(g, ~condition)),
}
RULES = _UNARY | _OTHERS | special.RULES
# Flat between their steps, so the gradient is zero.
STEPS = frozenset({"floor", "ceil", "trunc", "rint", "sign", "floor_divide", "cancelling_shift"})


def pull_back(node: Node, gradient: Cotangent) -> list[Cotangent | None]:
    operands = (wrap(graph.astype(x, dtype)) for x, dtype in zip(node.args, graph.operand_dtypes(node), strict=True))
    g = wrap(gradient.value)
    found = RULES[node.op.name](g, wrap(node), *operands)

    def of_operand(operand: Node, part: Value) -> Cotangent:
        if isinstance(part, Chosen):
            result = gradient._replace(value=to_node(part.value)).only(to_node(part.mask))
        else:
            result = gradient if part is g else Cotangent(to_node(part), gradient.mask)
        return unbroadcast(result, node.shape, operand)

    parts = found if isinstance(found, tuple) else (found,)
    return [None if part is None else of_operand(x, part) for x, part in zip(node.args, parts, strict=True)]
