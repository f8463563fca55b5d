"""Regions of tensors that lie in a file as plain bytes, read and written at their offsets."""

import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice, product
from typing import IO, Any, NamedTuple

import numpy as np

from taut.dtypes import Array
from taut.formats.handles import set_aside
from taut.formats.layout import Entry
from taut.formats.positioned import PositionedFile, bytes_of
from taut.graph import Region
from taut.graph.regions import whole
from taut.outofcore.arena import Arena
from taut.outofcore.regions import Lengths, as_key, shape_of, tiles, volume_of
from taut.outofcore.stores import CALL_TIME, Cost, Store

_RUNS_AT_ONCE = 256  # each takes a few hundred bytes of Python objects


class Runs(NamedTuple):
    """A region as stretches of a file: one for each position on the `outer` axes, of `length` bytes."""

    outer: int
    number: int
    length: int

    @property
    def size(self) -> int:
        return self.number * self.length

    @property
    def time(self) -> int:
        return self.number * (self.length + CALL_TIME)


def strides_of(shape: Lengths, itemsize: int) -> Lengths:
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


def ways_to_cover(region: Region, strides: Lengths, itemsize: int) -> list[Runs]:
    """The ways range from one run between the first value and the last, to a run for each value."""
    reaches = [(positions[-1] - positions[0]) * stride for positions, stride in zip(region, strides, strict=True)]
    return [Runs(k, volume_of(region[:k]), sum(reaches[k:]) + itemsize) for k in range(len(region) + 1)]


def placed(
    runs: Runs, region: Region, strides: Lengths, start: int, data: memoryview
) -> Iterator[tuple[int, memoryview]]:
    """Each run's offset in the file, with its part of `data`."""
    start += sum(r[0] * stride for r, stride in zip(region[runs.outer :], strides[runs.outer :], strict=True))
    steps = [range(r[0] * s, r[-1] * s + 1, r.step * s) for r, s in zip(region[: runs.outer], strides, strict=False)]
    if len(steps) == 1:  # `product` would make a tuple of what may be millions of offsets
        offsets: Iterator[int] = iter(steps[0])
    else:
        offsets = map(sum, product(*steps))
    for offset, at in zip(offsets, range(0, runs.size, runs.length), strict=True):
        yield start + offset, data[at : at + runs.length]


class RawStore(Store):
    """A tensor's bytes in a file. One that is not in C order is read as the transpose of one that nearly is."""

    def __init__(self, file: PositionedFile, entry: Entry, label: str) -> None:
        self.file, self.entry, self.label = file, entry, label
        self.shape, self.dtype = entry.header.shape, entry.header.dtype
        strides = entry.strides or strides_of(self.shape, 1)
        self._order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
        self._strides = tuple(strides[axis] * entry.stored.itemsize for axis in self._order)

    def _as_stored(self, region: Region) -> Region:
        return tuple([region[axis] for axis in self._order])

    def _runs(self, region: Region) -> Runs:
        return min(ways_to_cover(region, self._strides, self.entry.stored.itemsize), key=lambda runs: runs.time)

    def cost(self, region: Region, spare: int) -> Cost:
        runs, size = self._runs(self._as_stored(region)), volume_of(region) * self.entry.stored.itemsize
        decoded = 0 if self.entry.stored == self.dtype else 2 * size
        return Cost(runs.time, min(runs.size, size + spare) + decoded, runs.size)

    def read(self, region: Region, spare: int, arena: Arena) -> Array:
        region, stored = self._as_stored(region), self.entry.stored
        runs = self._runs(region)
        if runs.size <= volume_of(region) * stored.itemsize + spare:
            raw = self._read_runs(region, runs, arena)
        else:
            raw = self._read_sparse(region, spare, arena.take(shape_of(region), stored))
        return self.entry.decode(raw).transpose(np.argsort(self._order))

    def _read_runs(self, region: Region, runs: Runs, arena: Arena) -> Array:
        buffer = arena.take((runs.size,), np.dtype(np.uint8))
        pieces = placed(runs, region, self._strides, self.entry.offset, bytes_of(buffer))
        while batch := list(islice(pieces, _RUNS_AT_ONCE)):
            self.file.read_into(batch)
        inner = [positions.step * stride for positions, stride in zip(region, self._strides, strict=True)]
        strides = (*strides_of(shape_of(region[: runs.outer]), runs.length), *inner[runs.outer :])
        return np.ndarray(shape_of(region), self.entry.stored, buffer, strides=strides)

    def _read_sparse(self, region: Region, spare: int, values: Array) -> Array:
        """Where most of what lies between the values is not wanted, a small buffer is filled and emptied many times."""
        piece, staging = list(values.shape), Arena()

        def part(places: Region) -> Region:
            return tuple(positions[key] for positions, key in zip(region, as_key(places), strict=True))

        for axis in range(values.ndim):
            while piece[axis] > 1 and self._runs(part(whole(piece))).size > spare:
                piece[axis] = -(-piece[axis] // 2)
        for places in tiles(values.shape, tuple(piece)):
            staging.clear()
            values[as_key(places)] = self._read_runs(part(places), self._runs(part(places)), staging)
        return values


class ScratchFile(PositionedFile):
    """A file in the temporary folder, which `fill` writes. It is removed with this object."""

    def __init__(self, fill: Callable[[IO[bytes]], object]) -> None:
        descriptor, path = tempfile.mkstemp(prefix="taut-")
        remove = weakref.finalize(self, _remove, path, os.getpid())
        try:
            with open(descriptor, "wb") as output:
                fill(output)
        except BaseException:
            remove()
            raise
        super().__init__(path)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("it is in a temporary file, which workers do not see")


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        set_aside(path)
        with suppress(OSError):
            os.unlink(path)


class UnpackedStore(RawStore):
    """A member of an archive, which can only be read from its start. It is copied to a temporary file when needed."""

    def __init__(self, open_member: Callable[[], AbstractContextManager[IO[bytes]]], entry: Entry, label: str) -> None:
        super().__init__(None, entry, label)  # type: ignore[arg-type]
        self._open_member, self._lock = open_member, threading.Lock()

    def read(self, region: Region, spare: int, arena: Arena) -> Array:
        with self._lock:
            if self.file is None:
                with self._open_member() as member:
                    self.file = ScratchFile(partial(shutil.copyfileobj, member))
        return super().read(region, spare, arena)

    def release(self) -> None:
        self.file = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("workers do not read .npz files")
