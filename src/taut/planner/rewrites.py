"""Cheaper forms of elementwise operations whose operand is a known scalar.

Each gives the same bits as the operation, or for a power of floats, stays within its 2 ULP.
"""

import math
from collections.abc import Callable

import numpy as np

from taut.dtypes import is_float
from taut.graph import Node, apply, broadcast_to, constant, where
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
        return None
    with np.errstate(all="ignore"):
        inverse = _like(x, 1 / known)
    return apply("multiply", x, inverse) if _known(inverse) == 1 / known and math.isfinite(1 / known) else None


def _bit_position(x: Node) -> int | None:
    """n, if this is the integer constant 2**n."""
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
    "floor_divide": _floor_divide,
    "remainder": _remainder,
}
