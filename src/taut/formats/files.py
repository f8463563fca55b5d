"""Loading and saving files, in the format that their extension names."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from taut import graph
from taut.errors import FormatError
from taut.formats import npy, safetensors
from taut.formats.atomic import replacing
from taut.formats.expectation import Expectation, Expected
from taut.formats.handles import Path, absolute
from taut.formats.history import LOADED
from taut.formats.json import documents
from taut.formats.json.text import parse
from taut.formats.layout import Layout, Planner, save_laid_out
from taut.formats.positioned import Read
from taut.formats.records import Contents, ValuesOf, in_one_piece, located, split
from taut.formats.source import ModelFile, Source, open_laid_out
from taut.graph import reference
from taut.schema import Schema

if TYPE_CHECKING:
    from taut.formats.typing import TensorOrTensors

# Called with the file's path and the reason before a file is read whole. It raises if there is no room for that.
RequireRoom: TypeAlias = Callable[[str, str], None]

_GIT_LFS = b"version https://git-lfs"


class Request(NamedTuple):
    path: str
    expectation: Expectation
    require_room: RequireRoom


def _module(name: str) -> Any:
    """A format's module is imported when it is first used, with the libraries that it needs."""
    return importlib.import_module(f"taut.formats.{name}")


def _open_json(request: Request) -> Source:
    request.require_room(request.path, "is JSON and must be read whole")
    with open(request.path, "rb") as file:
        decoded = documents.read_document(parse(file.read()), request.expectation)
    if isinstance(decoded, Schema):
        raise FormatError(f"it holds only a schema, {decoded}: read that with taut.from_json")
    return Source(*decoded)


def _save_json(path: Path, contents: Contents, values_of: ValuesOf, dialect: str = "taut") -> None:
    with replacing(path) as file:
        file.writelines(documents.print_document(contents, values_of, documents.encoder_for(dialect), dialect))
        file.write(b"\n")


class Format(NamedTuple):
    open: Callable[[Request], Source]
    save: Callable[[Path, Contents, ValuesOf], None] | None = None
    plan: Planner | None = None  # if the values lie at known offsets, and so can be written in any order


def _laid_out(read_layout: Callable[[Read], Layout], plan: Planner) -> Format:
    return Format(lambda request: open_laid_out(read_layout, request.path), partial(save_laid_out, plan), plan)


def _adapted(name: str) -> Format:
    def open_file(request: Request) -> Any:
        return _module(f"adapters.{name}").open_file(request.path, partial(request.require_room, request.path))

    return Format(open_file)


def _sharded(extension: str) -> Format:
    def open_index(request: Request) -> Any:
        return _module("adapters.sharded").open_file(
            request.path, lambda path: _opened(FORMATS[extension], request._replace(path=path))
        )

    return Format(open_index)


FORMATS = {
    ".npy": _laid_out(npy.read_layout, npy.plan),
    ".npz": Format(lambda request: _module("npz").open_file(request.path), lambda *args: _module("npz").save(*args)),
    ".safetensors": _laid_out(safetensors.read_layout, safetensors.plan),
    ".json": Format(_open_json, _save_json),
    ".zarr": Format(lambda request: _module("zarr").ZarrFolder(request.path)),  # taut.outofcore writes it
    ".tflite": Format(lambda request: ModelFile(request.path)),
    **dict.fromkeys((".pt", ".pth", ".pth.tar", ".bin", ".ckpt"), _adapted("pytorch")),
    ".onnx": _adapted("onnx"),
    ".gguf": _adapted("gguf"),
    **dict.fromkeys((".h5", ".hdf5"), _adapted("hdf5")),
    **dict.fromkeys((".nc", ".nc4"), _adapted("netcdf")),
    ".safetensors.index.json": _sharded(".safetensors"),
    ".bin.index.json": _sharded(".bin"),
}
_INDEXES = [extension for extension in FORMATS if extension.endswith(".index.json")]
_WRITTEN = [extension for extension, found in FORMATS.items() if found.save or extension == ".zarr"]


def extension_of(path: Path) -> str:
    name = os.fspath(path).rstrip(os.sep + "/").lower()
    if (extension := os.path.splitext(name)[1]) != ".json":
        return ".pth.tar" if name.endswith(".pth.tar") else extension
    # A variant has its name within the index's, as in model.safetensors.index.fp16.json.
    return next((index for index in _INDEXES if index.removesuffix("json") in os.path.basename(name)), extension)


