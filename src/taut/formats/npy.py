"""NumPy's .npy: one array, with no room for a name, metadata or quantization. Nothing is ever unpickled."""

import io
import math
import tokenize
import warnings
from functools import lru_cache

from numpy.lib import format as numpy_format

from taut.dtypes import DType, as_dtype, name_of
from taut.errors import FormatError
from taut.formats.layout import Entry, Layout
from taut.formats.positioned import Read
from taut.formats.records import UNNAMED, Contents, Header, declared_schema


class OddArrayError(FormatError):
    """What is not corrupt, but is not a tensor either."""


_MAX_HEADER = 10_000  # NumPy's own limit, which protects `ast`
_KINDS = "biufcSUmM"
_USER_DEFINED = 2  # as the dtypes of ml_dtypes are, though one has the kind of a float
_LENGTH_BYTES = {b"\x01\x00": 2, b"\x02\x00": 4, b"\x03\x00": 4}


def read_layout(read: Read) -> Layout:
    start = read(numpy_format.MAGIC_LEN)
    if not start.startswith(numpy_format.MAGIC_PREFIX):
        raise OddArrayError(f"this is not a .npy file: it starts with {start!r}" if start else "the file is empty")
    if (width := _LENGTH_BYTES.get(start[-2:])) is None:
        raise FormatError("the .npy version, in bytes 6 and 7, is unknown")
    length = int.from_bytes(read(width), "little")
    if length > _MAX_HEADER:
        raise OddArrayError(f"the header claims {length} bytes, past the limit of {_MAX_HEADER}")
    if len(text := read(length)) < length:
        raise FormatError(f"the file is cut short inside its header of {length} bytes")
    return _layout(_parse_header(text)._replace(offset=len(start) + width + length))


@lru_cache(64)  # the files of a data set mostly have one header, and parsing it takes longer than a small read
def _parse_header(text: bytes) -> Entry:
    try:
        with warnings.catch_warnings(action="ignore"):
            header = io.BytesIO(len(text).to_bytes(4, "little") + text)
            shape, fortran, stored = numpy_format.read_array_header_2_0(header)
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise FormatError(f"the header is corrupt: {text.strip()!r:.120}") from error
    if stored.hasobject:
        raise OddArrayError("it holds pickled Python objects, and taut never unpickles")
    if stored.kind not in _KINDS or not stored.itemsize:
        raise OddArrayError(f"it holds {stored!s:.120} values, which are not numbers, strings or times")
    schema = declared_schema(shape, as_dtype(stored))
    strides = tuple(math.prod(shape[:axis]) for axis in range(len(shape))) if fortran and len(shape) > 1 else None
    return Entry(Header(schema), 0, stored, strides)


def _layout(entry: Entry, name: str = UNNAMED) -> Layout:
    return Layout(Contents({name: entry.header}, lone=True), {name: entry}, entry.offset + entry.byte_size)


def plan(contents: Contents) -> tuple[bytes, Layout]:
    """The bytes that start a file with these contents, and where the values follow."""
    if len(contents.headers) != 1:
        raise FormatError(f".npy holds one tensor, not {len(contents.headers)}: use .safetensors or .npz")
    [(name, header)] = contents.headers.items()
    header.refuse_quantized(".npy")
    prefix = array_prefix(header.shape, header.dtype)
    return prefix, _layout(Entry(header, len(prefix), header.dtype), name)


@lru_cache(64)
def array_prefix(shape: tuple[int, ...], dtype: DType) -> bytes:
    if dtype.kind not in _KINDS or dtype.isbuiltin == _USER_DEFINED:
        other = ".json" if dtype.kind in "OT" else ".safetensors"
        raise FormatError(f"NumPy's formats have no name for {name_of(dtype)}: use {other}")
    buffer = io.BytesIO()
    numpy_format.write_array_header_1_0(buffer, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return buffer.getvalue()
