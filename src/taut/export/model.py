"""What is exported: named inputs and named outputs, gathered from expressions or from a fused function."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from taut import graph
from taut.errors import ExpressionError
from taut.export.lowering import refusal
from taut.graph import Node
from taut.tensors import to_node
from taut.tensors.compiled import Compiled
from taut.tensors.evaluation import Dependencies


@dataclass(frozen=True)
class Model:
    inputs: dict[str, Node]
    outputs: dict[str, Node]
    dependencies: Dependencies
    form: type | None  # dict or tuple, if the outputs were given as several

    def placeholders(self) -> dict[Node, Node]:
        """Each placeholder, and the input that stands for all of its name."""
        aliases = {x: self.inputs[name] for name, nodes in self.dependencies.placeholders.items() for x in nodes}
        return {x: x for x in self.inputs.values()} | aliases

    def frozen_leaves(self, target: str) -> dict[Node, Node]:
        """For a format without state, in which a variable is a constant with its present value."""
        for node in self.dependencies.assignments.values():
            raise refusal(target, node, "its variables are constants, so export the new value as an output")
        return self.placeholders() | {x: graph.data(x.attrs["variable"].array) for x in self.dependencies.variables}

    def arranged(self, values: Sequence[Any]) -> Any:
        """One value for each output, in the form in which the outputs were given."""
        if self.form is dict:
            return dict(zip(self.outputs, values, strict=True))
        return values[0] if self.form is None else tuple(values)


def model_of(source: Any, schemas: Any, unrolls: bool, stand_ins: Mapping[str, Node] = {}) -> Model:
    inputs: dict[str, Node] = {}
    if isinstance(source, str) or type(source) is Compiled:
        raise ExpressionError("error in export: pass expressions or a function, not a formula or `compile`'s result")
    if callable(source):
        from taut.export.functions import traced  # the front end is slow to import, and expressions do not need it

        inputs, source = traced(source, schemas, unrolls, stand_ins)
    elif schemas is not None:
        raise ExpressionError("error in export: only a function takes `schemas`; an expression has its placeholders'")
    return gathered(inputs, source)


def gathered(inputs: dict[str, Node], source: Any) -> Model:
    """The model of some results. Any other placeholders that they read join the inputs."""
    form = dict if isinstance(source, Mapping) else tuple if isinstance(source, (list, tuple)) else None
    outputs = {name: to_node(value) for name, value in _named(source, form, inputs).items()}
    dependencies = Dependencies(list(outputs.values()))
    dependencies.settle()
    if dependencies.source is not None:
        raise ExpressionError("error in export: a lazily opened file cannot be exported; load it, or use a placeholder")
    for name, nodes in dependencies.placeholders.items():
        first = inputs.setdefault(name, nodes[0])
        for other in nodes:
            if (other.shape, other.dtype) != (first.shape, first.dtype):
                raise ExpressionError(f"error in export: {name!r} is both {first.describe()} and {other.describe()}")
    for name in outputs.keys() & inputs.keys():
        raise ExpressionError(f"error in export: {name!r} names both an input and an output")
    return Model(inputs, outputs, dependencies, form)


def _named(source: Any, form: type | None, inputs: Collection[str]) -> dict[str, Any]:
    stem = "result" if ("output" if form is None else "output_0") in inputs else "output"
    if form is None:
        return {stem: source}
    named = dict(source) if form is dict else {f"{stem}_{k}": value for k, value in enumerate(source)}
    if not named or not all(isinstance(name, str) and name for name in named):
        raise ExpressionError(f"error in export: it needs at least one output, and text for names, not {list(named)}")
    return named
