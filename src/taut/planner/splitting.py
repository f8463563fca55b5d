"""Makes a long reduction two nests: one reduces blocks, which threads can share, and one combines their results.

The blocks depend only on the shapes, so the result is the same for any number of threads.
"""

from dataclasses import replace
from math import prod

from taut.graph.sizes import dense_strides
from taut.graph.traced import greatest
from taut.planner.kernel import Term
from taut.planner.machine import Machine
from taut.planner.nest import Nest, Place, Scratch


def split(nest: Nest, machine: Machine) -> list[Nest]:
    """Split an arranged nest, in which no reduction depends on another."""
    target, rank = machine.block(nest), len(nest.lengths)
    blocked = rank - 1
    while blocked > nest.outer and prod(nest.lengths[blocked:]) < min(target, 512):
        blocked -= 1
    length = nest.lengths[blocked]
    block = min(length, max(1, target // prod(nest.lengths[blocked + 1 :])))
    is_cyclic = blocked == rank - 1 and machine.distributes_cyclically(nest)
    count = _cyclic_count(length, block) if is_cyclic else length // block

    # Axis `rank` counts the blocks. The inner axes outside the blocked one become outer ones.
    def counting(place: Place) -> Place:
        steps, step = list(place.steps), place.steps[blocked]
        steps[blocked] = step * count if is_cyclic else step
        return place._replace(steps=(*steps, step if is_cyclic else step * block))

    lengths = [*nest.lengths, count]
    lengths[blocked] = block
    outer = [axis for axis in range(blocked) if axis != nest.vector and nest.lengths[axis] > 1]
    if nest.tiled:  # all tiles read a block while it is in the cache
        outer = [rank, *outer, nest.vector]
    else:
        outer += [rank, nest.vector] if nest.vector < nest.outer else [rank]
    strides = dict(zip(outer, dense_strides([lengths[axis] for axis in outer]), strict=True))
    steps = tuple(strides.get(axis, 0) for axis in range(rank + 1))
    first, second = around_partials(nest.with_places(counting), steps, prod(lengths[axis] for axis in outer))

    axes = [*outer, *range(blocked, rank)]
    first = first.with_axes(axes, [lengths[axis] for axis in axes], len(outer))
    first = replace(first, vector=axes.index(nest.vector))
    axes = [*range(blocked), rank]
    second = replace(second, tiled=False)
    second = machine.arrange(second.with_axes(axes, [lengths[axis] for axis in axes], nest.outer), across_outputs=True)
    if is_cyclic:
        return [*_by_block_length(first, length), second]
    return [replace(first, blocks=outer.index(rank), last_block=length - (count - 1) * block), second]


def around_partials(nest: Nest, steps: tuple[int, ...], size: int) -> tuple[Nest, Nest]:
    """Cut a nest where its reductions end, and join the two halves by buffers with these steps."""
    first = list(nest.terms)
    stores = [(term, place) for term, place in nest.stores if any(place.steps[nest.outer :])]
    finishing = [store for store in nest.stores if store not in stores]
    second: list[Term] = []
    places: dict[int, Place] = {}
    renamed: dict[int, int] = {}
    for position, term in enumerate(nest.terms):
        args = tuple(renamed[arg] for arg in term.args)
        if term.op == "reduce":
            partials = [position]
            if len(args) == 2:  # an index is compared by the value that it found
                best = Term("reduce", first[term.args[0]].dtype, term.args[:1], term.detail.removeprefix("arg"))
                first += [] if best in first else [best]
                partials.insert(0, first.index(best))
            args = tuple(range(len(second), len(second) + len(partials)))
            for partial in partials:
                place = places.setdefault(partial, Place(Scratch(size, first[partial].dtype), 0, steps))
                second.append(Term("load", first[partial].dtype, (), place))
        renamed[position] = len(second)
        second.append(term._replace(args=args))
    finishing = [(renamed[term], place) for term, place in finishing]
    return nest.storing([*stores, *places.items()], first), nest.storing(finishing, second)


def _cyclic_count(length: int, block: int) -> int:
    """Choose an odd number of blocks, so that the rows of one block do not share the cache's sets."""
    return greatest(1, length // block - 1) | 1


def _by_block_length(nest: Nest, rows: int) -> list[Nest]:
    """Make a nest for each length of block. Rows go to the blocks in turn, so the first ones get one more."""
    *before, count, width, _ = nest.lengths
    each, extra = divmod(rows, count)
    merges = all(place.steps[-3] == place.steps[-2] * width for place in nest.places())
    parts = [(0, extra, each + 1), (extra, count - extra, each)] if extra else [(0, count, each)]
    shortest = min(blocks for _, blocks, _ in parts) * width if merges else width
    nests = []
    for start, blocks, height in parts:
        part = replace(nest, lengths=(*before, blocks, width, height), typical_length=shortest).moved(
            nest.vector - 1, start
        )
        if merges:
            axes = [axis for axis in range(len(part.lengths)) if axis != nest.vector - 1]
            part = replace(
                part.with_axes(axes, [*before, blocks * width, height], nest.outer - 1), vector=nest.vector - 1
            )
        nests.append(part)
    return nests
