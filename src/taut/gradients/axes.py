"""Keeps named axes known. The gradient of `x.mean()` is `1 / n`, which needs the length of `x` but not its values."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from taut import graph
from taut.functions.operations import same_schema
from taut.graph import Node, Operation, Size
from taut.graph.leaves import INPUT, SIZE
from taut.graph.sizes import resolve

# Its first operand. The others are there only so that they are asked for, and give their axes' lengths.
SIZED_BY = Operation("sized_by", same_schema, lambda x, *_: x, lambda x, *_: x)


class _Names(NamedTuple):
    given: frozenset[str]
    needed: frozenset[str]


def _own_names(x: Node) -> list[str]:
    return [dim.name for dim in x.shape if isinstance(dim, Size) and dim.name] if x.op is INPUT else []


def with_lengths(gradients: Sequence[Node], forward: Sequence[Node]) -> Sequence[Node]:
    """The gradients, joined by a placeholder for each named axis that they use and would not otherwise be told."""
    sources = {name: x for x in reversed(forward) for name in _own_names(x)}
    if not sources:
        return gradients

    @cache
    def names_in(size: Size) -> frozenset[str]:
        return frozenset(name for name in sources if resolve(size, {name: 0}) != size)

    def visit(node: Node, operands: list[_Names]) -> _Names:
        dims = [node.attrs["size"]] if node.op is SIZE else node.shape
        used = [names_in(dim) for dim in dims if isinstance(dim, Size)]
        given = frozenset(_own_names(node)).union(*(x.given for x in operands))
        return _Names(given, frozenset().union(*used, *(x.needed for x in operands)))

    missing = (sorted(names.needed - names.given) for names in graph.interpret(gradients, visit))
    return [
        SIZED_BY(gradient, *dict.fromkeys(sources[name] for name in names)) if names else gradient
        for gradient, names in zip(gradients, missing, strict=True)
    ]
