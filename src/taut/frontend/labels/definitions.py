"""The methods of a Series and of a DataArray, over the nodes of their values.

The library has accepted the call on a miniature. A definition refuses where the result's dtype depends on the values.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from taut import functions, graph
from taut.dtypes import BOOL, FLOAT64, as_dtype
from taut.functions import Unsupported, folds
from taut.functions.arithmetic import divide, greater, isnan, less, subtract
from taut.functions.operands import concrete, operand, part
from taut.graph import Node, apply, where

Definitions = dict[str, Callable[..., Node]]


def _numpys(name: str) -> Callable[..., Node]:
    return functions.FUNCTIONS[getattr(np, name)]


def _doubles(x: Node, *others: Any) -> list[Node]:
    """Returns the operands if `x` is of float64. pandas widens any other dtype when a value does not fit."""
    nodes = [x, *map(operand, others)]
    if x.dtype != FLOAT64 or any(y.dtype.kind not in "if" for y in nodes):
        raise Unsupported("pandas chooses the dtype by the values")
    return nodes


def _shift(x: Node, periods: int = 1) -> Node:
    count = concrete(periods, "periods")
    if type(count) is not int or not count or x.dtype.kind not in "if":
        raise Unsupported("it shifts by something other than a number of rows")
    x = x if x.dtype.kind == "f" else graph.astype(x, FLOAT64)
    gap = graph.broadcast_to(x.dtype.type(math.nan), (abs(count),))
    joined = graph.concatenate([gap, part(x, 0, None, -count)] if count > 0 else [part(x, 0, -count), gap])
    return graph.reshape(joined, x.shape)


def _diff(x: Node, periods: int = 1) -> Node:
    if x.dtype.kind != "f":
        raise Unsupported("pandas subtracts integers before it converts them")
    return subtract(x, _shift(x, periods))


def _pct_change(x: Node, periods: int = 1) -> Node:
    if sys.modules["pandas"].__version__ < "3":
        raise Unsupported("this pandas fills gaps first")
    return subtract(divide(x, _shift(x, periods)), 1)


def _clip(x: Node, lower: Any = None, upper: Any = None) -> Node:
    x, low, high = _doubles(x, -math.inf if lower is None else lower, math.inf if upper is None else upper)
    if low.ndim or high.ndim:
        if lower is not None and upper is not None:
            raise Unsupported("pandas has its own order for bounds that cross")
    else:
        low, high = (where(greater(low, high), *pair) for pair in ((high, low), (low, high)))
    return where(less(x, low), low, where(greater(x, high), high, x))


def _where(x: Node, cond: Node, other: Any = math.nan) -> Node:
    if operand(cond).dtype != BOOL:
        raise Unsupported("its condition is not a mask")
    return where(cond, x, other)


def _mask(x: Node, cond: Node, other: Any = math.nan) -> Node:
    return _where(_doubles(x, other)[0], apply("invert", cond), other)


def _running(ufunc: np.ufunc, neutral: float, x: Node) -> Node:
    if x.dtype.kind != "f":
        return folds.accumulate(ufunc, x)
    return where(isnan(x), x, folds.accumulate(ufunc, where(isnan(x), neutral, x)))


def _astype(x: Node, dtype: Any) -> Node:
    target = as_dtype(concrete(dtype, "a dtype"))
    if target.kind not in "bf" and not (target.kind == "i" and x.dtype.kind != "f"):
        raise Unsupported("the library checks this conversion")
    return graph.astype(x, target)


def _round(x: Node, decimals: int = 0) -> Node:
    return _numpys("round")(x, decimals)


def _notna(x: Node) -> Node:
    return apply("equal", x, x)


def _between(x: Node, left: Any, right: Any) -> Node:
    return apply("logical_and", apply("greater_equal", x, left), apply("less_equal", x, right))


def _spread(name: str, x: Node, axis: Any, ddof: int) -> Node:
    """Computes `std` or `var`. Both libraries give NaN where there are too few values, also of integers."""
    found = _numpys(f"nan{name}")(graph.astype(x, FLOAT64), axis, ddof=ddof)
    return graph.astype(found, x.dtype) if x.dtype.kind == "f" else found


def _over_masks(name: str, x: Node, axis: Any) -> Node:
    if x.dtype != BOOL:
        raise Unsupported(f"it takes {name} of numbers")
    return graph.reduce(name, x, axis)


def _skipping(name: str, x: Node, axis: Any) -> Node:
    return _numpys(f"nan{name}")(x, axis)


# Each takes the axes after the values.
REDUCTIONS: Definitions = {
    **{name: partial(_skipping, name) for name in ("sum", "prod", "mean", "min", "max", "median")},
    **{name: partial(_spread, name) for name in ("std", "var")},
    **{name: partial(_over_masks, name) for name in ("any", "all")},
    "count": lambda x, axis: graph.reduce("sum", _notna(x), axis),
}
_SHARED: Definitions = {"astype": _astype, "round": _round, "isnull": isnan, "notnull": _notna}
# In these a row depends on its neighbours.
ORDERED: Definitions = {
    "shift": _shift,
    "diff": _diff,
    "pct_change": _pct_change,
    "cumsum": partial(_running, np.add, 0),
    "cumprod": partial(_running, np.multiply, 1),
    "cummax": partial(_running, np.maximum, -math.inf),
    "cummin": partial(_running, np.minimum, math.inf),
}
OF_SERIES: Definitions = {
    **_SHARED,
    **ORDERED,
    "abs": partial(apply, "absolute"),
    "between": _between,
    "clip": _clip,
    "copy": lambda x: x,
    "fillna": lambda x, value: where(isnan(x), _doubles(x, value)[1], x),
    "isna": isnan,
    "mask": _mask,
    "notna": _notna,
    "where": lambda x, cond, other=math.nan: _where(_doubles(x, other)[0], cond, other),
}
OF_DATA_ARRAYS: Definitions = {
    **_SHARED,
    "clip": lambda x, min=None, max=None: _numpys("clip")(x, min, max),
    "fillna": lambda x, value: where(isnan(x), value, x),
    "where": _where,
}


def arranged(x: Node, dims: tuple[Any, ...], wanted: tuple[Any, ...]) -> Node:
    """Puts a node's axes in the order of the wanted dimensions, with one of length 1 for each that it lacks."""
    ordered = graph.transpose(x, [dims.index(name) for name in wanted if name in dims]) if len(dims) > 1 else x
    return graph.index(ordered, tuple(slice(None) if name in dims else None for name in wanted))
