"""Gradients of expressions, as expressions."""

from collections.abc import Mapping, Sequence
from typing import Any

from taut import graph
from taut.dtypes import is_float
from taut.errors import DTypeError, ExpressionError
from taut.functions.operands import stretched
from taut.gradients.backward import backward
from taut.gradients.cotangent import Cotangent
from taut.gradients.inputs import with_inputs
from taut.gradients.simplify import simplify
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.tensors import Arithmetic, Expr, is_placeholder, to_node, wrap


def gradients_of(expr: Any, wrt: Sequence[Any]) -> tuple[Expr, ...]:
    """The gradients of the sum of `expr`, which share their work."""
    root = _real(to_node(expr), "the expression")
    forward = graph.topological([root])
    groups = _aliases(wrt, forward)
    found = backward([(root, Cotangent(graph.constant(root.dtype.type(1))))], {x for group in groups for x in group})
    gradients = simplify([_gathered(group, found) for group in groups], forward)
    whole = [stretched(gradient, group[0].shape) for gradient, group in zip(gradients, groups, strict=True)]
    return tuple(map(wrap, with_inputs(whole, [root, *(group[0] for group in groups)])))


def pull_back(seeds: Sequence[tuple[Node, Node]], leaves: Sequence[Node]) -> list[Node]:
    """The adjoints of a graph's leaves, given those of its results. A zero among those adds zero, even beside a NaN."""
    given = [
        (root, Cotangent(graph.astype(g, root.dtype), graph.apply("not_equal", g, 0) if g.op is INPUT else None))
        for root, g in seeds
    ]
    found = backward(given, leaves)
    gradients = simplify([_gathered([leaf], found) for leaf in leaves], graph.topological(root for root, _ in seeds))
    return [stretched(graph.astype(x, leaf.dtype), leaf.shape) for x, leaf in zip(gradients, leaves, strict=True)]


def _real(node: Node, role: str) -> Node:
    if not is_float(node.dtype):
        raise DTypeError(f"error in grad: {role} must have a real floating-point dtype, but is {node.describe()}")
    return node


def _aliases(wrt: Any, forward: list[Node]) -> list[list[Node]]:
    """The nodes that each of `wrt` stands for. Placeholders of one name are one value."""
    named: dict[str, list[Node]] = {}
    for node in forward:
        if node.op is INPUT:
            named.setdefault(node.attrs["name"], []).append(node)

    def nodes(item: Any) -> list[Node]:
        if isinstance(item, str):
            if item not in named:
                raise ExpressionError(f"error in grad: nothing is named {item!r}; the names are {list(named)}")
            if len(named[item]) > 1 and not all(map(is_placeholder, named[item])):
                raise ExpressionError(f"error in grad: several values are named {item!r}; pass the one that you mean")
            return nodes(wrap(named[item][0]))
        if not isinstance(item, Arithmetic):
            problem = f"an expression holds a copy of any {type(item).__name__}; make it a variable or a tensor first"
            raise ExpressionError(f"error in grad: {problem}")
        node = _real(to_node(item), "`wrt`")
        others = named.get(node.attrs["name"], []) if is_placeholder(node) else []
        return [node, *(x for x in others if x is not node and is_placeholder(x))]

    return list(map(nodes, wrt))


def _gathered(group: list[Node], found: Mapping[Node, Cotangent]) -> Node:
    result = graph.constant(group[0].dtype.type(0))
    for node in group:
        if node in found:
            result = graph.apply("add", result, found[node].settled)
    return result
