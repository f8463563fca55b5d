"""Tensors of the Open Inference Protocol, which KServe and Triton speak, in JSON and in its binary extension.

Metadata that is a string, a number or a boolean becomes a parameter. Whatever else taut keeps is JSON in one more.
"""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import FLOAT32, Array, DType, name_of
from taut.errors import FormatError
from taut.formats.encoder import Encoder, Piece
from taut.formats.json.numbers import print_values
from taut.formats.json.text import Span, dump, member, parse, plain, show
from taut.formats.json.values import Found, dense, listed_schema
from taut.formats.layout import Entry, stored_dtype
from taut.formats.notes import annotated, stored_notes
from taut.formats.records import UNNAMED, Header, declared_schema, located
from taut.schema import Schema

_SIZE, _NOTES = "binary_data_size", "__taut__"
_HALVES = ("float16", "bfloat16")  # Triton takes these in binary only, so in JSON they go as FP32, which holds them
_LENGTH = struct.Struct("<I")
_DTYPE_NAMES = {
    "BOOL": "bool",
    **{f"{kind.upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "BYTES": "object",
}
_CODES = {name: code for code, name in _DTYPE_NAMES.items()}


def datatype(dtype: DType) -> str:
    if (code := "BYTES" if dtype.kind in "STU" else _CODES.get(name_of(stored_dtype(dtype)))) is None:
        raise FormatError(f"the Open Inference Protocol has no datatype for {name_of(dtype)}")
    return code


def schema_value(schema: Schema) -> dict[str, Any]:
    """As in a model's metadata, where an axis of any length is -1."""
    return {"shape": [-1 if type(axis) is str else axis for axis in schema.shape], "datatype": datatype(schema.dtype)}


def is_description(document: Any) -> bool:
    """Whether this says what a tensor must be, and has none of its values."""
    if type(document) is not dict or not {"shape", "datatype"} <= document.keys() or "data" in document:
        return False
    return "values" not in document and not document.get("parameters")


def read_schema(document: dict[str, Any], prefix: str = "") -> Schema:
    """The inverse of `schema_value`. Each axis of any length gets a name of its own, since they need not agree."""
    dims = member(document, "shape", list)
    fixed = listed_schema([1 if length == -1 else length for length in dims], _dtype_name(document))
    axes = [f"{prefix}dim{axis}" if dims[axis] == -1 else length for axis, length in enumerate(fixed.shape)]
    return Schema(axes, fixed.dtype)


def _dtype_name(document: dict[str, Any]) -> str:
    if (code := member(document, "datatype", str)) not in _DTYPE_NAMES:
        raise FormatError(f"the datatype {show(code)} is not one of {', '.join(_DTYPE_NAMES)}")
    return _DTYPE_NAMES[code]


def as_parameters(metadata: Mapping[str, Any], notes: Mapping[str, Any] = {}) -> dict[str, Any]:
    """The parameters of a tensor or a message."""
    parameters = {
        key: value
        for key, value in metadata.items()
        if isinstance(value, (str, int, float)) and key not in (_SIZE, _NOTES)
    }
    if rest := {key: value for key, value in metadata.items() if key not in parameters}:
        notes = {**notes, "metadata": rest}
    return parameters | {_NOTES: dump(notes).decode()} if notes else parameters


def read_parameters(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inverse of `as_parameters`: the metadata and the notes."""
    parameters = {} if document.get("parameters") is None else member(document, "parameters", dict)
    metadata = {key: value for key, value in parameters.items() if key not in (_SIZE, _NOTES)}
    notes: Any = {}
    if _NOTES in parameters:
        with located(f'the parameter "{_NOTES}"'):
            if type(notes := parse(member(parameters, _NOTES, str).encode(), cut=False)) is not dict:
                raise FormatError(f"it must be an object, not {show(notes)}")
            if notes.get("metadata") is not None:
                metadata |= member(notes, "metadata", dict)
    return plain(metadata), notes


def describe(header: Header, binary_size: int | None = None) -> dict[str, Any]:
    """A tensor's object, without its data."""
    schema, notes = header.schema, stored_notes(header._replace(metadata={}))
    if binary_size is None and name_of(header.dtype) in _HALVES:
        schema, notes["widened"] = Schema(header.shape, FLOAT32), name_of(header.dtype)
    parameters = as_parameters(header.metadata, notes)
    if binary_size is not None:
        parameters[_SIZE] = binary_size
    name = UNNAMED if header.name is None else header.name
    return {"name": name, **schema_value(schema), **({"parameters": parameters} if parameters else {})}


def encoder(header: Header) -> Encoder:
    printer = _print_text if header.dtype.kind in "OSTU" else print_values
    return Encoder(b'%b,"data":[' % dump(describe(header))[:-1], printer, b"]}")


def _print_text(values: Array, start: int) -> Piece:
    try:
        return print_values(np.array([_as_bytes(item).decode() for item in values.tolist()], object))
    except UnicodeDecodeError as error:
        raise FormatError(f"{error.object!r:.40} is not UTF-8, so it needs the binary extension") from None


def _as_bytes(item: Any) -> bytes:
    if not isinstance(item, (str, bytes)):
        raise FormatError(f"BYTES holds text and bytes, not {type(item).__name__} values such as {item!r:.40}")
    return item.encode() if isinstance(item, str) else item


def binary_data(header: Header, values: Array) -> Piece:
    if header.dtype.kind not in "OSTU":
        return Entry(header, 0, stored_dtype(header.dtype)).encode(values)
    return b"".join([_LENGTH.pack(len(item)) + item for item in map(_as_bytes, values.ravel().tolist())])


class Attachment:
    """The bytes after a message's JSON, which its tensors take in the order that it lists them."""

    def __init__(self, data: Piece = b"") -> None:
        self.left = memoryview(data)

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self.left):
            hint = "" if self.left else ": pass the whole body and its header's length to taut.formats.from_oip"
            raise FormatError(f'"{_SIZE}" is {size}, but {len(self.left)} bytes of binary data are left{hint}')
        taken, self.left = self.left[:size], self.left[size:]
        return taken


def find(document: dict[str, Any], attachment: Attachment) -> Found:
    stored = listed_schema(member(document, "shape", list), _dtype_name(document))
    metadata, notes = read_parameters(document)
    header = annotated(stored, member(document, "name", str) if "name" in document else None, notes, metadata)
    if _SIZE not in (parameters := document.get("parameters") or {}):
        if stored.dtype == FLOAT32 and notes.get("widened") in _HALVES:
            header = header._replace(schema=declared_schema(stored.shape, notes["widened"]))
        return dense(header, member(document, "data", list, Span))
    if document.get("data"):
        raise FormatError(f'it has both "data" and "{_SIZE}"')
    data, is_text = attachment.take(member(parameters, _SIZE, int)), stored.dtype.hasobject
    if not is_text and len(data) != stored.byte_size:
        raise FormatError(f'{stored} takes {stored.byte_size} bytes, but "{_SIZE}" is {len(data)}')
    read: Callable[[Entry, memoryview], Array] = _read_strings if is_text else _read_numbers
    return Found(header, partial(read, Entry(header, 0, stored.dtype), data))


def _read_numbers(entry: Entry, data: memoryview) -> Array:
    return entry.shaped(entry.decode(np.frombuffer(data, entry.stored).copy()))


def _read_strings(entry: Entry, data: memoryview) -> Array:
    items: list[bytes] = []
    end = 0
    while end + _LENGTH.size <= len(data) and len(items) < entry.header.volume:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        items.append(bytes(data[start:end]))
    if end != len(data) or len(items) != entry.header.volume:
        raise FormatError(f"its {len(data)} bytes of binary data are not {entry.header.volume} strings with lengths")
    return entry.shaped(np.array(items, object))
