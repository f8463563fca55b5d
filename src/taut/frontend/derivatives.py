"""A call of what `taut.grad` gives, where the function comes down to one graph. CPython makes any other such call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from taut import graph
from taut.frontend import arrays, strides
from taut.frontend.memory import rebuilt
from taut.frontend.objects import Objects
from taut.frontend.values import Array, Outside, Reference, is_number, type_of
from taut.functions import Unsupported
from taut.graph import Node
from taut.runtime.routes import Held


def _operand(b: Objects, value: Any) -> Array:
    value = b.single(value)
    if is_number(value) and type_of(value) in (float, np.float64, np.float32):
        return b.new_array(b.operand(value) if hasattr(value, "node") else graph.constant(value), is_scalar=True)
    if type(value) is not Array or value.dtype.kind != "f":
        raise Unsupported("it differentiates by something other than an array of floats")
    return value


def call(b: Objects, callee: Reference, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    b.guard(callee.source, "is", example := b.example(callee.source))
    derivative = getattr(example, "derivative", example)
    chosen = [k % len(args) for k in derivative.positions if -len(args) <= k < len(args)]
    if b.is_graph or derivative.has_aux or len(set(chosen)) < len(derivative.positions):
        raise Unsupported("it takes a gradient in a way that CPython must")
    b.settle(args)
    given, real = list(args), {}
    for position in chosen:
        array = _operand(b, args[position])
        real[leaf := strides.stand_in(b.facts, array.view)] = b.node_of(array)
        leaf.attrs = {"name": f"argument {position} of a gradient"}  # which tells it from the other inputs
        given[position] = b.new_array(leaf, is_scalar=array.is_scalar)
    outer = b.has_loops, b.is_deriving
    b.has_loops, b.is_deriving = False, True
    try:
        value = b.single(b.call_value(Outside(Held(derivative.function)), given, kwargs))
    finally:
        b.has_loops, b.is_deriving = outer
    if type(value) is not Array or value.ndim or value.dtype.kind != "f" or b.state.writes:
        raise Unsupported("it differentiates a function that writes, or that does not give one float")
    result = b.node_of(value)
    nodes: list[Node] = [result, *arrays.defined(derivative.derive, result, list(real)), *b.state.risks]
    result, *rest = graph.interpret(nodes, rebuilt, real)
    b.state.risks = tuple(rest[len(real) :])
    live = {x.storage for x in b.live_values(held=False) if type(x) is Array}
    if not live.isdisjoint(b.state.lazy):
        raise Unsupported("it differentiates a function that keeps what it computes")
    gradients = tuple(b.new_array(node, is_scalar=True) for node in rest[: len(real)])
    gradient = gradients[0] if derivative.is_single else gradients
    return (b.new_array(result, is_scalar=True), gradient) if derivative.with_value else gradient
