"""The choices in a plan that depend on the processor."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Protocol

from taut.planner.nest import Nest


class Schedule(NamedTuple):
    lanes: int
    tile: tuple[int, int]  # lengths on the last outer axis and on the one before it
    nanoseconds: float
    streaming: bool = False
    keeps_rows: bool = False


class Machine(Protocol):
    def splits(self, length: int, outputs: int | None, along_memory: bool) -> bool:
        """Whether a reduction goes through partial results. `outputs` is None if it has no other axes."""

    def block(self, nest: Nest) -> int:
        """How many elements of a split reduction make one partial result."""

    def schedule(self, nest: Nest) -> Schedule: ...


_TILE_NANOSECONDS = 2000
_KEPT_ROW_ELEMENTS = 32768
_STREAMING_BYTES = 24 << 20


@dataclass(frozen=True)
class Cpu:
    vector_bytes: int

    def splits(self, length: int, outputs: int | None, along_memory: bool) -> bool:
        if outputs is None:
            return True  # at any length, so that a new one needs no new kernel
        return (length > 32768 and outputs < 8) if along_memory else length > 32

    def block(self, nest: Nest) -> int:
        if nest.vector >= nest.outer:
            return 8192
        narrowest = min((term.dtype.itemsize for term in nest.terms if term.op == "load"), default=4)
        partials = sum(term.dtype.itemsize for term in nest.terms if term.op == "reduce")
        # Enough rows that the partial results are small beside the input, and few enough to stay in the cache.
        return max(32 * partials // narrowest, min(256, 16384 // (nest.lengths[nest.vector] * narrowest)))

    def schedule(self, nest: Nest) -> Schedule:
        lanes = self._lanes(nest)
        elements, row = prod(nest.lengths), prod(nest.lengths[nest.outer :])
        traffic = nest.traffic()
        native = self.vector_bytes // nest.widest()
        computing = elements * nest.work() / min(lanes, native) / 6 + elements / nest.lengths[nest.vector] * 2
        nanoseconds = max(computing, traffic / 50)
        per_tile = max(1, int(_TILE_NANOSECONDS * elements / nanoseconds) // row)
        last = nest.lengths[nest.outer - 1]
        if nest.transposes():
            tile = max(lanes, 64), 64
        else:
            width = per_tile if nest.vector >= nest.outer else max(256, per_tile // 256 * 256)
            tile = width, max(1, per_tile // last)
        keeps_rows = row * (lanes if nest.vector < nest.outer else 1) <= _KEPT_ROW_ELEMENTS
        streaming = traffic > _STREAMING_BYTES and not nest.transposes()
        return Schedule(lanes, tile, nanoseconds, streaming, keeps_rows and nest.inner > 0)

    def _lanes(self, nest: Nest) -> int:
        """Several of the processor's vectors at once where the body is short, to hide latency and the loop's cost."""
        length, work = nest.lengths[nest.vector], nest.work()
        native = self.vector_bytes // nest.widest()
        lanes = min(64, native * (1 if work > 200 or nest.scatters() else 2 if work > 24 else 4))
        if sum(other > 1 for other in nest.lengths) <= 1 and nest.outer + nest.inner - (nest.blocks is not None) == 1:
            return lanes if length >= lanes else 1
        # The last vector overlaps the one before, so a wide one wastes work on a short row.
        while lanes > length or (lanes > native and -length % lanes > max(length // 8, -length % native)):
            lanes //= 2
        return lanes
