"""The kernel of a skewed nest. It takes a block of rows at a time, and runs their cells one diagonal after another."""

from __future__ import annotations

from taut.backend.lane_kernels import LaneKernel, LaneKernelWriter
from taut.backend.loop_kernels import kernel_function
from taut.backend.nests import nests_of
from taut.codegen.function import Function, Module
from taut.codegen.ir import I64, Value, minimum
from taut.graph import Dim
from taut.ir import program as ir
from taut.ir.costs import steady_work
from taut.ir.facts import TINY, Facts
from taut.passes.skewing import ROWS
from taut.runtime.native.records import WORD, put

_LEAST_WORK = 4000
_SPEEDUP = 2  # without lanes, since no cell waits for the one before


def diagonals_for(loop: ir.Loop, facts: Facts, classes: dict[int, int], on_stack: set[ir.Buffer]) -> Diagonals | None:
    if loop.skew is None or any(nests_of(x) is None for x in ir.running(loop.body) if isinstance(x, ir.Compute)):
        return None
    return Diagonals(loop, loop.skew, facts, classes, on_stack)


class Diagonals(LaneKernel):
    is_quicker = is_even = True
    least_work, width = _LEAST_WORK, TINY

    def __init__(
        self, loop: ir.Loop, skew: ir.Skew, facts: Facts, classes: dict[int, int], on_stack: set[ir.Buffer]
    ) -> None:
        apart = {view.buffer.number: len(classes) + k for k, view in enumerate(skew.places)}
        super().__init__(loop, skew.cells, skew.footprint, facts, classes | apart, on_stack)
        self.captured = [x for x in self.captured if x is not skew.diagonal]
        self.skew, self.work = skew, steady_work(loop.body, facts)
        self._describe(not self.failures, max(_SPEEDUP, self.choice.scalar / self.choice.cost))

    def write(self, module: Module) -> None:
        _DiagonalWriter(kernel_function(module, "iterations"), self).write()


class _DiagonalWriter(LaneKernelWriter):
    def __init__(self, f: Function, kernel: Diagonals) -> None:
        super().__init__(f, kernel)
        self._skew = kernel.skew

    def _of_row(self, row: Value, size: Dim) -> Value:
        with self.aside():
            self.known[self._loop.counter] = (row,)  # type: ignore[index]
            return self.size(size)

    def _times(self, row: Value) -> tuple[Value, Value]:
        """Give the diagonal of a row's first cell, and the one after its last."""
        return (start := self._of_row(row, self._skew.start)), start + self._of_row(row, self._skew.length)

    def write(self) -> None:
        f, head, ended = self.f, self.f.label(), self.f.label()
        counter, end = self._start_at(f.parameters[2]), f.parameters[3]
        self._hoist_calls(self._loop)
        rooms = [f.stack(ROWS * view.dtype.itemsize) for view in self._skew.places]
        f.place(head)
        with self.aside():
            f.branch(ended, (first := f.load(counter, I64)) >= end)
            for view, room in zip(self._skew.places, rooms, strict=True):
                self.point(view.buffer, room + first * -view.dtype.itemsize)
            with (
                self.aside(),
                f.when((last := self._block_end(first, minimum(first + ROWS, end))).eq(first), rare=True),
            ):
                self._write_iterations(self._loop, counter, first + 1)
                f.branch(head)
            self._forget_labels(self._loop)
            self._write_block(counter, last)
            f.branch(head)
        f.place(ended)
        self._read_variables(self._loop.label)
        for parameter in self._loop.label.variables:
            self._spill(self._captured[parameter], parameter)
        self._end(counter)

    def _block_end(self, first: Value, most: Value) -> Value:
        """Take rows for as long as each has cells, and neither starts nor ends before the one before it."""
        f, last = self.f, self.f.variable(first)
        start, stop = map(f.variable, self._times(first))
        with f.loop() as loop:
            loop.leave(last.value >= most)
            times = self._times(last.value)
            loop.leave((times[0] >= times[1]) | (times[0] < start.value) | (times[1] < stop.value))
            for variable, value in zip((start, stop, last), (*times, last.value + 1), strict=True):
                variable.set(value)
        f.final(start), f.final(stop)
        return f.final(last)

    def _write_block(self, closed: Value, last: Value) -> None:
        """Run the rows from the one that `closed` holds. Those from there up to `opened` are under way."""
        f, skew = self.f, self._skew
        opened, row, time = (f.stack(WORD) for _ in range(3))
        opening, running, closing, done = (f.label() for _ in range(4))
        put(opened, 0, first := f.load(closed, I64))
        put(time, 0, self._times(first)[0])
        f.place(opening)
        with self.aside():
            f.branch(running, (next_row := f.load(opened, I64)) >= last)
            f.branch(running, self._times(next_row)[0] > f.load(time, I64))
            self._write_iterations(skew.opening, opened, next_row + 1)
            f.branch(opening)
        f.place(running)
        with self.aside():
            self.known[skew.diagonal] = (diagonal := f.load(time, I64),)
            put(row, 0, f.load(closed, I64))
            self._write_range(skew.cells, row, f.load(opened, I64))
            put(time, 0, diagonal + 1)
        f.place(closing)
        with self.aside():
            f.branch(done, (next_row := f.load(closed, I64)) >= last)
            f.branch(opening, self._times(next_row)[1] > f.load(time, I64))
            self._write_iterations(skew.closing, closed, next_row + 1)
            f.branch(closing)
        f.place(done)
