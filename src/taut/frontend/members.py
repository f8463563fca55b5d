"""Subscripts and attributes, on whatever values they meet."""

from __future__ import annotations

from collections import Counter, deque
from typing import Any

import numpy as np

from taut import functions, graph
from taut.frontend import (
    containers,
    indexing,
    iteration,
    labels,
    list_prelude,
    numbers,
    routines,
    rows,
    selections,
    strides,
    views,
)
from taut.frontend.forms import scalar
from taut.frontend.objects import Objects
from taut.frontend.operators import ARRAYS, length, numpy_call, operand
from taut.frontend.values import (
    PYTHON_NUMBERS,
    UNBOUND,
    Array,
    Choice,
    Inner,
    Iterator,
    Made,
    Method,
    Range,
    Reference,
    Scalar,
    Selection,
    is_constant,
    is_number,
    name_of,
    refuse,
    type_of,
)
from taut.functions import Unsupported
from taut.graph.sizes import volume
from taut.runtime.routes import Held, Item

_QUERIES = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides")


def getitem(ctx: Objects, owner: Any, key: Any) -> Any:
    owner = ctx.single(owner)
    if is_number(owner) and type_of(owner) not in PYTHON_NUMBERS:
        owner = ctx.new_array(ctx.operand(owner) if type(owner) is Scalar else graph.constant(owner), is_scalar=True)
        ctx.held.append(owner)
    if type(owner) in ARRAYS:
        return indexing.getitem(ctx, owner, operand(ctx, key))
    if (flat := _flat(ctx, owner, key)) is not None:
        part = indexing.getitem(ctx, flat, operand(ctx, key))
        return ctx.new_array(ctx.node_of(part)) if type(ctx.known(key)) is slice else part
    if labels.is_table(owner) or labels.is_labelled(owner) or labels.is_indexer(owner):
        return labels.item(ctx, owner, key)
    if is_looked_up(ctx, owner, key):
        return containers.item(ctx, owner, key, 0 if owner.kind is Counter else UNBOUND)
    if ctx.is_a(owner, dict):
        return ctx.bound(ctx.entry(owner, key), "the key")
    if type(owner) is Reference and (routine := routines.of_index_trick(ctx.example(owner.source))) is not None:
        ctx.guard(owner.source, "is", ctx.example(owner.source))
        return ctx.known(key) if routine.name == "s_" else numpy_call(ctx, routine, [key], {})
    if (method := ctx.special(owner, "__getitem__")) is not None:
        return ctx.call_value(method, [key], {})
    if type(owner) is Reference and _is_indexed_as_dict(ctx, owner.kind) and type(ctx.known(key)) is str:
        return ctx.bound(ctx.guarded_entry(owner, ctx.known(key)), "the key")
    if (span := _varying_span(ctx, owner, key := ctx.known(key))) is not None:
        return ctx.call_prelude(list_prelude.taken, [owner, *span])
    if found := _rows_for(ctx, owner, key):
        return rows.item(ctx, found, numbers.size(ctx, key))
    if not (isinstance(owner, (tuple, str, bytes)) or ctx.is_a(owner, list)):
        raise Unsupported(f"it indexes {name_of(owner)}")
    if type(key) is not slice and not is_constant(key) and not ctx.facts.is_early(position := numbers.size(ctx, key)):
        return _picked(ctx, [ctx.known(item) for item in iteration.listed(ctx, owner)], position)
    key = ctx.constant_of(key, "an index into a sequence")
    if type(owner) is Reference and isinstance(key, (int, np.integer)):
        ctx.use_container(owner, changes=False)
        return ctx.bound(ctx.lookup(Item(owner.source, int(key))), "the item")
    items = owner if type(owner) in (str, bytes) else tuple(iteration.listed(ctx, owner))
    picked = numbers.folded(items.__getitem__, key)
    return ctx.container(list, picked, ctx.site) if type(key) is slice and ctx.is_a(owner, list) else picked


