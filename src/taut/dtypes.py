"""Dtypes are NumPy's. ml_dtypes adds the narrow ones, and is slow to import, so it loads on first use."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from taut.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

_ML_PREFIXES = ("bfloat16", "float8_", "float4_", "int4", "uint4", "int2", "uint2")
_KERNEL_NAMES = frozenset(
    {"bool", "float16", "bfloat16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


def as_dtype(spec: Any, operation: str = "dtype") -> DType:
    """The dtype, in native byte order, that a name, a Python type or a NumPy type stands for."""
    if isinstance(spec, str) and spec.startswith(_ML_PREFIXES):
        import ml_dtypes  # noqa: F401  (registers the names with NumPy)
    try:
        dtype: DType = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError) as error:
        raise DTypeError(f"error in {operation}: {spec!r} is not a concrete dtype", actual=spec) from error
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@cache
def name_of(dtype: DType) -> str:
    """`dtype.name`, which NumPy computes in Python on each access."""
    return str(dtype.name)


def is_float(dtype: DType) -> bool:
    """Whether this is a real floating-point type. NumPy's `kind` does not say so for bfloat16 and float8."""
    return name_of(dtype).startswith(("float", "bfloat"))


def is_integer(dtype: DType) -> bool:
    return name_of(dtype).startswith(("int", "uint"))


def fits_kernels(dtype: DType) -> bool:
    """Whether generated code computes on this dtype. Operations on the others are library calls."""
    return name_of(dtype) in _KERNEL_NAMES


def is_large_integer(value: Any) -> bool:
    """Whether this is a Python integer that int64 cannot hold, and so no kernel can be given."""
    return type(value) is int and not -(2**63) <= value < 2**63
