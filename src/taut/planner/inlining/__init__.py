"""Replaces library calls with graphs that kernels compute, on the shapes where that was measured to be quicker.

Only the planner does this. Exports, gradients and messages see the operation that the user wrote. Where a replacement
cannot vouch for its values, as for a singular matrix, it breaks a requirement, and NumPy gives the answer or the error.
"""

from collections.abc import Sequence

from taut import graph
from taut.dtypes import fits_kernels
from taut.functions.einstein import EINSUM
from taut.functions.folds import ACCUMULATE
from taut.functions.products import MATMUL
from taut.functions.sorting import MEDIAN, SORT
from taut.functions.statistics import CORRCOEF, COV
from taut.graph import Node
from taut.graph.walk import in_place_of
from taut.planner.complexes import has_parts
from taut.planner.inlining import factorizations, folds, members, moments, networks, products, ranks, scatters, searches
from taut.planner.inlining.rules import Rules
from taut.planner.machine import Machine
from taut.planner.simplify import PUT, simplify

_RULES: Rules = {
    **products.RULES,
    **factorizations.RULES,
    **folds.RULES,
    **members.RULES,
    **moments.RULES,
    **networks.RULES,
    **ranks.RULES,
    **searches.RULES,
    **scatters.RULES,
}
# Calls that may break a requirement once they are inlined, even if NumPy would raise nothing.
MAY_STOP = _RULES.keys() - {MATMUL, EINSUM, SORT, MEDIAN, ACCUMULATE, COV, CORRCOEF}
_OF_COMPLEX = {*products.RULES, *factorizations.RULES}


def _fits(x: Node, takes_complex: bool) -> bool:
    return 0 not in x.shape and (fits_kernels(x.dtype) or (takes_complex and has_parts(x.dtype)))


def inlined(node: Node, rules: Rules = _RULES) -> Node | None:
    """What kernels compute in place of a library call, if anything. It may hold calls that can be inlined in turn."""
    rule = rules.get(node.op)
    if rule is None or not all(_fits(x, takes_complex=node.op in _OF_COMPLEX) for x in (node, *node.args)):
        return None
    replacement = rule(node, *node.args, **node.attrs)
    if replacement is None:
        return None
    # A library call's result is row-major.
    replacement = graph.astype(replacement, node.dtype)
    replacement = graph.lay_out(replacement) if node.ndim > 1 and replacement.op is not PUT else replacement
    return in_place_of(node, replacement)


def inline_calls(roots: Sequence[Node], machine: Machine) -> list[Node]:
    """Inline every call that a rule takes. A simplified graph stays simplified."""
    if not any(node.op in _RULES for node in graph.topological(roots)):
        return list(roots)
    rules = {op: rule for op, rule in _RULES.items() if machine.scatters or op not in scatters.RULES}
    rules |= products.WITH_TILES if machine.tiles else {}
    rules |= ranks.WITH_SORTS | members.WITH_SORTS if machine.sorts else {}

    def visit(node: Node, args: list[Node]) -> Node:
        node = graph.rebuild(node, args)
        replacement = inlined(node, rules)
        return node if replacement is None else graph.interpret([replacement], visit, {arg: arg for arg in args})[0]

    replaced = graph.interpret(roots, visit)
    return replaced if replaced == list(roots) else simplify(replaced)
