"""A tensor as a table, for notebooks. Only the values that are shown are read."""

from html import escape
from itertools import islice
from typing import Any

import numpy as np

from taut.dtypes import Array, is_float

_EDGE = 5  # rows and columns at each end of a long axis
_MOST_TABLES = 3
_LONGEST_CELL = 40
_GAP = "&hellip;"


def as_html(heading: str, array: Array) -> str:
    """The heading, and a table of the last two axes at each of the first few indices of the others."""
    parts = [f"<code>{escape(heading)}</code>"]
    if not array.ndim:
        parts.append(f"<pre>{_cell(array[()])}</pre>")
    elif array.size:
        # Picking the first indices keeps `ndindex` from counting through a huge broadcast axis.
        leading = [min(length, _MOST_TABLES) for length in array.shape[:-2]]
        shown = list(islice(np.ndindex(*leading), _MOST_TABLES))
        parts += [_table(array[index], index) for index in shown]
        if left := array.size // array[shown[0]].size - len(shown):
            parts.append(f"<p>{_GAP} and {left:,} more</p>")
    return f"<div>{''.join(parts)}</div>"


def _shown(length: int) -> list[int | None]:
    """The indices at both ends, with None for a gap."""
    return [*range(length)] if length <= 2 * _EDGE + 2 else [*range(_EDGE), None, *range(length - _EDGE, length)]


def _table(matrix: Array, index: tuple[int, ...]) -> str:
    is_vector, matrix = matrix.ndim == 1, np.atleast_2d(matrix)
    rows, columns = map(_shown, matrix.shape)

    def label(position: int | None) -> str:
        return f"<th>{_GAP if position is None else position}</th>"

    def line(row: int | None) -> str:
        cells = (_GAP if row is None or column is None else _cell(matrix[row, column]) for column in columns)
        return f"<tr>{'' if is_vector else label(row)}{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"

    corner = "" if is_vector else f"<th>{f'[{str(list(index))[1:-1]}, :, :]' if index else ''}</th>"
    head = f"<thead><tr>{corner}{''.join(map(label, columns))}</tr></thead>"
    return f"<table>{head}<tbody>{''.join(map(line, rows))}</tbody></table>"


def _cell(value: Any) -> str:
    dtype = value.dtype if isinstance(value, np.generic) else None
    if dtype is not None and (is_float(dtype) or dtype.kind == "c"):
        return f"{value.item():.6g}"
    text = str(value)
    text = text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 3]}..."
    return escape(text)
