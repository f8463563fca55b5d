"""Where lazy tensors' values come from, a region at a time, and what a region costs to read."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import Array, DType, as_dtype
from taut.errors import FormatError
from taut.formats.zarr import chunks_of
from taut.graph import Node, Region
from taut.graph.sizes import describe_shape
from taut.outofcore.arena import Arena
from taut.outofcore.regions import Lengths, as_key, shape_of, volume_of

# Times are counted in bytes: those that could have been copied from the page cache meanwhile.
CALL_TIME = 16_000
_CHUNK_TIME = 500_000
_DECODING_TIME = 4


class Cost(NamedTuple):
    time: int
    memory: int
    traffic: int = 0  # the bytes that are read


class Store(ABC):
    label: str
    shape: Lengths
    dtype: DType
    chunks: Lengths = ()
    dimensions: tuple[str | None, ...] = ()  # the axes' names, if it has them

    @abstractmethod
    def cost(self, region: Region, spare: int) -> Cost:
        """`spare` is how many bytes a read may use for values that it does not want, where that saves calls."""

    @abstractmethod
    def read(self, region: Region, spare: int, arena: Arena) -> Array:
        """The values, with any strides. Several threads may call this at once."""

    def release(self) -> None:  # noqa: B027
        """Give back whatever reading has set aside, which a later read must make again."""


def store_of(node: Node) -> Store | None:
    return None if node.args else node.attrs.get("store")


def chunks_touched(region: Region, chunks: Lengths) -> int:
    return math.prod(min(len(r), r[-1] // size - r[0] // size + 1) for r, size in zip(region, chunks, strict=True))


def chunk_cost(count: int, size: int) -> Cost:
    """The cost of chunks of `size` bytes each, which are in memory both as stored and as used."""
    return Cost(count * (_CHUNK_TIME + size * _DECODING_TIME), 2 * count * size, count * size)


class SlicedStore(Store):
    """Any object with a shape, a dtype and slicing. `check` raises if a region has changed since it was opened."""

    def __init__(self, array: Any, label: str, check: Callable[[Region], None] | None = None) -> None:
        self.array, self.label, self._check = array, label, check
        self.shape, self.dtype = tuple(map(int, array.shape)), as_dtype(array.dtype, "open")
        chunks = chunks_of(array)
        if isinstance(chunks, tuple) and all(type(length) is int and length for length in chunks):
            self.chunks = chunks

    def cost(self, region: Region, spare: int) -> Cost:
        size = volume_of(region) * self.dtype.itemsize
        if self.chunks:
            cost = chunk_cost(chunks_touched(region, self.chunks), math.prod(self.chunks) * self.dtype.itemsize)
            return cost._replace(memory=cost.memory + size)
        # Such an object is most likely row-major, and finds its own runs far more quickly than Python would.
        cut = max((axis for axis, positions in enumerate(region) if len(positions) < self.shape[axis]), default=0)
        return Cost(size + volume_of(region[:cut]) * CALL_TIME // 8, 2 * size, size)

    def read(self, region: Region, spare: int, arena: Arena) -> Array:
        self._require_unchanged(region)
        try:
            found = self.array[as_key(region)]
            if isinstance(found, np.ma.MaskedArray) and np.ma.getmask(found).any():
                raise FormatError("it gives masked values, whose mask would be lost: fill them, and give nodata=")
            if self.dtype.kind in "biu" and (given := np.asarray(found).dtype).kind in "fc":
                raise FormatError(f"it says that it is {self.dtype}, but gives {given} values: open its file's path")
            values = np.asarray(found, self.dtype)
        except (RuntimeError, ValueError, EOFError) as error:
            self._require_unchanged(region)
            raise FormatError(f"error in reading {self.label}: {error}") from error
        if values.shape != shape_of(region):
            shapes = f"{describe_shape(values.shape)}, not {describe_shape(shape_of(region))}"
            raise FormatError(f"error in reading {self.label}: a slice of it has the shape {shapes}")
        self._require_unchanged(region)
        return values

    def _require_unchanged(self, region: Region) -> None:
        if self._check is not None:
            self._check(region)
