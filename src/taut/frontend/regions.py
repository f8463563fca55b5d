"""From a call to a program: read, optimise, compile, and remember the route.

A region is a place where compiled code can start: the start of a call, or a statement that CPython has reached.
"""

from __future__ import annotations

import builtins
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from taut.backend.executable import compile_program
from taut.errors import DeviceError
from taut.frontend import driver
from taut.frontend.body import Body, body_of
from taut.frontend.containers import Sampled
from taut.frontend.exits import Call
from taut.frontend.finite import Watch
from taut.frontend.inputs import is_users
from taut.frontend.reader import Reader, Reading
from taut.frontend.structures import holds, mapped
from taut.frontend.unfusing import function_of, inner_call, unfused
from taut.frontend.values import UNBOUND, Recursive, Restart
from taut.functions import Unsupported
from taut.ir import program as ir
from taut.passes import optimise
from taut.runtime import devices
from taut.runtime.cuda import interop
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.matching import MISS, follow, passes, read
from taut.runtime.profilers import compiles
from taut.runtime.retries import Retries
from taut.runtime.routes import Argument, Guard, Route, Source
from taut.runtime.settings import can_compile, errors_are_quiet, fault
from taut.tensors import Expr, Tensor, adopt, tensor

_HELPERS = dict(
    zip(driver.HELPERS, map(CellType, (builtins.locals, min, iter, UNBOUND, driver.require_bound)), strict=True)
)
_FEW_OPERATIONS = 4  # a function with no more, and no loop, cannot repay a driver
_USELESS_PROGRAMS = 8
_MOST_RESTARTS = 200


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def has_work(program: ir.Program) -> bool:
    return any(
        isinstance(statement, (ir.Compute, ir.Loop, ir.Recursion, ir.Compress, ir.Draw))
        for statement in ir.walk(program.body)
    )


def is_worth_splitting(body: Body) -> bool:
    """Tells whether a function that CPython runs should have a driver, and compiled regions in it."""
    return body.has_loops or body.operations > _FEW_OPERATIONS or body.warns


def _still_suit(guards: Sequence[Guard], sources: Sequence[Source], count: int, *inputs: Any) -> bool:
    """Tells whether a long loop's assumptions have outlasted what signal handlers and other threads did."""
    arguments = [inputs[sources.index(Argument(position))] for position in range(count)]
    return passes([x for x in guards if type(x.expected) is not Sampled], arguments) and all(
        read(source, arguments) is x for source, x in zip(sources, inputs, strict=True)
    )


def _gpu() -> Any:
    """Imports the front end for CuPy's arrays, which most programs never need."""
    from taut.frontend import gpu

    return gpu


class MeetsGpu(Exception):
    """The reading should start again for a GPU, because this guard has found one of CuPy's arrays."""


class CpuReader(Reader):
    """The reader that each region tries first. It stops when it meets one of CuPy's arrays."""

    def understands(self, source: Source, array: Any) -> bool:
        self._look_for_gpu(source, array)
        return super().understands(source, array)

    def _object(self, source: Source, value: Any) -> Any:
        self._look_for_gpu(source, value)
        return super()._object(source, value)

    def _look_for_gpu(self, source: Source, value: Any) -> None:
        if interop.is_array(value) and _gpu().is_usable():
            raise MeetsGpu(Guard(source, "type", type(value)))


