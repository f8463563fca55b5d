"""`eigh` and `svd` of real matrices, for fused functions. A node has one result, so the parts lie one after another."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, DType
from taut.functions.linalg import SVDVALS
from taut.functions.operands import Unsupported, concrete, fixed, part, tensor
from taut.functions.operations import last_two_axes
from taut.graph import Node, Operand, Operation, Shape
from taut.graph.sizes import volume

LARGEST = 32  # beyond this, NumPy's own wrapper adds little to LAPACK's time


def part_shapes(name: str, x: Node, full_matrices: bool = False, **_: Any) -> list[Shape]:
    """The shapes of the results for one matrix."""
    rows, columns = x.dims[-2:]
    if name == "eigh":
        return [(rows,), (rows, rows)]
    rank = min(rows, columns)
    return [(rows, rows if full_matrices else rank), (rank,), (columns if full_matrices else rank, columns)]


def _infer(name: str, x: Node, **options: Any) -> tuple[Shape, DType]:
    return (*x.shape[:-2], sum(map(volume, part_shapes(name, x, **options)))), x.dtype


def _joined(function: Callable[..., Any], x: Any, **options: Any) -> Any:
    parts = function(x, **options)
    return np.concatenate([values.reshape(*x.shape[:-2], -1) for values in parts], -1)


EIGH, SVD = (
    Operation(f.__name__, partial(_infer, f.__name__), partial(_joined, f), spans=last_two_axes)
    for f in (np.linalg.eigh, np.linalg.svd)
)
_EighResult: Any = type(np.linalg.eigh(np.ones((0, 1, 1))))
_SVDResult: Any = type(np.linalg.svd(np.ones((0, 1, 1))))


def _matrices(a: Operand) -> Node:
    x = tensor(a)
    if x.ndim < 2 or x.dtype != FLOAT64 or not all(type(n) is int and 0 < n <= LARGEST for n in x.shape[-2:]):
        raise Unsupported("it is defined for small float64 matrices")
    if not all(fixed(length, "a decomposition") > 0 for length in x.shape):
        raise Unsupported("it is defined for at least one matrix")
    return x


def _parts(joined: Node) -> Sequence[Node]:
    found, start = [], 0
    for shape in part_shapes(joined.op.name, joined.args[0], **joined.attrs):
        values = part(joined, joined.ndim - 1, start, start := start + int(volume(shape)))
        found.append(graph.lay_out(graph.reshape(values, (*joined.shape[:-1], *shape))))
    return found


def eigh(a: Operand, UPLO: str = "L") -> Any:
    if (x := _matrices(a)).shape[-1] != x.shape[-2] or UPLO not in ("L", "U"):
        raise Unsupported("eigh is defined for either triangle of a square matrix")
    return _EighResult(*_parts(EIGH(x, UPLO=UPLO)))


def svd(a: Operand, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not concrete(compute_uv, "compute_uv"):
        return SVDVALS(_matrices(a))
    return _SVDResult(*_parts(SVD(_matrices(a), full_matrices=bool(concrete(full_matrices, "full_matrices")))))


DEFINITIONS: dict[Any, Callable[..., Any]] = {np.linalg.eigh: eigh, np.linalg.svd: svd}
