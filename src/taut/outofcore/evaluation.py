"""Expressions over lazy sources as values in memory, as a stream of blocks, or as a description of their passes."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from taut.dtypes import Array
from taut.formats.layout import Entry
from taut.formats.records import Header
from taut.graph import Node
from taut.graph.sizes import describe_shape
from taut.outofcore.budget import Amount, budget_of, describe_bytes, get_memory, refusal
from taut.outofcore.fitting import program_of
from taut.outofcore.planning import Stage, budget_to_hold, plan
from taut.outofcore.preparing import prepare
from taut.outofcore.regions import whole
from taut.outofcore.running import run, stream
from taut.outofcore.sinks import RawSink
from taut.outofcore.targets import Copy, Streamed, byte_size
from taut.runtime.program import Program
from taut.schema import Schema
from taut.tensors import to_node
from taut.tensors.evaluation import Survey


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


def evaluate(*expressions: Any, finite: bool = False, memory: Amount | None = None, client: Any = None) -> Any:
    """A Tensor for one expression, or a tuple of them for several, which share their passes over files.

    `memory` is the budget, which the results count against. With a Dask `client`, its workers compute the blocks.
    """
    survey, budget = Survey([to_node(expression) for expression in expressions]), budget_of(memory, "evaluate")
    roots = prepare(*survey.fed({}, "evaluate"), finite, budget)
    tensors = survey.finish(computed(roots, budget, client, "evaluate"))
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


class Streaming:
    """The `taut.tensors.Source` of every lazy tensor."""

    def evaluate(self, roots: Sequence[Node], feeds: Mapping[Node, Any], finite: bool) -> list[Array]:
        budget = get_memory()
        return computed(prepare(roots, feeds, finite, budget), budget, None, "eval")

    def require_whole(self, operand: Node, operation: str) -> None:
        if all(isinstance(length, int) for length in operand.shape):
            needed, budget = budget_to_hold(byte_size(operand)), get_memory()
            if needed > budget:
                raise refusal(operation, f"it needs all of {operand.describe()} at once", needed, budget)

    def explain(self, roots: Sequence[Node], feeds: Mapping[Node, Any]) -> Iterator[str | Program]:
        budget = get_memory()
        for stage in plan([_as_if_saved(root) for root in prepare(roots, feeds, False, budget)], budget, "explain"):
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
