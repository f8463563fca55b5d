"""The graph of one block: regions are pulled back to the leaves, and it is built again on inputs of their size."""

from collections.abc import Container, Sequence

import numpy as np

from taut import graph
from taut.graph import Node, Region
from taut.graph.leaves import CONSTANT
from taut.outofcore.regions import key_within, merged, shape_of
from taut.outofcore.rules import Derivation, Need, derive


class Block:
    """`order` is the whole graph, operands first. It ends at the nodes in `held`, whose values are in memory."""

    def __init__(self, order: Sequence[Node], held: Container[Node], wanted: Sequence[Need]) -> None:
        self.order = order
        self.inputs: dict[Node, Need] = {}
        self.places: dict[Node, Need] = {}  # for each new node, the part of an old one that it stands for
        self.steps: list[tuple[Node, Derivation]] = []
        self._built: dict[Node, list[tuple[Region, Node]]] = {}
        requests: dict[Node, list[Region]] = {}
        self._request(requests, wanted)
        for node in reversed(order):
            for region in merged(requests.get(node, ())):
                if node.args and node not in held:
                    self.steps.append((node, step := derive(node, region)))
                    self._request(requests, step.needs)
                else:
                    self._add(node, region, node if node.op is CONSTANT else self._input(node, region))
        for node, step in reversed(self.steps):
            self._add(node, step.region, step.build([self.part(*need) for need in step.needs]))

    @staticmethod
    def _request(requests: dict[Node, list[Region]], needs: Sequence[Need]) -> None:
        for node, region in needs:
            if all(region):
                requests.setdefault(node, []).append(region)

    def _input(self, node: Node, region: Region) -> Node:
        leaf = graph.input_node(node.attrs.get("name") or "", shape_of(region), node.dtype)
        self.inputs[leaf] = node, region
        return leaf

    def _add(self, node: Node, region: Region, built: Node) -> None:
        self._built.setdefault(node, []).append((region, built))
        self.places.setdefault(built, (node, region))

    def part(self, node: Node, region: Region) -> Node:
        """The new node for a region that was wanted."""
        if not all(region):
            return graph.data(np.empty(shape_of(region), node.dtype))
        for covered, built in self._built[node]:
            if covered == region:
                return built
        keys = ((key_within(covered, region), built) for covered, built in self._built[node])
        return next(graph.index(built, key) for key, built in keys if key is not None)
