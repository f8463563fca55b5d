"""Calls that give a view or the operand itself, where NumPy would. They raise `Unsupported` if that is not certain."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from taut import functions, graph
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.graph.movement import LAY_OUT, RESHAPE, VIEWS
from taut.planner.layouts import view_strides
from taut.tracing import layout, routines
from taut.tracing.arrays import LazyArray
from taut.tracing.defining import call_definition, define_lazily, new_array
from taut.tracing.ordering import ordered
from taut.tracing.routines import Routine
from taut.tracing.scalars import LazyNumber
from taut.tracing.structures import leaves, mapped

if TYPE_CHECKING:
    from taut.tracing.tracer import Tracer


def read(tracer: Tracer, array: LazyArray, key: Any) -> LazyArray:
    if functions.is_basic(key):
        node = call_definition(
            tracer, routines.GETITEM, lambda x: Node(INPUT, (), {}, x.shape, x.dtype), (array, key), {}
        )
        is_element = not node.shape and not any(entry is ... for entry in (key if type(key) is tuple else (key,)))
        if not (is_element or array.scalar):
            return _step(tracer, array, node)
        return new_array(tracer, node.op(array.node, **node.attrs), is_element)
    result = define_lazily(tracer, routines.GETITEM, (array, key), {})
    result = ordered(tracer, routines.GETITEM, (array, key), {}, result)
    return new_array(tracer, result, not any(entry is ... for entry in leaves(key)))


def view(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
        if node not in owners and not (steps[0] if steps else node).shape:
            raise Unsupported("its result has rank 0")
        array = owners[node] if node in owners else new_array(tracer, node, scalar=False)
        if routine.name == "ravel" and not steps:
            steps.append(graph.reshape(node, node.shape))
        for step in reversed(steps):
            array = _step(tracer, array, step, routine.name == "ravel")
        return array

    def known(value: Any) -> Any:
        is_setting = type(value) is LazyArray and not value.shape and value is not args[0]
        constant = tracer.memory.constant(value) if is_setting else None
        return stub(value) if constant is None else constant

    return mapped(follow, call_definition(tracer, routine, known, args, kwargs))


def diagonal(tracer: Tracer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LazyArray:
    """A row-major matrix's main one is a slice of its elements. A broadcast makes that read-only, as NumPy's is."""
    matrix = args[0] if len(args) == 1 and not kwargs else None
    is_matrix = type(matrix) is LazyArray and matrix.ndim == 2 and matrix.size
    if matrix is None or not (is_matrix and layout.is_row_major(matrix.node.dims, tracer.memory.strides(matrix))):
        raise Unsupported("it gives a read-only view")
    rows, columns = matrix.node.dims
    flat = graph.reshape(matrix.node, -1)
    picked = graph.index(flat, slice(0, min(rows, columns) * columns, columns + 1))
    return LazyArray(tracer, matrix.storage, (*matrix.steps, flat, picked, graph.broadcast_to(picked, picked.shape)))


def _step(tracer: Tracer, array: LazyArray, step: Node, must_be_dense: bool = False) -> LazyArray:
    if step.op is RESHAPE and 0 not in step.shape and not _reshapes_in_place(tracer, array, step, must_be_dense):
        return new_array(tracer, graph.lay_out(graph.reshape(array.node, step.shape)), scalar=False)
    return LazyArray(tracer, array.storage, (*array.steps, step))


def _reshapes_in_place(tracer: Tracer, array: LazyArray, step: Node, must_be_dense: bool) -> bool:
    if not tracer.engine.runs:
        return all(earlier.op is RESHAPE for earlier in array.steps)
    strides = tracer.memory.strides(array)
    return layout.is_row_major(step.args[0].dims, strides) if must_be_dense else view_strides(step, strides) is not None


def alias(tracer: Tracer, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LazyArray:
    copy = kwargs.get("copy")
    is_plain_choice = copy is None or copy is True or (copy is False and routine.name == "astype")
    if routine.name not in routines.MAY_ALIAS or not is_plain_choice:
        raise Unsupported(f"{routine.name} was asked not to copy")
    result = define_lazily(tracer, routine, args, {name: value for name, value in kwargs.items() if name != "copy"})
    array = args[0] if args else None
    if type(array) is not LazyArray or array.scalar or array.dtype != result.dtype or copy:
        result = ordered(tracer, routine, args, kwargs, result)
        return new_array(tracer, result, routine.name == "astype" and getattr(array, "scalar", False))
    if array.shape != result.shape:
        raise Unsupported(f"{routine.name} adds axes to its operand")
    asks = routine.name in ("ascontiguousarray", "asfortranarray") or any(
        type(value) is str and value in ("C", "F") for value in (*args, *kwargs.values())
    )
    if asks and tracer.engine.runs:
        order = result.attrs["order"] if result.op is LAY_OUT else range(array.ndim)
        strides = tracer.memory.strides(array)
        if not layout.is_row_major([result.dims[k] for k in order], tuple(strides[k] for k in order)):
            return new_array(tracer, result, scalar=False)
    return array
