"""Rewrites a graph into one that can be cut into blocks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, fits_kernels, is_float
from taut.execution import compute
from taut.functions import FUNCTIONS
from taut.functions.operands import part
from taut.functions.statistics import CORRCOEF, COV
from taut.graph import Node, Operation
from taut.graph.complexes import IMAG, REAL
from taut.graph.leaves import DATA
from taut.graph.movement import RESHAPE, TAKE
from taut.graph.reductions import REDUCTIONS, SCANS
from taut.outofcore import quantiles
from taut.outofcore.folds import VARIANCES
from taut.outofcore.rules import is_counter, reshaped_in_steps
from taut.outofcore.stores import store_of
from taut.outofcore.targets import byte_size
from taut.runtime.finite import watch

_SHORTEST_SEGMENT = 64
_ASKED_AS: WeakKeyDictionary[Node, Node] = WeakKeyDictionary()


def prepare(roots: Sequence[Node], feeds: Mapping[Node, Any], finite: bool, budget: int) -> list[Node]:
    """The graph with its feeds as data, and with only operations that have a rule or no definition."""
    fed = {node: graph.data(value, name=node.attrs.get("name")) for node, value in feeds.items()}
    roots = graph.substitute(roots, fed) if fed else roots
    roots = _expanded(watch(roots) if finite else roots)
    lazy: set[Node] = set()

    def visit(node: Node, args: list[Node]) -> Node:
        if node.op is TAKE and args[0] in lazy:
            args[1:] = [index if index in lazy or is_counter(index) else _known(index, budget) for index in args[1:]]
        asked, node = _ASKED_AS.get(node), graph.rebuild(node, args)
        if asked is not None:
            _ASKED_AS[node] = asked
        if node.op is RESHAPE:
            node = reshaped_in_steps(node)
        elif node.op is SCANS["cumsum"]:
            node = _running_total(node, budget)
        elif not lazy.isdisjoint(args) and (rewritten := _in_passes(node, budget)) is not node:
            node = _in_place_of(node, rewritten)
        if store_of(node) is not None or not lazy.isdisjoint(args):
            lazy.add(node)
        return node

    return graph.interpret(roots, visit)


def asked_as(node: Node) -> Node:
    """The operation that the user called, of which a prepared node may be only a part."""
    return _ASKED_AS.get(node, node)


def _expanded(roots: Sequence[Node]) -> list[Node]:
    def visit(node: Node, args: list[Node]) -> Node:
        node = graph.rebuild(node, args)
        defined = None if _stays_whole(node) else graph.definition(node)
        if defined is None:
            return node
        return _in_place_of(node, graph.interpret([defined], visit, {arg: arg for arg in args})[0])

    return graph.interpret(roots, visit)


def _in_place_of(node: Node, result: Node) -> Node:
    """Messages about the parts of a rewritten node give its name and its line."""
    for added in graph.topological([result], node.args):
        if added.args and added not in node.args:
            added.origin, _ASKED_AS[added] = node.origin, asked_as(node)
    return result


def _in_passes(node: Node, budget: int) -> Node:
    """A library call on lazy values as reductions that can be merged, where it has such a form and needs it."""
    if type(node.op) is not Operation:
        return node
    if node.op.name in quantiles.NAMES:
        return quantiles.by_selection(node, budget)
    if node.op in (COV, CORRCOEF) and sum(map(byte_size, node.args)) > budget // 32:
        return _covariance(node)
    if node.op.name in VARIANCES and node.args[0].dtype.kind == "c" and node.attrs.get("dtype", node.dtype).kind == "f":
        parts = [REAL(node.args[0]), IMAG(node.args[0])]
        variance = graph.apply("add", *(REDUCTIONS["var"](x, **node.attrs) for x in parts))
        return graph.apply("sqrt", variance) if node.op.name == "std" else variance
    return node


def _covariance(node: Node) -> Node:
    """One pass finds the variables' means, and a second sums the products of the distances from them."""
    columns = []
    for number, x in enumerate(node.args):
        is_rows = node.attrs["rowvar"] or (number and x.dims[0] == 1)
        columns.append(
            graph.index(x, (slice(None), None)) if x.ndim == 1 else graph.transpose(x, (1, 0)) if is_rows else x
        )
    x = graph.astype(graph.concatenate(columns, 1) if columns[1:] else columns[0], node.dtype)
    centred = graph.apply("subtract", x, graph.reduce("mean", x, 0, keepdims=True))
    other = graph.apply("conjugate", centred) if x.dtype.kind == "c" else centred
    sums = FUNCTIONS[np.dot](graph.transpose(centred, (1, 0)), other)
    if node.op is COV:
        lost = int(not node.attrs["bias"]) if node.attrs["ddof"] is None else node.attrs["ddof"]
        result = graph.apply("divide", sums, float(max(x.dims[0] - lost, 0)))
    else:
        lengths = graph.apply("sqrt", graph.reduce("sum", graph.apply("square", graph.apply("absolute", centred)), 0))
        result = graph.apply("divide", graph.apply("divide", sums, graph.index(lengths, (slice(None), None))), lengths)
        result = result if x.dtype.kind == "c" else graph.apply("minimum", graph.apply("maximum", result, -1), 1)
    return graph.reshape(result, node.shape)


def _stays_whole(node: Node) -> bool:
    is_variance = node.op.name in VARIANCES and "axes" in node.attrs
    return node.op.elementwise or is_variance or REDUCTIONS.get(node.op.name) is node.op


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
    return _in_place_of(
        node, graph.concatenate([graph.reshape(piece, (*before, -1, *after)) for piece in pieces], axis)
    )
