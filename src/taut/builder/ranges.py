"""Ranges that include their end, and the repetition of a pattern."""

import math
import numbers
import sys
from fractions import Fraction
from typing import Any

import numpy as np

from taut import graph
from taut.builder.elements import holds_integers
from taut.dtypes import FLOAT64, Array, DType, fits_kernels, is_float
from taut.errors import DTypeError, SchemaError
from taut.graph import Node, apply, astype
from taut.runtime.program import compute
from taut.schema import dtype_label

_ROW_BYTES = 16384  # a repeated row is long enough for whole vectors, and short enough to stay in the L1 cache
_FEWEST_ROWS = 16  # the last row may be mostly unused
_EXACT_INTEGERS = 2**53
_ROUNDING = 4 * Fraction(sys.float_info.epsilon)


def repeated(pattern: Array, count: int) -> Array:
    """`count` elements that cycle through a flat array, which this takes over."""
    if count <= pattern.size:
        return pattern if count == pattern.size else pattern[:count].copy()
    copies = -(-_ROW_BYTES // pattern.nbytes)
    rows = -(-count // (copies * pattern.size))
    if rows < _FEWEST_ROWS or not fits_kernels(pattern.dtype):
        return np.concatenate([np.tile(pattern, count // pattern.size), pattern[: count % pattern.size]])
    row = graph.data(np.tile(pattern, copies))
    (block,) = compute([graph.lay_out(graph.broadcast_to(row, (rows, *row.shape)))])
    return block.reshape(-1)[:count]


def range_values(start: Any, end: Any, step: Any, most: int, dtype: DType) -> Array:
    """The first `most` values of a range. Each is computed from its index, so no error accumulates."""
    if dtype.kind in "UTS":
        return _characters(start, end, step, most, dtype)
    first, last, stride = _exact(start, dtype), _exact(end, dtype), _exact(step, dtype)
    if stride == 0:
        raise SchemaError("error in step: the step cannot be zero")
    if (last - first) * stride < 0:
        raise SchemaError(f"error in step: a step of {step} from {start} points away from {end}")
    steps = (last - first) // stride
    if holds_integers(dtype):
        if stride.denominator != 1:
            raise SchemaError(f"error in step: {dtype_label(dtype)} cannot hold the values that a step of {step} gives")
        return _computed(_integers(int(first), int(stride), min(steps + 1, most)), dtype)
    if dtype.kind == "O" and not any(isinstance(x, (float, np.floating)) for x in (start, end, step)):
        return np.fromiter((start + k * step for k in range(min(steps + 1, most))), dtype)
    if not (is_float(dtype) or dtype.kind in "cO"):
        raise DTypeError(f"error in step: {dtype_label(dtype)} has no ranges")
    return _computed(_floats(first, last, stride, most), dtype)


def _exact(number: Any, dtype: DType) -> Fraction:
    """A number as it was written: 0.1 is one tenth."""
    if isinstance(number, (np.bool_, np.integer)) or getattr(number, "shape", None) == ():
        number = np.asarray(number)[()]
    if isinstance(number, (numbers.Integral, np.bool_)):
        return Fraction(int(number))
    try:
        if isinstance(number, (str, bytes)):
            raise ValueError(number)
        # Where the dtype holds integers, a large float stands for its exact value.
        return Fraction(float(number) if holds_integers(dtype) else str(number))
    except (ValueError, TypeError, OverflowError):
        raise SchemaError(f"error in step: a range needs finite real numbers, not {number!r:.80}") from None


def _computed(values: Node, dtype: DType) -> Array:
    return compute([astype(values, dtype)])[0]


def _scalar(value: Any, dtype: Any) -> Node:
    """A number as data, so that every range of one length shares a program."""
    return graph.data(np.array(value, dtype))


def _integers(first: int, stride: int, count: int) -> Node:
    """Arithmetic modulo 2**64 is exact for values that the dtype holds, whatever its sign."""
    offsets = apply("multiply", astype(graph.iota(count), np.uint64), _scalar(stride % 2**64, np.uint64))
    return astype(apply("add", offsets, _scalar(first % 2**64, np.uint64)), np.int64)


def _floats(first: Fraction, last: Fraction, stride: Fraction, most: int) -> Node:
    nearest = round((last - first) / stride)
    miss = abs(first + nearest * stride - last)
    # Rounding may have moved the end this far, as in 0 to 1 by the float that is nearest to 1/11.
    lands = nearest > 0 and miss <= min(max(abs(first), abs(last)) * _ROUNDING, abs(stride) / 4)
    count = min((nearest if lands else (last - first) // stride) + 1, most)
    unit = math.lcm(first.denominator, stride.denominator)
    if max(abs(first) + abs(last), abs(stride), Fraction(1)) * unit <= _EXACT_INTEGERS:
        # Whole numbers of one decimal unit are exact, so one division rounds each value correctly.
        values = apply("divide", _line(first * unit, stride * unit, count), _scalar(unit, FLOAT64))
    else:
        scale = 2 if abs(last - first) > sys.float_info.max else 1  # halves keep -1e308 to 1e308 finite
        values = apply("multiply", _line(first / scale, stride / scale, count), scale)
    if not lands or nearest >= count:
        return values
    return graph.where(apply("equal", graph.iota(count), nearest), _scalar(float(last), FLOAT64), values)


def _line(first: Fraction, stride: Fraction, count: int) -> Node:
    offsets = apply("multiply", astype(graph.iota(count), FLOAT64), _scalar(float(stride), FLOAT64))
    return apply("add", offsets, _scalar(float(first), FLOAT64))


def _characters(start: Any, end: Any, step: Any, most: int, dtype: DType) -> Array:
    if len(start) != 1 or len(end) != 1:
        raise SchemaError(f"error in step: a range of text is between single characters, not {start!r} and {end!r}")
    code, character = (np.dtype(np.uint8), "S1") if dtype.kind == "S" else (np.dtype(np.uint32), "U1")
    return range_values(ord(start), ord(end), step, most, code).view(character).astype(dtype)
