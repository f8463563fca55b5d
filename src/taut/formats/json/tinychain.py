"""TinyChain's JSON: a tensor is {path of its class: [schema, values]}.

A dense tensor's values are flat. A sparse one lists [coordinates, value] for each value that is not zero. A schema was
[dims, dtype path] at first. Version 0.17 puts the dtype first, and no brackets around a dense complex value's parts.
"""

import re
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import INT64, Array, name_of
from taut.errors import FormatError
from taut.formats.encoder import Encoder, Piece
from taut.formats.json.numbers import print_values
from taut.formats.json.text import Span, dump, member
from taut.formats.json.values import Found, dense, read_array
from taut.formats.records import Header, declared_schema, located
from taut.schema import TINYCHAIN_DTYPES, Schema

DENSE, SPARSE = "/state/collection/tensor/dense", "/state/collection/tensor/sparse"

_PATHS = {name: path for path, name in TINYCHAIN_DTYPES.items()}
_TWO_NUMBERS = re.compile(rb"[^,]+,[^,]+")
_ONE_VALUE = re.compile(rb"\[.*?\]|[^,]+")


def schema_value(schema: Schema, *, dtype_first: bool) -> list[Any]:
    if (path := _PATHS.get(name := name_of(schema.dtype))) is None:
        raise FormatError(f"TinyChain has no dtype for {name}")
    dims = schema.concrete_shape("to_json")
    return [path, dims] if dtype_first else [dims, path]


def encoder(header: Header, *, sparse: bool, dtype_first: bool) -> Encoder:
    header.refuse_quantized("TinyChain's JSON")
    schema = schema_value(header.schema, dtype_first=dtype_first)
    head = b"{%b:[%b,[" % (dump(SPARSE if sparse else DENSE), dump(schema))
    if sparse:
        return Encoder(head, partial(_print_sparse, header.shape), b"]]}")
    return Encoder(head, print_values if dtype_first else _print_paired, b"]]}")


def _print_paired(values: Array, _start: int = 0) -> Piece:
    text = print_values(values)
    return _TWO_NUMBERS.sub(rb"[\g<0>]", bytes(text)) if values.dtype.kind == "c" else text


def _print_sparse(shape: tuple[int, ...], values: Array, start: int) -> bytes:
    kept = np.flatnonzero(values.view(np.uint8).reshape(len(values), -1).any(axis=1))  # by bits, which keeps -0.0
    places = np.transpose(np.unravel_index(kept + start, shape)).tolist() if shape else [[]] * len(kept)
    texts = _ONE_VALUE.findall(_print_paired(values[kept]))
    return b",".join([b"[%b,%b]" % (dump(place), text) for place, text in zip(places, texts, strict=True)])


def find(document: dict[str, Any]) -> Found:
    path = DENSE if DENSE in document else SPARSE
    parts = member(document, path, list)
    if len(parts) != 2 or type(parts[1]) not in (list, Span):
        raise FormatError(f'"{path}" must be [schema, [values]]')
    with located("the schema", declared=True):
        schema = Schema.from_value(parts[0])
    header = Header(declared_schema(schema.shape, schema.dtype))
    return dense(header, parts[1]) if path == DENSE else Found(header, partial(_read_sparse, header, parts[1]))


def _read_sparse(header: Header, pairs: list[Any] | Span) -> Array:
    pairs = pairs.parsed() if isinstance(pairs, Span) else pairs
    rank = len(header.shape)
    for number, pair in enumerate(pairs):
        if type(pair) is not list or len(pair) != 2 or type(pair[0]) is not list or len(pair[0]) != rank:
            raise FormatError(f"sparse entry {number} must be [[{rank} coordinates], value]")
    with located("the coordinates"):
        places = read_array([pair[0] for pair in pairs], INT64)
        if places.size != len(pairs) * rank or places.ndim > 2:
            raise FormatError("each must be an integer")
    values = dense(Header(declared_schema([len(pairs)], header.dtype)), [pair[1] for pair in pairs]).decode()
    array = np.zeros(header.volume, header.dtype)
    array[_flat_indices(places.reshape(len(pairs), rank), header)] = values
    return array.reshape(header.shape)


def _flat_indices(places: Array, header: Header) -> Array:
    outside = ((places < 0) | (places >= header.shape)).any(axis=1)
    if outside.any():
        raise FormatError(
            f"sparse entry {outside.argmax()} is at {places[outside][0].tolist()}, outside {header.schema}"
        )
    indices = np.zeros(len(places), INT64)
    for axis, length in enumerate(header.shape):
        indices = indices * length + places[:, axis]
    _, first, counts = np.unique(indices, return_index=True, return_counts=True)
    if (counts > 1).any():
        raise FormatError(f"two sparse entries are at {places[first[counts.argmax()]].tolist()}")
    return indices
