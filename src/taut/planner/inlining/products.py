"""Matrix products and einsums as sums of products, where BLAS would spend its time on memory or on getting started."""

from functools import partial, reduce
from itertools import accumulate
from math import prod
from typing import Any

from taut import graph
from taut.dtypes import BOOL, FLOAT32, FLOAT64, DType, is_float
from taut.functions import einstein, filters, linalg, products
from taut.functions.arithmetic import multiply
from taut.functions.products import MATMUL
from taut.graph import Node
from taut.graph.complexes import COMPLEX, IMAG, REAL
from taut.planner.inlining.rules import Rules
from taut.planner.kernel import SUM_RUN
from taut.planner.simplify import REQUIRE
from taut.planner.tiling import is_streamed

_SHORT_SIDE = 4
_SMALL_SIDE = 8
_SMALL_PRODUCT = 16**3  # multiplications for one pair of matrices
_TILED_SIDE, _TILED_FACE = 48, 400
_MOST_PRODUCTS = 2**26  # in an einsum, whose partial results may be a fourteenth of that
_HIGHEST_POWER = 16
_SMALL_COMPLEX = 12
_UNSPLIT = 32  # a longer sum across rows goes through partial results, which would outgrow the operands


def _widened(x: Node, dtype: DType) -> Node:
    """NumPy sums products of 16-bit floats in float32."""
    x = graph.astype(x, dtype)
    return graph.astype(x, FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def _suits_kernels(dtype: DType, rows: int, inner: int, columns: int, is_batch: bool) -> bool:
    """Tell whether kernels beat BLAS, which NumPy calls once for each matrix of a batch."""
    _, middle, longest = sorted((rows, inner, columns))
    if dtype.kind == "c":
        is_short = min(middle, inner) <= _SHORT_SIDE - (not is_batch) or longest <= _SMALL_COMPLEX
        return is_short or (min(rows, columns) == 1 and longest <= _UNSPLIT)
    if dtype not in (FLOAT32, FLOAT64):  # which BLAS does not have
        return inner <= _UNSPLIT or min(rows, columns) <= _SMALL_SIDE
    if min(rows, columns) == 1:
        # On rows of two or three vectors, kernels spend too long starting and ending.
        return middle <= _UNSPLIT if is_batch else not (10 < middle < 40 and longest > 2048)
    if is_batch:
        return min(rows, inner, columns) <= _SHORT_SIDE or max(inner, columns) <= _SMALL_SIDE
    is_thin = min(rows, inner) < _SHORT_SIDE or columns <= _SHORT_SIDE or max(inner, columns) < _SMALL_SIDE
    return is_thin or rows * inner * columns <= _SMALL_PRODUCT


def _suits_tiles(dtype: DType, rows: int, inner: int, columns: int, is_batch: bool) -> bool:
    """Tell whether BLAS would spend as long on packing as on multiplying, and leave threads that hinder kernels."""
    if dtype not in (FLOAT32, FLOAT64):
        return dtype.kind in "iu" and min(rows, columns) >= 16
    shortest, middle, longest = sorted((rows, inner, columns))
    if is_batch:
        return longest <= _TILED_SIDE // 2 or inner <= SUM_RUN
    if rows <= _SMALL_SIDE and is_streamed(inner, columns):  # a small batch through a large layer
        return True
    return inner <= SUM_RUN or shortest * middle <= _TILED_FACE or longest <= _TILED_SIDE


def _matmul(node: Node, a: Node, b: Node, has_tiles: bool = False) -> Node | None:
    left = a if a.ndim > 1 else graph.index(a, None)
    right = b if b.ndim > 1 else graph.index(b, (..., None))
    rows, (inner, columns) = left.dims[-2], right.dims[-2:]
    # A batch of rows against one matrix is one product.
    is_batch = prod(right.dims[:-2]) > 1
    stacked = rows if is_batch else prod(left.dims[:-1])
    sizes = node.dtype, stacked, inner, columns, is_batch
    if _suits_kernels(*sizes) or (has_tiles and _suits_tiles(*sizes)):
        left, right = graph.index(left, (..., None)), graph.index(right, (..., None, slice(None), slice(None)))
        terms = multiply(_widened(left, node.dtype), _widened(right, node.dtype))
        total = (
            graph.reduce("any", terms, -2) if node.dtype == BOOL else graph.reduce("sum", terms, -2, dtype=terms.dtype)
        )
        return graph.reshape(total, node.shape)
    if stacked == rows:
        return None
    return graph.reshape(
        MATMUL(graph.reshape(left, (stacked, inner)), graph.reshape(right, (inner, columns))), node.shape
    )


def _trace(node: Node, x: Node, labels: einstein.Labels, output: einstein.Labels) -> Node | None:
    """The einsum of one operand, if it sums the diagonal of the last two axes."""
    return (
        products.trace(x, 0, -2, -1, node.dtype)
        if labels[:-2] == output and labels[-1] == labels[-2] not in output
        else None
    )


def _matrix_power(node: Node, x: Node, n: int) -> Node | None:
    """Raise a small matrix to a small power by squaring."""
    if not 2 <= n <= _HIGHEST_POWER or x.dims[-1] > _SHORT_SIDE:
        return None
    squares = accumulate(range(n.bit_length() - 1), lambda power, _: MATMUL(power, power), initial=x)
    factors = [power for bit, power in enumerate(squares) if n >> bit & 1]
    return reduce(MATMUL, factors[::-1] if n == 3 else factors)


def _complex_filter(node: Node, a: Node, v: Node, mode: str) -> Node | None:
    """BLAS has a way of its own with infinities, so those are left to it."""
    if node.dtype.kind != "c" or node.op.expand is None:
        return None
    weights = graph.apply("conjugate", v) if node.op is filters.CORRELATE else v
    if (found := node.op.expand(a, weights, mode, takes_complex=True)) is NotImplemented:
        return None
    return COMPLEX(REQUIRE(REAL(found), graph.apply("isfinite", found)), IMAG(found))


def _einsum(node: Node, *operands: Node, subscripts: str, optimize: Any) -> Node | None:
    """NumPy's own loops use no BLAS, and take a pair of operands no quicker than a matrix product does."""
    inputs, output = einstein.parse(subscripts, tuple(x.ndim for x in operands))
    if any(x.dtype.itemsize < 4 for x in operands):
        return None
    if einstein.has_diagonal(inputs):
        return _trace(node, operands[0], inputs[0], output) if len(operands) == 1 else None
    lengths = einstein.lengths_of(operands, inputs)
    summed = [label for label in lengths if label not in output]
    terms = prod(lengths[label] for label in summed)
    if len(operands) == 2 and terms > _SMALL_SIDE and all(label in labels for label in summed for labels in inputs):
        return einstein.as_matrix_products(*operands, subscripts=subscripts)
    # Without `optimize`, NumPy too makes every product, but one at a time.
    is_plain = not optimize and prod(lengths.values()) <= _MOST_PRODUCTS
    return einstein.sum_of_products(*operands, subscripts=subscripts) if terms <= _UNSPLIT or is_plain else None


WITH_TILES: Rules = {MATMUL: partial(_matmul, has_tiles=True)}
RULES: Rules = {
    MATMUL: _matmul,
    einstein.EINSUM: _einsum,
    linalg.MATRIX_POWER: _matrix_power,
    filters.CONVOLVE: _complex_filter,
    filters.CORRELATE: _complex_filter,
}
