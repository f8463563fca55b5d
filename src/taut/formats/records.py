"""What the formats have in common: headers, a file's contents, and messages that say where a fault is."""

import copy
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from taut.dtypes import Array, DType, as_dtype
from taut.errors import FormatError, SchemaError
from taut.foreign import shared_array
from taut.formats.cf import PACKING_KEYS, Packing
from taut.quantization import QuantizationParams
from taut.schema import MAX_BYTES, MAX_RANK, Schema
from taut.tensors import Tensor, adopt, tensor
from taut.tensors.readable import Readable

# A writer asks for each tensor's values when it reaches them. They come in pieces of any shape, in C order.
ValuesOf: TypeAlias = Callable[[str], Iterable[Array]]

T = TypeVar("T")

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
    packing: Packing | None = None  # which its metadata declares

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

    def unpacked(self) -> "Header":
        """The header of the real values, where the stored ones are packed."""
        if self.packing is None:
            return self
        metadata = {key: value for key, value in self.metadata.items() if key not in PACKING_KEYS}
        return Header(_valid_schema(self.shape, self.packing.dtype), self.name, metadata)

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
    unreadable: Mapping[str, str] = {}  # the file's other members, each with the reason
    groups: Mapping[str, Mapping[str, Any]] = {}  # the attributes of the groups within it, by path

    def unpacked(self) -> "Contents":
        if all(header.packing is None for header in self.headers.values()):
            return self
        return self._replace(headers={name: header.unpacked() for name, header in self.headers.items()})

    def require_readable(self, names: Iterable[str] | None = None, remedy: str = "") -> None:
        """Raise if any of these members, or without names any member, cannot be read."""
        for name in self.unreadable if names is None else names:
            if name in self.unreadable:
                raise FormatError(describe_unreadable(name, self.unreadable[name]) + remedy)

    def warn_of_unreadable(self, place: str) -> None:
        if self.unreadable:
            first = describe_unreadable(*next(iter(self.unreadable.items())))
            message = f"{place}: {len(self.unreadable)} of its members are left out, and listed in .unreadable: {first}"
            warnings.warn(message, stacklevel=3)

    @staticmethod
    def of_one(header: Header) -> "Contents":
        return Contents({UNNAMED if header.name is None else header.name: header}, True)


def describe_unreadable(name: str, reason: str) -> str:
    return f"{name!r:.200} cannot be read: {reason}"


class _UnreadableError(FormatError, KeyError):
    __str__ = FormatError.__str__


class Named(dict[str, T]):
    """A file's tensors by name, in its order, with the `metadata` of the file as a whole.

    `unreadable` gives the reason for each member that is left out.
    """

    is_structure = True  # so that a fused function finds the tensors in it
    metadata: Mapping[str, Any] = {}
    unreadable: Mapping[str, str] = {}
    groups: Mapping[str, Mapping[str, Any]] = {}

    def describe_file(self, contents: Contents) -> None:
        self.metadata = copy.deepcopy(contents.metadata) if contents.metadata else {}
        self.unreadable, self.groups = dict(contents.unreadable), contents.groups

    def __missing__(self, name: str) -> T:
        if name in self.unreadable:
            raise _UnreadableError(describe_unreadable(name, self.unreadable[name]))
        raise KeyError(name)


class Tensors(Named[Tensor]):
    """What `load` gives for a file of several tensors."""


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
        headers[name] = header._replace(name=name)
    if not isinstance(value, Named):
        return Contents(headers), arrays
    if lost := [name for name in value.unreadable if name not in value]:
        raise FormatError(f"{lost[0]!r:.200} could not be read, and would be lost: to do without it, clear .unreadable")
    return Contents(headers, False, value.metadata, {}, value.groups), arrays
