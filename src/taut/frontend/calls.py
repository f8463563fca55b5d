"""Calls. The user's own functions are read in place of the call, and others are looked up."""

from __future__ import annotations

import ast
import heapq
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from taut.frontend import (
    builtins,
    composites,
    containers,
    derivatives,
    distance_prelude,
    folds,
    generators,
    iteration,
    legacy_random,
    list_prelude,
    loop_prelude,
    matrix_prelude,
    methods,
    numbers,
    numpy_prelude,
    operators,
    prelude,
    routines,
    rows,
    search_prelude,
    set_prelude,
)
from taut.frontend.body import Body, Point, body_of
from taut.frontend.builder import Frame
from taut.frontend.expressions import RESULT
from taut.frontend.generators import Stream
from taut.frontend.inputs import is_prelude
from taut.frontend.recursion import CallsItself, Subroutines
from taut.frontend.values import (
    UNBOUND,
    Array,
    Choice,
    FailsAfterWrite,
    Function,
    Made,
    ManyItems,
    Method,
    NeedsUnrolling,
    Outside,
    Recursive,
    Reference,
    Scalar,
    is_constant,
    name_of,
    type_of,
)
from taut.functions import Raises, Unsupported
from taut.graph import Location, Size
from taut.graph.sizes import symbols_of
from taut.ir import program as ir
from taut.ir.facts import TINY
from taut.runtime.routes import Attribute, Held, Item

_MAX_DEPTH = 24
_MOST_TREE_CALLS = 300  # that are read in place
_IN_LOOPS = loop_prelude.FUNCTIONS | matrix_prelude.FUNCTIONS | search_prelude.FUNCTIONS
_ANYWHERE = prelude.FUNCTIONS | set_prelude.FUNCTIONS


def _scipy_prelude(function: Any) -> Callable[..., Any] | None:
    return matrix_prelude.of_scipy(function) or distance_prelude.of_scipy(function)


