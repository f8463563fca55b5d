"""What a replayable body returned, as a program's outputs and a way to make the call's answer from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from taut.graph import Node
from taut.runtime.matching import read
from taut.runtime.routes import Source
from taut.tensors import adopt
from taut.tracing.arrays import LazyArray
from taut.tracing.purity import is_plain
from taut.tracing.scalars import LazyNumber
from taut.tracing.standins import Standin, link_of, target_of
from taut.tracing.storage import Storage, through
from taut.tracing.structures import leaves, mapped
from taut.tracing.tracer import Tracer

# The position of a result, or a function of the results and the call's arguments.
Maker: TypeAlias = int | Callable[[Sequence[Any], Sequence[Any]], Any]


class Answer:
    def __init__(self, tracer: Tracer, returned: Any, first_outputs: list[Node]) -> None:
        self.outputs = list(first_outputs)
        self.scalars: set[int] = set()
        self._tracer = tracer
        self._positions: dict[Storage, int] = {}
        self._made = {id(value): -position for position, value in enumerate(reversed(tracer.membrane.made), 1)}
        stores = [(Standin(owner), name, value) for owner, name, value in tracer.memory.stores.values()]
        if has_stores := bool(stores or self._made):
            returned = returned, stores
        values = {id(value): value for value in leaves(returned)}
        self._viewers = Counter(value.storage for value in values.values() if type(value) is LazyArray)
        if not has_plain_keys(returned):
            tracer.recording.abandon("it returns a dict whose keys are objects")
        makers = {identity: self._maker(value) for identity, value in values.items()}
        self.shape = _for_route(mapped(lambda value: makers[id(value)], returned), returned is None)
        if has_stores:
            self.shape = _storing(self.shape, list(map(type, tracer.membrane.made)))

    def _output(self, node: Node) -> int:
        self.outputs.append(node)
        return len(self.outputs) - 1

    def _maker(self, value: Any) -> Maker:
        if type(value) is LazyArray:
            return self._tensor(value) if self._tracer.membrane.saw_tensors else self._array(value)
        if type(value) is LazyNumber:
            position = self._output(value.node)
            return lambda results, arguments: results[position].item()
        if type(value) is Standin and (source := link_of(value).source) is not None:
            return _reading(source, ())
        if type(value) is Standin and id(target_of(value)) in self._made:
            return self._made[id(target_of(value))]
        if not is_plain(value):
            self._tracer.recording.abandon(f"it returns a {type(value).__name__}")
        return _giving(value)

    def _tensor(self, array: LazyArray) -> Maker:
        position = self._output(array.node)
        return lambda results, arguments: adopt(results[position])

    def _array(self, array: LazyArray) -> Maker:
        storage, steps = array.storage, array.steps
        if array.scalar:
            self.scalars.add(position := self._output(array.node))
            return position
        if storage.source is not None:
            if self._tracer.engine.definition.finite:
                self._output(array.node)
            return _reading(storage.source, steps)
        if steps and self._viewers[storage] == 1 and array.writable:  # nothing else can tell that it is a view
            return self._output(array.node)
        if storage not in self._positions:
            self._positions[storage] = self._output(self._tracer.memory.laid_out(storage))
        position = self._positions[storage]
        return (lambda results, arguments: through(results[position], steps)) if steps else position


def _reading(source: Source, steps: tuple[Node, ...]) -> Maker:
    return lambda results, arguments: through(read(source, arguments), steps)


def _storing(answer: Any, kinds: list[type]) -> Callable[..., Any]:
    """`answer` gives the call's result and its assignments. New objects of these classes follow the results."""

    def store(results: Sequence[Any], *arguments: Any) -> Any:
        result, assignments = answer([*results, *map(object.__new__, kinds)], *arguments)
        for assignment in assignments:
            setattr(*assignment)
        return result

    return store


def _giving(value: Any) -> Maker:
    return lambda results, arguments: value


def has_plain_keys(value: Any) -> bool:
    if type(value) is dict:
        return is_plain(tuple(value)) and all(map(has_plain_keys, value.values()))
    return not isinstance(value, (tuple, list)) or all(map(has_plain_keys, value))


def _for_route(makers: Any, nothing: bool) -> int | tuple[int, ...] | Callable[..., Any] | None:
    """A route's `answer`. The forms that are not functions are made without running Python."""
    if nothing:
        return None
    if type(makers) is int or (type(makers) is tuple and all(type(maker) is int for maker in makers)):
        return makers
    if callable(makers):
        return lambda results, *arguments: makers(results, arguments)
    return lambda results, *arguments: mapped(lambda m: results[m] if type(m) is int else m(results, arguments), makers)
