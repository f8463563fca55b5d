"""Calls grouped by their arguments' types, shapes and strides."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from types import ModuleType, WrapperDescriptorType
from typing import Any

import numpy as np

from taut import graph
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.program import Program
from taut.runtime.routes import Argument, Attribute, Guard, Item, Route, Source
from taut.tensors import Tensor
from taut.tracing.membrane import is_traceable
from taut.tracing.race import Race
from taut.tracing.recording import Note

_CONTAINERS = (dict, list, tuple)
_MAX_MEMBERS = 12


@dataclass
class Case:
    """What is known of the calls with one signature."""

    elements: int
    optional: bool  # plain NumPy may stand in just because it is quicker
    bare: bool  # a plain run is the undecorated function alone, with no tensors to unwrap and nothing to check
    plain: Note | None = None  # why they run in NumPy
    race: Race | None = None
    trial: tuple[Route, Dispatcher] | None = None  # a replay that has yet to win its race
    traces: int = 0
    waited: float = 0.0  # seconds spent in NumPy since the last trace, for want of a route
    bets_left: int = 2  # routes that bet on branches, each of which wastes time on the calls where it loses


def signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    return (*map(_describe, args), *kwargs, *map(_describe, kwargs.values())) if kwargs else (*map(_describe, args),)


def _describe(value: Any, is_member: bool = False) -> Any:
    kind: Any = type(value)
    if kind is np.ndarray:
        return value.shape, value.strides, value.dtype
    if kind is float or (is_member and not isinstance(value, Tensor)):
        return kind
    if kind is int:
        return kind, value.bit_length() // 2  # it may be a size, and what is quickest depends on that
    if kind is bool or kind is str:
        return (value,)
    if isinstance(value, Tensor):
        return kind, type(value._array), value.shape, value.dtype, value.quantization is None
    if kind in _CONTAINERS:
        return kind, len(value), *[_describe(member, is_member=True) for _, member in _members(value)]
    return kind, *[member.shape for _, member in _members(value) if type(member) is np.ndarray]


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    """The first items of a container or attributes of an object, with their keys."""
    kind = type(value)
    if kind not in _CONTAINERS:
        is_simple = kind.__dictoffset__ and isinstance(kind.__getattribute__, WrapperDescriptorType)
        value = vars(value) if is_simple and not isinstance(value, (type, ModuleType)) else {}
    return islice(enumerate(value) if kind is tuple or kind is list else value.items(), _MAX_MEMBERS)


def straight_to(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Route:
    """A route with nothing to compute, which hands calls like this one to the undecorated function."""
    positional, keywords, arrays = len(args), tuple(kwargs), {}
    guards: list[Guard] = []

    def expect(source: Source, value: Any, is_member: bool) -> None:
        kind = type(value)
        if kind is np.ndarray and is_traceable(value):
            arrays[source] = value
        elif kind is np.ndarray:
            guards.extend(Guard(Attribute(source, n), "equals", getattr(value, n)) for n in ("dtype", "strides"))
        elif kind in (bool, int, str) and not is_member:
            guards.append(Guard(source, "equals", value))
        else:
            guards.append(Guard(source, "type", kind))

    for position, value in enumerate((*args, *kwargs.values())):
        expect(source := Argument(position), value, is_member=False)
        if type(value) in _CONTAINERS:
            guards.append(Guard(source, "length", len(value)))
        for key, member in _members(value):
            if type(value) in _CONTAINERS or type(member) is np.ndarray:
                expect((Item if type(value) in _CONTAINERS else Attribute)(source, key), member, is_member=True)

    def by_position(results: Any, *arguments: Any) -> Any:
        return function(*arguments)

    def by_keyword(results: Any, *arguments: Any) -> Any:
        return function(*arguments[:positional], **dict(zip(keywords, arguments[positional:], strict=True)))

    inputs = [graph.input_node("array", array.shape, array.dtype) for array in arrays.values()]
    program = Program([], inputs, list(arrays.values()))
    return Route(positional, keywords, tuple(guards), tuple(arrays), program, by_keyword if keywords else by_position)
