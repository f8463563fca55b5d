"""The choices in a plan for a GPU: which threads take which elements.

A thread takes a few vectors at a time, and loads them all before it computes, which keeps memory busy. A vector is
`lanes` neighbouring elements that one aligned instruction moves. Every choice follows from shapes and strides alone,
so a sum is the same on every GPU.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from taut.graph import Node
from taut.planner.delegation import delegate
from taut.planner.loops import arrange
from taut.planner.machine import Schedule
from taut.planner.nest import SHUFFLE_LIMIT, Nest, Place, term_cost
from taut.planner.plan import Launch

WARP = 32
VECTOR_BYTES = 16
_SECTOR_BYTES = 32  # the least that memory delivers
_BLOCK, _LARGEST_BLOCK = 256, 1024
_BUSY = 1 << 18  # threads that fill a large GPU
_SMALL = 1 << 16  # elements that take less time than one more launch
_BYTES_IN_FLIGHT = 32  # for each thread
_ROW_ELEMENTS = 16  # of a row, that a thread keeps in registers
_WORK_LIMIT = 1600  # for the elements that a thread takes at a time, which bounds registers and compile time
_PARTIALS = 4096  # blocks of a long reduction along memory
_COLUMN_BYTES = 64  # that neighbouring threads read from one row, where teams run down columns
_TILE = 16  # elements that they store side by side in a transpose
_ELEMENTS = 16  # that a thread takes at a time
_NARROW_LIMIT = 2**29  # 32-bit indices must also hold a last block of twice the length, and threads past the end


class Threads(NamedTuple):
    """How a kernel's loops are shared among threads.

    With inner axes, a team of threads takes one index of the outer axes, and each member takes `copies` vectors of the
    row at a time. Without, a thread takes `copies` vectors along `axis`.
    """

    block: int
    copies: int
    spacing: int  # between the members of a team, in threads; or else between copies, in indices
    team: int = 1
    resident: bool = False  # the team takes the whole row at once, and so keeps it in registers between passes
    axis: int = 0
    tile: int = 0  # if not 0, this many threads lie along the vector axis, and the next ones along `axis`


class Grid(NamedTuple):
    """What a GPU's kernel is compiled for, besides its terms.

    Its one parameter is an array of 64-bit numbers: the pointers, the address of its status, and the words.
    """

    threads: Threads
    pointers: int
    words: int
    wide: bool  # indices need 64 bits
    aligned: frozenset[int]  # pointers at which every vector is aligned
    by_value: frozenset[int]  # pointers whose place holds a scalar's bits instead

    def count_word(self, axis: int) -> int:
        """How many positions threads take on an axis. The next two words divide by it: a multiplier and a shift."""
        return self.words - 4 - 3 * axis

    @property
    def total_word(self) -> int:
        """The word that holds the product of the outer axes' counts."""
        return self.words - 1


