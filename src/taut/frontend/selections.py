"""`x[mask]`, put off in the hope that its length is never needed.

Elementwise work on a selection is done on the whole array instead. If that ends in `y[mask] = ...` or a reduction, the
mask becomes a `where`. Any other use makes the selection, as an array whose length the program learns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, INT64, DType
from taut.frontend import arrays, failures, numbers, strides
from taut.frontend.flow import Flow
from taut.frontend.forms import scalar
from taut.frontend.operands import define
from taut.frontend.routines import Routine
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import Array, Selected, Selection, Storage, is_constant
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.leaves import CONSTANT
from taut.graph.movement import VIEWS
from taut.graph.reductions import REDUCTIONS
from taut.graph.sizes import dense_strides, volume
from taut.graph.walk import attribute_key
from taut.ir import program as ir

_ALL = slice(None)
_REDUCTIONS = ("all", "any", "mean", "std", "sum", "var")  # each has a value for an empty selection
_EXTREMES = {"max": False, "amax": False, "min": True, "amin": True}  # whether the greatest value is harmless
_POSITIONS = ("flatnonzero", "nonzero", "where")

Getter = Callable[[Flow, Any, Any], Any]


def materialised(ctx: Flow, value: Any) -> Any:
    """Returns a structure with a real array in place of each selection."""
    pending = [x for x in map(ctx.resolved, leaves(value)) if type(x) is Selection]
    if pending and ctx.is_graph:
        raise Unsupported("selection by a mask has a shape that depends on the data")
    if pending:
        ctx.settle(leaves(value))
    return mapped(ctx.resolved, value)


def compressed(ctx: Flow, whole: Array, mask: Array, selected: Selected) -> Array:
    """Emits the selection of a dense array's rows by a dense mask."""
    length = ctx.facts.symbol(count := ctx.variable(INT64, "n"), 0, volume(mask.view.shape))
    is_gathered = ctx.is_deriving and whole.dtype.kind == "f"  # since a gather has a derivative
    source = whole.view if selected.axis is None and not is_gathered else None
    row = whole.view.shape[mask.ndim :]
    storage = ctx.new_storage((length, *row), whole.dtype) if source else ctx.new_storage((length,), INT64)
    ctx.emit(ir.Compress(storage.layout, count, source, mask.view, ctx.exit_for_errors(), selected.origin))
    found = Array(storage, storage.layout)
    if is_gathered:
        shape = (volume(mask.view.shape), *row)
        rows = whole.view._replace(shape=shape, strides=dense_strides(shape))
        return ctx.computed_alone(graph.take(ctx.node_of(Array(Storage(rows), rows)), ctx.node_of(found)))
    if selected.axis is None or mask.ndim == 1:
        return found
    positions, (own, *later) = ctx.node_of(found), ctx.node_of(mask).shape[selected.axis :]
    positions = graph.apply("floor_divide", positions, graph.size_node(volume(later))) if later else positions
    positions = graph.apply("remainder", positions, graph.size_node(own)) if selected.axis else positions
    # NumPy's are columns of one matrix, so that `ravel` and its like copy them.
    matrix = ctx.computed_alone(graph.broadcast_to(graph.index(positions, (..., None)), (*positions.shape, mask.ndim)))
    return Array(matrix.storage, found.view._replace(buffer=matrix.view.buffer, strides=(mask.ndim,)), None, False)


def _held(ctx: Flow, value: Any) -> Selected | None:
    """Returns the graphs of a selection that is still put off, or None."""
    selected: Selected | None = ctx.state.lazy.get(value) if type(value) is Selection else None
    return selected


def _new(ctx: Flow, whole: Node, mask: Node, axis: int | None = None) -> Selection:
    ctx.state.lazy[selection := Selection()] = Selected(whole, mask, axis, ctx.place[0])
    return selection


def stretched_mask(selected: Selected) -> Node:
    return graph.index(selected.mask, (..., *[None] * (selected.whole.ndim - selected.mask.ndim)))


