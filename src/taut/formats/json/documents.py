"""Whole JSON documents: telling the dialects apart, and those that hold several tensors or only a schema."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeAlias

from taut.dtypes import Array
from taut.errors import FormatError
from taut.formats.encoder import PIECE_VALUES, Encoder, Piece
from taut.formats.expectation import DEFAULT_MAX_BYTES, Expectation, Expected
from taut.formats.json import messages, oip, own, tinychain
from taut.formats.json.numbers import PIECE_BYTES, parse_numbers, part_dtype
from taut.formats.json.text import VALUES_START, Span, dump, member, parse, parse_around, plain, show
from taut.formats.json.values import Found, dense, read_array
from taut.formats.records import (
    Contents,
    Header,
    Tensors,
    ValuesOf,
    declared_schema,
    in_one_piece,
    located,
    split,
    split_one,
)
from taut.schema import Schema
from taut.tensors import Tensor

Dialect: TypeAlias = Literal["taut", "tinychain", "tinychain-sparse", "tinychain-0.17", "tinychain-0.17-sparse", "oip"]


class _Writer(NamedTuple):
    encoder: Callable[[Header], Encoder]
    schema_value: Callable[[Schema], Any]


def _tinychain(*, sparse: bool, dtype_first: bool) -> _Writer:
    encoder = partial(tinychain.encoder, sparse=sparse, dtype_first=dtype_first)
    return _Writer(encoder, partial(tinychain.schema_value, dtype_first=dtype_first))


_WRITERS = {
    "taut": _Writer(own.encoder, Schema.to_value),
    "tinychain": _tinychain(sparse=False, dtype_first=False),
    "tinychain-sparse": _tinychain(sparse=True, dtype_first=False),
    "tinychain-0.17": _tinychain(sparse=False, dtype_first=True),
    "tinychain-0.17-sparse": _tinychain(sparse=True, dtype_first=True),
    "oip": _Writer(oip.encoder, oip.schema_value),
}
DIALECTS = tuple(_WRITERS)
_LONGEST_REMEMBERED = 1024
_ANYTHING = Expectation("from_json", None, None)
_READING, _WRITING = located("error in from_json"), located("error in to_json")


def to_json(value: Any, dialect: Dialect = "taut") -> str:
    """A tensor, an array, an expression, a mapping of them or a Schema as JSON that reads back exactly."""
    with _WRITING:
        encoder = encoder_for(dialect)
        if type(value) is Schema:
            return print_schema(value, dialect).decode()
        if type(value) is not Tensor and isinstance(value, Mapping):
            contents, arrays = split(value)
            pieces: Iterable[Piece] = print_document(contents, in_one_piece(arrays), encoder, dialect)
        else:
            header, values = split_one(value)
            if 0 < values.size <= PIECE_VALUES:
                return encoder(header).at_once(values).decode()
            pieces = encoder(header).whole([values])
        text = ""
        for piece in pieces:
            text += str(piece, "utf-8")  # grows in place, where joining would hold the text twice
        return text


def from_json(text: str | bytes, *, schema: Expected = None, max_bytes: int | None = None) -> Any:
    """The Tensor, the mapping of Tensors or the Schema in a JSON text of any dialect, or in plain nested lists.

    What does not match `schema`, or would take more than `max_bytes` (1 GiB unless given), is refused.
    """
    data = text if type(text) is bytes else _as_bytes(text)
    expectation = _ANYTHING if schema is None and max_bytes is None else Expectation("from_json", schema, max_bytes)
    with _READING:
        if (tensor := _read_familiar(data, expectation)) is not None:
            return tensor
        return _value_of(parse(data), expectation)


def _as_bytes(text: object) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="surrogatepass")
    if not isinstance(text, (bytes, bytearray, memoryview)):
        hint = "use taut.load for a path, taut.read for a stream, or json.dumps for parsed values"
        raise TypeError(f"error in from_json: it takes str or bytes, not a {type(text).__name__}: {hint}")
    return bytes(text)


def from_oip(
    body: bytes,
    header_length: int | str | bytes | None = None,
    *,
    schema: Expected = None,
    max_bytes: int | None = None,
) -> Any:
    """The Message in an inference request or response whose JSON takes the first `header_length` bytes."""
    expectation = Expectation("from_oip", schema, max_bytes)
    body = _as_bytes(body) if isinstance(body, str) else body
    with located("error in from_oip"):
        if isinstance(body, dict):
            raise FormatError("it takes the body's bytes or text, not JSON that has been parsed")
        given = len(body) if header_length is None else header_length
        length = (given.decode("latin-1") if isinstance(given, (bytes, bytearray)) else str(given)).strip()
        if not length.isdecimal() or len(length) > 20 or int(length) > len(body):
            raise FormatError(f"the header's length is {header_length!r:.40}, but the body has {len(body)} bytes")
        try:
            document = parse(bytes(body[: int(length)]))
        except FormatError as error:
            if header_length is None and b"binary_data_size" in body:
                raise FormatError("the body has binary data: pass its Inference-Header-Content-Length") from error
            raise
        if oip.is_description(document):
            raise FormatError('"data" is missing')
        value = _value_of(document, expectation, oip.Attachment(memoryview(body)[int(length) :]))
        return messages.Message(value, document) if type(value) is Tensors and messages.role_of(document) else value


def _value_of(document: Any, expectation: Expectation, attachment: oip.Attachment | None = None) -> Any:
    if expectation.schema is None and messages.describes_model(document):
        return messages.ModelSchemas(document)
    return finish(read_document(document, expectation, attachment), expectation)


def encoder_for(dialect: str) -> Callable[[Header], Encoder]:
    if dialect not in _WRITERS:
        raise FormatError(f"the dialect {dialect!r} is not one of {', '.join(DIALECTS)}")
    return _WRITERS[dialect].encoder


def print_schema(schema: Schema, dialect: str) -> bytes:
    encoder_for(dialect)
    schema.validate("to_json")
    return dump(_WRITERS[dialect].schema_value(schema))


def print_document(
    contents: Contents, values_of: ValuesOf, encoder: Callable[[Header], Encoder], dialect: str
) -> Iterator[Piece]:
    """Several tensors are {"tensors":{name:tensor}}, or in the Open Inference Protocol a request's inputs."""
    if contents.lone:
        [(name, header)] = contents.headers.items()
        yield from encoder(header).whole(values_of(name))
        return
    request = dialect == "oip"
    encoders = {name: encoder(h if request else h._replace(name=None)) for name, h in contents.headers.items()}
    yield b'{"inputs":[' if request else b'{"tensors":{'
    for number, name in enumerate(encoders):
        yield (b"," if number else b"") + (b"" if request else dump(name) + b":")
        yield from encoders[name].whole(values_of(name))
    yield b"]" if request else b"}"
    if contents.metadata and request:
        yield b',"parameters":' + dump(oip.as_parameters(contents.metadata))
    elif contents.metadata:
        yield b',"metadata":' + dump(contents.metadata)
    yield b"}"


