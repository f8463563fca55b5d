"""What a listing shows of every tensor, read in one loop.

A call for each field would take twice as long as LiteRT does, so the loop follows the links itself, in units of words.
Whatever is unusual is left to the tensor's own properties.
"""

import math
from collections.abc import Iterable
from struct import Struct
from typing import Any

import numpy as np

from taut.dtypes import FLOAT32, INT64, DType
from taut.quantization import QuantizationParams
from taut.schema import MAX_RANK
from taut.tflite.buffers import Buffers
from taut.tflite.fields import Quantization, Subgraph, Tensor
from taut.tflite.flatbuffer import INVALID_TEXT, OUTSIDE, FlatBuffer, Table
from taut.tflite.ranks import Ranks
from taut.tflite.tensor import MOST_ELEMENTS, ModelTensor
from taut.tflite.tensor_type import BY_FILE_NUMBER

_MOST_NAME_BYTES = 64  # for each byte of the file: names may overlap, so a small file could list terabytes

_read_scale, _read_zero_point = Struct("<f").unpack_from, Struct("<q").unpack_from
_params = QuantizationParams.unchecked
_KINDS = [(kind, kind.dtype if kind.is_integer else None) for kind in BY_FILE_NUMBER]


class Listing:
    """Makes a subgraph's tensors. It keeps none: a cycle would hold the file's bytes until the next collection."""

    def __init__(self, table: Table, subgraph: int, buffers: Buffers, ranks: Ranks, shared: "Shared") -> None:
        self._shared = shared
        self.file, self.subgraph, self.buffers, self.ranks = table.file, subgraph, buffers, ranks
        self._first, self.count = table.extent(Subgraph.TENSORS, 4)

    def checked_index(self, referrer: Table, index: int) -> int:
        if not 0 <= index < self.count:
            raise referrer.error(f"refers to tensor {index}, but subgraph {self.subgraph} has {self.count}")
        return index

    def tensors(self, indices: Iterable[int]) -> list[ModelTensor]:
        file, shared, tensors = self.file, self._shared, []
        shapes, layouts, plain_params = shared.shapes, shared.tensors, shared.plain_params
        shape: tuple[int, ...]
        data, words, signed, first = file.data, file.words, file.signed, self._first >> 2
        size, room = len(data), _MOST_NAME_BYTES * len(data)
        for index in indices:
            try:
                table = first + index + ((offsets := words[first + index]) >> 2)
                layout, name_at, shape_at, quantization_at, type_at = layouts[(position := 4 * table) - signed[table]]
                kind, codes = _KINDS[type_at and data[position + type_at]]
                name, shape, end = "", (), 0
                if name_at:
                    offsets |= (offset := words[link := table + name_at])
                    start = 4 * link + offset + 4
                    room -= (length := words[link + (offset >> 2)])
                    try:
                        name = data[start : (end := start + length)].decode()
                    except UnicodeDecodeError:
                        name = INVALID_TEXT
                tensor = ModelTensor(self, index, position, layout, name, kind)
                if shape_at:
                    offsets |= (offset := words[link := table + shape_at])
                    start, rank = 4 * link + offset + 4, words[link + (offset >> 2)]
                    end = end if end > (stop := start + 4 * rank) else stop
                    if rank <= MAX_RANK and stop <= size and (shape := shapes[data[start:stop]]):
                        tensor._dims = shape
                if offsets & 3 or end > size:
                    raise IndexError
                if codes is None or not quantization_at:
                    tensor.quantization_params = None
                elif (params := plain_params(table + quantization_at, shape, codes)) is not NotImplemented:
                    tensor.quantization_params = params
            except OUTSIDE:
                what = f"subgraph {self.subgraph}, tensor {index}"
                raise file.outside(what, file.follow(4 * (first + index))) from None
            if room < 0:
                raise file.error(f"subgraph {self.subgraph}", f"has more names than {size} bytes can hold")
            tensors.append(tensor)
        return tensors


class _Layouts(dict[int, tuple[Any, ...]]):
    """By its position: a layout, the offsets of some fields in words, and those of others in bytes."""

    def __init__(self, file: FlatBuffer, in_words: tuple[int, ...], in_bytes: tuple[int, ...]) -> None:
        self._file, self._in_words, self._in_bytes = file, in_words, in_bytes

    def __missing__(self, position: int) -> tuple[Any, ...]:
        layout = self._file.layout_at(position)
        found: list[Any] = [layout]
        for field in self._in_words:
            if layout[field] & 3:
                raise IndexError
            found.append(layout[field] >> 2)
        for field in self._in_bytes:
            found.append(layout[field])
        self[position] = entry = tuple(found)
        return entry


class _Shapes(dict[bytes, tuple[int, ...]]):
    """Shapes by their bytes, since layers repeat them. One that needs a closer look is empty."""

    def __missing__(self, stored: bytes) -> tuple[int, ...]:
        dims = tuple(memoryview(stored).cast("i"))
        self[stored] = shape = dims if dims and min(dims) > 0 and math.prod(dims) <= MOST_ELEMENTS else ()
        return shape


class Shared:
    """What the tensors of one file have in common, in all of its subgraphs."""

    def __init__(self, file: FlatBuffer) -> None:
        self.shapes = _Shapes()
        self.tensors = _Layouts(file, (Tensor.NAME, Tensor.SHAPE, Tensor.QUANTIZATION), (Tensor.TYPE,))
        fields = Quantization.SCALE, Quantization.ZERO_POINT, Quantization.AXIS
        data, count = file.data, len(file.words)
        # A slice of these is quicker to make than a new view. Zero points may begin at an odd word.
        floats, longs = np.ndarray(count, FLOAT32, data), np.ndarray(count - 1, INT64, data, 0, 4)
        self._parts = data, file.words, file.signed, _Layouts(file, fields, (Quantization.DETAILS_TYPE,)), floats, longs

    def plain_params(self, link: int, shape: tuple[int, ...], dtype: DType) -> Any:
        """NotImplemented unless they are absent, or are per tensor or per channel and plainly valid."""
        data, words, signed, layouts, floats, longs = self._parts
        table = link + ((offset := words[link]) >> 2)
        _, scales_at, zeros_at, axis_at, has_details = layouts[4 * table - signed[table]]
        if has_details or offset & 3 or not (scales_at and zeros_at):
            return NotImplemented if has_details or offset & 3 or scales_at else None
        scales = table + scales_at + ((to_scales := words[table + scales_at]) >> 2) + 1
        zeros = table + zeros_at + ((to_zeros := words[table + zeros_at]) >> 2) + 1
        if (count := words[scales - 1]) != words[zeros - 1] or (to_scales | to_zeros) & 3:
            return NotImplemented
        if count == 1:
            if math.isfinite(scale := _read_scale(data, 4 * scales)[0]):
                return _params(scale, _read_zero_point(data, 4 * zeros)[0], None, dtype)
        elif (axis := axis_at and words[table + axis_at]) < len(shape) and shape[axis] == count:
            top_bytes = data[4 * scales + 3 : 4 * (scales + count) : 4]  # a NaN's or an infinity's is 7F or FF
            if (
                0x7F not in top_bytes
                and 0xFF not in top_bytes
                and len(top_bytes) == count
                and zeros + 2 * count <= len(words)
            ):
                return _params(floats[scales : scales + count], longs[zeros : zeros + 2 * count : 2], axis, dtype)
        return NotImplemented if count else None
