"""From a formula's text to a list of phrases, refusing all that is not on the allow-list."""

import ast
import difflib
import textwrap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

from taut.errors import ExpressionError
from taut.formula.vocabulary import ATTRIBUTES, CALLABLE_METHODS, CONSTANTS, MODULE_NAMES, functions
from taut.graph import Location
from taut.syntax.operators import STEMS

MOST_CHARACTERS = 100_000
_EXCERPT_WIDTH = 100
_FILE = "<formula>"

_ADVICE: dict[type[ast.AST], str] = {
    ast.BoolOp: "'and' and 'or' do not work on arrays: use & and |, with each comparison in brackets",
    ast.Not: "'not' does not work on arrays: use ~",
    ast.IfExp: "'if' does not work on arrays: use where(condition, a, b)",
    ast.AugAssign: "an operand cannot be changed: write name = name + ...",
}

Error = TypeVar("Error", bound=Exception)


class Phrase(NamedTuple):
    """One piece of syntax, which takes the values of the `arity` pieces inside it and leaves its own."""

    syntax: ast.AST
    arity: int
    location: Location


@dataclass(frozen=True)
class Formula:
    phrases: tuple[Phrase, ...]  # innermost first, so that running them needs no recursion
    names: Mapping[str, Location]  # those read before they are assigned, and where
    assigned: frozenset[str]


def pointed(error: Error, location: Location) -> Error:
    """The error, with the formula's line and a caret added to its message."""
    text, (start, stop) = location.text or "", location.columns or (0, 1)
    left = max(0, start - _EXCERPT_WIDTH // 2) if len(text) > _EXCERPT_WIDTH else 0
    excerpt = "".join(letter if letter.isprintable() else " " for letter in text[left : left + _EXCERPT_WIDTH])
    carets = "^" * max(1, min(stop, left + _EXCERPT_WIDTH) - start)
    error.args = (f"{error}\n  {excerpt}\n  {' ' * (start - left)}{carets}",)
    return error


def refusal(problem: str, location: Location) -> ExpressionError:
    return pointed(ExpressionError(f"error in formula: {problem}"), location)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    lowered = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), lowered, 1)
    return f"unknown {kind} {name!r}" + (f"; did you mean {lowered[close[0]]!r}?" if close else "")


def free_names(text: str) -> tuple[str, ...]:
    """The operands that a formula needs, in order of first use. One may also be given in place of a constant."""
    return tuple(name for name in read(text).names if name not in CONSTANTS)


def require_operands(formula: Formula, given: Collection[str]) -> None:
    for name, location in formula.names.items():
        if name not in given and name not in CONSTANTS:
            hint = f"; to call the function, write {name}(...)" if name in functions() else ""
            if not given or "local_dict" in given:  # as numexpr is called
                hint = hint or f"; give each operand by name, as {name}=..."
            raise refusal(unknown("name", name, () if hint else [*given, *formula.assigned, "pi"]) + hint, location)


def read(text: str) -> Formula:
    if not isinstance(text, str):
        raise ExpressionError(f"error in formula: a formula is a str, not {type(text).__name__}")
    if len(text) > MOST_CHARACTERS:
        raise ExpressionError(f"error in formula: it has {len(text)} characters, and the limit is {MOST_CHARACTERS}")
    return _read(text)


@lru_cache(maxsize=256)
def _read(text: str) -> Formula:
    source = _Source(text)
    statements = source.statements()
    phrases: list[Phrase] = []
    for statement in statements:
        if isinstance(statement, ast.Expr) and statement is not statements[-1]:
            raise refusal("this value is not used: give it a name, as in d = ...", source.locate(statement))
        phrases += source.phrases(statement)
    assigned: set[str] = set()
    names: dict[str, Location] = {}
    for phrase in phrases:
        match phrase.syntax:
            case ast.Assign(targets=[ast.Name(name)]):
                assigned.add(name)
            case ast.Name(name) if name not in assigned:
                names.setdefault(name, phrase.location)
    return Formula(tuple(phrases), names, frozenset(assigned - names.keys()))


def function_name(call: ast.Call) -> str | None:
    """The name in `exp(x)` or `np.exp(x)`, or None for a method."""
    match call.func:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(module), name) if module in MODULE_NAMES:
            return name
    return None


