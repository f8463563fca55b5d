"""Cheaper forms of elementwise operations whose operand is a known scalar.

Each gives the same bits as the operation, or for a power of floats, stays within its 2 ULP.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, partial

import numpy as np

from taut.dtypes import DType, is_float
from taut.graph import Node, apply, broadcast_to, constant, where
from taut.graph.elementwise import CAST
from taut.graph.leaves import CONSTANT

_LARGEST_UNROLLED_EXPONENT = 64


def cheaper(node: Node) -> Node:
    """A node with the same meaning, shape and dtype. `node`'s operands already have the dtypes that it computes in."""
    rewrite = _REWRITES.get(node.op.name)
    return (rewrite and rewrite(*node.args)) or node


def _known(x: Node) -> float | None:
    return float(x.attrs["value"]) if x.op is CONSTANT else None


def _like(x: Node, number: float) -> Node:
    return constant(x.dtype.type(number))


def _repeated_product(x: Node, count: int) -> Node:
    if count < 2:
        return x if count else broadcast_to(_like(x, 1), x.shape)
    square = apply("square", _repeated_product(x, count // 2))
    return apply("multiply", square, x) if count % 2 else square


def _through_root(x: Node, value: Node, at_infinity: float) -> Node:
    """A fractional power is never negative, and is defined at -inf, unlike the square root that `value` takes."""
    return where(apply("equal", x, _like(x, -math.inf)), _like(x, at_infinity), apply("absolute", value))


# NumPy's own shortcuts, which round once.
_EXACT_POWERS: dict[float | None, Callable[[Node], Node]] = {
    0: lambda x: _repeated_product(x, 0),
    1: lambda x: x,
    2: lambda x: apply("square", x),
    -1: lambda x: apply("reciprocal", x),
    0.5: lambda x: apply("sqrt", x),
}
# These round twice, and so are off by up to 1.92 ULP.
_CLOSE_POWERS: dict[float | None, Callable[[Node], Node]] = {
    3: lambda x: _repeated_product(x, 3),
    4: lambda x: _repeated_product(x, 4),
    -2: lambda x: apply("square", apply("reciprocal", x)),
    1.5: lambda x: _through_root(x, apply("multiply", x, apply("sqrt", x)), math.inf),
    -0.5: lambda x: _through_root(x, apply("reciprocal", apply("sqrt", x)), 0),
}


def _power(base: Node, exponent: Node) -> Node | None:
    known = _known(exponent)
    if not is_float(base.dtype):
        unrolled = known is not None and 0 <= known <= _LARGEST_UNROLLED_EXPONENT
        return _repeated_product(base, int(exponent.attrs["value"])) if unrolled else None
    if known in _EXACT_POWERS:
        return _EXACT_POWERS[known](base)
    if known in _CLOSE_POWERS and base.dtype.itemsize > 2:  # 16-bit powers are computed in float32, and round once
        return _CLOSE_POWERS[known](base)
    return apply("exp2", exponent) if _known(base) == 2 else None


def _divide(x: Node, divisor: Node) -> Node | None:
    known = _known(divisor)
    if known is None or abs(math.frexp(known)[0]) != 0.5:
        return None if known is None else _divide_narrow_integers(x, divisor)
    with np.errstate(all="ignore"):
        inverse = _like(x, 1 / known)
    return apply("multiply", x, inverse) if _known(inverse) == 1 / known and math.isfinite(1 / known) else None


def _divide_narrow_integers(x: Node, divisor: Node) -> Node | None:
    """Two products, as for `pixels / 255`, if trying every integer that `x` can have come from gives the same bits."""
    source = x.args[0].dtype if x.op is CAST else x.dtype
    if source.kind not in "iu" or source.itemsize > 2 or x.dtype.kind != "f" or x.dtype.itemsize < 4:
        return None
    parts = _reciprocal_parts(source, x.dtype, float(divisor.attrs["value"]))
    return parts and apply("add", *(apply("multiply", x, _like(x, part)) for part in parts))


@lru_cache(maxsize=64)
def _reciprocal_parts(source: DType, dtype: DType, divisor: float) -> tuple[float, float] | None:
    if not 1e-30 < abs(divisor) < 1e30:
        return None
    # The first part is so short that its products are exact.
    spare = np.finfo(dtype).nmant + 1 - 8 * source.itemsize - math.frexp(1 / divisor)[1]
    high = math.ldexp(math.trunc(math.ldexp(1 / divisor, spare)), -spare)
    low = float(1 / Fraction(divisor) - Fraction(high))
    every = np.arange(np.iinfo(source).min, np.iinfo(source).max + 1).astype(dtype)
    return (high, low) if (every * high + every * low).tobytes() == (every / divisor).tobytes() else None


def _bounded(passes: str, a: Node, b: Node) -> Node | None:
    """Write a minimum or a maximum as one comparison, if the bound is a constant that is not NaN."""
    x, bound = (b, a) if a.op is CONSTANT else (a, b)
    if x.dtype.kind != "f" or (known := _known(bound)) is None or math.isnan(known):
        return None
    return where(apply(passes, bound, x), bound, x)


def _bit_position(x: Node) -> int | None:
    """Give n if this is the integer constant 2**n."""
    number = int(x.attrs["value"]) if x.op is CONSTANT and x.dtype.kind in "iu" else 0
    return number.bit_length() - 1 if number > 0 and number.bit_count() == 1 else None


def _floor_divide(x: Node, divisor: Node) -> Node | None:
    position = _bit_position(divisor)
    return None if position is None else apply("right_shift", x, _like(x, position))


def _remainder(x: Node, divisor: Node) -> Node | None:
    position = _bit_position(divisor)
    return None if position is None else apply("bitwise_and", x, _like(x, 2**position - 1))


_REWRITES: dict[str, Callable[..., Node | None]] = {
    "power": _power,
    "divide": _divide,
    "maximum": partial(_bounded, "greater"),
    "minimum": partial(_bounded, "less"),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
}
