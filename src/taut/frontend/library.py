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
from taut.functions import Unsupported
from taut.graph import Dim
from taut.graph.sizes import broadcast_shapes
from taut.ir import program as ir
from taut.runtime.routes import pack_tuple

_TRIAL_LENGTHS = (5, 6)


def applied(function: Callable[..., Any], keywords: tuple[str, ...], *values: Any) -> Any:
    split = len(values) - len(keywords)
    return function(*values[:split], **dict(zip(keywords, values[split:], strict=True)))


def boxed(b: Flow, value: Any, writable: bool = False) -> ir.Object:
    value = numbers.narrowed(b, value)
    if type(value) is Array:
        b.require_memory(value)
        return (
            ir.Number(b.load(value), value.dtype.type)
            if value.is_scalar
            else ir.ArrayOf(value.view, False, writable, True)
        )
    if type(value) is Scalar:
        return ir.Number(value.node, value.kind)
    if type(value) in (tuple, list):
        items = ir.Apply(pack_tuple, tuple(boxed(b, item) for item in value))
        return items if type(value) is tuple else ir.Apply(list, (items,))
    if type(value) is slice:
        return ir.Held(slice(*(x if x is None else int(x) for x in (value.start, value.stop, value.step))))
    if not is_constant(value):
        raise Unsupported(f"an operand is {name_of(value)}")
    return ir.Held(value)


def emit(
    b: Flow,
    name: str,
    function: Callable[..., Any],
    operands: Sequence[ir.Object],
    results: Sequence[tuple[Sequence[Dim | None], Any, Sequence[int]]],
    can_fail: bool = True,
) -> list[Array]:
    """Each result is a shape, in which None is a length that the call tells, a dtype, and an order in memory."""
    storages = [
        b.new_storage(
            tuple(b.facts.symbol(b.variable(INT64, "n"), 0, 2**48) if n is None else n for n in shape), dtype, order
        )
        for shape, dtype, order in results
    ]
    checked = LibraryFunction(function, [Expected(dtype, tuple(order)) for _, dtype, order in results])
    exit = b.exit() if can_fail else b.exit_for_errors()
    b.flush_stores()
    b.emit(ir.Call(ir.Apply(checked, tuple(operands)), [x.layout for x in storages], exit, name, b.note("").location))
    arrays = [Array(storage, storage.layout) for storage in storages]
    b.called(name, arrays)
    return arrays


def _without_result(function: Callable[..., Any], *operands: Any) -> tuple[()]:
    function(*operands)
    return ()


def in_place(
    b: Flow, name: str, function: Callable[..., Any], targets: Sequence[Array], operands: tuple[Any, ...]
) -> None:
    """A call that changes arrays, or else raises before it has changed any that CPython could see."""
    for target in targets:
        b.check_writable(target)
    b.settle([*targets, *leaves(operands)])
    given = [*(boxed(b, x, True) for x in targets), *(boxed(b, x) for x in operands)]
    emit(b, name, partial(_without_result, function), given, [])
    for target in targets:
        b.touch(target.view.buffer)


def _trial(b: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], length: int) -> Any:
    def model(value: Any) -> Any:
        value = numbers.narrowed(b, value)
        if type(value) is not Array:
            return example_of(b, value) if type(value) is Scalar else value
        array = np.array(miniature(b, value, length))
        if array.dtype.kind in "fc":  # positive, rising and, as a matrix, well conditioned
            array += np.arange(array.size).reshape(array.shape) / (8 * array.size or 1)
            array += np.eye(*array.shape[-2:], dtype=array.dtype) * length if array.ndim > 1 else 0
        return array[()] if value.is_scalar else array

    operands, options = mapped(model, (args, kwargs))
    with warnings.catch_warnings(action="ignore"):
        return numbers.folded(routine.real, *operands, **options)


def call(b: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
    values = list(leaves((args, kwargs)))
    if not routine.is_pure(args, kwargs):
        raise Unsupported(reason)
    if Array not in map(type, values):  # then integers are lengths, as in np.hanning(n)
        args, kwargs = mapped(lambda x: _pinned(b, x), (args, kwargs))
    if all(map(is_constant, leaves((args, kwargs)))):
        return mapped(lambda x: _constant(b, x), numbers.folded(routine.real, *args, **kwargs))
    if b.is_graph or b.is_model:
        raise Unsupported(reason)
    try:
        first, second = (_trial(b, routine, args, kwargs, length) for length in _TRIAL_LENGTHS)
    except Unsupported:
        raise Unsupported(reason) from None
    is_several = isinstance(first, (tuple, list))
    parts = list(zip(first, second, strict=False)) if is_several else [(first, second)]
    if (
        not all((type(x) is np.ndarray or is_number(x)) and has_kernels(np.asarray(x).dtype) for x, _ in parts)
        or not parts
    ):
        raise Unsupported(reason)
    results = [(_shape(b, routine, values, x, y), np.asarray(x).dtype, order_of_array(np.asarray(x))) for x, y in parts]
    b.settle(values)
    function = partial(applied, routine.real, tuple(kwargs)) if kwargs else routine.real
    if not all(np.ndim(x) for x, _ in parts):
        function = partial(_of_types, [type(x) for x, _ in parts], function)
    arrays = emit(b, routine.name, function, [boxed(b, x) for x in (*args, *kwargs.values())], results)
    made = [
        x if type(model) is np.ndarray else Scalar(type(model), b.load(x))
        for x, (model, _) in zip(arrays, parts, strict=True)
    ]
    if type(first) is list:
        return made
    return tuple.__new__(type(first), made) if is_several else made[0]


def _of_types(kinds: list[type], function: Callable[..., Any], *operands: Any) -> Any:
    """The results, if they have these types: a dtype and a rank do not tell a scalar from an array."""
    answer = function(*operands)
    return answer if list(map(type, answer if isinstance(answer, (tuple, list)) else [answer])) == kinds else ()


def _pinned(b: Flow, value: Any) -> Any:
    if type(value) is slice:
        return slice(*(_pinned(b, x) for x in (value.start, value.stop, value.step)))
    if type(value) is not Scalar or not numbers.is_integer(value) or b.is_graph:
        return value
    size = b.facts.as_length(numbers.size(b, value))
    return value.kind(size) if type(size) is int else value


def _shape(b: Flow, routine: Routine, values: list[Any], first: Any, second: Any) -> Sequence[Dim | None]:
    if routine.is_elementwise_ufunc and all(type(x) is Array or not hasattr(x, "__len__") for x in values):
        shapes = [strides.stand_in(b.facts, x.view).shape for x in values if type(x) is Array]
        try:
            shape = broadcast_shapes(routine.name, (), *shapes)
        except SchemaError:
            raise Unsupported("it raises ValueError") from None
        if len(shape) == np.ndim(first):
            return tuple(map(b.facts.polynomial, shape))
    pairs = zip(np.shape(first), np.shape(second), strict=False)
    return [1 if m == n == 1 and not routine.selects else None for m, n in pairs]


def _constant(b: Flow, value: Any) -> Any:
    if type(value) is not np.ndarray:
        return value
    if not has_kernels(value.dtype):
        raise Unsupported(f"kernels have no dtype {value.dtype}")
    return b.new_array(graph.data(value.copy("K")), order_of_array(value))
