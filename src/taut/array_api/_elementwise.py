"""The standard's elementwise functions, and some that users expect beside them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from taut import graph
from taut.array_api._adapt import ArrayLike, defined, lazy, named_after
from taut.functions import pointwise, ufuncs
from taut.tensors import Expr, to_node

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "cbrt", "ceil", "clip", "conj",
    "copysign", "cos", "cosh", "deg2rad", "divide", "equal", "erf", "erfc", "exp", "exp2", "expm1", "floor",
    "floor_divide", "fmax", "fmin", "greater", "greater_equal", "hypot", "imag", "isclose", "isfinite", "isinf",
    "isnan", "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "maximum", "minimum", "multiply", "nan_to_num", "negative", "nextafter", "not_equal",
    "positive", "pow", "rad2deg", "real", "reciprocal", "remainder", "rint", "round", "sigmoid", "sign", "signbit",
    "sin", "sinc", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip


def _unary(ufunc: np.ufunc) -> Callable[[ArrayLike], Expr]:
    @named_after(ufunc)
    def function(x: ArrayLike, /) -> Expr:
        return lazy(ufunc, x)

    return function


def _binary(ufunc: np.ufunc) -> Callable[[ArrayLike, ArrayLike], Expr]:
    @named_after(ufunc)
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Expr:
        return lazy(ufunc, x1, x2)

    return function


abs = _unary(np.abs)
acos = _unary(np.acos)
acosh = _unary(np.acosh)
asin = _unary(np.asin)
asinh = _unary(np.asinh)
atan = _unary(np.atan)
atanh = _unary(np.atanh)
bitwise_invert = _unary(np.bitwise_invert)
cbrt = _unary(np.cbrt)
ceil = _unary(np.ceil)
conj = _unary(np.conj)
cos = _unary(np.cos)
cosh = _unary(np.cosh)
deg2rad = _unary(np.deg2rad)
exp = _unary(np.exp)
exp2 = _unary(np.exp2)
expm1 = _unary(np.expm1)
floor = _unary(np.floor)
isfinite = _unary(np.isfinite)
isinf = _unary(np.isinf)
isnan = _unary(np.isnan)
log = _unary(np.log)
log10 = _unary(np.log10)
log1p = _unary(np.log1p)
log2 = _unary(np.log2)
logical_not = _unary(np.logical_not)
negative = _unary(np.negative)
positive = _unary(np.positive)
rad2deg = _unary(np.rad2deg)
reciprocal = _unary(np.reciprocal)
rint = _unary(np.rint)
sign = _unary(np.sign)
signbit = _unary(np.signbit)
sin = _unary(np.sin)
sinh = _unary(np.sinh)
sqrt = _unary(np.sqrt)
square = _unary(np.square)
tan = _unary(np.tan)
tanh = _unary(np.tanh)
trunc = _unary(np.trunc)

add = _binary(np.add)
atan2 = _binary(np.atan2)
bitwise_and = _binary(np.bitwise_and)
bitwise_left_shift = _binary(np.bitwise_left_shift)
bitwise_or = _binary(np.bitwise_or)
bitwise_right_shift = _binary(np.bitwise_right_shift)
bitwise_xor = _binary(np.bitwise_xor)
copysign = _binary(np.copysign)
divide = _binary(np.divide)
equal = _binary(np.equal)
floor_divide = _binary(np.floor_divide)
fmax = _binary(np.fmax)
fmin = _binary(np.fmin)
greater = _binary(np.greater)
greater_equal = _binary(np.greater_equal)
hypot = _binary(np.hypot)
less = _binary(np.less)
less_equal = _binary(np.less_equal)
logaddexp = _binary(np.logaddexp)
logical_and = _binary(np.logical_and)
logical_or = _binary(np.logical_or)
logical_xor = _binary(np.logical_xor)
maximum = _binary(np.maximum)
minimum = _binary(np.minimum)
multiply = _binary(np.multiply)
nextafter = _binary(np.nextafter)
not_equal = _binary(np.not_equal)
pow = _binary(np.pow)
remainder = _binary(np.remainder)
subtract = _binary(np.subtract)


def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Expr:
    return lazy(np.where, condition, x1, x2)


def clip(x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None) -> Expr:
    """Unlike in NumPy, bounds of a wider dtype of the same kind do not widen the result."""
    node = to_node(x)
    result = lazy(np.clip, node, min, max)
    same_kind = {result.dtype.kind, node.dtype.kind} in ({"i"}, {"u"}, {"i", "u"}, {"f"})
    return result.astype(node.dtype) if same_kind and not node.weak else result


def round(x: ArrayLike, /, decimals: int = 0) -> Expr:
    return lazy(np.round, x, decimals)


def real(x: ArrayLike, /) -> Expr:
    return defined(pointwise.real_part, x)


def imag(x: ArrayLike, /) -> Expr:
    return defined(pointwise.imaginary_part, x)


def erf(x: ArrayLike, /) -> Expr:
    return defined(partial(graph.apply, "erf"), x)


def erfc(x: ArrayLike, /) -> Expr:
    return defined(partial(graph.apply, "erfc"), x)


def sigmoid(x: ArrayLike, /) -> Expr:
    return defined(ufuncs.expit, x)


def sinc(x: ArrayLike, /) -> Expr:
    return lazy(np.sinc, x)


def isclose(a: ArrayLike, b: ArrayLike, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Expr:
    return lazy(np.isclose, a, b, rtol, atol, equal_nan)


def nan_to_num(x: ArrayLike, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Expr:
    return lazy(np.nan_to_num, x, nan=nan, posinf=posinf, neginf=neginf)
