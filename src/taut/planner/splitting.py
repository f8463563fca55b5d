"""Makes a long reduction two nests: one reduces blocks, which threads can share, and one combines their results.

The blocks depend only on the shapes, so the result is the same for any number of threads.
"""

from dataclasses import replace
from math import prod

from taut.planner.indices import dense_strides
from taut.planner.kernel import Term
from taut.planner.machine import Machine
from taut.planner.nest import Nest, Place, Scratch


def split(nest: Nest, machine: Machine) -> list[Nest]:
    """`nest` is arranged, and no reduction in it depends on another."""
    target, rank = machine.block(nest), len(nest.lengths)
    blocked = rank - 1
    while blocked > nest.outer and prod(nest.lengths[blocked:]) < min(target, 512):
        blocked -= 1
    block = max(1, target // prod(nest.lengths[blocked + 1 :]))
    count = max(1, nest.lengths[blocked] // block)

    # Axis `rank` counts the blocks. The inner axes outside the blocked one become outer ones.
    lengths = [*nest.lengths, count]
    lengths[blocked] = min(block, nest.lengths[blocked])
    counted = nest.with_places(lambda p: p._replace(steps=(*p.steps, p.steps[blocked] * block)))
    outer = [axis for axis in range(blocked) if axis != nest.vector and nest.lengths[axis] > 1]
    outer += [rank, nest.vector] if nest.vector < nest.outer else [rank]
    strides = dict(zip(outer, dense_strides([lengths[axis] for axis in outer]), strict=True))
    steps = tuple(strides.get(axis, 0) for axis in range(rank + 1))
    size = prod(lengths[axis] for axis in outer)

    first = list(counted.terms)
    stores = [(term, place) for term, place in counted.stores if any(place.steps[nest.outer :])]
    finishing = [store for store in counted.stores if store not in stores]
    second: list[Term] = []
    renamed: dict[int, int] = {}
    for position, term in enumerate(counted.terms):
        args = tuple(renamed[arg] for arg in term.args)
        if term.op == "reduce":
            partials = [position]
            if len(args) == 2:  # an index is compared by the value that it found
                first.append(Term("reduce", first[term.args[0]].dtype, term.args[:1], term.detail.removeprefix("arg")))
                partials.insert(0, len(first) - 1)
            args = tuple(range(len(second), len(second) + len(partials)))
            for partial in partials:
                stores.append((partial, Place(Scratch(size, first[partial].dtype), 0, steps)))
                second.append(Term("load", first[partial].dtype, (), stores[-1][1]))
        renamed[position] = len(second)
        second.append(term._replace(args=args))

    axes = [*outer, *range(blocked, rank)]
    blocks = counted.storing(stores, first).with_axes(axes, [lengths[axis] for axis in axes], len(outer))
    last_block = nest.lengths[blocked] - (count - 1) * block
    blocks = replace(blocks, vector=axes.index(nest.vector), blocks=outer.index(rank), last_block=last_block)
    axes = [*range(blocked), rank]
    combining = counted.storing([(renamed[term], place) for term, place in finishing], second)
    combining = combining.with_axes(axes, [lengths[axis] for axis in axes], nest.outer)
    return [blocks, machine.arrange(combining, across_outputs=True)]
