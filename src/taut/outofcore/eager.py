"""NumPy's calls that have no place in a graph, done a block at a time on operands that do not fit in memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, Array
from taut.errors import IndexingError, SchemaError
from taut.formats.layout import Entry
from taut.formats.positioned import bytes_of
from taut.formats.records import Header
from taut.functions import Unsupported, histograms
from taut.graph import Node
from taut.outofcore.budget import get_memory
from taut.outofcore.evaluation import computed, flat_blocks
from taut.outofcore.preparing import prepare
from taut.outofcore.raw import RawStore, ScratchFile
from taut.schema import Schema
from taut.tensors import Arithmetic, to_node, wrap
from taut.tensors.evaluation import Dependencies

_ALL = slice(None)


def _prepared(nodes: Sequence[Node], operation: str) -> list[Node]:
    return prepare(*Dependencies(nodes).fed({}, operation), False, get_memory())


def _blocks(nodes: Sequence[Node], operation: str, in_order: bool = False) -> Iterator[list[Array]]:
    return flat_blocks(_prepared(nodes, operation), get_memory(), operation, in_order=in_order, shows_progress=True)


def histogram(a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None) -> Any:
    """`np.histogram`, in one pass, and one before it if the range has to be found."""
    x = to_node(a)
    if isinstance(bins, str) or x.dtype.hasobject:  # an estimator of the bins' width, which needs all the values
        return NotImplemented
    nodes = [graph.astype(x, np.uint8) if x.dtype == BOOL else x, *([] if weights is None else [to_node(weights)])]
    if nodes[-1].shape != x.shape:
        raise SchemaError(f"error in histogram: weights of {nodes[-1].describe()} do not fit {x.describe()}")
    bins = np.asarray(bins)[()]
    if range is not None:
        range = tuple(np.asarray(end)[()] if isinstance(end, Arithmetic) else end for end in range)
    elif not bins.ndim:
        ends = _prepared([graph.reduce(name, nodes[0]) for name in ("min", "max")], "histogram")
        range = tuple(end[()] for end in computed(ends, get_memory(), None, "histogram"))
    nothing = [np.empty(0, node.dtype) for node in nodes]
    empty, edges = np.histogram(nothing[0], bins, range, weights=next(iter(nothing[1:]), None))
    counts = empty.astype(np.result_type(empty, np.float64) if empty.dtype.kind in "fc" else empty.dtype)
    for values, *rest in _blocks(nodes, "histogram"):
        counts += np.histogram(values, bins, range, weights=rest[0])[0] if rest else _counted(values, bins, range)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts.astype(empty.dtype), edges


def _counted(values: Array, bins: Any, range: Any) -> Array:
    """A kernel counts, since it is several times as quick as NumPy."""
    try:
        counts, _ = histograms.histogram(graph.data(values), bins, range)
    except Unsupported:
        return np.histogram(values, bins, range)[0]
    return np.asarray(wrap(counts))


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Arithmetic) and entry.dtype == BOOL


def selection(x: Any, key: Any) -> Any:
    """`x[key]` for a key with a mask. It is an expression, or else a store of the values in a temporary file."""
    entries = key if isinstance(key, tuple) else (key,)
    masks = [entry for entry in entries if _is_mask(entry)]
    if masks and sum(mask.size * max(mask.ndim, 1) for mask in masks) * np.intp().itemsize <= get_memory() // 8:
        return x[tuple(np.asarray(entry) if _is_mask(entry) else entry for entry in entries)]
    leads = _is_mask(entries[0])  # after such a mask, an integer does not move its axis
    others = [entry for entry in entries if not (_is_mask(entry) or (leads and type(entry) is int))]
    if len(masks) != 1 or not all(entry is ... or isinstance(entry, slice) for entry in others) or x.dtype.hasobject:
        return NotImplemented
    mask, place = to_node(masks[0]), next(at for at, entry in enumerate(entries) if _is_mask(entry))
    values = to_node(x[(*entries[:place], *[_ALL] * mask.ndim, *entries[place + 1 :])])
    axis = values.ndim - len(entries[place + 1 :]) - mask.ndim if any(e is ... for e in entries[:place]) else place
    before, after = values.dims[:axis], values.dims[axis + mask.ndim :]
    if values.dims[axis : axis + mask.ndim] != mask.dims:
        raise IndexingError(f"error in index: a mask of shape {mask.shape} does not match {to_node(x).describe()}")
    if 0 in values.dims:
        return NotImplemented
    # In C order, the values that a broadcast mask keeps are those of the result.
    stretched = graph.broadcast_to(graph.index(mask, (..., *[None] * len(after))), values.dims)
    blocks = _blocks([values, stretched], "indexing with a mask", in_order=True)
    file = ScratchFile(lambda output: output.writelines(bytes_of(block[kept]) for block, kept in blocks))
    count = file.size // (math.prod(before + after) * values.dtype.itemsize)
    return RawStore(file, Entry(Header(Schema((*before, count, *after), values.dtype)), 0, values.dtype), "selection")
