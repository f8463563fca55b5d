"""`math.lgamma`, which CPython computes itself, by Lanczos's approximation with 13 terms."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

SMALLEST, LARGEST = 1e-20, 1e300
_SHIFT = 6.024680040776729583740234375
# The sum is a ratio of two polynomials. Their lowest powers come first.
_NUMERATOR = (
    23531376880.410759688, 42919803642.649098769, 35711959237.355668049, 17921034426.037209700, 6039542586.3520280051,
    1439720407.3117216737, 248874557.86205415651, 31426415.585400194381, 2876370.6289353724412, 186056.26539522349504,
    8071.6720023658162106, 210.82427775157934587, 2.5066282746310002702,
)  # fmt: skip
_DENOMINATOR = (0, 39916800, 120543840, 150917976, 105258076, 45995730, 13339535, 2637558, 357423, 32670, 1925, 66, 1)


def log_gamma(apply: Callable[..., Any], where: Callable[..., Any], log: Callable[[Any], Any], x: Any) -> Any:
    """Computes it between SMALLEST and LARGEST. `apply` takes the name of a NumPy function, and then its operands."""

    def polynomial(coefficients: tuple[float, ...]) -> Any:
        rising, falling = float(coefficients[-1]), float(coefficients[0])
        for low, high in zip(coefficients[-2::-1], coefficients[1:], strict=True):
            rising = apply("add", apply("multiply", rising, x), float(low))
            falling = apply("add", apply("divide", falling, x), float(high))
        return where(apply("less", x, 5.0), rising, falling)

    total = apply("subtract", log(apply("divide", polynomial(_NUMERATOR), polynomial(_DENOMINATOR))), _SHIFT)
    growth = apply("subtract", log(apply("subtract", apply("add", x, _SHIFT), 0.5)), 1.0)
    total = apply("add", total, apply("multiply", apply("subtract", x, 0.5), growth))
    is_root = apply("logical_or", apply("equal", x, 1.0), apply("equal", x, 2.0))
    return where(is_root, apply("subtract", x, x), total)


@cache
def is_pythons() -> bool:
    """Whether this Python gives the same bits. One that was built with fused multiply-add does not."""
    x = np.arange(1, 200) ** 2 / 256
    found = log_gamma(lambda name, *operands: getattr(np, name)(*operands), np.where, np.vectorize(math.log), x)
    return bool(found.tolist() == list(map(math.lgamma, x)))
