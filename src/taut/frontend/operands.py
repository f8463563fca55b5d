"""Calls the definition of one of NumPy's functions, with the interpreter's values as nodes, lengths and constants."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64
from taut.frontend import numbers, routines
from taut.frontend.flow import Flow
from taut.frontend.routines import Routine
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import (
    Array,
    Choice,
    NamedLength,
    Scalar,
    is_constant,
    is_number,
    name_of,
    refuse,
)
from taut.functions import Raises, Unsupported
from taut.graph import Node
from taut.graph.symbols import UnknownLength
from taut.interruptions import pass_on_interruption

# The exponents that NumPy or the planner computes in a way of their own.
_SPECIAL_POWERS = frozenset({0, 1, 2, 3, 4, -1, -2, 0.5, 1.5, -0.5})


def defined(definition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a definition. If that refuses the call, so does NumPy, whose error the user should get."""
    try:
        return definition(*args, **kwargs)
    except Unsupported:
        raise
    except UnknownLength:
        raise NamedLength from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        pass_on_interruption(error)
        raise Raises(f"an exception ({error})") from None


def define(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns the nodes that a routine's definition gives for these values.

    An `np.int64` may widen a result where a Python int would not, so it is a length only if it cannot be a value.
    """
    given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    unclear = leaves([value for place, value in given if not routine.is_operand(place)])
    if any(type(x) is Scalar and x.kind is np.int64 for x in unclear) and routine.name not in routines.TAKE_A_SHAPE:
        with suppress(Unsupported):
            return _define(ctx, routine, args, kwargs, (int,))
    return _define(ctx, routine, args, kwargs, (int, np.int64))


def _define(
    ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], lengths: tuple[type, ...]
) -> Any:
    assert routine.define is not None
    if routine.name in ("pow", "power") and len(args) > 1:
        args = (*args[:-1], _exponent(ctx, args[-1]))
    if routine.name in routines.TAKE_A_SHAPE and args and not (ctx.is_graph or ctx.is_model):
        args = (mapped(partial(_as_length, ctx), args[0]), *args[1:])
    nodes: list[Node] = []
    is_wide = any(type(x) is Array and x.dtype == FLOAT64 for x in args) and routine.is_ufunc

    def converted(is_operand: bool, value: Any) -> Any:
        if type(value) is Choice and is_wide and all(map(is_number, value.options)) and value.payload.dtype.kind != "c":
            value = Scalar(np.float64, ctx.cast(value.payload, FLOAT64))
        value = numbers.narrowed(ctx, value)
        if not is_operand:
            require_modest(value)
        is_count = type(value) is Scalar and not is_operand and numbers.is_integer(value) and not ctx.is_graph
        if is_count and (value.kind in lengths or routine.name in routines.TAKE_A_SHAPE):
            return ctx.facts.shown(ctx.facts.as_length(numbers.size(ctx, value)))
        if type(value) in (Array, Scalar):
            nodes.append(ctx.node_of(value) if type(value) is Array else ctx.operand(value))
            return nodes[-1]
        return value if is_constant(value) else refuse(f"an operand of {routine.name} is {name_of(value)}")

    written = -1
    while written != len(ctx.block):  # reading one operand may settle what another's node was made from
        written = len(ctx.block)
        operands = [mapped(partial(converted, routine.is_operand(k)), value) for k, value in enumerate(args)]
        options = {name: mapped(partial(converted, routine.is_operand(name)), value) for name, value in kwargs.items()}
    result = defined(routine.define, *operands, **options)
    roots = [part for part in leaves(result) if type(part) is Node]
    needs_values = not (ctx.is_graph or (ctx.is_model and kwargs.get("initial") is not None))
    for node in graph.topological(roots, known := set(nodes)) if needs_values else ():
        if node not in known and node.op.name[-3:] in ("min", "max") and "axes" in node.attrs:
            for axis in node.attrs["axes"]:
                ctx.require(ctx.facts.polynomial(node.args[0].shape[axis]), 1)
    ctx.take_risks(roots, nodes)
    return result


def _exponent(ctx: Flow, value: Any) -> Any:
    """Pins an exponent that is computed in a way of its own to a constant."""
    if type(value) is not Scalar or value.node.dtype.kind not in "iuf":
        return value
    if value.source is None:
        # NumPy takes a root, which differs at -0.0 and -inf.
        if value.node.dtype.kind == "f" and not (ctx.is_graph or ctx.is_model):
            ctx.check(ctx.apply("not_equal", value.node, 0.5))
        return value
    example = ctx.example(value.source)
    ctx.guard(value.source, *(("equals", example) if _is_special(example) else ("passes", _is_ordinary)))
    return example if _is_special(example) else value


def _is_special(exponent: Any) -> bool:
    return exponent in _SPECIAL_POWERS


def _is_ordinary(exponent: Any) -> bool:
    return is_number(exponent) and exponent not in _SPECIAL_POWERS


def require_modest(count: Any) -> None:
    """Refuses a count that no array could have. NumPy's functions wrap it, clamp it or raise."""
    if type(count) is int and abs(count) >= 2**56:
        raise Unsupported("a length, an axis or an offset is huge")


def _as_length(ctx: Flow, value: Any) -> Any:
    """Computes a length such as `x.max() + 1`, which is still put off like any array."""
    return ctx.number(value) if type(value) is Array and value.is_scalar and value.dtype.kind in "iu" else value
