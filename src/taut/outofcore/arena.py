"""The buffers of one block. Fresh pages would cost more than reading into them does, so the next block reuses them."""

import math

import numpy as np

from taut.dtypes import Array, DType
from taut.runtime.scratch import ALIGNMENT


class Arena:
    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._used = 0

    def clear(self) -> None:
        """Take back every buffer, and grow to hold as much as was asked for."""
        if self._used > len(self._memory):
            del self._memory  # first, so that both are never held
            memory = np.empty(self._used + ALIGNMENT, np.uint8)
            self._memory = memory[-memory.ctypes.data % ALIGNMENT :]
        self._used = 0

    def take(self, shape: tuple[int, ...], dtype: DType) -> Array:
        start = self._used
        self._used += -(-math.prod(shape) * dtype.itemsize // ALIGNMENT) * ALIGNMENT
        if self._used > len(self._memory) or dtype.hasobject:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, self._memory, start)
