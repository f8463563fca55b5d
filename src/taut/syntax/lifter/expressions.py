"""Runs the instructions that compute values on a stack of syntax trees.

Each method is named for its instruction. None checks its operands: a wrong guess fails the final comparison.
"""

import ast
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeVar

from taut.syntax.lifter.blocks import is_literal
from taut.syntax.lifter.instructions import Instruction

_Node = TypeVar("_Node")

_BINARY = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod, "**": ast.Pow,
    "@": ast.MatMult, "&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor, "<<": ast.LShift, ">>": ast.RShift,
}  # fmt: skip
_COMPARISONS = {
    "<": ast.Lt, "<=": ast.LtE, "==": ast.Eq, "!=": ast.NotEq, ">": ast.Gt, ">=": ast.GtE,
    "is": ast.Is, "is not": ast.IsNot, "in": ast.In, "not in": ast.NotIn,
}  # fmt: skip
_CONVERSIONS = (-1, ord("s"), ord("r"), ord("a"))
# CPython passes more arguments than this in a tuple.
_MOST_STACKED = 30
LOAD = ast.Load()


@dataclass(eq=False)
class Marker:
    """Something on the stack that the source does not name."""

    name: str


NULL = Marker("null")


@dataclass(eq=False)
class _Keywords:
    names: list[str]


@dataclass(eq=False)
class _OpenComparison:
    node: ast.Compare


def literal(value: Any) -> Any:
    """Returns a constant as the parser would have given it, before the compiler folded it."""
    if isinstance(value, tuple):
        return ast.Tuple([literal(item) for item in value], LOAD)
    if isinstance(value, frozenset):
        return ast.Set([literal(item) for item in value])
    if isinstance(value, slice):
        return _slice([literal(value.start), literal(value.stop), *[literal(value.step)] * (value.step is not None)])
    if isinstance(value, int | float) and (value < 0 or (value == 0 and str(value) == "-0.0")):
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return value if isinstance(value, CodeType) else ast.Constant(value)


