"""As much of CuPy as the tests need, over the simulated device's memory. NumPy computes.

Like CuPy, it gives arrays of rank 0 in place of scalars, and refuses to mix with NumPy's arrays or to become one.
"""

import contextlib
import ctypes
import threading
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
from simulated_gpu import DRIVER
from simulated_kernels import TAG

__name__ = "cupy.simulated"  # taut tells a library's exceptions from a signal handler's by their modules

_ALL_MEMORY = (ctypes.c_char * 2**56).from_address(1)
_MISSING = ("svdvals", "unwrap")  # a few that the tests take CuPy to lack
_current = threading.local()


class Stream:
    def __init__(self, non_blocking=False, null=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        _current.streams = [*getattr(_current, "streams", ()), self]
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def synchronize(self):
        DRIVER.cuStreamSynchronize(self.ptr)


Stream.null = Stream(null=True)


def get_current_stream():
    return [Stream.null, *getattr(_current, "streams", ())][-1]


def _log(name):
    DRIVER.log.append((name, get_current_stream().ptr))


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.device_id = ptr, device_id


class PooledMemory:
    device_id = 0

    def __init__(self, size):
        self.ptr = DRIVER.cuMemAlloc(size)[1] if size else 0

    def __del__(self, free=DRIVER.cuMemFree):
        if self.ptr:
            free(self.ptr)


class MemoryPointer:
    def __init__(self, mem, offset):
        assert mem.ptr or not offset
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


def alloc(size):
    _log("allocate")
    return MemoryPointer(PooledMemory(size + -size % 512), 0)


def _values(value, takes_host_arrays=False):
    if type(value) in (tuple, list):
        return type(value)(_values(item, takes_host_arrays) for item in value)
    if type(value) is dict:
        return {key: _values(item, takes_host_arrays) for key, item in value.items()}
    if isinstance(value, np.ndarray) and not takes_host_arrays:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._values if type(value) is ndarray else value


def _arrays_in(value):
    items = value.values() if type(value) is dict else value if type(value) in (tuple, list) else None
    return [value] * (type(value) is ndarray) if items is None else [x for item in items for x in _arrays_in(item)]


def _result(value, operands):
    """A view of one of the operands stays one, and any other array is copied into the pool."""
    if isinstance(value, (tuple, list)):
        return (list if type(value) is list else tuple)(_result(item, operands) for item in value)
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    for operand in operands if isinstance(value, np.ndarray) else ():
        if value is operand._values:
            return operand
        if np.may_share_memory(value, operand._values):
            offset = value.ctypes.data - operand._values.ctypes.data
            return ndarray(value.shape, value.dtype, operand.data + offset, value.strides)
    copy = ndarray(value.shape, value.dtype, order="F" if value.flags.fnc else "C")
    copy._values[...] = value
    return copy


def _call(function, /, *args, _from_host=False, **kwargs):
    _log(f"cupy.{function.__name__}")
    with np.errstate(all="ignore"):
        answer = function(*_values(args, _from_host), **_values(kwargs, _from_host))
    return _result(answer, _arrays_in((args, kwargs)))


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        self.data = memptr or alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        assert self.data.ptr & TAG or not np.prod(shape)
        self._values = np.ndarray(shape, dtype, _ALL_MEMORY, (self.data.ptr % TAG or 512) - 1, strides, order)

    def __getattr__(self, name):
        if name.startswith("_") or name in ("ctypes", "base"):
            raise AttributeError(name)
        if callable(method := getattr(np.ndarray, name)):
            return partial(_call, method, self)
        return (
            _result(getattr(self._values, name), [self])
            if name in ("T", "real", "imag")
            else getattr(self._values, name)
        )

    def get(self):
        _log("download")
        return self._values.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return NotImplemented if function.__name__ in _MISSING else _call(function, *args, **kwargs)

    def __getitem__(self, key):
        _log("cupy.getitem")
        key = _values(key if type(key) is tuple else (key,), takes_host_arrays=True)
        return _result(self._values[key if any(x is ... for x in key) else (*key, ...)], [self])

    def __setitem__(self, key, value):
        _log("cupy.setitem")
        self._values[_values(key, takes_host_arrays=True)] = _values(value)

    def __deepcopy__(self, memo):
        return self.copy()

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return repr(self._values)


def _module(name, source, functions, **members):
    module = ModuleType(name)
    vars(module).update({x: partial(_call, getattr(source, x)) for x in functions.split()}, **members)
    return module


def asarray(value, dtype=None):
    return _call(np.asarray, value, dtype, _from_host=True)


cupy = _module(
    "cupy",
    np,
    "arange array empty exp linspace ones sqrt sum where zeros zeros_like",
    ndarray=ndarray,
    asarray=asarray,
    asnumpy=lambda value: value.get() if type(value) is ndarray else np.asarray(value),
    get_array_module=lambda *arrays: cupy if _arrays_in(arrays) else np,
    linalg=_module("cupy.linalg", np.linalg, "norm"),
    fft=_module("cupy.fft", np.fft, "fft"),
    cuda=SimpleNamespace(
        Device=contextlib.nullcontext,
        MemoryPointer=MemoryPointer,
        Stream=Stream,
        UnownedMemory=UnownedMemory,
        alloc=alloc,
        get_current_stream=get_current_stream,
        runtime=SimpleNamespace(getDevice=lambda: 0),
    ),
)
MODULES = {"cupy": cupy, "cupyx": _module("cupyx", np, "", errstate=lambda linalg: contextlib.nullcontext())}
