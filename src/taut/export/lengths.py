"""Named and derived axis lengths as int32 arithmetic on the inputs' shapes, which keeps them dynamic."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from taut.dtypes import INT32
from taut.errors import ExpressionError
from taut.export import portable
from taut.graph import Dim, Node, Size, Slice, apply, constant, index
from taut.graph.sizes import Factor, Sliced


def forwards(part: Slice) -> Slice:
    """The slice with explicit bounds and a positive step. One that ran backwards applies to the reversed axis."""
    start, stop, step = part
    if step is not None and step < 0:
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    bounds = (start or 0, portable.FAR if stop is None else stop, abs(step or 1))
    return Slice(*(max(-portable.FAR, min(bound, portable.FAR)) for bound in bounds))


class Lengths:
    def __init__(self, inputs: Sequence[Node]) -> None:
        self._known: dict[Dim, Node] = {}
        for x in inputs:
            shape = portable.make("bare_shape", (x,), (x.ndim,), INT32)
            for axis, dim in enumerate(x.shape):
                if isinstance(dim, Size):
                    self._known.setdefault(dim, index(shape, axis))

    def of(self, dim: Dim) -> Node:
        if isinstance(dim, int):
            return constant(np.int32(dim))
        if dim not in self._known:
            products = [
                reduce(partial(apply, "multiply"), map(self._factor, factors), self.of(scale))
                for factors, scale in dim.terms
            ]
            self._known[dim] = reduce(partial(apply, "add"), products)
        return self._known[dim]

    def _factor(self, factor: Factor) -> Node:
        if isinstance(factor, Sliced):
            return _sliced_length(self.of(factor.whole), factor.part)
        if not isinstance(factor, str):
            return apply("floor_divide", self.of(factor.dividend), self.of(factor.divisor))
        if Size.of(factor) not in self._known:
            raise ExpressionError(f"error in export: no input has the axis {factor!r}, so its length is unknown")
        return self._known[Size.of(factor)]


def _sliced_length(whole: Node, part: Slice) -> Node:
    def position(bound: int) -> Node:
        return apply("minimum", whole, bound) if bound >= 0 else apply("maximum", apply("add", whole, bound), 0)

    start, stop, step = (bound or 0 for bound in forwards(part))
    span = apply("maximum", apply("subtract", position(stop), position(start)), 0)
    return span if step == 1 else apply("add", apply("floor_divide", apply("subtract", span, 1), step), 1)
