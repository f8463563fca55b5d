"""Brings a graph to the form that the planner works on.

Composites are expanded, every conversion is a node, constants are folded, equal nodes are shared, reductions keep their
axes and work in one dtype, complex arithmetic is real, and what NumPy would raise an error for becomes a requirement.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from taut import graph
from taut.dtypes import BOOL, FLOAT32, INT32, INT64, DType, fits_kernels, is_float
from taut.functions.folds import ACCUMULATE
from taut.functions.statistics import TOTAL_WEIGHT
from taut.graph import Node, Operation, Slice
from taut.graph.algebra import MULTIPLY_ADD
from taut.graph.complexes import COMPLEX
from taut.graph.elementwise import CAST, COMPARISONS, WATCH_FINITE, WHERE
from taut.graph.leaves import CONSTANT, DATA, INPUT, IOTA, SIZE, WEAKEN
from taut.graph.movement import BROADCAST, CONCATENATE, INDEX, LAY_OUT, RESHAPE, TAKE, UPDATE, VIEWS
from taut.graph.reductions import REDUCTIONS, SCANS, without_axes
from taut.graph.reference import evaluate_node
from taut.graph.traced import is_traced
from taut.graph.walk import attribute_key
from taut.planner.complexes import PARTS, has_parts, split_complex
from taut.planner.indices import key_spans, squeezed
from taut.planner.primitives import COSTS
from taut.planner.rewrites import cheaper

REQUIRE = Operation("require", lambda x, ok: (x.shape, x.dtype), lambda x, ok: x, elementwise=True)
# A take whose indices are known to be in range.
GATHER = Operation("gather", TAKE.infer, TAKE.reference)
# An array, with values stored or combined at row-major positions. Each row of positions has its own equal share of it.
PUT = Operation("put", lambda x, positions, values, combiner: (x.shape, x.dtype), NotImplemented)

KERNEL_REDUCTIONS = frozenset(op for op in REDUCTIONS.values() if op.expand is None)
_RUNNING_EXTREMES = {
    f"{name}imum": Operation(f"cum{name}", lambda x, **_: (x.shape, x.dtype), NotImplemented) for name in ("min", "max")
}
KERNEL_SCANS = frozenset({*SCANS.values(), *_RUNNING_EXTREMES.values()})
WORDS = frozenset({CONSTANT, SIZE})  # a kernel gets these with its launch, and not from memory
LEAVES = WORDS | {INPUT, DATA}
_MOVE_PARTS = VIEWS | {*PARTS, COMPLEX, LAY_OUT}  # all that kernels do with complex nodes
_STRUCTURAL = _MOVE_PARTS | KERNEL_REDUCTIONS | KERNEL_SCANS | {IOTA, WEAKEN, CONCATENATE, UPDATE, GATHER, REQUIRE}
_IDENTITIES = {REDUCTIONS["sum"]: 0, REDUCTIONS["prod"]: 1, REDUCTIONS["any"]: False, REDUCTIONS["all"]: True}
_INFALLIBLE = _MOVE_PARTS | KERNEL_SCANS | {IOTA, CONCATENATE, UPDATE, *_IDENTITIES}


def library_reason(node: Node) -> str | None:
    """Say why NumPy computes this node, or give None if a kernel does."""
    if node.op in LEAVES:
        return None
    if not (
        node.op in _STRUCTURAL
        or node.op is PUT
        or node.op is MULTIPLY_ADD
        or (node.op.elementwise and node.op.name in COSTS)
    ):
        return f"{node.op.name} is a library call"
    return _unsuitable(node)


def is_library_call(node: Node) -> bool:
    return library_reason(node) is not None


def is_void(node: Node) -> bool:
    """Whether a node has no elements and checks nothing, so that no step need compute it."""
    is_safe = node.op in _INFALLIBLE or (node.op.elementwise and node.op.name in COSTS and node.op is not REQUIRE)
    return is_safe and 0 in node.shape


def can_be_dropped(node: Node) -> bool:
    """Whether a node is empty, and computing it could raise nothing."""
    return 0 in node.shape and not any(map(_checks_though_empty, graph.topological([node])))


def _checks_though_empty(node: Node) -> bool:
    """An empty result takes nothing from the first operand, but positions or bins in the others are still checked."""
    can_fail = node.op.can_fail and not node.op.elementwise
    return can_fail and 0 in node.shape and any(0 not in arg.shape for arg in node.args[1:])


def _unsuitable(node: Node) -> str | None:
    for part in (node, *node.args):
        if not (fits_kernels(part.dtype) or (node.op in _MOVE_PARTS and has_parts(part.dtype))):
            return f"kernels do not compute on {part.dtype}"
        if 0 in part.shape:
            return "an array is empty"
    return None


def simplify(roots: Sequence[Node]) -> list[Node]:
    shared: dict[Hashable, Node] = {}
    finished: dict[Node, Node] = {}

    def visit(node: Node, args: list[Node]) -> Node:
        if node.op is INPUT or node.op is DATA:
            return finished.setdefault(node, node)
        node = graph.with_args(node, args)
        key = node.op, node.args, attribute_key(node)
        if key not in shared:
            simpler = _rewrite(node)
            simpler = (split_complex(node) or node) if simpler is node else simpler
            if simpler is node:
                shared[key] = finished[node] = node
            else:
                assert (simpler.shape, simpler.dtype) == (node.shape, node.dtype), f"{node} became {simpler}"
                for part in graph.topological([simpler], finished):
                    if part not in finished:
                        part.origin = node.origin
                shared[key] = graph.interpret([simpler], visit, finished)[0]
        return shared[key]

    with np.errstate(all="ignore"):
        simplified = graph.interpret(roots, visit)
    return [root.args[0] if root.op is WEAKEN and root.dtype.kind == "c" else root for root in simplified]


def _rewrite(node: Node) -> Node:
    """One step towards the planner's form. `node` itself if it is in that form."""
    if node.op in PARTS or (node.op is MULTIPLY_ADD and not _unsuitable(node)):
        return node
    if (expanded := graph.definition(node)) is not None:
        return expanded
    if node.op is SIZE and node.dtype != INT64 and is_traced(node.attrs["size"]):
        return graph.constant(float(node.attrs["size"]))
    if node.op is WEAKEN and node.args[0].op is CONSTANT:
        return graph.constant(np.asarray(node.args[0].attrs["value"]).item())
    if node.op.elementwise:
        return _elementwise(node)
    if node.op in VIEWS:
        return _view(node)
    if node.op is CONCATENATE and (fits_kernels(node.dtype) or has_parts(node.dtype)):
        return _concatenation(node)
    if node.op is UPDATE and 0 not in node.shape and not all(x.length for x in key_spans(node.attrs["key"], node.dims)):
        return node.args[0]
    if node.op in _IDENTITIES and can_be_dropped(node.args[0]) and 0 not in node.shape and fits_kernels(node.dtype):
        return graph.broadcast_to(graph.constant(node.dtype.type(_IDENTITIES[node.op])), node.shape)
    if _unsuitable(node):
        return node
    if node.op in KERNEL_REDUCTIONS:
        return _reduction(node)
    if node.op in KERNEL_SCANS and node.args[0].dtype != node.dtype:
        return node.op(graph.astype(node.args[0], node.dtype), axis=node.attrs["axis"], dtype=node.dtype)
    if node.op is ACCUMULATE and node.attrs["ufunc"] in _RUNNING_EXTREMES and node.dtype.kind in "iuf":
        scan = _RUNNING_EXTREMES[node.attrs["ufunc"]]
        return scan(graph.astype(node.args[0], node.dtype), axis=node.attrs["axis"])
    if node.op is TOTAL_WEIGHT:
        return REQUIRE(node.args[0], graph.apply("not_equal", node.args[0], 0))
    if node.op is TAKE:
        source, *indices = node.args
        return GATHER(source, *map(in_range, indices, source.dims))
    return node


