"""On a GPU: loops over CuPy's arrays and over their elements."""

import math
import shutil
import subprocess
import warnings

import numpy as np
import pytest
from frontend.loops import load
from frontend.nests import Nest
from gpus import agrees, assert_numpys, in_cupy, needs_a_gpu, queued
from random_graphs import seeds

import taut
from taut.backend.gpu import loops
from taut.backend.gpu.plans import GpuPlanner
from taut.codegen.machine_code import assembly

cupy = pytest.importorskip("cupy")
pytestmark = needs_a_gpu

RNG = np.random.default_rng(0)
GRID, ROW = RNG.uniform(-1, 1, (20, 24)), RNG.uniform(-1, 1, 300)


def relax(grid, sources, steps):
    for step in range(steps):
        grid[0] = sources[step]
        old = grid.copy()
        grid[1:-1] = 0.5 * (old[2:] + old[:-2])


def orbit(position, energies, steps):
    speed = np.zeros(position.shape)
    for step in range(steps):
        speed = speed - 0.1 * position / np.sqrt((position**2).sum(axis=1, keepdims=True) + 1)
        position += 0.1 * speed
        energies[step] = 0.5 * np.sum(speed**2)
    return speed


def escape(grid, limits, steps):
    c = grid + 1j * grid[::-1]
    z, counts = np.zeros(c.shape, complex), np.zeros(c.shape, int)
    for step in range(steps):
        inside = abs(z) < 2 + limits[0]
        counts[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


def waves(now, _, steps):
    old = now * 0
    for _ in range(steps):
        old, now = now, 2 * now - old + 0.1 * np.roll(now, 1, 0)
    return now


def tally(grid, weights, steps):
    total = grid.sum()
    for step in range(steps):
        grid *= 0.9
        total += weights[step] * grid.sum()
    return total


@pytest.mark.parametrize(("function", "launches"), [(relax, 3), (tally, 4), (orbit, 4), (escape, 1), (waves, 2)])
def test_an_iteration_only_launches_kernels(function, launches):
    fused = agrees(function, GRID, ROW, 12)
    fewer, more = (queued(fused, *in_cupy((GRID, ROW, steps))) for steps in (12, 22))
    assert (more - fewer).keys() == {"launch"} and more["launch"] - fewer["launch"] <= 10 * launches
    assert not {"download", "wait"} & more.keys()


def test_a_loop_can_end_on_a_value():
    def settle(x):
        history = []
        while (change := abs(x - x.mean()).max()) > 0.01:
            x = (x + x.mean()) / 2
            history.append(float(change))
        return x, history

    x, history = taut.fuse(settle)(cupy.asarray(GRID))
    assert_numpys((x, history), settle(GRID))


def test_a_list_gets_sums_that_are_still_on_the_gpu():
    def decay(x, sums):
        for _ in range(12):
            x *= 0.5
            sums.append(x.sum())

    assert "download" not in queued(agrees(decay, GRID, []), cupy.asarray(GRID), [])


def test_an_array_of_rank_0_can_start_a_running_maximum():
    def peak(best, row):
        for k in range(12):
            best = max(best, row[k])
        return best

    assert float(taut.fuse(peak)(cupy.asarray(-2.0), cupy.asarray(ROW))) == ROW[:12].max()


def test_lengths_that_change_share_plans(monkeypatch):
    def eliminate(matrix):
        for k in range(len(matrix) - 1):
            matrix[k + 1 :, k:] -= np.outer(matrix[k + 1 :, k] / matrix[k, k], matrix[k, k:])
            matrix[k, k] += (matrix[k, :k] ** 2).sum()

    plans, encode = [], GpuPlanner.encode
    monkeypatch.setattr(GpuPlanner, "encode", lambda *args: plans.append(args) or encode(*args))
    agrees(eliminate, RNG.uniform(-1, 1, (90, 90)) + 90 * np.eye(90))
    assert len(plans) < 90  # of nearly 300 launches at different lengths


def blur(image, _):
    out = np.zeros(image.shape)
    for i in range(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            out[i, j] = image[i - 1 : i + 2, j - 1 : j + 2].mean() if image[i, j] > 0 else math.sin(image[i, j]) ** 2
    return out


def orbits(image, _):
    counts, bounded = np.zeros(image.shape, int), 0
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            z, c, count = 0j, complex(image[i, j], 0.3), 0
            while abs(z) < 2 and count < 30:
                z, count = z * z + c, count + 1
            counts[i, j] = count
            bounded += 1 if count == 30 else 0
    return counts, bounded


def smooth(_, row):
    total = 0.0
    for i in range(1, len(row)):
        row[i] = 0.9 * row[i - 1] + 0.1 * row[i]
        total += row[i]
    return total


def prefix_dots(_, row):
    out = np.zeros(len(row))
    for i in range(len(row)):
        out[i] = row[:i] @ row[:i]
    return out


@pytest.mark.parametrize("function", [blur, orbits, smooth, prefix_dots])
def test_a_loop_over_elements_is_one_kernel(function, monkeypatch):
    def assembled(device, module, load=loops.LoadedKernel):
        text = assembly(module)
        assert ".extern" not in text
        if shutil.which("ptxas"):
            subprocess.run(["ptxas", "-O0", "-arch=sm_90", "-o", "/dev/null", "-"], input=text, text=True, check=True)
        return load(device, module)

    monkeypatch.setattr(loops, "LoadedKernel", assembled)
    assert queued(agrees(function, GRID, ROW), *in_cupy((GRID, ROW)))["launch"] == 1


def test_an_exception_in_a_kernel_keeps_only_the_earlier_writes():
    @taut.fuse
    def roots(x):
        for i in range(len(x)):
            x[i] = math.sqrt(x[i])

    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        roots(x := cupy.asarray([4.0, 9, -1, 16, 25]))
    assert x.tolist() == [2, 3, -1, 16, 25]


@pytest.mark.parametrize("seed", seeds(4))
def test_a_random_nest_does_what_it_does_in_numpy(seed):
    nest = Nest(seed)
    function = load(nest.source)["f"]
    ours, theirs = in_cupy(nest.arguments(37, 2)), nest.arguments(37, 2)
    try:
        with warnings.catch_warnings(action="ignore"):
            want = function(*theirs)
    except (ArithmeticError, AssertionError, IndexError, ValueError):  # where CuPy may do something else
        return
    assert_numpys((taut.fuse(function)(*ours), ours), (want, theirs), 1e-4)
