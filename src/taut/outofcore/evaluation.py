"""Expressions over lazy sources as values in memory, as a stream of blocks, or as a description of their passes."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, overload

from taut.dtypes import Array
from taut.execution import CompiledGraph
from taut.formats.layout import Entry
from taut.formats.records import Header
from taut.formats.source import BLOCK_VALUES
from taut.graph import Node
from taut.graph.regions import whole
from taut.graph.sizes import describe_shape
from taut.outofcore.budget import Amount, budget_of, describe_bytes
from taut.outofcore.fitting import program_of
from taut.outofcore.planning import Stage, plan
from taut.outofcore.preparing import prepare
from taut.outofcore.running import run, stream
from taut.outofcore.sinks import RawSink
from taut.outofcore.targets import Copy, Streamed
from taut.schema import Schema
from taut.tensors import Tensor, to_node
from taut.tensors.evaluation import Dependencies

_BUDGET_PER_VALUE = 256  # of a flat block, which leaves room for its copies in wider dtypes


def computed(roots: Sequence[Node], budget: int, client: Any, operation: str) -> list[Array]:
    """The values of prepared roots."""
    outputs = [Copy.in_memory(root) for root in roots]
    run(plan(outputs, budget, operation), client, operation)
    return [value for output in outputs if (value := output.finish()) is not None]


def blocks(
    output: Streamed, budget: int, operation: str, client: Any = None, *, shows_progress: bool = False
) -> Generator[list[Array], None, None]:
    """The blocks of prepared nodes. What does not fit is refused now, and not at the first block."""
    return stream(plan([output], budget, operation), client, operation if shows_progress else None)


@overload
def evaluate(x: Any, /, *, finite: bool = False, memory: Amount | None = None, client: Any = None) -> Tensor: ...
@overload
def evaluate(
    x: Any, y: Any, /, *more: Any, finite: bool = False, memory: Amount | None = None, client: Any = None
) -> tuple[Tensor, ...]: ...
def evaluate(*expressions: Any, finite: bool = False, memory: Amount | None = None, client: Any = None) -> Any:
    """A Tensor for one expression, or a tuple of them for several, which share their passes over files.

    `memory` is the budget, which the results count against. With a Dask `client`, its workers compute the blocks.
    """
    dependencies, budget = (
        Dependencies([to_node(expression) for expression in expressions]),
        budget_of(memory, "evaluate"),
    )
    roots = prepare(*dependencies.fed({}, "evaluate"), finite, budget)
    tensors = dependencies.finish(computed(roots, budget, client, "evaluate"))
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def block_length(budget: int) -> int:
    return min(BLOCK_VALUES, max(budget // _BUDGET_PER_VALUE, 1))


def flat_blocks(
    nodes: Sequence[Node], budget: int, operation: str, advance: Callable[[int], object] = lambda _: None,
    client: Any = None, *, in_order: bool = False, shows_progress: bool = False,
) -> Iterator[list[Array]]:  # fmt: skip
    """Short flat blocks from the same places in prepared nodes, in C order or in whichever is the quickest to read."""
    length, output = block_length(budget), Streamed(nodes, in_order=in_order, reserved=budget // 4)
    with closing(blocks(output, budget, operation, client, shows_progress=shows_progress)) as stream:
        for arrays in stream:
            for start in range(0, arrays[0].size, length):
                yield [array.reshape(-1)[start : start + length] for array in arrays]
            advance(arrays[0].size)


def explained(roots: Sequence[Node], budget: int) -> Iterator[str | CompiledGraph]:
    """A summary of each pass for prepared roots, followed by the program for one of its blocks."""
    for stage in plan([_as_if_saved(root) for root in roots], budget, "explain"):
        sweep, tiling = stage
        if sweep.stores:
            yield _summary(stage)
        if tiling.blocks and (sweep.stores or any(node.args and node not in sweep.held for node in sweep.order)):
            yield program_of(sweep, whole(tiling.block))


def _as_if_saved(node: Node) -> Copy:
    return Copy(node, RawSink(Entry(Header(Schema(node.shape, node.dtype)), 0, node.dtype)))


def _summary(stage: Stage) -> str:
    sweep, tiling = stage
    names = ", ".join(dict.fromkeys(store.label for store in sweep.stores))
    cut = f"{tiling.blocks} block{'s' * (tiling.blocks != 1)} of {describe_shape(tiling.block)}"
    made = ", ".join(
        f"{target.node.op.name if target.is_earlier else 'the result'} ({target.node.describe()})"
        for target in sweep.targets
    )
    amounts = f"{describe_bytes(tiling.traffic)} from {names}"
    return f"reads {amounts} in {cut}, within {describe_bytes(tiling.memory * tiling.threads)}, for {made}"
