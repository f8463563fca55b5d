"""Splits a loop whose iterations each do independent work, and then fold a few scalars into running values.

Threads can then do the work of many iterations, after which one folds their scalars in order.
"""

from collections.abc import Iterator
from dataclasses import replace

from taut import graph
from taut.graph import Node, Size
from taut.graph.leaves import CONSTANT, SIZE
from taut.ir import program as ir
from taut.ir.carried import read_parameters
from taut.ir.facts import Facts
from taut.ir.variables import operands_of, scalars_of, uses
from taut.passes.independence import independence_of

_MOST_SCALARS, _FEW_OPERATIONS = 16, 4
_FOLDING = (ir.Let, ir.Load, ir.If, ir.Scope, ir.Jump, ir.Checkpoint)  # none of which writes or takes an exit


def split_folds(program: ir.Program) -> ir.Program:
    loops = [x for x in ir.running(program.body) if isinstance(x, ir.Loop) and x.counter and x.label.parameters]
    buffers = ir.new_buffers(program.body) if loops else iter(())
    for loop in loops:
        if loop.label.variables == loop.label.parameters and (not loop.independence or loop.independence.recurrences):
            loop.fission = _fission(loop, program.facts, buffers)
    return program


def _fission(loop: ir.Loop, facts: Facts, buffers: Iterator[ir.Buffer]) -> ir.Fission | None:
    assert loop.counter is not None
    position = 1 + max((k for k, x in enumerate(loop.body) if not _may_fold(x)), default=-1)
    parameters = set(loop.label.variables)
    while position < len(loop.body) and _is_ready(loop.body[position], parameters):
        position += 1
    work = [x for x in loop.body[:position] if not isinstance(x, ir.Let) or _is_ready(x, parameters)]
    fold = _without_checkpoints(loop.body[position:])
    scalars = _passed(work, fold, parameters, loop.counter)
    if not 0 < len(scalars) <= _MOST_SCALARS or ir.jumps_out(loop) or _continues(work, loop.label):
        return None
    label = ir.Label(loop.label.parameters)
    trial = replace(loop, label=label, body=[*work, ir.Jump(label, [_zero(x) for x in loop.label.variables])])
    if (found := independence_of(trial, facts)) is None or found.sums or found.recurrences:
        return None
    loaded = [view.buffer for statement in ir.running(fold) for view in ir.sources(statement)]
    if any(buffer.may_overlap(other) for buffer in loaded for other in (*found.written, *ir.buffers_defined(work))):
        return None
    index = Size.of(facts.symbol_of(loop.counter))
    places = {node: ir.View(next(buffers), index, (), (), node.dtype) for node in scalars}
    body = [*work, *(ir.Store(view, node) for node, view in places.items())]
    if read_parameters(replace(trial, body=[*body, trial.body[-1]]), facts):
        return None
    body.append(ir.Jump(end := ir.Label(), []))
    ahead = ir.Loop(end, [], body, loop.counter, loop.count, [], loop.location, found, None, loop.invariants)
    after = ir.Loop(loop.label, [], [*(ir.Load(*pair) for pair in places.items()), *fold], loop.counter, loop.count)
    return ir.Fission(ahead, after, list(places.values()))


def _may_fold(statement: ir.Statement) -> bool:
    return all(isinstance(x, _FOLDING) for x in ir.running([statement]))


def _is_ready(statement: ir.Statement, parameters: set[Node]) -> bool:
    """Tell whether a statement needs nothing from an earlier iteration, and stays within this one."""
    used = scalars_of(*(x for inner in ir.running([statement]) for x in uses(inner)))
    return parameters.isdisjoint(used) and not ir.jumps_out(statement)


def _continues(block: ir.Block, label: ir.Label) -> bool:
    return any(isinstance(x, ir.Jump) and x.label is label for x in ir.running(block))


def _without_checkpoints(block: ir.Block) -> ir.Block:
    kept: ir.Block = []
    for statement in block:
        if isinstance(statement, ir.If):
            kept.append(ir.If(statement.condition, _without_checkpoints(statement.then)))
        elif isinstance(statement, ir.Scope):
            kept.append(ir.Scope(statement.label, _without_checkpoints(statement.body)))
        elif not isinstance(statement, (ir.Checkpoint, ir.Let)):
            kept.append(statement)
    return kept


def _passed(work: ir.Block, fold: ir.Block, parameters: set[Node], counter: Node) -> list[Node]:
    """List the largest parts of the fold's scalars that the work can compute."""
    made, late = ({x for statement in ir.running(part) for x in ir.defines(statement)} for part in (work, fold))
    late |= parameters
    values = [x for statement in ir.running(fold) for x in uses(statement)]
    pending = [node for x in values for node in ([x] if isinstance(x, Node) else operands_of(x))]
    found, seen = [], set()
    while pending:
        if (node := pending.pop()) not in seen and node.op is not CONSTANT:
            seen.add(node)
            if not late.isdisjoint(parts := set(scalars_of(node))) or node.op is SIZE:
                pending += operands_of(node)
            elif not made.isdisjoint(parts) or (counter in parts and len(parts) > _FEW_OPERATIONS):
                found.append(node)
    return found


def _zero(variable: Node) -> Node:
    return graph.constant(variable.dtype.type(0))
