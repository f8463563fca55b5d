"""A pass's blocks as tasks on Dask. Dask schedules them, and runs again those of a worker that is lost."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from taut.errors import ExpressionError, import_extra
from taut.graph import Region
from taut.outofcore import packing
from taut.outofcore.arena import Arena
from taut.outofcore.passes import Held, Pass, Piece
from taut.outofcore.planning import Stage
from taut.outofcore.regions import tiles
from taut.outofcore.threads import in_order, on_threads
from taut.outofcore.tiling import WAITING
from taut.runtime.threads import one_thread

_PATIENCE = 10  # seconds to wait for a scheduler, or for the tasks under way after a failure


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the scheduler at this address, or None without one."""
    if address is None:
        yield None
        return
    try:
        client = import_extra("distributed", "dask").Client(address, timeout=_PATIENCE, set_as_default=False)
    except ValueError as error:
        raise ExpressionError(f"{address!r} is not a scheduler's address: {error}") from error
    with client:
        yield client


class Cluster:
    def __init__(self, client: Any, stages: Sequence[Stage]) -> None:
        self._distributed = import_extra("distributed", "dask")
        if not isinstance(client, self._distributed.Client):
            raise TypeError(f"client= takes a distributed.Client, not {type(client).__name__}")
        self._client = client
        for store in {store for stage in stages for store in stage.sweep.stores}:
            try:
                packing.pack([], store)
            except TypeError as error:
                raise ExpressionError(f"{store.label} cannot be sent to Dask's workers: {error}") from error

    def blocks(self, stage: Stage, held: Held) -> Iterator[list[Piece]]:
        """Blocks whose sink stays here come back, so only as many as the budget holds are under way."""
        sweep, tiling = stage
        if not sweep.stores and tiling.blocks <= 1:
            yield from on_threads(stage, held)
            return
        client, name = self._client, f"taut-{os.urandom(8).hex()}"
        payload = packing.pack(sweep.order, (sweep.for_workers(), {node: held[node] for node in sweep.held}))
        # As a task's result, unlike scattered data, the job is made again if its worker is lost.
        job = client.submit(bytes, payload, key=f"job-{name}")
        limit = WAITING * max(sum(client.nthreads().values()), 1)
        limit = max(min(limit, tiling.memory * tiling.threads // max(sweep.returned_bytes(tiling.block), 1)), 1)
        pending: deque[Any] = deque()

        def submit(region: Region) -> Any:
            return client.submit(_run_block, job, region, key=(name, *(positions.start for positions in region)))

        try:
            yield from in_order(submit, tiles(sweep.shape, tiling.block), pending, limit)
        finally:
            # A task that is running cannot be stopped, and would write into an output that has been removed.
            with suppress(Exception):
                self._distributed.wait(list(pending), _PATIENCE)
            client.cancel([*pending, job])


@lru_cache(2)
def _unpacked(job: bytes) -> tuple[Pass, Held]:
    """A job is unpacked once for each pass, so that its blocks share their programs."""
    unpacked: tuple[Pass, Held] = packing.unpack(job)
    return unpacked


def _run_block(job: bytes, region: Region) -> list[Piece]:
    sweep, held = _unpacked(job)
    with one_thread():
        return sweep.run(region, held, Arena())
