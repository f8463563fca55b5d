"""Elementwise functions that are not ufuncs."""

import math
import operator
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, FLOAT64, DType
from taut.errors import DTypeError, SchemaError
from taut.functions.arithmetic import absolute, add, divide, equal, isnan, maximum, minimum, multiply, subtract
from taut.functions.creation import zeros_like
from taut.functions.operands import (
    Unsupported,
    arrays,
    check_cast,
    concrete,
    fixed,
    keep_weak,
    operand,
    stored_as,
    tensor,
)
from taut.functions.operations import composite
from taut.functions.views import real
from taut.graph import Node, Operand, apply
from taut.graph.complexes import IMAG, REAL
from taut.graph.leaves import CONSTANT

__all__ = [
    "allclose", "angle", "around", "array_equal", "clip", "fix", "imag", "isclose", "isneginf", "isposinf",
    "nan_to_num", "polyval", "round", "select", "sinc", "where",
]  # fmt: skip


def where(condition: Operand, x: Operand = None, y: Operand = None, /) -> Node:
    if x is None or y is None:
        raise Unsupported("np.where(condition) has a shape that depends on the data")
    return graph.where(operand(condition), operand(x), operand(y))


def select(condlist: Any, choicelist: Any, default: Operand = 0) -> Node:
    conditions, choices = list(arrays(condlist)), [operand(choice) for choice in (*choicelist, default)]
    if not conditions or len(conditions) != len(choices) - 1:
        raise SchemaError(f"error in select: {len(conditions)} conditions were given for {len(choices) - 1} choices")
    if any(condition.dtype != BOOL for condition in conditions):
        raise DTypeError("error in select: every condition must be boolean")
    dtype = graph.result_dtype(*choices, operation="select")
    result = graph.astype(tensor(choices.pop()), dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        check_cast("select", choice.dtype, dtype, "same_kind")
        result = graph.where(condition, graph.astype(tensor(choice), dtype), result)
    return result


def _clipped(x: Node, low: Node, high: Node) -> Node:
    return minimum(maximum(graph.astype(x, graph.result_dtype(x, low, high, operation="clip")), low), high)


CLIP = composite("clip", _clipped, np.clip)


def _bound(value: Operand, dtype: DType, upper: bool) -> Node | None:
    """A bound of `clip`, or None. A Python integer may lie past the dtype's range, on its own side."""
    bound = None if value is None else operand(value)
    if bound is None or not (bound.weak and bound.dtype.kind == "i" and dtype.kind in "iu"):
        return bound
    limit = np.iinfo(dtype).max if upper else np.iinfo(dtype).min
    if bound.op is CONSTANT:
        return None if (operator.ge if upper else operator.le)(bound.attrs["value"], limit) else bound
    return graph.weaken((minimum if upper else maximum)(bound, limit)) if abs(limit) < 2**62 else bound


def _bounded(x: Node, bound: int, upper: bool) -> Node:
    return apply("positive", x) if _bound(bound, x.dtype, upper) is None else (minimum if upper else maximum)(x, bound)


# A bound that the dtype keeps by itself. It stays in the graph for `taut eval`, which widens the operand afterwards.
BOUNDED = composite("bounded", _bounded, lambda x, bound, upper: np.clip(x, **{"max" if upper else "min": bound}))


def clip(a: Operand, a_min: Operand = ..., a_max: Operand = ..., *, min: Operand = None, max: Operand = None) -> Node:
    if a_min is not ... or a_max is not ...:
        if a_min is ... or a_max is ... or min is not None or max is not None:
            raise Unsupported("clip takes both of a_min and a_max, or else min and max")
        min, max = a_min, a_max
    x = tensor(a)
    low, high = _bound(min, x.dtype, upper=False), _bound(max, x.dtype, upper=True)
    for given, kept, upper in (min, low, False), (max, high, True):
        if given is not None and kept is None:
            x = BOUNDED(x, bound=int(operand(given).attrs["value"]), upper=upper)
    if low is None:
        return apply("positive", x) if high is None else minimum(x, high)
    return maximum(x, low) if high is None else CLIP(x, low, high)


def _rounded(x: Node, decimals: int = 0) -> Node:
    if not decimals:
        return apply("rint", x)
    scale = math.prod([10.0] * abs(decimals))  # NumPy multiplies too, which rounds differently from 10.0 ** n
    there, back = (multiply, divide) if decimals > 0 else (divide, multiply)
    return graph.astype(back(apply("rint", there(x, scale)), scale), x.dtype)


ROUND = composite("round", _rounded, np.round)


def round(a: Operand, decimals: int = 0) -> Node:
    x, places = tensor(a), operator.index(decimals)
    if x.dtype.kind in "iu" and places >= 0:
        return x
    if places and (x.dtype == BOOL or abs(places) > 400):
        raise Unsupported(f"{x.describe()} is rounded to {places} decimals")
    return ROUND(x, decimals=places) if places else ROUND(x)


around = round


def fix(x: Operand) -> Node:
    return apply("trunc", tensor(x))


def _infinite(x: Operand, negative: bool) -> Node:
    node = tensor(x)
    if node.dtype.kind == "c":
        raise DTypeError(f"error in {'isneginf' if negative else 'isposinf'}: {node.describe()} has no sign")
    return equal(node, -math.inf if negative else math.inf)


def isposinf(x: Operand) -> Node:
    return _infinite(x, negative=False)


def isneginf(x: Operand) -> Node:
    return _infinite(x, negative=True)


def isclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Node:
    x, y, relative, least = map(operand, (a, b, rtol, atol))
    if y.dtype.kind in "biu":
        y = graph.weaken(graph.astype(y, FLOAT64)) if y.weak else graph.astype(y, FLOAT64)
    tolerance = keep_weak(add, least, keep_weak(multiply, relative, keep_weak(absolute, y)))
    near = apply("less_equal", absolute(subtract(x, y)), tolerance)
    close = apply("logical_or", apply("logical_and", near, apply("isfinite", y)), equal(x, y))
    return _or_both_nan(close, x, y, equal_nan)


def _or_both_nan(same: Node, x: Node, y: Node, equal_nan: bool) -> Node:
    if not concrete(equal_nan, "equal_nan"):
        return same
    return apply("logical_or", same, apply("logical_and", isnan(x), isnan(y)))


def allclose(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Node:
    return graph.reduce("all", isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> Node:
    x, y = tensor(a1), tensor(a2)
    pairs = [(a, b) for a, b in zip(x.shape, y.shape, strict=False) if a != b]
    if x.ndim != y.ndim or any(fixed(a, "array_equal") != fixed(b, "array_equal") for a, b in pairs):
        return graph.constant(False)
    return graph.reduce("all", _or_both_nan(equal(x, y), x, y, equal_nan))


def _replaced(x: Node, nan: Node, posinf: Node, neginf: Node) -> Node:
    bounded = graph.where(isposinf(x), posinf, graph.where(isneginf(x), neginf, x))
    return graph.where(isnan(x), nan, bounded)


def _nan_to_num(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    return np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)


NAN_TO_NUM = composite("nan_to_num", _replaced, _nan_to_num)


def nan_to_num(
    x: Operand, copy: bool = True, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None
) -> Node:
    node = tensor(x)
    if copy is not True or node.dtype.kind not in "biuf":
        raise Unsupported("nan_to_num works in place, or not on real numbers")
    if node.dtype.kind != "f":
        return node
    largest = np.finfo(node.dtype).max
    values = (nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)
    return NAN_TO_NUM(node, *(stored_as(value, node.dtype) for value in values))


def _sinc(x: Node) -> Node:
    turned = multiply(math.pi, x)
    safe = graph.where(equal(turned, 0), np.finfo(turned.dtype).eps if turned.dtype.kind == "f" else 1e-20, turned)
    return divide(apply("sin", safe), safe)


SINC = composite("sinc", _sinc, np.sinc)


def sinc(x: Operand) -> Node:
    return SINC(tensor(x))


def polyval(p: Operand, x: Operand) -> Node:
    node, coefficients = tensor(x), tensor(p)
    if not coefficients.ndim:
        raise DTypeError("error in polyval: the coefficients must be a sequence")
    if coefficients.shape[0] == 0 and not node.ndim:
        raise Unsupported("polyval has no coefficients")  # and then NumPy gives an array, not a scalar
    result = zeros_like(node)
    for coefficient in arrays(coefficients):
        result = add(multiply(result, node), coefficient)
    return result


def real_part(x: Node) -> Node:
    return REAL(x) if x.dtype.kind == "c" else x


def imaginary_part(x: Node) -> Node:
    return IMAG(x) if x.dtype.kind == "c" else zeros_like(x)


def imag(val: Operand) -> Node:
    return zeros_like(real(val))


def angle(z: Operand, deg: bool = False) -> Node:
    x = tensor(z)
    radians = apply("arctan2", IMAG(x) if x.dtype.kind == "c" else 0, real_part(x))
    return multiply(radians, 180 / math.pi) if concrete(deg, "deg") else radians
