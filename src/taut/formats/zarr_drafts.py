"""Writing Zarr: a new store is made beside the old one, and then takes its place."""

import base64
import os
import re
import shutil
import struct
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path as Location
from typing import Any

from taut.dtypes import name_of
from taut.errors import FormatError, import_extra
from taut.formats.atomic import replacing_folder
from taut.formats.cf import DIMENSIONS, FILL_VALUE, as_attribute, dimensions_of
from taut.formats.handles import Path
from taut.formats.layout import stored_dtype
from taut.formats.notes import stored_notes
from taut.formats.records import Contents, Header, located
from taut.formats.source import library_errors
from taut.formats.zarr import MARKS, NOTES, ZarrFolder, is_store

_DESCRIPTIONS = (*MARKS, ".zattrs", ".zmetadata")
_CHUNK = re.compile(r"(c|\d+)(\.\d+)*")  # a chunk's name, or that of the first folder on the way to it


def check_writable(path: Path, contents: Contents, names: Collection[str], in_group: bool) -> None:
    """Refuse what Zarr cannot hold, and a folder of something else, which replacing would delete."""
    import_extra("zarr", "zarr")
    if os.path.lexists(path) and os.listdir(path) and not is_store(path):
        raise FormatError("it is a folder, but not a Zarr array or group, so it is not replaced")
    for name in names:
        header = contents.headers[name]
        if stored_dtype(header.dtype).isbuiltin == 2 or header.dtype.kind == "O":  # 2 is for ml_dtypes'
            raise FormatError(f"Zarr has no dtype for {header.label}, which is {name_of(header.dtype)}")
        is_free = name not in contents.groups and contents.headers.keys().isdisjoint(_parents(name))
        if in_group and not (is_path(name) and is_free):
            raise FormatError(f"{name!r:.80} cannot be the path of an array in this group: use .safetensors")


def is_path(name: str) -> bool:
    parts = name.split("/")
    return not any(part.strip(".") == "" or part in _DESCRIPTIONS or "\\" in part or "\0" in part for part in parts)


def _parents(name: str) -> list[str]:
    return [name[:at] for at, letter in enumerate(name) if letter == "/"]


def _labels(header: Header, version: int) -> dict[str, Any]:
    """The options that give an array its attributes, and its dimensions and fill value where xarray looks for them."""
    attributes, names = as_attribute(header.metadata), dimensions_of(header)
    if names is None:
        return {"attributes": attributes}
    if version == 2:
        fill = attributes.pop(FILL_VALUE, None)
        return {
            "attributes": attributes,
            "fill_value": float(fill) if fill in ("NaN", "Infinity", "-Infinity") else fill,
        }
    del attributes[DIMENSIONS]
    if header.dtype.kind == "f" and FILL_VALUE in attributes:
        with suppress(TypeError, ValueError):
            attributes[FILL_VALUE] = base64.b64encode(struct.pack("<d", float(attributes[FILL_VALUE]))).decode()
    return {"attributes": attributes, "dimension_names": names}


