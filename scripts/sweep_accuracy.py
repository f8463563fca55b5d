"""Prints the largest error that a long search finds in each elementary function, on each target that runs here.

    PYTHONPATH=tests python scripts/sweep_accuracy.py [--rounds N] [--stride N] [NAME ...]

float32 is compared with float64, and float64 with long double, which must be wider on this machine.
"""

import argparse

import mpmath
import numpy as np
from elementary_cases import NAMES, arguments, errors_in_ulp, ufunc
from operation_loops import TARGETS, Case, Loops

BATCH = 2**17


def truth(name, operands):
    if operands[0].dtype == np.float32:
        return ufunc(name)(*[x.astype(np.float64) for x in operands])
    if not name.startswith("erf"):
        return ufunc(name)(*[x.astype(np.longdouble) for x in operands])
    with mpmath.workprec(80):
        return np.array([np.longdouble(str(getattr(mpmath, name)(x))) for x in operands[0].clip(-40, 40).tolist()])


def batches(name, dtype, options):
    rng = np.random.default_rng(0)
    slow = name.startswith("erf") and dtype == np.float64
    for _ in range(options.rounds):
        yield arguments(name, dtype, 50 if slow else 5000, rng)
    if dtype == np.float32 and ufunc(name).nin == 1:
        for start in range(0, 2**32, BATCH * options.stride):
            stop = min(start + BATCH * options.stride, 2**32)
            yield (np.arange(start, stop, options.stride).astype(np.uint32).view(np.float32),)


def sweep(name, dtype, options):
    case = Case(name, (dtype,) * ufunc(name).nin, dtype, 8)
    loops = {label: Loops([case], target) for label, target in TARGETS.items() if label != "x86-64-v3"}
    worst = dict.fromkeys(loops, (0.0, []))
    for operands in batches(name, dtype, options):
        wide = truth(name, operands)
        for label, loop in loops.items():
            errors = errors_in_ulp(name, operands, loop(case, *operands), wide)
            at = errors.argmax()
            worst[label] = max(worst[label], (errors[at], [float(x[at]) for x in operands]))
    found = (f"{label} {error:.2f} at {where}".ljust(56) for label, (error, where) in worst.items())
    print(f"{name:<12}{dtype}", *found, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--rounds", type=int, default=100, help="batches of random arguments")
    parser.add_argument("--stride", type=int, default=61, help="1 tries every float32")
    options = parser.parse_args()
    with np.errstate(all="ignore"):
        for name in options.names:
            for dtype in map(np.dtype, ("float32", "float64")):
                sweep(name, dtype, options)
