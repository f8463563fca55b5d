"""`x[key]` and `x[key] = value`, for every kind of key whose result has a shape known in advance."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, INT64
from taut.errors import IndexingError, SchemaError
from taut.functions.operands import Unsupported, concrete, holds_node, operand, stored_as, stretched, tensor
from taut.functions.operations import same_schema
from taut.graph import Node, Operand, Operation, Slice
from taut.graph.leaves import CONSTANT
from taut.graph.sizes import broadcast_shapes, may_equal

_ALL = slice(None)
ARRAY = "array"  # marks the places of a scatter's key that its operands fill


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is ... or entry.__class__ in (int, slice, Slice) or isinstance(entry, np.integer)


def is_basic(key: Any) -> bool:
    """Whether NumPy answers this key with a view or an element, and not with a gathered copy."""
    return all(map(_is_basic, key)) if type(key) is tuple else _is_basic(key)


def _entry(entry: Any) -> Any:
    """A basic index as it is, a boolean mask whose values are known as an array, and any other index as a node."""
    if isinstance(entry, slice):
        return slice(*(concrete(bound, "a slice's bound") for bound in (entry.start, entry.stop, entry.step)))
    if type(entry) is Node and entry.op is CONSTANT:
        entry = entry.attrs["value"]
    if _is_basic(entry):
        return entry
    if isinstance(entry, str):
        raise Unsupported("a field of a structured array has no definition")
    if not holds_node(entry):
        array = np.asarray(entry)
        if array.dtype == BOOL:
            return array
        entry = array.astype(INT64) if array.size == 0 and not isinstance(entry, np.ndarray) else array
    node = operand(entry)
    if node.dtype.kind not in "biu":
        raise IndexingError(f"error in index: an index must hold integers or booleans, not {node.describe()}")
    return node


def _entries(key: Any) -> list[Any]:
    return [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, (Node, np.ndarray)) and entry.dtype == BOOL


def _axes_used(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def without_ellipsis(entries: Sequence[Any], slices: list[Any]) -> list[Any]:
    """A key's entries with these slices in place of its ellipsis, or else at its end."""
    position = next((k for k, entry in enumerate(entries) if entry is ...), len(entries))
    return [*entries[:position], *slices, *entries[position + 1 :]]


def gathers_in_place(entries: Sequence[Any]) -> bool:
    """Whether the gathered axes stay in place, as all integer and array indices are adjacent. If not, they go first."""
    places = [k for k, e in enumerate(entries) if not (e is None or e is ... or isinstance(e, (slice, Slice)))]
    return places[-1] - places[0] < len(places)


def _spelled_out(x: Node, entries: list[Any]) -> list[Any]:
    """The entries with full slices in place of the ellipsis, and each mask checked against its axes."""
    used = sum(map(_axes_used, entries))
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    if used > x.ndim or len(ellipses) > 1:
        raise IndexingError(f"error in index: too many indices were given for {x.describe()}")
    spelled = without_ellipsis(entries, [_ALL] * (x.ndim - used))
    axis = 0
    for entry in spelled:
        if _is_mask(entry) and not all(map(may_equal, entry.shape, x.shape[axis:])):
            if 0 in entry.shape:
                raise Unsupported("an empty mask has another shape than its axes")  # which NumPy may allow
            raise IndexingError(f"error in index: a mask of shape {entry.shape} does not match {x.describe()}")
        axis += _axes_used(entry)
    return spelled


def _gather(x: Node, entries: list[Any]) -> Node:
    basic: list[Any] = []
    picked: dict[int, Node] = {}  # by axis of x[basic]
    first = rank = 0
    for entry in _spelled_out(x, entries):
        if _is_mask(entry):
            if isinstance(entry, Node):
                raise Unsupported("selection by a mask has a shape that depends on the data")
            indices = [graph.data(positions) for positions in np.atleast_1d(entry).nonzero()]
        else:
            indices = [entry] if isinstance(entry, Node) else []
        if indices:
            first = first if picked else rank
            picked.update(enumerate(indices, rank))
            basic += [_ALL if entry.ndim or not _is_mask(entry) else None] * len(indices)
            rank += len(indices)
        else:
            basic.append(entry)
            rank += entry is None or isinstance(entry, (slice, Slice))
    view = x if all(entry == _ALL for entry in basic) else graph.index(x, tuple(basic))
    return gather(view, picked, first if gathers_in_place(entries) else 0)


