"""One run of a body on stand-ins. Each operation is put off as graph nodes if it can be, and run in NumPy if not."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, FLOAT64, INT64
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.node import Origin, caller
from taut.runtime.program import compute
from taut.tracing import calls, deferring, outside, routines, viewing, writing
from taut.tracing.arrays import LazyArray
from taut.tracing.engine import Engine
from taut.tracing.membrane import Membrane
from taut.tracing.memory import Memory
from taut.tracing.purity import is_plain
from taut.tracing.race import Work
from taut.tracing.recording import Note, Recording
from taut.tracing.routines import Routine
from taut.tracing.scalars import LazyNumber, concrete
from taut.tracing.selections import Selections, selection_of
from taut.tracing.standins import Standin
from taut.tracing.storage import View
from taut.tracing.structures import leaves
from taut.tracing.tail import Tail

MAX_OPERATIONS = 600  # in one graph, which bounds the time to plan and compile a long loop
SMALL = 20_000  # elements: NumPy finishes an operation on fewer before a graph is built and its program found
_MAX_BETS = 4
_ALL = slice(None)


class Tracer:
    def __init__(self, recording: Recording, engine: Engine) -> None:
        self.recording = recording
        self.engine = engine
        self.membrane = Membrane(self)
        self.memory = Memory(recording, engine, self.membrane.leave)
        self.selections = Selections(self)
        self.tail: Tail | None = None
        self.package = str(getattr(engine.definition.function, "__module__", None)).partition(".")[0]
        self.eager = False  # nothing may be put off any more
        self.catches = False  # the body is in a function that has a `try`, or has entered a context manager
        self.compares_identity = False
        self.closed = False
        self.work = Work()
        self.scalar_steps = 0
        self._cut: Origin = None

    @property
    def careful(self) -> bool:
        """Whether it matters where an error is raised, so that nothing that may fail is put off."""
        return self.catches or bool(self.memory.stores)

    def call(self, callee: Standin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return calls.call(self, callee, args, kwargs)

    def call_any(self, function: Callable[..., Any], args: tuple[Any, ...], reason: str) -> Any:
        return outside.call_any(self, function, args, {}, reason)

    def apply(self, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.selections.apply(routine, args, kwargs)
        return self.apply_now(routine, args, kwargs) if result is None else result

    def apply_now(self, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Without putting off a selection."""
        if routine.define is None:
            return outside.call_pure(self, routine.real, args, kwargs, routine.name, "has no kernel")
        return self._attempt(routine, args, kwargs, deferring.defer, (routine, args, kwargs))

    def apply_in_place(self, stem: str, target: LazyArray, other: Any) -> Any:
        if target.scalar:
            return self.apply(routines.of_operator(stem), (target, other), {})
        if self.selections.update(routines.of_operator(stem), target, other):
            return target
        return self._attempt(routines.in_place(stem), (target, other), {}, writing.in_place, (stem, target, other))

    def read(self, array: LazyArray, key: Any) -> Any:
        if (selected := self.selections.select(array, key)) is not None:
            return selected
        if type(key) is tuple and array.storage.slot is None and (axis := _masked_axis(key)) is not None:
            # Slicing first lets a kernel compute only the part from which rows are selected.
            array, key = self.read(array, (*key[:axis], _ALL, *key[axis + 1 :])), (*[_ALL] * axis, key[axis])
        return self.gather(array, key)

    def gather(self, array: LazyArray, key: Any) -> Any:
        """Without putting off a selection."""
        operands = array, _known_key(array, key)
        return self._attempt(routines.GETITEM, operands, {}, viewing.read, operands)

    def assign(self, array: LazyArray, key: Any, value: Any) -> None:
        if self.selections.assign(array, key, value):
            return
        operands = array, _known_key(array, key), value
        self._attempt(routines.SETITEM, operands, {}, writing.assign, operands)

    def _attempt(
        self,
        routine: Routine,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        defer: Callable[..., Any],
        parts: tuple[Any, ...],
    ) -> Any:
        if self.selections.unsettled and any(map(selection_of, leaves((args, kwargs)))):
            self.selections.settle()
        self._cut_long_graph()
        if self.eager:
            why = "ran in NumPy: other code can reach its arrays, or np.errstate asks for errors"
        elif not (self.recording.replayable or self.memory.log) and self._is_small(routine, args):
            why = "ran in NumPy: its operands are small and already computed"
        else:
            if self.tail and any(type(x) is LazyArray and x.storage.slot is not None for x in leaves((args, kwargs))):
                self.recording.guarding = False  # a definition reads shapes
            try:
                return defer(self, *parts)
            except Unsupported as refusal:
                why = f"ran in NumPy: {refusal.reason}"
        return outside.call_pure(self, routine.real, args, kwargs, routine.name, why)

    def may_select(self, array: LazyArray, mask: LazyArray) -> bool:
        """Whether selection by a mask is worth putting off."""
        self._cut_long_graph()
        if any(x.scalar or x.storage.slot is not None for x in (array, mask)) or self.eager:
            return False
        is_idle = not (self.recording.replayable or self.memory.log)
        # With nothing pending, a tail has to list the call, and NumPy is quicker on a small array.
        return not is_idle or not (self.recording.guarding or self._is_small(routines.GETITEM, (array, ...)))

    def _is_small(self, routine: Routine, args: tuple[Any, ...]) -> bool:
        arrays = [value for value in leaves(args) if type(value) is LazyArray]
        if self.engine.watches_numpy or not arrays or type(arrays[0].storage.array) is not np.ndarray:
            return False
        if routine is routines.GETITEM or routine is routines.SETITEM:
            key = args[1] if type(args[1]) is tuple else (args[1],)
            if len(key) == _rank(args[0]) and all(type(entry) is int for entry in key):
                return True
            if routine is routines.GETITEM and len(arrays) > 1:  # a gather costs as much as it selects
                whole = math.prod(arrays[0].described.shape[len(key) :])
                return all(math.prod(index.described.shape) * whole <= SMALL for index in arrays[1:])
        return all(math.prod(array.described.shape) <= SMALL for array in arrays)

    def count(self, node: Node) -> None:
        if self.engine.runs:
            self.work.add(math.prod(node.dims), node.dtype.itemsize)

    def _cut_long_graph(self) -> None:
        """Each cut is at the same place in the loop, so that the pieces share one program."""
        if len(self.memory.log) < MAX_OPERATIONS or not self.engine.runs:
            return
        reason = f"it makes over {MAX_OPERATIONS} array operations"
        if self.recording.replayable and self.engine.is_optional and self.work.elements < SMALL * self.work.operations:
            self.recording.abandon(f"{reason}, on small arrays")
        self._cut = self._cut or caller()
        if self._cut == caller() or len(self.memory.log) >= 2 * MAX_OPERATIONS:
            self.memory.flush(reason)

    def convert(self, kind: type, scalar: LazyArray) -> Any:
        """`float(scalar)` or `int(scalar)`, which need not wait for the value unless it could fail or be inexact."""
        dtype = FLOAT64 if kind is float else INT64
        if self.eager or not self.recording.replayable or not np.can_cast(scalar.dtype, dtype):
            return kind(scalar)
        if kind is int and self.memory.constant(scalar) is not None:
            return kind(scalar)
        return self.as_number(graph.astype(scalar.node, dtype))

    def as_number(self, node: Node) -> LazyNumber:
        return LazyNumber(self, View(self.memory.defer(node), scalar=True))

    def decide(self, array: LazyArray) -> bool:
        """`bool(array)`."""
        may_bet = array.size == 1 and self.memory.constant(array) is None
        outcome = self.bet(graph.astype(graph.reshape(array.node, ()), BOOL)) if may_bet else None
        return bool(self.inspect(bool, array)) if outcome is None else outcome

    def bet(self, truth: Node) -> bool | None:
        """The value of a condition on the data, or None if the call cannot be replayed that way.

        A branch that checks its input goes the same way nearly always. So a replay may bet on it: the bet is one more
        condition that the program tests before it writes anything.
        """
        recording = self.recording
        if not (recording.replayable and self.engine.may_bet and len(recording.bets) < _MAX_BETS):
            return None
        outcome = bool(compute([truth], recording.feeds)[0])
        recording.conditions.append(truth if outcome else graph.apply("logical_not", truth))
        recording.bets.append(Note.here("the branch"))
        return outcome

    def inspect(self, function: Callable[..., Any], view: View, args: tuple[Any, ...] = ()) -> Any:
        """The result of a function that only reads a view's value."""
        value = None if args else self.memory.constant(view)
        if value is None:
            self.memory.flush(f"it {'branches on' if function is bool else 'needs'} an array's value")
            value = self.memory.expose(view, read_only=True)
        return function(value, *self.membrane.leave(args))

    def release(self, array: LazyArray) -> Any:
        """The real array, for code that has not passed through the membrane and may do anything with it."""
        reason = "code outside the trace converts an array"
        self.selections.settle()
        self.memory.flush(reason)
        self.engine.leaving(reason)
        self.eager = True
        return self.membrane.leave(array)

    def close(self) -> None:
        self.membrane.close()
        self.memory.forget()
        self.memory.stores.clear()
        self.recording.feeds.clear()
        self.recording.replayable = self.recording.guarding = False
        self.closed = self.eager = True
        self.tail = None


