"""The Python function that takes over from compiled code: the user's own statements, at the user's own lines.

It can start at any statement, so its control flow is a loop that chooses by a counter. Before a statement or an
iteration it offers its variables to a hook, which runs compiled code as far as that gets. Each `try` and `with` has
such a loop of its own inside it.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import copy
from collections.abc import Callable, Sequence
from types import CellType, CodeType
from typing import Any

from taut.frontend.body import LOOPS, Body, Point, blocks_of, remember

RETURNS = -1  # in place of a state
CREDIT = 16  # microseconds that hooks may cost a call before its loops are left to CPython

_EMPTY_CELL = CellType()
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUTURES = __future__.annotations.compiler_flag

# Names that begin with an underscore here are hidden: they begin with a dot instead.
_DRIVER = """
def _driver(_state, _eager, _error, _changes, _gain, _hooks, _globals, _cells):
    _credit, _resume, _manager = _min(CREDIT + _gain, 1000), None, False
    APPLY
    MACHINE
"""
_MACHINE = """
while FIRST <= _state < END:
    UNITS
    if (_eager and _credit >= 0) or _state in LOOPS:
        _state, _eager, _error, _changes, _gain = _hooks[_state](_locals())
        _credit = _min(_credit + _gain - 4, 1000)
        if _changes:
            APPLY
        if _state < 0:
            return _value
    else:
        _state += 1
"""
_APPLY = """
if NAME in _changes:
    VARIABLE = _changes.pop(NAME)
    if VARIABLE is _unbound:
        del VARIABLE
"""
_PLAIN = """
if _state == STATE:
    if _error is not None:
        raise (_error, _error := None)[0]
    BODY
    continue
"""
_NEXT_ITEM = """
for TARGET in ITERATOR:
    POSITION += 1
    _state = BODY
    break
else:
    _state = OTHERWISE
"""
_UNCOMPILED = """
if (_state == STATE and _credit < 0) or (_state == STATE + 1 and _credit < -4 * CREDIT and _error is None):
    _state, _credit = AFTER, FRESH
    LOOP
    continue
