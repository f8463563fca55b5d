"""Decides whether a Compute statement can be written inline, and as which loop nests."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from taut import functions, graph
from taut.backend.scalars import ScalarWriter
from taut.dtypes import is_float
from taut.graph import Dim, Node, Size, Slice
from taut.graph.complexes import COMPLEX, IMAG, REAL
from taut.graph.leaves import CONSTANT, INPUT, IOTA, SIZE, WEAKEN
from taut.graph.movement import BROADCAST, CONCATENATE, INDEX, LAY_OUT, RESHAPE, TRANSPOSE, UPDATE, VIEWS, WINDOWS
from taut.graph.sizes import volume
from taut.graph.traced import is_traced
from taut.ir import program as ir
from taut.planner.inlining import members
from taut.planner.primitives import COSTS
from taut.planner.simplify import GATHER, KERNEL_REDUCTIONS, REQUIRE, simplify

UNROLLED_LENGTH = 8  # of a reduction
_UNROLLED_VOLUME, _UNROLLED_WORK = 16, 5000
_FIXED_WORK = 6000  # where lengths are known, the planner's kernels win from here on
_VARYING_WORK = 200_000  # and where they are not, from where it would use threads
_ANY_INDEX = frozenset(
    {INPUT, CONSTANT, SIZE, IOTA, WEAKEN, LAY_OUT, INDEX, TRANSPOSE, BROADCAST, WINDOWS, GATHER, REQUIRE}
    | {REAL, IMAG, COMPLEX, *KERNEL_REDUCTIONS}
)
_CONSTANT_INDEX = frozenset({RESHAPE, CONCATENATE, UPDATE})


class Position(NamedTuple):
    """An index along one axis: that of the first lane, and how far apart the lanes are."""

    start: Any  # an int or a Value
    lane: int = 0


@dataclass
class Nests:
    """How a Compute statement is written inline."""

    groups: list[list[tuple[ir.View, Node]]]  # each is stored by one nest
    scalars: list[Node]  # reductions to one element, which come first
    nonempty: list[Dim]
    is_unrolled: bool
    elements: Dim  # of the largest array
    limit: int | None  # the most elements for which to stay inline, if that is not known yet
    widest: int
    narrowest: int
    can_fail: bool

    def reductions_in(self, group: Sequence[tuple[ir.View, Node]]) -> list[Node]:
        nodes = graph.topological([node for _, node in group], self.scalars)
        return [node for node in nodes if node.op in KERNEL_REDUCTIONS and node not in self.scalars]


def _as_reduction(node: Node, args: list[Node]) -> Node:
    """Rebuild a node, as a reduction over pairs if it is a matrix product or `isin`."""
    node = graph.rebuild(node, args)
    if node.op is functions.sorting.ISIN and members.is_comparable(*args) and args[1].ndim:
        return members.by_comparing(args[0], args[1], node.attrs["invert"])
    if node.op is not functions.MATMUL or node.dtype.kind == "b" or node.dtype.itemsize < 4:
        return node
    a, b = args
    if a.ndim > 1 and b.ndim > 1:
        a, b = graph.index(a, (..., None)), graph.index(b, (..., None, slice(None), slice(None)))
    elif b.ndim > 1:
        a = graph.index(a, (..., None))
    return graph.reduce("sum", graph.apply("multiply", a, b), -2 if b.ndim > 1 else -1, dtype=node.dtype)


_found: WeakKeyDictionary[ir.Compute, Nests | None] = WeakKeyDictionary()


def nests_of(compute: ir.Compute) -> Nests | None:
    if compute not in _found:
        _found[compute] = _nests_of(compute)
    return _found[compute]


def elementwise_nests(compute: ir.Compute) -> Nests | None:
    """Give the nests of a statement of any size that only maps elements, and so has the same bits however it runs."""
    nests = _nests_of(compute, is_limited=False)
    nodes = graph.topological([root for group in nests.groups for _, root in group]) if nests else []
    is_plain = not any(x.op in KERNEL_REDUCTIONS or x.op in (GATHER, REQUIRE) for x in nodes)
    return nests if nests and is_plain and nests.limit is None else None


def _nests_of(compute: ir.Compute, is_limited: bool = True) -> Nests | None:
    targets = [view for view, _ in compute.results] + [compute.operands[leaf] for leaf, _ in compute.writes]
    roots = compute.roots
    volumes = [volume(node.shape) for node in graph.topological(roots)]
    if is_limited and Size not in map(type, volumes) and any(count > _FIXED_WORK for count in volumes):
        return None
    try:
        roots = simplify(graph.interpret(roots, _as_reduction))
    except TypeError:  # some operation needs a length that is not known yet
        return None
    nodes = graph.topological(roots)
    volumes = [volume(node.shape) for node in nodes]
    is_fixed = Size not in map(type, volumes)
    work = sum(
        COSTS.get(x.op.name, 1) * n for x, n in zip(nodes, volumes, strict=True) if x.op not in VIEWS and is_fixed
    )
    is_unrolled = (
        is_limited and is_fixed and work <= _UNROLLED_WORK and all(volume(x.shape) <= _UNROLLED_VOLUME for x in roots)
    )
    is_unrolled = is_unrolled and not any(is_traced(n) or n > _UNROLLED_VOLUME * UNROLLED_LENGTH for n in volumes)
    is_unrolled = is_unrolled and all(
        volume(x.args[0].shape) <= UNROLLED_LENGTH * volume(x.shape) for x in nodes if x.op in KERNEL_REDUCTIONS
    )
    if (is_limited and is_fixed and work > _FIXED_WORK) or not all(_is_understood(node, is_unrolled) for node in nodes):
        return None
    scalars = [x for x in nodes if x.op in KERNEL_REDUCTIONS and volume(x.shape) == 1]
    written = [leaf for leaf, _ in compute.writes]
    groups: dict[Any, list[tuple[Any, Node]]] = {}
    for target, root in zip(targets, roots, strict=True):
        groups.setdefault(root.shape, []).append((target, root))
    if not is_unrolled and not _keeps_order(
        list(groups.values()), roots[len(roots) - len(written) :], written, scalars
    ):
        return None
    sizes = [x.dtype.itemsize // (2 if x.dtype.kind == "c" else 1) for x in nodes if x.shape] or [8]
    widest = max(max(sizes), 4 * any(is_float(x.dtype) for x in nodes))
    cost = sum(COSTS.get(x.op.name, 1) for x in nodes if x.shape and x.op not in VIEWS)
    largest = max(nodes, key=lambda x: (sum(type(n) is Size or n != 1 for n in x.shape), x.op is not INPUT))
    extremes = [x for x in nodes if x.op in KERNEL_REDUCTIONS and x.op.name[-3:] in ("min", "max")]
    nonempty = [x.args[0].shape[axis] for x in extremes for axis in x.attrs["axes"]]
    limit = None if is_fixed else _VARYING_WORK // max(cost, 6)
    can_fail = limit is not None or bool(nonempty) or any(x.op is REQUIRE for x in nodes)
    elements = volume(largest.shape)
    return Nests(list(groups.values()), scalars, nonempty, is_unrolled, elements, limit, widest, min(sizes), can_fail)


def _is_understood(node: Node, is_unrolled: bool) -> bool:
    if 0 in node.shape or not (node.dtype.kind in "biuf" or node.dtype.char in "FD") or node.dtype.char == "g":
        return False
    if node.op is GATHER:  # an index that is computed must lead straight to memory
        return all(x.op is INPUT or x.op in (INDEX, TRANSPOSE) for x in graph.topological(node.args[:1]))
    if node.op in _ANY_INDEX or (is_unrolled and node.op in _CONSTANT_INDEX):
        return node.op not in KERNEL_REDUCTIONS or node.dtype.kind != "c"
    is_real = all(x.dtype.kind != "c" for x in (node, *node.args))
    return is_real and node.op.elementwise and node.op.name in COSTS and node.op.name != "watch_finite"


def _keeps_order(
    groups: list[list[tuple[Any, Node]]], writes: list[Node], written: list[Node], scalars: list[Node]
) -> bool:
    """Whether no nest would see a store, fail after one, or compute a reduction more than once."""
    stored: set[Node] = set()
    for group in groups:
        roots = [root for _, root in group]
        stores = {leaf for leaf, root in zip(written, writes, strict=True) if root in roots}
        nodes = graph.topological(roots, scalars)
        moved: set[Node] = set()  # what is read at another index than the one being stored
        repeated: set[Node] = set()
        for node in reversed(nodes):
            for arg in node.args if node not in scalars else ():
                is_level = volume(arg.shape) == volume(node.shape)
                if node in moved or not (is_level and (node.op.elementwise or node.op is LAY_OUT)):
                    moved.add(arg)
                if node in repeated or not is_level:
                    repeated.add(arg)
        if any(x.op in KERNEL_REDUCTIONS and x not in scalars for x in repeated):
            return False
        if stores & moved or stored.intersection(nodes) or ((stores or stored) and any(x.op is REQUIRE for x in nodes)):
            return False
        stored |= stores
    return True


def _moved(start: Any, position: Position, step: int) -> Position:
    scaled = position.start if step == 1 else position.start * step
    return Position(scaled if type(start) is int and start == 0 else scaled + start, position.lane * step)


def broadcast_index(index: Sequence[Position], operand: Node) -> tuple[Position, ...]:
    """Give the index into an operand that is broadcast. A traced length can be 1 too, and is then guarded to be."""
    pairs = zip(index[len(index) - operand.ndim :], operand.shape, strict=True)
    return tuple([Position(0) if length == 1 else at for at, length in pairs])


def operand_index(
    node: Node, index: Sequence[Position], writer: ScalarWriter | None
) -> tuple[int, tuple[Position, ...]]:
    """Find the operand of a view or a join that has an element, and where. Without a writer only lanes are right."""
    shape = node.args[0].shape

    def number(dim: Any) -> Any:
        return dim if type(dim) is int else writer.size(dim) if writer else 0

    if node.op is TRANSPOSE:
        return 0, tuple([index[node.attrs["axes"].index(axis)] for axis in range(len(shape))])
    if node.op is BROADCAST:
        return 0, broadcast_index(index, node.args[0])
    if node.op is WINDOWS:
        axis = node.attrs["axis"]
        joined = Position(index[axis].start + index[-1].start, index[axis].lane + index[-1].lane)
        return 0, (*index[:axis], joined, *index[axis + 1 : -1])
    if node.op is INDEX:
        given, lengths, found = iter(index), iter(shape), []
        for entry in node.attrs["key"]:
            position = Position(0) if isinstance(entry, int) else next(given)
            if entry is None:
                continue
            length = next(lengths)
            if not isinstance(entry, Slice):
                found.append(Position(number(entry + length if entry < 0 else entry)))
            elif isinstance(length, Size):
                start = 0 if entry == Slice() or not writer else writer.bounds(entry, length)[0]
                found.append(_moved(start, position, int(entry.step or 1)))
            else:
                span = entry.span(length)
                found.append(_moved(number(span.start), position, int(span.step)))
        return 0, tuple(found)
    return _constant_index(node, [at.start for at in index])


def _constant_index(node: Node, index: list[int]) -> tuple[int, tuple[Position, ...]]:
    which = 0
    if node.op is RESHAPE:
        flat = sum(at * math.prod(node.dims[axis + 1 :]) for axis, at in enumerate(index))
        index = list(map(int, np.unravel_index(flat, node.args[0].dims)))
    elif node.op is CONCATENATE:
        axis = node.attrs["axis"]
        while index[axis] >= node.args[which].dims[axis]:
            index[axis] -= node.args[which].dims[axis]
            which += 1
    else:
        value = node.args[1]
        sources = np.full(node.dims, -1)
        sources[graph.movement.numpy_key(node.attrs["key"])] = np.arange(math.prod(value.dims)).reshape(value.dims)
        if (flat := sources[tuple(index)]) >= 0:
            which, index = 1, list(map(int, np.unravel_index(flat, value.dims)))
    return which, tuple(map(Position, index))


def within(reduction: Node, index: Sequence[Position], reduced: Sequence[Position]) -> tuple[Position, ...]:
    """Give the index into a reduction's operand, from an index into its result and one along the reduced axes."""
    given = dict(zip(reduction.attrs["axes"], reduced, strict=True))
    return tuple([given.get(axis, at) for axis, at in enumerate(index)])


