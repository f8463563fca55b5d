"""Counter-based random values: each depends only on the key and its index, so threads and devices agree.

The bits are Threefry-2x32 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"), which needs only 32-bit
additions, rotations and xors. Normal values are Box and Muller's. Their logarithm and sine are series in + - * /, which
every back end rounds alike; its own `log` and `sin` may differ in the last bit.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from taut import graph
from taut.builder.elements import holds_integers, integer_range
from taut.builder.seeds import KEY_WORDS
from taut.dtypes import FLOAT32, FLOAT64, Array, DType, fits_kernels, is_float
from taut.errors import DTypeError
from taut.execution import compute
from taut.runtime.devices import CPU, moved
from taut.schema import dtype_label
from taut.tensors import Expr, wrap

_ROUNDS = 20  # the standard number, which JAX uses too
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
_SERIES_TERMS = {FLOAT32: 6, FLOAT64: 11}  # enough for the dtype's precision, for both series
_SURROGATES = 0xD800

_KEY = [graph.input_node(f"key{word}", (), np.uint32) for word in range(KEY_WORDS)]


def threefry(key: Sequence[Expr], low: Any, high: Any) -> tuple[Expr, Expr]:
    """Two random words from two words of key and two of counter."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    left, right = low + schedule[0], high + schedule[1]
    for done in range(1, _ROUNDS + 1):
        distance = _ROTATIONS[(done - 1) % 8]
        left = left + right
        right = ((right << distance) | (right >> (32 - distance))) ^ left
        if done % 4 == 0:
            injection = done // 4
            left, right = left + schedule[injection % 3], right + (schedule[(injection + 1) % 3] + injection)
    return left, right


def _words(count: int, stream: int) -> tuple[Expr, Expr]:
    index = wrap(graph.iota(count))
    high = (index >> 32).astype(np.uint32) if count > 2**32 else 0
    return threefry([wrap(word) for word in _KEY[2 * stream : 2 * stream + 2]], index.astype(np.uint32), high)


def _interleaved(even: Expr, odd: Expr, count: int) -> Expr:
    """Unlike `stack`, this computes both in one loop, so that what they share is never stored."""
    pairs = graph.where((wrap(graph.iota(2)) == 0).node, even[:, None].node, odd[:, None].node)
    return wrap(pairs).reshape(-1)[:count]


def _bits_as(x: Expr, dtype: Any) -> Expr:
    return wrap(graph.bitcast(x.node, dtype))


def _odd_series(x: Expr, coefficients: Sequence[float]) -> Expr:
    square = x * x
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * square + coefficient
    result: Expr = total * x
    return result


def _minus_twice_log(x: Expr) -> Expr:
    """Compute -2 log(x) on (0, 1]. With x = m * 2**e and m near 1, log(m) is 2 * atanh((m - 1) / (m + 1))."""
    integer, fraction_bits = np.dtype(f"i{x.dtype.itemsize}"), int(np.finfo(x.dtype).nmant)
    bits = _bits_as(x, integer)
    exponent = (bits - int(np.array(math.sqrt(0.5), x.dtype).view(integer))) >> fraction_bits
    mantissa = _bits_as(bits - (exponent << fraction_bits), x.dtype)
    coefficients = [4 / (2 * k + 1) for k in range(_SERIES_TERMS[x.dtype])]
    near_one = _odd_series((1 - mantissa) / (1 + mantissa), coefficients)
    return near_one - exponent.astype(np.int32).astype(x.dtype) * (2 * math.log(2))


def _signed_fraction(words: Sequence[Expr], dtype: DType) -> Expr:
    """Uniform in [-1, 1], and never zero."""
    whole = _bits_as(words[0], np.int32).astype(dtype)
    below: Any = 0.5 if dtype == FLOAT32 else _bits_as(words[1] >> 1, np.int32).astype(dtype) * 2.0**-31 + 2.0**-32
    fraction: Expr = (whole + below) * 2.0**-31
    return fraction


def _normal(count: int, dtype: DType) -> Expr:
    """The coordinates of points, each from a radius and an angle in half a turn. A spare sign picks the half."""
    pairs = -(-count // 2)
    first = _words(pairs, 0)
    for_radius, for_angle = (first[:1], first[1:]) if dtype == FLOAT32 else (first, _words(pairs, 1))
    uniform, angle = _signed_fraction(for_radius, dtype), _signed_fraction(for_angle, dtype)
    radius = wrap(graph.apply("sqrt", _minus_twice_log(abs(uniform)).node))
    terms = range(1, 2 * _SERIES_TERMS[dtype], 2)
    series = [(-1) ** (power // 2) * (math.pi / 2) ** power / math.factorial(power) for power in terms]
    sine, cosine = _odd_series(angle, series), _odd_series(1 - abs(angle), series)
    signed = wrap(graph.apply("copysign", radius.node, uniform.node))
    return _interleaved(radius * sine, signed * cosine, count)


@lru_cache(maxsize=32)
def _generator(count: int, dtype: DType) -> Expr:
    """The values, or numbers that have their bytes."""
    if dtype.kind == "c":
        return _normal(2 * count, np.finfo(dtype).dtype) * math.sqrt(0.5)
    if is_float(dtype):
        return _normal(count, FLOAT64 if dtype.itemsize > 4 else FLOAT32).astype(dtype)
    if dtype.kind in "iu" and dtype.itemsize > 4:
        upper, lower = _words(count, 0)
        return (upper.astype(dtype) << 32) | lower.astype(dtype)
    words = _interleaved(*_words(-(-count // 2), 0), count)
    if dtype.kind in "UT":
        return words % (_SURROGATES - 1) + 1  # NumPy would drop a NUL
    if not holds_integers(dtype):
        raise DTypeError(f"error in and_seed: {dtype_label(dtype)} has no random values")
    low, high = integer_range(dtype)
    return words.astype(dtype) if dtype.kind in "iu" else ((words & (high - low)).astype(np.int8) + low).astype(dtype)


def random_values(key: Sequence[int], count: int, dtype: DType, device: str = CPU) -> Array:
    """The values are computed on the device, if kernels have the dtype."""
    place = device if fits_kernels(dtype) else CPU
    feeds = {node: moved(np.array(word, np.uint32), place) for node, word in zip(_KEY, key, strict=True)}
    (values,) = compute([_generator(count, dtype).node], feeds)
    if dtype.kind in "UT":
        return values.view("U1").astype(dtype)
    return values.view(dtype)
