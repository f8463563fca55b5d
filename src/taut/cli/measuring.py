"""Running a set of reductions over flat blocks of values, in one fused pass for each block unless the work is small."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, Array, DType, fits_kernels, is_float, is_integer
from taut.execution import CompiledGraph
from taut.graph import Node, reference

Measures = Callable[..., Sequence[Node]]  # from a node for each operand to nodes of rank 0
Measure = Callable[..., list[Any]]  # from measures and their operands' arrays to Python numbers
Kinds = tuple[tuple[tuple[int, ...], DType], ...]

WORTH_COMPILING = 1 << 22  # NumPy measures fewer values sooner than the compiler loads
_SAFE_EXPONENT = 400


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


def power_to_remove(largest: float) -> int:
    """The power of 2 by which to divide values up to this size, so that their squares neither overflow nor vanish."""
    return exponent if abs(exponent := math.frexp(largest)[1]) > _SAFE_EXPONENT else 0


def count(condition: Node) -> Node:
    """A block is short enough for int32, which takes half the registers."""
    return graph.reduce("sum", condition, dtype=np.int32)


def measure_for(volume: int) -> Measure:
    """How to run the measures for this many values of one dtype, in all the tensors that a command reads."""
    return _in_kernels if volume >= WORTH_COMPILING else _in_numpy


def _in_kernels(measures: Measures, *operands: Array) -> list[Any]:
    program = _program(measures, _kinds(operands))
    return [result.item() for result in program(*[np.require(x, requirements=["C", "A"]) for x in operands])]


def _in_numpy(measures: Measures, *operands: Array) -> list[Any]:
    outputs, inputs = _graph(measures, _kinds(operands))
    return [result.item() for result in reference.evaluate(outputs, dict(zip(inputs, operands, strict=True)))]


def _kinds(operands: Sequence[Array]) -> Kinds:
    return tuple([(operand.shape, operand.dtype) for operand in operands])


@lru_cache(256)
def _graph(measures: Measures, kinds: Kinds) -> tuple[Sequence[Node], list[Node]]:
    inputs = [graph.input_node(f"x{number}", shape, dtype) for number, (shape, dtype) in enumerate(kinds)]
    return measures(*inputs), inputs


@lru_cache(256)
def _program(measures: Measures, kinds: Kinds) -> CompiledGraph:
    return CompiledGraph(*_graph(measures, kinds), [np.empty(shape, dtype) for shape, dtype in kinds])
