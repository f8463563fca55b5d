"""`and_where`: a filler is compiled if that provably changes nothing, and is otherwise called for each element."""

import builtins
import dis
import itertools
import math
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from taut import graph
from taut.builder.elements import held, holds_integers, holds_numbers, integer_range
from taut.builder.numbers import UFUNCS, Number, counter, lift
from taut.dtypes import Array, DType, fits_kernels
from taut.errors import DTypeError
from taut.execution import compute
from taut.schema import Schema

_COMPILED_FROM = 2048  # fewer calls are quicker than compiling
_SAFE_VALUES = (abs, sum, len, min, max, pow, range, zip, enumerate, reversed, math, np, *UFUNCS)
_SAFE_ATTRIBUTES = frozenset({"pi", "e", "tau", "sqrt", *(ufunc.__name__ for ufunc in UFUNCS)})
_UNSAFE_STEPS = ("STORE_GLOBAL", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR", "IMPORT", "IS_OP", "PUSH_EXC", "MATCH")


def filled_by(filler: Callable[..., Any], schema: Schema) -> Array:
    if not callable(filler):
        problem = f"the filler must be a function of (index, coordinates), not {filler!r:.80}"
        raise DTypeError(f"error in and_where: {problem}")
    worthwhile = schema.volume >= _COMPILED_FROM and holds_numbers(schema.dtype)
    if worthwhile and (result := trace(filler, schema.shape)) is not None:
        fits = _always_fits(result, schema.dtype)
        node = graph.broadcast_to(graph.astype(result.node, schema.dtype) if fits else result.node, schema.shape)
        (values,) = compute([graph.lay_out(node)])
        return values if fits else held(values.reshape(-1), schema.dtype, "and_where")
    coordinates = itertools.product(*map(range, schema.shape)) if schema.volume else ()
    return held(list(itertools.starmap(filler, enumerate(coordinates))), schema.dtype, "and_where")


def trace(filler: Callable[..., Any], shape: tuple[int, ...]) -> Number | None:
    """The filler's result for every element at once, or None if it has to be called."""
    if not _is_stateless(filler, set()):
        return None
    volume = math.prod(shape)
    index = counter(graph.reshape(graph.iota(volume), shape), volume)
    trailing = ((..., *[None] * (len(shape) - axis - 1)) for axis in range(len(shape)))
    coordinates = (counter(graph.index(graph.iota(n), key), n) for n, key in zip(shape, trailing, strict=True))
    try:
        return lift(filler(index, tuple(coordinates)))
    except Exception:  # if the error is the filler's own, calling it raises that again
        return None


def _always_fits(result: Number, dtype: DType) -> bool:
    if holds_integers(dtype):
        low, high = integer_range(dtype)
        return result.is_integer and fits_kernels(dtype) and low <= result.low and result.high <= high
    with np.errstate(over="ignore"):
        return bool(np.isfinite(np.array(result.bounds).astype(dtype)).all())


def _is_stateless(value: Any, seen: set[int]) -> bool:
    """Whether a filler that uses this value can neither change anything nor tell a stand-in from a number."""
    if type(value) is tuple:
        return all(_is_stateless(item, seen) for item in value)
    if type(value) is not FunctionType:
        return type(value) in (bool, int, float) or any(value is safe for safe in _SAFE_VALUES)
    if id(value) in seen:
        return True
    seen.add(id(value))
    names = _global_names(value.__code__, frozenset(value.__code__.co_freevars))
    if names is None:
        return False
    try:
        used = [value.__globals__.get(name, vars(builtins).get(name)) for name in names]
        used += [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:  # an empty cell
        return False
    return _is_stateless((*used, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()), seen)


def _global_names(code: CodeType, outer: frozenset[str]) -> set[str] | None:
    """The globals that code reads, or None if it does anything that may have an effect."""
    names: set[str] = set()
    for step in dis.get_instructions(code):
        reads_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        writes_outer = step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in outer
        if step.opname.startswith(_UNSAFE_STEPS) or writes_outer:
            return None
        if reads_attribute and step.argval not in _SAFE_ATTRIBUTES:
            return None
        if step.opname == "LOAD_GLOBAL":
            names.add(step.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            if (inner := _global_names(constant, outer)) is None:
                return None
            names |= inner
    return names
