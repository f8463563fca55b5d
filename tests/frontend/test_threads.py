"""Loops whose iterations go to threads and vector lanes, and those that must not.

TAUT_NESTS=first:last runs other random nests, for a long run.
"""

import math
import os
import warnings
from functools import partialmethod

import numpy as np
import pytest
from frontend.checking import assert_same
from frontend.loops import load
from frontend.nests import Nest, Table
from guard_pages import beside_unreadable_page

import taut
from taut.backend import diagonals, iterations, lane_kernels, vectorising
from taut.backend.diagonals import Diagonals
from taut.backend.iterations import Iterations
from taut.backend.spreading import REPAYS, Spread

N = 300


@pytest.fixture
def shared(monkeypatch):
    """Lists each loop that got a kernel for threads."""
    made, compile_kernel = [], Iterations.__call__
    monkeypatch.setattr(Iterations, "__call__", lambda self: made.append(compile_kernel(self) or self))
    return made


def rows(a, out):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            out[i, j] += math.sqrt(a[i, j]) + math.sin(a[j, i])


def with_arrays(a, out):
    for i in range(len(a) - 1, -1, -1):
        for j in range(0, i, 3):
            out[i, :2] += a[i, :j] @ a[j, :j] * a[0, :2]


def from_the_row_before(a, out):
    for i in range(1, len(a)):
        for j in range(a.shape[1]):
            out[i, j] = out[i - 1, j] / 2 + math.sin(a[i, j])


def into_the_next_row(a, out):
    flat = out.reshape(-1)
    for i in range(len(a) - 1):
        for j in range(N + 1):
            flat[i * N + j] = flat[i * N + j] / 2 + math.sin(a[i, 0]) + j


def run_often(function, a):
    fused, want = taut.fuse(function), np.ones_like(a)
    function(a, want)
    for _ in range(150):
        fused(a, out := np.ones_like(a))
        assert_same(out, want)
    return fused


@pytest.mark.parametrize(
    ("function", "is_shared"),
    [(rows, True), (with_arrays, True), (from_the_row_before, False), (into_the_next_row, False)],
)
def test_only_independent_iterations_are_shared(function, is_shared, shared):
    run_often(function, np.random.default_rng(0).random((N, N)))
    outermost = [kernel for kernel in shared if kernel.loop.location.line == function.__code__.co_firstlineno + 1]
    assert bool(outermost) == is_shared or taut.get_threads() == 1


def test_an_exception_leaves_the_writes_before_it_and_no_others():
    a = np.random.default_rng(0).random((N, N))
    fused, a[100, 7] = run_often(rows, a), -1
    ours, theirs = np.ones_like(a), np.ones_like(a)
    for function, out in ((fused, ours), (rows, theirs)):
        with pytest.raises(ValueError, match=r"math domain error|expected a nonnegative input"):
            function(a, out)
    assert_same(ours, theirs)


def test_arguments_that_overlap_keep_the_order():
    a = np.random.default_rng(0).random((N, N))
    fused, theirs = run_often(rows, a), a.copy()
    fused(a, a)
    rows(theirs, theirs)
    assert_same(a, theirs)


@pytest.fixture
def eager(monkeypatch):
    """Every loop that may have a kernel and lanes has them. Calling this makes them all seem worth their while."""
    kernels = []

    def planned(self, plan, *args):
        plan(self, *args)
        kernels.append(self)
        encourage(1)

    def encourage(nanoseconds):
        for kernel in kernels:
            settings = Spread(*kernel.record)._replace(lost=REPAYS, is_steady=1, speedup=1600, rate=nanoseconds * 10**6)
            settings = settings._replace(kernel_rate=1)
            kernel.record[:] = type(kernel.record)("q", settings)
            if not settings.kernel:
                kernel()
            kernel.record[Spread._fields.index("is_shared")] = kernel.is_shared and nanoseconds > 1

    for kind in (Iterations, Diagonals):
        monkeypatch.setattr(kind, "__init__", partialmethod(planned, kind.__init__))
    monkeypatch.setattr(diagonals, "_LEAST_WORK", 1)
    monkeypatch.setattr(diagonals, "_LEAST_OF_INTEGERS", 1)
    monkeypatch.setattr(iterations, "_VECTOR_WORK", 1)
    monkeypatch.setattr(vectorising, "_suits_llvm", lambda loop: False)
    encourage.kernels = kernels
    return encourage


