"""How near large calls come to this machine's copy rate, with a new result and into an array that is reused.

Run it again with TAUT_POOL_MB=0 to see what a new result costs when its pages are fresh.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from race import SIZES
from timing import seconds_per_call
from workloads import WORKLOADS

import taut


def copy_rates():
    """Bytes read and written each second, on every thread: by the C library's copy, and by taut's own."""
    source = np.ones(2 * SIZES["large"])
    parts = [np.array_split(array, taut.get_threads()) for array in (np.zeros_like(source), source)]
    with ThreadPoolExecutor(taut.get_threads()) as pool:
        library = seconds_per_call(lambda: list(pool.map(np.copyto, *parts)))
    own = seconds_per_call(taut.fuse(writing_into(lambda x: x), strict=True), np.zeros_like(source), source)
    return 2 * source.nbytes / library, 2 * source.nbytes / own


def writing_into(formula):
    def run(out, *arrays):
        out[...] = formula(*arrays)

    return run


def main():
    library, own = copy_rates()
    rate = max(library, own)
    print(f"copy rate: C library {library / 1e9:.1f} GB/s, taut {own / 1e9:.1f} GB/s")
    print(f"{'':12}{'new, ms':>10}{'reused, ms':>12}{'of the higher':>18}")
    for name, work in WORKLOADS.items():
        arrays, formula = work.inputs(np.random.default_rng(0), SIZES["large"]), work.formula(np)
        out = np.array(formula(*arrays))
        new = seconds_per_call(taut.fuse(formula, strict=True), *arrays)
        reused = seconds_per_call(taut.fuse(writing_into(formula), strict=True), out, *arrays)
        share = sum(array.nbytes for array in (*arrays, out)) / new / rate
        print(f"{name:12}{new * 1e3:>10.2f}{reused * 1e3:>12.2f}{share:>18.0%}")


if __name__ == "__main__":
    main()
