"""Subscripts and attributes, on whatever values they meet."""

from __future__ import annotations

from collections import Counter, deque
from typing import Any

import numpy as np

from taut import functions
from taut.frontend import (
    arrays,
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
)
from taut.frontend.forms import scalar
from taut.frontend.objects import Objects
from taut.frontend.operators import ARRAYS, length, numpy_call, operand
from taut.frontend.values import (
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
from taut.runtime.routes import Item

_QUERIES = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides")


def getitem(b: Objects, owner: Any, key: Any) -> Any:
    owner = b.single(owner)
    if type(owner) in ARRAYS:
        return indexing.getitem(b, owner, operand(b, key))
    if (flat := _flat(b, owner, key)) is not None:
        part = indexing.getitem(b, flat, operand(b, key))
        return b.new_array(b.node_of(part)) if type(b.known(key)) is slice else part
    if labels.is_table(owner) or labels.is_labelled(owner) or labels.is_indexer(owner):
        return labels.item(b, owner, key)
    if is_looked_up(b, owner, key):
        return containers.item(b, owner, key, 0 if owner.kind is Counter else UNBOUND)
    if b.is_a(owner, dict):
        return b.bound(b.entry(owner, key), "the key")
    if type(owner) is Reference and (routine := routines.of_index_trick(b.example(owner.source))) is not None:
        b.guard(owner.source, "is", b.example(owner.source))
        return b.known(key) if routine.name == "s_" else numpy_call(b, routine, [key], {})
    if (method := b.special(owner, "__getitem__")) is not None:
        return b.call_value(method, [key], {})
    if (span := _varying_span(b, owner, key := b.known(key))) is not None:
        return b.call_prelude(list_prelude.taken, [owner, *span])
    if found := _rows_for(b, owner, key):
        return rows.item(b, found, numbers.size(b, key))
    if not (isinstance(owner, (tuple, str, bytes)) or b.is_a(owner, list)):
        raise Unsupported(f"it indexes {name_of(owner)}")
    if type(key) is not slice and not is_constant(key) and not b.facts.is_early(position := numbers.size(b, key)):
        return _picked(b, [b.known(item) for item in iteration.listed(b, owner)], position)
    key = b.constant_of(key, "an index into a sequence")
    if type(owner) is Reference and isinstance(key, (int, np.integer)):
        b.use_container(owner, changes=False)
        return b.bound(b.lookup(Item(owner.source, int(key))), "the item")
    items = owner if type(owner) in (str, bytes) else tuple(iteration.listed(b, owner))
    picked = numbers.folded(items.__getitem__, key)
    return b.container(list, picked, b.site) if type(key) is slice and b.is_a(owner, list) else picked


def is_looked_up(b: Objects, owner: Any, key: Any) -> bool:
    """Whether the running program is to find an item of a real container, in place of a guard."""
    if not containers.can_reach(b, owner) or owner.kind is set or type(key := b.known(key)) is slice:
        return False
    is_dict = owner.kind in containers.MAPPINGS
    is_fixed = is_constant(key) or (not is_dict and b.facts.is_early(numbers.size(b, key)))
    if is_fixed and type(owner) is Reference and not containers.has_changed(b, owner) and owner.kind in (list, dict):
        return not is_constant(key) and containers.is_live(b, owner) and containers.is_plain(b, owner)
    return containers.is_plain(b, owner) or containers.is_live(b, owner)


def _flat(b: Objects, owner: Any, key: Any) -> Array | None:
    """For `array.flat[key]` with an integer or a slice, the vector that stands for the array."""
    is_flat = type(owner) is Iterator and owner.iteration[0] == "flat"
    return owner.iteration[1] if is_flat and (type(key := b.known(key)) is slice or numbers.is_integer(key)) else None


def _varying_span(b: Objects, owner: Any, key: Any) -> list[Any] | None:
    """For a slice of a list whose items only the running program knows: its start, its step and its length."""
    if type(key) is not slice or not (b.is_a(owner, list) or type(owner) is Inner):
        return None
    bounds = [None if b.known(x) is None else numbers.size(b, x) for x in (key.start, key.stop, key.step)]
    if not b.is_varying(owner, is_needed=not all(x is None or b.facts.is_early(x) for x in bounds)):
        return None
    step = None if bounds[2] is None else b.facts.as_length(bounds[2])
    span = indexing.span(b, slice(bounds[0], bounds[1], step), numbers.size(b, length(b, owner)))
    return [numbers.integer(b, dim) for dim in span]


def _rows_for(b: Objects, owner: Any, key: Any) -> rows.Rows | None:
    if type(key) is slice or type(owner) not in (Made, Reference) or owner.kind not in (list, bytes, str, deque):
        return None
    return b.rows_of(owner, not (is_constant(key) or b.facts.is_early(numbers.size(b, key))))


def _picked(b: Objects, items: list[Any], position: Any) -> Any:
    """One of a few numbers or arrays, by an index that the program computes."""
    if all(type(x) is Array for x in items) and len({(x.dtype, x.ndim, x.writable) for x in items}) == 1:
        return b.picked(b.integer(indexing.position(b, position, len(items))), items)
    if not items or not all(map(is_number, items)):
        b.constant_of(numbers.integer(b, position), "an index into a sequence")
    index, picked = b.integer(indexing.position(b, position, len(items))), items[-1]
    for k, item in enumerate(items[:-1]):
        picked = b.either(b.apply("equal", index, k), item, picked)
    return picked


def setitem(b: Objects, owner: Any, key: Any, value: Any) -> None:
    owner = b.single(owner)
    if type(owner) in ARRAYS:
        indexing.setitem(b, owner, operand(b, key), operand(b, value))
    elif (flat := _flat(b, owner, key)) is not None and (is_number(b.known(value)) or type(b.known(key)) is slice):
        indexing.setitem(b, flat, operand(b, key), operand(b, value))
    elif labels.is_table(owner):
        labels.assign(b, owner, key, value)
    elif _is_stored(b, owner, key, value):
        containers.assign(b, owner, key, value)
    elif b.is_a(owner, dict):
        b.set_entry(owner, key, value)
    elif (method := b.special(owner, "__setitem__")) is not None:
        b.call_value(method, [key, value], {})
    elif (span := _varying_span(b, owner, b.known(key))) is not None:
        b.call_prelude(list_prelude.put, [owner, *span, value])
    elif found := _rows_for(b, owner, b.known(key)):
        rows.assign(b, owner, found, numbers.size(b, key), value)
    elif b.is_a(owner, list):
        items, key = iteration.listed(b, owner), b.constant_of(key, "an index into a list")
        if (
            type(key) is slice
            or type(value) is not Array
            or b.read(numbers.folded(items.__getitem__, key)) is not value
        ):
            numbers.folded(items.__setitem__, key, iteration.listed(b, value) if type(key) is slice else value)
            b.change(owner, items)
    else:
        raise Unsupported(f"it assigns an item of {name_of(owner)}")


def _is_stored(b: Objects, owner: Any, key: Any, value: Any) -> bool:
    """Whether the running program is to change a real container at once."""
    if not containers.can_reach(b, owner) or type(key := b.known(key)) is slice:
        return False
    if owner.kind is dict and is_constant(key) and not containers.is_live(b, owner):
        return False
    return type(owner) is Inner or containers.storable(b, value) is not UNBOUND


def attribute(b: Objects, owner: Any, name: str) -> Any:
    """UNBOUND if there is none."""
    owner = b.known(owner)
    if type(owner) is Choice and name in ("real", "imag") and all(map(is_number, owner.options)):
        return numbers.each(b, lambda option: attribute(b, option, name), owner)
    owner = b.single(owner)
    if type(owner) in (Range, slice) and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if labels.is_table(owner) or labels.is_labelled(owner):
        return labels.attribute(b, owner, name)
    if type(owner) not in (*ARRAYS, Scalar):
        return b.attribute(owner, name)
    kind = type_of(owner)
    if not hasattr(kind, name):
        return UNBOUND
    if callable(getattr(kind, name)):
        return Method(name, owner)
    if type(owner) is Selection and name == "size":
        return selections.size(b, owner, is_rows=False)
    owner = selections.made(b, owner)
    if name in ("real", "imag"):
        return _part(b, b.number(owner), name == "imag")
    if type(owner) is Scalar or owner.is_scalar:
        return getattr(kind(0), name) if name in _QUERIES else refuse(f"it reads `{name}` of a scalar")
    if name == "flat" and not b.is_graph and strides.is_dense(owner.view):
        return Iterator(("flat", numpy_call(b, routines.of_attribute("reshape"), [owner, -1], {})))
    if name in _QUERIES and not (b.is_graph and name == "strides"):
        view, size = owner.view, owner.dtype.itemsize
        sizes = {"shape": view.shape, "size": volume(view.shape), "nbytes": volume(view.shape) * size}
        found: Any = sizes.get(name) if name != "strides" else tuple(stride * size for stride in view.strides)
        if found is None:
            return size if name == "itemsize" else getattr(owner, name)
        return tuple(numbers.integer(b, n) for n in found) if type(found) is tuple else numbers.integer(b, found)
    return (
        numpy_call(b, routines.of_attribute(name), [owner], {})
        if name in functions.PROPERTIES
        else refuse(f"it reads `{name}` of an array")
    )


def _part(b: Objects, value: Any, is_imaginary: bool) -> Any:
    dtype = value.dtype if type(value) is Array else value.node.dtype
    if type(value) is Scalar:
        kind = type(getattr(value.kind(1), "imag" if is_imaginary else "real"))
        if dtype.kind != "c":
            return kind(0) if is_imaginary else scalar(kind, b.cast(value.node, np.dtype(kind)))
        return scalar(kind, b.parts(value.node)[is_imaginary])
    if dtype.kind != "c":
        if not is_imaginary:
            return value
        zeros = numpy_call(b, routines.of_numpy(np.zeros_like), [value], {})
        return Array(zeros.storage, zeros.view, writable=False)
    return arrays.complex_part(b, value, is_imaginary)
