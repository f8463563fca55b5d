"""The functions of Python's own that the interpreter evaluates itself."""

from __future__ import annotations

import builtins
import functools
import inspect
import itertools
import math
import operator
import typing
from abc import ABCMeta
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Number
from types import BuiltinFunctionType, SimpleNamespace, UnionType
from typing import Any

import numpy as np

from taut.frontend import (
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
    views,
    writes,
)
from taut.frontend.forms import scalar
from taut.frontend.objects import Objects
from taut.frontend.operands import defined
from taut.frontend.values import (
    UNBOUND,
    Array,
    Iterator,
    Made,
    Method,
    Range,
    Reference,
    Scalar,
    Selection,
    Super,
    is_constant,
    is_number,
    is_written_in_python,
    name_of,
    refuse,
    require,
    type_of,
)
from taut.functions import Raises, Unsupported
from taut.graph import Size

SUM_IS_COMPENSATED = bool(sum([1e100, 1.0, -1e100]))
COMPENSATED_SUM = "Python's `sum` of floats carries its errors along; np.sum and a loop compile"
# Functions of constants that give constants.
_FOLDED = (
    *(getattr(builtins, name) for name in ["str", "repr", "chr", "bin", "hex", "issubclass", "frozenset", "format"]),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast, np.isdtype, np.broadcast_shapes),
    np.min_scalar_type,
)


def _numeric(function: Callable[..., Any], original: Any, ctx: Objects, *args: Any) -> Any:
    """Reads a call of a numeric function. `function` stands for `original` unless all operands are constants."""
    values = [labels.number(ctx, ctx.known(value)) if original is float else ctx.known(value) for value in args]
    values = [members.getitem(ctx, x, ()) if type(x) is Array and not x.ndim and not x.is_scalar else x for x in values]
    ctx.held += values
    values = [ctx.number(value) for value in values]
    if all(map(is_constant, values)):
        return defined(original, *values)
    if not all(map(numbers.is_numeric, values)):
        raise Unsupported(f"it calls {original.__name__} on {' and '.join(map(name_of, values))}")
    return numbers.each(ctx, lambda *operands: _checked(function, original, ctx, *operands), *values)


def _checked(function: Callable[..., Any], original: Any, ctx: Objects, *operands: Any) -> Any:
    if all(map(is_constant, operands)):
        return numbers.folded(original, *operands)
    return defined(function, ctx, *operands)


def _range(ctx: Objects, *bounds: Any) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise Raises("TypeError")
    values = [numbers.integer(ctx, numbers.size(ctx, ctx.known(bound))) for bound in bounds]
    if len(values) == 3:
        ctx.check(operators.truth(ctx, values[2]))
    return Range(*((0, *values, 1) if len(values) == 1 else (*values, 1)[:3]))


def _zip(ctx: Objects, *iterables: Any, strict: Any = False) -> Iterator:
    parts = [iteration.of(ctx, iterable) for iterable in iterables]
    if not parts:
        raise Unsupported("it zips nothing")
    for part in parts[1:] if ctx.constant_of(strict, "`strict`") else ():
        ctx.facts.agreement(iteration.count(ctx, parts[0]), iteration.count(ctx, part))
    return Iterator(("zip", *parts))


def _reversed(ctx: Objects, sequence: Any) -> Iterator:
    if type(ctx.single(sequence)) is Iterator:
        raise Raises("TypeError")
    items = iteration.of(ctx, sequence)
    return Iterator(("reversed", (*items, iteration.count(ctx, items)) if items[0] == "items" else items))


def _ndindex(ctx: Objects, *shape: Any) -> Iterator:
    lengths = ctx.items(ctx.single(shape[0])) if len(shape) == 1 else None
    sizes = [numbers.size(ctx, ctx.known(length)) for length in (shape if lengths is None else lengths)]
    for size in sizes:
        ctx.require(size)
    return Iterator(("ndindex", *(numbers.integer(ctx, size) for size in sizes)))


