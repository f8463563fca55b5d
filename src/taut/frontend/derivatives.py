"""A call of what `taut.grad` gives.

The function is read like any helper. What is still a graph when it returns is differentiated as a graph, so that the
value and the gradient share their kernels. The statements before that, if they matter, are retraced from a tape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.frontend import arrays, numbers, rows
from taut.frontend.activity import Activity, is_inexact, targets_of
from taut.frontend.flow import Unmergeable
from taut.frontend.objects import Objects
from taut.frontend.taping import PullBack, Tape, naming
from taut.frontend.values import Array, Choice, Outside, Reference, Scalar, Storage, is_number, type_of
from taut.functions import Unsupported
from taut.graph import Node
from taut.graph.leaves import INPUT
from taut.ir import program as ir
from taut.runtime.routes import Held

_FLOATS = (float, np.float64, np.float32)


def _mapped(b: Objects, convert: Callable[[Any], Any], value: Any) -> Any:
    value = b.known(value)
    if b.is_a(value, dict):
        return b.container(dict, [(key, _mapped(b, convert, item)) for key, item in b.pairs(value)])
    if not (isinstance(value, tuple) or b.is_a(value, list)):
        return convert(value)
    items = [_mapped(b, convert, item) for item in b.items(value) or ()]
    return tuple.__new__(type(value), items) if isinstance(value, tuple) else b.container(list, items)


def _as_array(b: Objects, value: Any) -> Array:
    value = numbers.narrowed(b, b.known(value), lambda option: is_number(option) and type_of(option) in _FLOATS)
    if type(value) is Choice:
        value = Scalar(value.payload.dtype.type, value.payload)
    if is_number(value) and type_of(value) in _FLOATS:
        return b.new_array(b.operand(Scalar(np.dtype(type_of(value)).type, b.node_for(value))), is_scalar=True)
    if type(value) is not Array or value.dtype.kind != "f":
        raise Unsupported("it differentiates something other than floats")
    return value


class Arguments:
    """Each gets a buffer of its own name, which tells it from any other use of the same memory."""

    def __init__(self, b: Objects) -> None:
        self._b = b
        self.views: list[ir.View] = []
        self.leaves: list[Node] = []

    def stand_in(self, array: Array) -> Array:
        """The function gets a copy, which costs nothing unless it needs memory."""
        b = self._b
        b.emit(naming(buffer := b.buffer(), array.view))
        for number in tuple(array.view.buffer.overlaps):
            buffer.link(b.buffers[number])
        self.views.append(view := array.view._replace(buffer=buffer, offset=0))
        self.leaves.append(leaf := b.node_of(Array(Storage(view), view)))
        return b.new_array(leaf, is_scalar=array.is_scalar)


def _read(b: Objects, derivative: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Array, Any, ir.Block]:
    """The function's value, what it gives beside that, and the statements that come before them."""
    outer, block, newest = (b.has_loops, b.is_deriving, b.block), [], len(b.buffers)  # type: ignore[var-annotated]
    entries = {key: x for key, x in b.state.values.items() if type(key[0]) is Reference}
    b.has_loops, b.is_deriving, b.block = False, True, block
    try:
        b.held.append(result := b.known(b.call_value(Outside(Held(derivative.function)), args, kwargs)))
        parts = b.items(result) if derivative.has_aux else (result, None)
        if parts is None or len(parts) != 2 or b.is_a(result, dict) or (value := _as_array(b, parts[0])).ndim:
            raise Unsupported("it differentiates a function that does not give one float")
        b.held.append(value)
        if b.state.writes:
            b.settle()
        b.node_of(value)  # which may need memory
    except Unmergeable as error:
        rows.want(b, error.owner)
        raise
    finally:
        b.has_loops, b.is_deriving, b.block = outer[0] or b.has_loops, *outer[1:]
    written = (view.buffer for statement in ir.walk(block) for view in targets_of(statement))
    assigned = (key for key, x in b.state.values.items() if type(key[0]) is Reference and entries.get(key) is not x)
    if b.state.is_dirty or any(min(x.overlaps) <= newest for x in written) or any(assigned):
        raise Unsupported("it differentiates a function that has effects")
    return value, parts[1], block


def _gradients(b: Objects, pull_back: PullBack, value: Array, block: ir.Block, arguments: Arguments) -> list[Array]:
    activity = Activity(b, block, [view.buffer for view in arguments.views])
    seeds = [(root := b.node_of(value), graph.constant(value.dtype.type(1)))]
    if not activity.touches(block):
        b.block += block
        return [b.new_array(x, is_scalar=True) for x in pull_back(seeds, arguments.leaves)]
    operands = {x: b.operand_of(x) for x in graph.topological([root]) if x.op is INPUT}
    leaves = [leaf for leaf, x in operands.items() if is_inexact(leaf) and activity.has(x)]
    last = [b.new_array(x) for x in pull_back(seeds, leaves)]
    tape = Tape(b, activity, block, pull_back)

    def seed() -> None:
        b.settle(last)
        for leaf, gradient in zip(leaves, last, strict=True):
            tape.add(operands[leaf], gradient.view)

    tape.write(block, arguments.views, seed)
    found = [Array(Storage(view), view) for view in map(tape.adjoint, arguments.views)]
    return [b.new_array(b.node_of(x), is_scalar=True) for x in found]


def call(b: Objects, callee: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    b.guard(callee.source, "is", example := b.example(callee.source))
    derivative = getattr(example, "derivative", example)
    chosen = [k % len(args) for k in derivative.positions if -len(args) <= k < len(args)]
    if b.is_graph or len(set(chosen)) < len(derivative.positions):
        raise Unsupported("it takes a gradient in a way that CPython must")
    arguments, given = Arguments(b), list(args)
    b.held += (primals := [_mapped(b, lambda x: _as_array(b, x), args[k]) for k in chosen])
    b.settle(args)
    for position, primal in zip(chosen, primals, strict=True):
        given[position] = _mapped(b, arguments.stand_in, primal)
    value, aux, block = _read(b, derivative, given, kwargs)

    def pull_back(seeds: Sequence[tuple[Node, Node]], leaves: Sequence[Node]) -> list[Node]:
        listener, b.facts.agreement.listener = b.facts.agreement.listener, None  # the lengths have been checked
        try:
            return arrays.defined(derivative.pull_back, seeds, leaves)  # type: ignore[no-any-return]
        finally:
            b.facts.agreement.listener = listener

    found = iter(_gradients(b, pull_back, value, block, arguments))
    gradients = tuple(_mapped(b, lambda _: next(found), primal) for primal in primals)
    return derivative.packed(b.new_array(b.node_of(value), is_scalar=True), aux, gradients)
