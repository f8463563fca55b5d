"""Operations that move values without computing on them: views, joins, updates and gathers."""

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from taut.dtypes import DType
from taut.errors import AxisError, ExpressionError, IndexingError, SchemaError
from taut.graph.elementwise import astype, result_dtype
from taut.graph.leaves import Operand, as_node
from taut.graph.node import Node, Operation
from taut.graph.sizes import Dim, Shape, Size, Slice, broadcast_shapes, describe_shape, may_equal, sliced_length, volume
from taut.graph.traced import as_index

Key: TypeAlias = tuple[int | Slice | None, ...]  # an entry for every axis, and None for each new one


def normalize_axis(operation: str, axis: Any, rank: int) -> int:
    position = operator.index(axis)
    if not -rank <= position < rank:
        raise AxisError(f"error in {operation}: axis {axis} is out of range for {rank} axes")
    return position % rank


def normalize_axes(operation: str, axes: Any, rank: int) -> tuple[int, ...]:
    """Non-negative axes in the order given, from one axis, several, or None for all."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, (tuple, list, range)) else (axes,)
    positions = tuple(normalize_axis(operation, axis, rank) for axis in listed)
    if len(set(positions)) < len(positions):
        raise SchemaError(f"error in {operation}: axes {axes} name an axis twice")
    return positions


def as_shape(shape: Any) -> Shape:
    dims = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
    return tuple(d if isinstance(d, Size) else Size.of(d) if isinstance(d, str) else as_index(d) for d in dims)


def basic_key(key: Any, rank: int) -> Key:
    """The explicit form of an index made of integers, slices, None and an ellipsis."""
    entries = list(key) if type(key) is tuple else [key]
    ellipses = [position for position, entry in enumerate(entries) if entry is Ellipsis]
    used = sum(entry is not None for entry in entries) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexingError("error in index: an index can have only one ellipsis")
    if used > rank:
        raise IndexingError(f"error in index: {used} indices were given for {rank} axes")
    position = ellipses[0] if ellipses else len(entries)
    entries[position : position + 1] = [Slice()] * (rank - used)
    return tuple(map(_key_entry, entries))


def _key_entry(entry: Any) -> int | Slice | None:
    if isinstance(entry, slice):
        entry = Slice(*(None if n is None else as_index(n) for n in (entry.start, entry.stop, entry.step)))
        if entry.step == 0:
            raise SchemaError("error in index: a slice's step cannot be zero")
    if entry is None or isinstance(entry, Slice):
        return entry
    if isinstance(entry, (bool, np.bool_)) or not hasattr(entry, "__index__"):
        raise IndexingError(f"error in index: {entry!r} is not an integer, a slice, None or an ellipsis")
    return as_index(entry)  # type: ignore[no-any-return]


def numpy_key(key: Key) -> tuple[Any, ...]:
    """A key as NumPy takes it. The ellipsis keeps a rank-0 result an array."""
    return (*(slice(*entry) if isinstance(entry, Slice) else entry for entry in key), ...)


def _infer_index(x: Node, key: Key) -> tuple[Shape, DType]:
    shape: list[Dim] = []
    axes = iter(enumerate(x.shape))
    for entry in key:
        if entry is None:
            shape.append(1)
            continue
        axis, length = next(axes)
        if isinstance(entry, Slice):
            shape.append(sliced_length(length, entry))
        elif isinstance(length, int) and not -length <= entry < length:
            raise IndexingError(f"error in index: index {entry} is out of range for axis {axis} of {x.describe()}")
    return tuple(shape), x.dtype


def _infer_reshape(x: Node, shape: Shape) -> tuple[Shape, DType]:
    have, need = volume(x.shape), volume(shape)
    if not may_equal(have, need):
        problem = f"{x.describe()} has {have} elements, but {describe_shape(shape)} needs {need}"
        raise SchemaError(f"error in reshape: {problem}", shape, x.shape)
    return shape, x.dtype


def _check_stretch(operation: str, x: Node, shape: Shape) -> None:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    negative = any(isinstance(dim, int) and dim < 0 for dim in shape)
    if negative or x.ndim > len(shape) or not all(have == 1 or may_equal(have, need) for have, need in pairs):
        problem = f"{x.describe()} does not broadcast to {describe_shape(shape)}"
        raise SchemaError(f"error in {operation}: {problem}", shape, x.shape)


def _infer_broadcast(x: Node, shape: Shape) -> tuple[Shape, DType]:
    _check_stretch("broadcast_to", x, shape)
    return shape, x.dtype


def _infer_windows(x: Node, axis: int, length: int) -> tuple[Shape, DType]:
    whole = x.shape[axis]
    if length < 1 or (isinstance(whole, int) and length > whole):
        raise SchemaError(f"error in sliding_window_view: no window of {length} fits axis {axis} of {x.describe()}")
    return (*x.shape[:axis], sliced_length(whole, Slice(length - 1)), *x.shape[axis + 1 :], length), x.dtype


def _infer_concatenate(*parts: Node, axis: int) -> tuple[Shape, DType]:
    first = parts[0]
    for part in parts:
        others = (may_equal(a, b) for k, (a, b) in enumerate(zip(first.shape, part.shape, strict=False)) if k != axis)
        if part.ndim != first.ndim or not all(others):
            problem = f"{first.describe()} and {part.describe()} must agree on every axis but {axis}"
            raise SchemaError(f"error in concatenate: {problem}", first.shape, part.shape)
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return shape, result_dtype(*parts, operation="concatenate")


def _infer_update(x: Node, value: Node, key: Key) -> tuple[Shape, DType]:
    _check_stretch("assignment", value, _infer_index(x, key)[0])
    return x.shape, x.dtype


def _infer_take(x: Node, *indices: Node) -> tuple[Shape, DType]:
    if len(indices) > x.ndim or any(index.dtype.kind not in "iu" for index in indices):
        listed = ", ".join(index.describe() for index in indices)
        raise IndexingError(f"error in take: {x.describe()} cannot be indexed with {listed}")
    return broadcast_shapes("take", *(index.shape for index in indices)) + x.shape[len(indices) :], x.dtype


def _updated(x: Any, value: Any, key: Key) -> Any:
    result = np.array(x)
    result[numpy_key(key)] = value
    return result


def _laid_out(x: Any, order: tuple[int, ...]) -> Any:
    return np.array(np.transpose(x, order), order="C").transpose(np.argsort(order))


_moving = partial(Operation, can_fail=False)
INDEX = _moving("index", _infer_index, lambda x, key: np.asarray(x)[numpy_key(key)])
TRANSPOSE = _moving("transpose", lambda x, axes: (tuple(x.shape[a] for a in axes), x.dtype), np.transpose)
RESHAPE = _moving("reshape", _infer_reshape, lambda x, shape: np.reshape(x, shape))
BROADCAST = _moving("broadcast_to", _infer_broadcast, np.broadcast_to)
WINDOWS = _moving(
    "windows", _infer_windows, lambda x, axis, length: np.lib.stride_tricks.sliding_window_view(x, length, axis)
)
LAY_OUT = _moving("lay_out", lambda x, order: (x.shape, x.dtype), _laid_out)
CONCATENATE = _moving("concatenate", _infer_concatenate, lambda *parts, axis: np.concatenate(parts, axis))
UPDATE = _moving("update", _infer_update, _updated)
TAKE = Operation("take", _infer_take, lambda x, *indices: np.asarray(x)[(*indices, ...)])

VIEWS = frozenset({INDEX, TRANSPOSE, RESHAPE, BROADCAST, WINDOWS})


def index(x: Operand, key: Any) -> Node:
    """`x[key]` for a key of integers, slices, None and an ellipsis."""
    node = as_node(x)
    return INDEX(node, key=basic_key(key, node.ndim))


def update(x: Operand, key: Any, value: Operand) -> Node:
    """What `x` holds after `x[key] = value`, for a key as in `index`."""
    node, new = as_node(x), as_node(value)
    explicit = basic_key(key, node.ndim)
    surplus = new.ndim - sum(not isinstance(entry, int) for entry in explicit)
    if surplus > 0 and all(dim == 1 for dim in new.shape[:surplus]):
        new = index(new, (0,) * surplus)
    return UPDATE(node, astype(new, node.dtype), key=explicit)


def written_through(views: Iterable[Node], value: Node) -> Node:
    """What an array holds once a view of it holds `value`. `views` lead from that view back to the array."""
    for view in views:
        (whole,) = view.args
        if view.op is INDEX:
            value = UPDATE(whole, astype(value, whole.dtype), key=view.attrs["key"])
        elif view.op is TRANSPOSE:
            value = transpose(value, sorted(range(view.ndim), key=view.attrs["axes"].__getitem__))
        elif view.op is RESHAPE:
            value = reshape(value, whole.shape)
        else:
            raise ExpressionError(f"error in assignment: the result of {view.op.name} is read-only; copy it first")
    return value


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Node:
    node = as_node(x)
    order = tuple(reversed(range(node.ndim))) if axes is None else normalize_axes("transpose", axes, node.ndim)
    if len(order) != node.ndim:
        raise SchemaError(f"error in transpose: axes {axes} do not list every axis of {node.describe()}")
    return TRANSPOSE(node, axes=order)


def reshape(x: Operand, shape: Any) -> Node:
    """Reshape in row-major order. One length may be -1."""
    node, dims = as_node(x), as_shape(shape)
    known = [dim for dim in dims if not (isinstance(dim, int) and dim < 0)]
    if len(known) < len(dims):
        have, rest = volume(node.shape), volume(known)
        if len(known) + 1 < len(dims) or rest == 0 or (isinstance(have, int) and isinstance(rest, int) and have % rest):
            raise SchemaError(f"error in reshape: {node.describe()} cannot take the shape {dims}", dims, node.shape)
        dims = tuple(dim if dim in known else have // rest for dim in dims)
    return RESHAPE(node, shape=dims)


def broadcast_to(x: Operand, shape: Any) -> Node:
    return BROADCAST(as_node(x), shape=as_shape(shape))


def windows(x: Operand, length: int, axis: int) -> Node:
    """Sliding windows along one axis. The position in the window is a new last axis."""
    node = as_node(x)
    return WINDOWS(node, axis=normalize_axis("sliding_window_view", axis, node.ndim), length=as_index(length))


def lay_out(x: Operand, order: Sequence[int] | None = None) -> Node:
    """The same values, which a result holds with its axes in this order, outermost first. The default is row-major.

    Without it a result's memory follows its operands', as in NumPy.
    """
    node = as_node(x)
    return LAY_OUT(node, order=tuple(range(node.ndim) if order is None else order))


def concatenate(parts: Iterable[Operand], axis: int = 0) -> Node:
    nodes = [as_node(part) for part in parts]
    if not nodes or not all(node.ndim for node in nodes):
        raise SchemaError("error in concatenate: it needs at least one array, and none of rank 0")
    return CONCATENATE(*nodes, axis=normalize_axis("concatenate", axis, nodes[0].ndim))


def take(x: Operand, *indices: Operand) -> Node:
    """`x[i, j, ...]` with integer arrays, broadcast together, on the leading axes. A bad index raises IndexError."""
    return TAKE(as_node(x), *map(as_node, indices))
