"""`taut convert`."""

import click

from taut.cli.inputs import Input, Reading, filter_option, reading_options, scheduler_option
from taut.formats.json.documents import DIALECTS
from taut.formats.records import Contents
from taut.outofcore.cluster import connected
from taut.outofcore.saving import Output


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--dequantize", is_flag=True, help="Write quantized tensors' real values, as float32.")
@click.option("--dialect", type=click.Choice(DIALECTS), help="The dialect of a .json target.  [default: taut]")
@filter_option
@scheduler_option
@reading_options
def convert(
    source: str, target: str, dequantize: bool, dialect: str | None, patterns: tuple[str, ...], scheduler: str | None,
    reading: Reading,
) -> None:  # fmt: skip
    """Write the tensors of SOURCE, a FILE or FILE:TENSOR, in the format that TARGET's extension names.

    Values are never changed unless --dequantize, --dtype or --nodata is given. TARGET is replaced whole or not at all.
    """
    output = Output(target, dialect, "convert")
    keeps_codes = not (dequantize or reading.dtype or reading.nodata)
    with Input("convert", source, reading, raw=keeps_codes) as file, connected(scheduler) as client:
        file.filter(patterns)
        file.require(file.names or not patterns, "no tensor matches the filter")
        contents = Contents({name: file.header(name) for name in file.names}, file.lone, file.source.contents.metadata)
        output.write(contents, {name: file.prepared(name) for name in file.names}, file.budget, client)
