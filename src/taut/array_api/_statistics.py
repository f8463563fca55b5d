"""The standard's reductions and running totals, and those that skip NaN."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from taut.array_api._adapt import ArrayLike, Axes, lazy, named_after
from taut.tensors import Expr

__all__ = [
    "all", "allclose", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "diff", "max", "mean", "median", "min", "nanmax", "nanmean", "nanmedian", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar", "prod", "std", "sum", "var",
]  # fmt: skip


class Reduction(Protocol):
    def __call__(self, x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Expr: ...


class Total(Protocol):
    def __call__(self, x: ArrayLike, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Expr: ...


class Spread(Protocol):
    def __call__(
        self, x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
    ) -> Expr: ...


def _reduction(original: Callable[..., Any]) -> Reduction:
    @named_after(original)
    def function(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Expr:
        return lazy(original, x, axis, keepdims=keepdims)

    return function


def _total(original: Callable[..., Any]) -> Total:
    @named_after(original)
    def function(x: ArrayLike, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Expr:
        return lazy(original, x, axis, dtype, keepdims=keepdims)

    return function


def _spread(original: Callable[..., Any]) -> Spread:
    @named_after(original)
    def function(x: ArrayLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Expr:
        return lazy(original, x, axis, ddof=correction, keepdims=keepdims)

    return function


all, any, count_nonzero = _reduction(np.all), _reduction(np.any), _reduction(np.count_nonzero)
argmax, argmin = _reduction(np.argmax), _reduction(np.argmin)
max, nanmax = _reduction(np.max), _reduction(np.nanmax)
min, nanmin = _reduction(np.min), _reduction(np.nanmin)
median, nanmedian = _reduction(np.median), _reduction(np.nanmedian)
mean, nanmean = _total(np.mean), _total(np.nanmean)
sum, nansum = _total(np.sum), _total(np.nansum)
prod, nanprod = _total(np.prod), _total(np.nanprod)
std, nanstd = _spread(np.std), _spread(np.nanstd)
var, nanvar = _spread(np.var), _spread(np.nanvar)


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Expr:
    return lazy(np.cumulative_sum, x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Expr:
    return lazy(np.cumulative_prod, x, axis=axis, dtype=dtype, include_initial=include_initial)


def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Expr:
    return lazy(np.cumsum, x, axis, dtype)


def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: Any = None) -> Expr:
    return lazy(np.cumprod, x, axis, dtype)


def diff(x: ArrayLike, /, *, axis: int = -1, n: int = 1, prepend: ArrayLike = None, append: ArrayLike = None) -> Expr:
    ends = {name: value for name, value in {"prepend": prepend, "append": append}.items() if value is not None}
    return lazy(np.diff, x, n, axis, **ends)


def allclose(a: ArrayLike, b: ArrayLike, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Expr:
    return lazy(np.allclose, a, b, rtol, atol, equal_nan)
