"""Views, updates and gathers as slices, reshapes and gathers along one axis."""

import numpy as np

from taut.dtypes import INT32, INT64
from taut.export import portable
from taut.export.lengths import forwards
from taut.export.portable import counted, gathered, reshaped, stretched
from taut.export.rules.values import NodeRule
from taut.export.shortcuts import unstretched
from taut.functions.operands import along, length_of, spread
from taut.graph import Dim, Node, Shape, Slice, apply, astype, concatenate, constant, index, size_node, where
from taut.graph.leaves import DATA, IOTA
from taut.graph.movement import INDEX, TAKE, TRANSPOSE
from taut.graph.sizes import sliced_length, volume

_WHOLE = Slice(0, portable.FAR, 1)
_FEW_AXES = 5  # every runtime slices and broadcasts this many


def _as_slice(entry: int | Slice) -> Slice:
    return entry if isinstance(entry, Slice) else Slice(entry, entry + 1 or None)


def _slices(node: Node) -> list[Slice]:
    """One for each axis of the operand."""
    return [_as_slice(entry) for entry in node.attrs["key"] if entry is not None]


def _sliced_shape(node: Node) -> Shape:
    entries = (entry for entry in node.attrs["key"] if entry is not None)
    pairs = zip(node.args[0].shape, entries, strict=True)
    return tuple(sliced_length(dim, entry) if isinstance(entry, Slice) else 1 for dim, entry in pairs)


def _along(x: Node, axis: int, part: Slice) -> Node:
    return index(x, along(axis, part))


def _index(node: Node) -> Node:
    (x,), parts = node.args, _slices(node)
    for axis, part in enumerate(parts):
        if (part.step or 1) < 0:
            last = length_of(x.shape[axis] - 1)
            x = gathered(x, apply("subtract", last, counted(x.shape[axis])), axis)
    forward = list(map(forwards, parts))
    if _sliced_shape(node) != x.shape and any(part != _WHOLE for part in forward):
        starts, stops, steps = zip(*forward, strict=True)
        x = portable.make("bare_slice", (x,), _sliced_shape(node), x.dtype, starts=starts, stops=stops, steps=steps)
    return reshaped(x, node.shape)


def _slice_by_gathering(node: Node) -> Node | None:
    """For more axes than a runtime's slice takes. Other failures are for want of the dtype."""
    (x,) = node.args
    if x.ndim <= _FEW_AXES:
        return None
    for axis, part in enumerate(map(Slice, *node.attrs.values())):
        if part != _WHOLE:
            x = gathered(x, _along(counted(x.shape[axis]), 0, part), axis)
    return reshaped(x, node.shape)


def _broadcast_by_gathering(node: Node) -> Node | None:
    """For more axes than a runtime's broadcast takes."""
    if node.ndim <= _FEW_AXES:
        return None
    x = reshaped(node.args[0], (1,) * (node.ndim - node.args[0].ndim) + node.args[0].shape)
    for axis, length in enumerate(node.shape):
        if x.shape[axis] != length:
            x = gathered(x, apply("minimum", counted(length), length_of(x.shape[axis] - 1)), axis)
    return x


def scattered(name: str, indices: Node, values: Node, length: Dim) -> Node:
    """Zeros with `length` rows, to which each row of `values` is added at its index."""
    shape = (length, *values.shape[1:])
    args = (reshaped(indices, (*indices.shape, 1)), values, portable.shape_vector(shape))
    return portable.make(name, args, shape, values.dtype)


def replace_along(x: Node, axis: int, replaced: Node, new: Node, stays: Node | bool = True) -> Node:
    """`new` is appended, and the positions that it replaces are read from there. Those that stay must be distinct."""
    length = x.shape[axis]
    appended = apply("add", counted(replaced.shape[0]), length_of(length))
    places = where(stays, replaced, appended)  # the others land past the end, where nothing reads them
    distances = scattered("bare_place", places, apply("subtract", appended, replaced), length + replaced.shape[0])
    sources = apply("add", counted(length), gathered(distances, counted(length), 0))
    return gathered(concatenate([x, new], axis), sources, axis)


def _update(node: Node) -> Node:
    x, value = node.args
    new = reshaped(stretched(value, INDEX(x, key=node.attrs["key"]).shape), _sliced_shape(node))
    layers = []
    for axis, part in enumerate(_slices(node)):
        if part != Slice():
            layers.append((x, axis, part))
            x = _along(x, axis, part)
    for outer, axis, part in reversed(layers):
        new = replace_along(outer, axis, _along(counted(outer.shape[axis]), 0, part), new)
    return reshaped(new, node.shape)


def _paste(node: Node) -> Node:
    """The axes up to the last that the block does not fill are taken as one, of rows."""
    x, block, starts = node.args
    count = 1 + max(axis for axis, length in enumerate(x.shape) if not axis or block.shape[axis] != length)
    positions = constant(INT32.type(0))
    for axis, length in enumerate(x.shape[:count]):
        own = apply("add", spread(counted(block.shape[axis]), axis, count), index(starts, axis))
        positions = apply("add", apply("multiply", positions, length_of(length)), own)
    rows, new = (reshaped(part, (volume(part.shape[:count]), *x.shape[count:])) for part in (x, block))
    args = rows, new, reshaped(positions, new.shape[:1])
    return reshaped(portable.make("put", args, rows.shape, x.dtype), x.shape)


