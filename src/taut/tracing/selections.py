"""`x[mask]`, put off in the hope that its length is never needed.

Elementwise work on a selection is done on the whole array instead. If that ends in `y[mask] = ...` or in a sum, the
mask becomes a `where`, and the call stays one graph. Any other use settles it: NumPy then does what was put off.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

import numpy as np

from taut import functions, graph
from taut.dtypes import BOOL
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

    @property
    def stretched_mask(self) -> Node:
        return graph.index(self.mask, (..., *[None] * (self.whole.ndim - self.mask.ndim)))


def selection_of(value: Any) -> Selection | None:
    return value.selection if type(value) is LazyArray else None


class Selections:
    """Those of one call. A method that returns None or False has declined, and has done nothing."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._sources: WeakSet[Selection] = WeakSet()  # those that read an array directly
        self.unsettled: list[ref[LazyArray]] = []

    def select(self, array: LazyArray, key: Any) -> LazyArray | None:
        if (split := self._split(array, key)) is None:
            return None
        self._sources.add(selection := self._new(split[0].node, split[1].node, routines.GETITEM, list(split)))
        return self._handle(selection)

    def apply(self, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if routine.name in _REDUCTIONS:
            return self._reduce(routine, args, kwargs)
        selection = None if kwargs else self._elementwise(routine, args)
        return selection and self._handle(selection)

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
        if selection is None or (split := self._split(array, key)) is None or not self._is_fresh(selection):
            return False
        (target, mask), whole = split, selection.whole
        # A NaN that is not selected must not be reported as having become an integer.
        casts = np.can_cast(whole.dtype, target.dtype, "same_kind")
        casts = casts or not (tracer.engine.definition.finite or whole.dtype.kind == "c")
        fits = whole.shape == target.shape and _are_same(mask.node, selection.mask)
        if not (casts and fits and tracer.memory.can_write(target)):
            return False
        merged = graph.where(selection.stretched_mask, graph.astype(whole, target.dtype), target.node)
        tracer.work.is_wasteful = True
        self.before_write(target.storage)
        tracer.memory.write(target, merged)
        return True

    def before_write(self, storage: Storage) -> None:
        """A selection is a copy, so it keeps the values that it was made from."""
        for selection in self._sources:
            selection.operands = [
                LazyArray(self._tracer, self._tracer.memory.defer(x.node)) if x.storage is storage else x
                for x in selection.operands
            ]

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
            is_source = value.routine is routines.GETITEM
            call = (
                partial(tracer.gather, *operands) if is_source else partial(tracer.apply, value.routine, operands, {})
            )
            made[value] = value.place.making(call)()
        return made[value]

    def _split(self, array: LazyArray, key: Any) -> tuple[LazyArray, LazyArray] | None:
        """For a key that is a mask and then basic indices: the view that those give, and the mask."""
        mask, rest = (key[0], key[1:]) if type(key) is tuple and key else (key, ())
        if type(mask) is not LazyArray or mask.described.dtype != BOOL or not is_plain(rest):
            return None
        if not (functions.is_basic(rest) and self._tracer.may_select(array, mask)):
            return None
        if not mask.shape or array.shape[: mask.ndim] != mask.shape:
            return None
        return (self._tracer.read(array, (*[_ALL] * mask.ndim, *rest)) if rest else array), mask

    def _elementwise(self, routine: Routine, args: tuple[Any, ...]) -> Selection | None:
        given = [selection for selection in map(selection_of, args) if selection]
        is_elementwise = routine.name in ("clip", "where") or routine.is_elementwise_ufunc
        if not (is_elementwise and given and all(selection_of(x) or _is_scalar(x) for x in args)):
            return None
        first, depth = given[0], 1 + max(selection.depth for selection in given)
        if depth > _MAX_DEPTH or not all(self._is_fresh(other) and _are_alike(first, other) for other in given):
            return None
        operands = [selection_of(value) or value for value in args]
        wholes = [self._tracer.membrane.borrow(x.whole) if type(x) is Selection else x for x in operands]
        try:
            whole = define_lazily(self._tracer, routine, tuple(wholes), {})
        except Unsupported:
            return None
        if type(whole) is not Node or whole.ndim != first.whole.ndim or failures.fallible([whole], {first.whole}):
            return None
        return self._new(whole, first.mask, routine, operands, depth)

    def _reduce(self, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        selection = selection_of(args[0]) if args else None
        axis = args[1] if len(args) == 2 else kwargs.get("axis")
        is_plain = len(args) <= 2 and kwargs.keys() <= {"axis", "ddof"} and (axis is None or type(axis) is int)
        if selection is None or not is_plain or axis or not self._is_fresh(selection):
            return None
        borrow = self._tracer.membrane.borrow
        axes = None if axis is None else tuple(range(selection.mask.ndim))
        options = kwargs | {"axis": axes, "where": borrow(selection.stretched_mask)}
        try:
            result = deferring.defer(self._tracer, routine, (borrow(selection.whole),), options)
        except Unsupported:
            return None
        self._tracer.work.is_wasteful = True
        return result

    def _is_fresh(self, selection: Selection) -> bool:
        return selection.flushes == self._tracer.memory.flushes and not self._tracer.eager

    def _new(self, whole: Node, mask: Node, routine: Routine, operands: list[Any], depth: int = 0) -> Selection:
        place = Place.of(next(users_frames()))
        return Selection(whole, mask, routine, operands, place, self._tracer.memory.flushes, depth)

    def _handle(self, selection: Selection) -> LazyArray:
        self.unsettled.append(ref(handle := LazyArray.selected(self._tracer, selection)))
        return handle


def _is_scalar(value: Any) -> bool:
    if type(value) is LazyArray:
        return value.scalar
    return value is None or type(value) in (bool, int, float, LazyNumber) or isinstance(value, np.number)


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