def is_none(node: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _slice(bounds: list[ast.expr]) -> ast.Slice:
    lower, upper = (None if is_none(bound) else bound for bound in bounds[:2])
    return ast.Slice(lower, upper, bounds[2] if bounds[2:] else None)


def _pieces(text: ast.expr) -> list[ast.expr]:
    return text.values if isinstance(text, ast.JoinedStr) else [text]


class Expressions:
    stack: list[Any]
    instruction: Instruction

    def here(self, node: _Node) -> _Node:
        """Gives the node the position of the current instruction."""
        line, end_line, column, end_column = self.instruction.position
        if line is not None and isinstance(node, ast.AST):
            vars(node).update(lineno=line, end_lineno=end_line, col_offset=column or 0, end_col_offset=end_column or 0)
        return node

    def push(self, value: object) -> None:
        self.stack.append(self.here(value))

    def take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def push_null(self, _: None) -> None:
        self.push(NULL)

    def copy(self, depth: int) -> None:
        self.stack.append(self.stack[-depth])

    def load_const(self, value: object) -> None:
        self.push(literal(value))

    def load_fast(self, name: str) -> None:
        self.push(ast.Name(name, LOAD))

    load_global = load_deref = load_fast

    def load_attr(self, name: str) -> None:
        self.push(ast.Attribute(self.stack.pop(), name, LOAD))

    def load_method(self, name: str) -> None:
        self.load_attr(name)
        self.push(NULL)

    def binary_subscr(self, _: None) -> None:
        value, index = self.take(2)
        self.push(ast.Subscript(value, index, LOAD))

    def binary_op(self, symbol: str) -> None:
        left, right = self.take(2)
        kind = ast.AugAssign if symbol.endswith("=") else ast.BinOp
        self.push(kind(left, _BINARY[symbol.removesuffix("=")](), right))

    def _unary(self, operator: ast.unaryop) -> None:
        self.push(ast.UnaryOp(operator, self.stack.pop()))

    def unary_positive(self, _: None) -> None:
        self._unary(ast.UAdd())

    def unary_negative(self, _: None) -> None:
        self._unary(ast.USub())

    def unary_invert(self, _: None) -> None:
        self._unary(ast.Invert())

    def unary_not(self, _: None) -> None:
        self._unary(ast.Not())

    def to_bool(self, _: None) -> None:
        self._unary(ast.Not())
        self._unary(ast.Not())

    def compare_op(self, symbol: str) -> None:
        left, right = self.take(2)
        node = left.node if isinstance(left, _OpenComparison) else ast.Compare(left, [], [])
        node.ops.append(_COMPARISONS[symbol]())
        node.comparators.append(right)
        self.push(node)

    def chain_compare(self, symbol: str) -> None:
        self.compare_op(symbol)
        self.push(_OpenComparison(self.stack.pop()))

    def build_slice(self, count: int) -> None:
        self.push(_slice(self.take(count)))

    def build_tuple(self, count: int) -> None:
        self.push(ast.Tuple(self.take(count), LOAD))

    def build_list(self, count: int) -> None:
        self.push(ast.List(self.take(count), LOAD))

    def build_set(self, count: int) -> None:
        self.push(ast.Set(self.take(count)))

    def list_to_tuple(self, _: None) -> None:
        self.push(ast.Tuple(self.stack.pop().elts, LOAD))

    def list_extend(self, _: int) -> None:
        more, display = self.stack.pop(), self.stack[-1]
        # A display of three or more constants is compiled as an empty one that is extended by a single constant.
        is_folded = not display.elts and isinstance(more, ast.Tuple | ast.Set) and more.elts[2:] and is_literal(more)
        display.elts += more.elts if is_folded else [ast.Starred(more, LOAD)]

    set_update = list_extend

    def build_map(self, count: int) -> None:
        items = self.take(2 * count)
        self.push(ast.Dict(items[::2], items[1::2]))

    def build_const_key_map(self, count: int) -> None:
        keys = self.stack.pop().elts
        self.push(ast.Dict(keys, self.take(count)))

    def dict_update(self, _: int) -> None:
        more, display = self.stack.pop(), self.stack[-1]
        is_continued = display.keys[-1:] == [None] and isinstance(more, ast.Dict) and more.keys and all(more.keys)
        display.keys += more.keys if is_continued else [None]
        display.values += more.values if is_continued else [more]

    dict_merge = dict_update

    def convert_value(self, conversion: int) -> None:
        self.push(ast.FormattedValue(self.stack.pop(), _CONVERSIONS[conversion], None))

    def format_value(self, flags: int) -> None:
        specification = ast.JoinedStr(_pieces(self.stack.pop())) if flags & 4 else None
        if not isinstance(self.stack[-1], ast.FormattedValue):
            self.convert_value(flags & 3)
        self.stack[-1].format_spec = specification
        self.push(ast.JoinedStr(self.take(1)))

    def build_string(self, count: int) -> None:
        self.push(ast.JoinedStr([piece for text in self.take(count) for piece in _pieces(text)]))

    def yield_value(self, _: None) -> None:
        self.push(ast.Yield(self.stack.pop()))

    def kw_names(self, _: None) -> None:
        self.push(_Keywords([name.value for name in self.stack.pop().elts]))

    def call(self, count: int) -> None:
        names = self.stack.pop().names if isinstance(self.stack[-1], _Keywords) else []
        function, *arguments = (item for item in self.take(count + 2) if item is not NULL)
        split = len(arguments) - len(names)
        self.push(ast.Call(function, arguments[:split], list(map(ast.keyword, names, arguments[split:]))))

    def call_super(self, has_arguments: bool) -> None:
        function, *arguments = self.take(3)
        self.push(ast.Call(function, arguments if has_arguments else [], []))

    def call_function_ex(self, _: None) -> None:
        first, second, packed, named = self.take(4)
        pairs = [] if named is NULL else zip(named.keys, named.values, strict=True)
        keywords = [ast.keyword(key and key.value, value) for key, value in pairs]
        items = packed.elts if isinstance(packed, ast.Tuple) else None
        needs_packing = keywords or items is None or items[_MOST_STACKED:] or ast.Starred in map(type, items)
        arguments: list[ast.expr] = items if items is not None and needs_packing else [ast.Starred(packed, LOAD)]
        self.push(ast.Call(second if first is NULL else first, arguments, keywords))
