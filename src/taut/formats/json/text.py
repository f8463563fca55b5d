"""JSON text as Python values, except that a tensor's long list of values stays text until its dtype is known."""

import codecs
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from taut.errors import FormatError

MAX_DEPTH = 128

# Where the dialects begin a list of values. In valid JSON none of these brackets can be inside a string, because the
# last quote before it follows a letter or a digit, and so closes one.
VALUES_START = re.compile(rb'(?:"values"\s*:|"data"\s*:|/number/[\w/]{1,16}"(?:\s*,\s*\[[\d,\s]*\])?\s*\]\s*,)\s*\[')
_PLAIN_LIST = re.compile(rb"\s*\[")
_SURROGATES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]|(\\ud[89a-f])", re.IGNORECASE)  # the group is an unpaired one
_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)
_WORTH_CUTTING = 96
_MARK = os.urandom(8).hex()  # a key that no document has


class Span(NamedTuple):
    """A list, with its brackets, that is still a part of a document's text. A flat one has no other brackets."""

    text: bytes
    start: int
    stop: int
    flat: bool

    def has(self, part: bytes) -> bool:
        return self.text.find(part, self.start, self.stop) >= 0

    def parsed(self) -> Any:
        return _decode(self.text, self.start, self.stop, ())


def parse(text: bytes, *, cut: bool = True) -> Any:
    """The document's value. Unless `cut` is false, long lists of a tensor's values are Spans."""
    start = _after_mark(text)
    return _decode(text, start, len(text), list(_spans(text, start)) if cut else ())


def parse_around(head: bytes, tail: bytes) -> tuple[Any, Span]:
    """A document whose list between `head` and `tail`, which have its brackets, is left out; and that list's Span."""
    text = head + tail
    hole = Span(text, len(head) - 1, len(head) + 1, True)
    return _decode(text, _after_mark(text), len(text), [hole]), hole


def _after_mark(text: bytes) -> int:
    return len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0


def plain(value: Any, depth: int = 0) -> Any:
    """A part of a document, with any Spans in it parsed."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    if type(value) is Span:
        value = value.parsed()
    if type(value) is float and math.isinf(value):
        raise FormatError("a number is past float64's range")
    if type(value) is dict:
        return {key: plain(item, depth + 1) for key, item in value.items()}
    return [plain(item, depth + 1) for item in value] if type(value) is list else value


def dump(value: Any) -> bytes:
    try:
        return _ENCODER.encode(value).encode()
    except (TypeError, ValueError) as error:
        raise FormatError(f"{value!r:.80} cannot be written as JSON: {error}") from None


def show(value: Any) -> str:
    """A value from a document, short enough for a message."""
    if isinstance(value, (list, Span, dict)):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def member(container: dict[str, Any], key: str, *kinds: type) -> Any:
    """The value that an object must have under `key`."""
    if key not in container:
        raise FormatError(f'"{key}" is missing')
    value = container[key]
    if type(value) not in kinds:
        wanted = {dict: "an object", list: "a list", str: "a string", int: "an integer"}
        raise FormatError(f'"{key}" must be {wanted[kinds[0]]}, not {show(value)}')
    return value


def _spans(text: bytes, start: int) -> Iterator[Span]:
    found = _PLAIN_LIST.match(text, start) or VALUES_START.search(text, start)
    while found:
        opening = found.end() - 1
        closing = text.find(b"]", opening)
        if closing < 0:
            raise FormatError(f"the text ends inside the list that opens at {_position(text, opening)}")
        span = _flat_span(text, opening, closing) or _nested_span(text, opening)
        if span and span.stop - span.start >= _WORTH_CUTTING:
            yield span
        found = VALUES_START.search(text, span.stop if span else closing)


def _flat_span(text: bytes, opening: int, closing: int) -> Span | None:
    if text.find(b"[", opening + 1, closing) >= 0:
        return None
    # After an odd number of quotes, or an escape, the closing bracket may be a part of a string.
    if text.find(b'"', opening, closing) >= 0 and (
        text.count(b'"', opening, closing) % 2 or text.find(b"\\", opening, closing) >= 0
    ):
        return None
    return Span(text, opening, closing + 1, True)


def _nested_span(text: bytes, opening: int) -> Span | None:
    """Lists of lists without strings or objects reach to the last bracket before the next quote or brace."""
    stop = len(text)
    for mark in (b'"', b"{", b"}"):
        found = text.find(mark, opening, stop)
        stop = stop if found < 0 else found
    is_last, stop = stop == len(text), text.rfind(b"]", opening, stop) + 1
    balanced = is_last or (stop and text.count(b"[", opening, stop) == text.count(b"]", opening, stop))
    return Span(text, opening, stop, False) if balanced else None


def _members(spans: Sequence[Span], pairs: list[tuple[str, Any]]) -> Any:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise FormatError(f"the key {show(Counter(key for key, _ in pairs).most_common(1)[0][0])} appears twice")
    return spans[members[_MARK]] if _MARK in members else members


def _integer(digits: str) -> int | float:
    return -0.0 if digits == "-0" else int(digits)


def _decoder(spans: Sequence[Span]) -> json.JSONDecoder:
    # The bare NaN and Infinity that Python writes become the strings that taut writes.
    return json.JSONDecoder(object_pairs_hook=partial(_members, spans), parse_int=_integer, parse_constant=str)


_PLAIN_DECODER = _decoder(())


def _decode(text: bytes, start: int, stop: int, spans: Sequence[Span]) -> Any:
    pieces: list[bytes] = []
    done = start
    for number, span in enumerate(spans):
        pieces += text[done : span.start], f'{{"{_MARK}":{number}}}'.encode()
        done = span.stop
    outline = b"".join([*pieces, text[done:stop]])
    if b"\\u" in outline and any(_SURROGATES.findall(outline)):
        raise FormatError("a string has half of a surrogate pair, which is not Unicode")
    try:
        return (_decoder(spans) if spans else _PLAIN_DECODER).decode(outline.decode())
    except json.JSONDecodeError as error:
        problem, offset = error.msg.removesuffix(" at").lower(), len(error.doc[: error.pos].encode())
    except UnicodeDecodeError as error:
        problem, offset = "the text is not UTF-8", error.start
    except RecursionError:
        raise _too_deep() from None
    except FormatError:
        raise
    except ValueError:
        raise FormatError("a number has thousands of digits") from None
    offset += start
    for span, placeholder in zip(spans, pieces[1::2], strict=True):
        if offset > span.start:
            offset += span.stop - span.start - len(placeholder)
    raise MalformedError("the text ends too early" if offset >= stop else problem, text, offset)


class MalformedError(FormatError):
    """Text that is not JSON."""

    def __init__(self, problem: str, text: bytes = b"", offset: int = 0) -> None:
        super().__init__(f"invalid JSON at {_position(text, offset)}: {problem}" if text else problem)
        self.problem, self.offset = problem, offset


def _position(text: bytes, offset: int) -> str:
    line, column = text.count(b"\n", 0, offset) + 1, offset - text.rfind(b"\n", 0, offset)
    return f"line {line}, column {column}"


def _too_deep() -> FormatError:
    return FormatError(f"the JSON is nested more than {MAX_DEPTH} levels deep")
