"""Medians, quantiles and interpolation, as arithmetic on the two neighbours that a sort or a search finds."""

from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, INT32, DType, is_float
from taut.functions.operands import length_of
from taut.functions.views import moveaxis
from taut.graph import Node
from taut.graph.sizes import volume
from taut.tensors import to_node, wrap


def _as(x: Node, dtype: DType) -> Any:
    return wrap(graph.astype(x, dtype))


def _ranked(node: Node) -> Any:
    """The operand in the result's dtype, with the reduced axes as one first axis, along which it is sorted."""
    x, axes = node.args[0], node.attrs["axes"]
    x = moveaxis(graph.astype(x, node.dtype), axes, range(len(axes)))
    return np.sort(wrap(graph.reshape(x, (volume(x.shape[: len(axes)]), *x.shape[len(axes) :]))), axis=0)


def _unless_missing(node: Node, ranked: Any, statistic: Any) -> Node:
    """NaN is sorted last, and makes the statistic NaN."""
    return graph.reshape(to_node(np.where(np.isnan(ranked[-1]), np.nan, statistic)), node.shape)


def median(node: Node) -> Node | None:
    if not is_float(node.dtype):
        return None
    ranked = _ranked(node)
    count = wrap(length_of(ranked.shape[0]))
    return _unless_missing(node, ranked, ranked[(count - 1) // 2] / 2 + ranked[count // 2] / 2)


def quantile(whole: int, node: Node) -> Node | None:
    """`whole` is the level of the largest value."""
    if node.attrs["method"] != "linear" or not is_float(node.dtype):
        return None
    ranked, working = _ranked(node), np.promote_types(node.dtype, FLOAT32)
    last, level = wrap(length_of(ranked.shape[0] - 1)), _as(node.args[1], working)
    position = last.astype(working) * level / whole
    below = np.where((level >= 0) & (level <= whole), position.astype(INT32), last + 1)  # a bad level fails to gather
    low, high = ranked[below], ranked[np.minimum(below + 1, last)]
    weight = (position - np.floor(position)).astype(node.dtype)[(..., *[None] * (ranked.ndim - 1))]
    return _unless_missing(node, ranked, low + (high - low) * weight)


def interp(node: Node) -> Node | None:
    if "period" in node.attrs or not is_float(node.dtype):
        return None
    x, points, values = (_as(operand, node.dtype) for operand in node.args)
    passed = np.searchsorted(points, x, "right").astype(INT32)
    low, high = np.maximum(passed - 1, 0), np.minimum(passed, wrap(length_of(points.shape[0] - 1)))
    slope = (values[high] - values[low]) / (points[high] - points[low])
    result = np.where(x >= points[-1], values[-1], slope * (x - points[low]) + values[low])
    result = np.where(x < points[0], node.attrs.get("left", values[0]), result)
    return to_node(np.where(x > points[-1], node.attrs.get("right", values[-1]), result))
