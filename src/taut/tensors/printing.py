"""Writes a graph as a formula, with the fewest brackets that keep its meaning.

A long part that is used more than once is written once, under a name, so the text is linear in the size of the graph.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from taut import graph
from taut.dtypes import is_float, name_of
from taut.graph import Node, Slice
from taut.graph.leaves import CONSTANT, DATA, INPUT, SIZE, WEAKEN
from taut.graph.movement import BROADCAST, INDEX
from taut.runtime.devices import on_host
from taut.tensors.op import UserOperation
from taut.tensors.unread import WITH_INPUTS
from taut.tensors.variables import ASSIGN

_SHARED_LENGTH = 40  # a shared part that is longer gets a name
_LISTED_VALUES = 12  # a constant that has more is shown as its schema


class Level(IntEnum):
    """Python's precedences, loosest first."""

    ASSIGNMENT, COMPARISON, OR, XOR, AND, SHIFT, SUM, PRODUCT, SIGN, POWER, ATOM = range(11)


_INFIX = {
    name: (symbol, level)
    for level, symbols in {
        Level.COMPARISON: {
            "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
        },
        Level.OR: {"bitwise_or": "|"},
        Level.XOR: {"bitwise_xor": "^"},
        Level.AND: {"bitwise_and": "&"},
        Level.SHIFT: {"left_shift": "<<", "right_shift": ">>"},
        Level.SUM: {"add": "+", "subtract": "-"},
        Level.PRODUCT: {"multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "matmul": "@"},
        Level.POWER: {"power": "**"},
    }.items()
    for name, symbol in symbols.items()
}  # fmt: skip
_PREFIX = {"negative": "-", "positive": "+", "invert": "~"}
# For each operator, those that may follow it without brackets: a * (b * c) is a * b * c, but a * (b % c) is not.
_REGROUPS = {"+": {"+", "-"}, "*": {"*"}, "&": {"&"}, "|": {"|"}, "^": {"^"}}
# Nothing regroups across a change of dtype: in x * (i * i) the integers may wrap, but not in x * i * i.
_PROMOTION = "promotion"

Piece: TypeAlias = "str | Text"


class Text(NamedTuple):
    """A tree of strings, which is joined only once."""

    pieces: tuple[Piece, ...]
    level: Level
    length: int
    symbols: frozenset[str]  # the operators outside brackets that are on this level


def _text(level: Level, *pieces: Piece, symbols: frozenset[str] = frozenset()) -> Text:
    return Text(pieces, level, sum(len(p) if isinstance(p, str) else p.length for p in pieces), symbols)


def _within(text: Text, level: int) -> Text:
    """The text as an operand that must bind at least this tightly."""
    return text if text.level >= level else _text(Level.ATOM, "(", text, ")")


def _infix(symbol: str, level: Level, left: Text, right: Text, promotes: bool = False) -> Text:
    if level is Level.POWER:
        return _text(level, _within(left, Level.ATOM), " ** ", _within(right, Level.SIGN))
    regroups = not promotes and right.level is level and right.symbols <= _REGROUPS.get(symbol, set())
    left = _within(left, level + (level is Level.COMPARISON))
    right = right if regroups else _within(right, level + 1)
    own = {symbol, _PROMOTION} if promotes else {symbol}
    symbols = frozenset(own).union(*(side.symbols for side in (left, right) if side.level is level))
    return _text(level, left, f" {symbol} ", right, symbols=symbols)


def _number(value: Any) -> Text:
    digits = str(value).removesuffix(".0") if value != 0 or str(value)[0] != "-" else str(value)
    return _text(Level.SIGN if digits.startswith("-") else Level.ATOM, digits)


def _listed(array: Any) -> str:
    return f"[{', '.join(map(_listed, array))}]" if np.ndim(array) else _element(np.asarray(array)[()])


def _element(value: Any) -> str:
    return repr(str(value)) if isinstance(value, str) else str(value)


def _is_listed(array: Any) -> bool:
    return isinstance(array, np.ndarray) and 0 < array.size <= _LISTED_VALUES and not array.dtype.hasobject


def hides_values(root: Node) -> bool:
    """Whether the node reads tensors, and its formula is more than a list of its own values."""
    if root.op is DATA:
        return bool(root.attrs.get("name")) or not _is_listed(root.attrs["array"])
    return any(node.op is DATA for node in graph.topological([root]))


def _leaf(node: Node) -> Text:
    if node.op is CONSTANT:
        return _number(node.attrs["value"])
    if node.op is SIZE:
        size = node.attrs["size"]
        return _text(Level.ATOM, size.name or f"({size})")
    if name := node.attrs.get("name"):
        # A name such as conv/weight:0 must not read as a formula.
        return _text(Level.ATOM, name if name.replace(".", "_").isidentifier() else f"`{name}`")
    array = node.attrs["array"]
    if not _is_listed(array):
        return _text(Level.ATOM, f"<{node.describe()}>")
    scalar = array.ndim == 0 and (is_float(array.dtype) or array.dtype.kind in "iu")
    return _number(on_host(array)[()]) if scalar else _text(Level.ATOM, _listed(on_host(array)))


def _key_entry(entry: int | Slice | None) -> str:
    if not isinstance(entry, Slice):
        return str(entry)
    return ":".join("" if bound is None else str(bound) for bound in (entry if entry.step is not None else entry[:2]))


def _key(key: Sequence[int | Slice | None]) -> str:
    entries = [_key_entry(entry) for entry in key]
    while len(entries) > 1 and entries[-1] == ":":
        entries.pop()
    return ", ".join(entries) or "..."


def _options(node: Node) -> Iterator[str]:
    for name, value in node.attrs.items():
        if name == "axes" and "keepdims" in node.attrs:
            if len(value) < node.args[0].ndim:
                yield f"axis={value[0] if len(value) == 1 else value}"
        elif name != "keepdims" or value:
            yield f"{name}={name_of(value) if isinstance(value, np.dtype) else value}"


def _call(node: Node, operands: list[Text]) -> Text:
    arguments: list[Piece] = [*(_within(operand, Level.COMPARISON) for operand in operands), *_options(node)]
    separated = [piece for argument in arguments for piece in (", ", argument)][1:]
    return _text(Level.ATOM, f"{node.op.name}(", *separated, ")")


def _write(node: Node, operands: list[Text]) -> Text:
    name = "" if isinstance(node.op, UserOperation) else node.op.name
    if node.op in (CONSTANT, DATA, INPUT, SIZE):
        return _leaf(node)
    if name in _INFIX and not node.attrs:
        promotes = any(arg.dtype != node.dtype and not arg.weak for arg in node.args)
        return _infix(*_INFIX[name], operands[0], operands[1], promotes)
    if name in _PREFIX:
        return _text(Level.SIGN, _PREFIX[name], _within(operands[0], Level.POWER))
    if name == "square":
        return _infix("**", Level.POWER, operands[0], _number(2))
    if node.op is INDEX:
        return _text(Level.ATOM, _within(operands[0], Level.ATOM), f"[{_key(node.attrs['key'])}]")
    if node.op is ASSIGN:
        return _text(Level.ASSIGNMENT, operands[0], " = ", operands[1])
    return operands[0] if node.op in (WEAKEN, WITH_INPUTS) else _call(node, operands)


def _as_written(node: Node) -> tuple[Node, ...]:
    """The operands, without the broadcast and the cast that an assignment adds to its value."""
    if node.op is not ASSIGN:
        return node.args
    target, value = node.args
    for implied in (BROADCAST, graph.elementwise.CAST):
        value = value.args[0] if value.op is implied else value
    return target, value


def _joined(text: Text) -> Iterator[str]:
    pending: list[Piece] = [text]
    while pending:
        piece = pending.pop()
        if isinstance(piece, str):
            yield piece
        else:
            pending.extend(reversed(piece.pieces))


def formula(root: Node, limit: int | None = None) -> str:
    """The formula of a node. With a `limit`, the middle of a longer text is left out."""
    order = graph.topological([root])
    uses = Counter(arg for node in order for arg in node.args)
    taken = {node.attrs.get("name") for node in order if not node.args}
    names = (name for number in count(1) if (name := f"t{number}") not in taken)
    statements: list[Text] = []
    texts: dict[Node, Text] = {}
    for node in order:
        text = _write(node, [texts[arg] for arg in _as_written(node)])
        if uses[node] > 1 and text.length > _SHARED_LENGTH and not (node.attrs.get("name") and not node.args):
            name = next(names)
            statements.append(_text(Level.ASSIGNMENT, name, " = ", text, "; "))
            text = _text(Level.ATOM, name)
        texts[node] = text
    whole = "".join(_joined(_text(Level.ASSIGNMENT, *statements, texts[root])))
    return whole if limit is None or len(whole) <= limit else f"{whole[: limit // 2]} ... {whole[-limit // 2 :]}"
