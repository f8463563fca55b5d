"""Times the user's own functions. Time in a library counts for the user's function that called it."""

import atexit
import inspect
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from taut.profiling.children import Log, with_children
from taut.profiling.readings import of_call, of_compilation, of_frame, of_rest, of_rest_at_return, statements_at
from taut.profiling.verdicts import SENT_BY_VALUE, Verdict, Verdicts
from taut.runtime import profilers
from taut.syntax.installed import is_installed

_PARTS_OF_FUNCTIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_READING_SECONDS = 5.0  # once verdicts have taken this long, only functions that prove to be hot get one
_HOT_SECONDS = 0.05  # a function that has taken this long is read again, since its first call may have been a trial
_LOGGING_SECONDS = 0.1  # how often a process logs within a long task
_WATCHED_LINES = 10_000  # watching takes time, so a deferred line that comes later is read when the call returns


@dataclass
class Record:
    name: str
    code: CodeType | None
    is_fused: bool
    calls: int = 0
    own: float = 0
    total: float = 0
    compiling: float = 0
    verdict: Verdict = field(default_factory=Verdict)
    is_read: bool = False
    is_hot: bool = False
    awaited: dict[int, int] = field(default_factory=dict)  # the lines of its deferred statements, and their numbers
    watched_lines: int = 0

    @property
    def is_watched(self) -> bool:
        return bool(self.awaited) and self.watched_lines < _WATCHED_LINES

    def report(self, verdicts: Verdicts) -> dict[str, Any]:
        return {
            "name": self.name,
            "file": self.code and verdicts.file_of(self.code.co_filename),
            "line": self.code and self.code.co_firstlineno,
            "fused": self.is_fused,
            **self.counts(),
            **verdicts.report(self.verdict),
        }

    def counts(self) -> dict[str, Any]:
        compiling = self.compiling if self.is_fused else None
        total = max(self.total, self.own)  # a call may be under way
        return {"calls": self.calls, "seconds": self.own, "total_seconds": total, "compile_seconds": compiling}


@dataclass
class _Thread:
    """The calls that one thread has open. Its clock stands still while a verdict is sought."""

    open: list[Record] = field(default_factory=list)
    depths: dict[int, int] = field(default_factory=dict)
    starts: list[float] = field(default_factory=list)
    unlogged: dict[int, Record] = field(default_factory=dict)
    paused: float = 0
    last: float = 0
    is_compiling: bool = False

    def charge(self) -> float:
        """Give the innermost call the time since the last event."""
        now = perf_counter() - self.paused
        if self.open:
            self.open[-1].own += now - self.last
        self.last = now
        return now

    def enter(self, record: Record) -> None:
        record.calls += 1
        self.depths[id(record)] = self.depths.get(id(record), 0) + 1
        self.starts.append(self.charge())
        self.open.append(record)

    def leave(self) -> None:
        now, record, start = self.charge(), self.open.pop(), self.starts.pop()
        self.depths[id(record)] -= 1
        if not self.depths[id(record)]:  # a recursive call is inside the outer one's time
            record.total += now - start


