"""NumPy's functions that write, or that take a function, in Python that the front end can read.

Each covers the usual calls. Where a `require` fails, CPython calls NumPy's own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require


def put(a: Any, ind: Any, v: Any) -> None:
    require((a.ndim, a.dtype.kind, ind.dtype.kind) == (1, "f", "i") and np.shape(v) in ((), ind.shape))
    a[ind] = np.copy(v)


def putmask(a: Any, mask: Any, values: Any) -> None:
    require((a.dtype.kind, mask.dtype.kind, mask.shape) == ("f", "b", a.shape) and isinstance(values, (int, float)))
    a[mask] = values


def place(arr: Any, mask: Any, vals: Any) -> None:
    putmask(arr, mask, vals)


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    require((arr.ndim, indices.ndim, indices.dtype.kind) == (2, 2, "i") and axis in (-1, 0, 1))
    if axis == 0:
        arr[indices, np.arange(arr.shape[1])] = values
    else:
        arr[np.arange(arr.shape[0])[:, None], indices] = values


def sort(a: Any, axis: int = -1) -> None:
    require(axis is not None)
    a[...] = np.sort(a, axis)


def triu_indices_from(arr: Any, k: int = 0) -> Any:
    rows, columns = arr.shape
    return np.triu_indices(rows, k, columns)


def tril_indices_from(arr: Any, k: int = 0) -> Any:
    rows, columns = arr.shape
    return np.tril_indices(rows, k, columns)


def diag_indices_from(arr: Any) -> Any:
    rows, columns = arr.shape
    require(rows == columns)
    return (np.arange(rows),) * 2


def ix_(first: Any, second: Any) -> Any:
    require((first.ndim, second.ndim, first.dtype.kind, second.dtype.kind) == (1, 1, "i", "i"))
    require(len(first) and len(second))
    return first[:, None], second[None, :]


def argwhere(a: Any) -> Any:
    require(a.ndim)
    return np.stack(np.nonzero(a)).T


def iscomplex(x: Any) -> Any:
    require(x.dtype.kind == "c")
    return x.imag != 0


def isreal(x: Any) -> Any:
    return x.imag == 0


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float) -> Any:
    return function(*np.indices(shape, dtype))


def piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    """NumPy skips a function that has no values to take, which only its effects could show."""
    masks, others = list(condlist), np.ones(x.shape, bool)
    require(x.ndim and isinstance(condlist, (list, tuple)) and len(funclist) - len(masks) in (0, 1))
    for mask in masks:
        require((mask.dtype.kind, mask.shape) == ("b", x.shape))
        others = others & ~mask
    result = np.zeros_like(x)
    for mask, piece in zip([*masks, others], funclist, strict=False):
        result[mask] = piece(x[mask]) if callable(piece) else piece
    return result


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any) -> Any:
    require(arr.ndim == 2 and axis in (-1, 0, 1))
    rows = arr.T if axis == 0 else arr
    first = np.asarray(func1d(rows[0], *args))
    results = np.zeros((len(rows), *first.shape), first.dtype)
    results[0] = first
    for k in range(1, len(rows)):
        results[k] = func1d(rows[k], *args)
    require(first.ndim <= 1)
    return results.T if axis == 0 and first.ndim else results[...]


def vectorized(function: Callable[..., Any], dtype: Any, *args: Any) -> Any:
    """Without a dtype, NumPy first tries the function on its own scalars. After that it passes Python's."""
    whole = np.broadcast_arrays(*[np.asarray(x) for x in args])
    require(whole[0].ndim == 1 or all([x.strides[-1] in (0, x.itemsize) for x in whole]))  # noqa: C419
    columns = tuple([x.ravel() for x in whole])
    if dtype is None:
        first = function(*[x[0] for x in columns])
        require(np.isscalar(first))
        dtype = np.asarray(first).dtype
    results = np.empty(whole[0].size, dtype)
    for k in range(len(results)):
        results[k] = function(*[x[k].item() for x in columns])
    return results.reshape(whole[0].shape)


_OWN = put, putmask, place, put_along_axis, triu_indices_from, tril_indices_from, diag_indices_from, ix_
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    getattr(np, own.__name__): own
    for own in (*_OWN, iscomplex, isreal, argwhere, fromfunction, piecewise, apply_along_axis)
}
