"""Finds NaNs and infinities, and decides whether one matters.

A kernel only notes that it saw one at a watched node. `diagnose` then runs the graph again in NumPy, works out which
elements reach a result, and has `taut.runtime.blame` follow the first bad one back to where it began.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taut.dtypes import Array, DType, fits_kernels, is_float, is_integer
from taut.graph import Node, apply, bitcast, data, definition, interpret, rebuild, reduce
from taut.graph.elementwise import CAST, WATCH_FINITE
from taut.graph.reductions import REDUCTIONS
from taut.runtime.cuda.arrays import DeviceArray
from taut.runtime.devices import on_host

Index = tuple[int, ...]

KERNEL_WORTHY = 1 << 20  # for fewer values, a check in NumPy is too quick to repay compiling one
_STREAMS = 8

_GIVE_INTEGERS = ("argmax", "argmin", "argsort", "argpartition", "searchsorted", "digitize", "quantize")
_QUANTIZE_INPUT = "to_quantize"  # an identity that marks what `quantize` is about to clamp


def can_be_non_finite(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def non_finite(array: Any) -> Array:
    """Where the NaNs and infinities are."""
    array = np.asarray(on_host(array))
    return np.asarray(~np.isfinite(array)) if can_be_non_finite(array.dtype) else np.broadcast_to(False, array.shape)


def without_repeats(array: Array) -> Array:
    """A view in which each broadcast axis has at most one element."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def _as_streams(array: Any) -> Array:
    """Rows that cover a dense array, and may overlap. Read side by side, they come from memory nearly twice as fast."""
    step = array.size // _STREAMS
    return np.lib.stride_tricks.sliding_window_view(array.ravel("K"), array.size - (_STREAMS - 1) * step)[::step]


def all_finite(array: Array | DeviceArray) -> bool:
    if not can_be_non_finite(array.dtype):
        return True
    if isinstance(array, np.ndarray) and 0 in array.strides:
        array = without_repeats(array)
    if array.size < (1 if type(array) is DeviceArray else KERNEL_WORTHY) or not fits_kernels(array.dtype):
        return bool(np.isfinite(on_host(array)).all())
    from taut.runtime.program import compute  # which imports this module

    # Without their signs, NaNs and infinities are the greatest bit patterns, and integers are quick to compare.
    streams = isinstance(array, np.ndarray) and (array.flags.c_contiguous or array.flags.f_contiguous)
    values = data(_as_streams(array) if streams else array)
    integer = np.dtype(f"i{array.itemsize}")
    magnitudes = apply("bitwise_and", bitcast(values, integer), int(np.iinfo(integer).max))
    (greatest,) = compute([reduce("max", reduce("max", magnitudes, 0) if streams else magnitudes)])
    return bool(np.isfinite(on_host(greatest).view(values.dtype)))


def extremes(array: Any) -> tuple[Any, Any]:
    """The least and the greatest value, found on the array's own device."""
    if type(array) is not DeviceArray:
        stored = without_repeats(array)
        return stored.min(), stored.max()
    from taut.runtime.program import compute  # which imports this module

    values = data(array)
    least, greatest = compute([reduce("min", values), reduce("max", values)])
    return on_host(least), on_host(greatest)


def locate(mask: Array) -> tuple[Index, int]:
    """The first true index in row-major order, and the number of them."""
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape))), int(np.count_nonzero(mask))


def _hides_floats(node: Node) -> bool:
    """Whether this makes integers of floats, so that a NaN would leave no trace in its result."""
    converts = node.op is CAST or node.op.name in _GIVE_INTEGERS or "dtype" in node.attrs
    integers = (converts and is_integer(node.dtype)) or node.op.name == _QUANTIZE_INPUT
    return integers and any(can_be_non_finite(arg.dtype) for arg in node.args)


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


def diagnose(roots: Sequence[Node], feeds: Mapping[Node, Any]) -> None:
    """Raise NonFiniteError for the first bad value that reaches a root. Return if every one of them is discarded."""
    from taut.runtime.blame import Replay  # which only a failed check needs

    with np.errstate(all="ignore"):
        Replay(watch(roots), feeds).check()
