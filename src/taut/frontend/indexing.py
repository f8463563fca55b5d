"""`x[key]` and `x[key] = value` for arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from taut import graph
from taut.frontend import arrays, library, numbers, routines, selections, strides, views, writes
from taut.frontend.flow import Flow
from taut.frontend.operands import define, defined
from taut.frontend.values import Array, Choice, Scalar, is_number, type_of
from taut.functions import Raises, Unsupported
from taut.graph import Dim, Size
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.ir.facts import TINY

_UNSIGNED = np.dtype(np.uint64)


def _entries(ctx: Flow, key: Any) -> list[Any]:
    """Returns the parts of a key, with a size for each integer and for each bound of a slice."""

    def entry(value: Any) -> Any:
        if type(value) is slice:
            bounds = (value.start, value.stop, value.step)
            return slice(
                *(None if ctx.resolved(x) is None else ctx.facts.as_length(numbers.size(ctx, x)) for x in bounds)
            )
        is_scalar = (type(value) is Array and value.is_scalar and not ctx.is_graph) or is_number(value)
        if type(value) is Choice or (
            is_scalar and np.dtype(type_of(value)).kind in "iu" and not (ctx.is_graph and type(value) is Scalar)
        ):
            return numbers.size(ctx, value)
        return value

    return [entry(ctx.resolved(value)) for value in (key if isinstance(key, tuple) else (key,))]


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is ... or type(entry) in (int, Size, slice)


def _shown(ctx: Flow, entry: Any) -> Any:
    if type(entry) is slice:
        return slice(*(None if x is None else ctx.facts.shown(x) for x in (entry.start, entry.stop, entry.step)))
    return ctx.facts.shown(entry) if type(entry) is Size else entry


def _is_static(ctx: Flow, entry: Any) -> bool:
    parts = (entry.start, entry.stop, entry.step) if type(entry) is slice else (entry,)
    return all(type(part) is not Size or ctx.facts.is_length(part) for part in parts)


def position(ctx: Flow, index: Dim, length: Dim) -> Dim:
    """Checks an index, and returns it counted from the start."""
    if ctx.is_at_least(index):
        ctx.require(length - 1, index)
        return index
    if ctx.is_at_least(-1, index):
        ctx.require(index + length)
        return index + length
    node, limit = ctx.integer(index), ctx.integer(length)
    wrapped = ctx.select(ctx.apply("less", node, 0), ctx.apply("add", node, limit), node)
    if not (ctx.is_at_least(index + length) and ctx.is_at_least(length - 1, index)):
        inside, plain = (ctx.apply("less", *(ctx.cast(x, _UNSIGNED) for x in (k, limit))) for k in (wrapped, node))
        ctx.check(inside, ir.Usually(plain, wrapped, node))
    return numbers.bounded(ctx, wrapped, 0, length - 1)


def span(ctx: Flow, part: slice, length: Dim) -> tuple[Dim, Dim, Dim]:
    """Returns where a slice starts, its step, and its length."""
    step = 1 if part.step is None else ctx.facts.shown(part.step)
    if type(step) is Size and not ctx.is_model:  # CPython deals with one that turns out not to be positive
        ctx.require(step, 1)
        ctx.require(2**31, step)
        start, _, reach = span(ctx, slice(part.start, part.stop), length)
        step = numbers.bounded(ctx, ctx.apply("maximum", ctx.integer(step), 1), 1, 2**31)
        return (
            start,
            step,
            numbers.bounded(ctx, ctx.apply("floor_divide", *map(ctx.integer, (reach + step - 1, step))), 0, reach),
        )
    if type(step) is Size or (step := int(step)) == 0:
        raise Unsupported("a slice's step is zero, or changes as the program runs")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def placed(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        if ctx.is_at_least(bound):
            return bound if ctx.is_at_least(high, bound) else clamped(bound)
        return bound + length if ctx.is_at_least(-1, bound) and ctx.is_at_least(bound + length, low) else clamped(bound)

    def clamped(bound: Dim) -> Dim:
        if ctx.facts.is_early(bound) and ctx.facts.is_early(length):
            return high if ctx.is_at_least(bound) else low
        node = ctx.integer(bound)
        if not ctx.is_at_least(bound):
            node = ctx.select(ctx.apply("less", node, 0), ctx.apply("add", node, ctx.integer(length)), node)
        inside = ctx.apply("maximum", ctx.apply("minimum", node, ctx.integer(high)), ctx.integer(low))
        return numbers.bounded(ctx, inside, low, high)

    start, stop = placed(part.start, low if step > 0 else high), placed(part.stop, high if step > 0 else low)
    reach = stop - start if step > 0 else start - stop
    if not ctx.is_at_least(reach):
        reach = (
            0
            if ctx.facts.is_early(reach)
            else numbers.bounded(ctx, ctx.apply("maximum", ctx.integer(reach), 0), 0, length)
        )
    return start, step, (reach + abs(step) - 1) // abs(step)


def _viewed(ctx: Flow, array: Array, entries: list[Any]) -> Array:
    """Returns the view that a key of integers and slices gives."""
    if ctx.is_graph or (
        all(_is_static(ctx, entry) for entry in entries) and all(map(ctx.facts.is_early, array.view.shape))
    ):
        key = tuple(_shown(ctx, entry) for entry in entries)
        return views.stepped(ctx, array, defined(graph.index, strides.stand_in(ctx.facts, array.view), key))
    view = array.view
    used = sum(entry is not None and entry is not ... for entry in entries)
    gaps = [k for k, entry in enumerate(entries) if entry is ...]
    if used > array.ndim or len(gaps) > 1:
        raise Raises("IndexError")
    gap = gaps[0] if gaps else len(entries)
    axes, offset, layout = iter(zip(view.shape, view.strides, strict=True)), view.offset, []
    for entry in (*entries[:gap], *[slice(None)] * (array.ndim - used), *entries[gap + 1 :]):
        length, stride = (1, 0) if entry is None else next(axes)
        if type(entry) is slice:
            start, step, length = span(ctx, entry, length)
            offset, stride = offset + start * stride, stride * step
        elif entry is not None:
            offset += position(ctx, entry, length) * stride
            continue
        layout.append((length, stride))
    shape, steps = tuple(zip(*layout, strict=True)) or ((), ())
    return Array(array.storage, ir.View(view.buffer, offset, shape, steps, view.dtype), None, False, array.writable)


def _is_element(array: Array, entries: list[Any]) -> bool:
    return len(entries) == array.ndim and all(type(entry) in (int, Size) for entry in entries)


def _is_put_off(ctx: Flow, part: Array) -> bool:
    """Tells whether one element is better left in the graph than given memory."""
    return ctx.is_graph or (part.storage in ctx.state.lazy and part.steps is not None and not ctx.has_loops)


def _split(ctx: Flow, array: Array, entries: list[Any]) -> tuple[Array, tuple[Any, ...]]:
    """For a key with arrays in it, returns the view that its slices give and the key for that view."""
    if all(_is_static(ctx, x) for x in entries if type(x) is slice):
        view, rest = array, entries
    elif any(x is None or (type(x) is Array and x.dtype.kind == "b") for x in entries):
        raise Unsupported("it indexes with a mask and with a slice that changes as the program runs")
    else:
        view = _viewed(ctx, array, [x if type(x) is slice or x is ... else slice(None) for x in entries])
        rest = [slice(None) if type(x) is slice else x for x in entries]
    return view, tuple(Scalar(np.int64, ctx.integer(x)) if type(x) is Size else _shown(ctx, x) for x in rest)


def _positions(ctx: Flow, mask: Array, length: Dim) -> Array:
    """Returns where a mask holds along an axis of this length. NumPy too indexes by way of these."""
    ctx.facts.agreement(length, mask.view.shape[0])
    ctx.held.append(
        found := selections.materialised(ctx, selections.call(ctx, routines.of_numpy(np.flatnonzero), (mask,), {}))
    )
    return found  # type: ignore[no-any-return]


def _has_positions(ctx: Flow, mask: Any) -> bool:
    is_mask = type(mask) is Array and mask.ndim == 1 and mask.dtype.kind == "b"
    return is_mask and not (ctx.is_graph or ctx.is_model or ctx.is_on_gpu)


def _with_positions(ctx: Flow, array: Array, entries: list[Any]) -> list[Any]:
    """Turns a mask among slices, as in `x[:, mask]`, into positions, which a kernel can gather."""
    axes = [axis for axis, entry in enumerate(entries) if type(entry) is not slice]
    if len(axes) != 1 or len(entries) > array.ndim or not _has_positions(ctx, entries[axes[0]]):
        return entries
    ctx.held += [array, *entries]
    (axis,) = axes
    return [*entries[:axis], _positions(ctx, entries[axis], array.view.shape[axis]), *entries[axis + 1 :]]


def getitem(ctx: Flow, array: Any, key: Any) -> Any:
    if (selection := selections.select(ctx, array, key, getitem)) is not None:
        return selection
    whole, array = array, selections.materialised(ctx, array)
    entries = _entries(ctx, selections.materialised(ctx, ctx.key_for(whole, key)))
    if not all(map(_is_basic, entries)):
        entries = _with_positions(ctx, array, entries)
        result = arrays.call(ctx, routines.GETITEM, _split(ctx, array, entries), {})
        return result if ... not in entries or type(result) is not Array else Array(result.storage, result.view)
    part = _viewed(ctx, array, entries)
    if not _is_element(array, entries):
        return ctx.new_array(ctx.node_of(part)) if array.is_scalar else part
    if _is_put_off(ctx, part):
        return ctx.new_array(ctx.node_of(part), is_scalar=True)
    return Scalar(part.dtype.type, ctx.load(part))


def setitem(ctx: Flow, array: Any, key: Any, value: Any) -> None:
    if type(array) is Array and array.is_scalar:
        raise Raises("TypeError")
    if selections.assign(ctx, array, key, value, getitem):
        return
    array, key, value = selections.materialised(ctx, (array, ctx.key_for(array, key), value))
    ctx.held += [array, key, value]
    entries = _entries(ctx, key)
    if not all(map(_is_basic, entries)):
        fits = type(array) is Array and type(value) is Array and 0 < value.ndim <= array.ndim
        positions = _with_positions(ctx, array, entries) if fits else entries
        is_scanned = positions is not entries and _is_thin(array, entries)
        _scatter(ctx, *_split(ctx, array, positions), value, is_scanned)
        return
    ctx.check_writable(part := _viewed(ctx, array, entries))
    if type(value) is Array and (value.storage, value.view) == (part.storage, part.view):
        return  # the second half of `x[key] += y`
    if not _is_element(array, entries):
        writes.assign(ctx, part, value)
    elif type(value) is Array and not value.is_scalar and value.ndim:
        raise Unsupported("one element is assigned an array")
    elif _is_put_off(ctx, part) or (type(value) is Array and not value.is_scalar):
        writes.assign(ctx, part, value)
    else:
        ctx.store(part, ctx.scalar_node(numbers.stored(ctx, ctx.number(value), part.dtype)))


def _is_thin(array: Array, entries: list[Any]) -> bool:
    """Tells whether an array has only a few elements for each place along the axis of its mask."""
    axis = next(axis for axis, entry in enumerate(entries) if type(entry) is not slice)
    across = volume(length for other, length in enumerate(array.view.shape) if other != axis)
    return type(across) is int and across <= TINY


def is_sparse(ctx: Flow, array: Array, key: Any) -> bool:
    """Tells whether a scatter touches so little of an array in memory that NumPy should do it in place."""
    if ctx.is_graph or ctx.is_model or ctx.is_on_gpu or array.storage in ctx.state.lazy:
        return False
    indices = [x for x in (key if type(key) is tuple else (key,)) if type(x) is Array]
    if any(x.dtype.kind == "b" for x in indices):
        return False
    counts = [volume(array.view.shape), *(volume(x.view.shape) for x in indices)]
    return not all(map(ctx.facts.is_early, counts)) or not any(ctx.is_at_least(n * 4, counts[0]) for n in counts[1:])


def _stores_one_by_one(ctx: Flow, array: Array, key: tuple[Any, ...], value: Any) -> bool:
    """Assigns by a key that ends in a few integers, as a swap of rows does, and tells whether it could."""
    *leading, last = key
    if ctx.is_model or ctx.is_deriving or not all(map(numbers.is_integer, leading)) or len(key) > array.ndim:
        return False
    if (
        type(last) is Array
        and last.dtype.kind == "i"
        and last.ndim == 1
        and type(n := last.view.shape[0]) is int
        and n <= TINY
    ):
        last = [getitem(ctx, last, k) for k in range(n)]
    if type(last) is not list or not 0 < len(last) <= TINY or not all(map(numbers.is_integer, last)):
        return False
    outer = _viewed(ctx, array, _entries(ctx, tuple(leading)))
    parts = [_viewed(ctx, outer, _entries(ctx, index)) for index in last]
    values = ctx.new_array(
        graph.broadcast_to(
            graph.constant(array.dtype.type(0)), (len(parts), *strides.stand_in(ctx.facts, parts[0].view).shape)
        )
    )
    ctx.held += [values, *parts]
    writes.assign(ctx, values, value)
    ctx.settle()
    for position, part in enumerate(parts):
        if part.ndim:
            writes.assign(ctx, part, getitem(ctx, values, position))
        else:
            ctx.store(part, ctx.scalar_node(getitem(ctx, values, position)))
    return True


def _scatter(ctx: Flow, array: Array, key: tuple[Any, ...], value: Any, is_scanned: bool) -> None:
    """Assigns through arrays. With `is_scanned`, finding the positions has cost as much as a pass over the array."""
    ctx.check_writable(array)
    if ctx.has_loops and _stores_one_by_one(ctx, array, key, value):
        return
    if not is_scanned and is_sparse(ctx, array, key):
        library.in_place(ctx, "assignment", np.ndarray.__setitem__, [array], (key, value))
        return
    value = numbers.stored(ctx, value, array.dtype) if numbers.is_numeric(value) else value
    ctx.write(array, define(ctx, routines.SETITEM, (array, key, value), {}))
