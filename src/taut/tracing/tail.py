"""A replay that ends in NumPy calls, such as selection by a mask and a little work on what was selected.

After its first call into NumPy, a body's arrays have shapes that may depend on the data. If it only hands them on to
further pure calls, and never looks at their values or shapes, then it would make the same calls on any data. So they
are listed, and a replay runs one program and then the list.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from taut.graph import Node
from taut.runtime.matching import read
from taut.tracing.arrays import LazyArray
from taut.tracing.purity import is_plain
from taut.tracing.scalars import concrete
from taut.tracing.standins import Standin, target_of
from taut.tracing.storage import Storage, replayed, through
from taut.tracing.structures import leaves, mapped

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer

_MAX_CALLS = 200


@dataclass(frozen=True, slots=True)
class _Slot:
    """A place among a replay's values."""

    position: int


class _Given(NamedTuple):
    """An operand that exists before the first call."""

    position: int
    storage: Storage
    steps: tuple[Node, ...]
    scalar: bool
    only_read: bool


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: int | slice


class Tail:
    """Made just before the flush that ends the program. It is of use only while the recording goes on guarding."""

    def __init__(self, tracer: Tracer) -> None:
        memory = tracer.memory
        self._tracer = tracer
        self._nodes = {storage: memory.laid_out(storage) for storage in memory.pending()}
        self.writes, self.history = memory.writes(), memory.history()
        self._given: list[_Given] = []
        self._calls: list[_Call] = []
        self._size = 0

    def _break(self) -> None:
        self._tracer.recording.guarding = False

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make a pure call, and list it."""
        gathers = function is operator.getitem and any(type(e) is LazyArray and not e.scalar for e in leaves(args[1]))
        slots, options = mapped(lambda value: self._operand(value, gathers), (args, kwargs))
        leave = self._tracer.membrane.leave
        result = function(*leave(args), **leave(kwargs))
        several = isinstance(result, tuple) and function is not np.unstack
        start, entered = self._size, mapped(self._result, result)
        if type(result) is list or len(self._calls) >= _MAX_CALLS or (isinstance(result, tuple) and not several):
            self._break()
        elif type(entered) is LazyArray and entered.storage.slot != start and not _writes(function, kwargs):
            self._break()  # it gave back its operand, which on other data it might have copied
        self._calls.append(_Call(function, slots, options, slice(start, self._size) if several else start))
        return entered

    def _operand(self, value: Any, only_read: bool = False) -> Any:
        if type(value) is Standin and isinstance(target_of(value), type):
            return target_of(value)
        if type(value) is not LazyArray:
            if not is_plain(value := concrete(value)):
                self._break()
            return value
        storage = value.storage
        if storage.slot is not None:
            return _Slot(storage.slot)
        if storage.source is None and storage not in self._nodes:  # a constant, which a call must not change
            self._nodes[storage] = storage.node
            storage.hold(storage.array.copy("K"))
        self._given.append(_Given(self._size, storage, value.steps, value.scalar, only_read))
        self._size += 1
        return _Slot(self._size - 1)

    def _result(self, value: Any) -> Any:
        position, self._size = self._size, self._size + 1
        is_scalar = isinstance(value, (np.number, np.bool_))
        entered = self._tracer.membrane.enter(np.asarray(value) if is_scalar else value)
        if type(entered) is not LazyArray:
            if value is not None:
                self._break()
            return self._tracer.membrane.enter(value)
        if entered.storage.slot is None and entered.storage.source is None and entered.storage not in self._nodes:
            entered.storage.slot, entered.scalar = position, is_scalar
        return entered

    def answer(self, returned: Any, first_outputs: list[Node]) -> tuple[list[Node], Callable[..., Any]]:
        """The program's outputs, and what makes the call's answer from them."""
        template = mapped(self._operand, returned)
        whole = {given.storage for given in self._given if not given.only_read}
        outputs: dict[Any, Node] = dict(enumerate(first_outputs))
        fetches = []
        for position, storage, steps, scalar, _ in self._given:
            if storage.source is None:
                key, steps = ((storage, ()), steps) if storage in whole else ((storage, steps), ())
                outputs.setdefault(key, replayed(self._nodes[storage], key[1])[-1])
            origin = list(outputs).index(key) if storage.source is None else storage.source
            fetches.append((position, origin, steps, scalar))
        return list(outputs.values()), _answering(fetches, self._calls, template, self._size)


def _writes(function: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    in_place = getattr(function, "__module__", None) == "_operator" and function.__name__.startswith("i")
    return in_place or kwargs.get("out") is not None


def _answering(fetches: Sequence[Any], calls: Sequence[_Call], template: Any, size: int) -> Callable[..., Any]:
    def answer(results: Sequence[Any], *arguments: Any) -> Any:
        values: list[Any] = [None] * size
        for position, origin, steps, scalar in fetches:
            array = through(results[origin] if type(origin) is int else read(origin, arguments), steps)
            values[position] = array[()] if scalar else array

        def filled(value: Any) -> Any:
            return values[value.position] if type(value) is _Slot else value

        for function, args, kwargs, positions in calls:
            operands = [values[x.position] if type(x) is _Slot else mapped(filled, x) for x in args]
            values[positions] = function(*operands, **mapped(filled, kwargs)) if kwargs else function(*operands)
        return mapped(filled, template)

    return answer
