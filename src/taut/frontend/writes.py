"""Assignments to arrays, and calls that have `out=`."""

from __future__ import annotations

from typing import Any

import numpy as np

from taut import functions, graph
from taut.frontend import failures, numbers, strides
from taut.frontend.flow import Flow
from taut.frontend.operands import define
from taut.frontend.routines import Routine
from taut.frontend.values import (
    Array,
)
from taut.functions import Unsupported
from taut.graph import Node


def assign(ctx: Flow, target: Array, value: Any) -> None:
    """Does `target[...] = value`."""
    if (
        type(value) is Array
        and value.is_scalar
        and target.dtype.kind in "iu"
        and not np.can_cast(value.dtype, target.dtype)
    ):
        value = ctx.number(value)
    if numbers.is_numeric(value):
        value = numbers.stored(ctx, value, target.dtype)

    def stretched(new: Any) -> Node:
        place = strides.stand_in(ctx.facts, target.view)
        return functions.operands.stretched(functions.setitem(place, ..., new).args[1], place.shape)

    ctx.write(target, define(ctx, Routine("assignment", None, stretched, is_ufunc=True), (value,), {}))


def into(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    """Reads a call that has `out=`."""
    options = dict(kwargs)
    out = options.pop("out")
    target = out[0] if type(out) is tuple and len(out) == 1 else out
    if type(target) is not Array:
        raise Unsupported("its `out` is not an ndarray")
    ctx.check_writable(target)
    mask = options.pop("where", True) if routine.is_ufunc else True
    place = strides.stand_in(ctx.facts, target.view)

    def definition(old: Node | None, mask: Any, *operands: Any, **options: Any) -> Node:
        assert routine.define is not None
        result = routine.define(*operands, **options)
        fits = type(result) is Node and (result.shape, result.dtype) == (place.shape, place.dtype)
        if type(result) is not Node or not (fits or routine.is_elementwise_ufunc):
            raise Unsupported("its `out` has another shape or dtype than its result")
        new = functions.operands.stretched(
            _cast_into(routine.name, result, place, options.get("casting", "same_kind")), place.shape
        )
        if mask is True:
            return new
        mask = functions.operands.tensor(mask)
        if mask.dtype != bool or failures.fallible([result], result.args):
            raise Unsupported("its `where` is not a mask, or hides an error")
        return functions.operands.stretched(graph.where(mask, new, old), place.shape)

    operands = (None if mask is True else target, mask, *args)
    ctx.write(target, define(ctx, routine._replace(define=definition, skipped=2), operands, options))
    return target


def _cast_into(name: str, result: Node, target: Node, casting: Any) -> Node:
    functions.operands.check_cast(name, result.dtype, target.dtype, casting)
    return graph.astype(result, target.dtype)
