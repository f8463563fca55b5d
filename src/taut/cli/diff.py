"""`taut diff`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from taut.cli.comparison import Comparison, compare
from taut.cli.console import print_json, print_table, printable
from taut.cli.inputs import (
    Input,
    Reading,
    Volumes,
    filter_option,
    json_option,
    raw_option,
    reading_options,
)
from taut.cli.measuring import is_numeric, measure_for
from taut.cli.pairing import Pair, pairs_of, shared_prefix
from taut.formats.cf import clock_of
from taut.graph.sizes import describe_shape
from taut.outofcore.evaluation import flat_blocks
from taut.outofcore.progress import progress

_SAME, _CLOSE = "same", "close"
_MEASURED = ("max_error", "cosine", "snr_db")
_MOST_NAMED = 5
_WORK = 4  # of comparing a value, against that of its statistics


class Limits(NamedTuple):
    atol: float | None
    rtol: float | None
    min_cosine: float | None
    min_snr: float | None

    def verdict(self, found: Comparison) -> str:
        if not found.largest:
            return _SAME
        # With a limit on the tensor as a whole, single values are judged only if a tolerance is given too.
        judges_values = (self.atol, self.rtol) != (None, None) or (self.min_cosine, self.min_snr) == (None, None)
        failures = {
            "1 value differs" if found.beyond == 1 else f"{found.beyond} values differ": judges_values and found.beyond,
            "low cosine": self.min_cosine is not None and not found.cosine >= self.min_cosine,
            "low SNR": self.min_snr is not None and not found.snr >= self.min_snr,
        }
        return ", ".join(problem for problem, failed in failures.items() if failed) or _CLOSE


def _finite(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number")
    return value


@click.command()
@click.argument("reference")
@click.argument("other")
@click.option("--atol", type=click.FloatRange(0), callback=_finite, help="Allow |a - b| up to ATOL + RTOL * |a|.")
@click.option("--rtol", type=click.FloatRange(0), callback=_finite, help="See --atol. Both are 0 unless given.")
@click.option("--min-cosine", type=click.FloatRange(-1, 1), callback=_finite, help="The least cosine similarity.")
@click.option("--min-snr", type=float, callback=_finite, metavar="DB", help="The least signal-to-noise ratio.")
@click.option("--common", is_flag=True, help="Skip and count the tensors that only one file has.")
@click.option(
    "--strip-prefix", "prefixes", metavar="TEXT", multiple=True,
    help="Pair names without this start, such as module. May be repeated.",
)  # fmt: skip
@filter_option
@raw_option
@json_option
@reading_options
def diff(
    reference: str, other: str, common: bool, prefixes: tuple[str, ...], patterns: tuple[str, ...], raw: bool,
    as_json: bool, reading: Reading, **limits: float | None,
) -> None:  # fmt: skip
    """Compare the tensors of the same name in two files, each given as FILE or FILE:TENSOR.

    The exit status is 0 if all are within the limits, 1 if any is not, and 2 after an error.
    """
    with (
        Input("diff", reference, reading, raw=raw) as a,
        Input("diff", other, reading, raw=raw) as b,
    ):
        pairs = pairs_of(a, b, patterns, prefixes)
        skipped = [pair for pair in pairs if common and None in pair]
        pairs = [pair for pair in pairs if not (common and None in pair)]
        a.require(pairs or not (patterns or common), f"it has no tensor to compare with one in {b.path}")
        volumes = a.volumes(name for name, _ in pairs if name is not None and name not in a.unreadable)
        with progress("diff", volumes.total(), " values") as advance:
            rows = [_row(a, b, pair, Limits(**limits), volumes, advance) for pair in pairs]
    failed = [row["name"] for row in rows if not row["ok"]]
    if as_json:
        left_out = [{"name": x or y, "only_in": (b if x is None else a).path} for x, y in skipped]
        print_json(
            {"ok": not failed, "first_difference": next(iter(failed), None), "tensors": rows, "skipped": left_out}
        )
    else:
        _print_rows(rows, failed)
        for file, names in (
            (a, [x for x, _ in skipped if x is not None]),
            (b, [y for _, y in skipped if y is not None]),
        ):
            if names:
                listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if names[_MOST_NAMED:] else "")
                click.echo(printable(f"{len(names)} skipped, only in {file.path}: {listed}"))
        if prefix := shared_prefix(pairs + skipped):
            click.echo(printable(f"--strip-prefix {prefix} would pair more names"))
    click.get_current_context().exit(1 if failed else 0)


def _row(
    a: Input, b: Input, pair: Pair, limits: Limits, volumes: Volumes, advance: Callable[[int], object]
) -> dict[str, Any]:
    first, second = pair
    measured: tuple[float | None, ...] = (None, None, None)
    if first is None or second is None:
        name, result = first or second or "", f"only in {(b if first is None else a).path}"
    elif reason := a.unreadable.get(first) or b.unreadable.get(second):
        name, result = first, f"not compared: {reason}"
    else:
        name, (x, y) = first, (a.header(first), b.header(second))
        if x.shape != y.shape:
            result = f"{describe_shape(x.shape)} against {describe_shape(y.shape)}"
        elif is_numeric(x.dtype) != is_numeric(y.dtype):
            result = f"{x.schema} against {y.schema}"
        elif None not in (clocks := (clock_of(x), clock_of(y))) and clocks[0] != clocks[1]:
            result = f"{clocks[0]} against {clocks[1]}"
        else:
            blocks = flat_blocks([a.prepared(first), b.prepared(second)], a.budget, "diff", advance)
            measure = measure_for(_WORK * volumes[a.stored_header(first).dtype])
            found = compare(blocks, limits.atol or 0, limits.rtol or 0, measure)
            result = limits.verdict(found)
            measured = (found.largest, found.cosine, found.snr) if is_numeric(x.dtype) else measured
    return {
        "name": name,
        **({} if second in (None, name) else {"other_name": second}),
        **dict(zip(_MEASURED, measured, strict=True)),
        "result": result,
        "ok": result in (_SAME, _CLOSE),
    }


def _print_rows(rows: list[dict[str, Any]], failed: list[str]) -> None:
    names = [f"{row['name']} / {row['other_name']}" if "other_name" in row else row["name"] for row in rows]
    table = [[name, *(row[key] for key in (*_MEASURED, "result"))] for name, row in zip(names, rows, strict=True)]
    print_table(["name", "max error", "cosine", "SNR dB", "result"], table, {"name", "result"})
    first = f"; the first is {printable(failed[0])}" if failed else ""
    click.echo(f"{len(failed)} of {len(rows)} tensors differ{first}")
