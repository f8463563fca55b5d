"""The kernel of a loop whose iterations are independent. Threads may share it, and it may use vector lanes."""

from __future__ import annotations

import math
from array import array
from typing import NamedTuple

from taut.backend.lane_kernels import LaneKernel, LaneKernelWriter, needs_plans
from taut.backend.loop_kernels import TRIAL_WORK, kernel_function
from taut.backend.spreading import Batch
from taut.backend.vectorising import usual_count
from taut.codegen.function import Function, Module
from taut.codegen.ir import I64, PTR, Value, maximum, minimum
from taut.graph import Dim
from taut.ir import program as ir
from taut.ir.costs import steady_work
from taut.ir.facts import Facts
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Record, get, put
from taut.runtime.native.system import now, update

_VECTOR_WORK, _FEWEST_SHARED = 600, 4  # the least that repays a call of a kernel, and iterations for threads
_WORTH_PASSING = 12  # instructions for each scalar
_BETWEEN_TRIALS = 127  # vectors
_MOST_LEAD = 20_000  # nanoseconds that one trial counts for, since the thread may have been held up


class _Race(NamedTuple):
    """How vector lanes compare with the plain loop. Threads share it without a lock, since both give the same bits."""

    wait: int = 0  # iterations until the next trial
    lead: int = 0  # the nanoseconds that lanes have saved in recent trials


def iterations_for(loop: ir.Loop, facts: Facts, classes: dict[int, int], on_stack: set[ir.Buffer]) -> Iterations | None:
    """Make the kernel for an independent loop, if one could ever gain anything."""
    if loop.independence is None or (type(loop.count) is int and loop.count < _FEWEST_SHARED):
        return None
    if needs_plans(loop):
        return None
    work = steady_work(loop.body, facts)
    total = work * loop.count if type(work) is int and type(loop.count) is int else math.inf
    if total < _VECTOR_WORK:
        return None
    kernel = Iterations(loop, facts, work, classes, on_stack)
    return kernel if (kernel.is_quicker or kernel.is_shared) and total >= kernel.least_work else None


def ahead_for(loop: ir.Loop, facts: Facts, classes: dict[int, int], on_stack: set[ir.Buffer]) -> Iterations | None:
    """Make the kernel for the first part of a split loop, if that is long enough to repay passing on its scalars."""
    if loop.fission is None:
        return None
    places = loop.fission.places
    copies = ir.buffers_defined(loop.fission.ahead.body).keys() - ir.buffers_defined(loop.body).keys()
    apart = {x.number: len(classes) + k for k, x in enumerate((*(view.buffer for view in places), *copies))}
    kernel = iterations_for(loop.fission.ahead, facts, classes | apart, on_stack | copies)
    if kernel is None or kernel.cost >= _WORTH_PASSING * len(places):
        return kernel
    # Lanes can follow a recurrence by themselves, but not a dependence through memory.
    return kernel if not loop.independence and kernel.saving >= _WORTH_PASSING * (1 + len(places) / 4) else None


class Iterations(LaneKernel):
    def __init__(
        self, loop: ir.Loop, facts: Facts, work: Dim | None, classes: dict[int, int], on_stack: set[ir.Buffer]
    ) -> None:
        found, statements = loop.independence, list(ir.running(loop.body))
        assert found is not None
        super().__init__(loop, loop, found, facts, classes, on_stack)
        self.independence, self.work, self.is_shared = found, work, not found.recurrences
        _, scalar, cost = self.choice
        self.cost = cost / usual_count(loop, facts)  # of an iteration, in instructions
        self.saving = (scalar - cost) / usual_count(loop, facts) if self.lanes else 0
        self.width = self.lanes[loop].width if loop in self.lanes else 1
        varying = self.lanes[loop].varying if loop in self.lanes else None
        waiting = varying.leaky | varying.divergent if varying else set()
        self.may_diverge = any(isinstance(x, ir.Loop) and x.label in waiting for x in statements)
        self.race = array("q", _Race())
        self.is_quicker = bool(self.lanes) or (cost < scalar and ir.has_loops(loop.body))
        self.least_work = _VECTOR_WORK if self.is_quicker else _FEWEST_SHARED * TRIAL_WORK
        is_simple = not (loop.label.parameters or found.scratch or ir.has_loops(loop.body))
        stops_cleanly = is_simple and not any(map(ir.targets, statements[: max(self.failures, default=0)]))
        self._describe(stops_cleanly, self.is_quicker * scalar / cost)

    def write(self, module: Module) -> None:
        _IterationWriter(kernel_function(module, "iterations"), self).write()


