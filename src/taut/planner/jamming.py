"""Unroll-and-jam: one iteration works on several rows of a matrix, which then share the loads of a vector.

The rows of one iteration are far apart, so that each is a long stream that the processor prefetches.
"""

from collections.abc import Iterable
from dataclasses import replace

from taut.planner.kernel import Term
from taut.planner.nest import Nest, Place

ROWS = 4
_FEWEST_ROWS = 16
_MOST_WORK = 24


def append_terms(terms: dict[Term, int], nest: Nest, known: dict[Place, int] | None = None) -> list[int]:
    """Add a nest's terms to `terms`, and return their numbers there. `known` has the terms that replace some loads."""
    numbers: list[int] = []
    for term in nest.terms:
        if known and term.op == "load" and term.detail in known:
            numbers.append(known[term.detail])
        else:
            numbers.append(terms.setdefault(term._replace(args=tuple([numbers[a] for a in term.args])), len(terms)))
    return numbers


def worth_jamming(nest: Nest) -> bool:
    """Whether an arranged nest is a product of a matrix and a vector, or as light as one."""
    if (nest.outer, nest.inner, nest.vector) != (1, 1, 1) or nest.blocks is not None or nest.is_ordered:
        return False
    loads = [term.detail.steps for term in nest.terms if term.op == "load"]
    stores_rows = any(place.steps[1] for _, place in nest.stores)
    shares = any(steps[1] and not steps[0] for steps in loads)
    return shares and not stores_rows and nest.lengths[0] >= _FEWEST_ROWS and nest.work() <= _MOST_WORK


def jam(nest: Nest) -> list[Nest]:
    """Nests that do the work of one whose first axis counts rows. Each row is computed in the same way."""
    rows = nest.lengths[0]
    count = rows // ROWS
    parts = [side_by_side(nest, 0, [count * copy for copy in range(ROWS)], count)]
    if rows % ROWS:
        parts.append(side_by_side(nest, 0, [count * ROWS], rows % ROWS))
    return parts


def side_by_side(nest: Nest, axis: int, starts: Iterable[int], count: int) -> Nest:
    """Give the nest `count` iterations on an axis, each of which takes one position from each start."""
    terms: dict[Term, int] = {}
    stores: list[tuple[int, Place]] = []
    for start in starts:
        copy = nest.moved(axis, start)
        numbers = append_terms(terms, copy)
        stores += [(numbers[term], place) for term, place in copy.stores]
    lengths = *nest.lengths[:axis], count, *nest.lengths[axis + 1 :]
    return replace(nest, lengths=lengths, terms=tuple(terms), stores=tuple(dict.fromkeys(stores)), jammed=True)
