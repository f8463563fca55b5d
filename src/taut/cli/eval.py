"""`taut eval`."""

from contextlib import suppress
from typing import Any

import click
import numpy as np

from taut import graph
from taut.cli.console import printable
from taut.cli.inputs import Input, max_bytes_option, raw_option
from taut.cli.measuring import is_numeric
from taut.cli.statistics import statistics_of
from taut.cli.tables import describe, print_rows
from taut.dtypes import Array
from taut.formats.files import saver_for
from taut.formats.records import split, split_one
from taut.formats.source import blocks_of
from taut.formula import parse
from taut.runtime.program import compute

_MOST_PRINTED = 100


class _FormulaFirst(click.Command):
    """Lets a formula start with a minus sign, which would otherwise make it an option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name for option in self.get_params(ctx) for name in option.opts}

        def shielded(word: str) -> str:
            return f" {word}" if word[:1] == "-" and word[:2] != "--" and word not in options else word

        return super().parse_args(ctx, [shielded(word) for word in args])


@click.command("eval", cls=_FormulaFirst)
@click.argument("formula")
@click.argument("bindings", nargs=-1, metavar="[NAME=FILE[:TENSOR] | NAME=NUMBER]...")
@click.option("-o", "--output", metavar="FILE", help="Save the result here, instead of printing a summary.")
@click.option("--finite", is_flag=True, help="Stop at a NaN or an infinity, and name the operation that made it.")
@raw_option
@max_bytes_option
def evaluate_formula(
    formula: str, bindings: tuple[str, ...], output: str | None, finite: bool, raw: bool, max_bytes: int | None
) -> None:
    """Compute FORMULA as fused kernels. Each name in it is given a tensor from a file, or a number.

    \b
        taut eval "(x - mean(x, axis=0)) / std(x, axis=0)" x=in.npy -o out.npy
    """
    save = None if output is None else saver_for(output.lstrip(" "), None, "eval")
    values = {name: _value(name, text, raw, max_bytes) for name, text in _named(bindings).items()}
    [result] = compute([parse(formula.strip(), values)], finite=finite)
    if save is None:
        _print_summary(result)
    else:
        contents, arrays = split(result)
        save(contents, arrays.__getitem__)


def _named(bindings: tuple[str, ...]) -> dict[str, str]:
    named: dict[str, str] = {}
    for binding in bindings:
        name, equals, text = binding.partition("=")
        if not (equals and text and name.isidentifier()):
            raise click.UsageError(f"{binding!r} is not NAME=FILE or NAME=NUMBER. Put the whole formula in quotes.")
        if name in named:
            raise click.UsageError(f"{name} is given twice.")
        named[name] = text
    return named


def _value(name: str, text: str, raw: bool, max_bytes: int | None) -> Any:
    for number in (int, float, complex):
        with suppress(ValueError):
            return number(text)
    with Input("eval", text, raw=raw, max_bytes=max_bytes) as file:
        file.require(len(file.names) == 1, f"pick one tensor, as {file.path}:TENSOR")
        return graph.data(file.array(file.names[0]), name=name)


def _print_summary(result: Array) -> None:
    if result.ndim == 0:
        click.echo(printable(str(result)))
        return
    statistics = statistics_of(blocks_of(result)) if is_numeric(result.dtype) else None
    print_rows([describe("result", split_one(result)[0], statistics)])
    click.echo(np.array2string(result, threshold=_MOST_PRINTED, max_line_width=120))
