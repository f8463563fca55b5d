"""Paths that part and meet again, and loops, whose head is widened until every iteration fits it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from taut.frontend.builder import Frame, State
from taut.frontend.forms import Form, Forms, are_same
from taut.frontend.inductions import Inductions
from taut.frontend.values import SERIALS, UNBOUND, Array, Made, NeedsUnrolling, Reference, Scalar, Selection
from taut.functions import Unsupported
from taut.graph import Dim, Node
from taut.graph.leaves import CONSTANT
from taut.ir import program as ir

Key = tuple[Any, Any]
MOST_READINGS = 24  # of one loop, and one more for each variable that a change could pass through


class Unmergeable(NeedsUnrolling):
    """No form covers all that an entry of the state holds where paths meet."""

    def __init__(self, key: Key, reason: str) -> None:
        owner, name = key
        what = f"a {owner.kind.__name__} changes as the program runs" if name is None and type(owner) is Made else None
        super().__init__(what or f"`{name}`: {reason}" if str(name)[0] != "." else f"a result: {reason}")
        self.owner = owner


class BecomesArray(Exception):
    """A loop's first iteration turns a number into an array, as `total = 0` and `total += x` do."""


class NoResultYet(Exception):
    """A path ends at a recursive call, since no other path has yet shown what that returns."""


@dataclass(eq=False)
class Join:
    """A place where paths meet."""

    label: ir.Label = field(default_factory=ir.Label)


class Edge(NamedTuple):
    """A path that waits at a join. Its jump is written once every path's values are known."""

    join: Join
    state: State
    block: ir.Block


class Link(NamedTuple):
    """A label's parameter may overlap another, by its position, or else a buffer, by its number."""

    position: int
    is_peer: bool
    other: int


class Mark(NamedTuple):
    """A mark holds all that is needed to undo a statement."""

    state: State
    block: ir.Block
    lengths: tuple[int, ...]
    depth: int


