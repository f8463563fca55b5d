"""`ufunc.reduce` and `ufunc.accumulate`, on which the named reductions stand."""

from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, DType, as_dtype
from taut.errors import DTypeError, SchemaError
from taut.functions.operands import Unsupported, operand, stored_as, stretched, tensor
from taut.graph import Node, Operand, Operation, Shape
from taut.graph.movement import normalize_axes, normalize_axis
from taut.graph.node import along_axis
from taut.graph.reductions import reduced_shape
from taut.graph.regions import earlier_on_axis, reduced_axes

_REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}
_SCANS: dict[np.ufunc, str] = {np.add: "cumsum", np.multiply: "cumprod"}


def _infer_reduce(x: Node, ufunc: str, axes: tuple[int, ...], keepdims: bool, dtype: Any) -> tuple[Shape, DType]:
    sample = np.ones([0 if dim == 0 else 1 for dim in x.shape], x.dtype)
    return reduced_shape(x.shape, axes, keepdims), _reduce(sample, ufunc, axes, keepdims, dtype).dtype


def _reduce(x: Any, ufunc: str, axes: tuple[int, ...], keepdims: bool, dtype: Any) -> Any:
    return np.asarray(getattr(np, ufunc).reduce(x, axes, dtype, keepdims=keepdims))


def _accumulate(x: Any, ufunc: str, axis: int, dtype: Any) -> Any:
    return getattr(np, ufunc).accumulate(x, axis, dtype)


def _infer_accumulate(x: Node, ufunc: str, axis: int, dtype: Any) -> tuple[Shape, DType]:
    return x.shape, _accumulate(np.ones(1, x.dtype), ufunc, 0, dtype).dtype


REDUCE = Operation("reduce", _infer_reduce, _reduce, needs=reduced_axes)
ACCUMULATE = Operation(
    "accumulate", _infer_accumulate, _accumulate, can_fail=False, spans=along_axis, needs=earlier_on_axis
)


def _library_options(ufunc: np.ufunc, dtype: Any) -> dict[str, Any]:
    if getattr(np, ufunc.__name__, None) is not ufunc:
        raise Unsupported(f"the ufunc {ufunc.__name__} is not NumPy's")
    return {"ufunc": ufunc.__name__, "dtype": None if dtype is None else as_dtype(dtype, ufunc.__name__)}


def selection(operation: str, where: Operand, shape: Shape) -> Node:
    """The `where=` of a reduction, at the operand's shape."""
    mask = operand(where)
    if mask.dtype != BOOL:
        raise DTypeError(f"error in {operation}: where= must be boolean, not {mask.describe()}")
    return stretched(mask, shape)


def fold(
    ufunc: np.ufunc,
    x: Operand,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Node:
    node, name = tensor(x), _REDUCTIONS.get(ufunc)
    plain = initial is None and where is True
    if name is None or (dtype is not None and ufunc not in _SCANS):
        if not plain:
            raise Unsupported(f"{ufunc.__name__}.reduce has no definition with initial= or where=")
        axes = normalize_axes(ufunc.__name__, axis, node.ndim)
        return REDUCE(node, axes=axes, keepdims=bool(keepdims), **_library_options(ufunc, dtype))
    if plain:
        return graph.reduce(name, node, axis, keepdims, dtype)
    if ufunc.identity is None:
        return _extreme_from(ufunc, node, axis, keepdims, initial, where)
    if where is not True:
        node = graph.where(selection(name, where, node.shape), node, stored_as(ufunc.identity, node.dtype))
    result = graph.reduce(name, node, axis, keepdims, dtype)
    return result if initial is None else graph.apply(ufunc, _start(initial, result.dtype), result)


def _start(initial: Operand, dtype: DType) -> Node:
    start = stored_as(initial, dtype)
    if start.ndim:
        raise SchemaError(f"error in reduce: initial= must be a scalar, not {start.describe()}")
    return start


def _extreme_from(ufunc: np.ufunc, x: Node, axis: Any, keepdims: bool, initial: Operand, where: Operand) -> Node:
    name = _REDUCTIONS[ufunc]
    if initial is None:
        raise SchemaError(f"error in {name}: where= needs initial=, since {name} has no identity")
    start, axes = _start(initial, x.dtype), normalize_axes(name, axis, x.ndim)
    if where is not True:
        x = graph.where(selection(name, where, x.shape), x, start)
    if any(x.shape[k] == 0 for k in axes):
        return graph.broadcast_to(start, reduced_shape(x.shape, axes, keepdims))
    return graph.apply(ufunc, start, graph.reduce(name, x, axes, keepdims))


def accumulate(ufunc: np.ufunc, x: Operand, axis: int = 0, dtype: Any = None) -> Node:
    node = tensor(x)
    if not node.ndim:
        raise DTypeError(f"error in {ufunc.__name__}.accumulate: a scalar has no axis")
    axis = normalize_axis(ufunc.__name__, axis, node.ndim)
    if ufunc in _SCANS:
        return graph.scan(_SCANS[ufunc], node, axis, dtype)
    return ACCUMULATE(node, axis=axis, **_library_options(ufunc, dtype))
