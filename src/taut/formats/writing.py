"""Writing tensors to file objects and async streams, in JSON or safetensors, a piece at a time."""

import inspect
import io
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from taut.errors import FormatError, SchemaError
from taut.formats import safetensors
from taut.formats.encoder import Encoder, Piece
from taut.formats.json import own
from taut.formats.json.documents import Dialect, encoder_for, print_document, print_schema
from taut.formats.layout import Entry
from taut.formats.records import Contents, Header, in_one_piece, located, split, split_one
from taut.formats.source import BLOCK_VALUES
from taut.schema import Schema

Format: TypeAlias = Literal["json", "safetensors"]


class _Writer:
    """The pieces for a value, or for a schema whose values come in chunks."""

    def __init__(self, operation: str, format: str, dialect: str) -> None:
        if format not in ("json", "safetensors"):
            raise FormatError(f"error in {operation}: a stream is 'json' or 'safetensors', not {format!r}")
        self._operation, self._binary, self._dialect = operation, format == "safetensors", dialect
        self._where = located(f"error in {operation}")
        with self._where:
            # With its dtype stated, a reader need not look past the values to be sure of it.
            self._json = partial(own.encoder, state_dtype=True) if dialect == "taut" else encoder_for(dialect)

    def whole(self, value: Any) -> Iterator[Piece]:
        with self._where:
            if isinstance(value, Schema):
                if self._binary:
                    raise FormatError("safetensors cannot hold a schema alone: give chunks=, or use JSON")
                yield print_schema(value, self._dialect)
                return
            contents, arrays = split(value)
            if not self._binary:
                yield from print_document(contents, in_one_piece(arrays), self._json, self._dialect)
                return
            prefix, layout = safetensors.plan(contents)
            yield prefix
            for name, entry in layout.entries.items():
                yield from _binary_encoder(b"", entry).feed(arrays[name])

    def start(self, value: Any) -> Piece:
        if not isinstance(value, (Schema, Header)):
            raise TypeError(f"error in {self._operation}: chunks= goes with a Schema, not a {type(value).__name__}")
        self._header = Header(value) if isinstance(value, Schema) else value
        self._header.schema.concrete_shape(self._operation)
        with self._where:
            if self._binary:
                prefix, layout = safetensors.plan(Contents.of_one(self._header))
                self._encoder = _binary_encoder(prefix, *layout.entries.values())
            else:
                self._encoder = self._json(self._header)
        return self._encoder.head

    def feed(self, chunk: Any) -> Iterator[Piece]:
        schema, start = self._header.schema, self._encoder.count
        header, values = split_one(chunk)
        if header.quantization is not None and header.quantization != self._header.quantization:
            raise SchemaError(f"error in {self._operation}: a chunk is quantized, but {schema} is not so")
        label = f"{self._operation}, counting from value {start}"
        Schema(np.shape(values), schema.dtype, schema.finite, schema.bounds).check(values, label)
        if start + values.size > schema.volume:
            raise self._wrong_count("more")
        with self._where:
            yield from self._encoder.feed(values)

    def finish(self) -> Piece:
        if self._encoder.count != self._header.volume:
            raise self._wrong_count(self._encoder.count)
        return self._encoder.tail

    def _wrong_count(self, count: int | str) -> SchemaError:
        schema = self._header.schema
        problem = f"{schema} needs {schema.volume} values, but the chunks hold {count}"
        return SchemaError(f"error in {self._operation}: {problem}", schema.volume, count)

    def pieces(self, value: Any, chunks: Iterable[Any] | None) -> Iterator[Piece]:
        if chunks is None:
            yield from self.whole(value)
            return
        yield self.start(value)
        for chunk in chunks:
            yield from self.feed(chunk)
        yield self.finish()

    async def async_pieces(self, value: Any, chunks: Iterable[Any] | AsyncIterable[Any] | None) -> AsyncIterator[bytes]:
        # Each piece is copied: a transport may keep it after the caller has refilled the chunk that it came from.
        if not isinstance(chunks, AsyncIterable):
            for piece in filter(len, self.pieces(value, chunks)):
                yield bytes(piece)
            return
        yield bytes(self.start(value))
        async for chunk in chunks:
            for piece in self.feed(chunk):
                yield bytes(piece)
        if tail := self.finish():
            yield bytes(tail)


def _binary_encoder(head: bytes, entry: Entry) -> Encoder:
    return Encoder(head, lambda values, _: entry.encode(values), b"", b"", BLOCK_VALUES)


def encode(
    value: Any, chunks: Iterable[Any] | None = None, *, format: Format = "json", dialect: Dialect = "taut"
) -> Iterator[bytes]:
    """What `write` would write, as an iterator."""
    return map(bytes, filter(len, _Writer("encode", format, dialect).pieces(value, chunks)))


def aencode(
    value: Any,
    chunks: Iterable[Any] | AsyncIterable[Any] | None = None,
    *,
    format: Format = "json",
    dialect: Dialect = "taut",
) -> AsyncIterator[bytes]:
    """What `awrite` would write, as an async iterator: the body of an HTTP request or response."""
    return _Writer("aencode", format, dialect).async_pieces(value, chunks)


def write(
    stream: Any, value: Any, chunks: Iterable[Any] | None = None, *, format: Format = "json", dialect: Dialect = "taut"
) -> None:
    """Write a tensor, an array, an expression, a mapping of them or a Schema to a file object.

    With `chunks`, `value` is a Schema and the chunks are arrays of its dtype that hold its values in C order.
    """
    is_text = isinstance(stream, io.TextIOBase)
    if is_text and format == "safetensors":
        raise TypeError("error in write: safetensors needs a binary stream")
    for piece in _Writer("write", format, dialect).pieces(value, chunks):
        if is_text:
            stream.write(str(piece, "utf-8"))
        elif isinstance(stream, io.RawIOBase):
            _write_all(stream, memoryview(piece))
        else:
            stream.write(piece if isinstance(stream, io.BufferedIOBase) else bytes(piece))


def _write_all(stream: io.RawIOBase, piece: memoryview) -> None:
    while piece:
        if (count := stream.write(piece)) is None:
            raise BlockingIOError("error in write: the stream does not block: use taut.awrite")
        piece = piece[count:]


async def awrite(
    stream: Any,
    value: Any,
    chunks: Iterable[Any] | AsyncIterable[Any] | None = None,
    *,
    format: Format = "json",
    dialect: Dialect = "taut",
) -> None:
    """`write` to an asyncio.StreamWriter, or to an object with an async `write`. The chunks may be async too."""
    async for piece in _Writer("awrite", format, dialect).async_pieces(value, chunks):
        if inspect.isawaitable(result := stream.write(piece)):
            await result
        elif hasattr(stream, "drain"):
            await stream.drain()
