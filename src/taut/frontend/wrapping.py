"""Arithmetic on Python's integers whose result is masked, as in a hash, needs only the low bits of each step.

So within an expression an overflow is noted, and checked only once something needs more than those.
"""

from typing import Any, NamedTuple

from taut.frontend import numbers, operators
from taut.frontend.objects import Objects
from taut.frontend.values import is_number, type_of
from taut.graph import Node

_KEEP_LOW_BITS = ("add", "sub", "mul", "lshift", "and", "or", "xor")


class Wrapped(NamedTuple):
    value: Any
    overflows: tuple[Node, ...] = ()  # where one of these holds, the value has only the true one's low 64 bits


def exact(b: Objects, wrapped: Wrapped, unless: Node | None = None) -> Any:
    for overflow in wrapped.overflows:
        fits = b.apply("logical_not", overflow)
        b.check(fits if unless is None else b.apply("logical_or", fits, unless))
    return wrapped.value


def apply(b: Objects, stem: str, left: Wrapped, right: Wrapped) -> Wrapped:
    values = [b.known(x.value) for x in (left, right)]
    if b.is_graph or not all(is_number(x) and type_of(x) is int for x in values):
        return Wrapped(operators.apply(b, stem, exact(b, left), exact(b, right)))
    if stem == "and" and right.overflows and not left.overflows:
        left, right = right, left
    if stem in ("and", "mod") and left.overflows:
        mask = numbers.size(b, exact(b, right)) - (stem == "mod")
        drops_the_rest = numbers.truth(b, numbers.operate(b, "ge", numbers.integer(b, mask), 0))
        if stem == "mod":  # by a power of two
            shared = b.apply("bitwise_and", b.integer(mask), b.node_for(b.known(right.value)))
            drops_the_rest = b.apply("logical_and", drops_the_rest, b.apply("equal", shared, 0))
        return Wrapped(operators.apply(b, stem, exact(b, left, drops_the_rest), right.value))
    if stem not in _KEEP_LOW_BITS:
        return Wrapped(operators.apply(b, stem, exact(b, left), exact(b, right)))
    if stem == "lshift":
        right = Wrapped(exact(b, right))
    b.overflows = noted = [*left.overflows, *right.overflows]
    try:
        return Wrapped(numbers.operate(b, stem, *values), tuple(noted))
    finally:
        b.overflows = None
