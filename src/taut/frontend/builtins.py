"""The functions of Python's own that the interpreter evaluates itself."""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import operator
import typing
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

import numpy as np

from taut.frontend import (
    arrays,
    composites,
    containers,
    iteration,
    labels,
    list_prelude,
    maths,
    members,
    numbers,
    operators,
    routines,
    rows,
    selections,
)
from taut.frontend.forms import scalar
from taut.frontend.objects import Objects
from taut.frontend.values import (
    UNBOUND,
    Array,
    Iterator,
    Method,
    Range,
    Scalar,
    Selection,
    Super,
    is_constant,
    is_number,
    is_written_in_python,
    name_of,
    type_of,
)
from taut.functions import Unsupported
from taut.graph import Size

SUM_IS_COMPENSATED = bool(sum([1e100, 1.0, -1e100]))
COMPENSATED_SUM = "Python's `sum` of floats carries its errors along; np.sum and a loop compile"
# Functions of constants that give constants.
_FOLDED = (
    *(getattr(builtins, name) for name in ["str", "repr", "chr", "bin", "hex", "issubclass", "frozenset", "format"]),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast, np.isdtype, np.broadcast_shapes),
)


def _numeric(function: Callable[..., Any], original: Any, b: Objects, *args: Any) -> Any:
    """A function of scalars."""
    values = [labels.number(b, b.known(value)) if original is float else b.known(value) for value in args]
    values = [members.getitem(b, x, ()) if type(x) is Array and not x.ndim and not x.is_scalar else x for x in values]
    b.held += values
    values = [b.number(value) for value in values]
    if all(map(is_constant, values)):
        return arrays.defined(original, *values)
    if not all(map(numbers.is_numeric, values)):
        raise Unsupported(f"it calls {original.__name__} on {' and '.join(map(name_of, values))}")
    return numbers.each(b, lambda *operands: _checked(function, original, b, *operands), *values)


def _checked(function: Callable[..., Any], original: Any, b: Objects, *operands: Any) -> Any:
    if all(map(is_constant, operands)):
        return numbers.folded(original, *operands)
    return arrays.defined(function, b, *operands)


def _range(b: Objects, *bounds: Any) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise Unsupported("it raises TypeError")
    values = [numbers.integer(b, numbers.size(b, b.known(bound))) for bound in bounds]
    if len(values) == 3:
        b.check(operators.truth(b, values[2]))
    return Range(*((0, *values, 1) if len(values) == 1 else (*values, 1)[:3]))


def _zip(b: Objects, *iterables: Any, strict: Any = False) -> Iterator:
    parts = [iteration.of(b, iterable) for iterable in iterables]
    if not parts:
        raise Unsupported("it zips nothing")
    for part in parts[1:] if b.constant_of(strict, "`strict`") else ():
        b.facts.agreement(iteration.count(b, parts[0]), iteration.count(b, part))
    return Iterator(("zip", *parts))


def _reversed(b: Objects, sequence: Any) -> Iterator:
    if type(b.single(sequence)) is Iterator:
        raise Unsupported("it raises TypeError")
    return Iterator(("reversed", iteration.of(b, sequence)))


def _ndindex(b: Objects, *shape: Any) -> Iterator:
    lengths = b.items(b.single(shape[0])) if len(shape) == 1 else None
    sizes = [numbers.size(b, b.known(length)) for length in (shape if lengths is None else lengths)]
    for size in sizes:
        b.require(size)
    return Iterator(("ndindex", *(numbers.integer(b, size) for size in sizes)))


def _ndenumerate(b: Objects, array: Any) -> Iterator:
    array = selections.made(b, b.single(array))
    if type(array) is not Array or not array.ndim:
        raise Unsupported("it enumerates something other than an array")
    indices = _ndindex(b, members.attribute(b, array, "shape"))
    return Iterator(("zip", indices.iteration, iteration.of(b, members.attribute(b, array, "flat"))))


