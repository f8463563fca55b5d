"""Gives saved results their dimensions, so that a store computed from xarray's opens in xarray."""

import os
from collections.abc import Mapping

from taut.formats.cf import DIMENSIONS, PACKING_KEYS, dimensions_of, is_coordinate
from taut.formats.records import UNNAMED, Contents, Header
from taut.formats.source import Source
from taut.formats.zarr_drafts import is_path
from taut.graph import Node
from taut.graph.movement import INDEX, TRANSPOSE
from taut.outofcore.axes import Axes, Axis, Names, axes_of
from taut.outofcore.coordinates import Grids, add_coordinates
from taut.outofcore.origins import ORIGINS, origins_of


def _selected_from(node: Node) -> Mapping[str, object]:
    """A part of a file's tensor has that tensor's units, and whatever else its attributes say."""
    while node not in ORIGINS and node.op in (INDEX, TRANSPOSE):
        node = node.args[0]
    return ORIGINS[node].header.metadata if node in ORIGINS else {}


def _declared(header: Header, found: Axes) -> Axes:
    """The axes that a tensor's metadata names, with what is known of those that they come from."""
    return [
        None if name is None else axis if axis and axis.name == name else Axis(name, range(length))
        for name, length, axis in zip(dimensions_of(header) or (), header.shape, found, strict=False)
    ]


def _named(headers: Mapping[str, Header], nodes: Mapping[str, Node], axes: Mapping[str, Axes]) -> dict[str, Header]:
    """The first to have a name are the tensors that stay as they are, then coordinates, then others that have it."""
    named, names = dict(headers), Names()
    ranks = {x: (x in nodes, not is_coordinate(x, h), dimensions_of(h) is None) for x, h in headers.items()}
    for name in sorted(headers, key=ranks.__getitem__):
        header, own = headers[name], _declared(headers[name], axes.get(name, [None] * len(headers[name].shape)))
        if name not in nodes or is_coordinate(name, header) or None in own:
            for axis in filter(None, own):
                names.take(name, axis.name, axis, len(axis.positions or ()))
        elif dimensions_of(header) is not None:
            given = names.give(name, own, nodes[name].dims, may_repeat=True)
            named[name] = header._replace(metadata={**header.metadata, DIMENSIONS: given})
        # With dimensions, metadata that merely has the keys of a packing would be read as one.
        elif header.packing or header.metadata.keys().isdisjoint(PACKING_KEYS):
            metadata = header.metadata or _selected_from(nodes[name])
            given = names.give(name, axes[name], nodes[name].dims)
            named[name] = header._replace(metadata={**metadata, DIMENSIONS: given})
    return named


def labelled(
    contents: Contents, nodes: Mapping[str, Node], path: str, base: Source | None
) -> tuple[Contents, dict[str, Node]]:
    """If any tensor has dimensions, all get them. In a new store they get their coordinates too, which follow them."""
    origins = {node: x for node, x in origins_of(nodes.values()).items() if dimensions_of(x.header) is not None}
    grids = Grids([*(origin.source for origin in origins.values()), *([base] if base else [])])
    known = {node: grids.axes(origin.source, origin.name, origin) for node, origin in origins.items()}
    if (found := axes_of(list(nodes.values()), known)) is None:
        if all(dimensions_of(header) is None for header in contents.headers.values()):
            return contents, dict(nodes)
        found = [[None] * node.ndim for node in nodes.values()]
    axes = dict(zip(nodes, found, strict=True))
    kept = {name: grids.axes(base, name) for name in contents.headers if name not in nodes} if base else {}
    headers = _named(contents.headers, nodes, axes | kept)
    if not (nodes and (contents.lone or base is None)):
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
