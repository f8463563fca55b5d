"""What a fused program would leave to NumPy or to CPython, in Python that the front end can read into a model."""

import operator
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


def extend(items: Any, more: Any) -> None:
    for item in more:
        items.append(item)


def listed(values: Any) -> Any:
    return [value for value in values]  # noqa: C416


def tolist(values: Any) -> Any:
    return [value.item() for value in values]


def sliced(items: Any, part: Any) -> Any:
    return [items[position] for position in np.arange(len(items))[part]]


def pop(items: Any, position: Any) -> Any:
    item = items[position]
    for later in range(position % len(items) + 1, len(items)):
        items[later - 1] = items[later]
    items.pop()
    return item


def remove(items: Any, item: Any) -> None:
    position = 0
    while items[position] != item:
        position += 1
    items.pop(position)


def holds_a_copy(array: Any) -> None:
    """Tells the reader that a later write to this array would be missed."""


def reshape(a: Any, *shape: Any) -> Any:
    """Of an array with gaps, for which only its lengths decide whether NumPy gives a view."""
    holds_a_copy(a)
    return _read_only(a.copy().reshape(*shape))


def ravel(a: Any) -> Any:
    return reshape(a, -1)


def _read_only(a: Any) -> Any:
    return np.broadcast_to(a, a.shape)


def table(object: Any, dtype: Any = None) -> Any:
    """`np.array` of a list of tuples."""
    return np.array([np.array(row) for row in object], dtype)


class Stack:
    """A list of arrays, joined along their first axis. Its first lengths are only a guess, until it has an item."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.joined, self.count, self.step, self.is_even = np.zeros((0, *shape[1:]), dtype), 0, shape[0], True

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, key: Any) -> Any:
        return _read_only(stack(self)[operator.index(key)])

    def append(self, item: Any) -> None:
        holds_a_copy(item)
        item = np.asarray(item)
        if self.count:
            self.is_even = self.is_even and len(item) == self.step
            self.joined = np.concatenate([self.joined, item])
        else:
            self.joined = item.copy()
        self.count, self.step = self.count + 1, len(item)

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)


def stack(arrays: Any, axis: Any = 0) -> Any:
    assert arrays.is_even
    return np.moveaxis(arrays.joined.copy().reshape(arrays.count, arrays.step, *arrays.joined.shape[1:]), 0, axis)


def array(object: Any, dtype: Any = None) -> Any:
    return np.asarray(stack(object), dtype)


def concatenate(arrays: Any, axis: Any = 0) -> Any:
    if axis == 0 or axis == -arrays.joined.ndim:
        return arrays.joined.copy()
    shape = [arrays.step, *arrays.joined.shape[1:]]
    shape[axis] = shape[axis] * arrays.count
    return stack(arrays, axis % len(shape)).reshape(tuple(shape))


def vstack(tup: Any) -> Any:
    return stack(tup) if tup.joined.ndim == 1 else concatenate(tup)


def hstack(tup: Any) -> Any:
    return concatenate(tup, int(tup.joined.ndim > 1))


ON_STACKS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, own.__name__): own for own in (stack, array, concatenate, vstack, hstack)},
    np.asarray: array,
}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, own.__name__): own for own in (delete, unique, setdiff1d, flatnonzero, nonzero, argwhere)},
    np.where: nonzero,
}
