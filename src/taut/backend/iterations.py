"""The kernel of a loop whose iterations are independent. Threads may share it, and it may use vector lanes."""

from __future__ import annotations

import math
from array import array
from functools import reduce
from typing import NamedTuple

from taut.backend.lanes import LaneWriter
from taut.backend.loop_kernels import TRIAL_WORK, KernelWriter, LoopKernel, kernel_function
from taut.backend.nests import nests_of
from taut.backend.scalars import Parts, part_dtypes
from taut.backend.spreading import Batch
from taut.backend.vectorising import chosen_lanes, usual_count
from taut.codegen.conversions import from_memory, memory_type, to_memory
from taut.codegen.function import Function, Module
from taut.codegen.ir import I32, I64, PTR, Value, integer, maximum, minimum
from taut.graph import Dim, Node
from taut.ir import program as ir
from taut.ir.costs import ENDLESS_COUNT, is_unbounded, steady_work
from taut.ir.facts import Facts
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Record, get, put
from taut.runtime.native.system import now, read, update

_VECTOR_WORK, _FEWEST_SHARED = 600, 4  # the least that repays a call of a kernel, and iterations for threads
_ENDLESS_WORK = 1 << 28  # in one iteration; a thread that is not the caller cannot see Ctrl-C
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
    if any(nests_of(x) is None for x in ir.running(loop.body) if isinstance(x, ir.Compute)):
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


class Iterations(LoopKernel):
    def __init__(
        self, loop: ir.Loop, facts: Facts, work: Dim | None, classes: dict[int, int], on_stack: set[ir.Buffer]
    ) -> None:
        found, statements = loop.independence, list(ir.running(loop.body))
        assert found is not None
        super().__init__(loop, classes | {x.number: len(classes) + k for k, x in enumerate(found.written)}, on_stack)
        self.independence, self.work, self.apart, self.is_shared = found, work, found.apart, not found.recurrences
        self.lanes, scalar, cost = chosen_lanes(loop, facts, on_stack)
        self.cost = cost / usual_count(loop, facts)  # of an iteration, in instructions
        self.saving = (scalar - cost) / usual_count(loop, facts) if self.lanes else 0
        self.width = self.lanes[loop].width if loop in self.lanes else 1
        varying = self.lanes[loop].varying if loop in self.lanes else None
        waiting = varying.leaky | varying.divergent if varying else set()
        self.may_diverge = any(isinstance(x, ir.Loop) and x.label in waiting for x in statements)
        self.race = array("q", _Race())
        self.is_quicker = bool(self.lanes) or (cost < scalar and ir.has_loops(loop.body))
        self.least_work = _VECTOR_WORK if self.is_quicker else _FEWEST_SHARED * TRIAL_WORK
        # It fails at an endless count in one of these, since only the program's own loop can see Ctrl-C.
        self.unbounded = {x for x in statements if isinstance(x, ir.Loop) and is_unbounded(x, facts)}
        later = (x not in loop.invariants and (_can_fail(x) or x in self.unbounded) for x in statements)
        failures = [position for position, can_fail in enumerate(later) if can_fail]  # those after a first store
        self.written = found.written if failures and not found.are_blank else {}
        self.blank = [*found.written] if failures and found.are_blank else []
        layouts = (
            x.layout for lanes in self.lanes.values() for pair in lanes.independence.apart for x in pair if x.layout
        )
        self._capture((*layouts, *(row for lanes in self.lanes.values() for row in lanes.rows.values())))
        is_simple = not (loop.label.parameters or found.scratch or ir.has_loops(loop.body))
        stops_cleanly = is_simple and not any(map(ir.targets, statements[: max(failures, default=0)]))
        self._describe(stops_cleanly, self.is_shared, self.is_quicker * scalar / cost)

    def write(self, module: Module) -> None:
        IterationWriter(kernel_function(module, "iterations"), self).write()


def _can_fail(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Compute):
        return (
            (nests := nests_of(statement)) is None
            or nests.can_fail
            or bool(statement.results and not nests.is_unrolled)
        )
    is_endless = isinstance(statement, ir.Loop) and statement.counter is None
    is_stable_sort = isinstance(statement, ir.Sort) and statement.is_stable
    return is_endless or is_stable_sort or isinstance(statement, (ir.Check, ir.Leave, ir.Allocate))