Decoded: TypeAlias = Schema | tuple[Contents, dict[str, Array]]


def finish(decoded: Decoded, expectation: Expectation) -> Any:
    return decoded if isinstance(decoded, Schema) else expectation.assemble(*decoded)


def read_document(document: Any, expectation: Expectation, attachment: oip.Attachment | None = None) -> Decoded:
    if (schema := _schema_in(document, expectation)) is not None:
        expectation.check_schema(schema)
        return schema
    attachment = attachment or oip.Attachment()
    found = _find_several(document, expectation, attachment)
    if found is None:
        one = find_tensor(document, expectation, attachment)
        contents = Contents.of_one(one.header)
        found = dict.fromkeys(contents.headers, one)
    else:
        metadata = {} if document.get("metadata") is None else plain(member(document, "metadata", dict))
        if messages.role_of(document):
            metadata |= oip.read_parameters(document)[0]
        contents = Contents({name: one.header._replace(name=name) for name, one in found.items()}, False, metadata)
    if attachment.left:
        raise FormatError(f"{len(attachment.left)} bytes of binary data belong to no tensor")
    expectation.check(contents, DEFAULT_MAX_BYTES)  # a short text can stand for a huge sparse tensor
    if contents.lone:
        return contents, {name: one.decode() for name, one in found.items()}
    arrays = {}
    for name, one in found.items():
        with located("tensor", name):
            arrays[name] = one.decode()
    return contents, arrays


