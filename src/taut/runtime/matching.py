"""Routes, followed in Python. This is what they mean, and what runs until generated code takes over."""

from collections.abc import Mapping, Sequence
from typing import Any

from taut.graph.walk import exact
from taut.runtime.routes import MISSING, Argument, Cell, Guard, Held, Item, Route, Source

MISS = object()


def follow(route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The call's answer, or MISS."""
    if (len(args), tuple(kwargs)) != (route.positional, route.keywords):
        return MISS
    arguments = (*args, *kwargs.values())
    if not all(_passes(guard, arguments) for guard in route.guards):
        return MISS
    contract = route.program.contract
    found = contract.attempt(*[read(source, arguments) for source in route.inputs], *contract.held)
    if found is None:
        return MISS
    results = [result[()] if k in route.scalars else result for k, result in enumerate(found)]
    if callable(route.answer):
        return route.answer(results, *arguments)
    if isinstance(route.answer, tuple):
        return tuple([results[k] for k in route.answer])
    return None if route.answer is None else results[route.answer]


def read(source: Source, arguments: Sequence[Any]) -> Any:
    if isinstance(source, Argument):
        return arguments[source.position]
    if isinstance(source, Held):
        return source.value
    try:
        if isinstance(source, Cell):
            return source.cell.cell_contents
        if not isinstance(source, Item):
            return getattr(read(source.owner, arguments), source.name)
        container = read(source.container, arguments)
        if isinstance(container, dict):
            return dict.get(container, source.key, MISSING)
        return container[source.key] if isinstance(container, (tuple, list)) else MISSING
    except Exception:
        return MISSING


def _passes(guard: Guard, arguments: Sequence[Any]) -> bool:
    value = read(guard.source, arguments)
    if guard.test == "same":
        return value is read(guard.expected, arguments)
    return satisfies(guard.test, guard.expected, value)


def satisfies(test: str, expected: Any, value: Any) -> bool:
    if test == "is":
        return value is expected
    if test == "type":
        return type(value) is expected
    if test == "length":
        return isinstance(value, (dict, tuple, list)) and len(value) == expected
    if test == "keys":
        return isinstance(value, dict) and exact(tuple(value)) == exact(expected)
    return type(value) is type(expected) and exact(value) == exact(expected)
