"""The range of each node's values, which shows the guards that cannot fire.

Pixels that were uint8 are never NaN, and the result of an argmax is never a bad index.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import DType, is_float
from taut.export.portable import FAR
from taut.export.target import value_positions
from taut.graph import Dim, Node
from taut.graph.leaves import DATA


class Bounds(NamedTuple):
    low: Any
    high: Any
    nan: bool = False

    def __and__(self, other: "Bounds") -> "Bounds":
        both = Bounds(max(self.low, other.low), min(self.high, other.high), self.nan and other.nan)
        return both if both.low <= both.high else self  # any bounds hold for an empty tensor

    @property
    def is_finite(self) -> bool:
        return not self.nan and math.isfinite(self.low) and math.isfinite(self.high)


TRUE, FALSE = Bounds(1, 1), Bounds(0, 0)
_ANY = Bounds(-math.inf, math.inf, nan=True)
# Every runtime rounds better than this, in float32 and in float64.
_SLACK = 1e-4


@cache
def _of_dtype(dtype: DType) -> Bounds:
    if dtype.kind in "iu":
        return Bounds(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return Bounds(0, 1) if dtype.kind == "b" else _ANY


def _of_array(array: Any) -> Bounds:
    known = array[array == array]
    if array.dtype.kind not in "biuf" or not known.size:
        return _of_dtype(array.dtype)
    return Bounds(known.min().item(), known.max().item(), known.size < array.size)


def _union(*parts: Bounds) -> Bounds:
    return Bounds(min(x.low for x in parts), max(x.high for x in parts), any(x.nan for x in parts))


def _at_corners(function: Callable[..., Any]) -> Callable[..., Bounds]:
    """For a function that only rises or only falls in each operand."""

    def bounds(*operands: Bounds) -> Bounds:
        if not all(x.is_finite for x in operands):
            return _ANY
        corners = [function(*corner) for corner in itertools.product(*(x[:2] for x in operands))]
        return Bounds(min(corners), max(corners))

    return bounds


def _quotient(function: Callable[..., Any]) -> Callable[..., Bounds]:
    return lambda x, y: _at_corners(function)(x, y) if y.low > 1e-30 or y.high < -1e-30 else _ANY


def _truth(always: bool, never: bool) -> Bounds:
    return TRUE if always else FALSE if never else Bounds(0, 1)


def _less(x: Bounds, y: Bounds) -> Bounds:
    return _truth(x.high < y.low and not (x.nan or y.nan), x.low >= y.high)


def _less_equal(x: Bounds, y: Bounds) -> Bounds:
    return _truth(x.high <= y.low and not (x.nan or y.nan), x.low > y.high)


def _equal(x: Bounds, y: Bounds) -> Bounds:
    return _truth(x == y and x.low == x.high and not x.nan, x.high < y.low or y.high < x.low)


def _not(x: Bounds) -> Bounds:
    return Bounds(1 - x.high, 1 - x.low)


def _extreme(choose: Callable[..., Any]) -> Callable[..., Bounds]:
    return lambda x, y: Bounds(choose(x.low, y.low), choose(x.high, y.high), x.nan or y.nan)


def _absolute(x: Bounds) -> Bounds:
    return Bounds(max(x.low, -x.high, 0), max(-x.low, x.high), x.nan)


_MOVES = ["where", "bare_where", "concatenate", "transpose", "gather", "max", "min", "relabel", "put", "paste"]
_MOVES += (f"bare_{name}" for name in ("reshape", "expand", "broadcast", "slice", "gather", "gather_rows"))
_EXACT: dict[str, Callable[..., Bounds]] = {
    **dict.fromkeys(_MOVES, _union),
    **dict.fromkeys(("maximum", "logical_or"), _extreme(max)),
    **dict.fromkeys(("minimum", "logical_and"), _extreme(min)),
    "bare_any": lambda x: Bounds(0, x.high),
    "logical_not": _not,
    "less": _less,
    "less_equal": _less_equal,
    "greater": lambda x, y: _less(y, x),
    "greater_equal": lambda x, y: _less_equal(y, x),
    "equal": _equal,
    "not_equal": lambda x, y: _not(_equal(x, y)),
    "isnan": lambda x: _truth(False, not x.nan),
    "absolute": _absolute,
    "negative": lambda x: Bounds(-x.high, -x.low, x.nan),
    **dict.fromkeys(("floor", "ceil", "rint", "trunc"), lambda x: _rounded(x) if x.is_finite else _ANY),
    "bare_shape": lambda x: Bounds(0, FAR),
    "bare_range": lambda x: Bounds(0, max(x.high - 1, 0)),
}
_ROUNDED: dict[str, Callable[..., Bounds]] = {
    "add": _at_corners(operator.add),
    "subtract": _at_corners(operator.sub),
    "multiply": _at_corners(operator.mul),
    "square": lambda x: _at_corners(operator.mul)(_absolute(x), _absolute(x)),
    "divide": _quotient(operator.truediv),
    "exp": lambda x: _at_corners(math.exp)(x) if x.high < 80 else Bounds(0, math.inf, x.nan),
    "sqrt": lambda x: _at_corners(math.sqrt)(x) if x.low >= 0 else _ANY,
    **dict.fromkeys(("softmax", "sigmoid"), lambda x: Bounds(0, 1, not x.is_finite)),
}
_ON_INTEGERS: dict[str, Callable[..., Bounds]] = {
    # Division by zero gives zero.
    "floor_divide": lambda x, y: Bounds(0, x.high) if y.low == 0 <= x.low else _quotient(operator.floordiv)(x, y),
    "remainder": lambda x, y: Bounds(0, max(y.high - 1, 0)) if y.low >= 0 else _ANY,
}


def _rounded(x: Bounds) -> Bounds:
    return Bounds(math.floor(x.low), math.ceil(x.high))


def _loosened(x: Bounds, dtype: DType) -> Bounds:
    """With room for rounding, for underflow to zero and for overflow. An end keeps its side of zero."""
    if dtype not in (np.float32, np.float64):
        return Bounds(-math.inf, math.inf, x.nan)

    def lowered(end: float) -> float:
        if abs(end) < 1e-30:
            return -1e-30 if end < 0 else 0.0
        return -math.inf if end < -1e38 else min(end, 1e38) * (1 - math.copysign(_SLACK, end))

    return Bounds(lowered(x.low), -lowered(-x.high), x.nan)


def _last_place(length: Dim) -> Bounds:
    return Bounds(0, max(length - 1, 0) if isinstance(length, int) else FAR - 1)


def _computed(node: Node, operands: Sequence[Bounds]) -> Bounds:
    name, positions = node.op.name, value_positions(node)
    values = [operands[k] for k in positions]
    if name in ("bare_argmax", "bare_argmin", "bare_top", "top"):
        return _last_place(node.args[0].shape[node.attrs.get("axis", -1)])
    if name in ("argmax", "argmin"):
        return _last_place(node.args[0].shape[node.attrs["axes"][0]])
    if name == "bare_astype":
        x = values[0]
        return _loosened(x, node.dtype) if is_float(node.dtype) else _rounded(x) if x.is_finite else _ANY
    if len({node.args[k].dtype for k in positions}) != 1:  # it is still to be promoted
        return _ANY
    dtype = node.args[positions[0]].dtype
    if node.dtype not in (dtype, np.bool_) and name != "bare_shape":
        return _ANY
    if name in ("max", "min") and not all(isinstance(node.args[0].shape[k], int) for k in node.attrs["axes"]):
        end = _of_dtype(dtype)[name == "min"]  # which an empty axis gives, and `initial=` then replaces
        return _union(*values, Bounds(end, end))
    if name in _EXACT and (dtype.kind == "b" or not name.startswith("logical_")):
        return _EXACT[name](*values)
    if name in _ROUNDED and dtype.kind != "b":
        return _loosened(_ROUNDED[name](*values), dtype) if is_float(dtype) else _ROUNDED[name](*values)
    return _ON_INTEGERS[name](*values) if name in _ON_INTEGERS and dtype.kind in "iu" else _ANY


class Ranges:
    """What is known so far of the nodes of a lowered graph."""

    def __init__(self) -> None:
        self._known: dict[Node, Bounds] = {}

    def __getitem__(self, node: Node) -> Bounds:
        if node not in self._known:
            self._known[node] = _of_array(node.attrs["array"]) if node.op is DATA else _of_dtype(node.dtype)
        return self._known[node]

    def of_result(self, node: Node) -> Bounds:
        """The bounds of an operation on lowered operands."""
        found, whole = _computed(node, [self[x] for x in node.args]), _of_dtype(node.dtype)
        return found if whole.low <= found.low and found.high <= whole.high else whole  # or else it may wrap

    def narrow(self, node: Node, bounds: Bounds) -> None:
        self._known[node] = self[node] & bounds
