"""Python's operators, subscripts and attributes, on whatever values they meet."""

from __future__ import annotations

from typing import Any

import numpy as np

from taut import functions
from taut.frontend import arrays, indexing, iteration, labels, numbers, routines, rows, selections
from taut.frontend.forms import are_same, scalar
from taut.frontend.inputs import MAX_ITEMS
from taut.frontend.objects import Objects
from taut.frontend.structures import leaves
from taut.frontend.values import (
    PYTHON_NUMBERS,
    UNBOUND,
    Array,
    Choice,
    Function,
    Iterator,
    Labelled,
    Made,
    Method,
    NamedLength,
    NeedsUnrolling,
    Range,
    Reference,
    Scalar,
    Selection,
    is_constant,
    is_number,
    name_of,
    type_of,
)
from taut.functions import Unsupported
from taut.graph import Node, Size
from taut.graph.sizes import volume
from taut.runtime.routes import Held, Item

_ARRAYS = (Array, Selection)
_QUERIES = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides")


def operand(b: Objects, value: Any) -> Any:
    """As NumPy's functions take it: with real lists and tuples, and every item read."""
    value = b.known(value)
    if type(value) is Range:
        return range(*(b.constant_of(bound, "a range") for bound in (value.start, value.stop, value.step)))
    if type(value) is slice:
        return slice(*(operand(b, bound) for bound in (value.start, value.stop, value.step)))
    if b.is_a(value, list) and (found := b.rows_of(value)):
        return rows.as_array(b, found)
    if isinstance(value, tuple) or b.is_a(value, list):
        items = [operand(b, item) for item in b.items(value) or ()]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def result(b: Objects, value: Any) -> Any:
    """What a NumPy function gave, with its lists as the program's."""
    if type(value) is list:
        return b.container(list, [result(b, item) for item in value])
    return tuple.__new__(type(value), [result(b, item) for item in value]) if isinstance(value, tuple) else value


def numpy_call(b: Objects, routine: routines.Routine, args: Any, kwargs: dict[str, Any]) -> Any:
    operands, options = operand(b, tuple(args)), {name: operand(b, x) for name, x in kwargs.items()}
    if any(map(labels.is_labelled, operands)):
        return labels.call(b, routine, operands, options)
    return result(b, selections.call(b, routine, operands, options))


def apply(b: Objects, stem: str, *values: Any) -> Any:
    """`stem` is the name of the special method, without its underscores."""
    values = tuple(
        numbers.narrowed(b, b.known(x), lambda option: is_number(option) or type(option) is Array) for x in values
    )
    values = tuple(b.single(x) if type(x) is Choice and Array in map(type, x.options) else x for x in values)
    if any(map(labels.is_labelled, values)):
        return labels.call(b, routines.of_operator(stem), values, {})
    is_lazy = [type(x) is Array and x.is_scalar for x in values]
    are_scalars = any(is_lazy) and all(lazy or numbers.is_numeric(x) for lazy, x in zip(is_lazy, values, strict=True))
    if are_scalars and (
        b.has_loops or stem == "pow" or any(type(x) is not Choice and type_of(x) is complex for x in values)
    ):
        b.held += values
        values = tuple(map(b.number, values))
    if any(type(x) in _ARRAYS for x in values):
        is_repeat = stem == "mul" and any(is_lazy) and any(b.items(x) is not None for x in values)
        if not is_repeat and all(
            type(x) in _ARRAYS or numbers.is_numeric(x) or type(x) is Size or isinstance(x, tuple) or b.is_a(x, list)
            for x in values
        ):
            return numpy_call(b, routines.of_operator(stem), values, {})
    elif all(map(numbers.is_numeric, values)):
        return numbers.operate(b, stem, *values)
    elif all(map(is_constant, values)) and Size in map(type, values):
        if stem in numbers.COMPARISONS:
            raise NamedLength
        return arrays.defined(numbers.python_operator(stem), *values)
    elif Size in map(type, values):
        return numpy_call(b, routines.of_operator(stem), values, {})
    if (method := b.special(values[0], f"__{stem}__")) is not None and not (
        len(values) > 1 and type(values[1]) in (Made, Reference) and type_of(values[1]) is not type_of(values[0])
    ):
        return _implemented(b.call_value(method, values[1:], {}))
    if (
        len(values) == 2
        and is_number(values[0])
        and type_of(values[0]) in PYTHON_NUMBERS
        and (method := b.special(values[1], f"__r{stem}__"))
    ):
        return _implemented(b.call_value(method, values[:1], {}))
    return _on_others(b, stem, *values)


