"""Writes that are put off: assignments, in-place operators and `out=`. They raise `Unsupported` if they cannot be."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from taut import functions, graph
from taut.functions import Unsupported
from taut.graph import Node
from taut.tracing import failures, routines
from taut.tracing.arrays import LazyArray
from taut.tracing.defining import define_lazily
from taut.tracing.routines import Routine
from taut.tracing.viewing import read

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer


def assign(tracer: Tracer, array: LazyArray, key: Any, value: Any) -> None:
    target = _writable(tracer, array)
    is_checked = not array.storage.shared or array.storage in tracer.memory.written  # to be writable, on a replay
    if is_checked and type(value) is LazyArray and value.storage is array.storage and functions.is_basic(key):
        same = read(tracer, array, key)
        if not same.scalar and [(s.op, s.attrs) for s in same.steps] == [(s.op, s.attrs) for s in value.steps]:
            return  # the second half of `x[key] += y`
    is_scalar = isinstance(value, np.number) or (type(value) is LazyArray and value.scalar)
    if is_scalar and target.dtype.kind == "i" and not np.can_cast(value.dtype, target.dtype):
        raise Unsupported("NumPy checks that a scalar fits the signed integer that it is stored in")
    new = define_lazily(tracer, routines.SETITEM, (target, key, value), {})
    tracer.count(new.args[1] if new.op.name in ("update", "scatter") else new)
    tracer.memory.write(target, new)


def in_place(tracer: Tracer, stem: str, target: LazyArray, other: Any) -> LazyArray:
    if stem == "matmul":
        raise Unsupported("it is `@=`")
    return into(tracer, routines.of_operator(stem), (target, other), {"out": target})


def into(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LazyArray:
    """A call with `out=`."""
    options = dict(kwargs)
    out = options.pop("out")
    target = _writable(tracer, out[0] if type(out) is tuple and len(out) == 1 else out)
    mask = options.pop("where", True) if routine.is_ufunc else True

    def define(old: Node, mask: Any, *operands: Any, **options: Any) -> Node:
        assert routine.define is not None
        result = routine.define(*operands, **options)
        fits = type(result) is Node and (result.shape, result.dtype) == (old.shape, old.dtype)
        if type(result) is not Node or not (fits or routine.is_elementwise_ufunc):
            raise Unsupported("its `out` has another shape or dtype than its result")
        new = functions.result_into(routine.name, result, old, options.get("casting", "same_kind"))
        if mask is True:
            return new
        mask = functions.operands.tensor(mask)
        if mask.dtype != bool or failures.fallible([result], result.args):
            raise Unsupported("its `where` is not a mask, or hides an error")
        return functions.result_into(routine.name, graph.where(mask, new, old), old)

    value = define_lazily(tracer, routine._replace(define=define), (target, mask, *args), options)
    tracer.count(value)
    tracer.memory.write(target, value)
    return target


def _writable(tracer: Tracer, target: Any) -> LazyArray:
    if type(target) is not LazyArray or not tracer.memory.can_write(target):
        raise Unsupported("it writes to an array that is read-only, overlaps another or is not an ndarray")
    tracer.selections.before_write(target.storage)
    return target
