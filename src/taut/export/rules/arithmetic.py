"""Comparisons, signs, extremes and division, with NumPy's results for NaN, infinity and signed zero."""

import numpy as np

from taut.export.rules.values import Rule, Value, bare, cast, refused_if
from taut.graph import Node
from taut.graph.leaves import DATA
from taut.tensors import to_node


def _extreme(name: str, x: Value, y: Value) -> Value:
    return np.where(np.isnan(x) | np.isnan(y), np.nan, bare(name, x, y))


def _extreme_number(name: str, x: Value, y: Value) -> Value:
    return np.where(np.isnan(x), y, np.where(np.isnan(y), x, bare(name, x, y)))


def _copysign(x: Value, y: Value) -> Value:
    return abs(x) * np.where(np.signbit(y), x.dtype.type(-1), 1)


def _differ_in_sign(remainder: Value, divisor: Value) -> Value:
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))


def _remainder(x: Value, y: Value) -> Value:
    rest = np.fmod(x, y)
    return np.copysign(np.where(_differ_in_sign(rest, y), rest + y, rest), y)


def _floor_divide(x: Value, y: Value) -> Value:
    # floor(x / y) is one too high where the quotient rounds up to a whole number, as 1 / 0.1 does.
    rest = np.fmod(x, y)
    whole = (x - rest) / y
    whole = np.where(_differ_in_sign(rest, y), whole - 1, whole)
    floor = np.floor(whole)
    nearest = np.where(whole - floor > 0.5, floor + 1, floor)
    return np.where(y == 0, x / y, np.copysign(nearest, x / y))


def _hypot(x: Value, y: Value) -> Value:
    large, small = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    scaled = large * np.sqrt(1 + np.square(small / np.where(large == 0, 1, large)))
    return np.where(np.isinf(x) | np.isinf(y), np.inf, scaled)


def _ldexp(x: Value, exponent: Value) -> Value:
    # The power of two may be out of range where the product is not, so it is applied in thirds.
    limit = 3 * (np.finfo(x.dtype).maxexp - 2)
    whole = cast(np.minimum(np.maximum(exponent, -limit), limit), x.dtype)
    third = np.rint(whole / 3)
    return x * np.exp2(third) * np.exp2(third) * np.exp2(whole - 2 * third)


def _may_hold_negative_zero(x: Node) -> bool:
    return x.op is not DATA or bool((np.signbit(x.attrs["array"]) & (x.attrs["array"] == 0)).any())


def _where(condition: Value, x: Value, y: Value) -> Value:
    """ONNX Runtime's Where turns a -0.0 of its first choice into 0.0."""
    if not _may_hold_negative_zero(to_node(x)):
        return bare("where", condition, x, y)
    # A logical not would be optimised away, by swapping the choices back.
    one, otherwise = x.dtype.type(1), np.equal(condition, False)
    if not _may_hold_negative_zero(to_node(y)):
        return bare("where", otherwise, y, x)
    return bare("where", condition, one, y) * bare("where", otherwise, one, x)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("positive", "conjugate", "watch_finite"), lambda x: x),
    "square": lambda x: x * x,
    "total_weight": lambda x: refused_if(x == 0, x),
    "greater": lambda x, y: y < x,
    "greater_equal": lambda x, y: y <= x,
}
FLOAT_RULES: dict[str, Rule] = {
    "not_equal": lambda x, y: ~(x == y),
    "less_equal": lambda x, y: (x < y) | (x == y),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "negative": lambda x: x * -1,
    "fabs": abs,
    "reciprocal": lambda x: 1 / x,
    "trunc": lambda x: np.copysign(np.floor(abs(x)), x),
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, abs(x))),
    "signbit": lambda x: (x < 0) | (1 / x < 0),
    "copysign": _copysign,
    "maximum": lambda x, y: _extreme("maximum", x, y),
    "minimum": lambda x, y: _extreme("minimum", x, y),
    "fmax": lambda x, y: _extreme_number("maximum", x, y),
    "fmin": lambda x, y: _extreme_number("minimum", x, y),
    "fmod": lambda x, y: np.copysign(bare("remainder", abs(x), abs(y)), x),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "hypot": _hypot,
    "ldexp": _ldexp,
    "where": _where,
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.where(x < 0, 0, np.sign(x))),
}
