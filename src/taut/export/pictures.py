"""Rearranges work on pictures for LiteRT, which is slow along a short last axis. No value changes.

Its gather copies each pixel by itself, and its arithmetic starts a loop again wherever an operand repeats, which would
be after every three values. These passes take a lowered graph and give one.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from taut.dtypes import FLOAT32
from taut.export import portable
from taut.export.target import Target
from taut.graph import Dim, Node, data, input_node, interpret, topological
from taut.graph.leaves import DATA
from taut.graph.movement import TRANSPOSE
from taut.graph.sizes import volume

_ARITHMETIC = ("add", "subtract", "multiply", "divide")
_FEW_CHANNELS, _LONGEST_ROW, _FEW_ROWS = 8, 4096, 16
_COLUMNS_PER_COPY = 3.5  # so many are transposed in the time that gathering one takes

Readers = dict[Node, list[Node]]
_CALLER = input_node("what reads the results", (), FLOAT32)


def rearranged(roots: Sequence[Node], target: Target) -> list[Node]:
    for _ in ("rows", "columns"):
        roots = _gathered_first(roots, target)
    return interpret(_columns_as_rows(roots), lambda node, args: _with_long_rows(portable.rebuilt(node, args)))


def _readers(roots: Sequence[Node]) -> Readers:
    """Of each node, with those that read it before it."""
    readers: Readers = {node: [] for node in reversed(topological(roots))}
    for node in readers:
        for x in node.args:
            readers[x].append(node)
    for root in roots:
        readers[root].append(_CALLER)
    return readers


def _is_gather_of(x: Node, reader: Node) -> bool:
    return reader.op.name == "bare_gather" and reader.args[1] is not x


def _takes_at_least(share: float, gathers: Sequence[Node], length: Dim) -> bool | None:
    """Whether the gathers together take this share of an axis, or None if only the running model knows."""
    count = sum(gather.args[1].shape[0] for gather in gathers)
    return count >= share * length if isinstance(count, int) and isinstance(length, int) else None


def _spanning(node: Node, axis: int) -> list[Node]:
    """The operands that do not repeat along an axis, counted from the end."""
    return [x for x in dict.fromkeys(node.args) if x.ndim >= -axis and x.shape[axis] != 1]


def _gathered_first(roots: Sequence[Node], target: Target) -> list[Node]:
    """Elementwise work that only a shrinking resize reads is done after it, on the pixels that it keeps."""
    wanted: dict[Node, list[Node]] = {}  # the gathers that are all that needs a node
    for node, readers in _readers(roots).items():
        if not node.op.elementwise or node.ndim < 2:
            continue
        needs = [[x] if _is_gather_of(node, x) else wanted.get(x) for x in readers]
        gathers = list(dict.fromkeys(gather for need in needs for gather in need or ()))
        axes = {gather.attrs["axis"] - gather.ndim for gather in gathers}
        if all(needs) and len(axes) == 1 and len(operands := _spanning(node, axis := axes.pop())) == 1:
            is_fixed = all(isinstance(gather.shape[axis], int) for gather in gathers)
            if is_fixed and not _takes_at_least(1, gathers, node.shape[axis]):
                probe = portable.gathered(operands[0], gathers[0].args[1], axis + operands[0].ndim)
                wanted |= {node: gathers} if target.runs(probe) else {}
    new: dict[Node, Node] = {}

    def visit(node: Node, args: list[Node]) -> Node:
        if not node.args or node.args[0] not in wanted or not _is_gather_of(node.args[0], node):
            return new.setdefault(node, portable.rebuilt(node, args))
        axis, chain = node.attrs["axis"] - node.ndim, [node.args[0]]
        while (source := _spanning(chain[-1], axis)[0]) in wanted:
            chain.append(source)
        value = portable.gathered(new[source], args[1], axis + source.ndim)
        for step in reversed(chain):
            shape = tuple(node.shape[axis] if k == axis else n for k, n in enumerate(step.shape, -step.ndim))
            operands = tuple(value if x is source else new[x] for x in step.args)
            source, value = step, Node(step.op, operands, step.attrs, shape, step.dtype, step.origin)
        return new.setdefault(node, value)

    return interpret(roots, visit)


def _is_picture(x: Node) -> bool:
    is_tall = x.ndim in (3, 4) and not (isinstance(x.shape[-3], int) and x.shape[-3] < _FEW_ROWS)
    return is_tall and isinstance(x.shape[-1], int) and x.shape[-1] <= _FEW_CHANNELS


def _is_made_single(node: Node) -> bool:
    return node.op.name == "bare_astype" and node.dtype == FLOAT32


def _interpolated(readers: Readers) -> set[Node]:
    """The gathers of columns that share a picture, where transposing that once costs less than they do."""
    groups = defaultdict(list)
    for node, own in readers.items():
        is_single = node.dtype == FLOAT32 or all(map(_is_made_single, own))
        if node.op.name == "bare_gather" and _is_picture(node) and node.attrs["axis"] == node.ndim - 2 and is_single:
            groups[node.args[0]].append(node)
    return {
        gather
        for x, gathers in groups.items()
        if len(gathers) > 1 and _takes_at_least(1 / _COLUMNS_PER_COPY, gathers, x.shape[-2]) is not False
        for gather in gathers
    }


def _transposed(x: Node, axes: Sequence[int]) -> Node:
    if x.op is DATA:
        return data(x.attrs["array"].transpose(axes))
    return x if list(axes) == sorted(axes) else TRANSPOSE(x, axes=tuple(axes))


def _columns_as_rows(roots: Sequence[Node]) -> list[Node]:
    """An interpolation, and the arithmetic after it, on axes in the order of columns, channels and rows."""
    gathers = _interpolated(_readers(roots))
    turned: dict[Node, Node] = {}

    @cache
    def turn(x: Node, rank: int) -> Node:
        while x.ndim < rank:
            is_data = x.op is DATA
            x = (
                data(x.attrs["array"][None])
                if is_data
                else portable.make("bare_expand", (x,), (1, *x.shape), x.dtype, axis=0)
            )
        return _transposed(x, (*range(rank - 3), rank - 2, rank - 1, rank - 3))

    @cache
    def single(x: Node) -> Node:
        return x if x.dtype == FLOAT32 else portable.make("bare_astype", (x,), x.shape, FLOAT32, dtype=FLOAT32)

    def stays_turned(node: Node) -> bool:
        """It must need no other picture transposed, and only floats are quick to transpose back."""
        others = (x for x in node.args if x not in turned)
        is_rest_small = all(
            x.ndim < 3 or any(m != n for m, n in zip(x.shape[::-1], node.shape[::-1], strict=False)) for x in others
        )
        fits = [x.ndim == node.ndim for x in node.args if x in turned]
        return node.op.elementwise and bool(fits) and all(fits) and is_rest_small and node.dtype == FLOAT32

    def visit(node: Node, args: list[Node]) -> Node:
        rank = node.ndim
        back = (*range(rank - 3), rank - 1, rank - 3, rank - 2)
        if node.op is TRANSPOSE and node.args[0] in turned:
            return _transposed(turned[node.args[0]], [back[axis] for axis in node.attrs["axes"]])
        if node in gathers:
            turned[node] = portable.gathered(turn(single(args[0]), rank), args[1], rank - 3)
        elif _is_made_single(node) and node.args[0] in turned:
            turned[node] = turned[node.args[0]]
        elif stays_turned(node):
            pairs = zip(node.args, args, strict=True)
            operands = tuple(turned.get(old) or (turn(x, rank) if x.ndim else x) for old, x in pairs)
            shape = (*node.shape[:-3], *node.shape[-2:], node.shape[-3])
            turned[node] = Node(node.op, operands, node.attrs, shape, node.dtype, node.origin)
        else:
            return portable.rebuilt(node, args)
        return _transposed(turned[node], back)

    return interpret(roots, visit) if gathers else list(roots)


def _with_long_rows(node: Node) -> Node:
    """Arithmetic with a number for each channel, or for each column, on operands that fill whole rows."""
    row = node.shape[-2:]
    if node.op.name not in _ARITHMETIC or node.dtype.kind != "f" or node.ndim < 3 or not isinstance(volume(row), int):
        return node
    width, channels = node.dims[-2:]
    if not (1 < channels <= _FEW_CHANNELS < width and width * channels <= _LONGEST_ROW):
        return node

    def filled(x: Node) -> Node:
        if volume(x.shape) != volume(x.shape[-2:]) or volume(x.shape) in (1, volume(row)):
            return x
        if x.op is DATA:
            return data(np.broadcast_to(x.attrs["array"], (*x.dims[:-2], width, channels)))
        return portable.stretched(x, (*x.shape[:-2], *row))

    return portable.rebuilt(node, list(map(filled, node.args)))
