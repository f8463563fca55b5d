"""What HDF5 and NetCDF files share: arrays in groups, with attributes, read by a library through a handle."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from taut.dtypes import Array, as_dtype
from taut.errors import FormatError
from taut.formats.cf import as_metadata, packing_of
from taut.formats.handles import Handle
from taut.formats.members import Member, Sliced
from taut.formats.records import TEXT, Header, declared_schema
from taut.formats.source import library_errors

Slice = Callable[[Any, str, tuple[slice, ...]], Any]  # from the open file, an array's path in it, and a key

one_reader = threading.RLock()  # neither C library may be called by two threads at once


class Variable:
    """An array in a file, which need not stay open between slices."""

    def __init__(self, handle: Handle[Any], name: str, header: Header, chunks: Any, read: Slice) -> None:
        self._handle, self._name, self._read = handle, name, read
        self.shape, self.dtype, self.chunks = header.shape, header.dtype, chunks

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        try:
            with library_errors(f"{self._name!r} cannot be read"), self._handle as file, one_reader:
                return np.asarray(self._read(file, self._name, key), self.dtype)
        finally:
            self._handle.require_unchanged()


def described(
    name: str, array: Any, attributes: Mapping[str, Any], chunks: Any, handle: Handle[Any], read: Slice, is_text: bool
) -> tuple[Header, Member]:
    if not is_text and array.dtype.kind not in "biufcS":
        raise FormatError(f"it holds {array.dtype!s:.120} values, which are not numbers or strings")
    dtype = TEXT if is_text else as_dtype(array.dtype)
    schema = declared_schema([int(length) for length in array.shape], dtype)
    header = Header(schema, name, as_metadata(attributes), None, packing_of(attributes, dtype))
    return header, Sliced(Variable(handle, name, header, chunks, read))