def outcome(function, arguments):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*arguments)
    except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
        result = error
    return [
        repr(x.tolist() if type(x) is np.ndarray else x)
        for x in (*(result if type(result) is tuple else [result]), *arguments)
    ]


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("TAUT_NESTS", "0:20").split(":"))))
def test_a_random_nest_does_in_lanes_and_on_threads_what_it_does_undecorated(seed, eager, monkeypatch):
    monkeypatch.setattr(vectorising, "_WORTH", [1e9, 1e9, 1][seed % 3])
    monkeypatch.setattr(iterations, "_WORTH_PASSING", [0, 0, 1e9][seed // 4 % 3])
    compare(Nest(seed), seed, [35, 35, 35] + [18, 21] * (seed % 4 == 0), eager)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("TAUT_NESTS", "0:20").split(":"))))
def test_a_random_table_does_by_diagonals_what_it_does_undecorated(seed, eager, monkeypatch):
    monkeypatch.setattr(vectorising, "_WORTH", [1e9, 1e9, 0][seed % 3])
    compare(Table(seed), seed, [45, 45, 45] + [[101, 18], [], [41, 133]][seed // 3 % 3], eager)


def warping(x, y, band):
    table = np.full((len(x) + 1, len(y) + 1), np.inf)
    table[0, 0] = 0
    for i in range(1, len(x) + 1):
        for j in range(max(1, i - band), min(len(y), i + band) + 1):
            table[i, j] = abs(x[i - 1] - y[j - 1]) + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
    return table


def edits(x, y, band):
    row, total = np.arange(len(y) + 1), 0.0
    for i in range(len(x)):
        corner, row[0] = row[0], i + 1
        for j in range(len(y)):
            corner, row[j + 1] = row[j + 1], min(corner + (x[i] > y[j]), row[j] + 1, row[j + 1] + 1)
        total = total / 2 + row[-1]
    return row, total


def diffusion(x, y, band):
    image = np.outer(x, y)
    for i in range(len(x) - 1):
        for j in range(1, len(y) - 1):
            error = image[i, j] - round(image[i, j])
            image[i, j + 1] += error / 2
            image[i + 1, j - 1] += error / 4
            image[i + 1, j + 1] += error / 4
    return image


@pytest.mark.parametrize("function", [warping, edits, diffusion])
def test_threads_follow_each_other_along_the_diagonals_of_a_table(function, eager):
    fused, rng = taut.fuse(function), np.random.default_rng(0)
    for rows, columns, band in [(150, 200, 200), (100, 300, 40), (200, 90, 25)]:
        x, y = rng.random(rows), rng.random(columns)
        wanted = function(x, y, band)
        for _ in range(20):
            assert_same(fused(x, y, band), wanted, rtol=0)
            eager(1000)
        assert type(eager.kernels[-1]) is Diagonals


def compare(nest, seed, lengths, eager):
    plain = load(nest.source)["f"]
    fused = taut.fuse(plain)
    for call, n in enumerate(lengths):
        eager(1000 if call % 2 else 1)
        *arrays, number = nest.arguments(n, call)
        guarded = [beside_unreadable_page(array, seed % 5 > 0) for array in arrays]
        assert outcome(fused, (*guarded, number)) == outcome(plain, nest.arguments(n, call)), nest.source


def farthest(a, out):
    worst, place = 0, -1
    for i in range(len(a)):
        nearest = np.inf
        for j in range(a.shape[1]):
            nearest = min(nearest, math.sqrt(a[i, j]))
        out[i, 0] = nearest
        if nearest > worst:
            worst, place = nearest, i
    return worst, place


def likelihood(a, out):
    total = 0
    for value in a.ravel():
        total += math.log(value) - math.exp(value) * 1j
    return total


def decaying(a, out):
    level = np.float32(1)
    for i in range(len(a)):
        level = level / 2 + np.sort(a[i])[3] * a[i, 0]
    return level


def test_an_exception_stops_threads_that_are_in_endless_iterations(eager, monkeypatch):
    def countdown(steps, starts):
        total = 0.0
        for i in range(len(steps)):
            value, left = math.sqrt(starts[i]), steps[i]
            while left != 0:
                value, left = value + math.sin(left), left - 1
            total += value
        return total

    monkeypatch.setattr(lane_kernels, "_ENDLESS_WORK", 2**62)  # so that only the failure can stop them
    monkeypatch.setattr(vectorising, "_WORTH", 0)
    fused, steps, starts = taut.fuse(countdown), np.full(3000, 20), np.ones(3000)
    assert fused(steps, starts) == countdown(steps, starts)
    eager(1000)
    starts[100], steps[101:] = -1, -1
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        fused(steps, starts)


def inversions(a, out):
    count = 0
    for i in range(len(a)):
        for j in range(min(i - 40, 30)):
            count += a[i - j, 0] > a[i, 0]
    return count


def test_threads_share_a_loop_once_its_total_has_its_last_type(eager, shared):
    a, fused = np.random.default_rng(0).random((3000, 1)), taut.fuse(inversions)
    for length in (3000, 3000, 41, 42, 43, 100):
        eager(1000)
        assert_same(fused(a[:length], None), inversions(a[:length], None))
    assert any(kernel.is_shared and kernel.independence.settled for kernel in shared)


@pytest.mark.parametrize("function", [farthest, likelihood, decaying])
@pytest.mark.parametrize("bad", [1.0, -1.0])
def test_threads_share_the_work_of_a_loop_that_folds_it(function, bad, eager, shared):
    a = np.random.default_rng(0).random((9000, 12)) + 0.1
    a[8500, 5] = bad
    fused = taut.fuse(function)
    for _ in range(2):
        eager(1000)
        ours, theirs = (np.zeros((len(a), 1)) for _ in range(2))
        assert outcome(fused, (a, ours)) == outcome(function, (a, theirs))
    assert any(kernel.is_shared and not kernel.loop.label.parameters for kernel in shared)


def test_products_of_columns_have_the_same_bits_in_lanes(eager):
    def triangular(a, b):
        for i in range(len(b)):
            for j in range(b.shape[1]):
                b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
        return b

    a, b = np.random.default_rng(0).normal(size=(2, 43, 43))
    fused, found = taut.fuse(triangular), []
    for shift in range(3):  # each column takes its turn in another lane, or among those left over
        found.append(np.roll(fused(a, np.roll(b, shift, 1)), -shift, 1))
    assert_same(found[0], triangular(a, b.copy()), rtol=1e-12)
    assert_same(found[1:], found[:-1], rtol=0)


def test_a_load_may_leave_an_inner_scope_by_an_outer_label(eager, monkeypatch):
    def ratios(a, out):
        for i in range(len(a)):
            if (a[i, 0] > 0.5 and a[i, 1] > 0.5) or i < i:
                out[i, 0] = 1 / a[i, 1]

    monkeypatch.setattr(vectorising, "_WORTH", 1e9)
    a, fused = np.random.default_rng(0).random((64, 2)), taut.fuse(ratios)
    for _ in range(2):
        eager(1)
        assert outcome(fused, (a, np.zeros_like(a))) == outcome(ratios, (a, np.zeros_like(a)))
    assert any(kernel.lanes for kernel in eager.kernels)
