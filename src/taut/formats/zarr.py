"""Zarr, through its own library: an array is a lone tensor, and a group holds several. Attributes are metadata."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path as Location
from typing import Any

import numpy as np

from taut.dtypes import Array, as_dtype, name_of
from taut.errors import FormatError, import_extra
from taut.formats.atomic import Path, replacing_folder
from taut.formats.json.text import plain
from taut.formats.layout import stored_dtype
from taut.formats.notes import annotated, stored_notes
from taut.formats.records import Contents, Header, declared_schema, located
from taut.formats.source import Source

_NOTES = "__taut__"
_DESCRIPTION = "zarr.json"
_MARKS = (_DESCRIPTION, ".zarray", ".zgroup")


class Snapshot:
    """A local array's files as they were when it was opened. Zarr itself takes a missing chunk for an empty one."""

    def __init__(self, array: Any) -> None:
        self._folder = os.path.abspath(os.path.join(array.store.root, array.path))
        self._grid, self._key = array.shards or array.chunks, array.metadata.encode_chunk_key
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(self._folder) for name in names)
        self._files = {path[len(self._folder) + 1 :]: _stamp(path) for path in paths}

    def __call__(self, region: Sequence[range]) -> None:
        """Raise if the chunks that hold these positions have changed."""
        spans = [
            {at // size for at in (*r[:: max(size // r.step, 1)], *r[-1:])}
            for r, size in zip(region, self._grid, strict=True)
        ]
        for key in map(self._key, product(*spans)):
            if _stamp(os.path.join(self._folder, key)) != self._files.get(key):
                raise FormatError(f"{self._folder} changed while it was open")


def _stamp(path: str) -> int | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return hash((status.st_size, status.st_mtime_ns))


@contextmanager
def _zarr_errors(problem: str) -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except (ValueError, TypeError, KeyError, RuntimeError, EOFError) as error:
        raise FormatError(f"{problem}: {error}") from error


def _header(array: Any, name: str | None) -> Header:
    attributes = array.attrs.asdict()
    notes = attributes.pop(_NOTES, {})
    header = annotated(declared_schema(array.shape, as_dtype(array.dtype)), name, notes, attributes)
    return header._replace(name=notes["name"]) if name is None and type(notes.get("name")) is str else header


class ZarrFolder(Source):
    def __init__(self, path: Path) -> None:
        zarr = import_extra("zarr", "zarr")
        if not set(os.listdir(path)).intersection(_MARKS):
            raise FormatError(f"this is not a Zarr array or group: it has no {_DESCRIPTION}")
        with _zarr_errors("its description is corrupt"):
            root = zarr.open(store=zarr.storage.LocalStore(os.path.abspath(path), read_only=True), mode="r")
            if isinstance(root, zarr.Array):
                self.contents = Contents.of_one(_header(root, None))
                self.members = dict.fromkeys(self.contents.headers, root)
                return
            found = {name: item for name, item in root.members(max_depth=None) if isinstance(item, zarr.Array)}
            attributes = root.attrs.asdict()
            order = [*attributes.pop(_NOTES, ()), *sorted(found)]
            self.members = {name: found[name] for name in order if name in found}
            headers = {name: _header(array, name) for name, array in self.members.items()}
            self.contents = Contents(headers, False, plain(attributes))

    def arrays(self, names: Sequence[str]) -> list[Array]:
        return [self._array(name) for name in names]

    def _array(self, name: str) -> Array:
        array, header = self.members[name], self.contents.headers[name]
        require_unchanged = Snapshot(array)
        with _zarr_errors(f"{header.label} is corrupt"):
            values = np.asarray(array[...], header.dtype)
        require_unchanged([range(length) for length in header.shape])
        return values

    def close(self) -> None:
        """Nothing stays open between reads."""


def check_writable(path: Path, contents: Contents) -> None:
    """Refuse what Zarr cannot hold, and a folder of something else, which replacing would delete."""
    import_extra("zarr", "zarr")
    if os.path.lexists(path) and (names := os.listdir(path)) and not set(names).intersection(_MARKS):
        raise FormatError("it is a folder, but not a Zarr array or group, so it is not replaced")
    for name, header in contents.headers.items():
        if stored_dtype(header.dtype).isbuiltin == 2 or header.dtype.kind == "O":  # 2 is for ml_dtypes'
            raise FormatError(f"Zarr has no dtype for {header.label}, which is {name_of(header.dtype)}")
        parts = name.split("/")
        odd = any(part.strip(".") == "" or part in _MARKS or "\\" in part or "\0" in part for part in parts)
        if not contents.lone and (odd or not contents.headers.keys().isdisjoint(_parents(name))):
            raise FormatError(f"{name!r:.80} cannot be the path of an array in this group: use .safetensors")


def _parents(name: str) -> list[str]:
    return [name[:at] for at, letter in enumerate(name) if letter == "/"]


class Draft:
    """A store that is being written. Its descriptions come last, so that no reader takes it for finished."""

    def __init__(self, folder: str, contents: Contents) -> None:
        self._folder, self._contents = Location(folder).absolute(), contents
        self._descriptions: dict[Location, bytes] = {}

    def create(self, name: str, chunks: tuple[int, ...]) -> Any:
        header, lone = self._contents.headers[name], self._contents.lone
        notes = stored_notes(header._replace(metadata={})) | ({"name": header.name} if lone and header.name else {})
        folder = self._folder if lone else self._folder / name
        with located("tensor", name), _zarr_errors("Zarr cannot hold it"):
            array = import_extra("zarr", "zarr").create_array(
                folder,
                shape=header.shape,
                dtype=stored_dtype(header.dtype),
                chunks=chunks,
                attributes={**header.metadata, **({_NOTES: notes} if notes else {})},
                config={"write_empty_chunks": True},  # which spares a look at every value
            )
        self._descriptions[folder / _DESCRIPTION] = (folder / _DESCRIPTION).read_bytes()
        (folder / _DESCRIPTION).unlink()
        return array

    def finish(self) -> None:
        for leftover in self._folder.rglob("*.partial"):  # of a chunk whose writer was killed
            if leftover.is_file():
                leftover.unlink()
        for path, text in self._descriptions.items():
            path.write_bytes(text)
        if not self._contents.lone:
            zarr, names = import_extra("zarr", "zarr"), list(self._contents.headers)
            for parent in {parent for name in names for parent in _parents(name)}:
                zarr.create_group(self._folder / parent)
            zarr.create_group(self._folder, attributes={**self._contents.metadata, _NOTES: names})


@contextmanager
def drafting(path: Path, contents: Contents) -> Iterator[Draft]:
    """A store that takes the place of `path` if the block ends without an error."""
    with replacing_folder(path) as folder:
        yield (draft := Draft(folder, contents))
        draft.finish()
