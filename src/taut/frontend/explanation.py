"""What `taut.explain` returns."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from taut import graph
from taut.backend.executable import written
from taut.backend.plans import Planner
from taut.codegen.target import host
from taut.errors import SchemaError
from taut.frontend.values import Note
from taut.graph import Location, Node
from taut.ir import program as ir
from taut.planner.plan import Launch, LibraryCall, Plan
from taut.runtime.kernels import module_of
from taut.runtime.native.records import Packer

_MODES = {
    "replay": "Compiled: calls like this one check its guards and run the steps below, without the Python body.",
    "re-run": "Compiled in parts: CPython runs the lines marked python, the first because {why}.",
    "graph": "An expression, which runs as the steps below.",
    "streamed": "An expression over lazy tensors. Each pass runs the steps below it on one block after another.",
    "numpy": "Plain NumPy, because {why}.",
}
_SHOWN_OPERATIONS = 12
_TYPICAL_LENGTH = 100  # for one that only the running program knows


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
        if self.kind == "kernel" and self.results:
            lines.append(f"stored because {self.reason}")
        elif self.results:
            lines.append(self.reason)
        if (place := self.location) is not None:
            source = place.text or linecache.getline(place.file, place.line).strip()
            lines.append(f"{place}: {source}" if source else str(place))
        return "\n     ".join(lines)


def steps_of_program(program: ir.Program, texts: list[Callable[[], str]], is_whole: bool) -> Iterator[Step]:
    """`texts` gets a function for each piece of LLVM text. A program with gaps has none of its own."""
    for statement in ir.walk(program.body):
        if isinstance(statement, ir.Loop):
            inside = [x for inner in ir.walk(statement.body) for x in ir.reads(inner) if isinstance(x, Node)]
            names = Counter(node.op.name.removeprefix("libm.") for node in graph.topological(inside) if node.args)
            yield Step("kernel", ("loop", *_counted(names)), (), "a loop in native code", statement.location)
        elif isinstance(statement, ir.Compress):
            result = f"{len(statement.result.shape)}-d {statement.result.dtype}"
            yield Step(
                "kernel", ("selection by a mask",), (result,), "its length depends on the data", statement.location
            )
        elif isinstance(statement, ir.Call) and statement.name:
            results = tuple(f"{len(view.shape)}-d {view.dtype}" for view in statement.results)
            yield Step("library", (statement.name,), results, f"{statement.name} is a library call", statement.location)
        elif isinstance(statement, ir.Compute):
            planner = Planner(statement)
            try:
                plan = planner.plan([_TYPICAL_LENGTH] * len(planner.symbols))
            except (SchemaError, ValueError):  # its lengths are related in a way that only the running program knows
                roots = tuple(node for _, node in (*statement.results, *statement.writes))
                yield Step("kernel", (), tuple(x.describe() for x in roots), "it is a result", _location(roots))
                continue
            kernels = [step.kernel for step in plan.steps if isinstance(step, Launch)]
            texts += [partial(_kernel_text, kernels)] * bool(kernels)
            yield from steps_of(plan)
    texts += [lambda: str(written(program, Packer(), bool).f.module)] * is_whole


def _kernel_text(kernels: list[Any]) -> str:
    return str(module_of(kernels, host()))


def steps_of(plan: Plan | None) -> Iterator[Step]:
    if plan is None:
        yield Step("library", (), (), "NumPy evaluates the graph, since compiling is off or cannot serve it", None)
        return
    for step in plan.steps:
        if isinstance(step, LibraryCall):
            yield Step("library", (step.node.op.name,), (step.node.describe(),), step.reason, step.node.location)
        else:
            results = tuple(root.describe() for root in step.roots)
            yield Step("kernel", _operations(step), results, step.reason, _location(step.roots))


def _operations(launch: Launch) -> tuple[str, ...]:
    terms = (term for term in launch.kernel.terms if term.op not in ("scalar", "position", "require"))
    names = (str(term.detail) if term.op in ("reduce", "scan") else term.op for term in terms if term.args)
    return _counted(Counter("gather" if name == "load" else name for name in names))


def _counted(counts: Counter[str]) -> tuple[str, ...]:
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
    programs: list[Callable[[], str]] = field(default_factory=list)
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
        return "\n".join(dict.fromkeys(text() for text in self.programs))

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
