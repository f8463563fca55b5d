"""The methods of arrays, numbers and containers that the interpreter evaluates itself."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from taut.frontend import (
    containers,
    generators,
    indexing,
    iteration,
    labels,
    library,
    list_prelude,
    members,
    numbers,
    operators,
    routines,
    rows,
    selections,
    writes,
)
from taut.frontend.builtins import call_function, new_dict
from taut.frontend.forms import scalar
from taut.frontend.objects import Objects
from taut.frontend.operands import define
from taut.frontend.values import (
    PYTHON_NUMBERS,
    UNBOUND,
    Array,
    Inner,
    Iterator,
    Made,
    Range,
    Reference,
    Scalar,
    Selection,
    is_constant,
    is_number,
    is_written_in_python,
    type_of,
)
from taut.functions import Raises, Unsupported, ufunc_at
from taut.ir.facts import TINY
from taut.runtime.routes import Attribute, Item

_LEVELS = {logging.Logger.debug: logging.DEBUG, logging.Logger.info: logging.INFO}


def call_method(ctx: Objects, name: str, owner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Reads a call of a method that is not written in Python."""
    owner = ctx.single(owner)
    if type(owner) in (Array, Selection, Scalar) or is_number(owner):
        return _of_array(ctx, name, owner, args, kwargs)
    if labels.is_labelled(owner):
        return labels.method(ctx, name, owner, *operators.call_operands(ctx, args, kwargs))
    if isinstance(owner, np.ufunc):
        if name != "at":
            return operators.numpy_call(ctx, routines.of_ufunc(owner, name), args, kwargs)
        if kwargs or len(args) < 2:
            raise Raises("TypeError")
        return _at(ctx, owner, *selections.materialised(ctx, operators.operand(ctx, tuple(args))))
    if type(owner) is Reference and owner.kind.__module__ == "numpy.random._generator":
        return generators.call(ctx, name, owner, args, kwargs)
    is_real = not kwargs and _is_for_the_program(ctx, name, owner, args)
    if is_real and (value := containers.call(ctx, name, owner, args)) is not NotImplemented:
        return value
    if name == "append" and len(args) == 1 and not kwargs and ctx.is_real_list(owner):
        return ctx.append(owner, args[0])
    found = rows.of(ctx, owner) if type(owner) is Made and not kwargs else None
    if found and (value := rows.call(ctx, name, owner, found, args)) is not NotImplemented:
        return value
    needs_rows = ctx.depth > 0 and (name in ("count", "index", "remove", "sort") or not _are_fixed(ctx, name, args))
    is_suited = name in list_prelude.METHODS and (type(owner) is Made or name in ("count", "index"))
    if is_suited and ctx.is_varying(owner, needs_rows):
        if any(ctx.known(x) is owner for x in args):
            raise Unsupported(f"it calls {name} on a list with that very list")
        return ctx.call_prelude(list_prelude.METHODS[name], [owner, *args], kwargs)
    if ctx.is_a(owner, dict) and not kwargs:
        return _of_dict(ctx, name, owner, args)
    if (
        ctx.is_a(owner, list)
        and name in ("append", "extend", "insert", "pop", "reverse", "clear", "copy")
        and not kwargs
    ):
        if type(owner) is Reference and name != "copy":
            raise Unsupported(f"it calls {name} on a list from outside")
        items = iteration.listed(ctx, owner)
        settings = [
            iteration.listed(ctx, x)
            if name == "extend"
            else x
            if name == "append" or k
            else ctx.constant_of(x, "a position")
            for k, x in enumerate(args)
        ]
        value = numbers.folded(getattr(items, name), *settings)
        if name == "copy":
            return ctx.container(list, value, ctx.site)
        ctx.change(owner, items)
        return value
    if name == "__init__" and not (args or kwargs) and all(map(is_written_in_python, type_of(owner).__mro__[:-1])):
        return None  # that of `object`
    if isinstance(owner, (str, bytes, np.dtype)) or (isinstance(owner, tuple) and name in ("index", "count")):
        values = [ctx.constant_of(x, f"an argument of {name}") for x in (owner, *args)]
        value = numbers.folded(
            getattr(values[0], name), *values[1:], **{k: ctx.constant_of(x, k) for k, x in kwargs.items()}
        )
        return operators.result(ctx, value)
    raise Unsupported(f"it calls {name}")


