"""All that generated code knows of the insides of CPython's and NumPy's objects, and the check that it is true."""

import ctypes
import importlib
import sys
from contextvars import ContextVar
from functools import cache, partial
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from taut.codegen.function import Function
from taut.codegen.ir import I32, PTR, Operand, Value
from taut.runtime.native.records import WORD, Address, Record, immortal
from taut.runtime.native.system import c_int, call_at, call_c, python_function

OWNS_DATA, ALIGNED, WRITEABLE = 0x4, 0x100, 0x400
CELL_CONTENTS, FUNCTION_CODE = 2 * WORD, 6 * WORD
_BYTES_DATA = bytes.__basicsize__ - 1
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2
_VECTORCALL_OFFSET, _TYPE_FLAGS, _HAS_VECTORCALL = 7 * WORD, 21 * WORD, 1 << 11
_NUMPY_ABI = 0x02000000
_NUMPY_SLOTS = {
    "SetHandler": 304,
    "GetNDArrayCVersion": 0,
    "Scalar": 60,
    "Return": 76,
    "NewFromDescr": 94,
    "EquivTypes": 182,
    "SetBaseObject": 282,
    "GetArrFuncs": 365,
}


class _Object(NamedTuple):
    references: int
    type: Address
    value: int  # of a Python float or a NumPy scalar


class _List(NamedTuple):
    references: int
    type: Address
    length: int
    items: Address


class _Array(NamedTuple):
    references: int
    type: Address
    data: Address
    rank: int  # a C int, like the flags
    shape: Address
    strides: Address
    base: Address
    dtype: Address
    flags: int
    weak_references: Address
    buffer_info: Address
    handler: Address


def type_of(value: Value) -> Value:
    return Record(_Object, value).type


def scalar_data(value: Value) -> Value:
    return Record(_Object, value).at("value")


def length_of(sequence: Value) -> Value:
    """The length of a list, a tuple, a bytearray or a text."""
    return Record(_List, sequence).length


def items_of(sequence: Value, kind: type) -> Value:
    return Record(_List, sequence).items if kind is list else sequence + tuple.__basicsize__


def bytes_of(text: Value) -> Value:
    return text + _BYTES_DATA


def array_fields(array: Value) -> Record:
    """An array's struct, from which to read `data`, `shape`, `strides` and `dtype`."""
    return Record(_Array, array)


def array_int(array: Value, field: str) -> Value:
    """Load an array's `rank` or `flags`, which are C ints."""
    return array.function.load(array_fields(array).at(field), I32)


def call_numpy(f: Function, name: str, result: Any, *args: Operand) -> Value:
    return call_at(f, numpy_api(name), result, *args)


def new_array(data: Value, dtype: Value, rank: Value, shape: Value, strides: Value, flags: Value) -> Value:
    """An array over memory that it does not own, or null."""
    f = data.function
    call_c(f, "Py_IncRef", None, dtype)
    return call_numpy(f, "NewFromDescr", PTR, id(np.ndarray), dtype, rank.to(I32), shape, strides, data, flags, 0)


def clear(data: Value, size: Value) -> None:
    call_at(data.function, ctypes.cast(ctypes.memset, ctypes.c_void_p).value or 0, PTR, data, 0, size)


def copy(target: Value, source: Value, size: Value) -> None:
    call_at(target.function, ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0, PTR, target, source, size)


def adopt(data: Value, size: Value, dtype: Value, rank: Value, shape: Value, strides: Value, handler: Value) -> Value:
    """A new array that owns `data` and will free it through `handler`, or null."""
    f = data.function
    array = new_array(data, dtype, rank, shape, strides, c_int(f, WRITEABLE))
    with f.when(array.ne(0)):
        f.store(array_fields(array).at("flags"), array_int(array, "flags") | OWNS_DATA)
        call_c(f, "Py_IncRef", None, handler)
        array_fields(array).set("handler", handler)
        call_c(f, "PyTraceMalloc_Track", I32, c_int(f, np.lib.tracemalloc_domain), data, size)
    return array


def _word(address: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address)


def _core() -> Any:
    return importlib.import_module("numpy._core._multiarray_umath")


def numpy_api(name: str) -> int:
    table = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
        _core()._ARRAY_API, None
    )
    return _word(table + WORD * _NUMPY_SLOTS[name]).value


