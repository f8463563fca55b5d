"""Operations that add values into places that the data choose: `ufunc.at` and `bincount`."""

import operator
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, INT64, DType
from taut.errors import DTypeError, IndexingError, SchemaError
from taut.functions.indexing import getitem, marked_key, scatter_key
from taut.functions.operands import Unsupported, concrete, stretched, tensor
from taut.functions.operations import same_schema
from taut.graph import Dim, Node, Operand, Operation, Shape
from taut.graph.sizes import may_equal

__all__ = ["bincount"]


def _applied_at(x: Any, value: Any, *indices: Any, ufunc: np.ufunc, key: tuple[Any, ...]) -> Any:
    result = np.array(x)
    ufunc.at(result, scatter_key(key, indices), value)
    return result


UFUNC_AT = Operation("ufunc_at", same_schema, _applied_at)


def ufunc_at(ufunc: np.ufunc, x: Operand, key: Any, value: Operand) -> Node:
    """What `x` holds after `ufunc.at(x, key, value)`, for a ufunc of two operands."""
    node, given = tensor(x), tensor(value)
    if getattr(np, ufunc.__name__, None) is not ufunc or (ufunc.nin, ufunc.nout, ufunc.signature) != (2, 1, None):
        raise Unsupported(f"{ufunc.__name__}.at has no definition")
    if given.dtype.kind == "c" and node.dtype.kind != "c":
        raise Unsupported("a cast discards imaginary parts")
    chosen = getitem(node, key)
    # Left to itself, NumPy 2.4 reads past the end of a vector that it broadcasts against an index of higher rank.
    given = stretched(given, chosen.shape) if given.ndim else given
    graph.apply(ufunc, chosen, given)  # raises now if the dtypes do not suit
    marked, indices = marked_key(key)
    return UFUNC_AT(node, given, *indices, ufunc=ufunc, key=marked)


def _scatter_add(values: Any, *indices: Any, shape: tuple[int, ...]) -> Any:
    totals = np.zeros(shape, values.dtype)
    np.add.at(totals, indices, values)
    return totals


SCATTER_ADD = Operation("scatter_add", lambda values, *_, shape: (shape, values.dtype), _scatter_add)


def scatter_add(values: Node, indices: tuple[Node, ...], shape: Shape) -> Node:
    """The transpose of a gather. `values` has the shape that `take` gives for these indices into `shape`."""
    return SCATTER_ADD(values, *indices, shape=shape)


def _counted(x: Any, weights: Any = None, *, length: int) -> Any:
    if x.size and x.max() >= length:
        raise IndexingError(f"error in bincount: {x.max()} is out of range for {length} bins")
    return np.bincount(x, weights, length)


def _infer_bincount(x: Node, *weights: Node, length: int) -> tuple[Shape, DType]:
    if x.ndim != 1 or not all(w.ndim == 1 and may_equal(w.shape[0], x.shape[0]) for w in weights):
        listed = " and ".join(z.describe() for z in (x, *weights))
        raise SchemaError(f"error in bincount: it needs vectors of one length, not {listed}")
    if not np.can_cast(x.dtype, INT64) or not all(np.can_cast(w.dtype, FLOAT64) for w in weights):
        raise DTypeError(f"error in bincount: it needs integers and real weights, not {x.describe()}")
    return (length,), FLOAT64 if weights else INT64


BINCOUNT = Operation("bincount", _infer_bincount, _counted)


def bincount_within(x: Operand, weights: Operand, length: Dim) -> Node:
    """`np.bincount(x, weights, length)`, except that it raises IndexError where NumPy's result would be longer."""
    node = tensor(x)
    if 0 in node.shape or node.dtype == np.uint64 or (isinstance(length, int) and length <= 0):
        raise Unsupported(f"bincount has no definition for {node.describe()} in {length} bins")
    return BINCOUNT(node, *(() if weights is None else (tensor(weights),)), length=length)


def bincount(x: Operand, /, weights: Operand = None, minlength: int = 0) -> Node:
    node, length = tensor(x), operator.index(concrete(minlength, "minlength"))
    if node.dtype.kind not in "iu" or np.iinfo(node.dtype).max >= length:
        raise Unsupported("bincount has a shape that depends on the data")
    return bincount_within(node, weights, length)
