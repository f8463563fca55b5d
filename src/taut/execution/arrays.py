"""Passes over one array, which kernels make where it is large or on a GPU."""

from typing import Any

import numpy as np

from taut.dtypes import Array, fits_kernels
from taut.execution.graphs import compute
from taut.graph import apply, bitcast, data, lay_out, reduce
from taut.runtime.cuda.arrays import DeviceArray
from taut.runtime.devices import on_host
from taut.runtime.finite import can_be_non_finite
from taut.runtime.library import without_repeats

KERNEL_WORTHY = 1 << 20  # for fewer values, a check in NumPy is too quick to repay compiling one
_STREAMS = 8


def _as_streams(array: Any) -> Array:
    """Cover a dense array with rows, which may overlap. Side by side, they come from memory nearly twice as fast."""
    step = array.size // _STREAMS
    return np.lib.stride_tricks.sliding_window_view(array.ravel("K"), array.size - (_STREAMS - 1) * step)[::step]


def all_finite(array: Array | DeviceArray) -> bool:
    if not can_be_non_finite(array.dtype):
        return True
    if isinstance(array, np.ndarray) and 0 in array.strides:
        array = without_repeats(array)
    if array.size < (1 if type(array) is DeviceArray else KERNEL_WORTHY) or not fits_kernels(array.dtype):
        return bool(np.isfinite(on_host(array)).all())
    # Without their signs, NaNs and infinities are the greatest bit patterns, and integers are quick to compare.
    streams = isinstance(array, np.ndarray) and (array.flags.c_contiguous or array.flags.f_contiguous)
    values = data(_as_streams(array) if streams else array)
    integer = np.dtype(f"i{array.itemsize}")
    magnitudes = apply("bitwise_and", bitcast(values, integer), int(np.iinfo(integer).max))
    (greatest,) = compute([reduce("max", reduce("max", magnitudes, 0) if streams else magnitudes)])
    return bool(np.isfinite(on_host(greatest).view(values.dtype)))


def extremes(array: Any) -> tuple[Any, Any]:
    """The least and the greatest value, found on the array's own device."""
    if type(array) is not DeviceArray:
        stored = without_repeats(array)
        return stored.min(), stored.max()
    values = data(array)
    least, greatest = compute([reduce("min", values), reduce("max", values)])
    return on_host(least), on_host(greatest)


def copied(array: Any) -> Any:
    """A copy in row-major order, on the array's own device."""
    is_scattered = type(array) is DeviceArray and not array.form.is_row_major
    return compute([lay_out(data(array))])[0] if is_scattered else array.copy()


def reshaped(array: Any, shape: tuple[int, ...], order: str = "C") -> Any:
    """Reshape as a view if there can be one, and otherwise as a copy."""
    needs_copy = type(array) is DeviceArray and any(array.form.steps) and not array.form.is_row_major
    return (copied(array) if needs_copy else array).reshape(shape, order=order)
