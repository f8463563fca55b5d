"""Reductions and running totals. Every reduction has the attributes `axes`, sorted, and `keepdims`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from taut.dtypes import FLOAT32, FLOAT64, DType, as_dtype, fits_kernels, is_float
from taut.errors import DTypeError, SchemaError
from taut.graph.elementwise import apply, astype
from taut.graph.leaves import Operand, as_node, size_node
from taut.graph.movement import index, normalize_axes, normalize_axis, reshape
from taut.graph.node import Node, Operation, along_axis
from taut.graph.regions import earlier_on_axis, reduced_axes
from taut.graph.sizes import Shape, volume

_NEED_A_VALUE = ("min", "max", "argmin", "argmax")


@cache
def _numpy_dtype(name: str, operand: DType, requested: DType | None) -> DType:
    options = {} if requested is None else {"dtype": requested}
    dtype: DType = getattr(np, name)(np.zeros((1, 1), operand), axis=0, **options).dtype
    return dtype


def _result_dtype(name: str, x: Node, requested: DType | None) -> DType:
    try:
        return _numpy_dtype(name, x.dtype, requested)
    except TypeError as error:
        raise DTypeError(f"error in {name}: not defined for {x.describe()}") from error


def reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keepdims or axis not in axes)


def _infer(
    name: str, x: Node, axes: tuple[int, ...], keepdims: bool, dtype: DType | None = None, ddof: float = 0
) -> tuple[Shape, DType]:
    if name in _NEED_A_VALUE and any(x.shape[axis] == 0 for axis in axes):
        raise SchemaError(f"error in {name}: {x.describe()} has no values along the reduced axes")
    return reduced_shape(x.shape, axes, keepdims), _result_dtype(name, x, dtype)


def _in_numpy(name: str, x: Any, **options: Any) -> Any:
    """A total in a float of 8 bits or fewer would stop growing after a handful of values."""
    dtype = np.asarray(x).dtype
    if dtype.itemsize > 1 or not is_float(dtype) or name in (*_NEED_A_VALUE, "any", "all") or "dtype" in options:
        return getattr(np, name)(x, **options)
    return getattr(np, name)(np.asarray(x, FLOAT32), **options).astype(dtype)


def _reduction(name: str, expand: Callable[..., Node] | None = None) -> Operation:
    function, is_arg = partial(_in_numpy, name), name.startswith("arg")

    def reference(x: Any, axes: tuple[int, ...], **options: Any) -> Any:
        return function(x, axis=axes[0] if is_arg else axes, **options)

    return Operation(
        name, partial(_infer, name), reference, expand, can_fail=False, needs=reduced_axes, hides_nan=is_arg
    )


def without_axes(x: Node, axes: tuple[int, ...]) -> Node:
    """`x` without these axes of length 1."""
    return index(x, tuple(0 if axis in axes else slice(None) for axis in range(x.ndim)))


def _widened(x: Node, dtype: DType | None) -> Node:
    """The operand in the dtype that a mean is taken in."""
    if dtype is not None:
        x = astype(x, dtype)
    if not is_float(x.dtype):
        return astype(x, FLOAT64)
    return astype(x, FLOAT32) if x.dtype.itemsize < 4 else x


def _has_definition(x: Node, dtype: DType | None) -> bool:
    return fits_kernels(x.dtype) and (dtype is None or is_float(dtype))


def _expand_mean(x: Node, axes: tuple[int, ...], keepdims: bool, dtype: DType | None = None) -> Any:
    if not _has_definition(x, dtype):
        return NotImplemented
    # Narrow integers have an exact integer sum, which is quicker than converting each of them.
    exact = dtype is None and not is_float(x.dtype) and x.dtype.itemsize <= 2
    total = reduce("sum", x if exact else _widened(x, dtype), axes, keepdims=True)
    count = size_node(volume(x.shape[axis] for axis in axes))
    mean = astype(apply("divide", total, count), _result_dtype("mean", x, dtype))
    return mean if keepdims else without_axes(mean, axes)  # last, so that a mean and a variance share the rest


def _expand_variance(
    name: str, x: Node, axes: tuple[int, ...], keepdims: bool, dtype: DType | None = None, ddof: float = 0
) -> Any:
    if not _has_definition(x, dtype):
        return NotImplemented
    wide = _widened(x, dtype)
    centre = reduce("mean", wide if dtype is not None or is_float(x.dtype) else x, axes, keepdims=True)
    total = reduce("sum", apply("square", apply("subtract", wide, centre)), axes, keepdims)
    count = size_node(volume(x.shape[axis] for axis in axes))
    freedom = astype(apply("maximum", apply("subtract", count, ddof), 0), wide.dtype) if ddof else count
    variance = apply("divide", total, freedom)
    return astype(apply("sqrt", variance) if name == "std" else variance, _result_dtype(name, x, dtype))


def _scan(name: str) -> Operation:
    def infer(x: Node, axis: int, dtype: DType | None = None) -> tuple[Shape, DType]:
        return x.shape, _result_dtype(name, x, dtype)

    return Operation(name, infer, partial(_in_numpy, name), can_fail=False, spans=along_axis, needs=earlier_on_axis)


REDUCTIONS = {name: _reduction(name) for name in ("sum", "prod", "any", "all", *_NEED_A_VALUE)} | {
    "mean": _reduction("mean", _expand_mean),
    "var": _reduction("var", partial(_expand_variance, "var")),
    "std": _reduction("std", partial(_expand_variance, "std")),
}
SCANS = {name: _scan(name) for name in ("cumsum", "cumprod")}


def _options(name: str, dtype: Any, ddof: float = 0) -> dict[str, Any]:
    return ({} if dtype is None else {"dtype": as_dtype(dtype, name)}) | ({"ddof": ddof} if ddof else {})


def reduce(name: str, x: Operand, axis: Any = None, keepdims: bool = False, dtype: Any = None, ddof: float = 0) -> Node:
    """The reduction that NumPy knows by this name."""
    node = as_node(x)
    if name.startswith("arg"):
        if node.ndim != 1 and (axis is None or node.ndim == 0):
            flat = reduce(name, reshape(node, -1), axis)
            return reshape(flat, (1,) * node.ndim) if keepdims else flat
        axis = normalize_axis(name, 0 if axis is None else axis, node.ndim)
    elif node.ndim == 0 and axis in (0, -1) and REDUCTIONS[name].expand is None:
        axis = None  # NumPy's ufuncs allow this
    axes = tuple(sorted(normalize_axes(name, axis, node.ndim)))
    return REDUCTIONS[name](node, axes=axes, keepdims=bool(keepdims), **_options(name, dtype, ddof))


def scan(name: str, x: Operand, axis: int | None = None, dtype: Any = None) -> Node:
    """NumPy's cumsum or cumprod, over the flattened values if no axis is given."""
    node = as_node(x)
    if node.ndim != 1 and (axis is None or node.ndim == 0):
        node = reshape(node, -1)
    return SCANS[name](node, axis=normalize_axis(name, axis or 0, node.ndim), **_options(name, dtype))
