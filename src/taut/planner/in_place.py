"""Stores new values over the buffers that they replace: a written input's, or a temporary's that is finished with."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import gcd

import numpy as np

from taut.graph import Node
from taut.planner.boundaries import Boundaries
from taut.planner.groups import Group, Grouper
from taut.planner.indices import squeezed, volume
from taut.planner.kernel import Term
from taut.planner.memory import Storage
from taut.planner.nest import Nest, Place
from taut.planner.overwriting import is_copy, overwrite
from taut.planner.simplify import LEAVES


def buffers_read(group: Group, memory: Storage) -> set[Hashable]:
    if group.is_library_call:
        return {address.buffer for arg in group.members[0].args if (address := memory.find(arg))}
    loaded = {term.detail.buffer for nest in group.nests for term in nest.terms if term.op == "load"}
    return loaded.difference(group.members)  # a scatter reads its own result


def write_back(groups: list[Group], targets: Mapping[Node, Node], grouper: Grouper, memory: Storage) -> list[Group]:
    """Have each new value of an input stored straight into it where that is safe, and copied there last otherwise."""
    if not targets:
        return groups
    read = {buffer for group in groups for buffer in buffers_read(group, memory)}

    def lateness(group: Group) -> int:
        """The largest writes come last, where no other pass still needs the old values."""
        sizes = [volume(node) for node in group.members if node in targets and read.isdisjoint(group.members)]
        return 0 if group.is_library_call else sum(sizes)

    groups.sort(key=lateness)
    copies = []
    for position, group in enumerate(groups):
        written = [node for node in group.members if node in targets]
        later = groups[position + 1 :] if written else []
        safe = written and not group.is_sweep and read.isdisjoint(group.members)
        safe = safe and not any(nest.can_fail for other in (group, *later) for nest in other.nests)
        if safe and not any(targets[node] in buffers_read(other, memory) for other in later for node in written):
            nests = grouper.lower_into(group.members, {node: memory.own(targets[node]) for node in written})
            for node in written:
                nests = None if nests is None else overwrite(nests, targets[node])
            if nests is not None:
                groups[position] = replace(group, nests=nests)
                continue
        copies += [Group((node,), [_copying(node, targets[node], memory)]) for node in written]
    return groups + copies


def _copying(source: Node, target: Node, memory: Storage) -> Nest:
    """Each element moves as one or more unsigned integers, so that any dtype keeps its bytes."""
    word = np.dtype(f"u{gcd(source.dtype.itemsize, 8)}")
    count = source.dtype.itemsize // word.itemsize
    lengths = (*source.dims, count)
    axes = [axis for axis, length in enumerate(lengths) if length != 1]
    start, end = (
        Place(node, 0, tuple((*memory.own(node).field(0, count).strides, 1)[axis] for axis in axes))
        for node in (source, target)
    )
    return Nest(squeezed(lengths), len(axes), (Term("load", word, (), start),), ((0, end),))


def reuse_buffers(groups: list[Group], boundaries: Boundaries, memory: Storage) -> dict[Hashable, Hashable]:
    """Update a temporary in place where its last reader would mostly copy it. Returns the buffers that others took."""
    last_reader = {buffer: group for group in groups for buffer in buffers_read(group, memory)}
    aliases: dict[Hashable, Hashable] = {}
    for group in groups:
        if len(group.members) > 1 or any(nest.can_fail for nest in group.nests):
            continue
        (node,) = group.members
        for source in _copied_buffers(group):
            if not isinstance(source, Node) or source.op in LEAVES or source in boundaries.library:
                continue
            alike = (source.shape, source.dtype) == (node.shape, node.dtype)
            alike = alike and memory.own(source).strides == memory.own(node).strides
            if alike and last_reader[source] is group and source not in boundaries.roots:
                renamed = [nest.renaming(source, node) for nest in group.nests]
                if (nests := overwrite(renamed, node)) is not None:
                    group.nests, aliases[source] = nests, node
                    break
    for source in reversed(aliases):
        aliases[source] = aliases.get(aliases[source], aliases[source])
    return aliases


def _copied_buffers(group: Group) -> list[Hashable]:
    stores = [(nest.terms[term], place) for nest in group.nests for term, place in nest.stores]
    copies = [
        term
        for term, place in stores
        if place.buffer is group.members[0] and term.op == "load" and is_copy(term, term.detail.buffer, place)
    ]
    return list(dict.fromkeys(term.detail.buffer for term in copies))
