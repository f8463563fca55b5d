"""The order in memory of a NumPy function's result, which decides whether a reshape of it is a view or a copy.

Each function has its own rule, so NumPy is asked: it runs the call on miniatures that are laid out like the operands.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from taut import graph
from taut.graph import Node
from taut.graph.movement import BROADCAST
from taut.planner.layouts import memory_order
from taut.tracing import layout, routines
from taut.tracing.arrays import LazyArray
from taut.tracing.routines import Routine
from taut.tracing.scalars import LazyNumber
from taut.tracing.standins import target_of
from taut.tracing.structures import leaves, mapped

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer

_LENGTHS = (3, None)  # of a miniature's axes. An argument such as `kth` may need the whole of one.


def ordered(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
    """What a definition gave, laid out as NumPy would."""
    if routine.is_elementwise_ufunc or not tracer.engine.runs:
        return result
    parts = list(leaves(result))
    if not any(type(part) is Node and part.ndim > 1 for part in parts):
        return result
    arrays = [x for x in leaves((args, kwargs)) if type(x) is LazyArray and x.ndim > 1]
    is_evident = routine.has_known_layout or all(_is_ascending(tracer.memory.order(array)) for array in arrays)
    if is_evident and not routine.reorders and not any(map(_repeats, arrays)):
        return result
    for length in _LENGTHS:
        models = _rehearse(tracer, routine, args, kwargs, length)
        if len(models) == len(parts) and all(map(_shows_order, models, parts)):
            remaining = iter(models)
            return mapped(lambda part: _like(next(remaining), part), result)  # noqa: B023
    return result


def _is_ascending(order: list[int]) -> bool:
    return order == sorted(order)


def _repeats(array: LazyArray) -> bool:
    """Whether it may have an axis with no stride, which a copy puts innermost."""
    return any(step.op is BROADCAST for step in array.steps) or 0 in getattr(array.storage.array, "strides", ())


def _rehearse(
    tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], length: int | None
) -> list[Any]:
    def model(value: Any) -> Any:
        if type(value) is LazyArray:
            return _miniature(tracer, value, length)
        return value.kind(1) if type(value) is LazyNumber else target_of(value)

    def entry(value: Any) -> Any:
        """Which elements a key picks makes no difference."""
        if type(value) is slice:
            return slice(None)
        if value is None or value is ...:
            return value
        index = np.asarray(value)[(slice(length),) * np.ndim(value)]
        return np.ones_like(index) if index.dtype == bool else np.zeros_like(index, int)

    operands, options = mapped(model, (args, kwargs))
    if routine is routines.GETITEM:
        array, key = operands
        operands = array, tuple(map(entry, key if type(key) is tuple else (key,)))
    try:
        with np.errstate(all="ignore"):
            return list(leaves(routine.real(*operands, **options)))
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return []


def _miniature(tracer: Tracer, array: LazyArray, length: int | None) -> Any:
    """It has the array's order of axes, its repeated axes, and a gap if that has any."""
    order, strides = tracer.memory.order(array), tracer.memory.strides(array)
    dims = array.node.dims
    shape = [min(n, length or n) for n in dims]
    is_dense = layout.is_row_major([dims[k] for k in order], tuple(strides[k] for k in order))
    block = np.ones([shape[k] if strides[k] else 1 for k in order] + [1 if is_dense else 2], array.dtype)[..., 0]
    return np.broadcast_to(block.transpose(np.argsort(order).tolist()), shape)


def _shows_order(model: Any, part: Any) -> bool:
    if type(part) is not Node:
        return True
    return np.ndim(model) == part.ndim and all(m > 1 or n <= 1 for m, n in zip(np.shape(model), part.dims, strict=True))


def _like(model: Any, part: Any) -> Any:
    if type(part) is not Node or part.ndim < 2:
        return part
    return graph.lay_out(part, memory_order(part.ndim, [(model.shape, layout.of_array(model))]))
