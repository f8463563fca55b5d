"""`x[key]` and `x[key] = value` for arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from taut import graph
from taut.frontend import arrays, library, numbers, routines, selections, strides
from taut.frontend.flow import Flow
from taut.frontend.values import Array, Choice, Scalar, is_number, type_of
from taut.functions import Unsupported
from taut.graph import Dim, Size
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.ir.facts import TINY

_UNSIGNED = np.dtype(np.uint64)


def _entries(b: Flow, key: Any) -> list[Any]:
    """Each integer as a size, and each slice with sizes for its bounds."""

    def entry(value: Any) -> Any:
        if type(value) is slice:
            bounds = (value.start, value.stop, value.step)
            return slice(*(None if b.resolved(x) is None else b.facts.as_length(numbers.size(b, x)) for x in bounds))
        is_scalar = (type(value) is Array and value.is_scalar and not b.is_graph) or is_number(value)
        if type(value) is Choice or (
            is_scalar and np.dtype(type_of(value)).kind in "iu" and not (b.is_graph and type(value) is Scalar)
        ):
            return numbers.size(b, value)
        return value

    return [entry(b.resolved(value)) for value in (key if isinstance(key, tuple) else (key,))]


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is ... or type(entry) in (int, Size, slice)


def _shown(b: Flow, entry: Any) -> Any:
    if type(entry) is slice:
        return slice(*(None if x is None else b.facts.shown(x) for x in (entry.start, entry.stop, entry.step)))
    return b.facts.shown(entry) if type(entry) is Size else entry


def _is_static(b: Flow, entry: Any) -> bool:
    parts = (entry.start, entry.stop, entry.step) if type(entry) is slice else (entry,)
    return all(type(part) is not Size or b.facts.is_length(part) for part in parts)


def position(b: Flow, index: Dim, length: Dim) -> Dim:
    """An index counted from the start, and checked."""
    if b.is_at_least(index):
        b.require(length - 1, index)
        return index
    if b.is_at_least(-1, index):
        b.require(index + length)
        return index + length
    node, limit = b.integer(index), b.integer(length)
    wrapped = b.select(b.apply("less", node, 0), b.apply("add", node, limit), node)
    is_inside, is_plain = (b.apply("less", *(b.cast(x, _UNSIGNED) for x in (k, limit))) for k in (wrapped, node))
    b.check(is_inside, ir.Usually(is_plain, wrapped, node))
    return numbers.bounded(b, wrapped, 0, length - 1)


def span(b: Flow, part: slice, length: Dim) -> tuple[Dim, Dim, Dim]:
    """Where a slice starts, its step, and its length."""
    step = 1 if part.step is None else b.facts.shown(part.step)
    if type(step) is Size and not b.is_model:  # CPython deals with one that turns out not to be positive
        b.require(step, 1)
        b.require(2**31, step)
        start, _, reach = span(b, slice(part.start, part.stop), length)
        step = numbers.bounded(b, b.apply("maximum", b.integer(step), 1), 1, 2**31)
        return (
            start,
            step,
            numbers.bounded(b, b.apply("floor_divide", *map(b.integer, (reach + step - 1, step))), 0, reach),
        )
    if type(step) is Size or (step := int(step)) == 0:
        raise Unsupported("a slice's step is zero, or changes as the program runs")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def placed(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        if b.is_at_least(bound):
            return bound if b.is_at_least(high, bound) else clamped(bound)
        return bound + length if b.is_at_least(-1, bound) and b.is_at_least(bound + length, low) else clamped(bound)

    def clamped(bound: Dim) -> Dim:
        if b.facts.is_early(bound) and b.facts.is_early(length):
            return high if b.is_at_least(bound) else low
        node = b.integer(bound)
        if not b.is_at_least(bound):
            node = b.select(b.apply("less", node, 0), b.apply("add", node, b.integer(length)), node)
        inside = b.apply("maximum", b.apply("minimum", node, b.integer(high)), b.integer(low))
        return numbers.bounded(b, inside, low, high)

    start, stop = placed(part.start, low if step > 0 else high), placed(part.stop, high if step > 0 else low)
    reach = stop - start if step > 0 else start - stop
    if not b.is_at_least(reach):
        reach = 0 if b.facts.is_early(reach) else numbers.bounded(b, b.apply("maximum", b.integer(reach), 0), 0, length)
    return start, step, (reach + abs(step) - 1) // abs(step)


def _viewed(b: Flow, array: Array, entries: list[Any]) -> Array:
    if b.is_graph or (all(_is_static(b, entry) for entry in entries) and all(map(b.facts.is_early, array.view.shape))):
        key = tuple(_shown(b, entry) for entry in entries)
        return arrays.stepped(b, array, arrays.defined(graph.index, strides.stand_in(b.facts, array.view), key))
    view = array.view
    used = sum(entry is not None and entry is not ... for entry in entries)
    gaps = [k for k, entry in enumerate(entries) if entry is ...]
    if used > array.ndim or len(gaps) > 1:
        raise Unsupported("it raises IndexError")
    gap = gaps[0] if gaps else len(entries)
    axes, offset, layout = iter(zip(view.shape, view.strides, strict=True)), view.offset, []
    for entry in (*entries[:gap], *[slice(None)] * (array.ndim - used), *entries[gap + 1 :]):
        length, stride = (1, 0) if entry is None else next(axes)
        if type(entry) is slice:
            start, step, length = span(b, entry, length)
            offset, stride = offset + start * stride, stride * step
        elif entry is not None:
            offset += position(b, entry, length) * stride
            continue
        layout.append((length, stride))
    shape, steps = tuple(zip(*layout, strict=True)) or ((), ())
    return Array(array.storage, ir.View(view.buffer, offset, shape, steps, view.dtype), None, False, array.writable)


def _is_element(array: Array, entries: list[Any]) -> bool:
    return len(entries) == array.ndim and all(type(entry) in (int, Size) for entry in entries)


def _is_put_off(b: Flow, part: Array) -> bool:
    """Whether one element is better left in the graph than given memory."""
    return b.is_graph or (part.storage in b.state.lazy and part.steps is not None and not b.has_loops)


def _split(b: Flow, array: Array, entries: list[Any]) -> tuple[Array, tuple[Any, ...]]:
    """For a key with arrays in it: the view that its slices give, and the key for that view."""
    if all(_is_static(b, x) for x in entries if type(x) is slice):
        view, rest = array, entries
    elif any(x is None or (type(x) is Array and x.dtype.kind == "b") for x in entries):
        raise Unsupported("it indexes with a mask and with a slice that changes as the program runs")
    else:
        view = _viewed(b, array, [x if type(x) is slice or x is ... else slice(None) for x in entries])
        rest = [slice(None) if type(x) is slice else x for x in entries]
    return view, tuple(Scalar(np.int64, b.integer(x)) if type(x) is Size else _shown(b, x) for x in rest)


def _positions(b: Flow, mask: Array, length: Dim) -> Array:
    """Where a mask holds along an axis of this length. NumPy too indexes by way of these."""
    b.facts.agreement(length, mask.view.shape[0])
    b.held.append(found := selections.made(b, selections.call(b, routines.of_numpy(np.flatnonzero), (mask,), {})))
    return found  # type: ignore[no-any-return]


def _has_positions(b: Flow, mask: Any) -> bool:
    is_mask = type(mask) is Array and mask.ndim == 1 and mask.dtype.kind == "b"
    return is_mask and not (b.is_graph or b.is_model or b.is_on_gpu or b.is_deriving)


def _with_positions(b: Flow, array: Array, entries: list[Any]) -> list[Any]:
    """Turns a mask among slices, as in `x[:, mask]`, into positions, which a kernel can gather."""
    axes = [axis for axis, entry in enumerate(entries) if type(entry) is not slice]
    if len(axes) != 1 or len(entries) > array.ndim or not _has_positions(b, entries[axes[0]]):
        return entries
    b.held += [array, *entries]
    (axis,) = axes
    return [*entries[:axis], _positions(b, entries[axis], array.view.shape[axis]), *entries[axis + 1 :]]


def getitem(b: Flow, array: Any, key: Any) -> Any:
    if (selection := selections.select(b, array, key, getitem)) is not None:
        return selection
    array, entries = selections.made(b, array), _entries(b, selections.made(b, b.key_for(array, key)))
    if not all(map(_is_basic, entries)):
        entries = _with_positions(b, array, entries)
        result = arrays.call(b, routines.GETITEM, _split(b, array, entries), {})
        return result if ... not in entries or type(result) is not Array else Array(result.storage, result.view)
    part = _viewed(b, array, entries)
    if not _is_element(array, entries):
        return b.new_array(b.node_of(part)) if array.is_scalar else part
    if _is_put_off(b, part):
        return b.new_array(b.node_of(part), is_scalar=True)
    return Scalar(part.dtype.type, b.load(part))


def setitem(b: Flow, array: Any, key: Any, value: Any) -> None:
    if selections.assign(b, array, key, value, getitem):
        return
    array, key, value = selections.made(b, (array, b.key_for(array, key), value))
    b.held += [array, key, value]
    if _has_positions(b, key) and all(type(x) is Array and x.ndim == 1 for x in (array, value)):
        key = _positions(b, key, array.view.shape[0])
    entries = _entries(b, key)
    if not all(map(_is_basic, entries)):
        _scatter(b, *_split(b, array, entries), value)
        return
    b.check_writable(part := _viewed(b, array, entries))
    if type(value) is Array and (value.storage, value.view) == (part.storage, part.view):
        return  # the second half of `x[key] += y`
    if not _is_element(array, entries):
        arrays.assign(b, part, value)
    elif type(value) is Array and not value.is_scalar and value.ndim:
        raise Unsupported("one element is assigned an array")
    elif _is_put_off(b, part) or (type(value) is Array and not value.is_scalar):
        arrays.assign(b, part, value)
    else:
        b.store(part, b.node_for(numbers.stored(b, b.number(value), part.dtype)))


def is_sparse(b: Flow, array: Array, key: Any) -> bool:
    """Whether a scatter touches so little of an array in memory that NumPy should do it in place."""
    if b.is_graph or b.is_model or b.is_on_gpu or array.storage in b.state.lazy:
        return False
    indices = [x for x in (key if type(key) is tuple else (key,)) if type(x) is Array]
    if any(x.dtype.kind == "b" for x in indices):
        return False
    counts = [volume(array.view.shape), *(volume(x.view.shape) for x in indices)]
    return not all(map(b.facts.is_early, counts)) or not any(b.is_at_least(n * 4, counts[0]) for n in counts[1:])


def _stores_one_by_one(b: Flow, array: Array, key: tuple[Any, ...], value: Any) -> bool:
    """Does so if the key is some integers and then a few more in a list or a vector, as in a swap of two rows."""
    *leading, last = key
    if b.is_model or b.is_deriving or not all(map(numbers.is_integer, leading)) or len(key) > array.ndim:
        return False
    if (
        type(last) is Array
        and last.dtype.kind == "i"
        and last.ndim == 1
        and type(n := last.view.shape[0]) is int
        and n <= TINY
    ):
        last = [getitem(b, last, k) for k in range(n)]
    if type(last) is not list or not 0 < len(last) <= TINY or not all(map(numbers.is_integer, last)):
        return False
    outer = _viewed(b, array, _entries(b, tuple(leading)))
    parts = [_viewed(b, outer, _entries(b, index)) for index in last]
    values = b.new_array(
        graph.broadcast_to(
            graph.constant(array.dtype.type(0)), (len(parts), *strides.stand_in(b.facts, parts[0].view).shape)
        )
    )
    b.held += [values, *parts]
    arrays.assign(b, values, value)
    b.settle()
    for position, part in enumerate(parts):
        if part.ndim:
            arrays.assign(b, part, getitem(b, values, position))
        else:
            b.store(part, b.node_for(getitem(b, values, position)))
    return True


def _scatter(b: Flow, array: Array, key: tuple[Any, ...], value: Any) -> None:
    b.check_writable(array)
    if b.has_loops and _stores_one_by_one(b, array, key, value):
        return
    if is_sparse(b, array, key):
        library.in_place(b, "assignment", np.ndarray.__setitem__, [array], (key, value))
        return
    value = numbers.stored(b, value, array.dtype) if numbers.is_numeric(value) else value
    b.write(array, arrays.define(b, routines.SETITEM, (array, key, value), {}))
