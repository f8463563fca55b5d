"""Splits a loop whose iterations each do independent work, and then fold a few scalars into running values or arrays.

Lanes and threads can then do the work of many iterations, after which one thread folds their scalars in order.
"""

from collections.abc import Iterator
from dataclasses import replace

from taut.graph import Dim, Node, Size
from taut.graph.leaves import SIZE
from taut.ir import program as ir
from taut.ir.facts import TINY, Facts
from taut.ir.influence import Influence
from taut.ir.scratch import is_scratch
from taut.ir.variables import Dependents, largest_parts, scalars_of, uses
from taut.passes.independence import carriers, independence_of, is_closed

_MOST_SCALARS, _FEW_OPERATIONS = 16, 4
PASSED_BYTES = 64 << 10  # for all the rows of a split loop
_FOLDING = (ir.Let, ir.Load, ir.Store, ir.If, ir.Scope, ir.Jump, ir.Checkpoint)  # none of which takes an exit


class _Unsuited(Exception):
    pass


def split_folds(program: ir.Program) -> ir.Program:
    loops = [x for x in ir.running(program.body) if isinstance(x, ir.Loop) and x.counter]
    loops = [x for x in loops if (not x.independence or x.independence.recurrences) and is_closed(x)]
    buffers = ir.new_buffers(program.body) if loops else iter(())
    for loop in (x for x in loops if type(x.count) is not int or x.count > TINY):
        try:
            loop.fission = _Splitter(loop, program.facts, buffers).fission()
        except _Unsuited:
            continue
    return program


def _views(block: ir.Block) -> list[ir.View]:
    return [x for statement in ir.running(block) for x in ir.reads(statement) if isinstance(x, ir.View)]


