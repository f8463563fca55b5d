"""Decoders for streams. They do no input of their own, so that plain and async code share them.

A decoder is a generator. When it yields a number, it is sent up to that many bytes, or none at the stream's end. It
also yields what it finds: Contents before any values, Chunks, and Contents again if metadata follows the values.
"""

import re
from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from taut.dtypes import FLOAT32, Array
from taut.errors import FormatError
from taut.formats import safetensors
from taut.formats.expectation import Expectation
from taut.formats.json import documents, oip, own, tinychain
from taut.formats.json.numbers import PIECE_BYTES, ListReader, part_dtype
from taut.formats.json.text import VALUES_START, MalformedError, parse
from taut.formats.json.values import wrong_count
from taut.formats.layout import unpack_nibbles
from taut.formats.records import Contents, Header
from taut.formats.source import BLOCK_VALUES, blocks_of
from taut.schema import Schema

MAX_BUFFERED = 1 << 28  # JSON that has to be read whole

_HEAD_PIECE = 1 << 12
_SMALL_DOCUMENT = 1 << 16
_MOST_FALSE_STARTS = 8
_LONGEST_START = 256
_NOT_SPACE = re.compile(rb"\S")
_BINARY_PIECE = 1 << 20


class Chunk(NamedTuple):
    """Some of one tensor's values, flat and in C order. `start` is the index of the first."""

    name: str
    start: int
    values: Array


T = TypeVar("T")
Event: TypeAlias = Schema | Contents | Chunk
Decoder: TypeAlias = Generator[int | Event, Any, T]


def decode(expectation: Expectation) -> Decoder[None]:
    start = yield from _take(safetensors.LENGTH_BYTES)
    if not start:
        raise FormatError("the stream is empty")
    if start.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        raise FormatError("streams are JSON or safetensors: read NumPy's formats with taut.load")
    # A header's length ends in zero bytes, which JSON cannot have.
    yield from (_safetensors if start.endswith(bytes(4)) else _json)(start, expectation)


def _take(count: int) -> Decoder[bytearray]:
    """So many bytes, or fewer at the stream's end."""
    data = bytearray()
    while len(data) < count and (piece := (yield min(count - len(data), _BINARY_PIECE))):
        data += piece
    return data


def _safetensors(start: bytearray, expectation: Expectation) -> Decoder[None]:
    length = safetensors.header_length(bytes(start))
    contents, entries, size = safetensors.parse_header(bytes((yield from _take(length))), length)
    expectation.check(contents)
    yield contents
    position = safetensors.LENGTH_BYTES + length
    for name, entry in entries.items():
        yield from _skip(entry.offset - position, size)
        position = entry.offset
        for first in range(0, entry.header.volume, BLOCK_VALUES):
            needed = entry.bytes_for(min(BLOCK_VALUES, entry.header.volume - first))
            data = np.frombuffer((yield from _take(needed)), np.uint8)
            position += len(data)
            if len(data) < needed:
                raise FormatError(f"the stream ends after {position} of its {size} bytes, in {entry.header.label}")
            raw = unpack_nibbles(data, entry.stored) if entry.in_nibbles else data.view(entry.stored)
            yield Chunk(name, first, entry.decode(raw))
    yield from _skip(size - position, size)


def _skip(count: int, size: int) -> Decoder[None]:
    """Pass over the bytes of tensors that cannot be read."""
    while count:
        if not (piece := (yield min(count, _BINARY_PIECE))):
            raise FormatError(f"the stream ends before its {size} bytes")
        count -= len(piece)


class _Head(NamedTuple):
    """A document up to the bracket that opens its tensor's values."""

    text: bytes
    document: dict[str, Any]

    def header(self, expectation: Expectation) -> Header:
        return documents.find_tensor(self.document, expectation, oip.Attachment()).header


def _json(text: bytearray, expectation: Expectation) -> Decoder[None]:
    head = yield from _find_head(text, expectation)
    if head is None:
        return (yield from _whole(text, expectation))
    if "values" in head.document and "dtype" not in head.document:
        # It is float32 unless a dtype follows the values. A small document is read whole, where that is no matter.
        expected = expectation.dtype(None)
        likely = FLOAT32 if expected is None or not expected.itemsize else expected
        expectation.check(Contents.of_one(own.find(head.document, likely).header))
        while len(text) - len(head.text) < _SMALL_DOCUMENT:
            if not (yield from _more(text, expectation)):
                return (yield from _parsed(text, expectation))
    header = head.header(expectation)
    expectation.check(contents := Contents.of_one(header))
    yield contents
    while not (first := _NOT_SPACE.search(text, len(head.text))) and (yield from _more(text, expectation)):
        pass
    if first is None or first[0] == b"[" or header.dtype.kind in "OSTU":
        return (yield from _whole(text, expectation))
    tail = bytearray((yield from _values(contents, bytes(text[len(head.text) :]), len(head.text))))
    while (yield from _more(tail, expectation)):
        pass
    yield _closing_contents(head.text, bytes(tail), header)


