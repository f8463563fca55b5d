"""The driver and its devices, through cuda-bindings."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from taut.errors import DeviceError, MissingExtraError, import_extra
from taut.runtime.cuda.memory import OutOfMemoryError, PlainMemory, Pool

LEGACY_STREAM = 1  # its handle, in the driver and in DLPack

_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": 'no GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device="cpu"',
    "CUDA_ERROR_NOT_INITIALIZED": 'a forked process cannot use its parent\'s GPU: start it with the "spawn" method',
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU is out of memory: delete tensors that you no longer need, or work in batches",
}
_OLDEST_DRIVER = 13000  # CUDA 13.0, as the driver numbers it

_opening = threading.Lock()
opened: dict[int, "Device"] = {}


class DriverError(DeviceError):
    """Native code raises this, with the number of the driver's error."""

    def __str__(self) -> str:
        return f"NVIDIA's driver refused a fused function's work, with the CUresult {self.args[0]}"


def _checked(name: str, answer: tuple[Any, ...]) -> Any:
    """A driver function's result, if it has one."""
    if status := answer[0]:
        kind = OutOfMemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        raise kind(_ADVICE.get(status.name, f"{name} failed with {status.name}"))
    return answer[1] if len(answer) > 1 else None


@cache
def load() -> Any:
    """Load and initialise the driver's functions."""
    try:
        api = import_extra("cuda.bindings.driver", "cuda")
        version = _checked("cuDriverGetVersion", api.cuDriverGetVersion())
    except MissingExtraError as error:
        raise DeviceError(str(error)) from error
    except (RuntimeError, OSError) as error:
        raise DeviceError('NVIDIA\'s driver was not found: install it, or use device="cpu"') from error
    if version < _OLDEST_DRIVER:
        found = f"{version // 1000}.{version % 1000 // 10}"
        raise DeviceError(f"NVIDIA's driver is for CUDA {found}, but 13.0 is needed: update it to release 580 or later")
    _checked("cuInit", api.cuInit(0))
    return api


@cache
def address_of(name: str) -> int:
    """The address of a function of the driver's, for native code to call. The name has its version, as in cuda.h."""
    library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def count() -> int:
    return int(_checked("cuDeviceGetCount", load().cuDeviceGetCount()))


def device(ordinal: int) -> "Device":
    with _opening:
        if ordinal not in opened:
            opened[ordinal] = Device(ordinal)
        return opened[ordinal]


class Device:
    """One GPU, through the primary context that other libraries in the process use too."""

    def __init__(self, ordinal: int) -> None:
        self.api = api = load()
        self.ordinal, self.name = ordinal, f"cuda:{ordinal}"
        handle = _checked("cuDeviceGet", api.cuDeviceGet(ordinal))
        self.context = _checked("cuDevicePrimaryCtxRetain", api.cuDevicePrimaryCtxRetain(handle))
        major, minor, has_pools = (
            self.call("cuDeviceGetAttribute", getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MEMORY_POOLS_SUPPORTED")
        )
        self.compute_capability: int = 10 * major + minor
        self.stream = api.CUstream(LEGACY_STREAM)
        self.pool = (Pool if has_pools else PlainMemory)(self, self.call("cuDeviceTotalMem", handle))

    def call(self, name: str, *args: Any) -> Any:
        """A driver function's result. A thread that was using another GPU goes on with that one afterwards."""
        api = self.api
        function: Callable[..., tuple[Any, ...]] = getattr(api, name)
        current = int(_checked("cuCtxGetCurrent", api.cuCtxGetCurrent()))
        if current == int(self.context):
            return _checked(name, function(*args))
        _checked("cuCtxSetCurrent", api.cuCtxSetCurrent(self.context))
        try:
            return _checked(name, function(*args))
        finally:
            if current:
                api.cuCtxSetCurrent(current)

    def release(self, name: str, *args: Any) -> None:
        """Call the driver from a finalizer, which can run after a fork or at exit, with nothing left to release."""
        try:  # noqa: SIM105  (at exit, this module's names may be gone)
            self.call(name, *args)
        except Exception:
            pass

    def make_wait(self, stream: int) -> None:
        """Have another stream wait for all that has been queued so far."""
        event = self.call("cuEventCreate", self.api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            self.call("cuEventRecord", event, self.stream)
            self.call("cuStreamWaitEvent", stream, event, 0)
        finally:
            self.call("cuEventDestroy", event)
