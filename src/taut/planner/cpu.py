"""The choices in a plan for a CPU: lanes, tiles, and where reductions are split."""

from dataclasses import dataclass, replace
from math import prod, trunc

from taut import graph
from taut.functions import fourier
from taut.graph import Node
from taut.graph.traced import greatest, is_traced
from taut.graph.walk import in_place_of
from taut.planner.jamming import jam, worth_jamming
from taut.planner.kernel import Streaming
from taut.planner.loops import arrange
from taut.planner.machine import Schedule
from taut.planner.nest import TRANSPOSE_BLOCK, Nest, term_cost
from taut.planner.plan import Launch
from taut.planner.tiling import tiles

UNSTAGED_WORK = 800  # the most that runs without stages, for all of a kernel's vectors together, or for each of two
_LONG_WORK, _LONG_CHAIN = 400, 80
_TILE_NANOSECONDS = 700
_KEPT_ROW_ELEMENTS = 32768
_STREAMING_BYTES = 24 << 20
_LONG_ROW_BYTES = 8192
_STREAMS = 14
_SHARED_TRANSFORM = 1 << 19
_WHOLE_ROW, _CACHED_ELEMENTS = 8, 1 << 16
_BARE_PRODUCT, _JAMMED_ROW = 12, 12  # its work, and the length from which jammed rows beat a transposed copy


def _streaming(nest: Nest) -> Streaming:
    """A line that gets both ordinary stores and ones that bypass the cache is very slow, and a row's ends are such."""
    allowed = Streaming.ALIGNING
    for term, place in nest.stores:
        size = nest.terms[term].dtype.itemsize
        row = nest.lengths[nest.vector] * place.steps[nest.vector] * size
        starts = [step * size for axis, step in enumerate(place.steps) if axis != nest.vector]
        if 0 < row < _LONG_ROW_BYTES:
            whole_lines = not any(distance % 128 for distance in (row, *starts))
            allowed = min(allowed, Streaming.IF_ALIGNED if whole_lines else Streaming.NEVER)
    return allowed