def _windows(node: Node) -> Node:
    (x,), axis = node.args, node.attrs["axis"]
    starts = reshaped(counted(node.shape[axis]), (node.shape[axis], 1))
    picked = gathered(x, apply("add", starts, counted(node.attrs["length"])), axis)
    order = (*range(axis + 1), *range(axis + 2, node.ndim), axis + 1)
    return TRANSPOSE(picked, axes=order)


def flat_index(shape: Shape, indices: tuple[Node, ...], beyond: Dim | None = None) -> Node:
    """Positions in the leading axes, taken as one. A bad index gives one past the end, which the runtime refuses."""
    flat, valid = constant(INT32.type(0)), constant(True)
    for dim, given in zip(shape, indices, strict=False):
        length, position = length_of(dim), astype(given, INT32)
        for inside in (apply("less", given, length), apply("greater_equal", given, apply("negative", length))):
            valid = apply("logical_and", valid, inside)
        position = where(apply("less", position, 0), apply("add", position, length), position)
        flat = apply("add", apply("multiply", flat, length), position)
    return where(valid, flat, length_of(volume(shape[: len(indices)]) if beyond is None else beyond))


def _as_positions(indices: Node) -> Node:
    return astype(indices, INT32 if np.can_cast(indices.dtype, INT32) else INT64)


def _gather(node: Node) -> Node:
    (x, indices), axis = node.args, node.attrs["axis"]
    length = astype(size_node(x.shape[axis]), indices.dtype)
    counted_back = apply("add", indices, length)
    counted_back = where(apply("less", counted_back, 0), length, counted_back)  # which the runtime refuses
    return gathered(x, where(apply("less", indices, 0), counted_back, indices), axis)


def _take(node: Node) -> Node:
    x, indices = node.args[0], node.args[1:]
    rank = node.ndim - x.ndim + len(indices)
    if (once := tuple(map(unstretched, indices))) != indices:
        taken = TAKE(x, *once)
        if taken.shape == node.shape:
            return taken
    spans = [[k for k, dim in enumerate(given.shape, rank - given.ndim) if dim != 1] for given in indices]
    varying = [axis for span in spans for axis in span]
    if varying != sorted(set(varying)):
        rows = reshaped(x, (volume(x.shape[: len(indices)]), *x.shape[len(indices) :]))
        return gathered(rows, flat_index(x.shape, indices), 0)
    # Each index has axes of its own, as in x[rows[:, None], columns], so they are applied in turn, and in place.
    order = x.attrs["axes"] if x.op is TRANSPOSE else tuple(range(x.ndim))
    x = x.args[0] if x.op is TRANSPOSE else x
    for axis, given in zip(order, indices, strict=False):
        x = gathered(x, reshaped(_as_positions(given), (volume(given.shape),)), axis, "gather")
    return reshaped(TRANSPOSE(x, axes=order), node.shape)


def _counts(indices: Node, length: Dim) -> bool:
    """Whether these are 0, 1, ... length - 1, with axes of length 1 around them."""
    while portable.adds_axes(indices):
        indices = indices.args[0]
    if indices.op is DATA:
        return isinstance(length, int) and np.array_equal(indices.attrs["array"].ravel(), np.arange(length))
    return indices.op is IOTA and indices.shape == (length,)


def taken_from_rows(node: Node) -> Node | None:
    """A `take` that is `take_along_axis` on the last axis. Lowering would hide its counters, so it comes before."""
    x, *counters, indices = node.args
    if not counters or not x.ndim == indices.ndim == len(counters) + 1 or indices.shape[:-1] != x.shape[:-1]:
        return None
    for axis, (counter, length) in enumerate(zip(counters, x.shape, strict=False)):
        expected = tuple(length if k == axis else 1 for k in range(x.ndim))
        if (1,) * (x.ndim - counter.ndim) + counter.shape != expected or not _counts(counter, length):
            return None
    # LiteRT checks an index against the end of the whole tensor, so a bad one is sent that far.
    position = flat_index(x.shape[-1:], (indices,), beyond=volume(x.shape))
    return portable.make("bare_gather_rows", (x, position), node.shape, node.dtype)


RULES: dict[str, NodeRule] = {
    "iota": lambda node: astype(counted(node.shape[0]), INT64),
    "lay_out": lambda node: node.args[0],
    "reshape": lambda node: reshaped(node.args[0], node.shape),
    "broadcast_to": lambda node: stretched(node.args[0], node.shape),
    "index": _index,
    "bare_slice": _slice_by_gathering,
    "bare_broadcast": _broadcast_by_gathering,
    "update": _update,
    "paste": _paste,
    "put": lambda node: replace_along(node.args[0], 0, node.args[2], node.args[1]),
    "windows": _windows,
    "take": _take,
    "gather": _gather,
    "bare_place": lambda node: portable.make("bare_scatter", node.args, node.shape, node.dtype),
}
