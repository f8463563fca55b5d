"""What `taut.explain` returns."""

from __future__ import annotations

import linecache
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from html import escape
from typing import Literal, NamedTuple

from taut import graph
from taut.backend.executable import written
from taut.backend.plans import Planner
from taut.errors import SchemaError
from taut.frontend.values import Note
from taut.functions import Unsupported
from taut.graph import Location, Node
from taut.ir import program as ir
from taut.planner.plan import Launch, LibraryCall, Plan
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
    cause: type[Unsupported] = Unsupported  # of a step in Python

    def parts(self) -> tuple[str, str, str]:
        """Returns what the step does, why, and where. The last two may be empty."""
        shown = ", ".join(self.operations[:_SHOWN_OPERATIONS]) + ", ..." * (len(self.operations) > _SHOWN_OPERATIONS)
        what = f"{shown or 'copy'} -> {', '.join(self.results)}" if self.results else self.reason
        why = "stored because " * (self.kind == "kernel") + self.reason if self.results else ""
        if (place := self.location) is None:
            return what, why, ""
        source = place.text or linecache.getline(place.file, place.line).strip()
        return what, why, _name_of(place) + f": {source}" * bool(source)

    def __str__(self) -> str:
        return f"{self.kind}: " + "\n     ".join(filter(None, self.parts()))


def _name_of(place: Location) -> str:
    """Names a place. A notebook's cell goes by IPython's name for it, since its file's name is a hash."""
    ipython = sys.modules.get("IPython")
    compiler = getattr(ipython and ipython.get_ipython(), "compile", None)
    cell = compiler.format_code_name(place.file) if compiler and hasattr(compiler, "format_code_name") else None
    return f"{' '.join(cell)}, line {place.line}" if cell else str(place)


def steps_of_program(program: ir.Program, texts: list[Callable[[], str]], is_whole: bool) -> Iterator[Step]:
    """Yields a program's steps. `texts` gets a function for each piece of LLVM text, the program's too if whole."""
    yield from steps_of_statements(ir.walk(program.body), texts, Planner)
    texts += [lambda: str(written(program, Packer(), bool).f.module)] * is_whole


def steps_of_statements(
    statements: Iterable[ir.Statement], texts: list[Callable[[], str]], planner_for: Callable[[ir.Compute], Planner]
) -> Iterator[Step]:
    for statement in statements:
        if isinstance(statement, (ir.Loop, ir.Recursion)):
            kind = type(statement).__name__.lower()
            inside = [x for inner in ir.walk(statement.body) for x in ir.reads(inner) if isinstance(x, Node)]
            names = Counter(node.op.name.removeprefix("libm.") for node in graph.topological(inside) if node.args)
            yield Step("kernel", (kind, *_counted(names)), (), f"a {kind} in native code", statement.location)
        elif isinstance(statement, ir.Compress):
            result = f"{len(statement.result.shape)}-d {statement.result.dtype}"
            yield Step(
                "kernel", ("selection by a mask",), (result,), "its length depends on the data", statement.location
            )
        elif isinstance(statement, (ir.Sort, ir.Ufunc)):
            name = statement.name
            results = tuple(f"{len(view.shape)}-d {view.dtype}" for view in ir.targets(statement))
            yield Step("kernel", (name,), results, "native code calls the library's routine", statement.location)
        elif isinstance(statement, ir.Call) and statement.name:
            results = tuple(f"{len(view.shape)}-d {view.dtype}" for view in statement.results)
            yield Step("library", (statement.name,), results, f"{statement.name} is a library call", statement.location)
        elif isinstance(statement, ir.Compute):
            planner = planner_for(statement)
            try:
                plan = planner.plan([_TYPICAL_LENGTH] * len(planner.symbols))
            except (SchemaError, ValueError):  # its lengths are related in a way that only the running program knows
                roots = tuple(node for _, node in (*statement.results, *statement.writes))
                yield Step("kernel", (), tuple(x.describe() for x in roots), "it is a result", _location(roots))
                continue
            kernels = [step.kernel for step in plan.steps if isinstance(step, Launch)]
            texts += [partial(planner.text, kernels)] * bool(kernels)
            yield from steps_of(plan)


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
        """The steps that each read the lazy tensors once."""
        return [step for step in self.steps if step.kind == "pass"]

    @property
    def ir(self) -> str:
        """The kernels as LLVM's text."""
        return "\n".join(dict.fromkeys(text() for text in self.programs))

    def _heading(self) -> tuple[str, str]:
        kernels = f"{len(self.kernels)} kernel{'s' * (len(self.kernels) != 1)}"
        counts = f"{kernels}, {len(self.outside)} outside" if self.outside else kernels
        if self.passes:
            counts = f"{len(self.passes)} pass{'es' * (len(self.passes) != 1)}, {counts}"
        why = self.why and self.why.reason + (f", at {_name_of(self.why.location)}" if self.why.location else "")
        return f"{self.name}: {counts}", _MODES[self.mode].format(why=why)

    def _numbered(self) -> Iterator[tuple[int, str, Step]]:
        """Yields each step with its number and how often it runs, since a loop makes the same steps many times."""
        repeats = [(step, 1) for step in self.steps] if self.passes else Counter(self.steps).items()
        for number, (step, count) in enumerate(repeats, 1):
            yield number, f"({count} times) " * (count > 1), step

    def _checks(self) -> list[str]:
        return [f"Checked at each call: {', '.join(self.guards)}."] * bool(self.guards)

    def __str__(self) -> str:
        steps = (f"{number:>3}. {times}{step}" for number, times, step in self._numbered())
        lines = [*self._heading(), *steps, *self._checks()]
        return "\n".join([*lines, self.ir] if self.shows_ir else lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """Returns a table for notebooks, in which the lines that stay in Python are bold."""
        rows = []
        for number, times, step in self._numbered():
            what, why, where = map(escape, step.parts())
            kind = "<b>python</b>" if step.kind == "python" else step.kind
            cells = str(number), times + kind, what + f"<br><small>{why}</small>" * bool(why), f"<code>{where}</code>"
            rows.append("<tr>" + "".join(f'<td style="text-align: left">{cell}</td>' for cell in cells) + "</tr>")
        title, mode = map(escape, self._heading())
        parts = [f"<p><b>{title}</b><br>{mode}</p>", f"<table>{''.join(rows)}</table>" * bool(rows)]
        parts += [f"<p>{escape(text)}</p>" for text in self._checks()]
        if self.shows_ir:
            parts.append(f"<details><summary>LLVM</summary><pre>{escape(self.ir)}</pre></details>")
        # Without these classes, Jupyter would typeset the text between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
