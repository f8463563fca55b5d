"""Reading Zarr, through its own library: an array is a lone tensor, and a group holds several."""

import base64
import os
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from taut.dtypes import as_dtype
from taut.errors import FormatError, import_extra
from taut.formats.cf import DIMENSIONS, FILL_VALUE, as_metadata, is_coordinate, packing_of
from taut.formats.handles import Path
from taut.formats.members import Member, Sliced
from taut.formats.notes import annotated
from taut.formats.records import Contents, Header, declared_schema
from taut.formats.source import Listing, Source, library_errors, natural_key

# In an array's attributes, taut's notes. In a group's, the order of its arrays, or the name of a lone one.
NOTES = "__taut__"
DESCRIPTION = "zarr.json"
MARKS = (DESCRIPTION, ".zarray", ".zgroup")


def is_store(path: Path) -> bool:
    return any(os.path.isfile(os.path.join(path, mark)) for mark in MARKS)


def _chunk_ends(array: Any) -> list[Sequence[int]]:
    """For each axis, where each of the files that hold the values ends."""
    try:
        grid = array.shards or array.chunks
    except NotImplementedError:  # the chunks are rectilinear
        return [np.cumsum(lengths).tolist() for lengths in array.write_chunk_sizes]
    return [range(size, length + size, size or 1) for length, size in zip(array.shape, grid, strict=True)]


def chunks_of(array: Any) -> Any:
    """The shape of any array's chunks if it has them, and of the largest where they vary."""
    try:
        return getattr(array, "chunks", None)
    except NotImplementedError:
        return tuple(max(lengths, default=1) for lengths in array.read_chunk_sizes)


class Snapshot:
    """A local array's files as they were when it was opened. Zarr itself takes a missing chunk for an empty one."""

    def __init__(self, array: Any) -> None:
        self._folder = os.path.abspath(os.path.join(array.store.root, array.path))
        self._ends, self._key = _chunk_ends(array), array.metadata.encode_chunk_key
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(self._folder) for name in names)
        self._files = {path[len(self._folder) + 1 :].replace(os.sep, "/"): _stamp(path) for path in paths}

    def __call__(self, region: Sequence[range]) -> None:
        """Raise if the chunks that hold these positions have changed."""
        for key in map(self._key, product(*map(_chunks_holding, region, self._ends))):
            if _stamp(os.path.join(self._folder, key)) != self._files.get(key):
                raise FormatError(f"{self._folder} changed while it was open")