def _refuse(reason: str) -> Any:
    raise Unsupported(reason)


def _implemented(value: Any) -> Any:
    return _refuse("an operator gives NotImplemented") if value is NotImplemented else value


def _on_others(b: Objects, stem: str, *values: Any) -> Any:
    first, last = values[0], values[-1]
    sequences = [x for x in values if isinstance(x, tuple) or b.is_a(x, list)]
    is_list = bool(sequences) and not isinstance(sequences[0], tuple)
    is_alike = len(sequences) == 2 and isinstance(first, tuple) == isinstance(last, tuple)
    if stem == "add" and is_alike:
        items = (*iteration.listed(b, first), *iteration.listed(b, last))
    elif stem == "mul" and len(sequences) == 1 and type_of(other := last if first is sequences[0] else first) is int:
        items, count = tuple(iteration.listed(b, sequences[0])), numbers.size(b, other)
        site = sequences[0].site if type(sequences[0]) is Made else None
        is_few = b.facts.is_early(count) and b.is_at_least(MAX_ITEMS, count * len(items))
        if site and (rows.is_wanted(b, site) or not is_few) and not b.is_graph and rows.learn(b, site, items):
            return rows.new(b, site, items, numbers.extreme(b, "maximum", count, 0))
        if not is_few:
            raise NeedsUnrolling("it makes a long list; an array compiles")
        items *= b.constant_of(other, "a count")
        return b.container(list, items, site) if is_list else items
    elif stem in ("eq", "ne") and is_alike:
        equal = _are_equal(b, iteration.listed(b, first), iteration.listed(b, last))
        return scalar(bool, equal if stem == "eq" else b.apply("logical_not", equal))
    elif (
        stem in ("eq", "ne")
        and any(x is None or type(x) is str for x in values)
        and (sequences or any(map(numbers.is_numeric, values)))
    ):
        return stem == "ne"
    elif Size in map(type, leaves(values)):
        raise NamedLength
    elif all(map(is_constant, values)) and (stem != "mod" or type(first) is not str):
        return numbers.folded(numbers.python_operator(stem), *values)
    else:
        raise Unsupported(f"it applies `{stem}` to {' and '.join(map(name_of, values))}")
    return b.container(list, items) if is_list else items


def _are_equal(b: Objects, first: list[Any], second: list[Any]) -> Node:
    equal = b.truth(len(first) == len(second))
    for x, y in zip(first, second, strict=False) if len(first) == len(second) else ():
        x, y = b.single(x), b.single(y)
        if any(type(v) in _ARRAYS or (type(v) is Scalar and v.node.dtype.kind in "fc") for v in (x, y)) and not (
            is_constant(x) or is_constant(y)
        ):
            raise Unsupported("it compares sequences of arrays or of floats")
        equal = b.apply("logical_and", equal, b.truth(True) if x is y else truth(b, apply(b, "eq", x, y)))
    return equal


def in_place(b: Objects, stem: str, target: Any, other: Any) -> Any:
    target = b.known(target)
    target = b.single(target) if type(target) is Choice and Array in map(type, target.options) else target
    if labels.is_labelled(target) or labels.is_table(target):
        raise Unsupported(f"it changes {name_of(target)} in place")
    routine = routines.of_operator(stem)
    if type(target) is Selection and selections.update(b, routine, target, operand(b, other)):
        return target
    if type(target) is Selection or (type(target) is Array and not target.is_scalar):
        if stem == "matmul":
            raise Unsupported("it uses `@=`")
        array, value = selections.made(b, (target, operand(b, other)))
        b.held += [array, value]
        arrays.into(b, routine, (array, value), {"out": array})
        return target
    if b.is_a(target, list):
        b.change(
            target,
            iteration.listed(
                b, apply(b, stem, target, b.container(list, iteration.listed(b, other)) if stem == "add" else other)
            ),
        )
        return target
    if (method := b.special(target, f"__i{stem}__")) is not None:
        return _implemented(b.call_value(method, [other], {}))
    return apply(b, stem, target, other)


