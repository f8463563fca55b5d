"""Which compiled ufunc computes a node, and from what. NumPy's linear algebra and FFT are ufuncs too."""

from importlib import import_module
from typing import NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64, INT64
from taut.functions import decompositions, fourier, linalg
from taut.graph import Node, Shape, Size
from taut.graph.sizes import volume
from taut.planner.primitives import COSTS

_COMPLEX128 = np.dtype(np.complex128)
_MOST_ELEMENTS = 4096  # beyond this a call by way of Python adds little, and threads may share it


class Binding(NamedTuple):
    """A ufunc's operands, and the shapes of its results, which together are the node. First axes count rows."""

    ufunc: np.ufunc
    operands: list[Node]
    shapes: list[Shape]
    is_checked: bool = False  # a NaN among the results may stand for an error


def binding_of(node: Node) -> Binding | None:
    if not node.args or 0 in node.shape or node.dtype.kind not in "iufc":
        return None
    if isinstance(node.op.reference, np.ufunc) and node.op.elementwise and node.op.name not in COSTS:
        return None if node.op.expand else _elementwise(node, node.op.reference)
    if node.op in (decompositions.EIGH, decompositions.SVD, linalg.EIGVALSH, linalg.SVDVALS):
        return _of_a_matrix(node, *node.args)
    return _transform(node, *node.args) if node.op in fourier.ALONG_ONE.values() else None


def _private(module: str, name: str) -> np.ufunc | None:
    """NumPy does not promise to keep these."""
    try:
        return getattr(import_module(f"numpy.{module}"), name, None)
    except ImportError:
        return None


def _elementwise(node: Node, ufunc: np.ufunc) -> Binding | None:
    pairs, count = list(zip(node.args, graph.operand_dtypes(node), strict=True)), volume(node.shape)
    is_plain = all(dtype.kind in "fc" or dtype == INT64 or (dtype.kind in "iu" and not x.weak) for x, dtype in pairs)
    if not is_plain or (type(count) is not Size and count > _MOST_ELEMENTS):
        return None
    operands = [graph.reshape(graph.broadcast_to(graph.astype(*pair), node.shape), (count,)) for pair in pairs]
    return Binding(ufunc, operands, [(count,)])


def _of_a_matrix(node: Node, x: Node) -> Binding | None:
    is_small = (type(n) is not Size and 0 < n <= decompositions.LARGEST for n in x.shape)
    if x.ndim != 2 or x.dtype != FLOAT64 or not all(is_small):
        return None
    triangle, size = "lo" if node.attrs.get("UPLO", "L") in "Ll" else "up", "sf"[node.attrs.get("full_matrices", 0)]
    name = {"svd": f"svd_{size}", "svdvals": "svd"}.get(node.op.name, f"{node.op.name}_{triangle}")
    is_joined = node.op in (decompositions.EIGH, decompositions.SVD)
    shapes = decompositions.part_shapes(node.op.name, x, **node.attrs) if is_joined else [node.shape]
    ufunc = _private("linalg._umath_linalg", name)
    return ufunc and Binding(ufunc, [graph.index(x, None)], [(1, *shape) for shape in shapes], is_checked=True)


def _transform(node: Node, x: Node) -> Binding | None:
    name, lengths = node.op.name, (*x.shape, *node.shape)
    is_plain = name[-4:] != "hfft" and node.attrs["axes"] == (x.ndim - 1,) and node.attrs["norm"] in (None, "backward")
    if not is_plain or Size in map(type, lengths) or x.dtype not in (FLOAT64, _COMPLEX128):
        return None
    if not all(0 < volume(z.dims) <= _MOST_ELEMENTS for z in (x, node)):
        return None
    points, rows = (node.attrs["lengths"][0] or x.dims[-1]) if name == "rfft" else node.dims[-1], volume(x.shape[:-1])
    scale = graph.apply("divide", np.float64(1), graph.size_node(points if name.startswith("i") else 1))
    values = graph.reshape(graph.astype(x, FLOAT64 if name == "rfft" else _COMPLEX128), (rows, x.shape[-1]))
    ufunc = _private("fft._pocketfft_umath", f"rfft_n_{'odd' if points % 2 else 'even'}" if name == "rfft" else name)
    return ufunc and Binding(ufunc, [values, graph.broadcast_to(scale, (rows,))], [(rows, node.shape[-1])])
