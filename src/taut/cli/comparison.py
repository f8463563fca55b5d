"""How far one tensor is from another, computed for each pair of blocks in one fused pass and then merged."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from taut import graph
from taut.cli.measuring import Measure, computable, count, is_numeric
from taut.dtypes import FLOAT64, Array, is_integer
from taut.graph import Node, apply, astype, where


class Comparison(NamedTuple):
    """The sums are over the places where both values are finite. `a` is the reference."""

    largest: float = 0.0  # infinite where a NaN or an infinity is not matched by the same
    beyond: int = 0  # how many values are outside the tolerances
    aa: float = 0.0
    bb: float = 0.0
    ab: float = 0.0
    noise: float = 0.0

    def merge(self, other: "Comparison") -> "Comparison":
        return Comparison(max(self.largest, other.largest), *map(operator.add, self[1:], other[1:]))

    @property
    def cosine(self) -> float:
        if not self.largest:
            return 1.0
        lengths = math.sqrt(self.aa) * math.sqrt(self.bb)
        if math.isinf(self.largest) or math.isinf(lengths):
            return math.nan
        return max(-1.0, min(1.0, self.ab / lengths)) if lengths else 0.0

    @property
    def snr(self) -> float:
        """The reference's power over that of the difference, in decibels."""
        if not self.largest:
            return math.inf
        if math.isinf(self.largest):
            return -math.inf
        with np.errstate(all="ignore"):
            return float(10 * (np.log10(self.aa) - np.log10(self.noise)))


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
        total = total.merge(Comparison(*measure(_measures, computable(a), computable(b), *tolerances)))
    return total


def _measures(a: Node, b: Node, atol: Node, rtol: Node) -> list[Node]:
    x, y = astype(a, FLOAT64), astype(b, FLOAT64)
    if is_integer(a.dtype) and is_integer(b.dtype):
        error = gap = _integer_gap(a, b)
    else:
        both = apply("logical_and", apply("isfinite", x), apply("isfinite", y))
        same = apply("logical_or", apply("equal", x, y), apply("logical_and", apply("isnan", x), apply("isnan", y)))
        x, y = where(both, x, 0.0), where(both, y, 0.0)
        gap = apply("absolute", apply("subtract", x, y))
        error = where(apply("logical_or", both, same), gap, math.inf)
    allowed = apply("add", atol, apply("multiply", rtol, apply("absolute", x)))
    sums = [graph.reduce("sum", apply("multiply", *pair)) for pair in ((x, x), (y, y), (x, y), (gap, gap))]
    return [graph.reduce("max", error), count(apply("greater", error, allowed)), *sums]


def _integer_gap(a: Node, b: Node) -> Node:
    """|a - b| as float64. Converting first would hide a difference between large 64-bit integers."""

    def halves(x: Node) -> tuple[Node, Node]:
        wide = x if x.dtype.itemsize == 8 else astype(x, np.int64)
        return astype(apply("right_shift", wide, 32), FLOAT64), astype(apply("bitwise_and", wide, 2**32 - 1), FLOAT64)

    high, low = (apply("subtract", x, y) for x, y in zip(halves(a), halves(b), strict=True))
    return apply("absolute", apply("add", apply("multiply", high, 2.0**32), low))
