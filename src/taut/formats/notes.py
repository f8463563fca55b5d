"""What taut knows of a tensor beside its shape, dtype and values, as JSON for the formats that have room for it."""

from collections.abc import Mapping
from typing import Any

from taut.dtypes import is_integer, name_of
from taut.errors import FormatError
from taut.formats.json.text import member, plain, show
from taut.formats.layout import stored_dtype
from taut.formats.records import UNNAMED, Contents, Header, declared_schema, located
from taut.quantization import QuantizationParams
from taut.schema import Schema

MAX_NOTES = 100_000_000  # the limit that safetensors sets on its header


def stored_notes(header: Header) -> dict[str, Any]:
    """The notes for a format that stores the values as `stored_dtype`."""
    notes: dict[str, Any] = {} if stored_dtype(header.dtype) is header.dtype else {"packed": name_of(header.dtype)}
    if header.quantization is not None:
        notes["quantization"] = header.quantization.to_value()
    if header.metadata:
        notes["metadata"] = dict(header.metadata)
    return notes


def annotated(schema: Schema, name: str | None, notes: Any, metadata: Mapping[str, Any] = {}) -> Header:
    """The header that a stored schema and its notes stand for."""
    if type(notes) is not dict:
        raise FormatError(f"the notes must be an object, not {show(notes)}")
    if "packed" in notes:
        stored, schema = schema, declared_schema(schema.shape, member(notes, "packed", str))
        if stored_dtype(schema.dtype) != stored.dtype:
            raise FormatError(f"a note says that it is {schema}, but it is stored as {stored}")
    if notes.get("metadata") is not None:
        metadata = {**metadata, **member(notes, "metadata", dict)}
    quantization = None if notes.get("quantization") is None else _quantization(schema, notes)
    return Header(schema, name, plain(dict(metadata)) if metadata else {}, quantization)


def _quantization(schema: Schema, notes: dict[str, Any]) -> QuantizationParams:
    with located("the quantization", declared=True):
        if not is_integer(schema.dtype):
            raise FormatError(f"codes are integers, but the tensor is {schema}")
        params = QuantizationParams.from_value(plain(member(notes, "quantization", dict)))
        params.grid_shape(schema.shape)
        return params


def notes_of(contents: Contents) -> dict[str, Any]:
    """The notes for a whole file, which are empty if there is nothing to say."""
    tensors = {name: notes for name, header in contents.headers.items() if (notes := stored_notes(header))}
    if contents.lone and UNNAMED in contents.headers and contents.headers[UNNAMED].name is not None:
        tensors.setdefault(UNNAMED, {})["named"] = True
    return {key: value for key, value in (("tensors", tensors), ("metadata", dict(contents.metadata))) if value}


def annotate(schemas: Mapping[str, Schema], notes: Any, *, lone: bool) -> Contents:
    """The inverse of `notes_of`."""
    tensors: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    if notes is not None:
        with located("taut's notes"):
            if type(notes) is not dict:
                raise FormatError(f"they must be an object, not {show(notes)}")
            tensors, metadata = (member(notes, key, dict) if key in notes else {} for key in ("tensors", "metadata"))
    headers = {name: Header(schema, name) for name, schema in schemas.items()}
    for name in tensors.keys() & schemas.keys():
        with located("tensor", name):
            headers[name] = annotated(schemas[name], name, tensors[name])
    lone = lone and len(headers) == 1
    if lone and UNNAMED in headers and not tensors.get(UNNAMED, {}).get("named"):
        headers[UNNAMED] = headers[UNNAMED]._replace(name=None)
    return Contents(headers, lone, plain(metadata))
