"""The reverse walk. Each node is visited once, after everything that uses it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from taut import graph
from taut.dtypes import is_float
from taut.errors import ExpressionError
from taut.functions.operands import stretched
from taut.gradients import elementwise, movement, reductions
from taut.gradients.cotangent import Cotangent, total, unbroadcast
from taut.gradients.definitions import definition
from taut.graph import Node
from taut.tensors import UserOperation, to_node, wrap


def backward(
    root: Node, seed: Cotangent, wanted: Collection[Node], stop: Collection[Node] = ()
) -> dict[Node, Cotangent]:
    """The gradients of those of the wanted nodes that reach `root`."""
    order = graph.topological([root], stop)
    active = set(wanted)
    for node in order:
        if node not in stop and _is_continuous(node) and not active.isdisjoint(node.args):
            active.add(node)
    parts: defaultdict[Node, list[Cotangent]] = defaultdict(list, {root: [seed]})
    found = {}
    for node in reversed(order):
        if node not in parts:
            continue
        gradient = total(parts.pop(node))
        if node in wanted:
            found[node] = gradient
        positions = [k for k, x in enumerate(node.args) if x in active]
        if positions and node in active and node not in stop:
            for operand, part in _pull_back(node, gradient, positions):
                if part is not None:
                    parts[operand].append(part)
    return found


def _is_continuous(node: Node) -> bool:
    return (is_float(node.dtype) or node.dtype.kind == "c") and node.op.name not in elementwise.STEPS


def _refusal(node: Node, reason: str) -> ExpressionError:
    place = f" at {node.location}" if node.location else ""
    return ExpressionError(f"error in grad: {node.op.name}{place} {reason}")


def _pull_back(node: Node, gradient: Cotangent, positions: list[int]) -> Sequence[tuple[Node, Cotangent | None]]:
    name, operands = node.op.name, [node.args[k] for k in positions]
    parts: list[Cotangent | None]
    if any(x.dtype.kind == "c" for x in (node, *operands)):
        raise _refusal(node, "has complex values, and only real ones are differentiated")
    if isinstance(node.op, UserOperation) and hasattr(node.op.instance, "gradient"):
        every = _users_own(node, node.op.instance, gradient)
        parts = [every[k] for k in positions]
    elif (defined := definition(node)) is not None:
        return list(backward(defined, gradient, set(operands), stop=set(node.args)).items())
    elif isinstance(node.op, UserOperation):
        raise _refusal(node, "has no derivative: give the Op a `define` or a `gradient` method")
    elif name in elementwise.RULES:
        every = elementwise.pull_back(node, gradient)
        parts = [every[k] for k in positions]
    elif name in movement.RULES:
        parts = [movement.pull_back(node, gradient, k) for k in positions]
    elif name in reductions.RULES:
        parts = [reductions.RULES[name](node, gradient, k) for k in positions]
    else:
        raise _refusal(node, "has no derivative")
    return [(x, part and part.in_dtype_of(x)) for x, part in zip(operands, parts, strict=True)]


def _users_own(node: Node, instance: Any, gradient: Cotangent) -> list[Cotangent | None]:
    given = instance.gradient(wrap(stretched(gradient.settled, node.shape)), wrap(node), *map(wrap, node.args))
    parts = given if isinstance(given, (tuple, list)) else (given,)
    if len(parts) != len(node.args):
        raise _refusal(node, f"has {len(node.args)} operands, but its `gradient` gave {len(parts)} values")
    return [None if part is None else _fitted(to_node(part), x) for x, part in zip(node.args, parts, strict=True)]


def _fitted(part: Node, operand: Node) -> Cotangent:
    return unbroadcast(Cotangent(part), graph.sizes.broadcast_shapes("grad", part.shape, operand.shape), operand)
