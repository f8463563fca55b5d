"""`taut.grad` and `taut.value_and_grad`: reverse-mode differentiation of expressions and of NumPy functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar, overload

import numpy as np

from taut.errors import ExpressionError
from taut.gradients.expressions import gradients_of
from taut.gradients.functions import Differentiated
from taut.tensors import Arithmetic, Expr

__all__ = ["grad", "value_and_grad"]

# To a type checker, what a NumPy function gives for an expression is an array.
Value: TypeAlias = Arithmetic | np.ndarray[Any, Any] | np.generic
P = ParamSpec("P")
K = TypeVar("K")
R = TypeVar("R")


@overload
def grad(expr: Value, wrt: Value | str) -> Expr: ...  # type: ignore[overload-overlap]
@overload
def grad(expr: Value, wrt: Mapping[K, Value | str]) -> dict[K, Expr]: ...
@overload
def grad(expr: Value, wrt: Sequence[Value | str]) -> tuple[Expr, ...]: ...
@overload
def grad(expr: Callable[P, Any], /, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Callable[P, Any]: ...
def grad(expr: Any, wrt: Any = None, *, argnums: Any = None, has_aux: bool = False) -> Any:  # type: ignore[misc]
    """The gradient of an expression's sum as an expression, or that of a NumPy function as a function.

    For an expression, `wrt` is a variable, a placeholder, a tensor, any part of it, or the name of a variable or a
    placeholder. A sequence or a mapping of them gives gradients in the same form, which share their work.

    For a function, `argnums` and `has_aux` are as in `value_and_grad`.
    """
    if callable(expr):
        chosen = next((given for given in (wrt, argnums) if given is not None), 0)
        return Differentiated(expr, chosen, has_aux, with_value=False)
    if wrt is None or argnums is not None or has_aux:
        raise ExpressionError("error in grad: an expression takes `wrt`; `argnums` and `has_aux` are for a function")
    if isinstance(wrt, Mapping):
        return dict(zip(wrt, gradients_of(expr, list(wrt.values())), strict=True))
    return gradients_of(expr, wrt) if isinstance(wrt, (list, tuple)) else gradients_of(expr, [wrt])[0]


def value_and_grad(
    function: Callable[P, R], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[P, tuple[R, Any]]:
    """A function that gives the scalar result of a plain or fused NumPy function, and its gradient.

    The gradient is by the argument at `argnums`, and has its form: an array, a number, or lists, tuples and dicts of
    them. Several positions give a tuple. With `has_aux`, the function returns a pair, whose second part is passed on.
    """
    if not callable(function):
        raise ExpressionError("error in value_and_grad: it takes a function; for an expression, use `grad(expr, wrt)`")
    return Differentiated(function, argnums, has_aux, with_value=True)
