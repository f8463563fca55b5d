"""Regions of an array, and the rules for which regions of its operands an operation reads.

Each rule is some operations' `needs`. Out-of-core evaluation asks it about a block, and `finite=True` about an element.
"""

from collections.abc import Callable, Iterable, Sequence

from taut.graph.node import Node, Region, along_axis

FIRST = range(1)


def whole(shape: Iterable[int]) -> Region:
    return tuple(map(range, shape))


def broadcast_from(shape: Sequence[int], region: Region) -> Region:
    """What broadcasting reads, for this region of its result, from an operand of this shape."""
    own = region[len(region) - len(shape) :]
    return tuple([FIRST if length == 1 else positions for length, positions in zip(shape, own, strict=True)])


def spanning(node: Node, region: Region, shape: Sequence[int]) -> Region:
    """The region of an array of this shape that also takes in the whole of each axis that the node spans."""
    axes = node.op.spans(node) if node.op.spans else ()
    return tuple(range(length) if axis in axes else region[axis] for axis, length in enumerate(shape))


def needed(node: Node, region: Region) -> list[Region] | None:
    """The region of each operand that this region of the node is computed from, or None if that is not known."""
    if node.op.elementwise:
        return [broadcast_from(arg.dims, region) for arg in node.args]
    if node.op.needs:
        return node.op.needs(node, region)
    return [spanning(node, region, node.args[0].dims)] if node.op.spans else None


def reduced_axes(node: Node, region: Region) -> list[Region]:
    """A reduction needs its axes whole. The levels of a quantile, its second operand, make the result's first axis."""
    (x, *levels), axes, keepdims = node.args, node.attrs["axes"], node.attrs["keepdims"]
    first = sum(level.ndim for level in levels)
    kept = iter(positions for axis, positions in enumerate(region[first:]) if not (keepdims and axis in axes))
    own = tuple(range(length) if axis in axes else next(kept) for axis, length in enumerate(x.dims))
    return [own, *(region[:first] for _ in levels)]


def earlier_on_axis(node: Node, region: Region) -> list[Region]:
    """A running total needs its axis from the start."""
    (axis,) = along_axis(node)
    return [(*region[:axis], range(region[axis].stop), *region[axis + 1 :])]


def rows_and_columns(node: Node, region: Region) -> list[Region]:
    """A matrix product needs whole rows of its left operand, and whole columns of its right."""
    left, right = node.args
    split = node.ndim - (left.ndim > 1) - (right.ndim > 1)
    batch, rows, columns = region[:split], region[split : split + (left.ndim > 1)], region[split + (left.ndim > 1) :]
    inner = range(left.dims[-1])
    return [
        (*broadcast_from(left.dims[:-2], batch), *rows, inner),
        (*broadcast_from(right.dims[:-2], batch), inner, *columns),
    ]


def looked_up(position: int) -> Callable[[Node, Region], list[Region]]:
    """Make the rule for an operation that looks up each element of one operand in the others, which are tables."""
    return lambda node, region: [region if k == position else whole(arg.dims) for k, arg in enumerate(node.args)]
