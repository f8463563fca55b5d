"""Finite differences, and the trapezoid rule."""

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, FLOAT64
from taut.errors import SchemaError
from taut.functions.arithmetic import add, divide, multiply, subtract
from taut.functions.operands import Raises, Unsupported, concrete, keep_weak, operand, part, spread, tensor
from taut.graph import Node, Operand
from taut.graph.algebra import Real, Wrapped, where
from taut.graph.movement import normalize_axes, normalize_axis
from taut.graph.sizes import may_equal

__all__ = ["diff", "gradient", "trapezoid", "unwrap"]


def diff(a: Operand, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None) -> Node:
    x = tensor(a)
    if operator.index(n) == 0:
        raise Unsupported("diff with n=0 returns its operand")
    if n < 0 or not x.ndim:
        raise SchemaError(f"error in diff: {x.describe()} has no difference of order {n}")
    axis = normalize_axis("diff", axis, x.ndim)
    if prepend is not None or append is not None:
        one_thick = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        pieces = [tensor(piece) for piece in (prepend, x, append) if piece is not None]
        x = graph.concatenate([piece if piece.ndim else graph.broadcast_to(piece, one_thick) for piece in pieces], axis)
    for _ in range(n):
        x = graph.apply("not_equal" if x.dtype == BOOL else "subtract", part(x, axis, 1), part(x, axis, None, -1))
    return x


def _one_sided(f: Node, axis: int, step: Node, weights: dict[int, float]) -> Node:
    terms = (multiply(keep_weak(divide, operand(w), step), part(f, axis, k, k + 1 or None)) for k, w in weights.items())
    return reduce(add, terms)


def _uneven(f: Node, axis: int, points: Node) -> Node:
    """NumPy takes the simpler formula if the points turn out to be evenly spaced."""
    if points.ndim != 1 or points.dtype.kind not in "iuf" or not may_equal(points.shape[0], f.shape[axis]):
        raise Unsupported(f"gradient has no definition for coordinates of {points.describe()}")
    gaps = diff(points if points.dtype.kind == "f" else graph.astype(points, FLOAT64))
    first = graph.index(gaps, 0)

    def rows(x: Node, start: int | None, stop: int | None = None) -> Real:
        return Wrapped(part(f, axis, start, stop) if x is f else spread(part(x, 0, start, stop), axis, f.ndim))

    left, right, before, at, after = rows(gaps, 0, -1), rows(gaps, 1), rows(f, 0, -2), rows(f, 1, -1), rows(f, 2)
    weighted = -right / (left * (left + right)) * before + (right - left) / (left * right) * at
    weighted = weighted + left / (right * (left + right)) * after
    is_even = Wrapped(graph.reduce("all", graph.apply("equal", gaps, first)))
    inner = where(is_even, (after - before) / (2.0 * Wrapped(first)), weighted)
    ends = (rows(f, 1, 2) - rows(f, 0, 1)) / rows(gaps, 0, 1), (rows(f, -1) - rows(f, -2, -1)) / rows(gaps, -1)
    return _joined(f, axis, ends[0].node, inner.node, ends[1].node)


def _joined(f: Node, axis: int, *pieces: Node) -> Node:
    joined = graph.concatenate([graph.astype(piece, f.dtype) for piece in pieces], axis)
    return joined if joined.shape == f.shape else graph.reshape(joined, f.shape)  # names the axis again


def _derivative(f: Node, axis: int, step: Node, edge_order: int) -> Node:
    length, rows = f.shape[axis], partial(part, f, axis)
    if isinstance(length, int) and length <= edge_order:
        raise SchemaError(f"error in gradient: axis {axis} of {f.describe()} needs {edge_order + 1} values")
    if step.ndim:
        return _uneven(f, axis, step)
    inner = divide(subtract(rows(2), rows(None, -2)), keep_weak(multiply, operand(2.0), step))
    if edge_order == 1:
        first, last = divide(subtract(rows(1, 2), rows(0, 1)), step), divide(subtract(rows(-1), rows(-2, -1)), step)
    else:
        first = _one_sided(f, axis, step, {0: -1.5, 1: 2.0, 2: -0.5})
        last = _one_sided(f, axis, step, {-3: 0.5, -2: -2.0, -1: 1.5})
    return _joined(f, axis, first, inner, last)


def gradient(f: Operand, *varargs: Operand, axis: Any = None, edge_order: int = 1) -> Any:
    x, steps = tensor(f), [operand(step) for step in varargs or (1.0,)]
    axes = normalize_axes("gradient", axis, x.ndim)
    steps = steps * len(axes) if len(steps) == 1 and not steps[0].ndim else steps
    if len(steps) != len(axes) or edge_order not in ((1,) if any(step.ndim for step in steps) else (1, 2)):
        raise Unsupported("gradient is defined for a spacing on each axis, which must be even for edges of order 2")
    if x.dtype.kind not in "iufc":
        raise Unsupported(f"gradient has no definition for {x.describe()}")
    x = graph.astype(x, FLOAT64) if x.dtype.kind in "iu" else x
    results = tuple(_derivative(x, k, step, edge_order) for k, step in zip(axes, steps, strict=True))
    return results[0] if len(results) == 1 else results


def _areas(y: Operand, x: Operand, dx: Operand, axis: int) -> Node:
    heights, widths = tensor(y), operand(dx)
    k = normalize_axis("trapezoid", axis, heights.ndim)
    if x is not None:
        points = tensor(x)
        widths = spread(diff(points), k, heights.ndim) if points.ndim == 1 else diff(points, axis=axis)
    return divide(multiply(widths, add(part(heights, k, 1), part(heights, k, None, -1))), 2.0)


def trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Node:
    return graph.reduce("sum", _areas(y, x, dx, axis), axis)


def cumulative_trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1, initial: Any = None) -> Node:
    """SciPy's."""
    heights = tensor(y)
    k, points = normalize_axis("cumulative_trapezoid", axis, heights.ndim), heights if x is None else tensor(x)
    fits = points.ndim in (1, heights.ndim) and may_equal(points.shape[k % points.ndim], heights.shape[k])
    if not fits or 0 in heights.shape or concrete(initial, "initial") not in (None, 0):
        raise Raises("ValueError")
    totals = graph.scan("cumsum", _areas(y, x, dx, axis), axis)
    if initial is None:
        return totals
    zeros = graph.broadcast_to(totals.dtype.type(0), (*totals.shape[:k], 1, *totals.shape[k + 1 :]))
    return graph.concatenate([zeros, totals], k)


def unwrap(p: Operand, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> Node:
    x, (discont, period) = tensor(p), concrete((discont, period), "an option of unwrap")
    if x.dtype.kind != "f" or 0 in x.shape or not all(type(y) in (int, float) for y in (period, discont or 0)):
        raise Unsupported("unwrap is defined for floats, and a period that is a Python number")
    axis, half = normalize_axis("unwrap", axis, x.ndim), period / 2
    steps: Real = Wrapped(diff(x, axis=axis))
    least = np.remainder(steps + half, period) - half
    least = where((least == -half) & (steps > 0), half, least)
    jumps = where(abs(steps) < (half if discont is None else discont), 0, least - steps)
    return _joined(x, axis, part(x, axis, 0, 1), add(part(x, axis, 1), graph.scan("cumsum", jumps.node, axis)))
