"""What a GPU's plan leaves to CuPy, because one thread would have to take every value in turn.

Each reference here calls only NumPy functions that hand CuPy's arrays on to CuPy.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import INT64
from taut.functions import indexing, scatters
from taut.functions.operands import stretched
from taut.functions.operations import same_schema
from taut.graph import Node, Operation
from taut.graph.reductions import SCANS
from taut.planner.indices import volume
from taut.planner.simplify import PUT, simplify

_LONG_SCAN, _MANY_ROWS = 1024, 1 << 14
# How to join two values that go to one place. With other ufuncs the order matters, so NumPy keeps it.
_JOINERS = {"subtract": "add"} | {
    name: name
    for name in ("add", "minimum", "maximum", "fmin", "fmax", "bitwise_and", "bitwise_or", "bitwise_xor", "logical_or")
}


def _scanned(name: str, x: Any, axis: int, dtype: Any) -> Any:
    """With an axis, CuPy does not use CUB, whose float totals can differ from one run to the next."""
    return getattr(np, name)(x, axis=axis, dtype=dtype)


def _put(x: Any, positions: Any, values: Any, combiner: str | None) -> Any:
    """Sorting brings together the values for one position, so that no result depends on which thread comes first."""
    result, rows = x.copy(order="C").reshape(-1), len(positions)
    keys = (positions + np.arange(rows, like=x)[:, None] * (x.size // rows)).reshape(-1)
    if np.ndim(values):
        values = values.reshape(-1)
    else:
        values, value = np.empty_like(keys, dtype=values.dtype), values
        values[...] = value
    is_counting = combiner == "add" and x.dtype == values.dtype == INT64
    if is_counting or (combiner and (combiner not in _JOINERS or isinstance(x, np.ndarray))):
        getattr(np, str(combiner)).at(result if is_counting else np.asarray(result), keys, values)
        return result.reshape(x.shape)
    order = np.argsort(keys, kind="stable")
    keys, values = keys[order], values[order]
    ends = np.searchsorted(keys, keys, side="right") - 1
    if combiner is None:
        result[keys] = values[ends]
        return result.reshape(x.shape)
    join = getattr(np, _JOINERS[combiner])
    for shift in (1 << bit for bit in range((len(keys) - 1).bit_length())):
        values[shift:] = np.where(keys[shift:] == keys[:-shift], join(values[:-shift], values[shift:]), values[shift:])
    result[keys] = getattr(np, combiner)(result[keys], values[ends]).astype(x.dtype)
    return result.reshape(x.shape)


def _masked(x: Any, value: Any, *masks: Any, key: tuple[Any, ...]) -> Any:
    result = x.copy(order="C")
    result[indexing.scatter_key(key, masks)] = value
    return result


_SCANS = {op: Operation(name, op.infer, partial(_scanned, name), can_fail=False) for name, op in SCANS.items()}
_PUT = Operation("scatter", same_schema, _put, can_fail=False)  # its positions have been checked
_MASKED = Operation("scatter", same_schema, _masked, can_fail=False)


def _scatter(node: Node, x: Node, value: Node, *indices: Node) -> Node:
    """For any key of integers, the positions are what the same key takes from a count of the elements."""
    kinds, ufunc = {index.dtype.kind for index in indices}, node.attrs.get("ufunc")
    if kinds == {"b"} and ufunc is None:
        return _MASKED(x, value, *indices, **node.attrs)
    if "b" in kinds or (ufunc and (value.dtype != x.dtype or ufunc.__name__ not in _JOINERS)):
        return node
    count = graph.reshape(graph.iota(volume(x)), x.shape)
    positions = indexing.getitem(count, indexing.scatter_key(node.attrs["key"], indices))
    value = graph.reshape(value, value.shape[max(value.ndim - positions.ndim, 0) :])
    rows = (graph.reshape(part, (1, -1)) for part in (positions, stretched(value, positions.shape)))
    return _PUT(x, *rows, combiner=ufunc and ufunc.__name__)


def _delegated(node: Node, args: list[Node]) -> Node:
    node = graph.rebuild(node, args)
    if any(0 in x.shape for x in args):
        return node
    if node.op is PUT:
        made = _PUT(*args, **node.attrs)
    elif node.op in (indexing.SCATTER, scatters.UFUNC_AT):
        made = _scatter(node, *args)
    elif node.op in _SCANS and node.dtype.itemsize >= 4:
        length = node.dims[node.attrs["axis"]]
        is_long = length > _LONG_SCAN and volume(node) < _MANY_ROWS * length
        made = _SCANS[node.op](*args, axis=node.attrs["axis"], dtype=node.dtype) if is_long else node
    else:
        return node
    made.origin = node.origin
    return made


def delegate(roots: Sequence[Node]) -> list[Node]:
    """Replace long scans and scatters with calls of CuPy. A simplified graph stays simplified."""
    replaced = graph.interpret(roots, _delegated)
    return replaced if replaced == list(roots) else simplify(replaced)
