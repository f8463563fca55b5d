"""Other libraries' arrays as NumPy's, without a copy."""

import sys
from typing import Any

import numpy as np

from taut.dtypes import Array, as_dtype
from taut.errors import DeviceError, DTypeError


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
        if (name := str(source.dtype).removeprefix("torch.")).startswith(("bfloat16", "float8_")):
            bits = source.view(torch.int16 if name == "bfloat16" else torch.uint8)
            return _import_dlpack(bits, operation).view(as_dtype(name, operation))
    try:
        return np.from_dlpack(source)
    except (BufferError, RuntimeError) as error:
        raise DeviceError(f"error in {operation}: cannot read {type(source).__name__} on the host: {error}") from error
