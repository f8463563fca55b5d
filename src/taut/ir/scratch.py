"""Whether a small array from before a loop is scratch: each iteration writes what it reads of it, and the same part."""

from itertools import product

from taut.graph import Dim
from taut.graph.sizes import resolve, volume
from taut.ir import program as ir
from taut.ir.facts import Facts
from taut.ir.variables import variables_of

MAX_ELEMENTS = 512
_MAX_STEPS = 2000


class _Unknown(Exception):
    """Which elements are touched is not known beforehand, or takes too long to find."""


def is_scratch(loop: ir.Loop, buffer: ir.Buffer, facts: Facts, on_every_path: bool = True) -> bool:
    """Unless `on_every_path`, some iterations may leave all or part of the array alone."""
    layout = buffer.layout
    if layout is None or buffer.number < 0 or len(buffer.overlaps) > 1:
        return False
    if type(count := volume(layout.shape)) is not int or not 0 < count <= MAX_ELEMENTS:
        return False
    writes = _DefiniteWrites(loop, buffer, facts)
    try:
        writes.block(loop.body, frozenset())
    except _Unknown:
        return False
    return not writes.exposed and (not on_every_path or writes.arrivals.get(loop.label) == frozenset(writes.written))


class _DefiniteWrites:
    """Goes through an iteration, with the set of the elements that have certainly been written."""

    def __init__(self, loop: ir.Loop, buffer: ir.Buffer, facts: Facts) -> None:
        self.written: set[int] = set()  # on any path
        self.exposed = False  # something may be read before it is written
        self.arrivals: dict[ir.Label, frozenset[int]] = {}
        self._facts, self._steps = facts, 0
        self._counters: dict[str, Dim] = {}
        self._accesses = {
            statement: [
                [view for view in pick(statement) if view.buffer is buffer] for pick in (ir.sources, ir.targets)
            ]
            for statement in ir.running(loop.body)
            if any(isinstance(x, ir.View) and x.buffer is buffer for x in ir.reads(statement))
        }

    def _number(self, dim: Dim) -> int:
        self._steps += 1
        if type(number := resolve(dim, self._counters)) is not int or self._steps > _MAX_STEPS:
            raise _Unknown
        return number

    def _elements(self, views: list[ir.View]) -> set[int]:
        found: set[int] = set()
        for view in views:
            pairs = zip(map(self._number, view.shape), map(self._number, view.strides), strict=True)
            steps = product([self._number(view.offset)], *([k * stride for k in range(n)] for n, stride in pairs))
            found.update(map(sum, steps))
        return found

    def _repeats(self, loop: ir.Loop) -> int | None:
        """Count the iterations that show all that an inner loop does to the array, or None if it does nothing."""
        inner = list(ir.running(loop.body))
        if loop.counter is None or self._accesses.keys().isdisjoint(inner):
            return None
        counts = (x.count for x in inner if isinstance(x, ir.Loop))
        views = (view for x in inner for views in self._accesses.get(x, ()) for view in views)
        count = self._number(loop.count)
        return count if loop.counter in variables_of(*counts, *views) else min(count, 1)

    def block(self, block: ir.Block, known: frozenset[int]) -> None:
        for statement in block:
            match statement:
                case ir.If(_, then):
                    self.block(then, known)
                case ir.Jump(label):
                    self.arrivals[label] = self.arrivals.get(label, known) & known
                case ir.Scope(label, body):
                    self.block(body, known)
                    if label not in self.arrivals:
                        return
                    known = self.arrivals.pop(label)
                case ir.Loop(label, _, body, counter) if counter and (repeats := self._repeats(statement)) is not None:
                    for position in range(repeats):
                        self._counters[self._facts.symbol_of(counter)] = position
                        self.block(body, known)
                        known = self.arrivals.pop(label, known)
                    self._counters.pop(self._facts.symbol_of(counter), None)
                    self.block(statement.done, known)
                case ir.Loop(label, _, body):
                    self.block(body, known)
                    self.arrivals.pop(label, None)
                    self.block(statement.done, known)
                case _ if statement in self._accesses:
                    read, stored = map(self._elements, self._accesses[statement])
                    self.exposed |= not read <= known
                    self.written |= stored
                    known |= stored
