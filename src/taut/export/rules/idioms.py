"""The portable operations that stand for idioms, for targets without a kernel that has taut's meaning."""

import numpy as np

from taut.dtypes import FLOAT32, INT32, is_float
from taut.export import portable
from taut.export.rules.values import NodeRule
from taut.export.target import Target
from taut.functions.gathers import take_along_axis
from taut.functions.ufuncs import expit
from taut.graph import Node, apply, astype, where
from taut.graph.leaves import DATA
from taut.graph.sizes import volume
from taut.quantization import code_range
from taut.tensors import to_node, wrap

_WITHIN_ROWS = ("bare_slice", "gather", "bare_gather", "bare_gather_rows", "relabel", "negative")


def _softmax(node: Node) -> Node:
    """TensorFlow's kernel gives zeros for a row that should be NaN."""
    x = wrap(node.args[0])
    defined = (x < np.inf).all(axis=-1, keepdims=True) & (x > -np.inf).any(axis=-1, keepdims=True)
    return where(to_node(defined), portable.make("bare_softmax", node.args, node.shape, node.dtype), np.nan)


def _is_scaled(x: Node) -> bool:
    factor = x.args[1].attrs["array"] if x.op.name == "multiply" and x.args[1].op is DATA else 0
    return bool(np.all(np.isfinite(factor) & (factor != 0))) and x.shape == x.args[0].shape


def _is_from_softmax(x: Node) -> bool:
    """Whether each row has the values of one row of a softmax, or their multiples. Those are all NaN or none is."""
    mixes_rows = False
    while x.op.name not in ("softmax", "log_softmax"):
        if x.op.name in ("bare_reshape", "bare_expand"):
            mixes_rows |= x.shape[-1:] != x.args[0].shape[-1:]
        elif x.op.name not in _WITHIN_ROWS and not _is_scaled(x):
            return False
        x = x.args[0]
    return not mixes_rows or volume(x.shape[:-1]) == 1


def _top(node: Node) -> Node | None:
    x, count = node.args

    def places(keys: Node) -> Node:
        return portable.make("bare_top", (keys, count), node.shape, INT32)

    if not is_float(x.dtype) or _is_from_softmax(x):
        return places(x)
    missing, edge = apply("isnan", x), np.inf if node.attrs["nan_first"] else -np.inf
    keys = where(missing, edge, x)
    found, at_edge = places(keys), apply("equal", keys, edge)
    # NaN has tied with an infinity. Those of either take the same ranks in an order that tells only them apart.
    kinds = apply("add", astype(missing, FLOAT32), astype(at_edge, FLOAT32))
    apart = places(kinds if edge > 0 else apply("negative", kinds))
    return where(take_along_axis(at_edge, found, -1), apart, found)


def quantize(node: Node, target: Target) -> Node:
    """The operands are the real values, and the whole numbers of steps that they round to."""
    (x, steps), scale, zero = node.args, node.attrs["scale"], node.attrs["zero_point"]
    low, high = code_range(node.dtype)

    def bare(name: str, real: Node) -> Node:
        return portable.make(name, (real,), node.shape, node.dtype, scale=scale, zero_point=zero)

    def clamped(values: Node, least: float, greatest: float) -> Node:
        return apply("minimum", apply("maximum", values, least), greatest)

    if "bare_quantize_exactly" in target.kernels and node.attrs["even"] and node.dtype.itemsize == 1:
        return bare("bare_quantize_exactly", where(apply("isnan", x), 0, x))
    if "bare_quantize" in target.kernels:
        # Whole steps leave no tie for the kernels to disagree on, and some wrap what does not fit an int32.
        return bare("bare_quantize", apply("multiply", clamped(steps, -(2.0**17), 2.0**17), scale))
    return astype(clamped(apply("add", steps, zero), low, high), node.dtype)


RULES: dict[str, NodeRule] = {
    "softmax": _softmax,
    "sigmoid": lambda node: expit(node.args[0]),
    "top": _top,
}
