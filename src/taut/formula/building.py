"""From a formula's phrases to a graph."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

from taut import graph
from taut.errors import ExpressionError, TautError
from taut.formula import syntax, texts, vocabulary
from taut.formula.scalars import Scalars, as_python_number, is_python_number
from taut.formula.syntax import Formula, Phrase
from taut.formula.vocabulary import CONSTANTS
from taut.functions import Unsupported
from taut.functions.operands import tensor
from taut.graph import Node
from taut.syntax.operators import STEMS

# What NumPy, Python's arithmetic and the definitions raise for operands that do not suit.
_MISUSE = (ArithmeticError, LookupError, TypeError, ValueError, RecursionError)


def parse(text: str, operands: Mapping[str, Any]) -> Node:
    """The graph of a formula, on operands that are nodes or scalars."""
    result = build(syntax.read(text), operands, Scalars())
    if isinstance(result, tuple):
        raise ExpressionError(f"error in formula: it has {len(result)} results, where one is needed")
    return result


def build(formula: Formula, operands: Mapping[str, Any], scalars: Scalars) -> Node | tuple[Node, ...]:
    syntax.require_operands(formula, operands)
    builder = _Builder(operands, scalars)
    stack: list[Any] = []
    for phrase in formula.phrases:
        start = len(stack) - phrase.arity
        try:
            stack[start:] = [builder.run(phrase, stack[start:])]
        except _MISUSE as error:
            raise syntax.pointed(_as_taut_error(error), phrase.location) from None
    results = stack[-1] if isinstance(stack[-1], tuple) else (stack[-1],)
    try:
        nodes = tuple(map(_result, results))
    except _MISUSE:
        raise syntax.refusal("the result is not an array or a number", formula.phrases[-1].location) from None
    return nodes if isinstance(stack[-1], tuple) else nodes[0]


def _as_taut_error(error: Exception) -> TautError:
    if isinstance(error, TautError) and str(error).startswith("error in "):
        return error
    # Python's own complaint about arguments names the definition, which is not what the formula called.
    return ExpressionError("error in formula: " + re.sub(r"[\w.<>]+\(\) ", "", str(error)))


def _result(value: Any) -> Node:
    node = tensor(value)
    if node.dtype.hasobject:
        raise TypeError(value)
    return node


class _Builder:
    def __init__(self, operands: Mapping[str, Any], scalars: Scalars) -> None:
        self.names = {**CONSTANTS, **operands}
        self.scalars = scalars
        self.located = {value for value in operands.values() if type(value) is Node}

    def run(self, phrase: Phrase, parts: list[Any]) -> Any:
        """One phrase's value. Its new nodes are marked with its place in the text."""
        value = self._value(phrase.syntax, parts)
        roots = [item for item in (value if type(value) in (tuple, list) else (value,)) if type(item) is Node]
        for node in graph.topological(roots, self.located):
            if node not in self.located:
                node.origin = phrase.location
                self.located.add(node)
        return value

    def _value(self, piece: ast.AST, parts: list[Any]) -> Any:
        match piece:
            case ast.Name(name):
                return self.names[name]
            case ast.Constant(value):
                return value
            case ast.BinOp(op=operator) | ast.UnaryOp(op=operator):
                return self._operate(operator, *parts)
            case ast.Compare(ops=operators):
                pairs = zip(operators, pairwise(parts), strict=True)
                tests = [self._operate(operator, *pair) for operator, pair in pairs]
                return reduce(lambda left, right: self.scalars.operate("and", left, right), tests)
            case ast.Call():
                return self._call(piece, parts)
            case ast.Subscript():
                return self._with_numbers_if_needed(vocabulary.subscript, parts, {})
            case ast.Slice(start, stop, stride):
                bounds = iter(parts)
                return slice(*(None if bound is None else next(bounds) for bound in (start, stop, stride)))
            case ast.Attribute(attr=name):
                return vocabulary.ATTRIBUTES[name](tensor(parts[0])) if parts else CONSTANTS[name]
            case ast.Tuple():
                return tuple(parts)
            case ast.List():
                return parts
            case ast.Assign(targets=[ast.Name(name)]):
                self.names[name] = parts[0]
        return parts[0]

    def _operate(self, operator: ast.AST, *operands: Any) -> Any:
        stem = STEMS[type(operator)]
        if isinstance(operator, ast.cmpop) and any(map(texts.is_text, operands)):
            return texts.test(stem, *operands)
        return self.scalars.operate(stem, *operands)

    def _call(self, call: ast.Call, parts: list[Any]) -> Any:
        name = syntax.function_name(call)
        if name is None:
            assert isinstance(call.func, ast.Attribute)
            function = vocabulary.CALLABLE_METHODS[call.func.attr]
        else:
            function = vocabulary.functions()[name]
        positional = len(parts) - len(call.keywords)
        options = {str(keyword.arg): part for keyword, part in zip(call.keywords, parts[positional:], strict=True)}
        result = self._with_numbers_if_needed(function, parts[:positional], options)
        if isinstance(result, list):
            return tuple(result)
        is_cast = name in CONSTANTS
        return as_python_number(result) if not is_cast and all(map(is_python_number, parts)) else result

    def _with_numbers_if_needed(self, function: Callable[..., Any], values: list[Any], options: dict[str, Any]) -> Any:
        """An axis, a length or a slice's bound shapes the graph, so a scalar operand there is read now."""
        try:
            return function(*values, **options)
        except (Unsupported, TypeError):
            pin = self.scalars.pin
            return function(*map(pin, values), **{name: pin(value) for name, value in options.items()})
