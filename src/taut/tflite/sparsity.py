"""Sparse tensors: a tree with one level for each axis and block axis, whose leaves are the stored values."""

import math

import numpy as np

from taut.dtypes import INT32, INT64, Array
from taut.tflite import fields
from taut.tflite.flatbuffer import INT32 as INT32_FIELD
from taut.tflite.flatbuffer import UINT8, Table

# A few corrupt bytes must not be able to ask for terabytes.
ALWAYS_ALLOWED_ELEMENTS = 2**24
MOST_ELEMENTS_PER_STORED_BYTE = 1000

_INDEX_DTYPES = {1: INT32, 2: np.dtype(np.uint16), 3: np.dtype(np.uint8)}


def stored_positions(sparsity: Table, shape: tuple[int, ...], stored_bytes: int) -> Array:
    """The flat position, in the dense tensor, of each stored value."""
    volume = math.prod(shape)
    if volume > (limit := max(ALWAYS_ALLOWED_ELEMENTS, MOST_ELEMENTS_PER_STORED_BYTE * stored_bytes)):
        raise sparsity.error(f"would expand from {stored_bytes} bytes to {volume} elements; the limit is {limit}")
    positions = np.zeros(min(volume, 1), INT64)
    for level, length, stride in _levels(sparsity, shape) if volume else ():
        if level.scalar(fields.Level.FORMAT, UINT8):
            positions = _compressed_children(level, positions, length, stride)
        elif level.scalar(fields.Level.DENSE_SIZE, INT32_FIELD) == length:
            positions = (positions[:, None] + np.arange(length) * stride).ravel()
        else:
            raise sparsity.error(f"has a dense level whose size is not its axis's, {length}")
        if len(positions) > volume:
            raise sparsity.error(f"stores more values than its {volume} elements")
    return positions


def _levels(sparsity: Table, shape: tuple[int, ...]) -> list[tuple[Table, int, int]]:
    """Each level, outermost first, with its length and its stride in the dense tensor."""
    order = sparsity.integers(fields.Sparsity.TRAVERSAL_ORDER)
    blocked = sparsity.integers(fields.Sparsity.BLOCK_MAP)
    levels = sparsity.tables(fields.Sparsity.LEVELS, f"{sparsity.what}, sparse level")
    rank = len(shape)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order) or len(blocked) > rank:
        raise sparsity.error(f"has a sparse traversal that does not visit each of its {rank} axes and its blocks once")
    lengths, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for block_axis, axis in enumerate(blocked, rank):
        size = levels[order.index(block_axis)].scalar(fields.Level.DENSE_SIZE, INT32_FIELD)
        if not 0 <= axis < rank or size < 1 or lengths[axis] % size:
            raise sparsity.error(f"has sparse blocks of {size} that do not tile axis {axis} of {shape}")
        lengths.append(size)
        strides.append(strides[axis])
        lengths[axis] //= size
        strides[axis] *= size
    return [(level, lengths[axis], strides[axis]) for level, axis in zip(levels, order, strict=True)]


def _compressed_children(level: Table, parents: Array, length: int, stride: int) -> Array:
    """Parent p has the children `indices[segments[p]:segments[p + 1]]`."""
    segments, indices = _index_vector(level, fields.Level.SEGMENTS), _index_vector(level, fields.Level.INDICES)
    counts = np.diff(segments)
    if len(segments) != len(parents) + 1 or segments[0] or segments[-1] != len(indices) or (counts < 0).any():
        raise level.error(f"has segments that do not share {len(indices)} indices among {len(parents)} rows")
    if ((indices < 0) | (indices >= length)).any():
        raise level.error(f"has an index outside its axis of {length}")
    children: Array = np.repeat(parents, counts) + indices * stride
    return children


def _index_vector(level: Table, field: int) -> Array:
    dtype, vector = _INDEX_DTYPES.get(level.scalar(field - 1, UINT8)), level.table(field)
    if dtype is None or vector is None:
        raise level.error("lacks its segments or indices")
    return vector.array(fields.IndexVector.VALUES, dtype).astype(INT64)
