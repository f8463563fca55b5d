"""A pytest plugin that stands in for NVIDIA's driver, with the host's memory and the CPU's kernels.

It tests all that is around a GPU's kernels, and nothing of the kernels themselves.
"""

import ctypes
from array import array
from unittest.mock import MagicMock

import numpy as np

from taut.codegen.target import host
from taut.planner.machine import Cpu
from taut.runtime.cuda import driver, runner
from taut.runtime.cuda.executable import DeviceExecutable, HostScalar
from taut.runtime.kernels import compile_kernels

KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Driver:
    def __init__(self):
        self._blocks = {}

    def __getattr__(self, name):
        """Any other function succeeds and gives 1, so there is one GPU."""
        return (lambda *args: (0, 1)) if name.startswith("cu") else MagicMock()

    def cuDriverGetVersion(self):
        return 0, 13000

    def cuDeviceTotalMem(self, device):
        return 0, 2**32

    def cuMemAllocFromPoolAsync(self, size, pool, stream):
        block = np.full(size, 0xA5, np.uint8)
        self._blocks[block.ctypes.data] = block
        return 0, block.ctypes.data

    def cuMemFreeAsync(self, address, stream):
        self._blocks.pop(address).fill(0xA5)
        return (0,)

    def cuMemcpyDtoH(self, target, source, size, *stream):
        ctypes.memmove(target, source, size)
        return (0,)

    cuMemcpyHtoD = cuMemcpyDtoDAsync = cuMemcpyDtoH


def launching(executable, step):
    (kernel,), words = compile_kernels([step.kernel]), array("q", step.words)
    places = [(*executable._places[buffer], offset) for buffer, offset in step.pointers]

    def run(holders):
        starts = [holder.array.ctypes.data if type(holder) is HostScalar else holder.address for holder in holders]
        pointers = array("q", [starts[slot] + start + offset for slot, start, offset in places])
        if status := KERNEL(kernel.address)(pointers.buffer_info()[0], words.buffer_info()[0], 0, step.tiles):
            ctypes.c_int32.from_address(executable._status.address).value |= status

    return run


def pytest_configure():
    driver.import_extra = lambda module, extra: Driver()
    runner.Gpu = lambda aligned, scalars: Cpu(host().vector_bytes)
    DeviceExecutable._launching = launching
