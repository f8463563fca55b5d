"""The reverse walk. Each node is visited once, after everything that uses it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

from taut import graph
from taut.dtypes import is_float
from taut.errors import ExpressionError
from taut.functions.operands import stretched
from taut.gradients import elementwise, linalg, movement, reductions, roots
from taut.gradients.cotangent import Cotangent, total, unbroadcast
from taut.gradients.definitions import definition
from taut.gradients.exponentials import Exponentials
from taut.gradients.matching import rule_name
from taut.graph import Location, Node
from taut.runtime.blame import InGradient
from taut.tensors import UserOperation, to_node, wrap

Parts: TypeAlias = Iterable[tuple[Node, Cotangent | None]]


def backward(
    seeds: Sequence[tuple[Node, Cotangent]], wanted: Collection[Node], stop: Collection[Node] = ()
) -> dict[Node, Cotangent]:
    """The gradients of those of the wanted nodes that reach the roots, given the roots' own."""
    order = graph.topological([root for root, _ in seeds], stop)
    active, kept, known = set(wanted), {*wanted, *stop}, {*order, *_nodes(seed for _, seed in seeds)}
    for node in order:
        if node not in stop and _is_continuous(node) and not active.isdisjoint(node.args):
            active.add(node)
    parts: defaultdict[Node, list[Cotangent]] = defaultdict(list)
    for root, seed in seeds:
        parts[root].append(seed)
    found = {}
    for node in reversed(order):
        if node not in parts:
            continue
        made = [gradient := total(parts.pop(node))]
        if node in wanted:
            found[node] = gradient
        if node in active and node not in stop and not active.isdisjoint(node.args):
            for operand, part in _pull_back(node, gradient, active, kept):
                if part is not None and operand in active:
                    made.append(part.in_dtype_of(operand))
                    parts[operand].append(made[-1])
        _attribute(made, node, known)
    return found


def _nodes(gradients: Iterable[Cotangent]) -> list[Node]:
    return [x for gradient in gradients for x in (gradient.value, gradient.mask) if x is not None]


def _attribute(made: list[Cotangent], forward: Node, known: set[Node]) -> None:
    """Place the new nodes at the operation whose gradient they compute, where a message can point."""
    place = forward.location or Location("<unknown>", 0)
    origin = InGradient(*place)
    origin.operation = place.operation if isinstance(place, InGradient) else forward.op.name
    for node in graph.topological(_nodes(made), known):
        if node.args and node not in known:
            node.origin = origin
            known.add(node)


def _is_continuous(node: Node) -> bool:
    return (is_float(node.dtype) or node.dtype.kind == "c") and node.op.name not in elementwise.STEPS


def _refusal(node: Node, reason: str) -> ExpressionError:
    place = f" at {node.location}" if node.location else ""
    return ExpressionError(f"error in grad: {rule_name(node)}{place} {reason}")


def _pull_back(node: Node, gradient: Cotangent, active: set[Node], kept: set[Node]) -> Parts:
    name, positions = rule_name(node), [k for k, x in enumerate(node.args) if x in active]
    if any(x.dtype.kind == "c" for x in (node, *(node.args[k] for k in positions))):
        raise _refusal(node, "has complex values, and only real ones are differentiated")
    if isinstance(node.op, UserOperation):
        if hasattr(node.op.instance, "gradient"):
            return zip(node.args, _users_own(node, node.op.instance, gradient), strict=True)
    elif name in elementwise.RULES:
        return _elementwise(node, gradient, active, kept)
    elif name in linalg.RULES:
        return linalg.pull_back(node, gradient)
    if (defined := definition(node)) is not None:
        return _by_way_of(defined, node, gradient, active)
    if isinstance(node.op, UserOperation):
        raise _refusal(node, "has no derivative: give the Op a `define` or a `gradient` method")
    if name == "accumulate" and node.attrs["ufunc"] in elementwise.RULES:
        return [(node.args[0], reductions.accumulated(node, gradient))]
    if (rule := movement.pull_back if name in movement.RULES else reductions.RULES.get(name)) is None:
        raise _refusal(node, "has no derivative")
    return [(node.args[k], rule(node, gradient, k)) for k in positions]


def _by_way_of(defined: Node, node: Node, gradient: Cotangent, active: set[Node]) -> Parts:
    """The gradients of a node's operands, through another formula on them."""
    return backward([(defined, gradient)], active.intersection(node.args), stop=set(node.args)).items()


def _elementwise(node: Node, gradient: Cotangent, active: set[Node], kept: set[Node]) -> Parts:
    if (smooth := roots.without_root(node, kept)) is not None:
        return _by_way_of(smooth[1], smooth[0], gradient, active)
    exponentials = Exponentials(node, kept)
    if exponentials.may_vanish_steeply():
        gradient = gradient.only(graph.apply("not_equal", node.args[0], -math.inf))
    if (parts := exponentials.pull_back(wrap(gradient.value))) is not None:
        return [(x, unbroadcast(Cotangent(to_node(part), gradient.mask), node.shape, x)) for x, part in parts]
    if roots.has_corner(node, active):
        gradient = gradient.only(graph.apply("not_equal", node, 0))
    return zip(node.args, elementwise.pull_back(node, gradient), strict=True)


def _users_own(node: Node, instance: Any, gradient: Cotangent) -> list[Cotangent | None]:
    given = instance.gradient(wrap(stretched(gradient.settled, node.shape)), wrap(node), *map(wrap, node.args))
    parts = given if isinstance(given, (tuple, list)) else (given,)
    if len(parts) != len(node.args):
        raise _refusal(node, f"has {len(node.args)} operands, but its `gradient` gave {len(parts)} values")
    return [None if part is None else _fitted(to_node(part), x) for x, part in zip(node.args, parts, strict=True)]


def _fitted(part: Node, operand: Node) -> Cotangent:
    return unbroadcast(Cotangent(part), graph.sizes.broadcast_shapes("grad", part.shape, operand.shape), operand)
