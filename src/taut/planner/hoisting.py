"""Moves what a nest would compute again on every row into a nest of its own, which runs first."""

from collections import defaultdict
from dataclasses import replace
from math import prod

from taut.graph.sizes import dense_strides
from taut.planner.kernel import Term
from taut.planner.loops import arrange
from taut.planner.nest import Nest, Place, Scratch, term_cost

_LEAST_REPEATS = 8
_LEAST_COST = 4
# Something that changes only from row to row is computed one value at a time, which shows when rows are short.
_SHORT_ROW, _COSTLY_SCALAR = 128, 24


def hoist(nest: Nest) -> list[Nest]:
    """Nests that together do what the arranged `nest` does."""
    if len(nest.lengths) == 1:
        return [nest]
    terms, ahead = list(nest.terms), []
    for mask, chosen in _invariants(nest).items():
        axes = [axis for axis in range(len(nest.lengths)) if mask >> axis & 1]
        if nest.tiled:  # its lanes are on an outer axis
            axes.sort(key=lambda axis: (axis == nest.vector, axis >= nest.outer))
        lengths = [nest.lengths[axis] for axis in axes]
        strides = dict(zip(axes, dense_strides(lengths), strict=True))
        steps = tuple(strides.get(axis, 0) for axis in range(len(nest.lengths)))
        stores = [(term, Place(Scratch(prod(lengths), terms[term].dtype), 0, steps)) for term in chosen]
        ahead += hoist(arrange(replace(nest, tiled=False).storing(stores).with_axes(axes, lengths, len(axes))))
        for term, place in stores:
            terms[term] = Term("load", terms[term].dtype, (), place)
    return [*ahead, nest.storing(nest.stores, terms)] if ahead else [nest]


def _invariants(nest: Nest) -> dict[int, list[int]]:
    """The terms worth moving, by the axes along which they change."""
    masks, everywhere = nest.masks, (1 << len(nest.lengths)) - 1
    costs: list[float] = []
    for term in nest.terms:
        strided = term.op == "load" and (term.args or abs(term.detail.steps[nest.vector]) > 1)
        own = float("-inf") if term.op in ("reduce", "scan") else _LEAST_COST if strided else term_cost(term)
        costs.append(min(_COSTLY_SCALAR, own + sum(costs[arg] for arg in term.args if masks[arg] or costs[arg] < 0)))

    def pays(term: int) -> bool:
        mask = masks[term]
        missing = [axis for axis in range(len(nest.lengths)) if not mask >> axis & 1]
        if nest.tiled and mask >> nest.outer and mask & 1 << nest.vector == 0:
            return costs[term] > 1  # the tiles along a row would each compute it, one value at a time
        if nest.tiled and mask >> nest.outer:
            return nest.outer > 1 and nest.vector - 1 in missing and costs[term] >= _LEAST_COST
        if not mask or prod(nest.lengths[axis] for axis in missing) < _LEAST_REPEATS:
            return False
        if mask >> nest.vector & 1:
            repeats = prod(nest.lengths[axis] for axis in missing if axis < mask.bit_length())
            return repeats >= _LEAST_REPEATS and costs[term] >= _LEAST_COST
        return nest.lengths[nest.vector] < _SHORT_ROW and costs[term] >= _COSTLY_SCALAR

    chosen: dict[int, list[int]] = defaultdict(list)
    needed = {term for term, _ in nest.stores}
    for position in reversed(range(len(nest.terms))):
        if position not in needed:
            continue
        if masks[position] != everywhere and pays(position):
            chosen[masks[position]].append(position)
        else:
            needed.update(nest.terms[position].args)
    return chosen
