"""Arithmetic on Python's integers whose result is masked, as in a hash, needs only the low bits of each step.

So within an expression an overflow is noted, and checked only once something needs more than those.
"""

from typing import Any, NamedTuple

import numpy as np

from taut.dtypes import FLOAT64, INT64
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
    value: Any
    overflows: tuple[Node, ...] = ()  # where one of these holds, the value has only the true one's low 64 bits


def exact(b: Objects, wrapped: Wrapped, unless: Node | None = None) -> Any:
    for overflow in wrapped.overflows:
        fits = b.apply("logical_not", overflow)
        if fits is b.truth(False) and unless is None:
            raise Unsupported("an integer needs over 64 bits")
        b.check(fits if unless is None else b.apply("logical_or", fits, unless))
    return wrapped.value


def is_integer(value: Any) -> bool:
    return type(value) in (int, Word) or (type(value) is Scalar and value.kind is int)


def _low_bits(b: Objects, wrapped: Wrapped) -> Wrapped:
    value = wrapped.value
    if type(value) is Word:
        return Wrapped(Scalar(int, value.node), (b.apply("less", value.node, 0),))
    if type(value) is int and not -(2**63) <= value < 2**63:
        return Wrapped((value + 2**63) % 2**64 - 2**63, (b.truth(True),))
    return wrapped


def _on_word(b: Objects, stem: str, word: Any, other: Any) -> Any:
    """An operation that needs all of a word's bits, or None."""
    unsigned = b.cast(b.bits_of(word), _UNSIGNED)
    if stem in ("xor", "or"):
        return Word(b.apply(numbers.UFUNCS[stem], b.bits_of(word), b.bits_of(other)))
    if stem == "truediv" and type(other) is int and 0 < other <= 2**64 and other.bit_count() == 1:
        return scalar(float, b.apply("divide", b.cast(unsigned, FLOAT64), float(other)))
    if stem not in ("rshift", "mod", "floordiv") or is_word(other):
        return None
    b.require(amount := numbers.size(b, other), int(stem != "rshift"))
    bits = b.cast(b.apply(numbers.UFUNCS[stem], unsigned, b.cast(b.integer(amount), _UNSIGNED)), INT64)
    if stem == "rshift" and type(amount) is int and amount:
        return numbers.integer(b, numbers.bounded(b, bits, 0, (2**64 - 1) >> min(amount, 64)))
    return scalar(int, bits) if stem == "mod" else Word(bits)


def _masked(b: Objects, stem: str, left: Wrapped, modulus: Any) -> Any:
    mask = numbers.size(b, modulus) - (stem == "mod")
    drops_the_rest = numbers.truth(b, numbers.operate(b, "ge", numbers.integer(b, mask), 0))
    if stem == "mod":  # by a power of two
        shared = b.apply("bitwise_and", b.integer(mask), b.node_for(modulus))
        drops_the_rest = b.apply("logical_and", drops_the_rest, b.apply("equal", shared, 0))
    return operators.apply(b, stem, exact(b, left, drops_the_rest), modulus)


def apply(b: Objects, stem: str, left: Wrapped, right: Wrapped) -> Wrapped:
    left, right = (x._replace(value=b.read(x.value)) for x in (left, right))
    is_plain = b.is_graph or b.is_model or not (is_integer(left.value) and is_integer(right.value))
    if is_plain or all(is_constant(x.value) and not x.overflows for x in (left, right)):
        return Wrapped(operators.apply(b, stem, exact(b, left), exact(b, right)))
    if stem in ("and", "or", "xor") and (right.overflows or is_word(right.value) > is_word(left.value)):
        left, right = (left, right) if right.value == _WHOLE_WORD.get(stem) else (right, left)
    if not right.overflows and right.value == _WHOLE_WORD.get(stem):
        return Wrapped(Word(b.node_for(_low_bits(b, left).value)))
    if (
        is_word(left.value)
        and not right.overflows
        and (found := _on_word(b, stem, left.value, right.value)) is not None
    ):
        return Wrapped(found)
    if stem == "and" and is_word(right.value):
        return Wrapped(Word(b.apply("bitwise_and", b.node_for(_low_bits(b, left).value), b.bits_of(right.value))))
    left, right = _low_bits(b, left), _low_bits(b, right)
    if stem in ("and", "mod") and left.overflows:
        return Wrapped(_masked(b, stem, left, exact(b, right)))
    if stem not in _KEEP_LOW_BITS:
        return Wrapped(operators.apply(b, stem, exact(b, left), exact(b, right)))
    if stem == "lshift":
        right = Wrapped(exact(b, right))
    b.overflows = noted = [*left.overflows, *right.overflows]
    try:
        return Wrapped(numbers.operate(b, stem, left.value, right.value), tuple(noted))
    finally:
        b.overflows = None
