"""Other libraries' arrays as NumPy's, without a copy."""

import sys
from typing import Any

import numpy as np

from taut import capsules
from taut.dtypes import Array, as_dtype
from taut.errors import DeviceError, DTypeError

_NARROW_NAMES = {code: name for name, code in capsules.NARROW_CODES.items()}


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
    if isinstance(getattr(source, "dtype", None), np.dtype) and hasattr(source, "__array__"):
        return np.asarray(source)  # which knows every dtype of ml_dtypes
    if (torch := sys.modules.get("torch")) is not None and isinstance(source, torch.Tensor):
        source = source.detach().resolve_conj().resolve_neg()
    exporter = _AsBits(source)
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError) as error:
        kind = DTypeError if exporter.is_on_host else DeviceError
        raise kind(f"error in {operation}: cannot read {type(source).__name__} on the host: {error}") from error
    return array if exporter.narrow is None else array.view(as_dtype(exporter.narrow, operation))


class _AsBits:
    """An exporter whose bfloat16 and float8 values pass for unsigned integers, since NumPy would refuse them."""

    narrow: str | None = None
    is_on_host = False

    def __init__(self, source: Any) -> None:
        self._source = source

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        found = capsules.description(capsule)
        self.narrow, self.is_on_host = _NARROW_NAMES.get(found.code), found.device_type == capsules.CPU_TYPE
        if self.narrow is not None:
            found.code = capsules.UNSIGNED_CODE
        return capsule
