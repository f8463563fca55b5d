"""Files whose tensors are plain bytes at known offsets, as in .npy and .safetensors."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from taut.dtypes import Array, DType, name_of
from taut.errors import FormatError
from taut.formats.atomic import replacing
from taut.formats.handles import Path
from taut.formats.positioned import bytes_of
from taut.formats.records import Contents, Header, ValuesOf

_PACKED = ("int4", "uint4", "int2", "uint2")


class Entry(NamedTuple):
    """Where and how one tensor's values lie in a file."""

    header: Header
    offset: int
    stored: DType  # differs from the tensor's dtype in byte order, or as in `stored_dtype`
    strides: tuple[int, ...] | None = None  # in values, unless they are in C order
    in_nibbles: bool = False  # whether two values share a byte, the first in its low half

    @property
    def span(self) -> int:
        """How many stored values there are from the first of the tensor's to the last."""
        if self.strides is None or not self.header.volume:
            return self.header.volume
        return 1 + sum((length - 1) * stride for length, stride in zip(self.header.shape, self.strides, strict=True))

    @property
    def is_dense(self) -> bool:
        """Whether the values are in C or in Fortran order, without gaps."""
        shape = self.header.shape
        return self.strides in (None, tuple(math.prod(shape[:axis]) for axis in range(len(shape))))

    @property
    def byte_size(self) -> int:
        return self.bytes_for(self.span)

    def bytes_for(self, count: int) -> int:
        return -(-count // 2) if self.in_nibbles else count * self.stored.itemsize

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
        data = np.ascontiguousarray(values, self.stored)
        if not self.in_nibbles:
            return bytes_of(data)
        if data.size % 2:
            raise FormatError(
                f"two {name_of(self.stored)} values share a byte, so there cannot be {data.size} in a chunk"
            )
        codes = data.reshape(-1).view(np.uint8)
        return bytes_of(codes[::2] & 15 | codes[1::2] << 4)

    def shaped(self, flat: Array) -> Array:
        """The tensor in the values of its span."""
        if self.strides is None or not flat.size:
            return flat.reshape(self.header.shape)
        strides = [stride * flat.itemsize for stride in self.strides]
        array = np.ndarray(self.header.shape, flat.dtype, flat.view(np.uint8), strides=strides)
        return array if array.flags.f_contiguous else array.copy()


def unpack_nibbles(data: Array, dtype: DType) -> Array:
    """The low and then the high half of each byte."""
    return np.stack([data & 15, data >> 4], -1).reshape(-1).view(dtype)


def _in_pairs(pieces: Iterable[Array]) -> Iterator[Array]:
    """The same values, in flat pieces of even lengths."""
    left: list[Array] = []
    for piece in pieces:
        flat = np.concatenate([*left, piece.reshape(-1)])
        left = [flat[-1:].copy()] if flat.size % 2 else []
        yield flat[: flat.size - len(left)]


class Layout(NamedTuple):
    """A whole file of `size` bytes. `entries` are in the order of their offsets."""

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
            file.writelines(map(entry.encode, _in_pairs(values_of(name)) if entry.in_nibbles else values_of(name)))
