"""The kernel of a skewed nest. It takes a block of rows at a time, and runs their cells one diagonal after another.

Threads claim the blocks in order, and each stays some diagonals behind the one that has the block before.
"""

from __future__ import annotations

from taut.backend.lane_kernels import LaneKernel, LaneKernelWriter, needs_plans
from taut.backend.loop_kernels import kernel_function
from taut.backend.spreading import PROGRESS_BYTES, Batch
from taut.codegen.cpu.vectors import prefetch
from taut.codegen.function import Function, Module
from taut.codegen.ir import I64, PTR, Value, maximum, minimum
from taut.graph import Dim
from taut.graph.traced import example_of
from taut.ir import program as ir
from taut.ir.costs import steady_work
from taut.ir.facts import TINY, Facts, linear_in
from taut.ir.variables import scalars_of, variables_of
from taut.passes.skewing import ROWS
from taut.runtime.native.records import WORD, Record, put
from taut.runtime.native.system import give_way, pause, publish, read, update

_LEAST_WORK, _LEAST_OF_INTEGERS = 4000, 2_000_000  # a chain of integers is quick, so it gains little but from threads
_SPEEDUP = 2  # without lanes, since no cell waits for the one before
_TURNS, _AHEAD = 8, 16  # each row is prefetched once in so many diagonals, and so far ahead
_REPORT, _DISTANCE = 16, 16  # a thread tells its progress once in so many diagonals, and stays so far behind
_LINE, _SPINS = 128, 200
_FINISHED, _FAILED = 2**62, -(2**62)  # in place of a diagonal that the block before has come to
_COUNT_BITS = 32  # of a word of progress, for its diagonals. The block's number is above them


def diagonals_for(loop: ir.Loop, facts: Facts, classes: dict[int, int], on_stack: set[ir.Buffer]) -> Diagonals | None:
    if loop.skew is None or needs_plans(loop):
        return None
    return Diagonals(loop, loop.skew, facts, classes, on_stack)


def _streams(skew: ir.Skew, facts: Facts) -> list[ir.View]:
    """Pick an element of each grid that the rows walk along. Its neighbours come into the cache with it."""
    row, diagonal = facts.symbol_of(skew.cells.counter), facts.symbol_of(skew.diagonal)  # type: ignore[arg-type]
    own, streams = ir.defined_in(skew.cells) - {skew.cells.counter}, list[ir.View]()
    for view in (x for statement in ir.running(skew.cells.body) for x in ir.reads(statement) if isinstance(x, ir.View)):
        across, along = ((linear_in(view.offset, symbol) or (0, 0))[0] for symbol in (row, diagonal))
        spacing = abs(example_of(facts.typical(across)))
        gaps = (abs(example_of(facts.typical(view.offset - x.offset))) for x in streams if x.buffer is view.buffer)
        is_new = all(gap > TINY * spacing for gap in gaps)
        if is_new and along in (1, -1) and spacing >= TINY and own.isdisjoint(variables_of(view)):
            streams.append(view)
    return streams


class Diagonals(LaneKernel):
    is_even = is_shared = may_lose = True
    width = TINY

    def __init__(
        self, loop: ir.Loop, skew: ir.Skew, facts: Facts, classes: dict[int, int], on_stack: set[ir.Buffer]
    ) -> None:
        apart = {view.buffer.number: len(classes) + k for k, view in enumerate(skew.places)}
        super().__init__(loop, skew.cells, skew.footprint, facts, classes | apart, on_stack)
        self.captured = [x for x in self.captured if x is not skew.diagonal]
        self.skew, self.streams, self.work = skew, _streams(skew, facts), steady_work(loop.body, facts)
        scalars = scalars_of(*(x for statement in ir.running(skew.cells.body) for x in ir.reads(statement)))
        self.least_work = _LEAST_WORK if any(x.dtype.kind in "fc" for x in scalars) else _LEAST_OF_INTEGERS
        self._describe(not self.failures, max(_SPEEDUP, self.choice.scalar / self.choice.cost))

    def write(self, module: Module) -> None:
        _emit_follow(module)
        _DiagonalWriter(kernel_function(module, "iterations"), self).write()


def _progress_of(batch: Record, block: Value) -> Value:
    return batch.progress + (block * _LINE & PROGRESS_BYTES - 1)


def _emit_follow(module: Module) -> None:
    """`i64 follow(batch, block, origin, wanted)` waits until the block before has come to a diagonal or a later one.

    It gives which. `origin` is that block's first.
    """
    f = module.function("follow", I64, [PTR, I64, I64, I64], attributes="noinline")
    batch, (block, origin, wanted) = Record(Batch, f.parameters[0]), f.parameters[1:]
    with f.loop():
        with f.count(0, _SPINS):
            with f.when(read(batch.at("finished")) >= block):
                f.ret(f.constant(_FINISHED))
            with f.when(read(batch.at("has_failed")).ne(0)):
                f.ret(f.constant(_FAILED))
            progress = read(_progress_of(batch, block - 1))
            reached = origin + (progress & 2**_COUNT_BITS - 1)
            with f.when((progress >> _COUNT_BITS).eq(block) & (reached >= wanted)):
                f.ret(reached)
            pause(f)
        give_way(f)