class Flow(Forms):
    """The layer that merges states after branches, and finds the fixed point of a loop."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.edges: list[Edge] = []
        self.speculations: set[tuple[str, Dim]] = set()  # the comparisons of arguments that guards decide
        self._loop_forms: dict[Hashable, dict[Hashable, Form]] = {}
        self._before: State = self.state

    @property
    def call_path(self) -> Hashable:
        """A key that is the same each time that this statement is read by way of the same calls."""
        return tuple((id(frame.body), frame.point) for frame in self.frames)

    def mark(self) -> Mark:
        return Mark(self.state.copy(), self.block, tuple(map(len, self._stacks())), self.depth)

    def _stacks(self) -> tuple[list[Any], ...]:
        return self.block, self.edges, self.notes, self.held, self.frames, self._stores

    def undo(self, mark: Mark) -> None:
        self.state, self.block, self.depth, self.is_reachable = mark.state.copy(), mark.block, mark.depth, True
        for stack, length in zip(self._stacks(), mark.lengths, strict=True):
            del stack[length:]

    def initial(self, key: Key) -> Any:
        """Returns what an entry of the state holds before anything assigns it."""
        owner, name = key
        if type(owner) is Frame:
            return self.lookup_local(owner, name)
        return self.original(owner, name) if type(owner) is Reference else UNBOUND

    def original(self, owner: Reference, name: Any) -> Any:
        """Returns an attribute or an item of an object from outside, as it was before the call."""
        raise NotImplementedError

    def get(self, key: Key) -> Any:
        return self.state.values[key] if key in self.state.values else self.initial(key)

    def is_older(self, value: Any) -> bool:
        return type(value) is Made and any(owner is value for owner, _ in self._before.values)

    def jump(self, join: Join) -> None:
        self.flush_stores()
        self.edges.append(Edge(join, self.state, self.block))
        self.is_reachable = False

    def jump_if(self, condition: Node, join: Join, then: Dim | None = None, otherwise: Dim | None = None) -> None:
        """Branches. `then` is a size that is not negative if the jump is taken, and `otherwise` if it is not."""
        if condition.op is CONSTANT:
            if condition.attrs["value"]:
                self.jump(join)
            return
        self.flush_stores()
        self.emit(branch := ir.If(condition, []))
        self.edges.append(Edge(join, taken := self.state.copy(), branch.then))
        for state, fact in ((taken, then), (self.state, otherwise)):
            state.natural += (fact,) if fact is not None else ()

    def _taken(self, join: Join, start: int) -> list[Edge]:
        edges = self.edges[start:]
        self.edges[start:] = [edge for edge in edges if edge.join is not join]
        return [edge for edge in edges if edge.join is join]

    @contextmanager
    def scope(self, arriving: Callable[[], None] = lambda: None) -> Iterator[Join]:
        """Opens a join. Paths that jump to it, or reach the end, go on after it. `arriving` sets what is live."""
        self.flush_stores()
        join, outer, start, before, symbols = Join(), self.block, len(self.edges), self.state.copy(), self.facts.count
        body: ir.Block = []
        self.block = body
        has_result = True
        try:
            yield join
        except NoResultYet:
            has_result = self.is_reachable = False
        arriving()
        if not any(edge.join is join for edge in self.edges[start:]):
            self._continue_in(outer, body)
            if not has_result:
                raise NoResultYet
            return
        if self.is_reachable:
            self.jump(join)
        edges = self._taken(join, start)
        self.is_reachable = True
        if len(edges) == 1 and edges[0].block is body:  # no condition was left to the program
            self.state = edges[0].state
            self._continue_in(outer, body)
            return
        state = self._merge(join.label, edges, before, symbols)
        outer.append(ir.Scope(join.label, body))
        self.state, self.block = state, outer

    def picked(self, index: Node, values: Sequence[Any]) -> Any:
        """Returns the value at an index that the program computes, or else the last."""
        with self.scope() as end:
            for position, value in enumerate(values):
                self.state.values[end, ".item"] = value
                if position + 1 < len(values):
                    self.jump_if(self.apply("equal", index, position), end)
        return self.state.values.pop((end, ".item"))

    def _continue_in(self, outer: ir.Block, body: ir.Block) -> None:
        outer += body
        self.edges = [edge._replace(block=outer) if edge.block is body else edge for edge in self.edges]
        self.block = outer

    def _enter(self, edge: Edge) -> None:
        self.state, self.block = edge.state, edge.block

    def _differing(self, states: list[State], before: State) -> list[Key]:
        """Returns the live entries that are not the same in all of these states."""
        older = {owner for owner, _ in before.values}
        keys = dict.fromkeys(key for state in states for key in state.values)
        first = states[0].values

        def matters(owner: Any, name: Any) -> bool:
            if type(owner) is Frame:
                return name in owner.live or name[0] == "."
            if type(owner) is Made and not self._is_cell(owner):
                return (any if owner in older else all)(id(owner) in reached(k) for k in range(len(states)))
            return type(owner) is not Selection or owner in older or owner in before.lazy

        @cache
        def reached(position: int) -> set[int]:
            """Returns what one path can reach, which may be newer than the scope and yet older than the branch."""
            current, self.state = self.state, states[position]
            try:
                return set(map(id, self.live_values()))
            finally:
                self.state = current

        return [
            key
            for key in keys
            if not (key in first and all(key in x.values and are_same(first[key], x.values[key]) for x in states))
            and matters(*key)
        ]

    def _is_cell(self, owner: Any) -> bool:
        return any(owner is cell for frame in self.frames for cell in frame.cells.values())

    def _widen(self, form: Form, key: Key, before: State, symbols: int) -> Form:
        self._before = before
        try:
            return self.widened(form, self.get(key), symbols)
        except Unmergeable:
            raise
        except Unsupported as error:
            raise Unmergeable(key, error.reason) from None

    def _merge(self, label: ir.Label, edges: list[Edge], before: State, symbols: int) -> State:
        """Ends each edge with a jump to the label, and returns the state after that label."""
        states = [edge.state for edge in edges]
        if len(edges) > 1 and not self._can_stay_lazy(states, before):
            for edge in edges:
                self._enter(edge)
                self.settle()
        forms: dict[Key, Form] = {}
        for key in self._differing(states, before) if len(edges) > 1 else ():
            for edge in edges:
                self._enter(edge)
                forms[key] = self._widen(forms.get(key, Form()), key, before, symbols)
        jumps = []
        for edge in edges:
            self._enter(edge)
            jumps.append([x for key, form in forms.items() for x in self.arguments_for(form, self.get(key))])
            edge.block.append(ir.Jump(label, jumps[-1]))
        if len(edges) == 1:
            return states[0]
        first = states[0]
        shared = {
            key: x
            for key, x in first.values.items()
            if key in forms or all(are_same(x, s.values.get(key, UNBOUND)) for s in states)
        }
        is_clean = all(state.checkpoint is first.checkpoint and not state.is_dirty for state in states)
        checked, dropped = (
            frozenset.intersection(*(x.checked for x in states)),
            frozenset().union(*(x.dropped for x in states)),
        )
        natural = tuple(fact for fact in first.natural if all(fact in state.natural for state in states))
        self.state = State(
            shared,
            (first if is_clean else before).checkpoint,
            not is_clean,
            first.lazy,
            first.writes,
            first.risks,
            natural,
            checked,
            {view: x for view, x in first.loaded.items() if all(state.loaded.get(view) is x for state in states)},
            dropped,
            before.opened,
        )
        shared.update({key: self.instance(form, label.parameters) for key, form in forms.items()})
        for key in (key for key, form in forms.items() if form.count == 1 and form.kinds in ((int,), (np.int64,))):
            self._bound(shared[key], [(state.values.get(key), state.natural) for state in states])
        for arguments in jumps:
            self.link(label, links_among(arguments))
        return self.state

    def _bound(self, merged: Any, paths: list[tuple[Any, Sequence[Dim]]]) -> None:
        """Gives an integer the bounds that hold on every path, as after `if k > last: k = last`."""
        facts = self.facts
        if type(merged) is Scalar and all(type(x) in (Scalar, int, np.int64) for x, _ in paths):
            sizes = [(facts.size_of(self.scalar_node(x)), known) for x, known in paths]
            facts.narrow(merged.node, *(facts.common_bound(sizes, sign) for sign in (1, -1)))

    def link(self, label: ir.Label, links: Iterable[Link]) -> None:
        parameters: list[Any] = label.parameters
        for position, is_peer, other in links:
            parameters[position].link(parameters[other] if is_peer else self.buffers[other])

    def _can_stay_lazy(self, states: list[State], before: State) -> bool:
        """Tells whether the paths have put off the very same work, so that it can wait past their join."""
        first = states[0]
        if any(
            x.is_dirty
            or (x.checkpoint, x.lazy, x.writes, x.risks) != (first.checkpoint, first.lazy, first.writes, first.risks)
            for x in states
        ):
            return False
        values = [state.values.get(key) for key in self._differing(states, before) for state in states]
        return not any(type(x) in (Array, Selection) for x in self.reachable_from(values))

    def repeat(
        self,
        loop: ir.Loop,
        own: set[Key],
        inductions: Inductions,
        iteration: Callable[[Join], None],
        at_head: Callable[[], None],
        ending: Callable[[], None],
        may_peel: bool,
    ) -> None:
        """Adds a loop. `iteration` reads the body once, and `ending` what follows a counted loop's last iteration.

        `own` are the entries that the iteration sets for itself.
        """
        hints = self._loop_forms.setdefault(self.call_path, {})
        at_head()
        self.settle()
        self.state.loaded = {}
        mark, entry, symbols, buffers = self.mark(), self.state, self.facts.count, len(self.buffers)
        symbols = symbols if loop.counter is None else self.facts.symbol_of(loop.counter).order - 1
        forms = {
            key: self._widen(hints[_hint(key)], key, entry, symbols) for key in entry.values if _hint(key) in hints
        }
        inductions.start(loop, forms)
        links: set[Link] = set()
        is_dirty = entry.is_dirty
        for reading in count():
            if reading > MOST_READINGS + len(entry.values):
                raise NeedsUnrolling("each iteration changes something that the earlier ones did not")
            self.undo(mark)
            loop.label, loop.body, loop.done = ir.Label(), [], []
            loop.arguments = [x for key, form in forms.items() for x in self.arguments_for(form, self.get(key))]
            self.state.values.update(inductions.at_head())
            outer, start, head = self.block, len(self.edges), self.state
            head.values.update({key: self.instance(form, loop.label.parameters) for key, form in forms.items()})
            links |= links_among(loop.arguments, buffers)
            self.link(loop.label, links)
            head.is_dirty, self.state, self.block = is_dirty, head.copy(), loop.body
            self.state.is_dirty = is_dirty
            serial = next(SERIALS)
            try:
                iteration(again := Join(loop.label))
            except NoResultYet:
                self.is_reachable = False
            if self.is_reachable:
                self.jump(again)
            at_head()
            wider, found = dict(forms), set(links)
            edges = self._taken(again, start)
            is_revised = inductions.revise(head, [edge.state for edge in edges])
            for edge in edges:
                self._enter(edge)
                self.settle()
                for key in (*forms, *self._differing([head, edge.state], entry)):
                    if key not in own and key not in inductions.steps:
                        self.state = entry
                        form = wider.get(key) or self._widen(Form(), key, entry, symbols)
                        self.state = edge.state
                        wider[key] = self._widen(form, key, entry, symbols)
            if may_peel and any(form.array and form.kinds for form in wider.values()):
                raise BecomesArray
            for edge in edges if wider == forms else ():
                self._enter(edge)
                with self.going_round(serial):
                    arguments = [x for key, form in forms.items() for x in self.arguments_for(form, self.get(key))]
                edge.block.append(ir.Jump(loop.label, arguments))
                found |= links_among(arguments, buffers)
            gets_dirty = is_dirty or any(x.state.is_dirty or x.state.checkpoint is not entry.checkpoint for x in edges)
            is_settled = (wider, found) == (forms, links) and not is_revised
            if is_settled and (gets_dirty == is_dirty or self.frames[-1].is_resumable):
                break
            forms, links, is_dirty = wider, found if wider == forms else set(), gets_dirty
        hints.update({_hint(key): form for key, form in forms.items() if form.is_number})
        outer.append(loop)
        self.is_reachable = loop.counter is not None
        if self.is_reachable:
            head.is_dirty, self.state, self.block = gets_dirty, head, loop.done
            head.values.update(inductions.at_end())
            ending()
        self.block = outer


def _hint(key: Key) -> Hashable:
    return (key[0].body, key[1]) if type(key[0]) is Frame else key


def links_among(arguments: list[Node | ir.View], newest: float = float("inf")) -> set[Link]:
    """Returns what the parameters for these arguments may overlap. Buffers past `newest` die with an iteration."""
    views = [(k, x.buffer) for k, x in enumerate(arguments) if isinstance(x, ir.View) and x.buffer.array is None]
    peers = {Link(j, True, k) for j, a in views for k, b in views if j < k and a.may_overlap(b)}
    return peers | {Link(k, False, number) for k, buffer in views for number in buffer.overlaps if number <= newest}
