"""Reduces the parts of a concatenation one by one, since one loop could run across them only after a copy."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise

from taut import graph
from taut.graph import Node
from taut.graph.movement import CONCATENATE
from taut.planner.boundaries import is_float_product, reduced_length
from taut.planner.kernel import COMBINERS
from taut.planner.nest import SHUFFLE_LIMIT
from taut.planner.simplify import KERNEL_REDUCTIONS, is_library_call

_PART_LIMIT = 8


def reduce_in_parts(roots: Sequence[Node]) -> list[Node]:
    """Split each reduction of a simplified graph at the seams of the concatenations that it runs across."""
    operations = {node.op for node in graph.topological(roots)}
    if CONCATENATE not in operations or operations.isdisjoint(KERNEL_REDUCTIONS):
        return list(roots)
    seams: dict[Node, frozenset[tuple[int, int]]] = {}  # an axis, counted from the end, and a position on it

    def visit(node: Node, args: list[Node]) -> Node:
        node = graph.rebuild(node, args)
        if is_library_call(node):
            return node
        if node.op.elementwise or node.op is CONCATENATE:
            found = frozenset().union(*(seams.get(arg, ()) for arg in args))
            if node.op is CONCATENATE:
                axis = node.attrs["axis"] - node.ndim
                own = {(axis, end) for end in accumulate(part.dims[axis] for part in args[:-1])}
                found = frozenset({seam for seam in found if seam[0] != axis} | own)
            if len(found) < _PART_LIMIT:
                seams[node] = found
        elif node.op.name in COMBINERS and node.op in KERNEL_REDUCTIONS and reduced_length(node) > SHUFFLE_LIMIT:
            return node if is_float_product(node) else _in_parts(node, seams.get(args[0], frozenset()))
        return node

    return graph.interpret(roots, visit)


def _in_parts(reduction: Node, seams: frozenset[tuple[int, int]]) -> Node:
    (operand,) = reduction.args
    for axis in reduction.attrs["axes"]:
        positions = sorted(position for back, position in seams if back == axis - operand.ndim)
        # Parts that interleave are quicker together.
        if positions and (operand.dims[axis] > SHUFFLE_LIMIT or axis + 1 < operand.ndim):
            spans = pairwise([0, *positions, operand.dims[axis]])
            parts = [graph.index(operand, (*[slice(None)] * axis, slice(*span))) for span in spans]
            totals = [graph.rebuild(reduction, [part]) for part in parts]
            return reduce(lambda a, b: graph.apply(COMBINERS[reduction.op.name], a, b), totals)
    return reduction
