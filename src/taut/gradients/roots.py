"""Roots of sums of squares, such as norms and standard deviations, which have a corner at zero and not a pole."""

from collections.abc import Container

from taut import graph
from taut.gradients.definitions import definition
from taut.gradients.matching import name_of, number_in, same
from taut.graph import Node

_MOST_TERMS = 256  # so that the walk stays linear on a deep graph
# Each keeps a sum of squares one, if its other operands do not vary.
_KEEP_SQUARES = {"sum", "mean", "max", "cumsum", "astype", "where", "maximum", "clip", "multiply"}
_KEEP_SQUARES |= {"index", "take", "reshape", "transpose", "broadcast_to", "lay_out"}


def has_corner(node: Node, varying: Container[Node]) -> bool:
    """Whether a node is a root whose operand vanishes so quickly that the slope stays finite beside zero."""
    exponent = {"sqrt": 0.5, "cbrt": 1 / 3}.get(name_of(node))
    if name_of(node) == "power":
        exponent = number_in(node.args[1])
    if exponent is None or not 0 < exponent < 1:
        return False
    pending = [node.args[0]]
    for _ in range(_MOST_TERMS):
        if not pending:
            return True
        x = pending.pop()
        operands = [operand for operand in x.args if operand in varying]
        if degree := _degree(x):
            if degree * exponent < 0.999:  # the reciprocal of the degree is rounded
                return False
        elif _keeps_squares(x, operands):
            pending += operands
        else:
            return False
    return False


def _keeps_squares(x: Node, varying: list[Node]) -> bool:
    if name_of(x) == "divide":
        return varying == [x.args[0]]
    return len(varying) == 2 if name_of(x) == "add" else len(varying) == 1 and name_of(x) in _KEEP_SQUARES


def _degree(x: Node) -> float:
    """The power to which something is raised in a value that is never negative, or else 0."""
    name = name_of(x)
    if name == "power":
        exponent = number_in(x.args[1]) or 0
        return exponent if exponent % 2 == 0 or name_of(x.args[0]) in ("absolute", "fabs") else 0
    if name == "einsum" and len(set(x.attrs["subscripts"].partition("->")[0].split(","))) > 1:
        return 0
    multiplies = name in ("multiply", "einsum") or (name == "matmul" and not x.ndim)
    return 2 if name in ("square", "var", "nanvar") or (multiplies and len(x.args) == 2 and same(*x.args)) else 0


def without_root(node: Node, kept: Container[Node]) -> tuple[Node, Node] | None:
    """For the square of a root: that root, and the same value without either step, which is smooth at zero."""
    name, root = name_of(node), node.args[0]
    squares = name == "square" or (name == "power" and number_in(node.args[1]) == 2)
    if not (squares or (name == "multiply" and node.args[1] is root)) or root in kept or root.dtype != node.dtype:
        return None
    if name_of(root) == "hypot":
        return root, graph.apply("add", *(graph.apply("square", graph.astype(x, root.dtype)) for x in root.args))
    defined = definition(root) if name_of(root) in ("norm", "std", "nanstd") else root
    return (root, defined.args[0]) if defined is not None and name_of(defined) == "sqrt" else None
