"""Turns a graph into passes.

A reduction or a library call can be computed inside each block that uses it, if blocks can span its axes, or by an
earlier pass, if its result is small enough to hold. Where both are possible, the estimated times decide.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from taut import graph
from taut.errors import ExpressionError
from taut.graph import Node
from taut.outofcore.budget import refusal
from taut.outofcore.fitting import Fitting
from taut.outofcore.folds import fold_for
from taut.outofcore.passes import Pass
from taut.outofcore.rules import is_local
from taut.outofcore.stores import Store, store_of
from taut.outofcore.targets import Copy, Target
from taut.outofcore.tiling import Tiling, choose, sample
from taut.runtime.threads import get_threads

_MOST_TRIALS = 12  # each plans some passes again
_MOST_SPARE = 1 << 20
_TINY_BUDGET, _MOST_TINY_BLOCKS = 20_000, 20_000  # such a budget was surely meant in megabytes
_NEARLY = 0.9  # targets whose lengths differ by less than this ratio share a pass


class Stage(NamedTuple):
    sweep: Pass
    tiling: Tiling


class _Planner:
    def __init__(self, outputs: Sequence[Target], budget: int, operation: str) -> None:
        self.outputs, self.budget, self.operation = outputs, budget, operation
        self.order = graph.topological([node for output in outputs for node in output.operands])
        self.threads = get_threads() + 1  # one more, to read or write while the others compute
        self.room = budget - sum(output.held_bytes for output in outputs)
        self.holdable = self._holdable()
        self._tilings: dict[Hashable, Tiling | None] = {}

    def _holdable(self) -> dict[Node, Target]:
        """The nodes that earlier passes could make, the smallest first, within half of the room."""
        options = [fold_for(node) or Copy.in_memory(node, is_earlier=True) for node in self.order if not is_local(node)]
        holdable: dict[Node, Target] = {}
        left = self.room // 2
        for target in sorted(options, key=lambda target: target.held_bytes):
            if (left := left - target.held_bytes) >= 0:
                holdable[target.node] = target
        return holdable

    def room_beside(self, held: Iterable[Node]) -> int:
        return self.room - sum(self.holdable[node].held_bytes for node in held)

    def passes(self, held: frozenset[Node]) -> list[Pass]:
        """Each target runs as early as it can, in the pass of any sibling that reads one of its files."""
        level: dict[Node, int] = {}
        reads: dict[Node, frozenset[Store]] = {}

        def after(operands: Sequence[Node]) -> tuple[int, frozenset[Store]]:
            """How many passes must come before whatever uses these, and what it then reads."""
            stores = frozenset[Store]().union(*(reads[node] for node in operands if node not in held))
            return max((level[node] + (node in held) for node in operands), default=0), stores

        for node in self.order:
            level[node], reads[node] = (0, frozenset([store])) if (store := store_of(node)) else after(node.args)
        entries = [(level[node], reads[node], self.holdable[node]) for node in self.order if node in held]
        entries += [(*after(output.operands), output) for output in self.outputs]
        groups: list[list[Target]] = []
        readers: dict[tuple[int, Store], list[list[Target]]] = {}
        for when, stores, target in sorted(entries, key=lambda entry: entry[0]):
            siblings = (group for store in stores for group in readers.get((when, store), ()))
            group = next((group for group in siblings if _can_share(group[0], target)), None)
            if group is None:
                groups.append(group := [])
            group.append(target)
            for store in stores:
                readers.setdefault((when, store), []).append(group)
        spare = min(self.budget // 32, _MOST_SPARE)
        return [Pass(group, held, spare) for group in groups]

    def tiling(self, sweep: Pass, room: int) -> Tiling | None:
        key = tuple(sweep.targets), sweep.held, room
        if key not in self._tilings:
            self._tilings[key] = choose(sweep, room, self.threads)
        return self._tilings[key]

    def score(self, held: frozenset[Node]) -> tuple[int, float]:
        """How many passes are not known to fit, and how long they all take."""
        room, doubtful, time = self.room_beside(held), 0, 0.0
        for sweep in self.passes(held):
            found = self.tiling(sweep, room)
            doubtful += found is None or self._misses_work(sweep, found)
            time += 0 if found is None else found.time
        return doubtful, time

    def _misses_work(self, sweep: Pass, found: Tiling) -> bool:
        """Whether the block that was measured lacks a costly node that only others have, as in one part of a join."""
        inside = {node for node in sweep.order if node in self.holdable and node not in sweep.held}
        if not inside or found.blocks <= 1:
            return False
        block, _ = sweep.block(sample(sweep.shape, found.block))
        return not inside <= {node for node, _ in block.steps}

    def best_held(self) -> frozenset[Node]:
        held = frozenset(self.holdable)
        if not held:
            return held
        kinds: dict[Hashable, set[Node]] = {}
        for node in self.holdable:
            kinds.setdefault((node.args[0].shape, node.attrs.get("axes", node.op)), set()).add(node)
        inline, best = self.score(frozenset()), self.score(held)
        for kind in list(kinds.values())[::-1][: _MOST_TRIALS if len(kinds) > 1 else 0]:
            if (score := self.score(held - kind)) <= best:
                held, best = held - kind, score
        return frozenset() if inline <= best and not inline[0] else held

    def stages(self, held: frozenset[Node]) -> list[Stage]:
        room = self.room_beside(held)
        return [
            Stage(
                sweep, Fitting(sweep, room, self.budget, self.threads, self.operation).settle(self.tiling(sweep, room))
            )
            for sweep in self.passes(held)
        ]


def _can_share(a: Target, b: Target) -> bool:
    if len(a.shape) != len(b.shape):
        return False
    return all(min(pair) >= _NEARLY * max(pair) for pair in zip(a.shape, b.shape, strict=True))


def budget_to_hold(size: int) -> int:
    """The least budget for results of this many bytes in memory, which leave a quarter of it to the blocks."""
    return math.ceil(size / 0.75)


def plan(outputs: Sequence[Target], budget: int, operation: str) -> list[Stage]:
    """The passes that make the outputs, in order. What cannot be done within the budget is refused."""
    kept = sum(output.held_bytes for output in outputs)
    if (needed := budget_to_hold(kept)) > budget:
        largest = max(outputs, key=lambda output: output.held_bytes).node.describe()
        problem = f"the result is {largest}" + (f" and {len(outputs) - 1} more" if len(outputs) > 1 else "")
        raise refusal(operation, problem, kept, budget, needed, "write it to a file with taut.save, or ")
    planner = _Planner(outputs, budget, operation)
    held, safest = planner.best_held(), frozenset(planner.holdable)
    try:
        stages = planner.stages(held)
    except ExpressionError:
        if held == safest:
            raise
        stages = planner.stages(safest)  # the estimates had let a block do too much
    if budget < _TINY_BUDGET and (count := sum(stage.tiling.blocks for stage in stages)) > _MOST_TINY_BLOCKS:
        problem = f"a budget of {budget} bytes would cut the work into {count} blocks: give a unit, as in {budget}MB"
        raise ExpressionError(f"error in {operation}: {problem}")
    return stages
