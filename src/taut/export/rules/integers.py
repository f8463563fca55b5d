"""Arithmetic on int32, int64 and uint64. It wraps, and no divisor stops the runtime."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from taut.export.rules.values import Rule, Value, bare, cast, refused_if
from taut.graph import constant, take
from taut.tensors import to_node, wrap


def _filled(like: Value, value: object) -> Value:
    return np.broadcast_to(wrap(constant(value)), like.shape)


def _safe_divisor(y: Value) -> Value:
    """Dividing by 0, or the lowest integer by -1, is an error or a crash in every runtime."""
    return np.where((y == 0) | (y == -1), 1, y)


def _fmod(x: Value, y: Value) -> Value:
    divisor = _safe_divisor(y)
    return x - bare("truncate_divide", x, divisor) * divisor


def _floor_divide(x: Value, y: Value) -> Value:
    divisor = _safe_divisor(y)
    quotient = bare("truncate_divide", x, divisor)
    rounded_up = (quotient * divisor != x) & ((x < 0) != (y < 0))
    return np.where(y == 0, 0, np.where(y == -1, -x, quotient - cast(rounded_up, x.dtype)))


def _long_division(x: Value, y: Value) -> Value:
    """Each float32 estimate is a little low, and gives 19 more bits of the quotient."""
    if x.dtype != np.int64:
        return None
    quotient, rest = np.int64(0), x
    for _ in range(4):
        quotient = quotient + cast(cast(rest, "float32") / cast(y, "float32") * (1 - 2**-20), x.dtype)
        rest = x - quotient * y
    # Magnitudes are compared as negative numbers, of which there is one more.
    fits_again = np.where(rest > 0, -rest, rest) <= np.where(y > 0, -y, y)
    return quotient + np.where(fits_again, np.where((x < 0) == (y < 0), 1, -1), 0)


def _power(base: Value, exponent: Value) -> Value:
    """By squaring. With a constant exponent only the multiplications that it needs remain."""
    result = refused_if(exponent < 0, wrap(constant(base.dtype.type(1))))
    for bit in reversed(range(np.iinfo(base.dtype).max.bit_length())):
        is_set = exponent >= 1 << bit
        exponent = np.where(is_set, exponent - (1 << bit), exponent)
        result = result * result * np.where(is_set, base, 1)
    return result


def _power_of_two(count: Value, limit: int) -> tuple[Value, Value]:
    """2 ** count, and whether the count is in [0, limit)."""
    valid = (count >= 0) & (count < limit)
    powers = np.ones(limit, count.dtype) << np.arange(limit, dtype=count.dtype)
    return wrap(take(powers, to_node(cast(np.where(valid, count, 0), "int32")))), valid


def _left_shift(x: Value, count: Value) -> Value:
    factor, valid = _power_of_two(count, 8 * x.dtype.itemsize)
    return np.where(valid, x * factor, 0)


def _right_shift(x: Value, count: Value) -> Value:
    divisor, valid = _power_of_two(count, np.iinfo(x.dtype).max.bit_length())
    return np.where(valid, x // divisor, -cast(x < 0, x.dtype))


def _xor_by_table(x: Value, y: Value) -> Value:
    """Four bits at a time, for an ONNX opset without bitwise operators."""
    table = (np.arange(16, dtype=np.int32)[:, None] ^ np.arange(16, dtype=np.int32)).ravel()
    pairs = (x // 16**k % 16 * 16 + y // 16**k % 16 for k in range(8))
    return sum(wrap(take(table, to_node(pair))) * 16**k for k, pair in enumerate(pairs))


def _xor_of_halves(x: Value, y: Value) -> Value:
    if x.dtype == np.int32:
        return _xor_by_table(x, y)
    if x.dtype != np.int64:
        return None
    high = cast(x // 2**32, "int32") ^ cast(y // 2**32, "int32")
    low = cast(x, "int32") ^ cast(y, "int32")
    return (cast(high, x.dtype) + (low < 0)) * 2**32 + low


def _and_from_xor(x: Value, y: Value) -> Value:
    # x + y is (x ^ y) + 2 * (x & y). The terms are halved first, so that nothing overflows.
    return x // 2 + y // 2 - (x ^ y) // 2 + x % 2 * (y % 2)


def _bitwise_count(x: Value) -> Value:
    counts = np.bitwise_count(np.arange(256)).astype(np.int32)
    bits = cast(abs(x), "int64") if x.dtype == np.uint64 else abs(x)
    pieces = (cast(bits // 256**k % 256, "int32") for k in range(x.dtype.itemsize))
    return cast(sum(wrap(take(counts, to_node(piece))) for piece in pieces), "uint8")


def _compare_unsigned(compare: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Comparisons with a uint64, through int64. Adding the lowest int64 keeps the order of unsigned values."""
    if np.uint64 not in (x.dtype, y.dtype):
        return None
    left, right = cast(x, "int64"), cast(y, "int64")
    if x.dtype == y.dtype:
        return compare(left + -(2**63), right + -(2**63))
    unsigned_is_larger = compare(1, 0) if x.dtype == np.uint64 else compare(0, 1)
    return np.where((left < 0) | (right < 0), unsigned_is_larger, compare(left, right))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda x: x),
    **dict.fromkeys(("isnan", "isinf"), lambda x: _filled(x, False)),
    **dict.fromkeys(("maximum", "fmax"), lambda x, y: np.where(x < y, y, x)),
    **dict.fromkeys(("minimum", "fmin"), lambda x, y: np.where(x < y, x, y)),
    "isfinite": lambda x: _filled(x, True),
    "less": partial(_compare_unsigned, operator.lt),
    "less_equal": lambda x, y: ~(y < x),
    "equal": partial(_compare_unsigned, operator.eq),
    "not_equal": lambda x, y: ~(x == y),
    "negative": lambda x: 0 - x,
    "invert": lambda x: -x - 1,
    "absolute": lambda x: np.where(x < 0, -x, x),
    "sign": lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "reciprocal": lambda x: np.where((x == 1) | (x == -1), x, 0),
    "fmod": _fmod,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: np.where(y == 0, 0, x - x // y * y),
    "bare_truncate_divide": _long_division,
    "power": _power,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "bitwise_count": _bitwise_count,
    "bitwise_xor": _xor_of_halves,
    "bitwise_and": _and_from_xor,
    "bitwise_or": lambda x, y: (x ^ y) + (x & y),
}
