"""A loop's iterations as a kernel: `i32 iterations(ptr captured, ptr unused, i64 first, i64 end)`.

Threads may share it, and it may use vector lanes. It is written only once the loop has run long enough to repay that.
In place of an exit it fails, and then its writes are undone and the program's own loop goes on alone.
"""

from __future__ import annotations

import math
from array import array
from functools import reduce

from taut.backend import support
from taut.backend.blocks import BlockWriter
from taut.backend.lanes import LaneWriter
from taut.backend.nests import nests_of
from taut.backend.scalars import Parts, part_dtypes
from taut.backend.spreading import NEVER, Batch, Spread
from taut.backend.vectorising import chosen_lanes
from taut.codegen.conversions import from_memory, memory_type, to_memory
from taut.codegen.function import Module
from taut.codegen.ir import I32, I64, PTR, Value, integer
from taut.codegen.machine_code import MachineCode
from taut.codegen.target import host
from taut.graph import Dim, Node
from taut.ir import program as ir
from taut.ir.costs import steady_work
from taut.ir.facts import Facts
from taut.ir.variables import uses, variables_of
from taut.runtime import threads
from taut.runtime.native import objects, workers
from taut.runtime.native.records import WORD, Record, get, put
from taut.runtime.native.system import update
from taut.runtime.profilers import compiles
from taut.runtime.settings import fault

CAPTURE = 2 * WORD  # the bytes for a scalar, or for a buffer's address
TRIAL_WORK = 20_000  # what an iteration is taken for, if the data decide its work
_VECTOR_WORK, _FEWEST_SHARED = 600, 4  # the least that repays a call of a kernel, and iterations for threads
_ENDLESS_WORK = 1 << 28  # in one iteration; a thread that is not the caller cannot see Ctrl-C


def kernel_for(loop: ir.Loop, facts: Facts, classes: dict[int, int], on_stack: set[ir.Buffer]) -> Iterations | None:
    """If one could ever gain anything."""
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


class Iterations:
    """Native code calls this when it is time to compile."""

    def __init__(
        self, loop: ir.Loop, facts: Facts, work: Dim | None, classes: dict[int, int], on_stack: set[ir.Buffer]
    ) -> None:
        """`work` is that of an iteration, if it is steady."""
        assert loop.independence is not None
        threads.shared_count()  # which native code reads, and which is set at first use
        self.loop, self.independence, self.work, self.on_stack = loop, loop.independence, work, on_stack
        self.lanes, scalar, cost = chosen_lanes(loop, facts, on_stack)
        self.classes = classes | {x.number: len(classes) + k for k, x in enumerate(loop.independence.written)}
        self.is_shared = not loop.independence.recurrences
        self.width = self.lanes[loop].width if loop in self.lanes else 1
        self.is_quicker = bool(self.lanes) or (cost < scalar and ir.has_loops(loop.body))  # also on one thread
        self.least_work = _VECTOR_WORK if self.is_quicker else _FEWEST_SHARED * TRIAL_WORK
        statements = list(ir.running(loop.body))
        failures = [position for position, statement in enumerate(statements) if _can_fail(statement)]
        self.written = loop.independence.written if failures else {}
        layouts = (x.layout for lanes in self.lanes.values() for pair in lanes.found.apart for x in pair if x.layout)
        rows = (row for lanes in self.lanes.values() for row in lanes.rows.values())
        used = variables_of(*(x for statement in statements for x in uses(statement)), *layouts, *rows)
        defined = {x for statement in (loop, *statements) for x in ir.defines(statement)}
        self.captured = [*loop.label.parameters, *(x for x in used if x not in defined)]
        is_simple = not (loop.label.parameters or loop.independence.scratch or ir.has_loops(loop.body))
        stops_cleanly = is_simple and not any(map(ir.targets, statements[: max(failures, default=0)]))
        settings = (
            stops_cleanly,
            self.is_shared,
            work is not None,
            self.width,
            self.is_quicker * int(16 * scalar / cost),
        )
        self.record = array("q", Spread(0, 0, 0, 0, id(self), *settings, len(self.written)))  # type: ignore[arg-type]

    @compiles
    def __call__(self) -> None:
        try:
            writer = IterationWriter(self)
            writer.write()
            code = vars(self).setdefault("_code", MachineCode(writer.f.module, optimise=True))
        except Exception as error:
            self.record[Spread._fields.index("lost")] = NEVER
            fault(error)
            return
        self.record[Spread._fields.index("launcher")] = workers.launcher() if self.is_shared else 0
        self.record[Spread._fields.index("kernel")] = code.addresses["iterations"]


def _can_fail(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Compute):
        return (
            (nests := nests_of(statement)) is None
            or nests.can_fail
            or bool(statement.results and not nests.is_unrolled)
        )
    is_endless = isinstance(statement, ir.Loop) and statement.counter is None
    return is_endless or isinstance(statement, (ir.Check, ir.Leave, ir.Allocate))


