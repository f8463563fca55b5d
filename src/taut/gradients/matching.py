"""Questions about what a user wrote, for rules that span several operations."""

from typing import Any

from taut.graph import Node
from taut.graph.leaves import CONSTANT, DATA, INPUT
from taut.graph.walk import attribute_key
from taut.tensors import UserOperation, is_placeholder

_MOST_COMPARED = 256  # pairs of nodes, so that a rule stays linear on a deep graph


def name_of(node: Node) -> str:
    """The operation's name. A user's Op has none here, whatever it calls itself."""
    return "" if isinstance(node.op, UserOperation) else node.op.name


def rule_name(node: Node) -> str:
    """The operation's name, which for `ufunc.at` and `ufunc.reduce` is as NumPy spells it."""
    if (method := {"ufunc_at": "at", "reduce": "reduce"}.get(name_of(node))) is None:
        return node.op.name
    return f"{getattr(node.attrs['ufunc'], '__name__', node.attrs['ufunc'])}.{method}"


def number_in(node: Node) -> Any:
    """The value of a constant scalar, or None."""
    if name_of(node) == "astype" and node.args[0].op is CONSTANT and node.dtype.kind == "f":
        return node.dtype.type(node.args[0].attrs["value"])
    return node.attrs["value"] if node.op is CONSTANT else None


def same(a: Node, b: Node) -> bool:
    """Whether two nodes are one formula, as `np.exp(x)` written twice is."""
    pending = [(a, b)]
    seen: set[tuple[Node, Node]] = set()
    while pending:
        pair = x, y = pending.pop()
        if x is y or pair in seen:
            continue
        if x.op is not y.op or (x.shape, x.dtype, len(x.args)) != (y.shape, y.dtype, len(y.args)):
            return False
        if len(seen) > _MOST_COMPARED or not _same_attributes(x, y):
            return False
        seen.add(pair)
        pending += zip(x.args, y.args, strict=True)
    return True


def _same_attributes(x: Node, y: Node) -> bool:
    if x.op is INPUT:
        return is_placeholder(x) and is_placeholder(y) and x.attrs["name"] == y.attrs["name"]
    return x.op is not DATA and attribute_key(x) == attribute_key(y)
