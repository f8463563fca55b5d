"""Runs a program as `python` would, and writes its profile when the interpreter ends."""

import atexit
import json
import os
import runpy
import signal
import sys
from importlib.machinery import SourceFileLoader
from multiprocessing import process as processes
from typing import Any

from taut.profiling.timing import Profiler

_OWN_FRAMES = 12  # below the program's, and the trace function's above them


def main(loaded: set[str]) -> None:
    """The arguments are the report's path, "script" or "module", the program, and the program's own.

    `loaded` has the modules that Python itself starts with.
    """
    _, report, kind, program, *arguments = sys.argv
    is_module = kind == "module"
    if not sys.flags.safe_path:
        sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(program)))
        _forget_namesakes(sys.modules.keys() - loaded, sys.path[0])
    sys.argv[:] = [program, *arguments]
    package = program.partition(".")[0] if is_module else "__main__"
    profiler = Profiler(package, report)
    if folder := vars(processes).get("ORIGINAL_DIR"):
        vars(processes)["ORIGINAL_DIR"] = _carrier(package, report, folder)
    atexit.register(_write, profiler, report, os.getpid())  # the first to be registered is the last to run
    sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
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


def _carrier(package: str, report: str, folder: str) -> str:
    """A folder's name that starts a profiler where it is unpickled.

    multiprocessing and joblib send one to each new interpreter, which reads it before it imports the program.
    """

    class Folder(str):
        def __reduce__(self) -> tuple[Any, ...]:
            return _start_in_child, (package, report, folder)

    return Folder(folder)


def _start_in_child(package: str, report: str, folder: str) -> str:
    profiler = Profiler(package, report)
    profiler.become_child()
    profiler.start()
    return _carrier(package, report, folder)


def _forget_namesakes(modules: set[str], folder: str) -> None:
    """A program's own signal.py comes before Python's, unless that has been imported already."""
    hidden = {name for name in modules - {"taut"} if os.path.isfile(os.path.join(folder, f"{name}.py"))}
    for name in modules:
        if name.partition(".")[0] in hidden:
            del sys.modules[name]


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
