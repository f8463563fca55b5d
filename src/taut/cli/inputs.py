"""The commands' input files: FILE or FILE:TENSOR, filters on names, and real values in place of quantized codes."""

import difflib
import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import click

from taut.dtypes import FLOAT32, Array
from taut.errors import FormatError
from taut.formats.expectation import Expectation
from taut.formats.files import FORMATS, open_source
from taut.formats.records import Header, located
from taut.formats.source import blocks_of
from taut.quantization import dequantize
from taut.schema import Schema

_WITH_TENSOR = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, FORMATS))})):(.*)", re.IGNORECASE | re.DOTALL)
_MOST_LISTED = 8

filter_option = click.option(
    "-f", "--filter", "patterns", metavar="TEXT", multiple=True,
    help="Only tensors whose name has this text, or matches this pattern with * and ?. May be repeated.",
)  # fmt: skip
raw_option = click.option("--raw", is_flag=True, help="Use quantized tensors' integer codes, not their real values.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
max_bytes_option = click.option(
    "--max-bytes", type=click.IntRange(0), metavar="N",
    help="Refuse an input whose values take more bytes.  [default: 1 GiB for JSON, else no limit]",
)  # fmt: skip


def matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(pattern in name or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


class Input:
    """An open file, and the tensors that the command line picks from it. Unless `raw`, they have their real values."""

    def __init__(self, command: str, argument: str, *, raw: bool, max_bytes: int | None) -> None:
        found = None if os.path.exists(argument) else _WITH_TENSOR.fullmatch(argument)
        self.path = found[1] if found else argument
        self.picked = found[2] if found else None
        self._raw, self._where = raw, located(f"error in {command}: {self.path}")
        self.source = open_source(self.path, Expectation(command, None, max_bytes))
        self.names = list(self.source.contents.headers)
        if self.picked is not None:
            self.require(self.picked in self.names, f"it has no tensor {self.picked!r}", like=self.picked)
            self.names = [self.picked]

    @property
    def lone(self) -> bool:
        return self.picked is not None or self.source.contents.lone

    def filter(self, patterns: Sequence[str]) -> None:
        self.names = [name for name in self.names if matches(name, patterns)]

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

    def stored_header(self, name: str) -> Header:
        return self.source.contents.headers[name]

    def header(self, name: str) -> Header:
        """The header of the values that `array` and `blocks` give."""
        stored = self.stored_header(name)
        if self._raw or stored.quantization is None:
            return stored
        return stored._replace(schema=Schema(stored.shape, FLOAT32), quantization=None)

    def array(self, name: str) -> Array:
        with self._where:
            [values] = self.source.arrays([name])
        params = self.stored_header(name).quantization
        return values if self._raw or params is None else dequantize(values, params)

    def blocks(self, name: str, advance: Callable[[int], object] = lambda _: None) -> Iterator[Array]:
        """Flat blocks, each of which may overwrite the one before. `advance` is told their lengths."""
        as_stored = self._raw or self.stored_header(name).quantization is None
        dequantized = None if as_stored else blocks_of(self.array(name))
        with self._where:
            for block in dequantized or self.source.blocks(name):
                yield block
                advance(len(block))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()
