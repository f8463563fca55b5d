"""The `math` and `cmath` modules and Python's numeric builtins, on scalars."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import FLOAT64
from taut.frontend import containers, lanczos, routines
from taut.frontend.flow import Flow
from taut.frontend.forms import scalar
from taut.frontend.numbers import complex_from, complex_parts, finite, operate, real, whole
from taut.frontend.values import Scalar, type_of
from taut.functions import Raises
from taut.graph import Node
from taut.ir.scalars import LIBM, libm

_NEVER_RAISE = ("tanh", "atan", "atan2", "erf", "erfc", "asinh", "cbrt")


def _c(ctx: Flow, name: str, *operands: Node) -> Node:
    """Returns the node for a call of the C library's function, as CPython makes it."""
    return ctx.node(libm(name), operands, FLOAT64)


def _libm(name: str, ctx: Flow, *values: Any) -> Any:
    if name == "log" and len(values) == 2:
        return operate(ctx, "truediv", *(_libm(name, ctx, value) for value in values))
    if len(values) != 1 + (name in ("pow", "atan2")):
        raise Raises("TypeError")
    result = _c(ctx, name, *(real(ctx, value) for value in values))
    return scalar(
        float, result if name in _NEVER_RAISE else finite(ctx, result, *(real(ctx, value) for value in values))
    )


def _sqrt(ctx: Flow, x: Any) -> Any:
    node = real(ctx, x)
    ctx.check(ctx.apply("logical_not", ctx.apply("less", node, 0.0)))
    return scalar(float, ctx.apply("sqrt", node))


def _hypot(ctx: Flow, x: Any, y: Any) -> Any:
    """Leaves to CPython what is so large or small that it must be scaled, and infinities."""
    either, both = partial(ctx.apply, "logical_or"), partial(ctx.apply, "logical_and")
    sides = real(ctx, x), real(ctx, y)
    result, total = _c(ctx, "norm", *sides), ctx.apply("add", *(ctx.apply("absolute", side) for side in sides))
    is_usual = both(ctx.apply("greater", result, 1e-130), ctx.apply("less", result, 1e130))
    is_infinite = either(*(ctx.apply("isinf", side) for side in sides))
    ctx.check(either(is_usual, ctx.apply("logical_not", either(ctx.apply("greater", total, 0.0), is_infinite))))
    return scalar(float, result)


def _lgamma(ctx: Flow, x: Any) -> Any:
    if not lanczos.is_pythons() or ctx.is_graph or ctx.is_model or ctx.is_deriving or ctx.is_on_gpu:
        return containers.evaluated(ctx, math.lgamma, (x,))
    node = real(ctx, x)
    ctx.check(ctx.apply("greater", node, lanczos.SMALLEST))
    ctx.check(ctx.apply("less", node, lanczos.LARGEST))
    return scalar(float, lanczos.log_gamma(ctx.apply, ctx.select, partial(_c, ctx, "log"), node))


def _ufunc(name: str, kind: type, ctx: Flow, *values: Any) -> Any:
    return scalar(kind, ctx.apply(name, *(real(ctx, value) for value in values)))


def _fmod(ctx: Flow, x: Any, y: Any) -> Any:
    operands = real(ctx, x), real(ctx, y)
    return scalar(float, finite(ctx, ctx.apply("fmod", *operands), *operands))


def _round(ctx: Flow, x: Any, digits: Any = None) -> Any:
    if type_of(x) is np.bool_:
        raise Raises("TypeError")
    if type(digits) is int and type_of(x) in (np.float64, np.float32):
        define = routines.of_numpy(np.round).define
        assert define is not None
        return scalar(type_of(x), ctx.lower(("round", digits), lambda value: define(value, digits), [x.node]))
    if digits is not None:
        return containers.evaluated(ctx, round, (x, digits))
    return whole(ctx, x, "rint")


def _complex(ctx: Flow, x: Any = 0.0, y: Any = None) -> Any:
    return complex_from(ctx, *complex_parts(ctx, x)) if y is None else complex_from(ctx, real(ctx, x), real(ctx, y))


def _rect(ctx: Flow, length: Any, angle: Any) -> Any:
    radius, turn = finite(ctx, real(ctx, length)), finite(ctx, real(ctx, angle))
    return complex_from(ctx, *(ctx.apply("multiply", radius, _c(ctx, name, turn)) for name in ("cos", "sin")))


def _complex_exp(ctx: Flow, z: Any) -> Any:
    x, y = complex_parts(ctx, z)
    ctx.check(ctx.apply("less", ctx.apply("absolute", x), 700.0))
    return _rect(ctx, Scalar(float, _c(ctx, "exp", x)), scalar(float, y))


def _phase(ctx: Flow, z: Any) -> Any:
    x, y = complex_parts(ctx, z)
    return scalar(float, finite(ctx, _c(ctx, "atan2", y, x)))


def _complex_sqrt(ctx: Flow, z: Any) -> Any:
    x, y = complex_parts(ctx, z)
    wide, tall = ctx.apply("divide", ctx.apply("absolute", x), 8.0), ctx.apply("absolute", y)
    ctx.check(ctx.apply("greater", ctx.apply("add", wide, tall), 1e-300))
    large = finite(
        ctx,
        ctx.apply(
            "multiply",
            2.0,
            ctx.apply("sqrt", ctx.apply("add", wide, _c(ctx, "hypot", wide, ctx.apply("divide", tall, 8.0)))),
        ),
    )
    small, is_right = ctx.apply("divide", tall, ctx.apply("multiply", 2.0, large)), ctx.apply("greater_equal", x, 0.0)
    return complex_from(
        ctx, ctx.select(is_right, large, small), ctx.apply("copysign", ctx.select(is_right, small, large), y)
    )


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_libm, name) for name, (function, _) in LIBM.items() if function is getattr(math, name, None)},
    **{getattr(math, name): partial(_ufunc, name, bool) for name in ("isnan", "isinf", "isfinite")},
    **{getattr(math, name): partial(_ufunc, name, float) for name in ("fabs", "copysign", "degrees", "radians")},
    **{getattr(math, name): partial(whole, rounding=name) for name in ("floor", "ceil", "trunc")},
    math.sqrt: _sqrt,
    math.hypot: _hypot,
    math.fmod: _fmod,
    math.lgamma: _lgamma,
    cmath.exp: _complex_exp,
    cmath.sqrt: _complex_sqrt,
    cmath.rect: _rect,
    cmath.phase: _phase,
    int: whole,
    round: _round,
    float: lambda ctx, x: x if type_of(x) is float else scalar(float, real(ctx, x)),
    complex: _complex,
}
