"""The standard's creation functions."""

from typing import Any

import numpy as np

from taut.array_api._adapt import ArrayLike, lazy, results_of
from taut.dtypes import as_dtype
from taut.errors import SchemaError
from taut.foreign import shared_array
from taut.graph import Size
from taut.runtime.devices import is_on_gpu
from taut.tensors import Arithmetic, Expr, tensor, to_node, view
from taut.tensors.evaluation import Dependencies

__all__ = [
    "arange", "asarray", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "linspace", "meshgrid",
    "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def _placed(x: Expr, device: Any) -> Expr:
    return x if device is None else x.to(device)


def _gpu_of(x: Any) -> Any:
    return x.device if isinstance(x, Arithmetic) and is_on_gpu(x) else None  # type: ignore[attr-defined]


def _holds_expression(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_holds_expression, value))
    return isinstance(value, (Arithmetic, Size))


def _borrowed(obj: Any, dtype: Any) -> Arithmetic:
    lender = obj if isinstance(obj, Arithmetic) else view(obj) if is_on_gpu(obj) else shared_array(obj, "asarray")
    if lender is None or (dtype is not None and as_dtype(dtype) != lender.dtype):
        raise SchemaError(f"error in asarray: copy=False, but this {type(obj).__name__} cannot be used without a copy")
    return lender if isinstance(lender, Arithmetic) else view(lender)


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Expr:
    """Another library's array is copied, unless `copy=False` asks to borrow it as `taut.view` does."""
    source = _borrowed(obj, dtype) if copy is False else obj
    if not _holds_expression(source):
        return _placed(Expr(tensor(source, dtype)), device)
    if copy and isinstance(source, Arithmetic) and (read := Dependencies([to_node(source)])).borrows and read.in_memory:
        source = tensor(source)
    result = lazy(np.asarray, source, dtype)
    return _placed(obj if isinstance(obj, Expr) and result.node is obj.node and not copy else result, device)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Expr:
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"error in from_dlpack: {type(x).__name__} has no __dlpack__")
    return asarray(x, device=device, copy=copy)


def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Expr:
    return _placed(lazy(np.arange, start, stop, step, dtype=dtype), device)


def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Expr:
    return _placed(lazy(np.linspace, start, stop, num, endpoint, dtype=dtype), device)


def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None) -> Expr:
    return _placed(lazy(np.eye, n_rows, n_cols, k, dtype), device)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Expr:
    return _placed(lazy(np.full, shape, fill_value, dtype), device)


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Expr:
    return _placed(lazy(np.zeros, shape, dtype), device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Expr:
    return _placed(lazy(np.ones, shape, dtype), device)


def full_like(x: ArrayLike, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Expr:
    return _placed(lazy(np.full_like, x, fill_value, dtype), device or _gpu_of(x))


def zeros_like(x: ArrayLike, /, *, dtype: Any = None, device: Any = None) -> Expr:
    return _placed(lazy(np.zeros_like, x, dtype), device or _gpu_of(x))


def ones_like(x: ArrayLike, /, *, dtype: Any = None, device: Any = None) -> Expr:
    return _placed(lazy(np.ones_like, x, dtype), device or _gpu_of(x))


empty, empty_like = zeros, zeros_like


def meshgrid(*arrays: ArrayLike, indexing: str = "xy") -> tuple[Expr, ...]:
    return tuple(results_of(np.meshgrid, *arrays, indexing=indexing))


def tril(x: ArrayLike, /, *, k: int = 0) -> Expr:
    return lazy(np.tril, x, k)


def triu(x: ArrayLike, /, *, k: int = 0) -> Expr:
    return lazy(np.triu, x, k)
