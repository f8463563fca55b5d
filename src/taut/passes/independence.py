"""Marks the outermost loops whose iterations could run in any order, because each writes only rows of its own."""

from collections.abc import Iterator
from dataclasses import replace

from taut.graph import Dim, Size
from taut.graph.sizes import Symbol, resolve, symbols_of
from taut.ir import program as ir
from taut.ir.facts import Facts

_PLAIN = (ir.Let, ir.Load, ir.Store, ir.Check, ir.Allocate, ir.Compute, ir.If, ir.Scope, ir.Loop, ir.Jump)
_ONLY_LEAVE = (ir.Checkpoint, ir.Poll, ir.Leave)


def mark_independent(program: ir.Program) -> ir.Program:
    layouts = [x.value for x in program.inputs if isinstance(x.value, ir.View)]
    layouts += ir.allocated(program.body)
    return replace(program, body=_marked(program.body, program.facts, {view.buffer: view for view in layouts}))


def _marked(block: ir.Block, facts: Facts, layouts: dict[ir.Buffer, ir.View]) -> ir.Block:
    for statement in block:
        written = _written_apart(statement, facts) if isinstance(statement, ir.Loop) else None
        if isinstance(statement, ir.Loop) and written and layouts.keys() >= set(written):
            statement.independent = [layouts[buffer] for buffer in written]
        else:
            for inner in ir.blocks_of(statement):
                _marked(inner, facts, layouts)
    return block


def _running(block: ir.Block) -> Iterator[ir.Statement]:
    """Every statement but those of exits."""
    for statement in block:
        yield statement
        for inner in () if isinstance(statement, ir.Checkpoint) else ir.blocks_of(statement):
            yield from _running(inner)


def _written_apart(loop: ir.Loop, facts: Facts) -> list[ir.Buffer] | None:
    """The buffers from before the loop that it writes, if no iteration can tell what another has done."""
    statements = list(_running(loop.body))
    if (
        loop.counter is None
        or loop.label.parameters
        or not all(isinstance(x, _PLAIN + _ONLY_LEAVE) for x in statements)
    ):
        return None
    labels = {loop.label, *(x.label for x in statements if isinstance(x, (ir.Scope, ir.Loop)))}
    if any(x.label not in labels for x in statements if isinstance(x, ir.Jump)):
        return None
    own = {x for statement in statements for x in ir.defines(statement) if isinstance(x, ir.Buffer)}
    passed = (x for s in statements if isinstance(s, (ir.Jump, ir.Loop)) for x in s.arguments if isinstance(x, ir.View))
    if any(view.buffer not in own for view in passed) or any(
        getattr(x, "alarm", None) or (isinstance(x, ir.Store) and x.exit) for x in statements
    ):
        return None
    views = [x for statement in statements for x in ir.reads(statement) if isinstance(x, ir.View)]
    targets = [x.target for x in statements if isinstance(x, ir.Store)]
    targets += [x.operands[leaf] for x in statements if isinstance(x, ir.Compute) for leaf, _ in x.writes]  # type: ignore[misc]
    written = list(dict.fromkeys(view.buffer for view in targets if view.buffer not in own))
    counter = facts.symbol_of(loop.counter)
    for buffer in written:
        touching = list(dict.fromkeys(view for view in views if view.buffer.may_overlap(buffer)))
        if any((view.buffer, view.dtype) != (buffer, touching[0].dtype) for view in touching):
            return None
        if not _have_own_rows(touching, counter, facts):
            return None
    return written


def _have_own_rows(views: list[ir.View], counter: Symbol, facts: Facts) -> bool:
    """Whether all of the views move by one step in each iteration, and together span less than that step."""
    step = resolve(views[0].offset, {counter: 1}) - resolve(views[0].offset, {counter: 0})
    if any(symbol.order >= counter.order for symbol in symbols_of(step)) and not facts.is_early(step):
        return False
    lows: list[Dim | None] = []
    highs: list[Dim | None] = []
    for view in views:
        low = high = view.offset - step * Size.of(counter)
        for length, stride in zip(view.shape, view.strides, strict=True):
            if facts.is_at_least(stride):
                high += (length - 1) * stride
            elif facts.is_at_least(0, stride):
                low += (length - 1) * stride
            else:
                return False
        lows.append(facts.least_before(low, counter))
        highs.append(facts.least_before(high * -1, counter))
    row = step if facts.is_at_least(step) else step * -1
    return all(
        low is not None and negated is not None and facts.is_at_least(row + low + negated, 1)
        for low in dict.fromkeys(lows)
        for negated in dict.fromkeys(highs)
    )
