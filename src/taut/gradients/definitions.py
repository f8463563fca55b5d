"""Library calls in terms of other operations. Evaluation is quicker without these; gradients and exports use them."""

from collections.abc import Callable
from functools import partial

from taut import graph
from taut.functions import einstein, gathers, sorting
from taut.gradients import order
from taut.graph import Node


def _einsum(node: Node) -> Node | None:
    subscripts = node.attrs["subscripts"]
    inputs, _ = einstein.parse(subscripts, tuple(x.ndim for x in node.args))
    return None if einstein.has_diagonal(inputs) else einstein.as_matrix_products(*node.args, subscripts=subscripts)


def _sort(node: Node) -> Node:
    (x,), axis = node.args, node.attrs["axis"]
    return gathers.take_along_axis(x, sorting.argsort(x, axis, stable=True), axis)


_DEFINITIONS: dict[str, Callable[[Node], Node | None]] = {
    "einsum": _einsum,
    "sort": _sort,
    "argsort": lambda node: None,  # its own definition is by way of sort
    "median": order.median,
    "quantile": partial(order.quantile, 1),
    "percentile": partial(order.quantile, 100),
    "interp": order.interp,
}


def definition(node: Node) -> Node | None:
    own = _DEFINITIONS.get(node.op.name) if type(node.op) is graph.Operation else None
    return graph.definition(node) if own is None else own(node)
