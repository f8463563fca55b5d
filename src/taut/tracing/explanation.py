"""What `taut.explain` returns."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from taut import graph
from taut.graph import Location, Node
from taut.planner.plan import Launch, LibraryCall
from taut.runtime.program import Program
from taut.tracing.failures import is_requirement
from taut.tracing.recording import Note

_MODES = {
    "replay": "Replayed: later calls like this one check its guards and run the steps below, without the Python body.",
    "re-run": "Re-run: the Python body runs at each call, on lazy arrays, because {why}.",
    "graph": "An expression, which runs as the steps below.",
    "streamed": "An expression over lazy tensors. Each pass runs the steps below it on one block after another.",
    "numpy": "Plain NumPy, because {why}.",
}
_SHOWN_OPERATIONS = 12


class Step(NamedTuple):
    """One launch of a kernel, one call that runs outside kernels, or the start of a pass over files."""

    kind: Literal["kernel", "library", "python", "pass"]
    operations: tuple[str, ...]  # each in the order of its first use, with a count if it is used again
    results: tuple[str, ...]  # shapes and dtypes
    reason: str  # why a kernel ends here, or why this is not in one
    location: Location | None

    def __str__(self) -> str:
        shown = ", ".join(self.operations[:_SHOWN_OPERATIONS]) + ", ..." * (len(self.operations) > _SHOWN_OPERATIONS)
        what = f"{shown or 'copy'} -> {', '.join(self.results)}" if self.results else self.reason
        lines = [f"{self.kind}: {what}"]
        if self.kind == "kernel":
            lines.append(f"stored because {self.reason}")
        elif self.results:
            lines.append(self.reason)
        if (place := self.location) is not None:
            source = place.text or linecache.getline(place.file, place.line).strip()
            lines.append(f"{place}: {source}" if source else str(place))
        return "\n     ".join(lines)


def steps_of(program: Program) -> Iterator[Step]:
    plan = program.plan
    if plan is None:
        yield Step("library", (), (), "NumPy evaluates the graph, since compiling is off or cannot serve it", None)
        return
    for step in plan.steps:
        if isinstance(step, LibraryCall):
            yield Step("library", (step.node.op.name,), (step.node.describe(),), step.reason, step.node.location)
        else:
            results = tuple(root.describe() for root in step.roots)
            is_check = all(map(is_requirement, step.roots))
            reason = "it tests what the plan assumes of scalars, branches or indices" if is_check else step.reason
            yield Step("kernel", _operations(step), results, reason, _location(step.roots))


def _operations(launch: Launch) -> tuple[str, ...]:
    terms = (term for term in launch.kernel.terms if term.op not in ("scalar", "position", "require"))
    names = (str(term.detail) if term.op in ("reduce", "scan") else term.op for term in terms if term.args)
    counts = Counter("gather" if name == "load" else name for name in names)
    return tuple(name if count == 1 else f"{name} x{count}" for name, count in counts.items())


def _location(roots: tuple[Node, ...]) -> Location | None:
    return next((place for node in reversed(graph.topological(roots)) if (place := node.location)), None)


@dataclass(repr=False)
class Explanation:
    """How one call runs. Print it, or read its parts."""

    name: str
    mode: Literal["replay", "re-run", "numpy", "graph", "streamed"]
    why: Note | None = None  # it is not replayed
    steps: list[Step] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)
    programs: list[Program] = field(default_factory=list)
    shows_ir: bool = False

    @property
    def kernels(self) -> list[Step]:
        return [step for step in self.steps if step.kind == "kernel"]

    @property
    def outside(self) -> list[Step]:
        """The steps that run in NumPy or in other Python code."""
        return [step for step in self.steps if step.kind in ("library", "python")]

    @property
    def passes(self) -> list[Step]:
        """How often lazy tensors are read."""
        return [step for step in self.steps if step.kind == "pass"]

    @property
    def ir(self) -> str:
        """The kernels as LLVM's text."""
        return "\n".join(dict.fromkeys(program.ir() for program in self.programs))

    def __str__(self) -> str:
        kernels = f"{len(self.kernels)} kernel{'s' * (len(self.kernels) != 1)}"
        counts = f"{kernels}, {len(self.outside)} outside" if self.outside else kernels
        if self.passes:
            counts = f"{len(self.passes)} pass{'es' * (len(self.passes) != 1)}, {counts}"
        lines = [f"{self.name}: {counts}", _MODES[self.mode].format(why=self.why)]
        # A loop makes the same steps many times.
        repeats = [(step, 1) for step in self.steps] if self.passes else Counter(self.steps).items()
        for number, (step, count) in enumerate(repeats, 1):
            lines.append(f"{number:>3}. {f'({count} times) ' if count > 1 else ''}{step}")
        if self.guards:
            lines.append(f"Checked at each call: {', '.join(self.guards)}.")
        return "\n".join([*lines, self.ir] if self.shows_ir else lines)

    __repr__ = __str__
