"""A call of what `taut.grad` gives.

The function is read like any helper. What is still a graph when it returns is differentiated as a graph, so that the
value and the gradient share their kernels. The statements before that, if they matter, are retraced from a tape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.frontend import numbers, rows
from taut.frontend.activity import Activity, is_inexact, targets_of
from taut.frontend.flow import Unmergeable
from taut.frontend.objects import Objects
from taut.frontend.operands import defined
from taut.frontend.taping import PullBack, Tape, naming
from taut.frontend.values import Array, Choice, Outside, Reference, Scalar, Storage, is_number, type_of
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.ir import program as ir
from taut.ir.holding import writes_to_held
from taut.runtime.routes import Held

_FLOATS = (float, np.float64, np.float32)


def _mapped(ctx: Objects, convert: Callable[[Any], Any], value: Any) -> Any:
    value = ctx.known(value)
    if ctx.is_a(value, dict):
        return ctx.container(dict, [(key, _mapped(ctx, convert, item)) for key, item in ctx.pairs(value)])
    if not (isinstance(value, tuple) or ctx.is_a(value, list)):
        return convert(value)
    items = [_mapped(ctx, convert, item) for item in ctx.items(value) or ()]
    return tuple.__new__(type(value), items) if isinstance(value, tuple) else ctx.container(list, items)


def _as_array(ctx: Objects, value: Any) -> Array:
    value = numbers.narrowed(ctx, ctx.known(value), lambda option: is_number(option) and type_of(option) in _FLOATS)
    if type(value) is Choice:
        value = Scalar(value.payload.dtype.type, value.payload)
    if is_number(value) and type_of(value) in _FLOATS:
        return ctx.new_array(ctx.operand(Scalar(np.dtype(type_of(value)).type, ctx.scalar_node(value))), is_scalar=True)
    if type(value) is not Array or value.dtype.kind != "f":
        raise Unsupported("it differentiates something other than floats")
    return value


class Arguments:
    """The arguments of a gradient. Each gets a buffer of its own, to tell it from other uses of its memory."""

    def __init__(self, ctx: Objects) -> None:
        self._ctx = ctx
        self.views: list[ir.View] = []
        self.leaves: list[Node] = []

    def stand_in(self, array: Array) -> Array:
        """Returns the copy that the function gets, which costs nothing unless it needs memory."""
        ctx = self._ctx
        ctx.emit(naming(buffer := ctx.buffer(), array.view))
        for number in tuple(array.view.buffer.overlaps):
            buffer.link(ctx.buffers[number])
        self.views.append(view := array.view._replace(buffer=buffer, offset=0))
        self.leaves.append(leaf := ctx.node_of(Array(Storage(view), view)))
        return ctx.new_array(leaf, is_scalar=array.is_scalar)


def _read(ctx: Objects, derivative: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Array, Any, ir.Block]:
    """Returns the function's value, what it gives beside that, and the statements that come before them."""
    outer, block, newest = (ctx.has_loops, ctx.is_deriving, ctx.block), [], len(ctx.buffers)  # type: ignore[var-annotated]
    entries = {key: x for key, x in ctx.state.values.items() if type(key[0]) is Reference}
    ctx.has_loops, ctx.is_deriving, ctx.block = False, True, block
    try:
        ctx.held.append(result := ctx.known(ctx.call_value(Outside(Held(derivative.function)), args, kwargs)))
        parts = ctx.items(result) if derivative.has_aux else (result, None)
        if parts is None or len(parts) != 2 or ctx.is_a(result, dict) or (value := _as_array(ctx, parts[0])).ndim:
            raise Unsupported("it differentiates a function that does not give one float")
        ctx.held.append(value)
        if ctx.state.writes:
            ctx.settle()
        ctx.node_of(value)  # which may need memory
    except Unmergeable as error:
        rows.want(ctx, error.owner)
        raise
    finally:
        ctx.has_loops, ctx.is_deriving, ctx.block = outer[0] or ctx.has_loops, *outer[1:]
    written = (view.buffer for statement in ir.walk(block) for view in targets_of(statement))
    assigned = (key for key, x in ctx.state.values.items() if type(key[0]) is Reference and entries.get(key) is not x)
    if ctx.state.is_dirty or any(min(x.overlaps) <= newest for x in written) or any(assigned):
        raise Unsupported("it differentiates a function that has effects")
    returns_copies = any(rows.item_shape(ctx, x) for x in ctx.reachable_from([parts[1]]))
    if returns_copies or any(writes_to_held(block, ctx.copied, targets_of)):
        raise Unsupported("it returns a list of arrays, or writes to an array that a list or a reshape may hold")
    return value, parts[1], block


def _gradients(ctx: Objects, pull_back: PullBack, value: Array, block: ir.Block, arguments: Arguments) -> list[Array]:
    activity = Activity(ctx, block, [view.buffer for view in arguments.views])
    seeds = [(root := ctx.node_of(value), graph.constant(value.dtype.type(1)))]
    if not activity.touches(block):
        ctx.block += block
        return [ctx.new_array(x, is_scalar=True) for x in pull_back(seeds, arguments.leaves)]
    operands = {x: ctx.operand_of(x) for x in graph.topological([root]) if x.op is INPUT}
    leaves = [leaf for leaf, x in operands.items() if is_inexact(leaf) and activity.has(x)]
    last = [ctx.new_array(x) for x in pull_back(seeds, leaves)]
    tape = Tape(ctx, activity, block, pull_back)

    def seed() -> None:
        ctx.settle(last)
        for leaf, gradient in zip(leaves, last, strict=True):
            tape.add(operands[leaf], gradient.view)

    tape.write(block, arguments.views, seed)
    found = [Array(Storage(view), view) for view in map(tape.adjoint, arguments.views)]
    return [ctx.new_array(ctx.node_of(x), is_scalar=True) for x in found]


def call(ctx: Objects, callee: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return _differentiated(ctx, callee, args, kwargs)
    except Unsupported:
        rows.give_up_arrays(ctx)  # the loop may still be written out
        raise


def _differentiated(ctx: Objects, callee: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    ctx.guard(callee.source, "is", example := ctx.example(callee.source))
    derivative = getattr(example, "derivative", example)
    chosen = [k % len(args) for k in derivative.positions if -len(args) <= k < len(args)]
    if ctx.is_graph or len(set(chosen)) < len(derivative.positions):
        raise Unsupported("it takes a gradient in a way that CPython must")
    arguments, given = Arguments(ctx), list(args)
    ctx.held += (primals := [_mapped(ctx, lambda x: _as_array(ctx, x), args[k]) for k in chosen])
    ctx.settle(args)
    for position, primal in zip(chosen, primals, strict=True):
        given[position] = _mapped(ctx, arguments.stand_in, primal)
    value, aux, block = _read(ctx, derivative, given, kwargs)

    def pull_back(seeds: Sequence[tuple[Node, Node]], leaves: Sequence[Node]) -> list[Node]:
        with ctx.facts.agreement.unheard():
            return defined(derivative.pull_back, seeds, leaves)  # type: ignore[no-any-return]

    found = iter(_gradients(ctx, pull_back, value, block, arguments))
    gradients = tuple(_mapped(ctx, lambda _: next(found), primal) for primal in primals)
    return derivative.packed(ctx.new_array(ctx.node_of(value), is_scalar=True), aux, gradients)
