"""`taut.fuse`."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Self, TypeVar, overload

from taut.frontend.definition import Definition, definition_of
from taut.frontend.entry import Entry
from taut.runtime.dispatcher import Dispatcher
from taut.runtime.settings import load_compiler

F = TypeVar("F", bound=Callable[..., Any])


class Fused(Dispatcher):
    """A function that runs as fused kernels. The undecorated one is its `__wrapped__`."""

    __slots__ = ("definition", "entry")
    is_fused = True
    __name__: str
    __qualname__: str
    definition: Definition
    entry: Entry

    def __new__(cls, definition: Definition) -> Self:
        self = super().__new__(cls, entry := Entry(definition), definition.function)
        self.definition, self.entry, entry.routes = definition, entry, weakref.ref(self)
        self.__name__ = self.__qualname__ = definition.name
        functools.update_wrapper(self, definition.function)
        return self

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self.definition.function, FunctionType)
        return MethodType(self, instance) if binds else self

    @property
    def func(self) -> Callable[..., Any]:
        """The undecorated function. Libraries such as Dask look inside a `partial` for its name."""
        return self.definition.function

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is self and self.__module__ != "__main__":
            return self.__qualname__
        function = self._portable if found is self else self.definition.function
        return _restore, (function, self.definition.finite, self.definition.strict)

    @functools.cached_property
    def _portable(self) -> Callable[..., Any]:
        """A script's function, under a name that pickle can look up. Its own name now finds this object.

        A name alone would not do for cloudpickle, whose other end does not have the script.
        """
        function = self.definition.function
        if not isinstance(function, FunctionType):
            return function
        copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
        copy.__qualname__ = f"{self.__qualname__}._portable"
        return copy


def _restore(function: Callable[..., Any], finite: bool, strict: bool) -> Fused:
    return Fused(Definition(function, finite, strict))


@overload
def fuse(function: F, /, *, finite: bool = False, strict: bool = False) -> F: ...
@overload
def fuse(*, finite: bool = False, strict: bool = False) -> Callable[[F], F]: ...
def fuse(function: Any = None, /, *, finite: bool = False, strict: bool = False) -> Any:
    """Make a NumPy function run as fused kernels, with the same results, writes and exceptions.

    With `finite=True`, a NaN or an infinity that reaches a result raises NonFiniteError, which names where it began.
    With `strict=True`, a step that would run outside a kernel raises ExpressionError. `taut.explain` shows the plan.
    """
    if function is None:
        return functools.partial(fuse, finite=finite, strict=strict)
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(fuse(function.__func__, finite=finite, strict=strict))
    if not callable(function):
        raise TypeError(f"error in fuse: expected a function, but got {type(function).__name__}")
    load_compiler()
    if inner := definition_of(function):
        function, finite, strict = inner.function, finite or inner.finite, strict or inner.strict
    return Fused(Definition(function, finite, strict))
