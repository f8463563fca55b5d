"""All that taut asks of CuPy: its arrays, its memory, its current stream and its library functions."""

import ctypes
import importlib.util
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from taut.dtypes import DType
from taut.graph import Node, Operation
from taut.interruptions import pass_on_interruption

_ALIGNMENT = 16  # of the widest load
_GRAIN = 512  # CuPy's pool rounds each size up to a multiple of this
_ALL_MEMORY: Any = (ctypes.c_char * (sys.maxsize >> 1)).from_address(1)
_BYTE = np.dtype(np.uint8)
_DTYPES = "?bhilqBHILQefdFD"


@cache
def cupy() -> Any:
    """Import CuPy, or give None if it is not installed or cannot load."""
    try:
        return importlib.import_module("cupy")
    except Exception as error:
        pass_on_interruption(error)
        return None


def is_installed() -> bool:
    """Look for CuPy without importing it, which is slow."""
    return sys.modules["cupy"] is not None if "cupy" in sys.modules else importlib.util.find_spec("cupy") is not None


def is_array(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


def current_device() -> int:
    return int(cupy().cuda.runtime.getDevice())


def current_stream() -> int:
    return int(cupy().cuda.get_current_stream().ptr)


def fetched(value: Any) -> Any:
    """A copy on the host of one of CuPy's arrays, and any other value as it is."""
    return value.get() if is_array(value) else value


class Proxy(np.ndarray[Any, Any]):
    """A NumPy array with the address and the layout of memory on a GPU, for native code. It must never be read.

    It is read-only once Python has an array on its memory, which tells native code not to use that memory again.
    """

    memory: Any  # CuPy's pointer to the first element
    array: Any = None  # CuPy's array that the memory belongs to, once there is one

    def __repr__(self) -> str:
        return f"<{self.shape} {self.dtype} on a GPU>"

    __str__ = __repr__


def proxy(array: Any) -> Proxy:
    memory = array.data  # that of an empty array is null, which native code would take for no array at all
    made = Proxy(array.shape, array.dtype, _ALL_MEMORY, (memory.ptr or _GRAIN) - 1, array.strides)
    made.memory, made.array = memory, array
    return made


def allocate(size: int) -> Proxy:
    """Bytes from CuPy's pool, for work on the current stream."""
    size = max(_GRAIN, size + -size % _GRAIN)
    memory = cupy().cuda.alloc(size)
    made = Proxy(size, _BYTE, _ALL_MEMORY, memory.ptr - 1)
    made.memory = memory
    return made


def owned(dtype: DType, interface: dict[str, Any] | None, owner: Proxy, is_base: bool) -> Any:
    """CuPy's array for a view of the owner's memory that NumPy's array interface describes."""
    if interface is None:  # a variable that holds no array on this path
        return None
    if is_base and owner.array is not None:
        return owner.array
    owner.flags.writeable = False
    shape, offset = interface["shape"], interface["data"][0] - owner.memory.ptr
    array = cupy().ndarray(shape, dtype, owner.memory + (0 if 0 in shape else offset), interface["strides"])
    owner.array = array if is_base else owner.array
    return array


def borrowed(dtype: DType, interface: dict[str, Any]) -> Any:
    """CuPy's view of memory, for no longer than one call. Work that is queued later may reuse the memory."""
    cuda = cupy().cuda
    memory = cuda.UnownedMemory(interface["data"][0], 0, None, current_device())
    return cupy().ndarray(interface["shape"], dtype, cuda.MemoryPointer(memory, 0), interface["strides"])


def scalar_operand(is_weak: bool, array: Any) -> Any:
    """A library's operand, from a view of a scalar on the host."""
    if array.ndim:
        return cupy().asarray(np.array(array))
    return array.item() if is_weak else array[()]


def dense(value: Any, dtype: DType, order: Sequence[int]) -> Any:
    """An aligned array of CuPy's in which these axes go from outermost to innermost, on memory that is not borrowed."""
    if not is_array(value):
        value = cupy().asarray(np.asarray(value, dtype))
    is_own = type(value.data.mem) is not cupy().cuda.UnownedMemory and not value.data.ptr % _ALIGNMENT
    ordered = value.transpose(order) if value.ndim > 1 else value
    if is_own and value.dtype == dtype and ordered.flags.c_contiguous:
        return value
    copy = ordered.astype(dtype, order="C")
    return copy.transpose(np.argsort(order).tolist()) if value.ndim > 1 else copy


def may_compute(node: Node) -> bool:
    """Whether to offer CuPy a library call. An operation of the user's own is written for NumPy's arrays."""
    return type(node.op) is Operation and all(x.dtype.char in _DTYPES for x in (node, *node.args))


def attempt(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """What a NumPy function gives for CuPy's arrays, which it hands on to CuPy. NotImplemented if that fails."""
    try:
        # By default CuPy gives NaNs for a singular matrix, where NumPy raises.
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            return function(*operands)
    except Exception as error:
        pass_on_interruption(error)
        return NotImplemented
