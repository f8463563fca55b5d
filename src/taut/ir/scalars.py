"""Operations that Python's own numbers need beside NumPy's."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from taut.dtypes import BOOL
from taut.graph import Node, Operation, apply, astype

# By their names in C: Python's function, and NumPy's for a graph that has to run without the C library.
LIBM: dict[str, tuple[Callable[..., float], str]] = {
    **{
        name: (getattr(math, name), name)
        for name in ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf", "erfc"]
    },
    **{
        name: (getattr(math, name), name)
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"]
    },
    **{name: (getattr(math, name), name) for name in ["asinh", "acosh", "atanh", "pow"]},
    "hypot": (np.hypot, "hypot"),
    "square": (lambda x: x**2, "square"),  # as `pow` rounds it
    "norm": (math.hypot, "hypot"),  # which CPython rounds correctly, unlike C
}


@cache
def libm(name: str) -> Operation:
    """Make the operation for a function of the C library, which gives the very bits that CPython does."""
    function, ufunc = LIBM[name]

    def expand(*operands: Node) -> Node:
        return apply(ufunc, *(astype(x, x.dtype) for x in operands))

    return Operation(f"libm.{name}", lambda x, *_: ((), x.dtype), function, expand, elementwise=True)


@cache
def overflows(name: str) -> Operation:
    """Make the operation that tells whether "add", "sub" or "mul" overflows on two int64 values."""

    def reference(a: Any, b: Any) -> Any:
        return np.bool_(not -(2**63) <= getattr(operator, name)(int(a), int(b)) < 2**63)

    def expand(a: Node, b: Node) -> Node:  # it errs on the safe side, near the limit
        wide = apply({"sub": "subtract", "mul": "multiply"}.get(name, name), astype(a, float), astype(b, float))
        return apply("greater", apply("absolute", wide), 9e18)

    return Operation(f"overflows.{name}", lambda a, b: ((), BOOL), reference, expand, elementwise=True)
