"""Functions that would see through a proxy, or end a replay for no need. Each gives MISSING to be called as it is."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from taut import graph
from taut.runtime.routes import MISSING, Attribute, Item
from taut.tracing import routines
from taut.tracing.arrays import LazyArray
from taut.tracing.scalars import LazyNumber
from taut.tracing.standins import Standin, link_of, target_of
from taut.tracing.structures import leaves, mapped

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer

_LOG_LEVELS = {"Logger.debug": 10, "Logger.info": 20}


def is_muted(tracer: Tracer, target: Any, args: tuple[Any, ...]) -> bool:
    """Whether this is a call of a logger that drops it. The logger notes that, until any level is changed."""
    is_logging = type(target) is FunctionType and target.__module__ == "logging" and args and type(args[0]) is Standin
    if not is_logging or (level := _LOG_LEVELS.get(target.__qualname__)) is None:
        return False
    _, logger, source = link_of(args[0])
    if logger.isEnabledFor(level) or getattr(logger, "_cache", {}).get(level) is not False:
        return False
    tracer.recording.guard(source and Item(Attribute(source, "_cache"), level), "is", False)
    return True


def sample(value: Any) -> Any:
    """A real object of the type that a proxy stands for."""
    if type(value) is LazyArray:
        return value.dtype.type(0) if value.scalar else np.empty((0,) * value.ndim, value.dtype)
    return value.kind() if type(value) is LazyNumber else target_of(value)


def _isinstance(tracer: Tracer, value: Any, kinds: Any) -> bool:
    return isinstance(sample(value), mapped(target_of, kinds))


def _hasattr(tracer: Tracer, value: Any, name: str) -> bool:
    return hasattr(value if type(value) is Standin else sample(value), name)


def _type(tracer: Tracer, *args: Any, **kwargs: Any) -> Any:
    return tracer.membrane.enter_held(type(sample(args[0]))) if len(args) == 1 else MISSING


def _errstate(tracer: Tracer, **modes: Any) -> Any:
    quiet = all(type(mode) is str and mode in ("ignore", "warn") for mode in modes.values())
    return np.errstate(**modes) if quiet else MISSING


def _on_samples(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of its arguments' types and dtypes alone."""

    def call(tracer: Tracer, *args: Any, **kwargs: Any) -> Any:
        if any(type(value) is Standin and not isinstance(target_of(value), type) for value in leaves(args)) or kwargs:
            return MISSING
        return function(*mapped(sample, args))

    return call


def _copyto(tracer: Tracer, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    if type(dst) is not LazyArray or type(src) is not LazyArray or src.dtype != dst.dtype or src.ndim > dst.ndim:
        return MISSING
    tracer.apply(routines.COPY_TO, (src,), {"out": dst, "where": where})
    return None


def _fill_diagonal(tracer: Tracer, a: Any, val: Any, wrap: Any = False) -> Any:
    if type(a) is not LazyArray or a.ndim != 2 or wrap is not False or type(val) not in (int, float, LazyNumber):
        return MISSING
    rows, columns = (graph.iota(length) for length in a.shape)
    a[LazyArray(tracer, tracer.memory.defer(graph.apply("equal", graph.index(rows, (..., None)), columns)))] = val
    return None


BY_IDENTITY: dict[int, Callable[..., Any]] = {
    id(isinstance): _isinstance,
    id(hasattr): _hasattr,
    id(len): lambda tracer, value: value.shape[0] if type(value) is LazyArray and value.ndim else len(value),
    id(type): _type,
    id(callable): lambda tracer, value: callable(sample(value)),
    id(np.errstate): _errstate,
    id(np.copyto): _copyto,
    id(np.fill_diagonal): _fill_diagonal,
    **{
        id(function): _on_samples(function)
        for function in (issubclass, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type, np.ndim)
    },
}
