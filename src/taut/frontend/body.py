"""What can be known of a function's body without running it: its statements' places, and which variables are live."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from taut.frontend.hoisting import with_arguments_hoisted
from taut.functions import Unsupported
from taut.graph import Location
from taut.syntax import definition_of

Names = frozenset[str]
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_READ_THE_FRAME = ("locals", "vars", "eval", "exec", "dir")
_EAGER = ("sum", "any", "all", "min", "max", "tuple", "list", "sorted")  # these are done with a generator on return
LOOPS = (ast.For, ast.While)
_FEW_ITERATIONS = 4


class Point(NamedTuple):
    """The start of a statement, or the head of a loop. The end of the function is the statement after the last."""

    statement: int
    is_head: bool = False


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """Returns the blocks that compiled code may run in. A `finally` and a `match` are always CPython's."""
    if isinstance(statement, (ast.If, *LOOPS)):
        return [statement.body, statement.orelse]
    if isinstance(statement, ast.Try):
        return [statement.body, *(handler.body for handler in statement.handlers), statement.orelse]
    return [statement.body] if isinstance(statement, ast.With) else []


def is_written_out(statement: ast.stmt, most: int = _FEW_ITERATIONS) -> bool:
    """Tells whether a loop of a few whole-array statements only spares typing, as `for side in range(2)` does.

    Written out, its slices are constants and its iterations fuse. Only speed depends on the answer.
    """
    match statement:
        case ast.For(iter=ast.Call(func=ast.Name("range"), args=[ast.Constant(int(count))]), body=body, orelse=[]):
            inner = [x for x in ast.walk(statement) if isinstance(x, LOOPS) and x is not statement]
            has_slices = any(isinstance(x, ast.Slice) for part in body for x in ast.walk(part))
            return 0 < count <= most and has_slices and all(is_written_out(x, most // count) for x in inner)
    return False


def _parts(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yields the nodes that are in a statement but not in its blocks."""
    inner = {id(x) for block in blocks_of(statement) for x in block}
    pending: list[ast.AST] = [statement]
    while pending:
        yield (node := pending.pop())
        pending += [child for child in ast.iter_child_nodes(node) if id(child) not in inner]


def _names(nodes: Iterable[ast.AST]) -> Names:
    return frozenset(node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name))


def targets_of(statement: ast.stmt) -> Names:
    """Returns the variables that a statement assigns whenever it ends normally."""
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        return frozenset([statement.name])
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return frozenset(alias.asname or alias.name.partition(".")[0] for alias in statement.names)
    is_single = isinstance(statement, (ast.For, ast.AugAssign)) or (
        isinstance(statement, ast.AnnAssign) and statement.value
    )
    targets = [statement.target] if is_single else statement.targets if isinstance(statement, ast.Assign) else []  # type: ignore[attr-defined]
    nodes = (node for target in targets for node in ast.walk(target))
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


class Body:
    """A function's statements, numbered in the order of the source, with the variables that are live at each."""

    def __init__(self, code: CodeType, definition: ast.FunctionDef) -> None:
        definition, hidden = with_arguments_hoisted(definition)
        self.definition, self.code_id = definition, id(code)
        self.name, self.qualname = code.co_name, code.co_qualname
        self.file, self.flags = code.co_filename, code.co_flags
        self.statements: list[ast.stmt] = []
        self.numbers: dict[int, int] = {}
        self.ends: list[int] = []  # for each statement, the number of the first that is not inside it
        self._uses: list[Names] = []
        nodes = self._number(definition.body)
        self.variables = frozenset(
            name for name in (*code.co_varnames, *code.co_cellvars, *hidden) if name.isidentifier() or name[0] == "@"
        )
        self.globals = [name for x in self.statements if isinstance(x, ast.Global) for name in x.names]
        captured = _names(node for node in nodes if isinstance(node, _SCOPES))
        self.own_cells = tuple(name for name in code.co_cellvars if name in captured)
        self.cells = (*self.own_cells, *code.co_freevars)
        self.parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.first = code.co_varnames[0] if code.co_argcount else None
        self.has_loops = any(isinstance(statement, LOOPS) for statement in self.statements)
        self.operations = sum(isinstance(node, (ast.BinOp, ast.Call, ast.AugAssign)) for node in nodes)
        self.warns = "warn" in code.co_names
        self._always = self._always_live(nodes)
        self.live: dict[Point, Names] = {Point(len(self.statements)): frozenset()}
        self.live_after: dict[int, Names] = {}
        self.kept: dict[int, Names] = {}  # what a handler around each statement may read
        self.following: dict[int, Point] = {}
        self._flow(definition.body, Point(len(self.statements)), frozenset(), (frozenset(), frozenset()), frozenset())
        self._last_uses: dict[Point, Counter[str]] = {}
        self.compiled: dict[Any, CodeType] = {}  # its driver, and the functions that it defines

    def _number(self, block: Sequence[ast.stmt]) -> list[ast.AST]:
        nodes: list[ast.AST] = []
        for statement in block:
            number = self.numbers[id(statement)] = len(self.statements)
            nodes += (own := list(_parts(statement)))
            self.statements.append(statement)
            self.ends.append(0)
            read = (x.id for x in own if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store))
            updated = (targets_of(x) for x in own if isinstance(x, ast.AugAssign))  # also in a `finally` or a `match`
            self._uses.append(frozenset(read).union(*updated))
            for inner in blocks_of(statement):
                nodes += self._number(inner)
            self.ends[number] = len(self.statements)
        return nodes

    def _always_live(self, nodes: Sequence[ast.AST]) -> Names:
        """Returns the variables that a generator, `super()` or numexpr may read later without naming them there."""
        consumed = {id(arg) for x in nodes if isinstance(x, ast.Call) and _is_eager(x.func) for arg in x.args}
        lazy = _names(x for x in nodes if isinstance(x, ast.GeneratorExp) and id(x) not in consumed)
        calls = (
            x for x in nodes if isinstance(x, ast.Call) and getattr(x.func, "attr", "") in ("evaluate", "eval", "query")
        )
        formulas = [call.args[0] for call in calls if call.args]
        texts = [x.value for x in formulas if isinstance(x, ast.Constant) and isinstance(x.value, str)]
        named = self.variables if len(texts) < len(formulas) else frozenset(re.findall(r"\w+", " ".join(texts)))
        read = frozenset().union(*self._uses)
        assigned = frozenset().union(*(targets_of(x) for x in self.statements if isinstance(x, ast.Assign)))
        unread = {name for name in assigned - read if name[0] != "_"}
        return lazy | named | unread | ({self.first} if self.first and "super" in read else set())

    def _exposed(self, block: Sequence[ast.stmt], later: Iterable[str] = ()) -> set[str]:
        """Returns the variables that a block, or what follows its end and reads `later`, may read before assigning."""
        exposed = set(later)
        for statement in reversed(block):
            if isinstance(statement, (ast.Break, ast.Continue, ast.Return, ast.Raise)):
                exposed, inner = set(), set()
            elif isinstance(statement, ast.If):
                inner = self._exposed(statement.body, exposed) | self._exposed(statement.orelse, exposed)
                exposed = set()
            elif isinstance(statement, ast.For):
                inner = (self._exposed(statement.body) - targets_of(statement)) | self._exposed(statement.orelse)
            else:
                exposed -= targets_of(statement)
                inner = set().union(*map(self._exposed, blocks_of(statement)))
            exposed |= inner | self._uses[self.numbers[id(statement)]]
        return exposed

    def _flow(
        self, block: Sequence[ast.stmt], after: Point, live: Names, loop: tuple[Names, Names], kept: Names
    ) -> Names:
        """Works back from what is live after a block. `break` and `continue` need `loop`, and a handler `kept`."""
        for statement in reversed(block):
            number = self.numbers[id(statement)]
            self.following[number], uses = after, self._uses[number]
            self.kept[number] = kept | self._always
            self.live_after[number] = live | self.kept[number]
            if isinstance(statement, LOOPS):
                head = self._flow(statement.orelse, after, live, loop, kept) | live | kept
                head |= (self._exposed(statement.body) - targets_of(statement)) | (
                    uses if isinstance(statement, ast.While) else set()
                )
                self.live[Point(number, True)] = head | self._always
                self._flow(statement.body, Point(number, True), head, (live, head), kept)
                live = head
            elif isinstance(statement, ast.If):
                live = frozenset().union(*(self._flow(x, after, live, loop, kept) for x in blocks_of(statement)))
            elif isinstance(statement, (ast.Try, ast.With)):
                *others, last = blocks_of(statement)
                inside = (
                    kept
                    | live
                    | loop[0]
                    | loop[1]
                    | uses
                    | frozenset().union(*map(self._exposed, (*others[1:], last) if others else ()))
                )
                for inner in (*others, last):
                    end = self.start(last, after) if others and inner is others[0] else after
                    self._flow(inner, end, inside, loop, inside)
                live = inside | self._exposed(statement.body)
            else:
                leaves = {ast.Break: loop[0], ast.Continue: loop[1], ast.Return: frozenset(), ast.Raise: frozenset()}
                live = leaves.get(type(statement), live - targets_of(statement))
            live, after = live | uses | kept, Point(number)
            self.live[after] = live | self._always
        return live

    def last_uses(self, point: Point) -> Counter[str]:
        """Counts how often a statement names each variable that nothing needs after it."""
        if point not in self._last_uses:
            self._last_uses[point] = self._dying(point) if point.statement < len(self.statements) else Counter()
        return self._last_uses[point].copy()

    def _dying(self, point: Point) -> Counter[str]:
        statement, after = self.statements[point.statement], self.following[point.statement]
        if isinstance(statement, ast.If) or (isinstance(statement, ast.While) and point.is_head):
            needed = frozenset().union(*(self.live[self.start(block, after)] for block in blocks_of(statement)))
        elif isinstance(statement, (ast.Assign, ast.AugAssign, ast.Expr)):
            needed = self.live_after[point.statement] - targets_of(statement)
        elif isinstance(statement, ast.Return):
            needed = frozenset()
        else:
            return Counter()
        parts = list(_parts(statement))
        if any(isinstance(x, (ast.comprehension, ast.Lambda, ast.NamedExpr)) for x in parts):
            return Counter()
        names = [x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)]
        names += targets_of(statement) if isinstance(statement, ast.AugAssign) else ()
        return Counter(name for name in names if name not in needed | self.kept[point.statement])

    def has_finally_around(self, statement: ast.stmt) -> bool:
        number = self.numbers[id(statement)]
        return any(
            getattr(x, "finalbody", None) and number < self.ends[k] for k, x in enumerate(self.statements[:number])
        )

    def block_with(self, statement: ast.stmt, point: Point) -> list[ast.stmt]:
        """Returns the block of a statement that has this point in it. A loop's head is in none."""
        spans = ((x, self.numbers[id(x[0])], self.ends[self.numbers[id(x[-1])]]) for x in blocks_of(statement) if x)
        return next((block for block, first, end in spans if first <= point.statement < end), [])

    def start(self, block: Sequence[ast.stmt], otherwise: Point) -> Point:
        return Point(self.numbers[id(block[0])]) if block else otherwise

    def location(self, node: ast.stmt | ast.expr) -> Location:
        return Location(self.file, node.lineno)


def _is_eager(function: ast.expr) -> bool:
    return isinstance(function, ast.Name) and function.id in _EAGER


def _obstacle(code: CodeType, definition: ast.FunctionDef | None) -> str | None:
    """Returns why no part of a function can be compiled, or None."""
    if code.co_flags & _SUSPENDS:
        return "it is a generator or a coroutine"
    if definition is None:
        return "its source is not at hand, and its bytecode could not be read"
    if name := next(
        (name for name in _READ_THE_FRAME if name in code.co_names and _calls_bare(definition, name)), None
    ):
        return f"it calls {name}"
    if sys.version_info >= (3, 14) and "resize" in code.co_names and any(map(_resizes, ast.walk(definition))):
        return "it resizes an array in place"  # NumPy counts references, and a driver's loads do not borrow theirs
    whole = (x for node in ast.walk(definition) for x in getattr(node, "finalbody", ()) or getattr(node, "cases", ()))
    if any(isinstance(inner, (ast.Break, ast.Continue)) for node in whole for inner in ast.walk(node)):
        return "it leaves a loop from a `finally` or a `match`"
    return "it has an `except*`" if any(isinstance(node, ast.TryStar) for node in ast.walk(definition)) else None


def _resizes(node: ast.AST) -> bool:
    is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    return is_call and getattr(node.value.func, "attr", "") == "resize"  # type: ignore[attr-defined]


def _calls_bare(definition: ast.FunctionDef, name: str) -> bool:
    calls = (node for node in ast.walk(definition) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name))
    return any(call.func.id == name and (name in ("eval", "exec") or not call.args) for call in calls)  # type: ignore[attr-defined]


_bodies: dict[int, tuple[weakref.ref[CodeType], Body | str]] = {}


def remember(code: CodeType, definition: ast.FunctionDef | None) -> None:
    # A callback in Python would lose what a signal handler raises while it runs.
    reference = weakref.ref(code, partial(_bodies.pop, id(code)))
    _bodies[id(code)] = reference, _obstacle(code, definition) or Body(code, definition)  # type: ignore[arg-type]


def body_of(code: CodeType) -> Body:
    if id(code) not in _bodies:
        remember(code, None if code.co_flags & _SUSPENDS else definition_of(code))
    if isinstance(body := _bodies[id(code)][1], str):
        raise Unsupported(body)
    return body
