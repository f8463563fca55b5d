"""Loading and saving files, in the format that their extension names."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from taut.errors import FormatError
from taut.formats import npy, safetensors
from taut.formats.atomic import Path, replacing
from taut.formats.expectation import Expectation, Expected
from taut.formats.json import documents
from taut.formats.json.text import parse
from taut.formats.layout import LaidOutFile, Layout, Planner, save_laid_out
from taut.formats.positioned import Read
from taut.formats.records import Contents, ValuesOf, in_one_piece, located, split
from taut.formats.source import InMemory, ModelFile, Source
from taut.schema import Schema


def _open_json(path: Path, expectation: Expectation) -> Source:
    with open(path, "rb") as file:
        decoded = documents.read_document(parse(file.read()), expectation)
    if isinstance(decoded, Schema):
        raise FormatError(f"it holds only a schema, {decoded}: read that with taut.from_json")
    return InMemory(*decoded)


def _save_json(path: Path, contents: Contents, values_of: ValuesOf, dialect: str = "taut") -> None:
    with replacing(path) as file:
        file.writelines(documents.print_document(contents, values_of, documents.encoder_for(dialect), dialect))
        file.write(b"\n")


def _open_npz(path: Path, _: Expectation) -> Source:
    from taut.formats.npz import NpzFile  # zipfile is slow to import

    return NpzFile(path)


def _save_npz(path: Path, contents: Contents, values_of: ValuesOf) -> None:
    from taut.formats import npz

    npz.save(path, contents, values_of)


def _open_zarr(path: Path, _: Expectation) -> Source:
    from taut.formats.zarr import ZarrFolder

    return ZarrFolder(path)


class Format(NamedTuple):
    open: Callable[[Path, Expectation], Source]
    save: Callable[[Path, Contents, ValuesOf], None] | None
    plan: Planner | None = None  # if the values lie at known offsets, and so can be written in any order


def _laid_out(read_layout: Callable[[Read], Layout], plan: Planner) -> Format:
    return Format(lambda path, _: LaidOutFile(read_layout, path), partial(save_laid_out, plan), plan)


FORMATS = {
    ".npy": _laid_out(npy.read_layout, npy.plan),
    ".npz": Format(_open_npz, _save_npz),
    ".safetensors": _laid_out(safetensors.read_layout, safetensors.plan),
    ".json": Format(_open_json, _save_json),
    ".zarr": Format(_open_zarr, None),  # written by taut.outofcore, a block to a chunk
    ".tflite": Format(lambda path, _: ModelFile(path), None),
}


def extension_of(path: Path) -> str:
    return os.path.splitext(os.fspath(path).rstrip(os.sep))[1].lower()


def format_of(path: Path) -> Format:
    if (found := FORMATS.get(extension_of(path))) is None:
        os.stat(path)  # a missing file is the likelier mistake
        raise FormatError(f"the name must end in one of {', '.join(FORMATS)}")
    return found


def check_dialect(path: Path, dialect: str | None) -> None:
    if dialect is not None and extension_of(path) != ".json":
        raise FormatError("only JSON has dialects")


def saver_for(path: Path, dialect: str | None, operation: str) -> Callable[[Contents, ValuesOf], None]:
    """The function that writes this file. Ask before long work, to refuse a wrong name at once."""
    with (where := located(f"error in {operation}: {os.fspath(path)}")):
        found = FORMATS.get(extension_of(path))
        if found is None or found.save is None:
            raise FormatError(f"the name must end in one of {', '.join(key for key in FORMATS if key != '.tflite')}")
        check_dialect(path, dialect)
    write = found.save if dialect is None else partial(_save_json, dialect=dialect)

    def save(contents: Contents, values_of: ValuesOf) -> None:
        with where:
            write(path, contents, values_of)

    return save


def open_source(path: Path, expectation: Expectation) -> Source:
    """Open a file of any format, and check its headers. Use the result in a `with` block."""
    with located(f"error in {expectation.operation}: {os.fspath(path)}"):
        source = format_of(path).open(path, expectation)
        try:
            expectation.check(source.contents)
        except BaseException:
            source.close()
            raise
        return source


def load(path: Path, *, schema: Expected = None, max_bytes: int | None = None) -> Any:
    """Read a file into memory: a Tensor if one was saved, or else a mapping of names to Tensors.

    What does not match `schema`, or would take more than `max_bytes` (for JSON, 1 GiB unless given), is refused.
    """
    expectation = Expectation("load", schema, max_bytes)
    with open_source(path, expectation) as source, located(f"error in load: {os.fspath(path)}"):
        names = list(source.contents.headers)
        return expectation.assemble(source.contents, dict(zip(names, source.arrays(names), strict=True)))


def save(path: Path, value: Any, *, dialect: documents.Dialect | None = None) -> None:
    """Write a tensor, an array, an expression or a mapping of them. The file is replaced whole or not at all."""
    write = saver_for(path, dialect, "save")
    with located("error in save"):
        contents, arrays = split(value)
    write(contents, in_one_piece(arrays))
