"""What an expression asks of its lazy leaves: to be evaluated, to be explained, or to be given to NumPy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from taut import graph
from taut.dtypes import Array
from taut.execution import CompiledGraph
from taut.graph import Node
from taut.outofcore.axes import metadata_of
from taut.outofcore.budget import get_memory, refusal
from taut.outofcore.eager import histogram, selection
from taut.outofcore.evaluation import computed, explained
from taut.outofcore.planning import budget_to_hold
from taut.outofcore.preparing import prepare
from taut.outofcore.stores import Store
from taut.outofcore.targets import byte_size
from taut.tensors import wrap


class _Streaming:
    """The `taut.tensors.Source` of every lazy tensor."""

    metadata = staticmethod(metadata_of)

    def evaluate(self, roots: Sequence[Node], feeds: Mapping[Node, Any], finite: bool) -> list[Array]:
        budget = get_memory()
        return computed(prepare(roots, feeds, finite, budget), budget, None, "eval")

    def call(self, operation: str, operands: Sequence[Node], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        budget = get_memory()
        sized = [node for node in operands if all(isinstance(length, int) for length in node.shape)]
        if (needed := budget_to_hold(size := sum(map(byte_size, sized)))) <= budget:
            return NotImplemented
        if operation in _IN_BLOCKS and (result := _IN_BLOCKS[operation](*args, **options)) is not NotImplemented:
            return result
        problem = f"it needs all of {' and '.join(node.describe() for node in sized[:3])} at once"
        raise refusal(operation, problem, size, budget, needed)

    def explain(self, roots: Sequence[Node], feeds: Mapping[Node, Any]) -> Iterator[str | CompiledGraph]:
        budget = get_memory()
        return explained(prepare(roots, feeds, False, budget), budget)


_STREAMING = _Streaming()


def leaf_of(store: Store, name: str) -> Node:
    return graph.input_node(name, store.shape, store.dtype, source=_STREAMING, store=store)


def _masked(x: Any, key: Any) -> Any:
    found = selection(x, key)
    return wrap(leaf_of(found, found.label)) if isinstance(found, Store) else found


_IN_BLOCKS: dict[str, Callable[..., Any]] = {"histogram": histogram, "indexing with a mask": _masked}
