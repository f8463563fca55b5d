"""Executes statements. One that is not understood ends the path with an exit, from which CPython runs it."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from taut.frontend import composites, folds, members, operators, rows, wrapping
from taut.frontend.body import LOOPS, Point, blocks_of, targets_of
from taut.frontend.builder import Frame, NeedsSettling
from taut.frontend.expressions import RESULT, Expressions
from taut.frontend.flow import Join, Unmergeable
from taut.frontend.values import (
    UNBOUND,
    UNKNOWN,
    Deferred,
    FailsAfterWrite,
    LoudErrors,
    Made,
    NeedsUnrolling,
    Note,
    Scalar,
)
from taut.functions import Raises, Unsupported
from taut.ir import program as ir
from taut.runtime.routes import Held, Item
from taut.syntax.operators import STEMS

_LEFT_TO_PYTHON = {
    "ClassDef": "it defines a class",
    "Match": "it has a `match`",
    "AsyncFunctionDef": "it defines a coroutine",
}


@dataclass
class OpenLoop:
    """A loop that is being read, with the joins for its `continue` and its `break`."""

    frame: Frame
    again: Join
    after: Join
    can_unroll: Callable[[], bool]


class Unroll(Exception):
    """The innermost loop that can be should be written out."""


class Statements(Expressions):
    """The layer that executes statements. It has one `_execute_` method for each kind of node."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.is_explaining = False  # it reads on past what CPython would run, for `explain`
        self.loops: list[OpenLoop] = []
        self.counts_iterations: bool
        self._first_notes: dict[ast.stmt, Note] = {}
        self.is_inlined = False  # the last call was read in place, and CPython could have taken over inside it
        self.raising = 0  # how many open blocks end by raising an exception, and are reached only sometimes

    def run_call(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any], is_resumable: bool) -> Any:
        raise NotImplementedError

    def go_to(self, point: Point) -> None:
        frame = self.frame
        frame.point, frame.live, frame.last_uses = point, frame.body.live[point], frame.body.last_uses(point)

    def run_block(self, block: Sequence[ast.stmt], entry: Point | None = None) -> None:
        """Executes statements. `entry` is where to start, if that is further on or further in."""
        body = self.frame.body
        is_raising = bool(block) and isinstance(block[-1], ast.Raise) and self.depth > 0
        self.raising += is_raising
        try:
            for statement in block:
                number = body.numbers[id(statement)]
                if self.is_reachable and (entry is None or entry.statement < body.ends[number]):
                    if entry is None or entry == Point(number):
                        self.guarded(Point(number), statement, lambda: self._execute(statement))  # noqa: B023
                    else:
                        self._enter_inside(statement, number, entry)
                    entry = None
        finally:
            self.raising -= is_raising

    def _enter_inside(self, statement: ast.stmt, number: int, entry: Point) -> None:
        block = self.frame.body.block_with(statement, entry)
        if isinstance(statement, LOOPS) and block is not statement.orelse:
            self._loop(statement, entry)
        else:
            self.run_block(block, entry)
            if isinstance(statement, ast.Try) and block is statement.body:
                self.run_block(statement.orelse)

    def guarded(self, point: Point, statement: ast.stmt, action: Callable[[], None]) -> None:
        """Does something at a point from which CPython can take over, and has it do so if that is not understood."""
        frame, logs_stores = self.frame, self.logs_stores
        if not frame.is_resumable:
            self.go_to(point)
            self.at(statement)
            action()
            del self.held[frame.held :]
            return
        self.state.is_dirty |= logs_stores  # this is inside a statement that has logged its own
        try:
            self._attempt(point, statement, action)
        finally:
            self.logs_stores = logs_stores

    def _attempt(self, point: Point, statement: ast.stmt, action: Callable[[], None]) -> None:
        """Reads a statement again after each refusal that has a remedy, and otherwise leaves it to CPython."""
        frame, must_settle, must_log = self.frame, False, False
        while True:
            self.go_to(point)
            self.at(statement)
            self.has_earlier_work = self.logs_stores = False
            if must_settle or self.state.is_dirty:
                self.settle()
            if self.state.is_dirty:
                self.take_checkpoint()
            mark, self.has_earlier_work = self.mark(), not self.state.is_settled
            try:
                self.logs_stores = must_log
                action()
                del self.held[frame.held :]
                self.logs_stores = False
                self.state.is_dirty |= must_log
                self._end_statement(point)
                return
            except NeedsSettling:
                assert not must_settle, "a settled statement asked to be settled"
                must_settle = True
            except Unsupported as error:
                self.logs_stores = False
                if isinstance(error, FailsAfterWrite) and not must_log:
                    must_log = True
                    self.undo(mark)
                    continue
                rows.want(self, getattr(error, "owner", None))
                if isinstance(error, NeedsUnrolling) and any(loop.can_unroll() for loop in reversed(self.loops)):
                    raise Unroll from None
                note = self.note(error)
                if isinstance(error, Deferred):  # in a loop, what it uses may be its own result
                    note = self._first_notes.get(statement, note)
                self._first_notes.setdefault(statement, note)
                self.undo(mark)
                self.go_to(point)
                container = self._changing_container(error)
                if container is None:
                    self._leave_to_python(statement, point, note)
                    return
                if not self.is_explaining:  # the next program gets it as a real one
                    self.notes.append(note)
                    self.leave(is_plain=False)
                    return
                self.frozen.add(container)
                self.notes.append(
                    Note(f"it makes a {container.kind.__name__} that changes as the program runs", note.location)
                )
                continue
            self.undo(mark)

    def _changing_container(self, error: Unsupported) -> Made | None:
        """Returns the list or dict that an error blames, if it is older than the statement and can be handed over."""
        owner = error.owner if isinstance(error, Unmergeable) and (error.owner, None) in self.state.values else None
        return owner if type(owner) is Made and owner.kind in (list, dict) and owner not in self.frozen else None

    def _end_statement(self, point: Point) -> None:
        self.has_earlier_work = False
        if self.is_reachable:
            self.flush_stores()
            if self.state.is_dirty and not self.state.is_settled:
                self.frame.live |= self.frame.body.live_after[point.statement]
                self.settle()

    def _leave_to_python(self, statement: ast.stmt, point: Point, note: Note) -> None:
        """Ends the path at a statement. For `explain` it reads on, with the statement's targets unknown."""
        if not self.raising:
            self.notes.append(note)
        if not self.is_explaining or self.raising or isinstance(statement, ast.Raise):
            self.leave()
            return
        self.has_earlier_work = False
        self.settle()
        self.state.is_dirty = True
        for name in targets_of(statement) - set(self.frame.body.globals):
            self.assign_name(name, UNKNOWN)
        if isinstance(statement, (ast.With, ast.Try)):
            self.run_block(statement.body)
        elif blocks_of(statement):
            for block in blocks_of(statement):
                with self.scope() as past:
                    self.jump_if(self.variable(np.dtype(bool)), past)
                    self.loops += [OpenLoop(self.frame, past, past, lambda: False)] * isinstance(statement, LOOPS)
                    try:
                        self.run_block(block)
                    finally:
                        del self.loops[len(self.loops) - isinstance(statement, LOOPS) :]
                    self.frame.live = self.frame.body.live_after[point.statement]
        elif isinstance(statement, ast.Return):
            self.return_value(UNKNOWN)

    def _execute(self, statement: ast.stmt) -> None:
        kind = type(statement).__name__
        method = getattr(self, f"_execute_{kind}", None)
        if method is not None:
            method(statement)
        elif kind not in ("Pass", "Global", "Nonlocal"):
            raise Unsupported(_LEFT_TO_PYTHON.get(kind, f"it has a statement of the kind {kind}"))

    def _execute_Raise(self, statement: ast.Raise) -> None:
        if self.frame.is_resumable or not self.depth:
            raise Raises
        self.fail()

    def fail(self) -> None:
        """Ends this path by handing the last checkpoint to CPython, which will raise."""
        self.emit(ir.Leave(self.exit()))
        self.is_reachable = False

    def _value_of(self, statement: ast.Expr | ast.Assign | ast.AnnAssign | ast.Return) -> Any:
        """Evaluates a statement's value. If that is one call of a helper, CPython can take over inside it."""
        frame, node = self.frame, statement.value
        if (
            not isinstance(node, ast.Call)
            or not frame.is_resumable
            or folds.may_be_fold(node)
            or folds.may_be_table(node)
            or composites.without_object(self, node)
        ):
            return None if node is None else self.hold(node)
        call = self.prepare_call(node)
        targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", statement)]
        names = (
            x.id
            for target in targets
            if target is not statement
            for x in ast.walk(target)
            if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)
        )
        after = (
            frozenset()
            if isinstance(statement, ast.Return)
            else frame.body.live_after[frame.point.statement] - targets_of(statement)
        )
        frame.live_in_call = after | frozenset(names) | (frame.live & frame.body.kept[frame.point.statement])
        self.is_inlined = False
        value = self.run_call(*call, is_resumable=True)
        self.held[frame.held :] = [value]
        can_fail = not all(isinstance(target, (ast.Name, ast.Expr, ast.Return)) for target in targets)
        if self.is_reachable and can_fail and self.is_inlined and (self.state.is_dirty or self.state.writes):
            self.settle()
            self.state.values[frame, ".returned"] = value
            self.take_checkpoint()
            del self.state.values[frame, ".returned"]
        return value

    def _execute_Expr(self, statement: ast.Expr) -> None:
        self._value_of(statement)

    def _execute_Assign(self, statement: ast.Assign | ast.AnnAssign) -> None:
        if statement.value is None:
            return
        value = self._value_of(statement)
        if self.is_reachable:
            self._assign_all(statement.targets if isinstance(statement, ast.Assign) else [statement.target], value)

    _execute_AnnAssign = _execute_Assign

    def _assign_all(self, targets: Sequence[ast.expr], value: Any) -> None:
        frame = self.frame
        frame.live |= frame.body.live_after[frame.point.statement]
        if type(value) is Scalar and value.node.args and not self.is_graph:
            self.emit(ir.Let(value.node))
        for target in targets:
            self.assign(target, value)
        self.assigned(value)

    def assigned(self, value: Any) -> None:
        """Tells `finite=True` of a value that a statement has assigned."""

    def _execute_AugAssign(self, statement: ast.AugAssign) -> None:
        target, stem = statement.target, STEMS[type(statement.op)]
        owner = None if isinstance(target, ast.Name) else self.hold(target.value)
        key = self.hold(target.slice) if isinstance(target, ast.Subscript) else None
        if isinstance(target, ast.Subscript):
            old = members.getitem(self, owner, key)
        else:
            old = (
                self.evaluate(target)
                if isinstance(target, ast.Name)
                else self.bound(members.attribute(self, owner, target.attr), target.attr)
            )
        self.held.append(old)
        other = self.wrapped(statement.value)
        self.at(statement)
        if wrapping.is_integer(self.read(old)):
            new = wrapping.checked(self, wrapping.apply(self, stem, wrapping.Wrapped(old), other))
        else:
            new = operators.in_place(self, stem, old, wrapping.checked(self, other))
        self.held.append(new)
        if isinstance(target, ast.Subscript):
            members.setitem(self, owner, key, new)
        elif isinstance(target, ast.Name):
            self._assign_all([target], new)
        elif new is not self.read(old) or not self.is_plainly_stored(self.single(owner), target.attr):
            self.set_attribute(self.single(owner), target.attr, new)

    def _execute_Delete(self, statement: ast.Delete) -> None:
        for target in statement.targets:
            if not isinstance(target, ast.Name) or target.id in self.frame.cells:
                raise Unsupported("it deletes something other than a variable")
            self.evaluate(target)
            self.assign_name(target.id, UNBOUND)

    def _execute_FunctionDef(self, statement: ast.FunctionDef) -> None:
        decorators = list(map(self.hold, statement.decorator_list))
        function = self._evaluate_Lambda(statement)
        for decorator in reversed(decorators):
            function = self.call_value(decorator, [function], {})
        self.assign_name(statement.name, function)

    def _module(self, name: str | None) -> Any:
        module = self.lookup(Item(Held(sys.modules), name))
        if module is UNBOUND or self.read(module) is None:
            raise Unsupported(f"it imports {name}")
        return self.read(module)

    def _execute_Import(self, statement: ast.Import) -> None:
        for alias in statement.names:
            module, top = self._module(alias.name), alias.name.partition(".")[0]
            self.assign_name(alias.asname or top, module if alias.asname else self._module(top))

    def _execute_ImportFrom(self, statement: ast.ImportFrom) -> None:
        if statement.level:
            raise Unsupported("it has a relative import")
        for alias in statement.names:
            self.assign_name(
                alias.asname or alias.name,
                self.bound(self.attribute(self._module(statement.module), alias.name), alias.name),
            )

    def _execute_Assert(self, statement: ast.Assert) -> None:
        self.check(operators.truth(self, self.hold(statement.test)))

    def _execute_Return(self, statement: ast.Return) -> None:
        if self.frame.locals is not None and self.frame.body.has_finally_around(statement):
            raise Unsupported("it returns through a `finally`")
        value = self._value_of(statement)
        if self.is_reachable:
            self.return_value(self.kept(value))

    def return_value(self, value: Any) -> None:
        """Returns from the innermost frame."""
        frame = self.frame
        frame.has_returned = True
        if frame.returned is None:
            self.finish(value)
            return
        values = {key: content for key, content in self.state.values.items() if key[0] is not frame}
        self.state.values = values | {(frame.returned, RESULT): value}
        self.jump(frame.returned)

    def _arriving(self, point: Point) -> Callable[[], None]:
        """Returns the callback for a scope whose paths meet at this point."""
        frame = self.frame

        def arriving() -> None:
            frame.live = frame.body.live[point]
            self.has_earlier_work = self.has_earlier_work and not frame.is_resumable

        return arriving

    def _execute_If(self, statement: ast.If) -> None:
        body = self.frame.body
        after, depth = body.following[body.numbers[id(statement)]], self.depth
        with self.scope(self._arriving(after)) as end:
            with self.scope(self._arriving(body.start(statement.orelse, after))) as otherwise:
                edges = len(self.edges)
                self.jump_when(statement.test, False, otherwise)
                self.depth += self.is_reachable and len(self.edges) > edges
                self.run_block(statement.body)
                if self.is_reachable:
                    self.jump(end)
            self.run_block(statement.orelse)
        self.depth = depth

    def _execute_Try(self, statement: ast.Try) -> None:
        """Reads only the body, since compiled code leaves to CPython before anything is raised."""
        if statement.finalbody:
            raise Unsupported("it has a `finally`")
        self.require_no_warnings(statement)
        self.run_block(statement.body)
        self.run_block(statement.orelse)

    def require_no_warnings(self, statement: ast.Try) -> None:
        names = (x for handler in statement.handlers if handler.type for x in ast.walk(handler.type))
        if any(str(getattr(x, "id", None) or getattr(x, "attr", "")).endswith("Warning") for x in names):
            raise Unsupported("it catches warnings, which kernels do not give")

    def _execute_With(self, statement: ast.With) -> None:
        for item in statement.items:
            call = item.context_expr
            if (
                not isinstance(call, ast.Call)
                or item.optional_vars
                or call.args
                or self.known(self.evaluate(call.func)) is not np.errstate
            ):
                raise Unsupported("it enters a context manager")
            if not all(getattr(keyword.value, "value", None) in ("ignore", "warn") for keyword in call.keywords):
                raise LoudErrors
        self.run_block(statement.body)

    def _loop(self, statement: ast.For | ast.While, entry: Point | None) -> None:
        raise NotImplementedError
