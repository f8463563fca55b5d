"""Library calls in terms of other operations. Evaluation is quicker without these; gradients and exports use them."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeAlias

from taut import graph
from taut.functions import einstein, gathers, sorting
from taut.functions.operands import stretched
from taut.functions.products import matmul
from taut.gradients import order
from taut.graph import Dim, Node
from taut.graph.sizes import volume

Labelled: TypeAlias = tuple[Node, list[Hashable]]  # an operand of einsum, and the labels of its axes


def _summed_to(term: Labelled, kept: Sequence[Hashable]) -> Labelled:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return graph.reduce("sum", x, axes, dtype=x.dtype) if axes else x, [label for label in labels if label in kept]


def _contracted(left: Labelled, right: Labelled, kept: Sequence[Hashable], lengths: dict[Hashable, Dim]) -> Labelled:
    """Two operands as one batched matrix product."""
    left, right = _summed_to(left, [*kept, *right[1]]), _summed_to(right, [*kept, *left[1]])
    shared = [label for label in left[1] if label in right[1]]
    batch, inner = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in labels if label not in shared] for _, labels in (left, right))

    def grouped(term: Labelled, *groups: list[Hashable]) -> Node:
        x, labels = term
        whole = stretched(x, tuple(lengths[label] for label in labels))
        ordered = graph.transpose(whole, [labels.index(label) for group in groups for label in group])
        return graph.reshape(ordered, [volume(lengths[label] for label in group) for group in groups])

    product = matmul(grouped(left, batch, rows, inner), grouped(right, batch, inner, columns))
    labels = [*batch, *rows, *columns]
    return graph.reshape(product, [lengths[label] for label in labels]), labels


def _einsum(node: Node) -> Node | None:
    inputs, output = einstein.parse(node.attrs["subscripts"], tuple(x.ndim for x in node.args))
    if any(len(set(labels)) < len(labels) for labels in inputs):
        return None
    terms: list[Labelled] = [
        (graph.astype(x, node.dtype), [*labels]) for x, labels in zip(node.args, inputs, strict=True)
    ]
    pairs = [pair for x, labels in terms for pair in zip(labels, x.shape, strict=True)]
    lengths = dict(pairs) | {label: length for label, length in pairs if length != 1}
    result = terms.pop(0)
    while terms:
        operand = terms.pop(0)
        result = _contracted(result, operand, [*output, *(label for _, labels in terms for label in labels)], lengths)
    x, labels = _summed_to(result, output)
    return graph.transpose(x, [labels.index(label) for label in output])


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
    "total_weight": lambda node: node.args[0],
}


def definition(node: Node) -> Node | None:
    own = _DEFINITIONS.get(node.op.name) if type(node.op) is graph.Operation else None
    return graph.definition(node) if own is None else own(node)
