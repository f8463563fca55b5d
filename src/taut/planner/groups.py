"""Gathers the nodes that can be stored by one pass, and lowers each group to loop nests."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from taut.graph import Node
from taut.graph.movement import LAY_OUT, RESHAPE
from taut.graph.sizes import dense_strides
from taut.planner.boundaries import SIZE_LIMIT, Boundaries, is_short_stack
from taut.planner.domains import Domain
from taut.planner.indices import squeezed
from taut.planner.layouts import Strides, innermost_axis, memory_order
from taut.planner.loops import worth_unrolling
from taut.planner.lowering import Lowering, NeedsBuffer, Refine, Seams
from taut.planner.machine import Machine
from taut.planner.memory import Address, Storage
from taut.planner.nest import SHUFFLE_LIMIT, Nest
from taut.planner.scattering import scattering
from taut.planner.simplify import KERNEL_REDUCTIONS, KERNEL_SCANS, LEAVES, PUT
from taut.planner.tiling import as_product
from taut.planner.widening import short_rows

_MEMBER_LIMIT = 12
_PIECE_LIMIT = 12  # each piece may be a kernel to compile


_Level: TypeAlias = tuple[int, int]


@dataclass(eq=False)
class Group:
    """Nodes that one pass stores, with the nests that do it."""

    members: tuple[Node, ...]
    nests: list[Nest] = field(default_factory=list)
    computed: set[Node] = field(default_factory=set)
    is_library_call: bool = False
    is_sweep: bool = False  # its nests were made from others, so it cannot be lowered again into other buffers


class _Kind(NamedTuple):
    """Nodes of one kind can share a pass."""

    level: _Level
    alone: Node | None
    layout: Hashable  # of the elements that the pass visits
    row: Hashable = None  # what its reductions keep
    split: bool = False

    def can_host(self, other: "_Kind") -> bool:
        fits = (self.row, self.split) == (other.row, other.split) if other.row else self.split
        return fits and self.layout == other.layout and not self.alone


class Grouper:
    def __init__(self, boundaries: Boundaries, memory: Storage, written: Container[Node], machine: Machine) -> None:
        self._machine = machine
        self._written = written  # the roots that replace an input, and so come last
        self._boundaries = boundaries
        self._memory = memory
        self._apart: set[Node] = set()
        self._reductions: dict[Node, Node | None] = {}  # one that each node computes in its own kernel
        self._lowered: dict[tuple[Node, ...], Group] = {}

    def groups(self) -> list[Group]:
        """Every stored node and every root, in groups, each after those that it reads."""
        stored = self._boundaries.stored
        while True:
            known = self._progress()
            groups = [self._lower_once(members) for members in self._gather()]
            # Lowering finds more nodes that need buffers. Lowering those at once finds the rest in the same round.
            done = known[0]
            while done < len(stored):
                found, done = list(stored)[done:], len(stored)
                for node in found:
                    self._lower_once((node,))
            if known == self._progress():
                return groups

    def _progress(self) -> tuple[int, ...]:
        return len(self._boundaries.stored), len(self._boundaries.crossing), len(self._apart)

    def _gather(self) -> list[tuple[Node, ...]]:
        boundaries, stored = self._boundaries, self._boundaries.stored
        # A level is a section, and how many of its stored nodes must be ready, one after another, before this one.
        levels: dict[Node, _Level] = {}
        last = len(boundaries.order), 0
        gathered: dict[_Kind, list[Node]] = defaultdict(list)
        for node in boundaries.order:
            section, depth, reduction = boundaries.sections[node], 0, None
            for arg in node.args:
                loaded = boundaries.is_loaded(arg, section)
                depth = max(depth, levels[arg][1] + loaded) if levels[arg][0] == section else depth
                reduction = reduction or (None if loaded else self._reductions[arg])
            levels[node] = section, depth
            self._reductions[node] = (
                node if node.op in KERNEL_REDUCTIONS and node not in boundaries.unrolled else reduction
            )
            if node.op not in LEAVES and (node in stored or node in boundaries.roots):
                needed = node in stored and boundaries.users[node]
                gathered[self._kind(node, levels[node] if needed else last)].append(node)
        for kind, nodes in list(gathered.items()):
            if kind.level == last and not kind.alone:
                # A result can join an earlier pass over the same elements, if its operands are ready by then.
                ready = max(last if node in self._written else levels[node] for node in nodes)
                hosts = (other for other in gathered if other != kind and other.level >= ready and other.can_host(kind))
                if host := next(hosts, None):
                    gathered[host] += gathered.pop(kind)
        ordered = sorted(gathered, key=lambda kind: kind.level)
        return [batch for kind in ordered for batch in self._batches(gathered[kind])]

    def _kind(self, node: Node, level: _Level) -> _Kind:
        boundaries, reduction = self._boundaries, self._reductions[node]
        alone = (
            node in boundaries.library or node in self._apart or node.op in KERNEL_SCANS or node.op in (RESHAPE, PUT)
        )
        if reduction is None:
            return _Kind(level, node if alone else None, _layout(node, self._memory.own(node).strides))
        (operand,), split = reduction.args, reduction in boundaries.split
        layout = _layout(operand, boundaries.strides[operand])
        row = _kept_positions(reduction), squeezed(node.dims)
        return _Kind(level, node if alone else None, layout, row, split)

    def _batches(self, nodes: Sequence[Node]) -> Iterator[tuple[Node, ...]]:
        batch: list[Node] = []
        for node in nodes:
            size = sum(self._boundaries.sizes[member] for member in (node, *batch))
            if batch and (len(batch) >= _MEMBER_LIMIT or size > 1.5 * SIZE_LIMIT):
                yield tuple(batch)
                batch = []
            batch.append(node)
        yield tuple(batch)

    def _section(self, members: tuple[Node, ...]) -> int:
        return max(self._boundaries.sections[node] for node in members)

    def _lower_once(self, members: tuple[Node, ...]) -> Group:
        group = self._lowered.get(members)
        section = self._section(members)
        if group is None or any(
            self._boundaries.is_loaded(node, section) for node in group.computed.difference(members)
        ):
            group = self._lowered[members] = self._lower(members)
        return group

    def lower_into(self, members: tuple[Node, ...], targets: Mapping[Node, Address]) -> list[Nest] | None:
        """A group's nests with some members stored elsewhere, if that needs no other change."""
        try:
            return None if members[0] in self._boundaries.library else self._lower_domains(members, targets).nests
        except NeedsBuffer:
            return None

    def _lower(self, members: tuple[Node, ...]) -> Group:
        boundaries = self._boundaries
        while members[0] not in boundaries.library:
            try:
                return self._lower_domains(members, {})
            except NeedsBuffer as need:
                choices = (
                    boundaries.epilogue(need.node) if need.node.op in KERNEL_REDUCTIONS else need.node,
                    need.node,
                )
                fresh = [
                    node
                    for node in choices
                    if node not in members and not boundaries.is_loaded(node, self._section(members))
                ]
                if fresh:
                    boundaries.store(fresh[0], need.reason)
                    continue
                assert len(members) > 1, f"{need.node} cannot be lowered: {need.reason}"
                self._apart.update(members)
                break
        return Group(members, is_library_call=members[0] in boundaries.library)

    def _lower_domains(self, members: tuple[Node, ...], targets: Mapping[Node, Address]) -> Group:
        jobs = [(node, targets.get(node) or self._memory.own(node), True) for node in members]
        if members[0].op is RESHAPE:  # its buffer is row-major, so it can be filled in its operand's shape
            (operand,) = members[0].args
            jobs = [(operand, jobs[0][1]._replace(strides=dense_strides(operand.dims)), False)]
        elif members[0].op is PUT:  # its buffer starts as a copy of its first operand
            if jobs[0][1].strides != self._memory.own(members[0]).strides:
                raise NeedsBuffer(members[0], "its positions are row-major")
            jobs = [(members[0].args[0], jobs[0][1], False)]
        group, pieces = Group(members), 1
        shape = max((squeezed(node.dims) for node, _, _ in jobs), key=len)
        reduction = self._reductions.get(members[0])
        kept = _kept_positions(reduction) if reduction else ()
        pending = [Domain.covering(shape)]
        while pending:
            domain = pending.pop()
            lowering = Lowering(self._boundaries, self._memory, domain, self._section(members))
            try:
                for node, target, compute in jobs:
                    index = domain.index if squeezed(node.dims) == shape else tuple(domain.index[k] for k in kept)
                    lowering.store(node, index, target, compute=compute)
            except Refine as refinement:
                pending.append(refinement.domain)
                continue
            except Seams as seams:
                parts = self._divide(domain, seams, *jobs[-1][:2])
                pieces += 0 if len(members) == 1 and _is_copy_of(members[0], seams.node) else len(parts) - 1
                if pieces > _PIECE_LIMIT:
                    raise NeedsBuffer(seams.node, "its parts would make too many kernels") from None
                pending += reversed(parts)
                continue
            nest = lowering.nest()
            tiny = worth_unrolling(nest) if len(domain.unrolled) < 2 else []
            if tiny and not short_rows(nest) and not (self._machine.tiles and as_product(nest)):
                axes = domain.outer_loops + domain.inner_loops
                pending.append(domain.unroll([axes[position] for position in tiny]))
                continue
            group.nests.append(nest)
            group.computed |= lowering.computed
        if members[0].op is PUT:
            group.nests.append(scattering(members[0], jobs[0][1].buffer, self._memory))
        return group

    def _divide(self, domain: Domain, seams: Seams, node: Node, target: Address) -> Sequence[Domain]:
        if seams.axis in (domain.inner or ()):
            raise NeedsBuffer(seams.node, "a reduction runs across its parts")
        nearest = innermost_axis(node.dims, target.strides)
        assert nearest is not None
        position = len(squeezed(node.dims[:nearest]))
        interleaves = any(axis == seams.axis for axis, _ in domain.index[position].scales)
        together = interleaves or is_short_stack(seams.node)
        if (
            together
            and domain.lengths[seams.axis] <= SHUFFLE_LIMIT
            and (len(domain.outer_loops) > 1 or is_short_stack(seams.node))
        ):
            return [domain.unroll([seams.axis])]
        return domain.cut(seams.axis, seams.positions)


def _layout(node: Node, strides: Strides) -> Hashable:
    shape = squeezed(node.dims)
    moving = tuple(stride for stride, length in zip(strides, node.dims, strict=True) if length != 1)
    return shape, tuple(memory_order(len(shape), [(shape, moving)]))


def _kept_positions(reduction: Node) -> tuple[int, ...]:
    """Give the axes that a reduction keeps, counting only those of its operand that are longer than 1."""
    axes = [axis for axis, length in enumerate(reduction.args[0].dims) if length != 1]
    return tuple(position for position, axis in enumerate(axes) if axis not in reduction.attrs["axes"])


def _is_copy_of(node: Node, other: Node) -> bool:
    return node is other or (node.op is LAY_OUT and node.args[0] is other)