def _is_for_the_program(ctx: Objects, name: str, owner: Any, args: Sequence[Any]) -> bool:
    """Tells whether the running program is to call a method of a real container."""
    if not containers.can_reach(ctx, owner) or type(owner) is Inner or not args:
        return containers.can_reach(ctx, owner) and (type(owner) is Inner or name in ("pop", "reverse", "sort"))
    if name == "append":
        return containers.storable(ctx, args[0]) is not UNBOUND
    return (
        members.is_looked_up(ctx, owner, args[0]) if name == "get" else owner.kind is set or name in ("pop", "insert")
    )


def _are_fixed(ctx: Objects, name: str, args: Sequence[Any]) -> bool:
    """Tells whether a list's method puts its items in places that are known beforehand."""
    if name == "extend" and args:
        if type(added := ctx.single(args[0])) in (Array, Range):
            return iteration.fixed_count(ctx, iteration.of(ctx, added), TINY) is not None
        return type(added) is not Selection and not ctx.is_varying(added)
    return name not in ("insert", "pop") or all(is_constant(ctx.known(x)) for x in args[:1])


def _of_array(ctx: Objects, name: str, owner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    kind = type_of(owner)
    if name == "item" and not args and not kwargs and kind not in PYTHON_NUMBERS:
        owner = selections.materialised(ctx, owner)
        if kind is np.ndarray and any(length != 1 for length in owner.view.shape):
            raise Unsupported("it takes the one item of a larger array")
        value = ctx.number(indexing.getitem(ctx, owner, (0,) * owner.ndim) if kind is np.ndarray else owner)
        return call_function(ctx, type(type_of(value)(0).item()), [value], {})
    if (
        name in ("conj", "conjugate")
        and not args
        and (kind is complex or getattr(owner, "dtype", np.dtype(kind)).kind == "c")
    ):
        value = operators.numpy_call(ctx, routines.of_numpy(np.conjugate), [owner], {})
        return scalar(complex, ctx.scalar_node(value)) if kind is complex else value
    if kind in PYTHON_NUMBERS and type(owner) is Scalar and not (args or kwargs):
        return containers.evaluated(ctx, getattr(kind, name), [owner])
    if kind in PYTHON_NUMBERS:
        values = [ctx.constant_of(x, f"an operand of {name}") for x in (owner, *args)]
        return numbers.folded(getattr(values[0], name), *values[1:])
    if name == "fill" and len(args) == 1 and not kwargs and numbers.is_numeric(value := ctx.number(ctx.known(args[0]))):
        if type(target := selections.materialised(ctx, owner)) is not Array or target.is_scalar:
            raise Unsupported("it fills a scalar")
        return writes.assign(ctx, target, value)
    return operators.numpy_call(ctx, routines.of_attribute(name), [owner, *args], kwargs)


def _at(ctx: Objects, ufunc: np.ufunc, target: Any, key: Any, *operands: Any) -> None:
    if type(target) is not Array:
        raise Raises("TypeError")
    ctx.check_writable(target)
    if indexing.is_sparse(ctx, target, key) and not ctx.is_deriving:
        library.in_place(ctx, f"{ufunc.__name__}.at", ufunc.at, [target], (key, *operands))
    else:
        routine = routines.Routine("at", None, partial(ufunc_at, ufunc), is_ufunc=True)
        ctx.write(target, define(ctx, routine, (target, key, *operands), {}))


def _of_dict(ctx: Objects, name: str, owner: Any, args: Sequence[Any]) -> Any:
    if name == "get" and 1 <= len(args) <= 2:
        value = ctx.entry(owner, args[0])
        return (*args, None)[1] if value is UNBOUND else ctx.bound(value, "the key")
    if name in ("keys", "values", "items") and not args:
        return Iterator(iteration.entries(ctx, owner, name))
    if name == "copy" and not args:
        return ctx.container(dict, ctx.pairs(owner))
    if name == "update" and len(args) == 1:
        for key, value in ctx.pairs(new_dict(ctx, args[0])):
            ctx.set_entry(owner, key, value)
        return None
    raise Unsupported(f"it calls {name}")


def is_muted(ctx: Objects, function: Any, owner: Any) -> bool:
    """Tells whether this is a logger's `debug` or `info`, and its level drops the message."""
    level = _LEVELS.get(function)
    if level is None or type(owner) is not Reference:
        return False
    is_enabled = ctx.example(owner.source).isEnabledFor(level)  # which fills the cache that any change of level empties
    cached = Item(Item(Attribute(owner.source, "__dict__"), "_cache"), level)
    ctx.guard(cached, "is", ctx.example(cached))
    return ctx.example(cached) is False and not is_enabled
