"""Branches and loops as nodes, in the form that every runtime has: graphs that take and give values.

A body reads nothing but its parameters and constants, so a runtime that runs it does all of its work and no other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from taut.dtypes import BOOL, DType, name_of
from taut.export import portable
from taut.export.portable import ANY_LENGTH
from taut.graph import Node, Shape, Size, input_node, topological
from taut.graph.sizes import Symbol, describe_shape, symbols_of

# A branch takes a condition, and then the operands of both bodies. A loop takes its first state, and then the operands
# that do not change. Its body gives the next state, and runs for as long as the first of that holds.
BRANCH, LOOP, RESULT = (portable.OPERATIONS[name] for name in ("branch", "loop", "result"))


@dataclass(frozen=True, eq=False)
class Body:
    parameters: tuple[Node, ...]
    results: tuple[Node, ...]


def loose(shape: Shape) -> Shape:
    """The shape of a value that is only passed on, whose lengths that vary have no formula."""
    return tuple(dim if isinstance(dim, int) else ANY_LENGTH for dim in shape)


def describe(x: Node) -> str:
    """For messages. A length that the values decide has no name that the user would know."""
    return f"{describe_shape('?' if any(symbols_of(n)) else n for n in x.shape)} {name_of(x.dtype)}"


def parameter(shape: Shape, dtype: DType) -> Node:
    return input_node("a parameter", loose(shape), dtype)


def _results(node: Node, like: Sequence[Node]) -> list[Node]:
    return [portable.make("result", (node,), x.shape, x.dtype, position=k) for k, x in enumerate(like)]


def either(a: Node, b: Node) -> Node:
    """A parameter that can take both values."""
    return parameter(tuple(m if m == n else ANY_LENGTH for m, n in zip(a.shape, b.shape, strict=True)), a.dtype)


def branch(condition: Node, operands: Sequence[Node], then: Body, otherwise: Body) -> list[Node]:
    like = list(map(either, then.results, otherwise.results))
    return _results(portable.make("branch", (condition, *operands), (), BOOL, bodies=(then, otherwise)), like)


def loop(operands: Sequence[Node], body: Body) -> list[Node]:
    node = portable.make("loop", tuple(operands), (), BOOL, bodies=(body,))
    return _results(node, body.parameters[: len(body.results)])


def bodies_of(node: Node) -> tuple[Body, ...]:
    return node.attrs["bodies"] if node.op in (BRANCH, LOOP) else ()


def computed_lengths(roots: Sequence[Node]) -> list[Symbol]:
    """The lengths in a graph that it computes itself. The node of each is a root too, though nothing points to it."""
    found: dict[Symbol, None] = {}
    seen: set[Node] = set()
    while roots:
        order = [node for node in topological(roots, seen) if node not in seen]
        seen.update(order)
        new = dict.fromkeys(x for node in order for x in symbols_of(*lengths_in(node)) if x not in found)
        found |= new
        roots = [symbol.node for symbol in new]
    return list(found)


def lengths_in(node: Node) -> Iterator[Size]:
    pending = [*node.shape, *node.attrs.values()]
    while pending:
        if isinstance(value := pending.pop(), tuple):
            pending += value
        elif isinstance(value, Size):
            yield value


def every_node(roots: Sequence[Node]) -> Iterator[Node]:
    """Those of a graph and of the bodies in it, operands first."""
    for node in topological([*roots, *(symbol.node for symbol in computed_lengths(roots))]):
        for body in bodies_of(node):
            yield from every_node(body.results)
        yield node
