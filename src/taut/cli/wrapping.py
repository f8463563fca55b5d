"""Integer arithmetic that does not wrap around, which users of 8-bit and 16-bit images and rasters never mean.

Nor do they mean arithmetic in a dtype that is only for storage: in float8, the mean of many ones is 0.
"""

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, INT64, DType, fits_kernels, is_float, is_integer
from taut.formats.casting import checked_cast
from taut.graph import Node
from taut.graph.leaves import CONSTANT

_CAN_WRAP = (
    "add", "subtract", "multiply", "power", "square", "negative", "absolute", "left_shift", "matmul", "dot",
    "correlate", "convolve", "einsum", "tensordot", "lcm", "floor_divide",
)  # fmt: skip
_INTERPOLATE = ("percentile", "quantile", "nanpercentile", "nanquantile")  # by a difference in the values' dtype
_NEED_THEIR_WIDTH = ("invert", "bitcast", "bitwise_count")
_ONLY_MOVE = ("astype", "broadcast_to", "concatenate", "index", "reshape", "take", "transpose", "where")
_REMEDY = "give a wider --dtype, such as float64, or --wrap to wrap around"


def narrowed(x: Node, dtype: DType) -> Node:
    """A result in the dtype that NumPy gives it, or an error as it runs if that cannot hold it."""
    return checked_cast(x, dtype, "error in eval: the result", _REMEDY)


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


def without_wrapping(result: Node) -> Node:
    """The formula with its integer arithmetic in int64. Integers that come from that stay wide, and floats do not."""

    def visit(node: Node, args: list[Node]) -> Node:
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
