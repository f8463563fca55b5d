"""HDF5, through h5py. A dataset's name is its path, and attributes are metadata."""

from typing import Any

from taut.errors import FormatError, import_extra
from taut.formats.adapters.variables import described
from taut.formats.cf import DIMENSIONS, as_metadata
from taut.formats.handles import Handle
from taut.formats.members import Member
from taut.formats.records import Header
from taut.formats.source import Listing, Source, library_errors, natural_key

_SCALE_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")  # references within the file, which mean nothing outside it


def open_file(path: str, _: object) -> Source:
    import_extra("h5py", "hdf5")
    listing = Listing()
    with library_errors("it is not HDF5, or it is corrupt"), (handle := Handle(path, _opened)) as file:
        _list(file, "", listing, handle, {file.id})
        return Source(listing.contents(as_metadata(_attributes(file))), listing.members, [handle])


def _opened(path: str) -> Any:
    return import_extra("h5py", "hdf5").File(path, "r")


def _attributes(item: Any) -> dict[str, Any]:
    return {key: item.attrs[key] for key in item.attrs if key not in _SCALE_LINKS}


def _list(group: Any, prefix: str, listing: Listing, handle: Handle[Any], entered: set[Any]) -> None:
    """Links may lead to one group twice, or in a circle, so each is entered once."""
    h5py = import_extra("h5py", "hdf5")
    for key in sorted(group, key=natural_key):
        name = prefix + key
        if isinstance(link := group.get(key, getlink=True), h5py.ExternalLink):
            listing.unreadable[name] = f"it is a link to another file, {link.filename!r}"
        elif (item := group.get(key)) is None:
            listing.unreadable[name] = "it is a link to nothing"
        elif isinstance(item, h5py.Dataset):
            listing.add(name, _described, item, handle)
        elif isinstance(item, h5py.Group) and not isinstance(link, h5py.SoftLink) and item.id not in entered:
            entered.add(item.id)
            listing.groups[name] = as_metadata(_attributes(item))
            _list(item, f"{name}/", listing, handle, entered)


def _described(name: str, dataset: Any, handle: Handle[Any]) -> tuple[Header, Member]:
    with library_errors("h5py cannot read it"):
        if dataset.shape is None:
            raise FormatError("it has no shape and no values")
        if dataset.external or dataset.is_virtual:  # HDF5 gives fill values, unsaid, for a file that it cannot find
            raise FormatError("its values lie in other files: give taut.open the h5py dataset")
        attributes = _attributes(dataset)
        names = [axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else "") for axis in dataset.dims]
        names = [name.rpartition("/")[2]] if dataset.is_scale and dataset.ndim == 1 else names
        attributes |= {DIMENSIONS: names} if names and all(names) else {}
        is_text = dataset.dtype.hasobject and import_extra("h5py", "hdf5").check_string_dtype(dataset.dtype) is not None
        return described(name, dataset, attributes, dataset.chunks, handle, _slice, is_text)


def _slice(file: Any, name: str, key: tuple[slice, ...]) -> Any:
    dataset = file[name]
    return (dataset.asstr("utf-8") if dataset.dtype.hasobject else dataset)[key]
