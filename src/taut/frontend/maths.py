"""The `math` and `cmath` modules and Python's numeric builtins, on scalars."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import FLOAT64
from taut.frontend import containers, routines
from taut.frontend.flow import Flow
from taut.frontend.forms import scalar
from taut.frontend.numbers import complex_parts, finite, joined, operate, real, whole
from taut.frontend.values import Scalar, type_of
from taut.functions import Unsupported
from taut.graph import Node
from taut.ir.scalars import LIBM, libm

_NEVER_RAISE = ("tanh", "atan", "atan2", "erf", "erfc", "asinh", "cbrt")


def _c(b: Flow, name: str, *operands: Node) -> Node:
    return b.node(libm(name), operands, FLOAT64)


def _libm(name: str, b: Flow, *values: Any) -> Any:
    if name == "log" and len(values) == 2:
        return operate(b, "truediv", *(_libm(name, b, value) for value in values))
    if len(values) != 1 + (name in ("pow", "atan2")):
        raise Unsupported("it raises TypeError")
    result = _c(b, name, *(real(b, value) for value in values))
    return scalar(float, result if name in _NEVER_RAISE else finite(b, result))


def _sqrt(b: Flow, x: Any) -> Any:
    node = real(b, x)
    b.check(b.apply("logical_not", b.apply("less", node, 0.0)))
    return scalar(float, b.apply("sqrt", node))


def _hypot(b: Flow, x: Any, y: Any) -> Any:
    result = _c(b, "norm", real(b, x), real(b, y))
    is_zero = b.apply("logical_and", *(b.apply("equal", real(b, v), 0.0) for v in (x, y)))
    is_usual = b.apply("logical_and", b.apply("greater", result, 1e-130), b.apply("less", result, 1e130))
    b.check(b.apply("logical_or", is_usual, is_zero))
    return scalar(float, result)


def _ufunc(name: str, kind: type, b: Flow, *values: Any) -> Any:
    return scalar(kind, b.apply(name, *(real(b, value) for value in values)))


def _fmod(b: Flow, x: Any, y: Any) -> Any:
    return scalar(float, finite(b, b.apply("fmod", real(b, x), real(b, y))))


def _round(b: Flow, x: Any, digits: Any = None) -> Any:
    if type_of(x) is np.bool_:
        raise Unsupported("it raises TypeError")
    if type(digits) is int and type_of(x) in (np.float64, np.float32):
        define = routines.of_numpy(np.round).define
        assert define is not None
        return scalar(type_of(x), b.lower(("round", digits), lambda value: define(value, digits), [x.node]))
    if digits is not None:
        return containers.evaluated(b, round, (x, digits))
    return whole(b, x, "rint")


def _complex(b: Flow, x: Any = 0.0, y: Any = None) -> Any:
    return joined(b, *complex_parts(b, x)) if y is None else joined(b, real(b, x), real(b, y))


def _rect(b: Flow, length: Any, angle: Any) -> Any:
    radius, turn = finite(b, real(b, length)), finite(b, real(b, angle))
    return joined(b, *(b.apply("multiply", radius, _c(b, name, turn)) for name in ("cos", "sin")))


def _complex_exp(b: Flow, z: Any) -> Any:
    x, y = complex_parts(b, z)
    b.check(b.apply("less", b.apply("absolute", x), 700.0))
    return _rect(b, Scalar(float, _c(b, "exp", x)), scalar(float, y))


def _phase(b: Flow, z: Any) -> Any:
    x, y = complex_parts(b, z)
    return scalar(float, finite(b, _c(b, "atan2", y, x)))


def _complex_sqrt(b: Flow, z: Any) -> Any:
    x, y = complex_parts(b, z)
    wide, tall = b.apply("divide", b.apply("absolute", x), 8.0), b.apply("absolute", y)
    b.check(b.apply("greater", b.apply("add", wide, tall), 1e-300))
    large = finite(
        b,
        b.apply(
            "multiply", 2.0, b.apply("sqrt", b.apply("add", wide, _c(b, "hypot", wide, b.apply("divide", tall, 8.0))))
        ),
    )
    small, is_right = b.apply("divide", tall, b.apply("multiply", 2.0, large)), b.apply("greater_equal", x, 0.0)
    return joined(b, b.select(is_right, large, small), b.apply("copysign", b.select(is_right, small, large), y))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_libm, name) for name, (function, _) in LIBM.items() if function is getattr(math, name, None)},
    **{getattr(math, name): partial(_ufunc, name, bool) for name in ("isnan", "isinf", "isfinite")},
    **{getattr(math, name): partial(_ufunc, name, float) for name in ("fabs", "copysign", "degrees", "radians")},
    **{getattr(math, name): partial(whole, rounding=name) for name in ("floor", "ceil", "trunc")},
    math.sqrt: _sqrt,
    math.hypot: _hypot,
    math.fmod: _fmod,
    cmath.exp: _complex_exp,
    cmath.sqrt: _complex_sqrt,
    cmath.rect: _rect,
    cmath.phase: _phase,
    int: whole,
    round: _round,
    float: lambda b, x: x if type_of(x) is float else scalar(float, real(b, x)),
    complex: _complex,
}
