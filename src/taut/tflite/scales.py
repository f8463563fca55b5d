"""A tensor's quantization table, as QuantizationParams."""

import math
from collections.abc import Callable
from typing import Any

from taut.dtypes import FLOAT32, INT64, Array, DType
from taut.errors import SchemaError
from taut.quantization import QuantizationParams
from taut.tflite import fields
from taut.tflite.flatbuffer import INT32, UINT8, Table

_AFFINE, _CUSTOM, _BLOCKWISE, _MULTI_AXIS = range(4)


def is_custom(table: Table) -> bool:
    """Whether the codes' meaning is opaque: a vendor's own scheme, or one newer than this reader."""
    return table.scalar(fields.Quantization.DETAILS_TYPE, UINT8) not in (_AFFINE, _BLOCKWISE, _MULTI_AXIS)


def read_params(
    table: Table, shape: tuple[int, ...], dtype: DType, values_of: Callable[[int], Array]
) -> QuantizationParams | None:
    """`values_of` gives the flat values of another tensor in the subgraph, which is where blockwise scales are."""
    kind = table.scalar(fields.Quantization.DETAILS_TYPE, UINT8)
    try:
        if kind == _AFFINE:
            return _affine(table, shape, dtype)
        return None if is_custom(table) else _detailed(table, kind, shape, dtype, values_of)
    except SchemaError as error:
        raise table.error(f"has an invalid quantization: {str(error).partition(': ')[2]}") from error


def has_misplaced_axis(table: Table, shape: tuple[int, ...]) -> bool:
    """Some converters gave a depthwise convolution's rank-1 bias the axis of its rank-4 weights."""
    return len(shape) == 1 and table.scalar(fields.Quantization.AXIS, INT32) != 0


def _affine(table: Table, shape: tuple[int, ...], dtype: DType) -> QuantizationParams | None:
    scales = table.array(fields.Quantization.SCALE, FLOAT32)
    if not scales.size:
        return None
    zeros = table.array(fields.Quantization.ZERO_POINT, INT64)
    axis = 0 if has_misplaced_axis(table, shape) else table.scalar(fields.Quantization.AXIS, INT32)
    params = QuantizationParams(scales, zeros if zeros.size else 0, axis, dtype=dtype)
    params.grid_shape(shape)
    return params


def _detailed(
    table: Table, kind: int, shape: tuple[int, ...], dtype: DType, values_of: Callable[[int], Array]
) -> QuantizationParams:
    details = table.table(fields.Quantization.DETAILS)
    if details is None or not shape:
        raise table.error("has a blockwise or multi-axis quantization, but lacks its details or has no axes")
    block_size = details.scalar(fields.Details.BLOCK_SIZE, INT32)
    grid = _grid(details, kind, shape, block_size)

    def on_grid(field: int) -> Any:
        values = values_of(details.scalar(field, INT32))
        if values.size != math.prod(grid):
            raise table.error(f"needs {math.prod(grid)} scales and zero points, but their tensor has {values.size}")
        return values.reshape(grid)

    zeros = 0 if details.scalar(fields.Details.ZERO_POINTS, INT32) == -1 else on_grid(fields.Details.ZERO_POINTS)
    axis = 0 if len(grid) == 1 else None
    return QuantizationParams(on_grid(fields.Details.SCALES), zeros, axis, block_size or None, dtype)


def _grid(details: Table, kind: int, shape: tuple[int, ...], block_size: int) -> tuple[int, ...]:
    """How many scales there are along each axis. Blocks always run along the last."""
    if block_size < (kind == _BLOCKWISE):
        raise details.error(f"has quantization blocks of size {block_size}")
    grid = list(shape)
    if kind == _MULTI_AXIS:
        axes = details.integers(fields.Details.AXES)
        if list(axes) != [axis for axis in range(len(shape)) if axis in axes]:
            raise details.error(f"is quantized on the axes {axes[:8]}, which are not some of its {len(shape)} in order")
        grid = [length if axis in axes else 1 for axis, length in enumerate(shape)]
    elif (block := details.integers(fields.Details.BLOCK_SHAPE)) not in ((), (*(1,) * (len(shape) - 1), block_size)):
        raise details.error(f"has blocks of shape {block[:8]}; only blocks along the last axis can be read")
    if block_size:
        grid[-1] = -(-shape[-1] // block_size)
    return tuple(grid)
