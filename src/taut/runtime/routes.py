"""What a dispatcher needs to know to answer a call with a program, without running any Python."""

from __future__ import annotations

import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias


class Argument(NamedTuple):
    position: int  # keyword arguments follow the positional ones, in the call's order


class Held(NamedTuple):
    value: Any


class Item(NamedTuple):
    """An item of a dict, a tuple or a list."""

    container: Source
    key: Any


class Attribute(NamedTuple):
    owner: Source
    name: str


Source: TypeAlias = Argument | Held | Item | Attribute
MISSING = object()  # what a source gives if it cannot be read: an empty cell, or an absent item or attribute


class Guard(NamedTuple):
    """A test of what a source gives.

    - "is": it is `expected`.
    - "equals": it has `expected`'s exact type and value, to the bit, and so have a tuple's items.
    - "type": its type is `expected`.
    - "length": it is a dict, a tuple or a list with `expected` items.
    - "keys": it is a dict whose keys, in order, are the tuple `expected`.
    - "same": it is what the source `expected` gives, and "other": it is not.
    - "passes": the function `expected` says so.
    """

    source: Source
    test: Literal["is", "equals", "type", "length", "keys", "same", "other", "passes"]
    expected: Any


class Signature(NamedTuple):
    """What an input must be like. All but the type are None for a Python scalar."""

    type: type
    dtype: Any
    shape: Any
    strides: Any


class NativeProgram(NamedTuple):
    """`ptr main(ptr table, ptr inputs)` gives the call's answer, or MISS if the inputs do not suit."""

    entry: array[int]  # the addresses of `main` and its table; while they are null, `run` is called instead
    signatures: list[Signature | None]  # None is any object, and in a shape or strides any number
    written: list[int]
    run: Callable[..., Any]  # the same function, for Python to call
    kept: list[Any]


class Route(NamedTuple):
    """Answers calls that have these arguments, pass the guards, and whose inputs fit the program's signatures.

    It declines if a written input is read-only or overlaps another, or if an operation refuses the values.
    """

    positional: int
    keywords: tuple[str, ...]
    guards: tuple[Guard, ...]
    inputs: tuple[Source, ...]
    program: NativeProgram


def pack_tuple(*items: Any) -> tuple[Any, ...]:
    """Pack results into a tuple. Native code recognises this function, and does the same without Python."""
    return items


as_scalar = operator.itemgetter(())


class Arrangement(NamedTuple):
    """How a graph's results become a call's answer. Without a function, it is the first result or the array written."""

    function: Callable[..., Any] | None = None
    scalars: tuple[int, ...] = ()  # the results of rank 0 that become NumPy scalars first

    def answer(self, results: list[Any], written: Sequence[Any] = ()) -> Any:
        for position in self.scalars:
            results[position] = as_scalar(results[position])
        return (results or written)[0] if self.function is None else self.function(*results)
