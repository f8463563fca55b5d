"""Arrays put together from pieces. Slices, broadcasts and concatenations fuse without copies, so gathers are rare."""

import operator
from typing import Any

import numpy as np

from taut import graph
from taut.errors import SchemaError
from taut.functions.arithmetic import add, maximum, minimum, subtract
from taut.functions.conversions import dtype_named, in_order
from taut.functions.indexing import gather
from taut.functions.operands import Unsupported, arrays, check_cast, concrete, fixed, part, stored_as, tensor
from taut.functions.views import atleast_1d, atleast_2d, atleast_3d, expand_dims, flip, ravel
from taut.graph import Dim, Node, Operand, Size
from taut.graph.movement import as_shape, normalize_axis
from taut.graph.traced import as_index, example_of, is_traced

__all__ = [
    "append", "column_stack", "concatenate", "delete", "dstack", "hstack", "insert", "pad", "repeat", "roll", "stack",
    "tile", "vstack",
]  # fmt: skip


def concatenate(parts: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind") -> Node:
    nodes = [ravel(x) if axis is None else x for x in arrays(parts)]
    if nodes and (dtype is not None or casting != "same_kind"):
        target = graph.result_dtype(*nodes) if dtype is None else dtype_named(dtype)
        for x in nodes:
            check_cast("concatenate", x.dtype, target, casting)
        nodes = [stored_as(x, target) for x in nodes]
    if any(x.dtype.kind in "SU" for x in nodes) and len({x.dtype.kind for x in nodes}) > 1:
        raise Unsupported("text is joined with numbers")
    return graph.concatenate(nodes, 0 if axis is None else axis)


def stack(parts: Any, /, axis: int = 0, **options: Any) -> Node:
    nodes = list(arrays(parts))
    if len({x.ndim for x in nodes}) > 1:
        raise SchemaError(f"error in stack: the shapes of {', '.join(x.describe() for x in nodes)} differ")
    return concatenate([expand_dims(x, operator.index(axis)) for x in nodes], axis, **options)


def vstack(tup: Any, **options: Any) -> Node:
    return concatenate([atleast_2d(x) for x in arrays(tup)], 0, **options)


def hstack(tup: Any, **options: Any) -> Node:
    nodes = [atleast_1d(x) for x in arrays(tup)]
    return concatenate(nodes, 0 if nodes and nodes[0].ndim == 1 else 1, **options)


def dstack(tup: Any) -> Node:
    return concatenate([atleast_3d(x) for x in arrays(tup)], 2)


def column_stack(tup: Any) -> Node:
    return concatenate([graph.transpose(atleast_2d(x)) if x.ndim < 2 else x for x in arrays(tup)], 1)


def append(arr: Operand, values: Operand, axis: int | None = None) -> Node:
    return concatenate([arr, values], axis)


def flat_or_along(operation: str, a: Operand, axis: int | None) -> tuple[Node, int]:
    """The operand and the axis of a function that flattens when it is given no axis."""
    x = tensor(a)
    if axis is None or not x.ndim:
        x = ravel(x)
    return x, normalize_axis(operation, 0 if axis is None else axis, x.ndim)


def _picked(x: Node, axis: int, positions: Operand) -> Node:
    return in_order(gather(x, {axis: tensor(positions)}, axis), "C")


def _integers(value: Any, what: str) -> Any:
    """As an array, which holds objects where some are traced, since NumPy would pin those."""
    flat = [concrete(value, what)]
    while flat and all(type(x) in (tuple, list) for x in flat):
        flat = [item for x in flat for item in x]
    if not any(map(is_traced, flat)) or not all(type(example_of(x)) is int for x in flat):
        return np.asarray(concrete(value, what))
    array = np.empty(len(flat), object)
    for position, item in enumerate(flat):
        array[position] = item
    return array.reshape(np.shape(_examples(value)))


def _examples(value: Any) -> Any:
    return list(map(_examples, value)) if type(value) in (tuple, list) else example_of(value)


def _are_integers(array: Any) -> bool:
    return array.dtype.kind == "i" or (array.dtype.kind == "O" and any(map(is_traced, array.flat)))


def delete(arr: Operand, obj: Any, axis: int | None = None) -> Node:
    x, axis = flat_or_along("delete", arr, axis)
    length = fixed(x.shape[axis], "delete")
    if type(example_of(obj)) is int and -length <= obj < length:
        return graph.concatenate([part(x, axis, None, obj), part(x, axis, obj % length + 1)], axis)
    return _picked(x, axis, np.delete(np.arange(length), concrete(obj, "what is deleted")))


def insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> Node:
    x, axis = flat_or_along("insert", arr, axis)
    length, new = fixed(x.shape[axis], "insert"), stored_as(values, x.dtype)
    if type(example_of(obj)) is not int or not -length <= obj <= length or new.ndim > (x.ndim == 1):
        raise Unsupported("insert is defined for one position, and for a number or a vector in a vector")
    piece = graph.broadcast_to(new, _resized(x, axis, new.shape[0] if new.ndim else 1))
    return graph.concatenate([part(x, axis, None, obj), piece, part(x, axis, obj)], axis)


def _resized(x: Node, axis: int, length: Dim) -> tuple[Dim, ...]:
    return *x.shape[:axis], length, *x.shape[axis + 1 :]


def repeat(a: Operand, repeats: Any, axis: int | None = None) -> Node:
    x, axis = flat_or_along("repeat", a, axis)
    counts = _integers(repeats, "the number of repeats")
    if counts.size != 1 or counts.ndim > 1 or not _are_integers(counts):
        return _picked(x, axis, np.repeat(np.arange(fixed(x.shape[axis], "repeat")), repeats))
    copies = expand_dims(x, axis + 1)
    copies = graph.broadcast_to(copies, _resized(copies, axis + 1, counts.item()))
    return in_order(graph.reshape(copies, _resized(x, axis, x.shape[axis] * counts.item())), "C")


def tile(A: Operand, reps: Any) -> Node:
    x, counts = tensor(A), as_shape(reps)
    counts, dims = (1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape
    spaced = graph.index(x, (None,) * 2 * (len(dims) - x.ndim) + (None, slice(None)) * x.ndim)
    copies = graph.broadcast_to(spaced, [dim for pair in zip(counts, dims, strict=True) for dim in pair])
    return in_order(graph.reshape(copies, map(operator.mul, counts, dims)), "C")


def _periodic(length: Dim, count: Dim, before: int, mode: str) -> Node:
    """`count` positions in an axis that repeats, or is mirrored, for ever. The first is `before` its start."""
    steps, size = subtract(graph.iota(count), before), graph.size_node(length)
    if mode == "wrap":
        return graph.apply("remainder", steps, size)
    mirror = graph.size_node(2 * length - (2 if mode == "reflect" else 1))
    phase = graph.apply("remainder", steps, maximum(mirror, 1) if mode == "reflect" else add(mirror, 1))
    return minimum(phase, subtract(mirror, phase))


def roll(a: Operand, shift: Any, axis: Any = None) -> Node:
    x = tensor(a)
    if axis is None:
        return graph.reshape(roll(ravel(x), shift, 0), x.shape)
    pairs = np.broadcast(_integers(shift, "a shift"), concrete(axis, "an axis"))
    if pairs.ndim > 1:
        raise SchemaError("error in roll: shift and axis must be scalars or flat sequences")
    for distance, named in pairs:
        k = normalize_axis("roll", named, x.ndim)
        if isinstance(length := x.shape[k], Size):
            x = _picked(x, k, _periodic(length, length, operator.index(distance), "wrap"))
        elif cut := -as_index(distance) % (length or 1):
            x = graph.concatenate([part(x, k, cut), part(x, k, None, cut)], k)
    return x


def _per_side(value: Any, rank: int) -> Any:
    """A value of `pad` for each axis and each of its two sides."""
    return np.broadcast_to(value, (rank, 2))


def _margins(x: Node, axis: int, before: int, after: int, mode: str) -> tuple[Node, Node]:
    if mode == "edge":
        first, last = part(x, axis, 0, 1), part(x, axis, -1)
        return graph.broadcast_to(first, _resized(x, axis, before)), graph.broadcast_to(last, _resized(x, axis, after))
    skipped = int(mode == "reflect")
    mirrored = flip(x, axis)
    if mode == "wrap":
        return flip(part(mirrored, axis, 0, before), axis), part(x, axis, 0, after)
    return flip(part(x, axis, skipped, skipped + before), axis), part(mirrored, axis, skipped, skipped + after)


def _extended(x: Node, axis: int, widths: tuple[int, int], mode: str, values: Any) -> Node:
    length = x.shape[axis]
    if mode == "constant":
        fills = (stored_as(value, x.dtype) for value in values)
        head, tail = (graph.broadcast_to(fill, _resized(x, axis, n)) for fill, n in zip(fills, widths, strict=True))
    elif length == 0:
        raise SchemaError(f"error in pad: mode {mode!r} cannot extend the empty axis {axis} of {x.describe()}")
    elif mode == "edge" or (isinstance(length, int) and max(widths) < length):
        head, tail = _margins(x, axis, *widths, mode)
    else:
        return _picked(x, axis, _periodic(length, length + sum(widths), widths[0], mode))
    return graph.concatenate([piece for piece in (head, x, tail) if piece.shape[axis] != 0], axis)


def pad(array: Operand, pad_width: Any, mode: str = "constant", *, constant_values: Operand = None) -> Node:
    x, widths = tensor(array), _integers(pad_width, "a width")
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or not _are_integers(widths):
        raise Unsupported(f"pad has no definition for the mode {mode!r} and these widths")
    if any(width < 0 for width in widths.flat) or (constant_values is not None and mode != "constant"):
        raise SchemaError(f"error in pad: mode {mode!r} cannot take these widths and values")
    if isinstance(constant_values, Node) and not constant_values.ndim:
        values = [(constant_values, constant_values)] * x.ndim
    else:
        values = _per_side(0 if constant_values is None else concrete(constant_values, "the padding"), x.ndim)
    for axis, (before, after) in enumerate(_per_side(widths, x.ndim).tolist()):
        if before or after:
            x = _extended(x, axis, (before, after), mode, values[axis])
    return x
