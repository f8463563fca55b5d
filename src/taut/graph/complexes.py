"""The operations that take a complex number apart and put one together. None of them rounds."""

from typing import Any

import numpy as np

from taut.dtypes import Array, DType
from taut.errors import DTypeError
from taut.graph.node import Node, Operation
from taut.graph.sizes import Shape, broadcast_shapes


def part_dtype(dtype: DType) -> DType:
    """The dtype of a complex dtype's two parts."""
    return np.dtype(dtype.char.lower())


def _infer_part(z: Node) -> tuple[Shape, DType]:
    if z.dtype.kind != "c":
        raise DTypeError(f"error in real or imag: {z.describe()} is not complex")
    return z.shape, part_dtype(z.dtype)


def _infer_complex(real: Node, imag: Node) -> tuple[Shape, DType]:
    if real.dtype != imag.dtype or real.dtype.char not in "fdg":
        raise DTypeError(f"error in complex: no complex dtype has the parts {real.describe()} and {imag.describe()}")
    return broadcast_shapes("complex", real.shape, imag.shape), np.dtype(real.dtype.char.upper())


def _joined(real: Any, imag: Any) -> Array:
    # `real + 1j * imag` would turn an infinite imaginary part into a NaN real one.
    real, imag = np.broadcast_arrays(real, imag)
    joined: Array = real.astype(real.dtype.char.upper())
    joined.imag = imag
    return joined


REAL = Operation("real", _infer_part, lambda z: np.asarray(z).real, elementwise=True)
IMAG = Operation("imag", _infer_part, lambda z: np.asarray(z).imag, elementwise=True)
COMPLEX = Operation("complex", _infer_complex, _joined, elementwise=True)
