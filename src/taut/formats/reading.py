"""Reading tensors, whole or in chunks, from file objects and from plain and async iterators of bytes."""

import copy
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.errors import FormatError
from taut.formats.decoding import Chunk, Event, decode
from taut.formats.expectation import DEFAULT_MAX_BYTES, Expectation, Expected
from taut.formats.records import Contents, Header, located
from taut.schema import Schema


class _Feed:
    """Runs a decoder on pieces of any size."""

    def __init__(self, expectation: Expectation) -> None:
        self._decoder, self._where = decode(expectation), located(f"error in {expectation.operation}")
        self.wanted: int | None = self._step(None)  # how many bytes to read next, or None once it has finished

    def _step(self, answer: memoryview | None) -> Any:
        with self._where:
            try:
                return self._decoder.send(answer)
            except StopIteration:
                return None

    def events(self, piece: Any) -> Iterator[Event]:
        """What is found with one more piece, which is empty at the stream's end."""
        left = memoryview(piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece).cast("B")
        ended = not left
        while self.wanted is not None and (left or ended):
            step, left = self._step(left[: self.wanted]), left[self.wanted :]
            while step is not None and not isinstance(step, int):
                yield step
                step = self._step(None)
            self.wanted = step


def _events(stream: Any, expectation: Expectation) -> Iterator[Event]:
    _refuse_text(stream, expectation)
    feed = _Feed(expectation)
    # Unlike `read`, `read1` gives what has arrived without waiting for more.
    read = getattr(stream, "read1", None) or getattr(stream, "read", None)
    pieces = iter(()) if read else filter(len, stream)
    while feed.wanted is not None:
        yield from feed.events(read(feed.wanted) if read else next(pieces, b""))


async def _async_events(stream: Any, expectation: Expectation) -> AsyncIterator[Event]:
    _refuse_text(stream, expectation)
    feed = _Feed(expectation)
    read = getattr(stream, "read", None)
    pieces = None if read else (piece async for piece in stream if len(piece))
    while feed.wanted is not None:
        for event in feed.events(await (stream.read(feed.wanted) if pieces is None else anext(pieces, b""))):
            yield event


def _refuse_text(stream: Any, expectation: Expectation) -> None:
    if isinstance(stream, (str, bytes, bytearray)) or hasattr(stream, "__fspath__"):
        hint = "use taut.load for a path, taut.from_json for text, or io.BytesIO for bytes"
        raise TypeError(f"error in {expectation.operation}: a {type(stream).__name__} is not a stream: {hint}")


class _Collector:
    """Puts events together into whole tensors."""

    def __init__(self, operation: str, schema: Expected, max_bytes: int | None) -> None:
        self.expectation = Expectation(operation, schema, DEFAULT_MAX_BYTES if max_bytes is None else max_bytes)
        self._found: Any = None
        self._arrays: dict[str, Array] = {}

    def add(self, event: Event) -> None:
        if isinstance(event, Chunk):
            self._flat(event.name)[event.start : event.start + len(event.values)] = event.values
            return
        if isinstance(event, Contents) and self._arrays:  # a lone tensor, whose name may have followed its values
            self._arrays = dict(zip(event.headers, self._arrays.values(), strict=True))
        self._found = event

    def _flat(self, name: str) -> Array:
        if name not in self._arrays:
            header = self._found.headers[name]
            self._arrays[name] = np.empty(header.volume, header.dtype)
        return self._arrays[name]

    def result(self) -> Any:
        if isinstance(self._found, Schema):
            return self._found
        arrays = {name: self._flat(name).reshape(header.shape) for name, header in self._found.headers.items()}
        return self.expectation.assemble(self._found, arrays)


def read(stream: Any, *, schema: Expected = None, max_bytes: int | None = None) -> Any:
    """The Tensor, the mapping of Tensors or the Schema in a file object or an iterator of bytes.

    What does not match `schema`, or would take more than `max_bytes` (1 GiB unless given), is refused before any value
    is read. JSON reaches to the end of the stream, and safetensors stops after its last value.
    """
    collector = _Collector("read", schema, max_bytes)
    for event in _events(stream, collector.expectation):
        collector.add(event)
    return collector.result()


async def aread(stream: Any, *, schema: Expected = None, max_bytes: int | None = None) -> Any:
    """`read` on an async iterator of bytes, or on an object with an async `read`, such as an asyncio.StreamReader."""
    collector = _Collector("aread", schema, max_bytes)
    async for event in _async_events(stream, collector.expectation):
        collector.add(event)
    return collector.result()


class _Opened:
    """A stream whose headers have been read, and none of its values."""

    def __init__(self, first: Event, expectation: Expectation) -> None:
        if not isinstance(first, Contents):
            raise FormatError(f"error in {expectation.operation}: the stream holds only a schema, {first}")
        self._contents, self._expectation = first, expectation

    @property
    def headers(self) -> dict[str, Header]:
        """Each tensor's schema, name, metadata and quantization. In JSON, metadata arrives after the last chunk."""
        return copy.deepcopy(self._contents.headers)  # the decoders remember them

    @property
    def schema(self) -> Schema:
        if len(self.headers) != 1:
            raise FormatError(f"the stream holds {len(self.headers)} tensors: their schemas are in .headers")
        return next(iter(self.headers.values())).schema

    def _is_chunk(self, event: Event) -> bool:
        if isinstance(event, Contents):
            self._contents = event
        elif isinstance(event, Chunk):
            self._expectation.check_values(self._contents, event.name, event.values, event.start)
        return isinstance(event, Chunk)


class ChunkReader(_Opened):
    def __init__(self, events: Iterator[Event], expectation: Expectation) -> None:
        super().__init__(next(events), expectation)
        self._events: Iterator[Any] = events

    def __iter__(self) -> Iterator[Chunk]:
        return filter(self._is_chunk, self._events)


class AsyncChunkReader(_Opened):
    def __init__(self, first: Event, events: AsyncIterator[Any], expectation: Expectation) -> None:
        super().__init__(first, expectation)
        self._events = events

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return (event async for event in self._events if self._is_chunk(event))


def read_chunks(stream: Any, *, schema: Expected = None, max_bytes: int | None = None) -> ChunkReader:
    """Read a stream's schema now, and its values a Chunk at a time as the result is iterated. There is no size limit
    unless `max_bytes` is given, since memory does not grow with the tensor."""
    expectation = Expectation("read_chunks", schema, max_bytes)
    return ChunkReader(_events(stream, expectation), expectation)


async def aread_chunks(stream: Any, *, schema: Expected = None, max_bytes: int | None = None) -> AsyncChunkReader:
    """`read_chunks` on an async stream."""
    expectation = Expectation("aread_chunks", schema, max_bytes)
    events = _async_events(stream, expectation)
    return AsyncChunkReader(await anext(events), events, expectation)
