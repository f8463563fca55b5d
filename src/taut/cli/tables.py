"""The description of a tensor that `taut inspect` and `taut eval` print."""

from collections.abc import Sequence
from typing import Any

from taut.cli.console import print_table
from taut.cli.statistics import Statistics
from taut.formats.records import Header
from taut.graph.sizes import describe_shape
from taut.schema import dtype_label

Row = dict[str, Any]

_MEASURED = tuple(Statistics().report())


def describe(name: str, header: Header | None, statistics: Statistics | None) -> Row:
    row: Row = {"name": name, **dict.fromkeys(("shape", "dtype", "bytes", "quantization", *_MEASURED)), "metadata": {}}
    if header is not None:
        row |= {"shape": header.shape, "dtype": dtype_label(header.dtype), "bytes": header.byte_size}
        packing = header.packing if header.packing and str(header.packing) else None
        row |= {"quantization": header.quantization or packing, "metadata": dict(header.metadata)}
    return row if statistics is None else row | statistics.report()


def shape_text(shape: Sequence[Any] | None) -> str:
    """A question mark stands for an axis of any length, or for a shape of unknown rank."""
    return "?" if shape is None else describe_shape(tuple("?" if axis is None else axis for axis in shape))


def print_rows(rows: Sequence[Row]) -> None:
    """Columns that only some files need are left out where no tensor has anything in them."""
    optional = [title for title in ("quantization", "role") if any(row.get(title) for row in rows)]
    titles = ["name", "shape", "dtype", "bytes", *optional, *_MEASURED]
    shown = [row | {"shape": shape_text(row["shape"])} for row in rows]
    print_table(titles, [[row.get(title) for title in titles] for row in shown], {"name", "shape", "dtype", *optional})
