"""The arrays that say where a saved result's values are: those of its sources that still apply, cut as it was."""

from collections.abc import Hashable, Iterable, Iterator

from taut import graph
from taut.formats.cf import DIMENSIONS, clock_of, dimensions_of
from taut.formats.members import Member, read_all
from taut.formats.records import Header
from taut.formats.source import Source
from taut.formats.zarr_drafts import is_path
from taut.graph import Node
from taut.outofcore.axes import Axes, Axis
from taut.outofcore.origins import Origin, member_node
from taut.outofcore.regions import as_slice
from taut.schema import Schema

_INHERITED = ("coordinates", "grid_mapping")  # attributes that name other arrays


class Grids:
    """Numbers the coordinates that go by one name, so that one file's values never get another's dates or places."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._are_several = len({source.location for source in sources}) > 1
        self._numbers: dict[Hashable, int] = {}
        self._found: dict[tuple[Source, str, str], int | None] = {}

    def axes(self, source: Source, name: str, origin: Origin | None = None) -> Axes:
        header = source.contents.headers[name]
        return [
            Axis(dimension, range(length), origin, self._number(source, name, dimension)) if dimension else None
            for dimension, length in zip(dimensions_of(header) or [None] * len(header.shape), header.shape, strict=True)
        ]

    def _number(self, source: Source, name: str, dimension: str) -> int | None:
        if (key := (source, name.rpartition("/")[0], dimension)) not in self._found:
            found = source.coordinate(name, dimension) if self._are_several else None
            self._found[key] = found and self._numbers.setdefault(_meaning(*found), len(self._numbers))
        return self._found[key]


def _meaning(header: Header, member: Member) -> Hashable:
    [values] = read_all([member], [header])
    scaling = header.packing and header.packing[:2]
    return tuple(values.tolist()), scaling, clock_of(header)


def add_coordinates(path: str, axes: Axes, headers: dict[str, Header], nodes: dict[str, Node]) -> None:
    """Adds them to the tensor's group, unless the store has them."""
    names = dimensions_of(headers[path]) or ()
    placed = {axis.name: (name, axis) for name, axis in zip(names, axes, strict=False) if name and axis}
    origins = {(id(x.origin.source), x.origin.name): x.origin for _, x in placed.values() if x.origin}.values()

    def add(name: str, source: Source, found: tuple[Header, Member] | None, spares: int = 0) -> bool:
        """An array applies if it has at most so many dimensions that the result lacks."""
        if found is None or not is_path(name) or "/" in name or (own := dimensions_of(found[0])) is None:
            return False
        kept = [placed[x][1].positions if x in placed else range(n) for x, n in zip(own, found[0].shape, strict=True)]
        if sum(x not in placed for x in own) > spares or not all(map(_fits, kept, found[0].shape)):
            return False
        renamed = [placed[x][0] if x in placed else x for x in own]
        if present := next((x for x in _places(path, name) if x in headers), None):
            return list(dimensions_of(headers[present]) or ()) == renamed
        key = tuple(as_slice(positions) for positions in kept if positions)
        node = graph.index(member_node(found[1], found[0], f"{source.path}:{name}", name), key)
        place, metadata = next(_places(path, name)), {**found[0].metadata, DIMENSIONS: renamed}
        nodes[place] = node
        headers[place] = found[0]._replace(schema=Schema(node.shape, node.dtype), metadata=metadata)
        edges = str(metadata.get("bounds", ""))
        if edges and not any(add(edges, source, _beside(x, edges), 1) for x in origins if x.source is source):
            del metadata["bounds"]
        return True

    for name, axis in placed.values():
        if axis.origin is not None:
            add(name, axis.origin.source, axis.origin.source.coordinate(axis.origin.name, axis.name))
    metadata = dict(headers[path].metadata)
    for key in _INHERITED if origins else ():
        named = [(x, word) for x in origins for word in str(x.header.metadata.get(key, "")).split()]
        found = dict.fromkeys(word for x, word in named if add(word, x.source, _beside(x, word)))
        if named and (key == "coordinates" or len({word for _, word in named}) == 1):
            metadata.pop(key, None)
            metadata |= {key: " ".join(found)} if found else {}
    headers[path] = headers[path]._replace(metadata=metadata)


def _fits(positions: range | None, length: int) -> bool:
    return bool(positions and length > max(positions[0], positions[-1]))


def _places(path: str, name: str) -> Iterator[str]:
    """Where a tensor looks for a name: in its own group, and then in those above."""
    groups = path.split("/")
    return ("/".join([*groups[:depth], name]) for depth in reversed(range(len(groups))))


def _beside(origin: Origin, name: str) -> tuple[Header, Member] | None:
    source = origin.source
    place = next((x for x in _places(origin.name, name) if x in source.contents.headers), None)
    return None if place is None else (source.contents.headers[place], source.members[place])
