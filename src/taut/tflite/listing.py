"""What a listing shows of every tensor, read in one loop.

A `Table` for each would take twice as long as LiteRT does. Whatever is unusual, or corrupt, is left to the tensor's
own properties.
"""

import math
from collections.abc import Iterable
from struct import Struct
from typing import Any

import numpy as np

from taut.dtypes import FLOAT32, INT64
from taut.quantization import QuantizationParams
from taut.schema import MAX_RANK
from taut.tflite.buffers import Buffers
from taut.tflite.fields import Quantization, Subgraph, Tensor
from taut.tflite.flatbuffer import OUTSIDE, FlatBuffer, Table
from taut.tflite.ranks import Ranks
from taut.tflite.tensor import MOST_ELEMENTS, ModelTensor
from taut.tflite.tensor_type import BY_FILE_NUMBER, TensorType

_MOST_NAME_BYTES = 64  # for each byte of the file: names may overlap, so a small file could list terabytes

_read_scale, _read_zero_point = Struct("<f").unpack_from, Struct("<q").unpack_from
_params = QuantizationParams.unchecked
_NAME, _TYPE, _SHAPE, _QUANTIZATION = Tensor.NAME, Tensor.TYPE, Tensor.SHAPE, Tensor.QUANTIZATION
_SCALE, _ZERO_POINT = Quantization.SCALE, Quantization.ZERO_POINT
_DETAILS_TYPE, _AXIS = Quantization.DETAILS_TYPE, Quantization.AXIS


class Listing:
    """Makes a subgraph's tensors. It keeps none: a cycle would hold the file's bytes until the next collection."""

    def __init__(self, table: Table, subgraph: int, buffers: Buffers, ranks: Ranks) -> None:
        self.file, self.subgraph, self.buffers, self.ranks = table.file, subgraph, buffers, ranks
        self._first, self.count = table.extent(Subgraph.TENSORS, 4)

    def checked_index(self, referrer: Table, index: int) -> int:
        if not 0 <= index < self.count:
            raise referrer.error(f"refers to tensor {index}, but subgraph {self.subgraph} has {self.count}")
        return index

    def tensors(self, indices: Iterable[int]) -> list[ModelTensor]:
        file, shapes, tensors = self.file, _Shapes(), []
        data, room, linked, vector = file.data, _MOST_NAME_BYTES * len(file.data), file.linked, file.vector
        for index in indices:
            try:
                position, layout = linked(link := self._first + 4 * index)
                name = file.text(position, layout[_NAME])
                kind = BY_FILE_NUMBER[(offset := layout[_TYPE]) and data[position + offset]]
                tensor = ModelTensor(self, index, position, layout, name, kind)
                start, rank = vector(position, layout[_SHAPE], 4)
                if shape := shapes[data[start : start + 4 * rank]] if rank <= MAX_RANK else ():
                    tensor._dims = shape
                if not kind.is_integer or not (offset := layout[_QUANTIZATION]):
                    tensor.quantization_params = None
                elif (params := _plain_params(file, position + offset, shape, kind)) is not NotImplemented:
                    tensor.quantization_params = params
            except OUTSIDE:
                raise file.outside(f"subgraph {self.subgraph}, tensor {index}", file.follow(link)) from None
            if (room := room - len(name)) < 0:
                raise file.error(f"subgraph {self.subgraph}", f"has more names than {len(data)} bytes can hold")
            tensors.append(tensor)
        return tensors


class _Shapes(dict[bytes, tuple[int, ...]]):
    """Shapes by their bytes, since layers repeat them. One that needs a closer look is empty."""

    def __missing__(self, stored: bytes) -> tuple[int, ...]:
        dims = tuple(memoryview(stored).cast("i"))
        self[stored] = shape = dims if dims and min(dims) > 0 and math.prod(dims) <= MOST_ELEMENTS else ()
        return shape


def _plain_params(file: FlatBuffer, link: int, shape: tuple[int, ...], kind: TensorType) -> Any:
    """NotImplemented unless they are absent, or are per tensor or per channel and plainly valid."""
    data, (position, layout) = file.data, file.linked(link)
    scales, count = file.vector(position, layout[_SCALE], 4)
    zeros, zero_count = file.vector(position, layout[_ZERO_POINT], 8)
    if count != zero_count or layout[_DETAILS_TYPE]:
        return NotImplemented
    if not count:
        return None
    if count == 1:
        if math.isfinite(scale := _read_scale(data, scales)[0]):
            return _params(scale, _read_zero_point(data, zeros)[0], None, kind.dtype)
    elif (axis := file.word(position, layout[_AXIS])) < len(shape) and shape[axis] == count:
        top_bytes = data[scales + 3 : scales + 4 * count : 4]  # a NaN's or an infinity's is 7F or FF
        if 0x7F not in top_bytes and 0xFF not in top_bytes:
            grids = np.ndarray(count, FLOAT32, data, scales), np.ndarray(count, INT64, data, zeros)
            return _params(*grids, axis, kind.dtype)
    return NotImplemented
