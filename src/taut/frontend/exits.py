"""How a program ends: with the function's result, or with all that CPython needs to go on from some statement."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple, Protocol

import numpy as np

from taut.frontend.body import Body, Names
from taut.frontend.builder import Checkpoint, Frame
from taut.frontend.driver import RETURNS, loop_variables, state_of
from taut.frontend.iterators import resumed
from taut.frontend.memory import Memory
from taut.frontend.strides import order_of
from taut.frontend.unfusing import function_of, may_call_itself, unfused
from taut.frontend.values import (
    SERIALS,
    UNBOUND,
    UNKNOWN,
    Array,
    Character,
    Choice,
    FailsAfterWrite,
    Function,
    Inner,
    Labelled,
    Made,
    Method,
    Note,
    Range,
    Reference,
    Scalar,
    Selection,
    Word,
    is_constant,
    name_of,
)
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.movement import BROADCAST, WINDOWS
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.runtime.routes import Item, Source, pack_tuple

_LAST = operator.itemgetter(-1)


class Host(Protocol):
    """The functions that an exit calls when the program runs."""

    def driver(self, body: Body, names: dict[str, Any], cells: tuple[CellType, ...], *start: Any) -> Callable[[], Any]:
        """Returns a function that runs the rest of a call, from a state of its driver."""

    def plain(self, error: BaseException | None, keywords: tuple[str, ...], *values: Any) -> Callable[[], Any]:
        """Returns a function that runs the whole of a call in CPython."""


class Call(NamedTuple):
    """The call that a program answers, if it starts at the start of one."""

    callee: Source
    arguments: tuple[Source, ...]
    keywords: tuple[str, ...]


def _pick(tag: int, *options: Any) -> Any:
    return options[tag]


def _same_or_own(identity: int, view: Any, own_identity: int, own: Any) -> Any:
    return view if identity == own_identity else own


def _assign(function: Callable[..., None], owner: Any, name: Any, value: Any) -> None:
    if value is not UNBOUND:
        function(owner, name, value)


def _function(code: Any, names: Any, cells: Any, defaults: Any, keyword_defaults: Any) -> FunctionType:
    function = FunctionType(code, names, None, defaults or None, cells or None)
    function.__kwdefaults__ = dict(keyword_defaults) or None
    return function


def _raised(error: BaseException | None) -> BaseException:
    return error or SystemError("a kernel failed after the statement had written to memory")


def _apply(function: Callable[..., Any], *operands: ir.Object) -> ir.Apply:
    return ir.Apply(function, operands)


class Boxer:
    """A boxer makes real objects of values, each once, so that what is one object stays one."""

    def __init__(self, owner: Exits, values: dict[tuple[Any, Any], Any], block: ir.Block) -> None:
        self._owner, self._values, self._block = owner, values, block
        self._boxed: dict[int, ir.Object] = {}
        self._open: set[int] = set()
        self._views: list[tuple[Array, ir.Object, ir.Object]] = []
        self._effects: list[ir.Object] = []

    def after_effects(self, value: ir.Object) -> ir.Object:
        """Returns an expression that makes every assignment to an object, and then gives the value."""
        for (owner, name), content in self._values.items():
            if type(owner) is Reference and (function := self._owner.writer_of(name)):
                self._effects.append(_apply(function, self.box(owner), self.box(content)))
            elif type(owner) is Reference:
                self._assignment(self.box(owner), owner.kind, name, content)
        return _apply(_LAST, _apply(pack_tuple, *self._effects, value)) if self._effects else value

    def _assignment(self, owner: ir.Object, kind: type, name: Any, content: Any) -> None:
        function: Any = operator.setitem if kind is dict else object.__setattr__
        operands = owner, ir.Held(name), self.box(content)
        may_be_unbound = content is UNBOUND or type(content) is Choice
        self._effects.append(
            _apply(_assign, ir.Held(function), *operands) if may_be_unbound else _apply(function, *operands)
        )

    def box(self, value: Any) -> ir.Object:
        """Returns an expression that makes the real object for a value."""
        if is_constant(value) or value is UNBOUND or value is UNKNOWN:
            return ir.Held(value)
        if id(value) not in self._boxed:
            if id(value) in self._open:
                raise Unsupported("a list or a dict that it makes contains itself")
            self._open.add(id(value))
            self._boxed.setdefault(id(value), self._made(value))
        return self._boxed[id(value)]

    def items(self, values: Sequence[Any]) -> ir.Object:
        return _apply(pack_tuple, *map(self.box, values))

    def _made(self, value: Any) -> ir.Object:
        owner, kind = self._owner, type(value)
        source = owner.origins.get(id(value), (None, None))[1] or getattr(value, "source", None)
        if source is not None:
            return owner.given(source)
        if kind is Scalar:
            return ir.Number(value.node, value.kind)
        if kind is Word:
            return _apply(operator.mod, ir.Number(value.node, int), ir.Held(2**64))
        if kind is Array:
            return self._array(value)
        if kind is Inner:
            return _apply(operator.getitem, self.box(value.outer), self.box(value.key))
        if kind is Character:
            return _apply(chr, self.box(value.code))
        if kind is Labelled:
            labelled = value.owners, value.array, value.mask
            return value.itself or _apply(value.make, ir.Held(value.model), *map(self.box, labelled))
        if kind is Selection:
            return self.box(self._values[value, None])
        if isinstance(value, tuple):
            return self.items(value) if kind is tuple else _apply(tuple.__new__, ir.Held(kind), self.items(value))
        if kind is Choice:
            return _apply(_pick, ir.Number(value.tag, int), *map(self.box, value.options))
        if kind in (slice, Range):
            return _apply(slice if kind is slice else range, *map(self.box, (value.start, value.stop, value.step)))
        if kind is Function:
            parts = map(self.items, (value.cells, value.defaults, value.keyword_defaults))
            return _apply(_function, ir.Held(value.code), ir.Held(value.globals), *parts)
        if kind is Method:
            is_named = type(value.function) is str
            return _apply(
                *(
                    (getattr, self.box(value.owner), ir.Held(value.function))
                    if is_named
                    else (MethodType, self.box(value.function), self.box(value.owner))
                )
            )
        if kind is not Made:
            raise Unsupported(f"{name_of(value)} cannot be handed to Python")
        if hasattr(content := self._values.get((value, None)), "boxed"):  # rows
            return content.boxed(self.box, value.kind)  # type: ignore[union-attr, no-any-return]
        if value.kind in (list, dict):
            return _apply(value.kind, self.items(self._values[value, None]))
        made = self._boxed[id(value)] = _apply(value.kind.__new__, ir.Held(value.kind))
        for (holder, name), content in self._values.items():
            if holder is value and name != ".made":
                self._assignment(made, value.kind, name, content)
        return made

    def _array(self, array: Array) -> ir.Object:
        if array.is_scalar:
            self._block.append(ir.Load(result := self._owner.variable(array.dtype), array.view))
            return ir.Number(result, array.dtype.type)
        if array.storage.is_outside and array.is_base:
            return self._owner.given(self._owner.source_of(array.storage))
        made: ir.Object = ir.ArrayOf(array.view, array.is_base, array.writable)
        if array.is_base is True:
            return made
        identity = ir.Number(self._owner.identity_of(array), int)
        for other, others_identity, boxed in self._views:
            is_alike = (other.dtype, other.ndim) == (array.dtype, array.ndim)
            if (array.identity or other.identity) and is_alike and array.view.buffer.may_overlap(other.view.buffer):
                made = _apply(_same_or_own, others_identity, boxed, identity, made)
        self._views.append((array, identity, made))
        return made


class Exits(Memory):
    """The layer that takes checkpoints, and writes the code that hands a call back to CPython."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.host: Host
        self.call: Call | None = None
        self.notes: list[Note] = []  # of the lines that are left to CPython
        self.is_reachable = True
        self.first_serial = next(SERIALS)
        self._error_exits: dict[ir.Exit, ir.Exit] = {}

    def identity_of(self, array: Array) -> Node:
        """Returns a number that is equal for arrays which are one object."""
        return array.identity or self.integer(array.serial - self.first_serial)

    def writer_of(self, name: Any) -> Callable[[Any, Any], None] | None:
        """Returns the function that stores this entry of the state, if it is not an attribute or an item."""
        return None

    def _snapshot(self) -> Checkpoint:
        frames = [(frame, frame.point, frame.live) for frame in self.frames]
        return Checkpoint(ir.Exit(), dict(self.state.values), frames, len(self.buffers))

    def take_checkpoint(self) -> None:
        checkpoint = self.state.checkpoint = self._snapshot()
        self.state.is_dirty = False
        self._error_exits[checkpoint.exit] = ir.Exit(raises=True)
        self.block += [ir.Checkpoint(checkpoint.exit), ir.Checkpoint(self._error_exits[checkpoint.exit])]

    def exit(self) -> ir.Exit:
        if self.state.is_dirty:
            raise FailsAfterWrite
        return self.exit_for_errors()

    def exit_for_errors(self) -> ir.Exit:
        checkpoint, is_dirty = self.state.checkpoint, self.state.is_dirty
        assert checkpoint is not None
        exit = self._error_exits[checkpoint.exit] if is_dirty else checkpoint.exit
        if not exit.is_used:
            error = _apply(_raised, ir.PendingError()) if is_dirty else ir.PendingError()
            exit.body, exit.is_used = self._handing_over(checkpoint, False, error), True
        return exit

    def leave(self, is_plain: bool = True) -> None:
        """Ends this path by handing the innermost frame's present statement to CPython, or to a hook."""
        self.has_earlier_work = False
        self.settle()
        self.block += self._handing_over(self._snapshot(), True, ir.Held(None), is_plain)
        self.is_reachable = False

    def finish(self, value: Any) -> None:
        """Ends this path with the function's result."""
        frames, self.frames, self.has_earlier_work = self.frames, [], False
        self.held.clear()
        try:
            self.state.values = {key: x for key, x in self.state.values.items() if type(key[0]) is not Frame}
            self.settle([value := self._compacted(value)])
        finally:
            self.frames = frames
        boxer = Boxer(self, self.state.values, self.block)
        result = self.result(value, boxer)
        if self.call is None:
            changes = _apply(dict, _apply(pack_tuple, _apply(pack_tuple, ir.Held(".value"), result)))
            result = _apply(pack_tuple, ir.Held(RETURNS), ir.Held(True), ir.Held(None), changes, ir.Work())
        self.emit(ir.Return(boxer.after_effects(result)))
        self.is_reachable = False

    def result(self, value: Any, boxer: Boxer) -> ir.Object:
        return boxer.box(value)

    def _compacted(self, value: Any) -> Any:
        """Turns a result that is a small part of a temporary into an array that is computed alone."""
        if type(value) is not Array or value.storage not in self.state.lazy or not value.steps or not value.writable:
            return value
        others = [x for x in self.live_values(held=False) if type(x) is Array and x.storage is value.storage]
        if others or any(step.op in (BROADCAST, WINDOWS) for step in value.steps):
            return value
        is_all = volume(value.view.shape) == volume(value.storage.layout.shape)
        if is_all and any(not self.is_at_least(stride) for stride in value.view.strides):  # a reversal costs no copy
            return value
        return self.new_array(self.node_of(value), order_of(self.facts, value.ndim, [value.view]))

    def _handing_over(
        self, checkpoint: Checkpoint, is_eager: bool, error: ir.Object, is_plain: bool = True
    ) -> ir.Block:
        """Returns an exit's body, which goes on with each open frame in its driver, from the innermost out."""
        block: ir.Block = []
        boxer, rest = Boxer(self, checkpoint.values, block), None
        for frame, point, live in reversed(checkpoint.frames):
            changes = self._changes(boxer, checkpoint.values, frame, live, rest)
            start = (
                ir.Held(state_of(point, is_plain or rest is not None)),
                ir.Held(is_eager),
                ir.Held(None) if rest else error,
                changes,
            )
            if frame.locals is not None:
                return self._ended(block, boxer, _apply(pack_tuple, *start, ir.Work()), False)
            cells = boxer.items([frame.cells[name] for name in frame.body.cells])
            rest = _apply(self.host.driver, ir.Held(frame.body), ir.Held(frame.globals), cells, *start, ir.Work())
        if rest is None:
            assert self.call is not None
            given = self.plain_callee(), *map(self.given, self.call.arguments)
            return self._ended(block, boxer, _apply(self.host.plain, error, ir.Held(self.call.keywords), *given), True)
        return self._ended(block, boxer, self.continued(rest), True)

    def plain_callee(self) -> ir.Object:
        """Returns an expression for what CPython calls to run the whole call.

        A function that is given another library's array may well call itself with a plain one, which could compile.
        """
        assert self.call is not None
        callee, function = self.given(self.call.callee), function_of(self.example(self.call.callee))
        kinds = (type(self.example(source)) for source in self.call.arguments)
        has_others = any(hasattr(kind, "__array_ufunc__") and kind is not np.ndarray for kind in kinds)
        return _apply(unfused, callee) if function and may_call_itself(function.__code__) and not has_others else callee

    def continued(self, rest: ir.Object) -> ir.Object:
        """Wraps the rest of a call in whatever must follow it."""
        return rest

    def _ended(self, block: ir.Block, boxer: Boxer, value: ir.Object, calls: bool) -> ir.Block:
        ending = ir.Return(boxer.after_effects(value), calls)
        return [*block, ending]

    def _changes(
        self, boxer: Boxer, values: dict[tuple[Any, Any], Any], frame: Frame, live: Names, rest: ir.Object | None
    ) -> ir.Object:
        """Returns an expression for the dict of variables that a frame's driver must be given."""
        own = {
            name: x
            for (owner, name), x in values.items()
            if owner is frame and (name in live or name[0] == ".") and name[:6] != ".count"
        }
        changes = {name: boxer.box(value) for name, value in own.items()}
        for name in [name for name in own if name.startswith(".at")]:
            over, _, iterator = loop_variables(int(name[3:]))
            items = changes.pop(iterator, None) or changes.get(over) or boxer.box(self.lookup_local(frame, over))
            changes[iterator] = _apply(resumed, items, changes[name])
        if ".returned" in changes:  # by the call that is the statement's value
            rest = _apply(partial, ir.Held(_LAST), _apply(pack_tuple, changes.pop(".returned")))
        if rest is not None:
            changes[".resume"] = rest
        if not changes:
            return ir.Held(())
        return _apply(dict, _apply(zip, ir.Held(tuple(changes)), _apply(pack_tuple, *changes.values())))

    def lookup_local(self, frame: Frame, name: str) -> Any:
        return UNBOUND if frame.locals is None else self.lookup(Item(frame.locals, name))
