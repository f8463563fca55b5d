"""Moves to a loop's head the checks that every iteration makes alike, and the loads that they need.

Those then run once. LLVM cannot do this, since each exit needs the counter, and it vectorises no loop that has them.
"""

import math
from collections.abc import Iterator

from taut.ir import program as ir
from taut.ir.costs import is_brief
from taut.ir.dependence import Range, is_in_buffer
from taut.ir.facts import Facts
from taut.ir.variables import Dependents, variables_of

_FEW_ITERATIONS = 1 << 18
_UNCHECKED = (ir.Checkpoint, ir.Poll, ir.Let, ir.Load, ir.Store, ir.Save)
# These write nothing but their targets.
_NATIVE = (*_UNCHECKED, ir.Check, ir.If, ir.Scope, ir.Loop, ir.Jump, ir.Leave, ir.Allocate, ir.Compute, ir.Draw)


def hoist_invariants(program: ir.Program) -> ir.Program:
    for loop in reversed([x for x in ir.running(program.body) if isinstance(x, ir.Loop) and x.counter]):
        poll = next((x for x in loop.body if not isinstance(x, (ir.Checkpoint, ir.Let))), None)
        if isinstance(poll, ir.Poll) and poll.rechecks:  # so CPython can go on from the head
            _hoist(loop, poll, program.facts)
    return program


def _hoist(loop: ir.Loop, poll: ir.Poll, facts: Facts) -> None:
    varying = ir.defined_in(loop)
    calls = (x for x in ir.running(loop.body) if isinstance(x, ir.Call))  # which define their results' lengths
    varying.update(variables_of(*(view for call in calls for view in call.results)))
    written = {view.buffer for statement in ir.running(loop.body) for view in ir.targets(statement)}
    changing = Dependents(varying)
    may_load, has_checked = _may_load_once(loop, facts), False
    for statement, block, inner in [*_unconditional(loop.body)]:
        is_safe = isinstance(statement, ir.Load) and (not has_checked or _is_inside(statement.source, facts))
        if _is_invariant(statement, changing, written, may_load and is_safe):
            block.remove(statement)
            if inner is not None:
                inner.invariants.remove(statement)
            if isinstance(statement, ir.Check):
                statement.exit = poll.exit
            loop.invariants.append(statement)
            varying.difference_update(ir.defines(statement))
        elif not isinstance(statement, _UNCHECKED):
            has_checked = True  # which may be what makes a later load safe
    start = loop.body.index(poll) + 1
    loop.body[start:start] = loop.invariants


def _may_load_once(loop: ir.Loop, facts: Facts) -> bool:
    statements = list(ir.running(loop.body))
    if not all(isinstance(x, _NATIVE) or getattr(x, "action", None) in ("measure", "get") for x in statements):
        return False
    # Another thread's store must show soon. A brief loop loads again after each poll, and any other has to end.
    counts = [
        facts.early_bound(x.count, -1) if x.counter else None for x in (loop, *statements) if isinstance(x, ir.Loop)
    ]
    iterations = math.prod(max(count, 1) if type(count) is int else math.inf for count in counts)
    has_arrays = any(isinstance(x, (ir.Allocate, ir.Compute, ir.Draw)) for x in statements)
    return is_brief(loop.body) or (iterations <= _FEW_ITERATIONS and not has_arrays)


def _is_inside(element: ir.View, facts: Facts) -> bool:
    return is_in_buffer(element, Range(element.offset, element.offset), facts)


def _is_invariant(statement: ir.Statement, changing: Dependents, written: set[ir.Buffer], may_load: bool) -> bool:
    if isinstance(statement, ir.Load):
        is_steady = may_load and not any(map(statement.source.buffer.may_overlap, written))
        return (
            is_steady and statement.source.buffer not in changing.variables and not changing.reaches(statement.source)
        )
    return isinstance(statement, ir.Check) and not changing.reaches(statement.condition)


def _unconditional(block: ir.Block) -> Iterator[tuple[ir.Statement, ir.Block, ir.Loop | None]]:
    """Yield the statements that no branch passes over, each with its block and the inner loop that has it, if any."""
    for statement in block:
        yield statement, block, None
        if isinstance(statement, ir.Scope):
            yield from _unconditional(statement.body)
        elif isinstance(statement, ir.Loop):
            yield from ((x, statement.body, statement) for x in statement.invariants)
        if ir.jumps_out(statement):
            return
