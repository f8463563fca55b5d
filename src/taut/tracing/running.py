"""One call of a fused function's body: traced, or in plain NumPy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from taut.errors import DeviceError
from taut.graph import Node
from taut.runtime.devices import CPU
from taut.runtime.matching import MISS
from taut.runtime.routes import Argument, Held, Route
from taut.tensors import Expr, Tensor, adopt, tensor
from taut.tracing import failures
from taut.tracing.answers import Answer, has_plain_keys
from taut.tracing.arrays import LazyArray
from taut.tracing.definition import Definition
from taut.tracing.engine import OWN_ERRORS, Engine, on_host
from taut.tracing.membrane import is_traceable
from taut.tracing.race import Work
from taut.tracing.recording import Abandon, Note, Recording, Variability, raised
from taut.tracing.structures import leaves, mapped
from taut.tracing.tracer import Tracer


class Outcome(NamedTuple):
    """Of a trace. With a route the call can be replayed. With no route and no refusal, each call has to be traced."""

    result: Any
    route: Route | None
    note: Note | None  # why it is not one program
    refused: bool  # nothing has happened yet, and the call must run in plain NumPy
    saw_tensors: bool
    has_bets: bool
    work: Work


def obstacle(definition: Definition, arguments: tuple[Any, ...]) -> str | None:
    """Why a call cannot be traced at all, if that is plain before it starts."""
    if definition.obstacle is not None:
        return definition.obstacle
    for value in arguments:
        if type(value) is np.ndarray and not is_traceable(value):
            return f"an argument is unaligned or has the dtype {value.dtype.str}"
        if type(value) is not np.ndarray and hasattr(type(value), "__array_ufunc__") and not isinstance(value, Tensor):
            return f"an argument is a {type(value).__name__}, which gives operations its own meaning"
        if isinstance(value, Tensor) and value.quantization is not None:
            return "an argument is quantized"
    return None


def run_plain(engine: Engine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The undecorated function, on the arrays of any tensors."""
    definition, given = engine.definition, list(leaves((args, kwargs)))
    has_tensors = any(isinstance(value, Tensor) for value in given)
    if has_tensors:
        args, kwargs = mapped(_unwrapped, (args, kwargs))
    for value in given if definition.finite else ():
        if type(value) is np.ndarray:
            engine.protect(value)
    result = definition.function(*args, **kwargs)
    if has_tensors or any(isinstance(value, Expr) for value in leaves(result)):
        result = mapped(_wrapped, result)
    if definition.finite:
        engine.finished(mapped(_unwrapped, list(leaves(result))))
    return result


