"""The read-only view of a tensor that files and running models share, and its form for files."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, Array, DType, as_dtype, is_float, name_of
from taut.errors import DTypeError, FormatError, IndexingError, SchemaError
from taut.quantization import QuantizationParams, dequantize_lazily
from taut.schema import MAX_RANK
from taut.tensors import Expr, Tensor, adopt, wrap
from taut.tflite import elements, fields, scales, sparsity
from taut.tflite.flatbuffer import OUTSIDE, UINT8, UINT32, Table
from taut.tflite.tensor_type import TensorType

if TYPE_CHECKING:
    from taut.tflite.listing import Listing

MOST_ELEMENTS = 2**58  # of 16 bytes each, with room to spare in a signed 64-bit size

_NO_DATA = memoryview(b"")
_read_word = UINT32.unpack_from


if TYPE_CHECKING:
    from functools import cached_property as _once
else:

    class _once:
        """`cached_property` without the lock that it takes in Python 3.11, which costs more than most fields here."""

        def __init__(self, method):
            self.method, self.name, self.__doc__ = method, method.__name__, method.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            setattr(instance, self.name, value := self.method(instance))  # `__dict__` would slow every later read
            return value


class TensorView(ABC):
    """A tensor's name, type, shape, quantization and data. `(subgraph, index)` identifies it; names may repeat."""

    name: str
    tensor_type: TensorType
    subgraph: int
    index: int

    @property
    @abstractmethod
    def _dims(self) -> tuple[int, ...] | None:
        """None if the rank is unknown."""

    @property
    @abstractmethod
    def has_data(self) -> bool: ...

    @property
    @abstractmethod
    def quantization_params(self) -> QuantizationParams | None:
        """None unless this is an integer tensor with scales."""

    @abstractmethod
    def _elements(self) -> Array:
        """The flat, dense values of a tensor that has data."""

    @property
    def _has_opaque_codes(self) -> bool:
        return False

    @property
    def dtype(self) -> DType | None:
        return self.tensor_type.dtype

    @property
    def has_rank(self) -> bool:
        return self._dims is not None

    @property
    def shape(self) -> tuple[int, ...]:
        if (dims := self._dims) is None:
            raise SchemaError(f"error in shape: the rank of tensor {self.name!r} is not set")
        return dims

    @property
    def num_dims(self) -> int:
        return len(self.shape)

    def dim(self, index: int) -> int:
        if not 0 <= index < self.num_dims:
            raise IndexingError(f"error in dim: axis {index} is out of range for {self}")
        return self.shape[index]

    @property
    def volume(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_size(self) -> int:
        """The bytes that the data takes as stored: packed, sparse or as strings. 0 where that is not yet known."""
        return elements.stored_size(self.tensor_type, self.volume) if self.has_rank else 0

    def as_slice(self, dtype: Any = None) -> Array:
        """The flat, read-only values. A `dtype` is checked, not converted to; for strings it is `bytes`."""
        if dtype is not None and (wanted := as_dtype(object if dtype is bytes else dtype, "as_slice")) != self.dtype:
            raise DTypeError(f"error in as_slice: {self} does not hold {name_of(wanted)}", self.dtype, wanted)
        if not self.has_data:
            raise SchemaError(f"error in as_slice: {self} has no data")
        values = self._elements()
        values.setflags(write=False)
        return values

    def _shaped(self) -> Array:
        return self.as_slice().reshape(self.shape)

    def to_tensor(self, name: str | None = None) -> Tensor:
        """The values in their shape, with the quantization, and with the tensor's name unless another is given."""
        return adopt(self._shaped(), name=name or self.name, quantization=self.quantization_params)

    def dequantize(self) -> Expr:
        """The real values, in the dense shape: float32 for integers, and a float tensor's own."""
        if (params := self.quantization_params) is not None:
            return dequantize_lazily(self._shaped(), params, self.name)
        if self._has_opaque_codes or self.dtype is None or self.dtype.hasobject:
            what = "has a custom quantization" if self._has_opaque_codes else "does not hold numbers"
            raise DTypeError(f"error in dequantize: {self} {what}")
        node = graph.data(self._shaped(), name=self.name)
        return wrap(node if is_float(self.dtype) or self.dtype.kind == "c" else graph.astype(node, FLOAT32))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._shaped(), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"{self.name}: {'x'.join(map(str, self._dims or ()))} {self.tensor_type}"


class ModelTensor(TensorView):
    """A tensor in a file. Its data is a view of the model's bytes, unless it is packed, sparse or strings."""

    def __init__(
        self, listing: Listing, index: int, position: int, layout: tuple[int, ...], name: str, kind: TensorType
    ) -> None:
        self._listing = listing
        self._position = position
        self._layout = layout
        self.subgraph = listing.subgraph
        self.index = index
        self.name = name
        self.tensor_type = kind

    @_once
    def _table(self) -> Table:
        return Table(self._listing.file, f"subgraph {self.subgraph}, tensor {self.index}", self._position)

    def _error(self, problem: str) -> FormatError:
        return self._table.error(problem)

    def _word(self, field: int) -> int:
        try:
            return (offset := self._layout[field]) and _read_word(self._listing.file.data, self._position + offset)[0]
        except OUTSIDE:
            raise self._listing.file.outside(self._table.what, self._position) from None

    def _read_dims(self, field: int) -> tuple[int, ...]:
        if not self._layout[field] or not (rank := self._table.extent(field, 4)[1]):
            return ()
        if rank > MAX_RANK:
            raise self._error(f"has {rank} axes, and the limit is {MAX_RANK}")
        dims = self._table.integers(field)
        if min(dims) < -1 or abs(math.prod(filter(None, dims))) > MOST_ELEMENTS:
            raise self._error(f"has the impossible shape {dims}")
        return dims

    @_once
    def _dims(self) -> tuple[int, ...] | None:
        if dims := self._read_dims(fields.Tensor.SHAPE):
            return tuple(map(abs, dims))
        is_marked = self._layout[fields.Tensor.HAS_RANK] and self._table.scalar(fields.Tensor.HAS_RANK, UINT8)
        return () if is_marked or self.has_data or self._listing.ranks.is_scalar(self.subgraph, self.index) else None

    @property
    def shape_signature(self) -> tuple[int | None, ...]:
        """The shape, with None for each axis whose length may change."""
        dims = self._read_dims(fields.Tensor.SHAPE_SIGNATURE) or self._read_dims(fields.Tensor.SHAPE)
        if len(dims) != self.num_dims:
            raise self._error(f"has the shape {self.shape} but the signature {dims}")
        return tuple(None if dim < 0 else dim for dim in dims)

    @_once
    def data(self) -> memoryview:
        """The bytes as the file stores them."""
        if self._is_separate:
            return self._listing.buffers.separate(self._table, self._word(fields.Tensor.EXTERNAL_BUFFER))
        return self.data if self.has_data else _NO_DATA  # which has read them

    @property
    def _is_separate(self) -> bool:
        return bool(self._word(fields.Tensor.EXTERNAL_BUFFER))

    @_once
    def has_data(self) -> bool:
        if self._layout[fields.Tensor.EXTERNAL_BUFFER] and self._is_separate:
            return True
        if not (index := self._word(fields.Tensor.BUFFER)):
            return False
        if index >= (buffers := self._listing.buffers).count:
            raise self._error(f"uses buffer {index}, but there are {buffers.count}")
        self.data = data = buffers.numbered(index)
        return len(data) > 0

    @property
    def byte_size(self) -> int:
        irregular = self.is_sparse or not self.tensor_type.bits
        return len(self.data) if irregular and self.has_data else super().byte_size

    @property
    def is_sparse(self) -> bool:
        return self._layout[fields.Tensor.SPARSITY] != 0

    @property
    def is_variable(self) -> bool:
        return bool(self._table.scalar(fields.Tensor.IS_VARIABLE, UINT8))

    @_once
    def quantization_params(self) -> QuantizationParams | None:
        table = self._table.table(fields.Tensor.QUANTIZATION)
        if table is None or not self.tensor_type.is_integer or (dtype := self.dtype) is None:
            return None
        return scales.read_params(table, self._dims or (), dtype, self._values_of)

    def _values_of(self, index: int) -> Array:
        other = self._listing.tensors([self._listing.checked_index(self._table, index)])[0]
        if not other.has_data:
            raise self._error(f"takes its scales or zero points from tensor {index}, which has no data")
        return other.as_slice()

    @property
    def _has_opaque_codes(self) -> bool:
        table = self._table.table(fields.Tensor.QUANTIZATION)
        return table is not None and scales.is_custom(table)

    def misplaced_axis_position(self) -> int | None:
        """Where in the file this tensor has a quantized axis that it lacks, which LiteRT refuses."""
        table = self._table.table(fields.Tensor.QUANTIZATION)
        if table is None or not scales.has_misplaced_axis(table, self._dims or ()):
            return None
        return table.position_of(fields.Quantization.AXIS)

    def _shaped(self) -> Array:
        """Plain numbers are viewed in one step, which is most of the time that a small tensor takes."""
        kind, dims = self.tensor_type, self._dims
        if dims and kind.is_plain and not self._layout[fields.Tensor.SPARSITY] and self.has_data:
            try:
                return np.ndarray(dims, kind.dtype, self.data)
            except TypeError:  # there are too few bytes, which `as_slice` puts into words
                pass
        return super()._shaped()

    def _elements(self) -> Array:
        if not self.is_sparse or (layout := self._table.table(fields.Tensor.SPARSITY)) is None:
            return elements.decode(self._error, self.data, self.tensor_type, self.volume)
        positions = sparsity.stored_positions(layout, self.shape, len(self.data))
        stored = elements.decode(self._error, self.data, self.tensor_type, len(positions))
        dense = np.zeros(self.volume, stored.dtype)
        dense[positions] = stored
        return dense
