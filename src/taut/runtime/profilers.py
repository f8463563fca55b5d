"""What profilers need in order to see compiled code. This imports no NumPy, so that it can load before a program."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# A builtin and its arguments. It gives None unless cProfile, or a profiler that works as it does, is running.
PROBE: tuple[Any, tuple[Any, ...]]
if sys.version_info >= (3, 12):
    PROBE = sys.monitoring.get_tool, (sys.monitoring.PROFILER_ID,)
else:
    PROBE = sys.getprofile, ()

running_profiler: Callable[[], object] = functools.partial(PROBE[0], *PROBE[1])


class Observer(Protocol):
    """What `taut profile` installs before the program starts."""

    def fused(self, function: Callable[..., Any], call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Make the call that stands for `function`."""

    def compiling(self, work: functools.partial[Any]) -> Any:
        """Do some of the compiler's work."""


observer: Observer | None = None


def compiles(function: F) -> F:
    """Marks a function whose time is compile time."""

    @functools.wraps(function)
    def timed(*args: Any, **kwargs: Any) -> Any:
        if observer is None:
            return function(*args, **kwargs)
        return observer.compiling(functools.partial(function, *args, **kwargs))

    return cast(F, timed)


def frame_for(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls its first argument with the rest, and that profilers list under the name of `function`."""

    def frame(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    name, code = str(getattr(function, "__name__", type(function).__name__)), getattr(function, "__code__", None)
    frame.__code__ = frame.__code__.replace(
        co_name=name,
        co_qualname=getattr(code, "co_qualname", name),
        # pstats keeps one row for each place, and the function itself may run too.
        co_filename=f"{getattr(code, 'co_filename', '~')} (fused)",
        co_firstlineno=getattr(code, "co_firstlineno", 1),
    )
    return frame
