"""What a traced body has in place of any other object from outside: a module, a function, a list, `self`.

A read that a guard can repeat keeps the call replayable. Anything else is done on the real object, as an effect.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from taut.functions import Unsupported
from taut.runtime.routes import MISSING, Attribute, Held, Item, Source
from taut.tracing import routines, stores
from taut.tracing.definition import definition_of
from taut.tracing.purity import class_attribute, is_index_trick, is_plain
from taut.tracing.scalars import concrete

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer

_FIELD = type(Held.value)  # what reads a named tuple's field
_HARMLESS_DESCRIPTORS = (FunctionType, staticmethod, classmethod, MemberDescriptorType, _FIELD)
_MAX_SET = 64
_READING_METHODS = ("copy", "count", "index", "items", "keys", "values")
_READING_SPECIALS = ("add", "mul", "or", "contains", "reversed", "getitem", "str", "repr", *routines.COMPARISONS)


class Link(NamedTuple):
    tracer: Tracer
    target: Any
    source: Source | None


class Standin:
    __slots__ = ("__weakref__", "_link")
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to this class

    def __init__(self, link: Link) -> None:
        object.__setattr__(self, "_link", link)

    def __getattribute__(self, name: str) -> Any:
        return Standin if name == "__class__" else _attribute(self, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return link_of(self).tracer.call(self, args, kwargs)


link_of: Callable[[Standin], Link] = vars(Standin)["_link"].__get__


def target_of(value: Any) -> Any:
    return link_of(value).target if type(value) is Standin else value


def as_constant(value: Standin) -> Any:
    """The real class, such as np.float32, for which an operand stands."""
    target = link_of(value).target
    if not (isinstance(target, type) and target.__module__ in ("builtins", "ml_dtypes", "numpy", "numpy.dtypes")):
        raise Unsupported(f"an operand is a {type(target).__name__}")
    return target


def _attribute(self: Standin, name: str) -> Any:
    tracer, target, source = link_of(self)
    kind, membrane = type(target), tracer.membrane
    if kind is ModuleType and (name in vars(target) or getattr(target, name) is vars(target).get(name, MISSING)):
        return membrane.item(vars(target), Held(vars(target)), name)
    if kind in (list, dict) and name in _READING_METHODS:
        return getattr(snapshot(self), name)
    if kind is dict and name == "get":
        return partial(_get, self)
    if kind is np.ufunc or (isinstance(target, Enum) and name in ("name", "value")):
        return membrane.enter_held(getattr(target, name))
    if name == "dtype" and kind is type and (issubclass(target, (np.generic, float)) or target in (int, object)):
        return np.dtype(target)  # through which NumPy takes this stand-in for a dtype
    found = class_attribute(kind, name)
    if type(found) is property and type(found.fget) is FunctionType:
        tracer.recording.guard(Attribute(Held(kind), name), "is", found)
        return membrane.enter_held(found.fget)(self)
    if _runs_code(target, name, found):
        return tracer.call_any(getattr, (self, name), f"it reads {kind.__name__}.{name}, which runs code")
    if source is None and (id(target), name) not in tracer.memory.stores and tracer.recording.replayable:
        tracer.memory.flush(
            f"it reads {kind.__name__}.{name} of an object that it has made"
        )  # no guard could check that
    return membrane.attribute(target, source, name)


def _runs_code(target: Any, name: str, found: Any) -> bool:
    kind = type(target)
    if isinstance(class_attribute(kind, "__getattribute__"), FunctionType):
        return True
    own = name in getattr(target, "__dict__", ()) if class_attribute(kind, "__dict__") is not MISSING else False
    if found is MISSING:
        return not own and class_attribute(kind, "__getattr__") is not MISSING
    if isinstance(found, _HARMLESS_DESCRIPTORS) or definition_of(found) or not hasattr(type(found), "__get__"):
        return False
    return name != "__name__" and (not own or hasattr(type(found), "__set__"))


def snapshot(self: Standin) -> Any:
    """A copy of a list or a dict, whose every item has been read."""
    tracer, target, source = link_of(self)
    if type(target) is list:
        tracer.recording.guard(source, "length", len(target))
        return [tracer.membrane.item(target, source, position) for position in range(len(target))]
    if not is_plain(keys := tuple(target)):
        tracer.recording.stop("it reads a dict whose keys are objects")
    tracer.recording.guard(source, "keys", keys)
    return {tracer.membrane.enter_held(key): tracer.membrane.item(target, source, key) for key in keys}


def _get(self: Standin, key: Any, default: Any = None) -> Any:
    found = _special("contains", operator.contains, self, key)
    return _special("getitem", operator.getitem, self, key) if found else default


def _items(self: Standin) -> Iterator[Any]:
    tracer, target, source = link_of(self)
    tracer.recording.guard(source, "length", len(target))
    position = 0
    while position < len(target):  # the body may change the list as it goes
        yield tracer.membrane.item(target, source, position)
        position += 1


def _read_container(self: Standin, stem: str, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """The result of a special method that only reads a list or a dict, or MISSING for any other."""
    tracer, target, source = link_of(self)
    key: Any = concrete(operands[1]) if len(operands) > 1 else None
    if type(target) is dict and stem in ("getitem", "contains") and is_plain(key):
        if key not in target:
            tracer.recording.guard(source and Item(source, key), "is", MISSING)
            return function(target, key)
        value = tracer.membrane.item(target, source, key)
        return value if stem == "getitem" else True
    if stem == "setitem" and stores.is_in_place(link_of(self), *operands[1:]):
        return None
    if stem in ("len", "bool") or (stem == "getitem" and type(key) is int):
        tracer.recording.guard(source, "length", len(target))
        value = function(target, *operands[1:])
        return tracer.membrane.item(target, source, key % len(target)) if stem == "getitem" else value
    if stem == "iter":
        return _items(self) if type(target) is list else iter(snapshot(self))
    if stem in _READING_SPECIALS:
        return function(*[snapshot(self) if operand is self else operand for operand in operands])
    return MISSING


def _is_known_by_identity(kind: type, stem: str) -> bool:
    """Whether a special method's result depends only on which object this is."""
    if stem == "bool":
        return class_attribute(kind, "__bool__") is MISSING and class_attribute(kind, "__len__") is MISSING
    if stem in ("eq", "ne", "hash"):
        return class_attribute(kind, "__eq__") is vars(object)["__eq__"] or issubclass(kind, Enum)
    return kind is type and stem == "or"


