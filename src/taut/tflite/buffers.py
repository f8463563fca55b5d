"""Where tensors' bytes are: inside the flatbuffer, after it, or in a separate weights file."""

import os
from pathlib import Path

from taut.errors import FormatError
from taut.tflite import fields
from taut.tflite.flatbuffer import OUTSIDE, UINT32, UINT64, Table


class Buffers:
    """Weights files are read now, so that a later change to one cannot show."""

    def __init__(self, model: Table, path: str | None) -> None:
        self._file, self._data = model.file, memoryview(model.file.data)
        self._first, self.count = model.extent(fields.Model.BUFFERS, 4)
        self._external = {
            entry.scalar(fields.ExternalBuffer.ID, UINT32): entry
            for entry in model.tables(fields.Model.EXTERNAL_BUFFERS, "external buffer")
        }
        self._contents: dict[Path, bytes] = {}
        groups = model.tables(fields.Model.EXTERNAL_GROUPS, "weights file")
        self._groups = [self._read(group, path) for group in groups]

    def numbered(self, index: int) -> memoryview:
        """The bytes of one of the `count` buffers in the model's own file."""
        file = self._file
        try:
            position, layout = file.linked(link := self._first + 4 * index)
            start, size = file.vector(position, layout[fields.Buffer.DATA], 1)
        except OUTSIDE:
            raise file.outside(f"buffer {index}", file.follow(link)) from None
        if not size and layout[fields.Buffer.OFFSET]:
            start, size = _extent_after_flatbuffer(Table(file, f"buffer {index}", position))
        return self._data[start : start + size]

    def separate(self, tensor: Table, identifier: int) -> memoryview:
        entry = self._external.get(identifier)
        if entry is None or (group := entry.scalar(fields.ExternalBuffer.GROUP, UINT32)) >= len(self._groups):
            raise tensor.error(f"uses external buffer {identifier}, for which the model names no file")
        if isinstance(content := self._groups[group], FormatError):
            raise FormatError(*content.args)
        if (packing := entry.string(fields.ExternalBuffer.PACKING)) not in ("", "unpacked"):
            raise tensor.error(f"is stored with the packing {packing!r}, which cannot be read")
        start, size = (entry.scalar(n, UINT64) for n in (fields.ExternalBuffer.OFFSET, fields.ExternalBuffer.LENGTH))
        if start + size > len(content):
            raise tensor.error(f"needs {size} bytes at byte {start}, but its weights file has {len(content)}")
        return memoryview(content)[start : start + size]

    def _read(self, group: Table, model_path: str | None) -> bytes | FormatError:
        """An error is kept until the data is wanted, so that a model can be listed without its weights."""
        name = group.string(fields.ExternalGroup.NAME)
        if model_path is None:
            return group.error(f"({name!r}) cannot be found: open the model by its path, not from bytes")
        try:
            folder = Path(os.path.dirname(model_path)).resolve()
            path = (folder / name).resolve()
            if not path.is_relative_to(folder):
                return group.error(f"({name!r}) is outside the model's folder, so it is not read")
            if not path.is_file():
                return group.error(f"({name!r}) is not a file in {folder}")
            if path not in self._contents:
                self._contents[path] = path.read_bytes()
        except (OSError, ValueError, RuntimeError) as error:
            return group.error(f"({name!r}) cannot be read: {error}")
        return self._contents[path]


def _extent_after_flatbuffer(buffer: Table) -> tuple[int, int]:
    start, size = buffer.scalar(fields.Buffer.OFFSET, UINT64), buffer.scalar(fields.Buffer.SIZE, UINT64)
    if start <= 1:  # the converter's placeholder
        return 0, 0
    if start + size > len(buffer.file.data):
        raise buffer.file.outside(buffer.what, start, size)
    return start, size
