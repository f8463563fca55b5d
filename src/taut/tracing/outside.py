"""Calls of real functions on real values, from a traced body."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from taut.functions import Unsupported
from taut.runtime.settings import errors_are_quiet
from taut.tracing.arrays import LazyArray
from taut.tracing.membrane import is_bodys_code, is_traceable
from taut.tracing.purity import is_plain
from taut.tracing.scalars import LazyNumber, concrete
from taut.tracing.standins import Standin, as_constant, snapshot, target_of
from taut.tracing.storage import Storage
from taut.tracing.structures import leaves, mapped
from taut.tracing.tail import Tail

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer

Function = Callable[..., Any]


def call_any(tracer: Tracer, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
    """Call code that may do anything."""
    engine, recording = tracer.engine, tracer.recording
    if recording.replayable and engine.is_optional and any(map(is_bodys_code, leaves((args, kwargs)))):
        recording.abandon(f"{reason}, and hands it a function or an iterator")
    tracer.selections.settle()
    tracer.memory.flush(reason)
    engine.leaving(reason)
    try:
        result = tracer.membrane.lend(function, args, kwargs)
    finally:
        tracer.eager = tracer.eager or not errors_are_quiet()
    if engine.definition.finite:
        made = [value.exposed for value in leaves(result) if type(value) is LazyArray]
        engine.returned(getattr(function, "__name__", "a call"), made)
    return result


def call_pure(
    tracer: Tracer, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], name: str, why: str
) -> Any:
    """Call a function that reads and changes nothing but the arrays that it is given."""
    engine, recording, reason = tracer.engine, tracer.recording, f"{name} {why}"
    if not all(map(_is_inert, leaves((args, kwargs)))):
        return call_any(tracer, function, args, kwargs, reason)
    has_arrays = not all(map(_is_setting, leaves((args, kwargs))))
    if has_arrays:
        tracer.selections.settle()
    if (recording.replayable or not has_arrays) and (folded := _fold(tracer, function, args, kwargs, reason)):
        return folded[0]
    lists = engine.is_optional and not tracer.careful
    if lists and recording.replayable:
        tracer.tail = Tail(tracer)
        tracer.memory.flush(reason)
        recording.guarding = True
    elif tracer.memory.log or not (lists and recording.guarding):
        tracer.memory.flush(reason)
    engine.leaving(reason)
    if tracer.tail is not None and recording.guarding:
        return tracer.tail.call(function, args, kwargs)
    tracer.tail = None
    given = tracer.membrane.leave(args)
    result = function(*given, **tracer.membrane.leave(kwargs))
    if engine.definition.finite:
        if function is operator.getitem:
            engine.selected(*given)
        engine.returned(name, leaves(result))
    return mapped(tracer.membrane.enter, result)


def _is_inert(value: Any) -> bool:
    """Whether NumPy can use this operand without running any other code."""
    kind = type(value)
    if kind is LazyArray or kind is LazyNumber or kind is np.ndarray or kind is type or kind is slice:
        return True
    if kind is Standin:
        target = target_of(value)
        return isinstance(target, type) or all(type(x) is np.ndarray or is_plain(x) for x in leaves(target))
    return is_plain(value)


def _is_setting(value: Any) -> bool:
    return is_plain(value) or type(value) is LazyNumber or isinstance(target_of(value), type)


def _fold(
    tracer: Tracer, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str
) -> tuple[Any] | None:
    """The result of a pure call on constants, which is a constant too. None if an operand is not one."""
    given: list[LazyArray] = []

    def constant(value: Any) -> Any:
        if type(value) is LazyArray:
            real = tracer.memory.constant(value, fresh=all(other.storage is not value.storage for other in given))
            if real is None:
                raise Unsupported(reason)
            given.append(value)
            return real
        if type(value) is Standin:
            is_container = type(target_of(value)) in (list, dict)
            return mapped(constant, snapshot(value)) if is_container else as_constant(value)
        if type(value) is slice:
            return slice(*mapped(constant, (value.start, value.stop, value.step)))
        return concrete(value)

    try:
        args, kwargs = mapped(constant, (args, kwargs))
    except Unsupported:
        return None
    result = function(*args, **kwargs)
    if any(_may_reach(value, operand.storage.array) for value in leaves(result) for operand in given):
        tracer.memory.flush(reason)
        tracer.membrane.leave(given)
        return (mapped(tracer.membrane.enter, result),)
    return (adopt(tracer, result),)


def _may_reach(value: Any, array: Any) -> bool:
    return np.may_share_memory(value, array) if isinstance(value, np.ndarray) else not is_plain(value)


def adopt(tracer: Tracer, result: Any) -> Any:
    """What a pure call has made from constants."""

    def own(value: Any) -> Any:
        if type(value) is np.ndarray and is_traceable(value) and value.flags.writeable and not tracer.eager:
            return LazyArray(tracer, Storage(None, value))
        return tracer.membrane.enter(value)

    return mapped(own, result)
