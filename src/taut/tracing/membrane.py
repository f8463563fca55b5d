"""The boundary around a traced body. Values are wrapped as they enter, with guards, and unwrapped as they leave."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from functools import wraps
from operator import attrgetter
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from taut import tensors
from taut.dtypes import fits_kernels
from taut.runtime.routes import MISSING, Argument, Attribute, Cell, Held, Item, Source
from taut.tracing.arrays import LazyArray
from taut.tracing.definition import definition_of
from taut.tracing.frames import call_as_user
from taut.tracing.purity import PLAIN_TYPES, is_index_trick, is_plain, is_record_type, is_transparent
from taut.tracing.scalars import EXACT, LazyNumber, is_exact
from taut.tracing.standins import Link, Standin, link_of
from taut.tracing.storage import Storage

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer

PROXIES = (LazyArray, LazyNumber, Standin)
_KNOWN_BY_IDENTITY = (type, ModuleType, FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum), Enum)
_MAX_KEPT = 16


def is_traceable(array: Any) -> bool:
    """Whether an ndarray is one that the graph describes exactly."""
    dtype = array.dtype
    if dtype.kind == "c":
        return bool(dtype.isnative and all(stride % dtype.itemsize == 0 for stride in array.strides))
    return bool(dtype.isnative and fits_kernels(dtype) and array.flags.aligned)


def _suits(array: Any) -> bool:
    return type(array) is not np.ndarray or is_traceable(array)


def rebuilt(sequence: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
    return tuple.__new__(type(sequence), items)


class Scope(dict[str, Any]):
    """The globals of a function's traced copy."""

    def __init__(self, membrane: Membrane, function: FunctionType) -> None:
        super().__init__(__name__=function.__globals__.get("__name__", ""), __builtins__={"__import__": self._import})
        self.membrane = membrane
        self.spaces = attrgetter("__globals__", "__builtins__")(function)  # mypy forgets the second in its cache

    def __missing__(self, name: str) -> Any:
        for space in self.spaces:
            if (value := self.membrane.item(space, Held(space), name, MISSING)) is not MISSING:
                return value
        raise KeyError(name)

    def _import(self, name: str, _globals: Any, _locals: Any, names: Any, level: int) -> Any:
        return self.membrane.enter_held(builtins.__import__(name, self.spaces[0], None, names, level))


