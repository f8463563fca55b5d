"""What the commands print: tables, JSON and progress bars."""

import json
import math
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

_LONGEST_ALIGNED = 100
_PROGRESS_DELAY = 0.5


def printable(text: str) -> str:
    """Text from a file, with whatever a terminal would act on written as an escape."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else printable(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def print_table(titles: Sequence[str], rows: Sequence[Sequence[Any]], left: Collection[str]) -> None:
    """Columns are aligned to the right, but for those whose titles are in `left`. Nothing is cut short."""
    lines = [list(titles), *([cell(value) for value in row] for row in rows)]
    widths = [min(max(map(_width, column)), _LONGEST_ALIGNED) for column in zip(*lines, strict=True)]

    def padded(text: str, title: str, width: int) -> str:
        gap = " " * (width - _width(text))
        return text + gap if title in left else gap + text

    click.echo("\n".join("  ".join(map(padded, line, titles, widths)).rstrip() for line in lines))


def print_json(value: Any) -> None:
    click.echo(json.dumps(_spelled(value), indent=2))


def _spelled(value: Any) -> Any:
    """NaN and the infinities as the strings that taut's JSON has for them."""
    if isinstance(value, dict):
        return {key: _spelled(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_spelled(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress(label: str, total: int, unit: str = "B") -> Iterator[Callable[[int], object]]:
    """A function to call with each amount of work done. Long work shows a bar, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=_PROGRESS_DELAY, leave=False) as bar:
        yield bar.update
