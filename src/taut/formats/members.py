"""The ways in which one tensor's values can be had from an open file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from taut.dtypes import Array
from taut.errors import FormatError
from taut.formats.layout import Entry, unpack_nibbles
from taut.formats.positioned import PositionedFile, bytes_of
from taut.formats.records import Header

Check: TypeAlias = Callable[[tuple[range, ...]], None]  # raises if the values at these positions have changed

_PIECE = 1 << 18
_DECODED_AT_ONCE = 1 << 15  # a decoder's temporaries are several times its result, and are outside the budget


class Placed(NamedTuple):
    """Plain bytes at a known offset."""

    file: PositionedFile
    entry: Entry

    def stored_blocks(self, length: int) -> Iterator[Array]:
        """The values of a dense entry in the file's order, through one buffer: each block overwrites the last."""
        volume = self.entry.header.volume
        buffer = np.empty(min(volume, length), self.entry.stored)
        for start in range(0, volume, length):
            raw = buffer[: volume - start]
            self.file.read_into([(self.entry.offset + start * raw.itemsize, bytes_of(raw))])
            yield self.entry.decode(raw)


class Zipped(NamedTuple):
    """A member of an archive, which can only be read from its start."""

    open: Callable[[], AbstractContextManager[IO[bytes]]]
    entry: Entry

    def read(self) -> Array:
        raw = np.empty(self.entry.header.volume, self.entry.stored)
        buffer = bytes_of(raw)
        with self.open() as member:
            member.read(self.entry.offset)
            while buffer:
                if not (piece := member.read(min(_PIECE, len(buffer)))):
                    raise FormatError(f"{member.name!r} is cut short")
                buffer[: len(piece)] = piece
                buffer = buffer[len(piece) :]
        return self.entry.shaped(self.entry.decode(raw))


class Sliced(NamedTuple):
    """An object with a shape, a dtype and slicing. It may be flat where the tensor is not."""

    array: Any
    watch: Callable[[Any], Check] | None = None  # makes a check of the object as it is now

    def check(self) -> Check | None:
        return None if self.watch is None else self.watch(self.array)

    def read(self, header: Header) -> Array:
        check, shape = self.check(), self.array.shape
        try:
            values = np.asarray(self.array[tuple(slice(0, length) for length in shape)], header.dtype)
        except FormatError:
            raise
        except (ValueError, TypeError, KeyError, RuntimeError, EOFError) as error:
            raise FormatError(f"{header.label} is corrupt: {error}") from error
        if check is not None:
            check(tuple(map(range, shape)))
        return values.reshape(header.shape)


Member: TypeAlias = Array | Placed | Zipped | Sliced


class Encoding(NamedTuple):
    """A way of storing each so many `values` in so many `bytes`. `decode` takes a row of bytes for each block."""

    name: str
    values: int
    bytes: int
    decode: Callable[[Array], Array]


class Encoded:
    """A flat array that lies in a file as blocks, which are decoded as it is sliced."""

    def __init__(self, file: PositionedFile, offset: int, header: Header, encoding: Encoding) -> None:
        self._file, self._offset, self.encoding = file, offset, encoding
        self.shape, self.dtype = (header.volume,), header.dtype
        self.byte_size = -(-header.volume // encoding.values) * encoding.bytes

    def __getitem__(self, key: tuple[slice]) -> Array:
        wanted = range(*key[0].indices(self.shape[0]))
        values, count = np.empty(len(wanted), self.dtype), max(_DECODED_AT_ONCE // wanted.step, 1)
        for start in range(0, len(wanted), count):
            values[start : start + count] = self._decoded(wanted[start : start + count])
        return values

    def _decoded(self, wanted: range) -> Array:
        _, length, size, decode = self.encoding
        first, last = wanted[0] // length, wanted[-1] // length
        blocks = np.empty((last + 1 - first, size), np.uint8)
        self._file.read_into([(self._offset + first * size, bytes_of(blocks))])
        return decode(blocks).reshape(-1)[wanted[0] - first * length :: wanted.step][: len(wanted)]


def placed(file: PositionedFile, entry: Entry) -> Placed | Sliced:
    """The member for an entry, which must lie within its file."""
    if (end := entry.offset + entry.byte_size) > file.size and entry.byte_size:
        raise FormatError(f"{file.path} is cut short: {entry.header.label} ends at byte {end} of {file.size}")
    if not entry.in_nibbles:
        return Placed(file, entry)
    return Sliced(
        Encoded(file, entry.offset, entry.header, Encoding("", 2, 1, partial(unpack_nibbles, dtype=entry.stored)))
    )


def read_all(members: Sequence[Member], headers: Sequence[Header]) -> list[Array]:
    """The members' values. Those that are placed in one file are read together, so that threads can share them."""
    arrays: dict[int, Array] = {}
    by_file: dict[PositionedFile, dict[int, Entry]] = {}
    for number, member in enumerate(members):
        if isinstance(member, Placed):
            by_file.setdefault(member.file, {})[number] = member.entry
        elif isinstance(member, Sliced):
            arrays[number] = member.read(headers[number])
        else:
            arrays[number] = member.read() if isinstance(member, Zipped) else member
    for file, entries in by_file.items():
        raws = {number: np.empty(entry.span, entry.stored) for number, entry in entries.items()}
        file.read_into([(entry.offset, bytes_of(raws[number])) for number, entry in entries.items()])
        arrays |= {number: entry.shaped(entry.decode(raws[number])) for number, entry in entries.items()}
    return [arrays[number] for number in range(len(members))]
