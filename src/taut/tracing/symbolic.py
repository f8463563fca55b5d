"""A function applied to graph nodes or expressions, whose axes may be named. Nothing is computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from taut import graph
from taut.errors import ExpressionError
from taut.graph import Node
from taut.runtime.routes import Source
from taut.tensors import Expr, Tensor, wrap
from taut.tracing.arrays import LazyArray
from taut.tracing.definition import Contract, Definition, definition_of
from taut.tracing.engine import Engine
from taut.tracing.recording import Abandon, Recording, Variability
from taut.tracing.running import start
from taut.tracing.scalars import LazyNumber
from taut.tracing.standins import target_of
from taut.tracing.structures import mapped
from taut.tracing.tracer import Tracer


class NotAGraph(ExpressionError):
    """A function needs values, or does something that a graph cannot hold."""


class _NoEngine(Engine):
    runs = False


class _Capture(Recording):
    """Arrays that the function reads go into the graph as they are now."""

    def stop(self, reason: str) -> None:
        if self.replayable:
            self.abandon(reason)

    def guard(self, source: Source | None, test: Any, expected: Any) -> None:
        """The graph is a snapshot, so there is nothing to check later."""

    def input(self, source: Source, value: Any) -> Node:
        if type(value) is np.ndarray:
            value = value.copy("K")
            value.setflags(write=False)
        return graph.data(value)


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What a fused or plain function returns for these arguments, with a node for each array.

    Nodes may stand wherever arrays do. It raises ExpressionError, naming the line, if the function is not one graph.
    """
    definition = definition_of(function) or Definition(function)
    if reason := definition.obstacle:
        raise NotAGraph(f"error in {definition.name}: it cannot be made into a graph: {reason}")
    recording = _Capture(Variability(), definition.argument_names(len(args), list(kwargs)))
    tracer = Tracer(recording, _NoEngine(definition))

    def lazy(value: Any) -> Any:
        node = value._operand() if isinstance(value, (Expr, Tensor)) else value
        return tracer.membrane.borrow(node) if type(node) is Node else value

    def node_of(value: Any) -> Any:
        if type(value) is LazyArray or type(value) is LazyNumber:
            return value.node
        return graph.constant(value) if isinstance(value, np.generic) else target_of(value)

    try:
        result = start(tracer, *mapped(lazy, (args, kwargs)))
        tracer.selections.settle()
        if tracer.memory.written:
            recording.abandon("it writes to an array that is not its own")
        if recording.abandoned:
            raise Abandon
        return mapped(node_of, result)
    except Abandon:
        raise NotAGraph(f"error in {definition.name}: it cannot be made into a graph: {recording.abandoned}") from None
    finally:
        tracer.close()


def build(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with an Expr among its arguments."""
    try:
        return mapped(lambda x: wrap(x) if type(x) is Node else x, trace(definition.function, *args, **kwargs))
    except NotAGraph:
        return definition.function(*args, **kwargs)  # an expression evaluates itself where its value is needed


def declared_schemas(function: Callable[..., Any]) -> Contract:
    """The schemas in the annotations of a fused or plain function."""
    return (definition_of(function) or Definition(function)).contract or Contract({}, None)
