"""Gathers the nodes that can be stored by one pass, and lowers each group to loop nests."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from taut.graph import Node
from taut.graph.movement import LAY_OUT, RESHAPE
from taut.planner.boundaries import SIZE_LIMIT, Boundaries, reduced_length
from taut.planner.indices import dense_strides, squeezed
from taut.planner.layouts import innermost_axis, memory_order
from taut.planner.loops import worth_unrolling
from taut.planner.lowering import Lowering, NeedsBuffer, Refine, Seams
from taut.planner.memory import Address, Memory
from taut.planner.nest import SHUFFLE_LIMIT, Nest
from taut.planner.regions import Region
from taut.planner.simplify import KERNEL_REDUCTIONS, KERNEL_SCANS, LEAVES

_MEMBER_LIMIT = 12
_PIECE_LIMIT = 12  # each piece may be a kernel to compile


@dataclass
class Group:
    members: tuple[Node, ...]
    nests: list[Nest] = field(default_factory=list)
    computed: set[Node] = field(default_factory=set)
    is_library_call: bool = False


class Grouper:
    def __init__(self, boundaries: Boundaries, memory: Memory) -> None:
        self._boundaries = boundaries
        self._memory = memory
        self._apart: set[Node] = set()
        self._lowered: dict[tuple[Node, ...], Group] = {}

    def groups(self) -> list[Group]:
        """Every stored node and every root, in groups, each after those that it reads."""
        stored = self._boundaries.stored
        while True:
            known = len(stored), len(self._apart)
            groups = [self._lower_once(members) for members in self._gather()]
            # Lowering finds more nodes that need buffers. Lowering those at once finds the rest in the same round.
            done = known[0]
            while done < len(stored):
                found, done = list(stored)[done:], len(stored)
                for node in found:
                    self._lower_once((node,))
            if known == (len(stored), len(self._apart)):
                return groups

    def _gather(self) -> list[tuple[Node, ...]]:
        boundaries, stored = self._boundaries, self._boundaries.stored
        levels: dict[Node, int] = {}
        rows: dict[Node, Hashable] = {}  # what a node's own reductions run over
        gathered: dict[Hashable, list[list[Node]]] = {}
        ranks: dict[Hashable, int] = {}
        for node in boundaries.order:
            levels[node] = max((levels[arg] + (arg in stored) for arg in node.args), default=0)
            if node.op in KERNEL_REDUCTIONS and node not in boundaries.unrolled:
                rows[node] = reduced_length(node), node in boundaries.split, squeezed(node.args[0].dims)
            else:
                rows[node] = next((rows[arg] for arg in node.args if arg not in stored and rows[arg]), None)
            if node.op in LEAVES or not (node in stored or node in boundaries.roots):
                continue
            level = levels[node] if node in stored else len(boundaries.order)
            alone = node in boundaries.library or node in self._apart or node.op in KERNEL_SCANS or node.op is RESHAPE
            key = node if alone else (level, rows[node], self._layout(node))
            ranks[key] = level
            batches = gathered.setdefault(key, [[]])
            size = sum(boundaries.sizes[member] for member in (node, *batches[-1]))
            if batches[-1] and (len(batches[-1]) >= _MEMBER_LIMIT or size > 1.5 * SIZE_LIMIT):
                batches.append([])
            batches[-1].append(node)
        return [tuple(batch) for key in sorted(gathered, key=ranks.__getitem__) for batch in gathered[key]]

    def _layout(self, node: Node) -> Hashable:
        strides = [
            stride for stride, length in zip(self._memory.own(node).strides, node.dims, strict=True) if length != 1
        ]
        shape = squeezed(node.dims)
        return shape, tuple(memory_order(len(shape), [(shape, tuple(strides))]))

    def _lower_once(self, members: tuple[Node, ...]) -> Group:
        group = self._lowered.get(members)
        if group is None or any(node in self._boundaries.stored and node not in members for node in group.computed):
            group = self._lowered[members] = self._lower(members)
        return group

    def lower_into(self, members: tuple[Node, ...], targets: Mapping[Node, Address]) -> list[Nest] | None:
        """A group's nests with some members stored elsewhere, if that needs no other change."""
        try:
            return None if members[0] in self._boundaries.library else self._lower_regions(members, targets).nests
        except NeedsBuffer:
            return None

    def _lower(self, members: tuple[Node, ...]) -> Group:
        boundaries = self._boundaries
        while members[0] not in boundaries.library:
            try:
                return self._lower_regions(members, {})
            except NeedsBuffer as need:
                choices = (
                    boundaries.conclusion(need.node) if need.node.op in KERNEL_REDUCTIONS else need.node,
                    need.node,
                )
                fresh = [node for node in choices if node not in members and node not in boundaries.stored]
                if fresh:
                    boundaries.store(fresh[0], need.reason)
                    continue
                assert len(members) > 1, f"{need.node} cannot be lowered: {need.reason}"
                self._apart.update(members)
                break
        return Group(members, is_library_call=members[0] in boundaries.library)

    def _lower_regions(self, members: tuple[Node, ...], targets: Mapping[Node, Address]) -> Group:
        jobs = [(node, targets.get(node) or self._memory.own(node), True) for node in members]
        if members[0].op is RESHAPE:  # its buffer is row-major, so it can be filled in its operand's shape
            (operand,) = members[0].args
            jobs = [(operand, jobs[0][1]._replace(strides=dense_strides(operand.dims)), False)]
        group, pieces = Group(members), 1
        pending = [Region.covering(squeezed(jobs[0][0].dims))]
        while pending:
            region = pending.pop()
            lowering = Lowering(self._boundaries, self._memory, region)
            try:
                for node, target, compute in jobs:
                    lowering.store(node, target, compute=compute)
            except Refine as refinement:
                pending.append(refinement.region)
                continue
            except Seams as seams:
                parts = self._divide(region, seams, *jobs[0][:2])
                pieces += 0 if len(members) == 1 and _is_copy_of(members[0], seams.node) else len(parts) - 1
                if pieces > _PIECE_LIMIT:
                    raise NeedsBuffer(seams.node, "its parts would make too many kernels") from None
                pending += reversed(parts)
                continue
            nest = lowering.nest()
            if len(region.unrolled) < 2 and (tiny := worth_unrolling(nest)):
                axes = region.outer_loops + region.inner_loops
                pending.append(region.unroll([axes[position] for position in tiny]))
                continue
            group.nests.append(nest)
            group.computed |= lowering.computed
        return group

    def _divide(self, region: Region, seams: Seams, node: Node, target: Address) -> Sequence[Region]:
        if seams.axis in (region.inner or ()):
            raise NeedsBuffer(seams.node, "a reduction runs across its parts")
        nearest = innermost_axis(node.dims, target.strides)
        assert nearest is not None
        position = len(squeezed(node.dims[:nearest]))
        interleaves = any(axis == seams.axis for axis, _ in region.index[position].scales)
        if interleaves and region.lengths[seams.axis] <= SHUFFLE_LIMIT and len(region.outer_loops) > 1:
            return [region.unroll([seams.axis])]
        return region.cut(seams.axis, seams.positions)


def _is_copy_of(node: Node, other: Node) -> bool:
    return node is other or (node.op is LAY_OUT and node.args[0] is other)