def _find_head(text: bytearray, expectation: Expectation) -> Decoder[_Head | None]:
    """Read until the values of a lone tensor begin. The result is None if its schema does not come before them."""
    searched = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS:
        if found := VALUES_START.search(text, searched):
            searched, false_starts = found.end(), false_starts + 1
            if head := _as_head(bytes(text[:searched]), found[0]):
                return head
        else:
            searched = max(searched, len(text) - _LONGEST_START)
            if not (yield from _more(text, expectation, max(_HEAD_PIECE, min(len(text), _BINARY_PIECE)))):
                break
    return None


def _as_head(text: bytes, start: bytes) -> _Head | None:
    """The text is a head if closing it gives a document with a schema. Within metadata, it stays unclosed."""
    if start.startswith(b'"values"'):
        closing, needed = b"]}", {"shape"}
    elif start.startswith(b'"data"'):
        closing, needed = b"]}", {"shape", "datatype"}
    else:
        closing, needed = b"]]}", {tinychain.DENSE}
    try:
        document = parse(text + closing, cut=False)
    except FormatError:
        return None
    return _Head(text, document) if type(document) is dict and needed <= document.keys() else None


def _more(text: bytearray, expectation: Expectation, count: int = PIECE_BYTES) -> Decoder[bool]:
    """Add to text that is being kept, and say whether there was any more."""
    # Even indented, a value of one byte takes well under this much text.
    limit = MAX_BUFFERED if expectation.max_bytes is None else min(MAX_BUFFERED, 64 * expectation.max_bytes + (1 << 22))
    text += (piece := (yield count))
    if len(text) > limit:
        raise FormatError(f"past {limit} bytes, JSON in a stream must be one schema and then a flat list of numbers")
    return bool(piece)


def _whole(text: bytearray, expectation: Expectation) -> Decoder[None]:
    while (yield from _more(text, expectation)):
        pass
    yield from _parsed(text, expectation)


def _parsed(text: bytearray, expectation: Expectation) -> Decoder[None]:
    decoded = documents.read_document(parse(bytes(text)), expectation)
    if isinstance(decoded, Schema):
        yield decoded
        return
    yield decoded[0]
    for name, array in decoded[1].items():
        for number, block in enumerate(blocks_of(array)):
            yield Chunk(name, number * BLOCK_VALUES, block)


def _values(contents: Contents, piece: bytes, offset: int) -> Decoder[bytes]:
    """Yield the chunks of a flat list, and return the text from its closing bracket on."""
    [(name, header)] = contents.headers.items()
    parts = 2 if header.dtype.kind == "c" else 1
    reader, done = ListReader(part_dtype(header.dtype), offset), 0
    held = np.empty(0, part_dtype(header.dtype))  # a real part whose imaginary part is still to come
    while True:
        inside, bracket, rest = piece.partition(b"]")
        numbers = reader.feed(inside, last=bool(bracket))
        if reader.count > header.volume * parts or (bracket and reader.count < header.volume * parts):
            raise wrong_count(header, reader.count if bracket else "more")
        numbers = np.concatenate([held, numbers]) if len(held) else numbers
        count = len(numbers) // parts
        held = numbers[count * parts :].copy()
        if count:
            yield Chunk(name, done, numbers[: count * parts].view(header.dtype))
        done += count
        if bracket:
            return bracket + rest
        if not (piece := bytes((yield PIECE_BYTES))):
            raise FormatError(f"the stream ends after {done} of the {header.volume} values of {header.schema}")


def _closing_contents(head: bytes, tail: bytes, header: Header) -> Contents:
    try:
        final = documents.header_around(head, tail)
    except MalformedError as error:
        raise FormatError(f"invalid JSON after the values: {error.problem}") from None
    if final.dtype != header.dtype:
        raise FormatError('in a stream, "dtype" must come before "values": taut.load and from_json take any order')
    return Contents.of_one(final)
