"""Finds arithmetic that can wrap around, which users of 8-bit and 16-bit images and rasters seldom mean."""

from taut import graph
from taut.dtypes import name_of
from taut.graph import Node

_CAN_WRAP = (
    "add", "subtract", "multiply", "power", "square", "negative", "left_shift", "matmul", "correlate", "convolve",
)  # fmt: skip


def wrapping_warning(result: Node) -> str | None:
    """About the first operation that computes in a narrow integer dtype."""
    for node in graph.topological([result]):
        if node.op.name in _CAN_WRAP and node.dtype.kind in "iu" and node.dtype.itemsize <= 2:
            problem = f"{node.op.name} is computed in {name_of(node.dtype)}, which can wrap around"
            return f"taut: warning: {problem}. To compute in floats, give --dtype float32."
    return None
