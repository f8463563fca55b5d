"""The one node type of the expression graph, and the record that defines an operation."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias, cast

from taut.dtypes import DType, name_of
from taut.graph.sizes import Shape, describe_shape

Region: TypeAlias = tuple[range, ...]  # ascending positions on each axis of an array


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """What an operation means. Each callable takes the operands by position and the attributes by name.

    The planner generates code for the primitives, replaces an operation that has `expand` with its definition, and
    makes a library call to `reference` for any other.
    """

    name: str
    infer: Callable[..., tuple[Shape, DType]]  # on nodes; raises where the operands do not suit
    reference: Callable[..., Any]  # on NumPy arrays, which it must not change
    expand: Callable[..., Node] | None = None  # on nodes; may return NotImplemented to get the library call
    elementwise: bool = False  # each result depends only on the broadcast operands at the same index
    can_fail: bool = True  # on some values, though their shapes and dtypes suit; ignored if it is elementwise
    # From a node, the axes of its only operand that each result needs whole. The others keep their places.
    spans: Callable[[Node], tuple[int, ...]] | None = None
    # From a node and a region of it, the region that it reads of each operand. The rules are in `graph.regions`.
    needs: Callable[[Node, Region], list[Region]] | None = None
    hides_nan: bool = False  # a NaN or an infinity in an operand leaves no trace in what is made of the result

    def __call__(self, *args: Node, **attrs: Any) -> Node:
        shape, dtype = self.infer(*args, **attrs)
        return Node(self, args, attrs, shape, dtype, caller())

    def __repr__(self) -> str:
        return f"<operation {self.name}>"


def along_axis(node: Node) -> tuple[int, ...]:
    return (node.attrs["axis"] % node.ndim,)


class Location(NamedTuple):
    """A place in the user's source. A formula gives its own text, and the columns of the operation in it."""

    file: str
    line: int
    text: str | None = None
    columns: tuple[int, int] | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


# Finding a frame's line number is slow, so it is put off until a message needs it.
Origin: TypeAlias = tuple[CodeType, int] | Location | None


class Node:
    """An operation applied to other nodes. Only `origin`, which is a note for messages, may change once it is made.

    Attributes are hashable values. A `weak` node stands for a Python scalar, which does not widen other operands.
    """

    __slots__ = ("__weakref__", "args", "attrs", "dtype", "op", "origin", "shape", "weak")

    def __init__(
        self,
        op: Operation,
        args: tuple[Node, ...],
        attrs: Mapping[str, Any],
        shape: Shape,
        dtype: DType,
        origin: Origin = None,
        weak: bool = False,
    ) -> None:
        self.op = op
        self.args = args
        self.attrs = attrs
        self.shape = shape
        self.dtype = dtype
        self.origin = origin
        self.weak = weak

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape, for code that runs only once every named axis has its length."""
        return cast(tuple[int, ...], self.shape)

    @property
    def location(self) -> Location | None:
        if self.origin is None or isinstance(self.origin, Location):
            return self.origin
        code, offset = self.origin
        lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
        return Location(code.co_filename, next(lines, code.co_firstlineno))

    def describe(self) -> str:
        return f"{describe_shape(self.shape)} {name_of(self.dtype)}"

    def __repr__(self) -> str:
        return f"<{self.op.name}: {self.describe()}>"


_LIBRARIES = ("taut.", "numpy.")
# While a function is being read and not run, a list whose one item is the place that has been reached.
READING: ContextVar[list[Origin] | None] = ContextVar("the line being read", default=None)


def caller() -> Origin:
    """The innermost place on the stack that is outside taut and NumPy."""
    if (place := READING.get()) is not None:
        return place[0]
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    return None if frame is None else (frame.f_code, frame.f_lasti)
