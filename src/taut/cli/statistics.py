"""A tensor's statistics, computed for each block in one fused pass and then merged."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.cli.measuring import Measure, computable, count, power_to_remove
from taut.dtypes import FLOAT64, Array
from taut.graph import Node, apply, astype, where
from taut.runtime.moments import Moments


class Statistics(NamedTuple):
    """All but the counts of NaN and infinities are about the finite values alone."""

    low: float = math.inf
    high: float = -math.inf
    moments: Moments = Moments()  # of the values divided by 2 to the `power`
    nan: int = 0
    inf: int = 0

    @property
    def finite(self) -> int:
        return int(self.moments.size)

    @property
    def power(self) -> int:
        return power_to_remove(max(abs(self.low), abs(self.high)))

    def merge(self, other: "Statistics") -> "Statistics":
        low, high = min(self.low, other.low), max(self.high, other.high)
        merged = Statistics(low, high, nan=self.nan + other.nan, inf=self.inf + other.inf)
        own, others = (part.moments.scaled(part.power - merged.power) for part in (self, other))
        return merged._replace(moments=own.merge(others))

    def report(self) -> dict[str, Any]:
        std = math.sqrt(self.moments.squares / (self.finite or 1))
        mean, std = (math.ldexp(moment, self.power) for moment in (self.moments.mean, std))
        measured = {"min": self.low, "max": self.high, "mean": mean, "std": std}
        return (measured if self.finite else dict.fromkeys(measured)) | {"nan": self.nan, "inf": self.inf}


def real_values(block: Array) -> Array:
    """The numbers that the statistics are about, which for complex values are their magnitudes."""
    return computable(np.abs(block.astype(complex)) if block.dtype.kind == "c" else block)


def statistics_of(blocks: Iterable[Array], measure: Measure) -> Statistics:
    return reduce(Statistics.merge, (_block_statistics(block, measure) for block in blocks), Statistics())


def _block_statistics(block: Array, measure: Measure) -> Statistics:
    """The statistics of a flat block of at least one value."""
    values = real_values(block)
    pivot, finite, nan = np.array(values[0]), len(values), 0
    low, high, total, squares = measure(_moments, values, pivot)
    if not (math.isfinite(low) and math.isfinite(high)):  # only then is the costlier kernel needed
        pivot = np.array(values[np.isfinite(values).argmax()])
        low, high, total, squares, finite, nan = measure(_moments_and_counts, values, pivot)
    if not finite:
        return Statistics(nan=nan, inf=len(values) - nan)
    found = Statistics(low, high, nan=nan, inf=len(values) - finite - nan)
    if found.power:
        return found._replace(moments=_block_statistics(np.ldexp(values, -found.power), measure).moments)
    return found._replace(moments=Moments.about(float(pivot), finite, total, squares))


def _moments(x: Node, pivot: Node) -> list[Node]:
    """The extremes, and the sums that `Moments.about` takes. `pivot` is one of the values."""
    distance = apply("subtract", astype(x, FLOAT64), astype(pivot, FLOAT64))
    sums = [graph.reduce("sum", distance), graph.reduce("sum", apply("square", distance))]
    return [graph.reduce("min", x), graph.reduce("max", x), *sums]


def _moments_and_counts(x: Node, pivot: Node) -> list[Node]:
    """A finite pivot stands in for what is not finite: it changes neither the extremes nor the sums."""
    finite = apply("isfinite", x)
    return [*_moments(where(finite, x, pivot), pivot), count(finite), count(apply("isnan", x))]
