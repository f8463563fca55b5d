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
from taut.frontend.values import Array, Function, NeedsUnrolling, Outside, Reference
from taut.functions import Unsupported, elsewhere
from taut.runtime.routes import Attribute

_MOST_BINS = 2**31 - 1


def run(b: Objects, own: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """One of the functions in a prelude."""
    before = {key: x for key, x in b.state.values.items() if type(key[0]) is not Frame}
    try:
        defaults = own.__defaults__ or (), tuple((own.__kwdefaults__ or {}).items())
        value = b.call_value(Function(own.__code__, own.__globals__, None, (), *defaults), args, kwargs)
    except Unsupported as error:
        if type(error) not in (Unsupported, NeedsUnrolling, arrays.Refused):
            raise
        raise Unsupported(f"it calls {own.__name__} with these arguments ({error.reason})") from None
    after = {key: x for key, x in b.state.values.items() if key in before or type(key[0]) is Reference}
    if own is numpy_prelude.piecewise and (b.state.is_dirty or after != before):
        raise Unsupported("it calls piecewise with a function that has effects")
    return value


def bincount(b: Objects, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """The largest value is found first, and gives the length."""
    values, weights, minlength = selections.made(b, operators.operand(b, (x, weights, minlength)))
    b.held += [values, weights]
    is_counted = type(values) is Array and values.ndim == 1 and values.dtype.kind in "iu"
    is_counted = is_counted and not (type(minlength) is int and minlength > np.iinfo(values.dtype).max)
    if not is_counted or values.dtype == np.uint64 or b.is_graph or b.is_model:
        return operators.numpy_call(b, routines.of_numpy(np.bincount), [values, weights, minlength], {})
    b.require(values.view.shape[0], 1)
    b.require(least := numbers.size(b, minlength))
    b.settle([values])
    largest = b.cast(b.load_alone(graph.reduce("max", b.node_of(values))), INT64)
    b.check(b.apply("logical_and", b.apply("greater_equal", largest, 0), b.apply("less", largest, _MOST_BINS)))
    count = b.apply("maximum", b.apply("add", largest, 1), b.integer(least))
    define = partial(functions.bincount_within, length=numbers.bounded(b, count, 1, 2**48))
    return arrays.call(b, routines.Routine("bincount", None, define), (values, weights), {})


def _settings(vectorized: Any) -> Any:
    return type(vectorized), *(
        vars(vectorized).get(name) or None for name in ("otypes", "excluded", "signature", "cache")
    )


def _has_settings(expected: Any, vectorized: Any) -> bool:
    return type(vectorized) is np.vectorize and bool(_settings(vectorized) == expected)


def _solve_in_place(function: Any, *operands: Any) -> None:
    if function(*operands, *[True] * len(operands))[-1]:
        raise np.linalg.LinAlgError  # and CPython makes the call again


def _tridiagonal(b: Objects, function: Any, args: Sequence[Any]) -> Any:
    """LAPACK overwrites copies that kernels have made, which spares it making its own."""
    copies = run(b, matrix_prelude.tridiagonal_copies, args, {})
    b.held += copies
    library.in_place(b, "dgtsv", partial(_solve_in_place, function), copies, ())
    return *copies, 0


def call_object(b: Objects, callee: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A call of a library's object that is no function. NotImplemented if it is not one that is understood."""
    if callee.kind is np.vectorize and args and not kwargs:
        _, dtypes, *others = settings = _settings(b.example(callee.source))
        b.guard(callee.source, "passes", partial(_has_settings, settings))
        if not any(others) and len(dtypes or "d") == 1:
            dtype = None if dtypes is None else np.dtype(dtypes[0])
            return run(b, numpy_prelude.vectorized, [Outside(Attribute(callee.source, "pyfunc")), dtype, *args], {})
    is_fortran = callee.kind.__name__ == "fortran" and not (b.is_graph or b.is_model or b.is_deriving)
    if is_fortran and (own := matrix_prelude.of_scipy(b.example(callee.source))):
        b.guard(callee.source, "is", b.example(callee.source))
        return run(b, own, args, kwargs) if b.depth or kwargs else _tridiagonal(b, b.example(callee.source), args)
    if callee.kind.__name__ == "_Function" and (routine := routines.of_library(b.example(callee.source))):
        b.guard(callee.source, "is", routine.real)
        return operators.numpy_call(b, routine, args, kwargs)
    return NotImplemented


def _is_frozen(kind: type, frozen: Any) -> bool:
    return type(vars(frozen).get("dist")) is kind and np.isnan(frozen.dist.badvalue)


def call_frozen(b: Objects, name: str, owner: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A method of a frozen distribution, or NotImplemented."""
    if not (owner.kind.__module__.startswith("scipy.stats.") and owner.kind.__name__.endswith("_frozen")):
        return NotImplemented
    kind = type(vars(b.example(owner.source)).get("dist"))
    general = elsewhere.exported("scipy.stats", kind.__name__.removesuffix("_gen"))
    routine = routines.of_scipy(getattr(general, name, None)) if type(general) is kind else None
    if routine is None or len(args) != 1 or kwargs:
        return NotImplemented
    b.guard(owner.source, "passes", partial(_is_frozen, kind))
    given, named = (b.known(Outside(Attribute(owner.source, x))) for x in ("args", "kwds"))
    return operators.numpy_call(b, routine, [*args, *iteration.listed(b, given)], dict(b.pairs(named)))


def _is_dotted(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted(node.value))


def without_object(b: Expressions, node: ast.Call) -> Callable[[], Any] | None:
    """How to evaluate `norm(a, b).pdf(x)` or `np.vectorize(f)(x)`, whose object nothing else ever sees."""
    inner = node.func.value if isinstance(node.func, ast.Attribute) else node.func
    if not isinstance(inner, ast.Call) or not _is_dotted(inner.func) or node.keywords:
        return None
    mark, uses, live = b.mark(), dict(b.frame.last_uses), b.frame.live
    maker = b.known(b.evaluate(inner.func))
    b.undo(mark)
    b.frame.last_uses, b.frame.live = uses, live
    routine = None
    if type(maker) is Reference and maker.kind.__module__.startswith("scipy.stats.") and inner is not node.func:
        routine = routines.of_scipy(getattr(b.example(maker.source), node.func.attr, None))  # type: ignore[attr-defined]

    def of_distribution() -> Any:
        assert routine is not None
        b.guard(maker.source, "is", b.example(maker.source))
        given, named = b.spread(inner.args), {str(x.arg): b.hold(x.value) for x in inner.keywords}
        return operators.numpy_call(b, routine, [*b.spread(node.args), *given], named)

    if routine is not None and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred):
        return of_distribution
    if maker is np.vectorize and inner is node.func and len(inner.args) == 1 and not inner.keywords and node.args:
        return lambda: run(b, numpy_prelude.vectorized, [*b.spread(inner.args), None, *b.spread(node.args)], {})
    return None
