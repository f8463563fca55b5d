"""SciPy's distances between two vectors, which programs call in their innermost loops.

Each takes two vectors of float64 and no weights. Where a `require` fails, CPython calls SciPy's own.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from taut.frontend.values import require
from taut.functions.elsewhere import exported

_RANGE = 2.0**900  # a sum of squares within this factor of 1 has neither overflowed nor lost digits


def _require_vectors(u: Any, v: Any) -> None:
    require(type(u) is np.ndarray and type(v) is np.ndarray)
    require((u.ndim, v.ndim, u.dtype, v.dtype) == (1, 1, np.float64, np.float64))


def sqeuclidean(u: Any, v: Any) -> Any:
    _require_vectors(u, v)
    gaps = u - v
    return (gaps * gaps).sum()


def euclidean(u: Any, v: Any) -> float:
    """SciPy scales the gaps, and refuses any that is not finite."""
    total = float(sqeuclidean(u, v))
    if not 1 / _RANGE < total < _RANGE:
        require(total == 0 and (u == v).all())
    return math.sqrt(total)


def cityblock(u: Any, v: Any) -> Any:
    _require_vectors(u, v)
    return abs(u - v).sum()


def cosine(u: Any, v: Any) -> Any:
    _require_vectors(u, v)
    return np.clip(1.0 - (u * v).sum() / math.sqrt((u * u).sum() * (v * v).sum()), 0.0, 2.0)


def of_scipy(function: Any) -> Callable[..., Any] | None:
    distances = sqeuclidean, euclidean, cityblock, cosine
    found = (own for own in distances if exported("scipy.spatial.distance", own.__name__) is function is not None)
    return next(found, None)
