"""Small and tridiagonal systems, rolls and positions, inside loops and outside, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from frontend.checking import agrees, assert_same

import taut

rng = np.random.default_rng(0)


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, IndexError, ValueError) as error:
        return type(error), str(error)


def factorised(matrices, x):
    total = np.zeros(len(x))
    for a in matrices:
        total += np.linalg.solve(a, x) * np.linalg.det(a) + np.linalg.inv(a)[1] + np.linalg.cholesky(a @ a.T)[-1]
    return total


@pytest.mark.filterwarnings("ignore:invalid value")
def test_small_systems_in_a_loop():
    matrices, x = rng.normal(size=(12, 7, 7)), rng.normal(size=7)
    fused = agrees(factorised, matrices, x, rtol=1e-9)
    for spoilt in (0, np.nan, matrices[5, 1] * 2):
        matrices[5, 3] = spoilt
        assert_same(outcome(fused, matrices, x), outcome(factorised, matrices, x))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_small_complex_systems_in_a_loop():
    def responses(a, b, frequencies):
        out = np.empty((len(frequencies), len(b)), complex)
        for k, frequency in enumerate(frequencies):
            system = 1j * frequency * np.eye(len(a)) - a
            out[k] = np.linalg.solve(system, b) * np.linalg.det(system) + np.linalg.inv(system)[1]
        return out

    a, b, frequencies = rng.normal(size=(7, 7)), rng.normal(size=7), np.arange(12.0)
    fused = agrees(responses, a, b, frequencies, rtol=1e-9)
    for given in [(a * (np.arange(7) > 0), b), (a * np.nan, b), (a, np.where(b > 0, np.inf, b))]:
        assert_same(outcome(fused, *given, frequencies), outcome(responses, *given, frequencies))


def once(*diagonals):
    return scipy.linalg.lapack.dgtsv(*diagonals)


def in_a_loop(low, middle, high, x):
    for _ in range(len(x)):
        *factors, x, info = scipy.linalg.lapack.dgtsv(low, middle, high, x)
    return *factors, x, info


def banded(low, middle, high, x):
    return scipy.linalg.solve_banded((1, 1), np.stack([np.append(0, high), middle, np.append(low, 0)]), x)


@pytest.mark.parametrize("function", [once, in_a_loop, banded])
def test_tridiagonal_systems(function):
    given = [rng.normal(size=length) for length in (11, 12, 11, 12)]
    fused = agrees(function, *given, rtol=1e-9)
    given[0][3] = given[1][3] = given[2][2] = 0
    assert_same(outcome(fused, *given), outcome(function, *given))


def test_a_roll_by_distances_that_change():
    def stream(f, steps):
        for k in range(len(steps)):
            f[k] = np.roll(f[k], steps[k], axis=(0, 1)) + np.roll(f[k].T, steps[k, 0] * 9, axis=-1).T
        return f

    agrees(stream, rng.random((9, 10, 13)), rng.integers(-3, 4, (9, 2)))


@pytest.mark.parametrize("dtype", ["i8", "u1"])
def test_distinct_values_of_short_rows(dtype):
    def distinct(x):
        found = []
        for k in range(len(x)):
            found.extend(np.unique(x[:k]))
        return found

    agrees(distinct, rng.integers(0, 30, 50).astype(dtype))


def test_positions_of_any_dtype_and_rank():
    def positions(x):
        return np.nonzero(x), np.flatnonzero(x.T), np.argwhere(x > 1), np.where(np.diff(x[0, 0]))[0] + 1

    x = rng.integers(0, 3, (4, 10, 13))
    fused = agrees(positions, x)
    for other in (np.where(x > 1, np.nan, -0.0), x[:, 1:, 2:], x * 0):
        assert_same(fused(other), positions(other))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.roll(x, 2**64) + np.roll(x, -(2**63) - 5, 1) * 2**63,
        lambda x: np.zeros(2**62 + 1),
        lambda x: np.triu(x, -(2**63)),
        lambda x: np.broadcast_to(x, (2**62, 3, 3)).shape,
    ],
)
def test_huge_counts_are_numpys_to_judge(function):
    x = rng.random((3, 3))
    assert_same(outcome(taut.fuse(function), x), outcome(function, x))


def test_a_loop_over_axes_needs_no_library():
    def spread(u):
        for axis in range(u.ndim):
            u = u + np.roll(u, 1, axis) - u.mean(axis=axis, keepdims=True)
        return np.transpose([u[0, 0], u[1, 0]]), np.einsum("aij,jk,aik->a", u, u[0, :9], u)

    u = rng.random((5, 10, 9))
    assert {step.kind for step in taut.explain(agrees(spread, u), u).steps} == {"kernel"}


def test_values_go_to_where_a_mask_holds():
    def reverse_some(x, mask, values):
        x = x * 2
        x[mask] = values[::-1]
        return x

    x, mask = rng.random(40), np.arange(40) % 3 == 0
    fused = agrees(reverse_some, x, mask, np.arange(14))
    for given in [(mask, np.ones(1)), (mask, np.ones(13)), (mask[:-1], np.ones(13)), (mask & False, np.ones(0))]:
        assert_same(outcome(fused, x, *given), outcome(reverse_some, x, *given))


def test_a_choice_from_a_list():
    def walk(generator, x):
        return x + generator.choice([-1, 1], len(x)) * generator.choice((0.5, 2)) + generator.permuted(x)

    fused = taut.fuse(walk)
    assert taut.explain(fused, np.random.default_rng(1), np.arange(20.0)).mode == "replay"
    assert_same(*(function(np.random.default_rng(1), np.arange(20.0)) for function in (fused, walk)))


@pytest.mark.parametrize("count", [1, 3, 9])
@pytest.mark.parametrize("lower", [False, True])
def test_scipys_cholesky_and_triangular_systems(count, lower):
    def filtered(a, b):
        for _ in range(2):
            factor = scipy.linalg.cho_factor(a, lower=lower)
            b = scipy.linalg.cho_solve(factor, b) + scipy.linalg.solve_triangular(a, b[:, 0], lower=lower)[0]
        return factor, b, scipy.linalg.cholesky(a, lower)

    def first(a, b):
        return scipy.linalg.solve_triangular(a, b, lower=lower)[0, 0]

    a, b = rng.random((count, count)) + count * np.eye(count), rng.normal(size=(count, 5))
    for function in (filtered, first):
        fused = agrees(function, a, b, rtol=1e-10)
        assert_same(fused(a.astype("f4"), b), function(a.astype("f4"), b), 1e-4)
        for which, place, value in [(0, (-1, -1), 0), (0, (-1, 0), np.nan), (0, (0, -1), np.inf), (1, (-1, 1), np.inf)]:
            spoilt = a.copy(), b.copy()
            spoilt[which][place] = value
            assert_same(outcome(fused, *spoilt), outcome(function, *spoilt))