def _split(ctx: Flow, array: Any, key: Any, get: Getter) -> tuple[Array, Node] | None:
    """For a key of a mask, or its positions, and then constant indices, returns the view and the mask."""
    entries = [ctx.resolved(x) for x in (key if type(key) is tuple and key else (key,))]
    first, count = _held(ctx, entries[0]), 1
    if type(array) is not Array or not (first or (type(entries[0]) is Array and entries[0].dtype == BOOL)):
        return None
    if first is not None:
        count, found = first.mask.ndim, [_held(ctx, x) for x in entries[: first.mask.ndim]]
        if [x and x.mask is first.mask and (x.axis,) for x in found] != [(axis,) for axis in range(count)]:
            return None
    rest, shape = (
        tuple(entries[count:]),
        first.mask.shape if first else strides.stand_in(ctx.facts, entries[0].view).shape,
    )
    is_basic = all(x is ... or x is None or type(x) in (int, slice) for x in rest) and is_constant(rest)
    array = _with_lengths_of(ctx, array, entries[0]) if is_basic and first is None else array
    if not is_basic or not shape or strides.stand_in(ctx.facts, array.view).shape[: len(shape)] != shape:
        return None
    view = get(ctx, array, (*[_ALL] * len(shape), *rest)) if rest else array
    for _ in range(2):  # reading one may settle what the other's node was made from
        ctx.node_of(view)
        mask = first.mask if first else ctx.node_of(entries[0])
    return None if first and _held(ctx, entries[0]) is None else (view, mask)


def _with_lengths_of(ctx: Flow, array: Array, mask: Array) -> Array:
    """Returns the array with the mask's lengths. Where only the running program can tell, it checks them."""
    pairs = [(own, given) for own, given in zip(array.view.shape, mask.view.shape, strict=False) if own != given]
    if ctx.is_graph or ctx.is_model or ctx.is_deriving or mask.ndim > array.ndim or not pairs:
        return array
    if any(ctx.facts.is_early(own) and ctx.facts.is_early(given) for own, given in pairs):
        return array
    for own, given in pairs:
        ctx.facts.agreement(own, given)
    view = array.view._replace(shape=(*mask.view.shape, *array.view.shape[mask.ndim :]))
    return Array(array.storage, view, None, False, array.writable)


def select(ctx: Flow, array: Any, key: Any, get: Getter) -> Selection | None:
    """Returns `array[key]` as a selection, or None if the key is not of that kind."""
    if (split := _split(ctx, array, key, get)) is None:
        return None
    whole, mask = split
    rows = [axis for axis in strides.order_of(ctx.facts, whole.ndim, [whole.view]) if axis >= mask.ndim]
    return _new(ctx, ctx.node_of(whole), mask) if rows == sorted(rows) else None  # NumPy keeps the order within rows


def assign(ctx: Flow, array: Any, key: Any, value: Any, get: Getter) -> bool:
    """Does `array[mask] = value` as a `where`, and tells whether it could."""
    if not (type(value) is Selection or _spans_at_most(value, 0)) or (split := _split(ctx, array, key, get)) is None:
        return False
    target, mask = split
    if type(value) is Selection:
        selected = _held(ctx, value)
        if selected is None or selected.whole.shape != ctx.node_of(target).shape or not are_same(mask, selected.mask):
            return False
        # A NaN that is not selected must not be reported as having become an integer.
        if not np.can_cast(selected.whole.dtype, target.dtype, "same_kind"):
            return False
        new = graph.astype(selected.whole, target.dtype)
    elif numbers.is_numeric(value):
        stored = numbers.stored(ctx, value, target.dtype)
        new = graph.constant(stored) if is_constant(stored) else ctx.operand(stored)
    else:
        return False
    old = ctx.node_of(target)
    ctx.write(target, graph.where(stretched_mask(Selected(old, mask)), new, old))
    return True


