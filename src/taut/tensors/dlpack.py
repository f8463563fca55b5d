"""DLPack export. PyTorch ignores the read-only flag, so memory is shared only where a write is harmless."""

import ctypes
from typing import Any

import numpy as np

from taut.dtypes import Array, name_of

CPU_DEVICE = (1, 0)

_BFLOAT_CODE = 4
# From dlpack.h: a DLTensor's type code follows a pointer and three int32, and a versioned capsule puts the version
# (two uint32), two pointers and the flags (uint64) before its DLTensor.
_POINTER = ctypes.sizeof(ctypes.c_void_p)
_CODE_OFFSETS = {b"dltensor": _POINTER + 12, b"dltensor_versioned": 16 + 3 * _POINTER + 12}


def export(array: Array, lender: Array | None, copy: bool | None, **options: Any) -> Any:
    """A capsule for a tensor's array. `lender` is the same memory as its owner has it, if it is borrowed."""
    # PyTorch aborts on negative strides, and DLPack has no byte order.
    portable = array.dtype.isnative and array.flags.aligned and min(array.strides, default=0) >= 0
    if lender is not None and lender.flags.writeable and portable and not copy:
        array = lender
    elif copy is not False:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    elif not portable:
        raise BufferError("error in __dlpack__: the values are reversed, unaligned or byte-swapped, and need a copy")
    if name_of(array.dtype) == "bfloat16":
        return _as_bfloat(array.view(np.uint16).__dlpack__(**options))
    return array.__dlpack__(**options)


def _as_bfloat(capsule: Any) -> Any:
    """NumPy cannot export bfloat16, so it exports the bits, and the type code is corrected here."""
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    name = get_name(capsule)
    ctypes.c_uint8.from_address(get_pointer(capsule, name) + _CODE_OFFSETS[name]).value = _BFLOAT_CODE
    return capsule
