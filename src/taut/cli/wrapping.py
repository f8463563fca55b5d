"""Integer arithmetic that does not wrap around, which users of 8-bit and 16-bit images and rasters never mean.

Nor do they mean arithmetic in a dtype that is only for storage: in float8, the mean of many ones is 0, and in
float16 their sum is infinite.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import BOOL, FLOAT32, INT64, DType, fits_kernels, is_float, is_integer
from taut.errors import ExpressionError, TautError
from taut.formats.casting import checked_cast
from taut.formula import parse
from taut.graph import Node
from taut.graph.leaves import CONSTANT

_CAN_WRAP = (
    "add", "subtract", "multiply", "power", "square", "negative", "absolute", "left_shift", "matmul", "dot",
    "correlate", "convolve", "einsum", "tensordot", "lcm", "gcd", "floor_divide",
)  # fmt: skip
_INTERPOLATE = ("percentile", "quantile", "nanpercentile", "nanquantile")  # by a difference in the values' dtype
_TOTALS = (
    "sum", "prod", "cumsum", "cumprod", "mean", "var", "std", "nanmean", "nanvar", "nanstd", "matmul", "dot",
    "correlate", "convolve", "einsum", "tensordot",
)  # fmt: skip
_NEED_THEIR_WIDTH = ("invert", "bitcast", "bitwise_count", "nextafter", "spacing")
_ONLY_MOVE = ("astype", "broadcast_to", "concatenate", "index", "reshape", "take", "transpose", "where")
_REMEDY = "give a wider --dtype, such as float64, or --wrap to wrap around"


def narrowed(x: Node, dtype: DType) -> Node:
    """A result in the dtype that NumPy gives it, or an error as it runs if that cannot hold it."""
    return checked_cast(x, dtype, "error in eval: the result", _REMEDY)


def parsed_with_any_number(formula: str, values: Mapping[str, Any]) -> Node:
    """NumPy refuses a number that a tensor's integers cannot hold, as in `x * 256`. Such a formula is in int64."""
    try:
        return parse(formula, values)
    except ExpressionError:
        narrow = {
            k: x for k, x in values.items() if isinstance(x, Node) and is_integer(x.dtype) and x.dtype.itemsize < 8
        }
        with suppress(TautError):
            result = parse(formula, {**values, **{name: graph.astype(x, INT64) for name, x in narrow.items()}})
            if not any(x.op.name in _NEED_THEIR_WIDTH and x.dtype != BOOL for x in graph.topological([result])):
                return result
        raise


def _can_wrap(node: Node, args: list[Node]) -> bool:
    """uint64, as a sum of unsigned values is, is wide enough for all but a result below zero."""
    if node.op.name == "where" and node.dtype.kind in "iu":  # which wraps a number, such as -1 for no data
        limits = np.iinfo(node.dtype)
        return any(x.op is CONSTANT and not limits.min <= x.attrs["value"] <= limits.max for x in args[1:])
    if node.op.name not in _CAN_WRAP or node.dtype.kind not in "iu" or node.dtype == INT64:
        return False
    has_signed_operand = any(arg.dtype.kind == "i" and not arg.weak for arg in args)
    return node.dtype != np.uint64 or node.op.name in ("subtract", "negative") or has_signed_operand


def _as_before(x: Node, dtype: DType) -> Node:
    """NumPy gives a function of 8-bit integers in float16, which may not hold that of their sums and products."""
    return narrowed(x, dtype) if dtype == np.float16 else graph.astype(x, dtype)


def _is_for_storage(dtype: DType) -> bool:
    return dtype.itemsize == 1 and not fits_kernels(dtype) and (is_float(dtype) or is_integer(dtype))


def _widened(x: Node) -> Node:
    return graph.astype(x, FLOAT32 if is_float(x.dtype) else INT64) if _is_for_storage(x.dtype) else x


def _rounds_total(node: Node) -> bool:
    """Whether this cast is the last step of a function such as `nanmean` or `vecdot`, and not the user's own."""
    if node.op.name != "astype" or (total := node.args[0]).op.name not in _TOTALS:
        return False
    is_dot = total.args[0].op.name == "multiply" and total.args[0].dtype == node.dtype
    return node.dtype == np.float16 or (is_dot and is_integer(node.dtype) and is_integer(total.dtype))


def _in_float32(node: Node, args: list[Node]) -> Node:
    if node.op.name in _ONLY_MOVE or not args:
        return graph.rebuild(node, args)
    args = [graph.astype(x, FLOAT32) if x.dtype == np.float16 else x for x in args]
    rebuilt = graph.rebuild(node, args, {**node.attrs, "dtype": FLOAT32} if "dtype" in node.attrs else None)
    return graph.astype(rebuilt, FLOAT32)


def without_wrapping(result: Node) -> Node:
    """The formula with its integer arithmetic in int64, and if it takes a total, its float16 in float32."""
    has_totals = any(node.op.name in _TOTALS for node in graph.topological([result]))

    def visit(node: Node, args: list[Node]) -> Node:
        if _rounds_total(node):
            return graph.astype(args[0], FLOAT32 if is_float(node.dtype) else INT64)
        if has_totals and node.dtype == np.float16 and node.op.name not in _NEED_THEIR_WIDTH:
            return _in_float32(node, args)
        if node.op.name not in _ONLY_MOVE:
            args = list(map(_widened, args))
        if _can_wrap(node, args):
            args = [arg if arg.weak or arg.dtype.kind not in "biu" else narrowed(arg, INT64) for arg in args]
        elif node.op.name in _INTERPOLATE and args[0].dtype.kind == "i" and args[0].dtype != INT64:
            args[0] = graph.astype(args[0], f"i{2 * args[0].dtype.itemsize}")
        elif node.op.name in _NEED_THEIR_WIDTH:
            args = [narrowed(new, old.dtype) for new, old in zip(args, node.args, strict=True)]
        rebuilt = graph.rebuild(node, args)
        stays_wide = _is_for_storage(node.dtype) or (node.dtype.kind in "iu" and rebuilt.dtype.kind in "iu")
        return rebuilt if stays_wide or rebuilt is node else _as_before(rebuilt, node.dtype)

    return graph.interpret([result], visit)[0]
