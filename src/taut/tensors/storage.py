"""Where values live, and how they cross to and from other libraries."""

import mmap
import sys
from typing import Any

import numpy as np

from taut.dtypes import Array, DType, as_dtype
from taut.errors import DeviceError, DTypeError, SchemaError, TautError

CPU = "cpu"
DLPACK_CPU = (1, 0)


def find_device(device: Any, operation: str) -> str:
    """The canonical name of a device that exists."""
    if device is None or str(device).lower() in (CPU, "cpu:0"):
        return CPU
    raise DeviceError(f"error in {operation}: there is no device {str(device)!r}; the devices are: {CPU}")


def frozen(array: Array) -> Array:
    """A read-only view. It goes through a read-only buffer if it can, so that the flag cannot be set back."""
    view = array.view()
    view.setflags(write=False)
    return np.asarray(view.data).view(view.dtype) if array.base is not None and view.dtype.kind in "biufc" else view


def is_mapped(array: Any) -> bool:
    """Whether the values are in a memory-mapped file."""
    while isinstance(array, (np.ndarray, memoryview)):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def shared_array(source: Any, operation: str) -> Array | None:
    """An array on the memory of a NumPy array, a DLPack exporter or a buffer. None for anything else."""
    if isinstance(source, np.ndarray):
        if isinstance(source, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise DTypeError(f"error in {operation}: a masked array would lose its mask; call its `filled` first")
        return np.asarray(source)
    if isinstance(source, (np.generic, str, bytes, list, tuple)):
        return None
    if hasattr(source, "__dlpack__"):
        return _import_dlpack(source, operation)
    if hasattr(source, "__array_interface__"):
        return np.asarray(source)
    try:
        return np.asarray(memoryview(source))
    except TypeError:
        return None


def _import_dlpack(source: Any, operation: str) -> Array:
    if isinstance(getattr(source, "dtype", None), np.dtype):
        return np.asarray(source)  # which, unlike NumPy's DLPack, knows bfloat16
    if (torch := sys.modules.get("torch")) is not None and isinstance(source, torch.Tensor):
        source = source.detach().resolve_conj().resolve_neg()
        if source.dtype == torch.bfloat16:
            return _import_dlpack(source.view(torch.int16), operation).view(as_dtype("bfloat16"))
    try:
        return np.from_dlpack(source)
    except (BufferError, RuntimeError) as error:
        raise DeviceError(f"error in {operation}: cannot read {type(source).__name__} on the host: {error}") from error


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


def export_dlpack(array: Array, lender: Array | None, copy: bool | None, **options: Any) -> Any:
    """A capsule that shares memory only where a write is harmless, since PyTorch ignores the read-only flag."""
    # PyTorch also aborts on negative strides.
    harmless = lender is not None and lender.flags.writeable and min(lender.strides, default=0) >= 0
    if harmless and not copy:
        assert lender is not None
        return lender.__dlpack__(**options)
    return (array if copy is False else array.copy()).__dlpack__(**options)
