"""Arrays in a GPU's memory, and their copies to and from the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from taut.dtypes import Array, DType, as_dtype
from taut.errors import DeviceError
from taut.graph.sizes import dense_strides
from taut.runtime.library import extent, without_repeats

if TYPE_CHECKING:
    from taut.runtime.cuda.driver import Device
    from taut.runtime.cuda.memory import Blocks

_ALIGNMENT = 16  # of the widest load


class Form(NamedTuple):
    """All of an array that a plan depends on."""

    device: Device
    shape: tuple[int, ...]
    steps: tuple[int, ...]  # the strides, in elements
    dtype: DType
    aligned: bool = True

    @property
    def span(self) -> tuple[int, int]:
        """The distance in bytes from the first element back to the lowest, and the size of all from there on."""
        low, high = (0, 0) if 0 in self.shape else extent(self.shape, self.steps)
        return -low * self.dtype.itemsize, (high - low) * self.dtype.itemsize

    @property
    def is_row_major(self) -> bool:
        dense = dense_strides(self.shape)
        return 0 in self.shape or all(n == 1 or a == b for n, a, b in zip(self.shape, self.steps, dense, strict=True))


class DeviceArray:
    """An array on a GPU, with the attributes of NumPy's. NumPy cannot read it, so that values never move unseen."""

    __slots__ = ("_base", "_release", "address", "form")
    flags = SimpleNamespace(aligned=True, writeable=False)

    def __init__(self, form: Form, address: int, base: object, release: Callable[[int], None] | None = None) -> None:
        """Either `base` keeps the memory alive, or this array owns it and calls `release` with its address."""
        self.form = form
        self.address = address
        self._base = base
        self._release = release

    def __del__(self) -> None:
        if self._release is not None:
            self._release(self.address)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.shape

    @property
    def dtype(self) -> DType:
        return self.form.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple([step * self.itemsize for step in self.form.steps])

    @property
    def itemsize(self) -> int:
        return self.form.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.form.shape)

    @property
    def size(self) -> int:
        return prod(self.form.shape)

    def setflags(self, write: bool) -> None:
        """Do nothing, since an array on a GPU is never writable."""

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        problem = f"NumPy cannot read values that are on {self.form.device.name}"
        raise DeviceError(f'error in asarray: {problem}; copy them with .to("cpu") first')

    def __reduce__(self) -> NoReturn:
        raise TypeError("an address on a GPU cannot be copied or pickled")

    def view(self, dtype: DType | None = None) -> DeviceArray:
        """The same bytes, perhaps as another dtype of the same size."""
        return DeviceArray(self.form._replace(dtype=dtype or self.dtype), self.address, self)

    def reshape(self, shape: tuple[int, ...], order: str = "C") -> DeviceArray:
        """A view with a shape of the same volume. The values must be in row-major order, or all the same."""
        if order != "C":
            raise DeviceError(f"error in reshape: on a GPU the order is 'C', not {order!r}; transpose it instead")
        if not any(self.form.steps):
            return DeviceArray(self.form._replace(shape=shape, steps=(0,) * len(shape)), self.address, self)
        assert self.form.is_row_major
        return DeviceArray(self.form._replace(shape=shape, steps=dense_strides(shape)), self.address, self)

    def copy(self) -> DeviceArray:
        """A copy of values that are in row-major order. Any others need a kernel: see `execution.arrays`."""
        assert self.form.is_row_major
        device = self.form.device
        copy = empty(Form(device, self.shape, dense_strides(self.shape), self.dtype))
        if self.size:
            device.call("cuMemcpyDtoDAsync", copy.address, self.address, self.size * self.itemsize, device.stream)
        return copy

    def download(self) -> Array:
        """A new array on the host with the same strides, once all that is queued has run."""
        before, size = self.form.span
        if not size:
            return np.empty(self.shape, self.dtype)
        memory = np.empty(size, np.uint8)
        self.form.device.call("cuMemcpyDtoH", memory.ctypes.data, self.address - before, size)
        return np.ndarray(self.shape, self.dtype, memory, before, self.strides)

    def item(self) -> Any:
        return self.download().item()

    def overwrite(self, source: Array) -> None:
        """Replace the values with those of a host array that has the same strides."""
        before, size = self.form.span
        if size:
            self.form.device.call("cuMemcpyHtoD", self.address - before, source.ctypes.data - before, size)


def at(
    device: Device, shape: Sequence[int], steps: Sequence[int], dtype: DType, address: int, base: Any
) -> DeviceArray:
    """An array on memory that `base` keeps alive."""
    return DeviceArray(Form(device, tuple(shape), tuple(steps), dtype, address % _ALIGNMENT == 0), address, base)


def allocate(form: Form, blocks: Blocks) -> DeviceArray:
    free, new, release = blocks
    try:
        return DeviceArray(form, free.pop(), None, release)
    except IndexError:
        pass
    return DeviceArray(form, new(), None, release)


def empty(form: Form) -> DeviceArray:
    """A new array of this form, whose strides must not be negative."""
    return allocate(form, form.device.pool.blocks(form.span[1]))


def mirror(array: Array, device: Device) -> DeviceArray:
    """A copy of all the memory that an array spans, with the same strides. Those must be whole elements."""
    form = Form(device, array.shape, tuple([stride // array.itemsize for stride in array.strides]), array.dtype)
    before, size = form.span
    memory = empty(Form(device, (size,), (1,), np.dtype(np.uint8)))
    copy = at(device, *form[1:4], memory.address + before, memory)
    copy.overwrite(array)
    return copy


def upload(array: Array, device: Device) -> DeviceArray:
    """A copy on a GPU. Values that are repeated along an axis are stored once there too."""
    if array.dtype.hasobject or not array.itemsize:
        raise DeviceError(f"{device.name} cannot hold the dtype {array.dtype}: keep those values on the CPU")
    distinct = without_repeats(array)
    dense = np.asarray(distinct, as_dtype(array.dtype), order="K" if distinct.flags.forc else "C")
    return mirror(dense if dense.shape == array.shape else np.broadcast_to(dense, array.shape), device)
