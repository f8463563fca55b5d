"""`for` and `while`: as a loop of the program's, or else written out."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from taut.dtypes import INT64
from taut.frontend import iteration, numbers, rows
from taut.frontend.accumulating import only_accumulates
from taut.frontend.body import Point, is_written_out
from taut.frontend.builder import MAX_GRAPH_ITEMS
from taut.frontend.cases import Cases
from taut.frontend.driver import loop_variables
from taut.frontend.flow import BecomesArray, Join, Unmergeable
from taut.frontend.inductions import Inductions, indices_in, stepped_indices
from taut.frontend.inputs import is_prelude
from taut.frontend.statements import OpenLoop, Unroll
from taut.frontend.values import NeedsUnrolling, Scalar
from taut.functions import Unsupported
from taut.graph import Dim, Node
from taut.ir import program as ir
from taut.ir.facts import TINY

_MOST_PEELED = 4  # copies of a statement, in loops whose first iterations are written out
_MOST_INDICES = 2**30  # CPython starts a longer loop, and another program takes it over
_UNROLLED_IN_GRADIENTS = 32  # iterations, of all loops together
_UNROLLED_ARRAYS = 500  # that one such loop may make


class _TooLong(Exception):
    """A loop that is being written out by choice would take too long to compile."""


class Loops(Cases):
    """The layer that reads loops. One is written out only if it cannot be a loop, or gains by it."""

    unrolled = 0

    def _execute_Break(self, statement: ast.Break | ast.Continue) -> None:
        loop = self.loops[-1] if self.loops and self.loops[-1].frame is self.frame else None
        if loop is None:  # its loop is outside the `with` or the handler that this program started in
            self.leave()
        else:
            self.jump(loop.after if isinstance(statement, ast.Break) else loop.again)

    _execute_Continue = _execute_Break

    def _execute_For(self, statement: ast.For | ast.While) -> None:
        frame = self.frame
        if isinstance(statement, ast.For):
            over, position, _ = loop_variables(frame.point.statement)
            items = iteration.of(self, self.hold(statement.iter))  # a helper's return replaces the state's values
            self.state.values.update({(frame, over): items, (frame, position): 0})
        del self.held[frame.held :]
        self._loop(statement, None)

    _execute_While = _execute_For

    def _loop(self, statement: ast.For | ast.While, entry: Point | None) -> None:
        """Reads the iterations from the head on, after the rest of the one that `entry` is in."""
        frame = self.frame
        number = frame.body.numbers[id(statement)]
        head, self.has_earlier_work = Point(number, True), self.has_earlier_work and not frame.is_resumable

        def arriving() -> None:
            self._arriving(frame.body.following[number])()
            for state in (self.state, *(edge.state for edge in self.edges if edge.join is after)):
                for name in (*loop_variables(number), f".count{number}"):
                    state.values.pop((frame, name), None)

        with self.scope(arriving) as after:
            if entry is None:
                self._iterate(statement, head, after)
            else:
                self._iteration(
                    statement,
                    head,
                    after,
                    lambda: False,
                    lambda: self.run_block(statement.body, entry) if entry != head else None,
                )
                if self.is_reachable:
                    self.guarded(head, statement, lambda: self._iterate(statement, head, after))

    def _iteration(
        self,
        statement: ast.For | ast.While,
        head: Point,
        after: Join,
        can_unroll: Callable[[], bool],
        run: Callable[[], None],
        again: Join | None = None,
    ) -> None:
        """Reads one iteration that is written out."""
        with self.scope(self._arriving(head)) as end:
            self.loops.append(OpenLoop(self.frame, again or end, after, can_unroll))
            try:
                run()
            finally:
                self.loops.pop()

    def _iterate(self, statement: ast.For | ast.While, head: Point, after: Join) -> None:
        """Reads a loop from its head, and chooses between a loop of the program's and writing it out."""
        frame = self.frame
        self.go_to(head)
        if isinstance(statement, ast.While):
            try:
                self._while(statement, head, after)
            except Unmergeable as error:
                rows.want(self, error.owner)
                raise
            return
        over, at, _ = ((frame, name) for name in loop_variables(head.statement))
        items = self.known(self.get(over))
        if items is None:
            raise Unsupported("it goes through something that CPython holds")
        start = numbers.size(self, self.known(self.get(at)))

        def can_unroll() -> bool:
            return start == 0 and iteration.fixed_count(self, items, self.max_unrolled) is not None

        # The gradient of a short loop is quickest as one graph.
        is_short = self.is_deriving and not self.has_loops and start == 0 and self.spends_on_unrolling(items)
        is_wanted = is_written_out(statement) and not self.depth and can_unroll()
        if not (self.is_graph or is_wanted or iteration.has_items(self, items)):
            mark, place = self.mark(), self.place[0]
            if is_short and can_unroll():
                with suppress(_TooLong):
                    return self._unrolled(statement, head, after, items, len(self.buffers) + _UNROLLED_ARRAYS)
                self.undo(mark)
                self.place[0] = place
            try:
                self._peeled(
                    lambda is_whole: self._counted(
                        statement, head, after, items, start + (not is_whole), can_unroll, is_whole and self._may_peel
                    ),
                    partial(self._first_iteration, statement, head, after, items, start),
                )
                return
            except (Unroll, NeedsUnrolling) as error:
                if iteration.fixed_count(self, items, TINY) is None:
                    rows.want(self, getattr(error, "owner", None))
                if not can_unroll():
                    raise
            self.undo(mark)
        if not can_unroll():
            raise Unsupported("it goes through many things, or a number of them that is not known")
        self._unrolled(statement, head, after, items)

    @property
    def _may_peel(self) -> bool:
        return self.copies <= _MOST_PEELED and not (self.is_model or self.counts_iterations)

    def _peeled(self, loop: Callable[[bool], None], first: Callable[[], None]) -> None:
        """Adds the whole loop, or else its first iteration and then a loop of the rest."""
        mark = self.mark()
        with suppress(BecomesArray):
            return loop(True)
        self.undo(mark)
        with self.writing_out(2):
            first()
            if self.is_reachable:
                loop(False)

    def _first_iteration(
        self, statement: ast.For, head: Point, after: Join, items: iteration.Iteration, start: Dim
    ) -> None:
        iteration.real_lists(self, items)
        self.require(iteration.count(self, items), start + 1)
        self._iteration(statement, head, after, lambda: False, partial(self._body_with, statement, head, items, start))

    def can_unroll(self) -> bool:
        return bool(self.loops) and self.loops[-1].can_unroll()

    def spends_on_unrolling(self, items: iteration.Iteration) -> bool:
        """Tells whether a gradient can still afford to write a loop out, and counts its iterations if so."""
        count = iteration.fixed_count(self, items, max(0, _UNROLLED_IN_GRADIENTS - self.unrolled))
        self.unrolled += count or 0
        return count is not None

    def _unrolled(
        self, statement: ast.For, head: Point, after: Join, items: iteration.Iteration, most_buffers: float = math.inf
    ) -> None:
        frame = self.frame
        over, at, iterator = ((frame, name) for name in loop_variables(head.statement))
        self.state.values.update({over: None, iterator: items})  # no later program can take this loop over
        if self.counts_iterations and not self.is_graph:  # or earlier work would be blamed on the first iteration
            self._arriving(head)()
            self.settle()
        for position, count in iteration.one_by_one(self, items, MAX_GRAPH_ITEMS):
            if len(self.buffers) > most_buffers:
                raise _TooLong
            self.state.values[at] = position
            with self.writing_out(count):
                body = partial(self._body_with, statement, head, items, position)
                if self.counts_iterations and not self.is_graph:
                    body = partial(self._counting, statement, head, self.integer(position), body)
                self._iteration(statement, head, after, lambda: False, body)
            if not self.is_reachable:
                break
        self._exhausted(statement, head)

    def _exhausted(self, statement: ast.For, head: Point) -> None:
        """Reads the `else` of a `for` that has run out of items."""
        for name in (*loop_variables(head.statement), f".count{head.statement}"):
            self.state.values.pop((self.frame, name), None)  # the `else` may leave by way of an outer loop
        self.run_block(statement.orelse)

    def _body_with(
        self, statement: ast.For, head: Point, items: iteration.Iteration, position: Dim, polls: bool = False
    ) -> None:
        """Assigns the item at a position to the loop's target, and reads the body."""

        def start() -> None:
            self._poll(polls)
            self._assign_all([statement.target], iteration.item(self, items, position))
            self.state.values[self.frame, loop_variables(head.statement)[1]] = numbers.integer(self, position + 1)
            self.frame.live |= self.frame.body.live[self.frame.body.start(statement.body, head)]

        self.guarded(head, statement, start)
        self.run_block(statement.body)

    def _poll(self, polls: bool) -> None:
        if polls:
            self.emit(ir.Poll(self.exit_for_errors(), rechecks=not self.state.is_dirty))

    def _counting(self, statement: ast.stmt, head: Point, position: Node | None, run: Callable[[], None]) -> None:
        """Reads one iteration, so that `finite=True` can name it."""
        counter = self.frame, f".count{head.statement}"
        if self.counts_iterations:
            done = self.apply("add", self.scalar_node(self.get(counter)), 1) if position is None else position
            self.state.values[counter] = Scalar(int, done)
        self.counters.append((counter, self.frame.body.location(statement)))
        try:
            run()
            if self.counts_iterations and self.is_reachable:
                self._arriving(head)()
                self.settle()
        finally:
            self.counters.pop()

    def _repeat(
        self,
        statement: ast.stmt,
        loop: ir.Loop,
        head: Point,
        after: Join,
        can_unroll: Callable[[], bool],
        run: Callable[[], None],
        ending: Callable[[], None],
        may_peel: bool,
        inductions: Inductions,
        position: Node | None = None,
    ) -> None:
        """Adds a `for` or a `while` as a loop of the program's, whose body `run` reads."""
        frame, self.has_loops = self.frame, True

        def once(again: Join) -> None:
            self.state.is_dirty |= frame.is_resumable  # so that the head is a checkpoint
            self.loops.append(OpenLoop(frame, again, after, can_unroll))
            self.depth += 1
            try:
                self._counting(statement, head, position, run)
            finally:
                self.loops.pop()
                self.depth -= 1

        counter = frame, f".count{head.statement}"
        self.state.values.update({counter: -1} if self.counts_iterations else {})
        own = {(frame, name) for name in loop_variables(head.statement)} | ({counter} if loop.counter else set())
        loop.location = self.location if is_prelude(frame.globals) else frame.body.location(statement)
        self.repeat(loop, own, inductions, once, self._arriving(head), ending, may_peel)

    def _counted(
        self,
        statement: ast.For,
        head: Point,
        after: Join,
        items: iteration.Iteration,
        start: Dim,
        can_unroll: Callable[[], bool],
        may_peel: bool,
    ) -> None:
        """Adds a `for` as a loop with a counter, from the item at `start` on."""
        total, at = iteration.count(self, items), (self.frame, loop_variables(head.statement)[1])
        lists = iteration.real_lists(self, items)
        if self.is_at_least(start, total) if type(total - start) is int else False:
            self._exhausted(statement, head)
            return
        self.require(start)
        keys = [(self.frame, name) for name in sorted(stepped_indices(statement) & self.frame.live)]
        inductions = Inductions(self, {key: self.get(key) for key in keys})
        loop = ir.Loop(ir.Label(), [], [], counter := self.variable(INT64, "i"), total - start)
        position = start + self.facts.symbol(counter, 0, total - start - 1)
        if type(start) is int and self._is_likely_short(statement, total):
            self.require(_MOST_INDICES, total)
            self.facts.limit(counter, _MOST_INDICES)

        def run() -> None:
            self.state.values[at] = numbers.integer(self, position)
            self._body_with(statement, head, items, position, polls=True)

        def ending() -> None:
            self._exhausted(statement, head)
            if self.is_reachable:
                self.jump(after)

        outer, self.iterated = self.iterated, self.iterated + lists
        try:
            self._repeat(
                statement, loop, head, after, can_unroll, run, ending, may_peel, inductions, self.integer(position)
            )
        finally:
            self.iterated = outer
        is_plain = not (self.is_model or self.is_deriving or self.counts_iterations)
        if is_plain and only_accumulates(loop, self.facts) and can_unroll():
            raise Unroll

    def _is_likely_short(self, statement: ast.For, count: Dim) -> bool:
        """Tells whether data decide the count of a loop over indices. With a limit, sums of those cannot overflow."""
        is_free = not self.facts.is_early(count) and self.facts.magnitude(count) > _MOST_INDICES
        may_check = not (self.state.is_dirty or self.is_model or self.is_deriving)
        return (
            is_free
            and may_check
            and isinstance(statement.target, ast.Name)
            and statement.target.id in indices_in(statement)
        )

    def _while(self, statement: ast.While, head: Point, after: Join) -> None:
        body = self.frame.body
        with self.scope(self._arriving(body.start(statement.orelse, body.following[head.statement]))) as otherwise:

            def test(polls: bool) -> None:
                self._poll(polls)
                self.jump_when(statement.test, False, otherwise)

            def run(polls: bool = True) -> None:
                self.guarded(head, statement, partial(test, polls))
                self.run_block(statement.body)

            def loop(is_whole: bool) -> None:
                may_peel, blank = is_whole and self._may_peel, ir.Loop(ir.Label(), [], [])
                self._repeat(
                    statement, blank, head, after, lambda: False, run, lambda: None, may_peel, Inductions(self, {})
                )

            once = partial(self._iteration, statement, head, after, lambda: False, lambda: run(False))
            for _ in range(MAX_GRAPH_ITEMS if self.is_graph else 0):
                if self.is_reachable:
                    once()
            if self.is_reachable:
                self._peeled(loop, once)
        self.run_block(statement.orelse)
