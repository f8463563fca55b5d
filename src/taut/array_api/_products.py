"""The products that are in the main namespace."""

from typing import Any

import numpy as np

from taut.array_api._adapt import ArrayLike, lazy
from taut.tensors import Expr

__all__ = ["einsum", "matmul", "tensordot", "vecdot"]


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Expr:
    return lazy(np.matmul, x1, x2)


def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Any = 2) -> Expr:
    return lazy(np.tensordot, x1, x2, axes)


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Expr:
    return lazy(np.vecdot, x1, x2, axis=axis)


def einsum(subscripts: str, /, *operands: ArrayLike, optimize: bool | str = False) -> Expr:
    """Sum products over labelled axes, as `numpy.einsum` does."""
    return lazy(np.einsum, subscripts, *operands, optimize=optimize)
