"""Rewrites a graph until a target has a kernel for every node, keeping taut's meaning.

Each node is settled once and remembered, so the time is linear in the number of nodes.
"""

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from taut.dtypes import Array, name_of
from taut.errors import ExpressionError
from taut.export import portable, rules
from taut.export.lengths import Lengths
from taut.export.promotion import narrowed, promoted, widened
from taut.export.spectra import without_spectra
from taut.export.target import Target, value_operands
from taut.gradients.definitions import definition
from taut.graph import Node, data, interpret, rebuild, topological
from taut.graph.elementwise import CAST, WHERE
from taut.graph.leaves import CONSTANT, DATA, SIZE, WEAKEN
from taut.graph.reference import evaluate_node
from taut.graph.sizes import volume
from taut.graph.walk import attribute_key
from taut.tensors import UserOperation

# A constant is computed ahead of time unless it would add more elements than this to the model.
_FOLDING_ALLOWANCE = 1024


class _NoKernelError(Exception):
    """Says what a target lacks. The node that the user wrote is added further out."""


def refusal(target: str, node: Node, reason: str) -> ExpressionError:
    operands = " and ".join(x.describe() for x in node.args or [node])
    place = f" at {node.location}" if node.location else ""
    return ExpressionError(f"error in export: {target} cannot express {node.op.name} of {operands}{place}: {reason}")


def lower(roots: Sequence[Node], leaves: Mapping[Node, Node], target: Target) -> list[Node]:
    """The roots as a graph of `data`, the nodes that stand for `leaves`, and what the target runs or keeps."""
    lowering = _Lowering(leaves, target)

    def visit(node: Node, args: list[Node]) -> Node:
        try:
            return lowering.visit(node, args)
        except _NoKernelError as error:
            raise refusal(target.name, node, str(error)) from None

    lowered = interpret(
        without_spectra([CAST(x, dtype=x.dtype) if x.weak or x.op is SIZE else x for x in roots]), visit, leaves
    )
    for node in topological([*leaves.values(), *lowered]):  # inputs and constants, which no kernel has vouched for
        if name_of(node.dtype) not in target.dtypes:
            raise refusal(target.name, node, f"{name_of(node.dtype)} is not exported")
    return lowered


class _Lowering:
    def __init__(self, leaves: Mapping[Node, Node], target: Target) -> None:
        self._target = target
        self._lengths = Lengths(list(leaves.values()), target.has_doubles)
        self._settled = {**leaves, **{leaf: leaf for leaf in leaves.values()}}
        self._distinct: dict[Hashable, Node] = {}  # rules ask for the same lengths, casts and constants many times

    def visit(self, node: Node, args: list[Node]) -> Node:
        if node not in self._settled:
            lowered = self._settle(node, args)
            self._settled[node] = self._settled[lowered] = lowered
        return self._settled[node]

    def _lower(self, node: Node) -> Node:
        return interpret([node], self.visit, self._settled)[0]

    def _settle(self, node: Node, args: list[Node]) -> Node:
        if node.op is CONSTANT or node.op is DATA:
            return self._literal(np.asarray(evaluate_node(node, ())))
        if node.op is SIZE:
            return node  # it is calculated in the dtype that its reader wants
        if node.op is WEAKEN:
            return args[0]
        if node.op is CAST and args[0].op is SIZE:
            return self._lower(self._lengths.of(args[0].attrs["size"], node.dtype))
        settled = self._held(Node(node.op, tuple(args), node.attrs, node.shape, node.dtype, node.origin))
        if self._target.keeps(node):
            return rebuild(settled, [self._lower(_as_array(x)) for x in args])
        if _is_foldable(settled):
            return self._folded(node, args)
        # Both of these depend on which operands are weak, which only the original node knows.
        if (explicit := definition(node) or promoted(node)) is not None:
            return self._lower(explicit)
        if any(x.op is SIZE for x in args):
            return self._lower(rebuild(node, [_as_array(x) for x in args]))
        if isinstance(node.op, UserOperation):  # whatever its name, it is not one of the operations below
            raise _NoKernelError("give the Op a `define` method or, for TensorFlow, a `create_operation` method")
        if (shortcut := _shortcut(settled)) is not None:
            return self._lower(shortcut)
        if not self._target.runs(settled):
            return self._lower(_rewritten(settled, self._target))
        if not self._target.broadcasts(settled):
            return self._lower(_flattened(settled))
        return self._distinct.setdefault((node.op, settled.args, attribute_key(node), node.shape), settled)

    def _held(self, node: Node) -> Node:
        return narrowed(node) if self._target.narrows else node

    def _literal(self, array: Array) -> Node:
        literal = self._held(data(array))
        if array.size > _FOLDING_ALLOWANCE:
            return literal
        return self._distinct.setdefault((array.dtype, array.shape, array.tobytes()), literal)

    def _folded(self, node: Node, args: list[Node]) -> Node:
        arrays = [x.attrs["array"] for x in args]
        if node.op is not CAST:
            arrays = [array.item() if x.weak else array for x, array in zip(node.args, arrays, strict=True)]
        with np.errstate(all="ignore"):
            return self._literal(np.asarray(evaluate_node(node, arrays), node.dtype))


def _as_array(x: Node) -> Node:
    return CAST(x, dtype=x.dtype) if x.op is SIZE else x


def _is_foldable(node: Node) -> bool:
    if not all(x.op is DATA for x in node.args) or not all(isinstance(dim, int) for dim in node.shape):
        return False
    return math.prod(node.dims) - sum(math.prod(x.dims) for x in node.args) <= _FOLDING_ALLOWANCE


def _is_all(x: Node, value: int) -> bool:
    return x.op is DATA and bool((x.attrs["array"] == value).all())


def _shortcut(node: Node) -> Node | None:
    """What the node comes to where an operand settles it. Rules leave many such nodes when given a constant."""
    if node.op is WHERE:
        for truth, chosen in ((True, node.args[1]), (False, node.args[2])):
            if _is_all(node.args[0], truth):
                return portable.stretched(chosen, node.shape)
    elif node.op.name == "bare_reshape" and node.args[0].op is node.op:
        return portable.reshaped(node.args[0].args[0], node.shape)
    elif node.op.name == "multiply":
        for factor, other in (node.args, reversed(node.args)):
            if _is_all(factor, 1) and other.shape == node.shape:
                return other
    return None


def _flattened(node: Node) -> Node:
    """An elementwise node on operands of one axis and one length."""
    flat = (volume(node.shape),)
    args = tuple(portable.reshaped(portable.stretched(x, node.shape), flat) for x in node.args)
    return portable.reshaped(Node(node.op, args, node.attrs, flat, node.dtype), node.shape)


def _rewritten(node: Node, target: Target) -> Node:
    for dtype in {name_of(x.dtype) for x in (node, *node.args)} - target.dtypes:
        raise _NoKernelError(f"{dtype} is not exported")
    # Every runtime is better at int64 than at uint64.
    dtypes = {name_of(x.dtype) for x in value_operands(node)}
    attempts = (widened, rules.rewrite) if dtypes == {"uint64"} else (rules.rewrite, widened)
    if (replacement := attempts[0](node) or attempts[1](node)) is not None:
        return replacement
    if "float64" in dtypes and not target.has_doubles:
        advice = "write `.astype(np.float32)` on the operands, or export with `single_precision=True`"
        raise _NoKernelError(f"NumPy's rules make this float64, in which it computes nothing; {advice}")
    raise _NoKernelError(f"it has no kernel for {node.op.name.removeprefix('bare_')} on such operands")
