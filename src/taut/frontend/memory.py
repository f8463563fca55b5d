"""Arrays as NumPy has them, with the work on them put off for as long as nobody could tell.

A new array is a graph until something needs its memory. A write to memory waits too. `settle` then does all that is
still wanted in one Compute statement, which is where fusion happens.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from taut import graph
from taut.frontend import failures, strides
from taut.frontend.builder import Frame, NeedsSettling
from taut.frontend.inputs import Inputs
from taut.frontend.values import (
    Array,
    Choice,
    Made,
    ReadOnly,
    Scalar,
    Selected,
    Selection,
    Storage,
    parts_of,
)
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.leaves import CONSTANT, DATA, INPUT
from taut.graph.movement import BROADCAST, LAY_OUT, VIEWS, written_through
from taut.graph.sizes import dense_strides, volume
from taut.ir import program as ir
from taut.planner.inlining import MAY_STOP


def replayed(node: Node, steps: Sequence[Node]) -> list[Node]:
    """Returns a node, and the result of each view in turn when the steps are applied to it."""
    chain = [node]
    for step in steps:
        chain.append(Node(step.op, (chain[-1],), step.attrs, step.shape, step.dtype, step.origin))
    return chain


class Memory(Inputs):
    """The layer that puts off array work, and emits it as `Compute` statements when memory is needed."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.held: list[Any] = []  # operands that have been evaluated and are still needed
        self.has_earlier_work = False  # the statement began with work that earlier ones had put off
        self.depth = 0  # of the loops and branches that are decided when the program runs
        self.counters: list[tuple[Any, Any]] = []  # for each open loop, the entry that counts it, and its line
        self.has_loops = False
        self.logs_stores = False  # so that the statement can still be handed to CPython after them
        self.subroutines: list[Any] = []  # that are being read. In those, writes of whole arrays are logged too
        self.copied: dict[ir.Statement, ir.Buffer] = {}  # the places from which a copy stands for an array
        self._stores: list[ir.Store | ir.Access] = []
        self._views: dict[Node, ir.View] = {}  # what each leaf, and each of the graph's views of one, reads
        self.tangled: list[ir.Buffer] = []  # that `as_strided` has made views of
        self._leaves: dict[ir.View, Node] = {}
        self._scalars: dict[Node, Node] = {}
        self._scalar_leaves: dict[tuple[Node, bool], Node] = {}
        self._chains: dict[tuple[Node, tuple[Node, ...]], Node] = {}

    def new_array(self, node: Node, order: Sequence[int] | None = None, is_scalar: bool = False) -> Array:
        """Makes an array that has a graph and no memory yet."""
        storage = self.new_storage(tuple(map(self.facts.polynomial, node.shape)), node.dtype, order)
        self.state.lazy[storage] = graph.astype(node, node.dtype) if node.weak else node
        return Array(storage, storage.layout, is_scalar=is_scalar and not node.shape)

    def new_storage(self, shape: Any, dtype: Any, order: Sequence[int] | None = None) -> Storage:
        return Storage(ir.View(self.buffer(), 0, shape, dense_strides(shape, order), dtype))

    def operand(self, scalar: Scalar) -> Node:
        """Returns a scalar as a leaf of a graph over arrays."""
        node, weak = scalar.node, scalar.kind in (int, float, complex)
        if self.is_graph:
            return graph.weaken(node) if weak else node
        if (node, weak) not in self._scalar_leaves:
            name = self.source_name(scalar.source) if scalar.source else "an input"
            leaf = self._scalar_leaves[node, weak] = Node(INPUT, (), {"name": name}, (), node.dtype, weak=weak)
            self._scalars[leaf] = node
        return self._scalar_leaves[node, weak]

    def _leaf(self, view: ir.View) -> Node:
        if view not in self._leaves:
            leaf = self._leaves[view] = strides.stand_in(self.facts, view)
            for array, source in reversed(self.arrays):
                if array.view.buffer is view.buffer:  # a message counts its indices within the view
                    leaf.attrs = {"name": self.source_name(source) + "[...]" * (array.view != view)}
            self._views[leaf] = view
        return self._leaves[view]

    def operand_of(self, leaf: Node) -> ir.View | Node:
        """Returns the view or the scalar that a graph's leaf stands for."""
        if leaf.op is INPUT:
            return self._views.get(leaf) or self._scalars[leaf]
        array = leaf.attrs["array"]
        array = array if array.flags.aligned and array.dtype.isnative else array.astype(leaf.dtype)
        steps = tuple(stride // array.itemsize for stride in array.strides)
        return ir.View(self.buffer(array), 0, array.shape, steps, array.dtype)

    def _through(self, node: Node, array: Array) -> Node:
        assert array.steps is not None
        if array.steps and (node, array.steps) not in self._chains:
            self._chains[node, array.steps] = replayed(node, array.steps)[-1]
        return self._chains[node, array.steps] if array.steps else node

    def is_apart(self, a: ir.View, b: ir.View) -> bool:
        return strides.are_apart(self.facts, a, b, self.state.natural)

    def node_of(self, array: Array) -> Node:
        """Returns a graph for the array's present values."""
        self.flush_stores()
        storage, view = array.storage, array.view
        base = self.state.lazy.get(storage) or self.base_nodes.get(storage)
        if base is not None and array.steps is not None:
            return self._through(base, array)
        for target, value in self.state.writes if base is None else ():
            if target == view:
                return value
            if target == storage.layout and array.steps is not None:
                return self._through(value, array)
        self.require_memory(array)
        if array.steps is None:
            return self._leaf(view)
        self._views[node := self._through(self._leaf(storage.layout), array)] = view
        return node

    def require_memory(self, array: Array) -> None:
        """Makes the array's memory hold its values."""
        if array.storage in self.state.lazy or not all(self.is_apart(x, array.view) for x, _ in self.state.writes):
            self.settle([array])
        if array.storage in self.base_nodes:
            raise Unsupported("it needs the values of arrays")
        if array.storage in self.state.dropped:
            raise AssertionError("an array was taken for dead")

    def load(self, array: Array) -> Node:
        """Returns the value of an array of rank 0."""
        if self.is_graph:
            return self.node_of(array)
        self.require_memory(array)
        self.flush_stores()
        if array.view not in self.state.loaded:
            self.emit(ir.Load(result := self.variable(array.dtype), array.view))
            self.state.loaded = self.state.loaded | {array.view: result}
        return self.state.loaded[array.view]

    def store(self, array: Array, value: Node) -> None:
        """Writes one element. That waits for the end of the statement, so that its checks can come first."""
        self.check_writable(array)
        self.settle([array])
        self._stores.append(ir.Store(array.view, value))

    def store_item(self, access: ir.Access) -> None:
        """Changes a real container. That waits for the end of the statement, as `store` does."""
        self.settle()
        self._stores.append(access)

    @property
    def has_resizes_waiting(self) -> bool:
        return any(
            isinstance(x, ir.Access) and (x.action != "set" or x.kinds[-1] not in (list, bytearray))
            for x in self._stores
        )

    def fill(self, target: ir.View, value: Node | Array) -> None:
        """Fills at once a piece of memory that nothing is waiting to read, with a scalar or with an array's values."""
        node = self.node_of(value) if isinstance(value, Array) else self.operand(Scalar(value.dtype.type, value))
        self._emit_compute([], [(target, graph.broadcast_to(node, self._leaf(target).shape))], False)

    def note_copy(self, *arrays: Array) -> None:
        """Notes that from here on a copy stands for a reference, so that no write may reach these arrays."""
        self.settle(arrays)
        for array in arrays:
            self.emit(marker := ir.Let(self.truth(True)))
            self.copied[marker] = array.view.buffer

    def flush_stores(self) -> None:
        """Emits the stores that are waiting."""
        stores, self._stores = self._stores, []
        for store in stores:
            if isinstance(store, ir.Access):
                self.emit(replace(store, exit=self.exit_for_errors()))
                self.state.is_dirty = True
                continue
            if not (self.logs_stores and self._saved(store.target)):
                self.touch(store.target.buffer)
            self.emit(store)

    def _saved(self, target: ir.View) -> bool:
        """Logs what a view holds, if writing it would otherwise spoil the checkpoint."""
        if spoils := not self.state.is_dirty and self._is_in_checkpoint(target.buffer):
            self.emit(ir.Save(target, self.exit()))
        return spoils

    def called(self, name: str, arrays: Sequence[Array]) -> None:
        """Tells `finite=True` that a library call has given these arrays."""

    def load_alone(self, node: Node) -> Node:
        """Computes a graph of rank 0 now, with everything else still put off."""
        if self.is_graph:
            return node
        view = self.computed_alone(node).view
        self.emit(ir.Load(result := self.variable(node.dtype), view))
        return result

    def computed_alone(self, node: Node) -> Array:
        """Gives one graph memory now, with everything else still put off."""
        storage = self.new_storage(tuple(map(self.facts.polynomial, node.shape)), node.dtype)
        self._emit_compute([(storage.layout, node)], [], bool(failures.fallible([node])))
        return Array(storage, storage.layout)

    def _reads(self, roots: Iterable[Node]) -> Iterator[tuple[Node, ir.View]]:
        return ((node, self._views[node]) for node in graph.topological(roots, self._views) if node in self._views)

    def _reads_beside(self, roots: Iterable[Node], target: ir.View) -> bool:
        """Tells whether a graph may read some of the target, other than as that very view."""
        return any(view != target and not self.is_apart(view, target) for _, view in self._reads(roots))

    def write(self, array: Array, value: Node) -> None:
        """Does `array[...] = value`, for a value of the array's shape and dtype."""
        self.flush_stores()
        storage, view, state = array.storage, array.view, self.state
        self.check_writable(array)
        if 0 in view.shape:
            return
        is_whole = view == storage.layout
        if storage in state.lazy and array.steps is not None and (is_whole or not self.has_loops):
            state.lazy[storage] = written_through(replayed(state.lazy[storage], array.steps)[:0:-1], value)
            return
        others = [(target, node) for target, node in state.writes if target != view]
        is_hazard = storage in state.lazy or any(not self.is_apart(target, view) for target, _ in others)
        is_hazard = is_hazard or self._reads_beside((node for _, node in others), view)
        is_hazard = is_hazard or any(self._reads_beside([value], target) for target, _ in others)
        if self.has_earlier_work and (
            is_hazard or (self._reads_beside([value], view) and self._copies_are_pending(view))
        ):
            raise NeedsSettling
        if is_hazard and self._outlasts_settling(value):
            self.settle([array])
            others = []
        elif is_hazard:
            kept = self.new_array(value)
            self.settle([array, kept])
            value, others = self.node_of(kept), []
        self.state.writes = (*others, (view, value))

    def _outlasts_settling(self, value: Node) -> bool:
        """Tells whether a graph only views memory that no waiting write changes, so that it needs no temporary."""
        is_view = all(node.op in VIEWS or not node.args for node in graph.topological([value]))
        return is_view and all(self.is_apart(view, x) for _, view in self._reads([value]) for x, _ in self.state.writes)

    def _copies_are_pending(self, view: ir.View) -> bool:
        """Tells whether a live array is a copy of this memory, which is better made first and then read."""
        lazy = (self.state.lazy.get(x.storage) for x in self.live_values() if type(x) is Array and x.ndim)
        sources = (node.args[0] if node.op is LAY_OUT else node for node in lazy if node is not None)
        return any(node in self._views and self._views[node].buffer is view.buffer for node in sources)

    def check_writable(self, array: Array) -> None:
        if not array.writable or array.is_scalar:
            raise ReadOnly
        view, whole = array.view, array.storage.layout
        is_tangled = any(map(view.buffer.may_overlap, self.tangled)) or strides.overlaps_itself(self.facts, whole)
        if strides.overlaps_itself(self.facts, view, is_tangled):
            raise Unsupported("it writes to an array that overlaps itself")
        self.require_writable(array.view.buffer)

    def take_risks(self, roots: Sequence[Node], operands: Iterable[Node]) -> None:
        """Notes the new nodes that can fail, so that they are computed even if nothing uses them."""
        self.state.risks += tuple(failures.fallible(roots, set(operands)))

    def touch(self, buffer: ir.Buffer) -> None:
        """Notes a write to a buffer, after which a checkpoint that refers to it no longer holds."""
        self.state.is_dirty |= self._is_in_checkpoint(buffer)

    def _is_in_checkpoint(self, buffer: ir.Buffer) -> bool:
        return (checkpoint := self.state.checkpoint) is not None and min(buffer.overlaps) <= checkpoint.buffers

    def live_values(self, extra: Iterable[Any] = (), held: bool = True) -> list[Any]:
        """Returns every value that the function can still reach."""
        return self.reachable_from(self._roots(extra, held))

    def references_among_live(self) -> list[Any]:
        """Returns each live value as often as something refers to it."""
        roots = self._roots((), True)
        live = self.reachable_from(roots)
        inside = (
            x for (owner, _), x in self.state.values.items() if type(owner) is Made and any(owner is y for y in live)
        )
        return [*roots, *inside, *(part for value in live for part in parts_of(value))]

    def _roots(self, extra: Iterable[Any], held: bool) -> list[Any]:
        roots = [*self.held[: len(self.held) * held], *extra]
        for (owner, name), value in self.state.values.items():
            if (name in owner.live or name[0] == ".") if type(owner) is Frame else type(owner) not in (Made, Selection):
                roots.append(value)
        for frame in self.frames:
            roots += [*frame.cells.values(), *(x for scope in frame.scopes for x in scope.values())]
        return roots

    def reachable_from(self, roots: Iterable[Any]) -> list[Any]:
        contents: dict[Any, list[Any]] = {}
        for (owner, _), value in self.state.values.items():
            contents.setdefault(owner, []).append(value)
        pending, found = list(roots), {}
        while pending:
            if id(value := pending.pop()) not in found:
                found[id(value)] = value
                pending += contents.get(value, ()) if type(value) in (Made, Selection) else parts_of(value)
        return list(found.values())

    def settle(self, extra: Iterable[Any] = ()) -> None:
        """Gives memory to every array that is still live, and makes the writes that were put off."""
        self.flush_stores()
        state = self.state
        if state.is_settled:
            return
        if self.is_graph:
            raise Unsupported("it needs the values of arrays")
        if self.has_earlier_work and state.writes:
            raise NeedsSettling
        live = self.live_values(extra)
        selections = [(x, state.lazy[x]) for x in live if type(x) is Selection and x in state.lazy]
        made = cache(self._as_array)
        parts = [[made(self.selectable(x) if x.axis is None else x.mask), made(x.mask)] for _, x in selections]
        wanted = {x.storage for x in (*live, *(x for pair in parts for x in pair)) if type(x) is Array}
        results = [(storage.layout, node) for storage, node in state.lazy.items() if storage in wanted]
        state.dropped |= state.lazy.keys() - wanted
        writes, risks = state.writes, state.risks
        state.lazy, state.writes, state.risks = {}, (), ()
        with self.facts.agreement.unheard():
            self._compute(results, writes, risks)
        for (selection, selected), (whole, mask) in zip(selections, parts, strict=True):
            state.values[selection, None] = self.compressed(whole, mask, selected)

    def can_unroll(self) -> bool:
        """Tells whether the innermost loop could be written out. Asking pins its count."""
        return False

    def key_for(self, array: Any, key: Any) -> Any:
        """Returns an index as it is to be used. Export turns a mask that is no plain selection into positions."""
        return key

    def option_for(self, choice: Choice) -> int:
        """Picks the option to go on with where one is needed."""
        raise NotImplementedError

    def selectable(self, selected: Selected) -> Node:
        """Returns the graph that a selection takes its elements from."""
        return selected.whole

    def compressed(self, whole: Array, mask: Array, selected: Selected) -> Array:
        raise NotImplementedError

    def _as_array(self, node: Node) -> Array:
        view = self._views.get(node)
        if (
            view is not None
            and strides.is_dense(view)
            and all(self.is_apart(view, target) for target, _ in self.state.writes)
        ):
            return Array(Storage(view), view, None, is_base=False)
        return self.new_array(node)

    def _compute(
        self, results: list[tuple[ir.View, Node]], writes: Sequence[tuple[ir.View, Node]], risks: Sequence[Node]
    ) -> None:
        """Emits the work that was put off. A write that reads its own target goes through a temporary."""
        for check in failures.checks(risks, [node for _, node in (*results, *writes)]):
            results.append((self.new_storage((), check.dtype).layout, check))
        blank = [view for view, node in results if self.has_loops and _is_zeros(node)]
        results = [(view, node) for view, node in results if view not in blank]
        direct, copies = [], []
        for target, value in writes:
            node = self._with_copies(value, target) if len(writes) == 1 else value
            if self._reads_beside([node], target):
                order = strides.order_of(self.facts, len(target.shape), [target])
                results.append((view := self.new_storage(target.shape, target.dtype, order).layout, node))
                copies.append((target, self._leaf(view)))
            else:
                direct.append((target, node))
        is_seen = any(self._reads_beside((node for _, node in results), target) for target, _ in direct)
        is_joint = not is_seen and (len(direct) == 1 or not copies)
        for view in blank:
            self.emit(ir.Allocate(view, self.exit_for_errors()))
        if is_joint:
            self._emit_compute(results, direct, bool(risks))
        else:
            self._emit_compute(results, [], bool(risks))
            self._emit_compute([], direct, bool(failures.fallible(node for _, node in direct)))
        for copy in copies:
            self._emit_compute([], [copy], False)

    def _with_copies(self, root: Node, target: ir.View) -> Node:
        """Makes a graph that reads only a little of its target, such as one row, read a copy of that instead."""
        beside = {x: view for x, view in self._reads([root]) if view != target and not self.is_apart(view, target)}
        spare = volume(target.shape) - 4 * sum(volume(view.shape) for view in beside.values())
        if not beside or not self.facts.is_early(spare) or not self.is_at_least(spare):
            return root
        copies = {node: self.new_storage(view.shape, view.dtype).layout for node, view in beside.items()}
        self._emit_compute([(view, node) for node, view in copies.items()], [], False)
        return graph.interpret([root], graph.with_args, {node: self._leaf(view) for node, view in copies.items()})[0]

    def exit_for_errors(self) -> ir.Exit:
        """Returns the exit for an exception. Nothing runs again then, so writes since the checkpoint do no harm."""
        raise NotImplementedError

    def alarm(self, results: Sequence[ir.View], writes: Sequence[ir.View]) -> ir.Alarm | None:
        """Returns what `finite=True` does if one of these outputs is not finite."""
        return None

    def _emit_compute(
        self, results: list[tuple[ir.View, Node]], writes: Sequence[tuple[ir.View, Node]], can_fail: bool
    ) -> None:
        if not (results or writes):
            return
        roots = [node for _, node in (*results, *writes)]
        targets = {target: strides.stand_in(self.facts, target) for target, _ in writes}
        for target, leaf in targets.items():
            leaf.attrs = self._leaf(target).attrs
        twins = {node: targets[view] for node, view in self._reads(roots) if view in targets}
        roots = graph.interpret(roots, graph.with_args, twins) if twins else roots
        operands: dict[Node, ir.View | Node] = {leaf: target for target, leaf in targets.items()}
        for node in graph.topological(roots):
            if node.op in (DATA, INPUT) and node not in operands:
                operands[node] = self.operand_of(node)
        can_fail = can_fail or any(node.op in MAY_STOP for node in graph.topological(roots))
        exit = self.exit() if can_fail else self.exit_for_errors()
        placed = [(view, root) for (view, _), root in zip(results, roots, strict=False)]
        stored = list(zip(targets.values(), roots[len(results) :], strict=True))
        unsaved = [target for target in targets if not (self.logs_stores and self.subroutines and self._saved(target))]
        self.emit(ir.Compute(operands, placed, stored, exit, self.alarm([view for view, _ in results], list(targets))))
        for target in unsaved:
            self.touch(target.buffer)


def _is_zeros(node: Node) -> bool:
    while node.op in (BROADCAST, LAY_OUT):
        node = node.args[0]
    return node.op is CONSTANT and not any(node.dtype.type(node.attrs["value"]).tobytes())
