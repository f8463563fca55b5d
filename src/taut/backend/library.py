"""Calls of NumPy and SciPy from native code."""

import sys
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import Array, DType
from taut.interruptions import pass_on_interruption
from taut.runtime.library import QUIET, take_or_copy
from taut.runtime.native import memory, objects


class Expected(NamedTuple):
    dtype: DType
    order: tuple[int, ...]  # the axes in memory, outermost first


@cache
def _context() -> Context:
    """In it NumPy gives no warnings, and takes its arrays from the pool, whose pages are already mapped."""
    context = QUIET.copy()
    context.run(objects.set_data_handler, memory.pool().handler)
    return context


class LibraryFunction:
    """Gives new dense arrays, or None if the function raises or gives something else. CPython then calls it again.

    In a plan it converts the results to their dtypes. It also lets a MemoryError through there, as the pool does,
    since the statement may come after writes that CPython must not repeat.
    """

    def __init__(
        self, function: Callable[..., Any], results: Sequence[Expected], in_plan: bool = False, shape: Any = None
    ) -> None:
        self.function, self.results, self._in_plan, self._shape = function, results, in_plan, shape
        self._context = _context()
        is_usual = len(results) == 1 and list(results[0].order) == sorted(results[0].order)
        self._usual = (np.ndarray, results[0].dtype, len(results[0].order)) if is_usual else None

    def __call__(self, *operands: Any) -> tuple[Array, ...] | None:
        try:
            answer = self._context.copy().run(self.function, *operands)
        except Exception as error:
            if self._in_plan and isinstance(error, MemoryError):
                raise
            pass_on_interruption(error)
            return None
        if type(answer) is np.ndarray and (np.ndarray, answer.dtype, answer.ndim) == self._usual:
            flags, unshared = answer.flags, object()
            is_fit = flags.carray and flags.owndata and self._shape in (None, answer.shape)
            del flags
            if is_fit and sys.getrefcount(answer) == sys.getrefcount(unshared):
                return (answer,)
        values = list(answer) if isinstance(answer, (tuple, list)) else [answer]
        del answer
        if len(values) != len(self.results):
            return None
        arrays = []
        for dtype, order in self.results:
            found = [np.asarray(values.pop(0), dtype if self._in_plan else None)]
            if found[0].dtype != dtype or found[0].ndim != len(order) or self._shape not in (None, found[0].shape):
                return None
            arrays.append(take_or_copy(found, order))
        return tuple(arrays)
