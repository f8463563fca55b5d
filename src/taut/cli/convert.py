"""`taut convert`."""

import click

from taut import graph
from taut.cli.inputs import Input, Reading, filter_option, reading_options, scheduler_option
from taut.cli.outputs import Target
from taut.dtypes import DType, is_float, is_integer, name_of
from taut.formats.casting import checked_cast, named_dtype
from taut.formats.cf import dimensions_of
from taut.formats.json.documents import DIALECTS
from taut.formats.records import Contents, Header
from taut.graph import Node
from taut.outofcore.cluster import connected
from taut.outofcore.origins import ORIGINS
from taut.schema import Schema


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--dequantize", is_flag=True, help="Write quantized and packed tensors' real values.")
@click.option("--raw", is_flag=True, help="Write their bare codes, without the scale.")
@click.option("--lossy", is_flag=True, help="Let --dtype overflow, drop fractions and round integers.")
@click.option("--skip-unreadable", is_flag=True, help="Leave out the members that cannot be read.")
@click.option("--dialect", type=click.Choice(DIALECTS), help="The dialect of a .json target.  [default: taut]")
@filter_option
@scheduler_option
@reading_options
def convert(
    source: str, target: str, dequantize: bool, raw: bool, lossy: bool, skip_unreadable: bool, dialect: str | None,
    patterns: tuple[str, ...], scheduler: str | None, reading: Reading,
) -> None:  # fmt: skip
    """Write the tensors of SOURCE, a FILE or FILE:TENSOR, in the format that TARGET's extension names.

    Values are never changed unless --dequantize, --dtype or --nodata is given. A float --dtype is for the floats.
    TARGET is replaced whole or not at all. If it is SOURCE, or is FILE:TENSOR, its other tensors are kept.
    """
    if raw and dequantize:
        raise click.UsageError("--raw and --dequantize contradict each other.")
    output = Target("convert", target, dialect)
    dtype = None if reading.dtype is None else named_dtype(reading.dtype, "convert")
    wants_real = bool(dequantize or reading.dtype or reading.nodata)
    with Input("convert", source, reading._replace(dtype=None), raw=raw) as file, connected(scheduler) as client:
        file.filter(patterns)
        if not skip_unreadable:
            file.require_readable("; --skip-unreadable converts the others")
        file.require(file.names or not patterns, "no tensor matches the filter")
        headers, nodes = {}, {}
        for name in file.names:
            keeps_codes = not (wants_real and file.is_data(name)) and _has_room(file.stored_header(name), output)
            nodes[name] = file.node(name, raw=keeps_codes)
            header = ORIGINS[nodes[name]].header
            headers[name] = Header(header.schema, header.name, header.unpacked().metadata) if raw else header
        if dtype is not None:
            _change_dtype(file, headers, nodes, dtype, lossy)
        base = output.file.base_among([file.source])
        if base is not None and dialect is not None and dialect.startswith("tinychain"):
            has_notes = any(h.metadata or (h.name and base.contents.lone) for h in base.contents.headers.values())
            file.require(not has_notes, f"--dialect {dialect} onto the source would lose its name or its metadata")
        if output.picked is not None:
            file.require(len(nodes) == 1, f"pick one tensor, as {file.path}:TENSOR")
            output.write_one(headers[name], nodes[name], [file], file.budget, client)
            return
        if base is not None:
            file.require(not raw, "--raw onto the source would lose its scales")
            nodes = {
                name: node
                for name, node in nodes.items()
                if headers[name] != file.stored_header(name) or reading.nodata
            }
        output.write(_contents(file, {name: headers[name] for name in nodes}), nodes, base, file.budget, client)


def _contents(file: Input, headers: dict[str, Header]) -> Contents:
    """A group is left out only if all of its tensors are."""
    whole = file.source.contents

    def is_kept(group: str) -> bool:
        inside = [name for name in whole.headers if name.startswith(f"{group}/")]
        return not inside or any(name in headers for name in inside)

    groups = {group: attributes for group, attributes in whole.groups.items() if is_kept(group)}
    return Contents(headers, file.lone, whole.metadata, {}, groups)


def _has_room(header: Header, output: Target) -> bool:
    """Whether codes may go to the target as they are. Only a Zarr array with dimensions can say that it is packed."""
    return header.packing is None or (output.file.is_zarr and dimensions_of(header) is not None)


def _change_dtype(file: Input, headers: dict[str, Header], nodes: dict[str, Node], dtype: DType, lossy: bool) -> None:
    """A checkpoint's counters and indices stay integers, unless one is all that is converted."""
    names = [name for name in nodes if file.is_data(name)]
    if not (file.lone or is_integer(dtype)):
        names = [name for name in names if is_float(nodes[name].dtype) or nodes[name].dtype.kind == dtype.kind]
    if not names:
        click.echo(f"taut: {file.path} has no tensor that --dtype {name_of(dtype)} applies to", err=True)
    for name in names:
        subject = f"error in convert: {file.path}: {headers[name].label}"
        remedy = "give a wider --dtype, or --lossy to convert it all the same"
        nodes[name] = graph.astype(nodes[name], dtype) if lossy else checked_cast(nodes[name], dtype, subject, remedy)
        headers[name] = headers[name]._replace(schema=Schema(headers[name].shape, dtype))
