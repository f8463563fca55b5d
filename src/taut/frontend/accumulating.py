"""Finds short loops that each time update all of one large array, as a filter does with `out += w[k] * shifted`.

Written out, such a loop makes one pass over the array in place of one for each iteration.
"""

from taut import graph
from taut.graph.movement import VIEWS
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.ir.facts import TINY, Facts
from taut.planner.primitives import COSTS

_PLAIN = (ir.Checkpoint, ir.Poll, ir.Let, ir.Load, ir.Compute, ir.Jump)
_FEWEST_ELEMENTS, _MOST_OPERATIONS = 4096, 256


def only_accumulates(loop: ir.Loop, facts: Facts) -> bool:
    """The answer depends on the arguments alone, since a count that is tiny is always a constant."""
    computes = [x for x in loop.body if isinstance(x, ir.Compute)]
    if len(computes) != 1 or len(computes[0].roots) != 1 or not all(isinstance(x, _PLAIN) for x in loop.body):
        return False
    (compute,), (root,) = computes, computes[0].roots
    operations = [node for node in graph.topological([root]) if node.args and node.op not in VIEWS]
    if not all(node.op.elementwise and COSTS.get(node.op.name, 1) <= COSTS["divide"] for node in operations):
        return False
    changed = [*(view.buffer for view in ir.targets(compute)), *loop.label.parameters]
    own = {view for view in ir.sources(compute) if view.buffer in changed}
    size = volume(map(facts.polynomial, root.shape))
    if len(own) != 1 or not (facts.is_early(size) and facts.is_early(loop.count)):
        return False
    is_whole = own.issuperset(ir.targets(compute)) and all(volume(view.shape) == size for view in own)
    most = min(TINY, _MOST_OPERATIONS // max(1, len(operations)))
    return is_whole and facts.is_at_least(most, loop.count) and facts.is_at_least(size, _FEWEST_ELEMENTS)
