"""Arithmetic on Python's integers whose result is masked, as in a hash, needs only the low bits of each step.

So within an expression an overflow is noted, and checked only once something needs more than those.
"""

from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import FLOAT64, INT64, is_large_integer
from taut.frontend import numbers, operators
from taut.frontend.forms import is_word, scalar
from taut.frontend.objects import Objects
from taut.frontend.values import Scalar, Word, is_constant
from taut.functions import Unsupported
from taut.graph import Node

_KEEP_LOW_BITS = ("add", "sub", "mul", "lshift", "and", "or", "xor")
_WHOLE_WORD = {"and": 2**64 - 1, "mod": 2**64}
_UNSIGNED = np.dtype(np.uint64)


class Wrapped(NamedTuple):
    """An integer whose overflows have not been checked yet."""

    value: Any
    overflows: tuple[Node, ...] = ()  # where one of these holds, the value has only the true one's low 64 bits


def checked(ctx: Objects, wrapped: Wrapped, unless: Node | None = None) -> Any:
    """Checks that an integer has not overflowed, and returns it."""
    for overflow in wrapped.overflows:
        fits = ctx.apply("logical_not", overflow)
        if fits is ctx.truth(False) and unless is None:
            raise Unsupported("an integer needs over 64 bits")
        ctx.check(fits if unless is None else ctx.apply("logical_or", fits, unless))
    return wrapped.value


def is_integer(value: Any) -> bool:
    return type(value) in (int, Word) or (type(value) is Scalar and value.kind is int)


def _low_bits(ctx: Objects, wrapped: Wrapped) -> Wrapped:
    value = wrapped.value
    if type(value) is Word:
        return Wrapped(Scalar(int, value.node), (ctx.apply("less", value.node, 0),))
    if is_large_integer(value):
        return Wrapped((value + 2**63) % 2**64 - 2**63, (ctx.truth(True),))
    return wrapped


def _on_word(ctx: Objects, stem: str, word: Any, other: Any) -> Any:
    """Applies an operator that needs all of a word's bits, or returns None."""
    unsigned = ctx.cast(ctx.bits_of(word), _UNSIGNED)
    if stem in ("xor", "or"):
        return Word(ctx.apply(numbers.UFUNCS[stem], ctx.bits_of(word), ctx.bits_of(other)))
    if stem == "truediv" and type(other) is int and 0 < other <= 2**64 and other.bit_count() == 1:
        return scalar(float, ctx.apply("divide", ctx.cast(unsigned, FLOAT64), float(other)))
    if stem not in ("rshift", "mod", "floordiv") or is_word(other):
        return None
    ctx.require(amount := numbers.size(ctx, other), int(stem != "rshift"))
    bits = ctx.cast(ctx.apply(numbers.UFUNCS[stem], unsigned, ctx.cast(ctx.integer(amount), _UNSIGNED)), INT64)
    if stem == "rshift" and type(amount) is int and amount:
        return numbers.integer(ctx, numbers.bounded(ctx, bits, 0, (2**64 - 1) >> min(amount, 64)))
    return scalar(int, bits) if stem == "mod" else Word(bits)


def _masked(ctx: Objects, stem: str, left: Wrapped, modulus: Any) -> Any:
    """Applies `&` or `%`. An overflow is harmless if that keeps only low bits."""
    mask = numbers.size(ctx, modulus) - (stem == "mod")
    drops_the_rest = numbers.truth(ctx, numbers.operate(ctx, "ge", numbers.integer(ctx, mask), 0))
    if stem == "mod":  # by a power of two
        shared = ctx.apply("bitwise_and", ctx.integer(mask), ctx.scalar_node(modulus))
        drops_the_rest = ctx.apply("logical_and", drops_the_rest, ctx.apply("equal", shared, 0))
    return operators.apply(ctx, stem, checked(ctx, left, drops_the_rest), modulus)


def apply(ctx: Objects, stem: str, left: Wrapped, right: Wrapped) -> Wrapped:
    """Applies a binary operator, and puts off the checks for overflow where only low bits may be needed."""
    left, right = (x._replace(value=ctx.read(x.value)) for x in (left, right))
    is_plain = ctx.is_graph or ctx.is_model or not (is_integer(left.value) and is_integer(right.value))
    if is_plain or all(is_constant(x.value) and not x.overflows for x in (left, right)):
        return Wrapped(operators.apply(ctx, stem, checked(ctx, left), checked(ctx, right)))
    if stem in ("and", "or", "xor") and (right.overflows or is_word(right.value) > is_word(left.value)):
        left, right = (left, right) if right.value == _WHOLE_WORD.get(stem) else (right, left)
    if not right.overflows and right.value == _WHOLE_WORD.get(stem):
        return Wrapped(Word(ctx.scalar_node(_low_bits(ctx, left).value)))
    if (
        is_word(left.value)
        and not right.overflows
        and (found := _on_word(ctx, stem, left.value, right.value)) is not None
    ):
        return Wrapped(found)
    if stem == "and" and is_word(right.value):
        return Wrapped(
            Word(ctx.apply("bitwise_and", ctx.scalar_node(_low_bits(ctx, left).value), ctx.bits_of(right.value)))
        )
    left, right = _low_bits(ctx, left), _low_bits(ctx, right)
    if stem in ("and", "mod") and left.overflows:
        return Wrapped(_masked(ctx, stem, left, checked(ctx, right)))
    if stem not in _KEEP_LOW_BITS:
        return Wrapped(operators.apply(ctx, stem, checked(ctx, left), checked(ctx, right)))
    if stem == "lshift":
        right = Wrapped(checked(ctx, right))
    ctx.overflows = noted = [*left.overflows, *right.overflows]
    try:
        return Wrapped(numbers.operate(ctx, stem, left.value, right.value), tuple(noted))
    finally:
        ctx.overflows = None
