"""Cheaper forms of elementwise operations whose operand is a known scalar."""

from taut.graph import Node


def cheaper(node: Node) -> Node:
    """A node with the same meaning, shape and dtype. `node`'s operands already have the dtypes that it computes in."""
    return node
