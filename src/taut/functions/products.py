"""Products of vectors, matrices and tensors."""

import operator
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, FLOAT32, DType, is_float
from taut.errors import DTypeError, SchemaError
from taut.functions.arithmetic import multiply, subtract
from taut.functions.operands import Unsupported, tensor
from taut.functions.views import diagonal, expand_dims, moveaxis, ravel
from taut.graph import Node, Operand, Operation, Shape
from taut.graph.movement import normalize_axes
from taut.graph.regions import rows_and_columns
from taut.graph.sizes import broadcast_shapes, may_equal, volume

__all__ = ["cross", "dot", "inner", "kron", "outer", "tensordot", "trace", "vdot"]


def _infer_matmul(a: Node, b: Node) -> tuple[Shape, DType]:
    if not a.ndim or not b.ndim or not may_equal(a.shape[-1], b.shape[-min(b.ndim, 2)]):
        raise SchemaError(f"error in matmul: {a.describe()} and {b.describe()} have no common inner axis")
    try:
        dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1]
    except TypeError as error:
        raise DTypeError(f"error in matmul: not defined for {a.describe()} and {b.describe()}") from error
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return (*broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns), dtype


MATMUL = Operation("matmul", _infer_matmul, np.matmul, can_fail=False, needs=rows_and_columns)


def matmul(x1: Operand, x2: Operand, /) -> Node:
    return MATMUL(tensor(x1), tensor(x2))


def _conjugated(x: Node) -> Node:
    return graph.apply("conjugate", x) if x.dtype.kind == "c" else x


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Node:
    a, b = tensor(x1), tensor(x2)
    if not a.ndim or not b.ndim:
        raise SchemaError(f"error in vecdot: {a.describe()} and {b.describe()} need an axis each")
    a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    if not may_equal(a.shape[-1], b.shape[-1]):
        raise SchemaError(f"error in vecdot: the vectors have lengths {a.shape[-1]} and {b.shape[-1]}")
    dtype = graph.result_dtype(a, b, operation="vecdot")
    wide = FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype
    terms = multiply(_conjugated(graph.astype(a, wide)), graph.astype(b, wide))
    return graph.reduce("any", terms, -1) if dtype == BOOL else graph.astype(graph.reduce("sum", terms, -1), dtype)


def matvec(x1: Operand, x2: Operand, /) -> Node:
    return graph.index(matmul(x1, graph.index(tensor(x2), (..., slice(None), None))), (..., slice(None), 0))


def vecmat(x1: Operand, x2: Operand, /) -> Node:
    row = graph.index(_conjugated(tensor(x1)), (..., None, slice(None)))
    return graph.index(matmul(row, x2), (..., 0, slice(None)))


def tensordot(a: Operand, b: Operand, /, axes: Any = 2) -> Node:
    x, y = tensor(a), tensor(b)
    named = axes if isinstance(axes, (tuple, list)) else (range(-operator.index(axes), 0), range(axes))
    left, right = (normalize_axes("tensordot", listed, z.ndim) for listed, z in zip(named, (x, y), strict=True))
    summed = [x.shape[k] for k in left]
    if len(left) != len(right) or not all(map(may_equal, summed, (y.shape[k] for k in right))):
        raise SchemaError(f"error in tensordot: axes {left} of {x.describe()} do not match {right} of {y.describe()}")
    x, y = moveaxis(x, left, range(-len(left), 0)), moveaxis(y, right, range(len(right)))
    rows, columns = x.shape[: x.ndim - len(left)], y.shape[len(right) :]
    matrices = graph.reshape(x, (volume(rows), volume(summed))), graph.reshape(y, (volume(summed), volume(columns)))
    return graph.reshape(MATMUL(*matrices), rows + columns)


def dot(a: Operand, b: Operand) -> Node:
    x, y = tensor(a), tensor(b)
    if not x.ndim or not y.ndim:
        return multiply(x, y)
    return MATMUL(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


def inner(a: Operand, b: Operand, /) -> Node:
    y = tensor(b)
    return dot(a, moveaxis(y, -1, -2) if y.ndim > 1 and tensor(a).ndim else y)


def vdot(a: Operand, b: Operand, /) -> Node:
    return MATMUL(_conjugated(ravel(a)), ravel(b))


def outer(a: Operand, b: Operand) -> Node:
    return multiply(expand_dims(ravel(a), 1), ravel(b))


def kron(a: Operand, b: Operand) -> Node:
    x, y = tensor(a), tensor(b)
    rank = max(x.ndim, y.ndim)
    x, y = (expand_dims(z, tuple(range(rank - z.ndim))) for z in (x, y))
    blocks = multiply(graph.index(x, (slice(None), None) * rank), graph.index(y, (None, slice(None)) * rank))
    return graph.reshape(blocks, map(operator.mul, x.shape, y.shape))


def cross(a: Operand, b: Operand, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Node:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    if x.shape[-1] != 3 or y.shape[-1] != 3:
        raise Unsupported("cross is defined for vectors of length 3")
    u, v = ([graph.index(z, (..., slice(k, k + 1))) for k in range(3)] for z in (x, y))
    parts = [subtract(multiply(u[i], v[j]), multiply(u[j], v[i])) for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(graph.concatenate(parts, -1), -1, axisc)


def trace(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Node:
    return graph.reduce("sum", diagonal(a, offset, axis1, axis2), -1, dtype=dtype)