def gather(x: Node, indices: dict[int, Node], position: int) -> Node:
    """Index some axes with arrays. The axes of the arrays' common shape start at `position` in the result."""
    try:
        count = len(broadcast_shapes("index", *(index.shape for index in indices.values())))
    except SchemaError as error:
        raise IndexingError(str(error)) from None
    order = [*indices, *(axis for axis in range(x.ndim) if axis not in indices)]
    taken = graph.take(x if order == sorted(order) else graph.transpose(x, order), *indices.values())
    if not position or not count:
        return taken
    return graph.transpose(
        taken, [*range(count, count + position), *range(count), *range(count + position, taken.ndim)]
    )


def getitem(x: Operand, key: Any) -> Node:
    node, entries = tensor(x), _entries(key)
    return graph.index(node, tuple(entries)) if all(map(_is_basic, entries)) else _gather(node, entries)


def marked_key(key: Any) -> tuple[tuple[Any, ...], list[Node]]:
    """A key as a scatter's attribute, and the arrays that were in it."""
    entries = _entries(key)
    marked = tuple(
        Slice(e.start, e.stop, e.step) if isinstance(e, slice) else e if _is_basic(e) else ARRAY for e in entries
    )
    return marked, [operand(entry) for entry in entries if not _is_basic(entry)]


def scatter_key(key: tuple[Any, ...], indices: Iterable[Any]) -> tuple[Any, ...]:
    """The key that a scatter was given, with these indices in the places of its arrays."""
    remaining = iter(indices)
    return tuple(next(remaining) if e == ARRAY else slice(*e) if isinstance(e, Slice) else e for e in key)


def _scattered(x: Any, value: Any, *indices: Any, key: tuple[Any, ...]) -> Any:
    result = np.array(x)
    result[scatter_key(key, indices)] = value
    return result


SCATTER = Operation("scatter", same_schema, _scattered)


def _fill_masked(x: Node, entries: list[Any], value: Node) -> Node:
    """`x[entries] = value` for one mask among basic indices, where the value does not vary along the mask."""
    spelled = _spelled_out(x, entries)
    position = next(k for k, entry in enumerate(spelled) if _is_mask(entry))
    mask, after = operand(spelled[position]), spelled[position + 1 :]
    key = (*spelled[:position], *[_ALL] * mask.ndim, *after)
    if trailing := sum(entry is None or isinstance(entry, (slice, Slice)) for entry in after):
        mask = graph.index(mask, (..., *[None] * trailing))
    if all(entry == _ALL for entry in key):
        return graph.where(mask, stretched(value, x.shape) if value.ndim else value, x)
    return graph.update(x, key, graph.where(mask, value, graph.index(x, key)))


def setitem(x: Operand, key: Any, value: Operand) -> Node:
    """What `x` holds after `x[key] = value`."""
    node, entries = tensor(x), _entries(key)
    new = stored_as(value, node.dtype)
    indices = [entry for entry in entries if not _is_basic(entry)]
    are_integers = (
        isinstance(e, (int, np.integer)) or (not _is_basic(e) and not _is_mask(e) and not operand(e).ndim)
        for e in entries
    )
    if new.ndim and len(entries) == node.ndim and all(are_integers):
        raise Unsupported(f"one element is assigned {new.describe()}")
    if not indices:
        return graph.update(node, tuple(entries), new)
    if len(indices) == 1 and _is_mask(indices[0]):
        if new.ndim == 0 or (len(entries) == 1 and new.ndim <= node.ndim - indices[0].ndim):
            return _fill_masked(node, entries, new)
    elif not any(isinstance(entry, Node) and _is_mask(entry) for entry in indices):
        graph.update(_gather(node, entries), ..., new)  # raises now if the value does not fit
    _spelled_out(node, entries)
    marked, arrays = marked_key(tuple(entries))
    return SCATTER(node, new, *arrays, key=marked)
