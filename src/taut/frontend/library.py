"""NumPy's and SciPy's pure functions that have no definition, as calls that the program makes.

A trial on small arrays tells the dtypes and ranks of the results. The program checks those, and reads their lengths.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from taut import graph
from taut.backend.library import Expected, LibraryFunction
from taut.dtypes import INT64
from taut.errors import SchemaError
from taut.frontend import numbers, strides
from taut.frontend.flow import Flow
from taut.frontend.ordering import example_of, miniature, order_of_array
from taut.frontend.routines import Routine
from taut.frontend.structures import leaves, mapped
from taut.frontend.values import Array, Scalar, has_kernels, is_constant, is_number, name_of
from taut.functions import Raises, Unsupported
from taut.graph import Dim
from taut.graph.sizes import broadcast_shapes
from taut.ir import program as ir
from taut.runtime.routes import pack_tuple

_TRIAL_LENGTHS = (5, 11)


def applied(function: Callable[..., Any], keywords: tuple[str, ...], *values: Any) -> Any:
    split = len(values) - len(keywords)
    return function(*values[:split], **dict(zip(keywords, values[split:], strict=True)))


def boxed(ctx: Flow, value: Any, writable: bool = False) -> ir.Object:
    """Returns an expression for an operand of a library call. An array is only lent to it."""
    value = numbers.narrowed(ctx, value)
    if type(value) is Array:
        ctx.require_memory(value)
        return (
            ir.Number(ctx.load(value), value.dtype.type)
            if value.is_scalar
            else ir.ArrayOf(value.view, False, writable, True)
        )
    if type(value) is Scalar:
        return ir.Number(value.node, value.kind)
    if type(value) in (tuple, list):
        items = ir.Apply(pack_tuple, tuple(boxed(ctx, item) for item in value))
        return items if type(value) is tuple else ir.Apply(list, (items,))
    if type(value) is slice:
        return ir.Apply(slice, tuple(boxed(ctx, bound) for bound in (value.start, value.stop, value.step)))
    if not is_constant(value):
        raise Unsupported(f"an operand is {name_of(value)}")
    return ir.Held(value)


def emit(
    ctx: Flow,
    name: str,
    function: Callable[..., Any],
    operands: Sequence[ir.Object],
    results: Sequence[tuple[Sequence[Dim | None], Any, Sequence[int]]],
    can_fail: bool = True,
) -> list[Array]:
    """Emits a call. Each result is a shape, with None for a length that the call tells, a dtype, and an order."""
    storages = [
        ctx.new_storage(
            tuple(ctx.facts.symbol(ctx.variable(INT64, "n"), 0, 2**48) if n is None else n for n in shape), dtype, order
        )
        for shape, dtype, order in results
    ]
    checked = LibraryFunction(function, [Expected(dtype, tuple(order)) for _, dtype, order in results])
    exit = ctx.exit() if can_fail else ctx.exit_for_errors()
    ctx.flush_stores()
    ctx.emit(ir.Call(ir.Apply(checked, tuple(operands)), [x.layout for x in storages], exit, name, ctx.location))
    arrays = [Array(storage, storage.layout) for storage in storages]
    ctx.called(name, arrays)
    return arrays


def _without_result(function: Callable[..., Any], *operands: Any) -> tuple[()]:
    function(*operands)
    return ()


def in_place(
    ctx: Flow, name: str, function: Callable[..., Any], targets: Sequence[Array], operands: tuple[Any, ...]
) -> None:
    """Emits a call that changes arrays, or else raises before it has changed any that CPython could see."""
    for target in targets:
        ctx.check_writable(target)
    ctx.settle([*targets, *leaves(operands)])
    given = [*(boxed(ctx, x, True) for x in targets), *(boxed(ctx, x) for x in operands)]
    emit(ctx, name, partial(_without_result, function), given, [])
    for target in targets:
        ctx.touch(target.view.buffer)


def _trial(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], length: int) -> Any:
    """Calls the real function on miniatures of its operands."""

    def model(value: Any) -> Any:
        value = numbers.narrowed(ctx, value)
        if type(value) is not Array:
            return example_of(ctx, value) if type(value) is Scalar else value
        return miniature(ctx, value, length)

    operands, options = mapped(model, (args, kwargs))
    with warnings.catch_warnings(action="ignore"):
        return numbers.folded(routine.real, *operands, **options)


def call(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], refusal: Unsupported) -> Any:
    """Reads a call of a pure function as a library call. It raises the refusal if that cannot be done."""
    values = list(leaves((args, kwargs)))
    if not routine.is_pure(args, kwargs):
        raise refusal
    if Array not in map(type, values):  # then integers are lengths, as in np.hanning(n)
        args, kwargs = mapped(lambda x: _pinned(ctx, x), (args, kwargs))
    if all(map(is_constant, leaves((args, kwargs)))):
        return mapped(lambda x: _constant(ctx, x), numbers.folded(routine.real, *args, **kwargs))
    if ctx.is_graph or ctx.is_model:
        raise refusal
    try:
        first, second = (_trial(ctx, routine, args, kwargs, length) for length in _TRIAL_LENGTHS)
    except Unsupported:
        raise refusal from None
    is_several = isinstance(first, (tuple, list))
    parts = list(zip(first, second, strict=False)) if is_several else [(first, second)]
    if (
        not all((type(x) is np.ndarray or is_number(x)) and has_kernels(np.asarray(x).dtype) for x, _ in parts)
        or not parts
    ):
        raise refusal
    results = [
        (_shape(ctx, routine, values, x, y), np.asarray(x).dtype, order_of_array(np.asarray(x))) for x, y in parts
    ]
    ctx.settle(values)
    function = partial(applied, routine.real, tuple(kwargs)) if kwargs else routine.real
    if not all(np.ndim(x) for x, _ in parts):
        function = partial(_of_types, [type(x) for x, _ in parts], function)
    arrays = emit(ctx, routine.name, function, [boxed(ctx, x) for x in (*args, *kwargs.values())], results)
    made = [
        x if type(model) is np.ndarray else Scalar(type(model), ctx.load(x))
        for x, (model, _) in zip(arrays, parts, strict=True)
    ]
    if type(first) is list:
        return made
    return tuple.__new__(type(first), made) if is_several else made[0]


def _of_types(kinds: list[type], function: Callable[..., Any], *operands: Any) -> Any:
    """Returns a call's results only if they have these types, since a rank of 0 does not tell a scalar."""
    answer = function(*operands)
    return answer if list(map(type, answer if isinstance(answer, (tuple, list)) else [answer])) == kinds else ()


