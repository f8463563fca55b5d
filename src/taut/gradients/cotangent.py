"""The gradient with respect to one node, as it travels from the result towards the inputs."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from taut import graph
from taut.graph import Node, Shape, apply
from taut.graph.sizes import may_stretch, volume


class Cotangent(NamedTuple):
    """`value` and `mask` broadcast to the node's shape. They are not stretched to it until they have to be.

    Where `mask` is false, a `where` or the like discarded the node, and the gradient is zero whatever `value` holds.
    Multiplying by a zero instead would let a NaN through from the discarded side, so the mask travels along.
    """

    value: Node
    mask: Node | None = None
    zeroed: bool = False  # whether `value` is zero already where the mask is false

    @property
    def settled(self) -> Node:
        return self.value if self.mask is None or self.zeroed else graph.where(self.mask, self.value, 0)

    def only(self, mask: Node) -> "Cotangent":
        return Cotangent(self.value, mask if self.mask is None else apply("logical_and", self.mask, mask))

    def in_dtype_of(self, operand: Node) -> "Cotangent":
        return self._replace(value=graph.astype(self.value, operand.dtype))

    def through(self, linear: Callable[[Node], Node]) -> "Cotangent":
        """After a map that moves and adds up values, such as the transpose of a view."""
        value = linear(self.settled)
        if self.mask is None:
            return Cotangent(value)
        return Cotangent(value, apply("greater", linear(graph.astype(self.mask, "float32")), 0), zeroed=True)


def total(parts: Sequence[Cotangent]) -> Cotangent:
    add, first = partial(apply, "add"), parts[0]
    if all(part.mask is first.mask for part in parts):
        return Cotangent(reduce(add, [part.value for part in parts]), first.mask, all(part.zeroed for part in parts))
    masks = [part.mask for part in parts if part.mask is not None]
    # The two sides of one `where` cover everything.
    everywhere = len(masks) < len(parts) or not {x.args[0] for x in masks if x.op.name == "invert"}.isdisjoint(masks)
    mask = None if everywhere else reduce(partial(apply, "logical_or"), masks)
    return Cotangent(reduce(add, [part.settled for part in parts]), mask, zeroed=True)


def unbroadcast(gradient: Cotangent, shape: Shape, operand: Node) -> Cotangent:
    """The gradient of an operand, given that of its copy stretched to `shape`."""
    added = len(shape) - operand.ndim
    axes = [k for k, dim in enumerate(shape) if k < added or (operand.shape[k - added] == 1 and dim != 1)]
    if axes:
        gradient = gradient.through(partial(_summed, shape=shape, axes=axes, rank=operand.ndim))
    left = tuple(1 if have == 1 else need for have, need in zip(operand.shape, shape[added:], strict=True))
    if any(map(may_stretch, operand.shape, left)):
        return gradient.through(partial(_folded, shape=left, target=operand.shape))
    return gradient


def _folded(x: Node, shape: Shape, target: Shape) -> Node:
    """The sum along each named axis that turns out to be stretched. It is cut into pieces of the target's length."""
    x = graph.broadcast_to(x, shape)
    for axis, (have, need) in enumerate(zip(target, shape, strict=True)):
        if may_stretch(have, need):
            x = graph.reshape(x, (*x.shape[:axis], need // have, have, *x.shape[axis + 1 :]))
            x = graph.reduce("sum", x, [axis])
    return x


def _summed(x: Node, shape: Shape, axes: list[int], rank: int) -> Node:
    """The sum over `axes` of `x` stretched to `shape`, with at most `rank` axes left."""
    missing = len(shape) - x.ndim
    present = [k for k in axes if k >= missing and x.shape[k - missing] != 1]
    if present:
        leading_only = present == list(range(missing, len(shape) - rank))
        x = graph.reduce("sum", x, [k - missing for k in present], keepdims=not leading_only)
    if x.ndim > rank:
        x = graph.reshape(x, x.shape[x.ndim - rank :])
    copies = volume(shape[k] for k in axes if k not in present)
    return x if copies == 1 else apply("multiply", x, graph.size_node(copies))
