"""Unmodified NumPy functions under `taut.fuse`, beside the same functions undecorated. Arguments select them by name.

The rows named "unhelped" are functions that fusion can do little for, where the goal is to lose under 10%.
"""

import itertools
import runpy
import sys
import time
from pathlib import Path

import numpy as np
from timing import report, seconds_per_call

import taut

REAL = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "frontend" / "real_functions.py"))
GOALS = {"prepare": 4, "detections": 4, "diffuse": 4, "top_k": 1}
WARM_CALLS = 60  # enough for fuse to finish timing itself against NumPy


def race(name, function, args, goal=None):
    fused = taut.fuse(function)
    start = time.perf_counter()
    fused(*args)
    first = time.perf_counter() - start
    for _ in range(WARM_CALLS):
        fused(*args)
    label = f"{name} ({taut.explain(fused, *args).mode}, first call {first * 1e3:.0f} ms)"
    report(label, seconds_per_call(fused, *args), seconds_per_call(function, *args), goal)


def running_total(x):
    for i in range(1, len(x)):
        x[i] = 0.5 * x[i - 1] + 1


def trimmed_mean(x):
    kept = x[np.abs(x) < 2]
    return kept.sum() / len(kept)


def noisy(x, rng):
    return np.unique(np.round(x + rng.standard_normal(x.shape)))


def product(a, b):
    return a @ b


def softplus(x):
    return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0)


def new_lengths():
    x, lengths = np.linspace(-5, 5, 4000), itertools.cycle(range(2000, 4000))
    runs = [lambda run=run: run(x[: next(lengths)]) for run in (taut.fuse(softplus), softplus)]
    report("a new length at every call", *map(seconds_per_call, runs), 0.9)


def main():
    rng, chosen = np.random.default_rng(0), sys.argv[1:]
    for function in REAL["FUNCTIONS"]:
        if not chosen or function.__name__ in chosen:
            race(function.__name__, function, REAL["arguments"](function, 1, rng), GOALS.get(function.__name__))
    if not chosen or "unhelped" in chosen:
        race("100 element writes", running_total, (np.zeros(100),), 0.9)
        race("5,000 element writes", running_total, (np.zeros(5000),), 0.9)
        race("a small selection's length", trimmed_mean, (rng.standard_normal(4000),), 0.9)
        race("random draws and np.unique", noisy, (np.zeros(2000), rng), 0.9)
        race("one matrix product", product, tuple(rng.standard_normal((2, 64, 64))), 0.9)
        new_lengths()


if __name__ == "__main__":
    main()
