"""Whether nests may write into a buffer that they read, and what is then left for them to do."""

from collections.abc import Hashable, Sequence

from taut.planner.indices import may_overlap
from taut.planner.kernel import Term
from taut.planner.nest import Nest, Place

_PAIR_LIMIT = 256


def is_copy(term: Term, source: Hashable, target: Place) -> bool:
    """Whether storing this term would change nothing if the target were the source."""
    return term.op == "load" and not term.args and term.detail == target._replace(buffer=source)


def overwrite(nests: Sequence[Nest], buffer: Hashable) -> list[Nest] | None:
    """The nests without the stores that copy an element of `buffer` onto itself.

    None if any other load could see a store, unless that is the store of the same element in the same iteration.
    """
    if nests and (last := nests[-1]).is_scatter:  # it changes what the others have stored, and comes after them
        if any(term.op == "load" and term.detail.buffer == buffer and not term.args for term in last.terms):
            return None
        before = overwrite(nests[:-1], buffer)
        return None if before is None else [*before, last]
    kept = []
    for nest in nests:
        stores = [
            (t, place)
            for t, place in nest.stores
            if place.buffer != buffer or not is_copy(nest.terms[t], buffer, place)
        ]
        if stores:
            kept.append(nest if len(stores) == len(nest.stores) else nest.storing(stores))
    written = [(nest, place) for nest in kept for _, place in nest.stores if place.buffer == buffer]
    pairs = 0
    for nest in kept:
        for term in nest.terms:
            if term.op != "load" or term.detail.buffer != buffer or (not term.args and (nest, term.detail) in written):
                continue
            pairs += len(written)
            if term.args or pairs > _PAIR_LIMIT or any(_overlap((nest, term.detail), store) for store in written):
                return None
    return kept


def _overlap(*accesses: tuple[Nest, Place]) -> bool:
    return may_overlap(*((place.offset, nest.lengths, place.steps) for nest, place in accesses))
