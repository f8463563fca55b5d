"""Answers the calls that no route does, and decides for each kind of call whether to replay, re-run or leave it to NumPy."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from taut import graph
from taut.planner.plan import LibraryCall
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.matching import MISS
from taut.runtime.program import Program
from taut.runtime.routes import Argument, Attribute, Guard, Route
from taut.runtime.settings import errors_are_quiet, is_disabled
from taut.tensors import Expr, Tensor
from taut.tracing import symbolic
from taut.tracing.definition import Definition
from taut.tracing.engine import Engine
from taut.tracing.membrane import is_traceable
from taut.tracing.race import Race
from taut.tracing.recording import Note, Variability, not_fused
from taut.tracing.running import Outcome, obstacle, run_plain, run_traced
from taut.tracing.structures import leaves

_MAX_CASES = 1024
_FREE_TRACES, _FREE_TRACES_A_SECOND = 16, 2
_TRUSTED_LAUNCHES = 3  # a plan with no more, and no library call, is not timed against NumPy
# NumPy spends at least this long on an operation, and on each element of its result.
_OPERATION_SECONDS, _ELEMENT_SECONDS = 3e-7, 5e-11


@dataclass
class Case:
    """What is known of the calls whose arguments have certain types, shapes and strides."""

    elements: int
    on_device: bool
    plain: Note | None = None  # why they run in NumPy
    race: Race | None = None
    trial: tuple[Route, Dispatcher] | None = None  # a replay that has yet to win its race
    traces: int = 0
    waited: float = 0.0  # seconds spent in NumPy since the last trace, for want of a route


def signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    return (*map(_describe, args), *kwargs, *map(_describe, kwargs.values())) if kwargs else (*map(_describe, args),)


def _describe(value: Any) -> Hashable:
    kind = type(value)
    if kind is np.ndarray:
        return value.shape, value.strides, value.dtype
    if kind is bool or kind is str:
        return (value,)
    if kind in (tuple, list, dict):
        first = next(iter(value.values() if kind is dict else value), None)
        return kind, len(value), _describe(first) if type(first) is np.ndarray else type(first)
    if isinstance(value, Tensor):
        return kind, type(value._array), value.shape, value.dtype, value.quantization is None
    return kind


class Specializer:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.routes: Dispatcher  # the fused function itself, unless every call's values have to be checked
        self.cases: dict[Hashable, Case] = {}
        self._checked: Dispatcher | None = None
        self._variability = Variability()
        self._free_traces, self._refilled = float(_FREE_TRACES), perf_counter()
        self._trace_seconds = float("inf")
        self._seconds_per_element = 0.0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        contract = self.definition.contract
        if contract is None:
            return self._answer(*args, **kwargs)
        if any(isinstance(value, Expr) for value in leaves((args, kwargs))):
            return symbolic.build(self.definition, args, kwargs)
        if self._checked is None:
            self._checked = Dispatcher(self._answer)
            self.routes = self._checked if contract.reads_values else self.routes
        lengths = self.definition.check_arguments(args, kwargs)
        result = self._checked(*args, **kwargs)
        self.definition.check_result(result, lengths)
        return result

    def _answer(self, /, *args: Any, **kwargs: Any) -> Any:
        case = self.cases.get(key := signature(args, kwargs))
        if case is None:
            if any(isinstance(value, Expr) for value in leaves((args, kwargs))):
                return symbolic.build(self.definition, args, kwargs)
            case = self._new_case(key, args, kwargs)
        if case.plain is not None:
            return self._plain(case, args, kwargs)
        if case.traces and case.race is None and not self._may_trace(case):
            return self._wait(case, args, kwargs)
        if not errors_are_quiet() or (is_disabled() and not self.definition.finite):
            return run_plain(Engine(self.definition), args, kwargs)
        if case.race is not None:
            return self._race(case, case.race, args, kwargs)
        return (
            self._trace(case, args, kwargs) if case.traces or self._may_trace(case) else self._wait(case, args, kwargs)
        )

    def _new_case(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Case:
        values = [value._array if isinstance(value, Tensor) else value for value in leaves((args, kwargs))]
        on_device = any(isinstance(x, Tensor) and type(x._array) is not np.ndarray for x in leaves((args, kwargs)))
        case = Case(sum(value.size for value in values if type(value) is np.ndarray), on_device)
        if len(self.cases) >= _MAX_CASES:
            self.cases.clear()
        self.cases[key] = case
        if reason := obstacle(self.definition, (*args, *kwargs.values())):
            self._leave_to_numpy(case, Note(reason, None), args, kwargs)
        return case

    def _is_optional(self, case: Case) -> bool:
        """Whether plain NumPy may stand in just because it is quicker."""
        return not (self.definition.strict or self.definition.finite or case.on_device)

    def _may_trace(self, case: Case) -> bool:
        """A few traces are free. After those, each has to be earned by as much time in NumPy, doubling every time."""
        price = self._trace_seconds * 2 ** min(case.traces, 16)
        is_large = case.elements * self._seconds_per_element > 2 * self._trace_seconds
        if case.waited >= price or is_large or not self._is_optional(case):
            return True
        now = perf_counter()
        self._free_traces = min(_FREE_TRACES, self._free_traces + (now - self._refilled) * _FREE_TRACES_A_SECOND)
        self._refilled = now
        if self._free_traces < 1:
            return False
        self._free_traces -= 1
        return True

    def _wait(self, case: Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        start = perf_counter()
        result = self._plain(case, args, kwargs)
        seconds = perf_counter() - start
        case.waited += seconds
        if case.elements > 1000:
            self._seconds_per_element = seconds / case.elements
        return result

    def _plain(self, case: Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.definition.strict and case.plain is not None and not is_disabled():
            raise not_fused(self.definition.name, case.plain)
        return run_plain(Engine(self.definition), args, kwargs)

    def _trace(self, case: Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        engine, start = Engine(self.definition), perf_counter()
        engine.may_abandon = self._is_optional(case)
        case.traces, case.waited = case.traces + 1, 0.0
        outcome = run_traced(engine, self._variability, args, kwargs)
        self._trace_seconds = min(self._trace_seconds, perf_counter() - start)
        if outcome.refused:
            result = run_plain(engine, args, kwargs)  # if this raises too, then the fault was in the call
            self._leave_to_numpy(case, outcome.note, args, kwargs)
            return self._plain(case, args, kwargs) if self.definition.strict else result
        if outcome.route is not None:
            self._keep(case, outcome, args, kwargs)
        elif self._is_optional(case):
            case.race = case.race or Race()
        return outcome.result

    def _keep(self, case: Case, outcome: Outcome, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        route = outcome.route
        assert route is not None
        if self.definition.contract is not None:  # a route is not checked again
            self.definition.check_result(outcome.result, self.definition.check_arguments(args, kwargs))
        steps = route.program.plan.steps if route.program.plan else ()
        is_trusted = len(steps) <= _TRUSTED_LAUNCHES and not any(isinstance(step, LibraryCall) for step in steps)
        case.race = case.trial = None
        if is_trusted or not self._is_optional(case):
            self.routes.add(route)
        else:
            case.race = Race(outcome.operations * _OPERATION_SECONDS + outcome.elements * _ELEMENT_SECONDS)
            case.trial = route, Dispatcher(lambda *args, **kwargs: MISS)
            case.trial[1].add(route)

    def _race(self, case: Case, race: Race, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trial, start = case.trial, perf_counter()
        if not race.wants_fused:
            result = self._plain(case, args, kwargs)
            race.ran_plain(perf_counter() - start)
        elif trial is None:
            result = self._trace(case, args, kwargs)
            race.ran_fused(perf_counter() - start)
        elif (result := trial[1](*args, **kwargs)) is MISS:
            self.routes.add(trial[0])
            case.race = case.trial = None
            return self._answer(*args, **kwargs)
        else:
            race.ran_fused(perf_counter() - start)
        if race.fused_wins is False:
            self._leave_to_numpy(case, Note(f"it gains nothing: {race}", None), args, kwargs)
        elif race.fused_wins and trial is not None:
            self.routes.add(trial[0])
            case.race = case.trial = None
        return result

    def _leave_to_numpy(self, case: Case, note: Note | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        case.plain, case.race, case.trial = note, None, None
        arguments = (*args, *kwargs.values())
        wraps = any(isinstance(value, (Tensor, tuple, list, dict)) for value in arguments)
        if self._is_optional(case) and self.definition.contract is None and not wraps:
            self.routes.add(_straight_to(self.definition.function, len(args), tuple(kwargs), arguments))


def _straight_to(
    function: Callable[..., Any], positional: int, keywords: tuple[str, ...], arguments: tuple[Any, ...]
) -> Route:
    """A route with nothing to compute, which hands calls like this one to the undecorated function."""
    guards, arrays = [], {}
    for position, value in enumerate(arguments):
        if type(value) is np.ndarray:
            if not is_traceable(value):
                guards.append(Guard(Attribute(Argument(position), "dtype"), "equals", value.dtype))
                continue
            arrays[Argument(position)] = value
        else:
            test = ("equals", value) if type(value) in (bool, str) else ("type", type(value))
            guards.append(Guard(Argument(position), *test))  # type: ignore[arg-type]
    inputs = [graph.input_node("array", array.shape, array.dtype) for array in arrays.values()]

    def by_position(results: Any, *arguments: Any) -> Any:
        return function(*arguments)

    def by_keyword(results: Any, *arguments: Any) -> Any:
        return function(*arguments[:positional], **dict(zip(keywords, arguments[positional:], strict=True)))

    program = Program([], inputs, list(arrays.values()))
    return Route(positional, keywords, tuple(guards), tuple(arrays), program, by_keyword if keywords else by_position)
