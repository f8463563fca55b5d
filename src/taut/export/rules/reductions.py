"""Reductions and running totals in the dtype that NumPy accumulates in, with NaN as the extreme of any values."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from taut.dtypes import BOOL, FLOAT32, INT64, is_float
from taut.export import portable
from taut.export.portable import counted, gathered, reshaped, stretched
from taut.export.rules.values import NodeRule
from taut.functions.operands import along, spread
from taut.graph import Node, apply, astype, concatenate, constant, index, reduce, where


def _bare(name: str, x: Node, node: Node) -> Node:
    """The runtime's reduction of `x` over the axes that `node` reduces."""
    axes, keepdims = node.attrs["axes"], node.attrs["keepdims"]
    return portable.make(f"bare_{name}", (x,), node.shape, x.dtype, axes=axes, keepdims=keepdims) if axes else x


def _total(node: Node) -> Node:
    return _bare(node.op.name, astype(node.args[0], node.dtype), node)


def _all(x: Node, node: Node) -> Node:
    return apply("logical_not", _bare("any", apply("logical_not", x), node))


def _any_by_counting(node: Node) -> Node:
    return apply("greater", _bare("sum", astype(node.args[0], FLOAT32), node), 0)


def ordered_as_signed(x: Node) -> Node:
    return apply("add", astype(x, INT64), -(2**63)) if x.dtype == np.uint64 else x


def _extreme(node: Node) -> Node:
    (x,), name = node.args, node.op.name
    found = _bare(name, ordered_as_signed(x), node)
    if x.dtype == np.uint64:
        return astype(apply("add", found, -(2**63)), x.dtype)
    if not is_float(x.dtype):
        return found
    # A runtime may start from the last finite number, and never reach the infinity beyond it.
    start = -np.inf if name == "max" else np.inf
    found = where(_all(apply("equal", x, start), node), start, found)
    return where(_bare("any", apply("isnan", x), node), np.nan, found)


def _first(name: str, x: Node, axis: int) -> Node:
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return portable.make(f"bare_{name}", (x,), shape, INT64, axis=axis)


def _position_of_extreme(node: Node) -> Node:
    (x,), (axis,) = node.args, node.attrs["axes"]
    found = _first(node.op.name, ordered_as_signed(x), axis)
    if is_float(x.dtype):
        missing = apply("isnan", x)
        found = where(reduce("any", missing, axis), _first("argmax", missing, axis), found)
    return reshaped(found, node.shape)


def _position_by_comparing(extreme: str, node: Node) -> Node | None:
    (x,), axis = node.args, node.attrs["axis"]
    if x.dtype != INT64:
        return None
    return _first("argmax", apply("equal", x, reduce(extreme, x, axis, keepdims=True)), axis)


def _scan(node: Node) -> Node:
    x = astype(node.args[0], node.dtype)
    return portable.make(f"bare_{node.op.name}", (x,), node.shape, node.dtype, axis=node.attrs["axis"])


def _total_by_scanning(scan: str, identity: int, node: Node) -> Node | None:
    (x,) = node.args
    if x.dtype.kind != "i":
        return None
    for axis in node.attrs["axes"]:
        start = stretched(constant(x.dtype.type(identity)), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        totals = concatenate([start, x], axis)  # so that an empty axis has a total too
        totals = portable.make(scan, (totals,), totals.shape, x.dtype, axis=axis)
        x = reshaped(index(totals, along(axis, -1)), start.shape)
    return reshaped(x, node.shape)


def _doubling(x: Node, axis: int) -> Iterator[Callable[[Node, int], Node]]:
    """Functions that move values along the axis by 1, 2, 4 and so on, and fill the first places with a number."""
    length = x.shape[axis]
    places = counted(length)

    def moved(step: int, values: Node, fill: int) -> Node:
        earlier = gathered(values, apply("maximum", apply("subtract", places, step), 0), axis)
        return where(spread(apply("less", places, step), axis, x.ndim), fill, earlier)

    steps = (max(length - 1, 0) if isinstance(length, int) else portable.FAR).bit_length()
    return (partial(moved, 2**k) for k in range(steps))


def _cumprod_by_doubling(node: Node) -> Node:
    (x,) = node.args
    for moved in _doubling(x, node.attrs["axis"]):
        x = apply("multiply", x, moved(x, 1))
    return x


def _recurrence(node: Node) -> Node:
    a, h = node.args
    for moved in _doubling(h, node.attrs["axis"]):
        started = apply("not_equal", moved(stretched(constant(np.int32(1)), h.shape), 0), 0)
        h = where(started, apply("add", h, apply("multiply", a, moved(h, 0))), h)
        a = apply("multiply", a, moved(a, 1))
    return h


RULES: dict[str, NodeRule] = {
    **dict.fromkeys(("sum", "prod"), _total),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("argmax", "argmin"), _position_of_extreme),
    **dict.fromkeys(("cumsum", "cumprod"), _scan),
    "any": lambda node: _bare("any", astype(node.args[0], BOOL), node),
    "all": lambda node: _all(node.args[0], node),
    "bare_sum": partial(_total_by_scanning, "bare_cumsum", 0),
    "bare_prod": partial(_total_by_scanning, "bare_cumprod", 1),
    "bare_any": _any_by_counting,
    "bare_argmax": partial(_position_by_comparing, "max"),
    "bare_argmin": partial(_position_by_comparing, "min"),
    "recurrence": _recurrence,
    "bare_cumprod": _cumprod_by_doubling,
}
