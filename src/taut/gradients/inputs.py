"""Which placeholders a gradient takes.

That of `x * y` by `x` is `y`, but callers still pass `x`. That of `x.mean()` is `1 / n`, which needs the length of `x`
but not its values.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from taut import graph
from taut.graph import Node, Size
from taut.graph.leaves import INPUT, SIZE
from taut.graph.sizes import resolve
from taut.tensors import is_placeholder
from taut.tensors.evaluation import Dependencies
from taut.tensors.unread import WITH_INPUTS


class _Names(NamedTuple):
    placeholders: frozenset[str]
    given_axes: frozenset[str]
    needed_axes: frozenset[str]


def _own_axes(x: Node) -> list[str]:
    return [dim.name for dim in x.shape if isinstance(dim, Size) and dim.name] if x.op is INPUT else []


def with_inputs(gradients: Sequence[Node], forward: Sequence[Node]) -> list[Node]:
    """The gradients, made to accept every placeholder of `forward`, and to ask for those whose axes they use."""
    dependencies = Dependencies(forward)
    accepted = dependencies.placeholders.keys() | dependencies.unread
    sources = {axis: x for x in reversed(dependencies.order) for axis in _own_axes(x)}

    @cache
    def axes_in(size: Size) -> frozenset[str]:
        return frozenset(axis for axis in sources if resolve(size, {axis: 0}) != size)

    def visit(node: Node, operands: list[_Names]) -> _Names:
        dims = [node.attrs["size"]] if node.op is SIZE else node.shape
        own = _Names(
            frozenset([node.attrs["name"]] if is_placeholder(node) else ()),
            frozenset(_own_axes(node)),
            frozenset().union(*(axes_in(dim) for dim in dims if isinstance(dim, Size))),
        )
        return _Names(*map(frozenset.union, own, *operands))

    def completed(gradient: Node, names: _Names) -> Node:
        asked = dict.fromkeys(sources[axis] for axis in sorted(names.needed_axes - names.given_axes))
        unread = tuple(sorted(accepted - names.placeholders))
        return WITH_INPUTS(gradient, *asked, unread=unread) if asked or unread else gradient

    return list(map(completed, gradients, graph.interpret(gradients, visit)))
