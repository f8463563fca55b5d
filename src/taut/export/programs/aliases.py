"""Refuses the writes that Python would show through another name, where a model has made a copy."""

from collections.abc import Iterator

from taut.export.programs.liveness import Liveness, Plane, writes
from taut.export.programs.reading import Reading
from taut.frontend.graphs import refusal
from taut.frontend.values import Note
from taut.ir import program as ir
from taut.ir.holding import writes_to_held


def refuse_aliases(program: Reading, live: Liveness) -> None:
    listed = writes_to_held(program.body, program.copied, writes)
    for holder, views in (("another variable", _shared(live)), ("a list or a reshaped view", listed)):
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