class _Source:
    def __init__(self, text: str) -> None:
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.lines = textwrap.dedent(text).strip().split("\n")
        self._arguments: set[ast.expr] = set()

    def statements(self) -> list[ast.stmt]:
        try:
            statements = ast.parse("\n".join(self.lines), _FILE).body
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self.lines))
            text = self.lines[line - 1]
            column = min((error.offset or len(text) + 1) - 1, len(text))
            raise refusal(error.msg, Location(_FILE, line, text, (column, column + 1))) from None
        except (RecursionError, MemoryError):
            raise ExpressionError("error in formula: it is nested too deeply; give names to its parts") from None
        except ValueError as error:
            raise ExpressionError(f"error in formula: {error}") from None
        if not statements:
            raise ExpressionError("error in formula: it is empty")
        return statements

    def locate(self, syntax: ast.stmt | ast.expr) -> Location:
        text = self.lines[syntax.lineno - 1]
        start, stop = syntax.col_offset, syntax.end_col_offset if syntax.end_lineno == syntax.lineno else None
        if not text.isascii():  # `ast` counts bytes
            start, stop = (len(text.encode()[:offset].decode()) for offset in (start, stop))
        return Location(_FILE, syntax.lineno, text, (start, len(text) if stop is None else stop))

    def phrases(self, statement: ast.stmt) -> list[Phrase]:
        phrases: list[Phrase] = []
        pending: list[ast.stmt | ast.expr] = [statement]
        while pending:
            syntax = pending.pop()
            parts = self._parts(syntax)
            phrases.append(Phrase(syntax, len(parts), self.locate(syntax)))
            pending += parts
        return phrases[::-1]

    def _parts(self, syntax: ast.stmt | ast.expr) -> list[ast.expr]:
        """The allow-list: the expressions inside each permitted piece of syntax."""
        match syntax:
            case ast.Constant(str() | bytes()) if syntax not in self._arguments:
                raise refusal("text can only be compared or be an argument, as a dtype's name is", self.locate(syntax))
            case ast.Name() | ast.Constant():
                return []
            case ast.Expr(value) | ast.Assign([ast.Name()], value):
                return [value]
            case ast.BinOp(left, _, right) | ast.Subscript(left, right):
                return [left, right]
            case ast.UnaryOp(operator, value) if type(operator) in STEMS:
                return [value]
            case ast.Compare(left, operators, rest) if all(type(operator) in STEMS for operator in operators):
                self._arguments.update((left, *rest))
                self._refuse_bare_logic(rest[:-1])
                return [left, *rest]
            case ast.Tuple(items) | ast.List(items):
                return items
            case ast.Slice(start, stop, step):
                return [bound for bound in (start, stop, step) if bound is not None]
            case ast.Attribute(ast.Name(module), name) if module in MODULE_NAMES:
                self._require("constant", name, CONSTANTS, syntax)
                return []
            case ast.Attribute(value, name):
                self._require("attribute", name, ATTRIBUTES, syntax)
                return [value]
            case ast.Call(_, arguments, keywords) if all(keyword.arg for keyword in keywords):
                values = [*arguments, *(keyword.value for keyword in keywords)]
                self._arguments.update(values)
                return [*self._receiver(syntax), *values]
        kind = type(syntax.op if isinstance(syntax, ast.UnaryOp) else syntax)
        raise refusal(_ADVICE.get(kind, "this is not allowed in a formula"), self.locate(syntax))

    def _refuse_bare_logic(self, middles: list[ast.expr]) -> None:
        """`a > 0 & b > 0` is the chain `a > (0 & b) > 0`, which on integers would quietly be false everywhere."""
        for middle in middles:
            if isinstance(middle, ast.BinOp) and isinstance(middle.op, (ast.BitAnd, ast.BitOr, ast.BitXor)):
                before = self.lines[middle.lineno - 1].encode()[: middle.col_offset]
                if not before.rstrip().endswith(b"("):
                    problem = "&, | and ^ bind tighter than comparisons: write (a > 0) & (b > 0)"
                    raise refusal(problem, self.locate(middle))

    def _receiver(self, call: ast.Call) -> list[ast.expr]:
        if (name := function_name(call)) is not None:
            self._require("function", name, functions(), call.func)
            return []
        if not isinstance(call.func, ast.Attribute):
            raise refusal("only a function's or a method's name can be called", self.locate(call.func))
        self._require("method", call.func.attr, CALLABLE_METHODS, call.func)
        return [call.func.value]

    def _require(self, kind: str, name: str, known: Iterable[str], syntax: ast.expr) -> None:
        if name not in known:
            raise refusal(unknown(kind, name, known), self.locate(syntax))
