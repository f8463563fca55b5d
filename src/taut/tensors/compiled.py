"""`taut.compile`: an expression as a function of its placeholders."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from taut.dtypes import Array
from taut.errors import ExpressionError
from taut.execution import CompiledGraph, LabelCache
from taut.graph import Node
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.routes import Argument, Arrangement, Attribute, Guard, Held, Route, Source
from taut.tensors import recall
from taut.tensors.arithmetic import Arithmetic, is_placeholder, to_node
from taut.tensors.evaluation import Dependencies
from taut.tensors.owned import Tensor, adopt

if TYPE_CHECKING:
    from taut.tensors.expr import Expr

Compiled: TypeAlias = Dispatcher

_KEPT_PROGRAMS = 64
_COMPILED_AFTER = 16  # evaluations of one expression, whose walks have by then cost about as much as planning again


def array_source(source: Source, value: Any, guards: list[Guard]) -> Source:
    """Where a route finds the array of a value like this one. A tensor adds the guards that make that right."""
    if not isinstance(value, Tensor):
        return source
    guards += [Guard(source, "type", type(value)), Guard(Attribute(source, "_quantization"), "is", None)]
    return Attribute(source, "_array")


class _Function:
    """Answers the first call of each signature, and leaves a route by which the dispatcher answers the rest."""

    def __init__(self, outputs: Any, inputs: Expr | Sequence[Expr] | None, finite: bool, operation: str) -> None:
        self.operation = operation
        self.keys = list(outputs) if isinstance(outputs, Mapping) else None
        self.single = not isinstance(outputs, (Mapping, list, tuple))
        listed = [outputs] if self.single else outputs.values() if isinstance(outputs, Mapping) else outputs
        self.dependencies = Dependencies([to_node(output) for output in listed])
        self.order = self._positional_order(inputs)
        self.finite = finite
        self.programs = LabelCache(_KEPT_PROGRAMS)
        # Rules on values must be checked at each call, which a route cannot do.
        self.has_rules = any(
            "schema" in node.attrs for nodes in self.dependencies.placeholders.values() for node in nodes
        )
        self.dispatcher = Dispatcher(self.call)

    def _positional_order(self, inputs: Expr | Sequence[Expr] | None) -> list[str]:
        placeholders = self.dependencies.placeholders
        if inputs is None:
            names = list(placeholders or self.dependencies.unread)
            return names if len(names) == 1 else []
        nodes = [to_node(each) for each in ([inputs] if isinstance(inputs, Arithmetic) else inputs)]
        if not all(map(is_placeholder, nodes)):
            raise ExpressionError("error in compile: each of `inputs` must be a placeholder")
        for node in nodes:
            placeholders.setdefault(node.attrs["name"], [node])
        return [node.attrs["name"] for node in nodes]

    def call(self, /, *positional: Any, **named: Any) -> Any:
        if len(positional) > len(self.order):
            problem = f"it takes {len(self.order)} values by position: name them, or pass `inputs=` to compile"
            raise ExpressionError(f"error in {self.operation}: {problem}")
        given = dict(zip(self.order, positional, strict=False)) | named
        if len(given) < len(positional) + len(named):
            raise ExpressionError(f"error in {self.operation}: a value was given both by position and by name")
        if self.dependencies.source is not None:
            return self._arranged(self.dependencies.evaluate(given, self.finite, self.operation))
        self.dependencies.settle()
        arguments = self.dependencies.arguments(given, self.operation)
        values = arguments + self.dependencies.state()
        program = self._program(arguments, values)
        if not self.has_rules and all(type(value) in (np.ndarray, Tensor) for value in given.values()):
            self.dispatcher.add(self._route(program, given, len(positional)))
        return self._answer(*program(*values))

    def _program(self, arguments: list[Array], values: list[Array]) -> CompiledGraph:
        bind = partial(self.dependencies.bind, arguments, self.operation)
        checked = bind() if self.has_rules else None
        return self.programs.find(None, values, lambda: CompiledGraph(*checked or bind(), values, finite=self.finite))

    def _route(self, program: CompiledGraph, given: dict[str, Any], positional: int) -> Route:
        guards: list[Guard] = []
        sources = {name: array_source(Argument(k), value, guards) for k, (name, value) in enumerate(given.items())}
        state = [Attribute(Held(node.attrs["variable"]), "array") for node in self.dependencies.variables]
        inputs = (*(sources[name] for name in self.dependencies.placeholders), *state)
        arrangement = Arrangement(adopt if self.single and not self.dependencies.assignments else self._answer)
        return program.route(positional, tuple(given)[positional:], guards, inputs, arrangement)

    def _answer(self, *results: Array) -> Any:
        return self._arranged(self.dependencies.finish(results))

    def _arranged(self, tensors: list[Tensor]) -> Any:
        if self.keys is not None:
            return dict(zip(self.keys, tensors, strict=True))
        return tensors[0] if self.single else tuple(tensors)


class Repeats:
    """Evaluates a node whose value can change. After many evaluations it is compiled, and no longer walked."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self._count = 0
        self._functions: dict[bool, Compiled] = {}  # with the finite check and without

    def evaluate(self, given: Mapping[str, Any], finite: bool) -> Tensor:
        self._count += 1
        if self._count < _COMPILED_AFTER:
            return recall.evaluate(self.node, given, finite)[0]
        if finite not in self._functions:
            node = self.node if finite else recall.with_known_values(self.node)
            self._functions[finite] = _Function(node, None, finite, "eval").dispatcher
        result: Tensor = self._functions[finite](**given)
        return result


def compile(outputs: Any, inputs: Expr | Sequence[Expr] | None = None, *, finite: bool = False) -> Compiled:
    """A function from the placeholders' values, which it checks, to tensors.

    `outputs` is an expression, or a sequence or a mapping of them, and the function answers in the same form. It takes
    values by name, and by position in the order of `inputs` or if there is only one. All of its reads see the variables
    as they were before its assignments.
    """
    return _Function(outputs, inputs, finite, "a compiled expression").dispatcher
