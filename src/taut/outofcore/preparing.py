"""Rewrites a graph into one that can be cut into blocks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from taut import graph
from taut.dtypes import FLOAT32, fits_kernels, is_float
from taut.functions.operands import part
from taut.graph import Node
from taut.graph.leaves import DATA
from taut.graph.movement import RESHAPE, TAKE
from taut.graph.reductions import REDUCTIONS, SCANS
from taut.outofcore.folds import SPREADS
from taut.outofcore.rules import is_counter, reshaped_in_steps
from taut.outofcore.stores import store_of
from taut.outofcore.targets import byte_size
from taut.runtime.finite import watch
from taut.runtime.program import compute

_SHORTEST_SEGMENT = 64


def prepare(roots: Sequence[Node], feeds: Mapping[Node, Any], finite: bool, budget: int) -> list[Node]:
    """The graph with its feeds as data, and with only operations that have a rule or no definition."""
    fed = {node: graph.data(value, name=node.attrs.get("name")) for node, value in feeds.items()}
    roots = graph.substitute(roots, fed) if fed else roots
    roots = graph.expand(watch(roots) if finite else roots, _stays_whole)
    lazy: set[Node] = set()

    def visit(node: Node, args: list[Node]) -> Node:
        if node.op is TAKE and args[0] in lazy:
            args[1:] = [index if index in lazy or is_counter(index) else _known(index, budget) for index in args[1:]]
        node = graph.rebuild(node, args)
        if node.op is RESHAPE:
            node = reshaped_in_steps(node)
        elif node.op is SCANS["cumsum"]:
            node = _running_total(node, budget)
        if store_of(node) is not None or not lazy.isdisjoint(args):
            lazy.add(node)
        return node

    return graph.interpret(roots, visit)


def _stays_whole(node: Node) -> bool:
    is_spread = node.op.name in SPREADS and "axes" in node.attrs
    return node.op.elementwise or is_spread or REDUCTIONS.get(node.op.name) is node.op


def _known(index: Node, budget: int) -> Node:
    """Indices that are in memory tell which rows of a file to read."""
    return index if index.op is DATA or byte_size(index) > budget // 8 else graph.data(compute([index])[0])


def _running_total(node: Node, budget: int) -> Node:
    """A 16-bit total soon stops growing, and where it did would depend on the budget, so it is kept in float32."""
    if not is_float(node.dtype) or node.dtype.itemsize >= 4:
        return _in_segments(node, budget)
    wide = graph.scan("cumsum", graph.astype(node.args[0], FLOAT32), node.attrs["axis"])
    return graph.astype(_in_segments(wide, budget), node.dtype)


def _in_segments(node: Node, budget: int) -> Node:
    """A running total that no block could span, as one within each segment plus the total of the segments before."""
    axis, length = node.attrs["axis"], node.dims[node.attrs["axis"]]
    segment = max(_SHORTEST_SEGMENT, 1 << (32 * byte_size(node) // budget).bit_length())
    is_short = math.prod(node.dims[axis:]) * node.dtype.itemsize <= budget // 8
    if is_short or 0 in node.dims or length < 2 * segment or not (fits_kernels(node.dtype) or node.dtype.kind == "c"):
        return node
    x, count = graph.astype(node.args[0], node.dtype), (length - 1) // segment
    before, after = node.dims[:axis], node.dims[axis + 1 :]
    head = graph.reshape(part(x, axis, None, count * segment), (*before, count, segment, *after))
    ends = graph.scan("cumsum", graph.reduce("sum", head, axis + 1, True, node.dtype), axis, node.dtype)
    own = graph.scan("cumsum", head, axis + 1, node.dtype)
    tail = graph.scan("cumsum", part(x, axis, count * segment), axis, node.dtype)
    pieces = [
        part(own, axis, None, 1),
        graph.apply("add", part(own, axis, 1), part(ends, axis, None, -1)),
        graph.apply("add", graph.index(tail, (*[slice(None)] * axis, None)), part(ends, axis, -1)),
    ]
    result = graph.concatenate([graph.reshape(piece, (*before, -1, *after)) for piece in pieces], axis)
    for added in graph.topological([result], node.args):
        added.origin = added.origin if added in node.args else node.origin
    return result
