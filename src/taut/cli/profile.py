"""`taut profile`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from taut.cli.console import print_json, print_table, printable

# It binds no name, since the program gets this module for its own. The current folder must not hide what taut imports.
_LAUNCH = """
__import__("sys").flags.safe_path or __import__("sys").path.pop(0)
(lambda loaded: __import__("taut.profiling.launching").profiling.launching.main(loaded))({*__import__("sys").modules})
"""
_TITLES = ("function", "where", "calls", "seconds", "share", "total", "compiling", "compiles")
_MOST_PLACES = 10
_STDERR = 2


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as in python -m.")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Rows, besides fused functions.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON. The program's own output goes to stderr.")
def profile(program: str, arguments: tuple[str, ...], is_module: bool, top: int, as_json: bool) -> None:
    """Run a Python program once, and list where its time goes and how much of each function would compile.

    Everything after PROGRAM is passed to it. The exit status is the program's.
    """
    if not is_module:
        Path(program).open("rb").close()  # for the error that says why it cannot be read
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "profile.json")
        status = _run([str(path), "module" if is_module else "script", program, *arguments], as_json)
        if not path.exists():
            click.echo("taut: no profile, because the program ended without Python's own shutdown", err=True)
        elif as_json:
            print_json({"status": status, **json.loads(path.read_bytes())})
        else:
            _print(json.loads(path.read_bytes()), top)
    sys.exit(status)


def _run(arguments: Sequence[str], diverts_output: bool) -> int:
    """An interpreter of its own spares the program this one's modules, signal handlers and streams."""
    command = [sys.executable, "-c", _LAUNCH, *arguments]
    with subprocess.Popen(command, stdout=_STDERR if diverts_output else None, close_fds=False) as child:
        handlers: dict[int, Any] = {signal.SIGINT: signal.SIG_IGN, signal.SIGTERM: lambda *_: child.terminate()}
        before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            status = child.wait()  # the terminal sends Ctrl-C to the program too
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _print(report: dict[str, Any], top: int) -> None:
    functions = [row for rank, row in enumerate(report["functions"]) if rank < top or row["fused"]]
    if not functions:
        return
    click.echo(f"\nThe program took {report['seconds']:.3f} s.\n")
    print_table(_TITLES, [_cells(row, report["seconds"]) for row in functions], {"function", "where", "compiles"})
    for row in functions:
        _print_places(row, "stays in Python" if row["fused"] else "would stay in Python", row["python"])
        _print_places(row, "calls a library" if row["fused"] else "would still call a library", row["library"])
    if not report["complete"]:
        click.echo("\nSome calls are missing: the program replaced or broke the trace function.")


def _cells(row: dict[str, Any], seconds: float) -> list[Any]:
    compiling = f"{row['compile_seconds']:.3f}" if row["fused"] else None
    times = f"{row['seconds']:.3f}", f"{row['seconds'] / seconds:.0%}", f"{row['total_seconds']:.3f}", compiling
    parts = {"replay": "all", "numpy": "none", "re-run": f"{row['compiled_lines']} of {row['lines']} lines"}
    return [row["name"] + " (fused)" * row["fused"], _where(row), row["calls"], *times, parts.get(row["mode"])]


def _where(place: dict[str, Any]) -> str | None:
    return place["file"] and f"{place['file'].removeprefix(os.path.join(os.getcwd(), ''))}:{place['line']}"


def _print_places(row: dict[str, Any], heading: str, places: Sequence[dict[str, Any]]) -> None:
    lines = [f"{row['name']} {heading}:"] if places else []
    for place in places[:_MOST_PLACES]:
        lines += [f"  {_where(place)}: {place['source']}"] * bool(place["file"]) + [f"    {place['reason']}"]
    if len(places) > _MOST_PLACES:
        lines.append(f"  and {len(places) - _MOST_PLACES} more, which --json lists")
    if lines:
        click.echo("\n".join(["", *map(printable, lines)]))
