"""SciPy's functions on log-probabilities and its normal distribution, with its dtypes and its edge cases."""

import math
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, fits_kernels
from taut.functions.operands import Unsupported, concrete, operand, stretched, tensor
from taut.functions.operations import composite
from taut.functions.special import LOG_ROOT_TWO_PI, SPECIAL
from taut.functions.views import atleast_1d, squeeze
from taut.graph import Node, Operand
from taut.graph.algebra import Real, Wrapped, where
from taut.graph.sizes import broadcast_shapes

# The identity. It marks a shift that cancels from the result, so that no gradient need pass through it.
_SHIFT = composite("cancelling_shift", lambda x: x, lambda x: x)


def _real(name: str, x: Node) -> Node:
    if not fits_kernels(x.dtype) or x.dtype.kind == "V" or 0 in x.shape:
        raise Unsupported(f"{name} has no definition for {x.describe()}")
    return x


def _along(name: str, x: Real, axis: Any) -> Real:
    return Wrapped(graph.reduce(name, x.node, concrete(axis, "axis"), keepdims=True))


def _finite_shift(top: Real) -> Real:
    return Wrapped(_SHIFT(where(np.isfinite(top), top, 0).node))


def _ones_where(condition: Real, x: Real) -> Real:
    return Wrapped(graph.astype(condition.node, x.dtype))


def _log_of_sum(a: Real, axis: Any) -> tuple[Real, Real]:
    """The largest terms are 1 after the shift. They stay out of the sum, whose small terms they would swamp."""
    top = _along("max", a, axis)
    shift, largest = _finite_shift(top), _ones_where(a == top, a)
    excess = _along("sum", np.exp(a - shift) - largest, axis) + (_along("sum", largest, axis) - 1)
    return np.log1p(excess) + shift, np.sign(excess + 1)


def _log_of_weighted_sum(a: Real, b: Real, axis: Any) -> tuple[Real, Real]:
    """A term of weight zero adds nothing, whatever its exponent. A result that is not finite is the plain formula's."""
    top = _along("max", where(b == 0, -math.inf, a), axis)
    shift, largest = _finite_shift(top), _ones_where(a == top, a)
    scaled = np.exp(a - shift)
    rest = _along("sum", b * where((b == 0) & ~np.isfinite(scaled), 0, scaled - largest), axis)
    main = _along("sum", b * largest, axis)
    result = where(abs(rest) < abs(main), np.log1p(rest / main) + np.log(abs(main)), np.log(abs(main + rest))) + shift
    plain, is_good = _along("sum", b * np.exp(a), axis), np.isfinite(result) & np.isfinite(top)
    return where(is_good, result, np.log(abs(plain))), np.sign(where(is_good, main + rest, plain))


def logsumexp(
    a: Operand, axis: Any = None, b: Operand = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    given = [_real("logsumexp", operand(x)) for x in (a, b) if x is not None]
    dtype = graph.result_dtype(*given, graph.constant(1.0), operation="logsumexp")
    shape = broadcast_shapes("logsumexp", *[x.shape for x in given])
    values, *weights = (Wrapped(atleast_1d(stretched(graph.astype(x, dtype), shape))) for x in given)
    result, sign = _log_of_weighted_sum(values, *weights, axis) if weights else _log_of_sum(values, axis)  # type: ignore[call-arg]
    if concrete(return_sign, "return_sign"):
        results = [result.node, sign.node]
    else:
        results = [(where(sign < 0, math.nan, result) if weights else result).node]
    if not concrete(keepdims, "keepdims"):
        results = [squeeze(x, concrete(axis, "axis")) for x in results]
    return tuple(results) if len(results) > 1 else results[0]


def softmax(x: Operand, axis: Any = None) -> Node:
    values: Real = Wrapped(_real("softmax", tensor(x)))
    scaled = np.exp(values - Wrapped(_SHIFT(_along("max", values, axis).node)))
    return (scaled / _along("sum", scaled, axis)).node  # type: ignore[no-any-return]


def log_softmax(x: Operand, axis: Any = None) -> Node:
    values: Real = Wrapped(_real("log_softmax", tensor(x)))
    shifted = values - _finite_shift(_along("max", values, axis))
    return (shifted - np.log(_along("sum", np.exp(shifted), axis))).node  # type: ignore[no-any-return]


def _normal(formula: Callable[[Real, Real], Real], x: Operand, loc: Operand = 0, scale: Operand = 1) -> Node:
    """SciPy makes arrays of all three, so a Python number widens float32 here."""
    point, centre, width = (Wrapped(_real("norm", tensor(value))) for value in (x, loc, scale))
    standard = Wrapped(graph.astype(((point - centre) / width).node, FLOAT64))
    return where(width > 0, formula(standard, width), math.nan).node  # type: ignore[no-any-return]


_FUNCTIONS = {function.__name__: function for function in (logsumexp, softmax, log_softmax)}
_NORMAL = {
    "pdf": partial(_normal, lambda z, scale: np.exp(z * z * -0.5) / math.sqrt(math.tau) / scale),
    "logpdf": partial(_normal, lambda z, scale: z * z * -0.5 - LOG_ROOT_TWO_PI - np.log(scale)),
    "cdf": partial(_normal, lambda z, _: Wrapped(SPECIAL["ndtr"](z.node))),
    "sf": partial(_normal, lambda z, _: Wrapped(SPECIAL["ndtr"]((-z).node))),
}


def from_scipy(module: str, name: str) -> Any:
    """What a module of SciPy has under this name, or None if the program has not imported it."""
    loaded = sys.modules.get(f"scipy.{module}")
    return None if loaded is None else vars(loaded).get(name)


def find_definition(function: Any) -> Callable[..., Any] | None:
    """It compares identities, and so runs none of the user's code."""
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain) is not FunctionType or not plain.__globals__.get("__name__", "").startswith("scipy."):
        return None
    name = plain.__name__
    if plain is function:
        return _FUNCTIONS.get(name) if from_scipy("special", name) is function else None
    return _NORMAL.get(name) if function.__self__ is from_scipy("stats", "norm") else None