def format_of(path: Path) -> Format:
    if (found := FORMATS.get(extension_of(path))) is not None:
        return found
    os.stat(path)  # a missing file is the likelier mistake
    if os.path.isdir(path) and _module("zarr").is_store(path):  # such as an array within a group
        return FORMATS[".zarr"]
    if os.path.isdir(path) and (names := sorted(name for name in os.listdir(path) if extension_of(name) in FORMATS)):
        likeliest = min(names, key=lambda name: (extension_of(name) not in _INDEXES, extension_of(name) == ".json"))
        raise FormatError(f"it is a folder: name a file in it, such as {os.path.join(path, likeliest)}")
    raise FormatError(f"the name must end in one of {', '.join(FORMATS)}")


def check_target(path: Path, dialect: str | None) -> None:
    if extension_of(path) not in _WRITTEN:
        raise FormatError(f"the name must end in one of {', '.join(_WRITTEN)}")
    if dialect is not None and extension_of(path) != ".json":
        raise FormatError("only JSON has dialects")


def saver_for(path: Path, dialect: str | None, operation: str) -> Callable[[Contents, ValuesOf], None]:
    """The function that writes this file. Ask before long work, to refuse a wrong name at once."""
    with (where := located(f"error in {operation}: {os.fspath(path)}")):
        check_target(path, dialect)
        if (
            write := FORMATS[extension_of(path)].save if dialect is None else partial(_save_json, dialect=dialect)
        ) is None:
            raise FormatError("Zarr is written by taut.save")

    def save(contents: Contents, values_of: ValuesOf) -> None:
        with where:
            write(path, contents, values_of)

    return save


def _opened(found: Format, request: Request) -> Source:
    try:
        return found.open(request)
    except FormatError:
        if os.path.isfile(request.path):
            with open(request.path, "rb") as file:
                if file.read(len(_GIT_LFS)) == _GIT_LFS:
                    raise FormatError("this is a Git LFS pointer, not the tensors: run git lfs pull") from None
        raise


def open_source(
    path: Path, expectation: Expectation, require_room: RequireRoom = lambda *_: None, *, raw: bool = False
) -> Source:
    """Open a file of any format, and check its headers. Use the result in a `with` block."""
    with located(f"error in {expectation.operation}: {os.fspath(path)}"):
        source = _opened(format_of(path), Request(os.fspath(path), expectation, require_room))
        source.path, contents = os.fspath(path), source.contents
        source.location = source.handles[0].absolute_path if source.handles else absolute(path)
        try:
            if contents.unreadable and not contents.headers:
                contents.require_readable()
            if expectation.schema is not None or expectation.max_bytes is not None:
                expectation.check(contents if raw else contents.unpacked())
        except BaseException:
            source.close()
            raise
        return source


def load(path: Path, *, schema: Expected = None, max_bytes: int | None = None, raw: bool = False) -> "TensorOrTensors":
    """Read a file into memory: a Tensor if one was saved, or else a mapping of names to Tensors.

    What does not match `schema`, or would take more than `max_bytes` (for JSON, 1 GiB unless given), is refused.
    An array that is packed by the CF conventions gives its real values, or with `raw=True` its codes.
    """
    expectation = Expectation("load", schema, max_bytes)
    with open_source(path, expectation, raw=raw) as source, located(f"error in load: {os.fspath(path)}"):
        contents = source.contents
        arrays = dict(zip(contents.headers, source.arrays(list(contents.headers)), strict=True))
        for name, header in contents.headers.items():
            if header.packing is not None and not raw:
                [arrays[name]] = reference.evaluate([header.packing.unpack(graph.data(arrays[name]))])
        contents.warn_of_unreadable(source.path)
        if not contents.lone:
            LOADED.add(path)
        loaded: TensorOrTensors = expectation.assemble(contents if raw else contents.unpacked(), arrays)
        return loaded


def save(path: Path, value: Any, *, dialect: documents.Dialect | None = None) -> None:
    """Write a tensor, an array, an expression or a mapping of them. The file is replaced whole or not at all."""
    write = saver_for(path, dialect, "save")
    with located("error in save"):
        contents, arrays = split(value)
    write(contents, in_one_piece(arrays))
