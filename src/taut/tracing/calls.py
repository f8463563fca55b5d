"""Calls that a traced body makes. Python code is followed, NumPy is deferred, and the rest is an effect."""

from __future__ import annotations

import inspect
import operator
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from taut.runtime.routes import MISSING, Attribute, Held
from taut.tracing import failures, outside, routines, scalars, specials, stores
from taut.tracing.arrays import LazyArray
from taut.tracing.bytecode import survey
from taut.tracing.definition import Definition, definition_of
from taut.tracing.purity import class_attribute, is_pure, is_users
from taut.tracing.scalars import LazyNumber
from taut.tracing.standins import Standin, link_of
from taut.tracing.structures import mapped

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer


def call(tracer: Tracer, callee: Standin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _, target, source = link_of(callee)
    if not tracer.closed:
        if (special := specials.BY_IDENTITY.get(id(target))) and (
            result := special(tracer, *args, **kwargs)
        ) is not MISSING:
            return result
        if specials.is_muted(tracer, target, args):
            return None
        if routine := _routine(target):
            return _call_routine(tracer, routine, args, kwargs)
        if type(target) is FunctionType and _can_follow(tracer, target):
            return follow(tracer, target, args, kwargs)
        if (definition := definition_of(target)) and _can_inline(tracer, definition):
            return _inline(tracer, definition, args, kwargs)
        if type(target) is partial:
            parts = [tracer.membrane.attribute(target, source, name) for name in ("func", "args", "keywords")]
            return parts[0](*parts[1], *args, **{**parts[2], **kwargs})
        if type(target) is type and (made := _instance(tracer, target, args, kwargs)) is not None:
            return made
        if type(method := class_attribute(type(target), "__call__")) is FunctionType and _can_follow(tracer, method):
            tracer.recording.guard(Attribute(Held(type(target)), "__call__"), "is", method)
            return follow(tracer, method, (callee, *args), kwargs)
    reason = f"it calls {getattr(target, '__qualname__', type(target).__name__)}"
    if type(target) is FunctionType and is_users(target, tracer.package):
        reason += f", which cannot be traced: {survey(target.__code__).obstacle}"
    return outside.call_any(tracer, target, args, kwargs, reason)


def _instance(tracer: Tracer, kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Standin | None:
    """An object of one of the user's classes, such as a dataclass of results, if a replay can make it too."""
    initialise = class_attribute(kind, "__init__")
    if not (type(initialise) is FunctionType and _can_follow(tracer, initialise) and stores.can_make(tracer, kind)):
        return None
    tracer.recording.guard(Attribute(Held(kind), "__init__"), "is", initialise)
    made = tracer.membrane.make(kind)
    follow(tracer, initialise, (made, *args), kwargs)
    return made


def _routine(target: Any) -> routines.Routine | None:
    if type(target) is BuiltinFunctionType and isinstance(ufunc := target.__self__, np.ufunc):
        return routines.of_ufunc(ufunc, target.__name__) if is_pure(ufunc) else None
    return routines.of_function(target) if is_pure(target) else None


def _call_routine(tracer: Tracer, routine: routines.Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    first: Any = args[0] if len(args) == 1 and not kwargs else None
    if type(first) in (LazyArray, LazyNumber) and (routine.real in (int, float) or routine.real in scalars.MATH):
        return _of_number(tracer, routine.real, first)
    if routine.define is not None and routine.is_elementwise and all(map(_is_scalar, args)) and not kwargs:
        routine = routine._replace(define=None)  # plain scalars stay plain
    if routine.define is None and all(map(_is_scalar, args)) and not kwargs:
        return outside.adopt(tracer, routine.real(*args))
    return tracer.apply(routine, args, kwargs)


def _of_number(tracer: Tracer, function: Any, operand: Any) -> Any:
    """`int`, `float` or one of `math`'s functions."""
    if type(operand) is LazyArray and not operand.shape:
        operand = tracer.convert(int if function is int else float, operand)
    if type(operand) is not LazyNumber:
        return function(operand)
    if function in scalars.MATH:
        return scalars.call_math(function, operand)
    if function is operand.kind:
        return operand
    return operator.mul(operand, 1.0) if function is float else int(operand.concrete())


def _is_scalar(value: Any) -> bool:
    return type(value) in (int, float, bool, complex) or issubclass(type(value), np.number)


def _can_follow(tracer: Tracer, function: FunctionType) -> bool:
    is_body = function is tracer.engine.definition.function
    return (is_body or is_users(function, tracer.package)) and survey(function.__code__).obstacle is None


def follow(tracer: Tracer, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found, caught = survey(function.__code__), tracer.catches
    tracer.compares_identity |= found.compares_identity
    if found.catches:
        if failures.fallible(tracer.memory.history()):
            tracer.memory.flush(f"{function.__name__} has a `try`, and an earlier step may fail")
        tracer.catches = True
    try:
        return tracer.membrane.copy_of(function)(*args, **kwargs)
    finally:
        if not inspect.isgeneratorfunction(function):
            tracer.catches = caught


def _can_inline(tracer: Tracer, definition: Definition) -> bool:
    """A fused function that checks values runs by itself, unless a graph is all that is wanted."""
    checks_values = definition.finite or (definition.contract is not None and definition.contract.reads_values)
    return not (checks_values and tracer.engine.runs)


def _inline(tracer: Tracer, definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function = tracer.membrane.enter_held(definition.function)
    if definition.contract is None or not tracer.engine.runs:
        return function(*args, **kwargs)
    lengths = definition.check_arguments(*mapped(_described, (args, kwargs)))
    result = function(*args, **kwargs)
    definition.check_result(mapped(_described, result), lengths)
    return result


def _described(value: Any) -> Any:
    return value if type(value) is LazyArray else specials.sample(value)
