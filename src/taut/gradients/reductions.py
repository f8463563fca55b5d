"""Gradients through reductions, running totals and matrix products."""

from collections.abc import Callable
from functools import partial

import numpy as np

from taut import graph
from taut.functions.operands import stretched
from taut.functions.products import matmul
from taut.functions.views import flip, matrix_transpose
from taut.gradients.cotangent import Cotangent, unbroadcast
from taut.graph import Node, apply
from taut.graph.sizes import broadcast_shapes
from taut.tensors import to_node, wrap


def _kept(node: Node, x: Node) -> Node:
    """`x`, which broadcasts to a reduction's result, made to broadcast to its operand."""
    axes = node.attrs["axes"]
    if node.attrs["keepdims"] or not x.ndim:
        return x
    lengths = iter((1,) * (node.ndim - x.ndim) + x.shape)
    return graph.reshape(x, [1 if axis in axes else next(lengths) for axis in range(node.args[0].ndim)])


def _sum(node: Node, gradient: Cotangent, position: int) -> Cotangent:
    mask = None if gradient.mask is None else _kept(node, gradient.mask)
    return gradient._replace(value=_kept(node, gradient.value), mask=mask)


def _extreme(node: Node, gradient: Cotangent, position: int) -> Cotangent:
    """Elements that tie share the gradient equally."""
    spread, chosen = _sum(node, gradient, position), apply("equal", node.args[0], _kept(node, node))
    ties = graph.astype(graph.reduce("sum", chosen, node.attrs["axes"], keepdims=True), node.dtype)
    return Cotangent(apply("divide", spread.value, ties), spread.mask).only(chosen)


def _prod(node: Node, gradient: Cotangent, position: int) -> Cotangent:
    spread, x = _sum(node, gradient, position), wrap(graph.astype(node.args[0], node.dtype))
    over = {"axis": node.attrs["axes"], "keepdims": True}
    is_zero = x == 0
    nonzero, zeros = np.where(is_zero, 1, x), np.where(is_zero, x, 0)
    other_zeros = is_zero.sum(**over) - is_zero
    # A single other zero is written as itself, not as 0, so that the second derivative is right too.
    factor = np.where(other_zeros > 1, 0, np.where(other_zeros == 1, zeros.sum(**over) - zeros, 1))
    return Cotangent(to_node(wrap(spread.value) * factor * (nonzero.prod(**over) / nonzero)), spread.mask)


def _sum_from_end(node: Node, x: Node) -> Node:
    axis = node.attrs["axis"]
    return flip(graph.scan("cumsum", flip(stretched(x, node.shape), axis), axis), axis)


def _cumprod(node: Node, gradient: Cotangent, position: int) -> Cotangent:
    x, axis = wrap(graph.astype(node.args[0], node.dtype)), node.attrs["axis"]
    is_zero = x == 0
    zeros_so_far = is_zero.cumsum(axis)
    first_zero = is_zero & (zeros_so_far == 1)

    def later_total(products: Node) -> Node:
        return (
            Cotangent(apply("multiply", gradient.value, products), gradient.mask)
            .through(partial(_sum_from_end, node))
            .value
        )

    before = wrap(later_total(node)) / np.where(is_zero, 1, x)
    at_first_zero = wrap(later_total(to_node(np.where(first_zero, 1, x).cumprod(axis))))
    return Cotangent(to_node(np.where(first_zero, at_first_zero, before)))


def _matmul(node: Node, gradient: Cotangent, position: int) -> Cotangent:
    a, b = node.args
    a = a if a.ndim > 1 else graph.index(a, None)
    b = b if b.ndim > 1 else graph.index(b, (..., None))
    batch = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])

    def as_matrices(x: Node) -> Node:
        return stretched(x, shape) if len(shape) == node.ndim else graph.reshape(stretched(x, node.shape), shape)

    own, other, own_axis, other_axis = (a, b, -1, -2) if position == 0 else (b, a, -2, -1)
    mask = None
    if gradient.mask is not None:
        # A row or column whose products are all discarded may hold NaN.
        used = partial(graph.reduce, "any", as_matrices(gradient.mask), keepdims=True)
        other, mask = graph.where(used(other_axis), other, 0), used(own_axis)
    flipped = matrix_transpose(other)
    g = as_matrices(gradient.settled)
    product = matmul(g, flipped) if position == 0 else matmul(flipped, g)
    found = unbroadcast(Cotangent(product, mask, zeroed=mask is None), product.shape, own)
    operand = node.args[position]
    return found if own is operand else found.through(lambda x: graph.reshape(stretched(x, own.shape), operand.shape))


RULES: dict[str, Callable[[Node, Cotangent, int], Cotangent]] = {
    "sum": _sum,
    "max": _extreme,
    "min": _extreme,
    "prod": _prod,
    "cumsum": lambda node, gradient, position: gradient.through(partial(_sum_from_end, node)),
    "cumprod": _cumprod,
    "matmul": _matmul,
    "broadcast_to": lambda node, gradient, position: unbroadcast(gradient, node.shape, node.args[0]),
}
