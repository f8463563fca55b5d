"""The commands' input files: FILE or FILE:TENSOR, filters on names, and real values in place of quantized codes."""

import difflib
import fnmatch
import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import click

from taut.cli.measuring import is_numeric
from taut.dtypes import Array, DType
from taut.errors import FormatError
from taut.formats.cf import coordinates_of
from taut.formats.expectation import Expectation
from taut.formats.files import FORMATS
from taut.formats.members import Placed
from taut.formats.records import Header, located
from taut.formats.source import natural_key
from taut.graph import Node
from taut.outofcore.budget import budget_of
from taut.outofcore.evaluation import block_length, computed, flat_blocks
from taut.outofcore.opening import open_within
from taut.outofcore.origins import ORIGINS, tensor_node
from taut.outofcore.preparing import prepare

Volumes = Counter[DType]  # how many values are stored in each dtype

_WITH_TENSOR = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, FORMATS))})/?):(.*)", re.IGNORECASE | re.DOTALL)
_MOST_LISTED = 8

filter_option = click.option(
    "-f", "--filter", "patterns", metavar="TEXT", multiple=True,
    help="Only tensors whose name has this text, or matches this pattern with * and ?. May be repeated.",
)  # fmt: skip
raw_option = click.option("--raw", is_flag=True, help="Use quantized or packed tensors' codes, not their real values.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Compute on this Dask scheduler's workers, which must see the same files."
)


class Reading(NamedTuple):
    """The options that say how inputs are read."""

    memory: str | None = None
    dtype: str | None = None
    nodata: tuple[float, ...] = ()
    max_bytes: int | None = None

    @property
    def budget(self) -> int:
        return budget_of(self.memory, "--memory")


def _number(text: str) -> float:
    """An integer stays one, since a float may not hold it."""
    try:
        return int(text)
    except ValueError:
        return float(text)


_READING_OPTIONS = (
    click.option("--dtype", help="Convert the inputs' numbers to this dtype, such as float32 or bf16."),
    click.option("--nodata", type=_number, metavar="NUMBER", multiple=True, help="A value to read as NaN. Repeatable."),
    click.option("--memory", metavar="AMOUNT", help="The memory to work in, such as 2GB.  [default: 256MB]"),
    click.option(
        "--max-bytes", type=click.IntRange(0), metavar="N",
        help="Refuse an input whose values take more bytes.  [default: 1 GiB for JSON, else no limit]",
    ),
)  # fmt: skip


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, which the command takes as one argument, `reading`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        reading = Reading(*(options.pop(name) for name in Reading._fields))
        command(reading=reading, **options)

    return functools.reduce(lambda inner, option: option(inner), reversed(_READING_OPTIONS), gathered)


def matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(pattern in name or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def path_and_tensor(argument: str) -> tuple[str, str | None]:
    if os.path.exists(argument):
        return argument, None
    if found := _WITH_TENSOR.fullmatch(argument):
        return found[1], found[2]
    path, _, tensor = argument.partition(":")  # so that a file of another format is refused as that, and not as missing
    return (path, tensor) if os.path.exists(path) else (argument, None)


class Input:
    """An open file, and the tensors that the command line picks from it. Unless `raw`, they have their real values."""

    def __init__(self, command: str, argument: str, reading: Reading, *, raw: bool) -> None:
        self.path, self.picked = path_and_tensor(argument)
        self._raw, self._where = raw, located(f"error in {command}: {self.path}")
        self._command, self._reading, self.budget = command, reading, reading.budget
        self.source = open_within(self.path, Expectation(command, None, reading.max_bytes), self.budget)
        self.names = list(self.source.contents.headers)
        self.unreadable = dict(self.source.contents.unreadable)
        if self.picked is not None:
            with self._where:
                self.source.contents.require_readable([self.picked])
            self.require(self.picked in self.names, f"it has no tensor {self.picked!r}", like=self.picked)
            self.names, self.unreadable = [self.picked], {}

    @property
    def lone(self) -> bool:
        return self.picked is not None or self.source.contents.lone

    def filter(self, patterns: Sequence[str]) -> None:
        self.names = [name for name in self.names if matches(name, patterns)]
        self.unreadable = {name: reason for name, reason in self.unreadable.items() if matches(name, patterns)}

    def sort(self) -> None:
        """Put the names in natural order if the file has layer.10 before layer.2. Any other order may be meant."""
        keys, last = [natural_key(name) for name in self.names], dict[tuple[str, ...], list[Any]]()
        for key in () if self.ports("outputs") else keys:  # a dump is in running order
            if last.setdefault(family := tuple(key[::2]), key) > key:
                self.names.sort(key=natural_key)
                return
            last[family] = key

    def require(self, condition: object, problem: str, like: str = "") -> None:
        """Unless `condition` holds, stop with the problem and the names that the user may have meant."""
        if condition:
            return
        names = list(self.source.contents.headers)
        shown = difflib.get_close_matches(like, names, _MOST_LISTED) or names[:_MOST_LISTED]
        listed = ", ".join(map(repr, shown)) + (", ..." if len(shown) < len(names) else "")
        self.source.close()
        with self._where:
            raise FormatError(f"{problem}; it holds {listed or 'no tensors'}")

    def require_readable(self, remedy: str) -> None:
        with self._where:
            self.source.contents.require_readable(self.unreadable, remedy)

    def ports(self, role: str) -> list[str]:
        """The "inputs" or the "outputs" of the model whose layers the file holds, if it is a dump."""
        names = self.source.contents.metadata.get(role)
        return names if isinstance(names, list) and all(name in self.names for name in names) else []

    def stored_header(self, name: str) -> Header:
        return self.source.contents.headers[name]

    def volumes(self, names: Iterable[str]) -> Volumes:
        volumes = Volumes()
        for header in map(self.stored_header, names):
            volumes[header.dtype] += header.volume
        return volumes

    @functools.cached_property
    def _coordinates(self) -> set[str]:
        return coordinates_of(self.source.contents)

    def is_data(self, name: str) -> bool:
        """Whether --dtype and --nodata apply, which they do not to masks, to text, or to a dataset's coordinates."""
        header = self.stored_header(name)
        return is_numeric(header.dtype) and header.dtype.kind != "b" and (self.lone or name not in self._coordinates)

    def node(self, name: str, shown: str | None = None, raw: bool = False) -> Node:
        """The tensor's values as the options ask for them."""
        dtype, nodata = (self._reading.dtype, self._reading.nodata) if self.is_data(name) else (None, None)
        operation = f"{self._command}: {self.path}"
        return tensor_node(self.source, name, operation, shown, raw=raw or self._raw, dtype=dtype, nodata=nodata)

    def header(self, name: str) -> Header:
        """The header of the values that `node`, `array` and `blocks` give."""
        return ORIGINS[self.node(name)].header

    def prepared(self, name: str) -> Node:
        return prepare([self.node(name)], {}, False, self.budget)[0]

    def array(self, name: str) -> Array:
        return computed([self.prepared(name)], self.budget, None, self._command)[0]

    def blocks(self, name: str, advance: Callable[[int], object] = lambda _: None) -> Iterator[Array]:
        """Flat blocks, in any order. `advance` is told how many values they have."""
        header, member = self.stored_header(name), self.source.members[name]
        is_converted = self._reading.dtype or self._reading.nodata or header.quantization or header.packing
        if is_converted or not isinstance(member, Placed) or not member.entry.is_dense:
            yield from (block for (block,) in flat_blocks([self.prepared(name)], self.budget, self._command, advance))
            return
        for block in member.stored_blocks(block_length(self.budget)):  # planning would outlast the reads
            yield block
            advance(len(block))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()
