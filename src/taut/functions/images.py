"""The small filters of `scipy.ndimage` and `scipy.signal`, as sums of shifted views."""

from functools import partial, reduce
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64
from taut.functions.arithmetic import absolute, add, greater, multiply
from taut.functions.joins import pad
from taut.functions.operands import Unsupported, concrete, fixed, part, tensor
from taut.functions.views import flip
from taut.graph import Node, Operand
from taut.graph.movement import normalize_axis

_MOST_TAPS = 49
_PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}
_BOUNDARIES = {"fill": "constant", "symm": "symmetric", "wrap": "wrap"}


def _image(x: Operand) -> Node:
    node = tensor(x)
    if node.dtype not in (FLOAT32, FLOAT64) or node.ndim not in (1, 2):
        raise Unsupported(f"a filter has no definition for {node.describe()}")
    return node


def _correlated(x: Node, weights: Node, margins: list[tuple[int, int]], mode: Any, fill: Any, skips: bool) -> Node:
    """In float64. With `skips`, a weight that is all but zero does not even pass on a NaN."""
    taps, (mode, fill) = [fixed(n, "a filter") for n in weights.shape], concrete((mode, fill), "a border")
    is_inside = all(isinstance(n, int) and n > count for n, count in zip(x.shape, taps, strict=False))
    if mode is None or len(taps) != x.ndim or not 0 < np.prod(taps) <= _MOST_TAPS or not is_inside:
        raise Unsupported("a filter is defined for a few weights, and the usual borders")
    if weights.dtype.kind not in "iuf":
        raise Unsupported(f"a filter has no definition for weights of {weights.describe()}")
    padded = pad(graph.astype(x, FLOAT64), margins, mode, constant_values=fill if mode == "constant" else None)

    def term(position: tuple[int, ...]) -> Node:
        view, weight = padded, graph.astype(graph.index(weights, position), FLOAT64)
        for axis, (start, count) in enumerate(zip(position, taps, strict=True)):
            view = part(view, axis, start, start + 1 - count or None)
        product = multiply(view, weight)
        return graph.where(greater(absolute(weight), np.finfo(float).eps), product, 0) if skips else product

    return graph.lay_out(reduce(add, map(term, np.ndindex(*map(int, taps))), graph.constant(0.0)))


def _filter(flips: bool, input: Operand, weights: Operand, *, mode: str = "reflect", cval: float = 0.0) -> Node:
    x, taps = _image(input), tensor(weights)
    margins = [((n - flips) // 2, (n - (not flips)) // 2) for n in (fixed(n, "a filter") for n in taps.shape)]
    found = _correlated(x, flip(taps) if flips else taps, margins, _PADDINGS.get(mode), cval, skips=True)
    return graph.astype(found, x.dtype)


def _along(x: Node, axis: int, weights: list[int], mode: str, cval: float) -> Node:
    """Three weights along one axis."""
    taps = np.array(weights, float).reshape([3 if k == axis else 1 for k in range(x.ndim)])
    margins = [(n // 2, n // 2) for n in taps.shape]
    return graph.astype(_correlated(x, tensor(taps), margins, _PADDINGS.get(mode), cval, skips=False), x.dtype)


def laplace(input: Operand, *, mode: str = "reflect", cval: float = 0.0) -> Node:
    x = _image(input)
    return reduce(add, (_along(x, axis, [1, -2, 1], mode, cval) for axis in range(x.ndim)))


def sobel(input: Operand, axis: int = -1, *, mode: str = "reflect", cval: float = 0.0) -> Node:
    x = _image(input)
    axis = normalize_axis("sobel", concrete(axis, "axis"), x.ndim)
    slope = _along(x, axis, [-1, 0, 1], mode, cval)
    return slope if x.ndim == 1 else _along(slope, 1 - axis, [1, 2, 1], mode, cval)


def _filter2d(
    flips: bool, in1: Operand, in2: Operand, mode: str = "full", boundary: str = "fill", fillvalue: float = 0
) -> Node:
    x, taps = tensor(in1), tensor(in2)
    lengths = [fixed(n, "a filter") for n in taps.shape]
    is_centred = all(n % 2 for n in lengths) or mode != "same"
    if x.ndim != 2 or x.dtype != FLOAT64 or mode not in ("full", "same", "valid") or not is_centred:
        raise Unsupported("a filter is defined for a matrix of float64, and weights that have a centre")
    margins = [({"full": n - 1, "same": n // 2, "valid": 0}[mode],) * 2 for n in lengths]
    return _correlated(x, flip(taps) if flips else taps, margins, _BOUNDARIES.get(boundary), fillvalue, skips=False)


convolve, correlate = partial(_filter, True), partial(_filter, False)
convolve2d, correlate2d = partial(_filter2d, True), partial(_filter2d, False)
