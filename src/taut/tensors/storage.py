"""Where values live, and how they cross to and from other libraries."""

import mmap
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import Array, DType, as_dtype
from taut.errors import SchemaError, TautError
from taut.execution import compute
from taut.execution.arrays import copied
from taut.foreign import shared_array
from taut.runtime.cuda.arrays import DeviceArray


def frozen(array: Array) -> Array:
    """A read-only view. It goes through a read-only buffer if it can, so that the flag cannot be set back."""
    view = array.view()
    view.setflags(write=False)
    if (
        not isinstance(array, np.ndarray)
        or array.base is None
        or view.dtype.kind not in "biufc"
        or view.dtype.isbuiltin != 1
    ):
        return view
    return np.asarray(view.data)


def is_mapped(array: Any) -> bool:
    """Whether the values are in a memory-mapped file."""
    while isinstance(array, (np.ndarray, memoryview)):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def copied_array(source: Any, dtype: DType | None, operation: str) -> Array:
    """A new row-major array in native byte order. One that is on a GPU stays there."""
    if type(source) is DeviceArray:
        if dtype is None or dtype == source.dtype:
            return copied(source)  # type: ignore[no-any-return]
        return compute([graph.lay_out(graph.astype(graph.data(source), dtype))])[0]
    shared = shared_array(source, operation)
    try:
        array = np.array(source if shared is None else shared, dtype, order="C")
    except TautError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise SchemaError(f"error in {operation}: {error}") from error
    return array if array.dtype.isnative else array.astype(as_dtype(array.dtype))


# Without NumPy's warning of a cast that overflows, for callers whose finite check will report it.
quietly_copied_array = np.errstate(over="ignore")(copied_array)
