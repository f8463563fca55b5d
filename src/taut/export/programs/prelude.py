"""What a fused program would leave to NumPy or to CPython, in Python that the front end can read into a model."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require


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
    return (places,) if a.ndim == 1 else _coordinates(places, a.shape)


def _coordinates(places: Any, shape: Any) -> Any:
    found = []
    for length in shape[::-1]:
        found.append(places % length)
        places = places // length
    return tuple(found[::-1])


def unravel_index(indices: Any, shape: Any) -> Any:
    places = np.asarray(indices, np.int64)[()]
    require(np.all((places >= 0) & (places < math.prod(shape))))
    return _coordinates(places, shape)


def ix_(first: Any, second: Any) -> Any:
    rows, columns = np.asarray(first), np.asarray(second)
    rows, columns = (np.flatnonzero(x) if x.dtype == bool else x for x in (rows, columns))
    return rows[:, None], columns[None, :]


def _per_side(value: Any, rank: int) -> Any:
    """An argument of `pad`, as a pair for each axis."""
    if np.isscalar(value) or np.isscalar(value[0]):
        return [(value, value) if np.isscalar(value) else (value[0], value[-1])] * rank
    return [(pair[0], pair[-1]) for pair in value] * (rank // len(value))


def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    array = np.asarray(array)
    widths, values = _per_side(pad_width, array.ndim), _per_side(constant_values, array.ndim)
    require(len(widths) == len(values) == array.ndim)
    for axis, (before, after) in enumerate(widths):
        first, last = values[axis]
        require(min(before, after) >= 0)
        length, outer, inner = array.shape[axis], array.shape[:axis], array.shape[axis + 1 :]
        if mode == "constant":
            head = np.full((*outer, before, *inner), first, array.dtype)
            array = np.concatenate([head, array, np.full((*outer, after, *inner), last, array.dtype)], axis)
        else:
            array = np.take(array, _sources(np.arange(before + length + after) - before, length, mode), axis)
    return array


def _sources(places: Any, length: Any, mode: Any) -> Any:
    if mode == "edge":
        return np.clip(places, 0, length - 1)
    if mode == "wrap":
        return places % length
    period = {"reflect": max(2 * length - 2, 1), "symmetric": 2 * length}[mode]
    return np.minimum(places % period, (-places - (mode == "symmetric")) % period)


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


def index(items: Any, item: Any) -> Any:
    position = 0
    while items[position] != item:
        position += 1
    return position


def remove(items: Any, item: Any) -> None:
    items.pop(index(items, item))


def insert(items: Any, position: Any, item: Any) -> None:
    first = min(position, len(items)) if position >= 0 else max(position + len(items), 0)
    items.append(item)
    for later in range(len(items) - 1, first, -1):
        items[later] = items[later - 1]
    items[first] = item


def reverse(items: Any) -> None:
    for position in range(len(items) // 2):
        items[position], items[-1 - position] = items[-1 - position], items[position]


def ordered(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """`sorted`, by numbers. Equal ones keep their order in both directions."""
    items = listed(iterable)
    ranks = np.array(items if key is None else [key(item) for item in items])
    (count,) = ranks.shape
    order = count - 1 - np.argsort(ranks[::-1], stable=True)[::-1] if reverse else np.argsort(ranks, stable=True)
    return [items[position] for position in order]


def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    for position, item in enumerate(ordered(items, key=key, reverse=reverse)):
        items[position] = item


def contains(items: Any, value: Any) -> bool:
    return any(item == value for item in items)


class Set:
    """A set of numbers. Nothing may go through it, since Python's order is that of its hashes."""

    def __init__(self, iterable: Any = ()) -> None:
        self.members: Any = []
        self.update(iterable)

    def __len__(self) -> int:
        return len(self.members)

    def __contains__(self, value: Any) -> bool:
        return value in self.members

    def add(self, value: Any) -> None:
        if value not in self.members:
            self.members.append(value)

    def update(self, iterable: Any) -> None:
        for value in iterable:
            self.add(value)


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
    require(arrays.is_even)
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
    sorted: ordered,
}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, own.__name__): own for own in (delete, unique, setdiff1d, flatnonzero, nonzero, argwhere)},
    **{getattr(np, own.__name__): own for own in (unravel_index, ix_, pad)},
    np.where: nonzero,
}
ON_LONG_SEQUENCES: dict[Any, Callable[..., Any]] = {list: listed, sorted: ordered, "tolist": tolist}
ON_GROWING_LISTS: dict[Any, Callable[..., Any]] = {
    own.__name__: own for own in (pop, index, remove, insert, reverse, sort)
}
WITH_GAPS: dict[Any, Callable[..., Any]] = {"reshape": reshape, np.reshape: reshape, "ravel": ravel, np.ravel: ravel}
