"""`isin` as comparisons with every member, or as a search among the sorted members.

For integers NumPy may make a table, which is quicker than a search. Its size depends on the values.
"""

from functools import partial, reduce

from taut import graph
from taut.functions import sorting
from taut.functions.arithmetic import equal, minimum
from taut.functions.operands import length_of, stretched
from taut.graph import Node, apply
from taut.planner.indices import volume
from taut.planner.inlining import searches
from taut.planner.inlining.rules import Rules
from taut.planner.simplify import GATHER

MOST_UNROLLED, MOST_PAIRS = 16, 1 << 16


def is_comparable(x: Node, members: Node) -> bool:
    """Tell whether `==` finds what NumPy does. Its other ways differ where integers would become floats."""
    kinds = {x.dtype.kind, members.dtype.kind}
    return kinds <= set("if") or (kinds <= set("iu") and graph.result_dtype(x, members).kind != "f")


def by_comparing(x: Node, members: Node, invert: bool) -> Node:
    pairs = equal(graph.index(x, (..., *[None] * members.ndim)), members)
    return _inverted(graph.reduce("any", pairs, tuple(range(x.ndim, pairs.ndim))), invert)


def _inverted(found: Node, invert: bool) -> Node:
    return apply("logical_not", found) if invert else found


def _isin(node: Node, x: Node, members: Node, invert: bool, may_sort: bool = False) -> Node | None:
    if not is_comparable(x, members):
        return None
    flat, dtype = graph.reshape(members, -1), graph.result_dtype(x, members)
    if volume(members) <= MOST_UNROLLED:
        matches = [equal(x, graph.index(flat, k)) for k in range(flat.dims[0])]
        return _inverted(stretched(reduce(partial(apply, "logical_or"), matches), node.shape), invert)
    if volume(x) * volume(members) <= MOST_PAIRS:
        return by_comparing(x, flat, invert)
    if not may_sort or dtype.kind != "f" or volume(members) > min(volume(x), 2**30):
        return None
    table, values = sorting.SORT(graph.astype(flat, dtype), axis=0, stable=False), graph.astype(x, dtype)
    place = minimum(searches.search(searches.ascending(table), values, "left"), length_of(flat.dims[0] - 1))
    return _inverted(equal(GATHER(table, place), values), invert)


RULES: Rules = {sorting.ISIN: _isin}
WITH_SORTS: Rules = {sorting.ISIN: partial(_isin, may_sort=True)}
