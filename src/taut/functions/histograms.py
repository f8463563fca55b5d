"""`np.histogram` and `np.histogram2d`, for bins that are counted or listed. NumPy itself works out the edges."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, INT64, DType
from taut.errors import SchemaError
from taut.functions.arithmetic import divide, subtract
from taut.functions.operands import Unsupported, concrete, part, tensor
from taut.functions.views import ravel
from taut.graph import Node, Operand, Operation, Shape
from taut.graph.sizes import may_equal

__all__ = ["histogram", "histogram2d"]


def _grid_edges(values: Any, bins: int, limits: Any = None) -> Any:
    """Those of `np.histogram2d`, which may have another dtype than `np.histogram`'s."""
    if limits is None and -np.inf < values[0] < values[1] < np.inf:  # the extremes; this spares making a histogram
        return np.linspace(values[0], values[1], bins + 1)
    return np.histogramdd(values[:, None], [bins], [limits])[1][0]


def _infer_edges(extremes: Node, function: Callable[..., Any], bins: int) -> tuple[Shape, DType]:
    return (bins + 1,), function(np.arange(2).astype(extremes.dtype), 1).dtype


BIN_EDGES = Operation("histogram_bin_edges", _infer_edges, lambda extremes, function, bins: function(extremes, bins))


def _limits(range: Any) -> tuple[Any, ...] | None:
    limits = None if range is None else tuple(concrete(end, "the range of a histogram") for end in range)
    if not all(map(np.isscalar, limits or ())):
        raise Unsupported("the range of a histogram must be two numbers")
    return limits


def _edges(function: Callable[..., Any], x: Node, bins: Any, range: Any) -> Node:
    given = tensor(bins)
    if given.ndim > 1 or 0 in given.shape or given.dtype.kind not in "iuf":
        raise Unsupported(f"a histogram has no definition for bins of {given.describe()}")
    if given.ndim:
        return given
    if (count := operator.index(concrete(bins, "the number of bins"))) < 1:
        raise SchemaError(f"error in histogram: it needs at least one bin, not {count}")
    if range is not None:
        return graph.data(function(np.empty(0, x.dtype), count, _limits(range)))
    extremes = graph.concatenate([graph.reduce(name, x, keepdims=True) for name in ("min", "max")])
    return BIN_EDGES(extremes, function=function, bins=count)


def _samples(*operands: Operand) -> list[Node]:
    """The values, and the weights if there are any."""
    nodes = [tensor(x) for x in operands if x is not None]
    if any(0 in x.shape or x.dtype.kind not in "iuf" for x in nodes):
        raise Unsupported("a histogram is defined for real numbers, of which there must be some")
    if not all(x.ndim == nodes[0].ndim and all(map(may_equal, x.shape, nodes[0].shape)) for x in nodes):
        raise SchemaError(f"error in histogram: {' and '.join(x.describe() for x in nodes)} must have one shape")
    return nodes


def _widths(edges: Node) -> Node:
    return graph.astype(subtract(part(edges, 0, 1), part(edges, 0, None, -1)), FLOAT64)


def _histogram(x: Any, edges: Any, weights: Any = None, *, even: bool, range: Any) -> Any:
    return np.histogram(x, len(edges) - 1 if even else edges, range, weights=weights)[0]


def _infer_histogram(x: Node, edges: Node, *weights: Node, **_: Any) -> tuple[Shape, DType]:
    return (edges.shape[0] - 1,), weights[0].dtype if weights else INT64


HISTOGRAM = Operation("histogram", _infer_histogram, _histogram)


def histogram(
    a: Operand, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Operand = None
) -> tuple[Node, Node]:
    x, *given = map(ravel, _samples(a, weights))
    edges, even = _edges(np.histogram_bin_edges, x, bins, range), tensor(bins).ndim == 0
    counts = HISTOGRAM(x, edges, *given, even=even, range=_limits(range) if even else None)
    if concrete(density, "density"):
        counts = divide(divide(counts, _widths(edges)), graph.reduce("sum", counts))
    return counts, edges


def _histogram2d(x: Any, y: Any, rows: Any, columns: Any, weights: Any = None) -> Any:
    return np.histogram2d(x, y, [rows, columns], weights=weights)[0]


def _infer_histogram2d(x: Node, y: Node, rows: Node, columns: Node, *weights: Node) -> tuple[Shape, DType]:
    return (rows.shape[0] - 1, columns.shape[0] - 1), FLOAT64


HISTOGRAM2D = Operation("histogram2d", _infer_histogram2d, _histogram2d)


def histogram2d(
    x: Operand, y: Operand, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Operand = None
) -> tuple[Node, Node, Node]:
    first, second, *given = _samples(x, y, weights)
    is_pair = isinstance(bins, (tuple, list)) and len(bins) == 2
    is_ambiguous = not is_pair and any(may_equal(dim, n) for dim in tensor(bins).shape for n in (1, 2))
    if first.ndim != 1 or is_ambiguous or (range is not None and len(range) != 2):
        raise Unsupported("histogram2d is defined for two vectors, with bins and a range for both or for each")
    samples = [graph.astype(z, graph.result_dtype(first, second)) for z in (first, second)]
    each = zip(samples, bins if is_pair else [bins] * 2, [None] * 2 if range is None else range, strict=True)
    rows, columns = (_edges(_grid_edges, *axis) for axis in each)
    counts = HISTOGRAM2D(*samples, rows, columns, *given)
    if concrete(density, "density"):
        per_area = divide(divide(counts, graph.index(_widths(rows), (..., None))), _widths(columns))
        counts = divide(per_area, graph.reduce("sum", counts))
    return counts, rows, columns
