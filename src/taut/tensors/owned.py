"""Tensor: values that are in memory, with a name, metadata and perhaps quantization."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from numbers import Number
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from taut import functions, graph
from taut.dtypes import Array, DType, as_dtype, is_integer
from taut.errors import DTypeError
from taut.execution.arrays import reshaped
from taut.foreign import shared_array
from taut.graph import Node
from taut.runtime.devices import CPU, borrowed_from_gpu, device_of, find_device, is_view_of, moved
from taut.runtime.library import without_repeats
from taut.schema import Schema, require_finite
from taut.tensors import metadata as json_metadata
from taut.tensors.notebooks import as_html
from taut.tensors.readable import Readable
from taut.tensors.storage import copied_array, frozen, quietly_copied_array

if TYPE_CHECKING:
    from taut.quantization import QuantizationParams
    from taut.tensors.expr import Expr

_SHOWN_VALUES = 200  # a repr summarises a tensor that has more


class Tensor(Readable):
    """Values that never change, unless they are borrowed. Make one with `taut.tensor`, `taut.view` or `taut.of`."""

    __slots__ = ("_array", "_leaf", "_lender", "_metadata", "_name", "_quantization")

    _array: Array  # read-only
    _leaf: Node | None  # made on first use
    _lender: Array | None  # the borrowed memory, as writable as its owner's
    _metadata: str
    _name: str | None
    _quantization: QuantizationParams | None

    def __init__(
        self,
        data: Any,
        dtype: Any = None,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        finite: bool = False,
        device: Any = None,
    ) -> None:
        place = None if device is None else find_device(device, "tensor")
        target = None if dtype is None else as_dtype(dtype, "tensor")
        quantization = None
        if isinstance(data, Readable):
            source = data.eval()
            name, metadata = name or source.name, source.metadata if metadata is None else metadata
            if target is None or target == source.dtype:
                quantization = source.quantization
            else:
                source._operand()  # refuses to cast codes
            data = source._array
        elif (on_gpu := borrowed_from_gpu(data, "tensor")) is not None:
            data = on_gpu
        if finite and target is not None and is_integer(target):
            require_finite(data if device_of(data) != CPU else np.asarray(data), "tensor")
        array = (quietly_copied_array if finite else copied_array)(data, target, "tensor")
        if target is None and array.dtype == object and not (array.ndim or isinstance(data, (np.ndarray, Number))):
            raise DTypeError(f"error in tensor: {data!r:.80} is no array, list or number; dtype=object would store it")
        array = array if place is None else moved(array, place)
        if finite:
            require_finite(array, "tensor")
        self._hold(array, name, json_metadata.encode(metadata, "tensor"), quantization)
        self._check_given("tensor")

    def _check_given(self, operation: str) -> None:
        if self._name is not None and not isinstance(self._name, str):
            raise DTypeError(f"error in {operation}: a name is a string, not {self._name!r:.80}")
        if self._array.dtype.kind == "V":  # the only way in which the schema of an array can be invalid
            self.schema.validate(operation)

    def _hold(self, array: Array, name: str | None, metadata: str, quantization: QuantizationParams | None) -> None:
        array.setflags(False)  # type: ignore[call-arg]  # by position, which takes half the time
        self._array = array
        self._name = name
        self._metadata = metadata
        self._quantization = quantization
        self._leaf = self._lender = None

    def _sharing(self, kind: type[Any]) -> Any:
        other = object.__new__(kind)
        other._hold(self._array, self._name, self._metadata, self._quantization)
        other._lender, other._leaf = self._lender, self._leaf
        return other

    def _operand(self) -> Node:
        if self._quantization is not None:
            problem = f"{self._name or 'the tensor'} is quantized: use .dequantize() for real values, or .raw for codes"
            raise DTypeError(f"error in an expression: {problem}")
        if self._leaf is None:
            notes = {"name": self._name, "metadata": self._metadata}  # for the names of a saved result's dimensions
            self._leaf = graph.data(self._array, borrowed=self._lender is not None, **notes)
        return self._leaf

    def eval(self, *, finite: bool = False) -> Tensor:
        """The tensor itself, so that code can take either a tensor or an expression."""
        if finite:
            require_finite(self._array, "eval")
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> DType:
        return self._array.dtype if self._lender is None else as_dtype(self._array.dtype)

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def device(self) -> str:
        return device_of(self._array)

    def to(self, device: Any) -> Self:
        """The same values on a device: this tensor if it is there, and otherwise one that owns a copy."""
        if (array := moved(self._array, find_device(device, "to"))) is self._array:
            return self
        other = self.__copy__()
        other._hold(array, self._name, self._metadata, self._quantization)
        return other

    @property
    def borrowed(self) -> bool:
        """Whether the values are another object's, and so can change."""
        return self._lender is not None

    @property
    def metadata(self) -> Mapping[str, Any]:
        """A copy of the JSON metadata, with sorted keys."""
        return json_metadata.decode(self._metadata)

    def set_metadata(self, key: str, value: Any) -> Self:
        """Insert or replace one entry, in this tensor alone."""
        self._metadata = json_metadata.encode({**self.metadata, key: value}, "set_metadata")
        return self

    def with_metadata(self, key: str, value: Any) -> Self:
        """A tensor with the same values and one entry inserted or replaced."""
        return self.__copy__().set_metadata(key, value)

    @property
    def quantization(self) -> QuantizationParams | None:
        return self._quantization

    @property
    def raw(self) -> Tensor:
        """The stored codes, without their quantization."""
        codes: Tensor = self._sharing(Tensor)
        codes._quantization = None
        return codes

    def dequantize(self) -> Expr:
        """The real values that the codes stand for. A tensor that is not quantized stands for itself."""
        if self._quantization is None:
            return self._wrap(self._operand())
        real: Expr = importlib.import_module("taut.quantization").dequantize(self.raw, self._quantization)
        return real

    def reshape(self, *shape: Any, order: str = "C") -> Self:  # type: ignore[override]
        """A tensor that shares the values and copies the metadata. One length may be -1."""
        dims = graph.reshape(graph.data(self._array), shape[0] if len(shape) == 1 else shape).shape
        dims = Schema(dims, self.dtype).concrete_shape("reshape")
        if getattr(self._quantization, "axis", None) is not None and dims != self.shape:
            raise functions.Unsupported("error in reshape: per-channel quantization needs .dequantize() or .raw first")
        other = self.__copy__()
        other._array, other._leaf = frozen(reshaped(self._array, dims, order)), None
        if self._lender is not None:
            shared = is_view_of(other._array, self._lender)
            other._lender = reshaped(self._lender, dims, order) if shared else None
        return other

    def as_view(self) -> Tensor:
        """A tensor that shares the values and copies the metadata."""
        shared: Tensor = self._sharing(Tensor)
        return shared

    def to_owned(self) -> Self:
        """A tensor whose values cannot change: a copy, if these are borrowed."""
        other = self.__copy__()
        if self._lender is not None:
            other._hold(copied_array(self._array, None, "to_owned"), self._name, self._metadata, self._quantization)
        return other

    def validate(self) -> None:
        """Raise unless every value is finite. The schema was checked when the tensor was made."""
        require_finite(self._array, "validate")

    def __copy__(self) -> Self:
        other: Self = self._sharing(type(self))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        stored = frozen(without_repeats(self._host()))
        return _restore, (stored, self.shape, self.device, self._name, self.metadata, self._quantization)

    def _heading(self) -> str:
        notes = [f"{self._name}: {self.schema}" if self._name else str(self.schema)]
        notes += [] if self.device == CPU else [f"on {self.device}"]
        notes += ["borrowed"] if self.borrowed else []
        notes += [] if self._quantization is None else [repr(self._quantization)]
        notes += [] if self._metadata == json_metadata.EMPTY else [f"metadata={self._metadata:.200}"]
        return f"{type(self).__name__}({', '.join(notes)}"

    def __repr__(self) -> str:
        return show(self._heading(), self._host())

    def _repr_html_(self) -> str:
        return as_html(f"{self._heading()})", self._host())

    @classmethod
    def _pydantic_field(cls, schema: Schema | None) -> Any:
        return importlib.import_module("taut.fields").field(cls, schema)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return cls._pydantic_field(None)


