"""Calls the definitions in `taut.functions` on the nodes that proxies stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from taut import graph
from taut.dtypes import INT64, fits_kernels, is_float
from taut.functions import Unsupported
from taut.graph import Node
from taut.tracing import failures
from taut.tracing.arrays import LazyArray
from taut.tracing.purity import PLAIN_TYPES, is_plain
from taut.tracing.recording import raised
from taut.tracing.routines import Routine
from taut.tracing.scalars import LazyNumber, concrete
from taut.tracing.standins import Standin, as_constant, snapshot, target_of
from taut.tracing.structures import leaves

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer


def new_array(tracer: Tracer, node: Node, scalar: bool) -> LazyArray:
    if not (fits_kernels(node.dtype) or node.dtype.kind == "c"):
        raise Unsupported(f"kernels have no dtype {node.dtype}")
    tracer.count(node)
    strong = graph.astype(node, node.dtype) if node.weak else node
    return LazyArray(tracer, tracer.memory.defer(strong), (), scalar and not node.shape)


def define_lazily(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a routine's definition. If that wants plain values, operands that are constant become such."""
    symbolic = _symbolic_numbers(routine, args)

    def lazily(value: Any) -> Any:
        if type(value) is LazyArray:
            return value.node
        return value.node if type(value) is LazyNumber and id(value) in symbolic else concrete(value)

    def plainly(value: Any) -> Any:
        known = tracer.memory.constant(value) if type(value) is LazyArray else concrete(value)
        return value.node if known is None else known

    try:
        result = call_definition(tracer, routine, lazily, args, kwargs)
    except Unsupported:
        if not tracer.recording.replayable:
            raise
        result = call_definition(tracer, routine, plainly, args, kwargs)
    if tracer.careful:
        operands = {value.node for value in leaves((args, kwargs)) if type(value) is LazyArray}
        if failures.fallible([part for part in leaves(result) if type(part) is Node], operands):
            raise Unsupported("it can fail on its data, after a `try`, a `with` or an assignment to an attribute")
    return result


def _symbolic_numbers(routine: Routine, args: tuple[Any, ...]) -> set[int]:
    """The ids of the Python numbers whose values cannot affect a dtype, an error or the choice of operation."""
    numbers = [value for value in args if type(value) is LazyNumber] if routine.takes_numbers else []
    if not numbers:
        return set()
    dtypes = [value.dtype for value in args if isinstance(value, (LazyArray, np.generic))]
    if not (routine.is_ufunc or routine.name == "clip") or not all(is_float(d) or d == INT64 for d in dtypes):
        numbers = [number for number in numbers if number.kind is float]
    if routine.name in ("pow", "power") and type(exponent := args[-1]) is LazyNumber:
        simple = (
            exponent.value is None or exponent.kind is int or (abs(exponent.value) <= 8 and exponent.value % 0.5 == 0)
        )
        if simple or args[-1] == 0.5:  # NumPy takes a square root then, so a replay has to know that it is not
            numbers = [number for number in numbers if number is not exponent]
    return set(map(id, numbers))


def call_definition(
    tracer: Tracer, routine: Routine, convert: Callable[[Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    assert routine.define is not None
    flushes = tracer.memory.flushes
    operands = [_operand(convert, value) for value in args]
    options = {name: _operand(convert, value) for name, value in kwargs.items()}
    if tracer.memory.flushes != flushes:  # for an operand's value. Earlier nodes may read memory that has changed.
        return call_definition(tracer, routine, convert, args, kwargs)
    try:
        return routine.define(*operands, **options)
    except Unsupported:
        raise
    except Exception as error:
        if tracer.recording.replayable and not tracer.careful:
            raise  # the call will start again in NumPy
        raise Unsupported(raised(error)) from error  # for NumPy to raise its own


def _operand(convert: Callable[[Any], Any], value: Any) -> Any:
    kind: type = type(value)
    if kind is LazyArray or kind is LazyNumber:
        return convert(value)
    if kind in PLAIN_TYPES or kind is type:
        return value
    if kind is Standin and type(target_of(value)) is list:
        value, kind = snapshot(value), list
    if kind is list:
        return [_operand(convert, item) for item in value]
    if issubclass(kind, tuple):
        return tuple([_operand(convert, item) for item in value])
    if kind is Standin:
        return as_constant(value)
    if kind is np.ndarray:
        return value.copy()
    if not is_plain(value):
        raise Unsupported(f"an operand is a {kind.__name__}")
    return value
