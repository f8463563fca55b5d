"""The planner's passes, in order."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from taut import graph
from taut.graph import Node
from taut.graph.movement import LAY_OUT, VIEWS
from taut.planner.assembly import assemble
from taut.planner.boundaries import Boundaries
from taut.planner.groups import Grouper
from taut.planner.in_place import reuse_buffers, write_back
from taut.planner.inlining import inline_calls
from taut.planner.layouts import Strides, memory_order, natural_strides
from taut.planner.machine import Machine
from taut.planner.memory import Storage
from taut.planner.plan import Plan
from taut.planner.seams import reduce_in_parts
from taut.planner.simplify import LEAVES, PUT, can_be_dropped, simplify
from taut.planner.sweeps import fuse_sweeps
from taut.planner.variances import share_a_pass


def make_plan(
    outputs: Sequence[Node],
    inputs: Sequence[Node],
    strides: Sequence[Strides],
    writes: Mapping[Node, Node],
    machine: Machine,
    layouts: Sequence[Strides] = (),
) -> Plan:
    """`inputs` are all the input and data nodes, with these `strides`. `writes` maps inputs to their new values.

    `layouts` are dense strides for the results, which otherwise follow their operands.
    """
    given = dict(zip(inputs, map(tuple, strides), strict=True))
    inlined = machine.delegate(inline_calls(simplify([*outputs, *writes.values()]), machine))
    simplified = share_a_pass(reduce_in_parts(inlined), machine)
    results: dict[Node, None] = {}
    natural = natural_strides(graph.topological(simplified), given) if any(x.ndim > 1 for x in outputs) else {}
    for node, layout in zip_longest(simplified[: len(outputs)], layouts):
        if layout and node.ndim > 1 and (node.op in VIEWS or _order(node, natural[node]) != _order(node, layout)):
            node = _copy(node, layout)
        elif node in results or node.op in LEAVES:  # each result needs a buffer of its own
            node = _copy(node, natural_strides(graph.topological([node]), given)[node])
        results[node] = None
    new_values = zip(writes, simplified[len(outputs) :], strict=True)
    targets: dict[Node, Node] = {}
    checks: list[Node] = []  # empty values, which are computed only for the errors that they may raise
    for target, value in new_values:
        if 0 in value.shape:
            checks += [] if can_be_dropped(value) else [value]
        elif value is not target:
            is_own_scatter = value.op is PUT and value not in results and value not in targets  # it can work in place
            targets[value if is_own_scatter else _copy(value, given[target])] = target
    roots = [*results, *targets, *checks]
    boundaries = Boundaries(graph.topological(roots), roots, given, machine)
    memory = Storage(boundaries, given)
    for call in boundaries.library:
        for arg in call.args:
            if arg.op in VIEWS and memory.find(arg) is None:
                boundaries.store(arg, f"{call.op.name} needs it in memory")
    for arg in (arg for node in boundaries.order if node.op is PUT for arg in node.args[1:]):
        if memory.find(arg) is None:
            boundaries.store(arg, "a scatter reads it")
    grouper = Grouper(boundaries, memory, targets, machine)
    groups = write_back(fuse_sweeps(grouper.groups(), targets, boundaries, memory, machine), targets, grouper, memory)
    aliases = reuse_buffers(groups, boundaries, memory)
    return assemble(groups, list(results), given, aliases, boundaries, memory, machine)


def _order(node: Node, strides: Strides) -> list[int]:
    return [axis for axis in memory_order(node.ndim, [(node.dims, strides)]) if node.dims[axis] != 1]


def _copy(node: Node, strides: Strides) -> Node:
    order = memory_order(node.ndim, [(node.dims, strides)])
    return Node(LAY_OUT, (node,), {"order": tuple(order)}, node.shape, node.dtype, node.origin)
