"""`np.einsum`, as one sum of products or as matrix products."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache, reduce
from typing import Any, TypeAlias

import numpy as np

from taut import graph
from taut.dtypes import DType, fits_kernels
from taut.errors import SchemaError
from taut.functions.arithmetic import multiply
from taut.functions.operands import Unsupported, stretched, tensor
from taut.functions.products import matmul
from taut.graph import Dim, Node, Operand, Operation, Shape
from taut.graph.sizes import broadcast_shapes, volume

__all__ = ["einsum"]

Labels: TypeAlias = tuple[str | int, ...]  # a letter for each axis; those under an ellipsis count back from -1
Labelled: TypeAlias = tuple[Node, list[Hashable]]  # an operand, and the labels of its axes


def _labels(term: str, hidden: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    return (*before, *range(-hidden if ellipsis else 0, 0), *after)


@cache
def parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand's axes, and of the result's."""
    np.einsum(subscripts, *(np.ones((1,) * rank) for rank in ranks))  # raises if they are malformed
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in Counter(left).items() if count == 1 and label != ","))
    return tuple(map(_labels, terms, hidden)), _labels(right, max(hidden))


def _infer(*operands: Node, subscripts: str, optimize: Any) -> tuple[Shape, DType]:
    inputs, output = parse(subscripts, tuple(x.ndim for x in operands))
    lengths: dict[str | int, Dim] = {}
    for x, labels in zip(operands, inputs, strict=True):
        if len(set(zip(labels, x.shape, strict=True))) > len(set(labels)):
            raise SchemaError(f"error in einsum: {subscripts!r} takes a diagonal that {x.describe()} does not have")
        for label, dim in zip(labels, x.shape, strict=True):
            (lengths[label],) = broadcast_shapes("einsum", (lengths.get(label, 1),), (dim,))
    return tuple(lengths[label] for label in output), graph.result_dtype(*operands, operation="einsum")


def has_diagonal(inputs: Sequence[Labels]) -> bool:
    return any(len(set(labels)) < len(labels) for labels in inputs)


def lengths_of(operands: Sequence[Node], inputs: Sequence[Labels]) -> dict[Hashable, Any]:
    pairs = [pair for x, labels in zip(operands, inputs, strict=True) for pair in zip(labels, x.shape, strict=True)]
    return {**dict(pairs), **{label: length for label, length in pairs if length != 1}}


def sum_of_products(*operands: Node, subscripts: str) -> Node:
    """The definition of an einsum without diagonals. For a matrix product it is far slower than the library."""
    inputs, output = parse(subscripts, tuple(x.ndim for x in operands))
    every = list(dict.fromkeys([*output, *(label for labels in inputs for label in labels)]))
    dtype = graph.result_dtype(*operands)

    def aligned(x: Node, labels: Labels) -> Node:
        ordered = graph.transpose(graph.astype(x, dtype), [labels.index(label) for label in every if label in labels])
        return graph.index(ordered, tuple(slice(None) if label in labels else None for label in every))

    products = reduce(multiply, map(aligned, operands, inputs))
    return graph.reduce("sum", products, tuple(range(len(output), len(every))), dtype=dtype)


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


def as_matrix_products(*operands: Node, subscripts: str) -> Node:
    """An einsum without diagonals, one operand at a time from the left."""
    inputs, output = parse(subscripts, tuple(x.ndim for x in operands))
    dtype, lengths = graph.result_dtype(*operands), lengths_of(operands, inputs)
    terms: list[Labelled] = [(graph.astype(x, dtype), [*labels]) for x, labels in zip(operands, inputs, strict=True)]
    result = terms.pop(0)
    while terms:
        operand = terms.pop(0)
        result = _contracted(result, operand, [*output, *(label for _, labels in terms for label in labels)], lengths)
    x, labels = _summed_to(result, output)
    return graph.transpose(x, [labels.index(label) for label in output])


def _expand(*operands: Node, subscripts: str, optimize: Any) -> Any:
    inputs, output = parse(subscripts, tuple(x.ndim for x in operands))
    every = {label for labels in inputs for label in labels}
    small = len(every) in (len(output), *map(len, inputs))
    numbers = all(fits_kernels(x.dtype) and x.dtype.itemsize >= 4 for x in operands)
    if has_diagonal(inputs) or not (small and numbers):
        return NotImplemented
    return sum_of_products(*operands, subscripts=subscripts)


def _einsum(*operands: Any, subscripts: str, optimize: Any) -> Any:
    return np.einsum(subscripts, *operands, optimize=optimize)


EINSUM = Operation("einsum", _infer, _einsum, _expand, can_fail=False)


def einsum(subscripts: str, /, *operands: Operand, optimize: bool | str = False) -> Node:
    if not isinstance(subscripts, str) or not isinstance(optimize, (bool, str)):
        raise Unsupported("einsum is defined for subscripts in a string, without a given path")
    return EINSUM(*map(tensor, operands), subscripts=subscripts, optimize=optimize)


def is_view(node: Node) -> bool:
    """Whether NumPy answers this einsum with a view, as it does when one operand has nothing summed."""
    inputs, output = parse(node.attrs["subscripts"], tuple(x.ndim for x in node.args))
    return len(inputs) == 1 and set(inputs[0]) == set(output)