class Calls(Subroutines):
    """The layer that inlines the user's functions, and finds what stands for any other."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.bodies: set[Body] = set()  # that have been read
        self._tree_calls = 0
        self._obstacles: dict[CodeType, str] = {}  # why an open function that calls itself cannot be a subroutine

    def call_value(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.run_call(callee, args, kwargs, is_resumable=False)

    def _evaluate_Call(self, node: ast.Call) -> Any:
        """Evaluates a call. A generator expression with few items is written out, and one with many is a loop."""
        write_out = partial(super()._evaluate_Call, node)
        if folds.may_be_table(node) and (table := self._table(node)) is not NotImplemented:
            return table
        if (directly := composites.without_object(self, node)) is not None:
            return directly()
        if node.keywords or self.is_graph or not folds.may_be_fold(node):
            return write_out()
        function, (expression,) = self.known(self.evaluate(node.func)), node.args
        if not folds.is_fold(function):
            return write_out()
        if not isinstance(expression, ast.GeneratorExp):
            expression = folds.over(self.frame.body, expression)
        elif function in (any, all):  # which must stop early
            return self._folded(function, expression)
        return self._written_out_or_folded(write_out, function, expression)

    def _table(self, node: ast.Call) -> Any:
        """Reads `np.array` of a list comprehension as a loop that fills the array, or returns NotImplemented."""
        if self.is_graph or self.is_model or self.is_deriving:
            return NotImplemented
        self.frame.last_uses = {}  # its parts are evaluated twice
        return self._unless_unsupported(partial(self._filled_table, node))

    def _filled_table(self, node: ast.Call) -> Any:
        (expression,) = node.args
        assert isinstance(expression, ast.ListComp)
        if not any((function := self.known(self.evaluate(node.func))) is x for x in (np.array, np.asarray)):
            raise Unsupported("it makes a list")
        items = self.known(self.hold(expression.generators[0].iter))
        loop = iteration.of(self, items)
        if iteration.has_items(self, loop) or iteration.fixed_count(self, loop, TINY) is not None:
            raise Unsupported("its few items are better written out")
        self.require(count := iteration.count(self, loop), 1)
        self.settle()
        mark, symbols, buffers = self.mark(), self.facts.count, len(self.buffers)
        first = self.single(self._fold(folds.first_row, expression, [items, function]))
        self.settle()
        block = self.block[mark.lengths[0] :]
        written = (view for statement in ir.running(block) for view in ir.targets(statement))
        has_calls = any(isinstance(statement, ir.Recurse) for statement in ir.running(block))
        if has_calls or any(min(view.buffer.overlaps) <= buffers for view in written):
            raise Unsupported("a later item may change an earlier one")
        if type(first) is not Array or any(
            x.order > symbols and not self.facts.is_early(Size.of(x)) for x in symbols_of(*first.view.shape)
        ):
            raise Unsupported("its items may differ in shape")
        self.undo(mark)
        shape = tuple(numbers.integer(self, length) for length in (count, *first.view.shape))
        self.held.append(table := builtins.call_function(self, np.empty, [shape, first.dtype], {}))
        self._fold(folds.all_rows, expression, [items, function, table, enumerate])
        return table

    def _evaluate_ListComp(self, node: Any) -> Any:
        return self._written_out_or_folded(partial(super()._evaluate_ListComp, node), list, node)

    def _written_out_or_folded(self, write_out: Callable[[], Any], function: Any, expression: Any) -> Any:
        mark, self.frame.last_uses = self.mark(), {}  # it may be evaluated twice
        try:
            return write_out()
        except (NeedsUnrolling, ManyItems):
            if self.is_graph:
                raise
        self.undo(mark)
        return self._folded(function, expression)

    def _fold(self, function: Any, expression: ast.GeneratorExp | ast.ListComp, given: list[Any]) -> Any:
        """Reads a comprehension as a call of the function that `folds` makes of it."""
        if any(isinstance(x, (ast.NamedExpr, ast.Lambda)) for x in ast.walk(expression)):
            raise Unsupported("it assigns a variable or makes a function inside a generator expression")
        frame = self.frame
        own = {*frame.body.variables, *frame.cells, *(name for scope in frame.scopes for name in scope)}
        names = [name for name in folds.names_read(expression) if name in own]
        fold = Function(folds.code_of(frame.body, function, expression, names), frame.globals)
        return self._inline(fold, [*given, *(self.hold(ast.Name(name)) for name in names)], {}, is_resumable=False)

    def _folded(self, function: Any, expression: ast.GeneratorExp | ast.ListComp) -> Any:
        value = self._fold(function, expression, [self.hold(expression.generators[0].iter)])
        options = value.options if type(value) is Choice else (value,)
        if function is sum and builtins.SUM_IS_COMPENSATED and any(type_of(x) in (float, complex) for x in options):
            raise Unsupported(builtins.COMPENSATED_SUM)
        return value

    def require_callable(self, callee: Any) -> None:
        callee = self.single(callee)
        if is_constant(callee) and not (
            builtins.is_understood(callee)
            or callee in prelude.FUNCTIONS | numpy_prelude.FUNCTIONS
            or _scipy_prelude(callee)
        ):
            raise Unsupported(f"it calls {name_of(callee)}")

    def original(self, owner: Reference, name: Any) -> Any:
        return generators.borrowed(self, name, owner) if type(name) is Stream else super().original(owner, name)

    def writer_of(self, name: Any) -> Callable[[Any, Any], None] | None:
        return name.give_back if type(name) is Stream else None

    def run_call(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any], is_resumable: bool) -> Any:
        """Reads a call. With `is_resumable`, CPython can take over in the middle of the callee."""
        callee = self.single(callee)
        if type(callee) is Function:
            return self._inline(callee, args, kwargs, is_resumable)
        if type(callee) is Method:
            return self._call_method(callee, args, kwargs, is_resumable)
        if is_constant(callee) and callee in prelude.HEAPS:
            rows.want(self, heap := self.single(args[0]) if args else None)
            if containers.can_reach(self, heap) and not kwargs and len(args) == 1 + (callee is heapq.heappush):
                return containers.rearranged(self, callee, heap, args[1:])  # type: ignore[arg-type]
            if type(heap) is not Made or not rows.of(self, heap):
                raise Unsupported(f"it calls {callee.__name__} on something other than a list of numbers")
            return self.call_prelude(prelude.HEAPS[callee], args, kwargs)
        if is_constant(callee) and callee in list_prelude.JOINS and args and rows.item_shape(self, self.known(args[0])):
            return self.call_prelude(list_prelude.JOINS[callee], args, kwargs)
        if is_constant(callee) and (value := self._as_loop(callee, args, kwargs)) is not NotImplemented:
            return value
        if is_constant(callee) and callee in numpy_prelude.FUNCTIONS:
            return composites.run(self, numpy_prelude.FUNCTIONS[callee], args, kwargs)
        if is_constant(callee):
            return builtins.call_function(self, callee, args, kwargs)
        if self.is_a(callee, partial):
            function, given, named = (Outside(Attribute(callee.source, name)) for name in ("func", "args", "keywords"))
            return self.run_call(
                function, [*iteration.listed(self, given), *args], dict(self.keywords_of(named)) | kwargs, is_resumable
            )
        if type(callee) is Reference and getattr(callee.kind, "is_derivative", False):
            return derivatives.call(self, callee, args, kwargs)
        if type(callee) is Reference and getattr(callee.kind, "is_fused", False):
            raise Unsupported("it calls a fused function that has checks of its own")
        if (
            type(callee) is Reference
            and (x := composites.call_object(self, callee, args, kwargs)) is not NotImplemented
        ):
            return x
        if (method := self.special(callee, "__call__")) is None:
            is_named = type(callee) is Reference and not isinstance(callee.source, Held)
            raise Unsupported(f"it calls {self.source_name(callee.source) if is_named else name_of(callee)}")
        return self.run_call(method, args, kwargs, is_resumable)

    def _as_loop(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Reads a pure function as the loop that a prelude has for it, or returns NotImplemented."""
        own, changing = _IN_LOOPS.get(callee) or (_ANYWHERE.get(callee) or _scipy_prelude(callee), None)
        if own is None or self.is_graph or self.is_model or self.is_deriving:
            return NotImplemented
        is_fallback = is_prelude(self.frame.globals) and (changing is not None or own.__globals__ is self.frame.globals)
        if is_fallback or (changing is not None and not self.counters):
            return NotImplemented
        if all(self._is_fixed(x) for x in (args if changing is None else args[changing : changing + 1])):
            return NotImplemented
        return self._unless_unsupported(partial(self.call_prelude, own, args, kwargs))

    def _is_fixed(self, value: Any) -> bool:
        value = self.known(value)
        is_integer = type(value) is Scalar and numbers.is_integer(value)
        return self.facts.is_early(numbers.size(self, value)) if is_integer else is_constant(value)

    def _unless_unsupported(self, action: Callable[[], Any]) -> Any:
        """Returns what an action gives, or undoes it and returns NotImplemented if it is refused."""
        mark, place = self.mark(), self.place[0]
        try:
            return action()
        except FailsAfterWrite:
            raise
        except Unsupported:
            self.undo(mark)
            self.place[0] = place
            return NotImplemented

    def _call_method(self, method: Method, args: Sequence[Any], kwargs: dict[str, Any], is_resumable: bool) -> Any:
        function = self.read(method.function)
        if self.counters and (name := legacy_random.method_name(self, function, self.known(method.owner))):
            return legacy_random.call(self, name, self.known(method.owner), args, kwargs)
        if function == "sort" and type(self.known(method.owner)) is Array:
            return composites.run(self, numpy_prelude.sort, [method.owner, *args], kwargs)
        if type(function) is str:
            return methods.call_method(self, function, method.owner, args, kwargs)
        if type(function) is FunctionType and type(owner := self.known(method.owner)) is Reference:
            if methods.is_muted(self, function, owner):
                return None
            if (routine := routines.of_scipy(function.__get__(self.example(owner.source)))) is not None:
                self.guard(owner.source, "is", self.example(owner.source))
                return operators.numpy_call(self, routine, args, kwargs)
            if (value := composites.call_frozen(self, function.__name__, owner, args, kwargs)) is not NotImplemented:
                return value
        return self.run_call(function, [method.owner, *args], kwargs, is_resumable)

    def _default(self, function: Function, name: str, from_end: int | None) -> Any:
        if function.source is None and from_end is None:
            return dict(function.keyword_defaults).get(name, UNBOUND)
        if function.source is None:
            return dict(enumerate(function.defaults, -len(function.defaults))).get(from_end or 0, UNBOUND)
        holder = Attribute(function.source, "__kwdefaults__" if from_end is None else "__defaults__")
        return self.lookup(Item(holder, name if from_end is None else from_end))

    def _bind(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Matches arguments to parameters as CPython does."""
        code = function.code
        count, total = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        names, rest = code.co_varnames[:total], list(code.co_varnames[total:])
        values = dict(zip(names[:count], args, strict=False))
        named = {name: value for name, value in kwargs.items() if name in names[code.co_posonlyargcount :]}
        surplus, others = tuple(args[count:]), [(name, value) for name, value in kwargs.items() if name not in named]
        is_wrong = bool(values.keys() & named)
        values |= named
        for position, name in enumerate(names):
            if name not in values:
                values[name] = self._default(function, name, position - count if position < count else None)
        if code.co_flags & inspect.CO_VARARGS:
            values[rest.pop(0)], surplus = surplus, ()
        if code.co_flags & inspect.CO_VARKEYWORDS:
            values[rest.pop(0)], others = self.container(dict, others), []
        if is_wrong or surplus or others or any(value is UNBOUND for value in values.values()):
            raise Raises("TypeError")
        return values

    def _inline(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any], is_resumable: bool) -> Any:
        """Reads a call of one of the user's functions, and returns its result."""
        code = function.code
        try:
            body = body_of(code)
        except Unsupported as error:
            self.place[0] = self.place[0] or Location(code.co_filename, code.co_firstlineno)
            raise Unsupported(f"it calls {code.co_name}, and {error.reason}" if self.frames else error.reason) from None
        is_fold = code.co_varnames[:1] == (folds.FIRST_ITEMS,)
        values = self._bind(function, args if is_fold else list(map(self.kept, args)), kwargs)
        read, has_room = partial(self._read_body, function, body), len(self.frames) < _MAX_DEPTH
        if not any(frame.body is body for frame in self.frames):
            if not has_room:
                raise Unsupported("its helpers are nested too deeply")
            return self._outermost_call(function, values, read, is_resumable)
        if has_room and (self.is_graph or self._walks_a_tree(body, next(iter(values.values()), None))):
            return read(values, is_resumable)
        if any(routine.function.code is code for routine in self.subroutines):
            return self.call_again(function, values)
        is_plain = not (self.is_graph or self.is_model or self.is_deriving or self.is_on_gpu or self.counts_iterations)
        has_start = self.frames[0].locals is None or self.frames[0].body is not body
        if is_plain and has_start and code not in self._obstacles:
            raise CallsItself(code)
        raise Recursive(code.co_name, self._obstacles.get(code))

    def _walks_a_tree(self, body: Body, first: Any) -> bool:
        """Tells whether a recursive call goes on to another container, by a way that the data did not decide."""
        frames = [frame for frame in self.frames if frame.body is body]
        if self.depth or self._tree_calls >= _MOST_TREE_CALLS or not self.is_container(first):
            return False
        self._tree_calls += 1
        return not any(x.has_returned or self.read(x.first_argument) is self.read(first) for x in frames)

    def _outermost_call(
        self, function: Function, values: dict[str, Any], read: Callable[..., Any], is_resumable: bool
    ) -> Any:
        """Reads a body in place, or as a subroutine if it calls itself, or else in place as far as that call."""
        mark, code, held = self.mark(), function.code, self.held[:]
        flags = self.place[0], self.has_earlier_work, self.has_loops, self.logs_stores
        lives = [frame.live for frame in self.frames]

        def start_again() -> None:
            self.undo(mark)
            self.held[:], (self.place[0], self.has_earlier_work, self.has_loops, self.logs_stores) = held, flags
            for frame, live in zip(self.frames, lives, strict=True):
                frame.live = live

        try:
            return read(values, is_resumable)
        except CallsItself as found:
            if found.args[0] is not code:
                raise
        start_again()
        try:
            return self.recursion(function, values, partial(read, is_resumable=False))
        except Unsupported as error:
            if isinstance(error, FailsAfterWrite) and not self.logs_stores:
                raise
            self._obstacles[code] = error.reason
        start_again()
        try:
            return read(values, is_resumable)
        finally:
            del self._obstacles[code]

    def _read_body(self, function: Function, body: Body, arguments: dict[str, Any], is_resumable: bool) -> Any:
        """Reads a function's body in a new frame, and returns its result."""
        values = dict(arguments)
        cells = {name: Made(CellType) for name in body.own_cells} | dict(
            zip(function.code.co_freevars, function.cells, strict=True)
        )
        caller, place, held = self.frames[-1] if self.frames else None, self.place[0], self.held[:]
        frame = Frame(body, function.globals, cells, is_resumable and not self.is_graph)
        if frame.is_resumable and caller is not None:
            caller.live, self.held[:] = caller.live_in_call, []
        frame.held, frame.first_argument = len(self.held), next(iter(arguments.values()), None)
        self.has_loops |= body.has_loops and not (self.is_graph or self.is_deriving)
        for name in body.own_cells:
            self.state.values[cells[name], "cell_contents"] = values.pop(name, UNBOUND)
        self.state.values.update({(frame, name): value for name, value in values.items()})
        self.frames.append(frame)
        self.bodies.add(body)
        if caller is None and frame.is_resumable:
            self.state.is_dirty |= body.has_loops or self.is_on_gpu  # a failure then goes on from here, with hooks
            self._run_body(frame)
            return None
        with self.scope(lambda: self.frames.remove(frame)) as frame.returned:
            self._run_body(frame)
        self.place[0], self.is_inlined = place, frame.is_resumable
        self.held[:] = held[: len(held) * (not frame.is_resumable)]
        if not self.is_reachable and not frame.is_resumable:
            raise Raises
        return self.state.values.pop((frame.returned, RESULT), None)

    def _run_body(self, frame: Frame) -> None:
        self.run_block(frame.body.definition.body)
        if self.is_reachable:
            self.go_to(Point(len(frame.body.statements)))
            self.return_value(None)
