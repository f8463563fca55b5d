"""Products of vectors, matrices and tensors."""

import numpy as np

from taut import graph
from taut.dtypes import DType
from taut.errors import DTypeError, SchemaError
from taut.functions.arithmetic import multiply
from taut.functions.operands import tensor
from taut.graph import Node, Operand, Operation, Shape
from taut.graph.sizes import broadcast_shapes, may_equal

__all__ = ["matmul", "matvec", "vecdot", "vecmat"]


def _infer_matmul(a: Node, b: Node) -> tuple[Shape, DType]:
    if not a.ndim or not b.ndim or not may_equal(a.shape[-1], b.shape[-min(b.ndim, 2)]):
        raise SchemaError(f"error in matmul: {a.describe()} and {b.describe()} have no common inner axis")
    try:
        dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1]
    except TypeError as error:
        raise DTypeError(f"error in matmul: not defined for {a.describe()} and {b.describe()}") from error
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return (*broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns), dtype


MATMUL = Operation("matmul", _infer_matmul, np.matmul)


def matmul(x1: Operand, x2: Operand, /) -> Node:
    return MATMUL(tensor(x1), tensor(x2))


def _conjugated(x: Node) -> Node:
    return graph.apply("conjugate", x) if x.dtype.kind == "c" else x


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Node:
    terms = multiply(_conjugated(tensor(x1)), tensor(x2))
    return graph.reduce("sum", terms, axis, dtype=terms.dtype)


def matvec(x1: Operand, x2: Operand, /) -> Node:
    return graph.index(matmul(x1, graph.index(tensor(x2), (..., slice(None), None))), (..., slice(None), 0))


def vecmat(x1: Operand, x2: Operand, /) -> Node:
    row = graph.index(_conjugated(tensor(x1)), (..., None, slice(None)))
    return graph.index(matmul(row, x2), (..., 0, slice(None)))
