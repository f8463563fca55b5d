"""Rewrites a graph until a target has a kernel for every node, keeping taut's meaning.

Each node is settled once and remembered, so the time is linear in the number of nodes.
"""

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from taut.dtypes import FLOAT64, Array, name_of
from taut.errors import ExpressionError
from taut.export import control, portable, rules
from taut.export.bounds import Bounds, Ranges
from taut.export.idioms import with_idioms
from taut.export.lengths import Lengths
from taut.export.pictures import rearranged
from taut.export.promotion import in_singles, narrowed, promoted, widened
from taut.export.shortcuts import shortened, stretched_later
from taut.export.spectra import without_spectra
from taut.export.target import Target, value_operands
from taut.gradients.definitions import definition
from taut.graph import Node, data, interpret, topological
from taut.graph.elementwise import CAST
from taut.graph.leaves import CONSTANT, DATA, SIZE, WEAKEN
from taut.graph.movement import TAKE
from taut.graph.reference import evaluate_node
from taut.graph.sizes import volume
from taut.graph.walk import attribute_key
from taut.tensors import UserOperation

# A constant is computed ahead of time unless it would add more elements than this to the model.
_FOLDING_ALLOWANCE = 1024


class _NoKernelError(Exception):
    """Says what a target lacks. The node that the user wrote is added further out."""


def refusal(target: str, node: Node, reason: str) -> ExpressionError:
    operands = " and ".join(map(control.describe, node.args or [node]))
    place = f" at {node.location}" if node.location else ""
    return ExpressionError(f"error in export: {target} cannot express {node.op.name} of {operands}{place}: {reason}")


def lower(roots: Sequence[Node], leaves: Mapping[Node, Node], target: Target, is_body: bool = False) -> list[Node]:
    """The roots as a graph of `data`, the nodes that stand for `leaves`, and what the target runs or keeps."""
    symbols = control.computed_lengths(roots)
    arrays = [CAST(x, dtype=x.dtype) if x.weak or x.op is SIZE else x for x in (*roots, *(x.node for x in symbols))]
    arrays = with_idioms(without_spectra(arrays), leaves if is_body else ())
    lengths = Lengths(list(leaves.values()), dict(zip(symbols, arrays[len(roots) :], strict=True)), target.has_doubles)
    lowering = _Lowering(set(topological(arrays)), leaves, lengths, target)
    lowered = interpret(
        [lowering.held(x) for x in interpret(arrays[: len(roots)], lowering.visit, leaves)], _unlabelled
    )
    for node in topological([*leaves.values(), *lowered]):  # inputs and constants, which no kernel has vouched for
        if name_of(node.dtype) not in target.dtypes:
            raise refusal(target.name, node, f"{name_of(node.dtype)} is not exported")
    return rearranged(lowered, target) if target.wants_long_rows else lowered


def _unlabelled(node: Node, args: list[Node]) -> Node:
    return args[0] if node.op.name == "relabel" else portable.rebuilt(node, args)


