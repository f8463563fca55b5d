"""NumPy calls as graph nodes, with NumPy's rules on what is a view, what is a copy and what is a scalar.

Each function raises `Unsupported` for a call that NumPy has to run itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from taut import functions, graph
from taut.dtypes import INT64, fits_kernels, is_float
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.graph.movement import LAY_OUT, RESHAPE, VIEWS
from taut.planner.layouts import view_strides
from taut.tracing import failures, layout, routines
from taut.tracing.arrays import LazyArray
from taut.tracing.purity import PLAIN_TYPES, is_plain
from taut.tracing.routines import Routine
from taut.tracing.scalars import LazyNumber, concrete
from taut.tracing.standins import Standin, as_constant, snapshot, target_of
from taut.tracing.structures import leaves, mapped

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer


def defer(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if routine.name == "diagonal":
        raise Unsupported("it gives a read-only view")
    if routine.gives == "cast" and args and type(args[0]) is LazyArray and args[0].ndim:
        return _alias(tracer, routines.of_function(np.asarray), args, {"dtype": routine.real})
    if routine.gives == "view":
        return _view(tracer, routine, args, kwargs)
    if routine.gives == "alias" or kwargs.get("copy", True) is not True:
        return _alias(tracer, routine, args, kwargs)
    if isinstance(routine.real, np.ufunc) and len(args) == routine.real.nin + 1 and "out" not in kwargs:
        args, kwargs = args[:-1], kwargs | {"out": args[-1]}
    if kwargs.get("out") is not None:
        return _into(tracer, routine, args, kwargs)
    result = _define(tracer, routine, args, kwargs)
    if routine.name in routines.SOMETIMES_VIEW and _may_be_view(routine.name, args, result):
        raise Unsupported("it may give a view")
    if routine.name in ("allclose", "array_equal") and type(result) is Node:
        return bool(_new(tracer, result, scalar=True))
    if routine.name.endswith("_like") and len(args) < 3 + (routine.name == "full_like") and "order" not in kwargs:
        result = _in_order_of(tracer, args[0], result)
    keeps_scalars = routine.name in ("astype", "copy") and routine.real is not np.copy
    scalar = not routine.keeps_arrays or (keeps_scalars and getattr(args[0], "scalar", False))
    if type(result) is Node:
        return _new(tracer, result, scalar)
    return mapped(lambda part: _new(tracer, part, scalar) if type(part) is Node else part, result)


def _may_be_view(name: str, args: tuple[Any, ...], result: Node) -> bool:
    arrays = [value.node for value in args if type(value) is LazyArray]
    if len(arrays) != 1:
        return False
    if name == "einsum":
        inputs, arrow, output = str(args[0]).partition("->")
        return set(inputs) <= set(output) if arrow else len(set(inputs) - {"."}) == len(inputs.replace(".", ""))
    return arrays[0].ndim == 2 if name == "diag" else result is arrays[0]


def _in_order_of(tracer: Tracer, model: Any, result: Node) -> Node:
    known = tracer.engine.runs and type(model) is LazyArray and model.ndim == result.ndim > 1
    return graph.lay_out(result, tracer.memory.order(model)) if known else result


def _new(tracer: Tracer, node: Node, scalar: bool) -> LazyArray:
    if not (fits_kernels(node.dtype) or node.dtype.kind == "c"):
        raise Unsupported(f"kernels have no dtype {node.dtype}")
    tracer.count(node)
    strong = graph.astype(node, node.dtype) if node.weak else node
    return LazyArray(tracer, tracer.memory.defer(strong), (), scalar and not node.shape)


def _define(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a routine's definition. If that wants plain values, operands that are constant become such."""
    symbolic = _symbolic_numbers(routine, args)

    def lazily(value: Any) -> Any:
        if type(value) is LazyArray:
            return value.node
        return value.node if type(value) is LazyNumber and id(value) in symbolic else concrete(value)

    def plainly(value: Any) -> Any:
        known = tracer.memory.constant(value) if type(value) is LazyArray else concrete(value)
        return value.node if known is None else known

    try:
        result = _call(tracer, routine, lazily, args, kwargs)
    except Unsupported:
        if not tracer.recording.replayable:
            raise
        result = _call(tracer, routine, plainly, args, kwargs)
    if tracer.recording.replayable and tracer.engine.runs and not routine.has_known_layout:
        orders = (tracer.memory.order(x) for x in leaves(args) if type(x) is LazyArray and x.ndim > 1)
        tracer.guesses_layout = tracer.guesses_layout or any(order != sorted(order) for order in orders)
    if tracer.careful:
        operands = {value.node for value in leaves((args, kwargs)) if type(value) is LazyArray}
        if failures.fallible([part for part in leaves(result) if type(part) is Node], operands):
            raise Unsupported("it can fail on its data, in a function that has a `try` or a `with`")
    return result


