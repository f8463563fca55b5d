"""A pytest plugin that stands in for NVIDIA's driver and for CuPy, so that the GPU's tests run without one.

The plans and the kernels are the GPU's own. Work is done as soon as it is queued, so nothing here tests its order.
"""

import ctypes
import sys
import threading
from itertools import count
from types import SimpleNamespace

import numpy as np
from simulated_kernels import TAG, Kernel

from taut.codegen.function import Module
from taut.codegen.ir import I32, I64, PTR
from taut.codegen.machine_code import MachineCode
from taut.codegen.target import host
from taut.runtime.cuda import driver, kernels
from taut.runtime.native.system import call_at, call_c

_MARGIN, _FILL = 512, 0xA5
_WORD, _INT = ctypes.c_uint64, ctypes.c_uint32
# The functions that native code calls, with their parameters as cuda.h has them.
_EXPORTED = {
    "cuCtxSetCurrent": [_WORD],
    "cuLaunchKernel": [_WORD, *[_INT] * 7, _WORD, _WORD, _WORD],
    "cuMemcpyDtoDAsync_v2": [_WORD] * 4,
    "cuMemcpyDtoHAsync_v2": [_WORD] * 4,
    "cuMemsetD8Async": [_WORD, ctypes.c_uint8, _WORD, _WORD],
    "cuStreamSynchronize": [_WORD],
}


class Names:
    """An enumeration whose members are their names."""

    def __getattr__(self, name):
        return name


class Driver:
    """cuda.bindings.driver, for one GPU."""

    CUdevice_attribute = CUevent_flags = CUmemAllocationType = CUmemLocationType = CUmemPool_attribute = Names()
    CUstream = cuuint64_t = int

    def __init__(self):
        self.attributes = {"COMPUTE_CAPABILITY_MAJOR": 9, "COMPUTE_CAPABILITY_MINOR": 0, "MEMORY_POOLS_SUPPORTED": 1}
        self.log = []  # the name and the stream of all that has been queued
        self.blocks, self.faults = {}, []
        self._kernels, self._handles, self._exports = {}, count(1), {}
        self._lock = threading.Lock()

    def _succeed(self, *args):
        return 0, 1

    cuInit = cuDeviceGet = cuDeviceGetCount = cuDevicePrimaryCtxRetain = cuCtxGetCurrent = cuCtxSetCurrent = _succeed
    cuCtxSynchronize = cuMemPoolSetAttribute = cuMemPoolTrimTo = cuMemGetInfo = _succeed
    cuEventCreate = cuEventRecord = cuStreamWaitEvent = cuEventDestroy = _succeed

    def cuDriverGetVersion(self):
        return 0, 13000

    def cuDeviceTotalMem(self, device):
        return 0, 2**32

    def cuDeviceGetAttribute(self, name, device):
        return 0, self.attributes[name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def CUmemPoolProps(self):
        return SimpleNamespace(location=SimpleNamespace())

    def cuMemPoolCreate(self, properties):
        assert self.attributes["MEMORY_POOLS_SUPPORTED"]
        return 0, 1

    def cuMemAlloc(self, size):
        assert size > 0
        whole = np.full(size + 3 * _MARGIN, _FILL, np.uint8)
        start = _MARGIN + -whole.ctypes.data % _MARGIN
        self.blocks[address := whole.ctypes.data + start | TAG] = whole, start, size
        return 0, address

    def cuMemFree(self, address):
        whole, start, size = self.blocks.pop(address)
        if (whole[:start] != _FILL).any() or (whole[start + size :] != _FILL).any():
            self.faults.append("something wrote outside its block")
        whole.fill(_FILL)
        return (0,)

    def cuMemAllocFromPoolAsync(self, size, pool, stream):
        assert self.attributes["MEMORY_POOLS_SUPPORTED"]
        return self.cuMemAlloc(size)

    def cuMemFreeAsync(self, address, stream):
        assert self.attributes["MEMORY_POOLS_SUPPORTED"]
        return self.cuMemFree(address)

    def _copy(self, name, target, source, size, stream):
        assert not size or not (target | source) & TAG, "an address is on the wrong side"
        self.log.append((name, stream))
        ctypes.memmove(target, source, size)
        return (0,)

    def cuMemcpyDtoH(self, target, source, size, stream=driver.LEGACY_STREAM):
        return self._copy("download", target, source ^ TAG, size, stream)

    def cuMemcpyHtoD(self, target, source, size):
        return self._copy("upload", target ^ TAG, source, size, driver.LEGACY_STREAM)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        return self._copy("copy", target ^ TAG, source ^ TAG, size, stream)

    cuMemcpyDtoHAsync_v2, cuMemcpyDtoDAsync_v2 = cuMemcpyDtoH, cuMemcpyDtoDAsync

    def cuMemsetD8Async(self, target, value, size, stream):
        self.log.append(("fill", stream))
        ctypes.memset(target ^ TAG, value, size)
        return (0,)

    def cuStreamSynchronize(self, stream):
        self.log.append(("wait", stream))
        return (0,)

    def cuModuleLoadData(self, text):
        self._kernels[handle := next(self._handles)] = Kernel(text[:-1].decode())
        return 0, handle

    def cuModuleGetFunction(self, module, name):
        return 0, module

    def cuModuleUnload(self, module):
        del self._kernels[module]
        return (0,)

    def cuLaunchKernel(self, function, blocks, y, z, threads, rows, planes, shared, stream, parameters, extra):
        assert (y, z, rows, planes, shared, extra) == (1, 1, 1, 1, 0, 0)
        self.log.append(("launch", stream))
        with self._lock:
            self._kernels[function].launch(_WORD.from_address(parameters).value, blocks, threads)
        return (0,)

    def address_of(self, name):
        """Native code may call the driver while an exception is pending, which Python code must not see."""

        def function(*args):
            try:
                return getattr(self, name)(*args)[0]
            except Exception as error:
                self.faults.append(repr(error))
                return 1

        if name not in self._exports:
            callback, module = ctypes.CFUNCTYPE(ctypes.c_int32, *_EXPORTED[name])(function), Module(host())
            f = module.function("export", I32, [I64 if x is _WORD else I32 for x in _EXPORTED[name]])
            state, error = call_c(f, "PyGILState_Ensure", I32), [f.stack(8) for _ in range(3)]
            call_c(f, "PyErr_Fetch", None, *error)
            status = call_at(f, ctypes.cast(callback, ctypes.c_void_p).value, I32, *f.parameters)
            call_c(f, "PyErr_Restore", None, *(f.load(part, PTR) for part in error))
            call_c(f, "PyGILState_Release", None, state)
            f.ret(status)
            self._exports[name] = MachineCode(module, level=0), callback
        return self._exports[name][0].addresses["export"]


DRIVER = Driver()


def pytest_configure():
    import simulated_cupy

    driver.import_extra = lambda module, extra: DRIVER
    driver.address_of = DRIVER.address_of
    kernels.assembly = str
    sys.modules.update(simulated_cupy.MODULES)


def pytest_runtest_teardown():
    faults, DRIVER.faults[:] = DRIVER.faults[:], []
    assert not faults
