"""Finds the terms that only one choice of a `where` needs, so that a vector in which no lane takes it can skip them.

No result changes: what a skipped term would have held is never selected.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from taut.planner.kernel import CHECKS, Kernel
from taut.planner.nest import term_cost

_WORTH_A_BRANCH = 24  # in the units of COSTS
_GATHER_COST = 8
_DEEPEST = 8  # branches inside one another
NOT_ARITHMETIC = frozenset({"scalar", "load", "moved", "position", "reduce", "scan", *CHECKS})


class Predicate(NamedTuple):
    """It holds in the lanes where the term `condition` has this truth."""

    condition: int
    truth: bool


def find_predicates(kernel: Kernel, masks: Sequence[int], kept: Iterable[int]) -> list[frozenset[Predicate]]:
    """For each term, the predicates that all hold wherever its value matters."""
    none: frozenset[Predicate] = frozenset()
    found = dict.fromkeys([*kept, *(store.term for store in kernel.stores)], none)
    costs: Counter[Predicate] = Counter()
    for position in reversed(range(len(kernel.terms))):
        term = kernel.terms[position]
        gathers = term.op == "load" and bool(term.args)
        own = found[position] = none if term.op in NOT_ARITHMETIC and not gathers else found.get(position, none)
        costs.update(dict.fromkeys(own, _GATHER_COST if gathers else term_cost(term)))
        for place, arg in enumerate(term.args):
            is_choice = term.op == "where" and place > 0 and len(own) < _DEEPEST
            predicates = own | {Predicate(term.args[0], place == 1)} if is_choice else own
            # What changes less often than its user is computed outside the user's loop.
            found[arg] = found.get(arg, predicates) & predicates if masks[arg] == masks[position] else none
    worthwhile = {predicate for predicate, cost in costs.items() if cost >= _WORTH_A_BRANCH}
    return [found[position] & worthwhile for position in range(len(kernel.terms))]
