"""Graphs made runnable."""

from collections.abc import Mapping, Sequence
from typing import Any

from taut.dtypes import Array
from taut.graph import Node, topological
from taut.graph.leaves import DATA
from taut.runtime.runner import Runner


class Program:
    """Computes `outputs` from values with the types, dtypes, shapes and strides of `examples`, one for each input.

    `writes` maps an input to the value that its array holds afterwards. All reads see the values from before.
    Results are new, writable arrays. `data` nodes feed themselves, unless they are listed as inputs.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        inputs: Sequence[Node],
        examples: Sequence[Any],
        writes: Mapping[Node, Node] = {},
        finite: bool = False,
    ) -> None:
        self.outputs, self.inputs, self.writes = outputs, inputs, writes
        own = [n for n in topological([*outputs, *writes, *writes.values()]) if n.op is DATA and n not in inputs]
        self.held = [node.attrs["array"] for node in own]
        self.runner = Runner(outputs, [*inputs, *own], writes, finite)

    def __call__(self, *values: Any) -> list[Array]:
        return self.runner.run(*values, *self.held)


def compute(
    outputs: Sequence[Node], feeds: Mapping[Node, Any] = {}, writes: Mapping[Node, Node] = {}, finite: bool = False
) -> list[Array]:
    """Run a graph once. A graph of the same structure, on the same shapes and strides, reuses its program."""
    return Program(outputs, list(feeds), list(feeds.values()), writes, finite)(*feeds.values())