def _rank(value: Any) -> int:
    """Of an index or an array. Unlike `ndim`, this does not count as the body's looking at a shape."""
    if type(value) is LazyArray:
        return len(value.described.shape)
    return 0 if type(value) in (int, LazyNumber) or isinstance(value, np.integer) else 1


def _masked_axis(key: tuple[Any, ...]) -> int | None:
    """Where the mask is, in a key that has one mask of rank 1 among slices."""
    others = [axis for axis, entry in enumerate(key) if type(entry) is not slice]
    if len(others) != 1 or len(key) == 1 or type(mask := key[others[0]]) is not LazyArray:
        return None
    return others[0] if mask.described.dtype == BOOL and _rank(mask) == 1 else None


def _known_key(array: LazyArray, key: Any) -> Any:
    """The key with values in place of its lazy integers, wherever those decide a shape or make a view."""
    entries = key if type(key) is tuple else (key,)
    if all(map(is_plain, entries)):
        return key
    is_element = len(entries) == _rank(array) and not any(map(_rank, entries))
    gathers = is_element or any(type(entry) is LazyArray and _rank(entry) for entry in entries)

    def known(entry: Any, needed: bool = True) -> Any:
        if type(entry) is slice:
            return slice(known(entry.start), known(entry.stop), known(entry.step))
        if type(entry) is not LazyArray:
            return concrete(entry)
        return entry.__index__() if needed and not _rank(entry) and entry.dtype.kind in "iu" else entry

    entries = tuple(known(entry, not gathers and type(entry) is LazyArray and entry.scalar) for entry in entries)
    return entries if type(key) is tuple else entries[0]
