"""`taut.open`."""

import mmap
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from taut.dtypes import as_dtype
from taut.errors import DTypeError, FormatError
from taut.formats import zarr
from taut.formats.cf import Packing, coordinates_of, dimensions_of, packing_of
from taut.formats.expectation import Expectation
from taut.formats.files import open_source
from taut.formats.handles import Path, identity_of
from taut.formats.history import OPENED
from taut.formats.records import Named
from taut.formats.source import Source
from taut.graph import Region
from taut.outofcore.budget import get_memory, refusal
from taut.outofcore.origins import Missing, converted, tensor_node
from taut.outofcore.stores import SlicedStore, Store
from taut.outofcore.streaming import leaf_of
from taut.schema import Schema
from taut.tensors import Arithmetic, Expr, to_node, wrap

if TYPE_CHECKING:
    from taut.formats.typing import ExprOrExprs


class Exprs(Named[Expr]):
    """What `open` gives for a file of several tensors."""

    location = ""
    names: tuple[str, ...] = ()  # of the tensors that it began with


@overload
def open(source: Path, dtype: Any = None, nodata: Missing = None, *, raw: bool = False) -> "ExprOrExprs": ...
@overload
def open(source: object, dtype: Any = None, nodata: Missing = None, *, raw: bool = False) -> Expr: ...
def open(source: Any, dtype: Any = None, nodata: Missing = None, *, raw: bool = False) -> Any:
    """A lazy Expr over a file, or over any object with a shape, a dtype and slicing. Values are read when needed.

    A file of several tensors gives a dict of them. `dtype` converts the values, and those equal to `nodata`, a number
    or several, become NaN. A quantized or packed tensor gives its real values, or with `raw=True` its codes.
    """
    if isinstance(source, Arithmetic):
        return wrap(converted(node := to_node(source), node, dtype, nodata, "open"))
    if not isinstance(source, (str, os.PathLike)):
        store = _sliced(source)
        packing, store.dimensions = _conventions_of(source)
        stored, packing = leaf_of(store, store.label), None if raw else packing
        if folder := _folder_of(source):
            OPENED.add(folder)
        return wrap(converted(packing.unpack(stored) if packing else stored, stored, dtype, nodata, "open"))
    lazy = Exprs()
    opened = open_within(source, Expectation("open", None, None), get_memory())
    if not opened.contents.lone or isinstance(opened, zarr.ZarrFolder):
        for path in {opened.location, *(handle.absolute_path for handle in opened.handles)}:  # an index has shards
            OPENED.add(path)
    lazy.location, lazy.names = opened.location, tuple(opened.contents.headers)
    stem = os.path.splitext(os.path.basename(os.path.normpath(source)))[0]
    coordinates = set() if opened.contents.lone else coordinates_of(opened.contents)
    for name, header in opened.contents.headers.items():
        options = {} if name in coordinates else {"dtype": dtype, "nodata": nodata}
        lazy[name] = wrap(tensor_node(opened, name, "open", header.name or stem, raw=raw, **options))
    lazy.describe_file(opened.contents)
    opened.contents.warn_of_unreadable(opened.path)
    return next(iter(lazy.values())) if opened.contents.lone else lazy


def open_within(path: Path, expectation: Expectation, budget: int) -> Source:
    """An open file. One that can only be read whole must fit in the budget."""

    def require_room(file: str, reason: str) -> None:
        if (size := os.path.getsize(file)) > budget:
            raise refusal(expectation.operation, f"{file} {reason}", size, budget)

    return open_source(path, expectation, require_room)


def _sliced(array: Any) -> Store:
    if not all(hasattr(array, name) for name in ("shape", "dtype", "__getitem__")):
        problem = f"it takes a path, or an object with a shape, a dtype and slicing, not {type(array).__name__}"
        raise DTypeError(f"error in open: {problem}")
    Schema(tuple(array.shape), array.dtype).concrete_shape("open")
    name = getattr(array, "name", None)
    label = (name.strip("/") if isinstance(name, str) else "") or type(array).__name__
    return SlicedStore(array, label, _check_for(array, label))


def _conventions_of(array: Any) -> tuple[Packing | None, tuple[str | None, ...]]:
    """An object's packing and dimensions. Zarr's and h5py's arrays give their codes, and xarray's real values."""
    library, h5py, xarray = map(sys.modules.get, ("zarr", "h5py", "xarray"))
    if library and isinstance(array, library.Array):
        header, _ = zarr.described(None, array)
        return header.packing, dimensions_of(header) or ()
    if h5py and isinstance(array, h5py.Dataset):
        return packing_of(array.attrs, as_dtype(array.dtype)), ()
    return None, tuple(map(str, array.dims)) if xarray and isinstance(array, xarray.DataArray) else ()


def _folder_of(array: Any) -> str | None:
    """Where a Zarr array is, if that is on this machine."""
    library = sys.modules.get("zarr")
    is_local = library and isinstance(array, library.Array) and isinstance(array.store, library.storage.LocalStore)
    return os.path.join(array.store.root, array.path) if is_local else None


def _check_for(array: Any, label: str) -> Callable[[Region], None] | None:
    """A function that raises if the object's files have changed, where taut can find them."""
    if _folder_of(array):
        return zarr.Snapshot(array)
    if (
        (h5py := sys.modules.get("h5py"))
        and isinstance(array, h5py.Dataset)
        and (array.file.mode, array.file.driver) == ("r", "sec2")
    ):
        descriptor = array.file.id.get_vfd_handle()
        identity = identity_of(os.fstat(descriptor))
        return partial(_require, lambda: array.id.valid and identity_of(os.fstat(descriptor)) == identity, label)
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, mmap.mmap):  # reading past a truncated file's end would be a bus error
        try:
            size = array.size()
        except OSError:  # it has no file
            return None
        return partial(_require, lambda: array.size() >= size, label)
    return None


def _require(is_unchanged: Callable[[], bool], label: str, _: Region) -> None:
    if not is_unchanged():
        raise FormatError(f"the file of {label} changed, or was closed, while it was open")
