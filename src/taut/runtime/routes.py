"""What a dispatcher needs to know to answer a call with a program, without running any Python."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from taut.runtime.contract import Signature
    from taut.runtime.program import Program


class Argument(NamedTuple):
    position: int  # keyword arguments follow the positional ones, in the call's order


class Held(NamedTuple):
    value: Any


class Cell(NamedTuple):
    cell: CellType


class Item(NamedTuple):
    """Of a dict, a tuple or a list."""

    container: Source
    key: Any


class Attribute(NamedTuple):
    owner: Source
    name: str


Source: TypeAlias = Argument | Held | Cell | Item | Attribute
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


class NativeProgram(NamedTuple):
    """`ptr main(ptr table, ptr inputs)` gives the call's answer, or MISS if the sizes or addresses do not suit."""

    address: int
    table: int
    signatures: list[Signature | None]  # None is any object, and in a shape or strides any number
    written: list[int]
    run: Callable[..., Any]  # the same function, for Python to call
    kept: list[Any]


class Route(NamedTuple):
    """Answers calls that have these arguments, pass the guards, and whose inputs are like the program's examples.

    It declines if a written input is read-only or overlaps another, or if an operation refuses the values.
    """

    positional: int
    keywords: tuple[str, ...]
    guards: tuple[Guard, ...]
    inputs: tuple[Source, ...]
    program: Program | NativeProgram
    # The call's answer: one result, a tuple of them, None, or what `answer(results, *arguments)` returns.
    answer: int | tuple[int, ...] | Callable[..., Any] | None = None
    scalars: frozenset[int] = frozenset()  # the results of rank 0 that become NumPy scalars first
