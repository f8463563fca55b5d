"""NetCDF, classic and version 4, through netCDF4. Attributes are metadata, and so are the dimensions' names."""

import mmap
import os
from typing import Any

from taut.errors import FormatError, import_extra
from taut.formats.adapters.variables import described, one_reader
from taut.formats.cf import DIMENSIONS, FILL_VALUE, as_metadata
from taut.formats.handles import Handle
from taut.formats.members import Member
from taut.formats.records import Header
from taut.formats.source import Listing, Source, library_errors


class _Dataset:
    """Opening and closing take their turn with the reads of other threads."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)  # the library would take a relative path that looks like an address for one
        with one_reader:
            self.root = import_extra("netCDF4", "netcdf").Dataset(self.path)

    def close(self) -> None:
        with one_reader:
            self.root.close()


def open_file(path: str, _: object) -> Source:
    import_extra("netCDF4", "netcdf")
    listing = Listing()
    with library_errors("it is not NetCDF, or it is corrupt"), (handle := Handle(path, _Dataset)) as file, one_reader:
        _list(file.root, "", listing, handle)
        if file.root.disk_format == "NETCDF3" and (size := _classic_size(file.root)) > handle.size:
            raise FormatError(f"the file is cut short: its header describes {size} bytes, but it has {handle.size}")
        return Source(listing.contents(as_metadata(_attributes(file.root))), listing.members, [handle])


def _classic_size(root: Any) -> int:
    """The least size of a classic file. The library reads zeros past the end of one that is shorter."""

    def padded(size: int) -> int:
        return -(-size // 4) * 4

    size = 32 + sum(8 + padded(len(name)) for name in root.dimensions)
    for item in (root, *root.variables.values()):
        for key, value in _attributes(item).items():
            size += 12 + padded(len(key)) + padded(len(value) if isinstance(value, (str, bytes)) else value.nbytes)
    offset = 4 if root.data_model == "NETCDF3_CLASSIC" else 8
    for name, variable in root.variables.items():
        size += 24 + offset + padded(len(name)) + 4 * variable.ndim + int(variable.size) * variable.dtype.itemsize
    return size


def _attributes(item: Any) -> dict[str, Any]:
    return {key: item.getncattr(key) for key in item.ncattrs()}


def _list(group: Any, prefix: str, listing: Listing, handle: Handle[Any]) -> None:
    for key, variable in group.variables.items():
        listing.add(prefix + key, _described, variable, handle)
    for key, inner in group.groups.items():
        listing.groups[prefix + key] = as_metadata(_attributes(inner))
        _list(inner, f"{prefix}{key}/", listing, handle)


def _described(name: str, variable: Any, handle: Handle[Any]) -> tuple[Header, Member]:
    library, is_text = import_extra("netCDF4", "netcdf"), variable.dtype is str
    if isinstance(variable.datatype, library.VLType) and not is_text:
        raise FormatError("its values are lists of varying length")
    attributes = _attributes(variable) | {DIMENSIONS: list(variable.dimensions)}
    if not is_text and variable.dtype.kind == "f" and attributes.keys().isdisjoint((FILL_VALUE, "missing_value")):
        attributes[FILL_VALUE] = library.default_fillvals[variable.dtype.str[1:]]  # what was never written has this
    chunks = variable.chunking()
    return described(
        name, variable, attributes, tuple(chunks) if type(chunks) is list else None, handle, _slice, is_text
    )


def _slice(file: _Dataset, name: str, key: tuple[slice, ...]) -> Any:
    variable = file.root[name]
    if variable.dtype is str:
        return _strings(file.path, name, key)
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    if file.root.disk_format == "HDF5":  # each variable would keep many megabytes of chunks, outside the budget
        variable.set_var_chunk_cache(0)
    return variable[key or ...]


def _strings(path: str, name: str, key: tuple[slice, ...]) -> Any:
    """HDF5 crashes if strings are read from a file that is open twice, and it is then closed and opened again.

    It does not take an image in memory for the same file.
    """
    with open(path, "rb") as file:
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with image, import_extra("netCDF4", "netcdf").Dataset("image", memory=image) as root:
        return root[name][key or ...]
