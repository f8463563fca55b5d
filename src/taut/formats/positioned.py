"""Positioned reads from a file that may change while it is open.

A memory map would turn truncation into a bus error, and an overwrite into a mix of old and new values.
"""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from taut.dtypes import Array
from taut.errors import FormatError
from taut.formats.atomic import Path
from taut.runtime.threads import get_threads

Read: TypeAlias = Callable[[int], bytes]  # the next so many bytes, or fewer at the end

_SPAN = 1 << 22  # what one thread reads at a time
_WORTH_THREADS = 1 << 23


def bytes_of(array: Array) -> memoryview:
    """The memory of a C-contiguous array. The buffer protocol alone does not take bfloat16 or an empty axis."""
    return array.reshape(-1).view(np.uint8).data


def identity_of(status: os.stat_result) -> tuple[int, int]:
    """What changes when a file is written, and is the same on every machine that shares it."""
    return status.st_size, status.st_mtime_ns


class PositionedFile:
    """An open file that any thread may read. Reads give the bytes that it held when it was opened, or an error."""

    _descriptor = -1

    def __init__(self, path: Path) -> None:
        self.path = os.fspath(path)
        self.absolute_path = self.path if self.path.startswith(os.sep) else os.getcwd() + os.sep + self.path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe must not wait for a writer
        status = os.fstat(self._descriptor)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self.path)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError("this is not a regular file: read a pipe with taut.read")
        self.size, self.identity = status.st_size, identity_of(status)

    def reader(self) -> Read:
        """A function for reading the header, from the start of the file on."""
        offset = 0

        def read(count: int) -> bytes:
            nonlocal offset
            data = os.pread(self._descriptor, min(count, self.size - offset), offset)
            offset += len(data)
            return data

        return read

    def read_into(self, targets: Sequence[tuple[int, memoryview]]) -> None:
        """Fill each buffer from its offset in the file. Large reads use all of taut's threads."""
        spans = [
            (offset + start, buffer[start : start + _SPAN])
            for offset, buffer in targets
            for start in range(0, len(buffer), _SPAN)
        ]
        if len(spans) > 1 and sum(len(buffer) for _, buffer in spans) >= _WORTH_THREADS and get_threads() > 1:
            self._fill_on_threads(spans)
        else:
            for span in spans:
                self._fill(span)
        if identity_of(os.fstat(self._descriptor)) != self.identity:
            raise self._changed()

    def _fill_on_threads(self, spans: list[tuple[int, memoryview]]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(get_threads()) as pool:
            list(pool.map(self._fill, spans))

    def _fill(self, span: tuple[int, memoryview]) -> None:
        offset, buffer = span
        while buffer:
            count = os.preadv(self._descriptor, [buffer], offset)
            if not count:
                raise self._changed()
            offset, buffer = offset + count, buffer[count:]

    def _changed(self) -> FormatError:
        return FormatError(f"{self.path} changed while it was open")

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close
