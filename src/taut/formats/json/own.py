"""taut's own JSON: {"shape":{"dims":[...]},"values":[...],"metadata":{...}}, with a "dtype" unless it is float32."""

from functools import lru_cache
from typing import Any

from taut.dtypes import FLOAT32, DType
from taut.formats.encoder import Encoder
from taut.formats.json.numbers import print_values
from taut.formats.json.text import Span, dump, member
from taut.formats.json.values import Found, dense, listed_schema
from taut.formats.notes import annotated
from taut.formats.records import Header
from taut.schema import Schema


def encoder(header: Header, *, state_dtype: bool = False) -> Encoder:
    """All that is needed to understand the values comes before them."""
    head = _start(header.shape, header.dtype, state_dtype)
    if header.name is not None:
        head += b',"name":' + dump(header.name)
    if header.quantization is not None:
        head += b',"quantization":' + dump(header.quantization.to_value())
    tail = b'],"metadata":%b}' % dump(dict(header.metadata)) if header.metadata else b"]}"
    return Encoder(head + b',"values":[', print_values, tail)


@lru_cache(256)
def _start(shape: tuple[int, ...], dtype: DType, state_dtype: bool) -> bytes:
    name = "str" if dtype.kind == "T" else Schema((), dtype).to_value()[1]
    stated = {"dtype": name} if state_dtype or dtype != FLOAT32 else {}
    return dump({"shape": {"dims": shape}, **stated})[:-1]


def find(document: dict[str, Any], default: DType = FLOAT32) -> Found:
    shape = member(document, "shape", dict, list)
    dims = member(shape, "dims", list) if type(shape) is dict else shape
    schema = listed_schema(dims, member(document, "dtype", str) if "dtype" in document else default)
    name = None if document.get("name") is None else member(document, "name", str)
    key = "data" if "data" in document and "values" not in document else "values"
    values = document[key] if not dims and key in document else member(document, key, list, Span)
    return dense(annotated(schema, name, document), values)
