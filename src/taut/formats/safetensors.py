"""Safetensors: the header's length in eight bytes, a JSON header, and then each tensor's bytes.

Its own metadata is text under text keys, for the file as a whole. Whatever else taut keeps is JSON under one key there.
"""

import re
from functools import cache, lru_cache
from typing import Any

from taut.dtypes import DType, as_dtype, name_of
from taut.errors import FormatError
from taut.formats.json.text import dump, member, parse, show
from taut.formats.layout import Entry, Layout, stored_dtype
from taut.formats.notes import MAX_NOTES, annotate, notes_of
from taut.formats.positioned import Read
from taut.formats.records import Contents, Header, declared_schema, located
from taut.schema import Schema

LENGTH_BYTES = 8

_LONGEST_REMEMBERED = 4096
_METADATA, _NOTES = "__metadata__", "__taut__"
_DTYPE_CODE = re.compile(r"[A-Z]+\d+(_[A-Z\d]+)*")  # such as F6_E2M3, or one that the format has yet to get
_IN_NIBBLES = "float4_e2m1fn"
_DTYPE_NAMES = {
    "BOOL": "bool",
    **{f"{sign}{bits}": f"{name}{bits}" for sign, name in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
}
_CODES = {name: code for code, name in _DTYPE_NAMES.items()}


def header_length(start: bytes) -> int:
    """The length of the header, from the file's first eight bytes."""
    if len(start) < LENGTH_BYTES:
        raise FormatError(f"{len(start)} bytes are too few for safetensors")
    if start == b"version ":
        raise FormatError("this is a Git LFS pointer, not the tensors: run git lfs pull")
    if (length := int.from_bytes(start, "little")) > MAX_NOTES:
        raise FormatError(f"this is not safetensors: it starts with {start!r}, a header length past {MAX_NOTES} bytes")
    return length


def read_layout(read: Read) -> Layout:
    length = header_length(read(LENGTH_BYTES))
    return parse_header(read(length), length)


def parse_header(text: bytes, length: int) -> Layout:
    if len(text) < length:
        raise FormatError(f"it is cut short: the header has {len(text)} of its {length} bytes")
    return (_remembered_layout if length <= _LONGEST_REMEMBERED else _layout)(text)


@lru_cache(64)  # the files of a data set mostly have one header, and parsing it takes longer than a small read
def _remembered_layout(text: bytes) -> Layout:
    return _layout(text)


def _layout(text: bytes) -> Layout:
    with located("the header"):
        table = parse(text, cut=False)
        if type(table) is not dict:
            raise FormatError(f"it must be an object, not {show(table)}")
        metadata = table.pop(_METADATA, None) or {}
        if type(metadata) is not dict or any(type(value) is not str for value in metadata.values()):
            raise FormatError(f'"{_METADATA}" must be an object of strings')
    schemas, ranges, unreadable = {}, {}, {}
    for name, description in table.items():
        with located("tensor", name):
            ranges[name] = _offsets(description)
            if (code := member(description, "dtype", str)) in _DTYPE_NAMES:
                schemas[name] = _schema(member(description, "shape", list), code, ranges[name])
            else:
                unreadable[name] = f"the dtype {show(code)} is not one of {', '.join(_DTYPE_NAMES)}"
                if not _DTYPE_CODE.fullmatch(code):
                    raise FormatError(unreadable[name])
    contents = _contents(schemas, metadata)._replace(unreadable=unreadable)
    if not schemas:
        contents.require_readable()
    entries, end = {}, 0
    for name in sorted(ranges, key=ranges.__getitem__):
        if ranges[name][0] != end:
            raise FormatError(
                f"tensor {name!r} starts at offset {ranges[name][0]}, but the bytes before it end at {end}"
            )
        if name in schemas:
            entries[name] = _entry(contents.headers[name], LENGTH_BYTES + len(text) + end, schemas[name].dtype)
        end = ranges[name][1]
    if unreadable:
        contents = contents._replace(lone=False)
    return Layout(contents, entries, LENGTH_BYTES + len(text) + end)


def _entry(header: Header, offset: int, stored: DType) -> Entry:
    if (in_nibbles := name_of(stored) == _IN_NIBBLES) and header.volume % 2:
        raise FormatError(f"safetensors puts two {_IN_NIBBLES} values in a byte, so it cannot hold {header.schema}")
    return Entry(header, offset, stored, None, in_nibbles)


def _offsets(description: Any) -> list[int]:
    if type(description) is not dict:
        raise FormatError(f"it must be an object, not {show(description)}")
    offsets: list[int] = member(description, "data_offsets", list)
    if list(map(type, offsets)) != [int, int] or offsets[1] < offsets[0]:
        raise FormatError('"data_offsets" must be two integers, in order')
    return offsets


def _schema(shape: list[Any], code: str, offsets: list[int]) -> Schema:
    schema = declared_schema(shape, _dtype(code))
    if offsets[1] - offsets[0] != (size := _entry(Header(schema), 0, schema.dtype).byte_size):
        raise FormatError(f"{schema} takes {size} bytes, but its offsets are {offsets}")
    return schema


@cache
def _dtype(code: str) -> DType:
    return as_dtype(_DTYPE_NAMES[code])


def _contents(schemas: dict[str, Schema], metadata: dict[str, str]) -> Contents:
    with located("taut's metadata"):
        notes = parse(metadata.pop(_NOTES).encode(), cut=False) if _NOTES in metadata else None
    contents = annotate(schemas, notes, lone=type(notes) is dict and notes.get("lone") is True)
    return contents._replace(metadata={**metadata, **contents.metadata})


def plan(contents: Contents) -> tuple[bytes, Layout]:
    """The bytes that start a file with these contents, and where the values follow."""
    headers = contents.headers
    if _METADATA in headers:
        raise FormatError(f"safetensors keeps the name {_METADATA!r} for itself")
    # The widest dtypes come first, so that every tensor is aligned. The header keeps the caller's order.
    entries, end = {}, 0
    for name in sorted(headers, key=lambda name: -headers[name].dtype.itemsize):
        entries[name] = entry = _entry(headers[name], end, stored_dtype(headers[name].dtype))
        end += entry.byte_size
    metadata = _file_metadata(contents)
    text = dump(({_METADATA: metadata} if metadata else {}) | {name: _describe(entries[name]) for name in headers})
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_NOTES:
        raise FormatError(f"the header would take {len(text)} bytes, and safetensors allows {MAX_NOTES}")
    start = LENGTH_BYTES + len(text)
    entries = {name: entry._replace(offset=start + entry.offset) for name, entry in entries.items()}
    return len(text).to_bytes(LENGTH_BYTES, "little") + text, Layout(contents, entries, start + end)


def _describe(entry: Entry) -> dict[str, Any]:
    offsets = entry.offset, entry.offset + entry.byte_size
    return {"dtype": _code(entry.header, entry.stored), "shape": entry.header.shape, "data_offsets": offsets}


def _code(header: Header, dtype: DType) -> str:
    if (code := _CODES.get(name_of(dtype))) is None:
        raise FormatError(f"safetensors has no dtype for {header.label}, which is {header.schema}")
    return code


def _file_metadata(contents: Contents) -> dict[str, str]:
    texts = {key: value for key, value in contents.metadata.items() if type(value) is str and key != _NOTES}
    others = {key: value for key, value in contents.metadata.items() if key not in texts}
    notes = notes_of(contents._replace(metadata=others)) | ({"lone": True} if contents.lone else {})
    return texts | {_NOTES: dump(notes).decode()} if notes else texts
