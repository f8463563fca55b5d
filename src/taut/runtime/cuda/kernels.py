"""The cache of kernels that the driver has assembled. One is unloaded once the cache and every program let go of it."""

from functools import lru_cache

from taut.codegen.function import Module
from taut.codegen.gpu import emit_kernel
from taut.codegen.machine_code import assembly
from taut.codegen.target import Target, nvptx
from taut.planner.kernel import Kernel
from taut.runtime.cuda.driver import Device
from taut.runtime.kernels import MAX_KERNELS

_ENTRY = "kernel"
_NEWEST_TARGET = 90  # the driver assembles this for any later GPU too


def module_of(kernel: Kernel, compute_capability: int) -> Module:
    target = nvptx(min(compute_capability, _NEWEST_TARGET))
    module = Module(Target(target.triple, target.cpu, frozenset({"ptx81"})))  # which allows 32 KB of parameters
    emit_kernel(module, _ENTRY, kernel)
    return module


class LoadedKernel:
    def __init__(self, device: Device, kernel: Kernel) -> None:
        text = assembly(module_of(kernel, device.compute_capability))
        self._module = device.call("cuModuleLoadData", text.encode() + b"\0")
        self._device = device
        self.function = device.call("cuModuleGetFunction", self._module, _ENTRY.encode())

    def __del__(self) -> None:
        if hasattr(self, "_device"):
            self._device.release("cuStreamSynchronize", self._device.stream)
            self._device.release("cuModuleUnload", self._module)


load_kernel = lru_cache(MAX_KERNELS)(LoadedKernel)
