"""Reads a matrix once where one pass reduces its rows and another sums its columns, as `(A @ x) @ A` does.

The joint pass takes a few rows at a time, and adds them to a row of partial sums while they are in the cache. The
blocks of rows that share partial sums depend only on the shape, so the result is the same for any number of threads.
"""

from collections import defaultdict
from collections.abc import Container, Hashable
from dataclasses import replace

import numpy as np

from taut.dtypes import BOOL, INT64, DType
from taut.graph import Node
from taut.planner.boundaries import Boundaries
from taut.planner.groups import Group
from taut.planner.hoisting import hoist
from taut.planner.in_place import buffers_read
from taut.planner.jamming import ROWS, append_terms, jam
from taut.planner.kernel import Term
from taut.planner.loops import arrange
from taut.planner.machine import Machine
from taut.planner.memory import Storage
from taut.planner.nest import Nest, Place, Scratch
from taut.planner.splitting import around_partials

_STEPS = 16  # additions to one partial sum, which is as many as pairwise summation makes in a row
_FEWEST_STEPS, _ENOUGH_BLOCKS = 8, 32  # so that a low matrix still has work for several threads
_MOST_TERMS = 60
_MOST_TRIED = 4


def fuse_sweeps(
    groups: list[Group], written: Container[Node], boundaries: Boundaries, memory: Storage, machine: Machine
) -> list[Group]:
    """Join passes over one matrix. The `written` roots replace inputs, so a joint pass stores those apart."""
    by_rows: dict[Hashable, list[Group]] = defaultdict(list)
    by_columns: list[Group] = []
    for group in groups:
        if len(group.nests) != 1 or not _is_light_reduction(nest := group.nests[0]):
            continue
        if any(place.buffer in written and all(place.steps) for _, place in nest.stores):
            continue  # a whole matrix is better written in place
        if not group.computed & boundaries.split:
            for matrix in _matrices(nest):
                by_rows[matrix].append(group)
        elif machine.sweeps(*nest.lengths[::-1]) and {t.detail for t in nest.terms if t.op == "reduce"} == {"sum"}:
            by_columns.append(group)
    for columns in by_columns:
        turned = _turned(columns.nests[0])
        partners = [rows for matrix in _matrices(turned) for rows in by_rows[matrix][:_MOST_TRIED]]
        joinings = (_joined(groups, rows, columns, memory) for rows in partners if rows in groups)
        if joined := next(filter(None, joinings), None):
            groups = joined
        elif _matrices(turned) and _weighs_rows(turned):  # a product is quicker this way even alone
            columns.nests, columns.is_sweep = _sweep(Nest(turned.lengths, 1, (), ()), columns.nests[0]), True
    return groups


def _weighs_rows(nest: Nest) -> bool:
    return any(term.op == "load" and term.detail.steps[0] and not term.detail.steps[1] for term in nest.terms)


def _is_light_reduction(nest: Nest) -> bool:
    return (nest.outer, nest.inner) == (1, 1) and not nest.is_ordered and len(nest.terms) <= _MOST_TERMS


def _turned(nest: Nest) -> Nest:
    return nest.with_axes([1, 0], nest.lengths[::-1], 1)


def _matrices(nest: Nest) -> list[Hashable]:
    """The loads that run along contiguous rows, in a nest whose axes are rows and columns."""
    loads = [term.detail for term in nest.terms if term.op == "load" and not term.args]
    return [(nest.lengths, place) for place in loads if place.steps[0] and place.steps[1] == 1]


def _joined(groups: list[Group], rows: Group, columns: Group, memory: Storage) -> list[Group] | None:
    """The groups with these two as one, unless one of them has to end before the other begins."""
    first, last = sorted(k for k, group in enumerate(groups) if group is rows or group is columns)
    before, after = groups[:first], []
    waiting: set[Hashable] = set()  # what the groups between the two compute from the first one's results
    for group in groups[first + 1 : last]:
        reads = buffers_read(group, memory)
        if reads.isdisjoint(groups[first].members) and reads.isdisjoint(waiting):
            before.append(group)
        else:
            after.append(group)
            waiting.update(group.members)
    if waiting & buffers_read(groups[last], memory) or not buffers_read(rows, memory).isdisjoint(columns.members):
        return None
    if not _keeps_to_its_row(columns.nests[0], rows.nests[0]):
        return None
    nests = _sweep(rows.nests[0], columns.nests[0])
    joint = Group(rows.members + columns.members, nests, rows.computed | columns.computed, is_sweep=True)
    return [*before, joint, *after, *groups[last + 1 :]]


