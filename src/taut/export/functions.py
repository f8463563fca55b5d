"""A function as a graph, by tracing it on placeholders that have its parameters' names and schemas."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from taut.errors import ExpressionError
from taut.graph import Node
from taut.schema import Schema
from taut.tensors import placeholder
from taut.tracing import declared_schemas, trace


def _is_required(parameter: inspect.Parameter) -> bool:
    collects = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not collects


def traced(function: Callable[..., Any], schemas: Any) -> tuple[dict[str, Node], Any]:
    """The inputs, and what the function returns for them. A parameter without a schema keeps its default."""
    signature, name = inspect.signature(function), getattr(function, "__name__", "the function")
    try:
        listed = [schemas] if isinstance(schemas, Schema) else () if schemas is None else schemas
        given = signature.bind_partial(**schemas) if isinstance(schemas, Mapping) else signature.bind_partial(*listed)
        known = declared_schemas(function).parameters | dict(given.arguments)
    except TypeError as error:
        raise ExpressionError(f"error in export: `schemas` does not match the parameters of {name}: {error}") from error
    inputs = {}
    for parameter in signature.parameters.values():
        if isinstance(schema := known.get(parameter.name), Schema):
            inputs[parameter.name] = placeholder(parameter.name, schema).node
        elif schema is not None or _is_required(parameter):
            problem = f"{name} needs a Schema for {parameter.name!r}, in an annotation or in `schemas`"
            found = "" if schema is None else f", not a {type(schema).__name__}"
            raise ExpressionError(f"error in export: {problem}{found}")
    call = signature.bind_partial()
    call.arguments.update(inputs)
    result = trace(function, *call.args, **call.kwargs)
    if result is None:
        raise ExpressionError(f"error in export: {name} returns nothing")
    return inputs, result
