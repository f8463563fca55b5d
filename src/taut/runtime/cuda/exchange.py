"""DLPack on a GPU. NumPy does the bookkeeping, on arrays that hold a GPU's address and are never read."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from taut import capsules
from taut.dtypes import Array, as_dtype, name_of
from taut.errors import DeviceError
from taut.runtime.cuda import driver
from taut.runtime.cuda.arrays import DeviceArray, at
from taut.runtime.cuda.driver import LEGACY_STREAM, Device

_UNORDERED = -1  # the consumer's way of asking for no waiting


class _Loan:
    """Memory that two libraries use. Its owner may reuse it once this is gone, so the other's work has to end first."""

    def __init__(self, owner: object, device: Device, must_wait: bool) -> None:
        self._owner, self._device, self._must_wait = owner, device, must_wait

    def __del__(self) -> None:
        if self._must_wait:
            self._device.release("cuCtxSynchronize")


def borrow(source: Any, operation: str) -> DeviceArray:
    """The memory of another library's array. Work that is queued from now on waits for what produces it."""
    if (torch := sys.modules.get("torch")) is not None and isinstance(source, torch.Tensor):
        source = source.detach().resolve_conj().resolve_neg()
    try:
        capsule = source.__dlpack__(stream=LEGACY_STREAM)
        found = capsules.description(capsule)
        ordinal, code = found.device_id, found.code
        unread = _as_if_on_host(capsule)
    except (BufferError, RuntimeError) as error:
        raise DeviceError(f"error in {operation}: cannot read {type(source).__name__}: {error}") from error
    device, address, size = driver.device(ordinal), unread.ctypes.data, unread.itemsize
    dtype = as_dtype("bfloat16") if code == capsules.BFLOAT_CODE else unread.dtype
    if not unread.flags.aligned:
        raise DeviceError(f"error in {operation}: the elements of this {type(source).__name__} are unaligned; copy it")
    steps = [stride // size for stride in unread.strides]
    return at(device, unread.shape, steps, dtype, address, _Loan(unread, device, must_wait=True))


def _as_if_on_host(capsule: Any) -> Array:
    found = capsules.description(capsule)
    device_type, code = found.device_type, found.code
    found.device_type, found.code = capsules.CPU_TYPE, capsules.UNSIGNED_CODE if code == capsules.BFLOAT_CODE else code
    try:
        return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    finally:
        found.device_type, found.code = device_type, code


def lend(array: DeviceArray, stream: int | None, max_version: Any) -> Any:
    """A capsule on the array's own memory, whose values are ready for work that is queued on `stream`."""
    device, is_bfloat = array.form.device, name_of(array.dtype) == "bfloat16"
    is_elsewhere = stream not in (None, 0, LEGACY_STREAM)
    if stream is not None and is_elsewhere and stream != _UNORDERED:
        device.make_wait(stream)
    loan = _Loan(array, device, must_wait=is_elsewhere)
    vars(loan)["__array_interface__"] = {
        "version": 3,
        "data": (array.address, False),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": "u2" if is_bfloat else array.dtype.str,
    }
    capsule = np.asarray(loan).__dlpack__(max_version=max_version)
    made = capsules.description(capsule)
    made.device_type, made.device_id = capsules.CUDA_TYPE, device.ordinal
    made.code = capsules.BFLOAT_CODE if is_bfloat else made.code
    return capsule
