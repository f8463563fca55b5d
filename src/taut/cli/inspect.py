"""`taut inspect`."""

from typing import TYPE_CHECKING, Any

import click

from taut.cli import histograms
from taut.cli.console import print_json, printable
from taut.cli.inputs import Input, Reading, filter_option, json_option, matches, raw_option, reading_options
from taut.cli.measuring import is_numeric, measure_for
from taut.cli.statistics import Statistics, statistics_of
from taut.cli.summary import print_summary, summarize
from taut.cli.tables import Row, describe, print_rows
from taut.formats.members import Encoded, Sliced
from taut.formats.records import describe_unreadable
from taut.formats.source import ModelFile
from taut.outofcore.progress import progress

if TYPE_CHECKING:
    from taut.tflite import Model


@click.command()
@click.argument("file")
@filter_option
@raw_option
@json_option
@click.option("--plot", metavar="PICTURE", help="Draw a histogram of each tensor, in a .png, .svg or .pdf.")
@reading_options
def inspect(file: str, patterns: tuple[str, ...], raw: bool, as_json: bool, plot: str | None, reading: Reading) -> None:
    """List the tensors in FILE, or the one in FILE:TENSOR, with the statistics of their finite values."""
    if plot is not None:
        histograms.check_plot(plot)
    with Input("inspect", file, reading, raw=raw) as opened:
        opened.filter(patterns)
        opened.sort()
        measured = _measure(opened)
        rows = [_row(opened, name, measured.get(name)) for name in opened.names]
        summary = opened.source.summary if opened.picked is None else None
        if isinstance(opened.source, ModelFile) and opened.picked is None:
            summary = summarize(opened.source.model)
            rows = [row for row in _model_rows(opened.source.model, rows) if matches(row["name"], patterns)]
        opened.require(rows or opened.unreadable or not patterns, "no tensor matches the filter")
        if plot is not None:
            _plot(plot, opened, measured)
        metadata = dict(opened.source.contents.metadata)
    if as_json:
        print_json(
            {
                "file": opened.path,
                **({} if summary is None else {"model": summary}),
                "metadata": metadata,
                "tensors": [_as_json(row) for row in rows],
                "unreadable": opened.unreadable,
            }
        )
        return
    if summary is not None and not patterns:
        print_summary(summary)
    print_rows(rows)
    size = sum(row["bytes"] for row in rows if row["name"] in opened.source.contents.headers)
    click.echo(f"{len(rows)} {'tensor' if len(rows) == 1 else 'tensors'}, {size:,} bytes of values")
    for name, reason in opened.unreadable.items():
        click.echo(printable(describe_unreadable(name, reason)))
    if metadata:
        click.echo(printable(f"metadata: {metadata!r:.500}"))


def _row(file: Input, name: str, statistics: Statistics | None) -> Row:
    """A tensor is listed as it is stored, whatever values the statistics are of."""
    row, member = describe(name, file.stored_header(name), statistics), file.source.members[name]
    if isinstance(member, Sliced) and isinstance(blocks := member.array, Encoded):
        row |= {"bytes": blocks.byte_size, "dtype": blocks.encoding.name or row["dtype"]}
    return row


def _measure(file: Input) -> dict[str, Statistics]:
    dtypes = {name: dtype for name in file.names if is_numeric(dtype := file.stored_header(name).dtype)}
    volumes = file.volumes(dtypes)
    with progress("inspect", volumes.total(), " values") as advance:
        return {
            name: statistics_of(file.blocks(name, advance), measure_for(volumes[dtype]))
            for name, dtype in dtypes.items()
        }


def _model_rows(model: "Model", rows: list[Row]) -> list[Row]:
    """A model also has tensors without values, whose shapes and quantization are often what is wanted."""
    with_values = {row["name"]: row for row in rows}
    roles = {id(tensor): "output" for subgraph in model.subgraphs for tensor in subgraph.outputs}
    roles |= {id(tensor): "input" for subgraph in model.subgraphs for tensor in subgraph.inputs}
    return [
        with_values.get(name, describe(name, None, None))
        | {
            "shape": tensor.shape_signature if tensor.has_rank else None,
            "dtype": str(tensor.tensor_type).lower(),
            "bytes": tensor.byte_size,
            "quantization": tensor.quantization_params,
            "role": roles.get(id(tensor), "constant" if tensor.has_data else "activation"),
        }
        for name, tensor in model.named.items()
    ]


def _as_json(row: Row) -> dict[str, Any]:
    return row | {"quantization": row["quantization"] and row["quantization"].to_value()}


def _plot(path: str, file: Input, measured: dict[str, Statistics]) -> None:
    names = [name for name, statistics in measured.items() if statistics.finite]
    file.require(names, "there are no finite values to plot")
    if len(names) > histograms.MAX_PANELS:
        click.echo(f"The plot has the first {histograms.MAX_PANELS} of {len(names)} tensors: see --filter.", err=True)
    drawn = names[: histograms.MAX_PANELS]
    histograms.plot(path, [histograms.histogram_of(name, file.blocks(name), measured[name]) for name in drawn])
