"""The cache of kernels that the driver has assembled. One is unloaded once the cache and every program let go of it."""

from collections.abc import Sequence
from functools import lru_cache

from taut.codegen.function import Module
from taut.codegen.gpu import emit_kernel
from taut.codegen.machine_code import assembly
from taut.codegen.target import Target, nvptx
from taut.planner.kernel import Kernel
from taut.runtime.cuda.driver import Device
from taut.runtime.kernels import MAX_KERNELS

ENTRY = "kernel"
_NEWEST_TARGET = 90  # the driver assembles this for any later GPU too


def new_module(compute_capability: int) -> Module:
    target = nvptx(min(compute_capability, _NEWEST_TARGET))
    return Module(Target(target.triple, target.cpu, frozenset({"ptx81"})))  # which allows 32 KB of parameters


def module_of(kernel: Kernel, compute_capability: int) -> Module:
    emit_kernel(module := new_module(compute_capability), ENTRY, kernel)
    return module


def text_of(kernels: Sequence[Kernel], device: Device) -> str:
    return "\n".join(str(module_of(kernel, device.compute_capability)) for kernel in kernels)


class LoadedKernel:
    def __init__(self, device: Device, module: Module) -> None:
        self._module = device.call("cuModuleLoadData", assembly(module).encode() + b"\0")
        self._device = device
        self.function = device.call("cuModuleGetFunction", self._module, ENTRY.encode())

    def __del__(self) -> None:
        if hasattr(self, "_device"):
            self._device.release("cuCtxSynchronize")  # it may be queued on any stream
            self._device.release("cuModuleUnload", self._module)


@lru_cache(MAX_KERNELS)
def load_kernel(device: Device, kernel: Kernel) -> LoadedKernel:
    return LoadedKernel(device, module_of(kernel, device.compute_capability))
