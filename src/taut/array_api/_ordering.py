"""The standard's sorting, searching and set functions. Those whose shape depends on data evaluate their operand."""

from typing import NamedTuple

import numpy as np

from taut.array_api._adapt import ArrayLike, lazy, results_of
from taut.array_api._manipulation import flip
from taut.tensors import Expr

__all__ = [
    "argsort", "isin", "nonzero", "searchsorted", "sort", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
]  # fmt: skip


class UniqueAll(NamedTuple):
    values: Expr
    indices: Expr
    inverse_indices: Expr
    counts: Expr


class UniqueCounts(NamedTuple):
    values: Expr
    counts: Expr


class UniqueInverse(NamedTuple):
    values: Expr
    inverse_indices: Expr


def sort(x: ArrayLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Expr:
    if not descending:
        return lazy(np.sort, x, axis, stable=stable)
    return flip(sort(flip(x, axis=axis), axis=axis, stable=stable), axis=axis)  # two flips keep ties in their order


def argsort(x: ArrayLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Expr:
    if not descending:
        return lazy(np.argsort, x, axis, stable=stable)
    from_end = flip(argsort(flip(x, axis=axis), axis=axis, stable=stable), axis=axis)
    return lazy(np.subtract, from_end.shape[axis] - 1, from_end)


def searchsorted(x1: ArrayLike, x2: ArrayLike, /, *, side: str = "left", sorter: ArrayLike = None) -> Expr:
    return lazy(np.searchsorted, x1, x2, side, sorter)


def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Expr:
    return lazy(np.isin, x1, x2, invert=invert)


def nonzero(x: ArrayLike, /) -> tuple[Expr, ...]:
    return tuple(results_of(np.nonzero, x))


def unique_all(x: ArrayLike, /) -> UniqueAll:
    return UniqueAll(*results_of(np.unique_all, x))


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    return UniqueCounts(*results_of(np.unique_counts, x))


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    return UniqueInverse(*results_of(np.unique_inverse, x))


def unique_values(x: ArrayLike, /) -> Expr:
    return lazy(np.unique, x, equal_nan=False)  # sorted, which the standard allows and libraries often assume