class _Splitter:
    """What depends on an earlier iteration is late, and goes to the fold. Both parts take the same branches."""

    def __init__(self, loop: ir.Loop, facts: Facts, buffers: Iterator[ir.Buffer]) -> None:
        self._loop, self._facts, self._buffers = loop, facts, buffers
        self._statements = statements = list(ir.running(loop.body))
        carrying = {x for x, is_mixed in carriers(loop, facts) if is_mixed or not is_scratch(loop, x, facts)}
        self._folded = {x for x in carrying if not is_scratch(loop, x, facts, on_every_path=False)}
        long = (x.body for x in statements if isinstance(x, ir.Loop) and not _is_tiny(x))
        if any(view.buffer in self._folded for body in long for view in _views(body)):
            raise _Unsuited  # as it would be later, after more work
        size = -1
        while size != (size := len(self._folded)):
            self._influence = Influence(loop, set(loop.label.variables), self._folded)
            self._late = set(self._influence.variables)
            self._late.update(x for label in self._influence.leaky for x in label.variables)
            self._after_late = Dependents(self._late)
            self._folded.update(view.buffer for x in statements if self._is_late(x) for view in ir.targets(x))
        # The work has a copy of its own of scratch that only some iterations use. The fold repeats the stores.
        self._copies = {x: next(buffers) for x in sorted(carrying - self._folded, key=lambda x: x.number)}
        for buffer, copy in self._copies.items():
            copy.layout = buffer.layout and buffer.layout._replace(buffer=copy)
        shared = {loop.counter, *(x.counter for x in statements if isinstance(x, ir.Loop))}
        self._made = ir.defined_in(loop) - shared - {x for load in loop.invariants for x in ir.defines(load)}
        self._labels = {loop.label: (ir.Label(), loop.label)}
        self._places: list[ir.View] = []
        self._length = 0

    def _is_late(self, statement: ir.Statement) -> bool:
        given = statement.label.parameters if isinstance(statement, ir.Jump) else ir.defines(statement)
        if not self._late.isdisjoint(given):
            return True
        is_folded = any(isinstance(x, ir.View) and x.buffer in self._folded for x in ir.reads(statement))
        is_ordered = statement in self._influence.controlled or any(map(self._after_late.reaches, uses(statement)))
        return is_folded or is_ordered

    def _is_shared(self, statement: ir.Statement) -> bool:
        """Tell whether the work cannot simply keep a statement as it is."""
        is_copied = any(isinstance(x, ir.View) and x.buffer in self._copies for x in ir.reads(statement))
        return is_copied or self._is_late(statement)

    def _in_copy(self, view: ir.View) -> ir.View:
        return view._replace(buffer=self._copies[view.buffer])

    def fission(self) -> ir.Fission:
        loop, counter = self._loop, self._loop.counter
        assert counter is not None
        for _ in range(2):  # the first time tells how long the rows can be
            self._places = []
            work, fold = self._split(loop.body, loop.label, Size.of(self._facts.symbol_of(counter)), 1, set())
            if not 0 < len(self._places) <= _MOST_SCALARS:
                raise _Unsuited
            self._length = PASSED_BYTES // sum(view.dtype.itemsize for view in self._places) & -64
        work[:0] = (ir.Allocate(copy.layout, ir.Exit()) for copy in self._copies.values() if copy.layout)
        plain = ir.Loop(self._labels[loop.label][0], [], work, counter, loop.count, [], loop.location)
        places = {view.buffer for view in self._places}
        found = independence_of(plain, self._facts, ignored=places)
        if found is None:
            raise _Unsuited
        early, late = ({view.buffer for view in _views(part)} - places for part in (work, fold))
        if not late.isdisjoint((*found.written, *ir.buffers_defined(work))) or not early.isdisjoint(self._folded):
            raise _Unsuited
        changed = self._folded | found.written.keys() | self._copies.keys()
        pairs = [
            (a, b) for a in early for b in late if a is not b and a.may_overlap(b) and not changed.isdisjoint((a, b))
        ]
        if any(buffer.layout is None or buffer in self._made for pair in pairs for buffer in pair):
            raise _Unsuited
        found.apart += sorted(pairs, key=lambda pair: (pair[0].number, pair[1].number))
        after = ir.Loop(loop.label, [], fold, counter, loop.count)
        return ir.Fission(
            replace(plain, independence=found, invariants=loop.invariants), after, self._places, self._length
        )

    def _split(
        self, block: ir.Block, around: ir.Label, index: Dim, times: int, passed: set[Node]
    ) -> tuple[ir.Block, ir.Block]:
        """A scalar that the fold needs is stored at `index`, of which an iteration has so many values."""
        work: ir.Block = []
        fold: ir.Block = []

        def need(*statements: ir.Statement) -> None:
            for node in self._ready(statements, passed):
                place = ir.View(next(self._buffers), index, (), (), node.dtype)
                self._places += [place] * times
                passed.add(node)
                work.append(ir.Store(place, node))
                fold.append(ir.Load(node, place))

        for position, statement in enumerate(block):
            is_late = self._is_late(statement)
            if statement in self._influence.controlled:
                rest = self._whole(block[position:])
                need(*ir.running(rest))
                return [*work, ir.Jump(self._labels[around][0], [])], fold + rest
            if isinstance(statement, ir.Load) and statement in self._loop.invariants:  # so it need not be passed
                work.append(statement)
                fold.append(statement)
            elif isinstance(statement, (ir.Checkpoint, ir.Poll, ir.Let)):
                work += [statement] * (not is_late)
            elif not (any(map(self._is_shared, ir.running([statement]))) or ir.jumps_out(statement)):
                work.append(statement)
            elif isinstance(statement, ir.Load) and not is_late:
                work.append(ir.Load(statement.result, self._in_copy(statement.source)))
            elif isinstance(statement, ir.Store) and not is_late:
                work.append(ir.Store(self._in_copy(statement.target), statement.node))
                need(statement)
                fold.append(statement)
            elif isinstance(statement, ir.Jump):
                early, late = self._jumps(statement)
                need(late)
                return [*work, early], [*fold, late]
            elif isinstance(statement, ir.If) and not is_late:
                need(statement)
                first, second = self._split(statement.then, around, index, times, set(passed))
                work.append(ir.If(statement.condition, first))
                fold.append(ir.If(statement.condition, second))
            elif isinstance(statement, ir.Scope):
                labels = self._relabel(statement.label)
                first, second = self._split(statement.body, statement.label, index, times, set(passed))
                work.append(ir.Scope(labels[0], first))
                fold.append(ir.Scope(labels[1], second))
            elif isinstance(statement, ir.Loop):
                if not _is_tiny(statement) or statement.label in self._influence.leaky | self._influence.divergent:
                    raise _Unsuited
                self._relabel(statement.label)
                counter = self._facts.symbol_of(statement.counter)  # type: ignore[arg-type]
                entries = self._jumps(ir.Jump(statement.label, statement.arguments))
                need(entries[1])
                inner = index + Size.of(counter) * (times * self._length)
                bodies = self._split(statement.body, statement.label, inner, times * int(statement.count), set(passed))
                ends = self._split(statement.done, around, index, times, set(passed))
                for part, entry, body, end in zip((work, fold), entries, bodies, ends, strict=True):
                    part.append(ir.Loop(entry.label, entry.arguments, body, statement.counter, statement.count, end))
            else:
                whole = self._whole([statement])
                need(*ir.running(whole))
                fold += whole
        if block and isinstance(block[-1], (ir.Leave, ir.Return)):  # the fold never comes here
            fold.append(ir.Jump(self._loop.label, [*self._loop.label.variables]))
        return work, fold

    def _relabel(self, label: ir.Label) -> tuple[ir.Label, ir.Label]:
        """Make a label for each part, with the parameters that it computes."""
        if label in self._influence.divergent and label.parameters != label.variables:
            raise _Unsuited
        early, late = ([x for x in label.parameters if (x in self._late) == side] for side in (False, True))
        return self._labels.setdefault(label, (ir.Label(early), ir.Label(late)))

    def _jumps(self, jump: ir.Jump) -> list[ir.Jump]:
        given = dict(ir.bindings(jump))
        return [ir.Jump(label, [given[x] for x in label.parameters]) for label in self._labels[jump.label]]

    def _whole(self, block: ir.Block) -> ir.Block:
        """Copy statements that only the fold runs."""
        kept: ir.Block = []
        for statement in block:
            if not isinstance(statement, _FOLDING) or ir.View in map(type, getattr(statement, "arguments", ())):
                raise _Unsuited
            if new := {x for x in ir.defines(statement) if isinstance(x, Node)} - self._late:
                self._late |= new
                self._after_late.forget()
            if isinstance(statement, ir.If):
                kept.append(ir.If(statement.condition, self._whole(statement.then)))
            elif isinstance(statement, ir.Scope):
                kept.append(ir.Scope(self._relabel(statement.label)[1], self._whole(statement.body)))
            elif isinstance(statement, ir.Jump):
                kept.append(self._jumps(statement)[1])
            elif not isinstance(statement, (ir.Checkpoint, ir.Let)):
                kept.append(statement)
        return kept

    def _ready(self, statements: tuple[ir.Statement, ...], passed: set[Node]) -> list[Node]:
        """List the largest parts of the statements' scalars that the work should compute."""

        def is_worth(node: Node) -> bool:
            parts = set(scalars_of(node, known=set(passed)))
            return not self._made.isdisjoint(parts) or (self._loop.counter in parts and len(parts) > _FEW_OPERATIONS)

        def is_early(node: Node) -> bool:
            return node.op is not SIZE and not self._after_late.reaches(node)

        return [x for x in largest_parts([x for each in statements for x in uses(each)], is_early) if is_worth(x)]


def _is_tiny(loop: ir.Loop) -> bool:
    return loop.counter is not None and type(loop.count) is int and loop.count <= TINY