class _Lowering:
    def __init__(self, written: set[Node], leaves: Mapping[Node, Node], lengths: Lengths, target: Target) -> None:
        """`written` are the user's nodes, as opposed to those that rules make."""
        self._written, self._target, self._lengths = written, target, lengths
        self._settled = {**leaves, **{leaf: leaf for leaf in leaves.values()}}
        self._distinct: dict[Hashable, Node] = {}  # rules ask for the same lengths, casts and constants many times
        self._ranges = Ranges()
        self._singles: dict[Node, Node] = {}
        self._inlined: dict[Node, list[Node]] = {}  # the results of each branch whose condition is a constant

    def visit(self, node: Node, args: list[Node]) -> Node:
        if node not in self._settled:
            try:
                lowered = self._settle(node, args)
            except _NoKernelError as error:
                raise (refusal(self._target.name, node, str(error)) if node in self._written else error) from None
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
        if control.bodies_of(node):
            return self._with_bodies(node, [self.held(self._lower(_as_array(x))) for x in args])
        if node.op is control.RESULT and args[0] in self._inlined:
            return portable.relabelled(self._inlined[args[0]][node.attrs["position"]], node.shape)
        if node.op is control.RESULT or self._target.keeps(node):
            return self._on(node, [self._lower(_as_array(x)) for x in args])
        if _is_foldable(node, args):
            return self._folded(node, args)
        # Both of these depend on which operands are weak, which only the original node knows.
        if (defined := definition(node)) is not None:
            return self._lower(with_idioms([defined], set(node.args))[0])
        if (explicit := promoted(node)) is not None:
            return self._lower(explicit)
        if isinstance(node.op, UserOperation):  # whatever its name, it is not one of the operations below
            raise _NoKernelError("give the Op a `define` method or, for TensorFlow, a `create_operation` method")
        if node.op is TAKE and (rows := rules.movement.taken_from_rows(node)) is not None:
            return self._lower(rows)
        settled = self._on(node, [self._lower(_as_array(x)) for x in args])
        bounds = self._ranges.of_result(settled)
        self._ranges.narrow(result := self._runnable(settled, bounds), bounds)
        return result

    def _with_bodies(self, node: Node, args: list[Node]) -> Node:
        """Constants go into the bodies, and operands that none of them reads are left out.

        A branch on a constant is replaced by its one body. ONNX Runtime can crash when it does that itself.
        """
        state = len(node.attrs["bodies"][0].results) if node.op is control.LOOP else 0
        head, operands = ([], args) if state else (args[:1], args[1:])
        is_decided = not state and head[0].op is DATA
        bodies = []
        for body in [node.attrs["bodies"][not head[0].attrs["array"]]] if is_decided else control.bodies_of(node):
            own = [narrowed(x) if self._target.narrows else x for x in body.parameters]
            own[state:] = [x if x.op is DATA else p for x, p in zip(operands[state:], own[state:], strict=True)]
            leaves = dict(zip(body.parameters, own, strict=True))
            bodies.append((own, lower(body.results, leaves, self._target, is_body=True)))
        if is_decided:
            ((own, results),) = bodies
            self._inlined[node] = interpret(results, portable.rebuilt, dict(zip(own, operands, strict=True)))
            self._settled |= {x: x for x in self._inlined[node]}
            return node
        read = {x for _, results in bodies for x in topological(results) if x.op is not DATA}
        kept = [k for k in range(len(operands)) if k < state or any(own[k] in read for own, _ in bodies)]
        attrs = {"bodies": tuple(control.Body(tuple(own[k] for k in kept), tuple(results)) for own, results in bodies)}
        return Node(node.op, (*head, *(operands[k] for k in kept)), attrs, (), node.dtype, node.origin)

    def _runnable(self, node: Node, bounds: Bounds) -> Node:
        if node.op.name == "relabel":
            return node
        if (shortcut := shortened(node, bounds, self._ranges)) is not None:
            return self._lower(shortcut)
        if not self._target.runs(node):
            return self._lower(_rewritten(node, self._target))
        if (smaller := stretched_later(node, self._target)) is not None:
            return self._lower(smaller)
        if not self._target.broadcasts(node):
            return self._lower(_flattened(node))
        return self._distinct.setdefault((node.op, node.args, attribute_key(node), node.shape, node.dtype), node)

    def _on(self, node: Node, args: list[Node]) -> Node:
        result = Node(node.op, tuple(map(self.held, args)), node.attrs, node.shape, node.dtype, node.origin)
        return narrowed(result) if self._target.narrows else result

    def held(self, x: Node) -> Node:
        """A lowered node as the model holds it. Constants stay float64 until then, so that they fold as in NumPy."""
        if not self._target.narrows or x.dtype != FLOAT64:
            return x
        if x not in self._singles:
            self._singles[x] = self._lower(narrowed(x))
        return self._singles[x]

    def _literal(self, array: Array) -> Node:
        if array.size > _FOLDING_ALLOWANCE:
            return data(array)
        return self._distinct.setdefault((array.dtype, array.shape, array.tobytes()), data(array))

    def _folded(self, node: Node, args: list[Node]) -> Node:
        arrays = [x.attrs["array"] for x in args]
        if node.op is not CAST:
            arrays = [array.item() if x.weak else array for x, array in zip(node.args, arrays, strict=True)]
        try:
            with np.errstate(all="ignore"):
                return self._literal(np.asarray(evaluate_node(node, arrays), node.dtype))
        except IndexError as error:  # also that of a check
            raise _NoKernelError("its constant operands make it fail for every input") from error


def _as_array(x: Node) -> Node:
    return CAST(x, dtype=x.dtype) if x.op is SIZE else x


def _is_foldable(node: Node, args: list[Node]) -> bool:
    if not all(x.op is DATA for x in args) or not all(isinstance(dim, int) for dim in node.shape):
        return False
    growth = math.prod(node.dims) - sum(math.prod(x.dims) for x in args)
    return node.op.reference is not None and growth <= _FOLDING_ALLOWANCE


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
    if node.op.name == "quantize":
        return rules.idioms.quantize(node, target)
    if not target.has_doubles and (replacement := in_singles(node)) is not None:
        return replacement
    attempts = (widened, rules.rewrite) if dtypes == {"uint64"} else (rules.rewrite, widened)
    if (replacement := attempts[0](node) or attempts[1](node)) is not None:
        return replacement
    if "float64" in dtypes and not target.has_doubles:
        advice = "write `.astype(np.float32)` on the operands, or export with `single_precision=True`"
        raise _NoKernelError(f"NumPy's rules make this float64, in which it computes nothing; {advice}")
    raise _NoKernelError(f"it has no kernel for {node.op.name.removeprefix('bare_')} on such operands{target.edition}")