def _is_small_and_plain(items: set[Any]) -> bool:
    return len(items) <= _MAX_SET and is_plain(tuple(items))


def _special(stem: str, function: Callable[..., Any], *operands: Any, position: int = 0) -> Any:
    self = operands[position]
    tracer, target, source = link_of(self)
    kind = type(target)
    if kind in (list, dict) and (value := _read_container(self, stem, function, operands)) is not MISSING:
        return value
    if kind is set and stem == "contains" and is_plain(operands[1]) and _is_small_and_plain(target):
        tracer.recording.guard(source, "equals", set(target))
        return function(target, operands[1])
    if stem == "setattr" and stores.put_off(link_of(self), *operands[1:]):
        return None
    if _is_known_by_identity(kind, stem) and all(type(x) in (Standin, type) or is_plain(x) for x in operands):
        for operand in operands if stem != "bool" else ():
            if type(operand) is Standin:
                tracer.recording.guard(link_of(operand).source, "is", target_of(operand))
        return function(*map(target_of, operands))
    if stem == "getitem" and is_index_trick(target):
        return tracer.apply(routines.of_index_trick(target), operands[1:], {})
    tracer.catches |= stem == "enter"  # a context manager sees the errors of its block
    return tracer.call_any(function, operands, f"it calls {kind.__name__}.__{stem}__")


def _method(stem: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _special(stem, function, *operands)


def _reflected(stem: str) -> Callable[..., Any]:
    return lambda self, other: _special(stem, routines.python_operator(stem), other, self, position=1)


_OPERATORS = (
    *routines.ARITHMETIC, *(f"i{stem}" for stem in routines.ARITHMETIC), *routines.COMPARISONS, *routines.UNARY,
    "divmod", "getitem", "setitem", "delitem", "contains", "index",
)  # fmt: skip
_BUILTINS = (bool, complex, delattr, float, format, hash, int, iter, len, next, repr, reversed, round, setattr, str)
_SPECIAL = {
    **{stem: _method(stem, routines.python_operator(stem)) for stem in _OPERATORS},
    **{f"r{stem}": _reflected(stem) for stem in (*routines.ARITHMETIC, "divmod")},
    **{function.__name__: _method(function.__name__, function) for function in _BUILTINS},
    "enter": _method("enter", lambda manager: type(manager).__enter__(manager)),
    "exit": _method("exit", lambda manager, *error: type(manager).__exit__(manager, *error)),
}
for _name, _function in _SPECIAL.items():
    setattr(Standin, f"__{_name}__", _function)
