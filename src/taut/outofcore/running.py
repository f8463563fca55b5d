"""Runs passes in order, and follows a bad value back through the earlier ones."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, NoReturn

from taut.dtypes import Array
from taut.errors import NonFiniteError
from taut.graph import Node
from taut.graph.elementwise import WATCH_FINITE
from taut.outofcore.arena import Arena
from taut.outofcore.blame import EarlierFault, diagnose_block
from taut.outofcore.blocks import Block
from taut.outofcore.cluster import Cluster
from taut.outofcore.passes import Held
from taut.outofcore.planning import Stage
from taut.outofcore.progress import progress
from taut.outofcore.regions import tiles
from taut.outofcore.targets import Streamed
from taut.outofcore.threads import on_threads
from taut.runtime.finite import Index, can_be_non_finite


def stream(stages: Sequence[Stage], client: Any = None, label: str | None = None) -> Generator[list[Array], None, None]:
    """Run the passes, and yield the blocks of any streamed output. With a label, progress is shown."""
    blocks_of: Callable[[Stage, Held], Any] = on_threads if client is None else Cluster(client, stages).blocks
    held: dict[Node, Array] = {}
    last_reader = {store: stage for stage in stages for store in stage.sweep.stores}
    with progress(label, sum(stage.tiling.traffic for stage in stages)) as advance:
        for stage in stages:
            sweep, tiling = stage
            for target in sweep.targets:
                if target.sink is not None:
                    target.sink.begin(tiling.block)
            try:
                with closing(blocks_of(stage, held)) as blocks:
                    for pieces in blocks:
                        for number, region, results in pieces:
                            (target := sweep.targets[number]).accept(region, results)
                            if isinstance(target, Streamed):
                                yield results
                        advance(tiling.traffic / tiling.blocks)
            except EarlierFault as fault:
                _follow(stages, held, sweep.order[fault.place], fault.index, fault.effect)
            for target in sweep.targets:
                if target.is_earlier and (value := target.finish()) is not None:
                    held[target.node] = value
            for store in sweep.stores:
                if last_reader[store] is stage:
                    store.release()


def run(stages: Sequence[Stage], client: Any, label: str) -> None:
    deque(stream(stages, client, label), maxlen=0)


def _follow(stages: Sequence[Stage], held: Held, node: Node, index: Index, effect: str) -> NoReturn:
    """Raise for a bad value that an earlier pass made, after reading again the blocks that it was made from."""
    (sweep, tiling), target = next((s, t) for s in stages for t in s.sweep.targets if t.node is node and t.is_earlier)
    element = tuple(range(at, at + 1) for at in index)
    for region in tiles(target.shape, tiling.block):
        for operand, part in target.needs_for(element, region):
            if not all(part) or not can_be_non_finite(operand.dtype):
                continue
            watched = WATCH_FINITE(operand)
            block = Block([*sweep.order, watched], sweep.held, [(watched, part)])
            try:
                diagnose_block(block, [block.part(watched, part)], sweep.read(block, held, Arena()), effect)
            except EarlierFault as fault:
                _follow(stages, held, sweep.order[fault.place], fault.index, effect)
    lines = [f"error in {node.op.name}: finite values gave {held[node][index]} at index {index}"]
    lines += [f"at {node.location}"] if node.location else []
    raise NonFiniteError("\n  ".join([*lines, f"not finite: {effect}"]), node.op.name, index)
