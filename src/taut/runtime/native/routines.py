"""Where NumPy keeps the compiled routines that generated code calls without Python."""

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np

from taut.dtypes import DType
from taut.runtime.native.objects import numpy_api
from taut.runtime.native.records import WORD
from taut.runtime.native.system import keep_for_good, python_function

_SORT, _STABLE, _ARGSORT = 33, 2, 3  # in the words of a PyArray_ArrFuncs


class StridedLoop(NamedTuple):
    """The start of NumPy's `ufunc_call_info`. The function takes the context, three arrays of words and the data."""

    function: int
    context: int
    data: int


def sorting_routine(dtype: DType, gives_positions: bool, is_stable: bool) -> int:
    """The address of what `np.sort` or `np.argsort` calls for each row, or 0. For numbers it needs no GIL."""
    functions = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(numpy_api("GetArrFuncs"))(dtype)
    word = _SORT + _STABLE * is_stable + _ARGSORT * gives_positions
    return ctypes.c_int64.from_address(functions + WORD * word).value


@cache
def strided_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> StridedLoop | None:
    """A ufunc's loop for exactly these dtypes, by the experimental interface that NumPy has for compilers."""
    pointer_of = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    try:
        resolved, capsule = ufunc._resolve_dtypes_and_context(dtypes)  # type: ignore[attr-defined]
        ufunc._get_strided_loop(capsule)  # type: ignore[attr-defined]
        address = pointer_of(capsule, b"numpy_1.24_ufunc_call_info")  # the name tells the layout
    except (AttributeError, TypeError, ValueError):
        return None
    keep_for_good(capsule)
    return StridedLoop(*(ctypes.c_int64 * 3).from_address(address)) if resolved == dtypes else None
