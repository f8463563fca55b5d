"""Python's operators, on whatever values they meet."""

from __future__ import annotations

from typing import Any

import numpy as np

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
)
from taut.frontend.forms import are_same, scalar
from taut.frontend.inputs import MAX_ITEMS
from taut.frontend.objects import Objects
from taut.frontend.structures import leaves
from taut.frontend.values import (
    PYTHON_NUMBERS,
    UNBOUND,
    Array,
    Character,
    Choice,
    Function,
    Iterator,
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
    refuse,
    type_of,
)
from taut.functions import Unsupported
from taut.graph import Node, Size
from taut.runtime.routes import Held

ARRAYS = (Array, Selection)


def operand(b: Objects, value: Any) -> Any:
    """As NumPy's functions take it: with real lists and tuples, and every item read."""
    value = b.known(value)
    if type(value) is Range:
        return range(*(b.constant_of(bound, "a range") for bound in (value.start, value.stop, value.step)))
    if type(value) is slice:
        return slice(*(operand(b, bound) for bound in (value.start, value.stop, value.step)))
    if b.is_a(value, list) and (found := b.rows_of(value)):
        return rows.as_array(b, found)
    if containers.is_live(b, value) and value.kind is list and not _is_short_and_guarded(b, value):
        return containers.as_array(b, value)
    if type(value) is list:  # it has been through here already
        return value
    if isinstance(value, tuple) or b.is_a(value, list):
        items = [operand(b, item) for item in b.items(value) or ()]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def _is_short_and_guarded(b: Objects, sequence: Any) -> bool:
    is_guarded = type(sequence) is Reference and not containers.has_changed(b, sequence)
    return is_guarded and not containers.is_long(b.example(sequence.source))


def result(b: Objects, value: Any) -> Any:
    """What a NumPy function gave, with its lists as the program's."""
    if type(value) is list:
        return b.container(list, [result(b, item) for item in value])
    return tuple.__new__(type(value), [result(b, item) for item in value]) if isinstance(value, tuple) else value


def numpy_call(b: Objects, routine: routines.Routine, args: Any, kwargs: dict[str, Any]) -> Any:
    operands, options = operand(b, tuple(args)), {name: operand(b, x) for name, x in kwargs.items()}
    for axis in leaves(routine.axes_among(operands, options)) if b.depth else ():
        if type(axis) is Scalar and numbers.is_integer(axis) and b.can_unroll():
            b.constant_of(axis, "an axis")  # no graph could serve `for axis in range(3)` as a loop
    if any(map(labels.is_labelled, leaves((operands, options)))):
        return result(b, labels.call(b, routine, operands, options))
    return result(b, selections.call(b, routine, operands, options))


