"""Evaluation through NumPy alone: the tests' oracle, and what TAUT_DISABLE=1 runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.graph.node import Node
from taut.graph.walk import interpret


def evaluate_node(node: Node, operands: Sequence[Any]) -> Any:
    return node.op.reference(*operands, **node.attrs)


def evaluate(roots: Sequence[Node], feeds: Mapping[Node, Any] = {}) -> list[Array]:
    """The roots' values. They may be views of what was fed, and a weak input is fed a Python scalar."""
    with np.errstate(all="ignore"):
        return [np.asarray(value) for value in interpret(roots, evaluate_node, feeds)]
