"""A GPU's memory. All work is on one stream, so a block can be used again as soon as its array is gone."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from taut.errors import DeviceError

if TYPE_CHECKING:
    from taut.runtime.cuda.driver import Device

_SMALLEST, _LARGEST_LISTED = 512, 1 << 20
_KEPT_SHARE = 8  # the driver's pool keeps up to one part in this many of the GPU's memory when that is not in use


class OutOfMemoryError(DeviceError, MemoryError):
    """A GPU cannot hold an array."""


class Blocks(NamedTuple):
    """The source of blocks of one size."""

    free: list[int]  # addresses, which are quicker to reach than the driver's pool
    allocate: Callable[[], int]
    release: Callable[[int], None]


class PlainMemory:
    """The allocator for a GPU whose driver has no memory pools, such as a share of a virtual one."""

    def __init__(self, device: "Device", capacity: int) -> None:
        self._device, self._capacity = device, capacity
        self._free: dict[int, list[int]] = defaultdict(list)

    def blocks(self, size: int) -> Blocks:
        if size > _LARGEST_LISTED:
            return Blocks([], partial(self._allocate, size), self._release)
        size = max(_SMALLEST, 1 << (size - 1).bit_length())
        free = self._free[size]
        return Blocks(free, partial(self._allocate, size), free.append)

    def _allocate(self, size: int) -> int:
        for _ in range(2 if size <= self._capacity else 0):
            with suppress(OutOfMemoryError):
                return self._take(size)
            self._trim()
        free = self._device.call("cuMemGetInfo")
        amounts = f"{size / 2**20:,.0f} MiB were needed and {free / 2**20:,.0f} MiB are free"
        advice = "delete tensors that you no longer need, or work in batches"
        raise OutOfMemoryError(f"{self._device.name} is out of memory, since {amounts}: {advice}")

    def _take(self, size: int) -> int:
        return int(self._device.call("cuMemAlloc", size))

    def _release(self, address: int) -> None:
        self._device.release("cuStreamSynchronize", self._device.stream)
        self._device.release("cuMemFree", address)

    def _trim(self) -> None:
        """Give the driver back all that is not in use."""
        for free in list(self._free.values()):
            with suppress(IndexError):
                while True:
                    self._release(free.pop())


class Pool(PlainMemory):
    """The driver's pool takes and gives back blocks in the stream's order, without waiting."""

    def __init__(self, device: "Device", capacity: int) -> None:
        super().__init__(device, capacity)
        api = device.api
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = device.ordinal
        self._handle = device.call("cuMemPoolCreate", properties)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        device.call("cuMemPoolSetAttribute", self._handle, threshold, api.cuuint64_t(capacity // _KEPT_SHARE))

    def _take(self, size: int) -> int:
        return int(self._device.call("cuMemAllocFromPoolAsync", size, self._handle, self._device.stream))

    def _release(self, address: int) -> None:
        self._device.release("cuMemFreeAsync", address, self._device.stream)

    def _trim(self) -> None:
        super()._trim()
        self._device.call("cuStreamSynchronize", self._device.stream)
        self._device.call("cuMemPoolTrimTo", self._handle, 0)