def _concatenation(node: Node) -> Node:
    axis = node.attrs["axis"]
    parts = tuple(graph.astype(x, node.dtype) for x in node.args if x.shape[axis] != 0 or not can_be_dropped(x))
    if len(parts) == 1:
        return parts[0]
    return CONCATENATE(*parts, **node.attrs) if parts and parts != node.args else node


def _elementwise(node: Node) -> Node:
    if node.op is CAST and node.args[0].dtype == node.dtype and not node.args[0].weak:
        return node.args[0]
    foldable = node.op.name in COSTS and node.op is not WATCH_FINITE and fits_kernels(node.dtype)
    if foldable and all(arg.op is CONSTANT for arg in node.args):
        with suppress(ValueError, OverflowError):  # it is raised when the plan runs
            return graph.constant(node.dtype.type(evaluate_node(node, [arg.attrs["value"] for arg in node.args])))
    dtypes = graph.operand_dtypes(node)
    if node.op is CAST or not all(dtype.kind in "biufcV" for dtype in dtypes):
        return node
    if node.op.name in COMPARISONS and (settled := _out_of_range_comparison(node, dtypes)) is not None:
        return settled
    if node.op is WHERE and node.args[0].op is CONSTANT:
        chosen = node.args[1 if node.args[0].attrs["value"] else 2]
        return graph.broadcast_to(_converted(chosen, node.dtype), node.shape)
    operands = [_converted(arg, dtype) for arg, dtype in zip(node.args, dtypes, strict=True)]
    if any(new is not old for new, old in zip(operands, node.args, strict=True)):
        return Node(node.op, tuple(operands), node.attrs, node.shape, node.dtype, node.origin)
    if is_library_call(node):
        return node
    if node.op.name == "power" and node.dtype.kind == "i":
        base, exponent = node.args
        is_checked = exponent.op is REQUIRE and exponent.args[1].op.name == "greater_equal"
        if not is_checked and not (exponent.op is CONSTANT and exponent.attrs["value"] >= 0):
            return node.op(base, REQUIRE(exponent, graph.apply("greater_equal", exponent, 0)))
    if node.op.name == "divide" and node.args[0].op in KERNEL_REDUCTIONS:
        return node  # a mean keeps its kernel when its length is a power of two
    return cheaper(node)


