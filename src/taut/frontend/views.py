"""Arrays that share the memory of another: NumPy's views, diagonals, and the parts of complex numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from taut import graph
from taut.frontend import numbers, routines, strides
from taut.frontend.flow import Flow
from taut.frontend.operands import defined, require_modest
from taut.frontend.routines import Routine
from taut.frontend.structures import mapped
from taut.frontend.values import (
    Array,
    is_constant,
)
from taut.functions import Unsupported
from taut.graph import Dim, Node, Size
from taut.graph.complexes import IMAG, REAL, part_dtype
from taut.graph.movement import BROADCAST, RESHAPE, VIEWS, WINDOWS
from taut.ir.program import View


def call(ctx: Flow, routine: Routine, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Reads a call whose results are views of its operands."""
    owners: dict[Node, Array] = {}

    def stub(value: Any) -> Any:
        """Gives each array a node of its own, so that a result can be followed back to the one that it views."""
        if type(value) is Array and value.is_scalar and value is args[0]:
            raise Unsupported(f"it applies {routine.name} to a scalar")
        if type(value) is Array and not value.is_scalar:
            owners[node := strides.stand_in(ctx.facts, value.view)] = value
            return node
        require_modest(value)
        return value if is_constant(value) else ctx.facts.shown(ctx.facts.as_length(numbers.size(ctx, value)))

    def follow(node: Node) -> Array:
        steps = []
        while node.op in VIEWS:
            steps.append(node)
            node = node.args[0]
        if node not in owners or (not (steps[0] if steps else node).shape and routine.name == "flip"):
            raise Unsupported(f"{routine.name} is not a view here")
        array = owners[node]
        if routine.name in routines.MAY_GIVE_ITSELF and all(step.shape == node.shape for step in steps):
            return array
        if routine.name == "ravel" and not steps:
            steps.append(graph.reshape(node, node.shape))
        for step in reversed(steps):
            array = stepped(ctx, array, step, routine.name == "ravel")
        if array is owners[node] and routine.name not in routines.MAY_GIVE_ITSELF:
            array = Array(array.storage, array.view, array.steps, False, array.writable)
        return array

    assert routine.define is not None
    operands, options = mapped(stub, (args, kwargs))
    return mapped(follow, defined(routine.define, *operands, **options))


def stepped(ctx: Flow, array: Array, step: Node, must_be_dense: bool = False) -> Array:
    """Applies one of the graph's views to an array. A reshape copies where NumPy's does."""
    if step.op is WINDOWS and not (ctx.is_graph or ctx.is_model):
        ctx.require(array.view.shape[step.attrs["axis"]], ctx.facts.polynomial(step.attrs["length"]))
    view = strides.viewed(ctx.facts, array.view, step)
    if view is None and step.op is not RESHAPE and ctx.is_graph:
        view = array.view._replace(shape=step.shape, strides=(None,) * step.ndim)  # type: ignore[arg-type]
    if view is None or (must_be_dense and not strides.is_dense_here(ctx.facts, array.view)):
        is_known = ctx.is_graph or all(map(ctx.facts.is_early, array.view.shape + array.view.strides))
        if step.op is not RESHAPE or not (is_known or ctx.is_deriving):
            raise Unsupported("whether it gives a view depends on lengths that change as the program runs")
        copy = ctx.new_array(graph.reshape(ctx.node_of(array), step.shape))
        if not is_known:  # only a write could tell, and a gradient is checked for those as a whole
            ctx.note_copy(copy, array)
        return copy
    steps = (
        None
        if array.steps is None or (Size in map(type, step.args[0].shape) and not ctx.is_graph)
        else (*array.steps, step)
    )
    return Array(array.storage, view, steps, False, array.writable and step.op not in (BROADCAST, WINDOWS))


def strided(ctx: Flow, array: Any, shape: Sequence[Dim], steps: Sequence[Dim], writable: bool) -> Array:
    """Reads `as_strided`, whose steps are in bytes, for a view that stays between the ends of its array."""
    size = array.dtype.itemsize
    if len(shape) != len(steps) or any(step // size * size != step for step in steps):
        raise Unsupported("its strides are not whole elements")
    view = array.view._replace(shape=tuple(shape), strides=tuple(step // size for step in steps))
    for length in (*array.view.shape, *shape):
        ctx.require(length, 1)
        ctx.require(2 ** (56 // max(2, len(shape))), length)  # so that no product below wraps
    for stride in (*array.view.strides, *view.strides):
        ctx.require(stride)
        ctx.require(2**31, stride)
    ends = [sum((n - 1) * stride for n, stride in zip(x.shape, x.strides, strict=True)) for x in (array.view, view)]
    ctx.require(*ends)
    ctx.require_memory(Array(array.storage, array.storage.layout))
    ctx.tangled.append(view.buffer)
    return Array(array.storage, view, None, False, array.writable and writable)


def diagonal_of(ctx: Flow, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    matrix, *offsets = *args, *(x for name, x in kwargs.items() if name in ("offset", "k"))
    if len(offsets) < len(kwargs) or [type(x) for x in offsets] not in ([], [int]):
        raise Unsupported("it takes a diagonal along other axes, or one that varies")
    if any(offsets) and type(matrix) is Array and matrix.ndim == 2:
        corner = slice(max(-offsets[0], 0), None), slice(max(offsets[0], 0), None)
        matrix = stepped(ctx, matrix, graph.index(strides.stand_in(ctx.facts, matrix.view), corner))
    return diagonal(ctx, matrix, writable=False)


def diagonal(ctx: Flow, matrix: Any, writable: bool) -> Array:
    if type(matrix) is not Array or matrix.ndim != 2:
        raise Unsupported("it takes the diagonal of something other than a matrix")
    view = matrix.view
    if strides.is_dense(view) and all(type(n) is int and n for n in view.shape):
        flat = stepped(ctx, matrix, graph.reshape(strides.stand_in(ctx.facts, view), -1))
        key = slice(0, min(view.shape) * view.shape[1], view.shape[1] + 1)
        picked = stepped(ctx, flat, graph.index(strides.stand_in(ctx.facts, flat.view), key))
        return Array(picked.storage, picked.view, picked.steps, False, writable and matrix.writable)
    layout = view._replace(
        shape=(numbers.extreme(ctx, "minimum", *view.shape),), strides=(view.strides[0] + view.strides[1],)
    )
    return Array(matrix.storage, layout, None, False, writable and matrix.writable)


def complex_part(ctx: Flow, array: Array, is_imaginary: bool) -> Array:
    """Returns `.real` or `.imag` as a view, or of a temporary as a copy, since nobody could tell."""
    view = array.view
    if ctx.is_graph or (
        array.storage in ctx.state.lazy
        and array.storage not in {x.storage for x in ctx.live_values(held=False) if type(x) is Array}
    ):
        part = (IMAG if is_imaginary else REAL)(ctx.node_of(array))
        return ctx.new_array(part, strides.order_of(ctx.facts, array.ndim, [view]))
    ctx.require_memory(array)
    layout = View(
        view.buffer,
        view.offset * 2 + is_imaginary,
        view.shape,
        tuple(x * 2 for x in view.strides),
        part_dtype(view.dtype),
    )
    return Array(array.storage, layout, None, False, array.writable)