def truth(b: Objects, value: Any) -> Node:
    value = b.known(value)
    if type(value) is Choice:
        return b.node_for(numbers.each(b, lambda option: scalar(bool, truth(b, option)), value))
    if type(value) in _ARRAYS:
        array = selections.made(b, value)
        if any(length != 1 for length in array.view.shape):
            raise Unsupported("it takes an array for true or false")
        value = b.number(array if array.is_scalar else indexing.getitem(b, array, (0,) * array.ndim))
    if type(value) is Scalar:
        return numbers.truth(b, value)
    if type(value) is Size:
        raise NamedLength
    if isinstance(value, tuple) or is_constant(value):
        return b.truth(numbers.folded(bool, value))
    if type(value) in (Made, Reference):
        if (method := b.special(value, "__bool__")) is not None:
            return truth(b, b.call_value(method, [], {}))
        if b.class_attribute(value.kind, "__bool__") is not None:
            raise Unsupported(f"it takes {name_of(value)} for true or false")
        if b.class_attribute(value.kind, "__len__") is None:
            return b.truth(True)
    return b.truth(True) if type(value) in (Function, Method) else truth(b, length(b, value))


def length(b: Objects, value: Any) -> Any:
    value = b.single(value)
    if type(value) is Selection:
        return selections.size(b, value, is_rows=True)
    if type(value) is Array and value.ndim:
        return numbers.integer(b, value.view.shape[0])
    if type(value) is Range:
        return numbers.integer(b, numbers.extreme(b, "maximum", iteration.count(b, iteration.of(b, value)), 0))
    if (method := b.special(value, "__len__")) is not None:
        b.require(size := numbers.size(b, b.call_value(method, [], {})))
        return numbers.integer(b, size)
    if found := b.rows_of(value):
        return found.length
    items = None if type(value) is str else b.items(value)
    return (
        len(items)
        if items is not None
        else numbers.folded(len, b.constant_of(value, f"the length of {name_of(value)}"))
    )


def is_same(b: Objects, x: Any, y: Any) -> Any:
    """`x is y`."""
    if x is y and type(x) is not Choice and not is_number(x):
        return True
    x, y = b.known(x), b.known(y)
    if Choice in (type(x), type(y)):
        return numbers.each(b, lambda *options: is_same(b, *options), x, y)
    if is_constant(x) and is_constant(y) and (x is y or not are_same(x, y)):
        return x is y
    if Method not in (type(x), type(y)) and Iterator not in (type(x), type(y)) and type_of(x) is not type_of(y):
        return False
    if type_of(x) in (bool, np.bool_):
        return scalar(bool, b.apply("equal", *(b.node_for(b.number(v)) for v in (x, y))))
    if x is y and (type(x) is not Scalar or x.source is not None):
        return True
    first, second = (_source_of(b, value) for value in (x, y))
    if first is not None and second is not None:
        same = b.example(first) is b.example(second)
        b.guard(
            *((second, first) if isinstance(first, Held) else (first, second))[:1],
            "same" if same else "other",
            first if isinstance(first, Held) else second,
        )
        return same
    if (
        type(x) is Array
        and type(y) is Array
        and (x.storage is y.storage or not x.view.buffer.may_overlap(y.view.buffer))
    ):
        return False
    if Made in (type(x), type(y)):
        return False
    raise Unsupported(f"it asks whether {name_of(x)} is another one")


def _source_of(b: Objects, value: Any) -> Any:
    if type(value) is Array and value.storage.is_outside and value.is_base and not b.is_graph:
        return b.source_of(value.storage)
    if type(value) is float and not np.isfinite(value):  # np.nan and its kin, which are read from their modules
        return Held(value)
    if is_constant(value) and not (is_number(value) or type(value) in (str, bytes) or isinstance(value, tuple)):
        return Held(value)
    return b.origins.get(id(value), (None, None))[1] or (None if is_constant(value) else getattr(value, "source", None))


def contains(b: Objects, container: Any, value: Any) -> Any:
    container = b.single(container)
    if b.is_a(container, dict):
        found = b.entry(container, value)
        return numbers.each(b, lambda option: option is not UNBOUND, found)
    if b.is_a(container, set) and type(container) is Reference:
        key = b.constant_of(value, "what is looked for in a set")
        is_in = numbers.folded(set.__contains__, b.example(container.source), key)
        b.guard(container.source, "passes", lambda members: (key in members) == is_in)
        return is_in
    if (method := b.special(container, "__contains__")) is not None:
        return scalar(bool, truth(b, b.call_value(method, [value], {})))
    if (
        is_constant(container)
        and is_constant(value := b.known(value))
        and Size not in map(type, leaves((container, value)))
    ):
        return numbers.folded(lambda: value in container)
    if (items := b.items(container)) is None or type(container) is str:
        raise Unsupported(f"it looks for something in {name_of(container)}")
    found = b.truth(False)
    for item in items:
        found = b.apply("logical_or", found, _are_equal(b, [item], [value]))
    return scalar(bool, found)


