"""Finds what users spell out in several operations and runtimes have as one: softmax, sigmoid, top-k, quantize.

Each is replaced by a portable operation. A rule supplies it where a target has no kernel with taut's meaning.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64
from taut.export import portable, ranking
from taut.functions.views import moveaxis
from taut.gradients.matching import name_of, number_in, same
from taut.graph import Node, apply
from taut.graph.leaves import DATA
from taut.graph.movement import INDEX, LAY_OUT, VIEWS
from taut.graph.sizes import volume
from taut.quantization import code_range

_MOST_AXES = 5  # that TensorFlow's softmax takes


def with_idioms(roots: Sequence[Node], stop: Collection[Node] = ()) -> list[Node]:
    """The graph above `stop` with its idioms replaced. Without `stop`, the roots are a model's outputs."""
    order = graph.topological(roots, stop)
    readers = Counter([*roots, *(x for node in order if node not in stop for x in node.args)])
    outputs = set() if stop else {_viewed(root, readers) for root in roots}
    replaced = {x: x for x in stop}

    def visit(node: Node, args: list[Node]) -> Node:
        original, node = node, portable.rebuilt(node, args)
        readers[node] = readers[original]
        found = ranking.top(node, readers) if node.op is INDEX else _quantized(node) if original in outputs else None
        if found is None and node.dtype in (FLOAT32, FLOAT64) and name_of(node) in _FORMULAS:
            found = _FORMULAS[name_of(node)](node)
        if found is None:
            return node
        for part in graph.topological([found], readers):
            part.origin = part.origin if part in readers else node.origin
        return found

    return graph.interpret(roots, visit, replaced)


def _viewed(node: Node, readers: Counter[Node]) -> Node | None:
    """What an output is a view of, if nothing else reads it."""
    while readers[node] == 1 and (node.op in VIEWS or node.op is LAY_OUT):
        node = node.args[0]
    return node if readers[node] == 1 else None


def _operands(node: Node, name: str) -> tuple[Node, ...]:
    """The operands of an operation of this name that does not change the dtype, or else none."""
    fits = name_of(node) == name and all(x.weak or x.dtype == node.dtype for x in node.args)
    return node.args if fits else ()


def _without_unit_axes(node: Node) -> Node:
    while name_of(node) in ("reshape", "cancelling_shift") or portable.adds_axes(node):
        node = node.args[0]
    return node


def _reduced_axis(node: Node, name: str, x: Node) -> int | None:
    """The one axis along which `node` reduces `x`, if it broadcasts back along that axis."""
    reduction = _without_unit_axes(node)
    if not (_operands(reduction, name) and same(reduction.args[0], x)):
        return None
    axes = reduction.attrs["axes"]
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
    long = [axis for axis in axes if x.shape[axis] != 1]
    return long[0] if len(long) == 1 and (1,) * (x.ndim - node.ndim) + node.shape == kept else None


def _exponential_total(total: Node) -> tuple[Node, int] | None:
    """For `sum(exp(x - max(x)))`: the exponentials, and the axis."""
    for e in _operands(_without_unit_axes(total), "sum"):
        for shifted in _operands(e, "exp"):
            if (parts := _operands(shifted, "subtract")) and (axis := _reduced_axis(total, "sum", e)) is not None:
                return (e, axis) if _reduced_axis(parts[1], "max", parts[0]) == axis else None
    return None


def _along(name: str, x: Node, axis: int) -> Node:
    rows = moveaxis(x, axis, -1) if axis < x.ndim - 1 else x
    few = rows if x.ndim <= _MOST_AXES else graph.reshape(rows, (volume(rows.shape[:-1]), rows.shape[-1]))
    result = portable.reshaped(portable.make(name, (few,), few.shape, x.dtype), rows.shape)
    return result if rows is x else moveaxis(result, -1, axis)


def _softmax(e: Node, total: Node) -> Node | None:
    found = _exponential_total(total)
    return _along("softmax", e.args[0].args[0], found[1]) if found and same(e, found[0]) else None


def _quotient(node: Node) -> Node | None:
    above, below = node.args if len(node.args) == 2 else (graph.constant(1), *node.args)
    if below.dtype != node.dtype:
        return None
    if softmax := _softmax(above, below):
        return softmax
    terms = _operands(below, "add")
    for one, e in (terms, terms[::-1]) if terms else ():
        if number_in(one) == 1 and _operands(e, "exp") and not e.weak:
            (x,) = _operands(e.args[0], "negative") or (apply("negative", e.args[0]),)
            sigmoid = portable.make("sigmoid", (graph.astype(x, e.dtype),), x.shape, e.dtype)
            return sigmoid if number_in(above) == 1 else apply("multiply", above, sigmoid)
    return None


def _product(node: Node) -> Node | None:
    """`e * (1 / e.sum())`, in either order."""
    factors = _operands(node, "multiply")
    for e, inverse in (factors, factors[::-1]) if factors else ():
        parts = _operands(inverse, "divide")
        if parts and number_in(parts[0]) == 1 and (softmax := _softmax(e, parts[1])):
            return softmax
    return None


def _difference(node: Node) -> Node | None:
    """`z - log(sum(exp(z)))` for `z = x - max(x)`, or `x - (max(x) + log(sum(exp(z))))`."""
    if not _operands(node, "subtract"):
        return None
    x, rest = node.args
    terms = _operands(rest, "add")
    for logarithm, top in (terms, terms[::-1]) if terms else [(rest, None)]:
        for total in _operands(logarithm, "log"):
            if found := _exponential_total(total):
                (shifted,) = found[0].args
                if same(x, shifted) if top is None else same(x, shifted.args[0]) and same(top, shifted.args[1]):
                    return _along("log_softmax", shifted.args[0], found[1])
    return None


_FORMULAS = {"divide": _quotient, "reciprocal": _quotient, "multiply": _product, "subtract": _difference}


def _quantized(node: Node) -> Node | None:
    """The codes that `taut.quantize` gives for one scale, whose last steps are a guard, a sum and a clamp."""
    if name_of(node) != "astype" or node.dtype not in (np.int8, np.uint8, np.int16) or node.args[0].dtype != FLOAT32:
        return None
    clamped = node.args[0]
    for name, limit in zip(("minimum", "maximum"), code_range(node.dtype)[::-1], strict=True):
        if not _operands(clamped, name) or number_in(clamped.args[1]) != limit:
            return None
        clamped = clamped.args[0]
    if not _operands(clamped, "add") or name_of(guarded := clamped.args[0]) != "where":
        return None
    steps = ratio = guarded.args[2]
    while name_of(ratio) in ("rint", "trunc", "add"):
        ratio = ratio.args[0]
    if not _operands(ratio, "divide") or not same(guarded, graph.where(apply("isnan", steps), 0, steps)):
        return None
    (x, scale), zero = ratio.args, clamped.args[1]
    marked = x.args[0] if name_of(x) == "astype" else x
    if name_of(marked) != "to_quantize" or any(part.op is not DATA or part.ndim for part in (scale, zero)):
        return None
    params = {"scale": scale.attrs["array"].item(), "zero_point": int(zero.attrs["array"])}
    if not 1e-30 < params["scale"] < 1e30:
        return None
    return portable.make("quantize", (x, guarded), node.shape, node.dtype, **params, even=name_of(steps) == "rint")