"""


def state_of(point: Point, is_plain: bool = False) -> int:
    """Returns the counter for a point. A plain state runs it in CPython, and the one before it tries the hook."""
    return 4 * point.statement + 2 * point.is_head + is_plain


def point_of(state: int) -> Point:
    return Point(state // 4, bool(state & 2))


def loop_variables(number: int) -> tuple[str, str, str]:
    """Names the hidden variables of a `for`: its iteration if that is known, its position, and its iterator."""
    return f".over{number}", f".at{number}", f".iterator{number}"


def require_bound(cell: CellType, name: str) -> None:
    """Raises UnboundLocalError for an empty cell, which in a driver is a free variable and would raise NameError."""
    if cell == _EMPTY_CELL:
        raise UnboundLocalError(f"cannot access local variable '{name}' where it is not associated with a value")


class _Filler(ast.NodeTransformer):
    def __init__(self, line: int, parts: dict[str, Any]) -> None:
        self._line, self._parts = line, parts

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Expr) and isinstance(part := self._parts.get(getattr(node.value, "id", "")), list):
            return part or ast.copy_location(ast.Pass(), self.generic_visit(node))
        if isinstance(node, ast.Name) and node.id in self._parts:
            part = self._parts[node.id]
            if isinstance(part, ast.AST):
                return part
            node = (
                ast.Name(part[0], node.ctx)
                if type(part) is tuple
                else ast.Constant(None if type(part) is list else part)
            )
        elif isinstance(node, (ast.Name, ast.arg)):
            field = "id" if isinstance(node, ast.Name) else "arg"
            name = getattr(node, field)
            setattr(node, field, f".{name[1:]}" if name[0] == "_" else name)
        node.lineno = node.end_lineno = self._line  # type: ignore[attr-defined]
        node.col_offset = node.end_col_offset = 0  # type: ignore[attr-defined]
        return self.generic_visit(node)


def filled(template: str, line: int, **parts: Any) -> list[ast.stmt]:
    """Parses a template. A part is a list of statements, an expression, a constant, or a name in a tuple."""
    statements: list[ast.stmt] = _Filler(line, parts).visit(ast.parse(template)).body
    return statements


class _Rewriter(ast.NodeTransformer):
    """A rewriter makes a copy of the user's code mean in the driver what it does in the user's function."""

    def __init__(self, body: Body, splits: Callable[[ast.expr], bool]) -> None:
        self._body, self._splits = body, splits
        self._cells = tuple(name for name in body.own_cells if name not in body.parameters)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)):
            return node
        if isinstance(node, (ast.Global, ast.Nonlocal)) or (isinstance(node, ast.AnnAssign) and not node.value):
            return ast.copy_location(ast.Pass(), node)
        if isinstance(node, _COMPREHENSIONS):
            outer, self._cells = self._cells, ()
            try:
                return self._rewritten(node)
            finally:
                self._cells = outer
        read = node.target if isinstance(node, ast.AugAssign) else node
        if isinstance(read, ast.Name) and read.id in self._cells and (read is not node or type(read.ctx) is ast.Load):
            parts = {"POSITION": self._body.cells.index(read.id), "NAME": read.id, "USE": self._rewritten(node)}
            if read is node:
                return expression("_require_bound(_cells[POSITION], NAME) or USE", read.lineno, **parts)
            parts["USE"] = [parts["USE"]]
            return filled("if not _require_bound(_cells[POSITION], NAME):\n    USE", read.lineno, **parts)[0]
        return self._rewritten(node)

    def _rewritten(self, node: ast.AST) -> Any:
        node = copy.copy(node)
        for field, value in ast.iter_fields(node):
            setattr(node, field, list(value) if type(value) is list else value)
        node = self.generic_visit(node)
        if isinstance(node, ast.AnnAssign) and node.value:
            return ast.copy_location(ast.Assign([node.target], node.value), node)
        if (
            isinstance(node, ast.Call)
            and getattr(node.func, "id", "") == "super"
            and not node.args
            and self._body.first
        ):
            node.args = [
                ast.copy_location(ast.Name(name, ast.Load()), node) for name in ("__class__", self._body.first)
            ]
        elif isinstance(node, ast.Call) and self._splits(node.func):
            node.func = expression("_hooks.split(CALLEE, _credit)", node.lineno, CALLEE=node.func)
        return node


def _is_not_builtin(callee: ast.expr) -> bool:
    return not isinstance(callee, ast.Name) or callee.id not in vars(builtins)


def _may_be_users(callee: ast.expr) -> bool:
    """Guesses from its spelling whether a callee is the user's. Only speed depends on the answer."""
    return _is_not_builtin(callee) and getattr(getattr(callee, "value", None), "id", "") not in ("np", "numpy", "math")


def expression(template: str, line: int, **parts: Any) -> Any:
    return filled(template, line, **parts)[0].value  # type: ignore[attr-defined]


