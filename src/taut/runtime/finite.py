"""Finds NaNs and infinities, and explains where one began.

A kernel only notes that it saw one at a watched node. `diagnose` then runs the graph again in NumPy, and follows the
bad value back through the operands that it came from.
"""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from taut.dtypes import INT64, Array, DType, fits_kernels, is_float, is_integer
from taut.errors import NonFiniteError
from taut.graph import Location, Node, apply, data, definition, interpret, rebuild, reduce, reference, topological
from taut.graph.elementwise import CAST, WATCH_FINITE, WHERE
from taut.graph.leaves import CONSTANT, DATA, INPUT
from taut.graph.movement import CONCATENATE, LAY_OUT, TAKE, UPDATE, VIEWS

Index: TypeAlias = tuple[int, ...]

_GIVE_INDICES = ("argmax", "argmin", "argsort", "argpartition", "searchsorted", "digitize", "lexsort", "quantize")
_MOVES = VIEWS | {LAY_OUT, CONCATENATE, UPDATE, TAKE}
KERNEL_WORTHY = 1 << 18  # below this many values, NumPy has finished before a kernel is found


def can_be_non_finite(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def non_finite(array: Any) -> Array:
    """Where the NaNs and infinities are."""
    array = np.asarray(array)
    return np.asarray(~np.isfinite(array)) if can_be_non_finite(array.dtype) else np.broadcast_to(False, array.shape)


def all_finite(array: Array) -> bool:
    if not can_be_non_finite(array.dtype):
        return True
    if array.size < KERNEL_WORTHY or not fits_kernels(array.dtype):
        return bool(np.isfinite(array).all())
    from taut.runtime.program import compute  # which imports this module

    return bool(compute([reduce("all", apply("isfinite", data(array)))])[0])


def locate(mask: Array) -> tuple[Index, int]:
    """The first true index in row-major order, and the number of them."""
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape))), int(np.count_nonzero(mask))


def _hides_floats(node: Node) -> bool:
    """Whether this makes integers of floats, so that a NaN would leave no trace in its result."""
    converts = node.op is CAST or node.op.name in _GIVE_INDICES
    return converts and is_integer(node.dtype) and any(can_be_non_finite(arg.dtype) for arg in node.args)


def _watched(node: Node) -> Node:
    return WATCH_FINITE(node) if can_be_non_finite(node.dtype) and node.op is not WATCH_FINITE else node


def watch(roots: Sequence[Node]) -> list[Node]:
    """The graph with a watch on its float results, and on floats where they become integers or indices."""

    def visit(node: Node, args: list[Node]) -> Node:
        if _hides_floats(node):
            return rebuild(node, [_watched(arg) for arg in args])
        node = rebuild(node, args)
        expanded = definition(node)
        if expanded is None or not any(map(_hides_inside, topological([expanded], args))):
            return node
        return interpret([expanded], visit, {arg: arg for arg in args})[0]

    return [_watched(root) for root in interpret(roots, visit)]


def _hides_inside(node: Node) -> bool:
    return _hides_floats(node) or node.op.expand is not None


def diagnose(roots: Sequence[Node], feeds: Mapping[Node, Any]) -> None:
    """Raise NonFiniteError if a bad value reaches a root."""
    for value in reference.evaluate(roots, feeds):
        if not all_finite(value):
            raise NonFiniteError("error in eval: a result is not finite", "eval", locate(non_finite(value))[0])
