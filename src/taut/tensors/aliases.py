"""Expressions that NumPy would make views: a write to `x[0]` or `x.T` reaches `x`, and a write to `x` shows in them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from taut.dtypes import Array
from taut.graph import Node, reference
from taut.graph.movement import RESHAPE, VIEWS, written_through

if TYPE_CHECKING:
    from taut.tensors.arithmetic import Arithmetic


class Alias(NamedTuple):
    base: Arithmetic  # never itself an alias
    seen: Node  # the base's node, on which the alias's is built
    layout: Array | None  # has the strides that NumPy's view would have, and is never read; None with named axes


def _steps(node: Node, base: Node) -> list[Node] | None:
    """The views between two nodes, outermost first. None if there is more than views between them."""
    steps = []
    while node is not base:
        if node.op not in VIEWS:
            return None
        steps.append(node)
        node = node.args[0]
    return steps


def _row_major(node: Node) -> Array | None:
    if not all(isinstance(dim, int) for dim in node.shape):
        return None
    strides = [math.prod(node.dims[axis + 1 :]) for axis in range(node.ndim)]
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), node.dims, strides, writeable=False)


def alias_of(parent: Arithmetic, node: Node) -> Alias | None:
    """How the result of a view function shares its operand's values. None where NumPy would have copied them."""
    operand = parent._operand()
    steps = _steps(node, operand)
    if steps is None:
        return None
    base, seen, layout = parent._alias or Alias(parent, operand, _row_major(operand))
    try:
        for step in reversed(steps):
            layout = _viewed(step, layout)
    except ValueError:
        return None
    return Alias(base, seen, layout)


def _viewed(step: Node, layout: Array | None) -> Array | None:
    if layout is None or not all(isinstance(dim, int) for dim in step.shape):
        return None
    return np.reshape(layout, step.dims, copy=False) if step.op is RESHAPE else reference.evaluate_node(step, [layout])


def written_back(alias: Alias, node: Node, value: Node) -> Node:
    """What the base holds once the alias, whose node this is, holds `value`."""
    return written_through(_steps(node, alias.seen) or (), value)
