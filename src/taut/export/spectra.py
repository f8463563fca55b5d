"""Magnitudes and phases of the spectrum of a real signal, without the complex numbers that no model can hold.

The transform becomes a product with two constant matrices, for the real and the imaginary parts.
"""

from collections.abc import Sequence

import numpy as np

from taut import graph
from taut.export.portable import rebuilt
from taut.functions.products import matmul
from taut.functions.views import moveaxis
from taut.graph import Node
from taut.graph.complexes import IMAG, REAL
from taut.graph.movement import VIEWS

_MOST_POINTS = 2048  # at which the matrices of a float32 `rfft` take 17 MB


def without_spectra(roots: Sequence[Node]) -> list[Node]:
    parts: dict[Node, Sequence[Node]] = {}

    def visit(node: Node, args: list[Node]) -> Node:
        node = rebuilt(node, args)
        if not args or args[0] not in parts:
            if transformed := _transformed(node):
                parts[node] = transformed
            return node
        real, imaginary = parts[args[0]]
        scales = node.op.name in ("multiply", "divide") and node.op.elementwise and args[1].dtype.kind != "c"
        if node.op in VIEWS or scales:
            parts[node] = [graph.rebuild(node, [part, *args[1:]]) for part in (real, imaginary)]
        if node.op.name == "absolute" and node.op.elementwise:
            return graph.apply("hypot", real, imaginary)
        return real if node.op is REAL else imaginary if node.op is IMAG else node

    return graph.interpret(roots, visit)


def _transformed(node: Node) -> list[Node] | None:
    if node.op.name not in ("fft", "rfft") or "lengths" not in node.attrs or node.args[0].dtype.kind == "c":
        return None
    (x,), (axis,), (points,) = node.args, node.attrs["axes"], node.attrs["lengths"]
    length = x.shape[axis]
    if not isinstance(length, int) or max(length, points or 0) > _MOST_POINTS:
        return None
    matrix = getattr(np.fft, node.op.name)(np.eye(length), points, norm=node.attrs["norm"]).astype(node.dtype)
    rows = moveaxis(graph.astype(x, matrix.real.dtype), axis, -1)
    products = [matmul(rows, part.copy()) for part in (matrix.real, matrix.imag)]
    for product in products:
        product.origin = node.origin
    return [moveaxis(product, -1, axis) for product in products]
