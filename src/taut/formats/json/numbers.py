"""Flat lists of JSON values, to and from arrays, exactly.

orjson prints and parses. What it would alter or cannot read takes a slower way, one value at a time, which also finds
what to blame in a message. It is imported on first use, since the other formats do without it.
"""

import math
import operator
import re
import struct
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from taut.dtypes import FLOAT32, FLOAT64, INT64, Array, DType, is_float, is_integer, name_of
from taut.errors import FormatError
from taut.formats.json.text import MalformedError, dump, parse, show
from taut.quantization import code_range
from taut.schema import MAX_RANK

SPELLINGS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
PIECE_BYTES = 1 << 16  # this much text and the Python numbers made of it stay in the cache

_UINT64: DType = np.dtype(np.uint64)
_PRINTED_AS_THEY_ARE = frozenset(map(np.dtype, "?bBhHiIqQfd"))
_LARGEST_PLAIN = 1e38  # well within float32's range
_EXPONENT, _NULL, _MINUS, _TRUE, _FALSE = b"en-tf"  # a search for one byte is quickest when it is given as an integer
_LONGEST_VALUE = 1 << 20
_EXACT_IN_FLOAT64 = 2**53
_INTEGER_MINUS_ZERO = re.compile(rb"-(?<![eE]-)0(?![.\deE])")

# The shortest digits of one float32 lie so near the midpoint between it and its neighbour that a parser that goes
# through float64 rounds twice, and gets the neighbour.
_NEAR_MIDPOINT, _ITS_FLOAT32 = 7.038531e-26, np.float32(7.0385307e-26)
_SHORT_DIGITS, _SAFE_DIGITS = b"7.038531e-26", b"7.0385307e-26"


def part_dtype(dtype: DType) -> DType:
    """The dtype of each number in the text: a complex value is two of them."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def print_values(values: Array, _start: int = 0) -> memoryview:
    """The inside of a flat, contiguous array's list."""
    return memoryview(print_list(values))[1:-1]


def print_list(values: Array) -> bytes:
    """A flat, contiguous array as a JSON list. A complex value is its two parts, one after the other."""
    import orjson

    if values.dtype not in _PRINTED_AS_THEY_ARE:
        if values.dtype.kind in "OSTU":
            return dump(_texts(values))
        values = values.view(part_dtype(values.dtype))
        values = values.astype(_printed_dtype(values.dtype), copy=False)
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    if values.dtype.kind != "f":
        return text
    if _EXPONENT in text and values.itemsize == 4 and np.count_nonzero(np.abs(values) == _ITS_FLOAT32):
        text = text.replace(_SHORT_DIGITS, _SAFE_DIGITS)
    if _NULL not in text:
        return text
    special = values[~np.isfinite(values)].tolist()
    spelled = (b'"NaN"' if value != value else b'"Infinity"' if value > 0 else b'"-Infinity"' for value in special)
    return text.replace(b"null", b"%b") % tuple(spelled)


@cache
def _printed_dtype(dtype: DType) -> DType:
    if dtype == FLOAT64:
        return dtype
    if is_integer(dtype):
        return INT64
    if is_float(dtype) and dtype.itemsize <= 4:
        return FLOAT32
    raise FormatError(f"JSON cannot hold {name_of(dtype)} values")


def _texts(values: Array) -> list[str]:
    items: list[Any] = values.tolist()
    for item in items:
        if type(item) is not str:
            raise FormatError(f"JSON holds numbers and text, not {type(item).__name__} values such as {item!r:.40}")
    return items


class ListReader:
    """Reads the inside of one flat list, from text that comes in pieces of any size."""

    def __init__(self, dtype: DType, offset: int) -> None:
        self.count = 0
        self._dtype, self._offset, self._pending = dtype, offset, b""

    def feed(self, piece: bytes, *, last: bool) -> Array:
        """The values that are complete once `piece` is added."""
        text = self._pending + piece
        end = len(text) if last else text.rfind(b",")
        self._pending = text[end + 1 :]
        if len(self._pending) > _LONGEST_VALUE:
            raise FormatError(f"value {self.count} takes more than {_LONGEST_VALUE} bytes")
        if end < 0:
            return np.empty(0, self._dtype)
        values = self._parse(b"".join([b"[", memoryview(text)[:end], b"]"]))
        if not len(values) and (self.count or not last):
            raise FormatError(f"invalid JSON at byte {self._offset}: a comma has no value beside it")
        self.count, self._offset = self.count + len(values), self._offset + end + 1
        return values

    def _parse(self, text: bytes) -> Array:
        values = parse_numbers(text, self._dtype, self.count)
        if values is not None:
            return values
        try:
            return convert(parse(text, cut=False), self._dtype, self.count)
        except MalformedError as error:
            raise FormatError(f"invalid JSON at byte {self._offset + error.offset - 1}: {error.problem}") from None


def parse_numbers(text: bytes, dtype: DType, first: int = 0, *, nested: bool = False) -> Array | None:
    """The numbers in a flat list, or in `nested` lists in their shape. It is None where the slower way is needed."""
    import orjson

    # Python's booleans would pass for numbers.
    if (wide := _wide_dtype(dtype)) is None or _TRUE in text or _FALSE in text:
        return None
    try:
        items = orjson.loads(text)
        shape, items = flatten(items) if nested else ((), items)
        # struct unboxes a list three times as fast as NumPy does, and refuses a float where it packs integers.
        values = np.frombuffer(bytearray(struct.Struct(f"{len(items)}{wide.char}").pack(*items)), wide)
    except (ValueError, struct.error):
        return None
    if wide == FLOAT64 and items and _may_have_minus_zero(values, text):
        mended, count = _INTEGER_MINUS_ZERO.subn(b"-0.0", text)  # which orjson reads as the integer 0
        if count:
            return parse_numbers(mended, dtype, first, nested=nested)
    values = _narrowed(values, dtype, first)
    return values.reshape(shape) if nested else values


