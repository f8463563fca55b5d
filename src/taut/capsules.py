"""The description of an array inside a DLPack capsule. NumPy makes and reads capsules, and this corrects them."""

import ctypes
from typing import Any

UNSIGNED_CODE, BFLOAT_CODE = 1, 4
CPU_TYPE, CUDA_TYPE = 1, 2

# dlpack.h's type codes for the dtypes that NumPy's DLPack lacks. Their bits cross NumPy as unsigned integers.
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
NARROW_CODES = {"bfloat16": BFLOAT_CODE} | {f"float8_{name}": code for code, name in enumerate(_FLOAT8, 7)}

# A versioned capsule puts the version (two uint32), two pointers and the flags (uint64) before its DLTensor.
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET = 8 + 2 * ctypes.sizeof(ctypes.c_void_p)
_OFFSETS = {b"dltensor": 0, _VERSIONED: _FLAGS_OFFSET + 8}
_IS_COPIED = 2

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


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
    name = _name(capsule)
    return Description.from_address(_pointer(capsule, name) + _OFFSETS[name])


def mark_copied(capsule: Any) -> Any:
    """Tell the consumer that the memory is its own. A capsule without a version has no flags to say so."""
    if _name(capsule) == _VERSIONED:
        ctypes.c_uint64.from_address(_pointer(capsule, _VERSIONED) + _FLAGS_OFFSET).value |= _IS_COPIED
    return capsule
