"""A NumPy call as graph nodes, with NumPy's rules on what is a view, what is a copy and what is a scalar."""

from __future__ import annotations

from typing import Any

import numpy as np

from taut.frontend import library, numbers, routines, strides, views, writes
from taut.frontend.builder import NotScalar
from taut.frontend.flow import Flow
from taut.frontend.forms import scalar
from taut.frontend.operands import define, defined
from taut.frontend.ordering import order_for, require_gaps
from taut.frontend.routines import Routine
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import (
    Array,
    has_kernels,
    is_constant,
    type_of,
)
from taut.functions import Raises, Unsupported, einstein
from taut.graph import Node, Size
from taut.graph.movement import LAY_OUT
from taut.graph.traced import is_traced


def call(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Reads a NumPy call. The operands hold arrays, numbers and constants, in real lists and tuples."""
    values = list(leaves((args, kwargs)))
    ctx.held += values
    if routine.define is None:
        return library.call(ctx, routine, args, kwargs, Unsupported(f"it calls {routine.name}"))
    is_nested = bool(args) and type(args[0]) in (list, tuple) and Array in map(type, leaves(args[0]))
    is_scalar = bool(args) and (numbers.is_numeric(args[0]) or (type(args[0]) is Array and args[0].is_scalar))
    is_made_first = (is_scalar and routine.name in routines.ADD_AXES) or (
        is_nested and routine.name not in routines.MAY_GIVE_ITSELF
    )
    if routine.gives == "view" and is_made_first:
        return call(ctx, routine, (call(ctx, routines.of_numpy(np.array), args[:1], {}), *args[1:]), kwargs)
    if routine.name == "diagonal":
        return views.diagonal_of(ctx, args, kwargs)
    if routine.gives == "view" and Array in map(type, values):
        return views.call(ctx, routine, args, kwargs)
    if isinstance(routine.real, np.ufunc) and len(args) == routine.real.nin + 1 and "out" not in kwargs:
        args, kwargs = args[:-1], kwargs | {"out": args[-1]}
    if kwargs.get("out") is not None:
        return writes.into(ctx, routine, args, kwargs)
    if routine.takes_numbers and not kwargs and all(map(numbers.is_numeric, args)) and not routine.keeps_arrays:
        try:
            return numbers.each(ctx, lambda *operands: _of_scalars(ctx, routine, operands), *args)
        except NotScalar:
            pass
    if routine.gives == "cast" and type(args[0]) is Array and args[0].ndim:
        routine, kwargs = routines.of_numpy(np.asarray), {"dtype": routine.real}
    if routine.gives == "alias" or kwargs.get("copy", True) is not True:
        return _alias(ctx, routine, args, kwargs)
    if routine.name == "diag" and getattr(args[0], "ndim", 1) != 1:
        return views.diagonal_of(ctx, args, kwargs)
    try:
        result = define(ctx, routine, args, kwargs)
    except Unsupported as error:
        if routine.name in routines.SOMETIMES_VIEW or routine.gives == "view":
            raise
        return library.call(ctx, routine, args, kwargs, error if type(error) is Raises else Unsupported(error.reason))
    if routine.name in routines.SOMETIMES_VIEW and not ctx.is_graph and _may_be_view(ctx, routine.name, values, result):
        raise Unsupported(f"{routine.name} may give a view here")
    return _results(ctx, routine, args, kwargs, result)


def _of_scalars(ctx: Flow, routine: Routine, operands: tuple[Any, ...]) -> Any:
    if all(map(is_constant, operands)):
        return numbers.folded(routine.real, *operands)
    if routine.gives == "cast" and np.dtype(routine.real).kind in "iu" and type_of(operands[0]) in (int, float):
        return numbers.stored(ctx, operands[0], np.dtype(routine.real))
    if getattr(routine.real, "nout", 1) != 1:
        raise NotScalar("it has several results")
    node = defined(ctx.lower, routine, routine.define, [numbers.as_operand(ctx, value) for value in operands])
    return scalar(node.dtype.type, node)


def _results(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
    """Turns a definition's nodes into new arrays, in the order in memory that NumPy would give them."""
    keeps_scalars = routine.name in ("astype", "copy") and routine.real is not np.copy
    is_scalar = not routine.keeps_arrays or (keeps_scalars and type_of(args[0]) is not np.ndarray)
    orders = iter(order_for(ctx, routine, args, kwargs, list(leaves(result))))

    def value(part: Any) -> Any:
        order = next(orders)
        if type(part) is not Node:
            return numbers.integer(ctx, ctx.facts.polynomial(part)) if is_traced(part) or type(part) is Size else part
        if not has_kernels(part.dtype) and not (ctx.is_graph or part.dtype.kind == "V"):
            raise Unsupported(f"kernels have no dtype {part.dtype}")
        for length in part.shape if not (ctx.is_graph or ctx.is_model) else ():
            if type(length) is Size:
                ctx.require(dim := ctx.facts.polynomial(length))
                ctx.require(2 ** (56 // part.ndim), dim)
        return ctx.new_array(part, order, is_scalar)

    made = mapped(value, result)
    if routine.name in ("histogram", "histogram2d"):
        made = tuple(_given_array(ctx, part, node, (args, kwargs)) for part, node in zip(made, result, strict=True))
    if routine.name in ("allclose", "array_equal") and type(made) is Array:
        return scalar(bool, ctx.number(made).node)
    return made


def _given_array(ctx: Flow, made: Array, node: Node, operands: Any) -> Array:
    """Returns the operand that a result is, if any, as a histogram gives back the edges that it is given."""
    given = (x for x in leaves(operands) if type(x) is Array and not x.is_scalar)
    return next((x for x in given if x.view.shape == made.view.shape and ctx.node_of(x) is node), made)


def _may_be_view(ctx: Flow, name: str, values: list[Any], result: Node) -> bool:
    operands = [value for value in values if type(value) is Array]
    return len(operands) == 1 and (einstein.is_view(result) if name == "einsum" else result is ctx.node_of(operands[0]))


def _alias(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Reads a call such as `np.asarray`, which gives its very operand if that needs no change."""
    copy = kwargs.get("copy")
    if routine.name not in routines.MAY_ALIAS or not (copy is None or type(copy) is bool):
        raise Unsupported(f"{routine.name} was asked not to copy")
    if copy is False and routine.name != "astype":
        if _alias(ctx, routine, args, kwargs | {"copy": None}) is not args[0]:
            raise Raises("ValueError")
        return args[0]
    result = define(ctx, routine, args, {name: value for name, value in kwargs.items() if name != "copy"})
    array = args[0] if args else None
    if type(array) is not Array or array.is_scalar or array.dtype != result.dtype or copy:
        return _results(ctx, routine, args, kwargs, result)
    if array.ndim != result.ndim:
        raise Unsupported(f"{routine.name} adds axes to its operand")
    settings = (value for value in (*args, *kwargs.values()) if type(value) is str)
    if routine.name in ("ascontiguousarray", "asfortranarray") or any(value in ("C", "F") for value in settings):
        order = result.attrs["order"] if result.op is LAY_OUT and array.ndim > 1 else None
        if ctx.is_graph or not strides.is_dense_here(ctx.facts, array.view, order):
            require_gaps(ctx, array.view, order)
            return ctx.new_array(result, order)
    return array
