"""Takes out what the chain rule leaves behind: `* 1`, `+ 0`, double negations and arithmetic on constants."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.graph import Node, apply
from taut.graph.leaves import CONSTANT
from taut.graph.reference import evaluate
from taut.graph.walk import attribute_key
from taut.runtime.blame import InGradient


def simplify(roots: Sequence[Node], untouched: Iterable[Node]) -> list[Node]:
    """The user's own nodes are left as they are, so that the gradient shares them with the loss."""
    known = {x: x for x in untouched}
    distinct: dict[Hashable, Node] = {}

    def visit(node: Node, args: list[Node]) -> Node:
        origin, node = node.origin, _simplest(graph.rebuild(node, args))
        if node.args and node not in known and not isinstance(node.origin, InGradient):
            node.origin = origin
        if node in known or not (node.args or node.op is CONSTANT):
            return node
        return distinct.setdefault((node.op, node.args, attribute_key(node)), node)

    return graph.interpret(roots, visit, known)


def _simplest(node: Node) -> Node:
    if node.args and not node.ndim and all(x.op is CONSTANT for x in node.args):
        value = evaluate([node])[0][()]
        return graph.constant(value.item() if node.weak else value)
    rule = _RULES.get(node.op.name)
    simpler = None if rule is None else rule(*node.args)
    if simpler is None or simpler.weak or simpler.dtype != node.dtype:
        return node
    return simpler if simpler.shape == node.shape else node


def _value(x: Node) -> Any:
    return x.attrs["value"] if x.op is CONSTANT else None


def _is(x: Node, name: str) -> bool:
    return x.op.name == name


def _make(name: str, *operands: Any) -> Node:
    return _simplest(apply(name, *operands))


def _add(a: Node, b: Node) -> Node | None:
    if _value(a) == 0 or _value(b) == 0:
        return b if _value(a) == 0 else a
    if a is b:
        return _make("multiply", 2, a)
    if _is(b, "negative"):
        return apply("subtract", a, b.args[0])
    if _is(a, "negative"):
        return apply("subtract", b, a.args[0])
    if _is(a, "where") and _is(b, "where") and a.args[0] is b.args[0]:
        for first, second in ((a, b), (b, a)):
            if _value(first.args[2]) == 0 and _value(second.args[1]) == 0:
                return graph.where(a.args[0], first.args[1], second.args[2])
    return None


def _multiply(a: Node, b: Node) -> Node | None:
    if _value(b) is not None:
        a, b = b, a
    if _value(a) in (1, -1):
        return b if _value(a) == 1 else _make("negative", b)
    if _value(a) is not None and _is(b, "multiply") and _value(b.args[0]) is not None:
        return _make("multiply", _make("multiply", b.dtype.type(_value(a)), b.args[0]), b.args[1])
    return apply("multiply", a, b)


def _power(a: Node, b: Node) -> Node | None:
    if _value(b) == 2:
        return apply("square", a)
    return a if _value(b) == 1 else None


def _where(condition: Node, a: Node, b: Node) -> Node | None:
    if _value(condition) is not None:
        return graph.astype(a if _value(condition) else b, graph.result_dtype(a, b))
    if _is(condition, "invert") and condition.dtype == np.bool_:
        return graph.where(condition.args[0], b, a)
    return None


_RULES: dict[str, Any] = {
    "add": _add,
    "subtract": lambda a, b: a if _value(b) == 0 else None,
    "multiply": _multiply,
    "divide": lambda a, b: a if _value(b) == 1 else None,
    "negative": lambda x: x.args[0] if _is(x, "negative") else None,
    "power": _power,
    "where": _where,
    "reshape": lambda x: x,
}
