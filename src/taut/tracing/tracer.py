"""One run of a body on stand-ins. Each operation is put off as graph nodes if it can be, and run in NumPy if not."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.node import Origin, caller
from taut.runtime.settings import errors_are_quiet
from taut.tracing import calls, deferring, routines
from taut.tracing.arrays import LazyArray
from taut.tracing.engine import Engine
from taut.tracing.membrane import Membrane, is_traceable
from taut.tracing.memory import Memory
from taut.tracing.purity import is_plain
from taut.tracing.recording import Recording
from taut.tracing.routines import Routine
from taut.tracing.scalars import LazyNumber
from taut.tracing.standins import Standin, as_constant, snapshot, target_of
from taut.tracing.storage import Storage, View
from taut.tracing.structures import leaves, mapped

MAX_OPERATIONS = 600  # in one graph, which bounds the time to plan and compile a long loop
SMALL = 20_000  # elements: NumPy finishes an operation on fewer before a graph is built and its program found


class Tracer:
    def __init__(self, recording: Recording, engine: Engine) -> None:
        self.recording = recording
        self.engine = engine
        self.memory = Memory(recording, engine)
        self.membrane = Membrane(self)
        self.package = str(getattr(engine.definition.function, "__module__", None)).partition(".")[0]
        self.eager = False  # nothing may be put off any more
        self.careful = False  # the body could catch an error, so nothing that may fail is put off
        self.compares_identity = False
        self.closed = False
        self.operations = self.elements = self.scalar_steps = 0
        self._cut: Origin = None

    def call(self, callee: Standin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return calls.call(self, callee, args, kwargs)

    def call_library(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.membrane.enter_held(function)(*args, **kwargs)

    def apply(self, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if routine.define is None:
            return self.outside(routine.real, args, kwargs, f"{routine.name} has no kernel", pure=True)
        return self._attempt(routine.name, routine.real, args, kwargs, deferring.defer, (routine, args, kwargs))

    def apply_in_place(self, stem: str, target: LazyArray, other: Any) -> Any:
        if target.scalar:
            return self.apply(routines.of_operator(stem), (target, other), {})
        real = routines.python_operator(f"i{stem}")
        return self._attempt(stem, real, (target, other), {}, deferring.in_place, (stem, target, other))

    def read(self, array: LazyArray, key: Any) -> Any:
        operands = array, self._key(array, key)
        return self._attempt("indexing", routines.GETITEM.real, operands, {}, deferring.read, operands)

    def assign(self, array: LazyArray, key: Any, value: Any) -> None:
        operands = array, self._key(array, key), value
        self._attempt("assignment", routines.SETITEM.real, operands, {}, deferring.assign, operands)

    def _key(self, array: LazyArray, key: Any) -> Any:
        """The key with values in place of its lazy integers, wherever those decide a shape or make a view."""
        entries = key if type(key) is tuple else (key,)
        if all(map(is_plain, entries)):
            return key
        integers = sum(type(entry) is not slice and getattr(entry, "ndim", 0) == 0 for entry in entries)
        gathers = integers == len(entries) == array.ndim or any(type(e) is LazyArray and e.ndim for e in entries)

        def known(entry: Any, needed: bool = True) -> Any:
            if type(entry) is slice:
                return slice(known(entry.start), known(entry.stop), known(entry.step))
            if type(entry) is LazyArray and not (needed and entry.ndim == 0 and entry.dtype.kind in "iu"):
                return entry
            return entry.__index__() if type(entry) is LazyArray else deferring.concrete(entry)

        entries = tuple(known(entry, not gathers and getattr(entry, "scalar", False)) for entry in entries)
        return entries if type(key) is tuple else entries[0]

    def _attempt(
        self,
        name: str,
        real: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        defer: Callable[..., Any],
        parts: tuple[Any, ...],
    ) -> Any:
        if len(self.memory.log) >= MAX_OPERATIONS:
            self._cut_long_graph()
        if self.eager:
            why = "other code can reach its arrays, or np.errstate asks for errors"
        elif not (self.recording.replayable or self.memory.log) and self._is_small(name, args):
            why = "its operands are small and already computed"
        else:
            try:
                return defer(self, *parts)
            except Unsupported as refusal:
                why = refusal.reason
        return self.outside(real, args, kwargs, f"{name} ran in NumPy: {why}", pure=True)

    def _is_small(self, name: str, args: tuple[Any, ...]) -> bool:
        arrays = [value for value in leaves(args) if type(value) is LazyArray]
        if self.engine.watches_numpy or not arrays or type(arrays[0].storage.array) is not np.ndarray:
            return False
        if name in ("indexing", "assignment"):
            key = args[1] if type(args[1]) is tuple else (args[1],)
            if len(key) == args[0].ndim and all(type(entry) is int for entry in key):
                return True
        return all(math.prod(array.shape) <= SMALL for array in arrays)  # type: ignore[arg-type]

    def count(self, node: Node) -> None:
        self.operations += 1
        if self.engine.runs:
            self.elements += math.prod(node.dims)

    def _cut_long_graph(self) -> None:
        """Each cut is at the same place in the loop, so that the pieces share one program."""
        if not self.engine.runs:
            return
        reason = f"it makes over {MAX_OPERATIONS} array operations"
        if self.recording.replayable and self.engine.may_abandon and self.elements < SMALL * self.operations:
            self.recording.abandon(f"{reason}, on small arrays")
        self._cut = self._cut or caller()
        if self._cut == caller() or len(self.memory.log) >= 2 * MAX_OPERATIONS:
            self.memory.flush(reason)

    def as_float(self, scalar: LazyArray) -> Any:
        """`float(scalar)`, which need not wait for the value."""
        if self.eager or not self.recording.replayable:
            return float(scalar)
        return LazyNumber(self, View(self.memory.defer(graph.astype(scalar.node, FLOAT64)), scalar=True))

    def inspect(self, function: Callable[..., Any], view: View, args: tuple[Any, ...], reason: str) -> Any:
        """The result of a function that only reads a view's value."""
        value = None if args else self.memory.constant(view)
        if value is None:
            self.memory.flush(reason)
            value = self.memory.expose(view, read_only=True)
        return function(value, *self.membrane.leave(args))

    def release(self, array: LazyArray) -> Any:
        """The real array, for code that has not passed through the membrane and may do anything with it."""
        reason = "code outside the trace converts an array"
        self.memory.flush(reason)
        self.engine.leaving(reason)
        self.eager = True
        return self.membrane.leave(array)

    def outside(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        reason: str,
        pure: bool = False,
    ) -> Any:
        """Call a real function on real values. A `pure` one reads and changes nothing but the arrays that it is given."""
        pure = pure and all(map(_is_inert, leaves((args, kwargs))))
        if pure and self.recording.replayable and (folded := self._fold(function, args, kwargs, reason)):
            return folded[0]
        if self.recording.replayable and self.engine.may_abandon and calls.holds_code((args, kwargs)):
            self.recording.abandon(f"{reason}, and hands it a function or an iterator")
        self.memory.flush(reason)
        self.engine.leaving(reason)
        if pure:
            result = function(*self.membrane.leave(args), **self.membrane.leave(kwargs))
            if self.engine.definition.finite:
                self.engine.returned(reason.partition(" ")[0], leaves(result))
            return mapped(self.membrane.enter, result)
        try:
            result = self.membrane.lend(function, args, kwargs)
        finally:
            self.eager = self.eager or not errors_are_quiet()
        if self.engine.definition.finite:
            made = [value.exposed for value in leaves(result) if type(value) is LazyArray]
            self.engine.returned(getattr(function, "__name__", "a call"), made)
        return result

    def _fold(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], reason: str
    ) -> tuple[Any] | None:
        """The result of a pure call on constants, which is a constant too. None if an operand is not one."""
        given: list[LazyArray] = []

        def constant(value: Any) -> Any:
            if type(value) is LazyArray:
                real = self.memory.constant(value, fresh=all(other.storage is not value.storage for other in given))
                if real is None:
                    raise Unsupported(reason)
                given.append(value)
                return real
            if type(value) is Standin:
                is_container = type(target_of(value)) in (list, dict)
                return mapped(constant, snapshot(value)) if is_container else as_constant(value)
            if type(value) is slice:
                return slice(*mapped(constant, (value.start, value.stop, value.step)))
            return deferring.concrete(value)

        try:
            args, kwargs = mapped(constant, (args, kwargs))
        except Unsupported:
            return None
        result = function(*args, **kwargs)
        arrays = [value for value in leaves(result) if isinstance(value, np.ndarray)]
        if any(np.may_share_memory(array, operand.storage.array) for array in arrays for operand in given):
            self.memory.flush(reason)
            self.membrane.leave(given)
            return (mapped(self.membrane.enter, result),)
        return (mapped(self.adopt, result),)

    def adopt(self, value: Any) -> Any:
        """A new value that a pure call has made from constants."""
        if type(value) is not np.ndarray or not is_traceable(value) or not value.flags.writeable:
            return self.membrane.enter(value)
        return LazyArray(self, Storage(None, value))

    def close(self) -> None:
        self.membrane.close()
        self.memory.forget()
        self.recording.replayable = False
        self.closed = self.eager = True


def _is_inert(value: Any) -> bool:
    """Whether NumPy can use this operand without running any other code."""
    kind = type(value)
    if kind is LazyArray or kind is LazyNumber or kind is np.ndarray or kind is type or kind is slice:
        return True
    if kind is Standin:
        target = target_of(value)
        return isinstance(target, type) or all(type(x) is np.ndarray or is_plain(x) for x in leaves(target))
    return is_plain(value)
