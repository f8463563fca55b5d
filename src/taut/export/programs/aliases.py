"""Refuses the writes that Python would show through another name, where a model has made a copy."""

from collections.abc import Iterator

from taut.export.programs.liveness import Liveness, Plane, writes
from taut.export.programs.reading import Reading
from taut.frontend.graphs import refusal
from taut.frontend.values import Note
from taut.graph import Node
from taut.ir import program as ir


def refuse_aliases(program: Reading, live: Liveness) -> None:
    for holder, views in (("another variable", _shared(live)), ("a list or a reshaped view", _listed(program))):
        for view in views:
            reason = f"it writes to an array that {holder} holds too, on some paths; copy it first"
            raise refusal(program.name, Note(reason, program.origins.get(view)))  # type: ignore[arg-type]


def _shared(live: Liveness) -> Iterator[ir.View]:
    """A label's parameter is a copy of its argument."""
    for statement, keys in live.after.items():
        for view in writes(statement):
            others = (key.buffer for key in keys if isinstance(key, Plane) and key.buffer is not view.buffer)
            if any(map(view.buffer.may_overlap, others)):
                yield view


def _listed(program: Reading) -> Iterator[ir.View]:
    """A list of arrays holds copies, and so may a reshape. This follows each to wherever it may be written."""
    held: dict[ir.Label, set[ir.Buffer]] = {}

    def arrive(label: ir.Label, arguments: list[Node | ir.View], buffers: set[ir.Buffer]) -> None:
        pairs = zip(label.parameters, arguments, strict=True)
        passed = {own for own, x in pairs if isinstance(own, ir.Buffer) and getattr(x, "buffer", None) in buffers}
        held.setdefault(label, set()).update(buffers.difference(label.parameters), passed)

    def follow(block: ir.Block, buffers: set[ir.Buffer]) -> Iterator[ir.View]:
        for statement in block:
            yield from (view for view in writes(statement) if any(map(view.buffer.may_overlap, buffers)))
            match statement:
                case ir.Jump(label, arguments):
                    arrive(label, arguments, buffers)
                case ir.If(_, then):
                    yield from follow(then, buffers)
                case ir.Scope(label, body):
                    yield from follow(body, buffers)
                    buffers = held.get(label, set())
                case ir.Loop(label, arguments, body):
                    arrive(label, arguments, buffers)
                    known = None
                    while known != held[label]:
                        yield from follow(body, known := set(held[label]))
                    yield from follow(statement.done, held[label])
                case _ if statement in program.appended:
                    buffers = buffers | {program.appended[statement]}
                case _:
                    buffers = buffers.difference(ir.defines(statement))

    if program.appended:
        yield from follow(program.body, set())
