"""Where a copy stands for a reference to an array, finds the writes that would tell the two apart."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from taut.graph import Node
from taut.ir import program as ir


def writes_to_held(
    body: ir.Block, copied: Mapping[ir.Statement, ir.Buffer], writes: Callable[[ir.Statement], Iterable[ir.View]]
) -> Iterator[ir.View]:
    """Follows each buffer from the statement at which it is copied, and yields the writes that may reach it."""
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
                case ir.Scope(label, inner):
                    yield from follow(inner, buffers)
                    buffers = held.get(label, set())
                case ir.Loop(label, arguments, inner):
                    arrive(label, arguments, buffers)
                    known = None
                    while known != held[label]:
                        yield from follow(inner, known := set(held[label]))
                    yield from follow(statement.done, held[label])
                case _ if statement in copied:
                    buffers = buffers | {copied[statement]}
                case _:
                    buffers = buffers.difference(ir.defines(statement))

    return follow(body if copied else [], set())