def flatten(values: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape of nested lists, and their items in row-major order."""
    shape: tuple[int, ...] = ()
    level = [values]
    while level and type(level[0]) is list:
        if len(shape) == MAX_RANK:
            raise FormatError(f"the lists are nested more than {MAX_RANK} deep")
        length = len(level[0])
        if set(map(type, level)) != {list} or set(map(len, level)) != {length}:
            index, row = next((n, row) for n, row in enumerate(level) if type(row) is not list or len(row) != length)
            at = "".join(f"[{coordinate}]" for coordinate in np.unravel_index(index, shape))
            actual = f"has length {len(row)}" if type(row) is list else f"is {show(row)}"
            raise FormatError(f"the lists are ragged: {at} {actual}, but the first has length {length}")
        shape, level = (*shape, length), reduce(operator.iadd, level, [])
    return shape, level


def _may_have_minus_zero(values: Array, text: bytes) -> bool:
    if _MINUS not in text or np.count_nonzero(values) == len(values):
        return False
    codes = np.frombuffer(text, np.uint8)
    return bool(np.count_nonzero((codes[:-2] == ord("-")) & (codes[1:-1] == ord("0")) & (codes[2:] != ord("."))))


@cache
def _wide_dtype(dtype: DType) -> DType | None:
    if is_integer(dtype):
        return _UINT64 if dtype == _UINT64 else INT64
    return FLOAT64 if is_float(dtype) else None


def _are_plain(values: Array) -> bool:
    """Whether float64 values need no care when they are narrowed to float32."""
    if not len(magnitudes := np.abs(values)):
        return True
    least, greatest = magnitudes.item(magnitudes.argmin()), magnitudes.item(magnitudes.argmax())  # quicker than min
    return greatest < _LARGEST_PLAIN and (least > _NEAR_MIDPOINT or not np.count_nonzero(magnitudes == _NEAR_MIDPOINT))


def _narrowed(values: Array, dtype: DType, first: int) -> Array:
    """Finite float64 or 64-bit integers as `dtype`, which must hold them."""
    if values.dtype == dtype:
        return values
    if dtype == FLOAT32 and _are_plain(values):
        return values.astype(FLOAT32)
    if values.dtype == FLOAT64:
        with np.errstate(all="ignore"):
            fits = np.isfinite(narrow := values.astype(dtype))
    else:
        fits = (narrow := values.astype(dtype)) == values
    if np.count_nonzero(fits) < len(fits):
        index = int(fits.argmin())
        raise _misfit(first + index, values[index].item(), dtype)
    if dtype == FLOAT32 and (doubtful := np.abs(values) == _NEAR_MIDPOINT).any():
        narrow[doubtful] = np.copysign(_ITS_FLOAT32, values[doubtful])
    return narrow


def convert(items: list[Any], dtype: DType, first: int = 0) -> Array:
    """A flat list of parsed JSON values as an array."""
    accepts = _acceptor(dtype)
    if not all(map(accepts, items)):
        index = next(index for index, item in enumerate(items) if not accepts(item))
        raise _misfit(first + index, items[index], dtype)
    if not is_float(dtype):
        return np.array(items, _wide_dtype(dtype) or dtype).astype(dtype, copy=False)
    wide = np.array([SPELLINGS[item] if type(item) is str else item for item in items], FLOAT64)
    special = ~np.isfinite(wide)
    values = _narrowed(np.where(special, 1.0, wide), dtype, first)
    if special.any():
        values[special] = wide[special]
        if (lost := np.isinf(wide) & ~np.isinf(values)).any():  # some float8 types have no infinity
            raise _misfit(first + int(lost.argmax()), items[lost.argmax()], dtype)
    return values


@cache
def _acceptor(dtype: DType) -> Callable[[Any], bool]:
    if is_float(dtype):
        largest = float(np.finfo(FLOAT64).max)
        return lambda item: abs(item) <= largest if type(item) in (float, int) else _is_spelling(item)
    if is_integer(dtype):
        low, high = code_range(dtype)
        return lambda item: (type(item) is int or is_exact_integer(item)) and low <= item <= high
    if dtype.kind == "b":
        return lambda item: type(item) in (bool, int) and item in (0, 1)
    if dtype.kind == "U":
        return lambda item: type(item) is str and len(item) <= dtype.itemsize // 4
    if dtype.kind in "OT":
        return lambda item: type(item) is str
    raise FormatError(f"JSON cannot hold {name_of(dtype)} values")


def _is_spelling(item: Any) -> bool:
    return type(item) is str and item in SPELLINGS


def is_exact_integer(item: Any) -> bool:
    return type(item) is float and item.is_integer() and abs(item) < _EXACT_IN_FLOAT64


def _misfit(index: int, item: Any, dtype: DType) -> FormatError:
    shown = "a number past float64's range" if type(item) is float and math.isinf(item) else show(item)
    hint = ': a missing value is written "NaN"' if item is None and is_float(dtype) else ""
    return FormatError(f"value {index} is {shown}, which {name_of(dtype)} cannot hold{hint}")
