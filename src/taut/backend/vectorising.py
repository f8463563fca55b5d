"""Chooses the loops of a nest whose iterations go to vector lanes, by counting the instructions of each way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from taut.backend import libm
from taut.backend.access import is_contiguous
from taut.backend.nests import needs_no_lanes
from taut.codegen.target import host
from taut.graph import Dim, Node, Size, topological
from taut.graph.leaves import CONSTANT, INPUT, SIZE
from taut.graph.sizes import Symbol, volume
from taut.graph.traced import example_of
from taut.ir import program as ir
from taut.ir.dependence import Dependences, is_in_buffer, split_constant
from taut.ir.facts import Facts
from taut.ir.influence import Influence
from taut.ir.variables import scalars_of, symbols_in, uses
from taut.planner.primitives import COSTS

_USUAL_COUNT = 24  # of a loop whose length the data decide
_WORTH = 0.8  # of the scalar cost
_HELD_ELEMENTS = 256
_LIBRARY_CALL, _GUESSED_BRANCH, _PAGE_WALK = 30, 3, 5
_DOUBTFUL_SHARE = 0.35  # of the cost of those calls, where lanes make only a few of them
_NARROWEST = 4
WIDE_STEP = 4  # up to here, the elements between the lanes' are loaded too


@dataclass
class Lanes:
    """How one loop's iterations go to vector lanes."""

    width: int
    counter: Symbol
    independence: ir.Independence
    varying: Influence  # from lane to lane
    ordered: Influence | None  # what depends on the recurrences, and so is done for one lane after another
    private: set[ir.Buffer]
    rows: dict[ir.View, ir.View]  # for some accesses, the row around them that each lane keeps a copy of


class Choice(NamedTuple):
    lanes: dict[ir.Loop, Lanes]
    scalar: float  # the cost without them
    cost: float


def chosen_lanes(loop: ir.Loop, facts: Facts, on_stack: set[ir.Buffer], is_diagonal: bool = False) -> Choice:
    """Choose lanes for a loop or for those inside it. The costs are those of the whole loop.

    LLVM cannot tell that the cells of a diagonal are independent, and a processor seldom guesses their branches.
    """
    count, inner = usual_count(loop, facts), [chosen_lanes(x, facts, on_stack) for x in _loops_in(loop.body)]
    own = 1 + _Estimate(facts, loop).block(loop.body, with_loops=False)
    scalar, cost = count * (own + sum(x.scalar for x in inner)), count * (own + sum(x.cost for x in inner))
    best = Choice({x: lanes for choice in inner for x, lanes in choice.lanes.items()}, scalar, cost)
    if (lanes := _lanes(loop, facts, on_stack)) is None:
        return best
    blocks, rest = divmod(count, lanes.width) if facts.is_early(loop.count) else (count / lanes.width, lanes.width / 4)
    vector = blocks * _Estimate(facts, loop, lanes).iteration() + rest * scalar / count
    if vector > _WORTH * cost * (1 + is_diagonal):
        return best
    return (
        Choice({}, scalar, vector) if not is_diagonal and _suits_llvm(loop) else Choice({loop: lanes}, scalar, vector)
    )


def _loops_in(block: ir.Block) -> Iterator[ir.Loop]:
    """Yield a block's outermost loops."""
    for statement in (x for x in block if not isinstance(x, ir.Checkpoint)):
        if isinstance(statement, ir.Loop):
            yield statement
        for inner in [statement.done] if isinstance(statement, ir.Loop) else ir.blocks_of(statement):
            yield from _loops_in(inner)


