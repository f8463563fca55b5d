"""taut's main job beside NumPy: a formula on a file, then fused NumPy functions."""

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


def main():
    x = np.random.default_rng(0).standard_normal((2000, 1000), dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "in.npy"), x)
        print(f'$ taut eval "{FORMULA}" x=in.npy -o out.npy', flush=True)
        subprocess.run(
            [sys.executable, "-m", "taut", "eval", FORMULA, "x=in.npy", "-o", "out.npy"], cwd=folder, check=True
        )
        np.testing.assert_allclose(np.load(Path(folder, "out.npy")), standardize(x), atol=1e-4)
    print(f"out.npy agrees with NumPy\n\n{'2000x1000 float32':<20}{'NumPy':>10}{'taut.fuse':>12}")
    for function in (standardize, softmax, gelu):
        fused = taut.fuse(function)
        np.testing.assert_allclose(fused(x), function(x), atol=1e-4)
        plain, quick = (seconds_per_call(run, x) * 1e3 for run in (function, fused))
        print(f"{function.__name__:<20}{plain:>7.2f} ms{quick:>9.2f} ms{plain / quick:>8.1f}x")


if __name__ == "__main__":
    main()
