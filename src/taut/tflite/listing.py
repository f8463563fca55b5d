"""What a listing shows of every tensor, read in one loop.

A `Table` for each would take twice as long as LiteRT does. Whatever is unusual, or corrupt, is left to the tensor's
own properties.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from struct import Struct

import numpy as np

from taut.dtypes import FLOAT32, INT64
from taut.quantization import QuantizationParams
from taut.schema import MAX_RANK
from taut.tflite.buffers import Buffers
from taut.tflite.fields import Operator, Quantization, Subgraph, Tensor
from taut.tflite.flatbuffer import OUTSIDE, FlatBuffer, Table
from taut.tflite.operators import CUSTOM, DROPS_AXES, kind_of, read_kinds
from taut.tflite.tensor import MOST_ELEMENTS, ModelTensor
from taut.tflite.tensor_type import BY_FILE_NUMBER

_MOST_NAME_BYTES = 64  # for each byte of the file: names may overlap, so a small file could list terabytes

_read_scale, _read_zero_point = Struct("<f").unpack_from, Struct("<q").unpack_from
_params = QuantizationParams.unchecked


class Listing:
    """Makes a subgraph's tensors. It keeps none: a cycle would hold the file's bytes until the next collection."""

    def __init__(
        self, table: Table, subgraph: int, model: Table, buffers: Buffers, marks_ranks: Callable[[], bool]
    ) -> None:
        self.file, self.subgraph, self.buffers, self.marks_ranks = table.file, subgraph, buffers, marks_ranks
        self._table, self._model = table, model
        self._first, self.count = table.extent(Subgraph.TENSORS, 4)

    def checked_index(self, referrer: Table, index: int) -> int:
        if not 0 <= index < self.count:
            raise referrer.error(f"refers to tensor {index}, but subgraph {self.subgraph} has {self.count}")
        return index

    @cached_property
    def uninferred(self) -> set[int]:
        """The results that have no shape because the converter could not tell it, and not because they are scalars."""
        file, kinds, unknown = self.file, read_kinds(self._model), set[int]()

        @cache
        def has_axes(index: int) -> bool:
            position = file.follow(self._first + 4 * index)
            return Table(file, f"subgraph {self.subgraph}, tensor {index}", position).extent(Tensor.SHAPE, 4)[1] > 0

        for operator in self._table.tables(Subgraph.OPERATORS, f"subgraph {self.subgraph}, operator"):
            inputs, outputs = (
                [index for index in operator.integers(field) if 0 <= index < self.count]
                for field in (Operator.INPUTS, Operator.OUTPUTS)
            )
            if shapeless := [index for index in outputs if not has_axes(index)]:
                code = kind_of(operator, kinds).code
                keeps_axes = code not in DROPS_AXES and any(map(has_axes, inputs))
                if code == CUSTOM or keeps_axes or not unknown.isdisjoint(inputs):
                    unknown.update(shapeless)
        return unknown

    def tensors(self, indices: Iterable[int]) -> Iterator[ModelTensor]:
        file, shapes = self.file, _Shapes()
        data, room = file.data, _MOST_NAME_BYTES * len(file.data)
        for index in indices:
            position = file.follow(self._first + 4 * index)
            try:
                layout = file.layout(position)
                name = file.text(position, layout[Tensor.NAME])
                kind = BY_FILE_NUMBER[(offset := layout[Tensor.TYPE]) and data[position + offset]]
                tensor = ModelTensor(self, index, position, layout, name, kind)
                start, rank = file.vector(position, layout[Tensor.SHAPE], 4)
                if shape := shapes[data[start : start + 4 * rank]] if rank <= MAX_RANK else ():
                    tensor._dims = shape
                if kind.is_integer and (offset := layout[Tensor.QUANTIZATION]):
                    _set_plain_params(tensor, file, file.follow(position + offset), shape)
                else:
                    tensor.quantization_params = None
            except OUTSIDE:
                raise file.outside(f"subgraph {self.subgraph}, tensor {index}", position) from None
            if (room := room - len(name)) < 0:
                raise file.error(f"subgraph {self.subgraph}", f"has more names than {len(data)} bytes can hold")
            yield tensor


def any_marks_rank(subgraphs: Iterable[Table]) -> bool:
    """Whether the file is recent enough to say which tensors have a rank."""
    for table in subgraphs:
        file, (first, count) = table.file, table.extent(Subgraph.TENSORS, 4)
        with suppress(*OUTSIDE):  # listing that subgraph will say so
            for position in map(file.follow, range(first, first + 4 * count, 4)):
                if (offset := file.layout(position)[Tensor.HAS_RANK]) and file.data[position + offset]:
                    return True
    return False


class _Shapes(dict[bytes, tuple[int, ...]]):
    """Shapes by their bytes, since layers repeat them. One that needs a closer look is empty."""

    def __missing__(self, stored: bytes) -> tuple[int, ...]:
        dims = tuple(memoryview(stored).cast("i"))
        self[stored] = shape = dims if dims and min(dims) > 0 and math.prod(dims) <= MOST_ELEMENTS else ()
        return shape


def _set_plain_params(tensor: ModelTensor, file: FlatBuffer, position: int, shape: tuple[int, ...]) -> None:
    """Only if they are absent, or are per tensor or per channel and plainly valid."""
    data, layout, dtype = file.data, file.layout(position), tensor.tensor_type.dtype
    scales, count = file.vector(position, layout[Quantization.SCALE], 4)
    zeros, zero_count = file.vector(position, layout[Quantization.ZERO_POINT], 8)
    if count != zero_count or layout[Quantization.DETAILS_TYPE]:
        return
    if not count:
        tensor.quantization_params = None
    elif count == 1:
        if math.isfinite(scale := _read_scale(data, scales)[0]):
            tensor.quantization_params = _params(scale, _read_zero_point(data, zeros)[0], None, dtype)
    elif (axis := file.word(position, layout[Quantization.AXIS])) < len(shape) and shape[axis] == count:
        top_bytes = data[scales + 3 : scales + 4 * count : 4]  # a NaN's or an infinity's is 7F or FF
        if 0x7F not in top_bytes and 0xFF not in top_bytes:
            grids = np.frombuffer(data, FLOAT32, count, scales), np.frombuffer(data, INT64, count, zeros)
            tensor.quantization_params = _params(*grids, axis, dtype)
