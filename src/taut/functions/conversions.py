"""Functions that turn a value into an array of some dtype and memory order."""

from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import DType, as_dtype
from taut.functions.operands import Unsupported, check_cast, stored_as, tensor
from taut.functions.views import atleast_1d, expand_dims
from taut.graph import Node, Operand

__all__ = ["array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "astype", "copy"]


def dtype_named(spec: Any) -> DType:
    """The dtype that `dtype=` asks for. Nodes are in native byte order, and their text has a known width."""
    dtype = as_dtype(spec)
    if not dtype.itemsize or dtype.subdtype or dtype != np.dtype(spec):
        raise Unsupported(f"the graph has no dtype {spec}")
    return dtype


def in_order(x: Node, order: str | None) -> Node:
    if order not in ("C", "F", "K", "A", None):
        raise Unsupported(f"order={order!r} has no definition")
    if x.ndim < 2 or order in ("K", None):
        return x
    if order == "A":
        raise Unsupported("order='A' depends on the layout in memory")
    return graph.lay_out(x, None if order == "C" else range(x.ndim)[::-1])


def asarray(a: Operand, dtype: Any = None, order: str | None = None) -> Node:
    if dtype is None:
        return in_order(tensor(a), order)
    return in_order(stored_as(a, dtype_named(dtype)), order)


asanyarray = asarray


def array(object: Operand, dtype: Any = None, *, copy: bool = True, order: str | None = "K", ndmin: int = 0) -> Node:
    if copy is not True:
        raise Unsupported("whether np.array copies depends on the layout in memory")
    x = asarray(object, dtype, order)
    return expand_dims(x, tuple(range(ndmin - x.ndim))) if ndmin > x.ndim else x


def ascontiguousarray(a: Operand, dtype: Any = None) -> Node:
    return asarray(atleast_1d(asarray(a, dtype)), order="C")


def asfortranarray(a: Operand, dtype: Any = None) -> Node:
    return asarray(atleast_1d(asarray(a, dtype)), order="F")


def copy(a: Operand, order: str | None = "K") -> Node:
    return asarray(a, order=order)


def astype(x: Operand, dtype: Any, order: str | None = "K", casting: str = "unsafe", *, copy: bool = True) -> Node:
    node = tensor(x)
    if casting != "unsafe":
        check_cast("astype", node.dtype, as_dtype(dtype, "astype"), casting)
    return asarray(node, as_dtype(None) if dtype is None else dtype, order)
