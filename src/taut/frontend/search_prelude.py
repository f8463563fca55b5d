"""NumPy's searches for a scalar or a short vector, as loops. Inside a loop these cost far less than a library call.

Each looks at the entries that NumPy would, and so finds what it does even in a table that is out of order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require

_SHORT = 200
_NEAR = 8  # `np.interp` tries this far from its last answer before it bisects the whole table


def _is_real(array: Any) -> bool:
    return array.ndim == 1 and array.dtype.kind in "if" and array.dtype.itemsize > 2


def _passes(item: Any, key: Any, side: str) -> int:
    """Tells whether a key belongs after an item, in an order that has NaN last."""
    return int(~(item >= key) & (item == item) if side == "left" else (item <= key) | (key != key))


def _between_bounds(a: Any, key: Any, side: str, low: int, high: int) -> int:
    """The number of turns does not depend on the data, so no branch is guessed wrong."""
    turns, last = high - low, len(a) - 1
    while turns > 0:
        middle = (low + high) >> 1
        passes = _passes(a[min(middle, last)], key, side) * int(low < high)
        low, high, turns = low + (middle + 1 - low) * passes, middle + (high - middle) * passes, turns >> 1
    return low


def _by_halving(a: Any, key: Any, side: str, low: int, high: int) -> int:
    count = high - low
    while count > 1:
        half = count >> 1
        low, count = low + half * _passes(a[low + half], key, side), count - half
    return low + _passes(a[low], key, side) if count else low


def _is_numpys(search: Callable[..., int]) -> bool:
    tables = [np.arange(length) * 7 % 11 for length in (5, 14, 23)]
    cases = ((table, np.int64(key)) for table in tables for key in range(1, 11, 2))
    return all(search(table, key, "left", 0, len(table)) == np.searchsorted(table, key) for table, key in cases)


_bisected = next(filter(_is_numpys, (_between_bounds, _by_halving)), None)  # which depends on NumPy's version


def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    require(_is_real(a) and side in ("left", "right"))
    if np.isscalar(v):
        key = np.asarray(v)[()]
        require(key.dtype.kind in "if" and _bisected is not None)
        return np.int64(_bisected(a, key, side, 0, len(a)))  # type: ignore[misc]
    require(_is_real(v))
    if len(v) > _SHORT or len(a) > _SHORT or not ((a[:-1] <= a[1:]).all() & (a == a).all()):
        return np.searchsorted(a, v, side)
    return (~(a >= v[:, None]) if side == "left" else ~(a > v[:, None])).sum(axis=1)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    require(_is_real(bins) and type(right) is bool and len(bins) > 1)
    if len(bins) > _SHORT or not (bins[:-1] <= bins[1:]).all():
        return np.digitize(x, bins, right)
    return searchsorted(bins, x, "left" if right else "right")


def _interval(x: Any, xp: Any, guess: int) -> int:
    """Returns the position of the last point that is not past `x`: -1 before the table, and its length after it."""
    count = len(xp)
    if x > xp[-1] or x < xp[0]:
        return count if x > xp[-1] else -1
    if count <= 4:
        low = 1
        while low < count and x >= xp[low]:
            low += 1
        return low - 1
    guess = max(min(guess, count - 3), 1)
    if x < xp[guess]:
        if not x < xp[guess - 1]:
            return guess - 1
        low, high = guess - _NEAR if guess > _NEAR and x >= xp[guess - _NEAR] else 0, guess - 1
    elif x < xp[guess + 1] or x < xp[guess + 2]:
        return guess if x < xp[guess + 1] else guess + 1
    else:
        low, high = guess + 2, guess + _NEAR if guess < count - _NEAR - 1 and x < xp[guess + _NEAR] else count
    return _between_bounds(xp, x, "right", low, high) - 1


def _interpolated(x: Any, xp: Any, fp: Any, k: int) -> Any:
    if k < 0 or k >= len(xp) - 1 or x == xp[k]:
        return np.float64(fp[max(min(k, len(xp) - 1), 0)])
    left, right = np.float64(fp[k]), np.float64(fp[k + 1])
    slope = (right - left) / (xp[k + 1] - xp[k])
    value = slope * (x - xp[k]) + left
    if value != value:  # which may come of infinities
        value = slope * (x - xp[k + 1]) + right
    return left if value != value and left == right else value


def interp(x: Any, xp: Any, fp: Any) -> Any:
    require((xp.ndim, xp.dtype) == (1, np.float64) and _is_real(fp))
    require(len(xp) == len(fp) > 1)
    if isinstance(x, float):
        return np.float64(x) if x != x else _interpolated(x, xp, fp, _interval(x, xp, 0))
    require((x.ndim, x.dtype) == (1, np.float64))
    if len(x) > _SHORT:
        return np.interp(x, xp, fp)
    values, found = x.copy(), 0
    for k in range(len(x)):
        if x[k] == x[k]:
            found = _interval(x[k], xp, found)
            values[k] = _interpolated(x[k], xp, fp, found)
    return values


# With the position of the argument that must change as the program runs. Otherwise a graph does better.
FUNCTIONS: dict[Any, tuple[Callable[..., Any], int]] = {
    np.searchsorted: (searchsorted, 1),
    np.digitize: (digitize, 0),
    np.interp: (interp, 0),
}
