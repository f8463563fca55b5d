"""Writing onto a file that is also read. What was picked is replaced and the rest is kept, or the write is refused."""

import os
from collections.abc import Iterable, Mapping

from taut.errors import FormatError
from taut.formats.cf import DIMENSIONS
from taut.formats.files import extension_of
from taut.formats.handles import Path
from taut.formats.json.text import parse
from taut.formats.records import Contents, Header
from taut.formats.source import Source
from taut.graph import Node
from taut.outofcore.origins import origins_of, tensor_node

_KEYS = {"shape", "dtype", "values", "name", "metadata", "quantization"}  # of a tensor in taut's own JSON
_RANGES = ("valid_range", "valid_min", "valid_max", "actual_range")  # by which readers would mask a result's values


def _is_within(path: Path, folder: Path) -> bool:
    """Whether a path leads to a file or a folder, or into it. Names cannot tell, where case is ignored."""
    place = os.path.realpath(path)
    while not (os.path.exists(place) and os.path.samefile(place, folder)):
        if place == (place := os.path.dirname(place)):
            return False
    return True


def base_among(target: Path, sources: Iterable[Source]) -> Source | None:
    """The source that the target is. A target that holds a source, or is a part of one, is refused."""
    if not os.path.exists(target):
        return None
    sources = list(dict.fromkeys(sources))
    for source in sources:
        if os.path.exists(source.location) and os.path.samefile(source.location, target):
            return source
    for source in sources:
        files = [source.location, *(handle.absolute_path for handle in source.handles)]
        is_inside = os.path.isdir(source.location) and _is_within(target, source.location)
        if is_inside or any(_is_within(file, target) for file in files):
            raise FormatError(
                f"it overlaps the input {source.path}, and replacing it would lose the rest: write elsewhere"
            )
    return None


def sole_name(base: Source, names: Iterable[str]) -> str:
    """The tensor that a result replaces, which is the one of its file that it was computed from."""
    if len(picked := set(names) or set(base.contents.headers)) != 1:
        remedy = "name the one to write, as FILE:TENSOR in a command or in the dict that open gave"
        raise FormatError(f"the result is computed from {len(picked)} of its tensors: {remedy}")
    return picked.pop()


def edited(
    base: Source, headers: Mapping[str, Header], nodes: Mapping[str, Node], keeps_others: bool = True
) -> Contents:
    """The file's contents with these tensors put in. One that has no metadata takes that of what it replaces."""
    old, read = base.contents, {(o.source.location, o.name): o.header for o in origins_of(nodes.values()).values()}
    new = dict(old.headers) if keeps_others else {}
    for name, header in headers.items():
        if name in nodes and name in old.headers:
            as_read = read.get((base.location, name))
            is_bare = not (header.metadata or header.quantization)
            if is_bare or (as_read is not None and header.metadata is as_read.metadata):
                header = _in_place_of(as_read or old.headers[name].unpacked()._replace(quantization=None), header)
        new[name] = header._replace(name=old.headers[name].name if name in old.headers else name)
    unreadable = {name: reason for name, reason in old.unreadable.items() if name not in new}
    return old._replace(headers=new, lone=old.lone and new.keys() == old.headers.keys(), unreadable=unreadable)


def _in_place_of(old: Header, new: Header) -> Header:
    if (old.quantization or old.packing) and (old.schema != new.schema):
        raise FormatError(f"the codes of {old.label} are {old.schema}, and its scale would not hold for {new.schema}")
    stale = (DIMENSIONS, *(() if new.metadata else _RANGES))
    return old._replace(schema=new.schema, metadata={k: v for k, v in old.metadata.items() if k not in stale})


def kept_nodes(base: Source, contents: Contents, written: Iterable[str]) -> dict[str, Node]:
    """The other tensors of a file that has to be written again as a whole."""
    contents.require_readable(remedy="; it would be lost, so write elsewhere")
    if extension_of(base.path) == ".json":
        with open(base.location, "rb") as file:
            _require_own_json(parse(file.read()))
    return {name: tensor_node(base, name, "save", raw=True) for name in contents.headers.keys() - set(written)}


def _require_own_json(document: object) -> None:
    if not isinstance(document, dict):
        return
    tensors = document.get("tensors")
    others = [key for key in document if key not in ({"tensors", "metadata"} if isinstance(tensors, dict) else _KEYS)]
    for tensor in tensors.values() if isinstance(tensors, dict) else ():
        others += [key for key in tensor if key not in _KEYS] if isinstance(tensor, dict) else []
    if others:
        raise FormatError(f"its key {others[0]!r:.80} is not of taut's own JSON, and would be lost: write elsewhere")
