"""From a tensor's stored bytes to a flat array of its elements."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from taut.dtypes import BOOL, INT32, Array, DType
from taut.errors import FormatError
from taut.tflite.tensor_type import TensorType

Refusal: TypeAlias = Callable[[str], FormatError]  # names the tensor before a problem with it


def stored_size(kind: TensorType, count: int) -> int:
    return (count * kind.bits + 7) // 8


def decode(refusal: Refusal, data: memoryview, kind: TensorType, count: int) -> Array:
    """`count` elements: a view of `data`, except for packed types and strings."""
    if kind.dtype is None:
        raise refusal(f"has data of type {kind}, which cannot be read")
    if kind is TensorType.String:
        return _strings(refusal, data, count)
    if len(data) < (needed := stored_size(kind, count)):
        raise refusal(f"has {len(data)} bytes, but its {count} {kind} values need {needed}")
    if kind.bits < 8:
        return _unpacked(np.frombuffer(data, np.uint8, needed), kind.bits, kind.dtype)[:count]
    values = np.frombuffer(data, kind.dtype, count)
    if kind.dtype == BOOL and values.view(np.uint8).max(initial=0) > 1:
        return np.not_equal(values.view(np.uint8), 0)
    return values


def _unpacked(packed: Array, bits: int, dtype: DType) -> Array:
    """The first element is in the lowest bits. ml_dtypes keeps each in the lowest bits of its own byte."""
    per_byte = 8 // bits
    spread = packed.astype(f"<u{per_byte}")
    for _ in range(1, per_byte):
        spread |= spread << (8 - bits)
    spread &= int.from_bytes(bytes([2**bits - 1] * per_byte))
    return spread.view(dtype)


def _strings(refusal: Refusal, data: memoryview, count: int) -> Array:
    """The layout is a count, an offset for each string and one for the end, and then the bytes."""
    header = 4 * (count + 2)
    if len(data) < header or np.frombuffer(data, INT32, 1)[0] != count:
        raise refusal(f"does not hold the {count} strings that its shape needs")
    offsets = np.frombuffer(data, INT32, count + 1, 4)
    if offsets[0] < header or offsets[-1] > len(data) or (offsets[1:] < offsets[:-1]).any():
        raise refusal(f"has string offsets that are out of order or outside its {len(data)} bytes")
    return np.array([bytes(data[start:stop]) for start, stop in pairwise(offsets.tolist())], object)