class IterationWriter(BlockWriter):
    def __init__(self, kernel: Iterations) -> None:
        f = Module(host()).function("iterations", I32, [PTR, PTR, I64, I64], attributes='"no-builtins"')
        super().__init__(f, kernel.classes, kernel.loop.body, kernel.on_stack, has_loops=True)
        self._kernel, self._loop, self._failed = kernel, kernel.loop, f.label()
        self._following: tuple[LaneWriter, Value] | None = None  # the lanes that have gone ahead, and their first

    def write(self) -> None:
        f, loop, found, (given, words, first, end) = self.f, self._loop, self._kernel.independence, self.f.parameters
        finished, status = f.label(), f.stack(WORD)
        slots = {thing: given + CAPTURE * position for position, thing in enumerate(self._kernel.captured)}
        self._begin()
        put(self._context, 1, support.ON_A_WORKER)
        put(status, 0, 0)
        for thing, slot in slots.items():
            if isinstance(thing, Node):
                self.known[thing] = self.zeros(thing.dtype) if thing in found.sums else self._loaded(slot, thing.dtype)
            else:
                self.point(thing, get(slot, 0))
        sizes = {x: self._bytes(x.layout) for x in found.scratch if x.layout}
        for buffer, size in sizes.items():
            self.point(buffer, f.stack(int(size.known or 0)))
            objects.copy(f.load(self._place(buffer), PTR), get(slots[buffer], 0), size)
        self._assign(loop.label, list(loop.label.parameters))  # type: ignore[arg-type]
        put(counter := f.stack(WORD), 0, first)
        with self.aside():
            self._write_long(loop, counter, end)
            for parameter in found.sums:
                update("add", slots[parameter], self.scalar(parameter))
            with f.when(end.eq(Record(Batch, words).end)):  # these are the last iterations
                for parameter in (x for x in loop.label.parameters if isinstance(x, Node) and x not in found.sums):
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
        f.give(f.load(status, I32))

    def _write_long(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        was_stopgap = self._is_stopgap
        if loop in self._kernel.lanes:
            with self.aside():
                self._write_vectors(loop, counter, count)
            self._is_stopgap = not ir.has_loops(loop.body)
        self._write_iterations(loop, counter, count)
        self._is_stopgap = was_stopgap

    def _write_vectors(self, loop: ir.Loop, counter: Value, count: Value) -> None:
        """As many iterations as fill whole vectors."""
        f, lanes, found = self.f, self._kernel.lanes[loop], self._kernel.lanes[loop].found
        writer = LaneWriter(self, lanes, lambda x: f.branch(self._failed, x, rare=True))
        head, ended, after = f.label(), f.label(), f.label()
        f.branch(after, count - f.load(counter, I64) < lanes.width)
        if loop is not self._loop:
            f.branch(after, self.overlap(found.apart))
        writer.start(loop)
        f.place(head)
        with self.aside():
            f.branch(ended, count - (first := f.load(counter, I64)) < lanes.width)
            self._read_variables(loop.label)
            carried = {x: self.parts(x) for x in loop.label.parameters if isinstance(x, Node)}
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
        for statement in (loop, *ir.running(loop.body)):
            self._labels.pop(getattr(statement, "label", None), None)  # type: ignore[arg-type]
        f.place(unchanged)

    def _block(self, block: ir.Block) -> None:
        if self._following is None:
            super()._block(block)
            return
        writer, first = self._following
        lane = self.scalar(self._loops[-1].loop.counter) - first  # type: ignore[arg-type]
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

    def _longest_run(self, loop: ir.Loop, work: int) -> int | None:
        return super()._longest_run(loop, work) if loop.counter is None else None

    def _label(self, target: ir.Label | ir.Exit) -> str:
        return self._failed if isinstance(target, ir.Exit) else super()._label(target)

    def _write_checkpoint(self, checkpoint: ir.Checkpoint) -> None:
        pass

    def _write_poll(self, poll: ir.Poll) -> None:
        if (open_loop := self._loops[-1]).loop is self._loop:
            put(self._work, 0, 0)
        elif open_loop.loop.counter is None and not open_loop.is_brief:
            self._leave_if(self._add_work(open_loop.work) > _ENDLESS_WORK, poll.exit)

    def _poll_at_head(self, loop: ir.Loop) -> None:
        for poll in (x for x in loop.body if isinstance(x, ir.Poll)):
            self._leave_if(self.f.load(self._work, I64) > _ENDLESS_WORK, poll.exit)

    def _launch(self, compute: ir.Compute) -> None:
        self._write_leave(ir.Leave(compute.exit))


def _differs(variable: Node, old: Parts, new: Parts) -> Value:
    """In any bit, so that a NaN equals itself and the two zeros do not."""
    dtype = part_dtypes(variable.dtype)[0]
    pairs = zip(
        *([to_memory(x, dtype).bitcast(integer(8 * dtype.itemsize)) for x in parts] for parts in (old, new)),
        strict=True,
    )
    changes: list[Value] = [a.ne(b) for a, b in pairs]
    return reduce(Value.__or__, changes)
