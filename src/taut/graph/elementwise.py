"""Elementwise operations. Broadcasting and promotion are implicit, and NumPy's ufuncs decide the dtypes."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from taut.dtypes import BOOL, DType, as_dtype, fits_kernels, name_of
from taut.errors import DTypeError
from taut.graph.leaves import CONSTANT, Operand, as_node
from taut.graph.node import Node, Operation
from taut.graph.sizes import Shape, broadcast_shapes

Kind: TypeAlias = DType | type  # a dtype, or the Python type of a weak scalar

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
_PYTHON_TYPES = {"i": int, "f": float, "c": complex}


def kind_of(x: Node) -> Kind:
    return _PYTHON_TYPES[x.dtype.kind] if x.weak else x.dtype


def result_dtype(*operands: Node, operation: str = "result_type") -> DType:
    """`np.result_type` on nodes."""
    try:
        return np.result_type(*(_PYTHON_TYPES[x.dtype.kind]() if x.weak else x.dtype for x in operands))
    except TypeError as error:
        raise _undefined(operation, operands) from error


def _undefined(operation: str, operands: tuple[Node, ...]) -> DTypeError:
    return DTypeError(f"error in {operation}: not defined for {' and '.join(x.describe() for x in operands)}")


@cache
def _resolve(ufunc: np.ufunc, kinds: tuple[Kind, ...], _weak: tuple[bool, ...]) -> tuple[DType, ...]:
    # `_weak` is only a part of the cache's key: a dtype compares equal to its Python type.
    if all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    return ufunc.resolve_dtypes((*kinds, None))


def _loop(name: str, ufunc: np.ufunc, operands: tuple[Node, ...]) -> tuple[DType, ...]:
    try:
        return _resolve(ufunc, tuple([kind_of(x) for x in operands]), tuple([x.weak for x in operands]))
    except TypeError as error:
        raise _undefined(name, operands) from error


def _infer(name: str, ufunc: np.ufunc, *operands: Node) -> tuple[Shape, DType]:
    loop = _loop(name, ufunc, operands)
    for x, dtype in zip(operands, loop, strict=False):
        if x.weak and x.op is CONSTANT and dtype.kind in "iu" and name not in COMPARISONS:
            dtype.type(x.attrs["value"])  # NumPy's OverflowError where the dtype cannot hold it
    return broadcast_shapes(name, *[x.shape for x in operands]), loop[-1]


_TYPED_LIKE: dict[Operation, np.ufunc] = {}


def _typed_like(ufunc: np.ufunc, name: str, reference: Callable[..., Any]) -> Operation:
    operation = Operation(name, partial(_infer, name, ufunc), reference, elementwise=True)
    _TYPED_LIKE[operation] = ufunc
    return operation


def _through_math(function: Callable[[float], float]) -> Callable[[Any], Any]:
    def reference(x: Any) -> Any:
        x = np.asarray(x)
        values = np.fromiter(map(function, x.astype(float).ravel().tolist()), float, x.size)
        return values.reshape(x.shape).astype(np.cbrt.resolve_dtypes((x.dtype, None))[-1])

    return reference


ERF = _typed_like(np.cbrt, "erf", _through_math(math.erf))
ERFC = _typed_like(np.cbrt, "erfc", _through_math(math.erfc))


@cache
def ufunc_operation(ufunc: np.ufunc) -> Operation:
    """The operation of a ufunc with one result. It is a primitive only if the ufunc is NumPy's own."""
    own = getattr(np, ufunc.__name__, None) is ufunc
    return _typed_like(ufunc, ufunc.__name__ if own else f"ufunc {ufunc.__name__}", ufunc)


def apply(function: str | np.ufunc, *operands: Operand) -> Node:
    """Apply a ufunc, given itself or by its name in NumPy, or "erf" or "erfc"."""
    return _named(function)(*[as_node(x) for x in operands])


@cache
def _named(function: str | np.ufunc) -> Operation:
    if isinstance(function, str):
        return {"erf": ERF, "erfc": ERFC}.get(function) or ufunc_operation(getattr(np, function))
    return ufunc_operation(function)


def _infer_where(condition: Node, x: Node, y: Node) -> tuple[Shape, DType]:
    return broadcast_shapes("where", condition.shape, x.shape, y.shape), result_dtype(x, y, operation="where")


def _infer_cast(x: Node, dtype: DType) -> tuple[Shape, DType]:
    return x.shape, dtype


def _infer_bitcast(x: Node, dtype: DType) -> tuple[Shape, DType]:
    if dtype.itemsize != x.dtype.itemsize or not fits_kernels(dtype) or BOOL in (dtype, x.dtype):
        raise DTypeError(f"error in bitcast: {x.describe()} cannot be read as {name_of(dtype)}")
    return x.shape, dtype


WHERE = Operation("where", _infer_where, np.where, elementwise=True)
CAST = Operation("astype", _infer_cast, lambda x, dtype: np.asarray(x).astype(dtype), elementwise=True)
BITCAST = Operation("bitcast", _infer_bitcast, lambda x, dtype: np.asarray(x).view(dtype), elementwise=True)
# The identity, except that a kernel reports having seen a NaN or an infinity here.
WATCH_FINITE = Operation("watch_finite", lambda x: (x.shape, x.dtype), lambda x: x, elementwise=True)


def where(condition: Operand, x: Operand, y: Operand) -> Node:
    return WHERE(as_node(condition), as_node(x), as_node(y))


def astype(x: Operand, dtype: Any) -> Node:
    node, target = as_node(x), as_dtype(dtype, "astype")
    return node if node.dtype == target and not node.weak else CAST(node, dtype=target)


def bitcast(x: Operand, dtype: Any) -> Node:
    """The same bits as another dtype of the same size."""
    return BITCAST(as_node(x), dtype=as_dtype(dtype, "bitcast"))


def operand_dtypes(node: Node) -> tuple[DType, ...]:
    """The dtypes to which an elementwise node converts its operands before it computes."""
    if node.op is WHERE:
        return BOOL, node.dtype, node.dtype
    if node.op in _TYPED_LIKE:
        return _loop(node.op.name, _TYPED_LIKE[node.op], node.args)[:-1]
    return tuple(x.dtype for x in node.args)
