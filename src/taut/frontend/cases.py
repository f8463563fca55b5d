"""A value that has one of several types, where an operation needs one. Its statement is read once for each."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from taut.frontend.body import LOOPS
from taut.frontend.builder import State
from taut.frontend.flow import Join
from taut.frontend.statements import Statements
from taut.frontend.values import UNBOUND, Array, Choice, FailsAfterWrite
from taut.functions import Unsupported
from taut.ir import program as ir

_MOST_COPIES = 8  # of a statement


class TooMixed(Unsupported):
    def __init__(self) -> None:
        super().__init__("it uses a value whose type depends on the path taken; give it one type on all paths")


class _NeedsCases(Exception):
    """The statement should be read once for each way in which its choices can turn out."""


@dataclass
class _Reading:
    """One of those. Where a choice turns out otherwise, the path goes on to the next, from the statement's start."""

    statement: ast.stmt
    loops: int  # how many are open
    may_split: bool = True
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


class Cases(Statements):
    """The layer that splits statements into cases. Where it does not, it guesses, and CPython has the other cases."""

    most_cases = 4

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._readings: list[_Reading] = []

    def repays_cases(self, statement: ast.stmt, choice: Choice) -> bool:
        """A wrong guess costs little unless it is made often, and cases would keep arrays from being fused."""
        is_brief = self.copies < _MOST_COPIES and not any(isinstance(x, LOOPS) for x in ast.walk(statement))
        is_plain = not (self.is_deriving or self.is_graph or Array in map(type, choice.options))
        return self.depth > 0 and is_brief and is_plain

    def guess(self, tags: list[int]) -> int:
        """Picks the option to go on with. In a loop, the last to be met is the one that lasts."""
        return tags[-1]

    def _execute(self, statement: ast.stmt) -> None:
        frame, mark, has_earlier_work = self.frame, self.mark(), self.has_earlier_work
        point, held = frame.point, self.held[:]

        def start_again() -> None:
            self.undo(mark)
            self.held[:], self.has_earlier_work = held, has_earlier_work
            self.go_to(point)

        try:
            return self._read(_Reading(statement, len(self.loops)))
        except _NeedsCases:
            start_again()
        try:
            return self._read_cases(statement)
        except Unsupported as error:
            if self.is_model or (isinstance(error, FailsAfterWrite) and not self.logs_stores):
                raise
        start_again()
        return self._read(_Reading(statement, len(self.loops), may_split=False))

    def _read_cases(self, statement: ast.stmt) -> None:
        self.settle()
        picks, held, point = list[int](), len(self.held), self.frame.point
        with self.scope(self._arriving(self.frame.body.following[point.statement])) as end:
            for _ in range(self.most_cases):
                with self.scope(lambda: self.go_to(point)) as otherwise, self.writing_out(1 if self.is_model else 2):
                    start, buffers = self.state.copy(), len(self.buffers)
                    self._read(reading := _Reading(statement, len(self.loops), True, start, otherwise, buffers, picks))
                    del self.held[held:]
                    if self.is_reachable:
                        self.jump(end)
                if not (picks := reading.advanced()) or not self.is_reachable:
                    break
            else:
                raise TooMixed
            if self.is_reachable:
                self.fail()

    def _read(self, reading: _Reading) -> None:
        self._readings.append(reading)
        try:
            super()._execute(reading.statement)
        finally:
            self._readings.pop()

    def touch(self, buffer: ir.Buffer) -> None:
        for reading in self._readings:
            reading.has_written |= min(buffer.overlaps) <= reading.buffers
        super().touch(buffer)

    def emit(self, statement: ir.Statement) -> None:
        is_change = isinstance(statement, ir.Access) and statement.action not in ("measure", "get")
        for reading in self._readings if is_change or isinstance(statement, ir.Save) else ():
            reading.has_written = True
        super().emit(statement)

    def option_for(self, choice: Choice) -> int:
        """Python would raise for None, or for a variable without a value, so those need no reading."""
        tags = [tag for tag, option in enumerate(choice.options) if option is not None and option is not UNBOUND]
        if len(tags) < 2:
            return tags[0] if tags else len(choice.options) - 1
        reading = self._readings[-1] if self._readings else None
        if reading is None or not reading.may_split or reading.loops != len(self.loops):
            return self.guess(tags)
        if reading.start is None or reading.next is None:
            if self.repays_cases(reading.statement, choice):
                raise _NeedsCases
            return self.guess(tags)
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
