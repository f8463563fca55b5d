"""The loop that stores values at positions which the data choose.

One thread takes each row's values one at a time and in order, so repeated positions give what they give in NumPy.
"""

from collections.abc import Hashable

import numpy as np

from taut.dtypes import DType
from taut.graph import Node
from taut.planner.indices import volume
from taut.planner.kernel import Term
from taut.planner.memory import Storage
from taut.planner.nest import Nest, Place


def scattering(node: Node, buffer: Hashable, memory: Storage) -> Nest:
    """The arranged nest of a `PUT`, for a row-major buffer that already holds its first operand."""
    _, positions, values = node.args
    terms: list[Term] = []

    def term(op: str, dtype: DType, *args: int, detail: object = None) -> int:
        terms.append(Term(op, dtype, args, detail))
        return len(terms) - 1

    def operand(x: Node) -> int:
        if (address := memory.find(x)) is None:
            return term("scalar", x.dtype, detail=(np.asarray(x.attrs["value"]).tobytes(), x))
        return term("load", x.dtype, detail=Place(address.buffer, address.offset, address.strides or (0, 0)))

    def converted(x: int, dtype: DType) -> int:
        return x if terms[x].dtype == dtype else term("astype", dtype, x)

    row, position, value = Place(buffer, 0, (volume(node) // positions.dims[0], 0)), operand(positions), operand(values)
    if combiner := node.attrs["combiner"]:
        old = converted(term("load", node.dtype, position, detail=row), values.dtype)
        value = converted(term(combiner, values.dtype, old, value), node.dtype)
    stores = ((term("moved", node.dtype, value, position), row),)
    return Nest(positions.dims, 2, tuple(terms), stores, vector=1, carries=True)
