"""Conversions that refuse to overflow, to drop a fraction or to round an integer. Floats may be rounded."""

from functools import cache
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, Array, DType, as_dtype, is_integer, name_of
from taut.errors import SchemaError
from taut.functions.operations import same_schema
from taut.graph import Node, Operation
from taut.quantization import code_range

# To NumPy, f16 would be a float of 16 bytes.
_SHORT_NAMES = {"bf16": "bfloat16"} | {f"{f}{bits}": f"float{bits}" for f in ("f", "fp") for bits in (16, 32, 64)}
_AT_ONCE = 1 << 15  # so that the check's temporaries stay in the cache


def named_dtype(spec: Any, operation: str) -> DType:
    """`as_dtype`, with the names that checkpoints go by."""
    return as_dtype(_SHORT_NAMES.get(spec.lower(), spec) if isinstance(spec, str) else spec, operation)


def checked_cast(x: Node, dtype: DType, subject: str, remedy: str) -> Node:
    """`astype`, which raises as it runs if `subject` has a value that the dtype cannot hold."""
    if x.dtype == dtype:
        return x
    if not _holds_all(x.dtype, dtype):
        x = _REQUIRE_FIT(x, target=dtype, subject=subject, remedy=remedy)
    return graph.astype(x, dtype)


@cache
def _holds_all(source: DType, target: DType) -> bool:
    if source.itemsize <= 2:
        return not _misfits(np.arange(1 << 8 * source.itemsize).astype(f"u{source.itemsize}").view(source), target).size
    return bool(np.can_cast(source, target)) and (is_integer(source) == is_integer(target) or source.itemsize < 8)


def _require_fit(x: Any, target: DType, subject: str, remedy: str) -> Any:
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for values in np.nditer(x, flags, buffersize=_AT_ONCE):
        if (wrong := _misfits(np.asarray(values)[:], target)).size:
            raise SchemaError(f"{subject} holds {wrong[0]}, which {name_of(target)} cannot hold: {remedy}")
    return x


_REQUIRE_FIT = Operation("require_fit", same_schema, _require_fit, elementwise=True)


@np.errstate(all="ignore")
def _misfits(values: Array, target: DType) -> Array:
    """Those of some flat values that the dtype cannot hold."""
    if values.dtype.kind == "c":
        if target.kind != "c":
            return np.concatenate([values[values.imag != 0], _misfits(values.real, target)])
        values = np.concatenate([values.real, values.imag])
    if target.kind == "c":
        target = np.finfo(target).dtype
    whole = is_integer(values.dtype) or values.dtype.kind == "b"
    if values.dtype.itemsize <= 2:  # NumPy is slow on some of these, and lacks operations on others
        values = values.astype(np.int32 if whole else FLOAT32)
    if is_integer(target) or target.kind == "b":
        low, high = (0, 1) if target.kind == "b" else code_range(target)
        if whole:
            return (
                values[:0] if low <= values.min() and values.max() <= high else values[(values < low) | (values > high)]
            )
        wrong: Array = values[~((values >= float(low)) & (values < float(high + 1)) & (values == np.trunc(values)))]
        return wrong
    limit, is_signed = _overflow_limit(target)
    if not whole and is_signed and -limit < float(values.min()) and float(values.max()) < limit:
        return values[:0]
    wide, back = values.astype(FLOAT64), values.astype(target).astype(FLOAT64)
    if whole:
        fits = (
            np.isfinite(back) & (back < float(np.iinfo(values.dtype).max + 1)) & (back.astype(values.dtype) == values)
        )
    else:
        kept = (back == wide) | (np.isnan(back) & np.isnan(wide))
        fits = np.where(np.isfinite(wide), np.isfinite(back) & (np.abs(wide) < limit), kept)
    return np.extract(~fits, values)


@cache
def _overflow_limit(dtype: DType) -> tuple[float, bool]:
    """The least magnitude that rounds past a float dtype's largest value, and whether the dtype has negatives."""
    if dtype.isbuiltin == 2:
        import ml_dtypes

        info = ml_dtypes.finfo(dtype)
    else:
        info = np.finfo(dtype)
    largest = float(info.max)
    return largest + 2.0 ** (np.frexp(largest)[1].item() - info.nmant - 2), float(info.min) < 0
