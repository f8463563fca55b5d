"""The call path: one generated builtin that finds a call's route and follows it, without running any Python.

Its `self` is a list whose one item is the current table of routes. A call holds on to the table that it started
with, so routes can be added and dropped meanwhile.
"""

import ctypes
import sys
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from taut.codegen.function import Function, Module
from taut.codegen.ir import I32, I64, PTR, U64, Value
from taut.codegen.machine_code import LLVM_LOCK
from taut.codegen.target import host
from taut.runtime import profilers
from taut.runtime.native import objects
from taut.runtime.native.checking import emit_check
from taut.runtime.native.records import NULL, Address, Packer, Record, count_of, get, row
from taut.runtime.native.routing import MISS, WRONG_SHAPE, PackedRoute, RouteRecord, emit_follow, pack_route
from taut.runtime.native.system import are_equal, c_int, call_builtin, call_c, compile_for_good, keep_for_good
from taut.runtime.routes import Route
from taut.runtime.settings import errors_are_quiet

_MIXER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


class _Table(NamedTuple):
    routes: Address  # newest first
    hints: Address  # null if there is only one
    hint_mask: int
    fallback: Address
    framed: Address = NULL  # what takes the call while a profiler runs


class _Listed(NamedTuple):
    route: Address


class _Hint(NamedTuple):
    """Arguments whose shapes have this hash can skip the routes before `start`."""

    hash: int
    start: int


def _table(routes: Sequence[PackedRoute], fallback: Callable[..., Any]) -> tuple[bytes, Any]:
    packer, places = Packer(), 4 << len(routes).bit_length()
    packer.hold(routes)
    hints = packer.words(array("q", [0]) * (1 + places * len(_Hint._fields))) if len(routes) > 1 else NULL
    listed = packer.table([_Listed(route.address) for route in routes])
    return array("q", _Table(listed, hints, places - 1, packer.hold(fallback))).tobytes(), packer.kept


class RouteTable:
    """A dispatcher's routes, and the builtin `call` that follows them: from within `frame`, while a profiler runs."""

    def __init__(
        self, builtin: Callable[[Any], Any], fallback: Callable[..., Any], routes: Iterable[Route], frame: Any
    ) -> None:
        self._fallback = fallback
        self._routes = tuple(map(pack_route, routes))
        self._state, self._framed_state = [_table(self._routes, fallback)], list[Any]([None])
        self.unframed: Callable[..., Any] = partial(builtin(self._state))  # profilers list a builtin, but not this
        self._framed = None if frame is None else partial(frame, self.unframed)
        self._add_frame()
        self.call: Callable[..., Any] = builtin(self._framed_state)

    def add(self, route: Route, limit: int) -> None:
        self._routes = (pack_route(route), *self._routes[: limit - 1])
        self._state[0] = _table(self._routes, self._fallback)
        self._add_frame()

    def _add_frame(self) -> None:
        words, kept = self._state[0]
        table = _Table._make(array("q", words))._replace(framed=Address(id(self._framed)) if self._framed else NULL)
        self._framed_state[0] = array("q", table).tobytes(), (kept, self._framed)


class CallPath:
    def __init__(self) -> None:
        module = Module(host())
        emit_check(module)
        emit_follow(module)
        _emit_search(module)
        _emit_call(module)
        addresses = compile_for_good(module, level=1)
        self._builtin = objects.builtin_maker(addresses["call"])

    def table(
        self, fallback: Callable[..., Any], routes: Iterable[Route], owner: type, frame: Any = None
    ) -> RouteTable:
        """`owner` is the subclass of `partial` that will forward to it."""
        objects.inherit_vectorcall(owner)
        return RouteTable(self._builtin, fallback, routes, frame)


@cache
@profilers.compiles
def _compile() -> CallPath | None:
    return CallPath() if objects.layouts_are_known() else None


def load() -> CallPath | None:
    """The call path, which is compiled at first use. None if it does not know how CPython or NumPy is laid out."""
    if _compile.cache_info().currsize:
        return _compile()
    with LLVM_LOCK:
        return _compile()


