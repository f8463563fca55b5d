"""Work on pandas Series and xarray DataArrays whose labels already agree.

The values go through kernels. The library does the same to miniatures, and so tells a result's name, dimensions,
coordinates and attributes.
"""

from __future__ import annotations

import ast
import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, INT64
from taut.frontend import arrays, failures, indexing, numbers, routines, selections, strides
from taut.frontend.inputs import SHARED_WITH_LABELS
from taut.frontend.labels import definitions, objects
from taut.frontend.labels.objects import is_labelled_type, is_pandas
from taut.frontend.objects import Objects
from taut.frontend.ordering import example_of
from taut.frontend.routines import Routine
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import Array, Labelled, Method, Outside, Reference, Scalar, is_constant, name_of
from taut.functions import Unsupported
from taut.graph import Dim, Node
from taut.graph.sizes import volume
from taut.ir import program as ir
from taut.runtime.routes import Attribute

__all__ = ["is_labelled_type"]

# pandas has rules of its own for the other operators.
_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "neg", "abs", *numbers.COMPARISONS)
_LOGICAL = ("and", "or", "xor", "invert")
_OWN_RULES = ("floor_divide", "remainder", "divmod", "matmul", "floordiv", "mod")
# NumPy's functions that call the method of their name, and those that take the bare values.
_DELEGATING = ("clip", "round", "cumsum", "cumprod", "sum", "prod", "mean", "min", "max", "std", "var", "any", "all")
_CONVERTING = """array average column_stack concatenate corrcoef count_nonzero diff digitize dot gradient histogram
histogram2d interp isclose median outer percentile quantile select stack trapezoid vstack where"""


def is_table(value: Any) -> bool:
    return type(value) is Reference and value.kind.__name__ in ("DataFrame", "Dataset") and is_labelled_type(value.kind)


def is_labelled(value: Any) -> bool:
    return type(value) is Labelled or (
        type(value) is Reference and is_labelled_type(value.kind) and not is_table(value)
    )


def _dims(value: Labelled) -> tuple[Any, ...]:
    return (None,) if is_pandas(value.model) else value.model.dims


def _left(name: str, value: Labelled) -> Unsupported:
    return Unsupported(f"{name} is left to the library of {name_of(value)}")


def _length(ctx: Objects, owner: Reference, dim: Any) -> Dim:
    """Returns the length along a dimension. The first call that reads values along it defines it."""
    if (key := ("length", owner, dim)) not in ctx.state.opened:
        ctx.state.opened = ctx.state.opened | {key: ctx.facts.symbol(ctx.variable(INT64), 0, 2**48)}
    return ctx.state.opened[key]  # type: ignore[no-any-return]


def read(ctx: Objects, value: Any, key: str | None = None) -> Labelled:
    """Reads a Series or a DataArray from outside, or a column, a variable or a coordinate of something there."""
    if type(value) is Labelled:
        return value
    given = ctx.given(value.source)
    itself = given if key is None else ir.Apply(operator.getitem, (given, ir.Held(key)))
    if (assigned := ctx.state.values.get((("columns", value), key))) is not None:
        if type(assigned) is not Labelled:
            raise Unsupported("it reads a column that pandas has aligned")
        return replace(assigned, itself=itself)
    description = objects.description(key, example := ctx.example(value.source))
    ctx.guard(value.source, "passes", partial(objects.is_described, description, key))
    if description is None or ctx.is_graph:
        raise Unsupported(f"it uses a {value.kind.__name__} that is not of plain numbers")
    if (known := ctx.state.opened.get((value, key))) is not None:
        return known  # type: ignore[no-any-return]
    if ctx.writes_outside:
        raise Unsupported(SHARED_WITH_LABELS)
    model, ctx.reads_labelled = objects.model_of(whole := objects.part_of(example, key)), True
    shape, order = tuple(_length(ctx, value, dim) for dim in getattr(model, "dims", [None])), objects.order_of(whole)
    storage = ctx.new_storage(shape, model.dtype, order)
    values = ir.Apply(partial(objects.values_of, key, order), (given,))
    ctx.emit(ir.Call(values, [storage.layout], ctx.exit_for_errors(), "", None))
    found = Labelled(Array(storage, storage.layout, (), False, False), (value,), model, objects.labelled, itself)
    ctx.state.opened = ctx.state.opened | {(value, key): found}
    return found


