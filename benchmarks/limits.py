"""How near large calls come to this machine's memory limit, with a new result and into an array that is reused.

Run it again with TAUT_POOL_MB=0 to see what a new result costs when its pages are fresh.
"""

import numpy as np
from race import SIZES
from timing import seconds_per_call
from workloads import WORKLOADS

import taut


def least_seconds(arrays, out):
    """To move a call's bytes with no arithmetic to speak of: the best time for its own mix of reads and writes.

    A copy is no ceiling, since reading two streams and writing one moves more bytes a second than a copy does.
    """
    words, written = sum(array.nbytes for array in arrays) // 4, out.nbytes // 4
    if written < words // 100:
        streams = [np.ones((count, words // count), np.int32) for count in (1, 2, 4)]
        return min(seconds_per_call(taut.fuse(lambda x: combined(x).sum(dtype=np.int32)), x) for x in streams)
    length = min(words, written)
    read, target = (np.ones((round(count / length), length), np.int32) for count in (words, written))
    new = taut.fuse(lambda x: np.broadcast_to(combined(x), target.shape) + 1)
    seconds = min(seconds_per_call(new, read), seconds_per_call(taut.fuse(spread), read, target))
    return seconds * (words + written) / (read.size + target.size)


def combined(streams):
    return sum(streams[1:], streams[0])


def spread(streams, target):
    target[...] = combined(streams)


def writing_into(formula):
    def run(out, *arrays):
        out[...] = formula(*arrays)

    return run


def main():
    print(f"{'':12}{'new, ms':>10}{'reused, ms':>12}{'limit, ms':>12}{'GB/s':>8}{'of the limit':>14}")
    for name, work in WORKLOADS.items():
        arrays, formula = work.inputs(np.random.default_rng(0), SIZES["large"]), work.formula(np)
        out = np.array(formula(*arrays))
        new = seconds_per_call(taut.fuse(formula, strict=True), *arrays)
        reused = seconds_per_call(taut.fuse(writing_into(formula), strict=True), out, *arrays)
        least = min(least_seconds(arrays, out) for _ in range(2))
        rate = sum(array.nbytes for array in (*arrays, out)) / least / 1e9
        print(f"{name:12}{new * 1e3:>10.2f}{reused * 1e3:>12.2f}{least * 1e3:>12.2f}{rate:>8.0f}{least / new:>14.0%}")


if __name__ == "__main__":
    main()
