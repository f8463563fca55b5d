"""Running products without division, which would lose zeros and whatever underflows."""

from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import Array
from taut.functions.operands import along, part, stretched
from taut.functions.operations import same_schema
from taut.functions.views import flip
from taut.graph import Node, Operation


def _recur(a: Array, b: Array, axis: int) -> Any:
    """Each pass doubles the number of steps that an element has taken in."""
    a, h = (np.array(np.moveaxis(x, axis, 0)) for x in (a, b))
    for step in (2**k for k in range(max(len(h) - 1, 0).bit_length())):
        h[step:] += a[step:] * h[:-step]
        a[step:] = a[step:] * a[:-step]
    return np.moveaxis(h, 0, axis)


# h[i] = a[i] * h[i - 1] + b[i] along an axis, from h[0] = b[0]. Its gradient is another of its kind.
RECURRENCE = Operation("recurrence", same_schema, _recur)


def delayed(x: Node, axis: int, first: int) -> Node:
    """`x` moved on by one place, after a first value."""
    filled = stretched(graph.constant(x.dtype.type(first)), x.shape)
    return graph.update(filled, along(axis, slice(1, None)), part(x, axis, None, -1))


def products_before(x: Node, axis: int) -> Node:
    return graph.scan("cumprod", delayed(x, axis, 1), axis)


def recurrence_from_end(a: Node, b: Node, axis: int) -> Node:
    """h[i] = a[i + 1] * h[i + 1] + b[i]."""
    return flip(RECURRENCE(delayed(flip(a, axis), axis, 0), flip(b, axis), axis=axis), axis)