def reduction_strides(node: Node, lanes: Sequence[int], operands: Mapping[Node, ir.View | Node]) -> list[Any]:
    index = within(node, (Position(0),) * node.ndim, [Position(0, lane) for lane in lanes])
    return lane_strides(node.args[0], index, operands)


def is_taken_in_order(reduction: Node, operands: Mapping[Node, ir.View | Node]) -> bool:
    """Tell whether vectors gain a reduction nothing, as down a column. The loop around it may then have the lanes."""
    if len(reduction.attrs["axes"]) != 1:
        return False
    strides = reduction_strides(reduction, [1], operands)
    return bool(strides) and not any(stride is None or stride in (-1, 0, 1) for stride in strides)


def needs_no_lanes(compute: ir.Compute) -> bool:
    """Tell whether a statement is written without vectors, so that the loop around it can have the lanes."""
    if (nests := nests_of(compute)) is None or nests.is_unrolled:
        return nests is not None
    roots = [root for group in nests.groups for _, root in group]
    reductions = (node for node in graph.topological(roots) if node.op in KERNEL_REDUCTIONS)
    return not any(root.shape for root in roots) and all(is_taken_in_order(x, compute.operands) for x in reductions)


def lane_strides(root: Node, index: tuple[Position, ...], operands: Mapping[Node, ir.View | Node]) -> list[Any]:
    """List the stride from lane to lane of each access to memory, with None for a gather."""
    strides: list[Any] = []
    pending, seen = [(root, index)], set()
    while pending:
        if (item := pending.pop()) in seen or not any(at.lane for at in item[1]):
            continue
        seen.add(item)
        node, at = item
        if isinstance(view := operands.get(node), ir.View):
            stride = sum(position.lane * stride for position, stride in zip(at, view.strides, strict=True))
            strides.append(None if node.dtype.kind == "c" else stride)
        elif node.op is GATHER:
            strides.append(None)
        elif node.op.elementwise or node.op in KERNEL_REDUCTIONS or node.op is LAY_OUT:
            pending += [(arg, broadcast_index(at, arg)) for arg in node.args]
        elif node.args:
            pending.append((node.args[0], operand_index(node, at, None)[1]))
    return strides
