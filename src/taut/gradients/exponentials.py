"""Quotients and logarithms of exponentials: sigmoids, softplus, log-cosh and their kin.

Step by step, the chain rule divides by the square of `1 + exp(u)` and multiplies by `exp(u)` later, which gives 0 or
NaN long before the gradient is out of range. So these rules pass on the gradient by a node's logarithm, `g * node`,
in which the exponential cancels. What they give has the same form, so higher derivatives are as good.
"""

import math
from collections.abc import Container, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from taut import graph
from taut.dtypes import is_float
from taut.gradients.elementwise import Value
from taut.gradients.matching import name_of, number_in, same
from taut.graph import Node
from taut.tensors import wrap

Parts: TypeAlias = Iterator[tuple[Node, Value]]  # nodes further in, with their gradients

_BASES = {"log": 1, "log2": math.log(2), "log10": math.log(10)}
_BY_LOGARITHM = {
    "exp": lambda r, x: r,
    "exp2": lambda r, x: r * math.log(2),
    "expm1": lambda r, x: -r / np.expm1(-x),
    "cosh": lambda r, x: r * np.tanh(x),
    "sinh": lambda r, x: r / np.tanh(x),
}


class _Term(NamedTuple):
    """`scale * growth`, or `scale / growth`."""

    growth: Node
    scale: Node | None = None
    divides: bool = False


class Exponentials:
    def __init__(self, node: Node, kept: Container[Node]) -> None:
        """A rule does not look inside the `kept` nodes, whose own gradients are wanted."""
        self._node, self._kept = node, kept

    def pull_back(self, g: Value) -> Parts | None:
        """The gradients, if the node divides by something that grows exponentially, or takes its logarithm."""
        name, y = name_of(self._node), wrap(self._node)
        first, last = self._node.args[0], self._node.args[-1]
        if name == "log1p" and (term := self._term(first)):
            return self._of_term(term, 1, 1, g)
        if name in _BASES and self._grows(first):
            return self._by_logarithm(first, g / _BASES[name])
        if name in ("reciprocal", "power") and self._grows(first):
            exponent = -1 if name == "reciprocal" else number_in(last)
            return None if exponent is None or exponent >= 0 else self._by_logarithm(first, g * y * exponent)
        return self._of_quotient(g, y, first, last) if name == "divide" and self._grows(last) else None

    def may_vanish_steeply(self) -> bool:
        """Whether the node is `exp(-exp(u))` or the like, whose slope is zero long before the inner one overflows."""
        return name_of(self._node) in ("exp", "exp2", "expm1") and self._holds_growth(self._node.args[0], 3)

    def _holds_growth(self, x: Node, depth: int) -> bool:
        is_linear = depth > 0 and self._name(x) in ("negative", "multiply", "add", "subtract")
        return self._grows(x) or (is_linear and any(self._holds_growth(arg, depth - 1) for arg in x.args))

    def _name(self, x: Node) -> str:
        """An operand may be narrower than the node, as when a float32 meets `np.exp(1)`."""
        return name_of(x) if x not in self._kept and is_float(x.dtype) else ""

    def _is_exponential(self, x: Node) -> bool:
        if self._name(x) == "power":
            return (number_in(x.args[0]) or 0) > 0
        return self._name(x) in ("exp", "exp2")

    def _term(self, x: Node) -> _Term | None:
        if self._name(x) == "multiply":
            pairs = (x.args, x.args[::-1])
            return next((_Term(growth, scale) for growth, scale in pairs if self._is_exponential(growth)), None)
        if self._name(x) == "divide" and self._is_exponential(x.args[1]):
            return _Term(x.args[1], x.args[0], divides=True)
        return _Term(x) if self._is_exponential(x) else None

    def _grows(self, x: Node) -> bool:
        x = x.args[0] if self._name(x) == "square" else x
        if self._name(x) in ("add", "subtract"):
            return any(map(self._term, x.args))
        return self._name(x) in _BY_LOGARITHM or self._is_exponential(x)

    def _by_logarithm(self, x: Node, r: Value) -> Parts:
        """`r` is the gradient by the logarithm of `x`."""
        name = name_of(x)
        if name == "square":
            yield from self._by_logarithm(x.args[0], r * 2)
        elif name == "power":
            yield x.args[1], r * math.log(number_in(x.args[0]))
        elif name in _BY_LOGARITHM:
            yield x.args[0], _BY_LOGARITHM[name](r, wrap(graph.astype(x.args[0], x.dtype)))
        else:
            signs = (1, 1 if name == "add" else -1)
            for k, operand in enumerate(x.args):
                if term := self._term(operand):
                    other = wrap(graph.astype(x.args[1 - k], x.dtype))
                    yield from self._of_term(term, signs[1], other, r)
                else:
                    yield operand, signs[k] * r / wrap(x)

    def _of_term(self, term: _Term, sign: int, other: Value, r: Value) -> Parts:
        """`r` is the gradient by the logarithm of `term + sign * other`, or of its negative."""
        growth, scale = wrap(term.growth), 1 if term.scale is None else wrap(term.scale)
        rest = other * growth if term.divides else other / growth
        by_scale = r / (scale + rest if sign > 0 else scale - rest)
        if term.scale is not None:
            yield term.scale, by_scale
        yield from self._by_logarithm(term.growth, -by_scale * scale if term.divides else by_scale * scale)

    def _of_quotient(self, g: Value, y: Value, above: Node, below: Node) -> Parts:
        if name_of(below) == "add" and self._is_exponential(above):
            for growth, other in (below.args, below.args[::-1]):
                if self._is_exponential(growth) and same(above, growth):  # whose two gradients would cancel
                    yield from self._by_logarithm(above, g * y * (wrap(other) / wrap(below)))
                    yield other, -g * y / wrap(below)
                    return
        yield above, g / wrap(below)
        yield from self._by_logarithm(below, -g * y)
