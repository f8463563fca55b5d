"""Whether memory stays flat and results stay the same under long use, and how compile time grows with a function.

Each trial runs three rounds. The first fills taut's caches, so the growth of the process in the last is what counts.
"""

import argparse
import gc
import math
import os
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import taut

X = np.random.default_rng(0).random(200_000)


def smooth(x, steps):
    x, peaks = x.copy(), []
    for _ in range(steps):
        x[1:-1] = (x[2:] + x[:-2]) / 2
        peaks.append(x.max())
    return x, peaks


fused = taut.fuse(smooth)


def check(function, length, steps):
    ours, theirs = function(X[:length], steps), smooth(X[:length], steps)
    assert np.array_equal(ours[0], theirs[0]) and ours[1] == theirs[1]


def calls():
    """A million calls"""
    for call in range(1_000_000):
        fused(X[: 10 + call % 50], 2)
    check(fused, 30, 2)


def exceptions():
    """100,000 calls that raise"""
    for _ in range(100_000):
        try:
            fused(X[:0], 2)
        except ValueError:
            continue
        raise AssertionError("the maximum of nothing")


def closures():
    """10,000 closures"""

    def scaled(table, factor):
        def total(x):
            result = 0.0
            for i in range(len(x)):
                result += x[i] * table[i] * factor
            return result

        return total

    for number in range(10_000):
        plain = scaled(X + number, number / 7)
        assert taut.fuse(plain)(X[:20]) == plain(X[:20])


def threads():
    """20,000 calls from 400 threads, some of which compile"""
    for _ in range(50):
        with ThreadPoolExecutor(8) as pool:
            fresh = taut.fuse(smooth)
            list(pool.map(lambda k, fresh=fresh: check(fresh if k % 2 else fused, 3 + k**2, 3), range(400)))


def forks():
    """100 forks, while another thread computes and compiles"""
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="ignore"):
        for number in range(100):
            work = pool.submit(check, taut.fuse(smooth) if number % 2 else fused, len(X) - number, 20)
            time.sleep(number / 20_000)
            if (child := os.fork()) == 0:
                signal.alarm(60)
                try:
                    check(fused, len(X), 5)
                    check(taut.fuse(smooth), 100, 5)
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
            work.result()


def signals():
    """1,000 calls that a signal stops"""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    for number in range(1000):
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-4 + number * 1e-6)
            fused(X[: 100 + number * 100], 10**12)
        except KeyboardInterrupt:
            check(fused, 1000, 3)
    signal.signal(signal.SIGALRM, previous)


def resident_megabytes():
    gc.collect()
    time.sleep(2.5)  # for the pool to give back what is idle
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


# The start of a body, a part that is repeated with another k each time, and its end.
BODIES = {
    "array statements": ("", "a = np.where(a > {k}, a - b, a * b + {k})", "return a"),
    "writes to slices": ("", "a[1:-1] += (b[2:] - b[:-2]) * {k}\nb[{k}:] -= a[{k}:]", ""),
    "reductions": ("", "a = a - (a * b).sum() / {k}", "return a"),
    "loops in a row": ("", "for i in range(1, len(a)):\n    a[i] = a[i - 1] * b[i] + {k}", ""),
    "branches in a loop": (
        "t = 0.0\nfor i in range(len(a)):",
        "    if a[i] > t / {k}:\n        t += b[i]\n    else:\n        a[i] -= t",
        "return t",
    ),
    "variables in a loop": ("v0 = 0.0\nfor i in range(len(a)):", "    v{k} = v{j} * a[i] + {k}", "    b[i] = v{k}"),
    "array statements in a loop": ("for _ in range(3):", "    a[1:-1] += (b[2:] - a[:-2]) / {k}", ""),
    "while loops": ("t = 0", "k = {k}\nwhile a[k] > b[{k}] and k < 999:\n    k += 1\n    t += a[k]", "return t"),
    "a chain of functions": (
        "t = 0.0\nfor i in range(len(a)):",
        "    t = math.exp(-t * a[i]) + np.sin(t + {k})",
        "    b[i] = t",
    ),
    "branches on arrays": ("", "if a[{k}] > 0.5:\n    b = b + a * {k}", "return b"),
}


def first_call(body, repeats):
    start, part, end = body
    parts = [start, *(part.format(k=k, j=k - 1) for k in range(1, repeats + 1)), end.format(k=repeats)]
    exec("def f(a, b):\n    " + "\n".join(parts).replace("\n", "\n    "), scope := {"np": np, "math": math})
    began = time.perf_counter()
    taut.fuse(scope["f"], strict=True)(X[:5000].copy(), X[:5000].copy())
    return time.perf_counter() - began


def main():
    trials = {trial.__name__: trial for trial in (calls, exceptions, closures, threads, forks, signals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*trials, "sizes"], help=f"of {', '.join(trials)} and sizes")
    names = parser.parse_args().names
    for trial in (trial for name, trial in trials.items() if name in names):
        sizes, began = [resident_megabytes()], time.perf_counter()
        sizes += [trial() or resident_megabytes() for _ in range(3)]
        growth = ", ".join(f"{change:+.1f}" for change in np.diff(sizes))
        print(f"{trial.__doc__:<56} MB in each round: {growth} ({time.perf_counter() - began:.0f} s)", flush=True)
    for name, body in BODIES.items() if "sizes" in names else ():
        _, usual, long = (first_call(body, repeats) for repeats in (2, 20, 200))
        print(f"First call of 20, and of 200, {name:<28}{usual:6.2f} s{long:7.2f} s{long / usual:6.1f}x", flush=True)


if __name__ == "__main__":
    main()
