"""Searches in a sorted table, by bisection, so that a long table costs no more memory than itself."""

import numpy as np

from taut.dtypes import INT32, is_float
from taut.export.portable import FAR, gathered
from taut.export.rules.values import NodeRule, Value, refused_if
from taut.functions.joins import pad
from taut.functions.operands import length_of
from taut.graph import Node, astype, constant, result_dtype
from taut.tensors import to_node, wrap


def _comparable(*operands: Node) -> list[Value]:
    return [wrap(astype(x, result_dtype(*operands))) for x in operands]


def _precedes(x: Value, y: Value) -> Value:
    """In the order of a sort, where NaN is last."""
    return (x < y) | (np.isnan(y) & ~np.isnan(x)) if is_float(x.dtype) else x < y


def _entry(table: Value, count: Value) -> Value:
    """The last of the first `count` entries. The padding stands in where there are none."""
    return wrap(gathered(pad(to_node(table), (1, 0)), to_node(count), 0))


def _count_before(table: Value, x: Value, ties: bool) -> Value:
    """How many entries precede each value, as int32. Those that equal it count if `ties` is set."""
    (size,) = table.shape
    length, count = wrap(length_of(size)), np.broadcast_to(wrap(constant(INT32.type(0))), x.shape)
    for bit in reversed(range((size if isinstance(size, int) else FAR).bit_length())):
        further = np.minimum(count + 2**bit, length)
        entry = _entry(table, further)
        count = np.where(~_precedes(x, entry) if ties else _precedes(entry, x), further, count)
    return count


def _searchsorted(node: Node) -> Node:
    table, x = _comparable(*node.args[:2])
    for sorter in node.args[2:]:
        table = table[wrap(sorter)]
    return astype(to_node(_count_before(table, x, node.attrs["side"] == "right")), node.dtype)


def _digitize(node: Node) -> Node:
    x, bins = _comparable(*node.args)
    rising = np.sort(bins)
    count = _count_before(rising, x, not node.attrs["right"])
    is_falling = (bins > rising).any()
    count = refused_if(is_falling & (bins > rising[::-1]).any(), count)
    return astype(to_node(np.where(is_falling, wrap(length_of(bins.shape[0])) - count, count)), node.dtype)


def _isin(node: Node) -> Node:
    x, members = _comparable(*node.args)
    table = np.sort(members, axis=None)
    count = _count_before(table, x, ties=True)
    found = (count > 0) & (_entry(table, count) == x)
    return to_node(~found if node.attrs["invert"] else found)


RULES: dict[str, NodeRule] = {"searchsorted": _searchsorted, "digitize": _digitize, "isin": _isin}
