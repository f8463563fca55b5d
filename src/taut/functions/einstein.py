"""`np.einsum`. A sum of products that is no larger than one of its operands fuses, and the rest are library calls."""

from collections import Counter
from functools import cache, reduce
from typing import Any, TypeAlias

import numpy as np

from taut import graph
from taut.dtypes import DType, fits_kernels
from taut.errors import SchemaError
from taut.functions.arithmetic import multiply
from taut.functions.operands import Unsupported, tensor
from taut.graph import Dim, Node, Operand, Operation, Shape
from taut.graph.sizes import broadcast_shapes

__all__ = ["einsum"]

Labels: TypeAlias = tuple[str | int, ...]  # a letter for each axis; those under an ellipsis count back from -1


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


def _sum_of_products(*operands: Node, subscripts: str) -> Node:
    """The definition of an einsum without diagonals. For a matrix product it is far slower than the library."""
    inputs, output = parse(subscripts, tuple(x.ndim for x in operands))
    every = list(dict.fromkeys([*output, *(label for labels in inputs for label in labels)]))
    dtype = graph.result_dtype(*operands)

    def aligned(x: Node, labels: Labels) -> Node:
        ordered = graph.transpose(graph.astype(x, dtype), [labels.index(label) for label in every if label in labels])
        return graph.index(ordered, tuple(slice(None) if label in labels else None for label in every))

    products = reduce(multiply, map(aligned, operands, inputs))
    return graph.reduce("sum", products, tuple(range(len(output), len(every))), dtype=dtype)


def _expand(*operands: Node, subscripts: str, optimize: Any) -> Any:
    inputs, output = parse(subscripts, tuple(x.ndim for x in operands))
    every = {label for labels in inputs for label in labels}
    no_diagonal = all(len(set(labels)) == len(labels) for labels in inputs)
    small = len(every) in (len(output), *map(len, inputs))
    numbers = all(fits_kernels(x.dtype) and x.dtype.itemsize >= 4 for x in operands)
    return _sum_of_products(*operands, subscripts=subscripts) if no_diagonal and small and numbers else NotImplemented


def _einsum(*operands: Any, subscripts: str, optimize: Any) -> Any:
    return np.einsum(subscripts, *operands, optimize=optimize)


EINSUM = Operation("einsum", _infer, _einsum, _expand)


def einsum(subscripts: str, /, *operands: Operand, optimize: bool | str = False) -> Node:
    if not isinstance(subscripts, str) or not isinstance(optimize, (bool, str)):
        raise Unsupported("einsum is defined for subscripts in a string, without a given path")
    return EINSUM(*map(tensor, operands), subscripts=subscripts, optimize=optimize)


def is_view(node: Node) -> bool:
    """Whether NumPy answers this einsum with a view, as it does when one operand has nothing summed."""
    inputs, output = parse(node.attrs["subscripts"], tuple(x.ndim for x in node.args))
    return len(inputs) == 1 and set(inputs[0]) == set(output)
