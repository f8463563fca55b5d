"""Routes, followed in Python. This is what they mean, and what runs until generated code takes over."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taut.graph.walk import exact
from taut.interruptions import pass_on_interruption
from taut.runtime.routes import MISSING, Argument, Guard, Held, Item, NativeProgram, Route, Source

MISS = object()


def follow(route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Answer a call through one route, or give MISS."""
    if (len(args), tuple(kwargs)) != (route.positional, route.keywords):
        return MISS
    arguments = (*args, *kwargs.values())
    if not passes(route.guards, arguments):
        return MISS
    values = [read(source, arguments) for source in route.inputs]
    return route.program.run(*values) if _suit(route.program, values) else MISS


def read(source: Source, arguments: Sequence[Any]) -> Any:
    if isinstance(source, Argument):
        return arguments[source.position]
    if isinstance(source, Held):
        return source.value
    try:
        if not isinstance(source, Item):
            return getattr(read(source.owner, arguments), source.name)
        container = read(source.container, arguments)
        if isinstance(container, dict):
            return dict.get(container, source.key, MISSING)
        return container[source.key] if isinstance(container, (tuple, list)) else MISSING
    except Exception as error:
        pass_on_interruption(error)
        return MISSING


def _suit(program: NativeProgram, values: Sequence[Any]) -> bool:
    for position, (signature, value) in enumerate(zip(program.signatures, values, strict=True)):
        if signature is not None and type(value) is not signature.type:
            return False
        if signature is not None and signature.type is np.ndarray:
            if value.dtype != signature.dtype or value.ndim != len(signature.shape) or not value.flags.aligned:
                return False
            pairs = zip((*signature.shape, *signature.strides), (*value.shape, *value.strides), strict=True)
            if any(a not in (None, b) for a, b in pairs) or (position in program.written and not value.flags.writeable):
                return False
    return True


def passes(guards: Sequence[Guard], arguments: Sequence[Any]) -> bool:
    for source, test, expected in guards:
        value = read(source, arguments)
        if test in ("same", "other"):
            if (value is read(expected, arguments)) != (test == "same"):
                return False
        elif not satisfies(test, expected, value):
            return False
    return True


def satisfies(test: str, expected: Any, value: Any) -> bool:
    if test == "is":
        return value is expected
    if test == "passes":
        return bool(expected(value))
    if test == "type":
        return type(value) is expected
    if test == "length":
        return isinstance(value, (dict, tuple, list)) and len(value) == expected
    if test == "keys":
        return isinstance(value, dict) and exact(tuple(value)) == exact(expected)
    return type(value) is type(expected) and exact(value) == exact(expected)
