#!/usr/bin/env python3
"""Race `taut.fuse` on NPBench's NumPy source against that suite's CuPy and JAX ports, on an NVIDIA GPU.

Each time is the median of several calls on fresh copies that are already on the GPU, until the GPU has finished.
Exits 0 where taut agrees with NumPy, is at least 3x CuPy and 1.3x JAX (geometric means), and is never under 0.9x CuPy.
"""

import argparse
import importlib
import os
import statistics
import sys
import time
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy
import numpy as np
import suite

import taut

PROGRAMS = "jacobi_2d heat_3d fdtd_2d hdiff vadv cavity_flow floyd_warshall nbody mandelbrot1 gemver softmax mlp"
GOALS, WORST = {"cupy": 3.0, "jax": 1.3}, 0.9


class Program(suite.Program):
    def for_taut(self):
        """A function runs where its arrays are, so one that takes none gets its first number as an array of rank 0."""
        first, *others = self.copies(cupy.asarray)
        has_arrays = any(isinstance(x, np.ndarray) for x in self.arguments)
        return [first if has_arrays else cupy.asarray(first), *others]

    def agrees(self, fused):
        """By the suite's own measure, which is the norm of the error."""
        ours, theirs = self.for_taut(), self.copies(np.copy)
        answers = fused(*ours), self.port("numpy")(*theirs)
        got, want = (list(x) if isinstance(x, tuple) else [x] for x in answers)
        pairs = [(x, y) for x, y in zip(got + ours, want + theirs, strict=True) if isinstance(y, np.ndarray)]
        bound = self.info.get("norm_error", 1e-5)
        return all(np.linalg.norm(x.get() - y) <= bound * np.linalg.norm(y) for x, y in pairs)


def seconds(function, arguments, wait, calls):
    def once():
        wait(given := arguments())
        start = time.perf_counter()
        wait(function(*given))
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(calls))


def wait_for_cupy(_):
    cupy.cuda.get_current_stream().synchronize()


def peer_seconds(program, framework, calls):
    if framework == "cupy":
        return seconds(program.port("cupy"), lambda: program.copies(cupy.asarray), wait_for_cupy, calls)
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    return seconds(program.port("jax"), lambda: program.copies(jax.numpy.array), jax.block_until_ready, calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of spcl/npbench")
    parser.add_argument("programs", nargs="*", default=PROGRAMS.split())
    parser.add_argument("--size", default="L", choices=["S", "M", "L", "paper"])
    parser.add_argument("--peers", nargs="*", default=list(GOALS), choices=list(GOALS))
    parser.add_argument("--calls", type=int, default=5)
    options = parser.parse_args()
    leads, is_met = {peer: [] for peer in options.peers}, True
    for name in options.programs:
        program = Program(options.checkout, name, options.size)
        is_right = program.agrees(fused := taut.fuse(program.port("numpy")))
        ours = seconds(fused, program.for_taut, wait_for_cupy, options.calls)
        row, is_met = f"{name:<15} taut {ours * 1e3:9.3f} ms", is_met and is_right
        for peer, found in leads.items():
            cupy.get_default_memory_pool().free_all_blocks()
            try:
                theirs = peer_seconds(program, peer, options.calls)
            except Exception as error:  # the suite's ports do not keep up with every release
                row += f"   {peer} failed with {type(error).__name__}"
                continue
            found.append(theirs / ours)
            row += f"   {peer} {theirs * 1e3:9.3f} ms {found[-1]:6.2f}x"
        print(row + "   WRONG" * (not is_right), flush=True)
    for peer, found in leads.items():
        mean, worst = (statistics.geometric_mean(found), min(found)) if found else (0, 0)
        print(f"against {peer}, on {len(found)} programs: {mean:.2f}x (goal {GOALS[peer]}x), at worst {worst:.2f}x")
        is_met = is_met and mean >= GOALS[peer] and (peer != "cupy" or worst >= WORST)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
