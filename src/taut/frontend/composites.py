"""Library calls that take more than a graph: they write, call the user's functions, or learn a length first."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut import functions, graph
from taut.dtypes import INT64
from taut.frontend import (
    arrays,
    iteration,
    library,
    matrix_prelude,
    numbers,
    numpy_prelude,
    operators,
    routines,
    selections,
)
from taut.frontend.builder import Frame
from taut.frontend.expressions import Expressions
from taut.frontend.objects import Objects
from taut.frontend.values import Array, LoudErrors, NeedsUnrolling, Outside, ReadOnly, Recursive, Reference
from taut.functions import Raises, Unsupported, elsewhere
from taut.runtime.routes import Attribute

_MOST_BINS = 2**31 - 1


def run(ctx: Objects, own: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Reads a call of a function in a prelude, and words a refusal for the library's function."""
    before = {key: x for key, x in ctx.state.values.items() if type(key[0]) is not Frame}
    try:
        value = ctx.call_prelude(own, args, kwargs)
    except Unsupported as error:
        if type(error) not in (Unsupported, NeedsUnrolling, Raises, ReadOnly, Recursive, LoudErrors):
            raise
        raise Unsupported(f"it calls {own.__name__} with these arguments ({error.reason})") from None
    after = {key: x for key, x in ctx.state.values.items() if key in before or type(key[0]) is Reference}
    if own is numpy_prelude.piecewise and (ctx.state.is_dirty or after != before):
        raise Unsupported("it calls piecewise with a function that has effects")
    return value


