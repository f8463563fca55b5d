"""NumPy's functions on scalars and short vectors, as loops. Inside a loop these cost far less than a library call.

Each gives NumPy's very result. One that cannot take its arguments fails a `require`, and is then not used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require

_FEW = 256


def _rolled(a: Any, shift: Any, axis: Any) -> Any:
    require(isinstance(shift, (int, np.int64, np.int32)))
    result = np.empty_like(a)
    source, target = a.swapaxes(0, axis), result.swapaxes(0, axis)
    moved = int(shift) % max(len(source), 1)
    target[moved:] = source[: len(source) - moved]
    target[:moved] = source[len(source) - moved :]
    return result


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if not isinstance(axis, tuple):
        require(axis is not None or a.ndim == 1)
        return _rolled(a, shift, 0 if axis is None else axis)
    require(len(shift) == len(axis) == 2)
    return _rolled(_rolled(a, shift[0], axis[0]), shift[1], axis[1])


def delete(arr: Any, obj: Any) -> Any:
    require(arr.ndim == 1 and type(obj) in (int, np.int64))
    require(-len(arr) <= obj < len(arr))
    result, position = np.empty(len(arr) - 1, arr.dtype), obj % len(arr)
    result[:position] = arr[:position]
    result[position:] = arr[position + 1 :]
    return result


def insert(arr: Any, obj: Any, values: Any) -> Any:
    require(arr.ndim == 1 and type(obj) in (int, np.int64) and np.isscalar(values) and arr.dtype.kind == "f")
    require(-len(arr) <= obj <= len(arr))
    result, position = np.empty(len(arr) + 1, arr.dtype), obj + len(arr) if obj < 0 else obj
    result[:position] = arr[:position]
    result[position] = values
    result[position + 1 :] = arr[position:]
    return result


def repeat(a: Any, repeats: Any) -> Any:
    require((a.ndim, repeats.ndim, repeats.dtype.kind) == (1, 1, "i"))
    if len(a) > _FEW or len(a) != len(repeats) or not ((repeats >= 0) & (repeats < 2**20)).all():
        return np.repeat(a, repeats)
    result, start = np.empty(repeats.sum(), a.dtype), 0
    for k in range(len(a)):
        result[start : start + int(repeats[k])] = a[k]
        start += int(repeats[k])
    return result


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    require((x.ndim, x.dtype.kind) == (1, "i") and type(minlength) is int)
    require(weights is None or (weights.dtype == np.float64 and weights.shape == x.shape))
    if not 0 < len(x) <= _FEW:
        return np.bincount(x, weights, minlength)
    require(x.min() >= 0 and minlength >= 0)
    totals = np.zeros(max(int(x.max()) + 1, minlength), np.int64 if weights is None else np.float64)
    for k in range(len(x)):
        totals[x[k]] += 1 if weights is None else weights[k]
    return totals


def unravel_index(indices: Any, shape: Any) -> Any:
    require(isinstance(indices, (int, np.integer)) and type(indices) not in (bool, np.uint64))
    require(type(shape) is tuple and len(shape) in (2, 3))
    require(all([type(length) is int and length > 0 for length in shape]))  # noqa: C419
    rest, last = divmod(np.int64(indices), shape[-1])
    found = (rest, last) if len(shape) == 2 else (*divmod(rest, shape[1]), last)
    require(0 <= found[0] < shape[0])
    return found


def weighted_position(count: int, p: Any, uniform: float) -> int:
    """Returns what `choice` makes of one uniform draw."""
    require((p.shape, p.dtype) == ((count,), np.float64))
    total = running = np.float64(0)
    for weight in p:
        require(weight >= 0)
        total += weight
    require(abs(total - 1) < 1e-9)
    for position in range(count):
        running += p[position]
        if uniform < running / total:
            return position
    return count - 1


def weighted_positions(count: int, p: Any, uniforms: Any) -> Any:
    require((p.shape, p.dtype) == ((count,), np.float64))
    totals = np.cumsum(p)
    require((p >= 0).all() and abs(totals[-1] - 1) < 1e-9)
    return np.searchsorted(totals / totals[-1], uniforms, side="right")


# With the position of the argument that must change as the program runs. Otherwise a graph does better.
FUNCTIONS: dict[Any, tuple[Callable[..., Any], int]] = {
    np.roll: (roll, 1),
    np.delete: (delete, 1),
    np.insert: (insert, 1),
    np.bincount: (bincount, 0),
    np.repeat: (repeat, 1),
    np.unravel_index: (unravel_index, 0),
}
