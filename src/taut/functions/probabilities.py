"""SciPy's functions on log-probabilities, with its dtypes and its edge cases."""

import math
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import fits_kernels
from taut.functions.operands import Unsupported, concrete, operand, stretched, tensor
from taut.functions.operations import composite
from taut.functions.views import atleast_1d, squeeze
from taut.graph import Node, Operand
from taut.graph.algebra import Real, Wrapped, where
from taut.graph.sizes import broadcast_shapes

# The identity. It marks a shift that cancels from the result, so that no gradient need pass through it.
_SHIFT = composite("cancelling_shift", lambda x: x, lambda x: x)


def real_operand(name: str, x: Node) -> Node:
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
    given = [real_operand("logsumexp", operand(x)) for x in (a, b) if x is not None]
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
    values: Real = Wrapped(real_operand("softmax", tensor(x)))
    scaled = np.exp(values - Wrapped(_SHIFT(_along("max", values, axis).node)))
    return (scaled / _along("sum", scaled, axis)).node  # type: ignore[no-any-return]


def log_softmax(x: Operand, axis: Any = None) -> Node:
    values: Real = Wrapped(real_operand("log_softmax", tensor(x)))
    shifted = values - _finite_shift(_along("max", values, axis))
    return (shifted - np.log(_along("sum", np.exp(shifted), axis))).node  # type: ignore[no-any-return]
