"""FlatBuffers tables, read with every offset checked. The official readers check none."""

from __future__ import annotations

from functools import cache
from struct import Struct

import numpy as np

from taut.dtypes import Array, DType
from taut.errors import FormatError

UINT8, INT32, UINT32, UINT64 = Struct("<B"), Struct("<i"), Struct("<I"), Struct("<Q")
_UINT16 = Struct("<H")
_MOST_FIELDS = 16  # more than any table has that is read here; later fields are skipped


@cache
def _offsets(count: int) -> Struct:
    return Struct(f"<{count}H")


class FlatBuffer:
    """A file's bytes, and its name for messages."""

    def __init__(self, data: bytes, source: str) -> None:
        self.data = data
        self.source = source
        self._layouts: dict[int, tuple[int, ...]] = {}

    def error(self, what: str, problem: str) -> FormatError:
        return FormatError(f"error in {self.source}: {what} {problem}")

    def require(self, what: str, start: int, size: int) -> None:
        if start < 0 or start + size > len(self.data):
            problem = f"needs {size} bytes at byte {start}, but the file has {len(self.data)}"
            raise self.error(what, f"{problem}: it is truncated or corrupt")

    def read(self, what: str, kind: Struct, position: int) -> int:
        if not 0 <= position <= len(self.data) - kind.size:
            self.require(what, position, kind.size)
        value: int = kind.unpack_from(self.data, position)[0]
        return value

    def layout(self, what: str, position: int) -> tuple[int, ...]:
        """Each field's offset in a table, or 0 if it is absent. Many tables share one layout."""
        if position not in self._layouts:
            count = min(max(self.read(what, _UINT16, position) // 2 - 2, 0), _MOST_FIELDS)
            self.require(what, position, 4 + 2 * count)
            self._layouts[position] = _offsets(count).unpack_from(self.data, position + 4) + (0,) * _MOST_FIELDS
        return self._layouts[position]

    def root(self, what: str) -> Table:
        return Table(self, what, self.read(what, UINT32, 0))


class Table:
    """Fields are asked for by their number in the schema. An absent one reads as 0, None or empty."""

    __slots__ = ("_fields", "_position", "file", "what")

    def __init__(self, file: FlatBuffer, what: str, position: int) -> None:
        self.file = file
        self.what = what
        self._position = position
        self._fields = file.layout(what, position - file.read(what, INT32, position))

    def error(self, problem: str) -> FormatError:
        return self.file.error(self.what, problem)

    def position_of(self, field: int) -> int:
        return self._position + self._fields[field]

    def scalar(self, field: int, kind: Struct) -> int:
        offset = self._fields[field]
        return self.file.read(self.what, kind, self._position + offset) if offset else 0

    def table(self, field: int) -> Table | None:
        if not self._fields[field]:
            return None
        return Table(self.file, self.what, self.position_of(field) + self.scalar(field, UINT32))

    def extent(self, field: int, item_size: int) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        if not (offset := self._fields[field]):
            return 0, 0
        file, position = self.file, self._position + offset
        position += file.read(self.what, UINT32, position)
        count = file.read(self.what, UINT32, position)
        file.require(self.what, position + 4, count * item_size)
        return position + 4, count

    def string(self, field: int) -> str:
        start, size = self.extent(field, 1)
        try:
            return self.file.data[start : start + size].decode()
        except UnicodeDecodeError:
            return "<invalid-utf8>"

    def array(self, field: int, dtype: DType) -> Array:
        start, count = self.extent(field, dtype.itemsize)
        return np.frombuffer(self.file.data, dtype, count, start)

    def integers(self, field: int, most: int | None = None) -> tuple[int, ...]:
        start, count = self.extent(field, 4)
        if most is not None and count > most:
            raise self.error(f"has {count} axes, and the limit is {most}")
        return tuple(memoryview(self.file.data)[start : start + 4 * count].cast("i"))

    def tables(self, field: int, label: str) -> list[Table]:
        start, count = self.extent(field, 4)
        offsets = memoryview(self.file.data)[start : start + 4 * count].cast("I")
        return [Table(self.file, f"{label} {n}", start + 4 * n + offset) for n, offset in enumerate(offsets)]
