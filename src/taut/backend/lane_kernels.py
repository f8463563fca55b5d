"""What the kernels that use vector lanes have in common: whole vectors of iterations, then the rest, and failure."""

from __future__ import annotations

from functools import reduce

from taut.backend.lanes import LaneWriter
from taut.backend.loop_kernels import KernelWriter, LoopKernel
from taut.backend.nests import nests_of
from taut.backend.scalars import Parts, part_dtypes
from taut.backend.spreading import Batch
from taut.backend.vectorising import chosen_lanes
from taut.codegen.conversions import from_memory, memory_type, to_memory
from taut.codegen.function import Function
from taut.codegen.ir import I32, I64, Value, integer
from taut.graph import Node
from taut.ir import program as ir
from taut.ir.costs import ENDLESS_COUNT, is_unbounded
from taut.ir.facts import Facts
from taut.runtime.native.records import WORD, Record, put
from taut.runtime.native.system import read

_ENDLESS_WORK = 1 << 28  # in one iteration; a thread that is not the caller cannot see Ctrl-C


def needs_plans(loop: ir.Loop) -> bool:
    """Tell whether a loop has array work that cannot be written inline, and so cannot be in a kernel."""
    return any(nests_of(x) is None for x in ir.running(loop.body) if isinstance(x, ir.Compute))


class LaneKernel(LoopKernel):
    """A kernel in which loops may go to vector lanes: `root`, or those inside it."""

    def __init__(
        self,
        loop: ir.Loop,
        root: ir.Loop,
        found: ir.Independence,
        facts: Facts,
        classes: dict[int, int],
        on_stack: set[ir.Buffer],
    ) -> None:
        super().__init__(loop, classes | {x.number: len(classes) + k for k, x in enumerate(found.written)}, on_stack)
        self.choice, self.apart = chosen_lanes(root, facts, on_stack, root is not loop), found.apart
        self.lanes = self.choice.lanes
        # It fails at an endless count in one of these, since only the program's own loop can see Ctrl-C.
        self.unbounded = {
            x
            for each in (loop, root)
            for x in ir.running(each.body)
            if isinstance(x, ir.Loop) and is_unbounded(x, facts)
        }
        later = (x not in root.invariants and (_can_fail(x) or x in self.unbounded) for x in ir.running(loop.body))
        self.failures = [position for position, can_fail in enumerate(later) if can_fail]  # those after a first store
        self.written = found.written if self.failures and not found.are_blank else {}
        self.blank = [*found.written] if self.failures and found.are_blank else []
        layouts = (
            x.layout for lanes in self.lanes.values() for pair in lanes.independence.apart for x in pair if x.layout
        )
        self._capture((*layouts, *(row for lanes in self.lanes.values() for row in lanes.rows.values())))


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


class LaneKernelWriter(KernelWriter):
    def __init__(self, f: Function, kernel: LaneKernel) -> None:
        super().__init__(f, kernel)
        self._lanes, self._unbounded = kernel.lanes, kernel.unbounded
        self._following: tuple[LaneWriter, Value] | None = None  # the lanes that have gone ahead, and their first

    def _end(self, counter: Value) -> None:
        """Return, or else fail at the counter's iteration."""
        f, finished, status = self.f, self.f.label(), self.f.stack(WORD)
        put(status, 0, 0)
        f.branch(finished)
        f.place(self._failed)
        put(status, 0, 1)
        Record(Batch, f.parameters[1]).set("stopped", f.load(counter, I64))
        f.place(finished)
        if self._owned.keys() - self._on_stack:
            self._release_all()
        f.ret(f.load(status, I32))

    def _write_range(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        was_fallback = self._is_fallback
        if loop in self._unbounded:
            self.f.branch(self._failed, count > ENDLESS_COUNT, rare=True)
        if loop in self._lanes:
            with self.aside():
                self._write_vectors(loop, counter, count)
            self._is_fallback = not ir.has_loops(loop.body)
        self._write_iterations(loop, counter, count)
        self._is_fallback = was_fallback

    def _write_vectors(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        """Run as many of a loop's iterations as fill whole vectors."""
        f, lanes, found = self.f, self._lanes[loop], self._lanes[loop].independence
        writer = LaneWriter(self, lanes, self._unbounded, lambda x: f.branch(self._failed, x, rare=True))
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
