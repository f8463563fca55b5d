"""A plan: the buffers and steps that compute a graph on inputs of given shapes and strides."""

from typing import Literal, NamedTuple

from taut.dtypes import DType
from taut.graph import Node
from taut.planner.kernel import Kernel


class Buffer(NamedTuple):
    """Memory that steps refer to by its position in the plan. Strides count elements.

    - "input": the plan's first buffers, one for each input. Its address is that of its first element.
    - "result" and "temporary": dense, with positive strides, and for the runtime to allocate.
    - "returned": what a library call returns, copied if its strides are not these. It can be a result too.
    """

    role: Literal["input", "result", "temporary", "returned"]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType


class Window(NamedTuple):
    """The elements of a buffer that a library call reads."""

    buffer: int
    offset: int  # in elements, like the strides
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Launch(NamedTuple):
    """One run of a kernel. On a CPU that is `i32 kernel(ptr pointers, ptr words, i64 first_tile, i64 end_tile)`.

    Tiles may run in any order on any threads, with the same result. If a launch returns non-zero, the plan stops.
    """

    kernel: Kernel
    pointers: tuple[tuple[int, int], ...]  # a buffer and an offset in bytes
    words: tuple[int, ...]  # each fits an int64
    tiles: int
    nanoseconds: float  # a rough guess, for one thread
    roots: tuple[Node, ...]  # what it computes, for `explain`
    reason: str  # why they are stored


class LibraryCall(NamedTuple):
    """`node.op.reference(*operands, **node.attrs)`. A constant operand is given as its node."""

    node: Node
    operands: tuple[Window | Node, ...]
    result: int
    reason: str


class Plan(NamedTuple):
    """A plan changes a written input only after every launch that could fail.

    That input must not overlap another.
    """

    buffers: tuple[Buffer, ...]
    steps: tuple[Launch | LibraryCall, ...]
    results: tuple[int, ...]  # distinct buffers, one for each output

    def changes_an_input(self, launch: Launch) -> bool:
        stored = [launch.pointers[store.access.pointer][0] for store in launch.kernel.stores]
        return any(self.buffers[buffer].role == "input" for buffer in stored)
