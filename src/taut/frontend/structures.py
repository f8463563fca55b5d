"""Nested tuples, lists and dicts, as functions take and return them."""

import copy
from collections.abc import Callable, Iterator
from typing import Any


def _is_dict(kind: type) -> bool:
    return kind is dict or (issubclass(kind, dict) and hasattr(kind, "is_structure"))


def _is_structure(kind: type) -> bool:
    return kind in (tuple, list) or _is_dict(kind) or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """Returns the same structure, with each leaf converted."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([mapped(convert, item) for item in value])
    if _is_dict(kind):
        converted = copy.copy(value)
        converted.update({key: mapped(convert, item) for key, item in value.items()})
        return converted
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make([mapped(convert, item) for item in value])
    return convert(value)


def holds(value: Any, test: Callable[[Any], bool], depth: int = 8) -> bool:
    """Tells whether some leaf passes. It looks only at the ends of a long sequence, and so is quick on any data."""
    kind = type(value)
    if not _is_structure(kind):
        return test(value)
    items = value.values() if _is_dict(kind) else value
    items = items if len(items) <= 64 else (next(iter(items)), next(reversed(items)))
    return depth > 0 and any(holds(item, test, depth - 1) for item in items if item is not value)


def leaves(value: Any) -> Iterator[Any]:
    """Yields the leaves in the order of `mapped`. A container that contains itself is entered once."""
    pending, entered = [value], set()
    while pending:
        kind = type(value := pending.pop())
        if not _is_structure(kind):
            yield value
        elif kind is tuple or id(value) not in entered:
            entered.add(id(value))
            pending += reversed(value.values() if _is_dict(kind) else value)
