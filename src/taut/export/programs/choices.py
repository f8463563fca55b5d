"""A value that has one of several types, where an operation needs one. `fuse` would guess, and a model cannot."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from taut.frontend import numbers
from taut.frontend.builder import State
from taut.frontend.flow import Join
from taut.frontend.forms import are_same
from taut.frontend.reader import Reader
from taut.frontend.values import UNBOUND, Array, Choice, is_number, type_of
from taut.functions import Unsupported
from taut.graph import Node
from taut.ir import program as ir

_MOST_READINGS = 16  # of one statement


class TooMixed(Unsupported):
    def __init__(self) -> None:
        super().__init__("it uses a value whose type depends on the path taken; give it one type on all paths")


class _NeedsCases(Exception):
    """The statement should be read once for each way in which its choices can turn out."""


@dataclass
class _Reading:
    """One of those. Where a choice turns out otherwise, the path goes on to the next, from the statement's start."""

    loops: int  # how many are open
    start: State | None = None
    next: Join | None = None
    buffers: int = 0
    picks: list[int] = field(default_factory=list)
    met: list[tuple[Choice, list[int]]] = field(default_factory=list)
    has_written: bool = False

    def advanced(self) -> list[int]:
        """The next reading's picks, as an odometer turns. There are none after the last."""
        picks = self.picks[: len(self.met)]
        while picks and picks[-1] + 1 == len(self.met[len(picks) - 1][1]):
            picks.pop()
        return [*picks[:-1], picks[-1] + 1] if picks else []


class Choices(Reader):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._readings: list[_Reading] = []

    def _execute(self, statement: ast.stmt) -> None:
        mark, depth, point, has_earlier_work = self.mark(), self.depth, self.frame.point, self.has_earlier_work
        try:
            self._read(statement, _Reading(len(self.loops)))
            return
        except _NeedsCases:
            self.undo(mark)
        self.depth, self.has_earlier_work = depth, has_earlier_work
        self.go_to(point)
        self.settle()
        picks, held = list[int](), len(self.held)
        with self.scope(self._arriving(self.frame.body.following[point.statement])) as end:
            for _ in range(_MOST_READINGS):
                with self.scope(lambda: self.go_to(point)) as otherwise:
                    reading = _Reading(len(self.loops), self.state.copy(), otherwise, len(self.buffers), picks)
                    self._read(statement, reading)
                    del self.held[held:]
                    if self.is_reachable:
                        self.jump(end)
                if not (picks := reading.advanced()) or not self.is_reachable:
                    break
            else:
                raise TooMixed
            if self.is_reachable:
                self.fail()

    def _read(self, statement: ast.stmt, reading: _Reading) -> None:
        self._readings.append(reading)
        try:
            super()._execute(statement)
        finally:
            self._readings.pop()

    def touch(self, buffer: ir.Buffer) -> None:
        for reading in self._readings:
            reading.has_written |= min(buffer.overlaps) <= reading.buffers
        super().touch(buffer)

    def evaluate(self, node: ast.expr) -> Any:
        """A number or an array is settled at once, since what takes numbers would take it for one."""
        value = super().evaluate(node)
        options = value.options if type(value) is Choice else ()
        is_mixed = Array in map(type, options) and any(map(is_number, options))
        return numbers.narrowed(self, value) if is_mixed and not any(x is None for x in options) else value

    def either(self, condition: Node, a: Any, b: Any) -> Any:
        """The options of `max(0, x)` stay 0 and `x`, so that they need no float64 that would hold both."""
        value = super().either(condition, a, b)
        if type(value) is not Choice:
            return value
        given = [option for x in (a, b) for option in (x.options if type(x) is Choice else (x,))]

        def known(option: Any) -> Any:
            first, *others = [x for x in given if type_of(x) is type_of(option)] or [option]
            return first if all(are_same(first, x) for x in others) else option

        return Choice(value.tag, tuple(map(known, value.options)), value.payload)

    def guess(self, choice: Choice) -> int:
        """Python would raise for None, or for a variable without a value, so those need no reading."""
        tags = [tag for tag, option in enumerate(choice.options) if option is not None and option is not UNBOUND]
        if len(tags) < 2:
            return tags[0] if tags else super().guess(choice)
        reading = self._readings[-1] if self._readings else None
        if reading is None or reading.loops != len(self.loops):
            raise TooMixed
        if reading.start is None or reading.next is None:
            raise _NeedsCases
        position = next((k for k, (known, _) in enumerate(reading.met) if known is choice), len(reading.met))
        reading.picks += [0] * (position == len(reading.picks))
        picked = tags[reading.picks[position]]
        if position == len(reading.met):
            reading.met.append((choice, tags))
            holds = self.apply("equal", choice.tag, picked)
            self.jump_if(self.apply("logical_not", holds), reading.next)
            if reading.has_written or not self.edges or self.edges[-1].join is not reading.next:
                raise TooMixed
            self.edges[-1] = self.edges[-1]._replace(state=reading.start.copy())
            self.state.checked |= {holds}
        return picked

    def jump_when(self, test: ast.expr, truth: bool, join: Join) -> None:
        """Where `x is None` is false, the variable holds one of its other options."""
        edges = len(self.edges)
        super().jump_when(test, truth, join)
        match test:
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
                value = self.state.values.get(key := (self.frame, name))
                if type(value) is Choice and len(self.edges) > edges and self.is_reachable and not self.frame.scopes:
                    with self.assuming(self.truth(False)):
                        rest = numbers.narrowed(self, value, lambda option: option is not None)
                    jumps_if_none = isinstance(operator, ast.Is) == truth
                    (self.state if jumps_if_none else self.edges[-1].state).values[key] = rest
