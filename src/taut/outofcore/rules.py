"""Computes one region of a node from regions of its operands."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.errors import IndexingError
from taut.graph import Node, Operation, Region, Slice, rebuild
from taut.graph.leaves import DATA, IOTA
from taut.graph.movement import BROADCAST, CONCATENATE, INDEX, LAY_OUT, RESHAPE, TAKE, TRANSPOSE, UPDATE, WINDOWS
from taut.graph.regions import broadcast_from, needed, spanning, whole
from taut.outofcore.regions import (
    as_key,
    as_slice,
    boxes_of_span,
    dense,
    flat_position,
    places_between,
    select,
    shape_of,
    volume_of,
)

Need = tuple[Node, Region]


class Derivation(NamedTuple):
    """How a region of a node is computed."""

    region: Region  # which may be more than was asked for
    needs: list[Need]
    build: Callable[[list[Node]], Node]  # from a node for each need


def derive(node: Node, region: Region) -> Derivation:
    """Find how to compute a region of a node. If nothing is known of its operation, all of the node is computed."""
    if node.op in _MOVES:
        return _MOVES[node.op](node, region)
    region = spanning(node, region, node.dims) if node.op.spans else region
    if (parts := needed(node, region)) is None:
        region, parts = whole(node.dims), [whole(arg.dims) for arg in node.args]
    return Derivation(region, list(zip(node.args, parts, strict=True)), partial(rebuild, node))


def is_local(node: Node) -> bool:
    """Whether a block of this node needs about as many values as it has."""
    return node.op.elementwise or node.op in _MOVES or not node.args or node.weak


def _only(parts: list[Node]) -> Node:
    return parts[0]


def _lay_out(node: Node, region: Region) -> Derivation:
    return Derivation(region, [(node.args[0], region)], _only)


def _broadcast(node: Node, region: Region) -> Derivation:
    (x,), build = node.args, partial(rebuild, node, attrs={"shape": shape_of(region)})
    return Derivation(region, [(x, broadcast_from(x.dims, region))], build)


def _transpose(node: Node, region: Region) -> Derivation:
    source = tuple(region[node.attrs["axes"].index(axis)] for axis in range(node.ndim))
    return Derivation(region, [(node.args[0], source)], partial(rebuild, node))


def _index(node: Node, region: Region) -> Derivation:
    lengths, wanted = iter(node.args[0].dims), iter(region)
    source: list[range] = []
    key: list[int | Slice | None] = []
    for entry in node.attrs["key"]:
        if entry is None:
            next(wanted)
            key.append(None)
        elif isinstance(entry, Slice):
            positions = select(entry.over(next(lengths)), next(wanted))
            direction = 1 if positions.step > 0 else -1
            source.append(positions[::direction])
            key.append(Slice(step=direction))
        else:
            at = entry % next(lengths)
            source.append(range(at, at + 1))
            key.append(0)
    return Derivation(region, [(node.args[0], tuple(source))], partial(rebuild, node, attrs={"key": tuple(key)}))


def _windows(node: Node, region: Region) -> Derivation:
    axis = node.attrs["axis"]
    starts, window = dense(region[axis]), dense(region[-1])
    before, after = region[:axis], region[axis + 1 : -1]
    source = (*before, range(starts[0] + window[0], starts.stop + window[-1]), *after)
    build = partial(rebuild, node, attrs={"axis": axis, "length": len(window)})
    return Derivation((*before, starts, *after, window), [(node.args[0], source)], build)


def _joined(parts: list[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else graph.concatenate(parts, axis)


def _concatenate(node: Node, region: Region) -> Derivation:
    axis, start = node.attrs["axis"], 0
    needs: list[Need] = []
    for part in node.args:
        if own := select(region[axis], places_between(region[axis], start, start + part.dims[axis])):
            shifted = range(own.start - start, own.stop - start, own.step)
            needs.append((part, (*region[:axis], shifted, *region[axis + 1 :])))
        start += part.dims[axis]
    return Derivation(region, needs, lambda parts: _joined([graph.astype(part, node.dtype) for part in parts], axis))


def _update(node: Node, region: Region) -> Derivation:
    base, value = node.args
    region = tuple(map(dense, region))
    axes = iter(zip(region, base.dims, strict=True))
    written: list[range] = []
    key: list[Any] = []
    for entry in node.attrs["key"]:
        if entry is None:
            written.append(range(1))
            key.append(None)
            continue
        own, length = next(axes)
        positions = entry.over(length) if isinstance(entry, Slice) else range(entry % length, entry % length + 1)
        if not (places := places_between(positions, own.start, own.stop)):
            return Derivation(region, [(base, region)], _only)
        if isinstance(entry, Slice):
            written.append(places)
        key.append(
            as_slice(select(positions, places), own.start) if isinstance(entry, Slice) else positions[0] - own[0]
        )
    needs = [(base, region), (value, broadcast_from(value.dims, tuple(written)))]
    return Derivation(region, needs, lambda parts: graph.update(parts[0], tuple(key), parts[1]))


def _take(node: Node, region: Region) -> Derivation:
    """Indices that are known narrow what is needed of the table. Any others need the whole of their axis."""
    table, *indices = node.args
    split = node.ndim - (table.ndim - len(indices))
    needs = [(index, broadcast_from(index.dims, region[:split])) for index in indices]
    spans = [_reach(*need, length) for need, length in zip(needs, table.dims, strict=False)]

    def build(parts: list[Node]) -> Node:
        return rebuild(node, [parts[0], *map(_counted_from, parts[1:], spans, table.dims)])

    return Derivation(region, [(table, (*spans, *region[split:])), *needs], build)


def is_counter(index: Node) -> bool:
    """Whether this is 0, 1, 2... along one of its axes, as `take_along_axis` has for those that it leaves alone."""
    while index.op is RESHAPE or (index.op is INDEX and set(index.attrs["key"]) <= {None, Slice()}):
        index = index.args[0]
    return index.op is IOTA


def _reach(index: Node, region: Region, length: int) -> range:
    if is_counter(index) and math.prod(index.dims) <= length:
        first, last = (flat_position((positions[end] for positions in region), index.dims) for end in (0, -1))
        return range(first, last + 1)
    if index.op is not DATA:
        return range(length)
    positions = index.attrs["array"][as_key(region)]
    for extreme in (int(positions.min()), int(positions.max())):
        if not -length <= extreme < length:
            raise IndexingError(f"error in take: index {extreme} is out of range for an axis of length {length}")
    positions = positions.astype(np.int64) % length
    return range(positions.min(), positions.max() + 1)


def _counted_from(index: Node, span: range, length: int) -> Node:
    if len(span) == length:
        return index
    return graph.apply("subtract", graph.apply("remainder", graph.astype(index, np.int64), length), span.start)


def unchanged_axes(node: Node) -> tuple[int, int]:
    """How many axes at the start and at the end a reshape leaves as they are."""
    old, new = node.args[0].dims, node.dims
    most = min(len(old), len(new))
    before = next((k for k in range(most) if old[k] != new[k]), most)
    return before, next((k for k in range(most - before) if old[-1 - k] != new[-1 - k]), most - before)


def _reshape(node: Node, region: Region) -> Derivation:
    """On the changed axes the region grows to a run of row-major positions, which a few boxes of the operand hold."""
    (x,), (before, after) = node.args, unchanged_axes(node)
    head, tail = region[:before], region[node.ndim - after :]
    old, new = x.dims[before : x.ndim - after], node.dims[before : node.ndim - after]
    run = _as_run(region[before : node.ndim - after], new)
    start = flat_position((positions[0] for positions in run), new)
    boxes = boxes_of_span(start, start + volume_of(run), old)
    computed = (*head, *run, *tail)

    def build(parts: list[Node]) -> Node:
        if len(parts) > 1:
            parts = [graph.reshape(part, (*shape_of(head), -1, *shape_of(tail))) for part in parts]
        return graph.reshape(_joined(parts, before), shape_of(computed))

    return Derivation(computed, [(x, (*head, *box, *tail)) for box in boxes], build)


def _as_run(region: Region, shape: tuple[int, ...]) -> Region:
    for axis, positions in enumerate(region):
        if len(positions) > 1:
            return (*region[:axis], dense(positions), *whole(shape[axis + 1 :]))
    return region


def reshaped_in_steps(node: Node) -> Node:
    """A reshape as several that each change one group of neighbouring axes, which leaves the others free to be cut."""
    result, old, new = node.args[0], node.args[0].dims, node.dims
    if 0 in old:
        return node
    cuts = {math.prod(old[:k]): k for k in range(len(old) + 1)}
    for k in range(1, len(new)):
        if (done := cuts.get(math.prod(new[:k]))) is not None and (shape := new[:k] + old[done:]) != result.dims:
            result = graph.reshape(result, shape)
    return result if result.dims == new else graph.reshape(result, new)


# Their attributes name positions, so a block needs other attributes as well as other operands.
_MOVES: dict[Operation, Callable[[Node, Region], Derivation]] = {
    BROADCAST: _broadcast,
    CONCATENATE: _concatenate,
    INDEX: _index,
    LAY_OUT: _lay_out,
    RESHAPE: _reshape,
    TAKE: _take,
    TRANSPOSE: _transpose,
    UPDATE: _update,
    WINDOWS: _windows,
}
