"""Makes sure that every block of a pass fits, where tiling had only estimates for one, or says why none can."""

import math
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from taut.errors import ExpressionError
from taut.execution import CompiledGraph
from taut.graph import Node, Region
from taut.graph.leaves import DATA
from taut.graph.movement import CONCATENATE, TAKE, UPDATE
from taut.graph.regions import whole
from taut.graph.sizes import describe_shape
from taut.outofcore.budget import refusal
from taut.outofcore.passes import Pass
from taut.outofcore.preparing import asked_as
from taut.outofcore.regions import Lengths, clipped, shape_of, tiles, volume_of
from taut.outofcore.rules import is_local
from taut.outofcore.stores import store_of
from taut.outofcore.tiling import Tiling, choose, ever_smaller, measure, sample
from taut.runtime.scratch import pack_temporaries

_SMALL_PART = 64  # what takes under one part in so many of a block's memory is not why it does not fit


def program_of(sweep: Pass, region: Region) -> CompiledGraph:
    built, pieces = sweep.block(region)
    examples = [np.empty(leaf.dims, leaf.dtype) for leaf in built.inputs]
    return CompiledGraph([node for piece in pieces for node in piece.results], list(built.inputs), examples)


def _kinds_of_block(sweep: Pass, block: Lengths) -> Iterator[Region]:
    """A block of each kind. They are all alike, except where they meet different indices or parts of a join."""
    yield sample(sweep.shape, block)
    if any(node.op is TAKE and any(index.op is DATA for index in node.args[1:]) for node in sweep.order):
        yield from tiles(sweep.shape, block)
        return

    def nodes_in(region: Region) -> set[Node]:
        built, _ = sweep.block(region)
        return {node for node, _ in (*built.steps, *built.inputs.values())}

    pending = [whole(sweep.shape)] if any(node.op in (CONCATENATE, UPDATE) for node in sweep.order) else []
    while pending:
        box = pending.pop()
        counts = [-(-len(positions) // n) for positions, n in zip(box, block, strict=True)]
        first = tuple(positions[:n] for positions, n in zip(box, block, strict=True))
        last = tuple(positions[(count - 1) * n :] for positions, count, n in zip(box, counts, block, strict=True))
        if first == last or nodes_in(first) == nodes_in(last) == nodes_in(box):
            yield from {first, last}
            continue
        # The axis that sets the ends apart, so that the strips along an edge stay whole.
        long = [axis for axis, count in enumerate(counts) if count > 1]
        axis = max(long, key=lambda k: (nodes_in((*first[:k], last[k], *first[k + 1 :])) != nodes_in(first), counts[k]))
        cut = counts[axis] // 2 * block[axis]
        pending += [(*box[:axis], half, *box[axis + 1 :]) for half in (box[axis][:cut], box[axis][cut:])]


class Fitting:
    """`room` is what the values that are held leave of the budget."""

    def __init__(self, sweep: Pass, room: int, budget: int, threads: int, operation: str) -> None:
        self._operation = operation
        self._sweep, self._room, self._budget, self._threads = sweep, room, budget, threads
        self._hard: list[Region] = []  # blocks of earlier tilings that did not fit

    def settle(self, tiling: Tiling | None) -> Tiling:
        """This tiling if it truly fits, and otherwise one that does."""
        while tiling is not None:
            if not tiling.blocks:
                return tiling
            region, share = self._most_demanding(tiling.block), self._room // tiling.threads
            if (memory := self._memory(tiling.block, region, share)) <= share:
                return tiling._replace(memory=memory)
            self._hard.append(region)
            tiling = choose(self._sweep, self._room, self._threads, self._memory_where_hard)
        raise self._refusal()

    def _most_demanding(self, block: Lengths) -> Region:
        regions = _kinds_of_block(self._sweep, block)
        return max(regions, key=lambda region: measure(self._sweep, block, region).memory_unfused)

    def _memory(self, block: Lengths, region: Region, share: int) -> int:
        """The kernels' plan is asked only if it decides whether the block fits in `share`."""
        estimate = measure(self._sweep, block, region)
        if estimate.memory > self._room:
            return estimate.memory
        if estimate.memory_unfused <= share:
            return estimate.memory_unfused
        plan = program_of(self._sweep, region).plan
        # Twice, since the runtime's pool may keep the temporaries of a block of another shape.
        planned = math.inf if plan is None else estimate.memory + 2 * pack_temporaries(plan)[1]
        return int(min(planned, estimate.memory_unfused))

    def _hard_blocks(self, block: Lengths) -> list[Region]:
        """The blocks of this shape that start and end each one that did not fit."""
        corners = [[positions[end] for positions in region] for region in self._hard for end in (0, -1)]
        starts = {tuple(at - at % n for at, n in zip(corner, block, strict=True)) for corner in corners}
        found = [tuple(range(at, at + n) for at, n in zip(start, block, strict=True)) for start in sorted(starts)]
        return [sample(self._sweep.shape, block), *(clipped(region, self._sweep.shape) for region in found)]

    def _memory_where_hard(self, tiling: Tiling) -> int:
        share = self._room // min(self._threads, tiling.blocks)
        return max(self._memory(tiling.block, region, share) for region in self._hard_blocks(tiling.block))

    def _refusal(self) -> ExpressionError:
        """The error names whatever takes the most in the least demanding tiling."""
        sweep, needs = self._sweep, []
        for tiling in ever_smaller(sweep):
            regions = self._hard_blocks(tiling.block)
            needs.append(
                max(((self._memory(tiling.block, region, 0), region) for region in regions), key=itemgetter(0))
            )
        memory, region = min(needs, key=itemgetter(0))
        built, _ = sweep.block(region)
        suspects = []
        for node, step in built.steps:
            if not is_local(node) or node.op is TAKE:
                operand, part = max(step.needs, key=lambda need: volume_of(need[1]))
                if (asked := asked_as(node)) is not node:
                    operand = next((arg for arg in asked.args if arg.shape == operand.shape), operand)
                problem = f"it needs {describe_shape(shape_of(part))} values of {operand.describe()} at once"
                suspects.append((volume_of(part) * operand.dtype.itemsize, asked.op.name, problem))
        for node, _ in built.inputs.values():
            if (store := store_of(node)) is not None and store.chunks:
                problem = f"it needs a whole chunk of {describe_shape(store.chunks)} values"
                suspects.append((math.prod(store.chunks) * node.dtype.itemsize, f"reading {store.label}", problem))
        size, operation, problem = max(suspects, default=(0, "", ""))
        if size * _SMALL_PART < memory:
            size, operation, problem = (
                memory,
                self._operation,
                f"its smallest block is {describe_shape(shape_of(region))}",
            )
        held = self._budget - self._room
        return refusal(operation, problem, size, self._budget, memory + held)
