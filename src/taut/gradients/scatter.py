"""The transpose of a gather: values added into zeros at their indices."""

from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.graph import Node, Operation, Shape


def _scatter_add(values: Array, *indices: Array, shape: tuple[int, ...]) -> Any:
    totals = np.zeros(shape, values.dtype)
    np.add.at(totals, indices, values)
    return totals


SCATTER_ADD = Operation("scatter_add", lambda values, *_, shape: (shape, values.dtype), _scatter_add)


def scatter_add(values: Node, indices: tuple[Node, ...], shape: Shape) -> Node:
    """`values` has the shape that `take` gives for these indices into an array of `shape`."""
    return SCATTER_ADD(values, *indices, shape=shape)
