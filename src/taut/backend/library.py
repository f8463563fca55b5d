"""Calls of NumPy and SciPy from native code."""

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
        self._kinds = [(dtype, len(order), None if list(order) == sorted(order) else order) for dtype, order in results]

    def __call__(self, *operands: Any) -> tuple[Array, ...] | None:
        try:
            values = self._context.copy().run(self.function, *operands)
        except Exception as error:
            if self._in_plan and isinstance(error, MemoryError):
                raise
            pass_on_interruption(error)
            return None
        values = [values] if type(values) is np.ndarray or not isinstance(values, (tuple, list)) else [*values]
        if len(values) != len(self._kinds):
            return None
        arrays: tuple[Array, ...] = ()
        for dtype, rank, order in self._kinds:
            if type(values[0]) is not np.ndarray or values[0].dtype is not dtype:
                values[0] = np.asarray(values[0], dtype if self._in_plan else None)
                if values[0].dtype != dtype:
                    return None
            if values[0].ndim != rank or (self._shape is not None and self._shape != values[0].shape):
                return None
            arrays += (take_or_copy(values, order),)
        return arrays
