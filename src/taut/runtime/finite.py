"""Finds NaNs and infinities, and marks where a graph watches for them.

A kernel only notes that it saw one at a watched node. `taut.runtime.blame` then works out whether it reaches a result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taut.dtypes import Array, DType, is_float, is_integer
from taut.graph import Node, definition, interpret, rebuild
from taut.graph.elementwise import WATCH_FINITE
from taut.graph.reductions import REDUCTIONS
from taut.runtime.devices import on_host

Index = tuple[int, ...]


def can_be_non_finite(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def non_finite(array: Any) -> Array:
    """Give a mask of the NaNs and infinities."""
    array = np.asarray(on_host(array))
    return np.asarray(~np.isfinite(array)) if can_be_non_finite(array.dtype) else np.broadcast_to(False, array.shape)


def locate(mask: Array) -> tuple[Index, int]:
    """The first true index in row-major order, and the number of them."""
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape))), int(np.count_nonzero(mask))


def _hides_floats(node: Node) -> bool:
    """Whether a node makes integers of floats, so that a NaN would leave no trace in its result."""
    converts = "dtype" in node.attrs and is_integer(node.dtype)
    return (converts or node.op.hides_nan) and any(can_be_non_finite(arg.dtype) for arg in node.args)


def _watched(node: Node) -> Node:
    return WATCH_FINITE(node) if can_be_non_finite(node.dtype) and node.op is not WATCH_FINITE else node


def watch(roots: Sequence[Node]) -> list[Node]:
    """The graph with a watch on its float results, and on floats where they become integers or indices."""

    def visit(node: Node, args: list[Node]) -> Node:
        if _hides_floats(node):
            return rebuild(node, [_watched(arg) for arg in args])
        node = rebuild(node, args)
        expanded = None if node.op.name in REDUCTIONS else definition(node)
        if expanded is None:
            return node
        (watched,) = interpret([expanded], visit, {arg: arg for arg in args})
        return node if watched is expanded else watched

    return [_watched(root) for root in interpret(roots, visit)]