@dataclass(frozen=True)
class Cpu:
    vector_bytes: int
    scatters = True
    tiles = True
    sorts = True
    stages_formulas = True

    def delegate(self, roots: list[Node]) -> list[Node]:
        """A large transform of several axes becomes one for each axis, so that threads can share the rows."""

        def visit(node: Node, args: list[Node]) -> Node:
            node = graph.with_args(node, args)
            if node.op in fourier.MULTIDIMENSIONAL and prod(node.dims) >= _SHARED_TRANSFORM:
                return in_place_of(node, fourier.by_axes(node, *args, **node.attrs))
            return node

        has_transforms = any(node.op in fourier.MULTIDIMENSIONAL for node in graph.topological(roots))
        return graph.interpret(roots, visit) if has_transforms else roots

    def reads_once(self, total: Node) -> bool:
        return False

    def sweeps(self, rows: int, columns: int) -> bool:
        return columns >= 32 and rows >= 64

    def prepares(self, nest: Nest) -> bool:
        return True

    def arrange(self, nest: Nest, across_outputs: bool = False) -> Nest:
        arranged = arrange(nest, across_outputs)
        if (
            arranged.inner
            and arranged.transposed
            and not across_outputs
            and sum(map(term_cost, nest.terms)) <= _BARE_PRODUCT
        ):
            along_rows = replace(arranged, vector=arranged.outer)
            if along_rows.lengths[-1] >= _JAMMED_ROW and worth_jamming(along_rows):
                return along_rows
        return arranged

    def pieces(self, nest: Nest) -> list[Nest]:
        if nest.tiled:
            return tiles(nest, self.vector_bytes // nest.widest())
        return jam(nest) if worth_jamming(nest) else [nest]

    def adapt(self, launch: Launch, nest: Nest) -> Launch:
        return launch

    def splits(self, length: int, outputs: int | None, along_memory: bool) -> bool:
        if outputs is None:
            return True  # at any length, so that a new one needs no new kernel
        return (length > 32768 and outputs < 8) if along_memory else length > 32

    def block(self, nest: Nest) -> int:
        if nest.vector >= nest.outer:
            return 8192
        if nest.tiled:
            return 128
        narrowest = min((term.dtype.itemsize for term in nest.terms if term.op == "load"), default=4)
        partials = sum(term.dtype.itemsize for term in nest.terms if term.op == "reduce")
        return max(_STREAMS, 12 * partials // narrowest)  # so that partial results are small beside the input

    def distributes_cyclically(self, nest: Nest) -> bool:
        # Each row of a block then runs on into the next block, and the processor prefetches such long streams.
        # It also joins short rows. Where neither helps, neighbouring rows need fewer plans as their number changes.
        if nest.vector >= nest.outer or nest.is_ordered or self.block(nest) > 2 * _STREAMS:
            return False
        return nest.lengths[nest.vector] < _WHOLE_ROW or prod(nest.lengths) > _CACHED_ELEMENTS

    def schedule(self, nest: Nest) -> Schedule:
        lanes = self._lanes(nest)
        elements, row = prod(nest.lengths), prod(nest.lengths[nest.outer :])
        traffic = nest.traffic()
        native = self.vector_bytes // nest.widest()
        computing = elements * nest.work() / min(lanes, native) / 6 + elements / nest.lengths[nest.vector] * 2
        nanoseconds = greatest(computing, traffic / 50)
        per_tile = greatest(1, trunc(_TILE_NANOSECONDS * elements / nanoseconds) // row)
        last = nest.lengths[nest.outer - 1]
        transposed = nest.transposed if lanes >= TRANSPOSE_BLOCK else []
        streaming = _streaming(nest) if traffic > _STREAMING_BYTES and not transposed else Streaming.NEVER
        if transposed and not nest.inner:
            tile = 64, 128 // nest.widest()
        else:
            width = per_tile if nest.vector >= nest.outer else greatest(128, per_tile // 128 * 128)
            if streaming is Streaming.ALIGNING and nest.vector < nest.outer:
                width = max(width, _LONG_ROW_BYTES)  # each tile has two ends too
            tile = last if nest.carries else width, greatest(1, per_tile // last)
        keeps_rows = row * (lanes if nest.vector < nest.outer else 1) <= _KEPT_ROW_ELEMENTS
        return Schedule(lanes, tile, nanoseconds, streaming, keeps_rows and nest.inner > 0, transposed)

    def _lanes(self, nest: Nest) -> int:
        """Choose the lanes: several of the processor's vectors where the body is short, to hide latency."""
        if nest.is_scatter:
            return 1  # two lanes could have the same position
        length, work = nest.typical_length or nest.lengths[nest.vector], nest.work()
        native = self.vector_bytes // nest.widest()
        # Each reduction keeps its state in registers, of which there are only sixteen.
        state = sum(2 * len(term.args) - 1 for term in nest.terms if term.op == "reduce")
        # A body of many short chains, such as a sorting network, keeps the processor busy one vector at a time.
        is_broad = nest.jammed or (_LONG_WORK < work <= UNSTAGED_WORK and 3 * nest.longest_chain() < work)
        vectors = 1 if is_broad or state > 5 or nest.moves_single_lanes() else 2 if work > 24 or state > 2 else 4
        # Products take several cycles each, so a long polynomial needs a second vector even if its values then spill.
        is_polynomial = work > _LONG_CHAIN and 5 * sum(term.op == "multiply" for term in nest.terms) > len(nest.terms)
        if nest.tiled or (nest.carries and not state) or (is_polynomial and is_broad and not (nest.jammed or state)):
            vectors = 2
        # Without mask registers, LLVM carries 64 bools from one block to the next as 64 scalars.
        has_masks = self.vector_bytes >= 64 or all(term.dtype.kind != "b" for term in nest.terms)
        if not has_masks and nest.combined_masks() > 1 and work <= _LONG_CHAIN:  # and combines them by way of bytes
            vectors = 1
        lanes = min(64 if has_masks else 32, native * vectors)
        if not is_broad and (work > _LONG_WORK or (work > _LONG_CHAIN and nest.longest_chain() > _LONG_CHAIN)):
            # It runs in stages, and each is a loop over the lanes.
            lanes = min(128, 4 * lanes)
            while lanes > max(length, native):
                lanes //= 2
        lanes = max(lanes, TRANSPOSE_BLOCK) if nest.transposed else lanes
        if len(nest.lengths) - (nest.blocks is not None) == 1:
            return lanes if length >= lanes else 1
        # The last vector overlaps the one before, so a wide one wastes work on a short row.
        # Where lengths vary and the choice cannot change a sum's order, one plan for all of them is worth more.
        is_fitted = nest.vector >= nest.outer or not is_traced(length)
        while lanes > length or (
            is_fitted and native < lanes > length // 8 and -length % lanes > greatest(length // 8, -length % native)
        ):
            lanes //= 2
        return lanes
