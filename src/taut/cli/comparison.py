"""How far one tensor is from another, computed for each pair of blocks in one fused pass and then merged."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from taut import graph
from taut.cli.measuring import Measure, computable, count, is_numeric, power_to_remove
from taut.dtypes import FLOAT64, Array, is_integer
from taut.graph import Node, apply, astype, where


class Comparison(NamedTuple):
    """The norms are over the places where both values are finite. `a` is the reference."""

    largest: float = 0.0  # infinite where a NaN or an infinity is not matched by the same
    beyond: int = 0  # how many values are outside the tolerances
    a_norm: float = 0.0
    b_norm: float = 0.0
    noise_norm: float = 0.0
    alignment: float = 0.0  # the cosine over those places

    def merge(self, other: "Comparison") -> "Comparison":
        a, b, noise = map(math.hypot, self[2:5], other[2:5])
        alignment = sum(x.alignment * (x.a_norm / a) * (x.b_norm / b) for x in (self, other)) if a and b else 0.0
        return Comparison(max(self.largest, other.largest), self.beyond + other.beyond, a, b, noise, alignment)

    @property
    def cosine(self) -> float:
        if not self.largest:
            return 1.0
        if math.isinf(self.largest) or math.isnan(self.alignment):
            return math.nan
        return max(-1.0, min(1.0, self.alignment))

    @property
    def snr(self) -> float:
        """The reference's power over that of the difference, in decibels."""
        if not self.largest:
            return math.inf
        if math.isinf(self.largest):
            return -math.inf
        with np.errstate(all="ignore"):
            return float(20 * (np.log10(self.a_norm) - np.log10(self.noise_norm)))


def compare(pairs: Iterable[Sequence[Array]], atol: float, rtol: float, measure: Measure) -> Comparison:
    """Values are within the tolerances where |a - b| <= atol + rtol * |a|."""
    total, tolerances = Comparison(), (np.array(atol, FLOAT64), np.array(rtol, FLOAT64))
    for a, b in pairs:
        if not is_numeric(a.dtype):
            unequal = sum(x != y for x, y in zip(a.tolist(), b.tolist(), strict=True))
            total = total.merge(Comparison(math.inf if unequal else 0.0, unequal))
            continue
        if "c" in (a.dtype.kind, b.dtype.kind):
            a, b = (block.astype(complex).view(FLOAT64) for block in (a, b))
        total = total.merge(_block_comparison(computable(a), computable(b), tolerances, measure))
    return total


def _block_comparison(a: Array, b: Array, tolerances: Sequence[Array], measure: Measure) -> Comparison:
    largest, beyond, size, *sums = measure(_measures, a, b, *tolerances)
    if power := power_to_remove(size):
        sums = measure(_measures, *(np.ldexp(x.astype(FLOAT64), -power) for x in (a, b)), *tolerances)[3:]
    *squares, product = sums
    norms = np.sqrt(squares)
    with np.errstate(over="ignore"):
        alignment = float(product / norms[0] / norms[1]) if norms[:2].all() else 0.0
        a_norm, b_norm, noise_norm = np.ldexp(norms, power).tolist()
    return Comparison(largest, beyond, a_norm, b_norm, noise_norm, alignment)


def _measures(a: Node, b: Node, atol: Node, rtol: Node) -> list[Node]:
    x, y = astype(a, FLOAT64), astype(b, FLOAT64)
    both = apply("logical_and", apply("isfinite", x), apply("isfinite", y))
    same = apply("logical_or", apply("equal", x, y), apply("logical_and", apply("isnan", x), apply("isnan", y)))
    x, y = where(both, x, 0.0), where(both, y, 0.0)
    gap = apply("absolute", apply("add", apply("subtract", x, y), apply("subtract", _rest(a), _rest(b))))
    gap = where(both, gap, 0.0)
    error = where(apply("logical_or", both, same), gap, math.inf)
    allowed = apply("add", atol, apply("multiply", rtol, apply("absolute", x)))
    sums = [graph.reduce("sum", apply("multiply", *pair)) for pair in ((x, x), (y, y), (gap, gap), (x, y))]
    size = graph.reduce("max", apply("maximum", apply("absolute", x), apply("absolute", y)))
    return [graph.reduce("max", error), count(apply("greater", error, allowed)), size, *sums]


def _rest(x: Node) -> Node:
    """What a 64-bit integer loses as a float64, and which may be all of a difference."""
    if not is_integer(x.dtype) or x.dtype.itemsize < 8:
        return graph.constant(np.float64(0))
    high, low = astype(apply("right_shift", x, 32), FLOAT64), astype(apply("bitwise_and", x, 2**32 - 1), FLOAT64)
    return apply("add", apply("subtract", apply("multiply", high, 2.0**32), astype(x, FLOAT64)), low)
