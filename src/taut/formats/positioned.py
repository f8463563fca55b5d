"""Reads and writes at given offsets, from any thread.

A memory map would turn truncation into a bus error, and an overwrite into a mix of old and new values.
"""

import io
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from taut.dtypes import Array
from taut.formats.handles import Handle, Path, identity_of
from taut.runtime.threads import get_threads

Read: TypeAlias = Callable[[int], bytes]  # the next so many bytes, or fewer at the end

_SPAN = 1 << 22  # what one thread reads at a time
_AHEAD = 1 << 10  # most headers come in one read of this size
_WORTH_THREADS = 1 << 23

_seeking = threading.Lock()  # Windows has no positioned calls, so there threads take turns with a file's position


def bytes_of(array: Array) -> memoryview:
    """The memory of a C-contiguous array. The buffer protocol alone does not take bfloat16 or an empty axis."""
    return array.reshape(-1).view(np.uint8).data


def _read_at(file: io.FileIO, offset: int, buffer: memoryview) -> int:
    if hasattr(os, "preadv"):
        return os.preadv(file.fileno(), [buffer], offset)
    with _seeking:
        file.seek(offset)
        return file.readinto(buffer) or 0


def write_at(descriptor: int, offset: int, data: memoryview) -> None:
    while data:
        if hasattr(os, "pwrite"):
            count = os.pwrite(descriptor, data, offset)
        else:
            with _seeking:
                os.lseek(descriptor, offset, os.SEEK_SET)
                count = os.write(descriptor, data)
        offset, data = offset + count, data[count:]


class PositionedFile(Handle[io.FileIO]):
    """A file that any thread may read. Reads give the bytes that it held when it was opened, or an error."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, io.FileIO)

    def reader(self, offset: int = 0) -> Read:
        """A function for reading a header, from this offset on."""

        ahead = b""

        def read(count: int) -> bytes:
            nonlocal offset, ahead
            if count > len(ahead):
                more = bytearray(max(min(max(count - len(ahead), _AHEAD), self.size - offset), 0))
                with self as file:
                    self._fill(file, offset, memoryview(more))
                offset, ahead = offset + len(more), ahead + more
            data, ahead = ahead[:count], ahead[count:]
            return data

        return read

    def read_into(self, targets: Sequence[tuple[int, memoryview]]) -> None:
        """Fill each buffer from its offset in the file. Large reads use all of taut's threads."""
        spans = [
            (offset + start, buffer[start : start + _SPAN])
            for offset, buffer in targets
            for start in range(0, len(buffer), _SPAN)
        ]
        with self as file:
            if len(spans) > 1 and sum(len(buffer) for _, buffer in spans) >= _WORTH_THREADS and get_threads() > 1:
                self._fill_on_threads(file, spans)
            else:
                for span in spans:
                    self._fill(file, *span)
            if identity_of(os.fstat(file.fileno())) != self.identity:
                raise self.changed()

    def _fill_on_threads(self, file: io.FileIO, spans: list[tuple[int, memoryview]]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(get_threads()) as pool:
            list(pool.map(lambda span: self._fill(file, *span), spans))

    def _fill(self, file: io.FileIO, offset: int, buffer: memoryview) -> None:
        while buffer:
            if not (count := _read_at(file, offset, buffer)):
                raise self.changed()
            offset, buffer = offset + count, buffer[count:]