def _emit_call(module: Module) -> None:
    f = module.function("call", PTR, [PTR, PTR, I64, PTR])
    state, arguments, positional, keywords = f.parameters
    owner = get(objects.items_of(state, list), 0)
    call_c(f, "Py_IncRef", None, owner)
    table = Record(_Table, objects.bytes_of(get(objects.items_of(owner, tuple), 0)))
    with f.when(table.framed.ne(0)):
        profiler = call_builtin(f, profilers.PROBE[0], *profilers.PROBE[1])
        with f.when(profiler.ne(id(None)), rare=True):
            call_c(f, "Py_DecRef", None, profiler)
            framed = call_c(f, "PyObject_Vectorcall", PTR, table.framed, arguments, positional, keywords)
            call_c(f, "Py_DecRef", None, owner)
            f.ret(framed)
        if sys.version_info < (3, 12):  # later, None has no count of references
            call_c(f, "Py_DecRef", None, profiler)
    allowed, answer = _errors_are_quiet(f), f.variable(f.constant(MISS, PTR))
    with f.when(allowed > 0):
        answer.set(f.call("search", PTR, table.pointer, arguments, positional, keywords))
    with f.when(answer.value.eq(MISS), rare=True):
        answer.set(f.constant(NULL, PTR))
        with f.when(allowed >= 0):
            answer.set(call_c(f, "PyObject_Vectorcall", PTR, table.fallback, arguments, positional, keywords))
    call_c(f, "Py_DecRef", None, owner)
    f.ret(answer.value)


def _errors_are_quiet(f: Function) -> Value:
    """Give 1, 0, or -1 for an exception. Python is asked only about a state other than the last quiet one."""
    variable, address = objects.error_state(), ctypes.c_void_p()
    approved: list[object] = [None]  # which keeps its address from being used again

    def approve() -> bool:
        if quiet := errors_are_quiet():
            state = variable.get()
            address.value = None
            approved[0], address.value = state, id(state)
        return quiet

    place, verdict = f.stack(8), f.variable(c_int(f, 1))
    call_c(f, "PyContextVar_Get", I32, keep_for_good(variable), 0, place)
    state = get(place, 0)
    call_c(f, "Py_DecRef", None, state)
    with f.when(state.ne(get(f.constant(ctypes.addressof(address), PTR), 0)), rare=True):
        answer = call_c(f, "PyObject_CallNoArgs", PTR, keep_for_good(approve))
        verdict.set(answer.eq(0).select(-1, answer.eq(id(True)).to(I32)))
        call_c(f, "Py_DecRef", None, answer)
    return verdict.value


def _hash_shapes(f: Function, arguments: Value, count: Value) -> Value:
    hashed = f.variable(count)

    def mix(number: Value) -> None:
        product = (hashed.value + number) * _MIXER
        hashed.set(product ^ (product.to(U64) >> 32).to(I64))

    with f.count(0, count) as position:
        argument = get(arguments, position)
        with f.when(objects.type_of(argument).eq(id(np.ndarray))):
            rank = objects.array_int(argument, "rank").to(I64)
            mix(position * 128 + rank + 1)
            with f.count(0, rank) as axis:
                mix(get(objects.array_fields(argument).shape, axis).to(I64))
    return hashed.value


def _emit_search(module: Module) -> None:
    """Emit `search`, which gives the answer of the first route that has one, or MISS, or null."""
    f = module.function("search", PTR, [PTR, PTR, I64, PTR])
    table, (arguments, positional, keywords) = Record(_Table, f.parameters[0]), f.parameters[1:]
    count = f.variable(positional)
    with f.when(keywords.ne(0)):
        count.set(positional + call_c(f, "PyTuple_Size", I64, keywords))
    position, hashed, place = f.variable(f.constant(0)), f.variable(f.constant(0)), f.variable(f.stack(16))
    with f.when(table.hints.ne(0)):
        hashed.set(_hash_shapes(f, arguments, count.value))
        known = row(_Hint, table.hints, hashed.value & table.hint_mask)
        position.set(known.hash.eq(hashed.value).select(known.start, 0))
        place.set(known.pointer)
    hint, total, hashed_shapes, start = (
        Record(_Hint, place.value),
        count.value,
        hashed.value,
        f.variable(position.value),
    )
    answer = f.variable(f.constant(MISS, PTR))
    with f.loop() as search:
        search.leave(position.value >= count_of(table.routes))
        route = Record(RouteRecord, row(_Listed, table.routes, position.value).route)
        found = f.variable(route.arguments.eq(total).select(f.constant(MISS, PTR), WRONG_SHAPE))
        with f.when(route.arguments.eq(total) & route.positional.eq(positional)):
            same = f.variable(c_int(f, 1))
            with f.when(total > positional):
                same.set(are_equal(keywords, route.keywords))
            found.set((same.value < 0).select(NULL, found.value))
            with f.when(same.value > 0):
                found.set(f.call("follow", PTR, route.pointer, arguments))
        skippable = found.value.eq(WRONG_SHAPE) & start.value.eq(position.value)
        start.set(start.value + skippable.to(I64))
        position.set(position.value + 1)
        search.repeat(found.value.eq(MISS) | found.value.eq(WRONG_SHAPE))
        answer.set(found.value)
        search.leave()
    hint.set("hash", hashed_shapes)
    hint.set("start", start.value)
    f.ret(answer.value)
