"""The rules for operations that need some axes whole, such as reductions and sorts, and can be cut along the others."""

from collections.abc import Container
from functools import partial

from taut.graph import Node, Operation, rebuild
from taut.outofcore.regions import Region, broadcast_from, whole
from taut.outofcore.rules import MOVES, Derivation, Rule, elementwise

# For each, the operand that has one value for each of the result's. The others are tables.
_LOOK_UPS = {"interp": 0, "isin": 0, "digitize": 0, "total_weight": 0, "searchsorted": 1}


def _spanning(region: Region, shape: tuple[int, ...], axes: Container[int]) -> Region:
    return tuple(range(shape[axis]) if axis in axes else positions for axis, positions in enumerate(region))


def _step(node: Node, computed: Region, needed: Region, operand: int = 0) -> Derivation:
    """One operand is cut, and the others are needed whole."""
    needs = [(arg, needed if number == operand else whole(arg.dims)) for number, arg in enumerate(node.args)]
    return Derivation(computed, needs, partial(rebuild, node))


def _everything(node: Node, _: Region) -> Derivation:
    return _step(node, whole(node.dims), (), operand=-1)


def _look_up(node: Node, region: Region) -> Derivation:
    return _step(node, region, region, _LOOK_UPS[node.op.name])


def _along_axes(node: Node, region: Region) -> Derivation:
    assert node.op.spans is not None
    x, axes = node.args[0], node.op.spans(node)
    return _step(node, _spanning(region, node.dims, axes), _spanning(region + whole(x.dims[node.ndim :]), x.dims, axes))


def _reduction(node: Node, region: Region) -> Derivation:
    x, axes, keepdims = node.args[0], node.attrs["axes"], node.attrs["keepdims"]
    levels = node.ndim - x.ndim + (0 if keepdims else len(axes))  # several quantiles are a first axis
    kept = iter(positions for axis, positions in enumerate(region[levels:]) if not (keepdims and axis in axes))
    needed = tuple(range(length) if axis in axes else next(kept) for axis, length in enumerate(x.dims))
    return _step(node, _spanning(region, node.dims, range(levels)), needed)


def _product(node: Node, region: Region) -> Derivation:
    left, right = node.args
    split = node.ndim - (left.ndim > 1) - (right.ndim > 1)
    batch, rows, columns = region[:split], region[split : split + (left.ndim > 1)], region[split + (left.ndim > 1) :]
    inner = range(left.dims[-1])
    needs = [
        (left, (*broadcast_from(left.dims[:-2], batch), *rows, inner)),
        (right, (*broadcast_from(right.dims[:-2], batch), inner, *columns)),
    ]
    return Derivation(region, needs, partial(rebuild, node))


_BY_NAME: dict[str, Rule] = {**dict.fromkeys(_LOOK_UPS, _look_up), "matmul": _product}


def is_local(node: Node) -> bool:
    """Whether a block of this node needs about as many values as it has."""
    return node.op.elementwise or node.op in MOVES or not node.args or node.weak


def rule_for(node: Node) -> Rule:
    if node.op.elementwise:
        return elementwise
    if type(node.op) is not Operation:  # a user's, whose name says nothing
        return _everything
    if node.op.spans:
        return _along_axes
    if {"axes", "keepdims"} <= node.attrs.keys():
        return _reduction
    return MOVES.get(node.op) or _BY_NAME.get(node.op.name, _everything)