def _require_agreement(ctx: Objects, given: Sequence[Labelled]) -> tuple[Reference, ...]:
    """Checks that operands need no aligning, and returns the owners of all their labels."""
    masks = [ctx.node_of(array) for array in {id(x.mask.array): x.mask.array for x in given if x.mask}.values()]
    is_mixed = len({(type(x.model), x.mask is None) for x in given}) > 1
    if is_mixed or not all(selections.are_same(masks[0], mask) for mask in masks[1:]):
        raise Unsupported("its operands need aligning")
    owners = tuple(dict.fromkeys(owner for x in given for owner in x.owners))
    for position, second in enumerate(owners):
        for first in owners[: min(position, 1) if is_pandas(given[0].model) else position]:
            if (first, second) not in ctx.state.opened:
                pair = ctx.given(first.source), ctx.given(second.source)
                ctx.emit(ir.Call(ir.Apply(objects.agree, pair), [], ctx.exit(), "", None))
                ctx.state.opened = ctx.state.opened | dict.fromkeys([(first, second), (second, first)], True)
    return owners


def _operands(ctx: Objects, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    def opened(value: Any) -> Any:
        ctx.held.append(value := read(ctx, value) if is_labelled(value) else numbers.narrowed(ctx, value))
        return value

    return mapped(opened, selections.materialised(ctx, (tuple(args), kwargs)))  # type: ignore[no-any-return]


def _rehearsed(ctx: Objects, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Returns what the library gives for miniatures of the operands."""

    def model(value: Any) -> Any:
        if type(value) is Array:
            return np.ones((objects.MODEL_LENGTH,) * value.ndim, value.dtype)[()]
        if not (type(value) in (Labelled, Scalar) or is_constant(value)):
            raise Unsupported(f"an operand is {name_of(value)}")
        return value.model if type(value) is Labelled else example_of(ctx, value) if type(value) is Scalar else value

    operands, options = mapped(model, (args, kwargs))
    with warnings.catch_warnings(action="error"):  # what the library warns of, it should run
        return numbers.folded(function, *operands, **options)


def _result(ctx: Objects, name: str, model: Any, given: list[Labelled], array: Array) -> Labelled:
    if not objects.can_be_made(model, [x.model for x in given]) or model.dtype != array.dtype:
        raise _left(name, given[0])
    if array.is_scalar:
        array = ctx.new_array(ctx.node_of(array))
    return Labelled(array, _require_agreement(ctx, given), model, objects.labelled, None, given[0].mask)


def _elementwise(ctx: Objects, routine: Routine, function: Callable[..., Any], args: Any, kwargs: Any) -> Labelled:
    """Applies a routine's definition to the values, with their dimensions matched by name."""
    values = [*args, *kwargs.values()]
    given = [x for x in values if type(x) is Labelled]
    if any(type(x) in (list, tuple) for x in values):
        raise _left(routine.name, given[0])
    _require_agreement(ctx, given)
    model = _rehearsed(ctx, function, args, kwargs)
    if type(model) is not type(given[0].model):
        raise _left(routine.name, given[0])
    dims = getattr(model, "dims", (None,))
    lengths: dict[Any, Dim] = {}
    for value in values:
        if type(value) is Array and value.ndim and (given[0].mask or (len(given) > 1 and not is_pandas(model))):
            raise _left(routine.name, given[0])
        if type(value) in (Array, Labelled):  # an array goes by position, and is not stretched
            names, array = (_dims(value), value.array) if type(value) is Labelled else (dims[::-1], value)
            for name, length in zip(names, array.view.shape[:: 1 if array is not value else -1], strict=False):
                ctx.facts.agreement(lengths.setdefault(name, length), length)

    def bare(value: Any) -> Any:
        if type(value) is not Labelled or _dims(value) == dims:
            return getattr(value, "array", value)
        own = [dims.index(_dims(value)[k]) for k in strides.order_of(ctx.facts, value.array.ndim, [value.array.view])]
        order = [*(k for k in range(len(dims)) if k not in own), *own]  # as of the view that xarray takes
        node = definitions.arranged(ctx.node_of(value.array), _dims(value), dims)
        ctx.held.append(array := ctx.new_array(node, order))
        return array

    array = arrays.call(ctx, routine, tuple(map(bare, args)), {name: bare(x) for name, x in kwargs.items()})
    if type(array) is not Array or array.ndim != len(dims):
        raise _left(routine.name, given[0])
    return _result(ctx, routine.name, model, given, array)


def _is_numpys_own(routine: Routine, values: Sequence[Any]) -> bool:
    """Tells whether the library leaves the values to this ufunc or operator."""
    given = [x for x in values if type(x) is Labelled]
    if not routine.is_elementwise_ufunc or not given:
        return False
    if isinstance(routine.real, np.ufunc) and (routine.real.nin, routine.real.nout) != (len(values), 1):
        return False
    if not is_pandas(given[0].model) or isinstance(routine.real, np.ufunc):
        return not is_pandas(given[0].model) or routine.name not in _OWN_RULES
    masks = [x for x in values if getattr(getattr(x, "array", x), "dtype", None) == BOOL or type(x) is bool]
    return routine.name in (_LOGICAL if len(masks) == len(values) else _OPERATORS)


def call(ctx: Objects, routine: Routine, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Reads a NumPy call or an operator that has a labelled operand."""
    args, kwargs = _operands(ctx, args, kwargs)
    given = [x for x in leaves((args, kwargs)) if type(x) is Labelled]
    is_numpys = getattr(np, routine.name, None) is routine.real
    if not kwargs and (_is_numpys_own(routine, args) or (routine.name == "where" and not is_numpys)):
        return _elementwise(ctx, routine, routine.real, args, {})
    if is_numpys and routine.name in _DELEGATING and args and args[0] is given[0]:
        has_ddof = routine.name in ("std", "var")
        if (routine.name in ("clip", "round") or len(args) == 1) and kwargs.keys() <= ({"ddof"} if has_ddof else set()):
            return method(ctx, routine.name, args[0], args[1:], {"ddof": 0} | kwargs if has_ddof else {})
    if is_numpys and routine.name == "asarray" and len(args) == 1 and not kwargs:
        return _values(ctx, given[0])
    is_converting = (is_numpys and routine.name in _CONVERTING.split()) or type(routine.real).__name__ == "method"
    if not is_converting or any(x.mask for x in given) or not kwargs.keys().isdisjoint(("out", "copy")):
        raise _left(routine.name, given[0])
    return selections.call(ctx, routine, *mapped(lambda x: x.array if type(x) is Labelled else x, (args, kwargs)))


def _reduced(ctx: Objects, name: str, value: Labelled, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    is_series, options, dims = is_pandas(value.model), dict(kwargs), _dims(value)
    chosen = args[0] if args else options.pop("dim", None)
    chosen = dims if chosen is None or chosen is ... else [chosen] if type(chosen) is str else chosen
    if (args and is_series) or len(args) > 1 or options.keys() - {"ddof"} or not is_constant((*leaves(chosen),)):
        raise _left(name, value)
    options = {key: ctx.constant_of(x, key) for key, x in options.items()}
    model = _rehearsed(ctx, getattr(value.model, name), args, kwargs | options)
    options = {"ddof": int(is_series)} | options if name in ("std", "var") else options
    for length in value.array.view.shape:
        ctx.require(length, 1)
    if value.mask and (value.array.dtype.kind != "f" or name in ("any", "all")):
        raise _left(name, value)

    def define(x: Node, *mask: Node) -> Node:
        x = graph.where(mask[0], x, np.nan) if mask else x
        return definitions.REDUCTIONS[name](x, tuple(map(dims.index, chosen)), **options)

    def real(x: Any) -> Any:  # which shows the order in memory of a DataArray's result
        return getattr(type(value.model)(x, dims=dims), name)(chosen, **options).values

    operands = (value.array, *([value.mask.array] if value.mask else ()))
    array = arrays.call(ctx, Routine(name, real, define), operands, {})
    if not is_series:
        return _result(ctx, name, model, [value], array)
    if type(model) is not array.dtype.type:
        raise _left(name, value)
    if array.dtype.kind == "f":  # where there are no values, pandas may give Python's NaN
        ctx.state.risks += (failures.requirement([graph.apply("equal", *[ctx.node_of(array)] * 2)]),)
    return array


def method(ctx: Objects, name: str, owner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    (value, *args), kwargs = _operands(ctx, (owner, *args), kwargs)
    is_series = is_pandas(value.model)
    if name in definitions.REDUCTIONS:
        return _reduced(ctx, name, value, tuple(args), kwargs)
    if name == "to_numpy" and not (args or kwargs):
        return _values(ctx, value)
    if is_series and (stem := "truediv" if name == "div" else name) in _OPERATORS and len(args) == 1 and not kwargs:
        return call(ctx, routines.of_operator(stem), (value, *args), {})
    define = (definitions.OF_SERIES if is_series else definitions.OF_DATA_ARRAYS).get(name)
    if define is None or (value.mask and name in definitions.ORDERED):
        raise _left(name, value)
    takes_counts = name in definitions.ORDERED or name == "round"
    if takes_counts:
        args, kwargs = mapped(partial(ctx.constant_of, what="a count"), (args, kwargs))
        for count in (x for x in (*args, *kwargs.values(), 1) if type(x) is int):
            ctx.require(volume(value.array.view.shape), abs(count) + 1)
    real = getattr(type(value.model), name)
    routine = Routine(name, np.round, define) if name == "round" else Routine(name, None, define, is_ufunc=True)
    return _elementwise(ctx, routine, real, (value, *args), kwargs)


def _values(ctx: Objects, value: Labelled) -> Array:
    """Returns `.values`, for which pandas gives a read-only view, and xarray the array itself."""
    array = value.array
    if value.mask is None and is_pandas(value.model) and not value.model.values.flags.writeable:
        return Array(array.storage, array.view, array.steps, False, False)
    if not is_pandas(value.model) and type(value.itself) is ir.Given:
        return ctx.read(Outside(Attribute(value.owners[0].source, "values")))  # type: ignore[no-any-return]
    if is_pandas(value.model) or value.itself is not None:
        raise Unsupported(f"it takes the values of {name_of(value)}")
    return array


def number(ctx: Objects, value: Any) -> Any:
    """Returns what `float` finds in a DataArray without dimensions."""
    if type(value) is not Labelled or value.array.ndim:
        return value
    return indexing.getitem(ctx, value.array, ())


def length(ctx: Objects, value: Any) -> Any:
    if is_table(value):
        key = next((x for x in ctx.example(value.source) if objects.description(x, ctx.example(value.source))), None)
        if value.kind.__name__ != "DataFrame" or type(key) is not str:
            raise Unsupported(f"it takes the length of {name_of(value)}")
        value = read(ctx, value, key)
    if (value := read(ctx, value)).mask or not value.array.ndim:
        raise _left("len", value)
    return numbers.integer(ctx, value.array.view.shape[0])


def _coordinate(ctx: Objects, value: Labelled, name: str) -> Labelled:
    if is_pandas(value.model) or name not in value.model.coords:
        raise Unsupported(f"it reads `{name}` of {name_of(value)}")
    found = read(ctx, next(x for x in value.owners if name in ctx.example(x.source).coords), name)
    if list(found.model.coords) != list(value.model[name].coords):
        raise _left(name, value)
    return found


def attribute(ctx: Objects, owner: Any, name: str) -> Any:
    if is_table(owner):
        if name == "loc" and owner.kind.__name__ == "DataFrame":
            return Method(name, owner)
        if hasattr(owner.kind, name) or name[0] == "_":
            raise Unsupported(f"it reads `{name}` of {name_of(owner)}")
        return read(ctx, owner, name)
    value = read(ctx, owner)
    if name == "values":
        return _values(ctx, value)
    if name in ("shape", "size") and not value.mask:
        shape = value.array.view.shape
        return numbers.integer(ctx, volume(shape)) if name == "size" else tuple(numbers.integer(ctx, n) for n in shape)
    if name == "sizes" and not is_pandas(value.model):
        return Method(name, value)
    if not hasattr(type(value.model), name):
        return _coordinate(ctx, value, name)
    if name != "iloc" and not callable(getattr(type(value.model), name)):
        raise Unsupported(f"it reads `{name}` of {name_of(value)}")
    return Method(name, value)


def is_indexer(value: Any) -> bool:
    if type(value) is not Method:
        return False
    return value.function in (("iloc", "sizes") if type(value.owner) is Labelled else ("loc",) * is_table(value.owner))


def item(ctx: Objects, owner: Any, key: Any) -> Any:
    key = ctx.known(key)
    if type(owner) is Method and owner.function == "loc":
        if type(key) is tuple and len(key) == 2 and is_labelled(mask := ctx.known(key[0])) and type(key[1]) is str:
            return item(ctx, read(ctx, owner.owner, key[1]), mask)
    elif type(owner) is Method and not (value := owner.owner).mask:
        if owner.function == "sizes" and key in _dims(value):
            return numbers.integer(ctx, value.array.view.shape[_dims(value).index(key)])
        if owner.function == "iloc" and numbers.is_integer(key):
            return indexing.getitem(ctx, value.array, key)
    elif type(key) is str and type(owner) is not Method:
        return read(ctx, owner, key) if is_table(owner) else _coordinate(ctx, read(ctx, owner), key)
    elif is_labelled(owner) and is_labelled(key):
        value, mask = read(ctx, owner), read(ctx, key)
        if is_pandas(value.model) and mask.array.dtype == BOOL and not value.mask:
            return Labelled(value.array, _require_agreement(ctx, [value, mask]), value.model, value.make, None, mask)
    raise Unsupported(f"it indexes {name_of(owner)}")


def assign(ctx: Objects, table: Reference, key: Any, value: Any) -> None:
    """Has pandas do `table[key] = value`. What the program has assigned, it need not read again."""
    key, value = ctx.constant_of(key, "a column's name"), selections.materialised(ctx, ctx.known(value))
    value = read(ctx, value) if is_labelled(value) else value
    columns = {id(x) for (owner, _), x in ctx.state.values.items() if owner == ("columns", table)}
    live = [x for x in ctx.live_values(held=False) if type(x) is Labelled and id(x) not in columns]
    is_held = any(type(x.itself) is ir.Apply and x.itself.operands[1] == ir.Held(key) for x in live)
    if ctx.depth or is_held or table.kind.__name__ != "DataFrame" or type(key) is not str:
        raise Unsupported("it changes a table in a loop or a branch, or while it holds that column")
    if type(value) is Array and value.ndim == 1:
        ctx.facts.agreement(numbers.size(ctx, length(ctx, table)), value.view.shape[0])
    elif type(value) is not Labelled or table not in value.owners or value.mask:
        raise Unsupported("it assigns a column that needs aligning")
    ctx.require((array := getattr(value, "array", value)).view.shape[0], 1)
    shown = ctx.example(table.source).iloc[:0].iloc[:, :0].reindex(range(objects.MODEL_LENGTH)).reset_index(drop=True)
    model = _rehearsed(ctx, lambda x: shown.assign(**{key: x})[key], (value,), {})
    statement = ctx.frames[-1].body.statements[ctx.frames[-1].point.statement]
    is_only_target = [type(x) for x in getattr(statement, "targets", ())] == [ast.Subscript]
    ctx.effect(objects.set_column, table, key, value, type(value) is Labelled and (value in live or not is_only_target))
    is_known = type(value) is Labelled and model.dtype == array.dtype
    ctx.state.values[("columns", table), key] = is_known and Labelled(array, (table,), model, objects.labelled)