def _converted(x: Node, dtype: DType) -> Node:
    if x.op is CONSTANT and (x.weak or x.dtype != dtype):
        return graph.constant(np.asarray(x.attrs["value"]).astype(dtype)[()])
    if x.weak and x.dtype.kind == "i" and dtype.kind in "iu" and dtype != x.dtype:
        # NumPy refuses a Python integer that the other operand's dtype cannot hold.
        wide, narrow = graph.astype(x, INT64), graph.astype(x, dtype)
        fits = graph.apply("equal", narrow, wide)
        return REQUIRE(narrow, fits)
    return graph.astype(x.args[0] if x.op is WEAKEN else x, dtype)


def _out_of_range_comparison(node: Node, dtypes: tuple[DType, ...]) -> Node | None:
    """NumPy compares an array with a Python integer that its dtype cannot hold."""
    for position, (arg, dtype) in enumerate(zip(node.args, dtypes, strict=True)):
        if not arg.weak or dtype.kind not in "iu":
            continue
        if arg.op is not CONSTANT:
            return graph.rebuild(node, [graph.astype(a, INT64) if a is arg else a for a in node.args])
        if not np.iinfo(dtype).min <= arg.attrs["value"] <= np.iinfo(dtype).max:
            signs = [0, 0]
            signs[position] = 1 if arg.attrs["value"] > 0 else -1
            return graph.broadcast_to(evaluate_node(node, signs), node.shape)
    return None


def _view(node: Node) -> Node:
    (source,) = node.args
    if source.weak:
        return graph.rebuild(node, [_converted(source, node.dtype)])
    if node.op in (BROADCAST, RESHAPE) and source.shape == node.shape:
        return source
    if node.op is INDEX and all(entry == Slice() for entry in node.attrs["key"]):
        return source
    if node.op is RESHAPE and squeezed(source.dims) == squeezed(node.dims):
        bare = without_axes(source, tuple(axis for axis, length in enumerate(source.shape) if length == 1))
        return graph.index(bare, tuple(None if length == 1 else Slice() for length in node.shape))
    return node


def _reduction(node: Node) -> Node:
    (operand,), name, axes = node.args, node.op.name, node.attrs["axes"]
    working = operand.dtype
    if name in ("sum", "prod", "any", "all"):
        operand, working = graph.astype(operand, node.dtype), node.dtype
    if working == BOOL and name in ("sum", "max", "prod", "min"):
        name = "any" if name in ("sum", "max") else "all"
    if is_float(working) and working.itemsize < 4:
        working = FLOAT32
    elif working == BOOL and name.startswith("arg"):
        working = np.dtype(np.uint8)
    options = {"dtype": working} if name in ("sum", "prod") else {}
    attrs = {"axes": axes, "keepdims": True, **options}
    if node.args[0].dtype == working and name == node.op.name and attrs == node.attrs:
        return node
    result = graph.astype(REDUCTIONS[name](graph.astype(operand, working), **attrs), node.dtype)
    return result if node.attrs["keepdims"] else without_axes(result, axes)


def in_range(index: Node, length: int) -> Node:
    """The index, counted from the start. One that is out of range breaks a requirement, and reads element 0."""
    narrow = index.dtype.itemsize <= 4 and index.dtype != np.uint32 and length < 2**31
    position = graph.astype(index, INT32 if narrow else INT64)
    if index.op is IOTA and index.dims[0] <= length:
        return position
    if index.dtype.kind == "u" and np.iinfo(index.dtype).max < length:
        return position
    position = graph.where(graph.apply("less", position, 0), graph.apply("add", position, length), position)
    inside = graph.apply("less", graph.bitcast(position, f"u{position.dtype.itemsize}"), length)
    return REQUIRE(graph.where(inside, position, 0), inside)
