"""The planner's passes, in order."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from taut import graph
from taut.graph import Node
from taut.graph.leaves import CONSTANT
from taut.graph.movement import LAY_OUT, VIEWS
from taut.planner.boundaries import Boundaries
from taut.planner.encoding import encode
from taut.planner.groups import Group, Grouper
from taut.planner.hoisting import hoist
from taut.planner.indices import squeezed
from taut.planner.kernel import Term
from taut.planner.layouts import Strides, memory_order
from taut.planner.machine import Machine
from taut.planner.memory import Memory
from taut.planner.nest import Nest, Place, Scratch
from taut.planner.overwriting import is_copy, overwrite
from taut.planner.plan import Buffer, Launch, LibraryCall, Plan, View
from taut.planner.seams import reduce_in_parts
from taut.planner.simplify import LEAVES, simplify
from taut.planner.splitting import split
from taut.planner.widening import short_rows, widen


def make_plan(
    outputs: Sequence[Node],
    inputs: Sequence[Node],
    strides: Sequence[Strides],
    writes: Mapping[Node, Node],
    machine: Machine,
) -> Plan:
    """`inputs` are all the input and data nodes, with these `strides`. `writes` maps inputs to their new values."""
    given = dict(zip(inputs, map(tuple, strides), strict=True))
    simplified = reduce_in_parts(simplify([*outputs, *writes.values()]))
    results: dict[Node, None] = {}
    for node in simplified[: len(outputs)]:
        results[_copy(node, given.get(node)) if node in results or node.op in LEAVES else node] = None
    new_values = zip(writes, simplified[len(outputs) :], strict=True)
    targets = {
        _copy(value, given[target]): target
        for target, value in new_values
        if value is not target and 0 not in value.shape
    }
    roots = [*results, *targets]
    boundaries = Boundaries(graph.topological(roots), roots, given, machine)
    memory = Memory(boundaries, given)
    for call in boundaries.library:
        for arg in call.args:
            if arg.op in VIEWS and memory.find(arg) is None:
                boundaries.store(arg, f"{call.op.name} needs it in memory")
    grouper = Grouper(boundaries, memory, targets)
    groups = _write_back(grouper.groups(), targets, grouper, memory)
    homes = _reuse_buffers(groups, boundaries, memory)
    return _assemble(groups, list(results), given, homes, boundaries, memory, machine)


def _copy(node: Node, strides: Strides | None) -> Node:
    order = memory_order(node.ndim, [] if strides is None else [(node.dims, strides)])
    return Node(LAY_OUT, (node,), {"order": tuple(order)}, node.shape, node.dtype, node.origin)


def _reads(group: Group, memory: Memory) -> set[Hashable]:
    if group.is_library_call:
        return {address.buffer for arg in group.members[0].args if (address := memory.find(arg))}
    return {term.detail.buffer for nest in group.nests for term in nest.terms if term.op == "load"}


def _write_back(groups: list[Group], targets: Mapping[Node, Node], grouper: Grouper, memory: Memory) -> list[Group]:
    """Have each new value of an input stored straight into it where that is safe, and copied there last otherwise."""
    if not targets:
        return groups
    read = {buffer for group in groups for buffer in _reads(group, memory)}
    groups.sort(key=lambda group: read.isdisjoint(group.members) and not targets.keys().isdisjoint(group.members))
    copies = []
    for position, group in enumerate(groups):
        written = [node for node in group.members if node in targets]
        later = groups[position + 1 :] if written else []
        safe = written and read.isdisjoint(group.members)
        safe = safe and not any(nest.can_fail for other in (group, *later) for nest in other.nests)
        if safe and not any(targets[node] in _reads(other, memory) for other in later for node in written):
            nests = grouper.lower_into(group.members, {node: memory.own(targets[node]) for node in written})
            for node in written:
                nests = None if nests is None else overwrite(nests, targets[node])
            if nests is not None:
                groups[position] = replace(group, nests=nests)
                continue
        copies += [Group((node,), [_copying(node, targets[node], memory)]) for node in written]
    return groups + copies


def _copying(source: Node, target: Node, memory: Memory) -> Nest:
    axes = [axis for axis, length in enumerate(source.dims) if length != 1]
    start, end = (Place(node, 0, tuple(memory.own(node).strides[axis] for axis in axes)) for node in (source, target))
    return Nest(squeezed(source.dims), len(axes), (Term("load", source.dtype, (), start),), ((0, end),))


def _reuse_buffers(groups: list[Group], boundaries: Boundaries, memory: Memory) -> dict[Hashable, Hashable]:
    """Update a temporary in place where its last reader would mostly copy it. Returns the buffers that others took."""
    last_reader = {buffer: group for group in groups for buffer in _reads(group, memory)}
    homes: dict[Hashable, Hashable] = {}
    for group in groups:
        if len(group.members) > 1 or any(nest.can_fail for nest in group.nests):
            continue
        (node,) = group.members
        for source in _copied_buffers(group):
            if not isinstance(source, Node) or source.op in LEAVES or source in boundaries.library:
                continue
            alike = source.shape == node.shape and memory.own(source).strides == memory.own(node).strides
            if alike and last_reader[source] is group and source not in boundaries.roots:
                renamed = [nest.renaming(source, node) for nest in group.nests]
                if (nests := overwrite(renamed, node)) is not None:
                    group.nests, homes[source] = nests, node
                    break
    for source in reversed(homes):
        homes[source] = homes.get(homes[source], homes[source])
    return homes


def _copied_buffers(group: Group) -> list[Hashable]:
    stores = [(nest.terms[term], place) for nest in group.nests for term, place in nest.stores]
    copies = [
        term
        for term, place in stores
        if place.buffer is group.members[0] and term.op == "load" and is_copy(term, term.detail.buffer, place)
    ]
    return list(dict.fromkeys(term.detail.buffer for term in copies))


def _prepare(nest: Nest, reason: str, splits: bool, machine: Machine) -> list[tuple[Nest, str]]:
    """The arranged nests that do the work of a lowered one, each with the reason for what it stores."""
    repeated = "every row would compute it again"
    if machine.prepares(nest) and (rows := short_rows(nest)) is not None:
        return [(part, reason if part.typical_length else repeated) for part in widen(rows)]
    *ahead, main = hoist(machine.arrange(nest)) if machine.prepares(nest) else [machine.arrange(nest)]
    *blocks, last = split(main, machine) if splits else [main]
    partial = [(part, "it is a block's share of a long reduction") for part in blocks]
    return [*((part, repeated) for part in ahead), *partial, *((part, reason) for part in machine.pieces(last))]


def _assemble(
    groups: Sequence[Group],
    results: Sequence[Node],
    inputs: Mapping[Node, Strides],
    homes: Mapping[Hashable, Hashable],
    boundaries: Boundaries,
    memory: Memory,
    machine: Machine,
) -> Plan:
    buffers = [Buffer("input", node.dims, strides, node.dtype) for node, strides in inputs.items()]
    numbers: dict[Hashable, int] = {node: number for number, node in enumerate(inputs)}
    returned = set(results)

    def number(owner: Hashable) -> int:
        owner = homes.get(owner, owner)
        if owner not in numbers:
            numbers[owner] = len(buffers)
            if isinstance(owner, Scratch):
                buffers.append(Buffer("temporary", (owner.size,), (1,), owner.dtype))
            else:
                assert isinstance(owner, Node)
                called = owner in boundaries.library
                role = "returned" if called else "result" if owner in returned else "temporary"
                buffers.append(Buffer(role, owner.dims, memory.own(owner).strides, owner.dtype))  # type: ignore[arg-type]
        return numbers[owner]

    def operand(node: Node) -> View | Node:
        address = memory.find(node)
        assert address is not None or node.op is CONSTANT
        return node if address is None else View(number(address.buffer), address.offset, node.dims, address.strides)

    steps: list[Launch | LibraryCall] = []
    for group in groups:
        first = group.members[0]
        reason = boundaries.stored.get(first, "it is a result" if first in returned else "it is written to an argument")
        if group.is_library_call:
            steps.append(LibraryCall(first, tuple(map(operand, first.args)), number(first), reason))
        for nest in group.nests:
            parts = _prepare(nest, reason, bool(group.computed & boundaries.split), machine)
            steps += [encode(part, machine, number)._replace(roots=group.members, reason=why) for part, why in parts]
    numbered = tuple(map(number, results))
    return Plan(tuple(buffers), tuple(steps), numbered)
