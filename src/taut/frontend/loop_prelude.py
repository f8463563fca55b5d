"""NumPy's functions on scalars and short vectors, as loops. Inside a loop these cost far less than a library call.

Each gives NumPy's very result. One that cannot take its arguments fails a `require`, and is then not used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require

_SHORT = 40


def _is_real(array: Any) -> bool:
    return array.ndim == 1 and array.dtype.kind in "if" and array.dtype.itemsize > 2


def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    require(_is_real(a) and np.isscalar(v) and side in ("left", "right"))
    key, low, count = np.asarray(v)[()], 0, len(a)
    require(key.dtype.kind in "if")
    if key != key or count == 0:
        return np.searchsorted(a, key, side)
    while count > 1:  # its turns do not depend on the data, so no branch is guessed wrong
        half = count // 2
        item = a[low + half - 1]
        low, count = low + half * int(item < key if side == "left" else item <= key), count - half
    return np.int64(low + int(a[low] < key if side == "left" else a[low] <= key))


def interp(x: Any, xp: Any, fp: Any) -> Any:
    require(isinstance(x, float) and (xp.ndim, xp.dtype, fp.ndim, fp.dtype) == (1, np.float64, 1, np.float64))
    require(len(xp) == len(fp) > 1)
    if x < xp[0] or x >= xp[-1]:
        return fp[0] if x < xp[0] else fp[-1]
    if (k := searchsorted(xp, x, "right") - 1) < len(xp) - 1:
        value = (fp[k + 1] - fp[k]) / (xp[k + 1] - xp[k]) * (x - xp[k]) + fp[k]
        if value == value:
            return fp[k] if x == xp[k] else value
    return np.interp(x, xp, fp)


def sort(a: Any, axis: Any = -1) -> Any:
    require((_is_real(a) or (a.ndim == 1 and a.dtype.kind in "iu")) and axis in (-1, 0))
    if len(a) > _SHORT or (a != a).any():
        return np.sort(a)
    result = np.empty(len(a), a.dtype)
    for k in range(len(a)):
        result[(a < a[k]).sum() + (a[:k] == a[k]).sum()] = a[k]
    return result


def argsort(a: Any) -> Any:
    """Ranks each value by counting. The order of equal values is left to NumPy."""
    require(_is_real(a))
    if len(a) > _SHORT:
        return np.argsort(a)
    result = np.full(len(a), -1)
    for k in range(len(a)):
        result[(a < a[k]).sum()] = k
    return np.argsort(a) if (result < 0).any() or (a != a).any() else result


def unique(ar: Any) -> Any:
    require(ar.ndim == 1 and ar.dtype.kind in "iu")
    if len(ar) > _SHORT:
        return np.unique(ar)
    result, count = sort(ar), 0
    for k in range(len(ar)):
        result[count] = value = result[k]
        count += int(k + 1 == len(ar) or result[k + 1] != value)
    return result[:count].copy()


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
    np.searchsorted: (searchsorted, 1),
    np.interp: (interp, 0),
    np.sort: (sort, 0),
    np.argsort: (argsort, 0),
    np.unique: (unique, 0),
    np.roll: (roll, 1),
    np.delete: (delete, 1),
}
