"""How much of a function would compile, from `taut.explain` on the arguments of a real call."""

import ctypes
import inspect
import linecache
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

_WRITE_BACK = (
    ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)(("PyFrame_LocalsToFast", ctypes.pythonapi))
    if sys.version_info < (3, 13)
    else None
)


class Verdict(NamedTuple):
    """It holds no argument, so the program's objects live no longer than they would."""

    mode: str | None = None  # as `explain` has it, or None if the function was not read
    lines: int | None = None
    compiled_lines: int | None = None
    kernels: int | None = None
    python: Sequence[dict[str, Any]] = ()
    library: Sequence[dict[str, Any]] = ()


def of_frame(frame: FrameType) -> Verdict:
    """For a call that is about to run its first line."""
    code, variables = frame.f_code, _variables(frame)
    cells = tuple(CellType(variables[name]) if name in variables else CellType() for name in code.co_freevars)
    names = iter(code.co_varnames)
    args = [variables.get(next(names)) for _ in range(code.co_argcount)]
    kwargs = {(name := next(names)): variables.get(name) for _ in range(code.co_kwonlyargcount)}
    if not code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        args += variables[next(names)] if code.co_flags & inspect.CO_VARARGS else ()
        kwargs |= variables[next(names)] if code.co_flags & inspect.CO_VARKEYWORDS else {}
    return of_call(FunctionType(code, frame.f_globals, None, None, cells), args, kwargs)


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
    code = getattr(function, "__code__", None)
    try:
        from taut.frontend.definition import Definition
        from taut.frontend.entry import Entry

        explanation = Entry(Definition(function)).explain(args, dict(kwargs))
    except Exception as error:  # the program must go on
        return Verdict(python=[_place(f"taut could not read it: {type(error).__name__}: {error}", None)])
    whole = [explanation.why] if explanation.mode == "numpy" and explanation.why else []
    notes: list[Any] = [*whole, *(step for step in explanation.steps if step.kind == "python")]
    calls = dict.fromkeys((step.reason, step.location) for step in explanation.steps if step.kind == "library")
    left = {note.location and note.location[:2] for note in notes}
    lines = _lines_of(code) | left if not whole else _lines_of(code)
    return Verdict(
        explanation.mode,
        len(lines),
        0 if whole else len(lines - left),
        len(explanation.kernels),
        [_place(note.reason, note.location) for note in notes],
        [_place(*call) for call in calls],
    )


def _lines_of(code: CodeType | None) -> set[Any]:
    if code is None:
        return set()
    numbers = {line for _, _, line in code.co_lines() if line} - {code.co_firstlineno}
    return {(code.co_filename, line) for line in numbers or [code.co_firstlineno]}


def _place(reason: str, location: Any) -> dict[str, Any]:
    file, line = location[:2] if location else (None, None)
    source = location and linecache.getline(location.file, location.line).strip()
    return {"file": file, "line": line, "source": source, "reason": reason}
