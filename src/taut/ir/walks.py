"""Walks over statements, and what each of them reads, writes and defines."""

from collections.abc import Iterator
from itertools import chain, count

from taut.graph import Node, topological
from taut.ir.statements import (
    Access,
    Allocate,
    Block,
    Call,
    Check,
    Checkpoint,
    Compress,
    Compute,
    Draw,
    Evaluate,
    Exit,
    If,
    Jump,
    Label,
    Let,
    Load,
    Loop,
    Recurse,
    Recursion,
    Return,
    Save,
    Scope,
    Sort,
    Statement,
    Store,
    Ufunc,
    variables_in,
)  # fmt: skip
from taut.ir.values import ArrayOf, Buffer, Number, Object, View, parts_of


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return (statement.then,)
    if isinstance(statement, Loop):
        return statement.body, statement.done
    if isinstance(statement, Checkpoint):
        return (statement.exit.body,) if statement.exit.is_used else ()
    return (statement.body,) if isinstance(statement, (Scope, Recursion)) else ()


def walk(block: Block) -> Iterator[Statement]:
    """Yield every statement, in the order of the text."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def running(block: Block) -> Iterator[Statement]:
    """Yield every statement but those of exits, in the order of the text."""
    for statement in block:
        yield statement
        for inner in () if isinstance(statement, Checkpoint) else blocks_of(statement):
            yield from running(inner)


def _used_by(value: Object) -> list[Node | View]:
    parts = parts_of(value)
    arrays = [x for x in parts if type(x) is ArrayOf]
    flags = (x.is_base for x in arrays if isinstance(x.is_base, Node))
    return [*(x.node for x in parts if type(x) is Number), *flags, *(x.view for x in arrays)]


def views_of(call: Sort | Ufunc) -> list[View]:
    """List the memory that a library's routine is given, in the order of its arguments."""
    return [*call.sources, *call.targets] if isinstance(call, Ufunc) else [call.values, *filter(None, [call.positions])]


def reads(statement: Statement) -> list[Node | View]:
    """List the scalars and the memory that a statement uses, leaving out its blocks."""
    match statement:
        case Let(node) | Check(node) | If(node):
            return [node]
        case Load():
            return [statement.source]
        case Allocate(contents=View() as contents):
            return [contents]
        case Store():
            return [statement.target, statement.node]
        case Save():
            return [statement.target]
        case Compute():
            return [*statement.operands.values(), *(statement.alarm.scalars if statement.alarm else ())]
        case Compress(source=source, mask=mask):
            return [mask] if source is None else [source, mask]
        case Sort() | Ufunc():
            return [*views_of(statement)]
        case Draw():
            return [*statement.operands, *statement.before]
        case Loop() | Jump() | Recursion() | Recurse():
            return statement.arguments
        case Access(keys=keys, value=value):
            return [x for part in (*keys, *([] if value is None else [value])) for x in _used_by(part)]
        case Call(value) | Evaluate(value) | Return(value):
            return _used_by(value)
    return []


def defines(statement: Statement) -> list[Node | Buffer]:
    """List the variables and the buffers that a statement gives values, leaving out its blocks."""
    match statement:
        case Load(result):
            return [result]
        case Access():
            return [*statement.results, *(x for option in statement.options for x in variables_in(option))]
        case Evaluate(option=option):
            return [*variables_in(option)]
        case Compress(result, count):
            return [result.buffer, count]
        case Draw(target=target):
            return [*statement.after, target.buffer if isinstance(target, View) else target]
        case Allocate():
            return [statement.view.buffer]
        case Compute():
            return [view.buffer for view, _ in statement.results]
        case Call():
            return [view.buffer for view in statement.results]
        case Loop():
            return [*statement.label.parameters, *([statement.counter] if statement.counter else [])]
        case Scope():
            return statement.label.parameters
        case Recursion():
            return [*statement.entry.parameters, *statement.label.parameters]
        case Recurse():
            return statement.results
    return []


def bindings(statement: Statement) -> list[tuple[Node | Buffer, Node | View]]:
    """List the parameters to which a statement passes arguments, each with its argument."""
    if isinstance(statement, (Loop, Jump)):
        return list(zip(statement.label.parameters, statement.arguments, strict=True))
    is_call = isinstance(statement, (Recursion, Recurse))
    return list(zip(statement.entry.parameters, statement.arguments, strict=True)) if is_call else []  # type: ignore[union-attr]


def buffers_defined(block: Block) -> dict[Buffer, None]:
    return dict.fromkeys(x for statement in walk(block) for x in defines(statement) if isinstance(x, Buffer))


def new_buffers(block: Block) -> Iterator[Buffer]:
    """Give an endless supply of buffers whose numbers no other has."""
    views = (x for statement in walk(block) for x in reads(statement) if isinstance(x, View))
    numbers = [buffer.number for buffer in (*buffers_defined(block), *(view.buffer for view in views))]
    return map(Buffer, count(max([0, *numbers]) + 1))


def targets(statement: Statement) -> list[View]:
    """List the views of existing memory that a statement writes."""
    if isinstance(statement, Compute):
        return [view for leaf, _ in statement.writes if isinstance(view := statement.operands[leaf], View)]
    if isinstance(statement, (Sort, Ufunc)):
        return statement.targets if isinstance(statement, Ufunc) else [statement.positions or statement.values]
    return [statement.target] if isinstance(statement, Store) else []


def sources(statement: Statement) -> list[View]:
    """List the views whose values a statement reads."""
    if isinstance(statement, Compute):
        nodes = topological(statement.roots)
        return [view for node in nodes if isinstance(view := statement.operands.get(node), View)]
    return [] if isinstance(statement, Store) else [x for x in reads(statement) if isinstance(x, View)]


def _within(statement: Statement) -> Iterator[Statement]:
    """Yield a statement and those inside it. What a loop does after its last iteration is not inside it."""
    return chain([statement], running(statement.body)) if isinstance(statement, Loop) else running([statement])


def inner_labels(statement: Statement) -> set[Label]:
    """Collect a statement's own label and those of the scopes and loops inside it."""
    return {x.label for x in _within(statement) if isinstance(x, (Scope, Loop, Recursion))}


def jumps_out(statement: Statement) -> bool:
    """Tell whether a statement may jump to a label outside it, as a loop does at a `break`."""
    labels = inner_labels(statement)
    return any(isinstance(x, Jump) and x.label not in labels for x in _within(statement))


def defined_in(loop: Loop) -> set[Node | Buffer]:
    """Collect a loop's parameters and counter, and all that its body defines."""
    return {x for statement in _within(loop) for x in defines(statement)}


def has_loops(block: Block) -> bool:
    """Tell whether any statement may run more than once."""
    return any(isinstance(statement, (Loop, Recursion)) for statement in walk(block))


def allocated(block: Block) -> Iterator[View]:
    """Yield the whole view of each buffer that an Allocate or a Compute gives memory."""
    for statement in walk(block):
        if isinstance(statement, Allocate):
            yield statement.view
        elif isinstance(statement, Compute):
            yield from (view for view, _ in statement.results)


def exit_of(statement: Statement) -> Exit | None:
    """Give the exit that a statement may take."""
    return None if isinstance(statement, Checkpoint) else getattr(statement, "exit", None)
