"""Finite differences, and the trapezoid rule."""

import operator
from functools import partial, reduce
from typing import Any

from taut import graph
from taut.dtypes import BOOL, FLOAT64
from taut.errors import SchemaError
from taut.functions.arithmetic import add, divide, multiply, subtract
from taut.functions.operands import Unsupported, keep_weak, operand, part, spread, tensor
from taut.graph import Node, Operand
from taut.graph.movement import normalize_axes, normalize_axis

__all__ = ["diff", "gradient", "trapezoid"]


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


def _derivative(f: Node, axis: int, step: Node, edge_order: int) -> Node:
    length, rows = f.shape[axis], partial(part, f, axis)
    if isinstance(length, int) and length <= edge_order:
        raise SchemaError(f"error in gradient: axis {axis} of {f.describe()} needs {edge_order + 1} values")
    inner = divide(subtract(rows(2), rows(None, -2)), keep_weak(multiply, operand(2.0), step))
    if edge_order == 1:
        first, last = divide(subtract(rows(1, 2), rows(0, 1)), step), divide(subtract(rows(-1), rows(-2, -1)), step)
    else:
        first = _one_sided(f, axis, step, {0: -1.5, 1: 2.0, 2: -0.5})
        last = _one_sided(f, axis, step, {-3: 0.5, -2: -2.0, -1: 1.5})
    joined = graph.concatenate([graph.astype(piece, f.dtype) for piece in (first, inner, last)], axis)
    return joined if joined.shape == f.shape else graph.reshape(joined, f.shape)  # names the axis again


def gradient(f: Operand, *varargs: Operand, axis: Any = None, edge_order: int = 1) -> Any:
    x, steps = tensor(f), [operand(step) for step in varargs or (1.0,)]
    axes = normalize_axes("gradient", axis, x.ndim)
    steps = steps * len(axes) if len(steps) == 1 else steps
    if len(steps) != len(axes) or any(step.ndim for step in steps) or edge_order not in (1, 2):
        raise Unsupported("gradient is defined for one even spacing on each axis, and edges of order 1 or 2")
    if x.dtype.kind not in "iufc":
        raise Unsupported(f"gradient has no definition for {x.describe()}")
    x = graph.astype(x, FLOAT64) if x.dtype.kind in "iu" else x
    results = tuple(_derivative(x, k, step, edge_order) for k, step in zip(axes, steps, strict=True))
    return results[0] if len(results) == 1 else results


def trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Node:
    heights, widths = tensor(y), operand(dx)
    k = normalize_axis("trapezoid", axis, heights.ndim)
    if x is not None:
        points = tensor(x)
        widths = spread(diff(points), k, heights.ndim) if points.ndim == 1 else diff(points, axis=axis)
    areas = divide(multiply(widths, add(part(heights, k, 1), part(heights, k, None, -1))), 2.0)
    return graph.reduce("sum", areas, axis)
