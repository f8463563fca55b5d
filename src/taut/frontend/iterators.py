"""An iteration is a tuple that says what a loop runs over. This makes a real iterator of one, for CPython.

("range", start, count, step), ("array", array), ("items", sequence), ("rows", sequence, length),
("entries", dict, length, view), ("enumerate", iteration, start),
("reversed", iteration), ("zip", *iterations), ("ndindex", *lengths), ("product", *ranges), ("pairs", range)

Items that are reversed also have the length that they began with.
"""

from collections import deque
from collections.abc import Iterator, MappingView
from itertools import combinations, islice, product
from typing import Any

import numpy as np


def resumed(iteration: tuple[Any, ...], position: int) -> Iterator[Any]:
    """Returns an iterator over what is left once so many items have been taken."""
    kind, *parts = iteration
    if kind == "enumerate":
        return enumerate(resumed(parts[0], position), int(parts[1]) + position)
    if kind == "zip":
        return zip(*(resumed(part, position) for part in parts), strict=False)
    if kind == "entries" and len(parts[0]) != parts[1]:
        return _changed_size()
    if kind == "ndindex":
        return islice(np.ndindex(*parts), position, None)
    if kind in ("product", "pairs"):
        ranges = list(map(_sequence, parts))
        return islice(product(*ranges) if kind == "product" else combinations(ranges[0], 2), position, None)
    sequence = _sequence(parts[0] if kind == "reversed" else iteration)
    if kind == "reversed" and type(sequence) in (list, bytearray):
        return _backwards(sequence, parts[0][2] - 1 - position)
    if type(sequence) in (list, deque, bytearray) or isinstance(
        sequence, MappingView
    ):  # which may change while it is iterated over
        return islice(reversed(sequence) if kind == "reversed" else iter(sequence), position, None)
    rest: Iterator[Any] = iter((sequence[::-1] if kind == "reversed" else sequence)[position:])
    return rest


def _changed_size() -> Iterator[Any]:
    """Returns CPython's own iterator over a dict that has grown, which raises when it is next asked."""
    iterator = iter(mapping := {0: 0})
    mapping[1] = 1
    return iterator


def _backwards(sequence: Any, index: int) -> Iterator[Any]:
    """Yields items down from an index that dates from the loop's start, since the list may have changed."""
    while 0 <= index < len(sequence):
        yield sequence[index]
        index -= 1


def _sequence(iteration: tuple[Any, ...]) -> Any:
    if iteration[0] == "entries":
        return getattr(iteration[1], iteration[3])()
    if iteration[0] != "range":
        return iteration[1]
    start, count, step = map(int, iteration[1:])
    return range(start, start + max(count, 0) * step, step)
