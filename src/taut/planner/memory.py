"""Where the values of stored nodes, and of views of them, are."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from taut.graph import Node
from taut.graph.movement import RESHAPE, VIEWS
from taut.graph.sizes import dense_strides
from taut.planner.boundaries import Boundaries
from taut.planner.complexes import PARTS
from taut.planner.layouts import Strides, memory_order, view_strides


class Address(NamedTuple):
    buffer: Hashable  # the stored node
    offset: int
    strides: Strides

    def field(self, position: int, count: int) -> "Address":
        """Where one of the `count` equal fields of each element is, in units of a field."""
        return Address(self.buffer, count * self.offset + position, tuple([count * stride for stride in self.strides]))


class Storage:
    def __init__(self, boundaries: Boundaries, inputs: Mapping[Node, Strides]) -> None:
        self._boundaries = boundaries
        self._strides = dict(inputs)
        self._views: dict[tuple[Node, Address], Address | None] = {}

    def own(self, node: Node) -> Address:
        """The buffer that holds `node` if it is stored."""
        if node not in self._strides:
            strides = self._boundaries.strides[node]
            if node.op in VIEWS:
                order = None if node.op is RESHAPE else memory_order(node.ndim, [(node.dims, strides)])
                strides = dense_strides(node.dims, None if node in self._boundaries.library else order)
            self._strides[node] = strides
        return Address(node, 0, self._strides[node])

    def find(self, node: Node, section: int | None = None) -> Address | None:
        """Give a node's place in memory, or None if a kernel of this section has to compute it."""
        if self._boundaries.is_loaded(node, section):
            return self.own(node)
        if (node.op not in VIEWS and node.op not in PARTS) or (source := self.find(node.args[0], section)) is None:
            return None
        if node.op in PARTS:
            return source.field(PARTS.index(node.op), len(PARTS))
        if (node, source) not in self._views:
            viewed = view_strides(node, source.strides)
            self._views[node, source] = viewed and Address(source.buffer, source.offset + viewed[0], viewed[1])
        return self._views[node, source]
