"""A NumPy call as graph nodes, with NumPy's rules on what is a view, what is a copy and what is a scalar."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from taut.functions import Unsupported, einstein
from taut.graph import Node
from taut.tracing import routines
from taut.tracing.arrays import LazyArray
from taut.tracing.defining import define_lazily, new_array
from taut.tracing.ordering import ordered
from taut.tracing.routines import Routine
from taut.tracing.standins import target_of
from taut.tracing.structures import mapped
from taut.tracing.viewing import alias, diagonal, view
from taut.tracing.writing import into

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer


def defer(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call's lazy result. It raises `Unsupported` if NumPy has to run the call itself."""
    if tracer.engine.runs and _takes_a_diagonal(routine, args):
        return diagonal(tracer, args, kwargs)
    if routine.real is operator.mul and _repeats_a_sequence(args):
        raise Unsupported("it repeats a sequence")
    if routine.gives == "cast" and args and type(args[0]) is LazyArray and args[0].ndim:
        return alias(tracer, routines.of_function(np.asarray), args, {"dtype": routine.real})
    if routine.gives == "view":
        return view(tracer, routine, args, kwargs)
    if routine.gives == "alias" or kwargs.get("copy", True) is not True:
        return alias(tracer, routine, args, kwargs)
    if isinstance(routine.real, np.ufunc) and len(args) == routine.real.nin + 1 and "out" not in kwargs:
        args, kwargs = args[:-1], kwargs | {"out": args[-1]}
    if kwargs.get("out") is not None:
        return into(tracer, routine, args, kwargs)
    result = define_lazily(tracer, routine, args, kwargs)
    if routine.name in routines.SOMETIMES_VIEW and tracer.engine.runs and _may_be_view(routine.name, args, result):
        raise Unsupported("it may give a view")
    if routine.name in ("allclose", "array_equal") and type(result) is Node:
        return bool(new_array(tracer, result, scalar=True))
    result = ordered(tracer, routine, args, kwargs, result)
    keeps_scalars = routine.name in ("astype", "copy") and routine.real is not np.copy
    scalar = not routine.keeps_arrays or (keeps_scalars and getattr(args[0], "scalar", False))
    if type(result) is Node:
        return new_array(tracer, result, scalar)
    return mapped(lambda part: new_array(tracer, part, scalar) if type(part) is Node else part, result)


def _may_be_view(name: str, args: tuple[Any, ...], result: Node) -> bool:
    arrays = [value.node for value in args if type(value) is LazyArray]
    if len(arrays) != 1:
        return False
    if name == "einsum":
        return einstein.is_view(result)
    return result is arrays[0]


def _takes_a_diagonal(routine: Routine, args: tuple[Any, ...]) -> bool:
    return routine.name == "diagonal" or (routine.name == "diag" and not (args and getattr(args[0], "ndim", 0) == 1))


def _repeats_a_sequence(args: tuple[Any, ...]) -> bool:
    """A NumPy scalar leaves `*` to a list or a tuple, where an array would multiply its items."""
    has_scalar = any(type(value) is LazyArray and value.scalar for value in args)
    return has_scalar and any(isinstance(target_of(value), (list, tuple)) for value in args)
