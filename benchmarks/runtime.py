"""What the runtime adds to a kernel: the call, the hand-off to workers, and the result's memory."""

import numba
import numpy as np
from timing import report, seconds_per_call

import taut


def polynomial(a, b, c):
    return 2 * a + 3 * b * c


@numba.njit(fastmath=True)
def polynomial_loops(a, b, c):
    out = np.empty_like(a)
    for i in range(a.size):
        out[i] = 2 * a[i] + 3 * b[i] * c[i]
    return out


def steady(function, *args):
    for _ in range(300 if args[0].size < 10**6 else 3):
        function(*args)
    return seconds_per_call(function, *args)


def calls(rng):
    fused, args = taut.fuse(polynomial), rng.random((3, 1000))
    seconds = steady(fused, *args)
    report("1,000 elements, against NumPy", seconds, steady(polynomial, *args), goal=8)
    report("1,000 elements, against Numba", seconds, steady(polynomial_loops, *args), goal=2)
    for length in range(1001, 1500):
        fused(*rng.random((3, length)))
    report("the oldest of 500 shapes, against the only one", steady(fused, *args), seconds)


def hand_off(rng):
    fused = taut.fuse(lambda x: np.tanh(x))
    for length in (12_000, 25_000, 100_000, 1_000_000):
        x = rng.random(length, np.float32)
        with taut.set_threads(1):
            alone = steady(fused, x)
        report(f"tanh of {length:,} on {taut.get_threads()} threads, against one", steady(fused, x), alone)


def memory(rng):
    fused = taut.fuse(lambda x: -x)
    for length in (50_000, 1_000_000, 20_000_000):
        x, out = rng.random(length), np.empty(length)
        with taut.set_threads(1):
            seconds = steady(fused, x)
        report(f"{x.nbytes / 1e6:g} MB negated on one thread, against NumPy", seconds, steady(np.negative, x))
        report("    and against NumPy with out=", seconds, steady(np.negative, x, out))


if __name__ == "__main__":
    for section in (calls, hand_off, memory):
        section(np.random.default_rng(0))
