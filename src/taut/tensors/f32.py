"""F32Tensor: a record for transport, whose values are always finite float32."""

from __future__ import annotations

import contextlib
import importlib
import math
import numbers
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, Array, fits_kernels, is_float, is_integer
from taut.errors import DTypeError, FormatError, NonFiniteError, SchemaError
from taut.execution import compute
from taut.execution.arrays import KERNEL_WORTHY
from taut.foreign import shared_array
from taut.graph.sizes import describe_shape
from taut.schema import Schema, require_finite
from taut.tensors import metadata as json_metadata
from taut.tensors.owned import Tensor
from taut.tensors.readable import Readable
from taut.tensors.storage import copied_array, frozen, quietly_copied_array

_NAME = "F32Tensor"


class F32Tensor(Tensor):
    """Finite float32 values and JSON metadata. Unlike a Tensor's, its `==` compares whole records."""

    __slots__ = ()

    def __init__(self, shape: Any, values: Any, metadata: Mapping[str, Any] | None = None) -> None:
        """Copy `values`, which are flat or have the shape already."""
        dims = Schema(shape.shape if isinstance(shape, Schema) else shape, FLOAT32).concrete_shape(_NAME)
        array = _finite_copy(_shaped(_real_array(values), dims))
        self._hold(array, None, json_metadata.encode(metadata, _NAME), None)

    @classmethod
    def from_dims(cls, dims: Any, values: Any) -> Self:
        return cls(dims, values)

    @classmethod
    def from_json(cls, text: str | bytes, schema: Schema | None = None, **limits: Any) -> Self:
        """Read what `to_json` writes, with every check of the constructor. Takes `max_bytes=` too."""
        decoded = importlib.import_module("taut.formats").from_json(text, schema=schema, **limits)
        if not isinstance(decoded, Tensor):
            raise FormatError(f"error in from_json: the text holds a {type(decoded).__name__}, not one tensor")
        return cls(decoded.shape, decoded, decoded.metadata)

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return self.equals(other) if isinstance(other, F32Tensor) else NotImplemented

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self.equals(other) if isinstance(other, F32Tensor) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shape, frozen(self._host()), self.metadata)


def _real_array(values: Any) -> Array:
    if isinstance(values, Readable):
        values._operand()  # refuses codes
        values = values._host()
    array = shared_array(values, _NAME)
    array = copied_array(values, None, _NAME) if array is None else array
    if array.dtype.hasobject and all(isinstance(item, numbers.Number) for item in array.flat):
        return copied_array(array, np.dtype(float), _NAME)  # integers past 64 bits, fractions and decimals
    if not (is_float(array.dtype) or is_integer(array.dtype) or array.dtype == bool):
        raise DTypeError(f"error in {_NAME}: the values must be real numbers, not {Schema(array.shape, array.dtype)}")
    return array


def _shaped(array: Array, dims: tuple[int, ...]) -> Array:
    if array.size != math.prod(dims):
        problem = f"{describe_shape(dims)} needs {math.prod(dims)} values, but {array.size} were given"
    elif array.ndim > 1 and array.shape != dims:
        problem = f"the values must be flat or {describe_shape(dims)}, not {describe_shape(array.shape)}"
    else:
        return array.reshape(dims)
    raise SchemaError(f"error in {_NAME}: {problem}", Schema(dims, FLOAT32), Schema(array.shape, array.dtype))


def _finite_copy(array: Array) -> Array:
    if array.size >= KERNEL_WORTHY and fits_kernels(array.dtype):
        # One pass converts, copies and checks. The code below words the error.
        with contextlib.suppress(NonFiniteError):
            return compute([graph.lay_out(graph.astype(graph.data(array), FLOAT32))], finite=True)[0]
    copy = quietly_copied_array(array, FLOAT32, _NAME)
    try:
        require_finite(copy, _NAME)
    except NonFiniteError as error:
        if np.isfinite(source := array[error.index]):
            raise NonFiniteError(f"{error}, where {source!s} overflows float32", _NAME, error.index) from None
        raise
    return copy