def _ranges(b: Objects, iterables: Sequence[Any]) -> list[iteration.Iteration]:
    """itertools copies what it is given, and of a range nobody could tell."""
    if not iterables or any(type(b.single(x)) is not Range for x in iterables):
        raise Unsupported("it calls itertools on something other than ranges")
    ranges = [iteration.of(b, x) for x in iterables]
    for part in ranges:
        b.require(length := iteration.count(b, part))
        b.require(2 ** (50 // max(2, len(ranges))), length)
    return ranges


def _combinations(b: Objects, iterable: Any, r: Any) -> Iterator:
    if b.constant_of(r, "the size of a combination") != 2:
        raise Unsupported("it takes combinations other than pairs")
    return Iterator(("pairs", *_ranges(b, [iterable])))


def _map(b: Objects, function: Any, *iterables: Any) -> Iterator:
    results = b.container(list, ())
    b.held.append(results)
    for operands in zip(*(iteration.listed(b, iterable) for iterable in iterables), strict=False):
        value = b.call_value(function, operands, {})
        b.change(results, (*iteration.listed(b, results), value))
    return Iterator(("items", b.items(results)))


def _extreme(stem: str, b: Objects, *args: Any, key: Any = None) -> Any:
    """`min` and `max`, which keep the first of equals and so do not pass a NaN on."""
    items = [b.known(item) for item in (iteration.listed(b, args[0]) if len(args) == 1 else args)]
    if not items:
        raise Unsupported("it raises ValueError")
    b.held += items
    items = [b.number(item) for item in items]
    ranks = items if key is None else [b.call_value(key, [item], {}) for item in items]
    best, best_rank = items[0], ranks[0]
    for item, rank in zip(items[1:], ranks[1:], strict=True):
        if key is None and not b.is_graph and all(is_number(x) and type_of(x) is int for x in (item, best)):
            sizes = numbers.size(b, best), numbers.size(b, item)
            best = best_rank = numbers.integer(b, numbers.extreme(b, "minimum" if stem == "lt" else "maximum", *sizes))
            continue
        wins = operators.truth(b, operators.apply(b, stem, rank, best_rank))
        best, best_rank = b.either(wins, item, best), b.either(wins, rank, best_rank)
    return best


def _reduce(b: Objects, function: Any, iterable: Any, *start: Any) -> Any:
    items = [*start, *iteration.listed(b, iterable)]
    if not items:
        raise Unsupported("it raises TypeError")
    b.held += items
    total = items[0]
    for item in items[1:]:
        b.held.append(total := b.call_value(function, [total, item], {}))
    return total


def _sum(b: Objects, iterable: Any, start: Any = 0) -> Any:
    items = [b.known(item) for item in iteration.listed(b, iterable)]
    if all(map(is_constant, (*items, start))):
        return numbers.folded(sum, items, start)
    if SUM_IS_COMPENSATED and sum(is_number(x) and type_of(x) in (float, complex) for x in items) > 2:
        raise Unsupported(COMPENSATED_SUM)
    return _reduce(b, operator.add, tuple(items), start)


def _logical(name: str, b: Objects, iterable: Any) -> Any:
    found = b.truth(name == "logical_and")
    for item in iteration.listed(b, iterable):
        found = b.apply(name, found, operators.truth(b, item))
    return scalar(bool, found)


def _sorted(b: Objects, iterable: Any, *, key: Any = None, reverse: Any = False) -> Any:
    is_array = type(iterable := b.single(iterable)) is Array and iterable.ndim == 1 and b.depth > 0
    if key is None and (is_array or b.is_varying(iterable, b.depth > 0)):
        return b.call_prelude(list_prelude.ordered, [iterable], {"reverse": reverse})
    items = iteration.listed(b, iterable)
    ranks = [
        b.constant_of(item if key is None else b.call_value(key, [item], {}), "the order of a sort") for item in items
    ]
    order = numbers.folded(
        sorted, range(len(items)), key=ranks.__getitem__, reverse=b.constant_of(reverse, "`reverse`")
    )
    return b.container(list, [items[position] for position in order])


def new_dict(b: Objects, source: Any = (), /, **entries: Any) -> Any:
    source = b.single(source)
    pairs = (
        b.pairs(source) if b.is_a(source, dict) else [iteration.listed(b, pair) for pair in iteration.listed(b, source)]
    )
    made = b.container(dict, ())
    for pair in (*pairs, *entries.items()):
        arrays.defined(b.set_entry, made, *pair)
    return made


def _deque(b: Objects, iterable: Any = ()) -> Any:
    site, items = b.site, iteration.listed(b, iterable)
    if b.is_graph or rows.learn(b, site, items) is None:
        raise Unsupported("it makes a deque that is not of numbers")
    return rows.new(b, site, items, kind=deque)


def _isinstance(b: Objects, value: Any, kinds: Any) -> Any:
    kinds, value = b.constant_of(kinds, "a class"), b.known(value)
    if type(value) is Size:
        return numbers.folded(issubclass, value.kind, kinds)
    return numbers.each(b, lambda option: numbers.folded(issubclass, type_of(option), kinds), value)


def _getattr(b: Objects, owner: Any, name: Any, default: Any = UNBOUND) -> Any:
    value = members.attribute(b, owner, name := b.constant_of(name, "an attribute's name"))
    return default if value is UNBOUND and default is not UNBOUND else b.bound(value, name)


def _hasattr(b: Objects, owner: Any, name: Any) -> Any:
    owner, name = b.single(owner), b.constant_of(name, "an attribute's name")
    if type(owner) in (Array, Selection, Scalar):
        return hasattr(type_of(owner), name)
    return numbers.each(b, lambda option: option is not UNBOUND, b.attribute(owner, name))


def _divmod(b: Objects, x: Any, y: Any) -> Any:
    return operators.apply(b, "floordiv", x, y), operators.apply(b, "mod", x, y)


def _callable(b: Objects, value: Any) -> bool:
    value = b.single(value)
    if is_constant(value):
        return callable(value)
    return type(value) is Method or b.class_attribute(type_of(value), "__call__") is not None


def _copy_to(b: Objects, target: Any, source: Any, casting: str = "same_kind", where: Any = True) -> None:
    operators.numpy_call(b, routines.COPY_TO, [source], {"out": target, "where": where})
    if casting != "same_kind":
        raise Unsupported("it calls copyto with `casting`")


def _fill_diagonal(b: Objects, matrix: Any, value: Any) -> None:
    if not numbers.is_numeric(value := b.known(value)):
        raise Unsupported("it fills a diagonal with several values")
    arrays.assign(b, arrays.diagonal(b, selections.made(b, b.single(matrix)), writable=True), value)


def _part(name: str, b: Objects, value: Any) -> Any:
    return b.bound(members.attribute(b, value, name), name)


_OPERATORS = (
    "add sub mul truediv floordiv mod pow neg pos abs invert and_ or_ xor eq ne lt le gt ge matmul lshift rshift"
)
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{original: partial(_numeric, function, original) for original, function in maths.FUNCTIONS.items()},
    **{
        getattr(operator, name): partial(lambda stem, b, *x: operators.apply(b, stem, *x), name.rstrip("_"))
        for name in _OPERATORS.split()
    },
    abs: lambda b, x: operators.apply(b, "abs", x),
    pow: lambda b, x, y, *m: containers.evaluated(b, pow, (x, y, *m)) if m else operators.apply(b, "pow", x, y),
    bool: lambda b, x=False: scalar(bool, operators.truth(b, x)),
    len: operators.length,
    ord: operators.code_of,
    range: _range,
    slice: lambda b, *bounds: slice(*bounds),
    enumerate: lambda b, x, start=0: Iterator(
        ("enumerate", iteration.of(b, x), numbers.integer(b, numbers.size(b, b.known(start))))
    ),
    zip: _zip,
    reversed: _reversed,
    map: _map,
    min: partial(_extreme, "lt"),
    max: partial(_extreme, "gt"),
    sum: _sum,
    any: partial(_logical, "logical_or"),
    all: partial(_logical, "logical_and"),
    sorted: _sorted,
    tuple: lambda b, x=(): x if type(b.known(x)) is tuple else tuple(iteration.listed(b, x)),
    list: lambda b, x=(): b.container(list, iteration.listed(b, x), b.site),
    dict: new_dict,
    deque: _deque,
    isinstance: _isinstance,
    type: lambda b, x: type_of(b.single(x)),
    callable: _callable,
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: lambda b, owner, name, value: b.set_attribute(b.single(owner), b.constant_of(name, "a name"), value),
    object.__setattr__: lambda b, owner, name, value: b.set_attribute(
        b.single(owner), b.constant_of(name, "a name"), value, True
    ),
    super: lambda b, start, owner: Super(b.constant_of(start, "a class"), owner),
    divmod: _divmod,
    operator.index: lambda b, x: numbers.integer(b, numbers.size(b, b.known(x))),
    operator.getitem: members.getitem,
    functools.reduce: _reduce,
    math.prod: lambda b, x, start=1: _reduce(b, operator.mul, x, start),
    typing.cast: lambda b, kind, value: value,
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
    itertools.product: lambda b, *x, repeat=1: Iterator(
        ("product", *_ranges(b, x * b.constant_of(repeat, "`repeat`")))
    ),
    itertools.combinations: _combinations,
    np.isscalar: lambda b, x: type(x := b.single(x)) is str or is_number(x) or (type(x) is Array and x.is_scalar),
    np.bincount: composites.bincount,
    np.copyto: _copy_to,
    np.fill_diagonal: _fill_diagonal,
    np.real: partial(_part, "real"),
    np.imag: partial(_part, "imag"),
    np.ndarray: lambda b, shape, dtype=float: operators.numpy_call(b, routines.of_numpy(np.empty), [shape, dtype], {}),
}


def is_understood(function: Any) -> bool:
    if function in FUNCTIONS or _is_folded(function) or routines.of_function(function) is not None:
        return True
    is_class = isinstance(function, type) and not issubclass(function, BaseException)
    return is_class and (function is SimpleNamespace or is_written_in_python(function))


def _is_folded(function: Any) -> bool:
    return function in _FOLDED or (type(function) is BuiltinFunctionType and function.__self__ is math)


def call_function(b: Objects, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A call of a function or a class that is not the user's."""
    if function in FUNCTIONS:
        if not _binds(FUNCTIONS[function], args, kwargs):
            raise Unsupported(f"it calls {function.__name__} with these arguments")
        return FUNCTIONS[function](b, *args, **kwargs)
    if (routine := routines.of_function(function)) is not None:
        return operators.numpy_call(b, routine, args, kwargs)
    if getattr(function, "__self__", None) is math and not kwargs and not all(is_constant(b.known(x)) for x in args):
        return containers.evaluated(b, function, args)
    if _is_folded(function):
        values = [b.constant_of(x, f"an argument of {function.__name__}") for x in args]
        return numbers.folded(function, *values, **{k: b.constant_of(x, k) for k, x in kwargs.items()})
    if isinstance(function, type):
        return b.instantiate(function, args, kwargs)
    raise Unsupported(f"it calls {name_of(function)}")


def _binds(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    given = len(function.args) if isinstance(function, partial) else 0
    inner = function.func if isinstance(function, partial) else function
    code, count = inner.__code__, given + 1 + len(args)
    named = code.co_varnames[min(count, code.co_argcount) : code.co_argcount + code.co_kwonlyargcount]
    required = code.co_varnames[count : code.co_argcount - len(inner.__defaults__ or ())]
    takes_more, takes_any_name = code.co_flags & 0x4, code.co_flags & 0x8
    return bool(
        (count <= code.co_argcount or takes_more)
        and (takes_any_name or kwargs.keys() <= set(named))
        and kwargs.keys() >= set(required)
    )
