"""`taut.open`."""

import mmap
import numbers
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, Array, DType, as_dtype, is_float, is_integer, name_of
from taut.errors import DTypeError, FormatError, SchemaError
from taut.formats import zarr
from taut.formats.atomic import Path
from taut.formats.expectation import Expectation
from taut.formats.files import extension_of, open_source
from taut.formats.layout import LaidOutFile
from taut.formats.positioned import identity_of
from taut.formats.source import InMemory, Source
from taut.graph import Node
from taut.outofcore.budget import get_memory, refusal
from taut.outofcore.evaluation import Streaming
from taut.outofcore.raw import RawStore, UnpackedStore
from taut.outofcore.regions import Region
from taut.outofcore.stores import SlicedStore, Store
from taut.quantization import QuantizationParams, code_range, dequantize_node
from taut.schema import Schema
from taut.tensors import Arithmetic, to_node, wrap

Missing = float | Sequence[float] | Array | None

_STREAMING = Streaming()


def open(source: Any, dtype: Any = None, nodata: Missing = None, *, raw: bool = False) -> Any:
    """A lazy Expr over a file, or over any object with a shape, a dtype and slicing. Values are read when needed.

    A file of several tensors gives a dict of them. `dtype` converts the values, and those equal to `nodata`, a number
    or several, become NaN. A quantized tensor gives its real values, or with `raw=True` its codes.
    """
    if isinstance(source, Arithmetic):
        return wrap(converted(to_node(source), dtype, nodata, None, "open"))
    if not isinstance(source, (str, os.PathLike)):
        store = _sliced(source)
        return wrap(converted(_leaf(store, store.label), dtype, nodata, None, "open"))
    opened = open_within(source, Expectation("open", None, None), get_memory())
    lazy = {}
    for name, header in opened.contents.headers.items():
        node = stored_node(opened, name, os.fspath(source), header.name or _stem(source))
        lazy[name] = wrap(converted(node, dtype, nodata, None if raw else header.quantization, "open"))
    return next(iter(lazy.values())) if opened.contents.lone else lazy


def _stem(path: Path) -> str:
    return os.path.splitext(os.path.basename(os.path.normpath(path)))[0]


def open_within(path: Path, expectation: Expectation, budget: int) -> Source:
    """An open file. JSON can only be parsed whole, so it must fit in the budget."""
    if extension_of(path) == ".json" and (size := os.path.getsize(path)) > budget:
        raise refusal(expectation.operation, f"{os.fspath(path)} is JSON and must be read whole", size, budget)
    return open_source(path, expectation)


def stored_node(source: Source, name: str, path: str, shown: str) -> Node:
    """A leaf for one tensor of an open file, as it is stored. Formulas and messages call it `shown`."""
    label = path if source.contents.lone else f"{path}:{name}"
    if isinstance(source, InMemory):
        return graph.data(source.arrays([name])[0], name=shown)
    if isinstance(source, LaidOutFile):
        return _leaf(RawStore(source.file, source.entries[name], label), shown)
    if isinstance(source, zarr.ZarrFolder):
        array = source.members[name]
        return graph.astype(
            _leaf(SlicedStore(array, label, zarr.Snapshot(array)), shown), source.contents.headers[name].dtype
        )
    from taut.formats.npz import NpzFile  # zipfile is slow to import

    assert isinstance(source, NpzFile)
    return _leaf(UnpackedStore(partial(source.member, name), source.entry(name), label), shown)


def _leaf(store: Store, name: str) -> Node:
    return graph.input_node(name, store.shape, store.dtype, source=_STREAMING, store=store)


def _sliced(array: Any) -> Store:
    if not all(hasattr(array, name) for name in ("shape", "dtype", "__getitem__")):
        problem = f"it takes a path, or an object with a shape, a dtype and slicing, not {type(array).__name__}"
        raise DTypeError(f"error in open: {problem}")
    Schema(tuple(array.shape), array.dtype).concrete_shape("open")
    name = getattr(array, "name", None)
    label = (name.strip("/") if isinstance(name, str) else "") or type(array).__name__
    return SlicedStore(array, label, _check_for(array, label))


def _check_for(array: Any, label: str) -> Callable[[Region], None] | None:
    """For the objects whose files taut can find: what raises if they have changed."""
    library, h5py = sys.modules.get("zarr"), sys.modules.get("h5py")
    if library and isinstance(array, library.Array) and isinstance(array.store, library.storage.LocalStore):
        return zarr.Snapshot(array)
    if h5py and isinstance(array, h5py.Dataset) and (array.file.mode, array.file.driver) == ("r", "sec2"):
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


def converted(stored: Node, dtype: Any, nodata: Missing, params: QuantizationParams | None, operation: str) -> Node:
    """Stored values as real ones of `dtype`, with NaN where they equal `nodata`."""
    values = stored if params is None else dequantize_node(stored, params)
    markers = [] if nodata is None else list(np.array(nodata, object).flat)  # as objects, which keep large integers
    if dtype is None and markers and not is_float(values.dtype):
        dtype = FLOAT32 if values.dtype.itemsize <= 2 else FLOAT64  # which hold every such integer
    target = values.dtype if dtype is None else as_dtype(dtype, operation)
    values = graph.astype(values, target)
    if not markers:
        return values
    if not is_float(target):
        raise DTypeError(f"error in {operation}: nodata becomes NaN, which {name_of(target)} cannot hold")
    missing = (graph.apply("equal", stored, _as_stored(marker, stored.dtype, operation)) for marker in markers)
    return graph.where(reduce(partial(graph.apply, "logical_or"), missing), target.type("nan"), values)


def _as_stored(marker: Any, dtype: DType, operation: str) -> Any:
    """A negative marker in unsigned values is what storing it there made of it: -9999 in uint16 is 55537."""
    if isinstance(marker, numbers.Real) and is_float(dtype):
        with np.errstate(over="ignore"):
            if np.isinf(stored := dtype.type(marker)) == np.isinf(float(marker)):
                return stored
    elif isinstance(marker, numbers.Real) and is_integer(dtype) and float(marker).is_integer():
        (low, high), number = code_range(dtype), int(marker)  # type: ignore[call-overload]
        if (low or -(high + 1) // 2) <= number <= high:
            return dtype.type(number if number >= low else number + high + 1)
    raise SchemaError(f"error in {operation}: nodata is {marker!r}, which {name_of(dtype)} values cannot hold")
