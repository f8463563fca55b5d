"""`taut eval`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import click
import numpy as np

from taut.cli.console import printable
from taut.cli.inputs import Input, Reading, raw_option, reading_options, scheduler_option
from taut.cli.measuring import is_numeric, measure_for
from taut.cli.outputs import Target
from taut.cli.statistics import statistics_of
from taut.cli.tables import describe, print_rows
from taut.cli.wrapping import narrowed, parsed_with_any_number, without_wrapping
from taut.errors import ExpressionError, TautError
from taut.formats.records import Header
from taut.formats.source import blocks_of
from taut.formula import parse
from taut.graph import Node
from taut.outofcore.cluster import connected
from taut.outofcore.evaluation import computed, flat_blocks
from taut.outofcore.preparing import prepare
from taut.outofcore.progress import progress
from taut.outofcore.targets import byte_size
from taut.schema import Schema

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
@click.option("-o", "--output", metavar="FILE[:TENSOR]", help="Save the result here, instead of printing a summary.")
@click.option("--wrap", is_flag=True, help="Let integer arithmetic wrap around, as NumPy's does.")
@click.option("--finite", is_flag=True, help="Stop at a NaN or an infinity, and name the operation that made it.")
@raw_option
@scheduler_option
@reading_options
def evaluate_formula(
    formula: str, bindings: tuple[str, ...], output: str | None, wrap: bool, finite: bool, raw: bool,
    scheduler: str | None, reading: Reading,
) -> None:  # fmt: skip
    """Compute FORMULA as fused kernels. Each name in it is given a tensor from a file, or a number.

    \b
        taut eval "(x - mean(x, axis=0)) / std(x, axis=0)" x=in.npy -o out.npy
    """
    target = None if output is None else Target("eval", output.lstrip(" "), None)
    budget, inputs = reading.budget, list[Input]()
    with _numpys_errors(), ExitStack() as opened:
        values = {name: _value(name, text, raw, reading, opened, inputs) for name, text in _named(bindings).items()}
        parsed = (parse if wrap else parsed_with_any_number)(formula.strip(), values)
        result = parsed if wrap else without_wrapping(parsed)
        client = opened.enter_context(connected(scheduler))
        if target is None:
            header = Header(Schema(result.shape, result.dtype))
            _print_summary(header, prepare([result], {}, finite, budget)[0], budget, client)
        else:
            header = Header(Schema(parsed.shape, parsed.dtype))
            target.write_one(header, narrowed(result, parsed.dtype), inputs, budget, client, finite)


@contextmanager
def _numpys_errors() -> Iterator[None]:
    """Some faults, such as an index out of range, show only in the values, where NumPy raises for them."""
    try:
        yield
    except TautError:
        raise
    except (IndexError, ValueError, ZeroDivisionError) as error:
        raise ExpressionError(f"error in eval: {error}") from error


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


def _value(name: str, text: str, raw: bool, reading: Reading, opened: ExitStack, inputs: list[Input]) -> Any:
    for number in (int, float, complex):
        with suppress(ValueError):
            return number(text)
    file = opened.enter_context(Input("eval", text, reading, raw=raw))
    inputs.append(file)
    file.require(len(file.names) == 1, f"pick one tensor, as {file.path}:TENSOR")
    return file.node(file.names[0], name)


def _print_summary(header: Header, result: Node, budget: int, client: Any) -> None:
    """A result that is too large to hold has only its statistics printed."""
    values = computed([result], budget, client, "eval")[0] if byte_size(result) <= budget // 4 else None
    if values is not None and values.ndim == 0:
        click.echo(printable(str(values)))
        return
    with progress("eval", header.volume, " values") as advance:
        streamed = (block for (block,) in flat_blocks([result], budget, "eval", advance, client))
        flat = streamed if values is None else blocks_of(values)
        statistics = statistics_of(flat, measure_for(header.volume)) if is_numeric(result.dtype) else None
    print_rows([describe("result", header, statistics)])
    if values is not None:
        click.echo(np.array2string(values, threshold=_MOST_PRINTED, max_line_width=120))
