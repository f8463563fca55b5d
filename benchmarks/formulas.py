"""`taut.evaluate` against the faster of numexpr and NumPy."""

import itertools
import statistics

import numexpr
import numpy as np
from timing import report, seconds_per_call

import taut

FORMULAS = {
    "2 * a + 3 * b": lambda a, b, s: 2 * a + 3 * b,
    "a * b - s * a > 2.5 * b": lambda a, b, s: a * b - s * a > 2.5 * b,
    "where(a > b, sqrt(a**2 + b**2), s * a)": lambda a, b, s: np.where(a > b, np.sqrt(a**2 + b**2), s * a),
    "sin(a)**2 + exp(-s * b)": lambda a, b, s: np.sin(a) ** 2 + np.exp(-s * b),
    "sum((a - b)**2)": lambda a, b, s: np.sum((a - b) ** 2),
}
SIZES = (10, 100_000, 5_000_000)


def race(text, in_numpy, size):
    a, b = np.random.default_rng(0).random((2, size))
    scalars = itertools.count(0.5, 1e-9)  # a new value at every call
    np.testing.assert_allclose(taut.evaluate(text, a=a, b=b, s=0.5), in_numpy(a, b, 0.5))
    for _ in range(30):
        taut.evaluate(text, a=a, b=b, s=0.5)
    ours = seconds_per_call(lambda: taut.evaluate(text, a=a, b=b, s=next(scalars)))
    peers = {
        "numexpr": seconds_per_call(lambda: numexpr.evaluate(text, {"a": a, "b": b, "s": next(scalars)})),
        "NumPy": seconds_per_call(lambda: in_numpy(a, b, next(scalars))),
    }
    best = min(peers, key=peers.get)
    report(f"{text} ({best})", ours, peers[best], goal=2)
    return {peer: seconds / ours for peer, seconds in peers.items()}


if __name__ == "__main__":
    for size in SIZES:
        print(f"{size:,} float64 values")
        leads = [race(text, in_numpy, size) for text, in_numpy in FORMULAS.items()]
        means = (f"{statistics.geometric_mean(lead[peer] for lead in leads):.1f}x {peer}" for peer in leads[0])
        print("geometric mean:", ", ".join(means))