def getitem(b: Objects, owner: Any, key: Any) -> Any:
    owner = b.single(owner)
    if type(owner) in _ARRAYS:
        return indexing.getitem(b, owner, operand(b, key))
    if labels.is_table(owner) and type(name := b.known(key)) is str:
        return labels.read(b, owner, name)
    if b.is_a(owner, dict):
        return b.bound(b.entry(owner, key), "the key")
    if type(owner) is Reference and (routine := routines.of_index_trick(b.example(owner.source))) is not None:
        b.guard(owner.source, "is", b.example(owner.source))
        return b.known(key) if routine.name == "s_" else numpy_call(b, routine, [key], {})
    if (method := b.special(owner, "__getitem__")) is not None:
        return b.call_value(method, [key], {})
    if found := _rows_for(b, owner, key := b.known(key)):
        return rows.item(b, found, numbers.size(b, key))
    if not (isinstance(owner, (tuple, str, bytes)) or b.is_a(owner, list)):
        raise Unsupported(f"it indexes {name_of(owner)}")
    if type(key) is not slice and not is_constant(key) and not b.facts.is_early(position := numbers.size(b, key)):
        return _picked(b, [b.known(item) for item in iteration.listed(b, owner)], position)
    key = b.constant_of(key, "an index into a sequence")
    if type(owner) is Reference and isinstance(key, (int, np.integer)):
        b.use_list(owner, appends=False)
        return b.bound(b.lookup(Item(owner.source, int(key))), "the item")
    picked = numbers.folded(lambda: (owner if type(owner) in (str, bytes) else tuple(iteration.listed(b, owner)))[key])
    return b.container(list, picked) if type(key) is slice and b.is_a(owner, list) else picked


def _rows_for(b: Objects, owner: Any, key: Any) -> rows.Rows | None:
    if type(key) is slice or type(owner) not in (Made, Reference) or owner.kind not in (list, bytes):
        return None
    is_fixed = is_constant(key) or b.facts.is_early(numbers.size(b, key))
    return rows.of(b, owner) if is_fixed and type(owner) is Reference else b.rows_of(owner, not is_fixed)


def _picked(b: Objects, items: list[Any], position: Any) -> Any:
    """One of a few numbers, by an index that the program computes."""
    if not items or not all(map(is_number, items)):
        b.constant_of(numbers.integer(b, position), "an index into a sequence")
    index, picked = b.integer(indexing.position(b, position, len(items))), items[-1]
    for k, item in enumerate(items[:-1]):
        picked = b.either(b.apply("equal", index, k), item, picked)
    return picked


def setitem(b: Objects, owner: Any, key: Any, value: Any) -> None:
    owner = b.single(owner)
    if type(owner) in _ARRAYS:
        indexing.setitem(b, owner, operand(b, key), operand(b, value))
    elif labels.is_table(owner) and type(b.known(value)) is Labelled:
        labels.assign(b, owner, key, value)
    elif b.is_a(owner, dict):
        b.set_entry(owner, key, value)
    elif (method := b.special(owner, "__setitem__")) is not None:
        b.call_value(method, [key, value], {})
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


def attribute(b: Objects, owner: Any, name: str) -> Any:
    """UNBOUND if there is none."""
    owner = b.known(owner)
    if type(owner) is Choice and name in ("real", "imag"):
        return numbers.each(b, lambda option: attribute(b, option, name), owner)
    owner = b.single(owner)
    if type(owner) in (Range, slice) and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if labels.is_table(owner) and not hasattr(owner.kind, name) and name[0] != "_":
        return labels.read(b, owner, name)
    if labels.is_labelled(owner) and name in labels.ATTRIBUTES:
        return labels.values_of(b, owner) if name == "values" else Method(name, owner)
    if type(owner) not in (*_ARRAYS, Scalar):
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
        return getattr(kind(0), name) if name in _QUERIES else _refuse(f"it reads `{name}` of a scalar")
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
        else _refuse(f"it reads `{name}` of an array")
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
