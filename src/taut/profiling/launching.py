"""Runs a program as `python` would, and writes its profile when the interpreter ends."""

import atexit
import json
import os
import runpy
import signal
import sys
from importlib.machinery import SourceFileLoader

from taut.profiling.timing import Profiler


def main() -> None:
    """The arguments are the report's path, "script" or "module", the program, and the program's own."""
    _, report, kind, program, *arguments = sys.argv
    is_module = kind == "module"
    if not os.environ.get("PYTHONSAFEPATH"):
        sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(program)))
    sys.argv[:] = [program, *arguments]
    profiler = Profiler(program.partition(".")[0] if is_module else "__main__")
    atexit.register(_write, profiler, report, os.getpid())  # the first to be registered is the last to run
    profiler.start()
    try:
        if is_module:
            runpy._run_module_as_main(program)  # type: ignore[attr-defined]  # which is what `python -m` calls
        else:
            _run_script(os.path.abspath(program))
    except (Exception, KeyboardInterrupt) as error:
        traceback = error.__traceback__
        while traceback is not None and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)


def _run_script(path: str) -> None:
    """`runpy.run_path` would take the module away at its last line, while threads and exit handlers still need it."""
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    names = vars(sys.modules["__main__"])
    names.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(code, names)


def _write(profiler: Profiler, path: str, process: int) -> None:
    if os.getpid() == process:  # a forked child has these handlers too
        report = profiler.stop()
        with open(path, "w", encoding="utf-8") as file:
            json.dump(report, file)