def call(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Reads a NumPy call, whose operands may be selections."""
    result = None
    if routine.name in _POSITIONS and len(args) == 1 and not kwargs:
        result = _positions(ctx, routine, args[0])
    elif routine.define is not None and Selection in map(type, args):
        if routine.name in _REDUCTIONS or routine.name in _EXTREMES:
            result = _reduce(ctx, routine, args, kwargs)
        elif not kwargs and (selected := _elementwise(ctx, routine, args)):
            result = _new(ctx, selected.whole, selected.mask)
    return arrays.call(ctx, routine, *materialised(ctx, (args, kwargs))) if result is None else result


def update(ctx: Flow, routine: Routine, target: Selection, other: Any) -> bool:
    """Applies an in-place operator to a selection that is put off, and tells whether it could."""
    old, new = _held(ctx, target), _elementwise(ctx, routine, (target, other))
    if not (old and new) or (new.whole.shape, new.whole.dtype) != (old.whole.shape, old.whole.dtype):
        return False
    if old.axis is not None and old.mask.ndim > 1:  # it would no longer be a column of NumPy's matrix of positions
        return False
    ctx.state.lazy[target] = new
    return True


def _is_cheap(node: Node) -> bool:
    """Tells whether a node may be computed once for a selection's length, and again for its elements."""
    return not node.args or node.op.elementwise or node.op in VIEWS or node.op in REDUCTIONS.values()


def size(ctx: Flow, selection: Selection, is_rows: bool) -> Any:
    selected = _held(ctx, selection)
    assert selected is not None
    if not (ctx.is_graph or ctx.is_model or all(map(_is_cheap, graph.topological([selected.mask])))):
        shape = materialised(ctx, selection).view.shape
        return numbers.integer(ctx, shape[0] if is_rows else volume(shape))
    width = 1 if is_rows else volume(selected.whole.shape[selected.mask.ndim :])
    count = graph.apply("multiply", graph.reduce("sum", graph.astype(selected.mask, INT64)), width)
    return scalar(int, ctx.load_alone(count))


def _positions(ctx: Flow, routine: Routine, mask: Any) -> Any:
    """Reads `np.nonzero` or its like as selections from the indices. As a key they stand for the mask."""
    if type(mask) is not Array or not mask.ndim or mask.dtype.kind not in "biufc":
        return None
    node, found = graph.astype(ctx.node_of(mask), BOOL), []
    node = graph.reshape(node, (volume(node.shape),)) if routine.name == "flatnonzero" and mask.ndim > 1 else node
    for axis, length in enumerate(node.shape):
        indices = graph.index(graph.iota(length), (..., *[None] * (node.ndim - axis - 1)))
        found.append(_new(ctx, graph.broadcast_to(indices, node.shape), node, axis))
    return found[0] if routine.name == "flatnonzero" else tuple(found)


def _elementwise(ctx: Flow, routine: Routine, args: tuple[Any, ...]) -> Selected | None:
    for value in args:  # what this settles is then no selection any more
        if type(value) is Array:
            ctx.node_of(value)
    given = [_held(ctx, value) for value in args if type(value) is Selection]
    first = given[0]
    if first is None or not (routine.name in ("clip", "where") or routine.is_elementwise_ufunc):
        return None
    if len(args) > getattr(routine.real, "nin", 3) or getattr(routine.real, "nout", 1) != 1:
        return None
    if not all(type(x) is Selection or _spans_at_most(x, first.whole.ndim - first.mask.ndim) for x in args):
        return None
    if not all(x and x.whole.ndim == first.whole.ndim and are_same(first.mask, x.mask) for x in given):
        return None
    risks = ctx.state.risks
    try:
        whole = define(ctx, routine, tuple(ctx.new_array(x.whole) if (x := _held(ctx, y)) else y for y in args), {})
    except Unsupported:
        return None
    can_fail, ctx.state.risks = ctx.state.risks != risks, risks
    return None if can_fail or whole.ndim != first.whole.ndim else Selected(whole, first.mask, None, ctx.place[0])


def _reduce(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    selected = _held(ctx, args[0])
    axis = args[1] if len(args) == 2 else kwargs.get("axis")
    is_simple = len(args) <= 2 and kwargs.keys() <= {"axis", "ddof"} and is_constant((axis, *kwargs.values()))
    if selected is None or not is_simple or axis not in (None, 0):
        return None
    whole, mask = selected.whole, stretched_mask(selected)
    if axis is not None and whole.ndim - selected.mask.ndim > 1:  # NumPy's order in memory could be another
        return None
    options = kwargs | {"axis": None if axis is None else tuple(range(selected.mask.ndim))}
    if routine.name in _REDUCTIONS:
        options["where"] = ctx.new_array(mask)
    elif whole.dtype.kind in "fiu":
        ctx.state.risks += (failures.requirement([graph.reduce("any", selected.mask)]),)
        whole = graph.where(mask, whole, _limit(whole.dtype, _EXTREMES[routine.name]))
    else:
        return None
    try:
        return ctx.new_array(define(ctx, routine, (ctx.new_array(whole),), options), is_scalar=True)
    except Unsupported:
        return None


def _spans_at_most(value: Any, rank: int) -> bool:
    """Tells whether an operand is the same for every selected row."""
    return value.ndim <= rank if type(value) is Array else value is None or numbers.is_numeric(value)


def _limit(dtype: DType, greatest: bool) -> np.generic:
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    limit: np.generic = dtype.type(high if greatest else low)
    return limit


def are_same(first: Node, second: Node, depth: int = 8) -> bool:
    """Tells whether two nodes certainly have one value, as when a body writes `x > 0` twice."""
    if first is second:
        return True
    if not depth or first.op is not second.op or len(first.args) != len(second.args):
        return False
    if not (first.args or first.op is CONSTANT) or attribute_key(first) != attribute_key(second):
        return False
    return all(are_same(x, y, depth - 1) for x, y in zip(first.args, second.args, strict=True))