def _ndenumerate(ctx: Objects, array: Any) -> Iterator:
    array = selections.materialised(ctx, ctx.single(array))
    if type(array) is not Array or not array.ndim:
        raise Unsupported("it enumerates something other than an array")
    indices = _ndindex(ctx, members.attribute(ctx, array, "shape"))
    return Iterator(("zip", indices.iteration, iteration.of(ctx, members.attribute(ctx, array, "flat"))))


def _ranges(ctx: Objects, iterables: Sequence[Any]) -> list[iteration.Iteration]:
    """Returns the iterations of ranges. itertools copies what it is given, and of a range nobody could tell."""
    if not iterables or any(type(ctx.single(x)) is not Range for x in iterables):
        raise Unsupported("it calls itertools on something other than ranges")
    ranges = [iteration.of(ctx, x) for x in iterables]
    for part in ranges:
        ctx.require(length := iteration.count(ctx, part))
        ctx.require(2 ** (50 // max(2, len(ranges))), length)
    return ranges


def _combinations(ctx: Objects, iterable: Any, r: Any) -> Iterator:
    if ctx.constant_of(r, "the size of a combination") != 2:
        raise Unsupported("it takes combinations other than pairs")
    return Iterator(("pairs", *_ranges(ctx, [iterable])))


def _map(ctx: Objects, function: Any, *iterables: Any) -> Iterator:
    for iterable in iterables:
        iteration.require_in_step(ctx, iterable)
    results = ctx.container(list, ())
    ctx.held.append(results)
    for operands in zip(*(iteration.listed(ctx, iterable) for iterable in iterables), strict=False):
        value = ctx.call_value(function, operands, {})
        ctx.change(results, (*iteration.listed(ctx, results), value))
    return Iterator(("items", ctx.items(results)), is_ahead=True)


def _extreme(stem: str, ctx: Objects, *args: Any, key: Any = None) -> Any:
    """Reads `min` or `max`, which keep the first of equals and so do not pass a NaN on."""
    if key is not None and args:
        iteration.require_in_step(ctx, args[0])
    items = [ctx.known(item) for item in (iteration.listed(ctx, args[0]) if len(args) == 1 else args)]
    if not items:
        raise Raises("ValueError")
    ctx.held += items
    items = [ctx.number(item) for item in items]
    ranks = items if key is None else [ctx.call_value(key, [item], {}) for item in items]
    best, best_rank = items[0], ranks[0]
    for item, rank in zip(items[1:], ranks[1:], strict=True):
        if key is None and not ctx.is_graph and all(is_number(x) and type_of(x) is int for x in (item, best)):
            sizes = numbers.size(ctx, best), numbers.size(ctx, item)
            best = best_rank = numbers.integer(
                ctx, numbers.extreme(ctx, "minimum" if stem == "lt" else "maximum", *sizes)
            )
            continue
        wins = operators.truth(ctx, operators.apply(ctx, stem, rank, best_rank))
        best, best_rank = ctx.either(wins, item, best), ctx.either(wins, rank, best_rank)
    return best


def _reduce(ctx: Objects, function: Any, iterable: Any, *start: Any) -> Any:
    if not is_constant(ctx.single(function)):
        iteration.require_in_step(ctx, iterable)
    items = [*start, *iteration.listed(ctx, iterable)]
    if not items:
        raise Raises("TypeError")
    ctx.held += items
    total = items[0]
    for item in items[1:]:
        ctx.held.append(total := ctx.call_value(function, [total, item], {}))
    return total


def _sum(ctx: Objects, iterable: Any, start: Any = 0) -> Any:
    items = [ctx.known(item) for item in iteration.listed(ctx, iterable)]
    if all(map(is_constant, (*items, start))):
        return numbers.folded(sum, items, start)
    if SUM_IS_COMPENSATED and sum(is_number(x) and type_of(x) in (float, complex) for x in items) > 2:
        raise Unsupported(COMPENSATED_SUM)
    return _reduce(ctx, operator.add, tuple(items), start)


def _logical(name: str, ctx: Objects, iterable: Any) -> Any:
    iteration.require_in_step(ctx, iterable)
    found = ctx.truth(name == "logical_and")
    for item in iteration.listed(ctx, iterable):
        found = ctx.apply(name, found, operators.truth(ctx, item))
    return scalar(bool, found)


def _sorted(ctx: Objects, iterable: Any, *, key: Any = None, reverse: Any = False) -> Any:
    is_array = type(iterable := ctx.single(iterable)) is Array and iterable.ndim == 1 and ctx.depth > 0
    if key is None and (is_array or ctx.is_varying(iterable, ctx.depth > 0)):
        return ctx.call_prelude(list_prelude.ordered, [iterable], {"reverse": reverse})
    items = iteration.listed(ctx, iterable)
    ranks = [
        ctx.constant_of(item if key is None else ctx.call_value(key, [item], {}), "the order of a sort")
        for item in items
    ]
    order = numbers.folded(
        sorted, range(len(items)), key=ranks.__getitem__, reverse=ctx.constant_of(reverse, "`reverse`")
    )
    return ctx.container(list, [items[position] for position in order])


def new_dict(ctx: Objects, source: Any = (), /, **entries: Any) -> Any:
    source = ctx.single(source)
    pairs = (
        ctx.pairs(source)
        if ctx.is_a(source, dict)
        else [iteration.listed(ctx, pair) for pair in iteration.listed(ctx, source)]
    )
    made = ctx.container(dict, ())
    for pair in (*pairs, *entries.items()):
        defined(ctx.set_entry, made, *pair)
    return made


def _deque(ctx: Objects, iterable: Any = ()) -> Any:
    site, items = ctx.site, iteration.listed(ctx, iterable)
    if ctx.is_graph or rows.learn(ctx, site, items) is None:
        raise Unsupported("it makes a deque that is not of numbers")
    return rows.new(ctx, site, items, kind=deque)


def _go_by_type(kinds: Any) -> bool:
    """Tells whether `isinstance` with these classes looks only at the type of its operand."""
    if type(kinds) in (tuple, UnionType):
        return all(map(_go_by_type, getattr(kinds, "__args__", kinds)))
    return getattr(type(kinds), "__instancecheck__", None) in (type.__instancecheck__, ABCMeta.__instancecheck__)


def _isscalar(ctx: Objects, value: Any) -> bool:
    kind = type_of(ctx.single(value))
    return kind in np.ScalarType or issubclass(kind, (np.generic, Number))


def _isinstance(ctx: Objects, value: Any, kinds: Any) -> Any:
    kinds, value = ctx.constant_of(kinds, "a class"), ctx.known(value)
    if not _go_by_type(kinds):
        raise Unsupported("it asks a class that has its own test of instances")
    if type(value) is Size:
        return numbers.folded(issubclass, value.kind, kinds)
    return numbers.each(ctx, lambda option: numbers.folded(issubclass, type_of(option), kinds), value)


def _getattr(ctx: Objects, owner: Any, name: Any, default: Any = UNBOUND) -> Any:
    value = members.attribute(ctx, owner, name := ctx.constant_of(name, "an attribute's name"))
    return default if value is UNBOUND and default is not UNBOUND else ctx.bound(value, name)


def _hasattr(ctx: Objects, owner: Any, name: Any) -> Any:
    owner, name = ctx.single(owner), ctx.constant_of(name, "an attribute's name")
    if type(owner) in (Array, Selection, Scalar):
        return hasattr(type_of(owner), name)
    return numbers.each(ctx, lambda option: option is not UNBOUND, ctx.attribute(owner, name))


def _divmod(ctx: Objects, x: Any, y: Any) -> Any:
    if any(isinstance(v, tuple) or type(v) in (Made, Reference) for v in map(ctx.known, (x, y))):
        raise Unsupported("it calls divmod on something other than numbers and arrays")
    return operators.apply(ctx, "floordiv", x, y), operators.apply(ctx, "mod", x, y)


def _callable(ctx: Objects, value: Any) -> bool:
    value = ctx.single(value)
    if is_constant(value):
        return callable(value)
    return type(value) is Method or ctx.class_attribute(type_of(value), "__call__") is not None


def _copy_to(ctx: Objects, target: Any, source: Any, casting: str = "same_kind", where: Any = True) -> None:
    operators.numpy_call(ctx, routines.COPY_TO, [source], {"out": target, "where": where})
    if casting != "same_kind":
        raise Unsupported("it calls copyto with `casting`")


def _fill_diagonal(ctx: Objects, matrix: Any, value: Any) -> None:
    if not numbers.is_numeric(value := ctx.known(value)):
        raise Unsupported("it fills a diagonal with several values")
    writes.assign(ctx, views.diagonal(ctx, selections.materialised(ctx, ctx.single(matrix)), writable=True), value)


def _as_strided(ctx: Objects, x: Any, shape: Any = None, strides: Any = None, *, writeable: Any = True) -> Any:
    array = selections.materialised(ctx, ctx.single(x))
    if type(array) is not Array or array.is_scalar or ctx.is_graph or ctx.is_model or ctx.is_deriving or ctx.is_on_gpu:
        raise Unsupported("it calls as_strided")
    if ctx.known(strides) is None:
        raise Unsupported("it calls as_strided without strides")
    shape = members.attribute(ctx, array, "shape") if ctx.known(shape) is None else shape
    lengths, steps = ([numbers.size(ctx, ctx.known(n)) for n in iteration.listed(ctx, x)] for x in (shape, strides))
    return views.strided(ctx, array, lengths, steps, bool(ctx.constant_of(writeable, "`writeable`")))


def _iterable(ctx: Objects, value: Any) -> bool:
    value = ctx.single(value)
    if type(value) is Array or value is None or is_number(value):
        return type(value) is Array and value.ndim > 0
    return type_of(value) in (tuple, list, str, range) or refuse(f"it asks whether {name_of(value)} is iterable")


def _part(name: str, ctx: Objects, value: Any) -> Any:
    return ctx.bound(members.attribute(ctx, value, name), name)


_OPERATORS = (
    "add sub mul truediv floordiv mod pow neg pos abs invert and_ or_ xor eq ne lt le gt ge matmul lshift rshift"
)
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{original: partial(_numeric, function, original) for original, function in maths.FUNCTIONS.items()},
    **{
        getattr(operator, name): partial(lambda stem, ctx, *x: operators.apply(ctx, stem, *x), name.rstrip("_"))
        for name in _OPERATORS.split()
    },
    abs: lambda ctx, x: operators.apply(ctx, "abs", x),
    pow: lambda ctx, x, y, *m: containers.evaluated(ctx, pow, (x, y, *m)) if m else operators.apply(ctx, "pow", x, y),
    bool: lambda ctx, x=False: scalar(bool, operators.truth(ctx, x)),
    len: operators.length,
    ord: operators.code_of,
    range: _range,
    slice: lambda ctx, *bounds: slice(*bounds),
    enumerate: lambda ctx, x, start=0: Iterator(
        ("enumerate", iteration.of(ctx, x), numbers.integer(ctx, numbers.size(ctx, ctx.known(start))))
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
    tuple: lambda ctx, x=(): x if type(ctx.known(x)) is tuple else tuple(iteration.listed(ctx, x)),
    list: lambda ctx, x=(): ctx.container(list, iteration.listed(ctx, x), ctx.site),
    dict: new_dict,
    deque: _deque,
    isinstance: _isinstance,
    type: lambda ctx, x: type_of(ctx.single(x)),
    callable: _callable,
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: lambda ctx, owner, name, value: ctx.set_attribute(
        ctx.single(owner), ctx.constant_of(name, "a name"), value
    ),
    object.__setattr__: lambda ctx, owner, name, value: ctx.set_attribute(
        ctx.single(owner), ctx.constant_of(name, "a name"), value, True
    ),
    super: lambda ctx, start, owner: Super(ctx.constant_of(start, "a class"), owner),
    divmod: _divmod,
    operator.index: lambda ctx, x: numbers.integer(ctx, numbers.size(ctx, ctx.known(x))),
    operator.getitem: members.getitem,
    functools.reduce: _reduce,
    math.prod: lambda ctx, x, start=1: _reduce(ctx, operator.mul, x, start),
    typing.cast: lambda ctx, kind, value: value,
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
    itertools.product: lambda ctx, *x, repeat=1: Iterator(
        ("product", *_ranges(ctx, x * ctx.constant_of(repeat, "`repeat`")))
    ),
    itertools.combinations: _combinations,
    np.isscalar: _isscalar,
    np.iterable: _iterable,
    np.lib.stride_tricks.as_strided: _as_strided,
    require: lambda ctx, condition: ctx.check(operators.truth(ctx, condition)),
    np.bincount: composites.bincount,
    np.copyto: _copy_to,
    np.fill_diagonal: _fill_diagonal,
    np.real: partial(_part, "real"),
    np.imag: partial(_part, "imag"),
    np.ndarray: lambda ctx, shape, dtype=float: operators.numpy_call(
        ctx, routines.of_numpy(np.empty), [shape, dtype], {}
    ),
}


def is_understood(function: Any) -> bool:
    if function in FUNCTIONS or _is_folded(function) or routines.of_function(function) is not None:
        return True
    is_class = isinstance(function, type) and not issubclass(function, BaseException)
    return is_class and (function is SimpleNamespace or is_written_in_python(function))


def _is_folded(function: Any) -> bool:
    return function in _FOLDED or (type(function) is BuiltinFunctionType and function.__self__ is math)


def call_function(ctx: Objects, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Reads a call of a function or a class that is not the user's."""
    if function in FUNCTIONS:
        if not _binds(FUNCTIONS[function], args, kwargs):
            raise Unsupported(f"it calls {function.__name__} with these arguments")
        return FUNCTIONS[function](ctx, *args, **kwargs)
    if (routine := routines.of_function(function)) is not None:
        return operators.numpy_call(ctx, routine, args, kwargs)
    if getattr(function, "__self__", None) is math and not kwargs and not all(is_constant(ctx.known(x)) for x in args):
        return containers.evaluated(ctx, function, args)
    if _is_folded(function):
        values = [ctx.constant_of(x, f"an argument of {function.__name__}") for x in args]
        return numbers.folded(function, *values, **{k: ctx.constant_of(x, k) for k, x in kwargs.items()})
    if isinstance(function, type):
        return ctx.instantiate(function, args, kwargs)
    raise Unsupported(f"it calls {name_of(function)}")


def _binds(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Tells whether one of FUNCTIONS takes these arguments. It is quicker than `inspect.signature`."""
    given = len(function.args) if isinstance(function, partial) else 0
    inner = function.func if isinstance(function, partial) else function
    code, count = inner.__code__, given + 1 + len(args)
    named = code.co_varnames[min(count, code.co_argcount) : code.co_argcount + code.co_kwonlyargcount]
    required = code.co_varnames[count : code.co_argcount - len(inner.__defaults__ or ())]
    takes_more, takes_any_name = code.co_flags & inspect.CO_VARARGS, code.co_flags & inspect.CO_VARKEYWORDS
    return bool(
        (count <= code.co_argcount or takes_more)
        and (takes_any_name or kwargs.keys() <= set(named))
        and kwargs.keys() >= set(required)
    )
