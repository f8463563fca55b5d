"""Where tensors' bytes are: inside the flatbuffer, after it, or in a separate weights file."""

from pathlib import Path

from taut.errors import FormatError
from taut.tflite import fields
from taut.tflite.flatbuffer import UINT32, UINT64, Table


class Buffers:
    """Everything is read now, so that a later change to a file cannot show."""

    def __init__(self, model: Table, folder: Path | None) -> None:
        self._data = memoryview(model.file.data)
        self._extents = [_extent(buffer) for buffer in model.tables(fields.Model.BUFFERS, "buffer")]
        self._external = {
            entry.scalar(fields.ExternalBuffer.ID, UINT32): entry
            for entry in model.tables(fields.Model.EXTERNAL_BUFFERS, "external buffer")
        }
        self._folder = folder
        self._contents: dict[Path, bytes] = {}
        self._groups = [self._read(group) for group in model.tables(fields.Model.EXTERNAL_GROUPS, "weights file")]

    def of(self, tensor: Table) -> memoryview:
        """A tensor's bytes, which are empty if it has no data."""
        if identifier := tensor.scalar(fields.Tensor.EXTERNAL_BUFFER, UINT32):
            return self._separate(tensor, identifier)
        index = tensor.scalar(fields.Tensor.BUFFER, UINT32)
        if index and index >= len(self._extents):
            raise tensor.error(f"uses buffer {index}, but there are {len(self._extents)}")
        start, size = self._extents[index] if index else (0, 0)
        return self._data[start : start + size]

    def _separate(self, tensor: Table, identifier: int) -> memoryview:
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

    def _read(self, group: Table) -> bytes | FormatError:
        """An error is kept until the data is wanted, so that a model can be listed without its weights."""
        name = group.string(fields.ExternalGroup.NAME)
        if self._folder is None:
            return group.error(f"({name!r}) cannot be found: open the model by its path, not from bytes")
        try:
            path = (self._folder / name).resolve()
            if not path.is_relative_to(self._folder):
                return group.error(f"({name!r}) is outside the model's folder, so it is not read")
            if not path.is_file():
                return group.error(f"({name!r}) is not a file in {self._folder}")
            if path not in self._contents:
                self._contents[path] = path.read_bytes()
        except (OSError, ValueError, RuntimeError) as error:
            return group.error(f"({name!r}) cannot be read: {error}")
        return self._contents[path]


def _extent(buffer: Table) -> tuple[int, int]:
    """Where in the file a buffer's bytes start, and how many there are."""
    start, size = buffer.extent(fields.Buffer.DATA, 1)
    if not size and (start := buffer.scalar(fields.Buffer.OFFSET, UINT64)) > 1:
        size = buffer.scalar(fields.Buffer.SIZE, UINT64)
        if start + size > len(buffer.file.data):
            raise buffer.outside(start, size)
    return start, size
