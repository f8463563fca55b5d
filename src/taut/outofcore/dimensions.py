"""Follows named dimensions through an expression, so that a store computed from xarray's opens in xarray."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from taut import graph
from taut.formats.cf import DIMENSIONS, PACKING_KEYS, dimensions_of
from taut.formats.records import UNNAMED, Contents, Header
from taut.formats.zarr_drafts import is_path
from taut.graph import Node, Slice
from taut.graph.leaves import DATA
from taut.graph.movement import BROADCAST, CONCATENATE, INDEX, LAY_OUT, RESHAPE, TAKE, TRANSPOSE, UPDATE, WINDOWS
from taut.outofcore.coordinates import Axes, Axis, add_coordinates
from taut.outofcore.origins import ORIGINS, Origin, origins_of
from taut.outofcore.regions import as_slice
from taut.outofcore.rules import unchanged_axes
from taut.schema import Schema
from taut.tensors.metadata import decode

_KEEP_PLACES = ("cumsum", "cumprod", "accumulate", "real", "imag", "interp", "isin", "digitize", "scatter")


def _agreed(candidates: Iterable[Axis | None]) -> Axis | None:
    named = [axis for axis in candidates if axis is not None]
    if any(axis.name == named[0].name and axis.key != named[0].key for axis in named):
        return named[0]._replace(positions=None)
    return named[0] if named else None


def _broadcast(node: Node, operands: Sequence[Axes]) -> Axes:
    pairs = list(zip(node.args, operands, strict=True))
    return [
        _agreed(axes[at] for arg, axes in pairs if -at <= arg.ndim and arg.shape[at] == node.shape[at])
        for at in range(-node.ndim, 0)
    ]


def _indexed(node: Node, axes: Axes) -> Axes:
    remaining, result = iter(zip(axes, node.args[0].dims, strict=True)), list[Axis | None]()
    for entry in node.attrs["key"]:
        axis, length = (None, 1) if entry is None else next(remaining)
        if isinstance(entry, Slice) and axis is not None and axis.positions is not None:
            picked = entry.over(length)
            axis = axis._replace(positions=axis.positions[as_slice(picked)] if picked else picked)
        if entry is None or isinstance(entry, Slice):
            result.append(axis)
    return result


def _without_positions(axes: Axes, at: int) -> Axes:
    return [axis._replace(positions=None) if axis and number == at else axis for number, axis in enumerate(axes)]


def _axes_of(node: Node, operands: list[Axes]) -> Axes:
    unknown = [None] * node.ndim
    if not any(any(axes) for axes in operands):
        return unknown
    first, op, attrs = operands[0], node.op, node.attrs
    if op.elementwise or op is BROADCAST:
        return _broadcast(node, operands)
    if op in (LAY_OUT, UPDATE) or (op.name in _KEEP_PLACES and node.shape == node.args[0].shape):
        return first
    if op is TRANSPOSE:
        return [first[axis] for axis in attrs["axes"]]
    if op is INDEX:
        return _indexed(node, first)
    if op is RESHAPE:
        before, after = unchanged_axes(node)
        return [*first[:before], *unknown[before + after :], *first[len(first) - after :]]
    if op is TAKE:
        kept = first[len(operands) - 1 :]
        return [
            *(_without_positions(first[:1], 0) if node.ndim == len(first) == len(kept) + 1 else unknown[len(kept) :]),
            *kept,
        ]
    if op is CONCATENATE:
        return _without_positions([_agreed(axes) for axes in zip(*operands, strict=True)], attrs["axis"])
    if op is WINDOWS:
        return [*_without_positions(first, attrs["axis"]), None]
    if "axes" in attrs and "keepdims" in attrs:
        reduced = [None if at in attrs["axes"] else axis for at, axis in enumerate(first)]
        kept = [axis for at, axis in enumerate(reduced) if attrs["keepdims"] or at not in attrs["axes"]]
        return [*unknown[len(kept) :], *kept]
    if attrs.get("axes") and node.ndim == len(first):  # a Fourier transform, whose axes are frequencies
        return [
            None if at in attrs["axes"] or at - node.ndim in attrs["axes"] else axis for at, axis in enumerate(first)
        ]
    if "axis" in attrs and node.shape == node.args[0].shape:
        return _without_positions(first, attrs["axis"] % node.ndim)
    if op.name == "matmul" and node.args[1].ndim <= 2:
        return [*first[:-1], *operands[1][1:]]
    if (expanded := graph.definition(node)) is not None:
        return graph.interpret([expanded], _axes_of, dict(zip(node.args, operands, strict=True)))[0]
    return unknown


def _own_axes(origin: Origin) -> Axes:
    names = dimensions_of(origin.header) or [None] * len(origin.header.shape)
    return [Axis(name, range(n), origin) if name else None for name, n in zip(names, origin.header.shape, strict=True)]


def _selected_from(node: Node) -> Mapping[str, object]:
    """A part of a file's tensor has that tensor's units, and whatever else its attributes say."""
    while node not in ORIGINS and node.op in (INDEX, TRANSPOSE):
        node = node.args[0]
    return ORIGINS[node].header.metadata if node in ORIGINS else {}


class _Names:
    """Within a group, one name stands for one length and one set of positions."""

    def __init__(self, headers: Mapping[str, Header]) -> None:
        self._taken: dict[tuple[str, str | None], tuple[int, range | None]] = {}
        for path, header in headers.items():
            for name, length in zip(dimensions_of(header) or (), header.shape, strict=False):
                self._taken[path.rpartition("/")[0], name] = length, range(length)

    def give(self, path: str, axes: Axes, shape: Sequence[int]) -> list[str]:
        names: list[str] = []
        for number, (axis, length) in enumerate(zip(axes, shape, strict=True)):
            stem, meaning = (
                (f"dim_{number}", (length, range(length))) if axis is None else (axis.name, (length, axis.positions))
            )
            options = (name for suffix in count() if (name := f"{stem}_{suffix}" if suffix else stem) not in names)
            names.append(
                next(n for n in options if self._taken.setdefault((path.rpartition("/")[0], n), meaning) == meaning)
            )
        return names


def _loaded_axes(node: Node) -> Axes:
    """Those of a tensor in memory, whose metadata names them. Its coordinates are not known."""
    names = dimensions_of(Header(Schema(node.shape, node.dtype), None, decode(node.attrs["metadata"])))
    return [Axis(name, range(n), None) if name else None for name, n in zip(names or (), node.dims, strict=False)]


def labelled(
    contents: Contents, nodes: Mapping[str, Node], path: str, is_new: bool
) -> tuple[Contents, dict[str, Node]]:
    """If any tensor has dimensions, all get them. In a new store they get their coordinates too, which follow them."""
    origins = origins_of(nodes.values())
    leaves = (x for x in graph.topological(nodes.values(), origins) if x.op is DATA and "metadata" in x.attrs)
    known = {node: own for node in leaves if (own := _loaded_axes(node))}
    if not known and all(
        dimensions_of(h) is None for h in (*contents.headers.values(), *(o.header for o in origins.values()))
    ):
        return contents, dict(nodes)
    known |= {node: _own_axes(origin) for node, origin in origins.items()}
    axes = dict(zip(nodes, graph.interpret(list(nodes.values()), _axes_of, known), strict=True))
    headers, names = dict(contents.headers), _Names(contents.headers)
    for name, node in nodes.items():
        header = headers[name]
        # With dimensions, metadata that merely has the keys of a packing would be read as one.
        if dimensions_of(header) is None and (header.packing or header.metadata.keys().isdisjoint(PACKING_KEYS)):
            metadata = {
                **(header.metadata or _selected_from(node)),
                DIMENSIONS: names.give(name, axes[name], node.dims),
            }
            headers[name] = header._replace(metadata=metadata)
    if not (nodes and (contents.lone or is_new)):
        return contents._replace(headers=headers), dict(nodes)
    if contents.lone:
        [(name, node)] = nodes.items()
        stem = (headers[name].name or os.path.splitext(os.path.basename(os.path.normpath(path)))[0]).rpartition("/")[2]
        is_own_axis = dimensions_of(headers[name]) == (stem,) and node in origins
        stem = stem if is_path(stem) and (is_own_axis or stem not in (dimensions_of(headers[name]) or ())) else UNNAMED
        contents, headers, nodes, axes = (
            contents._replace(groups={}),
            {stem: headers[name]},
            {stem: node},
            {stem: axes[name]},
        )
    written = dict(nodes)
    for name in nodes:
        add_coordinates(name, axes[name], headers, written)
    return contents._replace(headers=headers), written
