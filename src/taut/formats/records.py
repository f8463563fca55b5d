"""What the formats have in common: headers, a file's contents, and messages that say where a fault is."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from taut.dtypes import Array, DType, as_dtype
from taut.errors import FormatError, SchemaError
from taut.foreign import shared_array
from taut.quantization import QuantizationParams
from taut.schema import MAX_BYTES, MAX_RANK, Schema
from taut.tensors import Tensor, adopt, tensor
from taut.tensors.readable import Readable

# A writer asks for each tensor's values when it reaches them. They come in pieces of any shape, in C order.
ValuesOf: TypeAlias = Callable[[str], Iterable[Array]]

UNNAMED = "tensor"  # the key of a lone tensor that has no name
TEXT: DType = np.dtypes.StringDType()

_OPERATION = re.compile(r"\Aerror in [\w.]+: ")
_DTYPE_NAME = re.compile(r"[b-zA-Z]\w{0,30}")


class Header(NamedTuple):
    """All that is known of a tensor but its values."""

    schema: Schema
    name: str | None = None
    metadata: Mapping[str, Any] = {}
    quantization: QuantizationParams | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.schema.shape

    @property
    def dtype(self) -> DType:
        return self.schema.dtype

    @property
    def volume(self) -> int:
        return math.prod(self.schema.shape)

    @property
    def byte_size(self) -> int:
        return math.prod(self.schema.shape) * self.schema.dtype.itemsize

    @property
    def label(self) -> str:
        return "the tensor" if self.name is None else f"tensor {self.name!r}"

    def tensor(self, array: Array) -> Tensor:
        """A tensor that takes over the array."""
        return adopt(array, self.name, self.metadata, self.quantization)

    def refuse_quantized(self, format: str) -> None:
        if self.quantization is not None:
            raise FormatError(
                f"{self.label} is quantized, and {format} has no room for its scale: use .safetensors, or write its "
                "real values (.dequantize(), --dequantize) or its bare codes (.raw)"
            )


class Contents(NamedTuple):
    """The headers in a file, by name, and the file's own metadata. A `lone` tensor was not saved in a mapping."""

    headers: dict[str, Header]
    lone: bool = False
    metadata: Mapping[str, Any] = {}

    @staticmethod
    def of_one(header: Header) -> "Contents":
        return Contents({UNNAMED if header.name is None else header.name: header}, True)


class Tensors(dict[str, Tensor]):
    """Tensors by name, in their file's order, with the `metadata` of the file as a whole."""

    metadata: Mapping[str, Any] = {}


class located:
    """Begins the message of a FormatError with where it happened.

    Where a file has `declared` a schema or the like, a SchemaError is the file's fault, and becomes a FormatError.
    """

    __slots__ = ("_declared", "_name", "_place")

    def __init__(self, place: str, name: str | None = None, *, declared: bool = False) -> None:
        self._place, self._name, self._declared = place, name, declared

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, FormatError) or (self._declared and isinstance(error, SchemaError)):
            place = self._place if self._name is None else f"{self._place} {self._name!r:.200}"
            message = f"{place}: {_OPERATION.sub('', str(error))}"
            if isinstance(error, SchemaError):
                raise FormatError(message) from None
            error.args = (message,)


def declared_schema(shape: Sequence[Any], dtype: DType | str) -> Schema:
    """The schema that a file declares, validated."""
    if len(shape) > MAX_RANK:
        raise FormatError(f"a shape may have {MAX_RANK} axes, not {len(shape)}")
    for axis, length in enumerate(shape):
        if type(length) is not int:
            raise FormatError(f"axis {axis} of the shape is {length!r:.40}, not an integer")
    return _valid_schema(tuple(shape), dtype)


@lru_cache(1024, typed=True)
def _valid_schema(shape: tuple[int, ...], dtype: DType | str) -> Schema:
    if isinstance(dtype, str) and not _DTYPE_NAME.fullmatch(dtype):
        raise FormatError(f"{dtype!r:.60} is not a known dtype")
    with located("the schema", declared=True):
        schema = Schema(shape, dtype)
        schema.validate("decode")
        if schema.dtype.kind == "U" and not schema.dtype.itemsize:
            schema = Schema(shape, TEXT)
        if math.prod(filter(None, shape)) * schema.dtype.itemsize >= MAX_BYTES:
            raise FormatError(f"{schema} is too large for any array")
        return schema


def split_one(value: Any) -> tuple[Header, Array]:
    """The header and the values of a tensor, an expression or anything that `taut.tensor` takes. Nothing is copied."""
    if isinstance(value, Readable):
        value = value.eval()
        array, notes = value._host(), (value.name, value.metadata, value.quantization)
    elif (array := value if type(value) is np.ndarray else shared_array(value, "save")) is not None:
        notes = None, {}, None
    else:
        # A model's tensor converts to an array as its bare codes.
        return split_one(value.to_tensor() if hasattr(value, "quantization_params") else tensor(value))
    if not array.dtype.isnative:
        array = array.astype(as_dtype(array.dtype))
    return Header(_valid_schema(array.shape, array.dtype), *notes), array


def in_one_piece(arrays: Mapping[str, Array]) -> ValuesOf:
    return lambda name: [arrays[name]]


def split(value: Any, split_one: Callable[[Any], tuple[Header, Any]] = split_one) -> tuple[Contents, dict[str, Any]]:
    """`split_one` for a value that may also be a mapping of names to values."""
    if not isinstance(value, Mapping):
        header, array = split_one(value)
        contents = Contents.of_one(header)
        return contents, dict.fromkeys(contents.headers, array)
    headers, arrays = {}, {}
    for name, item in value.items():
        if not isinstance(name, str):
            raise FormatError(f"a tensor's name must be a string, not {name!r:.80}")
        header, arrays[name] = split_one(item)
        headers[name] = Header(header.schema, name, header.metadata, header.quantization)
    return Contents(headers, False, value.metadata if isinstance(value, Tensors) else {}), arrays