def apply(b: Objects, stem: str, *values: Any) -> Any:
    """`stem` is the name of the special method, without its underscores."""
    values = tuple(
        numbers.narrowed(b, b.known(x), lambda option: is_number(option) or type(option) is Array) for x in values
    )
    values = tuple(b.single(x) if type(x) is Choice and Array in map(type, x.options) else x for x in values)
    if stem in numbers.COMPARISONS and Character in map(type, values):
        return numbers.operate(b, stem, *(code_of(b, x) for x in values))
    if any(map(labels.is_labelled, values)):
        return labels.call(b, routines.of_operator(stem), values, {})
    is_lazy = [type(x) is Array and x.is_scalar for x in values]
    are_scalars = any(is_lazy) and all(lazy or numbers.is_numeric(x) for lazy, x in zip(is_lazy, values, strict=True))
    if are_scalars and (
        b.has_loops
        or (stem == "pow" and not b.is_deriving)
        or any(type(x) is not Choice and type_of(x) is complex for x in values)
    ):
        b.held += values
        values = tuple(map(b.number, values))
    if any(type(x) in ARRAYS for x in values):
        is_repeat = stem == "mul" and any(is_lazy) and any(b.items(x) is not None for x in values)
        if not is_repeat and all(
            type(x) in ARRAYS or numbers.is_numeric(x) or type(x) is Size or isinstance(x, tuple) or b.is_a(x, list)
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


def code_of(b: Objects, value: Any) -> Any:
    """`ord`."""
    value = b.single(value)
    return value.code if type(value) is Character else numbers.folded(ord, b.constant_of(value, "a character"))


def _implemented(value: Any) -> Any:
    return refuse("an operator gives NotImplemented") if value is NotImplemented else value


def _on_others(b: Objects, stem: str, *values: Any) -> Any:
    first, last = values[0], values[-1]
    if stem == "add" and any(map(b.is_varying, values)) and all(type(x) is Made and x.kind is list for x in values):
        return b.call_prelude(list_prelude.joined, values)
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
    elif stem in numbers.COMPARISONS and is_alike and not all(map(is_constant, values)):
        return scalar(bool, _are_ordered(b, stem, iteration.listed(b, first), iteration.listed(b, last)))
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
    return b.container(list, items, b.site) if is_list else items


def _are_ordered(b: Objects, stem: str, first: list[Any], second: list[Any]) -> Node:
    """The first items that differ decide."""
    ordered = b.truth(numbers.python_operator(stem)(len(first), len(second)))
    for pair in reversed(list(zip(first, second, strict=False))):
        x, y = (b.number(b.known(value)) for value in pair)
        b.check(truth(b, numbers.operate(b, "eq", x, x)))  # a NaN equals itself only if it is the same object
        differs, decides = (truth(b, numbers.operate(b, name, x, y)) for name in ("ne", stem))
        ordered = b.select(differs, decides, ordered)
    return ordered


def _are_equal(b: Objects, first: list[Any], second: list[Any]) -> Node:
    equal = b.truth(len(first) == len(second))
    for x, y in zip(first, second, strict=False) if len(first) == len(second) else ():
        x, y = b.single(x), b.single(y)
        if any(type(v) in ARRAYS or (type(v) is Scalar and v.node.dtype.kind in "fc") for v in (x, y)) and not (
            is_constant(x) or is_constant(y)
        ):
            raise Unsupported("it compares sequences of arrays or of floats")
        if any(is_constant(v) and is_number(v) and v != v for v in (x, y)) and Scalar in (type(x), type(y)):
            raise Unsupported("it looks for a NaN, which equals only the very same object")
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
    if stem == "add" and b.is_varying(target, b.is_varying(b.single(other))) and b.known(other) is not target:
        b.call_prelude(list_prelude.extend, [target, other])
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
    if type(value) in ARRAYS:
        array = selections.made(b, value)
        if any(length != 1 for length in array.view.shape):
            raise Unsupported("it takes an array for true or false")
        value = b.number(array if array.is_scalar else indexing.getitem(b, array, (0,) * array.ndim))
    if type(value) is Character:
        return b.truth(True)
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
    if labels.is_labelled(value) or labels.is_table(value):
        return labels.length(b, value)
    if type(value) is Range:
        return numbers.integer(b, numbers.extreme(b, "maximum", iteration.count(b, iteration.of(b, value)), 0))
    if (method := b.special(value, "__len__")) is not None:
        b.require(size := numbers.size(b, b.call_value(method, [], {})))
        return numbers.integer(b, size)
    if found := b.rows_of(value):
        return found.length
    if containers.is_live(b, value) or (containers.can_reach(b, value) and value.kind not in (list, dict)):
        return containers.length(b, value)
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
    if containers.can_reach(b, container) and container.kind not in containers.SEQUENCES:
        is_guarded = container.kind in (dict, set) and is_constant(b.known(value))
        if containers.is_live(b, container) or not is_guarded:
            return containers.contains(b, container, value)
    if b.is_a(container, dict):
        found = b.entry(container, value)
        return numbers.each(b, lambda option: option is not UNBOUND, found)
    if type(container) is Array and container.ndim and is_number(b.known(value)):
        equal = apply(b, "eq", container, value)
        return scalar(bool, truth(b, numpy_call(b, routines.of_attribute("any"), [equal], {})))
    if b.is_a(container, set) and type(container) is Reference:
        key = b.constant_of(value, "what is looked for in a set")
        b.use_container(container, changes=False)
        is_in = numbers.folded(set.__contains__, b.example(container.source), key)
        b.guard(container.source, "passes", lambda members: (key in members) == is_in)
        return is_in
    if b.is_varying(container):
        return b.call_prelude(list_prelude.contains, [container, value])
    if (method := b.special(container, "__contains__")) is not None:
        return scalar(bool, truth(b, b.call_value(method, [value], {})))
    if (
        is_constant(container)
        and is_constant(value := b.known(value))
        and Size not in map(type, leaves((container, value)))
    ):
        return numbers.folded(lambda: value in container)
    if (items := b.items(container)) is None or (type(container) is str and type(b.known(value)) is not Character):
        raise Unsupported(f"it looks for something in {name_of(container)}")
    found = b.truth(False)
    for item in items:
        found = b.apply("logical_or", found, _are_equal(b, [item], [value]))
    return scalar(bool, found)
