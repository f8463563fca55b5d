"""Keeps an iteration from computing its whole history again each time that it looks at a value.

A graph never changes, so that it can still be printed and differentiated. Values that are known for its nodes are kept
beside it: those of evaluated expressions, and checkpoints, where a long graph that ran before meets its new part. A
value is dropped once one that was computed from it is kept, so a loop holds a bounded number.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, getweakrefcount

from taut import graph
from taut.dtypes import Array
from taut.execution import compute
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.tensors.evaluation import Dependencies
from taut.tensors.owned import Tensor, adopt

_LONG = 64  # nodes that may run again before a checkpoint is worth its memory

_kept: WeakKeyDictionary[Node, Array] = WeakKeyDictionary()
_ran: WeakSet[Node] = WeakSet()


class Result(NamedTuple):
    """A value that cannot change, and the kept nodes from which it was computed."""

    array: Array
    sources: Sequence[Node]


class _Found(dict[Node, Node]):
    """The kept nodes that a walk met, each with the data that replaces it."""

    def __contains__(self, node: Any) -> bool:
        if (array := _kept.get(node)) is not None:
            self[node] = graph.data(array, borrowed=False)
        return array is not None


def keep(values: Iterable[tuple[Node, Array]], sources: Iterable[Node]) -> None:
    for source in sources:
        _kept.pop(source, None)
    _kept.update((node, array) for node, array in values if node.args and not node.weak)


def evaluate(root: Node, given: Mapping[str, Any], finite: bool) -> tuple[Tensor, Result | None]:
    """The root's tensor, and its result if that can never change. A checked evaluation recalls nothing."""
    if not given and _is_short_and_new(root):
        (array,) = compute([root], finite=finite)
        return adopt(array), Result(array, ())
    found = {} if finite else _Found()
    dependencies = Dependencies([root], found)
    constant = dependencies.in_memory and not dependencies.borrows
    checkpoints = _checkpoints(dependencies.order, dict(found)) if constant and len(dependencies.order) > _LONG else []
    if found or checkpoints:
        dependencies = Dependencies(graph.substitute([root, *checkpoints], dict(found)))
    value, *saved = dependencies.evaluate(given, finite)
    if checkpoints:
        keep(zip(checkpoints, (tensor._array for tensor in saved), strict=True), found)
    return value, Result(value._array, (*found, *checkpoints)) if constant else None


def with_known_values(root: Node) -> Node:
    """The graph, with each node whose value is kept replaced by that value."""
    graph.topological([root], found := _Found())
    return graph.substitute([root], dict(found))[0] if found else root


def _is_short_and_new(root: Node) -> bool:
    """Whether a few operations read only owned tensors. This common case needs no full walk."""
    pending = [root]
    for node in pending:
        if node.args:
            pending += node.args
            if len(pending) > _LONG or getweakrefcount(node):  # every kept node has a weak reference
                return False
        elif node.op is INPUT or node.attrs.get("borrowed"):
            return False
    return True


def _checkpoints(order: list[Node], found: Mapping[Node, Node]) -> list[Node]:
    old = {node for node in order if node.args and node not in found and node in _ran}
    new = [node for node in order if node.args and node not in found and node not in old]
    _ran.update(new)
    if len(old) <= _LONG:
        return []
    # A view is no work to compute again, and may be far larger than what it shows.
    edge = (_beneath_views(arg) for node in new for arg in node.args if arg in old)
    return [node for node in dict.fromkeys(edge) if node in old and not node.weak]


def _beneath_views(node: Node) -> Node:
    while node.op in graph.movement.VIEWS:
        node = node.args[0]
    return node