def _symbolic_numbers(routine: Routine, args: tuple[Any, ...]) -> set[int]:
    """The ids of the Python numbers whose values cannot affect a dtype, an error or the choice of operation."""
    numbers = [value for value in args if type(value) is LazyNumber] if routine.takes_numbers else []
    if not numbers:
        return set()
    dtypes = [value.dtype for value in args if isinstance(value, (LazyArray, np.generic))]
    if not (routine.is_ufunc or routine.name == "clip") or not all(is_float(d) or d == INT64 for d in dtypes):
        numbers = [number for number in numbers if number.kind is float]
    if routine.name in ("pow", "power") and type(exponent := args[-1]) is LazyNumber:
        simple = (
            exponent.value is None or exponent.kind is int or (abs(exponent.value) <= 8 and exponent.value % 0.5 == 0)
        )
        if simple or args[-1] == 0.5:  # NumPy takes a square root then, so a replay has to know that it is not
            numbers = [number for number in numbers if number is not exponent]
    return set(map(id, numbers))


def _call(
    tracer: Tracer, routine: Routine, convert: Callable[[Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    assert routine.define is not None
    operands = [_operand(convert, value) for value in args]
    options = {name: _operand(convert, value) for name, value in kwargs.items()}
    try:
        return routine.define(*operands, **options)
    except Unsupported:
        raise
    except Exception as error:
        if tracer.recording.replayable and not tracer.careful:
            raise  # the call will start again in NumPy
        raise Unsupported(str(error)) from error  # for NumPy to raise its own


def _operand(convert: Callable[[Any], Any], value: Any) -> Any:
    kind: type = type(value)
    if kind is LazyArray or kind is LazyNumber:
        return convert(value)
    if kind in PLAIN_TYPES or kind is type:
        return value
    if kind is Standin and type(target_of(value)) is list:
        value, kind = snapshot(value), list
    if kind is list:
        return [_operand(convert, item) for item in value]
    if issubclass(kind, tuple):
        return tuple([_operand(convert, item) for item in value])
    if kind is Standin:
        return as_constant(value)
    if kind is np.ndarray:
        return value.copy()
    if not is_plain(value):
        raise Unsupported(f"an operand is a {kind.__name__}")
    return value


def _view(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    owners: dict[Node, LazyArray] = {}

    def stub(value: Any) -> Any:
        """A node of its own for each array, so that a result can be followed back to the one that it views."""
        if type(value) is LazyNumber:
            return value.concrete()
        if not value.shape:
            raise Unsupported("an operand has rank 0")
        owners[node := Node(INPUT, (), {}, value.shape, value.dtype)] = value
        return node

    def follow(node: Node) -> LazyArray:
        steps = []
        while node.op in VIEWS:
            steps.append(node)
            node = node.args[0]
        if node not in owners and node.args:
            raise Unsupported(f"{routine.name} is not a view here")
        array = owners[node] if node in owners else _new(tracer, node, scalar=False)
        if routine.name == "ravel" and not steps:
            steps.append(graph.reshape(node, node.shape))
        for step in reversed(steps):
            array = _step(tracer, array, step, routine.name == "ravel")
        return array

    def known(value: Any) -> Any:
        is_setting = type(value) is LazyArray and not value.shape and value is not args[0]
        constant = tracer.memory.constant(value) if is_setting else None
        return stub(value) if constant is None else constant

    return mapped(follow, _call(tracer, routine, known, args, kwargs))


def _step(tracer: Tracer, array: LazyArray, step: Node, must_be_dense: bool = False) -> LazyArray:
    if step.op is RESHAPE and 0 not in step.shape and not _reshapes_in_place(tracer, array, step, must_be_dense):
        result = _new(tracer, graph.lay_out(graph.reshape(array.node, step.shape)), scalar=False)
    else:
        result = LazyArray(tracer, array.storage, (*array.steps, step))
    if step.op is RESHAPE and tracer.guesses_layout and not array.storage.shared:
        array.storage.guessed = result.storage.guessed = True
    return result


def _reshapes_in_place(tracer: Tracer, array: LazyArray, step: Node, must_be_dense: bool) -> bool:
    if not tracer.engine.runs:
        return all(earlier.op is RESHAPE for earlier in array.steps)
    strides = tracer.memory.strides(array)
    return layout.is_row_major(step.args[0].dims, strides) if must_be_dense else view_strides(step, strides) is not None


def _alias(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LazyArray:
    copy = kwargs.get("copy")
    is_plain_choice = copy is None or copy is True or (copy is False and routine.name == "astype")
    if routine.name not in routines.MAY_ALIAS or not is_plain_choice:
        raise Unsupported(f"{routine.name} was asked not to copy")
    result = _define(tracer, routine, args, {name: value for name, value in kwargs.items() if name != "copy"})
    array = args[0] if args else None
    if type(array) is not LazyArray or array.scalar or array.dtype != result.dtype or copy:
        return _new(tracer, result, routine.name == "astype" and getattr(array, "scalar", False))
    if array.shape != result.shape:
        raise Unsupported(f"{routine.name} adds axes to its operand")
    asks = routine.name in ("ascontiguousarray", "asfortranarray") or any(
        type(value) is str and value in ("C", "F") for value in (*args, *kwargs.values())
    )
    if asks and tracer.engine.runs:
        order = result.attrs["order"] if result.op is LAY_OUT else range(array.ndim)
        strides = tracer.memory.strides(array)
        if not layout.is_row_major([result.dims[k] for k in order], tuple(strides[k] for k in order)):
            return _new(tracer, result, scalar=False)
    return array


def _writable(tracer: Tracer, target: Any) -> LazyArray:
    if type(target) is not LazyArray or not tracer.memory.can_write(target):
        raise Unsupported("it writes to an array that is read-only, overlaps another or is not an ndarray")
    if target.storage.guessed and tracer.recording.replayable and tracer.engine.is_optional:
        tracer.recording.abandon("it writes through a reshape that may be a view or a copy")
    return target


def _write(tracer: Tracer, target: LazyArray, value: Node) -> None:
    tracer.count(value)
    tracer.memory.write(target, value)


def _into(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LazyArray:
    """A call with `out=`."""
    options = dict(kwargs)
    out = options.pop("out")
    target = _writable(tracer, out[0] if type(out) is tuple and len(out) == 1 else out)
    mask = options.pop("where", True) if routine.is_ufunc else True
    elementwise = routine.is_ufunc and getattr(routine.real, "signature", None) is None

    def define(old: Node, mask: Any, *operands: Any, **options: Any) -> Node:
        assert routine.define is not None
        result = routine.define(*operands, **options)
        if type(result) is not Node or not (elementwise or (result.shape, result.dtype) == (old.shape, old.dtype)):
            raise Unsupported("its `out` has another shape or dtype than its result")
        new = functions.result_into(routine.name, result, old, options.get("casting", "same_kind"))
        if mask is True:
            return new
        mask = functions.operands.tensor(mask)
        if mask.dtype != bool or failures.fallible([result], result.args):
            raise Unsupported("its `where` is not a mask, or hides an error")
        return functions.result_into(routine.name, graph.where(mask, new, old), old)

    _write(tracer, target, _define(tracer, routine._replace(define=define), (target, mask, *args), options))
    return target


def in_place(tracer: Tracer, stem: str, target: LazyArray, other: Any) -> LazyArray:
    if stem == "matmul":
        raise Unsupported("it is `@=`")
    return _into(tracer, routines.of_operator(stem), (target, other), {"out": target})


def read(tracer: Tracer, array: LazyArray, key: Any) -> LazyArray:
    if functions.is_basic(key):
        node = _call(tracer, routines.GETITEM, lambda x: Node(INPUT, (), {}, x.shape, x.dtype), (array, key), {})
        is_element = not node.shape and not any(entry is ... for entry in (key if type(key) is tuple else (key,)))
        if not (is_element or array.scalar):
            return _step(tracer, array, node)
        return _new(tracer, node.op(array.node, **node.attrs), is_element)
    result = _define(tracer, routines.GETITEM, (array, key), {})
    return _new(tracer, result, not any(entry is ... for entry in leaves(key)))


def assign(tracer: Tracer, array: LazyArray, key: Any, value: Any) -> None:
    target = _writable(tracer, array)
    if type(value) is LazyArray and value.storage is array.storage and functions.is_basic(key):
        same = read(tracer, array, key)
        if not same.scalar and [(s.op, s.attrs) for s in same.steps] == [(s.op, s.attrs) for s in value.steps]:
            return  # the second half of `x[key] += y`
    new = _define(tracer, routines.SETITEM, (target, key, value), {})
    tracer.count(new.args[1] if new.op.name in ("update", "scatter") else new)
    tracer.memory.write(target, new)
