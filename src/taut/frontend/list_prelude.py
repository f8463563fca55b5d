"""What C does with lists that change as the program runs, as loops that the front end can read.

A NaN equals only itself, the very object, and has no order. So where one could matter, `require` leaves to CPython.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require


def taken(items: list[Any], start: int, step: int, count: int) -> list[Any]:
    found = []
    for k in range(count):
        found.append(items[start + k * step])
    return found


def put(items: list[Any], start: int, step: int, count: int, values: Any) -> None:
    copied = list(values)
    require(len(copied) == count)
    for k in range(count):
        items[start + k * step] = copied[k]


def joined(first: list[Any], second: list[Any]) -> list[Any]:
    found: list[Any] = []
    extend(found, first)
    extend(found, second)
    return found


def extend(items: list[Any], values: Any, /) -> None:
    for value in values:
        items.append(value)


def pop(items: list[Any], index: int, /) -> Any:
    item, count = items[index], len(items)
    for k in range(max(index % count, 0), count - 1):
        items[k] = items[k + 1]
    items.pop()
    return item


def insert(items: list[Any], index: int, item: Any, /) -> None:
    count, position = len(items), operator.index(index)
    position = max(position + count if position < 0 else position, 0)
    items.append(item)
    for k in range(count, position, -1):
        items[k], items[k - 1] = items[k - 1], items[k]


def reverse(items: list[Any], /) -> None:
    for k in range(len(items) // 2):
        items[k], items[len(items) - 1 - k] = items[len(items) - 1 - k], items[k]


def _find(items: list[Any], value: Any) -> int:
    require(value == value)
    for k, item in enumerate(items):
        if item == value:
            return k
    return -1


def contains(items: list[Any], value: Any) -> bool:
    return _find(items, value) >= 0


def index(items: list[Any], value: Any, /) -> int:
    position = _find(items, value)
    require(position >= 0)
    return position


def remove(items: list[Any], value: Any, /) -> None:
    pop(items, index(items, value))


def count(items: list[Any], value: Any, /) -> int:
    require(value == value)
    return sum(1 for item in items if item == value)


def ordered(values: Any, /, *, reverse: bool = False) -> list[Any]:
    """Sorts by merging runs of equal length, with the earlier of equal items first."""
    items, width = [value for value in values], 1  # noqa: C416
    for item in items:
        require(item == item)
    while width < len(items):
        merged = []
        for low in range(0, len(items), 2 * width):
            middle, high = min(low + width, len(items)), min(low + 2 * width, len(items))
            left, right = low, middle
            for _ in range(low, high):
                takes_right = left == middle or (
                    right < high and (items[left] < items[right] if reverse else items[right] < items[left])
                )
                merged.append(items[right if takes_right else left])
                left, right = left + (not takes_right), right + bool(takes_right)
        items, width = merged, 2 * width
    return items


def sort(items: list[Any], /, *, reverse: bool = False) -> None:
    found = ordered(items, reverse=reverse)
    for k in range(min(len(items), len(found))):
        items[k] = found[k]


def copy(items: list[Any], /) -> list[Any]:
    return taken(items, 0, 1, len(items))


def stack(arrays: list[Any], axis: int = 0) -> Any:
    return np.moveaxis(np.array(arrays), 0, axis).copy()


def concatenate(arrays: list[Any], /, axis: int = 0) -> Any:
    whole = np.array(arrays)
    shape = list(whole.shape[1:])
    shape[axis] = shape[axis] * len(whole)
    return np.moveaxis(whole, 0, axis % len(shape)).copy().reshape(shape)


def vstack(tup: list[Any]) -> Any:
    return stack(tup) if tup[0].ndim == 1 else concatenate(tup)


def hstack(tup: list[Any]) -> Any:
    return concatenate(tup, int(tup[0].ndim > 1))


def column_stack(tup: list[Any]) -> Any:
    return stack(tup, 1) if tup[0].ndim == 1 else concatenate(tup, 1)


# For lists of arrays.
JOINS: dict[Any, Callable[..., Any]] = {
    getattr(np, own.__name__): own for own in (stack, concatenate, vstack, hstack, column_stack)
}
METHODS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (copy, count, extend, index, insert, pop, remove, reverse, sort)
}
