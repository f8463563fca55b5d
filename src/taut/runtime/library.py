"""The steps of a plan that NumPy, or an operation's own Python code, carries out."""

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from contextvars import Context
from functools import partial
from sys import getrefcount
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from taut.dtypes import Array, DType
from taut.errors import SchemaError
from taut.graph import Node
from taut.graph.elementwise import WATCH_FINITE
from taut.graph.reference import evaluate_node
from taut.graph.sizes import dense_strides, describe_shape
from taut.planner.kernel import SAW_NON_FINITE
from taut.planner.layouts import memory_order
from taut.planner.plan import Buffer, LibraryCall, Plan, Window
from taut.runtime.sharing import shared
from taut.runtime.staging import allocate

QUIET = Context()  # running in a copy of this takes a tenth of the time that `np.errstate` does
QUIET.run(np.seterr, all="ignore")


def quietly(function: Callable[..., Any], *operands: Any) -> Any:
    """The call's result, without floating-point warnings, as from a kernel."""
    return QUIET.copy().run(function, *operands)


class Stopped(Exception):
    """A plan gave up before it changed an input: with a kernel's status, or because a library call raised the cause."""

    def __init__(self, status: int = 0) -> None:
        self.status = status


def evaluate_watching(node: Node, operands: Sequence[Any]) -> Any:
    """A node's value through NumPy. It raises the alarm where a kernel would."""
    _watch(node, value := evaluate_node(node, operands))
    return value


def _watch(node: Node, value: Any) -> None:
    if node.op is WATCH_FINITE and not np.isfinite(value).all():
        raise Stopped(SAW_NON_FINITE)


class LibraryStep:
    """A library call takes the objects that hold the buffers `slots`, and returns the array for the buffer `result`.

    The block of temporaries has the slot after the plan's last buffer.
    """

    def __init__(self, call: LibraryCall, plan: Plan, weak: Container[int], offsets: Mapping[int, int]) -> None:
        views = [operand for operand in call.operands if isinstance(operand, Window)]
        self.slots = [len(plan.buffers) if view.buffer in offsets else view.buffer for view in views]
        self.result = call.result
        result = plan.buffers[call.result]
        self._order = memory_order(call.node.ndim, [(result.shape, result.strides)])
        self._node = node = call.node
        self._evaluate = shared(node, partial(node.op.reference, **node.attrs), self._order)
        self._readers = [
            _reader(view, plan.buffers[view.buffer], offsets.get(view.buffer), view.buffer in weak) for view in views
        ]
        self._constants = [
            (position, evaluate_node(operand, ()))
            for position, operand in enumerate(call.operands)
            if isinstance(operand, Node)
        ]

    def __call__(self, *holders: Any) -> Array:
        operands = list(map(operator.call, self._readers, holders))
        for position, value in self._constants:
            operands.insert(position, value)
        node = self._node
        try:
            found = [np.asarray(quietly(self._evaluate, *operands), node.dtype)]
        except Exception as error:
            raise Stopped from error
        if found[0].shape != node.shape:
            shape = describe_shape(found[0].shape)
            raise SchemaError(f"error in {node.op.name}: it gave the shape {shape}, not {node.describe()}")
        _watch(node, found[0])
        return take_or_copy(found, self._order)


def take_or_copy(holder: list[Array], order: Sequence[int] | None) -> Array:
    """Take a library's result from the front of a list, as an array that nothing else refers to.

    Its axes get this order, by default the row-major one. What anyone else can reach may be an operand, a temporary,
    or a table that the function keeps.
    """
    array, unshared = holder.pop(0), object()
    is_new = getrefcount(array) == getrefcount(unshared) and array.flags.owndata
    if order is None:
        return array if is_new and array.flags.carray else array.copy()
    if is_new and array.transpose(order).flags.carray:
        return array
    copy = allocate(array.shape, dense_strides(array.shape, order), array.dtype)
    copy[...] = array
    return copy


def _reader(view: Window, buffer: Buffer, scratch_offset: int | None, weak: bool) -> Callable[[Any], Any]:
    """A function from the object that holds `buffer` to the operand."""
    if scratch_offset is None and (view.offset, view.shape, view.strides) == (0, buffer.shape, buffer.strides):
        return _python_scalar if weak else np.asarray
    if 0 in view.shape:
        return lambda _: np.empty(view.shape, buffer.dtype)
    size = buffer.dtype.itemsize
    low, high = extent(buffer.shape, buffer.strides)
    offset = (scratch_offset or 0) + (view.offset - low) * size
    window = partial(_window, view.shape, buffer.dtype, offset, tuple(stride * size for stride in view.strides))
    if buffer.role != "input":
        return window
    return lambda holder: window(_span(np.asarray(holder), high - low))


def extent(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """From an array's first element, the offset of its lowest one and the offset just past its highest one."""
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0) + 1


def without_repeats(array: Array) -> Array:
    """A view in which each broadcast axis has at most one element."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def _python_scalar(holder: Any) -> Any:
    return np.asarray(holder).item()


def _window(shape: tuple[int, ...], dtype: DType, offset: int, strides: tuple[int, ...], holder: Array) -> Array:
    return np.ndarray(shape, dtype, holder.ravel("K"), offset, strides)


def _span(array: Array, count: int) -> Array:
    """All the memory from an array's lowest element to its highest."""
    if array.flags.forc:
        return array
    ascending = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    return as_strided(ascending, (count,), (array.itemsize,))
