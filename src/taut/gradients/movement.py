"""Gradients through views, joins, updates and gathers. Each is linear, so its rule is its transpose."""

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from taut import graph
from taut.functions.indexing import SCATTER, gather, getitem, scatter_key
from taut.functions.operands import along, part, stretched
from taut.functions.scatters import scatter_add
from taut.gradients.cotangent import Cotangent, unbroadcast
from taut.gradients.matching import rule_name
from taut.graph import Node, Shape, Slice, apply
from taut.graph.movement import INDEX, RESHAPE, TRANSPOSE, UPDATE
from taut.graph.sizes import volume

# From the node, an operand's position and the gradient at the node's full shape, to the gradient of that operand.
Transpose: TypeAlias = Callable[[Node, int, Node], Node]


def zeros(shape: Shape, like: Node) -> Node:
    return stretched(graph.constant(like.dtype.type(0)), shape)


def _only_reshapes(node: Node) -> bool:
    if node.op is not INDEX:
        return node.op is RESHAPE
    entries = (entry for entry in node.attrs["key"] if entry is not None)
    pairs = zip(entries, node.args[0].shape, strict=True)
    return all(entry == Slice() or (isinstance(entry, int) and length == 1) for entry, length in pairs)


def _index(node: Node, position: int, g: Node) -> Node:
    shape = node.args[0].shape
    return graph.reshape(g, shape) if _only_reshapes(node) else UPDATE(zeros(shape, g), g, key=node.attrs["key"])


def _update(node: Node, position: int, g: Node) -> Node:
    if position == 0:
        return UPDATE(g, zeros((), g), key=node.attrs["key"])
    written, value = INDEX(g, key=node.attrs["key"]), node.args[1]
    return unbroadcast(Cotangent(written), written.shape, value).value


def _concatenate(node: Node, position: int, g: Node) -> Node:
    axis = node.attrs["axis"]
    start, length = sum(x.shape[axis] for x in node.args[:position]), node.args[position].shape[axis]
    if isinstance(start, int) and isinstance(length, int) and isinstance(g.shape[axis], int):
        return part(g, axis, start, start + length)
    return gather(g, {axis: apply("add", graph.iota(length), graph.size_node(start))}, axis)


def _windows(node: Node, position: int, g: Node) -> Node:
    (x,), axis, length = node.args, node.attrs["axis"], node.attrs["length"]
    shifted = (
        graph.update(zeros(x.shape, g), along(axis, Slice(k, k + 1 - length or None)), graph.index(g, (..., k)))
        for k in range(length)
    )
    return reduce(partial(apply, "add"), shifted)


def _positions(shape: Shape) -> Node:
    return graph.reshape(graph.iota(volume(shape)), shape)


def _scatter(node: Node, position: int, g: Node) -> Node:
    """Scattering the values' own positions shows which of them each element ends up with."""
    x, value, *indices = node.args
    unwritten = graph.broadcast_to(np.int64(-1), x.shape)
    sources = SCATTER(unwritten, _positions(value.shape), *indices, **node.attrs)
    if position == 0:
        return graph.where(apply("less", sources, 0), g, 0)
    with_spare = scatter_add(g, (sources,), (volume(value.shape) + 1,))  # -1 lands in the spare last element
    return graph.reshape(graph.take(with_spare, graph.iota(volume(value.shape))), value.shape)


def _add_at(node: Node, position: int, g: Node) -> Node:
    if position == 0:
        return g
    chosen = getitem(g, scatter_key(node.attrs["key"], node.args[2:]))
    return unbroadcast(Cotangent(chosen), chosen.shape, node.args[1]).value


RULES: dict[str, Transpose] = {
    **dict.fromkeys(["lay_out", "weaken"], lambda node, position, g: g),
    "reshape": lambda node, position, g: graph.reshape(g, node.args[0].shape),
    "transpose": lambda node, position, g: graph.transpose(g, np.argsort(node.attrs["axes"]).tolist()),
    "index": _index,
    "update": _update,
    "concatenate": _concatenate,
    "windows": _windows,
    "take": lambda node, position, g: scatter_add(g, node.args[1:], node.args[0].shape),
    "scatter_add": lambda node, position, g: graph.take(g, *node.args[1:]),
    "scatter": _scatter,
    "add.at": _add_at,
    "subtract.at": lambda node, position, g: _add_at(node, position, apply("negative", g) if position else g),
    "bincount": lambda node, position, g: graph.take(g, node.args[0]),
}


def _leaves_some_out(node: Node, position: int) -> bool:
    if node.op is INDEX:
        return not _only_reshapes(node)
    return node.op.name in ("take", "scatter") or (node.op is UPDATE and position == 0)


def pull_back(node: Node, gradient: Cotangent, position: int) -> Cotangent:
    if gradient.mask is None and not gradient.value.ndim and (node.op is TRANSPOSE or _only_reshapes(node)):
        return gradient  # the same for every element, however they are arranged
    rule = RULES[rule_name(node)]
    if gradient.mask is None and node.args[position].args and _leaves_some_out(node, position):
        # What is not read adds exactly zero, even where its own derivative is not finite.
        gradient = Cotangent(gradient.value, graph.constant(True), zeroed=True)
    return gradient.through(lambda g: rule(node, position, stretched(g, node.shape)))
