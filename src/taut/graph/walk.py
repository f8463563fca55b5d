"""Walks over graphs. None recurses, and each is linear in the number of nodes."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from taut.graph.leaves import SIZE, WEAKEN, size_node
from taut.graph.node import Node
from taut.graph.sizes import Dim, Size, resolve

T = TypeVar("T")


def topological(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """Each node once, operands first and left to right. Nodes in `stop` are listed, but not entered."""
    order: list[Node] = []
    seen: set[Node] = set()
    parents: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node in seen:
                continue
            seen.add(node)
            if node.args and node not in stop:
                parents.append(node)
                pending.append(iter(node.args))
                break
            order.append(node)
        else:
            pending.pop()
            if parents:
                order.append(parents.pop())
    return order


def interpret(roots: Sequence[Node], visit: Callable[[Node, list[T]], T], known: Mapping[Node, T] = {}) -> list[T]:
    """The roots' values, where `visit(node, operand_values)` gives a node's. Each is dropped after its last use."""
    order = topological(roots, known)
    last_user = {arg: node for node in order if node not in known for arg in node.args}
    for root in roots:
        last_user.pop(root, None)
    values: dict[Node, T] = {}
    for node in order:
        if node in known:
            values[node] = known[node]
            continue
        values[node] = visit(node, [values[arg] for arg in node.args])
        for arg in node.args:
            if last_user.get(arg) is node:
                values.pop(arg, None)
    return [values[root] for root in roots]


def rebuild(node: Node, args: Sequence[Node], attrs: Mapping[str, Any] | None = None) -> Node:
    """`node` on other operands, with its shape and dtype inferred again."""
    if attrs is None and all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    attrs = node.attrs if attrs is None else attrs
    shape, dtype = node.op.infer(*args, **attrs)
    return Node(node.op, tuple(args), attrs, shape, dtype, node.origin, node.op is WEAKEN)


def with_args(node: Node, args: list[Node]) -> Node:
    """`node` on operands of the same shapes and dtypes as its own."""
    is_same = all(new is old for new, old in zip(args, node.args, strict=True))
    return node if is_same else Node(node.op, tuple(args), node.attrs, node.shape, node.dtype, node.origin, node.weak)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node], lengths: Mapping[str, Dim] = {}) -> list[Node]:
    """The graph with some nodes replaced, and named axes given their lengths. Every shape is checked again."""

    def resolved(value: Any) -> Any:
        if type(value) is tuple and any(isinstance(dim, Size) for dim in value):
            return tuple(map(resolved, value))
        return resolve(value, lengths) if isinstance(value, Size) else value

    def visit(node: Node, args: list[Node]) -> Node:
        if node.op is SIZE:
            return size_node(resolve(node.attrs["size"], lengths))
        attrs = {name: resolved(value) for name, value in node.attrs.items()}
        return rebuild(node, args, attrs if any(attrs[name] is not node.attrs[name] for name in attrs) else None)

    return interpret(roots, visit, replacements)


def definition(node: Node) -> Node | None:
    """A composite node in terms of other operations on the same operands, or None if it has no definition."""
    if node.op.expand is None or (expanded := node.op.expand(*node.args, **node.attrs)) is NotImplemented:
        return None
    return in_place_of(node, expanded)


def in_place_of(node: Node, replacement: Node) -> Node:
    """Give a replacement's new operations the node's origin, so that messages point at what the user wrote."""
    for part in topological([replacement], node.args):
        if part.args and part not in node.args:
            part.origin = node.origin
    return replacement


def expand(roots: Sequence[Node], keep: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The graph with composites replaced by their definitions, except those that `keep` accepts."""

    def visit(node: Node, args: list[Node]) -> Node:
        node = rebuild(node, args)
        expanded = None if keep(node) else definition(node)
        return node if expanded is None else interpret([expanded], visit, {arg: arg for arg in args})[0]

    return interpret(roots, visit)


def exact(value: Any) -> Hashable:
    """A key that tells apart what `==` merges: 0.0 and -0.0, and 2, 2.0 and np.float64(2)."""
    kind: Any = type(value)
    if kind is float or kind is complex:
        return kind, np.array(value).tobytes() if value == 0 or value != value or kind is complex else value
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    return (kind, tuple(map(exact, value))) if kind is tuple else (kind, value)


def attribute_key(node: Node) -> Hashable:
    """Make a key that is equal for nodes whose attributes mean the same. It does not suit inputs and data."""
    return tuple([(name, exact(value)) for name, value in node.attrs.items()]) if node.attrs else ()
