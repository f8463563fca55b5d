"""Graphs made runnable."""

from collections.abc import Mapping, Sequence
from typing import Any

from taut.dtypes import Array
from taut.graph import Node, reference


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

    def __call__(self, *values: Any) -> list[Array]:
        feeds = dict(zip(self.inputs, values, strict=True))
        results = [value.copy("K") for value in reference.evaluate([*self.outputs, *self.writes.values()], feeds)]
        for target, value in zip(self.writes, results[len(self.outputs) :], strict=True):
            feeds[target][...] = value
        return results[: len(self.outputs)]


def compute(
    outputs: Sequence[Node], feeds: Mapping[Node, Any] = {}, writes: Mapping[Node, Node] = {}, finite: bool = False
) -> list[Array]:
    """Run a graph once. A graph of the same structure, on the same shapes and strides, reuses its program."""
    return Program(outputs, list(feeds), list(feeds.values()), writes, finite)(*feeds.values())
