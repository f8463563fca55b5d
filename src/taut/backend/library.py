"""Calls of NumPy and SciPy from native code."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import Array, DType
from taut.interruptions import pass_on_interruption
from taut.runtime.library import quietly


class Expected(NamedTuple):
    dtype: DType
    order: tuple[int, ...]  # the axes in memory, outermost first


class LibraryFunction:
    """Gives new dense arrays, or None if the function raises or gives something else. CPython then calls it again."""

    def __init__(self, function: Callable[..., Any], results: Sequence[Expected], converts: bool = False) -> None:
        self.function, self.results, self._converts = function, results, converts

    def __call__(self, *operands: Any) -> tuple[Array, ...] | None:
        try:
            answer = quietly(self.function, *operands)
        except Exception as error:
            pass_on_interruption(error)
            return None
        values = list(answer) if isinstance(answer, (tuple, list)) else [answer]
        del answer
        if len(values) != len(self.results):
            return None
        arrays = []
        for dtype, order in self.results:
            array = np.asarray(values.pop(0), dtype if self._converts else None)
            if array.dtype != dtype or array.ndim != len(order):
                return None
            # What anyone else can reach may be an operand, or a table that the function keeps.
            unshared = object()
            is_new = sys.getrefcount(array) == sys.getrefcount(unshared) and array.flags.owndata and array.flags.behaved
            if not (is_new and (array.transpose(order) if array.ndim > 1 else array).flags.c_contiguous):
                copy = np.empty([array.shape[axis] for axis in order], dtype).transpose(np.argsort(order).tolist())
                copy[...] = array
                array = copy
            arrays.append(array)
        return tuple(arrays)
