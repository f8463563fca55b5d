"""A callable that answers from its routes where it can."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from taut.runtime import profilers, warming
from taut.runtime.matching import MISS, follow
from taut.runtime.routes import Route
from taut.runtime.settings import can_run_kernels, errors_are_quiet

if TYPE_CHECKING:
    from taut.runtime.native.calls import CallPath, RouteTable

MAX_ROUTES = 512


def _native_path(lost_nanoseconds: float) -> "CallPath | None":
    """The generated call path, once calls through Python have lost enough time, and if this process can have it."""
    if not warming.call_path.add(lost_nanoseconds) or not can_run_kernels():
        return None
    from taut.runtime.native.calls import load

    with suppress(IndexError):  # another thread may be here too
        while True:
            warming.when_busy.pop()()
    return load()


class Dispatcher(partial[Any]):
    """Calls `fallback` with the same arguments when no route fits. It tries the newest first, and drops the oldest.

    No route is taken under an `np.errstate` other than warn or ignore. This is a `partial` because that type, alone
    among those that can be subclassed, hands a call to another callable without running any Python. Profilers
    list its calls under the name of `stands_for`, if that is given.
    """

    __slots__ = ("__fallback", "__frame", "__function", "__routes", "__table")
    __table: "RouteTable | None"
    __fallback: Callable[..., Any]
    __frame: Callable[..., Any] | None
    __function: Callable[..., Any] | None
    __routes: tuple[Route, ...]  # until `__table` has them

    def __new__(cls, fallback: Callable[..., Any], stands_for: Callable[..., Any] | None = None) -> Self:
        self = super().__new__(cls, fallback)
        self.__table, self.__fallback, self.__routes = None, fallback, ()
        self.__function, self.__frame = stands_for, None if stands_for is None else profilers.frame_for(stands_for)
        if stands_for is not None:
            self.__answer_in_python()
        return self

    def add(self, route: Route) -> None:
        """Answer later calls through `route`."""
        if self.__table is not None:
            self.__table.add(route, MAX_ROUTES)
            return
        if not self.__routes:
            self.__answer_in_python()
        self.__routes = (route, *self.__routes[: MAX_ROUTES - 1])

    def __answer_in_python(self) -> None:
        self.__forward_to(partial(Dispatcher.__answer, weakref.ref(self), self.__frame))  # a cycle would delay its end

    def __forward_to(self, function: Callable[..., Any]) -> None:
        if profilers.observer is not None and self.__function is not None:
            function = partial(profilers.observer.fused, self.__function, function)
        partial.__setstate__(self, (function, (), None, vars(self)))  # type: ignore[attr-defined]

    @staticmethod
    def __answer(reference: "weakref.ref[Any]", frame: Callable[..., Any] | None, /, *args: Any, **kwargs: Any) -> Any:
        if frame is not None and profilers.running_profiler() is not None:
            return frame(Dispatcher.__answer, reference, None, *args, **kwargs)
        self: Any = reference()
        routes = self.__routes
        if routes and (path := _native_path(warming.PYTHON_CALL * len(routes))) is not None:
            table = path.table(self.__fallback, routes, type(self), self.__frame)
            if self.__table is None:  # no other thread got there first
                self.__table, self.__routes = table, ()
                self.__forward_to(table.call)
        if self.__table is not None:
            return self.__table.unframed(*args, **kwargs)
        for route in routes if routes and errors_are_quiet() else ():
            if (answer := follow(route, args, kwargs)) is not MISS:
                return answer
        return self.__fallback(*args, **kwargs)
