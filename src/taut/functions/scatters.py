"""Operations that add values into places that the data choose: `ufunc.at`, `bincount` and histograms."""

import operator
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, INT64, DType
from taut.errors import DTypeError, IndexingError, SchemaError
from taut.functions.arithmetic import divide, subtract
from taut.functions.indexing import getitem, marked_key, scatter_key
from taut.functions.operands import Unsupported, concrete, part, stretched, tensor
from taut.functions.operations import same_schema
from taut.functions.views import ravel
from taut.graph import Node, Operand, Operation, Shape
from taut.graph.sizes import may_equal

__all__ = ["bincount", "histogram"]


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


def bincount_within(x: Operand, weights: Operand, length: int) -> Node:
    """`np.bincount(x, weights, length)`, except that it raises IndexError where NumPy's result would be longer."""
    node = tensor(x)
    if 0 in node.shape or node.dtype == np.uint64 or not length > 0:
        raise Unsupported(f"bincount has no definition for {node.describe()} in {length} bins")
    return BINCOUNT(node, *(() if weights is None else (tensor(weights),)), length=length)


def bincount(x: Operand, /, weights: Operand = None, minlength: int = 0) -> Node:
    node, length = tensor(x), operator.index(concrete(minlength, "minlength"))
    if node.dtype.kind not in "iu" or np.iinfo(node.dtype).max >= length:
        raise Unsupported("bincount has a shape that depends on the data")
    return bincount_within(node, weights, length)


def _edges(extremes: Any, bins: int) -> Any:
    return np.histogram_bin_edges(extremes, bins)


def _infer_edges(extremes: Node, bins: int) -> tuple[Shape, DType]:
    return (bins + 1,), _edges(np.arange(2).astype(extremes.dtype), 1).dtype


def _histogram(x: Any, edges: Any, weights: Any = None, *, even: bool, range: Any) -> Any:
    return np.histogram(x, len(edges) - 1 if even else edges, range, weights=weights)[0]


def _infer_histogram(x: Node, edges: Node, *weights: Node, **_: Any) -> tuple[Shape, DType]:
    return (edges.shape[0] - 1,), weights[0].dtype if weights else INT64


BIN_EDGES = Operation("histogram_bin_edges", _infer_edges, _edges)
HISTOGRAM = Operation("histogram", _infer_histogram, _histogram)


def _even_edges(x: Node, bins: int, limits: tuple[Any, ...] | None) -> Node:
    if bins < 1:
        raise SchemaError(f"error in histogram: it needs at least one bin, not {bins}")
    if limits is not None:
        return graph.data(np.histogram_bin_edges(np.empty(0, x.dtype), bins, limits))
    return BIN_EDGES(graph.concatenate([graph.reduce(name, x, keepdims=True) for name in ("min", "max")]), bins=bins)


def histogram(
    a: Operand, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Operand = None
) -> tuple[Node, Node]:
    x, given = tensor(a), [] if weights is None else [tensor(weights)]
    if isinstance(bins, str) or 0 in x.shape or any(z.dtype.kind not in "iuf" for z in (x, *given)):
        raise Unsupported("histogram is defined for real numbers, in bins that are counted or listed")
    if not all(w.ndim == x.ndim and all(map(may_equal, w.shape, x.shape)) for w in given):
        raise SchemaError(f"error in histogram: weights of {given[0].describe()} do not match {x.describe()}")
    x, limits = ravel(x), None
    if even := tensor(bins).ndim == 0:
        limits = None if range is None else tuple(concrete(end, "the range of a histogram") for end in range)
        if not all(np.isscalar(end) for end in limits or ()):
            raise Unsupported("the range of a histogram must be two numbers")
        edges = _even_edges(x, operator.index(concrete(bins, "the number of bins")), limits)
    elif (edges := tensor(bins)).ndim > 1 or edges.shape == (0,) or edges.dtype.kind not in "iuf":
        raise Unsupported(f"histogram has no definition for edges of {edges.describe()}")
    counts = HISTOGRAM(x, edges, *map(ravel, given), even=even, range=limits)
    if concrete(density, "density"):
        widths = graph.astype(subtract(part(edges, 0, 1), part(edges, 0, None, -1)), FLOAT64)
        counts = divide(divide(counts, widths), graph.reduce("sum", counts))
    return counts, edges