class Profiler:
    """It uses the trace function, which leaves the program free to run cProfile itself."""

    def __init__(self, package: str, report: str) -> None:
        """The functions of `package` are the user's even if it is installed. Other processes log beside `report`."""
        self._package, self._report = package, report
        self._log: Log | None = None
        self._logged: dict[int, int] = {}  # for each record in the log, how many readings there had been
        self._logged_at = 0.0
        self._plain: dict[int, Record | None] = {}
        self._fused: dict[int, Record] = {}
        self._kept: list[object] = []  # so that no key's address is used again
        self._local = threading.local()
        self._verdicts = Verdicts()
        self._may_set_variables = False
        self._reading = self._rereading = 0.0
        self._readings = 0

    def start(self) -> None:
        profilers.observer, self._start = self, perf_counter()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.become_child)
        threading.settrace(self._called)
        sys.settrace(self._called)

    def become_child(self) -> None:
        """The calls that are open belong to the parent, and so does all that has been counted."""
        self._log, self._logged, self._local = Log(self._report), {}, threading.local()
        atexit.register(self._detach)  # the trace function must not outlive the modules that it uses
        for record in self._records():
            record.calls, record.own, record.total, record.compiling = 0, 0, 0, 0

    def _records(self) -> list[Record]:
        return [record for record in [*self._plain.values(), *self._fused.values()] if record and record.calls]

    def _leave(self, thread: _Thread) -> None:
        if not thread.open:  # the call began before a fork
            return
        record = thread.open[-1]
        thread.leave()
        self._note(thread, record)

    def _note(self, thread: _Thread, record: Record) -> None:
        if self._log is not None:
            thread.unlogged[id(record)] = record
            if not thread.open or perf_counter() > self._logged_at + _LOGGING_SECONDS:
                _untraced(partial(self._write_log, self._log, thread))

    def _write_log(self, log: Log, thread: _Thread) -> None:
        records, thread.unlogged = thread.unlogged | {id(record): record for record in thread.open}, {}
        log.append(
            (key, record.counts() if self._logged.get(key) == self._readings else record.report(self._verdicts))
            for key, record in records.items()
        )
        self._logged |= dict.fromkeys(records, self._readings)
        self._logged_at = perf_counter()

    def stop(self) -> dict[str, Any]:
        is_complete, thread = sys.gettrace() == self._called, self._thread()
        self._detach()
        while thread.open:
            thread.leave()
        return {
            "seconds": perf_counter() - thread.paused - self._start,
            "complete": is_complete,
            "functions": with_children([record.report(self._verdicts) for record in self._records()], self._report),
        }

    def _detach(self) -> None:
        sys.settrace(None)
        threading.settrace(None)
        profilers.observer = None

    def _thread(self) -> _Thread:
        try:
            thread: _Thread = self._local.thread
        except AttributeError:
            thread = self._local.thread = _Thread()
        return thread

    def _called(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        code = frame.f_code
        if id(code) not in self._plain:
            self._kept.append(code)
            self._plain[id(code)] = Record(code.co_qualname, code, False) if self._is_users(frame) else None
            self._may_set_variables |= self._plain[id(code)] is not None and _names_environment(code)
        if (record := self._plain[id(code)]) is None:
            return None
        thread = self._thread()
        if thread.open and thread.open[-1].is_fused and thread.open[-1].code is code:
            return None  # a fused function has left the whole call to Python
        if code.co_flags & inspect.CO_OPTIMIZED and not self._is_too_early() and self._wants_verdict(record):
            self._judge(record, partial(of_frame, frame))
            self._await_deferred(record, code)
        frame.f_trace_lines = record.is_watched
        thread.enter(record)
        return self._went_on

    def _went_on(self, frame: FrameType, event: str, _argument: Any) -> None:
        record = self._plain[id(frame.f_code)]
        assert record is not None
        if event == "line":
            record.watched_lines += 1
            if (statement := record.awaited.get(frame.f_lineno)) is not None:
                self._settle(record, frame, statement, of_rest)
            frame.f_trace_lines = record.is_watched
        elif event == "return":
            while not record.is_watched and (awaited := record.awaited):
                self._settle(record, frame, min(awaited.values()), of_rest_at_return)
            frame.f_trace = None  # a generator's frame gets it again when it goes on
            self._leave(thread := self._thread())
            is_missed = not record.is_read and frame.f_code.co_flags & inspect.CO_OPTIMIZED
            if is_missed and (record.total > _HOT_SECONDS or not self._is_too_early()) and self._wants_verdict(record):
                self._judge(record, partial(of_frame, frame))
                self._note(thread, record)

    def _is_too_early(self) -> bool:
        """A reading imports NumPy, which would then miss a variable such as OMP_NUM_THREADS that is yet to be set."""
        return self._may_set_variables and "numpy" not in sys.modules

    def _settle(self, record: Record, frame: FrameType, statement: int, read: Callable[..., Verdict]) -> None:
        self._reread(partial(read, frame, statement))
        self._await_deferred(record, frame.f_code, {*record.awaited.values()} - {statement})

    def _await_deferred(self, record: Record, code: CodeType, among: set[int] | None = None) -> None:
        lines = self._verdicts.unsettled(record.verdict) if record.verdict.mode == "re-run" else ()
        statements = statements_at(code, lines) if lines else {}
        record.awaited = {line: number for line, number in statements.items() if among is None or number in among}

    def _is_users(self, frame: FrameType) -> bool:
        code, names = frame.f_code, frame.f_globals
        package = str(names.get("__package__") or names.get("__name__")).partition(".")[0]
        is_class = not code.co_flags & inspect.CO_OPTIMIZED and code.co_name != "<module>"
        is_driver = code.co_varnames[:1] == (".state",)  # the lines of a fused function that stay in Python
        if package == "taut" or is_class or is_driver or code.co_name in _PARTS_OF_FUNCTIONS:
            return False
        if code.co_filename == SENT_BY_VALUE and package == "__main__":
            self._verdicts.script = str(names.get("__file__", SENT_BY_VALUE))
            return True
        return not code.co_filename.startswith("<") and (package == self._package or not is_installed(code.co_filename))

    def _wants_verdict(self, record: Record) -> bool:
        if not record.is_hot and record.total > _HOT_SECONDS:
            record.is_hot = True
            return True
        return not record.is_read and self._reading < _READING_SECONDS

    def _judge(self, record: Record, verdict: Callable[[], Verdict]) -> None:
        record.verdict, taken = self._read(verdict)
        record.is_read = True
        self._reading += taken

    def _reread(self, verdict: Callable[[], Verdict]) -> None:
        if self._rereading < _READING_SECONDS:
            self._rereading += self._read(verdict)[1]

    def _read(self, reading: Callable[[], Verdict]) -> tuple[Verdict, float]:
        start = perf_counter()
        verdict = self._verdicts.add(reading())
        self._readings += 1
        self._thread().paused += (taken := perf_counter() - start)
        return verdict, taken

    def fused(self, function: Callable[..., Any], call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        code = getattr(function, "__code__", None)
        name = code.co_qualname if code else str(getattr(function, "__name__", type(function).__name__))
        key = code or sys.intern(name)  # closures of one function share a row
        if (record := self._fused.get(id(key))) is None:
            self._kept.append(key)
            record = self._fused[id(key)] = Record(name, code, True)
        if self._wants_verdict(record):
            _untraced(partial(self._judge, record, partial(of_call, function, args, kwargs)))
        self._thread().enter(record)
        try:
            return call(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # this frame is not the program's
            raise
        finally:
            self._leave(self._thread())

    def compiling(self, work: partial[Any]) -> Any:
        thread = self._thread()
        if thread.is_compiling or not thread.open:
            return work()
        if self._verdicts.unsettled(thread.open[-1].verdict):
            _untraced(partial(self._reread, partial(of_compilation, *work.args)))
        thread.is_compiling, start = True, perf_counter()
        try:
            return _untraced(work)
        finally:
            thread.is_compiling = False
            thread.open[-1].compiling += perf_counter() - start


def _names_environment(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if type(constant) is CodeType)
    return not {"environ", "putenv", "load_dotenv"}.isdisjoint(code.co_names) or any(map(_names_environment, inner))


def _untraced(work: Callable[[], Any]) -> Any:
    """The compiler makes many small calls, which tracing would make several times slower."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        return work()
    finally:
        sys.settrace(tracer)