def error_state() -> ContextVar[Any]:
    """Where NumPy keeps `np.errstate`, as an object that never changes."""
    variable: ContextVar[Any] = _core()._extobj_contextvar
    return variable


def set_data_handler(capsule: int) -> None:
    """Has NumPy allocate through this handler, in the current context."""
    ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(numpy_api("SetHandler"))(capsule)


def _permanent(data: bytes) -> Address:
    address = immortal(len(data) + 1)
    ctypes.memmove(address, data, len(data))
    return address


class DataHandler:
    """A PyDataMem_Handler of version 1: a name and the version in 128 bytes, a context, and four functions."""

    def __init__(self) -> None:
        self._address = _permanent(b"taut".ljust(127, b"\0") + b"\1" + bytes(5 * WORD))
        new_capsule = python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
        self.capsule = new_capsule(self._address, _permanent(b"mem_handler"), None)

    def fill(self, functions: list[int]) -> None:
        (ctypes.c_void_p * 4).from_address(self._address + 128 + WORD)[:] = [*functions]


def builtin_maker(function: int) -> Any:
    """Makes builtins that pass a given first argument, and their own by vectorcall's convention, to `function`."""
    definition = _permanent(np.array([_permanent(b"call"), function, _FASTCALL_WITH_KEYWORDS, 0], np.uint64).tobytes())
    return partial(python_function("PyCFunction_New", ctypes.py_object, ctypes.c_void_p, ctypes.py_object), definition)


def inherit_vectorcall(subclass: type) -> None:
    """Spare a subclass of `partial` a tuple at each call, as Python itself does from 3.12."""
    if sys.version_info < (3, 12) and subclass.__call__ is partial.__call__:
        _word(id(subclass) + _TYPE_FLAGS).value |= _HAS_VECTORCALL


@cache
def layouts_are_known() -> bool:
    """Whether this Python and this NumPy are laid out as above. If not, calls go through Python."""
    return (
        (sys.implementation.name, sys.byteorder, sys.maxsize) == ("cpython", "little", 2**63 - 1)
        and (object.__basicsize__, np.ndarray.__basicsize__) == (2 * WORD, len(_Array._fields) * WORD)
        and hasattr(_core(), "_extobj_contextvar")
        and ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_api("GetNDArrayCVersion"))() == _NUMPY_ABI
        and _objects_agree()
        and _arrays_agree()
    )


def _fields(kind: Any, value: Any) -> Any:
    return kind(*(ctypes.c_int64 * len(kind._fields)).from_address(id(value)))


def _objects_agree() -> bool:
    class Subclass(partial[Any]):
        pass

    scalars = (1.5, np.float64(1.5), np.int64(-7))
    cell, listed, text = CellType(scalars), list(scalars), b"text"
    offsets = {_word(id(kind) + _VECTORCALL_OFFSET).value for kind in (partial, Subclass)}
    return (
        all(_fields(_Object, x)[1:] == (id(type(x)), np.array(x).view(np.int64)) for x in scalars)
        and _word(id(Subclass) + _TYPE_FLAGS).value == Subclass.__flags__
        and len(offsets) == 1
        and [_fields(_List, x).length for x in (scalars, listed, bytearray(3), "abc")] == [3] * 4
        and _word(_fields(_List, listed).items).value == _word(id(scalars) + tuple.__basicsize__).value == id(listed[0])
        and ctypes.string_at(id(text) + _BYTES_DATA) == text
        and _word(id(cell) + CELL_CONTENTS).value == id(scalars)
        and _word(id(type_of) + FUNCTION_CODE).value == id(type_of.__code__)
    )


def _arrays_agree() -> bool:
    owner = np.empty((3, 5), np.int16)
    view = owner[1:, ::2]
    found = _fields(_Array, view)
    low = 0xFFFF
    return bool(
        (found.data, found.rank & low, found.base, found.dtype) == (view.ctypes.data, 2, id(owner), id(view.dtype))
        and found.flags & low == ALIGNED | WRITEABLE
        and _fields(_Array, owner).flags & OWNS_DATA
        and (found.handler, type(ctypes.cast(_fields(_Array, owner).handler, ctypes.py_object).value).__name__)
        == (0, "PyCapsule")
        and [_word(start + WORD).value for start in (found.shape, found.strides)] == [3, 4]
    )
