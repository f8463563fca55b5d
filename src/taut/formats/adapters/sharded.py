"""A checkpoint in several files, with an index whose "weight_map" gives the file of each tensor."""

from collections.abc import Callable

from taut.errors import FormatError
from taut.formats.adapters import beside
from taut.formats.json.text import member, parse, plain, show
from taut.formats.members import Member
from taut.formats.positioned import PositionedFile
from taut.formats.records import Header, located
from taut.formats.source import Listing, Source, natural_key


def open_file(path: str, open_shard: Callable[[str], Source]) -> Source:
    index = PositionedFile(path)
    document = parse(index.reader()(index.size), cut=False)
    if type(document) is not dict:
        raise FormatError(f"an index must be an object, not {show(document)}")
    places = member(document, "weight_map", dict)
    shards: dict[str, Source] = {}
    for name in places:
        if (file := member(places, name, str)) not in shards:
            shard_path = beside(path, file)
            with located("shard", file):
                shards[file] = open_shard(shard_path)
    # The libraries that load these take every tensor of a shard, also those that the index leaves out.
    for file, shard in shards.items():
        for name in (*shard.contents.headers, *shard.contents.unreadable):
            places.setdefault(name, file)
    listing = Listing()
    for name in sorted(places, key=natural_key):
        shard = shards[places[name]]
        if name not in shard.members and name not in shard.contents.unreadable:
            raise FormatError(f"the index puts {name!r:.200} in {places[name]!r}, which does not have it")
        listing.add(name, _described, shard)
    metadata = {key: value for shard in shards.values() for key, value in shard.contents.metadata.items()}
    handles = [index, *(handle for shard in shards.values() for handle in shard.handles)]
    return Source(listing.contents(plain(metadata)), listing.members, handles)


def _described(name: str, shard: Source) -> tuple[Header, Member]:
    if name in shard.contents.unreadable:
        raise FormatError(shard.contents.unreadable[name])
    return shard.contents.headers[name]._replace(name=name), shard.members[name]
