"""The order in memory of a NumPy function's result, which decides whether a reshape of it is a view or a copy.

Each function has its own rule, so NumPy is asked: it runs the call on miniatures that are laid out like the operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from taut.frontend import routines, strides
from taut.frontend.flow import Flow
from taut.frontend.routines import Routine
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import Array, Choice, Scalar
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.movement import LAY_OUT
from taut.graph.sizes import dense_strides
from taut.ir.program import View
from taut.planner.layouts import memory_order

_LENGTHS = (3, 9)  # of a miniature's axes. An argument such as `kth` may need more than a few.


def order_for(
    ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], parts: list[Any]
) -> list[Sequence[int] | None]:
    """Returns the axes of each part of a result, from outermost to innermost. None is row-major."""
    asked = [part.attrs["order"] if type(part) is Node and part.op is LAY_OUT else None for part in parts]
    if ctx.is_graph or not any(type(part) is Node and part.ndim > 1 for part in parts):
        return asked
    views = [x.view for x in leaves((args, kwargs)) if type(x) is Array and x.ndim > 1]
    if routine.is_elementwise_ufunc or routine.real is np.where:  # which iterates as they do
        return [strides.order_of(ctx.facts, part.ndim, views) for part in parts]
    orders = [strides.order_of(ctx.facts, len(view.shape), [view]) for view in views]
    repeats = any(stride == 0 and n != 1 for view in views for stride, n in zip(view.strides, view.shape, strict=True))
    if all(order == sorted(order) for order in orders) and not routine.reorders and not repeats:
        operands = {id(ctx.state.lazy.get(x.storage)) for x in leaves((args, kwargs)) if type(x) is Array}
        return [
            None if id(part) in operands and routine.name not in routines.MAY_ALIAS else order
            for part, order in zip(parts, asked, strict=True)
        ]
    for length in _LENGTHS:
        models = _rehearse(ctx, routine, args, kwargs, length)
        if len(models) == len(parts) and all(map(_shows_order, models, parts)):
            found = _orders_of(models)
            unsure = [view for view in views if not _is_density_known(ctx, view)]
            if unsure and _orders_of(_rehearse(ctx, routine, args, kwargs, length, unsure)) != found:
                for view in unsure:
                    require_gaps(ctx, view, strides.order_of(ctx.facts, len(view.shape), [view]))
            if not ctx.is_model and any(list(order) != sorted(order) for order in found):
                _require_elements(ctx, views, parts)
            return [*found]
    return asked


def _orders_of(models: list[Any]) -> list[tuple[int, ...]]:
    return [order_of_array(np.asarray(model)) for model in models]


def _is_density_known(ctx: Flow, view: View) -> bool:
    order = strides.order_of(ctx.facts, len(view.shape), [view])
    return strides.is_dense(view, order) or all(map(ctx.facts.is_early, view.shape + view.strides))


def _require_elements(ctx: Flow, views: Sequence[View], parts: list[Any]) -> None:
    """An empty operand has no order in memory, and a single row has both. Either gives another than the rehearsal."""
    kept = [length for part in parts if type(part) is Node for length in map(ctx.facts.polynomial, part.shape)]
    for length in (length for view in views for length in view.shape):
        if not ctx.facts.is_early(length) and length not in kept:
            ctx.require(length, 1)
        if not ctx.facts.is_early(length) and not ctx.facts.is_at_least(length, 2):
            ctx.check(ctx.apply("not_equal", ctx.integer(length), 1))


def require_gaps(ctx: Flow, view: View, order: Sequence[int] | None) -> None:
    """Makes sure that a view which is not known to be dense does not turn out to be, where NumPy would tell."""
    if ctx.is_graph or ctx.is_model or all(map(ctx.facts.is_early, view.shape + view.strides)):
        return
    if not all(map(ctx.facts.is_early, view.strides)):
        raise Unsupported("what it gives depends on strides that change as the program runs")
    gaps = []
    for length, stride, packed in zip(view.shape, view.strides, dense_strides(view.shape, order), strict=True):
        if length != 1:
            ctx.require(length, 2)
            gaps.append(ctx.apply("not_equal", ctx.integer(stride), ctx.integer(packed)))
    ctx.check(reduce(partial(ctx.apply, "logical_or"), gaps))


def order_of_array(array: Any) -> tuple[int, ...]:
    return tuple(memory_order(array.ndim, [(array.shape, array.strides)]))


def _rehearse(
    ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], length: int, dense: Sequence[View] = ()
) -> list[Any]:
    def model(value: Any) -> Any:
        value = value.options[-1] if type(value) is Choice else value
        if type(value) is Array:
            return miniature(ctx, value, length, value.view in dense)
        return example_of(ctx, value) if type(value) is Scalar else value

    def entry(value: Any) -> Any:
        """Returns a part of a key that fits a miniature. Which elements it picks makes no difference."""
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


def example_of(ctx: Flow, value: Scalar) -> Any:
    """Returns a number of the same type, which is the very value if that has been made a constant."""
    size = ctx.facts.size_of(value.node) if value.kind in (int, np.int64) else None
    return value.kind(size if type(size) is int else 2)


def miniature(ctx: Flow, array: Array, length: int, is_dense: bool = False) -> Any:
    """Returns a small real array with the same order of axes, the same repeated axes, and a gap if there is any."""
    view, order = array.view, strides.order_of(ctx.facts, array.ndim, [array.view])
    shape = [min(n, length) if type(n) is int else length for n in view.shape]
    gap = 1 if is_dense or strides.is_dense_here(ctx.facts, view, order) else 2
    block = np.ones([shape[k] if view.strides[k] != 0 else 1 for k in order] + [gap], array.dtype)[..., 0]
    model = np.broadcast_to(block.transpose(np.argsort(order).tolist()), shape)
    if model.dtype.kind in "fc":  # positive, rising and, as a matrix, well conditioned
        values = 1 + np.arange(model.size).reshape(shape) / (8 * model.size or 1)
        model.flags.writeable = True
        model[...] = values + (np.eye(shape[-2], shape[-1]) * length if len(shape) > 1 else 0)
    return model[()] if array.is_scalar else model


def _shows_order(model: Any, part: Any) -> bool:
    if type(part) is not Node:
        return True
    pairs = zip(np.shape(model), part.shape, strict=False)
    return np.ndim(model) == part.ndim and all(m > 1 or (type(n) is int and n <= 1) for m, n in pairs)
