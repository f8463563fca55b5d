"""What a node comes to where its operands settle it. Rules leave many such nodes: guards, and views of views."""

import numpy as np

from taut.dtypes import BOOL
from taut.export.bounds import FALSE, TRUE, Bounds, Ranges
from taut.export.portable import reshaped, stretched
from taut.export.target import Target
from taut.graph import Node, constant, transpose, where
from taut.graph.elementwise import WHERE
from taut.graph.leaves import DATA
from taut.graph.movement import TRANSPOSE

_NEUTRAL = {"logical_and": TRUE, "logical_or": FALSE}
_GATHERS = ("gather", "bare_gather")
_RESHAPES = ("bare_reshape", "bare_expand")


def shortened(node: Node, bounds: Bounds, ranges: Ranges) -> Node | None:
    """A simpler node with the values of this one, whose operands are lowered."""
    name = node.op.name
    if 0 in node.shape and name != "bare_broadcast":  # many kernels refuse an empty operand
        return stretched(constant(node.dtype.type(0)), node.shape)
    if node.dtype == BOOL and bounds in (TRUE, FALSE) and name != "bare_broadcast":
        return stretched(constant(bounds == TRUE), node.shape)
    if node.op is WHERE and ranges[node.args[0]] in (TRUE, FALSE):
        return stretched(node.args[1 if ranges[node.args[0]] == TRUE else 2], node.shape)
    if node.op is WHERE and node.args[0].op.name == "logical_not":
        return where(node.args[0].args[0], node.args[2], node.args[1])
    if name == "logical_not" and node.args[0].op is node.op:
        return node.args[0].args[0]
    if name == "bare_reshape" and node.args[0].op.name in _RESHAPES:
        return reshaped(node.args[0].args[0], node.shape)
    if name in _GATHERS and node.args[1].op is DATA:
        return _gathered(node)
    if node.op is TRANSPOSE:
        return _transposed(node.args[0], node.attrs["axes"])
    if node.op.elementwise and len(node.args) == 2:
        for k, x in enumerate(node.args):
            if _changes_nothing(node, 1 - k, ranges) and (x.shape == node.shape or name in _NEUTRAL):
                return stretched(x, node.shape)
    return None


def unstretched(x: Node) -> Node:
    """A lowered node before it was broadcast, if it repeats only along axes that it lacks or has once."""
    if x.op.name != "bare_broadcast":
        return x
    pairs = zip(x.args[0].shape[::-1], x.shape[::-1], strict=False)
    return x.args[0] if all(own in (1, whole) for own, whole in pairs) else x


def stretched_later(node: Node, target: Target) -> Node | None:
    """Elementwise work on operands that were broadcast, as those of `meshgrid` are, is done once for each value."""
    args = tuple(map(unstretched, node.args))
    if not node.op.elementwise or args == node.args:
        return None
    shape = tuple(
        length if any(x.ndim >= -axis and x.shape[axis] != 1 for x in args) else 1
        for axis, length in enumerate(node.shape, -node.ndim)
    )
    smaller = Node(node.op, args, node.attrs, shape[node.ndim - max(x.ndim for x in args) :], node.dtype, node.origin)
    return stretched(smaller, node.shape) if target.broadcasts(smaller) else None


def _gathered(node: Node) -> Node | None:
    """Constant indices may leave everything in its place, alone or after others, as two reversals do."""
    x, places = node.args[0], node.args[1].attrs["array"]
    counted = np.arange(places.size)
    if x.op.name in _GATHERS and x.attrs == node.attrs and x.args[1].op is DATA and x.shape == node.shape:
        x, places = x.args[0], x.args[1].attrs["array"][places] if np.array_equal(np.sort(places), counted) else None
    return x if x.shape == node.shape and np.array_equal(places, counted) else None


def _transposed(x: Node, axes: tuple[int, ...]) -> Node | None:
    if x.op is TRANSPOSE:
        return transpose(x.args[0], [x.attrs["axes"][axis] for axis in axes])
    long = [axis for axis in axes if x.shape[axis] != 1]
    return reshaped(x, tuple(x.shape[axis] for axis in axes)) if long == sorted(long) else None


def _changes_nothing(node: Node, position: int, ranges: Ranges) -> bool:
    name, operand = node.op.name, node.args[position]
    own, other = ranges[operand], ranges[node.args[1 - position]]
    if name in _NEUTRAL:
        return own == _NEUTRAL[name]
    if name in ("maximum", "minimum") and not own.nan:
        return bool(own.high < other.low if name == "maximum" else own.low > other.high)
    if operand.op is not DATA or (position == 0 and name in ("subtract", "divide")):
        return False
    array = operand.attrs["array"]
    if name in ("add", "subtract"):  # -0.0 + 0.0 is 0.0
        keeps_sign = array.dtype.kind in "iu" or (np.signbit(array) == (name == "add")).all()
        return bool((array == 0).all() and keeps_sign)
    return name in ("multiply", "divide") and bool((array == 1).all())
