"""Files whose tensors are plain bytes at known offsets, as in .npy and .safetensors."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from taut.dtypes import Array, DType, name_of
from taut.errors import FormatError
from taut.formats.atomic import Path, replacing
from taut.formats.positioned import PositionedFile, Read, bytes_of
from taut.formats.records import Contents, Header, ValuesOf
from taut.formats.source import Source

_PACKED = ("int4", "uint4", "int2", "uint2")


class Entry(NamedTuple):
    """Where and how one tensor's values lie in a file."""

    header: Header
    offset: int
    stored: DType  # differs from the tensor's dtype in byte order, or as in `stored_dtype`
    fortran: bool = False

    @property
    def byte_size(self) -> int:
        return self.header.volume * self.stored.itemsize

    def decode(self, raw: Array) -> Array:
        """Some of the stored values as the tensor's own. `raw` may be changed."""
        dtype = self.header.dtype
        if dtype.kind == "b":
            return np.not_equal(raw.view(np.uint8), 0, out=raw)  # Pillow stores true as 255, and kernels need 1
        if self.stored == dtype:
            return raw
        values = raw.astype(dtype)
        if name_of(dtype) in _PACKED and (wrong := values.astype(self.stored) != raw).any():
            raise FormatError(f"{self.header.label} holds {raw[wrong][0]}, which is not {name_of(dtype)}")
        return values

    def encode(self, values: Array) -> memoryview:
        """The bytes to store for some of the tensor's values, in C order."""
        return bytes_of(np.ascontiguousarray(values, self.stored))

    def shaped(self, flat: Array) -> Array:
        return flat.reshape(self.header.shape, order="F" if self.fortran else "C")


class Layout(NamedTuple):
    """A whole file. `entries` are in the order of their offsets, and cover it from the end of its header to `size`."""

    contents: Contents
    entries: dict[str, Entry]
    size: int


Planner = Callable[[Contents], tuple[bytes, Layout]]  # gives the bytes that come before the values, and the layout


def stored_dtype(dtype: DType) -> DType:
    """No format has a name for integers of under eight bits, so they take a byte each and a note says what they are."""
    name = name_of(dtype)
    return np.dtype(f"{name[:-1]}8") if name in _PACKED else dtype


def check_size(layout: Layout, size: int) -> Layout:
    if size < layout.size:
        raise FormatError(f"the file is cut short: its header describes {layout.size} bytes, but it has {size}")
    if size > layout.size:
        raise FormatError(
            f"the file has {size - layout.size} more bytes than the {layout.size} that its header describes"
        )
    return layout


def save_laid_out(plan: Planner, path: Path, contents: Contents, values_of: ValuesOf) -> None:
    prefix, layout = plan(contents)
    with replacing(path, layout.size) as file:
        file.write(prefix)
        for name, entry in layout.entries.items():
            file.writelines(map(entry.encode, values_of(name)))


class LaidOutFile(Source):
    """An open .npy or .safetensors file."""

    def __init__(self, read_layout: Callable[[Read], Layout], path: Path) -> None:
        self.file = PositionedFile(path)
        self.contents, self.entries, _ = check_size(read_layout(self.file.reader()), self.file.size)

    def arrays(self, names: Sequence[str]) -> list[Array]:
        entries = [self.entries[name] for name in names]
        raws = [np.empty(entry.header.volume, entry.stored) for entry in entries]
        self.file.read_into([(entry.offset, bytes_of(raw)) for entry, raw in zip(entries, raws, strict=True)])
        return [entry.shaped(entry.decode(raw)) for entry, raw in zip(entries, raws, strict=True)]

    def stored_blocks(self, name: str, length: int) -> Iterator[Array]:
        """One tensor's values in the file's order, through one buffer: each block overwrites the one before."""
        entry = self.entries[name]
        volume = entry.header.volume
        buffer = np.empty(min(volume, length), entry.stored)
        for start in range(0, volume, length):
            raw = buffer[: volume - start]
            self.file.read_into([(entry.offset + start * raw.itemsize, bytes_of(raw))])
            yield entry.decode(raw)

    def close(self) -> None:
        self.file.close()