def bincount(ctx: Objects, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """Reads `np.bincount`. The largest value is found first, and gives the length."""
    values, weights, minlength = selections.materialised(ctx, operators.operand(ctx, (x, weights, minlength)))
    ctx.held += [values, weights]
    is_counted = type(values) is Array and values.ndim == 1 and values.dtype.kind in "iu"
    is_counted = is_counted and not (type(minlength) is int and minlength > np.iinfo(values.dtype).max)
    if not is_counted or values.dtype == np.uint64 or ctx.is_graph or ctx.is_model:
        return operators.numpy_call(ctx, routines.of_numpy(np.bincount), [values, weights, minlength], {})
    ctx.require(values.view.shape[0], 1)
    ctx.require(least := numbers.size(ctx, minlength))
    ctx.settle([values])
    largest = ctx.cast(ctx.load_alone(graph.reduce("max", ctx.node_of(values))), INT64)
    ctx.check(ctx.apply("logical_and", ctx.apply("greater_equal", largest, 0), ctx.apply("less", largest, _MOST_BINS)))
    count = ctx.apply("maximum", ctx.apply("add", largest, 1), ctx.integer(least))
    define = partial(functions.bincount_within, length=numbers.bounded(ctx, count, 1, 2**48))
    return arrays.call(ctx, routines.Routine("bincount", None, define), (values, weights), {})


def _settings(vectorized: Any) -> Any:
    return type(vectorized), *(
        vars(vectorized).get(name) or None for name in ("otypes", "excluded", "signature", "cache")
    )


def _has_settings(expected: Any, vectorized: Any) -> bool:
    return type(vectorized) is np.vectorize and bool(_settings(vectorized) == expected)


def _solve_in_place(function: Any, *operands: Any) -> None:
    if function(*operands, *[True] * len(operands))[-1]:
        raise np.linalg.LinAlgError  # and CPython makes the call again


def _tridiagonal(ctx: Objects, function: Any, args: Sequence[Any]) -> Any:
    """Calls LAPACK on copies that kernels have made, which spares it making its own."""
    copies = run(ctx, matrix_prelude.tridiagonal_copies, args, {})
    ctx.held += copies
    library.in_place(ctx, "dgtsv", partial(_solve_in_place, function), copies, ())
    return *copies, 0


def call_object(ctx: Objects, callee: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Reads a call of a library's object that is no function, or returns NotImplemented."""
    if callee.kind is np.vectorize and args and not kwargs:
        _, dtypes, *others = settings = _settings(ctx.example(callee.source))
        ctx.guard(callee.source, "passes", partial(_has_settings, settings))
        if not any(others) and len(dtypes or "d") == 1:
            dtype = None if dtypes is None else np.dtype(dtypes[0])
            return run(ctx, numpy_prelude.vectorized, [Outside(Attribute(callee.source, "pyfunc")), dtype, *args], {})
    is_fortran = callee.kind.__name__ == "fortran" and not (ctx.is_graph or ctx.is_model or ctx.is_deriving)
    if is_fortran and (own := matrix_prelude.of_scipy(ctx.example(callee.source))):
        ctx.guard(callee.source, "is", ctx.example(callee.source))
        return (
            run(ctx, own, args, kwargs) if ctx.depth or kwargs else _tridiagonal(ctx, ctx.example(callee.source), args)
        )
    if callee.kind.__name__ == "_Function" and (routine := routines.of_library(ctx.example(callee.source))):
        ctx.guard(callee.source, "is", routine.real)
        return operators.numpy_call(ctx, routine, args, kwargs)
    return NotImplemented


def _is_frozen(kind: type, frozen: Any) -> bool:
    return type(vars(frozen).get("dist")) is kind and np.isnan(frozen.dist.badvalue)


def call_frozen(ctx: Objects, name: str, owner: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Reads a call of a frozen distribution's method, or returns NotImplemented."""
    if not (owner.kind.__module__.startswith("scipy.stats.") and owner.kind.__name__.endswith("_frozen")):
        return NotImplemented
    kind = type(vars(ctx.example(owner.source)).get("dist"))
    general = elsewhere.exported("scipy.stats", kind.__name__.removesuffix("_gen"))
    routine = routines.of_scipy(getattr(general, name, None)) if type(general) is kind else None
    if routine is None or len(args) != 1 or kwargs:
        return NotImplemented
    ctx.guard(owner.source, "passes", partial(_is_frozen, kind))
    given, named = (ctx.known(Outside(Attribute(owner.source, x))) for x in ("args", "kwds"))
    return operators.numpy_call(ctx, routine, [*args, *iteration.listed(ctx, given)], dict(ctx.pairs(named)))


def _is_dotted(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted(node.value))


def without_object(ctx: Expressions, node: ast.Call) -> Callable[[], Any] | None:
    """Returns a way to evaluate `norm(a, b).pdf(x)` or `np.vectorize(f)(x)` without making the object."""
    inner = node.func.value if isinstance(node.func, ast.Attribute) else node.func
    if not isinstance(inner, ast.Call) or not _is_dotted(inner.func) or node.keywords:
        return None
    mark, uses, live = ctx.mark(), dict(ctx.frame.last_uses), ctx.frame.live
    maker = ctx.known(ctx.evaluate(inner.func))
    ctx.undo(mark)
    ctx.frame.last_uses, ctx.frame.live = uses, live
    routine = None
    if type(maker) is Reference and maker.kind.__module__.startswith("scipy.stats.") and inner is not node.func:
        routine = routines.of_scipy(getattr(ctx.example(maker.source), node.func.attr, None))  # type: ignore[attr-defined]

    def of_distribution() -> Any:
        assert routine is not None
        ctx.guard(maker.source, "is", ctx.example(maker.source))
        given, named = ctx.unpacked(inner.args), {str(x.arg): ctx.hold(x.value) for x in inner.keywords}
        return operators.numpy_call(ctx, routine, [*ctx.unpacked(node.args), *given], named)

    if routine is not None and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred):
        return of_distribution
    if maker is np.vectorize and inner is node.func and len(inner.args) == 1 and not inner.keywords and node.args:
        return lambda: run(
            ctx, numpy_prelude.vectorized, [*ctx.unpacked(inner.args), None, *ctx.unpacked(node.args)], {}
        )
    return None