def _is_indexed_as_dict(ctx: Objects, kind: type) -> bool:
    """Tells whether a class is one such as OrderedDict, which compiled code never changes, so guards can read it."""
    is_other = issubclass(kind, dict) and kind not in containers.MAPPINGS
    return is_other and ctx.class_attribute(kind, "__getitem__") == Held(vars(dict)["__getitem__"])


def is_looked_up(ctx: Objects, owner: Any, key: Any) -> bool:
    """Tells whether the running program is to find an item of a real container, in place of a guard."""
    if not containers.can_reach(ctx, owner) or owner.kind is set or type(key := ctx.known(key)) is slice:
        return False
    is_dict = owner.kind in containers.MAPPINGS
    is_fixed = is_constant(key) or (not is_dict and ctx.facts.is_early(numbers.size(ctx, key)))
    if is_fixed and type(owner) is Reference and not containers.has_changed(ctx, owner) and owner.kind in (list, dict):
        return not is_constant(key) and containers.is_live(ctx, owner) and containers.is_plain(ctx, owner)
    return containers.is_plain(ctx, owner) or containers.is_live(ctx, owner)


def _flat(ctx: Objects, owner: Any, key: Any) -> Array | None:
    """For `array.flat[key]` with an integer or a slice, returns the vector that stands for the array."""
    is_flat = type(owner) is Iterator and owner.iteration[0] == "flat"
    return owner.iteration[1] if is_flat and (type(key := ctx.known(key)) is slice or numbers.is_integer(key)) else None


def _varying_span(ctx: Objects, owner: Any, key: Any) -> list[Any] | None:
    """Returns the start, step and length of a slice of a list whose items only the running program knows."""
    if type(key) is not slice or not (ctx.is_a(owner, list) or type(owner) is Inner):
        return None
    bounds = [None if ctx.known(x) is None else numbers.size(ctx, x) for x in (key.start, key.stop, key.step)]
    if not ctx.is_varying(owner, is_needed=not all(x is None or ctx.facts.is_early(x) for x in bounds)):
        return None
    step = None if bounds[2] is None else ctx.facts.as_length(bounds[2])
    span = indexing.span(ctx, slice(bounds[0], bounds[1], step), numbers.size(ctx, length(ctx, owner)))
    return [numbers.integer(ctx, dim) for dim in span]


def _rows_for(ctx: Objects, owner: Any, key: Any) -> rows.Rows | None:
    if type(key) is slice or type(owner) not in (Made, Reference) or owner.kind not in (list, bytes, str, deque):
        return None
    return ctx.rows_of(owner, not (is_constant(key) or ctx.facts.is_early(numbers.size(ctx, key))))


def _picked(ctx: Objects, items: list[Any], position: Any) -> Any:
    """Returns one of a few numbers or arrays, by an index that the program computes."""
    if all(type(x) is Array for x in items) and len({(x.dtype, x.ndim, x.writable) for x in items}) == 1:
        return ctx.picked(ctx.integer(indexing.position(ctx, position, len(items))), items)
    if not items or not all(map(is_number, items)):
        ctx.constant_of(numbers.integer(ctx, position), "an index into a sequence")
    index, picked = ctx.integer(indexing.position(ctx, position, len(items))), items[-1]
    for k, item in enumerate(items[:-1]):
        picked = ctx.either(ctx.apply("equal", index, k), item, picked)
    return picked


def setitem(ctx: Objects, owner: Any, key: Any, value: Any) -> None:
    owner = ctx.single(owner)
    if type(owner) in ARRAYS:
        indexing.setitem(ctx, owner, operand(ctx, key), operand(ctx, value))
    elif (flat := _flat(ctx, owner, key)) is not None and (
        is_number(ctx.known(value)) or type(ctx.known(key)) is slice
    ):
        indexing.setitem(ctx, flat, operand(ctx, key), operand(ctx, value))
    elif labels.is_table(owner):
        labels.assign(ctx, owner, key, value)
    elif _is_stored(ctx, owner, key, value):
        containers.assign(ctx, owner, key, value)
    elif ctx.is_a(owner, dict):
        ctx.set_entry(owner, key, value)
    elif (method := ctx.special(owner, "__setitem__")) is not None:
        ctx.call_value(method, [key, value], {})
    elif (span := _varying_span(ctx, owner, ctx.known(key))) is not None:
        ctx.call_prelude(list_prelude.put, [owner, *span, value])
    elif found := _rows_for(ctx, owner, ctx.known(key)):
        rows.assign(ctx, owner, found, numbers.size(ctx, key), value)
    elif ctx.is_a(owner, list):
        items, key = iteration.listed(ctx, owner), ctx.constant_of(key, "an index into a list")
        if (
            type(key) is slice
            or type(value) is not Array
            or ctx.read(numbers.folded(items.__getitem__, key)) is not value
        ):
            numbers.folded(items.__setitem__, key, iteration.listed(ctx, value) if type(key) is slice else value)
            ctx.change(owner, items)
    else:
        raise Unsupported(f"it assigns an item of {name_of(owner)}")


