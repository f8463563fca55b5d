"""NumPy's functions on scalars and short vectors, as loops. Inside a loop these cost far less than a library call.

Each gives NumPy's very result. One that cannot take its arguments fails a `require`, and is then not used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require

_SHORT = 200


def _is_real(array: Any) -> bool:
    return array.ndim == 1 and array.dtype.kind in "if" and array.dtype.itemsize > 2


def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    require(_is_real(a) and np.isscalar(v) and side in ("left", "right"))
    key, low, count = np.asarray(v)[()], 0, len(a)
    require(key.dtype.kind in "if")
    while count > 1:  # its turns do not depend on the data, so no branch is guessed wrong
        half = count // 2
        low, count = low + half * _passes(a[low + half - 1], key, side), count - half
    return np.int64(low + _passes(a[low], key, side) if count else 0)


def _passes(item: Any, key: Any, side: str) -> int:
    """Tells whether a key belongs after an item, in an order that has NaN last."""
    return int(~(item >= key) & (item == item) if side == "left" else (item <= key) | (key != key))


def _interpolated(x: Any, xp: Any, fp: Any) -> Any:
    if x != x:
        return np.float64(x)
    if x < xp[0] or x >= xp[-1]:
        return fp[0] if x < xp[0] else fp[-1]
    k = searchsorted(xp, x, "right") - 1
    slope = (fp[k + 1] - fp[k]) / (xp[k + 1] - xp[k])
    value = slope * (x - xp[k]) + fp[k]
    if value != value:  # which may come of infinities
        value = slope * (x - xp[k + 1]) + fp[k + 1]
    return fp[k] if x == xp[k] or (value != value and fp[k] == fp[k + 1]) else value


def interp(x: Any, xp: Any, fp: Any) -> Any:
    require((xp.ndim, xp.dtype, fp.ndim, fp.dtype) == (1, np.float64, 1, np.float64))
    require(len(xp) == len(fp) > 1)
    if isinstance(x, float):
        return _interpolated(x, xp, fp)
    require((x.ndim, x.dtype) == (1, np.float64))
    if len(x) > _SHORT or not (xp[:-1] <= xp[1:]).all():
        return np.interp(x, xp, fp)
    values = np.empty(len(x))
    for k in range(len(x)):
        values[k] = _interpolated(x[k], xp, fp)
    return values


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
    np.roll: (roll, 1),
    np.delete: (delete, 1),
}
