"""SciPy's special ufuncs as composites. Their operands already have the result's dtype.

Each method is written as a choice between formulas, and a kernel skips those that no lane of a vector needs.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, DType
from taut.functions import rationals
from taut.functions.operations import expand_in_kernels
from taut.graph import Node, Operation, Shape
from taut.graph.algebra import Real, Wrapped, like, multiply_add, on_nodes, polynomial, split_significand, where
from taut.graph.sizes import broadcast_shapes

LOG_ROOT_TWO_PI = 0.9189385332046728
_ASYMPTOTIC = 8  # where the fits of the gamma function end, and those of Stirling's series begin
# The square root of 1/2 as a sum. The first part is so short that its product with half a float is exact.
_ROOT_HALF = 0.70703125, 7.55311865475244e-05


def _rational(x: Real, fit: Sequence[Sequence[float]]) -> Real:
    return polynomial(x, fit[0]) / polynomial(x, fit[1])


def _is_pole(x: Real) -> Real:
    return (x <= 0) & (np.rint(x) == x)


def _stirling_rest(x: Real) -> Real:
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, rationals.STIRLING)


def _gammaln(x: Real) -> Real:
    size = abs(x)
    small, log = size < 0.5, np.log(size)
    zeros = where(small, x * (x - 1), (size - 1) * (size - 2))
    fit = zeros * _rational(where(small, x + 1, size), rationals.GAMMALN)
    far = multiply_add(size - 0.5, log - 1, _stirling_rest(size) + (LOG_ROOT_TWO_PI - 0.5))
    direct = where(size < _ASYMPTOTIC, where(small, fit - log, fit + 0), far)  # adding 0 makes gammaln(1) +0.0
    reflected = -np.log(abs(x * np.sin(math.pi * (x - np.rint(x)))) / math.pi) - direct
    return where(x <= -0.5, where(_is_pole(x), where(np.isinf(x), x, math.inf), reflected), direct)


def _digamma(x: Real) -> Real:
    y, (root, root_rest) = where(x < 0, 1 - x, x), rationals.DIGAMMA_ROOT
    near = (y - root - root_rest) * polynomial(y, rationals.DIGAMMA[0]) / (y * polynomial(y, rationals.DIGAMMA[1]))
    inverse = 1 / y
    far = np.log(y) - inverse * multiply_add(inverse, polynomial(inverse * inverse, rationals.DIGAMMA_FAR), 0.5)
    direct = where(y < _ASYMPTOTIC, near, far)
    return where(x < 0, where(_is_pole(x), math.nan, direct - math.pi / np.tan(math.pi * (x - np.rint(x)))), direct)


def _betaln(a: Real, b: Real) -> Real:
    """For a large operand, the leading terms of Stirling's formula cancel on paper instead of in floats."""
    least, most = where(a < b, a, b), where(a < b, b, a)
    # A pole of the numerator may meet one of the denominator, and then the limit is another beta function.
    meet = _is_pole(least) & (least >= -(2.0**31)) & (most > 0) & _is_pole(least + most) & (np.rint(most) == most)
    least = where(meet, 1 - least - most, least)
    p, q = where(least < most, least, most), where(least < most, most, least)
    total, of_p, growth = p + q, _gammaln(p), np.log1p(p / q)
    rest = _stirling_rest(q) - _stirling_rest(total)
    both = LOG_ROOT_TWO_PI + _stirling_rest(p) + rest - np.log(q) * 0.5 - (p - 0.5) * np.log1p(q / p) - q * growth
    one = of_p - p * np.log(total) + where(np.isinf(q), 0, p - (q - 0.5) * growth + rest)
    large = where((p < _ASYMPTOTIC) | np.isinf(q), one, both)
    result = where((q < _ASYMPTOTIC) | (total < _ASYMPTOTIC), of_p + (_gammaln(q) - _gammaln(total)), large)
    return where((_is_pole(a) | _is_pole(b)) & ~meet, math.inf, result)


def _ndtr(x: Real) -> Real:
    """In the tail, erfc would magnify the rounding of its argument by x², so that rounding is put back."""
    (high, low), (first, second) = split_significand(x), _ROOT_HALF
    t = x * -math.sqrt(0.5)
    lost = multiply_add(x, second, multiply_add(low, first, multiply_add(high, first, t)))
    half = Wrapped(graph.apply("erfc", t.node)) * 0.5
    return where((t > 0) & (t < 30), multiply_add(half, (t + t) * lost, half), half)


def _log_ndtr(x: Real) -> Real:
    tail, inverse = _ndtr(-abs(x)), 1 / (x * x)
    series = inverse * polynomial(inverse, [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(1, 8)])
    far = -0.5 * x * x - (np.log(-x) + LOG_ROOT_TWO_PI - np.log1p(series))
    return where(x > 0, np.log1p(-tail), where(x < (-30 if x.dtype == FLOAT64 else -12), far, np.log(tail)))


def _ndtri(p: Real) -> Real:
    q, tail = p - 0.5, where(p < 0.5, p, 1 - p)
    near = q * _rational(multiply_add(q, -q, 0.1875), rationals.NDTRI)
    far = where(tail == 0, math.inf, _rational(np.sqrt(-np.log(tail)) - 1.5, rationals.NDTRI_FAR))
    return where(abs(q) < 0.425, near, np.copysign(far, q))


def _logit(p: Real) -> Real:
    """Near 1/2 the odds are near 1, so their distance from it is what is computed."""
    small = p < 0.25
    ratio = where(small, p, p + p - 1) / (1 - p)
    return where(small, np.log(ratio), np.log1p(ratio))


def _times_logarithm(logarithm: np.ufunc, x: Real, y: Real) -> Real:
    return where((x == 0) & ~np.isnan(y), like(x, 0), x * logarithm(y))


def _in_float64(definition: Callable[..., Node], *operands: Node) -> Node:
    return graph.astype(definition(*(graph.astype(x, FLOAT64) for x in operands)), operands[0].dtype)


def _infer(name: str, *operands: Node) -> tuple[Shape, DType]:
    return broadcast_shapes(name, *[x.shape for x in operands]), operands[0].dtype


def _in_scipy(name: str, *operands: Any) -> Any:
    return getattr(import_module("scipy.special"), name)(*operands)


def _operation(name: str, formula: Callable[..., Real], *, widens: bool = False) -> Operation:
    definition = partial(_in_float64, on_nodes(formula)) if widens else on_nodes(formula)
    expand = partial(expand_in_kernels, definition)
    return Operation(name, partial(_infer, name), partial(_in_scipy, name), expand, elementwise=True)


SPECIAL = {
    operation.name: operation
    for operation in (
        _operation("gammaln", _gammaln, widens=True),
        _operation("digamma", _digamma, widens=True),
        _operation("betaln", _betaln, widens=True),
        _operation("ndtri", _ndtri, widens=True),
        _operation("ndtr", _ndtr),
        _operation("log_ndtr", _log_ndtr),
        _operation("logit", _logit),
        _operation("xlogy", partial(_times_logarithm, np.log)),
        _operation("xlog1py", partial(_times_logarithm, np.log1p)),
    )
}
