"""Nested tuples, lists and dicts, as functions take and return them."""

from collections.abc import Callable, Iterator
from typing import Any


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """The same structure, with each leaf converted."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([mapped(convert, item) for item in value])
    if kind is dict:
        return {key: mapped(convert, item) for key, item in value.items()}
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make([mapped(convert, item) for item in value])
    return convert(value)


def leaves(value: Any) -> Iterator[Any]:
    """In the order in which `mapped` visits them."""
    kind = type(value)
    if kind in (tuple, list, dict) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        for item in value.values() if kind is dict else value:
            yield from leaves(item)
    else:
        yield value
