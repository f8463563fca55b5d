"""A function as a graph, by reading it on placeholders that have its parameters' names and schemas."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from taut.errors import ExpressionError
from taut.export.programs import program_graph
from taut.frontend import declared_schemas, trace
from taut.frontend.definition import Definition, definition_of
from taut.frontend.graphs import NotAGraph, read_graph
from taut.graph import Node
from taut.graph.symbols import UnknownLength
from taut.schema import Schema
from taut.tensors import placeholder


class ArgumentsError(TypeError):
    """A function does not take the values that there are."""


def _is_required(parameter: inspect.Parameter) -> bool:
    collects = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not collects


def traced(
    function: Callable[..., Any], schemas: Any, unrolls: bool, stand_ins: Mapping[str, Node] = {}
) -> tuple[dict[str, Node], Any]:
    """The inputs, and what the function returns. A parameter without a schema takes its stand-in or its default."""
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
        elif schema is None and parameter.name in stand_ins:
            inputs[parameter.name] = stand_ins[parameter.name]
        elif schema is not None or _is_required(parameter):
            problem = f"{name} needs a Schema for {parameter.name!r}, in an annotation or in `schemas`"
            found = "" if schema is None else f", not a {type(schema).__name__}"
            raise ExpressionError(f"error in export: {problem}{found}")
    call = signature.bind_partial()
    call.arguments.update(inputs)
    return inputs, _result(function, call, unrolls)


def applied(
    function: Callable[..., Any], outputs: Mapping[str, Node | None], inputs: Mapping[str, Node], unrolls: bool
) -> Any:
    """What the function returns for a model's outputs, and for the inputs that its further parameters name.

    The outputs go by name if it names some and needs nothing else but inputs, and otherwise by position.
    """
    signature = inspect.signature(function)
    required = {x.name for x in signature.parameters.values() if _is_required(x)}
    is_by_name = required & outputs.keys() and required <= outputs.keys() | inputs.keys()
    try:
        call = signature.bind_partial(*(() if is_by_name else outputs.values()))
        named = {**inputs, **(outputs if is_by_name else {})}
        call.arguments |= {x: named[x] for x in signature.parameters if x in named and x not in call.arguments}
        signature.bind(*call.args, **call.kwargs)
    except TypeError as error:
        raise ArgumentsError(error) from None
    return _result(function, call, unrolls)


def _graph_or_program(function: Callable[..., Any], call: inspect.BoundArguments) -> Any:
    """One graph is the leanest, so a function is read as a program only if it is not one."""
    definition = definition_of(function) or Definition(function)
    try:
        return read_graph(definition, call.args, call.kwargs, takes_snapshot=True, is_brief=True).result
    except (NotAGraph, UnknownLength):
        pass  # whatever stops the program too is the better reason
    return program_graph(definition, call.args, call.kwargs)


def _result(function: Callable[..., Any], call: inspect.BoundArguments, unrolls: bool) -> Any:
    result = trace(function, *call.args, **call.kwargs) if unrolls else _graph_or_program(function, call)
    if result is None:
        raise ExpressionError(f"error in export: {getattr(function, '__name__', 'the function')} returns nothing")
    return result