@dataclass(frozen=True)
class Gpu:
    aligned: bool = True  # every input starts at a multiple of VECTOR_BYTES
    scalars: frozenset[int] = frozenset()  # inputs of rank 0 that are passed by value
    has_library: bool = False  # CuPy is there for library calls
    tiles = False
    sorts = False
    stages_formulas = False

    def delegate(self, roots: list[Node]) -> list[Node]:
        return delegate(roots) if self.has_library else roots

    def splits(self, length: int, outputs: int | None, along_memory: bool) -> bool:
        outputs = outputs or 1
        if along_memory:
            return length > _SMALL // 2 and outputs < _BUSY // _BLOCK
        return length > 256 and outputs < _BUSY // 4 and length * outputs > _SMALL

    def block(self, nest: Nest) -> int:
        outputs, length = prod(nest.lengths[: nest.outer]), prod(nest.lengths[nest.outer :])
        if nest.vector >= nest.outer:
            return max(4096, _power_of_two(outputs * length // _PARTIALS))
        if length * outputs <= 64 * (_BUSY // 2):  # the search below would need a plan for each length
            return 64
        least = length * outputs // (_BUSY // 2)
        # The last block takes the remainder too, and everything waits for it.
        return min(range(least, least + min(64, least // 4)), key=lambda rows: length % rows)

    def distributes_cyclically(self, nest: Nest) -> bool:
        return False

    def reads_once(self, total: Node) -> bool:
        """A row that one team takes is read once anyway, and so is whatever stays in the cache."""
        elements, outputs = prod(total.args[0].dims), prod(total.dims)
        return elements > 256 * _SMALL and self.splits(elements // outputs, outputs, along_memory=True)

    @property
    def scatters(self) -> bool:
        return self.has_library

    def sweeps(self, rows: int, columns: int) -> bool:
        return False

    def prepares(self, nest: Nest) -> bool:
        return prod(nest.lengths) > 16 * _SMALL

    def arrange(self, nest: Nest, across_outputs: bool = False) -> Nest:
        """Neighbouring threads go along the axis on which they waste the least of the memory that they touch."""
        loads = len(nest.accesses) - len(nest.stores)

        def waste(loop: list[int]) -> float:
            return sum(
                min(_SECTOR_BYTES, max(1, abs(place.steps[loop[-1]])) * dtype.itemsize)
                * (1 if position < loads else 2)
                * prod(length for length, step in zip(nest.lengths, place.steps, strict=True) if step)
                for position, (place, dtype) in enumerate(nest.accesses)
            )

        return arrange(nest, cost=waste)

    def pieces(self, nest: Nest) -> list[Nest]:
        """Narrow elements are slow to move one by one, so a few at the end must not deny the rest their vectors."""
        length, is_narrow = nest.lengths[0], any(dtype.itemsize < 4 for _, dtype in nest.accesses)
        rest = length % VECTOR_BYTES
        if len(nest.lengths) > 1 or not (rest and is_narrow) or length <= 64 * _SMALL:
            return [nest]
        return [replace(nest, lengths=(length - rest,)), replace(nest.moved(0, length - rest), lengths=(rest,))]

    def schedule(self, nest: Nest) -> Schedule:
        return Schedule(self._lanes(nest), (1, 1), 0)

    def _lanes(self, nest: Nest) -> int:
        moving = [(place, dtype) for place, dtype in nest.accesses if 0 < place.steps[nest.vector] <= SHUFFLE_LIMIT]
        if not moving or not self.aligned or prod(nest.lengths) <= _SMALL:
            return 1
        lanes = min(VECTOR_BYTES // max(dtype.itemsize for _, dtype in moving), 4 * VECTOR_BYTES // nest.widest())
        stores = [place for _, place in nest.stores if place.steps[nest.vector] == 1]
        last_block = nest.last_block if nest.vector == nest.outer else 0
        while lanes > 1 and not (
            nest.lengths[nest.vector] % lanes == last_block % lanes == 0
            and lanes * _work(nest) <= _WORK_LIMIT
            and all(_is_aligned(place, nest.vector, lanes) for place in stores)
            and any(_is_aligned(place, nest.vector, lanes) for place, _ in moving)
        ):
            lanes //= 2
        return lanes

    def adapt(self, launch: Launch, nest: Nest) -> Launch:
        """Add the grid to a launch, whose `tiles` becomes the number of blocks."""
        kernel = launch.kernel
        lengths = [
            length // kernel.lanes if axis == nest.vector else length for axis, length in enumerate(nest.lengths)
        ]
        threads = (_for_rows if nest.inner else _for_elements)(nest, kernel.lanes, lengths)
        threads = Threads(*(x if type(x) is bool else int(x) for x in threads))  # type: ignore[arg-type]
        counts = _counts(nest, threads, lengths)
        total = prod(counts[: nest.outer]) * max(1, threads.tile)
        wide = max(prod(nest.lengths), *(_reach(place, nest.lengths) for place in nest.places())) >= _NARROW_LIMIT
        words = [
            *launch.words,
            *(word for count in counts[::-1] for word in _divisor(count, 64 if wide else 32)),
            total,
        ]
        by_value = frozenset(k for k, (buffer, _) in enumerate(launch.pointers) if buffer in self.scalars)
        grid = Grid(threads, len(launch.pointers), len(words), wide, _aligned_pointers(launch), by_value)
        rows_in_block = threads.block // threads.team
        return launch._replace(kernel=kernel._replace(grid=grid), words=tuple(words), tiles=-(-total // rows_in_block))


def _power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def _work(nest: Nest) -> int:
    return sum(map(term_cost, nest.terms)) * (2 if nest.widest() == 8 else 1) + len(nest.stores)


def _is_aligned(place: Place, vector: int, lanes: int) -> bool:
    return not any(n % lanes for n in (place.offset, *place.steps[:vector], *place.steps[vector + 1 :]))


def _aligned_pointers(launch: Launch) -> frozenset[int]:
    kernel = launch.kernel
    accesses = [(term.detail, term.dtype) for term in kernel.terms if term.op == "load"]
    accesses += [(store.access, kernel.terms[store.term].dtype) for store in kernel.stores]
    aligned = set()
    for access, dtype in accesses:
        steps = tuple([step.known if step.word is None else launch.words[step.word] for step in access.steps])
        start = launch.pointers[access.pointer][1] // dtype.itemsize
        if _is_aligned(Place(None, start, steps), kernel.vector, kernel.lanes):
            aligned.add(access.pointer)
    return frozenset(aligned)


def _reach(place: Place, lengths: tuple[int, ...]) -> int:
    return sum(abs(step) * length for step, length in zip(place.steps, lengths, strict=True))


def _divisor(count: int, bits: int) -> tuple[int, int, int]:
    """Give the signed words for Granlund and Montgomery's division of a number that is under 2**(bits - 1)."""
    count = count if bits < 64 else int(count)  # a length that may vary takes only 64-bit arithmetic
    shift = (count - 1).bit_length()
    multiplier = ((1 << shift) - count) * (1 << bits) // count + 1
    return count, multiplier - (multiplier >= 1 << 63) * (1 << 64), shift


def _counts(nest: Nest, threads: Threads, lengths: list[int]) -> list[int]:
    counts = list(lengths)
    if not nest.inner:
        counts[threads.axis] = -(-lengths[threads.axis] // (threads.spacing * threads.copies)) * threads.spacing
        counts[-1] = -(-counts[-1] // max(1, threads.tile))
    return counts


def _most_copies(nest: Nest, lanes: int, elements: int) -> int:
    return max(1, min(elements, _WORK_LIMIT // _work(nest)) // lanes)


def _for_elements(nest: Nest, lanes: int, lengths: list[int]) -> Threads:
    """Share a nest without reductions among threads. `lengths` count vectors on the last axis."""
    last = len(lengths) - 1
    if prod(nest.lengths) <= _SMALL:
        return Threads(_BLOCK // 2, 1, 1, axis=last)
    loads = [(term.detail, term.dtype) for term in nest.terms if term.op == "load"]
    if last and any(abs(p.steps[last]) > SHUFFLE_LIMIT and p.steps[last - 1] == 1 for p, _ in loads):
        tile = max(_TILE // lanes, _TILE // 2)
        spacing = min(_BLOCK // tile, _power_of_two(lengths[-2]))
        copies = min(_most_copies(nest, lanes, _ELEMENTS), -(-lengths[-2] // spacing))
        return Threads(_BLOCK, copies, spacing, axis=last - 1, tile=tile)
    streamed = sum(dtype.itemsize for place, dtype in loads if all(place.steps))
    copies = _most_copies(nest, lanes, min(_ELEMENTS, max(4, _BYTES_IN_FLIGHT // max(1, streamed))))
    for axis in reversed(range(last)):
        # Copies on other rows share what is the same on every row.
        spacing = _power_of_two(_BLOCK // prod(lengths[axis + 1 :]))
        if lengths[axis] >= 8 * copies * spacing:
            return Threads(_BLOCK, copies, spacing, axis=axis)
    is_long = lengths[last] >= 4 * copies * _BLOCK
    return Threads(_BLOCK, copies, _BLOCK, axis=last) if is_long else Threads(_BLOCK, 1, 1, axis=last)


def _has_passes(nest: Nest) -> bool:
    """Tell whether a nest needs a row again after reducing it."""
    later: set[int] = set()
    for position, term in enumerate(nest.terms):
        if term.op == "reduce" or not later.isdisjoint(term.args):
            later.add(position)
    return any(nest.masks[term] >> nest.outer for term in later)


def _for_rows(nest: Nest, lanes: int, lengths: list[int]) -> Threads:
    """Share a nest with reductions among teams of threads."""
    rows, length = prod(lengths[: nest.outer]), prod(lengths[nest.outer :])
    most = _most_copies(nest, lanes, _ROW_ELEMENTS)
    if nest.is_sequential:  # each result is rounded before the next value joins it
        return Threads(WARP, min(most, length), 1)
    if nest.vector >= nest.outer:
        spacing = 1
        team = max(_power_of_two(-(-length // most)), min(8, _power_of_two(length) // 2))
        team = team if team <= _LARGEST_BLOCK and nest.blocks is None else min(team, _BLOCK)
    elif nest.blocks is None and length <= WARP * most and _has_passes(nest):
        # Few enough columns side by side that a warp's shuffles can mostly finish them.
        team = _power_of_two(-(-length // most))
        spacing = min(_power_of_two(lengths[nest.vector]), max(WARP // team, _COLUMN_BYTES // (lanes * nest.widest())))
    else:
        spacing = min(_power_of_two(lengths[nest.vector]), WARP if rows >= 16 * WARP else 8)
        team = min(WARP // spacing, _power_of_two(length))
    least = 1 if prod(nest.lengths) <= _SMALL else most
    largest = _LARGEST_BLOCK if rows * _LARGEST_BLOCK <= _BUSY else _BLOCK
    while rows * team < 2 * _BUSY and team * least < length and team * spacing < largest:
        team *= 2
    turns = -(-length // (team * most))
    copies = -(-length // (team * turns))
    return Threads(max(_BLOCK // 2, team * spacing), copies, spacing, team, turns == 1 and nest.blocks is None)
