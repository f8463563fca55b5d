"""`x[mask]`, put off in the hope that its length is never needed.

Elementwise work on a selection is done on the whole array instead. If that ends in `y[mask] = ...` or a reduction, the
mask becomes a `where`, and the call stays one graph. Any other use settles it: NumPy then does what was put off.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

import numpy as np

from taut import functions, graph
from taut.dtypes import BOOL, INT64, DType
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.leaves import CONSTANT
from taut.graph.walk import attribute_key
from taut.tracing import deferring, failures, routines
from taut.tracing.arrays import LazyArray
from taut.tracing.defining import define_lazily
from taut.tracing.frames import Place, users_frames
from taut.tracing.purity import is_plain
from taut.tracing.routines import Routine
from taut.tracing.scalars import LazyNumber
from taut.tracing.storage import Storage

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer

_ALL = slice(None)
_REDUCTIONS = ("all", "any", "mean", "std", "sum", "var")  # each has a value for an empty selection
_EXTREMES = {"max": False, "amax": False, "min": True, "amin": True}  # whether the greatest value is harmless
_POSITIONS = ("flatnonzero", "nonzero", "where")
_MAX_DEPTH = 32


@dataclass(eq=False)
class Selection:
    """The elements of `whole` where `mask` holds. NumPy would get them by calling `routine` on `operands`."""

    whole: Node
    mask: Node  # of the leading axes
    routine: Routine
    operands: list[Any]
    place: Place
    flushes: int  # its nodes may read memory that the next flush changes
    depth: int = 0
    axis: int | None = None  # it is this item of what `np.nonzero` gives

    @property
    def stretched_mask(self) -> Node:
        return graph.index(self.mask, (..., *[None] * (self.whole.ndim - self.mask.ndim)))


def selection_of(value: Any) -> Selection | None:
    return value.selection if type(value) is LazyArray else None


class Selections:
    """Those of one call. A method that returns None or False has declined, and has done nothing."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._all: WeakSet[Selection] = WeakSet()
        self.unsettled: list[ref[LazyArray]] = []

    def select(self, array: LazyArray, key: Any) -> LazyArray | None:
        if (split := self._split(array, key)) is None:
            return None
        return self._handle(self._new(split[0].node, split[1].node, routines.GETITEM, list(split)))

    def apply(self, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if routine.name in _POSITIONS and len(args) == 1 and not kwargs:
            return self._positions(routine, args[0])
        if not self.unsettled or routine.define is None:
            return None
        if routine.name in _REDUCTIONS or routine.name in _EXTREMES:
            return self._reduce(routine, args, kwargs)
        selection = None if kwargs else self._elementwise(routine, args)
        return selection and self._handle(selection)

    def size(self, selection: Selection) -> LazyNumber | None:
        if not (self._is_fresh(selection) and self._tracer.recording.replayable and self._tracer.engine.runs):
            return None
        rows = graph.reduce("sum", graph.astype(selection.mask, INT64))
        width = math.prod(selection.whole.dims[selection.mask.ndim :])
        return self._tracer.as_number(graph.apply("multiply", rows, width))

    def update(self, routine: Routine, target: LazyArray, other: Any) -> bool:
        """An in-place operator."""
        old = selection_of(target)
        new = old and self._elementwise(routine, (target, other))
        if not (old and new) or (new.whole.shape, new.whole.dtype) != (old.whole.shape, old.whole.dtype):
            return False
        target.selection = new
        return True

    def assign(self, array: LazyArray, key: Any, value: Any) -> bool:
        tracer, selection = self._tracer, selection_of(value)
        fills = selection is None and _spans_at_most(value, 0) and _mask_of_positions(_entries(key)) is not None
        if not (selection or fills) or (split := self._split(array, key)) is None:
            return False
        if selection is None:
            tracer.work.is_wasteful = True
            tracer.assign(*split, value)
            return True
        (target, mask), whole = split, selection.whole
        # A NaN that is not selected must not be reported as having become an integer.
        casts = np.can_cast(whole.dtype, target.dtype, "same_kind")
        casts = casts or not (tracer.engine.definition.finite or whole.dtype.kind == "c")
        fits = self._is_fresh(selection) and whole.shape == target.shape and _are_same(mask.node, selection.mask)
        if not (casts and fits and tracer.memory.can_write(target)):
            return False
        merged = graph.where(selection.stretched_mask, graph.astype(whole, target.dtype), target.node)
        tracer.work.is_wasteful = True
        self.before_write(target.storage)
        tracer.memory.write(target, merged)
        return True

    def before_write(self, storage: Storage) -> None:
        """A selection is a copy, so it keeps the values that it was made from."""
        for selection in self._all:
            for position, operand in enumerate(selection.operands):
                if type(operand) is LazyArray and operand.storage is storage:
                    selection.operands[position] = LazyArray(self._tracer, self._tracer.memory.defer(operand.node))

    def settle(self) -> None:
        """Make every selection an ordinary array."""
        handles, self.unsettled = [weak() for weak in self.unsettled], []
        made: dict[Selection, LazyArray] = {}
        for handle in handles:
            if handle is not None:
                handle.become(self._made(handle.selection, made))

    def _made(self, value: Any, made: dict[Selection, LazyArray]) -> Any:
        if type(value) is not Selection:
            return value
        if value not in made:
            tracer, operands = self._tracer, tuple([self._made(operand, made) for operand in value.operands])
            if value.axis is not None:
                call = partial(_item, operands[0], value.axis)
            elif value.routine is routines.GETITEM:
                call = partial(tracer.gather, *operands)
            else:
                call = partial(tracer.apply_now, value.routine, operands, {})
            made[value] = value.place.making(call)()
        return made[value]

    def _split(self, array: LazyArray, key: Any) -> tuple[LazyArray, LazyArray] | None:
        """For a key of a mask, or its positions, and then basic indices: the view that those give, and the mask."""
        entries = _entries(key)
        mask, rest = _mask_of_positions(entries) or (entries[0], entries[1:])
        if type(mask) is not LazyArray or mask.described.dtype != BOOL or not is_plain(rest):
            return None
        if not (functions.is_basic(rest) and self._tracer.may_select(array, mask)):
            return None
        if not mask.shape or array.shape[: mask.ndim] != mask.shape:
            return None
        return (self._tracer.read(array, (*[_ALL] * mask.ndim, *rest)) if rest else array), mask

    def _positions(self, routine: Routine, mask: Any) -> Any:
        """They are selections from the indices along each axis, and as a key they stand for the mask."""
        if type(mask) is not LazyArray or mask.described.dtype != BOOL or not self._tracer.may_select(mask, mask):
            return None
        if not mask.ndim or (routine.name == "flatnonzero" and mask.ndim > 1):
            return None
        call, handles = self._new(mask.node, mask.node, routine, [mask]), []
        for axis, length in enumerate(mask.shape):
            indices = graph.index(graph.iota(length), (..., *[None] * (mask.ndim - axis - 1)))
            selection = self._new(graph.broadcast_to(indices, mask.shape), mask.node, routine, [call])
            selection.axis = axis
            handles.append(self._handle(selection))
        return handles[0] if routine.name == "flatnonzero" else tuple(handles)

    def _elementwise(self, routine: Routine, args: tuple[Any, ...]) -> Selection | None:
        given = [selection for selection in map(selection_of, args) if selection]
        is_elementwise = routine.name in ("clip", "where") or routine.is_elementwise_ufunc
        if not (is_elementwise and given):
            return None
        first, depth = given[0], 1 + max(selection.depth for selection in given)
        if not all(selection_of(x) or _spans_at_most(x, first.whole.ndim - first.mask.ndim) for x in args):
            return None
        if depth > _MAX_DEPTH or not all(self._is_fresh(other) and _are_alike(first, other) for other in given):
            return None
        operands = [selection_of(value) or value for value in args]
        wholes = [self._tracer.membrane.borrow(x.whole) if type(x) is Selection else x for x in operands]
        try:
            whole = define_lazily(self._tracer, routine, tuple(wholes), {})
        except Unsupported:
            return None
        fits = type(whole) is Node and whole.ndim == first.whole.ndim and self._is_fresh(first)
        if not fits or failures.fallible([whole], {first.whole}):
            return None
        return self._new(whole, first.mask, routine, operands, depth)

    def _reduce(self, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        selection = selection_of(args[0]) if args else None
        axis = args[1] if len(args) == 2 else kwargs.get("axis")
        is_simple = len(args) <= 2 and kwargs.keys() <= {"axis", "ddof"} and is_plain((axis, *kwargs.values()))
        if selection is None or not is_simple or axis not in (None, 0) or not self._is_fresh(selection):
            return None
        borrow, whole = self._tracer.membrane.borrow, selection.whole
        if axis is not None and whole.ndim - selection.mask.ndim > 1:  # NumPy's order in memory could be another
            return None
        options = kwargs | {"axis": None if axis is None else tuple(range(selection.mask.ndim))}
        if routine.name in _REDUCTIONS:
            options["where"] = borrow(selection.stretched_mask)
        elif whole.dtype.kind in "fiu" and self._tracer.bet(graph.reduce("any", selection.mask)):
            whole = graph.where(selection.stretched_mask, whole, _limit(whole.dtype, _EXTREMES[routine.name]))
        else:
            return None
        try:
            result = deferring.defer(self._tracer, routine, (borrow(whole),), options)
        except Unsupported:
            return None
        self._tracer.work.is_wasteful = True
        return result

    def _is_fresh(self, selection: Selection) -> bool:
        return selection.flushes == self._tracer.memory.flushes and not self._tracer.eager

    def _new(self, whole: Node, mask: Node, routine: Routine, operands: list[Any], depth: int = 0) -> Selection:
        place = Place.of(next(users_frames()))
        self._all.add(selection := Selection(whole, mask, routine, operands, place, self._tracer.memory.flushes, depth))
        return selection

    def _handle(self, selection: Selection) -> LazyArray:
        self.unsettled.append(ref(handle := LazyArray.selected(self._tracer, selection)))
        return handle


def _entries(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple and key else (key,)


def _item(positions: Any, axis: int) -> Any:
    return positions[axis] if type(positions) is tuple else positions


def _mask_of_positions(entries: tuple[Any, ...]) -> tuple[LazyArray, tuple[Any, ...]] | None:
    """For a key that starts with all that one `np.nonzero` gave: its operand, and the rest of the key."""
    first = selection_of(entries[0])
    if first is None or first.axis != 0:
        return None
    rank, (call,) = first.mask.ndim, first.operands
    found = [(x.axis, x.operands[0]) if x and x.axis is not None else None for x in map(selection_of, entries[:rank])]
    return (call.operands[0], entries[rank:]) if found == [(axis, call) for axis in range(rank)] else None


def _spans_at_most(value: Any, rank: int) -> bool:
    """Whether an operand is the same for every selected row."""
    if type(value) is LazyArray:
        return len(value.described.shape) <= rank
    return value is None or type(value) in (bool, int, float, LazyNumber) or isinstance(value, np.number)


def _limit(dtype: DType, greatest: bool) -> np.generic:
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    limit: np.generic = dtype.type(high if greatest else low)
    return limit


def _are_alike(first: Selection, second: Selection) -> bool:
    return first.whole.ndim == second.whole.ndim and _are_same(first.mask, second.mask)


def _are_same(first: Node, second: Node, depth: int = 8) -> bool:
    """Whether two nodes certainly have one value, as when a body writes `x > 0` twice."""
    if first is second:
        return True
    if not depth or first.op is not second.op or len(first.args) != len(second.args):
        return False
    if not (first.args or first.op is CONSTANT) or attribute_key(first) != attribute_key(second):
        return False
    return all(_are_same(a, b, depth - 1) for a, b in zip(first.args, second.args, strict=True))