def show(heading: str, array: Array) -> str:
    """The end of a repr: the values, beside the heading if they fit on one line."""
    values = np.array2string(array, threshold=_SHOWN_VALUES, separator=", ")
    return f"{heading},\n{values})" if "\n" in values else f"{heading}, {values})"


def adopt(
    array: Array,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    quantization: QuantizationParams | None = None,
) -> Tensor:
    """A tensor that takes over a new array without a copy. Nothing else may write to the array's memory."""
    owner = object.__new__(Tensor)
    owner._hold(array, name, json_metadata.encode(metadata, "tensor"), quantization)
    return owner


def _restore(stored: Array, shape: tuple[int, ...], device: str, *notes: Any) -> Tensor:
    array = copied_array(stored, None, "unpickling")  # pickle's out-of-band buffers stay the caller's
    return adopt(array if array.shape == shape else np.broadcast_to(array, shape), *notes).to(device)


def tensor(
    data: Any,
    dtype: Any = None,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    finite: bool = False,
    device: Any = None,
) -> Tensor:
    """A tensor that owns a copy of `data`: numbers in nested lists, or an array of any library.

    It is on `device`, or else where `data` is.
    """
    return Tensor(data, dtype, name, metadata, finite, device)


def view(
    array: Any,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    quantization: QuantizationParams | None = None,
) -> Tensor:
    """A tensor that borrows the memory of an array, a DLPack exporter or a buffer, and so sees writes to it."""
    if isinstance(array, Readable):
        source = array.eval()
        notes = name or source.name, source.metadata if metadata is None else metadata
        borrower = adopt(frozen(source._array), *notes, quantization or source.quantization)
        borrower._lender = source._lender
        return borrower
    if (lender := borrowed_from_gpu(array, "view")) is None:
        lender = shared_array(memoryview(array) if type(array) is bytes else array, "view")
    if lender is None:
        raise DTypeError(f"error in view: {type(array).__name__} has no memory to borrow; use taut.tensor to copy it")
    borrower = adopt(lender.view(), name, metadata, quantization)
    borrower._lender = lender.view()
    borrower._check_given("view")
    return borrower
