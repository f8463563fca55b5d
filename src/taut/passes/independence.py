"""Marks the counted loops in which no iteration touches memory that another writes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from taut.graph import Node
from taut.ir import program as ir
from taut.ir.carried import is_sum, read_parameters, settled_value
from taut.ir.dependence import Dependences
from taut.ir.facts import Facts
from taut.ir.scratch import is_scratch

_PLAIN = (ir.Let, ir.Load, ir.Store, ir.Check, ir.Allocate, ir.Compute, ir.Sort, ir.If, ir.Scope, ir.Loop, ir.Jump)
_Views = dict[ir.Buffer, list[ir.View]]
_ONLY_LEAVE = (ir.Checkpoint, ir.Poll, ir.Leave)


def mark_independent(program: ir.Program) -> ir.Program:
    for statement in ir.running(program.body):
        if isinstance(statement, ir.Loop):
            statement.independence = independence_of(statement, program.facts)
    _mark_blank(program.body, set())
    return program


def _mark_blank(block: ir.Block, blank: set[ir.Buffer]) -> None:
    """Follow the buffers that nothing has written since they were given zeros."""
    for statement in (x for x in block if not isinstance(x, ir.Checkpoint)):
        if isinstance(statement, ir.Loop) and statement.independence:
            statement.independence.are_blank = blank.issuperset(statement.independence.written)
        for inner in ir.blocks_of(statement):
            _mark_blank(inner, set(blank) if isinstance(statement, (ir.If, ir.Scope)) else set())
        parts = list(ir.running([statement])) if blank else []
        written = {view.buffer for part in parts for view in ir.targets(part)}
        is_known = all(isinstance(part, _PLAIN + _ONLY_LEAVE) for part in parts)
        blank = {buffer for buffer in blank if is_known and not any(map(buffer.may_overlap, written))}
        if isinstance(statement, ir.Allocate) and statement.contents is None:
            blank.add(statement.view.buffer)


def independence_of(loop: ir.Loop, facts: Facts, ignored: Iterable[ir.Buffer] = ()) -> ir.Independence | None:
    """Each iteration has elements of its own in the ignored buffers."""
    return _independence(loop, facts, ignored) if is_closed(loop) else None


def is_closed(loop: ir.Loop) -> bool:
    """Tell whether a loop runs all of its iterations, needs no Python, and rebinds no buffer from before it."""
    statements = list(ir.running(loop.body))
    if loop.counter is None or any(isinstance(x, ir.Buffer) for x in loop.label.parameters):
        return False
    if not all(isinstance(x, _PLAIN + _ONLY_LEAVE) or (isinstance(x, ir.Ufunc) and not x.exit) for x in statements):
        return False
    own = ir.buffers_defined(loop.body)
    passed = (x for s in statements if isinstance(s, (ir.Jump, ir.Loop)) for x in s.arguments if isinstance(x, ir.View))
    return (
        not ir.jumps_out(loop)
        and all(view.buffer in own for view in passed)
        and not any(getattr(x, "alarm", None) for x in statements)
    )


def _independence(loop: ir.Loop, facts: Facts, ignored: Iterable[ir.Buffer]) -> ir.Independence | None:
    read = read_parameters(loop, facts)
    settled = {x: value for x in read if ir.has_loops(loop.body) and (value := settled_value(loop, x))}
    read = [parameter for parameter in read if parameter not in settled]
    sums = [parameter for parameter in read if is_sum(loop, parameter, facts)]
    recurrences: list[Node] = read if len(sums) < len(read) else []
    if recurrences and ir.has_loops(loop.body):
        return None
    scratch = []
    for buffer, is_mixed in carriers(loop, facts, ignored):
        if is_mixed or not is_scratch(loop, buffer, facts):
            return None
        scratch.append(buffer)
    found = footprint_of(loop, facts, ignored)
    return found and replace(
        found, sums=[] if recurrences else sums, recurrences=recurrences, settled=settled, scratch=scratch
    )


def _accesses(loop: ir.Loop, ignored: Iterable[ir.Buffer]) -> tuple[_Views, _Views]:
    """Group by buffer the views from before a loop that it uses, and those that it writes."""
    statements, own = list(ir.running(loop.body)), {*ignored, *ir.buffers_defined(loop.body)}
    views = [x for s in statements for x in ir.reads(s) if isinstance(x, ir.View) and x.buffer not in own]
    return _by_buffer(views), _by_buffer([x for s in statements for x in ir.targets(s) if x.buffer not in own])


def carriers(loop: ir.Loop, facts: Facts, ignored: Iterable[ir.Buffer] = ()) -> Iterator[tuple[ir.Buffer, bool]]:
    """Yield each buffer of which two iterations may touch one element, and whether it is seen with several dtypes."""
    (views, targets), dependences = _accesses(loop, ignored), Dependences(loop, facts)
    for buffer, stored in targets.items():
        dtypes = {view.dtype for view in views[buffer]}
        if len(dtypes) > 1 or any(dependences.may_meet(a, b) for a in stored for b in views[buffer]):
            yield buffer, buffer.layout is None or dtypes != {buffer.layout.dtype}


def footprint_of(loop: ir.Loop, facts: Facts, ignored: Iterable[ir.Buffer] = ()) -> ir.Independence | None:
    """Find what a loop writes, and which buffers must turn out not to overlap for its dependences to be known."""
    (views, targets), dependences = _accesses(loop, ignored), Dependences(loop, facts)
    found = ir.Independence([], [])
    for buffer, stored in targets.items():
        others = [other for other in views if other is not buffer and other.may_overlap(buffer)]
        if any(x.layout is None for x in (buffer, *others)) or len({view.dtype for view in views[buffer]}) > 1:
            return None
        found.apart += [(buffer, other) for other in others if (other, buffer) not in found.apart]
        span = dependences.span(stored)
        found.written[buffer] = span and ir.View(buffer, span.low, (span.high - span.low + 1,), (1,), stored[0].dtype)
    return found


def _by_buffer(views: list[ir.View]) -> _Views:
    grouped: _Views = {}
    for view in dict.fromkeys(views):
        grouped.setdefault(view.buffer, []).append(view)
    return grouped
