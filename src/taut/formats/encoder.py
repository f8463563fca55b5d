"""One tensor's part of a text or a stream, made from values that come a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from taut.dtypes import Array

Piece: TypeAlias = bytes | memoryview

PIECE_VALUES = 1 << 13  # the text for this many stays in the cache


@dataclass(slots=True)
class Encoder:
    """The output is `head`, then what `feed` gives for each chunk in turn, then `tail`."""

    head: bytes
    encode: Callable[[Array, int], Piece]  # takes flat values and the index of the first
    tail: bytes
    separator: bytes = b","
    piece_values: int = PIECE_VALUES
    count: int = 0
    _started: bool = False

    def feed(self, values: Array) -> Iterator[Piece]:
        # Slices of `flat` copy only themselves, where ravel would copy all of a strided array.
        flat = values.reshape(-1) if values.flags.c_contiguous else values.flat
        for start in range(0, values.size, self.piece_values):
            if piece := self.encode(flat[start : start + self.piece_values], self.count + start):
                if self._started and self.separator:
                    yield self.separator
                self._started = True
                yield piece
        self.count += values.size

    def at_once(self, values: Array) -> bytes:
        return b"".join([self.head, self.encode(values.ravel(), 0), self.tail])

    def whole(self, chunks: Iterable[Array]) -> Iterator[Piece]:
        yield self.head
        for values in chunks:
            yield from self.feed(values)
        yield self.tail
