"""Loops whose iterations threads share, and those that they must not."""

import math

import numpy as np
import pytest
from frontend.checking import assert_same

import taut
from taut.backend.iterations import Iterations

N = 300


@pytest.fixture
def shared(monkeypatch):
    """Lists each loop that got a kernel for threads."""
    made, compile_kernel = [], Iterations.__call__
    monkeypatch.setattr(Iterations, "__call__", lambda self: made.append(compile_kernel(self)))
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
    assert bool(shared) == (is_shared and taut.get_threads() > 1)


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
