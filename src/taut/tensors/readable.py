"""The methods that read values. A tensor has them at hand, and an expression is evaluated first."""

from __future__ import annotations

import importlib
import operator
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from taut.dtypes import Array, DType
from taut.errors import DeviceError
from taut.runtime.devices import CPU, on_host
from taut.schema import Schema
from taut.tensors import dlpack
from taut.tensors.arithmetic import Arithmetic
from taut.tensors.storage import frozen

if TYPE_CHECKING:
    from typing import Self

    from taut.tensors.owned import Tensor


@cache
def _formats() -> ModuleType:
    """The formats are a layer above this one, so they are reached by name."""
    return importlib.import_module("taut.formats")


class Readable(Arithmetic):
    __slots__ = ()

    def eval(self) -> Tensor:
        raise NotImplementedError

    def _host(self) -> Array:
        """The values in host memory. The array is shared, so only views of it may be given out."""
        array: Array = on_host(self.eval()._array)
        return array

    def _shared(self, operation: str) -> Array:
        """The values for another library, which may ask for them without the user's knowing."""
        if (value := self.eval()).device != CPU:
            raise DeviceError(f'error in {operation}: the values are on {value.device}; use .to("cpu") to copy them')
        return frozen(value._array)

    @property
    def schema(self) -> Schema:
        return Schema(self.shape, self.dtype)

    @property
    def device(self) -> str:
        raise NotImplementedError

    def to(self, device: Any) -> Self:
        """The same values on a device."""
        raise NotImplementedError

    def to_device(self, device: Any, /, *, stream: Any = None) -> Self:
        return self.to(device)

    @property
    def values(self) -> Array:
        """The values in row-major order, flat and read-only."""
        return frozen(self._host().reshape(-1))

    def into_values(self) -> Array:
        """The values in row-major order, as a flat array that shares nothing and may be written."""
        return self._host().flatten()

    def tolist(self) -> Any:
        return self._host().tolist()

    def item(self, *index: Any) -> Any:
        return self._host().item(*index)

    def equals(self, other: Any) -> bool:
        """Whether schema, values, metadata and quantization are all the same. NaN equals NaN here."""
        if not isinstance(other, Readable) or self.schema != other.schema:
            return False
        this, that = self.eval(), other.eval()
        if this._metadata != that._metadata or this.quantization != that.quantization:
            return False
        left, right = this._host(), that._host()
        return bool(np.all((left == right) | ((left != left) & (right != right))))

    def to_json(self, dialect: str | None = None) -> str:
        """JSON text in taut's own form, or in the dialect "tinychain" or "oip"."""
        text: str = _formats().to_json(self.eval(), "taut" if dialect is None else dialect)
        return text

    def __bool__(self) -> bool:
        return bool(self._host())

    def __int__(self) -> int:
        return int(self._host())

    def __float__(self) -> float:
        return float(self._host())

    def __complex__(self) -> complex:
        return complex(self._host())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer of rank 0 can be an index, not {self.schema}")
        return operator.index(self._host())

    def __format__(self, spec: str) -> str:
        return format(self._host(), spec) if spec else str(self)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self._shared("asarray"), dtype, copy=copy)

    @property
    def data(self) -> memoryview:
        """The values through the buffer protocol, read-only and without a copy."""
        # NumPy tries this before `__array__`, so a dtype that no buffer has must fail before an assignment runs.
        np.empty(0, self.dtype).data.release()
        return self._shared("memoryview").data

    def __buffer__(self, flags: int) -> memoryview:
        return self.data

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Shares a view's writable memory. Other values are copied, unless `copy=False` promises not to write."""
        value = self.eval()
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        return dlpack.export(value._array, value._lender, copy, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        namespace = importlib.import_module("taut.array_api")
        if api_version is not None and not "2021.12" <= api_version <= namespace.__array_api_version__:
            raise ValueError(f"version {api_version!r} of the array API standard is not supported")
        return namespace