class Membrane:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.recording = tracer.recording
        self.saw_tensors = False
        self.sourced: list[tuple[Any, Source]] = []  # the objects that have entered with guards
        self.made: list[object] = []
        self._proxies: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._first_sources: dict[int, tuple[Any, Source]] = {}
        self._reads: dict[Hashable, Any] = {}
        self._copies: dict[FunctionType, FunctionType] = {}
        self._cells: list[tuple[CellType, CellType]] = []
        self._kept: dict[int, Any] = {}  # the body's own lists and dicts to which outside code still refers

    def item(self, container: Any, source: Source | None, key: Any, default: Any = None) -> Any:
        value = container.get(key, default) if isinstance(container, dict) else container[key]
        if not self.recording.guarding or source is None:
            return value if value is MISSING else self.enter(value)
        return self._read((id(container), key), value, Item(source, key))

    def attribute(self, owner: Any, source: Source | None, name: str) -> Any:
        if store := self.tracer.memory.stores.get((id(owner), name)):
            return store.value
        value = getattr(owner, name, MISSING)
        if self.recording.guarding and source is not None:
            value = self._read((id(owner), name, Attribute), value, Attribute(source, name))
        elif value is not MISSING:
            value = self.enter(value)
        return getattr(owner, name) if value is MISSING else value

    def _read(self, place: Hashable, value: Any, source: Source) -> Any:
        if place not in self._reads:
            if value is MISSING:
                self.recording.guard(source, "is", MISSING)
            self._reads[place] = value if value is MISSING else self.enter(value, source)
        return self._reads[place]

    def enter_held(self, value: Any) -> Any:
        """A value that would be the same on any replay."""
        return self.enter(value, Held(value))

    def enter(self, value: Any, source: Source | None = None) -> Any:
        kind = type(value)
        if kind in PROXIES or self.tracer.closed:
            return value
        if not self.recording.guarding:
            source = None
        if kind is np.ndarray and is_traceable(value):
            return self._enter_object(value, source, self._array)
        if kind in (int, float) or (issubclass(kind, np.number) and fits_kernels(value.dtype)):
            return value if source is None or isinstance(source, Held) else self._enter_scalar(value, source)
        if is_plain(value) and (kind is not tuple or source is None or len(value) > 16):
            self.recording.guard(source, "equals", value)
            return value
        if kind is tuple or (issubclass(kind, tuple) and is_record_type(kind)):
            return self._enter_tuple(value, source)
        if kind is MethodType:
            self.recording.guard(source, "type", kind)
            parts = (self.enter(getattr(value, n), source and Attribute(source, n)) for n in ("__func__", "__self__"))
            return MethodType(*parts)
        gives_names = value is len and not self.tracer.engine.runs  # the builtin could not return a named length
        if (is_transparent(value) and not gives_names) or isinstance(value, BaseException):
            self.recording.guard(source, "is", value)
            return value
        return self._enter_object(value, source, self._standin)

    def _enter_tuple(self, value: tuple[Any, ...], source: Source | None) -> tuple[Any, ...]:
        self.recording.guard(source, "type", type(value))
        if source is None:
            return rebuilt(value, map(self.enter, value))
        if type(value) is not tuple:
            fields = zip(value, value._fields, strict=True)  # type: ignore[attr-defined]
            return rebuilt(value, [self.enter(item, Attribute(source, name)) for item, name in fields])
        self.recording.guard(source, "length", len(value))
        return tuple([self.enter(item, Item(source, position)) for position, item in enumerate(value)])

    def _enter_scalar(self, value: Any, source: Source) -> Any:
        """A float argument is an input from the start. Any other scalar becomes one once it has been seen to change."""
        is_float_argument = isinstance(source, Argument) and isinstance(value, (float, np.floating))
        varies = is_float_argument or self.recording.variability.has_changed(source, value)
        if not (varies and self.recording.replayable and self.tracer.engine.runs) or (
            type(value) is int and abs(value) >= EXACT
        ):
            self.recording.guard(source, "equals", value)
            return value
        node = self.recording.input(source, value)
        if not node.weak:
            return LazyArray(self.tracer, self.tracer.memory.defer(node), scalar=True)
        if type(value) is int:
            self.recording.conditions.append(is_exact(node))
        return LazyNumber(self.tracer, node, value)

    def _enter_object(self, value: Any, source: Source | None, wrap: Callable[[Any, Source | None], Any]) -> Any:
        """One proxy for each object, so that `is` holds inside as it does outside."""
        if source is not None and _is_known_by_identity(value):
            self.recording.guard(source, "is", value)
            source = Held(value)
        proxy = self._proxies.get(id(value))
        if proxy is None:
            if source is None and self.recording.replayable:
                self.tracer.memory.flush(f"it uses a {type(value).__name__} that a call returned")
            proxy = wrap(value, source)
            if type(proxy) is Standin or proxy.exposed is value:
                self._proxies[id(value)] = proxy
            if source is not None:
                self._first_sources[id(value)] = proxy, source
                self.sourced.append((value, source))
        elif source is not None and not isinstance(source, Held) and id(value) in self._first_sources:
            self.recording.guard(source, "same", self._first_sources[id(value)][1])
        return proxy

    def _array(self, array: Any, source: Source | None) -> LazyArray:
        lazy = LazyArray(self.tracer, self.tracer.memory.admit(array, source))
        lazy.exposed = array
        return lazy

    def _standin(self, value: Any, source: Source | None) -> Any:
        self.recording.guard(None if isinstance(source, Held) else source, "type", type(value))
        if isinstance(value, tensors.Tensor) and value.quantization is None and _suits(value._array):
            self.saw_tensors = True
            self.recording.guard(source and Attribute(source, "_quantization"), "is", None)
            lazy = self._array(value._array, source and Attribute(source, "_array"))
            lazy.storage.writable = False
            return lazy
        if isinstance(value, tensors.Expr) and not self.tracer.engine.runs:
            return self.borrow(value.node)
        return Standin(Link(self.tracer, value, source))

    def make(self, kind: type) -> Standin:
        """A new object, whose `__init__` has not run."""
        value: object = object.__new__(kind)
        self.made.append(value)
        proxy = self._proxies[id(value)] = Standin(Link(self.tracer, value, None))
        return proxy

    def borrow(self, node: Any) -> LazyArray:
        return LazyArray(self.tracer, Storage(node))

    def copy_of(self, function: FunctionType) -> FunctionType:
        """The function, with every name that it reads from outside passing through this membrane."""
        if (copy := self._copies.get(function)) is not None and self.recording.guarding:
            return copy
        held = Held(function)
        self.recording.guard(Attribute(held, "__code__"), "is", function.__code__)
        if copy is None:
            cells = tuple(CellType() for _ in function.__closure__ or ())
            copy = self._copies[function] = FunctionType(function.__code__, Scope(self, function), None, None, cells)
            for name, real, cell in zip(function.__code__.co_freevars, function.__closure__ or (), cells, strict=True):
                self.recording.cell_names[id(real)] = name
                self._cells.append((real, cell))
                self._fill(real, cell)
        if function.__defaults__:
            copy.__defaults__ = self.attribute(function, held, "__defaults__")
        if function.__kwdefaults__:
            copy.__kwdefaults__ = dict(self.attribute(function, held, "__kwdefaults__").items())
        return copy

    def _fill(self, real: CellType, cell: CellType) -> None:
        if (value := cell_value(real)) is MISSING:
            self.recording.guard(Cell(real), "is", MISSING)
        else:
            cell.cell_contents = self.enter(value, Cell(real))

    def refresh(self) -> None:
        """Outside code has run, and may have assigned to closure cells."""
        for real, cell in self._cells:
            self._fill(real, cell)

    def leave(self, value: Any, lent: dict[int, Any] | None = None) -> Any:
        """The real value, once memory has been flushed.

        Lists and dicts are copied, unless `lent` is given: then they are changed in place, and listed in it.
        """
        kind = type(value)
        if kind is LazyArray:
            real = self.tracer.memory.expose(value)
            if not value.scalar:
                self._proxies[id(real)] = value
            return real
        if kind in PLAIN_TYPES:
            return value
        if kind is LazyNumber:
            return value.concrete()
        if kind is Standin:
            return link_of(value).target
        if issubclass(kind, tuple):
            return rebuilt(value, [self.leave(item, lent) for item in value])
        if kind in (list, dict, set):
            return self._leave_container(value, lent)
        if kind is slice:
            return slice(*self.leave((value.start, value.stop, value.step)))
        return self._leave_code(value)

    def _leave_container(self, container: Any, lent: dict[int, Any] | None) -> Any:
        if lent is None:
            return _converted(container, self.leave)
        if id(container) not in lent:
            lent[id(container)] = container
            _replace(container, _converted(container, lambda item: self.leave(item, lent)))
        return container

    def _leave_code(self, value: Any) -> Any:
        """A function or an iterator of the body's, which outside code may run at any time and on any thread."""
        if isinstance(value, MethodType):
            return MethodType(self.leave(value.__func__), self.leave(value.__self__))
        if isinstance(value, BaseException):
            value.args = self.leave(value.args)
            self.leave(vars(value), {})
        if isinstance(value, _DICT_VIEWS):
            return self.leave(list(value))
        if not is_bodys_code(value):
            return value
        self.tracer.eager = True
        if isinstance(value, Iterator):
            return (self.leave(item) for item in value)

        @wraps(value)
        def callback(*args: Any, **kwargs: Any) -> Any:
            self.refresh()
            return self.leave(value(*args, **kwargs))

        return callback

    def lend(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call code that may change or keep whatever it is given."""
        lent: dict[int, Any] = {}
        self.leave(tuple(self._kept.values()), lent)
        args, kwargs = self.leave(args, lent), {name: self.leave(value, lent) for name, value in kwargs.items()}
        counts = [sys.getrefcount(container) for container in lent.values()]
        try:
            result = call_as_user(function, args, kwargs, self.leave)
            return result if id(result) in lent else self.enter(result)
        finally:
            now = [sys.getrefcount(container) for container in lent.values()]
            self._kept |= {key: lent[key] for key, old, new in zip(lent, counts, now, strict=True) if new > old}
            for container in lent.values():
                _replace(container, _converted(container, lambda item: item if id(item) in lent else self.enter(item)))
            while len(self._kept) > _MAX_KEPT:
                self.leave(self._kept.pop(next(iter(self._kept))), {})
            self.refresh()

    def close(self) -> None:
        """Leave no proxy in anything that outlives the call, and no cycle that would keep its arrays alive."""
        self.leave(tuple(self._kept.values()), {})
        for cache in (self.sourced, self.made, self._first_sources, self._reads, self._copies, self._kept):
            cache.clear()
        if not self.tracer.eager:
            self._cells.clear()


_DICT_VIEWS: tuple[type[Any], ...] = type({}.values()), type({}.items())


def is_bodys_code(value: Any) -> bool:
    """Whether a value that the body holds can run some of the body's code or reach its proxies."""
    if type(value) in PROXIES or isinstance(value, type) or is_transparent(value):
        return False
    return isinstance(value, Iterator) or callable(value)


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_known_by_identity(value: Any) -> bool:
    named = isinstance(value, _KNOWN_BY_IDENTITY) or type(value) is object
    return named or is_index_trick(value) or definition_of(value) is not None


def _converted(container: Any, convert: Callable[[Any], Any]) -> Any:
    if type(container) is dict:
        return {convert(key): convert(value) for key, value in container.items()}
    return type(container)(map(convert, container))


def _replace(container: Any, contents: Any) -> None:
    if type(container) is list:
        container[:] = contents
    else:
        container.clear()
        container.update(contents)
