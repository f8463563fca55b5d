"""Functions that call themselves. Each is read as a subroutine, whose forms are widened until every call fits them.

CPython cannot take over inside one. Its writes are logged, and after a failure CPython runs it again from the start.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from taut.dtypes import BOOL
from taut.frontend import rows
from taut.frontend.builder import State
from taut.frontend.expressions import RESULT
from taut.frontend.flow import MOST_READINGS, Key, Link, NoResultYet, links_among
from taut.frontend.forms import Form, are_same
from taut.frontend.loops import Loops
from taut.frontend.values import SERIALS, Array, FailsAfterWrite, Function, Made, Reference
from taut.functions import Unsupported
from taut.graph import Node
from taut.ir import program as ir

_IS_RERUN = ContextVar("is_rerun", default=False)


def _rerun(call: Callable[[], Any]) -> Any:
    """Runs a recursion that has failed. If it is fused, each of its inner calls would otherwise try again, and fail."""
    token = _IS_RERUN.set(True)
    try:
        return call()
    finally:
        _IS_RERUN.reset(token)


class CallsItself(Exception):
    """The outermost open call of this code should be read again, as a subroutine."""


@dataclass
class _Signature:
    """The forms of what passes into a subroutine and out of it, by the entries of the state that hold those."""

    arguments: dict[Key, Form] = field(default_factory=dict)  # that differ from call to call
    changed: dict[Key, Form] = field(default_factory=dict)  # such as attributes, which pass both ways
    result: Form | None = None

    def copy(self) -> _Signature:
        return replace(self, arguments=dict(self.arguments), changed=dict(self.changed))


@dataclass(eq=False)
class _Subroutine:
    """A subroutine that is being read."""

    function: Function
    first_values: dict[str, Any]  # of the outermost call
    before: State
    symbols: int  # how many there were
    buffers: int
    signature: _Signature = field(default_factory=_Signature)
    assumed: _Signature = field(default_factory=_Signature)  # in the present reading
    entry: ir.Label = field(default_factory=ir.Label)
    head: State = field(default_factory=lambda: State({}))
    serial: int = 0  # later views are its own
    links: frozenset[Link] = frozenset()  # what its parameters may overlap
    aliases: frozenset[Link] = frozenset()  # likewise its results, which are counted after the parameters' buffers

    @property
    def inputs(self) -> dict[Key, Form]:
        return self.signature.arguments | self.signature.changed

    @property
    def outputs(self) -> dict[Key, Form]:
        return {(self, RESULT): self.signature.result or Form()} | self.signature.changed


class _Passed(NamedTuple):
    arguments: list[Node | ir.View]
    identities: list[tuple[Node, Node]]  # of each view that the callee can see: there, and in the caller


class Subroutines(Loops):
    """The layer that reads recursion."""

    subroutines: list[_Subroutine]

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._hints: dict[Hashable, dict[str, Form]] = {}  # from earlier readings of the same call

    def recursion(self, function: Function, values: dict[str, Any], read: Callable[[dict[str, Any]], Any]) -> Any:
        """Adds the outermost call of a recursive function. `read` reads its body with these values for parameters."""
        if not self.frames:
            self._begin_whole_call()
        self.settle(values.values())
        self.state.loaded, self.has_loops, self.is_inlined = {}, True, False
        routine, mark = _Subroutine(function, values, self.state, self.facts.count, len(self.buffers)), self.mark()
        hints = self._hints.setdefault((function.code, self.call_path), {})
        self.subroutines.append(routine)
        try:
            routine.signature.result = hints.get(RESULT)
            for name in (name for name in values if name in hints):
                routine.signature.arguments[routine, name] = self._covering(routine, hints[name], name, values[name])
            for _ in range(MOST_READINGS):
                self.undo(mark)
                routine.assumed, overlaps = routine.signature.copy(), (routine.links, routine.aliases)
                result = self._read_subroutine(routine, read)
                if routine.signature != routine.assumed:
                    routine.links = routine.aliases = frozenset()
                elif routine.signature.result is None:
                    raise Unsupported("it never returns")
                elif (routine.links, routine.aliases) == overlaps:
                    forms = routine.signature.arguments | {(routine, RESULT): routine.signature.result}
                    hints.update({name: form for (_, name), form in forms.items() if form.is_number})
                    return result
            raise Unsupported("each call changes something that the earlier ones did not")
        except Unsupported as error:
            rows.want(self, getattr(error, "owner", None))
            raise
        finally:
            self.subroutines.pop()

    def plain_call(self) -> ir.Statement:
        """Returns the statement that has CPython run the whole call."""
        raise NotImplementedError

    def _begin_whole_call(self) -> None:
        self.emit(
            ir.Evaluate(ir.Apply(_IS_RERUN.get, ()), ir.Option(bool, is_rerun := self.variable(BOOL)), self.exit())
        )
        self.emit(ir.If(is_rerun, [self.plain_call()]))
        self.take_checkpoint()
        ending, self.logs_stores = self.exit().body[-1], True
        assert isinstance(ending, ir.Return)
        ending.value = ir.Apply(partial, (ir.Held(_rerun), ending.value))

    def _read_subroutine(self, routine: _Subroutine, read: Callable[[dict[str, Any]], Any]) -> Any:
        location, routine.serial = self.location, next(SERIALS)
        passed = self._passed(routine, routine.first_values)
        statement = ir.Recursion(ir.Label(), passed.arguments, [], ir.Label(), self.exit(), location)
        state, block, routine.entry = self.state, self.block, statement.entry
        self.state, self.block = state.copy(), statement.body
        self.state.values.update({key: self.instance(x, routine.entry.parameters) for key, x in routine.inputs.items()})
        self.link(routine.entry, routine.links)
        varying = {name: self.state.values.pop((routine, name)) for _, name in routine.signature.arguments}
        routine.head, self.depth = self.state.copy(), self.depth + 1
        try:
            self._return(routine, read(routine.first_values | varying), statement.label)
        except NoResultYet:
            return None
        self.state, self.block, self.depth = state, block, self.depth - 1
        self.emit(statement)
        return self._received(routine, passed, statement.label.parameters)

    def _return(self, routine: _Subroutine, value: Any, label: ir.Label) -> None:
        self.state.values[key := (routine, RESULT)] = value
        self.settle()
        if self.state.is_dirty:
            raise FailsAfterWrite
        routine.signature.result = self._widen(routine.outputs[key], key, routine.before, routine.symbols)
        self._widen_changed(routine)
        results = self._arguments_of(routine.outputs)
        self.emit(ir.Jump(label, results))
        given = [x.layout for x in routine.entry.parameters if isinstance(x, ir.Buffer) and x.layout]
        views = [x for x in results if isinstance(x, ir.View)]
        routine.aliases |= links_among([*given, *views], routine.buffers)

    def call_again(self, function: Function, values: dict[str, Any]) -> Any:
        """Reads a call of the subroutine that is being read."""
        routine = self.subroutines[-1]
        signature, first = routine.signature, routine.function
        is_same = function.code is first.code and function.globals is first.globals
        if not is_same or any(
            self.read(a) is not self.read(b) for a, b in zip(function.cells, first.cells, strict=True)
        ):
            raise Unsupported("it does so through another recursion or another closure")
        self.settle(values.values())
        for name, value in values.items():
            original = routine.first_values[name]
            if (routine, name) in signature.arguments or not (value is original or self._are_one(value, original)):
                form = signature.arguments.get((routine, name)) or self._covering(routine, Form(), name, original)
                signature.arguments[routine, name] = self._covering(routine, form, name, value)
        self._widen_changed(routine)
        if signature.result is None:
            raise NoResultYet
        with self.going_round(routine.serial):
            passed = self._passed(routine, values)
        self.emit(call := ir.Recurse(routine.entry, passed.arguments, [], self.exit()))
        return self._received(routine, passed, call.results)

    def _are_one(self, a: Any, b: Any) -> bool:
        return are_same(self.read(a), self.read(b))

    def _covering(self, routine: _Subroutine, form: Form, name: str, value: Any) -> Form:
        self.state.values[key := (routine, name)] = value
        try:
            return self._widen(form, key, routine.before, routine.symbols)
        finally:
            del self.state.values[key]

    def _widen_changed(self, routine: _Subroutine) -> None:
        """Notes the entries of older objects that differ from what the subroutine started with."""
        changed, state, older = routine.signature.changed, self.state, {owner for owner, _ in routine.before.values}
        for key in (*changed, *self._differing([routine.head, state], routine.before)):
            if type(key[0]) is Reference or (type(key[0]) is Made and key[0] in older):
                self.state = routine.before
                form = changed.get(key) or self._widen(Form(), key, routine.before, routine.symbols)
                self.state = state
                changed[key] = self._widen(form, key, routine.before, routine.symbols)

    def _arguments_of(self, forms: dict[Key, Form]) -> list[Node | ir.View]:
        return [x for key, form in forms.items() for x in self.arguments_for(form, self.get(key))]

    def _passed(self, routine: _Subroutine, values: dict[str, Any]) -> _Passed:
        given = {key: values[key[1]] for key in routine.signature.arguments}
        self.state.values.update(given)
        arguments = self._arguments_of(routine.inputs)
        visible = self.reachable_from(
            [*values.values(), *map(self.get, routine.inputs), *routine.before.values.values()]
        )
        views = (x for x in visible if type(x) is Array and x.is_base is not True)
        identities = [(self.passed_identity(x), self.identity_of(x)) for x in views]
        self.state.values = {key: x for key, x in self.state.values.items() if key not in given}
        routine.links |= links_among(arguments, routine.buffers)
        return _Passed(arguments, identities)

    def _received(self, routine: _Subroutine, passed: _Passed, results: list[Node | ir.Buffer]) -> Any:
        """Defines a call's results, and returns the function's."""
        values = {key: self.instance(form, results) for key, form in routine.outputs.items()}
        self.state.values.update(values)
        for view in (x for x in self.reachable_from(values.values()) if type(x) is Array and x.identity in results):
            inside, view.identity = self.identity_of(view), None  # a view that the call has made counts as made here
            identity = self.identity_of(view)
            for theirs, ours in passed.identities:
                identity = self.select(self.apply("equal", inside, theirs), ours, identity)
            view.identity = identity
            passed.identities.append((inside, identity))
        given = [x.buffer for x in passed.arguments if isinstance(x, ir.View)]
        buffers = [*given, *(x for x in results if isinstance(x, ir.Buffer))]
        for position, is_peer, other in routine.aliases if routine.signature == routine.assumed else ():
            source, result = (buffers[position], other) if is_peer else (self.buffers[other], position)
            for number in list(source.overlaps) if result >= len(given) else ():
                buffers[result].link(self.buffers[number])
        return self.state.values.pop((routine, RESULT))
