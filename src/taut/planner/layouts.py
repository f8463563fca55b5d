"""The strides that NumPy would give each node. They choose the layout of buffers and the way to reduce."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from taut.graph import Node
from taut.graph.movement import CONCATENATE, LAY_OUT, RESHAPE, UPDATE, VIEWS
from taut.graph.sizes import dense_strides
from taut.planner.indices import NotAffine, combine, identity, operand_index, unflatten
from taut.planner.simplify import PUT, is_library_call

Strides: TypeAlias = tuple[int, ...]


def view_strides(view: Node, strides: Strides) -> tuple[int, Strides] | None:
    """The offset and strides of a view of memory with these strides, or None for a reshape that needs a copy."""
    index, lengths = identity(view.dims), dict(enumerate(view.dims))
    if view.op is RESHAPE:
        runs: list[tuple[int, int]] = []
        for length, stride in zip(view.args[0].dims, strides, strict=True):
            if runs and runs[-1][1] == length * stride:
                runs[-1] = runs[-1][0] * length, stride
            elif length != 1:
                runs.append((length, stride))
        try:
            inner = unflatten(combine(index, dense_strides(view.dims)), [length for length, _ in runs], lengths)
        except NotAffine:
            return None
        address = combine(inner, [stride for _, stride in runs])
    else:
        address = combine(operand_index(view, index, lengths), strides)
    scales = dict(address.scales)
    return address.constant, tuple([scales.get(axis, 0) for axis in range(view.ndim)])


def memory_order(rank: int, operands: Iterable[tuple[Sequence[int], Strides]]) -> list[int]:
    """Axes from outermost to innermost, given operands' shapes and strides. Where they disagree, row-major wins."""
    votes = [
        [0] * (rank - len(shape)) + [abs(stride) * (length > 1) for length, stride in zip(shape, strides, strict=True)]
        for shape, strides in operands
        if len(shape) > 1
    ]
    order = list(range(rank))
    for axis in reversed(range(rank - 1)) if votes else ():
        position = axis
        for later in range(axis + 1, rank):
            other = order[later]
            opinions = [vote[axis] < vote[other] for vote in votes if vote[axis] and vote[other]]
            if not all(opinions):
                break
            if opinions:
                position = later
        order.insert(position, order.pop(axis))
    return order


def natural_strides(order: Sequence[Node], inputs: Mapping[Node, Strides]) -> dict[Node, Strides]:
    strides = dict(inputs)
    for node in order:
        if node in strides:
            continue
        if (
            not node.shape
            or node.op is PUT
            or (is_library_call(node) and node.op is not LAY_OUT and not node.op.elementwise)
        ):
            strides[node] = dense_strides(node.dims)
        elif node.op in VIEWS:
            viewed = view_strides(node, strides[node.args[0]])
            strides[node] = viewed[1] if viewed else dense_strides(node.dims)
        elif node.op is LAY_OUT or node.ndim == 1:
            strides[node] = dense_strides(node.dims, node.attrs.get("order"))
        else:
            follows = node.op.elementwise or node.op is CONCATENATE or "axes" in node.attrs or "axis" in node.attrs
            sources = node.args if follows else node.args[:1] if node.op is UPDATE else ()
            strides[node] = dense_strides(node.dims, memory_order(node.ndim, [(a.dims, strides[a]) for a in sources]))
    return strides


def innermost_axis(shape: Sequence[int], strides: Strides, longer_than: int = 1) -> int | None:
    candidates = [axis for axis in reversed(range(len(shape))) if shape[axis] > longer_than and strides[axis]]
    return min(candidates, key=lambda axis: abs(strides[axis]), default=None)
