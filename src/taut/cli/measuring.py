"""Running a set of reductions over flat blocks of values, in one fused pass for each block."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, Array, DType, fits_kernels, is_float, is_integer
from taut.graph import Node
from taut.runtime.program import Program

Measures = Callable[..., Sequence[Node]]


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "bc" or is_float(dtype) or is_integer(dtype)


def computable(block: Array) -> Array:
    """Real values in a dtype that kernels take, unchanged unless they are wider than float64."""
    if block.dtype.kind == "b":
        return block.view(np.uint8)
    if fits_kernels(block.dtype):
        return block
    if is_integer(block.dtype):
        return block.astype(np.int8)
    with np.errstate(all="ignore"):
        return block.astype(FLOAT32 if block.dtype.itemsize < 4 else FLOAT64)


def count(condition: Node) -> Node:
    """A block is short enough for int32, which takes half the registers."""
    return graph.reduce("sum", condition, dtype=np.int32)


def measure(measures: Measures, *operands: Array) -> list[Any]:
    """The Python numbers that `measures`, a function from nodes to rank-0 nodes, gives for these arrays."""
    program = _program(measures, tuple([(operand.shape, operand.dtype) for operand in operands]))
    return [
        result.item() for result in program(*[np.require(operand, requirements=["C", "A"]) for operand in operands])
    ]


@lru_cache(256)
def _program(measures: Measures, kinds: tuple[tuple[tuple[int, ...], DType], ...]) -> Program:
    inputs = [graph.input_node(f"x{number}", shape, dtype) for number, (shape, dtype) in enumerate(kinds)]
    return Program(measures(*inputs), inputs, [np.empty(shape, dtype) for shape, dtype in kinds])
