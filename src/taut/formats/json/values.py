"""A document's list of values, flat or nested, as an array."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import BOOL, FLOAT64, INT64, Array, DType
from taut.errors import FormatError
from taut.formats.json.numbers import (
    PIECE_BYTES,
    SPELLINGS,
    ListReader,
    convert,
    flatten,
    is_exact_integer,
    parse_numbers,
    part_dtype,
)
from taut.formats.json.text import Span
from taut.formats.records import TEXT, Header, declared_schema
from taut.graph.sizes import describe_shape
from taut.schema import MAX_RANK, Schema

_OPENING = re.compile(rb"(?:\s*\[){1,%d}" % MAX_RANK)


class Found(NamedTuple):
    """A tensor in a document. Its header can be refused before `decode` reads any value."""

    header: Header
    decode: Callable[[], Array]
    listed: Any = None  # a dense tensor's list


def listed_schema(dims: list[Any], dtype: DType | str) -> Schema:
    """Writers with one type for all numbers spell a length of 2 as 2.0."""
    return declared_schema([int(dim) if is_exact_integer(dim) else dim for dim in dims], dtype)


def dense(header: Header, values: Any) -> Found:
    """A tensor whose values are one flat list, or lists nested in its shape."""
    return Found(header, lambda: _in_shape(header, values), values)


def _in_shape(header: Header, values: Any) -> Array:
    pair = (2,) if header.dtype.kind == "c" else ()
    array = read_array(values, part_dtype(header.dtype))
    needed = header.volume * (2 if pair else 1)
    if array.size != needed:
        raise wrong_count(header, array.size)
    if array.ndim > 1 and array.size and array.shape not in (header.shape + pair, (header.volume, *pair)):
        raise FormatError(f"the values are nested as {describe_shape(array.shape)}, but the tensor is {header.schema}")
    return (array.reshape(-1).view(header.dtype) if pair else array).reshape(header.shape)


def wrong_count(header: Header, count: int | str) -> FormatError:
    pairs = " pairs of" if header.dtype.kind == "c" else ""
    return FormatError(f"{header.schema} needs {header.volume}{pairs} values, but there are {count}")


def read_array(values: Any, dtype: DType | None) -> Array:
    """An array in the shape of the lists. Without a dtype, it is bool, int64, uint64 or float64, as in NumPy."""
    if type(values) is Span:
        array = _read_untyped(values) if dtype is None else _read_span(values, dtype)
        if array is not None:
            return array
        values = values.parsed()
    shape, items = flatten(values)
    return convert(items, _items_dtype(items) if dtype is None else dtype).reshape(shape)


def _read_span(span: Span, dtype: DType) -> Array | None:
    if dtype.kind in "OSTU":
        return None
    if not span.flat:
        return _read_nested(span, dtype)
    if span.stop - span.start <= PIECE_BYTES:
        return parse_numbers(span.text[span.start : span.stop], dtype)
    reader, stop = ListReader(dtype, span.start + 1), span.stop - 1
    starts = range(span.start + 1, stop, PIECE_BYTES)
    return np.concatenate(
        [reader.feed(span.text[at : min(at + PIECE_BYTES, stop)], last=at == starts[-1]) for at in starts]
    )


def _read_nested(span: Span, dtype: DType) -> Array | None:
    """Some outermost rows at a time, so that the parser stays in the cache. A wrong cut leaves invalid JSON."""
    text, start, stop = span.text, span.start + 1, span.stop - 1
    opening = _OPENING.match(text, start)
    depth = opening[0].count(b"[") if opening else 1
    row_end = re.compile(rb"\](?:\s*\]){%d}\s*(?=,)" % (depth - 1))
    parts: list[Array] = []
    while start <= stop:
        end = found.end() if (found := row_end.search(text, start + PIECE_BYTES, stop)) else stop
        try:
            part = parse_numbers(b"".join([b"[", memoryview(text)[start:end], b"]"]), dtype, nested=True)
        except FormatError:  # which counts values from the start of this part
            return None
        if part is None or not len(part) or (parts and part.shape[1:] != parts[0].shape[1:]):
            return None
        parts.append(part)
        start = end + 1
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _read_untyped(span: Span) -> Array | None:
    """A list that is plainly float64 or int64. The dtypes of others are told from their parsed values."""
    if span.has(b'"'):
        return None
    if span.has(b"."):
        return _read_span(span, FLOAT64)
    if any(map(span.has, (b"e", b"E", b"N", b"I"))):
        return None
    try:
        array = _read_span(span, INT64)
    except FormatError:  # they may be uint64
        return None
    return None if array is None or not array.size else array


def _items_dtype(items: list[Any]) -> DType:
    kinds = set(map(type, items))
    if kinds == {bool}:
        return BOOL
    if kinds == {str} and not SPELLINGS.keys() >= set(items):
        return TEXT
    if kinds == {int}:
        return np.dtype(np.uint64) if min(items) >= 0 and 2**63 <= max(items) < 2**64 else INT64
    return FLOAT64
