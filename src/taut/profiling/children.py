"""Follows the program into the processes that it forks, or that `multiprocessing` and joblib start for it.

A pool's workers are killed when their work is done, so each process appends to a log as it goes.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import escape, glob
from typing import Any

Row = dict[str, Any]

_COUNTS = ("calls", "seconds", "total_seconds", "compile_seconds")
_IDENTITY = ("name", "file", "line", "fused")


class Log:
    """One process's rows. A later line for a function has its counts so far, and only what else has changed."""

    def __init__(self, report: str) -> None:
        self._path = f"{report}.{os.getpid()}.{os.urandom(4).hex()}.log"

    def append(self, rows: Iterable[tuple[int, Row]]) -> None:
        """The file is not kept open, since a program may close every descriptor."""
        with suppress(OSError), open(self._path, "a", encoding="utf-8") as file:
            file.write("".join(f"{json.dumps(row)}\n" for row in rows))


def _logged(path: str) -> Iterator[Row]:
    rows: dict[int, Row] = {}
    with open(path, encoding="utf-8") as file:
        for line in file:
            with suppress(ValueError):  # the process was killed as it wrote
                key, row = json.loads(line)
                rows.setdefault(key, {}).update(row)
    return (row for row in rows.values() if "name" in row)


def with_children(rows: list[Row], report: str) -> list[Row]:
    """The program's own rows with those of its processes added, the slowest first."""
    found = {tuple(row[key] for key in _IDENTITY): row for row in rows}
    for row in (row for path in sorted(glob(f"{escape(report)}.*.log")) for row in _logged(path)):
        if (known := found.setdefault(tuple(row[key] for key in _IDENTITY), row)) is row:
            rows = [*rows, row]
        else:
            counts = {key: known[key] + row[key] for key in _COUNTS if row[key] is not None}
            known.update(row | counts if known["mode"] is None else counts)
    return sorted(rows, key=lambda row: -row["seconds"])
