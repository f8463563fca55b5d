"""`taut convert`."""

import click

from taut.cli.console import progress
from taut.cli.inputs import Input, filter_option, max_bytes_option
from taut.dtypes import Array
from taut.formats.files import saver_for
from taut.formats.json.documents import DIALECTS
from taut.formats.records import Contents


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--dequantize", is_flag=True, help="Write quantized tensors' real values, as float32.")
@click.option("--dialect", type=click.Choice(DIALECTS), help="The dialect of a .json target.  [default: taut]")
@filter_option
@max_bytes_option
def convert(
    source: str, target: str, dequantize: bool, dialect: str | None, patterns: tuple[str, ...], max_bytes: int | None
) -> None:
    """Write the tensors of SOURCE, a FILE or FILE:TENSOR, in the format that TARGET's extension names.

    Values are never changed unless --dequantize is given. TARGET is replaced whole or not at all.
    """
    save = saver_for(target, dialect, "convert")
    with Input("convert", source, raw=not dequantize, max_bytes=max_bytes) as file:
        file.filter(patterns)
        file.require(file.names or not patterns, "no tensor matches the filter")
        contents = Contents({name: file.header(name) for name in file.names}, file.lone, file.source.contents.metadata)
        with progress("convert", sum(header.byte_size for header in contents.headers.values())) as advance:

            def values_of(name: str) -> Array:
                values = file.array(name)
                advance(values.nbytes)
                return values

            save(contents, values_of)
