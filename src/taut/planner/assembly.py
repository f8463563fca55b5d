"""Turns groups into a plan's steps, and numbers the buffers that they use."""

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Literal

from taut.graph import Node
from taut.planner.boundaries import Boundaries
from taut.planner.encoding import encode
from taut.planner.groups import Group
from taut.planner.hoisting import hoist
from taut.planner.layouts import Strides
from taut.planner.machine import Machine
from taut.planner.memory import Storage
from taut.planner.nest import Nest, Scratch
from taut.planner.plan import Buffer, Launch, LibraryCall, Plan, Window
from taut.planner.simplify import WORDS, is_void
from taut.planner.splitting import split
from taut.planner.tiling import as_product
from taut.planner.widening import short_rows, widen


def _prepare(nest: Nest, reason: str, splits: bool, machine: Machine) -> list[tuple[Nest, str]]:
    """The arranged nests that do the work of a lowered one, each with the reason for what it stores."""
    if nest.vector >= 0:
        return [(nest, reason)]
    repeated = "every row would compute it again"
    if machine.prepares(nest) and (rows := short_rows(nest)) is not None:
        return [(part, reason if part.typical_length else repeated) for part in widen(rows)]
    arranged = (machine.tiles and as_product(nest)) or machine.arrange(nest)
    *ahead, main = hoist(arranged) if machine.prepares(nest) else [arranged]
    if main.tiled:  # a tile's sums need no partial results for accuracy, but only to share a long pass among threads
        splits = splits and prod(main.lengths[main.outer :]) >= 2 * machine.block(main)
    *blocks, last = split(main, machine) if splits else [main]
    shares = (piece for block in blocks for piece in machine.pieces(block))
    partial = [(part, "it is a block's share of a long reduction") for part in (shares if main.tiled else blocks)]
    return [*((part, repeated) for part in ahead), *partial, *((part, reason) for part in machine.pieces(last))]


def assemble(
    groups: Sequence[Group],
    results: Sequence[Node],
    inputs: Mapping[Node, Strides],
    aliases: Mapping[Hashable, Hashable],
    boundaries: Boundaries,
    memory: Storage,
    machine: Machine,
) -> Plan:
    buffers = [Buffer("input", node.dims, strides, node.dtype) for node, strides in inputs.items()]
    numbers: dict[Hashable, int] = {node: number for number, node in enumerate(inputs)}
    returned = set(results)

    def number(owner: Hashable) -> int:
        owner = aliases.get(owner, owner)
        if owner not in numbers:
            numbers[owner] = len(buffers)
            if isinstance(owner, Scratch):
                buffers.append(Buffer("temporary", (owner.size,), (1,), owner.dtype))
            else:
                assert isinstance(owner, Node)
                called = owner in boundaries.library and not is_void(owner)
                role: Literal["returned", "result", "temporary"]
                role = "returned" if called else "result" if owner in returned else "temporary"
                buffers.append(Buffer(role, owner.dims, memory.own(owner).strides, owner.dtype))
        return numbers[owner]

    def operand(node: Node) -> Window | Node:
        address = memory.find(node)
        assert address is not None or node.op in WORDS
        return node if address is None else Window(number(address.buffer), address.offset, node.dims, address.strides)

    steps: list[Launch | LibraryCall] = []
    for group in groups:
        first = group.members[0]
        reason = boundaries.stored.get(first, "it is a result" if first in returned else "it is written to an argument")
        if group.is_library_call and not is_void(first):
            steps.append(LibraryCall(first, tuple(map(operand, first.args)), number(first), reason))
        for nest in group.nests:
            parts = _prepare(nest, reason, bool(group.computed & boundaries.split), machine)
            steps += [encode(part, machine, number)._replace(roots=group.members, reason=why) for part, why in parts]
    numbered = tuple(map(number, results))
    return Plan(tuple(buffers), tuple(steps), numbered)