def usual_count(loop: ir.Loop, facts: Facts) -> int:
    """Guess how many iterations a loop runs."""
    if loop.counter is None:
        return _USUAL_COUNT
    if facts.is_early(loop.count):
        return max(1, example_of(facts.shown(loop.count)))
    most = facts.least_before(loop.count * -1, None)
    is_known = most is not None and facts.is_early(most) and example_of(facts.shown(most)) > -(2**20)
    return max(1, example_of(facts.shown(most)) // -2) if is_known else _USUAL_COUNT * 2  # type: ignore[arg-type]


def _usual_volume(shape: tuple[Dim, ...], facts: Facts) -> int:
    size = volume(map(facts.polynomial, shape))
    return example_of(facts.shown(size)) if facts.is_early(size) else _USUAL_COUNT


def _suits_llvm(loop: ir.Loop) -> bool:
    """Tell whether LLVM vectorises a loop by itself, so that it needs no kernel."""
    assert loop.independence is not None
    statements = [x for x in ir.running(loop.body) if x not in loop.invariants]
    if loop.independence.recurrences or loop.independence.scratch:
        return False
    if any(isinstance(x, (ir.Loop, ir.Check, ir.Leave, ir.Compute)) for x in statements):
        return False
    if any(isinstance(x, ir.View) and x.dtype.kind == "c" for statement in statements for x in ir.reads(statement)):
        return False
    moving = Influence(loop, {loop.counter, *ir.defined_in(loop)}, set())  # type: ignore[arg-type]
    nodes = scalars_of(*(x for statement in statements for x in uses(statement)))
    return not any(moving.reaches(x) if x.op.name.startswith("libm.") else _cost_of(x) > COSTS["sqrt"] for x in nodes)


def _lanes(loop: ir.Loop, facts: Facts, on_stack: set[ir.Buffer]) -> Lanes | None:
    found, statements = loop.independence, list(ir.running(loop.body))
    if found is None or loop.counter is None or not on_stack.issuperset(own := ir.buffers_defined(loop.body)):
        return None
    computes = [x for x in statements if isinstance(x, ir.Compute)]
    calls = (isinstance(x, (ir.Sort, ir.Ufunc)) or (isinstance(x, ir.Allocate) and x.contents) for x in statements)
    if not all(map(needs_no_lanes, computes)) or any(calls):
        return None
    private = {*own, *found.scratch}
    ordered = Influence(loop, set(found.recurrences), set()) if found.recurrences else None
    if ordered and (private or not _can_follow(loop, ordered)):
        return None
    varying = Influence(loop, {loop.counter, *found.sums}, private)
    if any(varying.reaches(Size.of(symbol)) for compute in computes for symbol in symbols_in(compute)):
        return None
    views = [x for statement in statements for x in ir.reads(statement) if isinstance(x, ir.View)]
    floats = (x.dtype for x in scalars_of(*(x for s in statements for x in uses(s))) if x.dtype.kind == "f")
    sizes = [min(dtype.itemsize, 8) for dtype in (*floats, *(view.dtype for view in views))]
    width = host().vector_bytes // max(_NARROWEST, *sizes or [8])
    has_chains = ir.has_loops(loop.body) or any(symbols_in(x) for x in computes)
    waits = has_chains and len(statements) < 100  # then a second vector fills the latency of the first
    width *= 2 if waits and width < 16 and usual_count(loop, facts) >= 8 * width else 1
    return Lanes(
        width, facts.symbol_of(loop.counter), found, varying, ordered, private, _rows(loop, facts, varying, private)
    )


def _can_follow(loop: ir.Loop, ordered: Influence) -> bool:
    """Whether all that writes memory, or reads what the loop writes, can go ahead of the recurrences."""
    assert loop.independence is not None
    for statement in ir.running(loop.body):
        views = [x for x in ir.reads(statement) if isinstance(x, ir.View)]
        is_late = statement in ordered.controlled or any(map(ordered.reaches, uses(statement)))
        if isinstance(statement, ir.Compute) or (is_late and any(x.buffer in loop.independence.written for x in views)):
            return False
    return True


def _accesses(block: ir.Block, facts: Facts, times: int = 1) -> Iterator[tuple[ir.View, int]]:
    """Yield each view, with about how many of its elements one run of the block touches."""
    for statement in (x for x in block if not isinstance(x, ir.Checkpoint)):
        views = (x for x in ir.reads(statement) if isinstance(x, ir.View))
        yield from ((view, times * _usual_volume(view.shape, facts)) for view in views)
        for position, inner in enumerate(ir.blocks_of(statement)):
            repeats = usual_count(statement, facts) if isinstance(statement, ir.Loop) and not position else 1
            yield from _accesses(inner, facts, times * repeats)


def _rows(loop: ir.Loop, facts: Facts, varying: Influence, private: set[ir.Buffer]) -> dict[ir.View, ir.View]:
    """Choose the rows that inner loops come back to so often that the lanes should keep copies side by side."""
    assert loop.counter is not None and loop.independence is not None
    weights: dict[ir.View, int] = {}
    for view, weight in _accesses(loop.body, facts):
        weights[view] = weights.get(view, 0) + weight
    dependences = Dependences(loop, facts)
    groups: dict[tuple[ir.Buffer, Dim, Dim], list[tuple[ir.View, int, int]]] = {}
    for view in weights:
        step, rest = dependences.step(view) or (0, 0)
        if step == 0 or view.buffer in private or varying.reaches(rest):
            continue
        if (reach := dependences.range(view._replace(offset=rest))) and type(length := reach.high - reach.low) is int:
            start, low = split_constant(reach.low)
            groups.setdefault((view.buffer, step, start), []).append((view, low, low + length))
    rows = {}
    for (buffer, step, start), members in groups.items():
        views, lows, highs = zip(*members, strict=True)
        length, is_written = max(highs) - min(lows) + 1, buffer in loop.independence.written
        offset = step * Size.of(facts.symbol_of(loop.counter)) + start + min(lows)
        row = ir.View(buffer, offset, (length,), (1,), views[0].dtype)
        is_worth = length <= _HELD_ELEMENTS and sum(map(weights.__getitem__, views)) > (2 + is_written) * length
        is_own = (
            len(views) == sum(view.buffer is buffer for view in weights) and type(step) is int and length <= abs(step)
        )
        if is_worth and (is_own if is_written else step != 1) and _is_inside(row, views, dependences, facts):
            rows.update(dict.fromkeys(views, row))
    return rows


def _is_inside(row: ir.View, views: tuple[ir.View, ...], dependences: Dependences, facts: Facts) -> bool:
    """Whether every iteration's row is a part of the array, whichever branches it takes."""
    reach = dependences.range(row)
    return reach is not None and all(view.dtype == row.dtype for view in views) and is_in_buffer(row, reach, facts)


def _cost_of(node: Node) -> int:
    family, _, name = node.op.name.partition(".")
    if family == "libm":
        exponent = node.args[-1].attrs["value"] if name == "pow" and node.args[-1].op is CONSTANT else None
        return COSTS["hypot"] if name in ("square", "norm") or libm.is_short_power(exponent) else _LIBRARY_CALL
    if node.op.name in ("floor_divide", "remainder") and node.args[1].op is CONSTANT:
        return 5
    return 0 if node.op in (INPUT, CONSTANT) else COSTS.get(node.op.name, 1)


class _Estimate:
    """Counts the instructions of one iteration, or with lanes those of one vector of iterations."""

    def __init__(self, facts: Facts, loop: ir.Loop, lanes: Lanes | None = None) -> None:
        self._facts, self._loop, self._lanes = facts, loop, lanes
        self._dependences = Dependences(loop, facts) if loop.counter else None
        self._registers = max(1, lanes.width * 8 // host().vector_bytes) ** 0.5 if lanes else 1
        self._counted: set[Node] = set()

    def iteration(self) -> float:
        lanes = self._lanes
        assert lanes is not None
        copies = 1 + sum(2 * lanes.width * int(volume(row.shape)) for row in set(lanes.rows.values()))
        return (
            self.block(self._loop.body) + copies + (self._in_order(lanes.ordered) * lanes.width if lanes.ordered else 0)
        )

    def _in_order(self, ordered: Influence) -> float:
        nodes = scalars_of(*(x for statement in ir.running(self._loop.body) for x in uses(statement)))
        late = [node for node in nodes if node.op is not INPUT and ordered.reaches(node)]
        changes_seldom = all(node.op.name == "where" or node.dtype.kind == "b" or node.op is SIZE for node in late)
        return 0.1 if changes_seldom else 2 + sum(map(_cost_of, late))

    def block(self, block: ir.Block, with_loops: bool = True) -> float:
        total = 0.0
        for statement in (x for x in block if not isinstance(x, ir.Checkpoint)):
            total += self._statement(statement)
            for position, inner in enumerate(ir.blocks_of(statement)):
                if not isinstance(statement, ir.Loop) or position:
                    total += self.block(inner, with_loops)
                elif with_loops and self._lanes:
                    waits = {statement.label} & (self._lanes.varying.leaky | self._lanes.varying.divergent)
                    total += (1 + self.block(inner)) * usual_count(statement, self._facts) * (1.7 if waits else 1)
        return total

    def _statement(self, statement: ir.Statement) -> float:
        scalars = (x for x in ir.reads(statement) if isinstance(x, Node))
        total = sum(map(self._node, scalars_of(*scalars, known=self._counted)))
        for views, is_store in ((ir.sources(statement), False), (ir.targets(statement), True)):
            total += sum(
                self._access(statement, view, is_store) * _usual_volume(view.shape, self._facts) for view in views
            )
        if isinstance(statement, ir.Compute):
            nodes = topological(statement.roots)
            total += sum(_cost_of(node) * _usual_volume(node.shape, self._facts) for node in nodes) * self._registers
        if isinstance(statement, ir.If):
            return total + (_GUESSED_BRANCH if self._lanes is None else 3 * self._registers)
        return total + isinstance(statement, ir.Check) * (2 if self._lanes else 1)

    def _node(self, node: Node) -> float:
        cost = _cost_of(node)
        if self._lanes is None or not cost or not self._lanes.varying.reaches(node):
            return cost
        if cost == _LIBRARY_CALL and node.op.name.startswith("libm"):
            has_lanes = libm.has_lanes(node.op.name.removeprefix("libm."))
            return (cost + 3) * self._lanes.width * (_DOUBTFUL_SHARE if has_lanes else 1)
        return cost * self._registers * (2 if cost >= COSTS["divide"] else 1)

    def _access(self, statement: ir.Statement, view: ir.View, is_store: bool) -> float:
        lanes, step = self._lanes, self._dependences.step(view) if self._dependences else None
        if lanes is None:
            is_far = step and self._facts.is_early(step[0]) and abs(example_of(self._facts.shown(step[0]))) > 256
            return _PAGE_WALK if is_far else 0.7
        if view.buffer in lanes.private or view in lanes.rows:
            rest = view.offset - lanes.rows[view].offset if view in lanes.rows else view.offset
            return 3 * lanes.width if lanes.varying.reaches(rest) else self._registers
        if not lanes.varying.reaches(view):
            return 0.7
        if step is None or lanes.varying.reaches(step[1]):
            return 2.5 * lanes.width
        if is_contiguous(view, step[0]):
            return self._registers * (4 if view.dtype.kind == "c" else 1.5)
        if (
            type(step[0]) is int
            and 1 < step[0] <= WIDE_STEP
            and not is_store
            and statement not in lanes.varying.controlled
        ):
            return self._registers * 4
        return lanes.width * (2.5 if statement in lanes.varying.controlled else 1.5 if is_store else 1.2)
