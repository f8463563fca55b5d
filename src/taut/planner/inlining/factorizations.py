"""`det`, `inv`, `solve` and `cholesky` of small matrices, as straight-line arithmetic on their elements.

As in NumPy, the work is done in float64. NumPy itself takes over if a matrix is not finite, or is so near to singular
that LAPACK, which rounds differently, might refuse it.
"""

import math
from collections.abc import Iterable
from functools import reduce
from typing import TypeAlias

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64
from taut.functions import linalg
from taut.functions.arithmetic import absolute, add, divide, equal, greater, less, multiply, sqrt, subtract
from taut.functions.operands import stretched
from taut.functions.views import matrix_transpose
from taut.graph import Node, apply, where
from taut.graph.complexes import COMPLEX, IMAG, REAL
from taut.planner.inlining.rules import Rules
from taut.planner.simplify import REQUIRE

Matrix: TypeAlias = list[list[Node]]  # each element has a value for each matrix of the batch

LARGEST_UNROLLED = 4
_LARGEST_IN_STACKS, _FEWEST_STACKED = 6, 1024  # where the longer code repays its compilation
# Rounding moves a determinant by a few times 2**-52 of the product of the columns' sizes, so this one is not zero.
_LEAST_DETERMINANT = 2.0**-42
_RANGE = 2.0**160  # no product of the pivots overflows or underflows, if each is within this factor of 1
_ZERO, _ONE = graph.constant(np.float64(0)), graph.constant(np.float64(1))


def _is_small(a: Node) -> bool:
    count = a.dims[-1]
    return count <= LARGEST_UNROLLED or (
        count <= _LARGEST_IN_STACKS and a.dtype.kind != "c" and math.prod(a.dims[:-2]) >= _FEWEST_STACKED
    )


def _size(x: Node) -> Node:
    """Measure an element as LAPACK does to choose a pivot."""
    return add(absolute(REAL(x)), absolute(IMAG(x))) if x.dtype.kind == "c" else absolute(x)


def _elements(x: Node) -> Matrix:
    rows, columns = x.dims[-2:]
    wide = graph.astype(x, np.result_type(x.dtype, FLOAT64))
    return [[graph.index(wide, (..., i, j)) for j in range(columns)] for i in range(rows)]


def _required(x: Node, holds: Node) -> Node:
    return COMPLEX(REQUIRE(REAL(x), holds), IMAG(x)) if x.dtype.kind == "c" else REQUIRE(x, holds)


def _assembled(matrix: Matrix, holds: Node, batch: graph.Shape) -> Node:
    def stacked(parts: Iterable[Node], axis: int) -> Node:
        return graph.concatenate([graph.index(part, (..., None, *[slice(None)] * (-1 - axis))) for part in parts], axis)

    return stacked(
        (stacked((stretched(_required(stretched(x, batch), holds), batch) for x in row), -1) for row in matrix), -2
    )


def _every(conditions: Iterable[Node]) -> Node:
    return reduce(lambda a, b: apply("logical_and", a, b), conditions)


def _in_range(size: Node) -> Node:
    return _every([less(size, _RANGE), greater(size, 1 / _RANGE)])


def _eliminate(rows: Matrix) -> list[Node]:
    """Gaussian elimination with partial pivoting, in place. Returns where each exchange of two rows was made."""
    exchanges = []
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            exchanges.append(larger := greater(_size(rows[i][k]), _size(rows[k][k])))
            for j in range(k, len(rows[k])):
                rows[k][j], rows[i][j] = where(larger, rows[i][j], rows[k][j]), where(larger, rows[k][j], rows[i][j])
        pivot = where(equal(rows[k][k], 0), 1, rows[k][k])  # below a zero there are only zeros
        for row in rows[k + 1 :]:
            factor = divide(row[k], pivot)
            for j in range(k + 1, len(row)):
                row[j] = subtract(row[j], multiply(factor, rows[k][j]))
    return exchanges


def _column_sizes(rows: Matrix) -> list[Node]:
    return [reduce(add, map(_size, column)) for column in zip(*rows, strict=True)]


def _determinant(rows: Matrix) -> Node:
    return reduce(multiply, (row[k] for k, row in enumerate(rows)))


def _det(node: Node, a: Node) -> Node | None:
    if not _is_small(a):
        return None
    rows = _elements(a)
    exchanges = _eliminate(rows)
    sizes = [_size(row[k]) for k, row in enumerate(rows)]
    holds = _every(apply("logical_or", _in_range(size), equal(size, 0)) for size in sizes)
    product = _determinant(rows)
    if exchanges:
        product = where(reduce(lambda a, b: apply("logical_xor", a, b), exchanges), apply("negative", product), product)
    return _required(add(product, 0), holds)  # NumPy's zero is positive


