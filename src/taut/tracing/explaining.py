"""`taut.explain`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from taut.dtypes import Array
from taut.errors import ExpressionError
from taut.graph import Node
from taut.runtime.program import Program
from taut.runtime.routes import Route
from taut.runtime.settings import errors_are_quiet, is_disabled
from taut.tensors import Expr, Tensor, view
from taut.tensors.evaluation import Survey
from taut.tracing.cases import Case, signature
from taut.tracing.definition import Definition, definition_of
from taut.tracing.engine import Engine
from taut.tracing.explanation import Explanation, Step, steps_of
from taut.tracing.recording import Note, Recording, Variability
from taut.tracing.running import obstacle, run_traced
from taut.tracing.structures import leaves


class _Rehearsal(Engine):
    """Notes each step. A replay is only planned. A body that needs its values is run, and its writes are undone."""

    def __init__(self, definition: Definition, explanation: Explanation, arguments: list[Any]) -> None:
        super().__init__(Definition(definition.function))
        self.watches_numpy = definition.strict or definition.finite
        self.is_optional = not self.watches_numpy
        self.keeps_backups = True
        self._explanation = explanation
        self.guarded: list[str] = []
        self._arrays = [value for value in arguments if isinstance(value, np.ndarray)]

    def first_answer(self, route: Route, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        return None

    def traced(self, recording: Recording) -> None:
        sources = [*recording.sources.values(), *(guard.source for guard in recording.guards)]
        self.guarded = list(dict.fromkeys(name for name in map(recording.name_of, sources) if ".__" not in name))
        self.guarded += [f"the branch at {bet.location}" for bet in recording.bets]

    def compute(
        self, outputs: list[Node], feeds: dict[Node, Any], writes: dict[Node, Node], reason: str, final: list[bool]
    ) -> list[Array]:
        _add(self._explanation, self.program(outputs, feeds, writes), reason)
        for target in writes:
            self.protect(feeds[target])
        return super().compute(outputs, feeds, writes, reason, final)

    def leaving(self, reason: str) -> None:
        for array in self._arrays:
            self.protect(array)
        self._explanation.steps.append(Step("python", (), (), reason, Note.here(reason).location))


def _add(explanation: Explanation, program: Program, split: str | None = None) -> None:
    explanation.programs.append(program)
    for step in steps_of(program):
        is_cut = split is not None and step.reason == "it is a result"
        explanation.steps.append(step._replace(reason=f"the call is split here: {split}") if is_cut else step)


def explain(subject: Callable[..., Any] | str | Expr, /, *args: Any, ir: bool = False, **kwargs: Any) -> Explanation:
    """How a function, a formula or an Expr would run on these arguments: its kernels, and what runs outside them.

    The arrays are left as they are. A body that cannot be replayed is run once, with whatever other effects it has.
    `ir=True` adds the kernels' LLVM text.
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
    explanation = Explanation(definition.name, "numpy")
    definition.check_arguments(args, kwargs)
    case = function.specializer.cases.get(signature(args, kwargs)) if definition_of(function) else None
    if reason := _reason_for_numpy(definition, case, (*args, *kwargs.values())):
        explanation.why = reason
        return explanation
    engine = _Rehearsal(definition, explanation, list(leaves((args, kwargs))))
    engine.may_bet = engine.is_optional and (case is None or case.bets_left > 0 or case.race is None)
    try:
        outcome = run_traced(engine, Variability(), args, kwargs)
    finally:
        engine.restore()
    explanation.why = outcome.note
    if outcome.route is not None:
        explanation.mode = "replay"
        explanation.guards = engine.guarded
        calls = [step for step in explanation.steps if step.kind == "python"]
        explanation.steps, explanation.programs = [], []
        _add(explanation, outcome.route.program, outcome.note and outcome.note.reason)
        explanation.steps += calls
    elif not outcome.refused:
        explanation.mode = "re-run"
    return explanation


def _reason_for_numpy(definition: Definition, case: Case | None, arguments: tuple[Any, ...]) -> Note | None:
    if is_disabled():
        return Note("TAUT_DISABLE is set", None)
    if not errors_are_quiet():
        return Note("np.errstate asks for more than warnings", None)
    if reason := obstacle(definition, arguments):
        return Note(reason, None)
    return None if case is None else case.plain


def _of_graph(subject: str | Expr, values: dict[str, Any]) -> Explanation:
    if isinstance(subject, str):
        evaluate = importlib.import_module("taut.formula").evaluate
        lazy = {name: Expr(view(x)) if isinstance(x, np.ndarray) else x for name, x in values.items()}
        lazy = {
            name: Expr(x) if isinstance(x, Tensor) else x for name, x in lazy.items() if name not in ("out", "finite")
        }
        survey, values = Survey([Expr(result).node for result in leaves(evaluate(subject, **lazy))]), {}
    else:
        survey = Survey([subject.node])
    explanation = Explanation(str(subject), "graph")
    if survey.placeholders and not values:  # the plan depends only on shapes
        values = {name: _example(name, nodes[0]) for name, nodes in survey.placeholders.items()}
    outputs, feeds = survey.fed(values, "explain")
    if survey.source is None:
        _add(explanation, Program(outputs, list(feeds), list(feeds.values())))
        return explanation
    explanation.mode = "streamed"
    for part in survey.source.explain(outputs, feeds):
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
