"""The buffers of one block. Fresh pages would cost more than reading into them does, so the next block reuses them."""

import math

import numpy as np

from taut.dtypes import Array, DType
from taut.runtime.scratch import ALIGNMENT

_ROOMY = 1.25  # how much too large a buffer may be


class Arena:
    """Blocks mostly ask for the same sizes in the same order, so each request gets the buffer that it had before."""

    def __init__(self) -> None:
        self._buffers: list[Array] = []
        self._taken = 0

    def clear(self) -> None:
        """Take back every buffer."""
        del self._buffers[self._taken :]
        self._taken = 0

    def take(self, shape: tuple[int, ...], dtype: DType) -> Array:
        if dtype.hasobject:
            return np.empty(shape, dtype)
        size, place = math.prod(shape) * dtype.itemsize + ALIGNMENT, self._taken
        if place == len(self._buffers) or not size <= len(self._buffers[place]) <= size * _ROOMY:
            del self._buffers[place:]  # first, so that the old and the new are never both held
            self._buffers.append(np.empty(size, np.uint8))
        self._taken += 1
        buffer = self._buffers[place]
        return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % ALIGNMENT)