def _slogdet(node: Node, a: Node) -> Node | None:
    if (found := _det(node, a)) is None or a.dims[-1] > LARGEST_UNROLLED:
        return None
    return graph.concatenate(
        [graph.index(x, (..., None)) for x in (apply("sign", found), apply("log", absolute(found)))], -1
    )


def _solved(left: Matrix, right: Matrix) -> tuple[Matrix, Node]:
    """The solution, and where it can be trusted."""
    count, sizes = len(left), _column_sizes(left)
    rows = [own + given for own, given in zip(left, right, strict=True)]
    _eliminate(rows)
    regular = greater(_size(_determinant(rows)), multiply(reduce(multiply, sizes), _LEAST_DETERMINANT))
    for k in reversed(range(count)):
        for j in range(count, len(rows[k])):
            known = (multiply(rows[k][i], rows[i][j]) for i in reversed(range(k + 1, count)))
            rows[k][j] = divide(reduce(subtract, known, rows[k][j]), rows[k][k])
    return [row[count:] for row in rows], _every([regular, *map(_in_range, sizes)])


def _inv(node: Node, a: Node) -> Node | None:
    if not _is_small(a):
        return None
    count = a.dims[-1]
    identity = [[_ONE if i == j else _ZERO for j in range(count)] for i in range(count)]
    return _assembled(*_solved(_elements(a), identity), node.shape[:-2])


def _solve(node: Node, a: Node, b: Node) -> Node | None:
    right = b if b.ndim > 1 else graph.index(b, (..., None))
    if not _is_small(a):
        return None
    if right.dims[-1] > LARGEST_UNROLLED:  # the columns are one more axis of the batch
        columns = graph.index(matrix_transpose(right), (..., None))
        solutions = _solved(_elements(graph.index(a, (..., None, slice(None), slice(None)))), _elements(columns))
        return matrix_transpose(graph.index(_assembled(*solutions, (*node.shape[:-2], node.shape[-1])), (..., 0)))
    batch = node.shape[: -min(b.ndim, 2)]
    return graph.reshape(_assembled(*_solved(_elements(a), _elements(right)), batch), node.shape)


def _cholesky(node: Node, a: Node, upper: bool) -> Node | None:
    if not _is_small(a) or a.dtype.kind == "c":
        return None
    count, given = a.dims[-1], _elements(a)
    lower = [[_ZERO] * count for _ in range(count)]
    kept = []  # the share of each diagonal element that elimination leaves
    for j in range(count):
        for i in range(j, count):
            products = (multiply(lower[i][k], lower[j][k]) for k in range(j))
            rest = reduce(subtract, products, given[j][i] if upper else given[i][j])
            lower[i][j] = sqrt(rest) if i == j else divide(rest, lower[j][j])
        kept.append(lower[j][j])
    diagonal = [given[k][k] for k in range(count)]
    determinant = apply("square", reduce(multiply, kept))
    definite = greater(determinant, multiply(reduce(multiply, diagonal), _LEAST_DETERMINANT))
    factor = [list(column) for column in zip(*lower, strict=True)] if upper else lower
    return _assembled(factor, _every([definite, *map(_in_range, diagonal)]), node.shape[:-2])


def _all_finite(matrix: Matrix) -> Node:
    return _every(apply("isfinite", x) for row in matrix for x in row)


def _cho_factor(node: Node, a: Node, lower: bool, check_finite: bool) -> Node | None:
    if (factor := _cholesky(node, a, not lower)) is None:
        return None
    given = _elements(a)
    for i, row in enumerate(_elements(factor)):
        given[i] = [x if (j <= i if lower else j >= i) else given[i][j] for j, x in enumerate(row)]
    return _assembled(given, _all_finite(given), ())


def _solve_triangular(node: Node, a: Node, b: Node, lower: bool, check_finite: bool) -> Node | None:
    """Substitutes whole rows of `b`. A zero pivot, or anything that is not finite, is left to SciPy."""
    if not _is_small(a):
        return None
    given, order = _elements(a), range(a.dims[0])[:: 1 if lower else -1]
    rows: dict[int, Node] = {}
    for k in order:
        known = (multiply(given[k][i], row) for i, row in rows.items())
        rows[k] = divide(reduce(subtract, known, graph.index(b, slice(k, k + 1))), given[k][k])
    solution = graph.concatenate([rows[k] for k in sorted(rows)], 0)
    pivots = (apply("not_equal", given[k][k], 0) for k in order)
    return _required(solution, _every([*pivots, _all_finite(given), graph.reduce("all", apply("isfinite", b))]))


RULES: Rules = {
    linalg.DET: _det,
    linalg.SLOGDET: _slogdet,
    linalg.INV: _inv,
    linalg.SOLVE: _solve,
    linalg.CHOLESKY: _cholesky,
    linalg.CHO_FACTOR: _cho_factor,
    linalg.SOLVE_TRIANGULAR: _solve_triangular,
}
