"""The work that a call has put off, and the moment at which it is done."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any
from weakref import WeakSet, ref

import numpy as np

from taut import graph
from taut.graph import Node, reference
from taut.graph.movement import LAY_OUT, UPDATE
from taut.planner.layouts import Strides, memory_order
from taut.runtime.devices import CPU, device_of, moved
from taut.runtime.program import compute
from taut.runtime.routes import Source
from taut.tracing import failures, layout
from taut.tracing.engine import OWN_ERRORS, Engine, on_host
from taut.tracing.recording import Recording
from taut.tracing.storage import Storage, View, through
from taut.tracing.stores import Store


class Memory:
    """Every storage of one call. A flush computes all that are alive, so that nothing pending reads stale memory."""

    def __init__(self, recording: Recording, engine: Engine, real: Callable[[Any], Any]) -> None:
        self.recording = recording
        self.engine = engine
        self.log: list[tuple[Node, Storage | None]] = []  # each operation in order, with the storage it wrote to
        self.written: dict[Storage, None] = {}  # shared storages whose arrays are out of date
        self.stores: dict[tuple[int, str], Store] = {}  # by the id of an object and the name of its attribute
        self.flushes = 0
        self._real = real  # gives the value that a proxy stands for
        self._private: list[ref[Storage]] = []
        self._shared: WeakSet[Storage] = WeakSet()
        self._strides: dict[Node, Strides] = {}

    def defer(self, node: Node) -> Storage:
        """A new array with this value."""
        storage = Storage(node)
        self._private.append(ref(storage))
        self.log.append((node, None))
        return storage

    def admit(self, array: Any, source: Source | None) -> Storage:
        """An array from outside, which is an input of the replay if it has a source."""
        if any(_overlap(array, other.array) for other in self.written):
            self.flush("it reads an array that overlaps one that it has written to")
        source = source if self.recording.guarding else None
        storage = Storage(None, array, None if source is None else self.recording.input(source, array))
        storage.source, storage.writable = source, type(array) is np.ndarray and array.flags.writeable
        self._share(storage)
        return storage

    def _share(self, storage: Storage) -> None:
        storage.shared = True
        self._shared.add(storage)

    def expose(self, view: View, read_only: bool = False) -> Any:
        """The real array or scalar of a view whose storage is up to date."""
        storage = view.storage
        if device_of(storage.array) != CPU and (view.scalar or read_only) and math.prod(view.described.shape) == 1:
            real = moved(compute([view.node], self.recording.feeds)[0] if view.steps else storage.array, CPU)
            return real[()] if view.scalar else real  # Python needs this one number
        real = through(on_host(storage.array), view.steps) if view.exposed is None else on_host(view.exposed)
        if view.scalar or read_only:
            return real[()] if view.scalar else real
        if storage.source is not None:
            self.engine.protect(storage.array)
        if not storage.shared:
            self._share(storage)
        view.exposed = real
        return real

    def constant(self, view: View, fresh: bool = False) -> Any:
        """The real value of a view, or None if it depends on one of the caller's arrays.

        The call stays replayable, with guards on the scalars that this took. No node reads `fresh` memory yet.
        """
        storage = view.storage
        if storage.shared or not self.recording.replayable or not self.recording.pin(storage.node):
            return None
        if fresh or storage.pending is not None:
            storage.hold(np.array(reference.evaluate([self.laid_out(storage)], self.recording.feeds)[0]))
        real = through(storage.array, view.steps)
        return real[()] if view.scalar else real

    def strides(self, view: View) -> Strides:
        """What NumPy's strides would be. The storage is then bound to have them."""
        storage = view.storage
        if storage.strides is None:
            if storage.array is not None:
                storage.strides = layout.of_array(storage.array)
            else:
                whole = graph.lay_out(storage.node, self._order(storage.node))
                storage.strides = layout.of_node(whole, [()])
        strides = storage.strides
        for step in view.steps:
            strides = layout.of_node(step, [strides])
        return strides

    def order(self, view: View) -> list[int]:
        """Its axes from the outermost in memory."""
        shape = view.described.shape
        return memory_order(len(shape), [(shape, self.strides(view))])

    def _order(self, root: Node) -> list[int]:
        known, feeds = self._strides, self.recording.feeds
        for node in graph.topological([root], known) if root.ndim > 1 else ():
            if node in feeds and node.shape:
                known[node] = layout.of_array(feeds[node])
            elif node not in known:
                known[node] = layout.of_node(node, [known[arg] for arg in node.args])
        return memory_order(root.ndim, [(root.dims, known[root])] if root.ndim > 1 else [])

    def laid_out(self, storage: Storage) -> Node:
        """A storage's value, in the order that NumPy would give it. A library call may not keep to that by itself."""
        node = storage.node
        if node.ndim < 2 or not self.engine.runs:
            return node
        bound = storage.strides
        order = self._order(node) if bound is None else memory_order(node.ndim, [(node.dims, bound)])
        if bound is None and order == sorted(order):
            return node
        return Node(LAY_OUT, (node,), {"order": tuple(order)}, node.shape, node.dtype, node.origin)

    def can_write(self, view: View) -> bool:
        """Whether a write can be put off: NumPy would allow it, and no other storage would have to see it."""
        storage = view.storage
        if not view.writable:
            if device_of(storage.array) != CPU and not storage.writable:  # NumPy cannot be left to say so
                raise ValueError("assignment destination is read-only")
            return False
        if not storage.shared or storage in self.written:
            return True
        array = storage.array
        if layout.overlaps_itself(array.shape, layout.of_array(array)):
            return False
        return not any(other is not storage and _overlap(array, other.array) for other in self._shared)

    def write(self, view: View, value: Node) -> None:
        storage = view.storage
        if storage.node.ndim > 1 and self.engine.runs:
            self.strides(view)
        if storage.shared:
            self.written[storage] = None
        elif storage.pending is None:
            self._private.append(ref(storage))
        storage.pending = view.base_after(value)
        if storage.pending.op is not UPDATE:
            storage.pending = self.laid_out(storage)
        self.log.append((storage.pending, storage))

    def writes(self) -> dict[Node, Node]:
        return {storage.leaf: storage.node for storage in self.written}

    def history(self) -> list[Node]:
        return [node for node, _ in self.log]

    def pending(self) -> list[Storage]:
        """The private storages that are alive and not yet computed."""
        alive = dict.fromkeys(weak() for weak in self._private)
        return [storage for storage in alive if storage and storage.pending is not None and not storage.shared]

    def flush(self, reason: str, final: Callable[[Storage], bool] = lambda storage: False) -> None:
        """Complete every pending read, write and check. `final` picks out the call's results."""
        self.recording.stop(reason)
        stores, self.stores = self.stores, {}
        if self.log:
            self._compute(reason, final)
        for owner, name, value in stores.values():
            setattr(owner.target, name, self._real(value))

    def _compute(self, reason: str, final: Callable[[Storage], bool]) -> None:
        live = self.pending()
        outputs, writes = [self.laid_out(storage) for storage in live], self.writes()
        feeds = self.recording.feeds | {storage.leaf: storage.array for storage in self.written}
        try:
            checks = failures.checks(self.history(), [*outputs, *writes.values()])
            if outputs or writes or checks:
                results = self.engine.compute([*outputs, *checks], feeds, writes, reason, [final(s) for s in live])
                for storage, array in zip(live, results, strict=False):
                    storage.hold(array)
            for storage in self.written:
                storage.pending = None
        except OWN_ERRORS:
            raise
        except Exception:
            self._fail_in_order(feeds)
            raise
        finally:
            self.forget()

    def _fail_in_order(self, feeds: dict[Node, Any]) -> None:
        """Raise NumPy's own error, having stored the writes that came before it."""
        values, stores = dict(feeds), {}
        try:
            for node, storage in self.log:
                with np.errstate(all="ignore"):
                    (values[node],) = graph.interpret([node], reference.evaluate_node, values)
                if storage in self.written:
                    stores[storage] = np.array(values[node])
        except Exception as error:
            for storage, value in stores.items():
                self.engine.protect(storage.array)
                storage.array[...] = value
            raise error from None

    def forget(self) -> None:
        self.flushes += 1
        self.log, self.written, self._private, self._strides = [], {}, [], {}


def _overlap(first: Any, second: Any) -> bool:
    return type(first) is np.ndarray and type(second) is np.ndarray and np.may_share_memory(first, second)
