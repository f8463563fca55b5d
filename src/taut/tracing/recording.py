"""What one call has read, so that later calls can be checked against it and answered without running the body."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from taut import graph
from taut.errors import ExpressionError
from taut.graph import Location, Node
from taut.graph.leaves import INPUT
from taut.graph.walk import exact
from taut.runtime.routes import Argument, Attribute, Cell, Guard, Held, Item, Source

MAX_GUARDS = 2000  # past this, checking them costs as much as running the body
_MAX_WATCHED = 1024


class Abandon(BaseException):
    """Ends a trace that has had no effect yet, so that the call can start again in NumPy."""


class Note(NamedTuple):
    """Why something happened, and at which line of the user's code."""

    reason: str
    location: Location | None

    @staticmethod
    def here(reason: str) -> Note:
        return Note(reason, graph.iota(0).location)  # every node notes where it was made

    def __str__(self) -> str:
        return self.reason if self.location is None else f"{self.reason} ({self.location})"


class StrictError(ExpressionError):
    """A function that was fused with strict=True has a step outside kernels."""


def not_fused(name: str, why: object) -> StrictError:
    return StrictError(f"error in {name}: strict=True, but it does not run wholly in kernels: {why}")


def raised(error: Exception) -> str:
    """Why NumPy takes over. Unless NumPy then raises too, this is a fault of taut's."""
    return f"tracing raised {type(error).__name__}: {error}"


class Variability:
    """Remembers, from trace to trace, which scalars have been seen to change."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, Hashable] = {}

    def has_changed(self, source: Source, value: Any) -> bool:
        if len(self._seen) > _MAX_WATCHED:
            self._seen.clear()
        place: Any = _place(source), type(value)
        if self._seen.setdefault(place, exact(value)) == exact(value):
            return False
        self._seen[place] = None
        return True


def _place(source: Source) -> Hashable:
    if isinstance(source, (Held, Cell)):
        return id(source[0])
    return source if isinstance(source, Argument) else (_place(source[0]), source[1])


class Recording:
    """Guards and inputs. They describe the call completely for as long as it is `replayable`."""

    def __init__(self, variability: Variability, argument_names: list[str]) -> None:
        self.variability = variability
        self.argument_names = argument_names
        self.cell_names: dict[int, str] = {}
        self.stopped: Note | None = None
        self.abandoned: Note | None = None
        self.replayable = True
        self.guarding = True  # this outlasts `replayable` while the call has a tail
        self.guards: list[Guard] = []
        self.sources: dict[Node, Source] = {}
        self.feeds: dict[Node, Any] = {}
        self.conditions: list[Node] = []  # each was true, and must be on a replay
        self.bets: list[Note] = []  # the branches on data among those
        self._pinned: set[Node] = set()

    def stop(self, reason: str) -> None:
        """Give up replaying this call. From here on it may have effects, so it can never be started again."""
        if self.abandoned:  # the body has caught the exception
            raise Abandon
        self.guarding = False
        if self.replayable:
            self.replayable, self.stopped = False, Note.here(reason)

    def abandon(self, reason: str) -> NoReturn:
        self.abandoned = self.abandoned or Note.here(reason)
        raise Abandon

    def guard(
        self, source: Source | None, test: Literal["is", "equals", "type", "length", "keys", "same"], expected: Any
    ) -> None:
        if self.guarding and source is not None and not isinstance(source, Held):
            self.guards.append(Guard(source, test, expected))
            if len(self.guards) > MAX_GUARDS:
                self.stop(f"it reads over {MAX_GUARDS} Python values")

    def input(self, source: Source, value: Any) -> Node:
        """A node that takes its value from this source at each call."""
        name = self.name_of(source)
        if type(value) in (int, float):
            node = graph.input_node(name, (), type(value), weak=True)
        else:
            node = graph.input_node(name, value.shape, value.dtype)
        self.sources[node], self.feeds[node] = source, value
        return node

    def name_of(self, source: Source) -> str:
        """What messages call the value from a source."""
        if isinstance(source, Argument):
            return self.argument_names[source.position]
        if isinstance(source, Attribute):
            owner = self.name_of(source.owner)
            return owner if source.name == "_array" else f"{owner}.{source.name}"
        if isinstance(source, Item):
            is_global = isinstance(source.container, Held)
            return str(source.key) if is_global else f"{self.name_of(source.container)}[{source.key!r}]"
        return self.cell_names[id(source.cell)] if isinstance(source, Cell) else getattr(source.value, "__name__", "")

    def pin(self, node: Node) -> bool:
        """Guard the scalar inputs on which a node depends. False, with nothing done, if it depends on an array."""
        inputs = [leaf for leaf in graph.topological([node]) if leaf.op is INPUT and leaf not in self._pinned]
        if not all(isinstance(self.feeds.get(leaf), (int, float, np.generic)) for leaf in inputs):
            return False
        for leaf in inputs:
            self._pinned.add(leaf)
            self.guard(self.sources[leaf], "equals", self.feeds[leaf])
        return True
