"""FlatBuffers tables, read with every offset checked. The official readers check none."""

from __future__ import annotations

import struct
from functools import cache
from struct import Struct

import numpy as np

from taut.dtypes import Array, DType
from taut.errors import FormatError

UINT8, INT32, UINT32, UINT64 = Struct("<B"), Struct("<i"), Struct("<I"), Struct("<Q")
_MOST_FIELDS = 16  # more than any table has that is read here; later fields are skipped

# These check the end of the file themselves. A position is negative only in a table's link to its layout.
_read_signed, _read_unsigned = INT32.unpack_from, UINT32.unpack_from


@cache
def _reader(code: str, count: int) -> Struct:
    return Struct(f"<{count}{code}")


class FlatBuffer:
    """A file's bytes, and its name for messages."""

    def __init__(self, data: bytes, source: str) -> None:
        self.data = data
        self.source = source
        self.layouts: dict[int, tuple[int, ...]] = {}  # many tables share each

    def error(self, what: str, problem: str) -> FormatError:
        return FormatError(f"error in {self.source}: {what} {problem}")

    def read_layout(self, position: int) -> tuple[int, ...]:
        """Each field's offset in a table, or 0 if it is absent."""
        if position < 0:
            raise struct.error
        count = min(max(_reader("H", 1).unpack_from(self.data, position)[0] // 2 - 2, 0), _MOST_FIELDS)
        self.layouts[position] = _reader("H", count).unpack_from(self.data, position + 4) + (0,) * _MOST_FIELDS
        return self.layouts[position]

    def root(self, label: str) -> Table:
        return Table(self, label, None, _read_unsigned(self.data)[0])


class Table:
    """Fields are asked for by their number in the schema. An absent one reads as 0, None or empty."""

    __slots__ = ("_data", "_fields", "_label", "_number", "_position", "file")

    def __init__(self, file: FlatBuffer, label: str, number: int | None, position: int) -> None:
        self.file, self._data = file, file.data
        self._label, self._number, self._position = label, number, position
        try:
            layout = position - _read_signed(file.data, position)[0]
            self._fields = file.layouts.get(layout) or file.read_layout(layout)
        except struct.error:
            raise self.outside(position) from None

    @property
    def what(self) -> str:
        return self._label if self._number is None else f"{self._label} {self._number}"

    def error(self, problem: str) -> FormatError:
        return self.file.error(self.what, problem)

    def outside(self, start: int, size: int = 0) -> FormatError:
        problem = f"needs {size} bytes at byte {start}" if size else f"at byte {start} points further"
        return self.error(f"{problem}, but the file has {len(self._data)} bytes: it is truncated or corrupt")

    def position_of(self, field: int) -> int:
        return self._position + self._fields[field]

    def has(self, field: int) -> bool:
        return self._fields[field] != 0

    def scalar(self, field: int, kind: Struct) -> int:
        if not (offset := self._fields[field]):
            return 0
        try:
            value: int = kind.unpack_from(self._data, self._position + offset)[0]
        except struct.error:
            raise self.outside(self._position) from None
        return value

    def table(self, field: int) -> Table | None:
        if not (offset := self._fields[field]):
            return None
        return Table(self.file, self._label, self._number, self._position + offset + self.scalar(field, UINT32))

    def view(self, field: int, item_size: int = 1) -> memoryview:
        """A vector's bytes."""
        start, count = self.extent(field, item_size)
        return memoryview(self._data)[start : start + count * item_size]

    def extent(self, field: int, item_size: int) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        if not (offset := self._fields[field]):
            return 0, 0
        data, position = self._data, self._position + offset
        try:
            position += _read_unsigned(data, position)[0]
            (count,) = _read_unsigned(data, position)
        except struct.error:
            raise self.outside(self._position) from None
        if position + 4 + count * item_size > len(data):
            raise self.outside(position + 4, count * item_size)
        return position + 4, count

    def string(self, field: int) -> str:
        start, size = self.extent(field, 1)
        try:
            return self._data[start : start + size].decode()
        except UnicodeDecodeError:
            return "<invalid-utf8>"

    def array(self, field: int, dtype: DType) -> Array:
        start, count = self.extent(field, dtype.itemsize)
        return np.frombuffer(self._data, dtype, count, start)

    def integers(self, field: int) -> tuple[int, ...]:
        return tuple(self.view(field, 4).cast("i"))

    def dims(self, field: int, most: int) -> tuple[int, ...]:
        start, count = self.extent(field, 4)
        if count > most:
            raise self.error(f"has {count} axes, and the limit is {most}")
        return _reader("i", count).unpack_from(self._data, start)

    def tables(self, field: int, label: str) -> list[Table]:
        start, file = self.extent(field, 4)[0], self.file
        return [Table(file, label, n, start + 4 * n + offset) for n, offset in enumerate(self.view(field, 4).cast("I"))]