def _keeps_to_its_row(columns: Nest, rows: Nest) -> bool:
    """Whether the share that a row adds to the columns needs no other row's results."""
    stored = {place for _, place in rows.stores}
    results = {place.buffer for place in stored}
    loads = [term for term in _turned(columns).terms if term.op == "load" and term.detail.buffer in results]
    return all(term.detail in stored and not term.args for term in loads)


def _sweep(rows: Nest, columns: Nest) -> list[Nest]:
    """Make arranged nests that do the work of a pass along the rows and one down the columns."""
    height, width = rows.lengths
    blocks = max(-(-(height // ROWS) // _STEPS), min(height // ROWS // _FEWEST_STEPS, _ENOUGH_BLOCKS))
    adding, finishing = around_partials(columns, (1, width), blocks * width)
    adding = _turned(adding)
    known = {place: term for term, place in rows.stores}
    # Until `_accumulating`, each row just stores its share of a sum.
    shares = [
        (adding.terms[term].args[0], place._replace(steps=(0, 1)))
        if adding.terms[term].op == "reduce"
        else (term, place)
        for term, place in adding.stores
    ]
    adding = adding.storing(shares)
    terms: dict[Term, int] = {}
    own = append_terms(terms, rows)
    added = append_terms(terms, adding, {place: own[term] for place, term in known.items()})
    stores = [(own[term], place) for term, place in rows.stores] + [
        (added[term], place) for term, place in adding.stores
    ]
    *ahead, joint = hoist(replace(rows, terms=tuple(terms), stores=tuple(stores), vector=1))
    main, *rest = jam(joint)
    each, extra = main.lengths[0] // blocks, main.lengths[0] % blocks
    nests = [_accumulating(main, blocks, each, fresh=True)]
    if extra:
        nests.append(_accumulating(main.moved(0, blocks * each), extra, 1, fresh=False))
    nests += [_accumulating(part, 1, part.lengths[0], fresh=False) for part in rest]
    return [*ahead, *nests, arrange(replace(finishing, lengths=(width, blocks)), across_outputs=True)]


def _accumulating(nest: Nest, blocks: int, steps: int, fresh: bool) -> Nest:
    """Cut a nest's first axis into blocks, each of which adds its rows to its own partial sums."""
    width = nest.lengths[1]
    nest = nest.with_places(lambda place: place._replace(steps=(place.steps[0] * steps, *place.steps)))
    terms = list(nest.terms)

    def term(op: str, dtype: DType, *args: int, detail: object = None) -> int:
        terms.append(Term(op, dtype, args, detail))
        return len(terms) - 1

    def zero(dtype: DType) -> int:
        return term("scalar", dtype, detail=(np.zeros((), dtype).tobytes(), None))

    stores, shares = [], defaultdict(list)
    for value, place in nest.stores:
        if isinstance(place.buffer, Scratch):
            shares[place._replace(steps=(width, 0, 1))].append(value)
        else:
            stores.append((value, place))
    begins = term("equal", BOOL, term("position", INT64, detail=Place(None, int(not fresh), (0, 1, 0))), zero(INT64))
    for place, values in shares.items():
        dtype = terms[values[0]].dtype
        values.append(term("where", dtype, begins, zero(dtype), term("load", dtype, detail=place)))
        while len(values) > 1:
            values = [*values[2:], term("add", dtype, *values[:2])]
        stores.append((values[0], place))
    lengths = blocks, steps, width
    return replace(nest, lengths=lengths, outer=2, vector=2, terms=tuple(terms), stores=tuple(stores), carries=True)
