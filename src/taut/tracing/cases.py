"""Calls grouped by their arguments' types, shapes and strides."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from taut import graph
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.program import Program
from taut.runtime.routes import Argument, Attribute, Guard, Route
from taut.tensors import Tensor
from taut.tracing.membrane import is_traceable
from taut.tracing.race import Race
from taut.tracing.recording import Note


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


def _describe(value: Any) -> Any:
    kind: Any = type(value)
    if kind is np.ndarray:
        return value.shape, value.strides, value.dtype
    if kind is bool or kind is str:
        return (value,)
    if kind is tuple or kind is list or kind is dict:
        items = value.values() if kind is dict else value
        first = next(iter(items), None)
        return kind, len(value), _describe(first) if type(first) is np.ndarray else None, *{*map(type, items)}
    if isinstance(value, Tensor):
        return kind, type(value._array), value.shape, value.dtype, value.quantization is None
    return kind


def straight_to(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Route | None:
    """A route with nothing to compute, which hands calls like this one to the undecorated function."""
    positional, keywords, guards, arrays = len(args), tuple(kwargs), [], {}
    for position, value in enumerate((*args, *kwargs.values())):
        source, kind = Argument(position), type(value)
        if kind is np.ndarray and is_traceable(value):
            arrays[source] = value
        elif kind is np.ndarray:
            guards += [Guard(Attribute(source, name), "equals", getattr(value, name)) for name in ("dtype", "strides")]
        elif kind is tuple or kind is list or kind is dict:
            return None
        else:
            guards.append(Guard(source, "equals", value) if kind in (bool, str) else Guard(source, "type", kind))

    def by_position(results: Any, *arguments: Any) -> Any:
        return function(*arguments)

    def by_keyword(results: Any, *arguments: Any) -> Any:
        return function(*arguments[:positional], **dict(zip(keywords, arguments[positional:], strict=True)))

    inputs = [graph.input_node("array", array.shape, array.dtype) for array in arrays.values()]
    program = Program([], inputs, list(arrays.values()))
    return Route(positional, keywords, tuple(guards), tuple(arrays), program, by_keyword if keywords else by_position)