def refuse_on_gpu(definition: Definition, note: Note | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """For a trace that was refused: raise if an argument is on a GPU. If the call is at fault, the error is NumPy's."""
    if any(isinstance(value, Tensor) and value.device != CPU for value in leaves((args, kwargs))):
        args, kwargs = mapped(lambda value: value.to(CPU) if isinstance(value, Tensor) else value, (args, kwargs))
        run_plain(Engine(definition), args, kwargs)
        raise DeviceError(f'error in {definition.name}: it cannot run on a GPU, since {note}; pass .to("cpu") copies')


def _unwrapped(value: Any) -> Any:
    return on_host(value._array) if isinstance(value, Tensor) and value.quantization is None else value


def _wrapped(value: Any) -> Any:
    if isinstance(value, Expr):
        return value.eval()
    return tensor(value) if type(value) is np.ndarray or isinstance(value, (np.number, np.bool_)) else value


def run_traced(engine: Engine, variability: Variability, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
    recording = Recording(variability, engine.definition.argument_names(len(args), list(kwargs)))
    tracer = Tracer(recording, engine)
    result = route = refusal = None
    try:
        result, route = _conclude(tracer, start(tracer, args, kwargs), args, kwargs)
    except Abandon:
        refusal = recording.abandoned
    except BaseException as error:
        if not recording.replayable:
            tracer.memory.flush("it raises an exception")
            tracer.membrane.leave(error)
        if not recording.replayable or not isinstance(error, Exception) or isinstance(error, OWN_ERRORS):
            raise
        refusal = Note(raised(error), None)
    finally:
        tracer.close()
    note, saw_tensors = refusal or recording.stopped, tracer.membrane.saw_tensors
    return Outcome(result, route, note, refusal is not None, saw_tensors, bool(recording.bets), tracer.work)


def _conclude(tracer: Tracer, returned: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Route | None]:
    tracer.selections.settle()
    recording, memory, tail = tracer.recording, tracer.memory, tracer.tail
    if memory.stores and not _can_replay_stores(tracer):
        recording.stop("it assigns to an attribute, and two of its objects could be the same one in a later call")
    if tracer.compares_identity and recording.guarding:
        _guard_identities(tracer)
    if recording.abandoned:
        raise Abandon

    # This comes first, so that a replay that does not apply stops early.
    first = [failures.requirement(recording.conditions)] if recording.conditions and recording.guarding else []

    def routed(outputs: list[Node], writes: dict[Node, Node], history: list[Node], *answer: Any) -> Route:
        outputs = [*outputs, *failures.checks(history, [*outputs, *writes.values()])]
        program = tracer.engine.program(outputs, recording.feeds, writes)
        tracer.engine.traced(recording)
        sources = tuple(recording.sources.values())
        return Route(len(args), tuple(kwargs), tuple(recording.guards), sources, program, *answer)

    if recording.replayable:
        answer = Answer(tracer, returned, first)
        route = routed(answer.outputs, memory.writes(), memory.history(), answer.shape, frozenset(answer.scalars))
        if (result := tracer.engine.first_answer(route, args, kwargs)) is MISS:
            recording.abandon("an operation refuses these values")
        return result, route
    if tail is not None and recording.guarding and not (memory.log or tracer.membrane.saw_tensors):
        outputs, finish = tail.answer(returned, first)
        if recording.guarding and has_plain_keys(returned):
            route = routed(outputs, tail.writes, tail.history, finish)
            return _finish(tracer, returned), route
    return _finish(tracer, returned), None


def start(tracer: Tracer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    enter, function = tracer.membrane.enter, tracer.engine.definition.function
    entered = [enter(value, Argument(position)) for position, value in enumerate((*args, *kwargs.values()))]
    keywords = dict(zip(kwargs, entered[len(args) :], strict=True))
    return enter(function, Held(function))(*entered[: len(args)], **keywords)


def _guard_identities(tracer: Tracer) -> None:
    """The body has an `is`, so a replay must not take one object for two."""
    layouts = [(x.shape, x.strides, x.dtype) for x, _ in tracer.membrane.sourced if type(x) is np.ndarray]
    if len(set(layouts)) < len(layouts):
        tracer.recording.stop("it uses `is`, and two of its arrays could be the same one in a later call")
    for value, source in tracer.membrane.sourced:
        if type(value) not in (np.ndarray, list, dict) and not isinstance(value, Tensor):
            tracer.recording.guard(source, "is", value)


def _can_replay_stores(tracer: Tracer) -> bool:
    owners = {type(owner.target) for owner, _, _ in tracer.memory.stores.values() if owner.source is not None}
    kinds = [type(value) for value, _ in tracer.membrane.sourced]
    return not tracer.membrane.saw_tensors and all(kinds.count(kind) == 1 for kind in owners)


def _finish(tracer: Tracer, returned: Any) -> Any:
    """The real result of a call that cannot be replayed."""
    memory = tracer.memory

    def own(value: Any) -> Any:
        """A tensor needs memory to which nothing else refers."""
        if type(value) is LazyArray and (value.steps or value.storage.shared):
            return LazyArray(tracer, memory.defer(value.node))
        return value

    if tracer.membrane.saw_tensors:
        returned = mapped(own, returned)
    whole = {value.storage for value in leaves(returned) if type(value) is LazyArray and not value.steps}
    memory.flush("the call returns", whole.__contains__)
    if tracer.membrane.saw_tensors:
        returned = mapped(lambda value: adopt(value.storage.array) if type(value) is LazyArray else value, returned)
    result = tracer.membrane.leave(returned, {})
    if tracer.engine.definition.finite:
        tracer.engine.finished(x._array if isinstance(x, Tensor) else x for x in leaves(result))
    return result
