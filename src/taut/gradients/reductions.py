"""Gradients through reductions, running totals and matrix products."""

from collections.abc import Callable
from functools import partial

from taut import graph
from taut.functions.operands import along, stretched
from taut.functions.products import matmul
from taut.functions.views import flip, matrix_transpose, moveaxis
from taut.gradients import elementwise
from taut.gradients.cotangent import Cotangent, unbroadcast
from taut.gradients.recurrence import RECURRENCE, delayed, products_before, recurrence_from_end
from taut.graph import Node, apply
from taut.graph.sizes import broadcast_shapes, volume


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
    spread, axes = _sum(node, gradient, position), node.attrs["axes"]
    front = range(len(axes))
    x = moveaxis(graph.astype(node.args[0], node.dtype), axes, front)
    rows = graph.reshape(x, (volume(x.shape[: len(axes)]), *x.shape[len(axes) :]))
    others = apply("multiply", products_before(rows, 0), flip(products_before(flip(rows, 0), 0), 0))
    return Cotangent(
        apply("multiply", spread.value, moveaxis(graph.reshape(others, x.shape), front, axes)), spread.mask
    )


def _sum_from_end(node: Node, x: Node) -> Node:
    axis = node.attrs["axis"]
    return flip(graph.scan("cumsum", flip(stretched(x, node.shape), axis), axis), axis)


def _carried_back(node: Node, gradient: Cotangent, factors: Node) -> Cotangent:
    """The gradient of each running value, with what the later ones owe to it through these factors."""
    mask = gradient.through(partial(_sum_from_end, node)).mask
    if mask is not None:  # a factor past the last value that counts may be NaN
        factors = graph.where(mask, factors, 0)
    return Cotangent(recurrence_from_end(factors, stretched(gradient.settled, node.shape), node.attrs["axis"]), mask)


def _running_product(node: Node, gradient: Cotangent, position: int) -> Cotangent:
    carried = _carried_back(node, gradient, graph.astype(node.args[0], node.dtype))
    before = delayed(node, node.attrs["axis"], int(node.op is not RECURRENCE))
    return carried if position else Cotangent(apply("multiply", carried.value, before), carried.mask)


def accumulated(node: Node, gradient: Cotangent) -> Cotangent:
    """Through `y[i] = ufunc(y[i - 1], x[i])`, by the ufunc's own rule."""
    axis, zero, one = node.attrs["axis"], *(graph.constant(node.dtype.type(k)) for k in (0, 1))
    step = apply(node.attrs["ufunc"], delayed(node, axis, 0), graph.astype(node.args[0], node.dtype))
    by_last, by_new = (part or Cotangent(zero) for part in elementwise.pull_back(step, Cotangent(one)))
    carried = _carried_back(node, gradient, stretched(by_last.settled, node.shape))
    by_new = by_new.through(lambda x: graph.update(stretched(x, node.shape), along(axis, slice(1)), x.dtype.type(1)))
    found = Cotangent(apply("multiply", carried.value, by_new.value), carried.mask)
    return found if by_new.mask is None else found.only(by_new.mask)


def _log_of_sum(node: Node, gradient: Cotangent, position: int) -> Cotangent:
    spread, share = _sum(node, gradient, position), apply("exp", apply("subtract", node.args[0], _kept(node, node)))
    return Cotangent(apply("multiply", spread.value, share), spread.mask)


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
    "total_weight": lambda node, gradient, position: gradient,
    **dict.fromkeys(("max", "min", "fmax.reduce", "fmin.reduce"), _extreme),
    "logaddexp.reduce": _log_of_sum,
    "prod": _prod,
    "cumsum": lambda node, gradient, position: gradient.through(partial(_sum_from_end, node)),
    **dict.fromkeys(("cumprod", "recurrence"), _running_product),
    "matmul": _matmul,
    "broadcast_to": lambda node, gradient, position: unbroadcast(gradient, node.shape, node.args[0]),
}