class Draft:
    """A store that is being written. Its descriptions come last, so that no reader takes it for finished.

    A lone tensor is the store's root, unless it is `in_group`: there it is the first header, before its coordinates.
    With a `base`, all is kept of that store but for the arrays that are written anew or are not in the contents.
    """

    def __init__(self, folder: str, contents: Contents, in_group: bool, base: ZarrFolder | None) -> None:
        self._folder, self._contents, self._base = Location(folder).absolute(), contents, base
        self._is_group, self._version = in_group, base.version if base else 3
        self._descriptions: dict[Location, bytes] = {}
        self._written: set[str] = set()

    def create(self, name: str, chunks: tuple[int, ...]) -> Any:
        header = self._contents.headers[name]
        notes = stored_notes(header._replace(metadata={}))
        notes |= {"name": header.name} if header.name and not self._is_group else {}
        self._written.add(path := name if self._is_group else "")
        options = _labels(header, self._version)
        options["attributes"] |= {NOTES: notes} if notes else {}
        with located("tensor", name), library_errors("Zarr cannot hold it"):
            array = import_extra("zarr", "zarr").create_array(
                self._folder / path,
                shape=header.shape,
                dtype=stored_dtype(header.dtype),
                chunks=chunks,
                zarr_format=self._version,
                config={"write_empty_chunks": True},  # which spares a look at every value
                **options,
            )
        for description in (self._folder / path / mark for mark in MARKS):
            if description.is_file():
                self._descriptions[description] = description.read_bytes()
                description.unlink()
        return array

    def finish(self) -> None:
        for leftover in self._folder.rglob("*.partial"):  # of a chunk whose writer was killed
            if leftover.is_file():
                leftover.unlink()
        if self._base is not None:
            self._carry_over(self._base)
        for path, text in self._descriptions.items():
            path.write_bytes(text)
        if self._is_group:
            self._describe_groups()

    def _carry_over(self, base: ZarrFolder) -> None:
        gone = self._written | {path for path in base.array_paths if path not in self._contents.headers}
        folders = {os.path.normpath(os.path.join(base.folder, path)) for path in gone}

        def left_behind(folder: str, names: list[str]) -> list[str]:
            if os.path.normpath(folder) in folders:
                return [name for name in names if name in _DESCRIPTIONS or _CHUNK.fullmatch(name)]
            return [name for name in names if (path := os.path.join(folder, name)) in folders and os.path.islink(path)]

        shutil.copytree(base.folder, self._folder, True, left_behind, _link_or_copy, dirs_exist_ok=True)
        for path in gone - self._written - {""}:
            with suppress(OSError):
                os.rmdir(self._folder / path)

    def _describe_groups(self) -> None:
        zarr, (headers, lone, metadata, _, groups) = import_extra("zarr", "zarr"), self._contents
        for path in {*groups, *(parent for name in headers for parent in _parents(name))}:
            if is_path(path) and not is_store(self._folder / path):
                attributes = as_attribute(groups.get(path, {}))
                zarr.create_group(self._folder / path, zarr_format=self._version, attributes=attributes)
        is_labelled = any(dimensions_of(header) is not None for header in headers.values())
        root = zarr.open_group(self._folder, mode="a", zarr_format=self._version)
        # xarray would show a note of the order as an attribute, and has no use for it.
        has_order = not is_labelled and (self._base is None or NOTES in root.attrs)
        note = {NOTES: next(iter(headers))} if lone else {NOTES: list(headers)} if has_order else {}
        if (attributes := as_attribute(metadata) | note) != root.attrs.asdict():
            root.attrs.put(attributes)
        if root.metadata.consolidated_metadata is not None or (is_labelled and self._base is None):
            with warnings.catch_warnings(action="ignore"):  # that it is not in the specification; xarray expects it
                zarr.consolidate_metadata(self._folder, zarr_format=self._version)


def _keep_other_files(old: str, new: str) -> None:
    """Replacing a store deletes its arrays and groups, and nothing else that was put in its folders."""
    for folder, folders, names in os.walk(old):
        if is_store(folder):
            folders[:] = [
                name for name in folders if is_store(os.path.join(folder, name)) or not _CHUNK.fullmatch(name)
            ]
            names = [name for name in names if not (name in _DESCRIPTIONS or _CHUNK.fullmatch(name))]
        for name in names:
            os.makedirs(place := os.path.join(new, os.path.relpath(folder, old)), exist_ok=True)
            _link_or_copy(os.path.join(folder, name), os.path.join(place, name))


def _link_or_copy(old: str, new: str) -> None:
    """A description may be written again, so it must not share its bytes with the old store's."""
    with suppress(OSError):
        if os.path.basename(old) not in _DESCRIPTIONS:
            return os.link(old, new)
    shutil.copy2(old, new)


@contextmanager
def drafting(path: Path, contents: Contents, in_group: bool, base: ZarrFolder | None) -> Iterator[Draft]:
    """A store that takes the place of `path` if the block ends without an error."""
    with replacing_folder(path) as folder:
        yield (draft := Draft(folder, contents, in_group, base))
        draft.finish()
        if base is None:
            _keep_other_files(os.path.realpath(path), folder)
