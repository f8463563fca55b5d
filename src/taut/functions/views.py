"""Functions whose results are views of their operand in NumPy. Each is made of the graph's views alone."""

import operator
from collections.abc import Sequence
from typing import Any

from taut import graph
from taut.errors import SchemaError
from taut.functions.operands import Unsupported, along, concrete, fixed, part, stretched, tensor
from taut.graph import Node, Operand, sizes
from taut.graph.movement import as_shape, normalize_axes, normalize_axis

__all__ = [
    "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_to", "diagonal", "dsplit",
    "expand_dims", "flip", "fliplr", "flipud", "hsplit", "matrix_transpose", "moveaxis", "ravel", "real", "reshape",
    "rollaxis", "rot90", "sliding_window_view", "split", "squeeze", "swapaxes", "transpose", "unstack", "vsplit",
]  # fmt: skip


def reshape(a: Operand, /, shape: Any, order: str | None = "C") -> Node:
    x = tensor(a)
    if order == "F":
        return graph.transpose(graph.reshape(graph.transpose(x), as_shape(shape)[::-1]))
    if order not in ("C", None) and (x.ndim > 1 or order not in ("A", "K")):
        raise Unsupported(f"order={order!r} depends on the layout in memory")
    return graph.reshape(x, shape)


def ravel(a: Operand, order: str | None = "C") -> Node:
    x = tensor(a)
    return x if x.ndim == 1 and order == "C" else reshape(x, sizes.volume(x.shape), order)


def transpose(a: Operand, axes: Sequence[int] | None = None) -> Node:
    return graph.transpose(tensor(a), None if axes is None else tuple(axes))


def swapaxes(a: Operand, axis1: int, axis2: int) -> Node:
    x = tensor(a)
    first, second = normalize_axis("swapaxes", axis1, x.ndim), normalize_axis("swapaxes", axis2, x.ndim)
    return graph.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def _with_rank(operation: str, a: Operand, least: int) -> Node:
    x = tensor(a)
    if x.ndim < least:
        raise SchemaError(f"error in {operation}: {x.describe()} has fewer than {least} axes")
    return x


def matrix_transpose(x: Operand, /) -> Node:
    return swapaxes(_with_rank("matrix_transpose", x, 2), -1, -2)


def moveaxis(a: Operand, source: Any, destination: Any) -> Node:
    x = tensor(a)
    sources, targets = normalize_axes("moveaxis", source, x.ndim), normalize_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(targets):
        raise SchemaError(f"error in moveaxis: axes {source} cannot move to {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return x if order == sorted(order) else graph.transpose(x, order)


def rollaxis(a: Operand, axis: int, start: int = 0) -> Node:
    x = tensor(a)
    axis = normalize_axis("rollaxis", axis, x.ndim)
    start = x.ndim if start == x.ndim else normalize_axis("rollaxis", start, x.ndim)
    return moveaxis(x, axis, start - (axis < start))


def squeeze(a: Operand, axis: Any = None) -> Node:
    x = tensor(a)
    if axis is None or (not x.ndim and axis in (0, -1)):
        axis = [k for k, dim in enumerate(x.shape) if fixed(dim, "squeeze without `axis`") == 1]
    axes = normalize_axes("squeeze", axis, x.ndim)
    if any(x.shape[k] != 1 for k in axes):
        raise SchemaError(f"error in squeeze: axis {axis} of {x.describe()} does not have length 1")
    return graph.index(x, tuple(0 if k in axes else slice(None) for k in range(x.ndim)))


def expand_dims(a: Operand, axis: Any) -> Node:
    x, listed = tensor(a), axis if isinstance(axis, (tuple, list)) else (axis,)
    axes = normalize_axes("expand_dims", listed, rank := x.ndim + len(listed))
    return graph.index(x, tuple(None if k in axes else slice(None) for k in range(rank)))


def _at_least(arys: tuple[Operand, ...], new_axes: list[tuple[int, ...]]) -> Any:
    results = tuple(expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in map(tensor, arys))
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Operand) -> Any:
    return _at_least(arys, [(0,)])


def atleast_2d(*arys: Operand) -> Any:
    return _at_least(arys, [(0, 1), (0,)])


def atleast_3d(*arys: Operand) -> Any:
    return _at_least(arys, [(0, 1, 2), (0, 2), (2,)])


