"""FlatBuffers tables, read with every offset checked. The official readers check none."""

from __future__ import annotations

import struct
from collections.abc import Callable
from struct import Struct
from typing import Any, TypeVar

import numpy as np

from taut.dtypes import Array, DType
from taut.errors import FormatError

UINT8, INT32, UINT32, UINT64 = Struct("<B"), Struct("<i"), Struct("<I"), Struct("<Q")
OUTSIDE = IndexError, struct.error  # what reading past the end of the file raises
INVALID_TEXT = "<invalid-utf8>"

_MOST_FIELDS = 16  # more than any table has that is read here; later fields are skipped
_OFFSETS = [Struct(f"<{count}H") for count in range(_MOST_FIELDS + 1)]

T = TypeVar("T")


class FlatBuffer:
    """A file's bytes, and its name for messages. Reads raise one of OUTSIDE for a wrong or unaligned offset.

    A field is given by its table's position and its offset in the table's layout, which is 0 if it is absent.
    """

    def __init__(self, data: bytes, source: str) -> None:
        self.data = data
        self.source = source
        self._size = len(data)
        whole_words = memoryview(data)[: len(data) & ~3]
        self.words, self.signed = whole_words.cast("I"), whole_words.cast("i")
        self._layouts: dict[int, tuple[int, ...]] = {}  # many tables share each

    def error(self, what: str, problem: str) -> FormatError:
        return FormatError(f"error in {self.source}: {what} {problem}")

    def outside(self, what: str, start: int, size: int = 0) -> FormatError:
        problem = f"needs {size} bytes at byte {start}" if size else f"at byte {start} has a wrong offset"
        return self.error(what, f"{problem}, and the file has {len(self.data)} bytes: it is truncated or corrupt")

    def layout(self, table: int) -> tuple[int, ...]:
        """Each field's offset in the table at this position."""
        if table & 3:
            raise IndexError
        return self._layouts.get(position := table - self.signed[table >> 2]) or self.layout_at(position)

    def linked(self, link: int) -> tuple[int, tuple[int, ...]]:
        """`follow` and `layout` in one call: the position and the layout of the table to which a word points."""
        table = link + self.words[link >> 2]
        if (link | table) & 3:
            raise IndexError
        return table, self._layouts.get(position := table - self.signed[table >> 2]) or self.layout_at(position)

    def layout_at(self, position: int) -> tuple[int, ...]:
        if position < 0:
            raise IndexError
        count = min(max(struct.unpack_from("<H", self.data, position)[0] // 2 - 2, 0), _MOST_FIELDS)
        self._layouts[position] = _OFFSETS[count].unpack_from(self.data, position + 4) + (0,) * _MOST_FIELDS
        return self._layouts[position]

    def word(self, table: int, offset: int) -> int:
        return offset and UINT32.unpack_from(self.data, table + offset)[0]

    def follow(self, link: int) -> int:
        """The position to which the word at `link` points."""
        if link & 3:
            raise IndexError
        return link + self.words[link >> 2]

    def vector(self, table: int, offset: int, item_size: int) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        if not offset:
            return 0, 0
        words, link = self.words, table + offset
        start = link + words[link >> 2] + 4
        count = words[(start >> 2) - 1]
        if (link | start) & 3 or start + count * item_size > self._size:
            raise IndexError
        return start, count

    def integers(self, table: int, offset: int) -> list[int]:
        start, count = self.vector(table, offset, 4)
        return self.signed[start >> 2 : (start >> 2) + count].tolist()

    def text(self, table: int, offset: int) -> str:
        start, size = self.vector(table, offset, 1)
        try:
            return self.data[start : start + size].decode()
        except UnicodeDecodeError:
            return INVALID_TEXT

    def root(self, label: str) -> Table:
        return Table(self, label, self.follow(0))


class Table:
    """Fields are asked for by their number in the schema. An absent one reads as 0, None or empty."""

    __slots__ = ("_fields", "_position", "file", "what")

    def __init__(self, file: FlatBuffer, what: str, position: int) -> None:
        self.file, self.what, self._position = file, what, position
        self._fields = self._checked(file.layout, position)

    def _checked(self, read: Callable[..., T], *arguments: Any) -> T:
        try:
            return read(*arguments)
        except OUTSIDE:
            raise self.file.outside(self.what, self._position) from None

    def error(self, problem: str) -> FormatError:
        return self.file.error(self.what, problem)

    def position_of(self, field: int) -> int:
        return self._position + self._fields[field]

    def scalar(self, field: int, kind: Struct) -> int:
        return self._fields[field] and int(self._checked(kind.unpack_from, self.file.data, self.position_of(field))[0])

    def number(self, field: int) -> float:
        return float(np.uint32(self.scalar(field, UINT32)).view(np.float32))

    def table(self, field: int) -> Table | None:
        if not self._fields[field]:
            return None
        return Table(self.file, self.what, self._checked(self.file.follow, self.position_of(field)))

    def extent(self, field: int, item_size: int) -> tuple[int, int]:
        offset = self._fields[field]
        return self._checked(self.file.vector, self._position, offset, item_size) if offset else (0, 0)

    def string(self, field: int) -> str:
        return self._checked(self.file.text, self._position, self._fields[field])

    def array(self, field: int, dtype: DType) -> Array:
        start, count = self.extent(field, dtype.itemsize)
        return np.frombuffer(self.file.data, dtype, count, start)

    def integers(self, field: int) -> tuple[int, ...]:
        return tuple(self._checked(self.file.integers, self._position, self._fields[field]))

    def links(self, field: int) -> range:
        """The positions of the words that point to a vector's tables."""
        start, count = self.extent(field, 4)
        return range(start, start + 4 * count, 4)

    def tables(self, field: int, label: str) -> list[Table]:
        return [Table(self.file, f"{label} {n}", self.file.follow(link)) for n, link in enumerate(self.links(field))]
