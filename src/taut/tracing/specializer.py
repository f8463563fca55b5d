"""Answers the calls that no route does, and decides whether to replay them, re-run them or leave them to NumPy."""

from __future__ import annotations

import math
from collections.abc import Hashable
from time import perf_counter
from typing import Any

import numpy as np

from taut.dtypes import is_float
from taut.graph import topological
from taut.graph.movement import CONCATENATE, LAY_OUT, TAKE, UPDATE, VIEWS
from taut.planner.plan import LibraryCall
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.matching import MISS
from taut.runtime.program import native_path
from taut.runtime.routes import Route
from taut.runtime.settings import errors_are_quiet, is_disabled
from taut.tensors import Expr, Tensor
from taut.tracing import symbolic
from taut.tracing.cases import Case, signature, straight_to
from taut.tracing.definition import Definition
from taut.tracing.engine import Engine
from taut.tracing.race import Allowance, Race
from taut.tracing.recording import Note, Variability, not_fused
from taut.tracing.running import Outcome, obstacle, refuse_on_gpu, run_plain, run_traced
from taut.tracing.structures import leaves

_MOVES = VIEWS | {CONCATENATE, LAY_OUT, TAKE, UPDATE}
_MAX_CASES = 1024
_TRUSTED_LAUNCHES = 3


class Specializer:
    routes: Dispatcher  # the fused function itself, unless every call's values have to be checked

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.cases: dict[Hashable, Case] = {}
        self._checked: Dispatcher | None = None
        self._variability = Variability()
        self._allowance = Allowance()
        self._must_fuse = definition.strict or definition.finite

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        contract = self.definition.contract
        if contract is None:
            return self._answer(*args, **kwargs)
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
            values = list(leaves((args, kwargs)))
            if any(isinstance(value, Expr) for value in values):
                return symbolic.build(self.definition, args, kwargs)
            case = self._new_case(key, values, args, kwargs)
        if case.plain is not None:
            return self._plain(case, args, kwargs)
        if case.race is None and case.optional and not self._allowance.grants(case.elements, case.waited, case.traces):
            return self._wait(case, args, kwargs)
        if not errors_are_quiet() or (is_disabled() and not self.definition.finite):
            return self._plain(case, args, kwargs)
        return self._trace(case, args, kwargs) if case.race is None else self._race(case, case.race, args, kwargs)

    def _new_case(self, key: Hashable, values: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Case:
        definition = self.definition
        held = [value._array for value in values if isinstance(value, Tensor)]
        elements = sum(value.size for value in (*values, *held) if type(value) is np.ndarray)
        must_fuse = self._must_fuse or any(type(array) is not np.ndarray for array in held)
        if len(self.cases) >= _MAX_CASES:
            self.cases.clear()
        case = self.cases[key] = Case(elements, optional=not must_fuse, bare=not (held or definition.finite))
        if reason := obstacle(definition, (*args, *kwargs.values())):
            self._leave_to_numpy(case, Note(reason, None), args, kwargs)
        return case

    def _plain(self, case: Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        definition = self.definition
        if definition.strict and case.plain is not None and not is_disabled():
            raise not_fused(definition.name, case.plain)
        return definition.function(*args, **kwargs) if case.bare else run_plain(Engine(definition), args, kwargs)

    def _wait(self, case: Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        start = perf_counter()
        result = self._plain(case, args, kwargs)
        case.waited += (seconds := perf_counter() - start)
        self._allowance.ran_plain(case.elements, seconds)
        return result

    def _trace(self, case: Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        engine, start = Engine(self.definition), perf_counter()
        engine.is_optional, engine.may_bet = case.optional, case.optional and case.bets_left > 0
        case.traces, case.waited = case.traces + 1, 0.0
        outcome = run_traced(engine, self._variability, args, kwargs)
        self._allowance.traced(perf_counter() - start)
        case.bare = case.bare and not outcome.saw_tensors
        case.bets_left = 0 if outcome.route is None else case.bets_left - outcome.has_bets
        if outcome.refused:
            refuse_on_gpu(self.definition, outcome.note, args, kwargs)
            result = self._plain(case, args, kwargs)  # if this raises too, then the fault was in the call
            self._leave_to_numpy(case, outcome.note, args, kwargs)
            return self._plain(case, args, kwargs) if self.definition.strict else result
        if outcome.work.outgrows(case.elements):
            self._must_fuse, case.optional, case.race = True, False, None
        if outcome.route is not None and not is_disabled():
            self._keep(case, outcome, outcome.route, args, kwargs)
        elif case.optional:
            case.race = case.race or Race(outcome.work.floor, reruns=True)
        return outcome.result

    def _keep(self, case: Case, outcome: Outcome, route: Route, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.definition.contract is not None:  # what a route gives is not checked again
            self.definition.check_result(outcome.result, self.definition.check_arguments(args, kwargs))
            if outcome.note is not None:  # the shapes of its results may depend on the data
                case.race = case.race or Race()
                return
        case.race = case.trial = None
        if not case.optional or _is_trusted(outcome, route):
            self.routes.add(route)
            return
        case.race = Race(outcome.work.floor)
        case.trial = route, Dispatcher(lambda *args, **kwargs: MISS)
        case.trial[1].add(route)

    def _race(self, case: Case, race: Race, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if race.needs_call_path and case.trial is not None:
            native_path(math.inf)
        trial, fused, start = case.trial, race.wants_fused, perf_counter()
        if not fused:
            result = self._plain(case, args, kwargs)
        else:
            result = self._trace(case, args, kwargs) if trial is None else trial[1](*args, **kwargs)
        if result is not MISS:
            (race.ran_fused if fused else race.ran_plain)(perf_counter() - start)
        if race.fused_wins is False:
            self._leave_to_numpy(case, Note(f"it gains nothing: {race}", None), args, kwargs)
        elif trial is not None and (race.fused_wins or result is MISS):
            case.race = case.trial = None
            self.routes.add(trial[0])
        return self._answer(*args, **kwargs) if result is MISS else result

    def _leave_to_numpy(self, case: Case, note: Note | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        case.plain, case.race, case.trial = note, None, None
        unchecked = case.optional and case.bare and self.definition.contract is None
        if unchecked:
            self.routes.add(straight_to(self.definition.function, args, kwargs))


def _is_trusted(outcome: Outcome, route: Route) -> bool:
    """Whether a replay is taken without being timed against NumPy.

    One or two operations gain little from fusion. If they compute floats they are trusted all the same, so that every
    call rounds alike.
    """
    nodes = topological([*route.program.outputs, *route.program.writes.values()])
    rounds = any(node.args and node.op not in _MOVES and is_float(node.dtype) for node in nodes)
    if outcome.note is not None or outcome.work.is_wasteful or (outcome.work.operations <= 2 and not rounds):
        return False
    steps = route.program.plan.steps if route.program.plan else ()
    return len(steps) <= _TRUSTED_LAUNCHES and not any(isinstance(step, LibraryCall) for step in steps)
