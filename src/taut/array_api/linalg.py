"""The standard's linear algebra extension. A factorisation with several results evaluates its operand."""

from typing import Any, NamedTuple

import numpy as np

from taut.array_api._adapt import ArrayLike, Axes, lazy, results_of
from taut.array_api._manipulation import matrix_transpose
from taut.array_api._products import matmul, tensordot, vecdot
from taut.tensors import Expr

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals",
    "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


class Eigensystem(NamedTuple):
    eigenvalues: Expr
    eigenvectors: Expr


class QR(NamedTuple):
    Q: Expr
    R: Expr


class SignedLogarithm(NamedTuple):
    sign: Expr
    logabsdet: Expr


class SVD(NamedTuple):
    U: Expr
    S: Expr
    Vh: Expr


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Expr:
    return lazy(np.linalg.cross, x1, x2, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Expr:
    return lazy(np.linalg.outer, x1, x2)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Expr:
    return lazy(np.diagonal, x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Expr:
    return lazy(np.linalg.trace, x, offset=offset, dtype=dtype)


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Expr:
    return lazy(np.linalg.vector_norm, x, axis=axis, keepdims=keepdims, ord=ord)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Expr:
    return lazy(np.linalg.matrix_norm, x, keepdims=keepdims, ord=ord)


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Expr:
    return lazy(np.linalg.cholesky, x, upper=upper)


def det(x: ArrayLike, /) -> Expr:
    return lazy(np.linalg.det, x)


def inv(x: ArrayLike, /) -> Expr:
    return lazy(np.linalg.inv, x)


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Expr:
    return lazy(np.linalg.solve, x1, x2)


def matrix_power(x: ArrayLike, n: int, /) -> Expr:
    return lazy(np.linalg.matrix_power, x, n)


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike = None) -> Expr:
    return lazy(np.linalg.matrix_rank, x, rtol=rtol)


def pinv(x: ArrayLike, /, *, rtol: ArrayLike = None) -> Expr:
    return lazy(np.linalg.pinv, x, rtol=rtol)


def svdvals(x: ArrayLike, /) -> Expr:
    return lazy(np.linalg.svdvals, x)


def eigvalsh(x: ArrayLike, /) -> Expr:
    return lazy(np.linalg.eigvalsh, x)


def _complex(x: Expr) -> Expr:
    """NumPy gives real eigenvalues where it can, but the standard's dtype does not depend on the data."""
    return x.astype(np.result_type(x.dtype, np.complex64))


def eigvals(x: ArrayLike, /) -> Expr:
    return _complex(lazy(np.linalg.eigvals, x))


def eig(x: ArrayLike, /) -> Eigensystem:
    return Eigensystem(*map(_complex, results_of(np.linalg.eig, x)))


def eigh(x: ArrayLike, /) -> Eigensystem:
    return Eigensystem(*results_of(np.linalg.eigh, x))


def qr(x: ArrayLike, /, *, mode: str = "reduced") -> QR:
    return QR(*results_of(np.linalg.qr, x, mode))


def slogdet(x: ArrayLike, /) -> SignedLogarithm:
    return SignedLogarithm(*results_of(np.linalg.slogdet, x))


def svd(x: ArrayLike, /, *, full_matrices: bool = True) -> SVD:
    return SVD(*results_of(np.linalg.svd, x, full_matrices))
