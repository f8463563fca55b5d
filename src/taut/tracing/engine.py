"""Where a call's graphs go, and what is made of the lines that run outside them: strictness and finiteness."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from taut import functions
from taut.dtypes import Array
from taut.errors import DeviceError, NonFiniteError
from taut.graph import Node
from taut.planner.plan import LibraryCall
from taut.runtime import devices
from taut.runtime.cuda.arrays import DeviceArray
from taut.runtime.finite import all_finite, diagnose, locate, non_finite
from taut.runtime.matching import follow
from taut.runtime.program import Program, compute
from taut.runtime.routes import Route
from taut.tracing.definition import Definition
from taut.tracing.recording import Note, Recording, StrictError, not_fused

OWN_ERRORS = (DeviceError, NonFiniteError, StrictError)  # NumPy would not raise these


def on_host(array: Any) -> Any:
    """An array that is about to be given to NumPy."""
    if not isinstance(array, (np.ndarray, np.generic)):
        problem = f"a step has to run in NumPy, but its operand is on {devices.device_of(array)}"
        raise DeviceError(f'error in fuse: {problem}; take that step out of the function, or pass .to("cpu") copies')
    return array


def library_calls(program: Program) -> list[Note]:
    steps = program.plan.steps if program.plan else ()
    return [Note(f"{s.node.op.name} is a library call", s.node.location) for s in steps if isinstance(s, LibraryCall)]


def check_finite(values: Iterable[Any], operation: str, place: object = None) -> None:
    for value in values:
        if type(value) is DeviceArray and not all_finite(value):
            value = value.download()
        if isinstance(value, (np.ndarray, np.generic, float, complex)) and not all_finite(array := np.asarray(value)):
            index, _ = locate(non_finite(array))
            at = f" at {place}" if place else ""
            raise NonFiniteError(f"error in {operation}{at}: it gave {array[index]} at index {index}", operation, index)


class Engine:
    """Runs the graphs of one call."""

    runs = True

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.watches_numpy = definition.strict or definition.finite  # then nothing is left to NumPy for speed alone
        self.is_optional = not self.watches_numpy  # plain NumPy may take over the call, or the end of it
        self.may_bet = False  # on the way that a branch on data goes
        self.keeps_backups = definition.finite
        self._backups: dict[int, tuple[Array, Array]] = {}
        self._suspect: NonFiniteError | None = None  # of a bad value that a `where` may yet discard
        self._sources: list[tuple[Array, Node, dict[Node, Any]]] = []  # the values computed with it, and from what

    def program(self, outputs: Sequence[Node], feeds: Mapping[Node, Any], writes: Mapping[Node, Node]) -> Program:
        program = Program(outputs, list(feeds), list(feeds.values()), writes, self.definition.finite)
        if self.definition.strict and (calls := library_calls(program)):
            raise not_fused(self.definition.name, calls[0])
        return program

    def first_answer(self, route: Route, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The answer to the call that a route was traced from, or MISS if an operation refuses its values."""
        return follow(route, args, kwargs)

    def traced(self, recording: Recording) -> None:
        """The call can be replayed, on what this recording holds."""

    def compute(
        self, outputs: list[Node], feeds: dict[Node, Any], writes: dict[Node, Node], reason: str, final: list[bool]
    ) -> list[Array]:
        """Part of a call that is split for this reason. `final` says which of the first outputs are its results."""
        if self.definition.strict:
            self.program(outputs, feeds, writes)
        if not self.definition.finite:
            return compute(outputs, feeds, writes)
        try:
            return compute(outputs, feeds, writes, finite=True)
        except NonFiniteError as error:
            found = self._traced_back(error)
        # A value that is not yet a result may be bad, but a finite one must not hide a NaN that became an integer.
        values = compute(outputs, feeds)
        binding = [x for x, value, last in zip_longest(outputs, values, final) if last or all_finite(value)]
        try:
            if binding or writes:
                compute(binding, feeds, writes, finite=True)
        except NonFiniteError as error:
            raise self._traced_back(error) from None
        self._suspect = found
        self._sources = [(value, x, dict(feeds)) for x, value in zip(outputs, values, strict=True)]
        return values

    def _traced_back(self, error: NonFiniteError) -> NonFiniteError:
        """An input without a name is what an earlier part of the call computed."""
        return self._suspect if self._suspect is not None and error.operation == "input" else error

    def protect(self, array: Any) -> None:
        """One of the caller's arrays is about to be within reach of a write that no kernel checks."""
        if self.keeps_backups and id(array) not in self._backups and array.flags.writeable:
            self._backups[id(array)] = array, array.copy()

    def restore(self) -> None:
        for array, backup in reversed(self._backups.values()):
            if array.tobytes() != backup.tobytes():
                array[...] = backup

    def leaving(self, reason: str) -> None:
        """A line is about to run outside the graph."""
        if self.definition.strict:
            raise not_fused(self.definition.name, Note.here(reason))

    def returned(self, name: str, values: Iterable[Any]) -> None:
        """What a call outside the graph gave."""
        if self._suspect is None:
            try:
                check_finite(values, name, Note.here("").location)
            except NonFiniteError as error:
                self._suspect = error

    def selected(self, array: Any, key: Any) -> None:
        """NumPy has indexed an array, which may have discarded the suspect and kept another bad value."""
        for value, node, feeds in self._sources:
            if type(array) is np.ndarray and array.__array_interface__ == value.__array_interface__:
                try:
                    diagnose([functions.getitem(node, key)], feeds)
                except NonFiniteError as error:
                    self._suspect = self._traced_back(error)
                except functions.Unsupported:
                    return

    def finished(self, values: Iterable[Any]) -> None:
        """Check the call's results, and what it has written outside kernels."""
        changed = (array for array, backup in self._backups.values() if array.tobytes() != backup.tobytes())
        try:
            check_finite([*values, *changed], self.definition.name)
        except NonFiniteError as error:
            self.restore()
            raise self._suspect or error from None
