"""taut's own JSON: {"shape":{"dims":[...]},"values":[...],"metadata":{...}}, with a "dtype" unless it is float32."""

from functools import cache
from typing import Any

from taut.dtypes import FLOAT32, DType
from taut.formats.encoder import Encoder
from taut.formats.json.numbers import print_values
from taut.formats.json.text import Span, dump, member
from taut.formats.json.values import Found, dense
from taut.formats.notes import annotated, tensor_notes
from taut.formats.records import Header, declared_schema
from taut.schema import Schema


def encoder(header: Header, *, state_dtype: bool = False) -> Encoder:
    """All that is needed to understand the values comes before them."""
    fields: dict[str, Any] = {"shape": {"dims": header.shape}}
    if state_dtype or header.dtype != FLOAT32:
        fields["dtype"] = _dtype_name(header.dtype)
    if header.name is not None:
        fields["name"] = header.name
    fields |= tensor_notes(header)
    metadata = fields.pop("metadata", None)
    tail = b'],"metadata":%b}' % dump(metadata) if metadata else b"]}"
    return Encoder(b'%b,"values":[' % dump(fields)[:-1], print_values, tail)


@cache
def _dtype_name(dtype: DType) -> Any:
    return Schema((), dtype).to_value()[1]


def find(document: dict[str, Any], default: DType = FLOAT32) -> Found:
    shape = member(document, "shape", dict, list)
    dims = member(shape, "dims", list) if type(shape) is dict else shape
    schema = declared_schema(dims, member(document, "dtype", str) if "dtype" in document else default)
    name = None if document.get("name") is None else member(document, "name", str)
    values = document["values"] if not dims and "values" in document else member(document, "values", list, Span)
    return dense(annotated(schema, name, document), values)
