"""`taut.explain`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.errors import ExpressionError
from taut.execution import CompiledGraph
from taut.frontend.definition import Definition, definition_of
from taut.frontend.entry import Entry
from taut.frontend.explanation import Explanation, Step, steps_of
from taut.frontend.structures import leaves
from taut.graph import Node
from taut.tensors import Expr, Tensor, view
from taut.tensors.evaluation import Dependencies


def _add(explanation: Explanation, program: CompiledGraph) -> None:
    explanation.programs.append(program.ir)
    explanation.steps += steps_of(program.plan)


def explain(subject: Callable[..., Any] | str | Expr, /, *args: Any, ir: bool = False, **kwargs: Any) -> Explanation:
    """Tells how a function, a formula or an Expr would run on these arguments: its kernels, and what is outside.

    None of the function runs, so nothing changes. `ir=True` adds the kernels' LLVM text.
    """
    if isinstance(subject, (str, Expr)):
        explanation = _of_graph(subject, dict(*args, **kwargs))
    elif isinstance(subject, MethodType):
        explanation = _of_function(subject.__func__, (subject.__self__, *args), kwargs)
    elif callable(subject):
        explanation = _of_function(subject, args, kwargs)
    else:
        raise TypeError(f"error in explain: expected a function, a formula or an Expr, not {type(subject).__name__}")
    explanation.shows_ir = ir
    return explanation


def _of_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explanation:
    definition = definition_of(function) or Definition(function)
    definition.check_arguments(args, kwargs)
    return Entry(definition).explain(args, kwargs)


def _of_graph(subject: str | Expr, values: dict[str, Any]) -> Explanation:
    if isinstance(subject, str):
        evaluate = importlib.import_module("taut.formula").evaluate
        lazy = {name: Expr(view(x)) if isinstance(x, np.ndarray) else x for name, x in values.items()}
        lazy = {
            name: Expr(x) if isinstance(x, Tensor) else x for name, x in lazy.items() if name not in ("out", "finite")
        }
        dependencies, values = Dependencies([Expr(result).node for result in leaves(evaluate(subject, **lazy))]), {}
    else:
        dependencies = Dependencies([subject.node])
    explanation = Explanation(str(subject), "graph")
    if dependencies.placeholders and not values:  # the plan depends only on shapes
        values = {name: _example(name, nodes[0]) for name, nodes in dependencies.placeholders.items()}
    outputs, feeds = dependencies.fed(values, "explain")
    if dependencies.source is None:
        _add(explanation, CompiledGraph(outputs, list(feeds), list(feeds.values())))
        return explanation
    explanation.mode = "streamed"
    for part in dependencies.source.explain(outputs, feeds):
        if isinstance(part, str):
            explanation.steps.append(Step("pass", (), (), part, None))
        else:
            _add(explanation, part)
    return explanation


def _example(name: str, placeholder: Node) -> Array:
    if not all(type(length) is int for length in placeholder.shape):
        raise ExpressionError(
            f"error in explain: {name!r} has named axes, so give it a value: explain(e, {name}=array)"
        )
    return np.zeros(placeholder.dims, placeholder.dtype)
