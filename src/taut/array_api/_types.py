"""The standard's constants, its dtypes, which are NumPy's, and what can be asked about those."""

import builtins
from math import e, inf, nan, pi
from typing import Any, NamedTuple

import numpy as np

from taut.array_api._adapt import ArrayLike, lazy, results_of
from taut.dtypes import DType, as_dtype, is_float
from taut.tensors import Arithmetic, Expr

__all__ = [
    "astype", "bool", "can_cast", "complex64", "complex128", "e", "finfo", "float16", "float32", "float64", "iinfo",
    "inf", "int8", "int16", "int32", "int64", "isdtype", "nan", "newaxis", "pi", "result_type", "uint8", "uint16",
    "uint32", "uint64",
]  # fmt: skip

newaxis = None

bool = np.bool
int8, int16, int32, int64 = np.int8, np.int16, np.int32, np.int64
uint8, uint16, uint32, uint64 = np.uint8, np.uint16, np.uint32, np.uint64
float16, float32, float64 = np.float16, np.float32, np.float64
complex64, complex128 = np.complex64, np.complex128


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's name for `smallest_normal`, which libraries written against NumPy still read."""
        return self.smallest_normal


def _dtype_of(value: Any) -> DType:
    return value.dtype if isinstance(value, (Arithmetic, np.ndarray)) else as_dtype(value)


def astype(x: ArrayLike, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Expr:
    same = isinstance(x, Expr) and not copy and x.dtype == dtype
    result: Expr = x if same else lazy(np.astype, x, dtype)
    return result if device is None else result.to(device)


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    return np.can_cast(_dtype_of(from_), as_dtype(to))


def finfo(type: Any, /) -> FloatInfo:
    dtype = _dtype_of(type)
    info: Any
    if is_float(dtype) and dtype.kind != "f":
        import ml_dtypes

        info = ml_dtypes.finfo(dtype)
    else:
        info = np.finfo(dtype)
    limits = (float(limit) for limit in (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo._make((info.bits, *limits, info.dtype))


def iinfo(type: Any, /) -> "np.iinfo[Any]":
    return np.iinfo(_dtype_of(type))


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    if is_float(known := as_dtype(dtype)) and known.kind != "f":  # bfloat16 and float8, which NumPy does not know
        return any(k in ("real floating", "numeric") or k == known for k in (kind if type(kind) is tuple else (kind,)))
    return np.isdtype(known, kind)


def result_type(*arrays_and_dtypes: Any) -> DType:
    dtype: DType = results_of(np.result_type, *arrays_and_dtypes)
    return dtype
