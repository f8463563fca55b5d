"""A pass's blocks on threads. Each reads, computes and writes a block of its own, so that the three overlap."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from taut.graph import Region
from taut.outofcore.arena import Arena
from taut.outofcore.passes import Held, Piece
from taut.outofcore.planning import Stage
from taut.outofcore.regions import tiles
from taut.outofcore.tiling import WAITING
from taut.runtime.threads import get_threads, one_thread


def in_order(
    submit: Callable[[Region], Any], regions: Iterable[Region], pending: deque[Any], limit: int
) -> Iterator[Any]:
    """The results of futures, of which at most `limit` are `pending` at a time."""
    for region in regions:
        pending.append(submit(region))
        if len(pending) >= limit:
            yield pending[0].result()
            pending.popleft()
    while pending:
        yield pending[0].result()
        pending.popleft()


def on_threads(stage: Stage, held: Held) -> Iterator[list[Piece]]:
    sweep, tiling = stage
    regions = tiles(sweep.shape, tiling.block)
    if tiling.threads == 1:
        arena = Arena()
        yield from (sweep.run(region, held, arena) for region in regions)
        return
    from concurrent.futures import ThreadPoolExecutor

    idle, cores = [Arena() for _ in range(tiling.threads)], threading.Semaphore(get_threads())

    def task(region: Region) -> list[Piece]:
        arena = idle.pop()
        try:
            with one_thread():
                return sweep.run(region, held, arena, cores)
        finally:
            idle.append(arena)

    yield task(next(regions))  # alone, since it compiles the kernels, which each thread would otherwise do at once
    pool = ThreadPoolExecutor(tiling.threads, "taut-block")
    try:
        yield from in_order(lambda region: pool.submit(task, region), regions, deque(), WAITING * tiling.threads)
    finally:
        pool.shutdown(cancel_futures=True)
