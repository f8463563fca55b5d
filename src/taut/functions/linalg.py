"""`np.linalg`. Norms fuse, and the factorisations that have one result are library calls, unless they are small."""

import math
import operator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, DType
from taut.errors import SchemaError
from taut.functions import creation, products, views
from taut.functions.arithmetic import absolute, add, sqrt, square
from taut.functions.folds import fold
from taut.functions.operands import Unsupported, concrete, fixed, tensor
from taut.functions.operations import (
    expand_in_kernels,
    last_two_axes,
    library,
    of_each_matrix,
    over_axes,
    sampled_dtype,
)
from taut.functions.products import matmul, tensordot, vecdot
from taut.graph import Node, Operand, Operation, Shape, apply, reduce
from taut.graph.complexes import IMAG, REAL
from taut.graph.movement import normalize_axes
from taut.graph.reductions import reduced_shape
from taut.graph.regions import reduced_axes
from taut.graph.sizes import broadcast_shapes, may_equal

__all__ = [
    "cholesky", "cross", "det", "eigvalsh", "inv", "matmul", "matrix_norm", "matrix_power", "norm", "outer", "pinv",
    "slogdet", "solve", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


class MatrixError(SchemaError, np.linalg.LinAlgError):
    """An operand is not a matrix of the shape that a factorisation needs."""


def _vector_norm(x: Node, axes: tuple[int, ...], keepdims: bool, ord: Any) -> Node:
    total = partial(reduce, "sum", axis=axes, keepdims=keepdims)
    if ord == 2:
        return sqrt(total(add(square(REAL(x)), square(IMAG(x))) if x.dtype.kind == "c" else square(x)))
    if ord == math.inf:
        return fold(np.maximum, absolute(x), axes, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return reduce("min", absolute(x), axes, keepdims)
    if ord in (0, 1):
        return total(absolute(x) if ord else graph.astype(apply("not_equal", x, 0), x.dtype))
    return apply("power", total(apply("power", absolute(x), ord)), np.reciprocal(x.dtype.type(ord)))


def _infer_norm(x: Node, axes: tuple[int, ...], keepdims: bool, ord: Any) -> tuple[Shape, DType]:
    if ord == -math.inf and any(x.shape[k] == 0 for k in axes):
        raise SchemaError(f"error in norm: {x.describe()} has no values along the reduced axes")
    return reduced_shape(x.shape, axes, keepdims), sampled_dtype(np.linalg.norm, 1, x.dtype)


def _expand_norm(x: Node, **attrs: Any) -> Any:
    is_split = x.dtype.char in "FD" and attrs["ord"] == 2
    return _vector_norm(x, **attrs) if is_split else expand_in_kernels(_vector_norm, x, **attrs)


NORM = Operation(
    "norm",
    _infer_norm,
    partial(over_axes, np.linalg.vector_norm),
    _expand_norm,
    can_fail=False,
    needs=reduced_axes,
)


def _inexact(x: Operand) -> Node:
    node = tensor(x)
    return node if node.dtype.kind in "fc" else graph.astype(node, FLOAT64)


def vector_norm(x: Operand, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Node:
    node, order = _inexact(x), 2 if ord is None else concrete(ord, "the order of a norm")
    if isinstance(order, str):
        raise SchemaError(f"error in norm: vectors have no norm of order {order!r}")
    axes = tuple(sorted(normalize_axes("norm", axis, node.ndim)))
    return NORM(node, axes=axes, keepdims=bool(keepdims), ord=float(order))


def _matrix_norm(x: Node, ord: Any, rows: int, columns: int) -> Node:
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=(rows, columns))
    if ord in (2, -2, "nuc"):
        values, axis = svdvals(views.moveaxis(x, (rows, columns), (-2, -1))), -1
    elif ord in (1, -1, math.inf, -math.inf):
        summed, other = (rows, columns) if abs(ord) == 1 else (columns, rows)
        values, axis = reduce("sum", absolute(x), summed), other - (other > summed)
    else:
        raise SchemaError(f"error in norm: matrices have no norm of order {ord!r}")
    if ord == "nuc":
        return reduce("sum", values, axis)
    return fold(np.maximum, values, axis, initial=0) if ord > 0 else reduce("min", values, axis)


def norm(x: Operand, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    node, order, keep = _inexact(x), concrete(ord, "the order of a norm"), concrete(keepdims, "keepdims")
    axes = normalize_axes("norm", axis, node.ndim)
    if len(axes) == 1 or (axis is None and order is None):
        return vector_norm(node, axis=axes, keepdims=keep, ord=order)
    if len(axes) != 2:
        raise SchemaError(f"error in norm: it takes one or two axes, not {len(axes)}")
    result = _matrix_norm(node, order, *axes)
    return views.expand_dims(result, axes) if keep else result


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Any = "fro") -> Node:
    return norm(x, ord, (-2, -1), keepdims)


def _square(x: Node, **_: Any) -> Shape:
    if x.ndim < 2 or not may_equal(*x.shape[-2:]):
        raise MatrixError(f"error in linalg: {x.describe()} is not a square matrix, or a stack of them")
    return x.shape


def _per_matrix(x: Node) -> Shape:
    return _square(x)[:-2]


def _per_row(x: Node, **_: Any) -> Shape:
    return _square(x)[:-1]


def _per_singular_value(x: Node) -> Shape:
    if x.ndim < 2:
        raise MatrixError(f"error in linalg: {x.describe()} is not a matrix, or a stack of them")
    return *x.shape[:-2], min(fixed(dim, "svdvals") for dim in x.shape[-2:])


def _transposed(x: Node) -> Shape:
    return *_per_singular_value(x)[:-1], x.shape[-1], x.shape[-2]


def _solution(a: Node, b: Node) -> Shape:
    batch, core = _square(a)[:-2], b.shape[-2:]
    if not core or not may_equal(a.shape[-1], core[0]):
        raise SchemaError(f"error in solve: {a.describe()} and {b.describe()} do not make a system")
    return broadcast_shapes("solve", batch, b.shape[:-2]) + core


def _infer_power(x: Node, n: int) -> tuple[Shape, DType]:
    return _square(x), sampled_dtype(np.linalg.inv, 2, x.dtype) if n < 0 else x.dtype


INV = of_each_matrix(np.linalg.inv, _square)
DET = of_each_matrix(np.linalg.det, _per_matrix)
SOLVE = library(np.linalg.solve, _solution, rank=2)
CHOLESKY = of_each_matrix(np.linalg.cholesky, _square)
EIGVALSH = of_each_matrix(np.linalg.eigvalsh, _per_row)
SVDVALS = of_each_matrix(np.linalg.svdvals, _per_singular_value)
PINV = of_each_matrix(np.linalg.pinv, _transposed)
MATRIX_POWER = Operation("matrix_power", _infer_power, np.linalg.matrix_power, spans=last_two_axes)
# The sign and the logarithm along a last axis, so that one factorisation gives both.
SLOGDET = Operation(
    "slogdet",
    lambda x: ((*_per_matrix(x), 2), sampled_dtype(np.linalg.det, 2, x.dtype)),
    lambda x: np.stack(np.linalg.slogdet(x), -1),
)
_SlogdetResult = type(np.linalg.slogdet(np.ones((0, 0, 0))))


def _solve_triangular(a: Any, b: Any, lower: bool, check_finite: bool) -> Any:
    """Makes SciPy's call of LAPACK, without the wrappers that take longer. Those only get to raise the errors."""
    scipy = import_module("scipy.linalg")
    x, info = scipy.lapack.dtrtrs(a, b, lower) if a.flags.f_contiguous else scipy.lapack.dtrtrs(a.T, b, not lower, 1)
    if info or (check_finite and not math.isfinite(a.sum() + b.sum())):
        return scipy.solve_triangular(a, b, lower=lower, check_finite=check_finite)
    return x


def _cho_factor(a: Any, lower: bool, check_finite: bool) -> Any:
    scipy = import_module("scipy.linalg")
    factor, info = scipy.lapack.dpotrf(a, lower, clean=False)
    if info or (check_finite and not math.isfinite(a.sum())):
        return scipy.cho_factor(a, lower, check_finite=check_finite)[0]
    return factor


CHO_FACTOR = Operation("cho_factor", lambda a, **_: (_square(a), FLOAT64), _cho_factor)
SOLVE_TRIANGULAR = Operation("solve_triangular", lambda a, b, **_: (_solution(a, b), FLOAT64), _solve_triangular)


def solve_triangular(a: Operand, b: Operand, trans: Any = 0, lower: bool = False, *, check_finite: bool = True) -> Node:
    """SciPy's."""
    matrix, right, (trans, lower, checks) = tensor(a), tensor(b), concrete((trans, lower, check_finite), "an option")
    if matrix.ndim != 2 or right.ndim > 2 or {matrix.dtype, right.dtype} != {FLOAT64} or 0 in right.shape:
        raise Unsupported("solve_triangular is defined for one system of float64")
    if trans not in (0, "N", 1, "T"):
        raise Unsupported("solve_triangular has no definition for this `trans`")
    if trans in (1, "T"):
        matrix, lower = views.matrix_transpose(matrix), not lower
    solution = SOLVE_TRIANGULAR(matrix, right, lower=bool(lower), check_finite=bool(checks))
    return graph.lay_out(solution, (1, 0)) if solution.ndim == 2 else solution


def cho_factor(a: Operand, lower: bool = False, *, check_finite: bool = True) -> tuple[Node, bool]:
    """SciPy's. The other triangle keeps the matrix's own elements."""
    matrix, (lower, checks) = tensor(a), concrete((lower, check_finite), "an option")
    if (matrix.ndim, matrix.dtype) != (2, FLOAT64) or 0 in matrix.shape or type(lower) is not bool:
        raise Unsupported("cho_factor is defined for one matrix of float64")
    return graph.lay_out(CHO_FACTOR(matrix, lower=lower, check_finite=bool(checks)), (1, 0)), lower


def scipy_cholesky(a: Operand, lower: bool = False, *, check_finite: bool = True) -> Node:
    factor, lower = cho_factor(a, lower, check_finite=check_finite)
    return graph.lay_out((creation.tril if lower else creation.triu)(factor), (1, 0))


def cho_solve(c_and_lower: Any, b: Operand, *, check_finite: bool = True) -> Node:
    """SciPy's."""
    factor, lower = c_and_lower
    for trans in (0, 1) if concrete(lower, "lower") else (1, 0):
        b = solve_triangular(factor, b, trans, lower, check_finite=check_finite)
    return tensor(b)


def slogdet(a: Operand) -> Any:
    if (x := tensor(a)).dtype.kind == "c":
        raise Unsupported("slogdet is defined for real matrices")
    both = SLOGDET(x)
    return _SlogdetResult(graph.index(both, (..., 0)), graph.index(both, (..., 1)))


def inv(a: Operand) -> Node:
    return INV(tensor(a))


def pinv(a: Operand) -> Node:
    if 0 in (x := tensor(a)).shape:
        raise Unsupported("the pseudo-inverse of an empty matrix keeps its dtype")
    return PINV(x)


def det(a: Operand) -> Node:
    return DET(tensor(a))


def solve(a: Operand, b: Operand) -> Node:
    return SOLVE(tensor(a), tensor(b))


def cholesky(a: Operand, /, *, upper: bool = False) -> Node:
    return CHOLESKY(tensor(a), upper=bool(concrete(upper, "upper")))


def eigvalsh(a: Operand, UPLO: str = "L") -> Node:
    return EIGVALSH(tensor(a), UPLO=UPLO)


def svdvals(x: Operand, /) -> Node:
    return SVDVALS(tensor(x))


def matrix_power(a: Operand, n: int) -> Node:
    if operator.index(n) == 1:
        raise Unsupported("matrix_power with n=1 returns its operand")
    return MATRIX_POWER(tensor(a), n=operator.index(n))


def outer(x1: Operand, x2: Operand, /) -> Node:
    a, b = tensor(x1), tensor(x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise SchemaError(f"error in outer: {a.describe()} and {b.describe()} must be vectors")
    return products.outer(a, b)


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Node:
    a, b = tensor(x1), tensor(x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise SchemaError(f"error in cross: axis {axis} of {a.describe()} and {b.describe()} must have length 3")
    return products.cross(a, b, axis=axis)


def trace(x: Operand, /, *, offset: int = 0, dtype: Any = None) -> Node:
    return products.trace(x, offset, -2, -1, dtype)
