"""Python's operators and NumPy's ufuncs on nodes, so that a numerical method reads as its formula."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, TypeAlias

import numpy as np

from taut.dtypes import DType
from taut.graph.elementwise import WHERE, apply
from taut.graph.leaves import constant
from taut.graph.node import Node, Operation
from taut.graph.sizes import Shape, broadcast_shapes

Real: TypeAlias = Any  # a Wrapped, or a Python number that takes the dtype of the other operands


class Wrapped(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, node: Node) -> None:
        self.node = node
        self.dtype = node.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Real) -> Real:
        return Wrapped(apply(ufunc, *nodes_of(*operands)))


def nodes_of(*operands: Real) -> list[Node]:
    dtype = next(x.dtype for x in operands if type(x) is Wrapped)
    return [x.node if type(x) is Wrapped else constant(dtype.type(x)) for x in operands]


def on_nodes(formula: Callable[..., Real]) -> Callable[..., Node]:
    """Turn a formula into a function that takes nodes and gives one."""

    @wraps(formula)
    def call(*operands: Node) -> Node:
        return nodes_of(formula(*map(Wrapped, operands)))[0]

    return call


def like(x: Real, number: float) -> Real:
    return Wrapped(nodes_of(x, number)[1])


def where(condition: Real, a: Real, b: Real) -> Real:
    """Choose between two values, at least one of them wrapped. A kernel skips a costly choice that no lane takes."""
    return Wrapped(WHERE(condition.node, *nodes_of(a, b)))


def _infer_multiply_add(*operands: Node) -> tuple[Shape, DType]:
    return broadcast_shapes("multiply_add", *[x.shape for x in operands]), operands[0].dtype


# A kernel rounds this once if the processor can. Everything else reads it as a product and a sum.
MULTIPLY_ADD = Operation(
    "multiply_add", _infer_multiply_add, lambda a, b, c: a * b + c, on_nodes(lambda a, b, c: a * b + c), True
)


def multiply_add(a: Real, b: Real, c: Real) -> Real:
    return Wrapped(MULTIPLY_ADD(*nodes_of(a, b, c)))


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Evaluate a polynomial whose lowest term comes first."""
    return reduce(lambda total, term: multiply_add(total, x, term), reversed(coefficients))


def split_significand(x: Real) -> tuple[Real, Real]:
    """Veltkamp's split: two numbers that add up to a moderate `x`, and are short enough to multiply exactly."""
    spread = x * (2.0 ** (np.finfo(x.dtype).nmant // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high