def _read_familiar(text: bytes, expectation: Expectation) -> Tensor | None:
    """The quick way for one tensor's flat numbers: a service's messages differ in them, and seldom in the rest."""
    if not (found := VALUES_START.search(text, 0, _LONGEST_REMEMBERED)):
        return None
    opening = found.end()
    closing = text.find(b"]", opening)
    if closing < 0 or len(text) - closing > _LONGEST_REMEMBERED or closing - opening > PIECE_BYTES:
        return None
    if text.find(b"[", opening, closing) >= 0 or not (contents := _remembered(text[:opening], text[closing:])):
        return None
    [(name, header)] = contents.headers.items()
    if expectation is not _ANYTHING:
        expectation.check(contents)
    schema = header.schema
    values = parse_numbers(text[opening - 1 : closing + 1], schema.dtype)
    if values is None or len(values) != math.prod(schema.shape):
        return None
    if expectation is not _ANYTHING:
        expectation.check_values(contents, name, values.reshape(schema.shape))
    return header.tensor(values if len(schema.shape) == 1 else values.reshape(schema.shape))


@lru_cache(256)
def _remembered(head: bytes, tail: bytes) -> Contents | None:
    try:
        return Contents.of_one(header_around(head, tail))
    except FormatError:
        return None


def header_around(head: bytes, tail: bytes) -> Header:
    """The header of the lone tensor whose values lie between `head` and `tail`."""
    document, hole = parse_around(head, tail)
    if type(document) is dict and _find_several(document, _ANYTHING, oip.Attachment()) is None:
        found = find_tensor(document, _ANYTHING, oip.Attachment())
        if found.listed is hole:
            return found.header
    raise FormatError("the keys of two dialects are mixed")


def _schema_in(document: Any, expectation: Expectation) -> Schema | None:
    """The Schema of a document that holds nothing else."""
    if oip.is_description(document) and expectation.schema is None:
        return oip.read_schema(document)
    kinds = list(map(type, document[:2])) if type(document) is list else None
    if kinds not in ([list, str], [list, dict], [str, list], [dict, list]):
        return None
    with located("the schema", declared=True):
        schema = Schema.from_value(document)
        schema.validate("from_json")
    return schema


def _find_several(document: Any, expectation: Expectation, attachment: oip.Attachment) -> dict[str, Found] | None:
    if type(document) is not dict or "shape" in document:
        return None
    if "tensors" in document:
        members = list(member(document, "tensors", dict).items())
        own.refuse_shared_dtype(document)
    elif role := messages.role_of(document):
        members = list(messages.entries(document, role))
    elif _holds_plain_lists(document):
        members = list(document.items())
    else:
        return None
    found = {}
    for name, item in members:
        with located("tensor", name):
            if name in found:
                raise FormatError("it appears twice")
            found[name] = find_tensor(item, expectation, attachment, name)
    return found


def _holds_plain_lists(document: dict[str, Any]) -> bool:
    """As in {"x": [1, 2], "y": [[3]]}, or TensorFlow Serving's {"predictions": [...]}."""
    if not document or document.keys() & {"values", tinychain.DENSE, tinychain.SPARSE}:
        return False
    return all(
        type(item) is Span or (type(item) is list and item and type(item[0]) is not dict) for item in document.values()
    )


def find_tensor(document: Any, expectation: Expectation, attachment: oip.Attachment, name: str | None = None) -> Found:
    if type(document) is not dict:
        return _find_plain(document, expectation, name)
    if "datatype" in document:
        return oip.find(document, attachment)
    if "shape" in document or "values" in document:
        return own.find(document)
    if tinychain.DENSE in document or tinychain.SPARSE in document:
        return tinychain.find(document)
    if "error" in document:
        raise FormatError(f"the message holds an error and no tensor: {plain(document['error'])!r:.500}")
    keys = ", ".join(map(show, list(document)[:5])) or "no keys"
    raise FormatError(f'an object with {keys} is not a tensor, which has "shape" and "values" or is nested lists')


def _find_plain(values: list[Any] | Span, expectation: Expectation, name: str | None) -> Found:
    """Nested lists, in the expected dtype if there is one. Their shape is not known until they have been read."""
    dtype = expectation.dtype(name)
    array = read_array(values, None if dtype is None else part_dtype(declared_schema((), dtype).dtype))
    if dtype is not None and dtype.kind == "c":
        return dense(Header(declared_schema(array.shape[:-1], dtype)), values)
    return Found(Header(declared_schema(array.shape, array.dtype)), lambda: array)