class Region:
    """A region answers each call that none of its dispatcher's routes does, and makes a route for it."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.routes: Callable[[], Dispatcher | None]
        self.seen: dict[Any, Any] = {}
        self._useless, self._retries = 0, Retries()

    def dispatcher(self) -> Dispatcher:
        self.routes = weakref.ref(dispatcher := Dispatcher(self))
        return dispatcher

    def read(self, arguments: Sequence[Any], keywords: tuple[str, ...]) -> Reading:
        raise NotImplementedError

    def uncompiled(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Answers a call without compiled code."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        route = self.route_for(args, kwargs) if errors_are_quiet() and can_compile() else None
        if route is not None and (answer := follow(route, args, kwargs)) is not MISS:
            return answer
        if route is not None:
            fault(AssertionError("a program declined the call that it was made for"))
        return self.uncompiled(args, kwargs)

    @compiles
    def route_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Route | None:
        """Reads, optimises and compiles a program for these arguments. It returns None if taut itself fails."""
        arguments = (*args, *kwargs.values())
        kind = tuple((x.dtype, x.ndim) if type(x) is np.ndarray else id(type(x)) for x in arguments)
        if not self._retries.is_due(kind):
            return None
        try:
            program, guards, sources, *_, gpu = self.read(arguments, tuple(kwargs))
            self._useless = 0 if has_work(program) else self._useless + 1
            if self._useless > _USELESS_PROGRAMS:  # it keeps meeting new text or new keys, and never any work
                guards = [_by_type(guard, arguments) for guard in guards if guard.test not in ("same", "other")]
                program, _, sources, *_, gpu = self.read_nothing(arguments, tuple(kwargs))
            recheck = partial(_still_suit, guards, sources, len(arguments))
            compiled = _gpu().compile_for(gpu, program, recheck) if gpu else compile_program(optimise(program), recheck)
        except Exception as error:
            fault(error)
            self._retries.failed(kind)
            return None
        self._retries.succeeded(kind)
        route = Route(len(args), tuple(kwargs), tuple(guards), tuple(sources), compiled)
        self.keep(route, program)
        return route

    def read_nothing(self, arguments: Sequence[Any], keywords: tuple[str, ...]) -> Reading:
        """Returns a program that hands everything to CPython."""
        raise NotImplementedError

    def keep(self, route: Route, program: ir.Program | None) -> None:
        if (dispatcher := self.routes()) is not None:
            dispatcher.add(route)


def _by_type(guard: Guard, arguments: Sequence[Any]) -> Guard:
    return Guard(guard.source, "type", type(read(guard.source, arguments)))


class Hook(Region):
    """A region at a statement. It takes a driver's variables, and gives its next state and what has changed."""

    def __init__(self, session: Session, body: Body, state: int) -> None:
        super().__init__(session)
        self._body, self._state = body, state

    def read(self, arguments: Sequence[Any], keywords: tuple[str, ...], is_compiled: bool = True) -> Reading:
        def attempt(reader: Reader) -> Reading:
            with reader.reading():
                return reader.read_rest(self._body, driver.point_of(self._state), is_compiled)

        return self.session.read(attempt, arguments, self.seen)

    def read_nothing(self, arguments: Sequence[Any], keywords: tuple[str, ...]) -> Reading:
        return self.read(arguments, keywords, is_compiled=False)

    def uncompiled(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._state + 1, True, None, (), 0


class Start(Region):
    """A region at the start of a call. Without a source for the function, that is the first argument."""

    def __init__(self, session: Session, callee: Source | None = None) -> None:
        super().__init__(session)
        self._callee = callee

    def call_for(self, count: int, keywords: tuple[str, ...]) -> Call:
        sources = tuple(map(Argument, range(count)))
        return (
            Call(sources[0], sources[1:], keywords) if self._callee is None else Call(self._callee, sources, keywords)
        )

    def names(self, count: int, keywords: tuple[str, ...]) -> Sequence[str]:
        return ()

    def read(
        self,
        arguments: Sequence[Any],
        keywords: tuple[str, ...],
        obstacle: str | None = None,
        is_explaining: bool = False,
    ) -> Reading:
        seen = {} if is_explaining else self.seen
        return self.session.read(lambda reader: self._read(reader, keywords, obstacle, is_explaining), arguments, seen)

    def _read(self, reader: Reader, keywords: tuple[str, ...], obstacle: str | None, is_explaining: bool) -> Reading:
        arguments = reader.arguments
        with reader.reading():
            reader.is_explaining, reader.argument_names = (
                is_explaining,
                self.names(len(arguments) - len(keywords), keywords),
            )
            reader.saw_tensors = holds(arguments, is_tensor)
            reading = reader.read_call(self.call_for(len(arguments), keywords), obstacle or reader.obstacle())
            is_idle = reading.notes and not reader.is_plain and not is_explaining and not has_work(reading.program)
            is_idle = is_idle and not reader.is_on_gpu  # only its driver makes new arrays there
            is_recursive = is_idle and reading.notes[0].cause is Recursive and not reader.arrays
            is_idle = is_idle and not any(x.has_loops if is_recursive else is_worth_splitting(x) for x in reader.bodies)
        if not is_idle:
            return reading
        plain = self.read(arguments, keywords, reading.notes[0].reason)
        return plain._replace(guards=reading.guards, notes=reading.notes[:1])

    def read_nothing(self, arguments: Sequence[Any], keywords: tuple[str, ...]) -> Reading:
        return self.read(arguments, keywords, "it gains nothing")

    def uncompiled(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        callee = () if self._callee is None else (unfused(read(self._callee, ())),)
        return self.session.plain(None, tuple(kwargs), *callee, *args, *kwargs.values())()


class Hooks(dict[int, Dispatcher]):
    """A driver's regions, by its state. Each is made when it is first reached."""

    def __init__(self, session: Session, body: Body) -> None:
        self._session, self._body = session, body

    def __missing__(self, state: int) -> Dispatcher:
        return self.setdefault(state, Hook(self._session, self._body, state).dispatcher())

    def split(self, callee: Any, credit: int) -> Any:
        """Returns what to call."""
        is_recursive = (function := function_of(callee)) is not None and id(function.__code__) == self._body.code_id
        return inner_call(callee, self._session.split, credit) if is_recursive else self._session.split(callee)

    @staticmethod
    def note(manager: Any) -> tuple[bool, Any]:
        """Returns whether a context manager wants NumPy's warnings, which kernels do not give, and the manager."""
        return isinstance(manager, warnings.catch_warnings), manager


class Session:
    """What the regions of one fused function share. It does not refer to that function, so no cycle keeps it alive."""

    adopt = staticmethod(adopt)

    def __init__(self, name: str, package: str, finite: bool, reader: type[Reader] = CpuReader) -> None:
        self.name, self.package, self.reader = name, package, reader
        self.watch = Watch(name) if finite else None
        self._hooks: dict[Body, Hooks] = {}
        self._helpers: dict[Any, Dispatcher | None] = {}

    @cached_property
    def _on_gpu(self) -> Session:
        session = Session(self.name, self.package, False, _gpu().GpuReader)
        session.watch = self.watch
        return session

    def read(self, attempt: Callable[[Reader], Reading], arguments: Sequence[Any], seen: dict[Any, Any]) -> Reading:
        """Tries new readers until one needs no restart."""
        for _ in range(_MOST_RESTARTS):
            try:
                return attempt(self.reader(self, arguments, seen))
            except Restart:
                continue
            except MeetsGpu as met:
                (guard,) = met.args
            reading = self._on_gpu.read(attempt, arguments, seen.setdefault(MeetsGpu, {}))
            return reading._replace(guards=[*reading.guards, guard])
        raise AssertionError("what the lists hold does not settle")

    def driver(self, body: Body, names: dict[str, Any], cells: tuple[CellType, ...], *start: Any) -> Callable[[], Any]:
        code, own = driver.driver_of(body, self.reader.is_on_gpu), dict(zip(body.cells, cells, strict=True)) | _HELPERS
        function = FunctionType(code, names, None, None, tuple([own[name] for name in code.co_freevars]))
        if body not in self._hooks:
            self._hooks[body] = Hooks(self, body)
        return partial(function, *start, self._hooks[body], names, cells)

    def split(self, callee: Any) -> Any:
        """Returns what a line in CPython calls in place of a user's function: the same, with regions of its own."""
        if (replacement := self.reader.replacement_for(callee)) is not None:
            return replacement
        if callee is warnings.warn:
            return _warn
        function = callee.__func__ if type(callee) is MethodType else callee
        if type(function) is not FunctionType:
            return callee
        if (code := function.__code__) not in self._helpers:
            try:
                is_split = is_users(function, self.package) and (
                    is_worth_splitting(body_of(code)) or self.reader.is_on_gpu
                )
            except Unsupported:
                is_split = False
            session = Session(self.name, self.package, False, self.reader)
            self._helpers[code] = Start(session).dispatcher() if is_split else None
        if (helper := self._helpers[code]) is None:
            return callee
        return partial(helper, function) if function is callee else partial(helper, function, callee.__self__)

    def plain(self, error: BaseException | None, keywords: tuple[str, ...], *values: Any) -> Callable[[], Any]:
        if error is not None:
            raise error
        function, *arguments = values
        has_tensors = holds(arguments, is_tensor)
        arguments = mapped(_unwrapped, arguments) if has_tensors else arguments
        count = len(arguments) - len(keywords)
        call = partial(function, *arguments[:count], **dict(zip(keywords, arguments[count:], strict=True)))
        return self.concluding(call, has_tensors, *arguments) if has_tensors or self.watch else call

    def concluding(self, rest: Callable[[], Any], has_tensors: bool, *arguments: Any) -> Callable[[], Any]:
        finished = (lambda: self.as_tensors(rest())) if has_tensors else rest
        return finished if self.watch is None else partial(self.watch.run, finished, arguments)

    @staticmethod
    def as_tensors(value: Any) -> Any:
        return mapped(_wrapped, value)


def _warn(message: Any, category: Any = None, stacklevel: int = 1, *args: Any, **kwargs: Any) -> None:
    """Stands for `warnings.warn`, and does not count taut's own frames between the user's."""
    frame, level = sys._getframe(1), 2
    while stacklevel > 1 and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
        stacklevel -= not str(frame.f_globals.get("__name__")).startswith("taut.")
    warnings.warn(message, category, level, *args, **kwargs)


def _unwrapped(value: Any) -> Any:
    if not isinstance(value, Tensor) or value.quantization is not None:
        return value
    if value.device != devices.CPU:
        problem = f"a step has to run in NumPy, but its operand is on {value.device}"
        raise DeviceError(f'error in fuse: {problem}; take that step out of the function, or pass .to("cpu") copies')
    return value._array


def _wrapped(value: Any) -> Any:
    if isinstance(value, Expr):
        return value.eval()
    return tensor(value) if type(value) is np.ndarray or isinstance(value, (np.number, np.bool_)) else value
