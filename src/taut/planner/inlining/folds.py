"""Other ufuncs' reductions and running totals, and a few of their kin, by way of those that kernels have."""

import math
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, FLOAT32, FLOAT64
from taut.functions import folds, probabilities, sorting, statistics
from taut.functions.arithmetic import equal, isnan
from taut.functions.operands import spread
from taut.graph import Node, apply, where
from taut.planner.inlining.rules import Rules
from taut.planner.simplify import REQUIRE

_RUNNING_TRUTHS = {"logical_or": np.maximum, "logical_and": np.minimum}
_SKIPPING_NAN = {"fmax": (np.maximum, -math.inf), "fmin": (np.minimum, math.inf)}


def _reduce(node: Node, x: Node, ufunc: str, axes: tuple[int, ...], keepdims: bool, dtype: Any) -> Node | None:
    if x.dtype != node.dtype or x.dtype not in (FLOAT32, FLOAT64) or not axes:
        return None
    if ufunc in _SKIPPING_NAN:
        return (statistics.nanmax if ufunc == "fmax" else statistics.nanmin)(x, axes, keepdims=keepdims)
    return probabilities.logsumexp(x, axes, keepdims=keepdims) if ufunc == "logaddexp" else None


def _accumulate(node: Node, x: Node, ufunc: str, axis: int, dtype: Any) -> Node | None:
    def running(choice: np.ufunc, mask: Node) -> Node:
        return graph.astype(folds.accumulate(choice, graph.astype(mask, np.uint8), axis), BOOL)

    if ufunc in _RUNNING_TRUTHS and node.dtype == BOOL:
        return running(_RUNNING_TRUTHS[ufunc], graph.astype(x, BOOL))
    if ufunc in ("logical_xor", "bitwise_xor") and node.dtype == BOOL:
        return graph.astype(
            apply("bitwise_and", folds.accumulate(np.add, graph.astype(x, BOOL), axis, np.uint8), 1), BOOL
        )
    if ufunc == "subtract" and x.dtype == node.dtype and x.dtype.kind in "iuf":
        is_first = equal(spread(graph.iota(x.shape[axis]), axis, x.ndim), 0)
        return folds.accumulate(np.add, where(is_first, x, apply("negative", x)), axis, x.dtype)
    if ufunc not in _SKIPPING_NAN or x.dtype != node.dtype or x.dtype.kind != "f":
        return None
    choice, harmless = _SKIPPING_NAN[ufunc]
    return where(running(np.minimum, isnan(x)), x, folds.accumulate(choice, where(isnan(x), harmless, x), axis))


def _position(name: str, node: Node, x: Node, axes: tuple[int, ...], keepdims: bool) -> Node | None:
    if x.dtype.kind != "f" or len(axes) not in (1, x.ndim):
        return None
    values = where(isnan(x), math.inf if name == "argmin" else -math.inf, x)
    found = graph.reduce(name, values, axes[0] if len(axes) == 1 else None, keepdims)
    return REQUIRE(found, graph.reduce("any", equal(x, x), axes, keepdims))


RULES: Rules = {
    folds.REDUCE: _reduce,
    folds.ACCUMULATE: _accumulate,
    sorting.NANARGMIN: partial(_position, "argmin"),
    sorting.NANARGMAX: partial(_position, "argmax"),
}
