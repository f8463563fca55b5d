"""taut's main job beside NumPy: a formula on a file, then array functions, a simulation and an element loop."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import seconds_per_call

import taut

FORMULA = "(x - mean(x, axis=0)) / std(x, axis=0)"


def standardize(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def heat(plate, steps):
    plate = plate.copy()
    for _ in range(steps):
        around = plate[2:, 1:-1] + plate[:-2, 1:-1] + plate[1:-1, 2:] + plate[1:-1, :-2]
        plate[1:-1, 1:-1] += 0.2 * (around - 4 * plate[1:-1, 1:-1])
    return plate


def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j + 1], cost[i + 1, j], cost[i, j])
    return cost[-1, -1]


def main():
    x = np.random.default_rng(0).standard_normal((2000, 1000), dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "in.npy"), x)
        print(f'$ taut eval "{FORMULA}" x=in.npy -o out.npy', flush=True)
        subprocess.run(
            [sys.executable, "-m", "taut", "eval", FORMULA, "x=in.npy", "-o", "out.npy"], cwd=folder, check=True
        )
        np.testing.assert_allclose(np.load(Path(folder, "out.npy")), standardize(x), atol=1e-4)
    print(f"out.npy agrees with NumPy\n\n{'':<20}{'NumPy':>10}{'taut.fuse':>12}")
    calls = [
        (standardize, x),
        (softmax, x),
        (gelu, x),
        (heat, x[:200, :200], 100),
        (time_warping, x[0, :300], x[1, :300]),
    ]
    for function, *arguments in calls:
        fused = taut.fuse(function)
        np.testing.assert_allclose(fused(*arguments), function(*arguments), atol=1e-4)
        plain, quick = (seconds_per_call(run, *arguments) * 1e3 for run in (function, fused))
        print(f"{function.__name__:<20}{plain:>7.2f} ms{quick:>9.2f} ms{plain / quick:>8.1f}x")


if __name__ == "__main__":
    main()