class _IterationWriter(LaneKernelWriter):
    def __init__(self, f: Function, kernel: Iterations) -> None:
        super().__init__(f, kernel)
        self._kernel = kernel

    def write(self) -> None:
        f, loop, found, (_, words, first, end) = self.f, self._loop, self._kernel.independence, self.f.parameters
        slots = self._captured
        self.known |= {parameter: self.zeros(parameter.dtype) for parameter in found.sums}
        sizes = {x: self._bytes(x.layout) for x in found.scratch if x.layout}
        for buffer, size in sizes.items():
            self.point(buffer, f.stack(int(size.known or 0)))
            objects.copy(f.load(self._place(buffer), PTR), get(slots[buffer], 0), size)
        counter = self._start_at(first)
        self._hoist_calls(loop)
        with self.aside():
            (self._write_racing if self._kernel.may_diverge else self._write_range)(loop, counter, end)
            for parameter in found.sums:
                update("add", slots[parameter], self.scalar(parameter))
            with f.when(end.eq(Record(Batch, words).end)):  # these are the last iterations
                for parameter in (x for x in loop.label.variables if x not in found.sums):
                    self._spill(slots[parameter], parameter)
                for buffer, size in sizes.items():
                    objects.copy(get(slots[buffer], 0), f.load(self._place(buffer), PTR), size)
        self._end(counter)

    def _write_racing(self, loop: ir.Loop, counter: Value, end: Value) -> None:
        """Lanes wait for the slowest, so the data decide whether they pay. Now and then both ways are timed."""
        f, width = self.f, self._kernel.width
        race = Record(_Race, f.constant(self._kernel.race.buffer_info()[0], PTR))
        head, ended, trials, began, lead = f.label(), f.label(), f.stack(WORD), f.stack(WORD), f.stack(WORD)
        put(trials, 0, 0)
        f.place(head)
        with self.aside():
            f.branch(ended, (first := f.load(counter, I64)) >= end)
            wait = race.wait
            is_due = f.load(trials, I64).eq(0) & (wait <= 0) & (end - first >= 2 * width)
            left = is_due.select(f.constant(2), f.load(trials, I64))  # the lanes' trial, and then the plain loop's
            stop = left.ne(0).select(first + width, (wait > 0).select(minimum(first + wait, end), end))
            race.set("wait", is_due.select(f.constant(_BETWEEN_TRIALS * width), (wait - (stop - first)) & -width))
            with f.when(left.ne(0), rare=True):
                put(began, 0, now(f))
            with self.aside():
                self._write_vectors(loop, counter, (left.eq(2) | (left.eq(0) & (race.lead >= 0))).select(stop, first))
            self._write_iterations(loop, counter, stop)
            f.branch(head, left.eq(0))
            time = now(f) - f.load(began, I64)
            with f.when(left.eq(1)):
                latest = maximum(minimum(time - f.load(lead, I64), _MOST_LEAD), -_MOST_LEAD)
                race.set("lead", race.lead - (race.lead >> 5) + latest)
            put(lead, 0, time)
            put(trials, 0, left - 1)
            f.branch(head)
        f.place(ended)
        self._read_variables(loop.label)
