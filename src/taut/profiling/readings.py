"""Asks the front end what it would make of a call, or of the rest of one. It is imported only when asked."""

import ast
import ctypes
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from taut.profiling.verdicts import Finding, Line, Verdict

_WRITE_BACK = (
    ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)(("PyFrame_LocalsToFast", ctypes.pythonapi))
    if sys.version_info < (3, 13)
    else None
)


def of_frame(frame: FrameType) -> Verdict:
    """For a call that is about to run its first line, or that has ended."""
    code, variables = frame.f_code, _variables(frame)
    names = iter(code.co_varnames)
    args = [variables.get(next(names)) for _ in range(code.co_argcount)]
    kwargs = {(name := next(names)): variables.get(name) for _ in range(code.co_kwonlyargcount)}
    if not code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        # A call that has ended may have put these names to another use.
        if code.co_flags & inspect.CO_VARARGS and type(rest := variables.get(next(names))) is tuple:
            args += rest
        if code.co_flags & inspect.CO_VARKEYWORDS and type(options := variables.get(next(names))) is dict:
            kwargs |= options
    return of_call(FunctionType(code, frame.f_globals, None, None, _cells(code.co_freevars, variables)), args, kwargs)


def _cells(names: Iterable[str], variables: Mapping[str, Any]) -> tuple[CellType, ...]:
    return tuple(CellType(variables[name]) if name in variables else CellType() for name in names)


def _variables(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a frame keeps a copy of its variables, and writes that back when the trace function ends.

    That would undo what other threads assign to shared variables meanwhile, so it is made to happen at once.
    """
    kept = frame.f_locals
    if _WRITE_BACK is None:
        return dict(kept)
    _WRITE_BACK(frame, 0)
    variables = dict(kept)
    kept.clear()
    return variables


def of_call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Verdict:
    try:
        from taut.frontend.definition import Definition
        from taut.frontend.entry import Entry

        explanation = Entry(Definition(function)).explain(args, dict(kwargs))
    except Exception as error:  # the program must go on
        return Verdict(findings=[Finding("python", None, f"taut could not read it: {type(error).__name__}: {error}")])
    whole = [explanation.why] if explanation.mode == "numpy" and explanation.why else []
    lines = _lines_of(getattr(function, "__code__", None))
    return Verdict(explanation.mode, lines, _findings(explanation.steps, whole))


def _lines_of(code: CodeType | None) -> frozenset[Line]:
    if code is None:
        return frozenset()
    numbers = {line for _, _, line in code.co_lines() if line} - {code.co_firstlineno}
    return frozenset((code.co_filename, line) for line in numbers or [code.co_firstlineno])


def _findings(steps: Iterable[Any], notes: Iterable[Any]) -> list[Finding]:
    from taut.frontend.values import Deferred

    def finding(kind: str, said: Any) -> Finding:
        kind = "deferred" if said.reason == Deferred().reason else kind
        return Finding(kind, said.location and said.location[:2], said.reason)

    return [*(finding("python", note) for note in dict.fromkeys(notes)), *(finding(step.kind, step) for step in steps)]


def statements_at(code: CodeType, lines: Iterable[Line]) -> dict[int, int]:
    """For each line of the function's statements that have one of these lines, the statement's number."""
    from taut.frontend.body import body_of

    starts: dict[int, tuple[int, int]] = {}
    for number, statement in enumerate(body_of(code).statements):
        for line in _span(statement):
            starts[line] = max(starts.get(line, (0, 0)), (statement.lineno, -number))  # the first on the latest line
    wanted = {starts[line] for file, line in lines if file == code.co_filename and line in starts}
    return {line: -start[1] for line, start in starts.items() if start in wanted}


def of_rest(frame: FrameType, statement: int) -> Verdict:
    """For a plain call that is about to run this statement."""
    from taut.frontend.body import Point, body_of
    from taut.frontend.driver import loop_variables

    body, variables = body_of(frame.f_code), _variables(frame)
    variables |= {".globals": frame.f_globals, ".cells": _cells(body.cells, variables), ".manager": False}
    for number in range(statement):  # the loops around it are CPython's
        variables |= zip(loop_variables(number), (None, 0, iter(())), strict=True)
    return _read_rest(body, Point(statement), variables)


def of_rest_at_return(frame: FrameType, statement: int) -> Verdict:
    """From the variables that a call ends with. If the statement would fail on those, they are not the ones it had."""
    verdict = of_rest(frame, statement)
    return Verdict() if any(finding.reason.startswith("it raises") for finding in verdict.findings) else verdict


def of_compilation(compiler: Any = None, arguments: Any = (), *_: Any) -> Verdict:
    """For what is about to be compiled, if that is the rest of a fused call."""
    regions = sys.modules.get("taut.frontend.regions")
    if regions is None or not isinstance(compiler, regions.Hook):
        return Verdict()
    return _read_rest(compiler._body, regions.driver.point_of(compiler._state), arguments[0])


def _read_rest(body: Any, point: Any, variables: dict[str, Any]) -> Verdict:
    from taut.frontend.explanation import steps_of_program
    from taut.frontend.reader import Reader
    from taut.frontend.regions import Session
    from taut.frontend.values import Restart

    package = str(variables[".globals"].get("__name__")).partition(".")[0]
    session, seen = Session(body.name, package, False), dict[Any, Any]()
    with suppress(Exception):  # the program must go on
        while True:
            reader = Reader(session, [variables], seen)
            with reader.reading(), suppress(Restart):
                reader.is_explaining = True
                reading = reader.read_rest(body, point)
                break
        block = _lines_from(body, point)
        others = {(body.file, line) for line in _span(body.definition)} - block
        # Past its block, the reading may come round a loop again without the real variables.
        notes = takewhile(lambda note: not note.location or note.location[:2] not in others, reading.notes)
        findings = _findings(steps_of_program(reading.program, [], False), notes)
        return Verdict("re-run", block, [finding for finding in findings if finding.line not in others])
    return Verdict()


def _lines_from(body: Any, point: Any) -> frozenset[Line]:
    """From a statement to the end of its block."""
    blocks = (body.block_with(outer, point) for outer in body.statements[: point.statement])
    end = min((body.ends[body.numbers[id(block[-1])]] for block in blocks if block), default=None)
    return frozenset((body.file, line) for x in body.statements[point.statement : end] for line in _span(x))


def _span(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
