"""The library calls that runtimes also have: matrix products, scatters and sorts."""

from taut.dtypes import BOOL
from taut.export import portable
from taut.export.portable import counted, gathered, reshaped, stretched
from taut.export.ranking import smallest
from taut.export.rules.movement import flat_index, replace_along, scattered
from taut.export.rules.reductions import ordered_as_signed
from taut.export.rules.values import NodeRule
from taut.functions.indexing import getitem, scatter_key
from taut.functions.joins import pad
from taut.functions.sorting import argsort, sort
from taut.functions.views import moveaxis, ravel
from taut.graph import Node, apply, astype, constant, index, reduce
from taut.graph.leaves import DATA
from taut.graph.sizes import broadcast_shapes, volume


def _matmul(node: Node) -> Node:
    a, b = (astype(x, node.dtype) for x in node.args)
    if 0 in (*a.shape, *b.shape):  # which LiteRT refuses
        return stretched(constant(node.dtype.type(0)), node.shape)
    a = reshaped(a, (1, *a.shape)) if a.ndim == 1 else a
    b = reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b
    batch = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    if len(batch) > 3:  # more than TFLite takes
        a, b = (reshaped(stretched(x, (*batch, *x.shape[-2:])), (volume(batch), *x.shape[-2:])) for x in (a, b))
        batch = a.shape[:1]
    return reshaped(portable.make("bare_matmul", (a, b), (*batch, a.shape[-2], b.shape[-1]), node.dtype), node.shape)


def _matmul_by_summing(node: Node) -> Node | None:
    if node.dtype.kind != "i":
        return None
    a, b = node.args
    products = apply("multiply", index(a, (..., None)), index(b, (..., None, slice(None), slice(None))))
    return reduce("sum", products, -2, dtype=node.dtype)


def _scatter_add(node: Node) -> Node:
    values, indices = node.args[0], node.args[1:]
    positions, row = flat_index(node.shape, indices), node.shape[len(indices) :]
    count = volume(positions.shape)
    rows = reshaped(values, (count, *row))
    return reshaped(
        scattered("bare_scatter", reshaped(positions, (count,)), rows, volume(node.shape[: len(indices)])), node.shape
    )


def _scatter(node: Node) -> Node | None:
    """Of several writes to one element the last stays. A stable sort puts it at the end of their run."""
    x, value, *indices = node.args
    if any(given.dtype == BOOL and given.op is not DATA for given in indices):
        return None
    key = scatter_key(node.attrs["key"], (given.attrs["array"] if given.op is DATA else given for given in indices))
    targets = getitem(reshaped(counted(volume(x.shape)), x.shape), key)
    value = stretched(reshaped(value, value.shape[max(value.ndim - targets.ndim, 0) :]), targets.shape)
    order = argsort(ravel(targets), stable=True)
    targets, value = gathered(ravel(targets), order, 0), gathered(ravel(value), order, 0)
    following = gathered(pad(targets, (0, 1), constant_values=-1), apply("add", counted(order.shape[0]), 1), 0)
    return reshaped(replace_along(ravel(x), 0, targets, value, apply("not_equal", targets, following)), node.shape)


def _argsort(node: Node) -> Node:
    x = moveaxis(ordered_as_signed(node.args[0]), node.attrs["axis"], -1)
    return astype(moveaxis(smallest(x, x.shape[-1]), -1, node.attrs["axis"]), node.dtype)


RULES: dict[str, NodeRule] = {
    "matmul": _matmul,
    "bare_matmul": _matmul_by_summing,
    "scatter_add": _scatter_add,
    "scatter": _scatter,
    "argsort": _argsort,
    # The order on each side of a partition is unspecified, so a sort is one.
    "partition": lambda node: sort(node.args[0], node.attrs["axis"]),
    "argpartition": lambda node: argsort(node.args[0], node.attrs["axis"]),
}
