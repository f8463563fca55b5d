"""Graph nodes for the tensors of open files, and the way back from such a node to its file."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, Array, DType, is_float, is_integer, name_of
from taut.errors import DTypeError, SchemaError
from taut.formats.casting import checked_cast, named_dtype
from taut.formats.cf import dimensions_of, with_nan
from taut.formats.members import Member, Placed, Sliced, Zipped
from taut.formats.records import Header
from taut.formats.source import Source
from taut.graph import Node
from taut.outofcore.raw import RawStore, UnpackedStore
from taut.outofcore.stores import SlicedStore, Store
from taut.outofcore.streaming import leaf_of
from taut.quantization import code_range, dequantize_node
from taut.schema import Schema

Missing = float | Sequence[float] | Array | None


class Origin(NamedTuple):
    source: Source
    name: str
    header: Header  # of the node's values, which may have been converted
    is_converted: bool  # by a dtype or by nodata


ORIGINS: WeakKeyDictionary[Node, Origin] = WeakKeyDictionary()


def origins_of(nodes: Iterable[Node]) -> dict[Node, Origin]:
    """The files' tensors that these nodes are computed from."""
    return {node: ORIGINS[node] for node in graph.topological(nodes, ORIGINS) if node in ORIGINS}


def member_node(member: Member, header: Header, label: str, shown: str) -> Node:
    """A tensor as it is stored. Formulas call it `shown`, and messages about reading it `label`."""
    store: Store
    if isinstance(member, Placed):
        store = RawStore(member.file, member.entry, label)
    elif isinstance(member, Zipped):
        store = UnpackedStore(member.open, member.entry, label)
    elif isinstance(member, Sliced):
        store = SlicedStore(member.array, label, member.check())
    else:
        return graph.data(member, name=shown)
    if store.shape != header.shape:
        return graph.astype(graph.reshape(leaf_of(store, shown), header.shape), header.dtype)
    store.dimensions = dimensions_of(header) or ()
    return graph.astype(leaf_of(store, shown), header.dtype)


def tensor_node(
    source: Source, name: str, operation: str, shown: str | None = None, *, raw: bool, dtype: Any = None,
    nodata: Missing = None,
) -> Node:  # fmt: skip
    """A file's tensor as `taut.open` gives it. Its origin is noted."""
    header = source.contents.headers[name]
    label = source.path if source.contents.lone else f"{source.path}:{name}"
    values = stored = member_node(source.members[name], header, label, shown or name)
    if not raw:
        values = stored if header.quantization is None else dequantize_node(stored, header.quantization)
        values = values if header.packing is None else header.packing.unpack(stored)
        header = header.unpacked()
    node = converted(values, stored, dtype, nodata, operation)
    params = header.quantization if node is stored else None
    ORIGINS[node] = Origin(
        source, name, header._replace(schema=Schema(node.shape, node.dtype), quantization=params), node is not values
    )
    return node


def converted(values: Node, stored: Node, dtype: Any, nodata: Missing, operation: str) -> Node:
    """The values in `dtype`, with NaN where the stored ones that they come from equal `nodata`."""
    markers = [] if nodata is None else list(np.array(nodata, object).flat)  # as objects, which keep large integers
    codes = [_as_stored(marker, stored.dtype, operation) for marker in markers]
    if dtype is None and markers and not is_float(values.dtype):
        dtype = FLOAT32 if values.dtype.itemsize <= 2 else FLOAT64
        if values.dtype.itemsize == 8:  # every narrower integer has a float of its own
            present = graph.where(
                graph.apply("isnan", with_nan(graph.constant(np.float32(0)), stored, codes)), 0, values
            )
            values = checked_cast(present, dtype, "a tensor with nodata", "give a dtype to have it rounded")
    target = values.dtype if dtype is None else named_dtype(dtype, operation)
    if markers and not is_float(target):
        raise DTypeError(f"error in {operation}: nodata becomes NaN, which {name_of(target)} cannot hold")
    return with_nan(graph.astype(values, target), stored, codes)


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
