"""The description of an array inside a DLPack capsule. NumPy makes and reads capsules, and this corrects them."""

import ctypes
from typing import Any

UNSIGNED_CODE, BFLOAT_CODE = 1, 4
CPU_TYPE, CUDA_TYPE = 1, 2

# A versioned capsule puts the version (two uint32), two pointers and the flags (uint64) before its DLTensor.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * ctypes.sizeof(ctypes.c_void_p)}


class Description(ctypes.Structure):
    """The first fields of dlpack.h's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def description(capsule: Any) -> Description:
    """Setting a field changes the capsule."""
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    name = get_name(capsule)
    return Description.from_address(get_pointer(capsule, name) + _OFFSETS[name])
