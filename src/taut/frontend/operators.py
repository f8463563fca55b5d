"""Python's operators, on whatever values they meet."""

from __future__ import annotations

from typing import Any

import numpy as np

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
    writes,
)
from taut.frontend.builder import MAX_ITEMS
from taut.frontend.forms import are_same, scalar
from taut.frontend.objects import Objects
from taut.frontend.operands import defined
from taut.frontend.structures import leaves
from taut.frontend.values import (
    PYTHON_NUMBERS,
    UNBOUND,
    Array,
    Character,
    Choice,
    Function,
    Inner,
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


def operand(ctx: Objects, value: Any) -> Any:
    """Returns a value as NumPy's functions take it: with real lists and tuples, and every item read."""
    value = ctx.known(value)
    if type(value) is Choice and not all(map(is_number, value.options)):
        value = ctx.single(value)
    if type(value) is Range:
        return range(*(ctx.constant_of(bound, "a range") for bound in (value.start, value.stop, value.step)))
    if type(value) is slice:
        return slice(*(operand(ctx, bound) for bound in (value.start, value.stop, value.step)))
    if ctx.is_a(value, list) and (found := ctx.rows_of(value)):
        return rows.as_array(ctx, found)
    if containers.is_live(ctx, value) and value.kind is list and not _is_short_and_guarded(ctx, value):
        return containers.as_array(ctx, value)
    if type(value) is list:  # it has been through here already
        return value
    if isinstance(value, tuple) or ctx.is_a(value, list):
        items = [operand(ctx, item) for item in ctx.items(value) or ()]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def call_operands(ctx: Objects, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return operand(ctx, tuple(args)), {name: operand(ctx, x) for name, x in kwargs.items()}


def _is_short_and_guarded(ctx: Objects, sequence: Any) -> bool:
    is_guarded = type(sequence) is Reference and not containers.has_changed(ctx, sequence)
    return is_guarded and not containers.is_long(ctx.example(sequence.source))


def result(ctx: Objects, value: Any) -> Any:
    """Returns what a NumPy function gave, with its real lists made the program's."""
    if type(value) is list:
        return ctx.container(list, [result(ctx, item) for item in value])
    return tuple.__new__(type(value), [result(ctx, item) for item in value]) if isinstance(value, tuple) else value


def numpy_call(ctx: Objects, routine: routines.Routine, args: Any, kwargs: dict[str, Any]) -> Any:
    operands, options = call_operands(ctx, args, kwargs)
    for axis in leaves(routine.axes_among(operands, options)) if ctx.depth else ():
        if type(axis) is Scalar and numbers.is_integer(axis) and ctx.can_unroll():
            ctx.constant_of(axis, "an axis")  # no graph could serve `for axis in range(3)` as a loop
    if any(map(labels.is_labelled, leaves((operands, options)))):
        return result(ctx, labels.call(ctx, routine, operands, options))
    return result(ctx, selections.call(ctx, routine, operands, options))


def apply(ctx: Objects, stem: str, *values: Any) -> Any:
    """Applies an operator. `stem` is the name of its special method, without the underscores."""
    values = tuple(
        numbers.narrowed(ctx, ctx.known(x), lambda option: is_number(option) or type(option) is Array) for x in values
    )
    values = tuple(ctx.single(x) if type(x) is Choice and Array in map(type, x.options) else x for x in values)
    if stem in numbers.COMPARISONS and Character in map(type, values):
        return numbers.operate(ctx, stem, *(code_of(ctx, x) for x in values))
    if any(map(labels.is_labelled, values)):
        return labels.call(ctx, routines.of_operator(stem), values, {})
    is_lazy = [type(x) is Array and x.is_scalar for x in values]
    are_scalars = any(is_lazy) and all(lazy or numbers.is_numeric(x) for lazy, x in zip(is_lazy, values, strict=True))
    if are_scalars and (
        ctx.has_loops
        or (stem == "pow" and not ctx.is_deriving)
        or any(type(x) is not Choice and type_of(x) is complex for x in values)
    ):
        ctx.held += values
        values = tuple(map(ctx.number, values))
    if any(type(x) in ARRAYS for x in values):
        is_repeat = stem == "mul" and any(is_lazy) and any(ctx.items(x) is not None for x in values)
        if not is_repeat and all(
            type(x) in ARRAYS or numbers.is_numeric(x) or type(x) is Size or isinstance(x, tuple) or ctx.is_a(x, list)
            for x in values
        ):
            return numpy_call(ctx, routines.of_operator(stem), values, {})
    elif all(map(numbers.is_numeric, values)):
        return numbers.operate(ctx, stem, *values)
    elif all(map(is_constant, values)) and Size in map(type, values):
        if stem in numbers.COMPARISONS:
            raise NamedLength
        return defined(numbers.python_operator(stem), *values)
    elif Size in map(type, values):
        return numpy_call(ctx, routines.of_operator(stem), values, {})
    if (method := ctx.special(values[0], f"__{stem}__")) is not None and not (
        len(values) > 1 and type(values[1]) in (Made, Reference) and type_of(values[1]) is not type_of(values[0])
    ):
        return _implemented(ctx.call_value(method, values[1:], {}))
    if (
        len(values) == 2
        and is_number(values[0])
        and type_of(values[0]) in PYTHON_NUMBERS
        and (method := ctx.special(values[1], f"__r{stem}__"))
    ):
        return _implemented(ctx.call_value(method, values[:1], {}))
    return _on_others(ctx, stem, *values)


def code_of(ctx: Objects, value: Any) -> Any:
    """Returns what `ord` gives."""
    value = ctx.single(value)
    return value.code if type(value) is Character else numbers.folded(ord, ctx.constant_of(value, "a character"))


def _implemented(value: Any) -> Any:
    return refuse("an operator gives NotImplemented") if value is NotImplemented else value


def _on_others(ctx: Objects, stem: str, *values: Any) -> Any:
    """Applies an operator to sequences, texts and other constants."""
    first, last = values[0], values[-1]
    if stem == "add" and any(map(ctx.is_varying, values)) and all(type(x) is Made and x.kind is list for x in values):
        return ctx.call_prelude(list_prelude.joined, values)
    sequences = [x for x in values if isinstance(x, tuple) or ctx.is_a(x, list)]
    is_list = bool(sequences) and not isinstance(sequences[0], tuple)
    is_alike = len(sequences) == 2 and isinstance(first, tuple) == isinstance(last, tuple)
    if stem == "add" and is_alike:
        items = (*iteration.listed(ctx, first), *iteration.listed(ctx, last))
    elif stem == "mul" and len(sequences) == 1 and type_of(other := last if first is sequences[0] else first) is int:
        items, count = tuple(iteration.listed(ctx, sequences[0])), numbers.size(ctx, other)
        site = sequences[0].site if type(sequences[0]) is Made else None
        is_few = ctx.facts.is_early(count) and ctx.is_at_least(MAX_ITEMS, count * len(items))
        if site and (rows.is_wanted(ctx, site) or not is_few) and not ctx.is_graph and rows.learn(ctx, site, items):
            return rows.new(ctx, site, items, numbers.extreme(ctx, "maximum", count, 0))
        if not is_few:
            raise NeedsUnrolling("it makes a long list; an array compiles")
        items *= ctx.constant_of(other, "a count")
        return ctx.container(list, items, site) if is_list else items
    elif stem in ("eq", "ne") and is_alike:
        equal = _are_equal(ctx, iteration.listed(ctx, first), iteration.listed(ctx, last))
        return scalar(bool, equal if stem == "eq" else ctx.apply("logical_not", equal))
    elif stem in numbers.COMPARISONS and is_alike and not all(map(is_constant, values)):
        return scalar(bool, _are_ordered(ctx, stem, iteration.listed(ctx, first), iteration.listed(ctx, last)))
    elif stem in ("eq", "ne") and _are_unlike(values, bool(sequences)):
        return stem == "ne"
    elif Size in map(type, leaves(values)):
        raise NamedLength
    elif all(map(is_constant, values)) and (stem != "mod" or type(first) is not str):
        return numbers.folded(numbers.python_operator(stem), *values)
    else:
        raise Unsupported(f"it applies `{stem}` to {' and '.join(map(name_of, values))}")
    return ctx.container(list, items, ctx.site) if is_list else items


def _are_unlike(values: tuple[Any, ...], has_sequence: bool) -> bool:
    """Tells whether two values are of kinds that are never equal. NumPy's numbers compare with a sequence's items."""
    if any(x is None or type(x) is str for x in values):
        return has_sequence or any(map(numbers.is_numeric, values))
    return has_sequence and any(is_number(x) and type_of(x) in PYTHON_NUMBERS for x in values)


def _are_ordered(ctx: Objects, stem: str, first: list[Any], second: list[Any]) -> Node:
    """Compares two sequences, in which the first items that differ decide."""
    ordered = ctx.truth(numbers.python_operator(stem)(len(first), len(second)))
    for pair in reversed(list(zip(first, second, strict=False))):
        x, y = (ctx.number(ctx.known(value)) for value in pair)
        ctx.check(truth(ctx, numbers.operate(ctx, "eq", x, x)))  # a NaN equals itself only if it is the same object
        differs, decides = (truth(ctx, numbers.operate(ctx, name, x, y)) for name in ("ne", stem))
        ordered = ctx.select(differs, decides, ordered)
    return ordered


def _are_equal(ctx: Objects, first: list[Any], second: list[Any]) -> Node:
    equal = ctx.truth(len(first) == len(second))
    for x, y in zip(first, second, strict=False) if len(first) == len(second) else ():
        x, y = ctx.single(x), ctx.single(y)
        if any(type(v) in ARRAYS or (type(v) is Scalar and v.node.dtype.kind in "fc") for v in (x, y)) and not (
            is_constant(x) or is_constant(y)
        ):
            raise Unsupported("it compares sequences of arrays or of floats")
        if any(is_constant(v) and is_number(v) and v != v for v in (x, y)) and Scalar in (type(x), type(y)):
            raise Unsupported("it looks for a NaN, which equals only the very same object")
        equal = ctx.apply("logical_and", equal, ctx.truth(True) if x is y else truth(ctx, apply(ctx, "eq", x, y)))
    return equal


def in_place(ctx: Objects, stem: str, target: Any, other: Any) -> Any:
    """Applies an augmented operator, and returns the target's new value."""
    target = ctx.known(target)
    target = ctx.single(target) if type(target) is Choice and Array in map(type, target.options) else target
    if labels.is_labelled(target) or labels.is_table(target):
        raise Unsupported(f"it changes {name_of(target)} in place")
    routine = routines.of_operator(stem)
    if type(target) is Selection and selections.update(ctx, routine, target, operand(ctx, other)):
        return target
    if type(target) is Selection or (type(target) is Array and not target.is_scalar):
        if stem == "matmul":
            raise Unsupported("it uses `@=`")
        array, value = selections.materialised(ctx, (target, operand(ctx, other)))
        ctx.held += [array, value]
        writes.into(ctx, routine, (array, value), {"out": array})
        return target
    is_list = type(target) in (Made, Reference, Inner) and target.kind is list
    if is_list and type(ctx.single(other)) in ARRAYS:
        return apply(ctx, stem, target, other)  # the array's reflected operator comes before the list's own
    if (
        stem == "add"
        and is_list
        and ctx.is_varying(target, ctx.is_varying(ctx.single(other)))
        and ctx.known(other) is not target
    ):
        ctx.call_prelude(list_prelude.extend, [target, other])
        return target
    if ctx.is_a(target, list):
        other = ctx.container(list, iteration.listed(ctx, other)) if stem == "add" else other
        ctx.change(target, iteration.listed(ctx, apply(ctx, stem, target, other)))
        return target
    if (method := ctx.special(target, f"__i{stem}__")) is not None:
        return _implemented(ctx.call_value(method, [other], {}))
    return apply(ctx, stem, target, other)


def truth(ctx: Objects, value: Any) -> Node:
    value = ctx.known(value)
    if type(value) is Choice:
        return ctx.scalar_node(numbers.each(ctx, lambda option: scalar(bool, truth(ctx, option)), value))
    if type(value) in ARRAYS:
        array = selections.materialised(ctx, value)
        if any(length != 1 for length in array.view.shape):
            raise Unsupported("it takes an array for true or false")
        value = ctx.number(array if array.is_scalar else indexing.getitem(ctx, array, (0,) * array.ndim))
    if labels.is_labelled(value):
        raise Unsupported(f"it takes {name_of(value)} for true or false")
    if type(value) is Character:
        return ctx.truth(True)
    if type(value) is Scalar:
        return numbers.truth(ctx, value)
    if type(value) is Size:
        raise NamedLength
    if isinstance(value, tuple) or is_constant(value):
        return ctx.truth(numbers.folded(bool, value))
    if type(value) in (Made, Reference):
        if (method := ctx.special(value, "__bool__")) is not None:
            return truth(ctx, ctx.call_value(method, [], {}))
        if ctx.class_attribute(value.kind, "__bool__") is not None:
            raise Unsupported(f"it takes {name_of(value)} for true or false")
        if ctx.class_attribute(value.kind, "__len__") is None:
            return ctx.truth(True)
    return ctx.truth(True) if type(value) in (Function, Method) else truth(ctx, length(ctx, value))


def length(ctx: Objects, value: Any) -> Any:
    value = ctx.single(value)
    if type(value) is Selection:
        return selections.size(ctx, value, is_rows=True)
    if type(value) is Array and value.ndim:
        return numbers.integer(ctx, value.view.shape[0])
    if labels.is_labelled(value) or labels.is_table(value):
        return labels.length(ctx, value)
    if type(value) is Range:
        return numbers.integer(ctx, numbers.extreme(ctx, "maximum", iteration.count(ctx, iteration.of(ctx, value)), 0))
    if (method := ctx.special(value, "__len__")) is not None:
        ctx.require(size := numbers.size(ctx, ctx.call_value(method, [], {})))
        return numbers.integer(ctx, size)
    if found := ctx.rows_of(value):
        return found.length
    if containers.is_live(ctx, value) or (containers.can_reach(ctx, value) and value.kind not in (list, dict)):
        return containers.length(ctx, value)
    items = None if type(value) is str else ctx.items(value)
    return (
        len(items)
        if items is not None
        else numbers.folded(len, ctx.constant_of(value, f"the length of {name_of(value)}"))
    )


def is_same(ctx: Objects, x: Any, y: Any) -> Any:
    """Returns what `x is y` gives."""
    if x is y and type(x) is not Choice and not is_number(x):
        return True
    x, y = ctx.known(x), ctx.known(y)
    if Choice in (type(x), type(y)):
        return numbers.each(ctx, lambda *options: is_same(ctx, *options), x, y)
    if isinstance(x, np.dtype) and isinstance(y, np.dtype) and x == y:
        raise Unsupported("it asks whether two equal dtypes are one object")
    if is_constant(x) and is_constant(y) and (x is y or not are_same(x, y)):
        return x is y
    if Method not in (type(x), type(y)) and Iterator not in (type(x), type(y)) and type_of(x) is not type_of(y):
        return False
    if type_of(x) in (bool, np.bool_):
        return scalar(bool, ctx.apply("equal", *(ctx.scalar_node(ctx.number(v)) for v in (x, y))))
    if x is y and (type(x) is not Scalar or x.source is not None):
        return True
    first, second = (_source_of(ctx, value) for value in (x, y))
    if first is not None and second is not None:
        same = ctx.example(first) is ctx.example(second)
        guarded, expected = (second, first) if isinstance(first, Held) else (first, second)
        ctx.guard(guarded, "same" if same else "other", expected)
        return same
    if (
        type(x) is Array
        and type(y) is Array
        and not any(layout.shape for layout in ctx.layouts.values())  # such a list gives copies
        and (x.storage is y.storage or not x.view.buffer.may_overlap(y.view.buffer))
    ):
        return False
    if Made in (type(x), type(y)):
        return False
    raise Unsupported(f"it asks whether {name_of(x)} is another one")


def _source_of(ctx: Objects, value: Any) -> Any:
    if type(value) is Array and value.storage.is_outside and value.is_base and not ctx.is_graph:
        return ctx.source_of(value.storage)
    if type(value) is float and not np.isfinite(value):  # np.nan and its kin, which are read from their modules
        return Held(value)
    if is_constant(value) and not (is_number(value) or type(value) in (str, bytes) or isinstance(value, tuple)):
        return Held(value)
    return ctx.origins.get(id(value), (None, None))[1] or (
        None if is_constant(value) else getattr(value, "source", None)
    )


def contains(ctx: Objects, container: Any, value: Any) -> Any:
    container = ctx.single(container)
    if containers.can_reach(ctx, container) and container.kind not in containers.SEQUENCES:
        is_guarded = container.kind in (dict, set) and is_constant(ctx.known(value))
        if containers.is_live(ctx, container) or not is_guarded:
            return containers.contains(ctx, container, value)
    if ctx.is_a(container, dict):
        found = ctx.entry(container, value)
        return numbers.each(ctx, lambda option: option is not UNBOUND, found)
    if type(container) is Array and container.ndim and is_number(ctx.known(value)):
        equal = apply(ctx, "eq", container, value)
        return scalar(bool, truth(ctx, numpy_call(ctx, routines.of_attribute("any"), [equal], {})))
    if ctx.is_a(container, set) and type(container) is Reference:
        key = ctx.constant_of(value, "what is looked for in a set")
        ctx.use_container(container, changes=False)
        is_in = numbers.folded(set.__contains__, ctx.example(container.source), key)
        ctx.guard(container.source, "passes", lambda members: (key in members) == is_in)
        return is_in
    if ctx.is_varying(container):
        return ctx.call_prelude(list_prelude.contains, [container, value])
    if (method := ctx.special(container, "__contains__")) is not None:
        return scalar(bool, truth(ctx, ctx.call_value(method, [value], {})))
    if (
        is_constant(container)
        and is_constant(value := ctx.known(value))
        and Size not in map(type, leaves((container, value)))
    ):
        return numbers.folded(lambda: value in container)
    if (items := ctx.items(container)) is None or (type(container) is str and type(ctx.known(value)) is not Character):
        raise Unsupported(f"it looks for something in {name_of(container)}")
    found = ctx.truth(False)
    for item in items:
        found = ctx.apply("logical_or", found, _are_equal(ctx, [item], [value]))
    return scalar(bool, found)
