"""LAPACK's methods as loops, for systems so small or so sparse that a library call would cost more than they do.

A matrix that is singular, nearly so, or not finite goes to the library, which has the last word on it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require
from taut.functions.elsewhere import exported
from taut.planner.inlining.factorizations import LARGEST_UNROLLED

_LARGEST = 16
_LEAST_PIVOT = 2.0**-26  # beside the sum of its column's sizes
_RANGE = 2.0**60  # no product of the pivots overflows or underflows, if each is within this factor of 1


def _is_small(a: Any) -> bool:
    require(a.ndim == 2 and a.dtype in (np.float64, np.complex128))
    return LARGEST_UNROLLED < a.shape[0] == a.shape[1] <= _LARGEST  # type: ignore[no-any-return]


def _size(x: Any) -> Any:
    """Measures an element as LAPACK does to choose a pivot."""
    return abs(x.real) + abs(x.imag) if x.dtype == np.complex128 else abs(x)


def _eliminate(a: Any, rows: Any) -> Any:
    """Does Gaussian elimination with partial pivoting on `rows`, which start as `a`. Returns the determinant or 0."""
    count, width = rows.shape
    determinant = a.dtype.type(1)
    for k in range(count):
        best, largest, total = k, np.float64(0), np.float64(0)
        for i in range(count):
            total += _size(a[i, k])
            if i >= k and _size(rows[i, k]) > largest:
                best, largest = i, _size(rows[i, k])
        if not (largest > _LEAST_PIVOT * total and 1 / _RANGE < largest < _RANGE):
            return a.dtype.type(0)
        pivot = rows[best, k]
        determinant *= pivot if best == k else -pivot
        for j in range(k, width if best != k else k):
            held = rows[best, j]
            rows[best, j] = rows[k, j]
            rows[k, j] = held
        for i in range(k + 1, count):
            factor = rows[i, k] / pivot
            for j in range(k + 1, width):
                rows[i, j] -= factor * rows[k, j]
    return determinant


def _solved(a: Any, b: Any) -> Any:
    """Returns the solution for a matrix `b`, and whether it can be trusted."""
    count = len(a)
    rows = np.empty((count, count + b.shape[1]), a.dtype)
    rows[:, :count] = a
    rows[:, count:] = b
    is_regular = _eliminate(a, rows) != 0
    x = rows[:, count:].copy()
    for k in range(count - 1, -1, -1):
        for j in range(b.shape[1]):
            rest = x[k, j]
            for i in range(count - 1, k, -1):
                rest -= rows[k, i] * x[i, j]
            x[k, j] = rest / rows[k, k]
    # How an infinity spreads through complex products depends on the order of the work.
    return x, is_regular and (a.dtype == np.float64 or np.isfinite(x).all())


def solve(a: Any, b: Any) -> Any:
    require(b.dtype in (np.float64, a.dtype) and b.ndim in (1, 2))
    if _is_small(a) and len(b) == len(a):
        x, is_regular = _solved(a, b if b.ndim == 2 else b[:, None])
        if is_regular:
            return x if b.ndim == 2 else x[:, 0].copy()
    return np.linalg.solve(a, b)


def inv(a: Any) -> Any:
    if _is_small(a):
        x, is_regular = _solved(a, np.eye(len(a)))
        if is_regular:
            return x
    return np.linalg.inv(a)


def det(a: Any) -> Any:
    if _is_small(a) and (determinant := _eliminate(a, a.copy())) != 0:
        return determinant
    return np.linalg.det(a)


def cholesky(a: Any) -> Any:
    require(a.dtype == np.float64)
    if _is_small(a):
        lower, is_definite = np.zeros(a.shape), True
        for j in range(len(a)):
            for i in range(j, len(a)):
                rest = a[i, j]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                if i == j and not 0 < _LEAST_PIVOT * a[j, j] < rest < np.inf:
                    is_definite = False
                lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
        if is_definite:
            return lower
    return np.linalg.cholesky(a)


def tridiagonal_copies(dl: Any, d: Any, du: Any, b: Any) -> Any:
    require([(x.ndim, x.dtype) for x in (dl, d, du, b)] == [(1, np.float64)] * 4)
    require(len(b) == len(d) == len(dl) + 1 == len(du) + 1 > 1)
    return dl.copy(), d.copy(), du.copy(), b.copy()


def dgtsv(dl: Any, d: Any, du: Any, b: Any) -> Any:
    """Solves a tridiagonal system by the very steps of LAPACK's routine."""
    far, middle, near, x = tridiagonal_copies(dl, d, du, b)
    last, pivot, upper, right, zero = len(x) - 1, middle[0], near[0], x[0], np.float64(0)
    for i in range(last):
        low, diagonal, given = far[i], middle[i + 1], x[i + 1]
        beyond = near[i + 1] if i + 1 < last else zero
        if abs(pivot) >= abs(low):
            require(pivot != 0)
            factor = low / pivot
            far[i] = zero if i + 1 < last else low
            middle[i] = pivot
            near[i] = upper
            x[i] = right
            pivot, upper, right = diagonal - factor * upper, beyond, given - factor * right
        else:
            factor = pivot / low
            far[i] = beyond if i + 1 < last else low
            middle[i] = low
            near[i] = diagonal
            x[i] = given
            pivot, upper, right = upper - factor * diagonal, -factor * beyond, right - factor * given
    require(pivot != 0)
    middle[last] = pivot
    x[last] = after = right / pivot
    x[last - 1] = following = (x[last - 1] - near[last - 1] * after) / middle[last - 1]
    for i in range(last - 2, -1, -1):
        following, after = (x[i] - near[i] * following - far[i] * after) / middle[i], following
        x[i] = following
    return far, middle, near, x, 0


def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: Any = False, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    """Solves a system of three diagonals, for which SciPy calls `dgtsv`."""
    require(not (overwrite_ab or overwrite_b))
    require(tuple(l_and_u) == (1, 1) and ab.ndim == 2 and len(ab) == 3)
    require(not check_finite or (np.isfinite(ab).all() and np.isfinite(b).all()))
    return dgtsv(ab[2, :-1], ab[1], ab[0, 1:], b)[3]


# Inside loops, as in `loop_prelude`.
FUNCTIONS: dict[Any, tuple[Callable[..., Any], int]] = {
    getattr(np.linalg, own.__name__): (own, 0) for own in (solve, inv, det, cholesky)
}


def of_scipy(function: Any) -> Callable[..., Any] | None:
    pairs = ("scipy.linalg.lapack", dgtsv), ("scipy.linalg", solve_banded)
    return next((own for module, own in pairs if exported(module, own.__name__) is function is not None), None)
