"""`cov` and `corrcoef` as a matrix product, or for a few variables as sums that share their passes over the data."""

from typing import Any

from taut import graph
from taut.dtypes import FLOAT64
from taut.functions import statistics
from taut.functions.arithmetic import divide, maximum, minimum, multiply, sqrt, subtract
from taut.functions.products import MATMUL
from taut.functions.views import diagonal
from taut.graph import Node
from taut.planner.inlining.rules import Rules

_MOST_VARIABLES = 4
Matrix = list[list[Node]]


def _covariances(node: Node, operands: tuple[Node, ...], rowvar: bool, lost: Any) -> Matrix | None:
    if not node.ndim or node.dims[0] > _MOST_VARIABLES or any(1 in x.shape for x in operands):
        return None
    tables = (graph.index(x, None) if x.ndim == 1 else x if rowvar else graph.transpose(x, (1, 0)) for x in operands)
    rows = [graph.astype(graph.index(table, k), FLOAT64) for table in tables for k in range(table.dims[0])]
    if any(row.shape != rows[0].shape for row in rows) or type(lost) is not int or rows[0].dims[0] <= lost:
        return None
    centred = [subtract(row, graph.reduce("mean", row)) for row in rows]
    share = divide(1.0, graph.size_node(rows[0].dims[0] - lost))
    return [
        [
            multiply(graph.reduce("sum", multiply(centred[min(i, j)], centred[max(i, j)])), share)
            for j in range(len(rows))
        ]
        for i in range(len(rows))
    ]


def _assembled(matrix: Matrix) -> Node:
    flat = graph.concatenate([graph.index(x, None) for row in matrix for x in row])
    return graph.reshape(flat, (len(matrix), len(matrix)))


def _by_product(node: Node, operands: tuple[Node, ...], rowvar: bool, lost: Any) -> Node | None:
    if len(operands) > 1 or not node.ndim or 1 in operands[0].shape:
        return None
    rows = graph.astype(operands[0] if rowvar else graph.transpose(operands[0]), FLOAT64)
    if type(lost) is not int or rows.dims[1] <= lost:
        return None
    centred = subtract(rows, graph.reduce("mean", rows, 1, keepdims=True))
    return multiply(MATMUL(centred, graph.transpose(centred)), divide(1.0, graph.size_node(rows.dims[1] - lost)))


def _cov(node: Node, *operands: Node, rowvar: bool, bias: bool, ddof: Any) -> Node | None:
    given = node, operands, rowvar, int(not bias) if ddof is None else ddof
    return _by_product(*given) if (matrix := _covariances(*given)) is None else _assembled(matrix)


def _corrcoef(node: Node, *operands: Node, rowvar: bool) -> Node | None:
    if (matrix := _covariances(node, operands, rowvar, 1)) is None:
        if (whole := _by_product(node, operands, rowvar, 1)) is None:
            return None
        spreads = sqrt(diagonal(whole))
        return maximum(minimum(divide(divide(whole, graph.index(spreads, (..., None))), spreads), 1.0), -1.0)
    roots = [sqrt(row[k]) for k, row in enumerate(matrix)]
    scaled = [
        [divide(divide(x, a), b) for x, b in zip(row, roots, strict=True)] for row, a in zip(matrix, roots, strict=True)
    ]
    return maximum(minimum(_assembled(scaled), 1.0), -1.0)


RULES: Rules = {statistics.COV: _cov, statistics.CORRCOEF: _corrcoef}