class _DiagonalWriter(LaneKernelWriter):
    def __init__(self, f: Function, kernel: Diagonals) -> None:
        super().__init__(f, kernel)
        self._skew, self._streams, self._batch = kernel.skew, kernel.streams, Record(Batch, f.parameters[1])
        self._allowed = f.stack(WORD)  # the last diagonal that may run without a look at the block before
        self._number: Value  # of the block
        self._is_regular: Value  # its rows start and end in order, so that other blocks may overlap with it

    def write(self) -> None:
        """Claim as many rows as the range has. Which ones is decided here, so that no thread waits for a later one."""
        f, batch, head, ended = self.f, self._batch, self.f.label(), self.f.label()
        counter, left = self._start_at(f.parameters[2]), f.stack(WORD)
        put(left, 0, f.parameters[3] - f.parameters[2])
        self._hoist_calls(self._loop)
        f.place(head)
        with self.aside():
            f.branch(ended, (rows := f.load(left, I64)) <= 0)
            put(left, 0, rows - ROWS)
            self._number = update("add", batch.at("claimed"), 1)
            put(counter, 0, first := batch.first + self._number * ROWS)
            f.branch(ended, first >= batch.end)
            end = minimum(first + ROWS, batch.end)
            self._is_regular = self._in_order_until(maximum(first - 1, batch.first), end).eq(end)
            put(self._allowed, 0, _FAILED)
            self._follow_to(self._is_regular.select(f.constant(_FAILED), _FINISHED))
            self._write_rows(counter, end)
            self._read_variables(self._loop.label)
            self._give_back_variables()
            publish(batch.at("finished"), self._number + 1)
            f.branch(head)
        f.place(ended)
        self._end(counter)

    def _follow_to(self, wanted: Value, distance: int = 0) -> None:
        """Wait for the block before. Once that has finished, the loop's variables are this one's."""
        f = self.f
        with self.aside(), f.when(wanted > f.load(self._allowed, I64), rare=True):
            origin = self._times(self._batch.first + maximum(self._number - 1, 0) * ROWS)[0]
            put(
                self._allowed,
                0,
                reached := f.call("follow", I64, self._batch.pointer, self._number, origin, wanted + distance),
            )
            f.branch(self._failed, reached.eq(_FAILED))
            with f.when(reached.eq(_FINISHED)):
                for parameter in self._loop.label.variables:
                    self._set(parameter, self._loaded(self._captured[parameter], parameter.dtype))

    def _of_row(self, row: Value, size: Dim) -> Value:
        with self.aside():
            self.known[self._loop.counter] = (row,)  # type: ignore[index]
            return self.size(size)

    def _times(self, row: Value) -> tuple[Value, Value]:
        """Give the diagonal of a row's first cell, and the one after its last."""
        return (start := self._of_row(row, self._skew.start)), start + self._of_row(row, self._skew.length)

    def _in_order_until(self, first: Value, most: Value) -> Value:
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

    def _write_rows(self, counter: Value, end: Value) -> None:
        """Run a block, in parts if it is not regular. A row without cells is left to the plain loop."""
        f, head, ended = self.f, self.f.label(), self.f.label()
        rooms = [f.stack(ROWS * view.dtype.itemsize) for view in self._skew.places]
        f.place(head)
        with self.aside():
            f.branch(ended, (first := f.load(counter, I64)) >= end)
            for view, room in zip(self._skew.places, rooms, strict=True):
                self.point(view.buffer, room + first * -view.dtype.itemsize)
            with self.aside(), f.when((last := self._in_order_until(first, end)).eq(first), rare=True):
                self._write_iterations(self._loop, counter, first + 1)
                f.branch(head)
            self._forget_labels(self._loop)
            self._write_diagonals(counter, last)
            f.branch(head)
        f.place(ended)

    def _write_diagonals(self, closed: Value, last: Value) -> None:
        """Run the rows from the one that `closed` holds. Those from there up to `opened` are under way."""
        f, skew = self.f, self._skew
        opened, row, time = (f.stack(WORD) for _ in range(3))
        opening, running, closing, done = (f.label() for _ in range(4))
        put(opened, 0, first := f.load(closed, I64))
        put(time, 0, origin := self._times(first)[0])
        f.place(opening)
        with self.aside():
            self._follow_to(f.load(time, I64), _DISTANCE)
            f.branch(running, (next_row := f.load(opened, I64)) >= last)
            f.branch(running, self._times(next_row)[0] > f.load(time, I64))
            self._write_iterations(skew.opening, opened, next_row + 1)
            f.branch(opening)
        f.place(running)
        with self.aside():
            diagonal, under_way = f.load(time, I64), f.load(opened, I64)
            with f.when((diagonal & _REPORT - 1).eq(0) & under_way.eq(last) & self._is_regular):
                count = minimum(diagonal - origin, 2**_COUNT_BITS - 1)
                publish(_progress_of(self._batch, self._number), (self._number + 1) << _COUNT_BITS | count)
            self._prefetch(first, last, diagonal)
            self.known[skew.diagonal] = (diagonal,)
            put(row, 0, f.load(closed, I64))
            self._write_range(skew.cells, row, under_way)
            put(time, 0, diagonal + 1)
        f.place(closing)
        with self.aside():
            f.branch(done, (next_row := f.load(closed, I64)) >= last)
            f.branch(opening, self._times(next_row)[1] > f.load(time, I64))
            self._follow_to(f.constant(_FINISHED))
            self._write_iterations(skew.closing, closed, next_row + 1)
            f.branch(closing)
        f.place(done)

    def _prefetch(self, first: Value, last: Value, diagonal: Value) -> None:
        """The rows are more streams than a processor follows by itself. Each diagonal asks for a few of them."""
        with self.aside(), self.f.count(first + (diagonal & _TURNS - 1), last, _TURNS) as row:
            self.known |= {self._loop.counter: (row,), self._skew.diagonal: (diagonal + _AHEAD,)}  # type: ignore[dict-item]
            for view in self._streams:
                prefetch(self.address(view))
