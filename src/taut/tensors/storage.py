"""Where values live, and how they cross to and from other libraries."""

import mmap
from typing import Any

import numpy as np

from taut.dtypes import Array, DType, as_dtype
from taut.errors import DeviceError, SchemaError, TautError
from taut.foreign import shared_array

CPU = "cpu"


def find_device(device: Any, operation: str) -> str:
    """The canonical name of a device that exists."""
    if device is None or str(device).lower() in (CPU, "cpu:0"):
        return CPU
    raise DeviceError(f"error in {operation}: there is no device {str(device)!r}; the devices are: {CPU}")


def frozen(array: Array) -> Array:
    """A read-only view. It goes through a read-only buffer if it can, so that the flag cannot be set back."""
    view = array.view()
    view.setflags(write=False)
    if array.base is None or view.dtype.kind not in "biufc" or view.dtype.isbuiltin != 1:
        return view
    return np.asarray(view.data)


def is_mapped(array: Any) -> bool:
    """Whether the values are in a memory-mapped file."""
    while isinstance(array, (np.ndarray, memoryview)):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def copied_array(source: Any, dtype: DType | None, operation: str) -> Array:
    """A new row-major array in native byte order."""
    shared = shared_array(source, operation)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            array = np.array(source if shared is None else shared, dtype, order="C")
    except TautError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise SchemaError(f"error in {operation}: {error}") from error
    return array if array.dtype.isnative else array.astype(as_dtype(array.dtype))
