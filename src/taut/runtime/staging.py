"""Makes arrays of any layout into inputs that a plan accepts, copying only those that need it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import Array, DType, name_of
from taut.errors import SchemaError
from taut.graph import Node
from taut.graph.sizes import describe_shape
from taut.planner.indices import may_overlap_itself


class Layout(NamedTuple):
    """What a plan depends on, besides the graph."""

    strides: tuple[tuple[int, ...], ...]  # in elements
    twins: tuple[tuple[int, int], ...]  # an input that is only read, and a written one that is the very same array


def stage(nodes: Sequence[Node], values: Sequence[Any], written: Sequence[int]) -> tuple[list[Array], Layout]:
    """An array for each value. A written one that is not the value itself must be copied back afterwards."""
    for position in written:
        if not isinstance(values[position], np.ndarray) or not values[position].flags.writeable:
            raise ValueError("assignment destination is read-only")
    arrays = [_regular(node, value) for node, value in zip(nodes, values, strict=True)]
    twins: dict[int, int] = {}
    crowded = []
    for target in written:
        near = [k for k, array in enumerate(arrays) if k != target and np.may_share_memory(array, arrays[target])]
        same = [k for k in near if k not in written and is_same(arrays[k], arrays[target])]
        array = arrays[target]
        if same != near or (array.size and may_overlap_itself(array.shape, _steps(array))):
            crowded.append(target)
        else:
            twins |= dict.fromkeys(same, target)
    for target in crowded:
        arrays[target] = arrays[target].copy()
    return arrays, Layout(tuple(map(_steps, arrays)), tuple(twins.items()))


def _regular(node: Node, value: Any) -> Array:
    """The value as an aligned array in native byte order, whose strides are whole elements."""
    array = np.asarray(value, node.dtype if type(value) in (int, float, complex) else None)
    if array.shape != node.shape or (array.dtype != node.dtype and array.dtype.newbyteorder("=") != node.dtype):
        found = f"{describe_shape(array.shape)} {name_of(array.dtype)}"
        raise SchemaError(f"error in eval: {node.attrs.get('name', 'an input')} is {found}, not {node.describe()}")
    flags = array.flags
    whole = flags.forc or all(stride % array.itemsize == 0 for stride in array.strides)
    return array if whole and flags.aligned and array.dtype.isnative else array.astype(node.dtype)


def is_same(a: Array, b: Array) -> bool:
    return a is b or (a.ctypes.data, a.shape, a.strides, a.dtype) == (b.ctypes.data, b.shape, b.strides, b.dtype)


def _steps(array: Array) -> tuple[int, ...]:
    return tuple([stride // (array.itemsize or 1) for stride in array.strides])


def allocate(shape: Sequence[int], strides: Sequence[int], dtype: DType) -> Array:
    """A new array. Its strides are given in elements."""
    return np.ndarray(shape, dtype, strides=None if 0 in shape else [stride * dtype.itemsize for stride in strides])
