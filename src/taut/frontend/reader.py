"""Reads a call, or the rest of one, into a program."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from taut import graph
from taut.frontend import rows, selections
from taut.frontend.body import Body, Point
from taut.frontend.builder import Frame
from taut.frontend.calls import Calls
from taut.frontend.driver import CREDIT
from taut.frontend.exits import Boxer, Call, Host
from taut.frontend.finite import Watch
from taut.frontend.guards import key_of
from taut.frontend.labels import is_labelled_type
from taut.frontend.values import Array, Made, Note, Outside, Reference, Scalar, Selected
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.leaves import CONSTANT, INPUT, SIZE
from taut.graph.node import READING
from taut.ir import program as ir
from taut.runtime.routes import Argument, Guard, Item, Source
from taut.tensors import Tensor

_GUARDS, _PYTHON_GUARD = 30, 120  # that run in a microsecond, and how many of them one in Python costs


class ReaderHost(Host, Protocol):
    """What a reader needs of `regions.Session`, beyond what its exits do."""

    name: str
    package: str
    watch: Watch | None

    def adopt(self, array: Any) -> Any: ...

    def as_tensors(self, value: Any) -> Any: ...

    def concluding(self, rest: Callable[[], Any], has_tensors: bool, *arguments: Any) -> Callable[[], Any]:
        """Wraps the rest of a call in what must follow once CPython has ended it."""


class Reading(NamedTuple):
    """A program, and the guards under which it is right."""

    program: ir.Program
    guards: list[Guard]
    sources: list[Source]
    notes: list[Note]  # of the lines that it leaves to CPython
    is_plain: bool  # it only calls the function
    names: list[str]  # of all that it reads, for `explain`
    gpu: Any = None  # the `Device` that its arrays are on


class Reader(Calls):
    """The whole interpreter. Each one reads one program. This top layer also does `finite=True` and tensors."""

    host: ReaderHost

    def __init__(
        self, host: ReaderHost, arguments: Sequence[Any], seen: dict[Any, Any], is_graph: bool = False
    ) -> None:
        super().__init__(arguments, seen, host.package, is_graph)
        self.host, self.counts_iterations = host, host.watch is not None
        self.is_plain = self._is_final = self._has_suspects = False
        self._final: set[ir.View] = set()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Lets new nodes record their lines, and clears the reader at the end."""
        token = READING.set(self.place)
        try:
            yield
        finally:
            READING.reset(token)
            self.facts.agreement.listener = None
            self.facts.varies.clear()
            vars(self).clear()  # its cycles must not keep the user's objects alive

    def obstacle(self) -> str | None:
        """Returns why the arguments leave the whole call to CPython, if they do."""
        for position, value in enumerate(self.arguments):
            if hasattr(type(value), "__array_ufunc__") and not self.understands(Argument(position), value):
                return f"an argument is a {type(value).__name__}, which gives operations its own meaning"
        return None

    def understands(self, source: Source, array: Any) -> bool:
        return type(array) is np.ndarray or isinstance(array, Tensor) or is_labelled_type(type(array))

    @staticmethod
    def replacement_for(callee: Any) -> Any:
        """Returns what the lines left to CPython must call in place of a library's function, or None."""
        return None

    def _done(self, block: ir.Block) -> Reading:
        if ir.has_loops(block):
            for position in range(len(self.arguments)):  # for a long loop to try its guards again
                self.given(Argument(position))
        program = ir.Program(self.host.name, self.inputs, block, self.facts, self.apart())
        if kinds := {kind for x in ir.walk(block) if isinstance(x, ir.Access) for kind in x.kinds}:
            program.assigned = self._containers(self.assigned_dicts(), kinds)
            program.guarded = program.assigned + self._containers(self.guarded_containers(), kinds)
        guards = self.all_guards()
        program.overhead = self.overhead + sum(_PYTHON_GUARD if x.test == "passes" else 1 for x in guards) // _GUARDS
        if self.host.watch is not None:  # only compiled code can say where a bad value began
            program.overhead = -CREDIT
        read = map(self.source_name, (*self.sources, *(guard.source for guard in guards)) if self.is_explaining else ())
        names = list(dict.fromkeys(name for name in read if name != "an input" and "__" not in name))
        return Reading(program, guards, self.sources, self.notes, self.is_plain, names)

    def _containers(self, sources: list[Source], kinds: set[type]) -> list[tuple[ir.Object, type]]:
        found = {key_of(source): source for source in sources if type(self.example(source)) in kinds}
        return [(self.given(source), type(self.example(source))) for source in found.values()]

    def read_call(self, call: Call, obstacle: str | None = None) -> Reading:
        """Reads a call from its start. With an obstacle, the program only calls the plain function."""
        self.call, block = call, self.block
        self.take_checkpoint()
        for source in call.arguments:
            self.guard(source, "type", type(self.example(source)))
        rows.open_texts(self)
        mark = self.mark()
        try:
            if obstacle is not None:
                raise Unsupported(obstacle)
            value = self.call_with(call, is_resumable=True)
            if self.is_reachable:
                self.finish(value)
        except Unsupported as error:
            note = self.note(error)
            self.undo(mark)
            self.notes[:], self.is_plain = [note], True
            self.emit(self.plain_call())
        return self._done(block)

    def plain_call(self) -> ir.Statement:
        call = self.call
        assert call is not None
        kinds = [type(self.example(source)) for source in call.arguments]
        if self.host.watch or call.keywords or any(issubclass(x, (Tensor, tuple, list, dict)) for x in kinds):
            return ir.Leave(self.exit())
        return ir.Return(ir.Apply(operator.call, (self.plain_callee(), *map(self.given, call.arguments))))

    def call_with(self, call: Call, is_resumable: bool) -> Any:
        values = [self.unwrapped(Outside(source)) for source in call.arguments]
        count = len(values) - len(call.keywords)
        keywords = dict(zip(call.keywords, values[count:], strict=True))
        return self.run_call(Outside(call.callee), values[:count], keywords, is_resumable)

    def unwrapped(self, value: Outside) -> Any:
        """Reads a tensor at once, since the body sees its array even where it only passes that on."""
        return self.read(value) if issubclass(type(self.example(value.source)), Tensor) else value

    def read_rest(self, body: Body, point: Point, is_compiled: bool = True) -> Reading:
        """Reads from a point that CPython has reached. The one argument is the dict of its variables."""
        variables, block = Argument(0), self.block
        names = self.example(source := Item(variables, ".globals"))
        self.guard(source, "is", names)
        cells = {name: Outside(Item(Item(variables, ".cells"), k)) for k, name in enumerate(body.cells)}
        self.frames.append(Frame(body, names, cells, True, variables))
        self.has_loops = body.has_loops
        self.most_values //= 4 if body.has_loops else 1  # each iteration may bring another
        self.go_to(point)
        self.take_checkpoint()
        rows.open_texts(self)
        mark = self.mark()
        try:
            zone, after = self._zone_of(body, point)
            if not is_compiled:
                raise Unsupported("it gains nothing")
            self.run_block(zone, point)
            if self.is_reachable:
                self.go_to(after)
                if zone is body.definition.body:
                    self.finish(None)
                else:
                    self.frame.live |= body.kept[body.numbers[id(zone[-1])]]
                    self.leave(is_plain=False)
        except Unsupported:
            self.undo(mark)
            self.go_to(point)
            self.leave()
        return self._done(block)

    def _zone_of(self, body: Body, point: Point) -> tuple[Sequence[ast.stmt], Point]:
        """Returns the block that a program must stay in, since CPython acts at its end, and the point after it."""
        zone, after = body.definition.body, Point(len(body.statements))
        for number, statement in enumerate(body.statements[: point.statement]):
            if point.statement < body.ends[number] and isinstance(statement, (ast.With, ast.Try)):
                inner = body.block_with(statement, point)
                if isinstance(statement, ast.Try):
                    self.require_no_warnings(statement)
                elif self.read(Outside(Item(Argument(0), ".manager"))):
                    raise Unsupported("it catches warnings")
                if (
                    isinstance(statement, ast.With)
                    or statement.finalbody
                    or inner not in (statement.body, statement.orelse)
                ):
                    zone, after = inner, body.following[body.numbers[id(inner[-1])]]
        return zone, after

    def finish(self, value: Any) -> None:
        self._is_final = self.call is not None
        try:
            super().finish(value)
        finally:
            self._is_final = False

    def result(self, value: Any, boxer: Boxer) -> ir.Object:
        boxed = boxer.box(value)
        if self.call is None:
            return boxed
        parts = [x for x in self.reachable_from([value]) if type(x) not in (tuple, Made)]
        is_checked = all(type(x) is Array and x.storage.layout in self._final for x in parts if x is not None)
        assigned = [
            x for (owner, _), x in self.state.values.items() if type(owner) is Reference and type(x) is not tuple
        ]
        if self.host.watch is not None and (self._has_suspects or assigned or not is_checked):
            is_input = type(value) is Array and value.storage.is_outside
            name = f"the input {self.source_name(self.source_of(value.storage))}" if is_input else None
            boxed = ir.Apply(partial(self.host.watch.finished, name=name), (boxed, boxer.items(assigned)))
        if not self.saw_tensors:
            return boxed
        is_own = type(value) is Array and value.is_base is True and not (value.is_scalar or self.has_loops)
        is_own = is_own and value.view.buffer.number > 0 and len(value.view.buffer.overlaps) == 1
        return ir.Apply(self.host.adopt if is_own and not self._written else self.host.as_tensors, (boxed,))

    def continued(self, rest: ir.Object) -> ir.Object:
        assert self.call is not None
        if self.host.watch is None and not self.saw_tensors:
            return rest
        return ir.Apply(self.host.concluding, (rest, ir.Held(self.saw_tensors), *map(self.given, self.call.arguments)))

    def _alarm(self, binding: Sequence[bool]) -> ir.Alarm:
        assert self.host.watch is not None
        self._has_suspects |= not all(binding)
        counts = [self.get(key) for key, _ in self.counters]
        function = partial(self.host.watch.alarm, binding, [location for _, location in self.counters])
        return ir.Alarm(function, tuple(map(self.scalar_node, counts)))

    def _is_callers(self, view: ir.View) -> bool:
        return self.call is not None and min(view.buffer.overlaps) < 0

    def alarm(self, results: Sequence[ir.View], writes: Sequence[ir.View]) -> ir.Alarm | None:
        if self.host.watch is None:
            return None
        self._final.update(results if self._is_final else ())
        return self._alarm([*[self._is_final] * len(results), *map(self._is_callers, writes)])

    def selectable(self, selected: Selected) -> Node:
        """Clears what the mask discards, since a bad value there is no suspect."""
        if self.host.watch is None or selected.whole.dtype.kind not in "fc":
            return selected.whole
        return graph.where(selections.stretched_mask(selected), selected.whole, 0)

    def store(self, array: Array, value: Node) -> None:
        self._watch(value, self._is_callers(array.view))
        super().store(array, value)

    def assigned(self, value: Any) -> None:
        if type(value) is Scalar and value.node.args:
            self._watch(value.node, False)

    def _watch(self, node: Node, is_binding: bool) -> None:
        """Emits the test of one scalar for `finite=True`. A binding one must be finite, and others are suspects."""
        if self.host.watch is None or self.is_graph or node.dtype.kind != "f":
            return
        leaves = [x for x in graph.topological([node]) if x.op in (INPUT, SIZE)]
        is_bad = self.apply("logical_not", self.apply("isfinite", node))
        for leaf in leaves if not is_binding else ():  # only where it begins is a suspect
            test = self.apply("not_equal", leaf, leaf) if leaf.dtype.kind == "c" else self.apply("isfinite", leaf)
            is_bad = self.apply("logical_and", is_bad, test)
        alarm = self._alarm([is_binding])

        def sound(*values: Any) -> tuple[()]:
            alarm.function([node], dict(zip(leaves, values, strict=False)), *values[len(leaves) :])
            return ()

        operands = (*(ir.Number(x, x.dtype.type) for x in leaves), *(ir.Number(x, int) for x in alarm.scalars))
        call = ir.Call(ir.Apply(sound, operands), [], self.exit_for_errors(), "", None)
        if is_bad.op is not CONSTANT or is_binding:
            self.emit(ir.If(is_bad, [call]))

    def called(self, name: str, arrays: Sequence[Array]) -> None:
        if self.host.watch is not None and any(array.dtype.kind in "fc" for array in arrays):
            self._has_suspects = True
            operands = tuple(ir.ArrayOf(array.view, False, False, borrowed=True) for array in arrays)
            call = ir.Apply(partial(self.host.watch.called, name, self.location), operands)
            self.emit(ir.Call(call, [], self.exit_for_errors(), "", None))
