"""Converts values to a dtype, and refuses those that it cannot hold. A float may be rounded, but not to an infinity."""

import importlib
import numbers
from functools import cache
from typing import Any

import numpy as np

from taut.dtypes import BOOL, Array, DType, is_float, is_integer
from taut.errors import SchemaError
from taut.schema import dtype_label

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype == BOOL:
        return 0, 1
    limits = (np if dtype.kind in "iu" else importlib.import_module("ml_dtypes")).iinfo(dtype)
    return int(limits.min), int(limits.max)


def holds_integers(dtype: DType) -> bool:
    return dtype == BOOL or is_integer(dtype)


def holds_numbers(dtype: DType) -> bool:
    return holds_integers(dtype) or is_float(dtype) or dtype.kind == "c"


def held(values: list[Any] | Array, dtype: DType, operation: str) -> Array:
    """A new flat array of the values."""
    if dtype.kind == "O":
        return np.fromiter(values, dtype, len(values))
    with np.errstate(all="ignore"):
        converted, bad = _numbers(values, dtype) if holds_numbers(dtype) else _others(values, dtype, operation)
    if bad.any():
        position = int(np.argmax(bad))
        value = values[position]
        shown = f"{value!s:.80}" if isinstance(value, np.generic) else f"{value!r:.80}"
        where = f", the value at position {position}" if len(values) > 1 else ""
        raise SchemaError(f"error in {operation}: {dtype_label(dtype)} cannot hold {shown}{where}", dtype, value)
    return converted


def _plain_number(value: Any) -> Any:
    """A Python number, or None."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    return value if isinstance(value, numbers.Number) else None


def _exact_array(values: list[Any] | Array) -> Array:
    """The values without any rounding: as objects, where they are of mixed types."""
    if isinstance(values, np.ndarray) and holds_numbers(values.dtype):
        narrow = values.dtype.kind == "V" or (is_float(values.dtype) and values.dtype.itemsize < 8)
        return values.astype(float) if narrow else values
    kinds = set(map(type, values))
    if kinds == {float} or (kinds == {int} and -(2**63) <= min(values) <= max(values) < 2**63):
        return np.array(values)
    return np.fromiter(map(_plain_number, values), object, len(values))


def _numbers(values: list[Any] | Array, dtype: DType) -> tuple[Array, Array]:
    source = _exact_array(values)
    if source.dtype.kind == "O":
        bad = np.array([x is None or (dtype.kind != "c" and x.imag != 0) for x in source], bool)
        source = source if dtype.kind == "c" or bad.any() else np.array([x.real for x in source], object)
    elif source.dtype.kind == "c" and dtype.kind != "c":
        source, bad = source.real, source.imag != 0
    else:
        source, bad = source.astype(np.uint8) if source.dtype == BOOL else source, np.zeros((), bool)
    if bad.any():
        return source, bad
    return _integers(source, dtype) if holds_integers(dtype) else _floats(source, dtype)


def _integers(source: Array, dtype: DType) -> tuple[Array, Array]:
    low, high = integer_range(dtype)
    bad = ~((source >= low) & (source < high + 1))
    if source.dtype.kind not in "iu" and not bad.any():
        bad = source % 1 != 0
    if bad.any():
        return source, bad
    return (source.astype(np.int8) if dtype.kind == "V" else source).astype(dtype), bad


def _floats(source: Array, dtype: DType) -> tuple[Array, Array]:
    if source.dtype.kind == "O":
        limit = np.finfo(float).max.item()
        bad = np.array([limit < abs(x) < np.inf for x in source], bool)
        if bad.any():
            return source, bad
        source = source.astype(complex if dtype.kind == "c" else float)
    converted = source.astype(dtype)
    return converted, (np.isinf(source) != np.isinf(converted)) | (np.isnan(source) != np.isnan(converted))


def _others(values: list[Any] | Array, dtype: DType, operation: str) -> tuple[Array, Array]:
    """Text must come back whole, which a fixed width or a trailing NUL prevents."""
    wanted = {"U": str, "T": str, "S": bytes}.get(dtype.kind)
    if wanted is None:
        try:
            return np.array(values, dtype), np.zeros((), bool)
        except (TypeError, ValueError) as error:
            raise SchemaError(f"error in {operation}: {error}", dtype) from error
    converted = np.array([value if isinstance(value, wanted) else wanted() for value in values], dtype)
    pairs = zip(converted.tolist(), values, strict=True)
    return converted, np.array([not isinstance(value, wanted) or kept != value for kept, value in pairs], bool)
