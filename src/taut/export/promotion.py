"""Changes of dtype: NumPy's implicit ones made explicit, and exact detours around dtypes that a runtime lacks."""

import numpy as np

from taut.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, name_of
from taut.export.target import HALVES, NARROW, value_operands, value_positions
from taut.graph import Node, apply, astype, data, operand_dtypes
from taut.graph.elementwise import CAST, COMPARISONS
from taut.graph.leaves import CONSTANT, DATA
from taut.graph.movement import CONCATENATE

_ON_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "bitwise_and"), "logical_and"),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), "not_equal"),
    "invert": "logical_not",
}
_WIDER = {
    **dict.fromkeys(("bool", *NARROW), INT32),
    **dict.fromkeys(("int32", "uint32"), INT64),
    **dict.fromkeys(HALVES, FLOAT32),
}
# These give the same bits whether the top bit is a sign or not, so uint64 may pass through int64.
_BLIND_TO_SIGN = frozenset(
    {"add", "subtract", "multiply", "negative", "equal", "not_equal", "where", "transpose", "concatenate"}
    | {f"bitwise_{name}" for name in ("and", "or", "xor")}
    | {f"bare_{name}" for name in ("sum", "prod", "cumsum", "cumprod", "matmul")}
    | {f"bare_{name}" for name in ("reshape", "broadcast", "slice", "gather", "scatter", "shape")}
    | {"gather", "bare_expand", "bare_gather_rows", "bare_place", "put", "paste"}
)
_OWN_RESULT_DTYPE = COMPARISONS | {"isnan", "isinf", "isfinite", "signbit", "bitwise_count"}
_OWN_RESULT_DTYPE |= {"bare_argmax", "bare_argmin", "bare_shape", "bare_top", "top"}
_NEVER_ROUND = COMPARISONS | {"absolute", "negative", "floor", "ceil", "rint", "trunc", "isnan", "isinf", "isfinite"}
_NEVER_ROUND |= {"where", "maximum", "minimum"}
# A float32 compares with a float64 on its right as with the next float32 above that, or else below it.
_ROUNDS_LIMIT_UP = {"less": True, "greater_equal": True, "less_equal": False, "greater": False}


def _fits(x: Node, dtype: DType) -> bool:
    return x.op is CONSTANT and np.iinfo(dtype).min <= x.attrs["value"] <= np.iinfo(dtype).max


def _computed_in(node: Node) -> tuple[DType, ...]:
    if node.op is CONCATENATE:
        return (node.dtype,) * len(node.args)
    if node.op.name.startswith("logical_"):
        return (BOOL,) * len(node.args)
    dtypes = operand_dtypes(node)
    compares_integers = node.op.name in COMPARISONS and dtypes[0].kind in "iu"
    if compares_integers and any(x.weak and not _fits(x, dtypes[0]) for x in node.args):
        # NumPy compares with a Python integer by value, even one that the other operand's dtype cannot hold.
        return tuple(x.dtype if x.dtype == np.uint64 else INT64 for x in node.args)
    return dtypes


def promoted(node: Node) -> Node | None:
    """The same node on operands that already have the dtypes it computes in, or None if its own do."""
    if node.op is CAST or not (node.op.elementwise or node.op is CONCATENATE):
        return None
    args = tuple(astype(x, dtype) for x, dtype in zip(node.args, _computed_in(node), strict=True))
    if args[0].dtype == BOOL and node.op.name in _ON_BOOLEANS:
        return apply(_ON_BOOLEANS[node.op.name], *args)
    return None if args == node.args else Node(node.op, args, node.attrs, node.shape, node.dtype)


def narrowed(node: Node) -> Node:
    """The node with a float32 result in place of a float64 one. Its operands must be narrowed already."""
    if node.dtype != FLOAT64:
        return node
    if node.op is DATA:
        with np.errstate(over="ignore"):
            return data(node.attrs["array"].astype(FLOAT32))
    attrs = {**node.attrs, "dtype": FLOAT32} if "dtype" in node.attrs else node.attrs
    return Node(node.op, node.args, attrs, node.shape, FLOAT32, node.origin)


def _as_single(x: Node) -> Node | None:
    """A lowered float64 node as float32, if that loses nothing."""
    if x.op is DATA:
        return single if np.array_equal((single := narrowed(x)).attrs["array"], x.attrs["array"], True) else None
    return x.args[0] if x.op.name == "bare_astype" and x.args[0].dtype == FLOAT32 else None


def _rounded_towards(x: Node, end: float) -> Node:
    exact, nearest = x.attrs["array"], narrowed(x).attrs["array"]
    falls_short = nearest < exact if end > 0 else nearest > exact
    with np.errstate(over="ignore"):
        return data(np.where(falls_short, np.nextafter(nearest, FLOAT32.type(end)), nearest))


def in_singles(node: Node) -> Node | None:
    """The same result without float64, for an operation that never rounds, on values that came from float32."""
    args = [_as_single(x) if x.dtype == FLOAT64 else x for x in node.args]
    for k, x in enumerate(node.args) if node.op.name in _ROUNDS_LIMIT_UP else ():
        if x.op is DATA and x.dtype == FLOAT64:
            args[k] = _rounded_towards(x, np.inf if _ROUNDS_LIMIT_UP[node.op.name] == bool(k) else -np.inf)
    if node.op.name not in _NEVER_ROUND or None in args or all(x.dtype != FLOAT64 for x in node.args):
        return None
    dtype = FLOAT32 if node.dtype == FLOAT64 else node.dtype
    return astype(Node(node.op, tuple(filter(None, args)), node.attrs, node.shape, dtype), node.dtype)


def widened(node: Node) -> Node | None:
    """The same result, computed in a wider dtype. Integers wrap as they should when they are narrowed again."""
    name, dtypes = node.op.name, {name_of(x.dtype) for x in value_operands(node)}
    if len(dtypes) != 1 or name in ("astype", "bitcast", "bare_astype", "quantize"):
        return None
    narrow = dtypes.pop()
    wide = INT64 if narrow == "uint64" and name in _BLIND_TO_SIGN else _WIDER.get(narrow)
    if wide is None:
        return None
    values = value_positions(node)
    args = tuple(astype(x, wide) if position in values else x for position, x in enumerate(node.args))
    result = Node(node.op, args, node.attrs, node.shape, node.dtype if name in _OWN_RESULT_DTYPE else wide)
    return astype(result, node.dtype)