def broadcast_to(array: Operand, shape: Any) -> Node:
    return graph.broadcast_to(tensor(array), shape)


def broadcast_arrays(*args: Operand) -> tuple[Node, ...]:
    nodes = [tensor(x) for x in args]
    shape = sizes.broadcast_shapes("broadcast_arrays", (), *(x.shape for x in nodes))
    return tuple(stretched(x, shape) for x in nodes)


def flip(m: Operand, axis: Any = None) -> Node:
    x = tensor(m)
    axes = normalize_axes("flip", axis, x.ndim)
    return graph.index(x, tuple(slice(None, None, -1 if k in axes else None) for k in range(x.ndim)))


def fliplr(m: Operand) -> Node:
    return flip(_with_rank("fliplr", m, 2), 1)


def flipud(m: Operand) -> Node:
    return flip(_with_rank("flipud", m, 1), 0)


def rot90(m: Operand, k: int = 1, axes: Sequence[int] = (0, 1)) -> Node:
    x, turns = tensor(m), operator.index(k) % 4
    first, second = normalize_axes("rot90", tuple(axes), x.ndim)
    flipped = flip(x, [(), second, (first, second), first][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def sliding_window_view(x: Operand, window_shape: Any, axis: Any = None) -> Node:
    result, lengths = tensor(x), as_shape(window_shape)
    listed = range(result.ndim) if axis is None else axis if isinstance(axis, (tuple, list)) else (axis,)
    axes = [normalize_axis("sliding_window_view", k, result.ndim) for k in listed]
    if len(axes) != len(lengths):
        raise SchemaError(f"error in sliding_window_view: {len(lengths)} lengths were given for {len(axes)} axes")
    if 0 in lengths:
        raise Unsupported("a window is empty")
    for k, length in zip(axes, lengths, strict=True):
        result = graph.windows(result, fixed(length, "sliding_window_view"), k)
    return result


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Node, ...]:
    node = _with_rank("unstack", x, 1)
    axis = normalize_axis("unstack", axis, node.ndim)
    return tuple(graph.index(node, along(axis, k)) for k in range(fixed(node.shape[axis], "unstack")))


def array_split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    x, cuts = tensor(ary), concrete(indices_or_sections, "the places of a split")
    axis = normalize_axis("split", axis, x.ndim)
    if not hasattr(cuts, "__len__"):
        if operator.index(cuts) <= 0:
            raise SchemaError(f"error in split: {cuts} is not a number of sections")
        each, extra = divmod(fixed(x.shape[axis], "split"), cuts)
        cuts = [k * each + min(k, extra) for k in range(1, cuts)]
    return [part(x, axis, start, stop) for start, stop in zip([None, *cuts], [*cuts, None], strict=True)]


def split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    x, cuts = tensor(ary), concrete(indices_or_sections, "the places of a split")
    if not hasattr(cuts, "__len__") and fixed(x.shape[normalize_axis("split", axis, x.ndim)], "split") % cuts:
        raise SchemaError(f"error in split: axis {axis} of {x.describe()} has no {cuts} equal sections")
    return array_split(x, cuts, axis)


def vsplit(ary: Operand, indices_or_sections: Any) -> list[Node]:
    return split(_with_rank("vsplit", ary, 2), indices_or_sections, 0)


def hsplit(ary: Operand, indices_or_sections: Any) -> list[Node]:
    x = _with_rank("hsplit", ary, 1)
    return split(x, indices_or_sections, min(1, x.ndim - 1))


def dsplit(ary: Operand, indices_or_sections: Any) -> list[Node]:
    return split(_with_rank("dsplit", ary, 3), indices_or_sections, 2)


def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    x, shift = moveaxis(_with_rank("diagonal", a, 2), (axis1, axis2), (-2, -1)), operator.index(offset)
    rows, columns = (fixed(dim, "diagonal") for dim in x.shape[-2:])
    length = max(0, min(rows + min(shift, 0), columns - max(shift, 0)))
    start, flat = max(shift, -shift * columns), graph.reshape(x, (*x.shape[:-2], rows * columns))
    return part(flat, flat.ndim - 1, start, start + length * (columns + 1), columns + 1)


def real(val: Operand) -> Node:
    x = tensor(val)
    if x.dtype.kind == "c":
        raise Unsupported("the graph has no views into complex numbers")
    return x
