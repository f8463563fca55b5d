"""The few operations that lowering adds to taut's own, because every runtime has something like them.

A `bare_` operation is the runtime's own, whose corners (NaN, a zero divisor) the rules that use it must keep clear of.
Shapes are operands, so that named axes stay dynamic.
"""

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from taut.dtypes import INT32, INT64, Array, DType
from taut.functions.operands import length_of
from taut.functions.scatters import SCATTER_ADD
from taut.graph import Dim, Node, Operation, Shape, Size, Slice, concatenate, data, where
from taut.graph.leaves import CONSTANT
from taut.graph.movement import INDEX
from taut.graph.sizes import volume

# The end of a slice that runs to the end of any axis. TFLite's indices have 32 bits.
FAR = 2**31 - 1
ANY_LENGTH = Size.of("?")  # it has no formula, and nothing may ask for its value


def _typed_by_maker(*_: Node, **__: Any) -> NoReturn:
    raise TypeError("a portable operation is given its shape and dtype by `make`")


def _truncate_divide(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y


def _slice(x: Array, starts: tuple[int, ...], stops: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    return x[tuple(map(slice, starts, stops, steps))]


def _top(x: Array, count: int) -> Any:
    return (x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :count]).astype(INT32)


def _scatter(indices: Array, values: Array, shape: Array) -> Any:
    return SCATTER_ADD.reference(values, indices[:, 0], shape=shape)


def _put(x: Array, rows: Array, positions: Any) -> Any:
    """Replaces the rows at distinct positions."""
    result = x.copy()
    result[positions] = rows
    return result


def _paste(x: Array, block: Array, starts: Array) -> Any:
    """Replaces a block. It lies outside only after a check has failed, when no value matters."""
    starts = np.clip(starts, 0, np.subtract(x.shape, block.shape))
    return _put(x, block, tuple(map(slice, starts, starts + block.shape)))


_ELEMENTWISE: dict[str, Any] = {
    "bare_maximum": np.maximum,
    "bare_minimum": np.minimum,
    "bare_truncate_divide": _truncate_divide,
    "bare_sqrt": np.sqrt,
    "bare_exp": np.exp,
    "bare_log": np.log,
    "bare_sin": np.sin,
    "bare_cos": np.cos,
    "bare_where": np.where,
    "bare_remainder": np.remainder,
    "bare_astype": lambda x, dtype: x.astype(dtype),
}
_OTHERS: dict[str, Any] = {
    "bare_sum": lambda x, axes, keepdims: np.sum(x, axes, x.dtype, keepdims=keepdims),
    "bare_prod": lambda x, axes, keepdims: np.prod(x, axes, x.dtype, keepdims=keepdims),
    "bare_max": lambda x, axes, keepdims: np.max(x, axes, keepdims=keepdims),
    "bare_min": lambda x, axes, keepdims: np.min(x, axes, keepdims=keepdims),
    "bare_any": lambda x, axes, keepdims: np.any(x, axes, keepdims=keepdims),
    "bare_argmax": np.argmax,
    "bare_argmin": np.argmin,
    "bare_cumsum": np.cumsum,
    "bare_cumprod": np.cumprod,
    "bare_matmul": np.matmul,
    "bare_reshape": np.reshape,
    "bare_broadcast": np.broadcast_to,
    "bare_slice": _slice,
    "bare_gather": np.take,
    "bare_gather_rows": lambda x, indices: np.take_along_axis(x, indices, -1),
    "bare_expand": np.expand_dims,
    "bare_scatter": _scatter,
    "bare_place": _scatter,  # for distinct indices
    "bare_range": lambda length: np.arange(length, dtype=INT32),
    "bare_shape": lambda x: np.array(x.shape, INT32),
    "bare_top": _top,
    "gather": np.take,
    "put": _put,
    "paste": _paste,
}
# These have no reference, so they are never computed at export. Of the runtimes' quantizations, the first divides by
# the scale and takes ties to even, and the second may do neither.
_OTHERS |= dict.fromkeys(("softmax", "bare_softmax", "log_softmax", "sigmoid", "top"))
_OTHERS |= dict.fromkeys(("quantize", "bare_quantize_exactly", "bare_quantize"))
# For the last four, see `relabelled` and `control`.
_OTHERS |= dict.fromkeys(("bare_nonzero", "relabel", "branch", "loop", "result"))
OPERATIONS = {
    name: Operation(name, _typed_by_maker, reference, elementwise=name in _ELEMENTWISE)
    for name, reference in (_ELEMENTWISE | _OTHERS).items()
}


def make(name: str, args: tuple[Node, ...], shape: Shape, dtype: DType, /, **attrs: Any) -> Node:
    return Node(OPERATIONS[name], args, attrs, shape, dtype)


def rebuilt(node: Node, args: Sequence[Node]) -> Node:
    """The node on other operands of the same shapes."""
    is_same = all(map(operator.is_, args, node.args))
    return node if is_same else Node(node.op, tuple(args), node.attrs, node.shape, node.dtype, node.origin, node.weak)


def relabelled(x: Node, shape: Shape) -> Node:
    """The same tensor, with other formulas for its lengths. It leaves no operator in the model."""
    return x if x.shape == shape else make("relabel", (x,), shape, x.dtype)


def shape_of(x: Node) -> Node:
    return make("bare_shape", (x,), (x.ndim,), INT32)


def nonzero(mask: Node) -> Node:
    """The positions at which a vector holds, as a column."""
    return make("bare_nonzero", (mask,), (ANY_LENGTH, 1), INT64)


def shape_vector(shape: Shape) -> Node:
    if isinstance(volume(dim or 1 for dim in shape), int):
        return data(np.array(shape, INT64).astype(INT32, casting="same_kind"))
    return concatenate([reshaped(length_of(dim), (1,)) for dim in shape])


def reshaped(x: Node, shape: Shape) -> Node:
    """Without reading a named length where it can, since a runtime plans best for shapes that need no values."""
    if x.shape == shape:
        return x
    named = [dim for dim in shape if not isinstance(dim, int)]
    if len(named) == 1 and 0 not in shape and volume(shape) == volume(x.shape):
        return make(
            "bare_reshape", (x, shape_vector(tuple(-1 if dim in named else dim for dim in shape))), shape, x.dtype
        )
    for axis, dim in enumerate(shape if named else ()):
        if dim == 1 and (*shape[:axis], *shape[axis + 1 :]) == x.shape:
            return make("bare_expand", (x,), shape, x.dtype, axis=axis)
    return make("bare_reshape", (x, shape_vector(shape)), shape, x.dtype)


def adds_axes(node: Node) -> bool:
    """Whether a node is an index that keeps every element where it is, as `x[:, None]` does."""
    return node.op is INDEX and set(node.attrs["key"]) <= {None, Slice()}


def stretched(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else make("bare_broadcast", (x, shape_vector(shape)), shape, x.dtype)


def counted(length: Dim) -> Node:
    """0, 1, ... length - 1 as int32."""
    return make("bare_range", (length_of(length),), (length,), INT32)


def gathered(x: Node, indices: Node, axis: int, name: str = "bare_gather") -> Node:
    """`np.take` with indices that are not negative, unless it is a "gather". The runtime refuses too large a one."""
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.ndim != 1:
        return reshaped(gathered(x, reshaped(indices, (volume(indices.shape),)), axis, name), shape)
    return make(name, (x, indices), shape, x.dtype, axis=axis)


def checked(x: Node, is_sound: Node) -> Node:
    """`x`, or an error in the runtime. A gather is the one operator that all of them check."""
    if is_sound.op is CONSTANT and is_sound.attrs["value"]:
        return x
    position = where(is_sound, np.int32(0), np.int32(2))
    passed = gathered(data(np.array([True, False])), position, 0)  # whose value is not known beforehand
    return where(passed, x, x.dtype.type(0))
