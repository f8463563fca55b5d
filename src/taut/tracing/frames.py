"""Calls that seem to come from the user's own line.

Warnings and log records name their caller, and some libraries read its variables, so it must not be one of taut's.
"""

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

# The functions of numexpr and pandas that look up the names in a text among their caller's variables.
_READ_VARIABLES = ("eval", "evaluate", "query", "re_evaluate", "validate")


class Place(NamedTuple):
    code: CodeType
    globals: dict[str, Any]

    @staticmethod
    def of(frame: FrameType) -> "Place":
        code, spaces = frame.f_code, getattr(frame.f_globals, "spaces", [frame.f_globals])
        return Place(_call_at(code.co_filename, code.co_qualname, frame.f_lineno), spaces[0])

    def making(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """The call, with one frame around it."""
        return partial(eval, self.code, self.globals, {"__call__": call})


@lru_cache(maxsize=1024)
def _call_at(file: str, name: str, line: int) -> CodeType:
    code = compile("__call__()", file, "eval")
    return code.replace(co_name=name.rpartition(".")[2], co_qualname=name, co_firstlineno=line)


def users_frames() -> Iterator[FrameType]:
    """From the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("taut."):
            yield frame
        frame = frame.f_back


def call_as_user(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], real: Callable[[Any], Any]
) -> Any:
    """`real` gives the real values of the body's variables."""
    call: Callable[[], Any] = partial(function, *args, **kwargs)
    reads_variables = getattr(function, "__name__", None) in _READ_VARIABLES
    is_warning = getattr(function, "__module__", None) == "_warnings"
    levels = kwargs.get("stacklevel", args[2] if is_warning and len(args) > 2 else 1)
    for level, frame in zip(range(levels if type(levels) is int else 1), users_frames(), strict=False):
        place = Place.of(frame)
        if reads_variables and not level:
            place = place._replace(globals=place.globals | real(dict(frame.f_locals)))
        call = place.making(call)
    return call()
