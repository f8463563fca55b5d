"""A progress bar for long work."""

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

    with tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=_DELAY, leave=False) as bar:
        yield bar.update
