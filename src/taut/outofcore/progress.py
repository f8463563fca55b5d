"""A progress bar for long work."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY = 0.5


@contextmanager
def progress(label: str | None, total: float, unit: str = "B") -> Iterator[Callable[[float], object]]:
    """A function to call with each amount of work done. Long work with a label shows a bar, if stderr is a terminal."""
    if label is None or not total or sys.stderr is None or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    columns, rows = os.get_terminal_size(sys.stderr.fileno())
    size = {"ncols": (columns or 80) - 1, "nrows": rows or 24}  # tqdm draws nothing on a terminal whose size is 0
    with tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=_DELAY, leave=False, **size) as bar:
        yield bar.update
