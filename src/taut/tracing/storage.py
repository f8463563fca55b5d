"""Arrays as NumPy has them: views that share a base. A write through a view gives the base a new graph value."""

from __future__ import annotations

from typing import Any

from taut import graph
from taut.graph import Node
from taut.graph.movement import INDEX, RESHAPE, TRANSPOSE, UPDATE
from taut.planner.layouts import Strides
from taut.runtime.routes import Source

_INVERTIBLE = (INDEX, RESHAPE, TRANSPOSE)


class Storage:
    """The base of some views: a graph value, with memory behind it once that is computed or if it came from outside."""

    __slots__ = ("__weakref__", "_leaf", "array", "pending", "shared", "slot", "source", "strides", "writable")

    def __init__(self, pending: Node | None, array: Any = None, leaf: Node | None = None) -> None:
        self.pending = pending  # its value, if `array` does not hold that
        self.array = array
        self._leaf = leaf
        self.shared = False  # code outside the trace can see `array`, so writes must be stored in it
        self.writable = True
        self.strides: Strides | None = None  # fixed when something first depends on them
        self.source: Source | None = None
        self.slot: int | None = None  # its place in a tail, if a call there made it

    @property
    def leaf(self) -> Node:
        """The node that reads `array`."""
        if self._leaf is None:
            self._leaf = graph.data(self.array, borrowed=True) if self.shared else graph.data(self.array)
        return self._leaf

    @property
    def node(self) -> Node:
        return self.leaf if self.pending is None else self.pending

    def hold(self, array: Any) -> None:
        """Take new memory, which has the current value in it."""
        self.array, self.pending, self._leaf = array, None, None


class View:
    """Some view operations on a storage. Of each step, only the operation, attributes and shapes count."""

    __slots__ = ("__weakref__", "_built", "exposed", "scalar", "steps", "storage")

    def __init__(self, storage: Storage, steps: tuple[Node, ...] = (), scalar: bool = False) -> None:
        self.storage = storage
        self.steps = steps
        self.scalar = scalar  # NumPy would have a scalar here, which is immutable, and not an array of rank 0
        self.exposed: Any = None  # the real array that stands for this view outside the trace
        self._built: list[Node] = []

    def _chain(self) -> list[Node]:
        """The storage's current node, and the result of each step on it."""
        if not self._built or self._built[0] is not self.storage.node:
            self._built = replayed(self.storage.node, self.steps)
        return self._built

    @property
    def node(self) -> Node:
        return self._chain()[-1] if self.steps else self.storage.node

    @property
    def described(self) -> Any:
        """A node or an array with this view's shape and dtype."""
        return self.steps[-1] if self.steps else self.storage.pending or self.storage.array

    @property
    def writable(self) -> bool:
        return self.storage.writable and not self.scalar and all(step.op in _INVERTIBLE for step in self.steps)

    def base_after(self, value: Node) -> Node:
        """The storage's value once this view holds `value`."""
        for step in reversed(self._chain()[1:]):
            parent = step.args[0]
            if step.op is INDEX:
                value = UPDATE(parent, value, key=step.attrs["key"])
            elif step.op is TRANSPOSE:
                value = graph.transpose(value, sorted(range(step.ndim), key=step.attrs["axes"].__getitem__))
            else:
                value = graph.reshape(value, parent.shape)
        return value


def replayed(node: Node, steps: tuple[Node, ...]) -> list[Node]:
    """A node, and the result of each step from it."""
    chain = [node]
    for step in steps:
        chain.append(Node(step.op, (chain[-1],), step.attrs, step.shape, step.dtype, step.origin))
    return chain


def through(array: Any, steps: tuple[Node, ...]) -> Any:
    """The real view of a real array."""
    for step in steps:
        array = step.op.reference(array, **step.attrs)
    return array
