"""Runs each instruction once, after all that lead to it, and divides the statements into blocks."""

import ast
import heapq
from collections import Counter
from typing import Any

from taut.syntax.lifter.blocks import Block, Edge, Graph, Scope
from taut.syntax.lifter.expressions import Marker
from taut.syntax.lifter.instructions import Instruction, postorder
from taut.syntax.lifter.statements import Slot, Statements

_ITERATOR = Marker("iterator")
_EXCEPTION = Marker("exception")
_IGNORED = {"START", "NOP", "GET_ITER", "MAKE_CELL", "COPY_FREE_VARS"}
# The structure of loops and handlers is simpler when these start their blocks.
_LEADERS = {"FOR_ITER", "RERAISE"}


def _source_order(entry: Instruction) -> tuple[list[Instruction], dict[Instruction, int]]:
    """Sorts topologically, and otherwise by line, since handlers may lie at the end of the code.

    Also returns, for the start of each loop, the place in that order of its last instruction.
    """
    depths = {instruction: index for index, instruction in enumerate(postorder(entry))}
    waiting = Counter(target for source in depths for target in source.successors if depths[target] < depths[source])
    order: list[Instruction] = []
    loop_ends = {}
    ready = [(0, 0, 0, entry)]
    while ready:
        source = heapq.heappop(ready)[-1]
        for target in source.successors:
            waiting[target] -= 1
            if depths[target] >= depths[source]:
                loop_ends[target] = len(order)
            elif not waiting[target]:
                heapq.heappush(ready, (_line(target), target.offset, depths[target], target))
        order.append(source)
    # The test of an inner loop may jump back to the outer one, and so come before the inner loop's own body.
    for start in reversed([index for index, instruction in enumerate(order) if instruction in loop_ends]):
        within = order[start : loop_ends[order[start]] + 1]
        loop_ends[order[start]] = max(loop_ends.get(instruction, 0) for instruction in within)
    return order, loop_ends


def _line(instruction: Instruction) -> int:
    return _line(instruction.next) if instruction.name == "ENTER_TRY" else instruction.position.lineno or 0


class Flow(Statements):
    def run(self, entry: Instruction, stack: list[Any]) -> Graph:
        self._graph = graph = Graph()
        order, loop_ends = _source_order(entry)
        graph.sources[entry].append(Block(entry, -1, stack, (), kind="start", edges=[Edge(entry)]))
        for index, self.instruction in enumerate(order):
            self._resume(index, loop_ends.get(self.instruction))
            if self.instruction.name not in _IGNORED:
                getattr(self, self.instruction.name.lower())(self.instruction.argument)
            if not self.instruction.successors and self.block.kind == "goto":
                self.block.kind = "end"
            if not self.block.edges:
                graph.connect(self.block, [Edge(successor) for successor in self.instruction.successors])
        graph.fold(graph.blocks.values(), is_complete=True)
        return graph

    def _resume(self, index: int, loop_end: int | None) -> None:
        """Goes on with the block that leads to the current instruction, if only one does, or else starts a block."""
        graph, start = self._graph, self.instruction
        sources = graph.sources[start]
        if len(sources) > 1:
            graph.fold(sources)
        source = sources[0]
        side = [edge.target for edge in source.edges].index(start)
        is_leader = len(sources) > 1 or loop_end is not None or start.name in _LEADERS
        if source.kind == "goto" and not is_leader and not source.has_left:
            graph.connect(source, [])
            self.block = source
        else:
            stack = source.stack + [source.head] * source.edges[side].keeps_test + source.pushed * (side == 0)
            scope = source.opened[side]
            scopes = (*source.scopes, scope) if scope else source.scopes[: len(source.scopes) - source.has_left]
            self.block = graph.blocks[start] = Block(start, index, stack, scopes, loop_end)
        self.stack = self.block.stack

    def _end(self, kind: str, head: object, *opened: Scope | None) -> None:
        self.block.kind, self.block.head, self.block.opened = kind, head, opened

    def branch(self, kept: bool | None) -> None:
        self._end("branch", self.stack.pop(), None, None)
        self.block.is_growing, self.block.location = False, self.here(ast.Pass())
        true, false = self.instruction.successors
        self._graph.connect(self.block, [Edge(true, kept is True), Edge(false, kept is False)])

    def for_iter(self, _: None) -> None:
        loop = self.here(ast.For(ast.Name("_"), self.stack.pop(), [], []))
        self._end("for", loop, Scope(), None)
        self.block.pushed = [_ITERATOR, Slot(lambda target: setattr(loop, "target", target))]

    def enter_with(self, _: None) -> None:
        item = ast.withitem(self.stack.pop(), None)
        self._end("with", self.here(ast.With([item], [])), Scope(), None)
        self.block.pushed = [Slot(lambda target: setattr(item, "optional_vars", target), True)]

    def enter_try(self, kind: str) -> None:
        self._end(kind, None, Scope(), Scope())

    def push_exc_info(self, _: None) -> None:
        self.stack += [_EXCEPTION, Marker("raised")]

    def check_exc_match(self, _: None) -> None:
        clause = self.here(ast.ExceptHandler(self.stack.pop(), None, []))
        self.stack[-1:] = [Slot(lambda target: setattr(clause, "name", target.id), True), clause]

    def reraise(self, _: int) -> None:
        self._end("reraise", None)
        if self.block.scopes:
            self.block.scopes[-1].end = self.block

    def leave(self, _: object) -> None:
        # A value on the stack is about to be returned, and the `return` belongs where the value was computed.
        if not self.unused_values():
            self.block.scopes[-1].exits.append(self.instruction.next)
            self.block.has_left = True

    def pop_except(self, _: None) -> None:
        self.stack.pop()
        self.leave(None)

    def pop_top(self, _: None) -> None:
        if self.stack[-1] is _ITERATOR:
            self.pop_except(None)
        else:
            super().pop_top(None)
