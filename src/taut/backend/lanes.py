"""Writes a loop's body for several iterations at once, one in each lane of a vector.

Each lane does exactly the arithmetic of its iteration, in order. Where lanes part, a mask says which are running, and
the others wait at a label until none is.
"""

from collections.abc import Callable
from typing import NamedTuple

from taut.backend.access import MemoryWriter
from taut.backend.inline import InlineWriter
from taut.backend.lane_memory import LaneMemory
from taut.backend.nests import nests_of
from taut.backend.scalars import Parts, part_dtypes
from taut.backend.vectorising import Lanes
from taut.codegen.conversions import from_memory, memory_type, to_memory
from taut.codegen.ir import BOOL, I64, Value, halves
from taut.graph import Node
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.ir.costs import ENDLESS_COUNT
from taut.ir.variables import Used, largest_parts, uses
from taut.runtime.native.records import WORD, put

_ENDLESS = 1 << 26  # iterations of `while` loops; a lane may be running one that Python would never come to


class _Stop(NamedTuple):
    """A place where lanes come together again."""

    name: str
    label: ir.Label | None  # None for the end of a branch
    holds_lanes: bool


class LaneWriter(LaneMemory):
    def __init__(
        self, outer: MemoryWriter, lanes: Lanes, unbounded: set[ir.Loop], fail: Callable[[Value], None]
    ) -> None:
        super().__init__(outer, lanes)
        self.saved: dict[ir.Statement, dict[Node, list[Value]]] = {}  # for the statements that follow a recurrence
        self._fail, self._varying, self._unbounded = fail, lanes.varying, unbounded
        self._stops: list[_Stop] = []
        self._places: dict[tuple[ir.Label, Node], list[Value]] = {}
        self._waiting: dict[ir.Label, Value] = {}
        self._kept: dict[ir.Label, list[Node]] = {}  # what its lanes bring to each label
        self._turns = self.f.stack(WORD)

    def _new_places(self, node: Node) -> list[Value]:
        return [self.f.stack(part.itemsize * self.lanes) for part in part_dtypes(node.dtype)]

    def _is_vector(self, label: ir.Label, variable: Node) -> bool:
        return variable in self._varying.variables or label is self._stops[0].label

    def _set(self, label: ir.Label, variable: Node, parts: Parts, is_masked: bool) -> None:
        if (label, variable) not in self._places:
            self._places[label, variable] = self._new_places(variable)
        for place, part in zip(self._places[label, variable], parts, strict=True):
            value = to_memory(part, part_dtypes(variable.dtype)[0])
            if is_masked:
                self.blend(place, value)
            else:
                self.f.store(place, value.splat(self.lanes if self._is_vector(label, variable) else 1), align=1)

    def _get(self, label: ir.Label, variable: Node) -> Parts:
        dtype, lanes = part_dtypes(variable.dtype)[0], self.lanes if self._is_vector(label, variable) else 1
        places = self._places[label, variable]
        return tuple(from_memory(self.f.load(place, memory_type(dtype), lanes, align=1), dtype) for place in places)

    def start(self, loop: ir.Loop) -> None:
        """Set up the lanes' sums and scratch arrays before the first iterations."""
        self._stops = [_Stop(self.f.label(), loop.label, True)]
        for parameter in loop.label.variables:
            self._set(loop.label, parameter, self.zeros(parameter.dtype), is_masked=False)
        for buffer in self.plan.independence.scratch:
            self.each_element(buffer, is_kept=False)

    def iterations(self, loop: ir.Loop, first: Value, carried: dict[Node, Parts]) -> dict[Node, Parts]:
        """Write one vector of iterations from `first`, and give the new carried values. Each lane has its own sums."""
        assert loop.counter is not None
        self.first, self.mask, rows = first, None, dict.fromkeys(self.plan.rows.values())
        self.known |= carried | {x: self._get(loop.label, x) for x in self.plan.independence.sums}
        self.known[loop.counter] = (first + self._ramp,)
        put(self._turns, 0, 0)
        for row in rows:
            self.fetch(row)
        self._open(loop.label, loop.label.variables)
        with self.aside():
            self._block(loop.body)
        self.f.place(self._stops[0].name)
        self.mask = None
        for row in (row for row in rows if row.buffer in self.plan.independence.written):
            self.put_back(row)
        return {parameter: self._get(loop.label, parameter) for parameter in loop.label.variables}

    def total(self, loop: ir.Loop, parameter: Node) -> Value:
        """Add up the lanes' shares of a sum."""
        (value,) = self._get(loop.label, parameter)
        while value.lanes > 1:
            value = Value.__add__(*halves(value))
        return value

    def _block(self, block: ir.Block) -> None:
        ordered = self.plan.ordered
        for statement in block:
            is_ahead = ordered is not None and statement not in ordered.controlled
            if is_ahead and not isinstance(statement, (ir.Store, ir.Let)):
                self._save(statement, [x for value in uses(statement) for x in self._ready(value)])
            getattr(self, f"_write_{type(statement).__name__.lower()}")(statement)
            if is_ahead and isinstance(statement, ir.Load):
                self._save(statement, self._ready(statement.result))

    def _ready(self, value: Used) -> list[Node]:
        """List the largest parts of a value that do not depend on a recurrence."""
        ordered = self.plan.ordered
        assert ordered is not None
        parts = largest_parts([value], lambda node: not ordered.reaches(node))
        return [node for node in parts if self._varying.reaches(node) or node is value]

    def _save(self, statement: ir.Statement, nodes: list[Node]) -> None:
        for node in nodes:
            places = self.saved.setdefault(statement, {})[node] = self._new_places(node)
            for place, part in zip(places, self.parts(node), strict=True):
                self.f.store(place, to_memory(part, part_dtypes(node.dtype)[0]).splat(self.lanes))

    def _write_let(self, let: ir.Let) -> None:
        self.parts(let.node)

    def _write_load(self, load: ir.Load) -> None:
        self.known[load.result] = self.load(load.source)

    def _write_store(self, store: ir.Store) -> None:
        self.store(store.target, self.parts(store.node))

    def _fail_where(self, condition: Value) -> None:
        self._fail(condition if condition.lanes == 1 else self.within(condition).any())

    def _write_check(self, check: ir.Check) -> None:
        self._fail_where(~self.scalar(check.condition))

    def _write_leave(self, leave: ir.Leave) -> None:
        self._fail(self.f.constant(True, BOOL))
        self.f.unreachable()

    def _write_checkpoint(self, statement: ir.Checkpoint | ir.Poll) -> None:
        pass

    _write_poll = _write_checkpoint

    def _write_allocate(self, allocate: ir.Allocate) -> None:
        with self.aside(), self.f.count(0, self.size(volume(allocate.view.shape))) as index:
            self.store(allocate.view, self.zeros(allocate.view.dtype), index)

    def _write_compute(self, compute: ir.Compute) -> None:
        nests = nests_of(compute)
        assert nests is not None
        if nests.limit is not None:
            self._fail(self.size(nests.elements) > nests.limit)
        with self.aside():
            InlineWriter(self, compute, nests, self._fail_where).write()

    def _next_stop(self, label: ir.Label | None = None) -> str:
        """Give the block to go to when the running lanes have jumped to this label, or when there are none."""
        return next(x.name for x in reversed(self._stops) if x.holds_lanes or (label and x.label is label))

    def _write_if(self, branch: ir.If) -> None:
        f, condition, after, mask = self.f, self.scalar(branch.condition), self.f.label(), self.mask
        is_varying = self._varying.reaches(branch.condition)
        taken, rest = (self.within(condition), self.within(~condition)) if is_varying else (mask, mask)
        if taken is None or not is_varying:
            f.branch(after, ~condition)
        elif not all(isinstance(x, (ir.Jump, ir.Let)) for x in branch.then):
            f.branch(after, ~taken.any())
        self._stops.append(_Stop(after, None, is_varying))
        with self.aside():
            self.mask = taken
            self._block(branch.then)
        self._stops.pop()
        f.place(after)
        self.mask = rest
        if is_varying:
            f.branch(self._next_stop(), ~self.running.any())

    def _open(self, label: ir.Label, kept: list[Node]) -> None:
        self._kept[label] = kept
        self._waiting[label] = self.f.stack(8)
        self._store_mask(self._waiting[label], self.f.constant(False, BOOL, self.lanes))

    def _store_mask(self, place: Value, mask: Value) -> None:
        self.f.store(place, mask, align=1)

    def _load_mask(self, place: Value) -> Value:
        return self.f.load(place, BOOL, self.lanes, align=1)

    def _write_jump(self, jump: ir.Jump) -> None:
        label, kept = jump.label, self._kept[jump.label]
        values = [self.parts(x) for x in (*jump.arguments, *kept[len(jump.arguments) :]) if isinstance(x, Node)]
        for variable, parts in zip(kept, values, strict=True):
            self._set(label, variable, parts, is_masked=label in self._varying.divergent)
        self._store_mask(self._waiting[label], self._load_mask(self._waiting[label]) | self.running)
        self.f.branch(self._next_stop(label))

    def _write_scope(self, scope: ir.Scope) -> None:
        label, mask, is_divergent = scope.label, self.mask, scope.label in self._varying.divergent
        self._open(label, label.variables + (self._varying.escaping(scope) if is_divergent else []))
        for variable in self._kept[label]:
            self._set(label, variable, self.zeros(variable.dtype), is_masked=False)
        self._stops.append(stop := _Stop(self.f.label(), label, is_divergent))
        with self.aside():
            self._block(scope.body)
        self._stops.pop()
        self.f.place(stop.name)
        self.mask = self._load_mask(self._waiting[label]) if label in self._varying.leaky else mask
        if label in self._varying.leaky:
            self.f.branch(self._next_stop(), ~self.running.any())
        self.known |= {variable: self._get(label, variable) for variable in self._kept[label]}

    def _write_loop(self, loop: ir.Loop) -> None:
        f, label, mask, count = self.f, loop.label, self.mask, self.size(loop.count)
        is_ragged, is_leaky = self._varying.reaches(loop.count), label in self._varying.leaky
        if loop in self._unbounded:
            self._fail_where(count > ENDLESS_COUNT)
        for parameter, argument in zip(label.variables, loop.arguments, strict=True):
            self._set(label, parameter, self.parts(argument), is_masked=False)  # type: ignore[arg-type]
        head, ended, counter, going, finished = f.label(), f.label(), f.stack(WORD), f.stack(8), f.stack(8)
        put(counter, 0, 0)
        self._store_mask(going, self.running)
        self._store_mask(finished, f.constant(False, BOOL, self.lanes))
        f.place(head)
        position = f.load(counter, I64)
        self.known |= {parameter: self._get(label, parameter) for parameter in label.variables}
        self.known |= {loop.counter: (position,)} if loop.counter else {}
        self.mask = self._load_mask(going) if is_ragged or is_leaky else mask
        if is_ragged:
            self._store_mask(finished, self._load_mask(finished) | self.within(position >= count))
            self.mask = self.within(position < count)
            f.branch(ended, ~self.running.any())
        elif loop.counter is not None:
            f.branch(ended, position >= count)
        else:
            put(self._turns, 0, turns := f.load(self._turns, I64) + 1)
            self._fail(turns > _ENDLESS)
        at_end = self.mask
        self._open(label, label.variables)
        self._stops.append(stop := _Stop(f.label(), label, label in self._varying.divergent))
        with self.aside():
            self._block(loop.body)
        self._stops.pop()
        f.place(stop.name)
        with self.aside():
            self._store_mask(going, arrived := self._load_mask(self._waiting[label]))
            if is_leaky and not is_ragged:
                f.branch(self._next_stop(), ~arrived.any())
            put(counter, 0, position._binary("add nuw nsw", 1))
            f.branch(head)
        if loop.counter is not None:
            f.place(ended)
            self.mask = at_end if not is_ragged else self._load_mask(finished) if is_leaky else mask
            if is_ragged and is_leaky:
                f.branch(self._next_stop(), ~self.running.any())
            self._block(loop.done)
