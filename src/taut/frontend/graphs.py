"""A function that comes down to one graph: for expressions and export, whose axes may be named, and for a GPU."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.errors import ExpressionError
from taut.frontend import failures, iteration, selections
from taut.frontend.body import Point
from taut.frontend.definition import Contract, Definition, definition_of
from taut.frontend.exits import Call
from taut.frontend.flow import Join
from taut.frontend.reader import Reader
from taut.frontend.regions import Session
from taut.frontend.structures import leaves
from taut.frontend.values import Array, NamedLength, Note, Reference, Scalar, is_constant, name_of
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.symbols import COMPARE, CONVERT, UnknownLength
from taut.ir.facts import TINY
from taut.runtime.routes import Argument, Guard, Held, Source


class NotAGraph(ExpressionError):
    """A function needs values, or does something that a graph cannot hold."""

    note: Note


def refusal(name: str, note: Note) -> NotAGraph:
    error = NotAGraph(f"error in {name}: it cannot be made into a graph: {note}")
    error.note = note
    return error


class _BriefReader(Reader):
    """A reader that writes out only short loops, and those over items that may all be different things."""

    def _unrolled(
        self, statement: ast.For, head: Point, after: Join, items: iteration.Iteration, most_buffers: float = math.inf
    ) -> None:
        if not iteration.has_items(self, items) and iteration.fixed_count(self, items, TINY) is None:
            raise Unsupported("it has a long loop")
        super()._unrolled(statement, head, after, items, most_buffers)

    def _while(self, statement: ast.While, head: Point, after: Join) -> None:
        raise Unsupported("it has a `while`")


class Graph(NamedTuple):
    result: Any  # as the function returns it, with a node for each array
    checks: list[Node]  # which fail where the function would raise
    feeds: dict[Node, Source]
    guards: list[Guard]


def read_graph(
    definition: Definition,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    takes_snapshot: bool,
    follows_data: bool = False,
    is_brief: bool = False,
) -> Graph:
    """Reads a call as one graph, with its loops written out, or raises NotAGraph."""
    arguments = (*args, *kwargs.values())
    reader = (_BriefReader if is_brief else Reader)(
        Session(definition.name, definition.package, False), arguments, {}, is_graph=True
    )
    with reader.reading():
        reader.takes_snapshot, reader.follows_data = takes_snapshot, follows_data
        reader.argument_names = definition.argument_names(len(args), list(kwargs))
        call = Call(Held(definition.function), tuple(map(Argument, range(len(arguments)))), tuple(kwargs))
        try:
            result = _real(reader, reader.call_with(call, is_resumable=False))
            if any(type(owner) is Reference for owner, _ in reader.state.values):
                raise Unsupported("it assigns to an object from outside")
        except NamedLength:
            problem = f"the line at {reader.location} depends on a named axis"
            raise UnknownLength(f"error in {definition.name}: {problem}; {COMPARE}; or {CONVERT}") from None
        except Unsupported as error:
            raise refusal(definition.name, reader.note(error)) from None
        checks = failures.checks(reader.state.risks, [x for x in leaves(result) if type(x) is Node])
        checks += [failures.requirement(reader.conditions)] if reader.conditions else []
        return Graph(result, checks, reader.feeds, reader.all_guards())


def _real(reader: Reader, value: Any) -> Any:
    """Returns a result as real containers, with a node for each array and scalar."""
    value = selections.materialised(reader, reader.known(value))
    if type(value) is Array:
        return reader.node_of(value)
    if type(value) is Scalar:
        return reader.operand(value)
    if reader.is_a(value, dict):
        return {key: _real(reader, item) for key, item in reader.pairs(value)}
    if isinstance(value, tuple) or reader.is_a(value, list):
        items = [_real(reader, item) for item in reader.items(value) or ()]
        return tuple.__new__(type(value), items) if isinstance(value, tuple) else items
    if not is_constant(value):
        raise Unsupported(f"it returns {name_of(value)}")
    return graph.constant(value) if isinstance(value, np.generic) else value


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Returns what a fused or plain function gives for these arguments, with a node for each array.

    Nodes may stand wherever arrays do. It raises ExpressionError, naming the line, if the function is not one graph.
    """
    return read_graph(definition_of(function) or Definition(function), args, kwargs, takes_snapshot=True).result


def declared_schemas(function: Callable[..., Any]) -> Contract:
    """Returns the schemas in the annotations of a fused or plain function."""
    return (definition_of(function) or Definition(function)).contract or Contract({}, None)