class IterationWriter(KernelWriter):
    def __init__(self, f: Function, kernel: Iterations) -> None:
        super().__init__(f, kernel)
        self._kernel = kernel
        self._following: tuple[LaneWriter, Value] | None = None  # the lanes that have gone ahead, and their first

    def write(self) -> None:
        f, loop, found, (_, words, first, end) = self.f, self._loop, self._kernel.independence, self.f.parameters
        finished, status, slots = f.label(), f.stack(WORD), self._captured
        put(status, 0, 0)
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
        f.branch(finished)
        f.place(self._failed)
        put(status, 0, 1)
        Record(Batch, words).set("stopped", f.load(counter, I64))
        f.place(finished)
        if self._owned.keys() - self._on_stack:
            self._release_all()
        f.ret(f.load(status, I32))

    def _write_range(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        was_fallback = self._is_fallback
        if loop in self._kernel.unbounded:
            self.f.branch(self._failed, count > ENDLESS_COUNT, rare=True)
        if loop in self._kernel.lanes:
            with self.aside():
                self._write_vectors(loop, counter, count)
            self._is_fallback = not ir.has_loops(loop.body)
        self._write_iterations(loop, counter, count)
        self._is_fallback = was_fallback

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

    def _write_vectors(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        """Run as many of a loop's iterations as fill whole vectors."""
        f, lanes, found = self.f, self._kernel.lanes[loop], self._kernel.lanes[loop].independence
        writer = LaneWriter(self, lanes, self._kernel.unbounded, lambda x: f.branch(self._failed, x, rare=True))
        head, ended, after = f.label(), f.label(), f.label()
        f.branch(after, count - f.load(counter, I64) < lanes.width)
        if loop is not self._loop:
            self._read_variables(loop.label)
            f.branch(after, self.overlap(found.apart) | self._is_unsettled(loop))
        writer.start(loop)
        f.place(head)
        with self.aside():
            f.branch(ended, count - (first := f.load(counter, I64)) < lanes.width)
            self._read_variables(loop.label)
            carried = {x: self.parts(x) for x in loop.label.variables}
            new = writer.iterations(loop, first, carried)
            if found.recurrences:
                self._follow(loop, writer, counter, [_differs(x, carried[x], new[x]) for x in found.recurrences], head)
            for parameter in (x for x in new if x not in found.sums + found.recurrences):
                self._set(parameter, tuple(part.lane(lanes.width - 1) for part in new[parameter]))
            put(counter, 0, first + lanes.width)
            f.branch(head)
        f.place(ended)
        self._read_variables(loop.label)
        for parameter in found.sums:
            self._set(parameter, (self.scalar(parameter) + writer.total(loop, parameter),))
        for buffer in found.scratch:
            writer.each_element(buffer, is_kept=True)
        f.place(after)

    def _follow(self, loop: ir.Loop, writer: LaneWriter, counter: Value, changes: list[Value], head: str) -> None:
        """If a lane has changed a recurrence, goes through the lanes again in order, for what depends on that."""
        f, unchanged, first = self.f, self.f.label(), writer.first
        f.branch(unchanged, ~reduce(Value.__or__, changes).any())
        with self.aside():
            self._following = writer, first
            self._write_iterations(loop, counter, first + writer.lanes)
            self._following = None
            f.branch(head)
        self._forget_labels(loop)
        f.place(unchanged)

    def _block(self, block: ir.Block) -> None:
        if self._following is None:
            super()._block(block)
            return
        writer, first = self._following
        lane = self.scalar(writer.plan.counter.node) - first
        for statement in block:
            saved = writer.saved.get(statement, {})
            for node, places in saved.items():
                dtype = part_dtypes(node.dtype)[0]
                values = (self.f.load(x.offset(lane, memory_type(dtype)), memory_type(dtype)) for x in places)
                if node not in self.known or getattr(statement, "result", None) is node:
                    self.known[node] = tuple(from_memory(value, dtype) for value in values)
            is_done = getattr(statement, "result", None) in saved or getattr(statement, "condition", None) in saved
            if not (isinstance(statement, (ir.Store, ir.Let)) or (is_done and not isinstance(statement, ir.If))):
                super()._block([statement])

    def _write_poll(self, poll: ir.Poll) -> None:
        if (open_loop := self._loops[-1]).loop is self._loop:
            put(self._work, 0, 0)
        elif open_loop.loop.counter is None and not open_loop.is_brief:
            self._leave_if(self._must_stop(self._add_work(open_loop.work)), poll.exit)

    def _poll_at_head(self, loop: ir.Loop) -> None:
        for poll in (x for x in loop.body if isinstance(x, ir.Poll)):
            self._leave_if(self._must_stop(self.f.load(self._work, I64)), poll.exit)

    def _must_stop(self, work: Value) -> Value:
        return (work > _ENDLESS_WORK) | read(Record(Batch, self.f.parameters[1]).at("has_failed")).ne(0)

    def _launch(self, compute: ir.Compute) -> None:
        self._write_leave(ir.Leave(compute.exit))


def _differs(variable: Node, old: Parts, new: Parts) -> Value:
    """Test whether a variable has changed in any bit, so that a NaN equals itself and the two zeros do not."""
    dtype = part_dtypes(variable.dtype)[0]
    pairs = zip(
        *([to_memory(x, dtype).bitcast(integer(8 * dtype.itemsize)) for x in parts] for parts in (old, new)),
        strict=True,
    )
    changes: list[Value] = [a.ne(b) for a, b in pairs]
    return reduce(Value.__or__, changes)
