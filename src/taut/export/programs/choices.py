"""A value that has one of several types, where an operation needs one. `fuse` would guess, and a model cannot."""

from __future__ import annotations

import ast
from typing import Any

from taut.frontend import numbers
from taut.frontend.cases import TooMixed
from taut.frontend.flow import Join
from taut.frontend.forms import are_same
from taut.frontend.reader import Reader
from taut.frontend.values import Array, Choice, is_number, type_of
from taut.graph import Node


class Choices(Reader):
    most_cases = 16

    def repays_cases(self, statement: ast.stmt, choice: Choice) -> bool:
        return True

    def guess(self, tags: list[int]) -> int:
        raise TooMixed

    def evaluate(self, node: ast.expr) -> Any:
        """A number or an array is settled at once, since what takes numbers would take it for one."""
        value = super().evaluate(node)
        options = value.options if type(value) is Choice else ()
        is_mixed = Array in map(type, options) and any(map(is_number, options))
        return numbers.narrowed(self, value) if is_mixed and not any(x is None for x in options) else value

    def either(self, condition: Node, a: Any, b: Any) -> Any:
        """The options of `max(0, x)` stay 0 and `x`, so that they need no float64 that would hold both."""
        value = super().either(condition, a, b)
        if type(value) is not Choice:
            return value
        given = [option for x in (a, b) for option in (x.options if type(x) is Choice else (x,))]

        def known(option: Any) -> Any:
            first, *others = [x for x in given if type_of(x) is type_of(option)] or [option]
            return first if all(are_same(first, x) for x in others) else option

        return Choice(value.tag, tuple(map(known, value.options)), value.payload)

    def jump_when(self, test: ast.expr, truth: bool, join: Join) -> None:
        """Where `x is None` is false, the variable holds one of its other options."""
        edges = len(self.edges)
        super().jump_when(test, truth, join)
        match test:
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
                value = self.state.values.get(key := (self.frame, name))
                if type(value) is Choice and len(self.edges) > edges and self.is_reachable and not self.frame.scopes:
                    with self.assuming(self.truth(False)):
                        rest = numbers.narrowed(self, value, lambda option: option is not None)
                    jumps_if_none = isinstance(operator, ast.Is) == truth
                    (self.state if jumps_if_none else self.edges[-1].state).values[key] = rest
