"""The variables that scalars, views and statements are made from."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from taut.graph import Dim, Node, Size, topological
from taut.graph.leaves import CONSTANT, INPUT, SIZE
from taut.graph.sizes import Symbol, symbols_of
from taut.graph.traced import is_traced
from taut.ir import program as ir

Used: TypeAlias = Node | ir.View | Dim
Variables: TypeAlias = dict[Node | ir.Buffer, None]  # a set that keeps its order


def operands_of(value: Used) -> list[Node]:
    """List the scalars that a value is computed from directly."""
    if isinstance(value, Node):
        return list(value.args) if value.op is not SIZE else operands_of(value.attrs["size"])
    dims = (value.offset, *value.shape, *value.strides) if isinstance(value, ir.View) else (value,)
    return [symbol.node for symbol in symbols_of(*dims)]


def scalars_of(*values: Used, known: set[Node] | None = None) -> Iterator[Node]:
    """Yield each scalar that the values are made from, unless it is in `known`, to which it is then added."""
    seen = set() if known is None else known
    pending = [x for value in values[::-1] for x in ([value] if isinstance(value, Node) else operands_of(value))]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += operands_of(node)
            yield node


class Dependents:
    """Tells which values are made from any of some variables. It remembers, so a long chain is walked only once."""

    def __init__(self, variables: set[Any]) -> None:
        self.variables = variables
        self._answers: dict[Node, bool] = {}

    def forget(self) -> None:
        """Call this once a variable has been added that earlier answers may have met."""
        self._answers.clear()

    def reaches(self, value: Used) -> bool:
        if not isinstance(value, Node):
            return any(map(self.reaches, operands_of(value)))
        if value.op is INPUT:
            return value in self.variables
        pending = [value]
        while pending:  # a long formula is too deep for recursion
            operands = operands_of(pending[-1])
            if unknown := [x for x in operands if x.op is not INPUT and x not in self._answers]:
                pending += unknown
            else:
                self._answers[pending.pop()] = any(self._answers.get(x) or x in self.variables for x in operands)
        return self._answers[value]


def largest_parts(values: Iterable[Used], fits: Callable[[Node], bool]) -> list[Node]:
    """List the scalars that the values are made from which fit, but not those inside them, nor constants."""
    pending = [x for value in values for x in ([value] if isinstance(value, Node) else operands_of(value))]
    found, seen = [], set()
    while pending:
        if (node := pending.pop()) not in seen and node.op is not CONSTANT:
            seen.add(node)
            if fits(node):
                found.append(node)
            else:
                pending += operands_of(node)
    return found


def variables_of(*values: Used) -> Variables:
    buffers = (value.buffer for value in values if isinstance(value, ir.View))
    return dict.fromkeys((*buffers, *(node for node in scalars_of(*values) if node.op is INPUT)))


def free_variables(loop: ir.Loop, *more: Used) -> list[Node | ir.Buffer]:
    """List the variables and the buffers from before a loop that its body uses, or that `more` does."""
    used = variables_of(*(x for statement in ir.running(loop.body) for x in uses(statement)), *more)
    defined = ir.defined_in(loop)
    return [x for x in used if x not in defined]


def _numbers_in(value: Any) -> list[Any]:
    """The sizes and traced integers in nested tuples."""
    if isinstance(value, tuple):
        return [number for item in value for number in _numbers_in(item)]
    return [value] if is_traced(value) or type(value) is Size else []


def symbols_in(compute: ir.Compute, with_strides: bool = True) -> list[Symbol]:
    """List the symbols in a statement's shapes, strides and attributes."""
    roots = compute.roots
    views = [x for x in compute.operands.values() if isinstance(x, ir.View)] + [x for x, _ in compute.results]
    attributes = [tuple(node.attrs.values()) for node in topological(roots, compute.operands) if node.op is not INPUT]
    numbers = _numbers_in((*attributes, *((view.shape, view.strides if with_strides else ()) for view in views)))
    return list(dict.fromkeys(symbol for number in numbers for symbol in _symbols_in(number)))


def _symbols_in(number: Any) -> list[Symbol]:
    if not is_traced(number):
        return list(symbols_of(number))
    return [number.operands[0]] if number.function is None else [x for a in number.operands for x in _symbols_in(a)]


def uses(statement: ir.Statement) -> list[Used]:
    """List what a statement reads, and the sizes that it needs."""
    if isinstance(statement, ir.Loop):
        return [*statement.arguments, statement.count]
    sizes: list[Used] = [statement.view] if isinstance(statement, ir.Allocate) else []
    if isinstance(statement, ir.Compute):
        sizes = [*(view for view, _ in statement.results), *map(Size.of, symbols_in(statement))]
    return [x for x in (*ir.reads(statement), *sizes) if isinstance(x, (Node, ir.View, Size))]
