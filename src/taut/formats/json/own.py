"""taut's own JSON: {"shape":{"dims":[...]},"values":[...],"metadata":{...}}, with a "dtype" unless it is float32."""

import difflib
import re
from functools import lru_cache
from typing import Any

from taut.dtypes import FLOAT32, DType
from taut.errors import FormatError
from taut.formats.encoder import Encoder
from taut.formats.json.numbers import print_values
from taut.formats.json.text import Span, dump, member, show
from taut.formats.json.values import Found, dense, listed_schema
from taut.formats.notes import annotated
from taut.formats.records import Header
from taut.schema import Schema

_KEYS = frozenset({"shape", "dims", "dtype", "name", "quantization", "values", "data", "metadata"})
# What a key that is most like each of these stands for. "type" alone is often something else, as in "type": "tensor".
_SPELLINGS = {
    "dtype": "dtype",
    "datatype": "dtype",
    "quantization": "quantization",
    "metadata": "metadata",
    "type": None,
}
_LIKENESS = 0.8  # two letters swapped in a key of five

# How NumPy, PyTorch, TensorFlow, ONNX, safetensors, C and JavaScript name dtypes, in lower case. The second kind are
# also ordinary words, so they count only under a key that speaks of a type.
_DTYPE_NAME = re.compile(
    r"(\w+\.|dt_|tensor\()?((big)?u?int|b?float|complex|bool|fp|bf|[iuf](?=16|32|64))\d*(_\w+|tensor|array|\))?"
    r"|[<>|=][biufc]\d+"
)
_DTYPE_WORD = re.compile(r"(\w+\.|dt_)?(integer|boolean|double|half|long|short|byte|[iufc]?\d+)(tensor)?")
_TYPE_KEY = re.compile("typ|kind|elem|prec|format|class|descr|scalar|^dt$")
_FLOAT32_NAME = re.compile(r"(\w+\.|dt_|[<=])?(float32|fp32|f32|f4)")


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
    for key in document.keys() - _KEYS:
        _refuse_misspelling(key, document[key], document)
    for key in shape.keys() - {"dims"} if type(shape) is dict else ():
        _refuse_misspelling(key, shape[key], document, ' in "shape"')
    schema = listed_schema(dims, member(document, "dtype", str) if "dtype" in document else default)
    name = None if document.get("name") is None else member(document, "name", str)
    key = "data" if "data" in document and "values" not in document else "values"
    values = document[key] if not dims and key in document else member(document, key, list, Span)
    return dense(annotated(schema, name, document), values)


def refuse_shared_dtype(document: dict[str, Any]) -> None:
    """A dtype beside "tensors" would be passed over, and a tensor that has none of its own read as float32."""
    records = (record for record in document["tensors"].values() if type(record) is dict and "shape" in record)
    if any(record.keys().isdisjoint(("dtype", "datatype")) for record in records):
        for key in document.keys() - {"tensors", "metadata"}:
            _refuse_misspelling(key, document[key], {"quantization": None, "metadata": None}, ' beside "tensors"')


def _refuse_misspelling(key: str, value: Any, document: dict[str, Any], place: str = "") -> None:
    """An unknown key is ignored, unless it seems to stand for a missing one, whose default would change the tensor."""
    word = str(value).strip().lower() if type(value) in (str, int) else ""
    if value is None or _FLOAT32_NAME.fullmatch(word):
        return
    meant: str | None
    if _DTYPE_NAME.fullmatch(word) or (_TYPE_KEY.search(key.lower()) and _DTYPE_WORD.fullmatch(word)):
        meant = "dtype"
    elif type(value) is dict and {"scale", "zero_point"} <= value.keys():
        meant = "quantization"
    else:
        close = difflib.get_close_matches(key.lower()[:40], _SPELLINGS, 1, _LIKENESS)
        meant = _SPELLINGS[close[0]] if close else None
    if meant is not None and meant not in document:
        advice = f'if {show(value)} is the tensor\'s {meant}, give it as "{meant}", beside "shape"'
        raise FormatError(f"the key {show(key)}{place} is not known: {advice}")
