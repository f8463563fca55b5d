"""Ranges that include their end, and the repetition of a pattern."""

import math
import numbers
import sys
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from taut import graph
from taut.builder.elements import EXACT_INTEGERS, holds_integers
from taut.dtypes import FLOAT64, Array, DType, fits_kernels, is_float
from taut.errors import DTypeError, SchemaError
from taut.execution import compute
from taut.schema import dtype_label
from taut.tensors import Expr, wrap

Values: TypeAlias = Array | Expr

_ROW_BYTES = 16384  # a repeated row is long enough for whole vectors, and short enough to stay in the L1 cache
_FEWEST_ROWS = 16  # the last row may be mostly unused
_KERNEL_WORTHY = 1 << 17  # NumPy makes a shorter range before a graph is built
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
    with np.errstate(over="ignore"):  # only the last value can overflow, and the end replaces it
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


def _indices(count: int) -> Values:
    return np.arange(count) if count < _KERNEL_WORTHY else wrap(graph.iota(count))


def _computed(values: Values, dtype: DType) -> Array:
    return compute([values.astype(dtype).node])[0] if isinstance(values, Expr) else values.astype(dtype)


def _line(first: Any, stride: Any, count: int, dtype: Any) -> Values:
    # As arrays the numbers are data, so that every range of one length shares a program.
    line: Values = _indices(count).astype(dtype) * np.array(stride, dtype) + np.array(first, dtype)
    return line


def _integers(first: int, stride: int, count: int) -> Values:
    """Arithmetic modulo 2**64 is exact for values that the dtype holds, whatever its sign."""
    return _line(first % 2**64, stride % 2**64, count, np.uint64).astype(np.int64)


def _floats(first: Fraction, last: Fraction, stride: Fraction, most: int) -> Values:
    nearest = round((last - first) / stride)
    miss = abs(first + nearest * stride - last)
    # Rounding may have moved the end this far, as in 0 to 1 by the float that is nearest to 1/11.
    lands = nearest > 0 and miss <= min(max(abs(first), abs(last)) * _ROUNDING, abs(stride) / 4)
    count = min((nearest if lands else (last - first) // stride) + 1, most)
    unit = math.lcm(first.denominator, stride.denominator)
    if max(abs(first) + abs(last), abs(stride), Fraction(1)) * unit <= EXACT_INTEGERS:
        # Whole numbers of one decimal unit are exact, so one division rounds each value correctly.
        values = _line(first * unit, stride * unit, count, FLOAT64) / np.array(unit, FLOAT64)
    else:
        scale = 2 if abs(last - first) > sys.float_info.max else 1  # halves keep -1e308 to 1e308 finite
        values = _line(first / scale, stride / scale, count, FLOAT64) * scale
    if lands and nearest < count:
        values[nearest] = float(last)
    return values


def _characters(start: Any, end: Any, step: Any, most: int, dtype: DType) -> Array:
    if len(start) != 1 or len(end) != 1:
        raise SchemaError(f"error in step: a range of text is between single characters, not {start!r} and {end!r}")
    code, character = (np.dtype(np.uint8), "S1") if dtype.kind == "S" else (np.dtype(np.uint32), "U1")
    return range_values(ord(start), ord(end), step, most, code).view(character).astype(dtype)
