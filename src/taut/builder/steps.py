"""The builder's steps. Each is immutable and offers only the steps that may follow it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from taut.builder.elements import held
from taut.builder.fillers import filled_by
from taut.builder.random import random_values
from taut.builder.ranges import range_values, repeated
from taut.builder.seeds import seed_key
from taut.dtypes import Array, DType
from taut.errors import SchemaError
from taut.foreign import shared_array
from taut.runtime.devices import find_device
from taut.schema import Schema
from taut.tensors import Tensor, adopt


@dataclass(frozen=True, slots=True)
class Shaped:
    """The dtype and the shape are known. Each method but `and_fill_from` builds the tensor."""

    _schema: Schema
    _device: str

    def _built(self, values: Array) -> Tensor:
        return adopt(values.reshape(self._schema.shape)).to(self._device)

    def all(self, value: Any) -> Tensor:
        """One value everywhere. It is stored once, whatever the shape."""
        element = held([value], self._schema.dtype, "all")
        return self._built(np.broadcast_to(element, (self._schema.volume,)))

    def and_fill(self, *values: Any) -> Tensor:
        """The values, or the items of one sequence, repeated in row-major order until the tensor is full."""
        dtype, volume = self._schema.dtype, self._schema.volume
        listed = _listed(values, dtype, "and_fill", volume + 1)
        if not len(listed):
            raise SchemaError("error in and_fill: it needs at least one value")
        if 0 < volume < len(listed):
            raise SchemaError(f"error in and_fill: {self._schema} has room for {volume} values, but more were given")
        return self._built(repeated(held(listed, dtype, "and_fill"), volume))

    def and_fill_from(self, start: Any) -> "RangeFrom":
        """Begin a range, which `.to(end).step(size)` completes."""
        held([start], self._schema.dtype, "and_fill_from")
        return RangeFrom(self, start)

    def and_where(self, filler: Callable[[int, tuple[int, ...]], Any]) -> Tensor:
        """`filler(flat_index, coordinates)` at each element. Plain arithmetic is compiled, to the same result."""
        return self._built(filled_by(filler, self._schema))

    def and_seed(self, seed: Any) -> Tensor:
        """Standard normal floats, or integers from the dtype's whole range, that depend only on the seed's value."""
        return self._built(random_values(seed_key(seed), self._schema.volume, self._schema.dtype, self._device))


@dataclass(frozen=True, slots=True)
class RangeFrom:
    _target: Shaped
    _start: Any

    def to(self, end: Any) -> "RangeTo":
        """The end, which is included if a step lands on it."""
        held([end], self._target._schema.dtype, "to")
        return RangeTo(self._target, self._start, end)


@dataclass(frozen=True, slots=True)
class RangeTo:
    _target: Shaped
    _start: Any
    _end: Any

    def step(self, size: Any) -> Tensor:
        """Build the tensor. The range repeats if it is shorter, and is cut if it is longer."""
        schema = self._target._schema
        values = range_values(self._start, self._end, size, schema.volume, schema.dtype)
        return self._target._built(repeated(values, schema.volume))


@dataclass(frozen=True, slots=True)
class Placed:
    """The dtype and the device are known."""

    _dtype: DType
    _device: str

    def with_shape(self, *shape: int | Iterable[int]) -> Shaped:
        """The lengths of the axes, or one sequence of them."""
        schema = Schema(shape[0] if len(shape) == 1 else shape, self._dtype)
        schema.concrete_shape("with_shape")
        return Shaped(schema, self._device)

    def scalar(self, value: Any) -> Tensor:
        """A tensor of rank 0."""
        return self.with_shape()._built(held([value], self._dtype, "scalar"))

    def vector(self, *values: Any) -> Tensor:
        """A tensor of rank 1, from the values or from the items of one sequence."""
        elements = held(_listed(values, self._dtype, "vector"), self._dtype, "vector")
        return self.with_shape(elements.size)._built(elements)


@dataclass(frozen=True, slots=True)
class Typed(Placed):
    """The dtype is known."""

    def on(self, device: Any) -> Placed:
        return Placed(self._dtype, find_device(device, "on"))


def of(dtype: Any) -> Typed:
    """Start building a tensor of a dtype, given by its name, or as a Python or NumPy type."""
    schema = Schema((), dtype)
    schema.validate("of")
    return Typed(schema.dtype, "cpu")


def _listed(values: tuple[Any, ...], dtype: DType, operation: str, most: int | None = None) -> list[Any] | Array:
    """A lone sequence stands for its items, of which `most` are taken. Among objects, only a list or an array does."""
    if len(values) == 1:
        (only,) = values
        if hasattr(only, "__array__") and not isinstance(only, np.generic):
            real = only.dequantize() if isinstance(only, Tensor) else only
            shared = shared_array(real, operation)  # which refuses to drop a mask
            return np.ravel(np.asarray(real) if shared is None else shared)
        if isinstance(only, list if dtype.kind == "O" else Iterable) and not isinstance(only, (str, bytes)):
            return list(islice(only, most))
    return list(values)
