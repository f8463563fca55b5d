"""Where results go, a region at a time and in any order."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from taut.dtypes import Array, DType
from taut.formats.layout import Entry
from taut.formats.positioned import write_at
from taut.graph import Region
from taut.outofcore.raw import Runs, placed, strides_of, ways_to_cover
from taut.outofcore.regions import Lengths, as_key, view_of, volume_of
from taut.outofcore.stores import Cost, chunk_cost

_WRITING_TIME = 2  # against reading


class Sink(ABC):
    """Several threads may write at once. Another process may too, if the sink `travels`."""

    travels = False

    @abstractmethod
    def cost(self, region: Region) -> Cost: ...

    def begin(self, block: Lengths) -> None:  # noqa: B027
        """Learn the shape of the blocks that will come, once the work is known to fit."""

    @abstractmethod
    def write(self, region: Region, values: Array) -> None: ...


class MemorySink(Sink):
    def __init__(self, shape: Lengths, dtype: DType) -> None:
        self._shape, self._dtype = shape, dtype

    def cost(self, region: Region) -> Cost:
        return Cost(volume_of(region) * self._dtype.itemsize, 0)

    def begin(self, block: Lengths) -> None:
        self.array = np.empty(self._shape, self._dtype)

    def write(self, region: Region, values: Array) -> None:
        view_of(self.array, region)[...] = values


class RawSink(Sink):
    """A tensor's bytes in a file, whose `descriptor` is set before the first write."""

    descriptor: int

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._strides = strides_of(entry.header.shape, entry.stored.itemsize)

    def _runs(self, region: Region) -> Runs:
        itemsize = self._entry.stored.itemsize
        size = volume_of(region) * itemsize
        return next(runs for runs in ways_to_cover(region, self._strides, itemsize) if runs.size == size)

    def cost(self, region: Region) -> Cost:
        runs = self._runs(region)
        encoded = 0 if self._entry.stored == self._entry.header.dtype else runs.size
        return Cost(_WRITING_TIME * runs.time, encoded)

    def write(self, region: Region, values: Array) -> None:
        data = self._entry.encode(values)
        for offset, run in placed(self._runs(region), region, self._strides, self._entry.offset, data):
            write_at(self.descriptor, offset, run)


class ZarrSink(Sink):
    """An array whose chunks are the blocks, so that no two writers share one. `create` is set before it begins."""

    travels = True
    create: Callable[[Lengths], Any]

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype

    def cost(self, region: Region) -> Cost:
        return chunk_cost(1, volume_of(region) * self._dtype.itemsize)

    def begin(self, block: Lengths) -> None:
        self._array = self.create(block)
        del self.create  # which stays in this process

    def write(self, region: Region, values: Array) -> None:
        self._array[as_key(region)] = values.astype(self._array.dtype, copy=False)