def _is_stored(ctx: Objects, owner: Any, key: Any, value: Any) -> bool:
    """Tells whether the running program is to change a real container at once."""
    if not containers.can_reach(ctx, owner) or type(key := ctx.known(key)) is slice:
        return False
    if owner.kind is dict and is_constant(key) and not containers.is_live(ctx, owner):
        return False
    return type(owner) is Inner or containers.storable(ctx, value) is not UNBOUND


def attribute(ctx: Objects, owner: Any, name: str) -> Any:
    """Returns an attribute of any value, or UNBOUND if there is none."""
    owner = ctx.known(owner)
    if type(owner) is Choice and name in ("real", "imag") and all(map(is_number, owner.options)):
        return numbers.each(ctx, lambda option: attribute(ctx, option, name), owner)
    owner = ctx.single(owner)
    if type(owner) in (Range, slice) and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if labels.is_table(owner) or labels.is_labelled(owner):
        return labels.attribute(ctx, owner, name)
    if type(owner) not in (*ARRAYS, Scalar):
        return ctx.attribute(owner, name)
    kind = type_of(owner)
    if not hasattr(kind, name):
        return UNBOUND
    if callable(getattr(kind, name)):
        return Method(name, owner)
    if type(owner) is Selection and name == "size":
        return selections.size(ctx, owner, is_rows=False)
    owner = selections.materialised(ctx, owner)
    if name in ("real", "imag"):
        return _part(ctx, ctx.number(owner), name == "imag")
    if type(owner) is Scalar or owner.is_scalar:
        return getattr(kind(0), name) if name in _QUERIES else refuse(f"it reads `{name}` of a scalar")
    if name == "flat" and not ctx.is_graph and strides.is_dense(owner.view):
        return Iterator(("flat", numpy_call(ctx, routines.of_attribute("reshape"), [owner, -1], {})))
    if name in _QUERIES and not (ctx.is_graph and name == "strides"):
        view, size = owner.view, owner.dtype.itemsize
        sizes = {"shape": view.shape, "size": volume(view.shape), "nbytes": volume(view.shape) * size}
        found: Any = sizes.get(name) if name != "strides" else tuple(stride * size for stride in view.strides)
        if found is None:
            return size if name == "itemsize" else getattr(owner, name)
        return tuple(numbers.integer(ctx, n) for n in found) if type(found) is tuple else numbers.integer(ctx, found)
    return (
        numpy_call(ctx, routines.of_attribute(name), [owner], {})
        if name in functions.PROPERTIES
        else refuse(f"it reads `{name}` of an array")
    )


def _part(ctx: Objects, value: Any, is_imaginary: bool) -> Any:
    dtype = value.dtype if type(value) is Array else value.node.dtype
    if type(value) is Scalar:
        kind = type(getattr(value.kind(1), "imag" if is_imaginary else "real"))
        if dtype.kind != "c":
            return kind(0) if is_imaginary else scalar(kind, ctx.cast(value.node, np.dtype(kind)))
        return scalar(kind, ctx.parts(value.node)[is_imaginary])
    if dtype.kind != "c":
        if not is_imaginary:
            return value
        zeros = numpy_call(ctx, routines.of_numpy(np.zeros_like), [value], {})
        return Array(zeros.storage, zeros.view, writable=False)
    return views.complex_part(ctx, value, is_imaginary)
