"""NumPy's functions that a fused program would call, in Python that the front end can read into a model."""

from collections.abc import Callable
from typing import Any

import numpy as np


def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    rows = np.asarray(arr).flatten() if axis is None else np.moveaxis(np.asarray(arr), axis, 0)
    kept = np.ones(len(rows), bool)
    kept[obj] = False
    return rows[kept] if axis is None else np.moveaxis(rows[kept], 0, axis)


def unique(ar: Any) -> Any:
    """NaNs count as one value."""
    ordered = np.sort(np.asarray(ar).flatten())
    places = np.arange(len(ordered))
    earlier = ordered[np.maximum(places - 1, 0)]
    return ordered[(places == 0) | ((ordered != earlier) & (earlier == earlier))]


def setdiff1d(ar1: Any, ar2: Any) -> Any:
    values = np.unique(ar1)
    return values[~np.isin(values, ar2)]


def flatnonzero(a: Any) -> Any:
    return (np.asarray(a).flatten() != 0).nonzero()[0]


def nonzero(a: Any) -> Any:
    places = np.flatnonzero(a)
    if a.ndim == 1:
        return (places,)
    found = []
    for length in a.shape[::-1]:
        found.append(places % length)
        places = places // length
    return tuple(found[::-1])


def argwhere(a: Any) -> Any:
    return np.stack(np.nonzero(a), axis=1)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, own.__name__): own for own in (delete, unique, setdiff1d, flatnonzero, nonzero, argwhere)},
    np.where: nonzero,
}
