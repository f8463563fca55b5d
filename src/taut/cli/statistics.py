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


class Statistics(NamedTuple):
    """All but the counts of NaN and infinities are about the finite values alone."""

    finite: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    std: float = 0.0  # the standard deviation, which unlike a sum of squares cannot overflow
    nan: int = 0
    inf: int = 0

    def merge(self, other: "Statistics") -> "Statistics":
        finite = self.finite + other.finite
        own, share = self.finite / (finite or 1), other.finite / (finite or 1)
        weight = math.sqrt(own * share)
        between = other.mean * weight - self.mean * weight
        return Statistics(
            finite,
            min(self.low, other.low),
            max(self.high, other.high),
            self.mean + (other.mean * share - self.mean * share),
            math.hypot(self.std * math.sqrt(own), other.std * math.sqrt(share), between),
            self.nan + other.nan,
            self.inf + other.inf,
        )

    def report(self) -> dict[str, Any]:
        moments = {"min": self.low, "max": self.high, "mean": self.mean, "std": self.std}
        return (moments if self.finite else dict.fromkeys(moments)) | {"nan": self.nan, "inf": self.inf}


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
    if power := power_to_remove(max(abs(low), abs(high))):
        scaled = _block_statistics(np.ldexp(values, -power), measure)
        return scaled._replace(
            low=low, high=high, mean=math.ldexp(scaled.mean, power), std=math.ldexp(scaled.std, power)
        )
    shift = total / finite
    std = math.sqrt(max(squares - total * shift, 0.0) / finite)
    return Statistics(finite, low, high, float(pivot) + shift, std, nan, len(values) - finite - nan)


def _moments(x: Node, pivot: Node) -> list[Node]:
    """Sums are of distances from `pivot`, one of the values, so that a large mean does not cancel the spread."""
    distance = apply("subtract", astype(x, FLOAT64), astype(pivot, FLOAT64))
    sums = [graph.reduce("sum", distance), graph.reduce("sum", apply("square", distance))]
    return [graph.reduce("min", x), graph.reduce("max", x), *sums]


def _moments_and_counts(x: Node, pivot: Node) -> list[Node]:
    """A finite pivot stands in for what is not finite: it changes neither the extremes nor the sums."""
    finite = apply("isfinite", x)
    return [*_moments(where(finite, x, pivot), pivot), count(finite), count(apply("isnan", x))]
