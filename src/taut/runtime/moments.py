"""The mean and variance of values that arrive in blocks, merged as by Chan, Golub and LeVeque."""

from typing import Any, NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Each field is a number, or an array with one for each of several sets of values."""

    size: Any = 0
    mean: Any = 0.0
    squares: Any = 0.0  # the sum of the squared distances from the mean

    @classmethod
    def about(cls, centre: Any, size: Any, total: Any, squares: Any) -> "Moments":
        """From the sum of the values' distances from a centre, and the sum of their squares.

        A centre among the values keeps a large mean from cancelling the spread.
        """
        shift = total / np.maximum(size, 1)
        return cls(size, centre + shift, np.where(np.isinf(squares), squares, np.maximum(squares - total * shift, 0)))

    def merge(self, other: "Moments") -> "Moments":
        size, gap = self.size + other.size, other.mean - self.mean
        shift = gap * (other.size / np.maximum(size, 1))
        return Moments(size, self.mean + shift, self.squares + other.squares + gap * self.size * shift)

    def scaled(self, power: int) -> "Moments":
        """The moments of the values times 2 to this power."""
        return Moments(self.size, np.ldexp(self.mean, power), np.ldexp(self.squares, 2 * power))
