"""What the commands print: tables and JSON."""

import json
import math
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

import click

_LONGEST_ALIGNED = 60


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
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    widths[0] = max(width for line in lines if (width := _width(line[0])) <= _LONGEST_ALIGNED)

    def padded(text: str, title: str, width: int) -> str:
        if _width(text) > width:  # a long name has a line to itself, so that the numbers stay in their columns
            return f"{text}\n{' ' * width}"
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
