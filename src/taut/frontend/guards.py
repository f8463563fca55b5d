"""Where a program finds the things outside it, and the guards that keep each reading of them true."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from taut.frontend.builder import Builder
from taut.frontend.values import UNBOUND, ManyItems, Outside, Reference, Restart
from taut.graph.walk import exact
from taut.ir import program as ir
from taut.runtime.matching import read
from taut.runtime.routes import MISSING, Attribute, Guard, Held, Item, Source

_UNSPOKEN = ("_array", "__dict__", "__func__", "cell_contents", "definition", "function")


def key_of(source: Source) -> Any:
    """Returns a hashable key that is equal for sources which read the same thing."""
    if isinstance(source, Held):
        return id(source.value)
    if isinstance(source, Item):
        return key_of(source.container), exact(source.key)
    return (key_of(source.owner), source.name) if isinstance(source, Attribute) else source


class Guards(Builder):
    """The layer that keeps a program's sources, its inputs and its guards."""

    def __init__(self, arguments: Sequence[Any], seen: dict[Hashable, Any], is_graph: bool) -> None:
        """`seen` remembers sizes from one specialisation to the next. None stands for one that has varied."""
        super().__init__(is_graph)
        self.arguments, self.seen = arguments, seen
        self.guards: list[Guard] = []
        self.sources: list[Source] = []
        self.inputs: list[ir.Input] = []
        self._is_changed: dict[Reference, bool] = {}  # whether the program changes each, or else guards speak of it
        self.argument_names: Sequence[str] = ()
        self._cell_names: dict[Hashable, str] = {}
        self._looked_up: dict[Hashable, Source] = {}
        self._guarded: set[Hashable] = set()
        self._positions: dict[Hashable, int] = {}
        self._resolved: dict[Hashable, Any] = {}

    def example(self, source: Source) -> Any:
        """Returns what a source gives in the call that is being compiled."""
        return read(source, self.arguments)

    def guard(self, source: Source, test: Any, expected: Any) -> None:
        """Makes a test of a source a condition for using this program."""
        key = key_of(source), test, key_of(expected) if test in ("same", "other") else id(expected)
        if not isinstance(source, Held) and key not in self._guarded:
            self._guarded.add(key)
            self.guards.append(Guard(source, test, expected))

    def given(self, source: Source, described: ir.Input = ir.Input(None, None)) -> ir.Object:  # noqa: B008
        """Returns an expression for the real object that a source gives."""
        is_held = isinstance(source, Held) and described.kind is None
        return ir.Held(source.value) if is_held else self.as_input(source, described)  # type: ignore[union-attr]

    def as_input(self, source: Source, described: ir.Input = ir.Input(None, None)) -> ir.Given:  # noqa: B008
        """Makes a source one of the program's inputs, once."""
        position = self._positions.setdefault(key_of(source), len(self.sources))
        if position == len(self.sources):
            self.sources.append(source)
            self.inputs.append(described)
        elif described.kind is not None:
            self.inputs[position] = described
        return ir.Given(position)

    def lookup(self, source: Source) -> Any:
        """Returns what a source gives as an unread value, or UNBOUND if it gives nothing."""
        if self.example(source) is MISSING:
            self.guard(source, "is", MISSING)
            return UNBOUND
        self._looked_up[key_of(source)] = source
        return Outside(source)

    def all_guards(self) -> list[Guard]:
        """Returns the guards, and one that each value which was only passed on is still there."""
        unread = (source for key, source in self._looked_up.items() if key not in self._resolved)
        return [*self.guards, *(Guard(source, "other", Held(MISSING)) for source in unread)]

    def make_live(self, container: Reference) -> None:
        """Restarts the reading, after which only the running program looks into this container."""
        if ("live", key_of(container.source)) not in self.seen:
            self.seen["live", key_of(container.source)] = True
            raise Restart

    def use_container(self, container: Reference, changes: bool) -> None:
        """Notes a read or a change. Guards can speak of a container only if the program does not change it."""
        if not changes and ("live", key_of(container.source)) in self.seen:
            raise ManyItems(f"it takes all of a {container.kind.__name__} that changes as the program runs")
        if self._is_changed.setdefault(container, changes) != changes:
            self.make_live(container)

    def guarded_containers(self) -> list[Source]:
        items = (*self._looked_up.values(), *self.sources, *(guard.source for guard in self.guards))
        read = [source.container for source in items if isinstance(source, Item)]
        return [*read, *(container.source for container, changes in self._is_changed.items() if not changes)]

    def source_name(self, source: Source) -> str:
        """Returns the user's name for what a source gives."""
        if isinstance(source, Attribute):
            return self.source_name(source.owner) if source.name in _UNSPOKEN else source.name
        if (cell := self._cell_names.get(key_of(source))) is not None:
            return cell
        if isinstance(source, Item):
            return source.key if type(source.key) is str else f"{self.source_name(source.container)}[{source.key!r}]"
        names, position = self.argument_names, getattr(source, "position", len(self.argument_names))
        return names[position] if position < len(names) else "an input"
