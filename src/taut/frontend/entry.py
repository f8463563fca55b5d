"""The start of a call of a fused function: its schemas, its options, and the kinds of argument that make a graph."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from taut.errors import DeviceError, ExpressionError, NonFiniteError
from taut.execution import CompiledGraph
from taut.frontend.contracts import is_proved
from taut.frontend.definition import Definition
from taut.frontend.explanation import Explanation, Step, steps_of, steps_of_program
from taut.frontend.graphs import NotAGraph, read_graph, trace
from taut.frontend.regions import Session, Start
from taut.frontend.structures import holds, leaves, mapped
from taut.frontend.values import Deferred, LoudErrors, Note, ReadOnly
from taut.functions import Raises
from taut.graph import Node
from taut.ir import program as ir
from taut.passes import optimise
from taut.runtime.blame import diagnose
from taut.runtime.devices import CPU, any_gpu_is_in_use
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.matching import MISS, follow, read
from taut.runtime.routes import Arrangement, Held, Route
from taut.runtime.settings import can_compile, errors_are_quiet, is_disabled
from taut.tensors import Expr, Tensor, adopt, wrap


class StrictError(ExpressionError):
    """With `strict=True`, a step would run outside kernels."""


def is_on_gpu(arguments: Any) -> bool:
    return any_gpu_is_in_use() and holds(arguments, lambda x: isinstance(x, Tensor) and x.device != CPU)


class Entry(Start):
    """The region at the start of a fused function."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(Session(definition.name, definition.package, definition.finite), Held(definition.function))
        self.definition = definition

    @cached_property
    def _checked(self) -> Dispatcher:
        """The dispatcher for routes that may run only after the schemas have been checked."""
        return Dispatcher(self._answer)

    def keep(self, route: Route, program: ir.Program | None) -> None:
        contract, names = self.definition.contract, self.names(route.positional, route.keywords)
        if contract is None or (program is not None and is_proved(contract, names, route, program)):
            super().keep(route, program)
        else:
            self._checked.add(route)

    def names(self, count: int, keywords: tuple[str, ...]) -> Sequence[str]:
        return self.definition.argument_names(count, keywords)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        definition = self.definition
        if definition.contract is None:
            return self._answer(*args, **kwargs)
        lengths = definition.check_arguments(args, kwargs)
        result = self._checked(*args, **kwargs)
        definition.check_result(result, lengths)
        return result

    def _answer(self, /, *args: Any, **kwargs: Any) -> Any:
        if holds((args, kwargs), lambda value: isinstance(value, Expr)):
            return self._lazily(args, kwargs)
        if is_on_gpu((args, kwargs)):
            return self._on_gpu(args, kwargs)
        if self.definition.strict and can_compile():
            self._require_kernels(self.explain(args, kwargs))
        return super().__call__(*args, **kwargs)

    def uncompiled(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return super().uncompiled(args, kwargs)
        except NonFiniteError:
            with suppress(NotAGraph):  # a graph tells which operation began it
                result = read_graph(self.definition, args, kwargs, takes_snapshot=True, follows_data=True).result
                diagnose([part for part in leaves(result) if type(part) is Node], {})
            raise

    def _lazily(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Answers a call that has expressions among its arguments."""
        function = self.definition.function
        try:
            return mapped(lambda x: wrap(x) if type(x) is Node else x, trace(function, *args, **kwargs))
        except NotAGraph:
            return function(*args, **kwargs)  # an expression evaluates itself where its value is needed

    def _graph_route(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[CompiledGraph, Route]:
        result, checks, feeds, guards = read_graph(self.definition, args, kwargs, takes_snapshot=False)
        outputs = [part for part in leaves(result) if type(part) is Node]
        examples = [read(source, (*args, *kwargs.values())) for source in feeds.values()]
        program = CompiledGraph([*outputs, *checks], list(feeds), examples, finite=self.definition.finite)
        is_single = type(result) is Node and not (result.weak or checks)
        arrangement = Arrangement(adopt if is_single else partial(_arranged, result))
        return program, program.route(len(args), tuple(kwargs), guards, list(feeds.values()), arrangement)

    def _on_gpu(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs on a GPU's tensors: as one graph if it can, or else on expressions, which fuse as far as they can."""
        if not errors_are_quiet():
            raise DeviceError(f'error in {self.definition.name}: {LoudErrors().reason}; pass .to("cpu") copies')
        if self.definition.strict:
            self._require_kernels(self.explain(args, kwargs))
        try:
            _, route = self._graph_route(args, kwargs)
        except NotAGraph as error:
            if error.note.cause is ReadOnly:
                raise ValueError(f"error in {self.definition.name}: {error.note}") from None
            route = None
        if route is not None and (answer := follow(route, args, kwargs)) is not MISS:
            self.keep(route, None)
            return answer
        args, kwargs = mapped(lambda x: Expr(x) if isinstance(x, Tensor) else x, (args, kwargs))
        result = self.definition.function(*args, **kwargs)
        return mapped(lambda x: x.eval(finite=self.definition.finite) if isinstance(x, Expr) else x, result)

    def _require_kernels(self, explanation: Explanation) -> None:
        steps = [Note(step.reason, step.location, step.cause) for step in explanation.outside]
        for note in [explanation.why] if explanation.mode == "numpy" else steps:
            if note is not None and note.cause not in (Raises, LoudErrors):
                raise StrictError(
                    f"error in {self.definition.name}: strict=True, but a step runs outside kernels: {note}"
                )

    def explain(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Explanation:
        explanation, arguments = Explanation(self.definition.name, "numpy"), (*args, *kwargs.values())
        if not (can_compile() and errors_are_quiet()):
            reason = "TAUT_DISABLE is set" if is_disabled() else "this process cannot run generated code"
            explanation.why = Note(LoudErrors().reason, None, LoudErrors) if can_compile() else Note(reason, None)
            return explanation
        if is_on_gpu(arguments):
            return self._explain_on_gpu(explanation, args, kwargs)
        try:
            program, _, _, notes, _, names, gpu = self.read(arguments, tuple(kwargs), is_explaining=True)
        except RecursionError:
            explanation.why = Note("it is nested too deeply for Python's recursion limit", None)
            return explanation
        explanation.why = min(notes, key=lambda note: note.cause is Deferred, default=None)
        if notes and self.is_plain(arguments, tuple(kwargs)):
            return explanation
        explanation.mode = "re-run" if notes else "replay"
        if gpu:
            from taut.frontend.gpu import steps_of_gpu_program

            steps = steps_of_gpu_program(gpu, program, explanation.programs)
        else:
            steps = steps_of_program(program if notes else optimise(program), explanation.programs, is_whole=not notes)
        explanation.steps = sorted(
            [*steps, *(Step("python", (), (), *note) for note in dict.fromkeys(notes))],
            key=lambda step: step.location.line if notes and step.location else 0,
        )
        explanation.guards = names
        return explanation

    def is_plain(self, arguments: Sequence[Any], keywords: tuple[str, ...]) -> bool:
        seen, self.seen = self.seen, {}
        try:
            return self.read(arguments, keywords).is_plain
        finally:
            self.seen = seen

    def _explain_on_gpu(self, explanation: Explanation, args: Sequence[Any], kwargs: dict[str, Any]) -> Explanation:
        try:
            program, _ = self._graph_route(args, kwargs)
        except NotAGraph as error:
            explanation.mode, explanation.why = "re-run", Note(str(error.note), None, error.note.cause)
            explanation.steps = [Step("python", (), (), *explanation.why)]
            return explanation
        explanation.mode, explanation.steps, explanation.programs = "replay", list(steps_of(program.plan)), [program.ir]
        return explanation


def _arranged(shape: Any, *results: Any) -> Any:
    """Puts a graph's results into the structure that the function returns."""
    remaining = iter(results)

    def part(value: Any) -> Any:
        if type(value) is not Node:
            return value
        return adopt(next(remaining)).item() if value.weak else adopt(next(remaining))

    return mapped(part, shape)