class _Writer:
    """A writer makes the syntax tree of one function's driver."""

    def __init__(self, body: Body, splits_all: bool) -> None:
        self._body, self._line = body, body.definition.lineno
        self._split = _Rewriter(body, _is_not_builtin if splits_all else _may_be_users).visit
        self._whole = self._split if splits_all else _Rewriter(body, lambda callee: False).visit
        loops = [k for k, statement in enumerate(body.statements) if isinstance(statement, LOOPS)]
        self._loop_states = frozenset(state_of(Point(k, is_head)) for k in loops for is_head in (False, True))
        hidden = [name for k in loops for name in loop_variables(k)]
        self._names = [*sorted(body.variables - set(body.cells)), *hidden, ".resume", ".value"]
        self._loops: list[int] = []

    def function(self) -> ast.stmt:
        body = self._body
        machine = self._machine(body.definition.body)
        (function,) = filled(_DRIVER, self._line, CREDIT=CREDIT, APPLY=self._apply(), MACHINE=machine)
        declared = [ast.Global(body.globals)] * bool(body.globals) + [ast.Nonlocal([*body.cells])] * bool(body.cells)
        function.body[:0] = [ast.copy_location(x, function) for x in declared]  # type: ignore[attr-defined]
        return function

    def _apply(self) -> list[ast.stmt]:
        if not hasattr(self, "_applying"):
            self._applying = [
                x for name in self._names for x in filled(_APPLY, self._line, NAME=name, VARIABLE=(name,))
            ]
        return self._applying

    def _go(self, point: Point, line: int) -> list[ast.stmt]:
        return filled("_state = STATE", line, STATE=state_of(point))

    def _machine(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Returns the loop that runs whichever statement of a block the counter names."""
        if not block:
            return []
        first, end = self._body.numbers[id(block[0])], self._body.ends[self._body.numbers[id(block[-1])]]
        units = self._chosen(self._units(block))
        parts = {"FIRST": 4 * first, "END": 4 * end, "LOOPS": self._loop_states, "APPLY": self._apply()}
        return filled(_MACHINE, block[0].lineno, UNITS=units, **parts)

    def _chosen(self, units: Sequence[tuple[int, list[ast.stmt]]]) -> list[ast.stmt]:
        """Returns a binary search on the counter, which leads to one of the units."""
        if len(units) == 1:
            return units[0][1]
        low, high = units[: len(units) // 2], units[len(units) // 2 :]
        parts = {"STATE": 4 * high[0][0], "LOW": self._chosen(low), "HIGH": self._chosen(high)}
        return filled("if _state < STATE:\n    LOW\nelse:\n    HIGH", self._line, **parts)

    def _units(self, block: Sequence[ast.stmt]) -> list[tuple[int, list[ast.stmt]]]:
        """Returns the code for each statement in a block and in its branches and loops, with the statement's number."""
        units = []
        for statement in block:
            number = self._body.numbers[id(statement)]
            if isinstance(statement, (ast.Try, ast.With)):
                units.append((number, self._zone(statement, number)))
                continue
            units.append((number, self._unit(statement, number)))
            for position, inner in enumerate(blocks_of(statement)):
                is_looping = isinstance(statement, LOOPS) and not position
                self._loops += [number] * is_looping
                units += self._units(inner)
                del self._loops[len(self._loops) - is_looping :]
        return units

    def _plain(self, point: Point, line: int, statements: list[ast.stmt]) -> list[ast.stmt]:
        return filled(_PLAIN, line, STATE=state_of(point, True), BODY=statements)

    def _branch(self, statement: ast.If | ast.While, after: Point) -> list[ast.stmt]:
        taken, other = (state_of(self._body.start(block, after)) for block in blocks_of(statement))
        return filled("_state = A if TEST else B", statement.lineno, TEST=self._split(statement.test), A=taken, B=other)

    def _unit(self, statement: ast.stmt, number: int) -> list[ast.stmt]:
        line, point, after = statement.lineno, Point(number), self._body.following[number]
        if isinstance(statement, LOOPS):
            return self._loop(statement, number)
        if isinstance(statement, ast.If):
            return self._plain(point, line, self._branch(statement, after))
        if isinstance(statement, (ast.Break, ast.Continue)):
            loop = self._loops[-1]
            target = self._body.following[loop] if isinstance(statement, ast.Break) else Point(loop, True)
            return self._plain(point, line, self._go(target, line))
        own = self._split(statement)
        if isinstance(own, (ast.Expr, ast.Assign, ast.Return)) and isinstance(own.value, ast.Call):
            resumed = "(_resume, _resume := None)[0]() if _resume else CALL"
            own.value = expression(resumed, own.value.lineno, CALL=own.value)
        return self._plain(point, line, [own, *self._go(after, line)])

    def _loop(self, loop: ast.For | ast.While, number: int) -> list[ast.stmt]:
        line, head, after = loop.lineno, Point(number, True), self._body.following[number]
        otherwise = self._body.start(loop.orelse, after)
        whole = copy.copy(loop)
        whole.body, whole.orelse = list(map(self._whole, loop.body)), self._go(otherwise, line)
        start = filled("_state = STATE", line, STATE=state_of(head, True))
        if isinstance(whole, ast.While):
            step, whole.test = self._branch(loop, after), self._whole(whole.test)  # type: ignore[arg-type]
        else:
            over, position, iterator = ((name,) for name in loop_variables(number))
            names = {"OVER": over, "POSITION": position, "ITERATOR": iterator}
            start += filled(
                "OVER, POSITION, ITERATOR = None, 0, _iter(ITEMS)", line, ITEMS=self._split(whole.iter), **names
            )
            states = {"BODY": state_of(self._body.start(loop.body, after)), "OTHERWISE": state_of(otherwise)}
            step = filled(_NEXT_ITEM, line, TARGET=self._whole(whole.target), **states, **names)
            whole.iter = expression("ITERATOR", line, **names)
        uncompiled = filled(
            _UNCOMPILED,
            line,
            STATE=state_of(head),
            CREDIT=CREDIT,
            AFTER=state_of(after),
            FRESH=-1 if self._loops else CREDIT,
            LOOP=[whole],
        )
        return [*self._plain(Point(number), line, start), *uncompiled, *self._plain(head, line, step)]

    def _zone(self, statement: ast.Try | ast.With, number: int) -> list[ast.stmt]:
        """Returns the code for a `try` or a `with`, which stays a real one with a loop of its own inside."""
        line, body, point = statement.lineno, self._body, Point(number)
        zone, entry = copy.copy(statement), body.start(statement.body, point)
        zone.body = filled(
            "if _state == PLAIN:\n    _state = ENTRY", line, PLAIN=state_of(point, True), ENTRY=state_of(entry)
        )
        zone.body += self._machine(statement.body)
        if isinstance(zone, ast.With):
            zone.items = list(map(self._whole, zone.items))
            for item in zone.items:
                noted = "((_noted := _hooks.note(ITEM))[1], _manager := _manager or _noted[0], _noted := None)[0]"
                item.context_expr = expression(noted, line, ITEM=item.context_expr)
            # A manager that swallows an exception leaves the counter inside.
            parts = {"FIRST": state_of(point), "END": 4 * body.ends[number], "AFTER": state_of(body.following[number])}
            ended = "_manager = OUTER\nif FIRST <= _state < END:\n    _state = AFTER"
            outer = (f".outer{number}",)
            inner = [*filled("OUTER = _manager", line, OUTER=outer), zone, *filled(ended, line, OUTER=outer, **parts)]
        else:
            zone.handlers = list(map(copy.copy, zone.handlers))
            for handler in zone.handlers:
                handler.body = [
                    *self._go(body.start(handler.body, point), handler.lineno),
                    *self._machine(handler.body),
                ]
            zone.orelse, zone.finalbody = self._machine(zone.orelse), list(map(self._whole, zone.finalbody))
            inner = [zone]
        return filled("if _state != HOOK:\n    ZONE\n    continue", line, HOOK=state_of(point), ZONE=inner)


HELPERS = (".locals", ".min", ".iter", ".unbound", ".require_bound")


def compiled(body: Body, definition: ast.stmt, free: Sequence[str], name: str, qualname: str) -> CodeType:
    """Compiles a function that has these free variables, as if it stood in the user's file."""
    (outer,) = filled("def _outer(): INNER", definition.lineno, INNER=[definition])
    outer.args.args = [ast.copy_location(ast.arg(variable), outer) for variable in free]  # type: ignore[attr-defined]
    code = compile(ast.Module([outer], []), body.file, "exec", body.flags & _FUTURES, dont_inherit=True)
    for _ in range(2):
        code = [constant for constant in code.co_consts if type(constant) is CodeType][-1]
    return _renamed(code, code.co_qualname, qualname).replace(co_name=name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    constants = tuple(_renamed(x, old, new) if type(x) is CodeType else x for x in code.co_consts)
    return code.replace(co_consts=constants, co_qualname=code.co_qualname.replace(old, new, 1))


def driver_of(body: Body, splits_all: bool = False) -> CodeType:
    """Returns a driver's code, over the body's cells and HELPERS. With `splits_all`, hooks see NumPy's calls."""
    if splits_all not in body.compiled:
        definition = _Writer(body, splits_all).function()
        body.compiled[splits_all] = compiled(body, definition, (*body.cells, *HELPERS), body.name, body.qualname)
    return body.compiled[splits_all]


def inner_code(body: Body, node: ast.FunctionDef | ast.Lambda) -> CodeType:
    """Returns the code of a function that the body defines."""
    if node not in body.compiled:
        arguments = copy.copy(node.args)
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        is_lambda = isinstance(node, ast.Lambda)
        statements = [ast.copy_location(ast.Return(node.body), node)] if isinstance(node, ast.Lambda) else node.body
        definition = ast.copy_location(ast.FunctionDef(".inner", arguments, [*statements], [], None), node)
        vars(definition)["type_params"] = []
        name = "<lambda>" if is_lambda else node.name  # type: ignore[union-attr]
        code = body.compiled[node] = compiled(body, definition, body.cells, name, f"{body.qualname}.<locals>.{name}")
        remember(code, definition)
    return body.compiled[node]
