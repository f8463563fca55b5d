"""The step from the standard's functions to NumPy's, which `taut.functions` defines over nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from taut import functions
from taut.tensors import Expr, call, to_node, wrap

ArrayLike: TypeAlias = Any  # an expression, a tensor, a number, or another library's array, which is copied
Axes: TypeAlias = int | tuple[int, ...] | None
Function = TypeVar("Function", bound=Callable[..., Any])


def results_of(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """A NumPy function's results as expressions. They are lazy, unless the graph cannot express the call."""
    if isinstance(function, np.ufunc):
        return call(partial(functions.call_ufunc, function, "__call__"), function, *args, **options)
    return call(functions.FUNCTIONS.get(function), function, *args, **options)


def lazy(function: Callable[..., Any], /, *args: Any, **options: Any) -> Expr:
    """`results_of` a function that has one."""
    result = results_of(function, *args, **options)
    return result if isinstance(result, Expr) else Expr(np.asarray(result))


def defined(definition: Callable[..., Any], /, *operands: ArrayLike) -> Expr:
    """A function of nodes that NumPy has no name for."""
    return wrap(definition(*map(to_node, operands)))


def named_after(original: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a function that a factory made the name of NumPy's, for help and tracebacks."""

    def rename(function: Function) -> Function:
        function.__name__ = function.__qualname__ = original.__name__
        function.__doc__ = f"NumPy's `{original.__name__}`, as an expression."
        return function

    return rename
