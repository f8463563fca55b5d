"""The memory that a program's statements refer to, and the Python objects that it can make from its values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from taut.dtypes import DType
from taut.graph import Dim, Node, Shape


class Buffer:
    """A variable that holds a counted reference to memory."""

    __slots__ = ("array", "layout", "number", "overlaps")

    def __init__(self, number: int, array: Any = None) -> None:
        self.number = number
        self.array = array  # a constant's values
        self.layout: View | None = None  # all of it that the program can reach
        self.overlaps: set[int] = {number}  # the numbers of the buffers that may share its memory

    def may_overlap(self, other: Buffer) -> bool:
        return other.number in self.overlaps

    def link(self, other: Buffer) -> None:
        self.overlaps.add(other.number)
        other.overlaps.add(self.number)

    def __repr__(self) -> str:
        return f"b{self.number}"


class View(NamedTuple):
    """Elements of a buffer. The offset and the strides count elements."""

    buffer: Buffer
    offset: Dim
    shape: Shape
    strides: Shape
    dtype: DType


class Held(NamedTuple):
    """An object that the compiled program keeps a reference to."""

    value: Any


class Given(NamedTuple):
    """The object that the program was given as this input."""

    position: int


class Number(NamedTuple):
    """A scalar, boxed as a Python object."""

    node: Node
    kind: type  # bool, int, float, complex, or the type of a NumPy scalar


@dataclass(eq=False)
class ArrayOf:
    """A view, as a NumPy array."""

    view: View
    is_base: bool | Node  # it is the very array that the buffer belongs to, and not a view of that
    writable: bool = True
    borrowed: bool = False  # nothing keeps it after the call that it is made for


@dataclass(eq=False)
class Apply:
    """A call of Python. Each such record is evaluated once, however many others refer to it."""

    function: Callable[..., Any]
    operands: tuple[Object, ...]


class PendingError:
    """The exception that made the program take an exit, as a signal handler's does, or else None."""


class Work:
    """About how many microseconds of Python's time the program has saved."""


# How to make a Python object from the program's values.
Object: TypeAlias = Held | Given | Number | ArrayOf | Apply | PendingError | Work


def _gather(part: Object, found: dict[int, Object]) -> None:
    if id(part) not in found:
        for operand in part.operands if isinstance(part, Apply) else ():
            _gather(operand, found)
        found[id(part)] = part


def parts_of(value: Object) -> list[Object]:
    """List each object that `value` is made from, once and after its own operands, and then `value`."""
    found: dict[int, Object] = {}
    _gather(value, found)
    # A view refers to its base, so bases are made first.
    return sorted(found.values(), key=lambda part: not (type(part) is ArrayOf and part.is_base))