def _chunks_holding(positions: range, ends: Sequence[int]) -> Iterator[int]:
    while positions:
        yield (number := bisect_right(ends, positions[0]))
        positions = positions[-((positions[0] - ends[number]) // positions.step) :]


def _stamp(path: str) -> int | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return hash((status.st_size, status.st_mtime_ns))


def _node(folder: str) -> Any:
    """The array or the group in a folder, by its own description, since a consolidated one may be out of date."""
    zarr = import_extra("zarr", "zarr")
    with library_errors("Zarr cannot read its description"):
        store = zarr.storage.LocalStore(folder, read_only=True)
        try:
            return zarr.open_group(store, mode="r", use_consolidated=False)
        except (zarr.errors.BaseZarrError, FileNotFoundError):
            return zarr.open_array(store, mode="r")


def _is_group(node: Any) -> bool:
    return isinstance(node, import_extra("zarr", "zarr").Group)


def _cf_attributes(array: Any, attributes: dict[str, Any], labels_scalars: bool) -> dict[str, Any] | None:
    """The attributes as xarray reads them, if the array has dimensions."""
    if array.metadata.zarr_format == 2:
        if DIMENSIONS not in attributes:
            return None
        fill = array.fill_value
        return attributes | ({FILL_VALUE: fill} if fill is not None and array.dtype.kind in "iuf" else {})
    names = array.metadata.dimension_names
    if not (names or (labels_scalars and not array.ndim)):
        return None
    attributes = attributes | {DIMENSIONS: list(names or ())}
    if array.dtype.kind == "f" and isinstance(fill := attributes.get(FILL_VALUE), str):
        with suppress(ValueError, struct.error):
            [attributes[FILL_VALUE]] = struct.unpack("<d", base64.b64decode(fill, validate=True))
    return attributes


def described(name: str | None, array: Any, labels_scalars: bool = False) -> tuple[Header, Member]:
    if array.dtype.kind in "VO":
        raise FormatError(f"it holds {array.dtype!s:.120} values, which are not numbers, strings or times")
    attributes = array.attrs.asdict()
    notes = attributes.pop(NOTES, {})
    header = annotated(declared_schema(array.shape, as_dtype(array.dtype)), name, notes)
    if name is None and type(notes.get("name")) is str:
        header = header._replace(name=notes["name"])
    # What taut saved with such keys as plain metadata has no dimensions, and is read as it was saved.
    if (labelled := _cf_attributes(array, attributes, labels_scalars)) is not None:
        attributes = labelled
        header = header._replace(packing=None if header.quantization else packing_of(labelled, header.dtype))
    return header._replace(metadata=as_metadata(attributes)), Sliced(array, Snapshot)


class ZarrFolder(Source):
    """`array_paths` has the path of every array that could be read, a lone tensor's coordinates included."""

    def __init__(self, path: Path) -> None:
        import_extra("zarr", "zarr")
        self.folder = os.path.abspath(path)
        if not set(os.listdir(path)).intersection(MARKS):
            raise FormatError(f"this is not a Zarr array or group: it has no {DESCRIPTION}")
        root = _node(self.folder)
        self.version, self.is_group = root.metadata.zarr_format, _is_group(root)
        if not self.is_group:
            header, member = described(None, root)
            contents, self.array_paths = Contents.of_one(header), [""]
            super().__init__(contents, dict.fromkeys(contents.headers, member))
            return
        listing, attributes = Listing(), root.attrs.asdict()
        note, found = attributes.pop(NOTES, None), dict(self._arrays_under("", listing))
        order = [name for name in note if isinstance(name, str)] if isinstance(note, list) else []
        has_dimensions = any(getattr(array.metadata, "dimension_names", None) for array in found.values())
        for name in dict.fromkeys([*order, *sorted(found, key=natural_key)]):
            if name in found:
                listing.add(name, described, found[name], has_dimensions or isinstance(note, str))
        contents, self.array_paths = listing.contents(as_metadata(attributes)), list(listing.headers)
        data = [name for name, header in listing.headers.items() if name == note or not is_coordinate(name, header)]
        if data == [note] and not listing.unreadable:
            contents = contents._replace(headers={note: listing.headers[note]}, lone=True)
        super().__init__(contents, listing.members)

    def _arrays_under(self, prefix: str, listing: Listing) -> Iterator[tuple[str, Any]]:
        for name in (prefix + entry for entry in sorted(os.listdir(os.path.join(self.folder, prefix)))):
            if not is_store(folder := os.path.join(self.folder, name)):
                continue
            try:
                node = _node(folder)
            except FormatError as error:
                listing.unreadable[name] = str(error)
                continue
            if _is_group(node):
                listing.groups[name] = as_metadata(node.attrs.asdict())
                yield from self._arrays_under(f"{name}/", listing)
            else:
                yield name, node

    @property
    def is_in_dataset(self) -> bool:
        return self.is_group or is_store(os.path.dirname(self.folder))

    def coordinate(self, name: str, dimension: str) -> tuple[Header, Member] | None:
        """It is looked for on the disk, since an array may have been opened without its group."""
        group = os.path.dirname(os.path.join(self.folder, name) if self.is_group else self.folder)
        while is_store(group) and group != os.path.dirname(group):
            if dimension in os.listdir(group) and is_store(folder := os.path.join(group, dimension)):
                with suppress(FormatError):
                    if not _is_group(node := _node(folder)):
                        header, member = described(dimension, node)
                        return (header, member) if is_coordinate(dimension, header) else None
            group = os.path.dirname(group)
        return None
