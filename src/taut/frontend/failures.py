"""Operations that can fail on their data must fail even if their results are never used, as they would in NumPy."""

from collections.abc import Container, Iterable, Sequence
from functools import reduce

import numpy as np

from taut import graph
from taut.dtypes import INT64
from taut.functions.indexing import SCATTER
from taut.functions.scatters import UFUNC_AT
from taut.graph import Node
from taut.graph.leaves import CONSTANT
from taut.graph.movement import BROADCAST, CONCATENATE, LAY_OUT, RESHAPE, TAKE, TRANSPOSE
from taut.graph.reductions import REDUCTIONS
from taut.graph.sizes import symbols_of

_ONE_ELEMENT = np.zeros(1, bool)
_READ_EVERY_ELEMENT = frozenset({BROADCAST, CONCATENATE, LAY_OUT, RESHAPE, TRANSPOSE, *REDUCTIONS.values()})


def _may_fail(node: Node) -> bool:
    if node.op.name == "power":
        exponent = node.args[1]
        return node.dtype.kind == "i" and not (exponent.op is CONSTANT and exponent.attrs["value"] >= 0)
    if node.op.elementwise:  # a Python integer must fit the other operand's dtype
        narrow = node.dtype.kind in "iu" and node.dtype != INT64
        return narrow and any(x.weak and x.op is not CONSTANT for x in node.args)
    return bool(node.args) and node.op.can_fail


def fallible(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Returns the nodes of a graph, beyond the known ones, that can fail on their data."""
    return [node for node in graph.topological(roots, known) if node not in known and _may_fail(node)]


def checks(risks: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """Returns further results that fail where one of the risks does, if computing the roots would not show it."""
    whole = set(roots)  # the nodes of which every element is computed
    for node in reversed(graph.topological(roots)) if risks else ():
        if node in whole and 0 not in node.shape:
            reads_all = node.op.elementwise or node.op in _READ_EVERY_ELEMENT or node.op.name == "matmul"
            read = node.args if reads_all else node.args[1:] if node.op is TAKE else ()
            read = node.args[:1] if node.op in (SCATTER, UFUNC_AT) else read
            whole.update(arg for arg in read if _is_empty_only_with(node, [arg]))
    return [
        _check(node)
        for node in risks
        if node not in whole or (node.op is TAKE and not _is_empty_only_with(node, node.args[1:]))
    ]


def _is_empty_only_with(node: Node, args: Sequence[Node]) -> bool:
    """Tells whether a length that only the running program knows empties a node only with one of these."""
    lengths = [length for arg in args for length in arg.shape]
    return node.op in (RESHAPE, CONCATENATE) or all(x in lengths for x in node.shape if any(symbols_of(x)))


def _check(node: Node) -> Node:
    if node.op is not TAKE:
        return graph.reduce("any", node)
    source, *indices = node.args
    return requirement(
        graph.reduce("all", graph.apply("logical_and", graph.apply("less", i, n), graph.apply("greater_equal", i, -n)))
        for i, n in zip((graph.astype(i, INT64) for i in indices), source.dims, strict=False)
    )


def requirement(conditions: Iterable[Node]) -> Node:
    """Returns a node that fails unless all of these rank-0 conditions hold."""
    holds = reduce(lambda a, b: graph.apply("logical_and", a, b), conditions)
    return graph.take(_ONE_ELEMENT, graph.astype(graph.apply("logical_not", holds), INT64))