def _pinned(ctx: Flow, value: Any) -> Any:
    if type(value) is slice:
        return slice(*(_pinned(ctx, x) for x in (value.start, value.stop, value.step)))
    if type(value) is not Scalar or not numbers.is_integer(value) or ctx.is_graph:
        return value
    size = ctx.facts.as_length(numbers.size(ctx, value))
    return value.kind(size) if type(size) is int else value


def _shape(ctx: Flow, routine: Routine, values: list[Any], first: Any, second: Any) -> Sequence[Dim | None]:
    if routine.is_elementwise_ufunc and all(type(x) is Array or not hasattr(x, "__len__") for x in values):
        shapes = [strides.stand_in(ctx.facts, x.view).shape for x in values if type(x) is Array]
        try:
            shape = broadcast_shapes(routine.name, (), *shapes)
        except SchemaError:
            raise Raises("ValueError") from None
        if len(shape) == np.ndim(first):
            return tuple(map(ctx.facts.polynomial, shape))
    pairs = zip(np.shape(first), np.shape(second), strict=False)
    return [1 if m == n == 1 and not routine.selects else None for m, n in pairs]


def _constant(ctx: Flow, value: Any) -> Any:
    if type(value) is not np.ndarray:
        return value
    if not has_kernels(value.dtype):
        raise Unsupported(f"kernels have no dtype {value.dtype}")
    return ctx.new_array(graph.data(value.copy("K")), order_of_array(value))
