"""Chooses the shape of a pass's blocks: the whole is halved again and again, along the axis where that costs least."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from taut import graph
from taut.graph import Region
from taut.graph.elementwise import WATCH_FINITE
from taut.graph.leaves import IOTA
from taut.graph.movement import RESHAPE, VIEWS
from taut.graph.reductions import REDUCTIONS
from taut.outofcore.folds import Fold
from taut.outofcore.passes import Pass
from taut.outofcore.regions import Lengths, tile_count, volume_of
from taut.outofcore.rules import is_local, unchanged_axes
from taut.outofcore.stores import store_of
from taut.outofcore.targets import byte_size
from taut.runtime.settings import can_run_kernels, is_disabled

BLOCK_TIME = 1_000_000  # Python's share of a block, in the units of `stores.Cost`
WAITING = 2  # for each thread, how many blocks may be under way or waiting to be taken

_CACHED_BYTES = 8 << 20  # a larger block has left the cache between its read, its kernels and its write
_UNCACHED = 1.3
_LIBRARY_TIME = 8
_MERGING = 6  # the time and the memory that merging takes, for each byte of a partial result
_HOPELESS = 1.5  # how much slower than the best a tiling must be for the search to end


class Tiling(NamedTuple):
    """The sizes are for one block, and the time and the traffic for all of them."""

    block: Lengths
    blocks: int
    time: float
    traffic: float
    memory: int
    memory_unfused: int  # if every operation's result were stored
    threads: int = 1


def sample(shape: Lengths, block: Lengths) -> Region:
    """A full block, past the first where there is one, since only the first is sure to start with a chunk."""
    return tuple(range(n, 2 * n) if 2 * n <= length else range(n) for length, n in zip(shape, block, strict=True))


def measure(sweep: Pass, block: Lengths, region: Region | None = None) -> Tiling:
    """The costs if every block were like this one."""
    region = sample(sweep.shape, block) if region is None else region
    built, pieces = sweep.block(region)
    time = memory = traffic = 0
    for leaf, (node, part) in built.inputs.items():
        if (store := store_of(node)) is not None:
            cost = store.cost(part, sweep.spare)
            time, memory, traffic = time + cost.time, memory + cost.memory, traffic + cost.traffic
        else:
            time, memory = time + byte_size(leaf), memory + byte_size(leaf) * (node.op is IOTA)
    for piece in pieces:
        target, size = sweep.targets[piece.number], sum(map(byte_size, piece.results))
        if target.sink is not None:
            cost = target.sink.cost(piece.region)
            time, memory = time + cost.time, memory + cost.memory + size
        else:
            extra = size * (_MERGING if isinstance(target, Fold) else 1)
            time, memory = time + extra, memory + extra + size * WAITING
    unfused = 0
    for node in graph.topological([node for piece in pieces for node in piece.results]):
        unfused += byte_size(node) if node.args and node.op not in VIEWS else 0
        if not is_local(node) and node.op.name not in REDUCTIONS:  # its operands, its result, and its own work space
            size = sum(map(byte_size, (node, *node.args)))
            time, memory = time + _LIBRARY_TIME * size, memory + size + byte_size(node)
    in_numpy = is_disabled() or (unfused > _CACHED_BYTES and not can_run_kernels())  # a small file loads no compiler
    if in_numpy or any(node.op is WATCH_FINITE for node in sweep.order):  # a failed check is replayed in NumPy
        memory += 2 * unfused
    repeats = math.prod(sweep.shape) / volume_of(region)
    total = repeats * (time * (_UNCACHED if memory > _CACHED_BYTES else 1) + BLOCK_TIME)
    return Tiling(block, tile_count(sweep.shape, block), total, traffic * repeats, memory, memory + 2 * unfused)


def _grains(sweep: Pass) -> set[int]:
    """Lengths whose multiples may make better blocks: those of chunks, and of rows that a reshape joins."""
    grains = {1, *(length for store in sweep.stores for length in store.chunks)}
    for node in sweep.order:
        if node.op is RESHAPE and node not in sweep.held:
            (before, after), old = unchanged_axes(node), node.args[0].dims
            grains.update(math.prod(old[axis : len(old) - after]) for axis in range(before + 1, len(old) - after))
    return grains - {0}


def _halves(block: Lengths, grains: set[int], in_order: bool) -> Iterator[Lengths]:
    for axis, length in enumerate(block):
        for half in sorted({-(-length // (2 * grain)) * grain for grain in grains}):
            if half < length:
                yield (*block[:axis], half, *block[axis + 1 :])
        if in_order and length > 1:
            return


def ever_smaller(sweep: Pass) -> Iterator[Tiling]:
    grains = _grains(sweep)
    current = measure(sweep, sweep.shape)

    def price(half: Tiling) -> tuple[float, float]:
        saved = math.log((current.memory + 1) / (half.memory + 1))
        return math.log(half.time / current.time) / saved if saved > 0 else math.inf, half.time

    while True:
        yield current
        if not (halves := [measure(sweep, block) for block in _halves(current.block, grains, sweep.is_in_order)]):
            return
        current = min(halves, key=price)


def _duration(tiling: Tiling) -> float:
    """Threads share the memory bus, the disk and Python's lock, so each more gains less."""
    return tiling.time / math.sqrt(tiling.threads)


def choose(sweep: Pass, room: int, threads: int, memory_of: Callable[[Tiling], int] | None = None) -> Tiling | None:
    """The quickest tiling that fits in `room` bytes, by its estimate and by `memory_of`."""
    if 0 in sweep.shape:
        return Tiling(tuple(length or 1 for length in sweep.shape), 0, 0, 0, 0, 0)
    best = None
    for tiling in ever_smaller(sweep):
        if memory_of is not None and tiling.memory <= room:
            tiling = tiling._replace(memory=memory_of(tiling))
        if tiling.memory > room:
            continue
        tiling = tiling._replace(threads=min(threads, tiling.blocks, room // max(tiling.memory, 1)))
        if best is None or _duration(tiling) < _duration(best):
            best = tiling
        if _duration(tiling) > _HOPELESS * _duration(best) or tiling.time < 2 * BLOCK_TIME * tiling.blocks:
            break
    return best
