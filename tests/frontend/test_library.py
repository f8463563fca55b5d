"""Calls of NumPy and SciPy that must not end a compiled region."""

import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.spatial
import scipy.stats
from frontend.checking import agrees, assert_same

import taut
from taut.functions import scipy_definition
from taut.graph import reference

PRIOR = scipy.stats.gamma(2, scale=3)


@np.vectorize
def ramp(x, top):
    return top if x > top else x * 0.5


def arguments():
    rng = np.random.default_rng(0)
    return rng.random(40), rng.random((12, 12)) + np.eye(12), rng.integers(0, 9, 40)


def writes(x, a, k):
    np.put(x, k, 2.0)
    np.putmask(x, x < 0.3, 0)
    np.put_along_axis(a, a.argmin(1)[:, None], 5, 1)
    x.sort()


@pytest.mark.parametrize(
    "function",
    [
        writes,
        lambda x, a, k: (np.bincount(k, x) / np.bincount(k), np.bincount(k * 2, minlength=20).reshape(4, 5)),
        lambda x, a, k: (np.diag(a, 1), a.diagonal(offset=-2), a[np.ix_(k, k)], a[np.triu_indices_from(a, 1)]),
        lambda x, a, k: np.piecewise(x, [x < 0.3, x < 0.1], [np.sqrt, 2, lambda v: v * v]),
        lambda x, a, k: (ramp(a, 0.7), np.vectorize(lambda n: n // 2)(k), np.fromfunction(np.hypot, a.shape)),
        lambda x, a, k: (np.apply_along_axis(np.ptp, 0, a), np.apply_along_axis(lambda row: row[:3] * 2, 0, a)),
        lambda x, a, k: (np.polynomial.chebyshev.chebval(x, a[0]), np.polynomial.laguerre.lagval(k, [1, 2, 3])),
        lambda x, a, k: (PRIOR.logpdf(x), scipy.stats.t(4, scale=x).pdf(1.0), scipy.stats.chi2.sf(x, 3)),
        lambda x, a, k: (
            scipy.integrate.cumulative_trapezoid(a, x[:12], initial=0),
            scipy.spatial.distance.cdist(a, a),
        ),
        lambda x, a, k: (scipy.linalg.cho_solve((a, True), a), scipy.linalg.solve_triangular(a, x[:12], "T")),
        lambda x, a, k: (scipy.signal.lfilter([1], [1, -0.9], x), scipy.ndimage.laplace(a), abs(scipy.fft.rfft(x))),
        lambda x, a, k: (np.cov(x, x * k), np.corrcoef(a[:, :3], rowvar=False), np.linalg.slogdet(a[:3, :3] - 2)),
    ],
)
def test_it_is_compiled(function):
    agrees(function, *arguments(), rtol=1e-10)


@pytest.mark.parametrize("mode", ["reflect", "mirror", "nearest", "wrap", "constant"])
def test_small_filters_are_scipys(mode):
    _, image, _ = arguments()
    image[5, 5], weights = np.nan, np.arange(6.0).reshape(2, 3)
    boundary, size = {"reflect": ("symm", "same"), "wrap": ("wrap", "full")}.get(mode, ("fill", "valid"))
    for function, args, options in [
        (scipy.ndimage.convolve, [weights], {"mode": mode, "cval": 2}),
        (scipy.ndimage.correlate, [weights.T], {"mode": mode}),
        (scipy.ndimage.laplace, [], {"mode": mode}),
        (scipy.ndimage.sobel, [0], {"mode": mode, "cval": 1}),
        (scipy.signal.convolve2d, [image[:3, :5], size, boundary], {}),
        (scipy.signal.correlate2d, [image[:5, :3], size.replace("valid", "same"), boundary, 3], {}),
    ]:
        (got,) = reference.evaluate([scipy_definition(function)(image, *args, **options)])
        assert_same(got, function(image, *args, **options), 1e-13)


def test_bincount_follows_the_largest_value_and_refuses_a_negative_one():
    fused = taut.fuse(lambda k: np.bincount(k, minlength=3))
    for values in ([0] * 10, [1, 700] * 5, [20] * 10):
        assert_same(fused(np.array(values)), np.bincount(values, minlength=3))
    with pytest.raises(ValueError, match="negative"):
        fused(np.array([1, -1] * 5))


def test_a_search_may_be_left_to_numpy_after_a_write():
    def count(calls):
        calls[:] += 1
        calls[0] = calls[1]

    agrees(lambda x, calls: (count(calls), np.searchsorted(x[:9], x)), arguments()[0], np.zeros(5), mode="numpy")


def test_a_histogram_gives_back_its_edges():
    edges = np.linspace(0, 1, 5)
    assert taut.fuse(lambda x, bins: np.histogram(x * 2, bins))(arguments()[0], edges)[1] is edges


def test_piecewise_calls_no_function_that_has_no_values():
    calls, x = [], arguments()[0]
    taut.fuse(lambda x: np.piecewise(x * 2 + 1, [x < 0], [lambda v: calls.append(1) or v]))(x)
    assert not calls


def draws(rng, x, k):
    rng.shuffle(x)
    for _ in range(3):
        x = rng.normal(x, 0.5) + rng.normal(0, abs(x), (2, 40))[1] + rng.uniform(x, x + 1) + rng.random()
        k = rng.binomial(k, 0.9) + rng.poisson(abs(x)) + rng.choice(5) + rng.integers(0, 2, 40, dtype=np.int8)
    picked = rng.choice(x, 5), rng.choice(x), rng.choice(3, p=[0.2, 0.3, 0.5]), rng.choice(k, (2, 3), replace=False)
    others = rng.permutation(7), rng.dirichlet([1, 2], 3), rng.weibull(2.0), rng.random(3, dtype=np.float32)
    return x, k, picked, others


def test_draws_keep_the_generators_stream():
    fused, (x, _, k) = taut.fuse(draws), arguments()
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    assert taut.explain(fused, ours, x, k).mode == "replay"
    assert_same(fused(ours, x.copy(), k), draws(theirs, x.copy(), k), rtol=0)
    failing = taut.fuse(function := lambda rng, x: rng.normal(size=3).sum() + rng.normal(0, x - 0.5))
    for call, rng in ((failing, ours), (function, theirs)):
        with pytest.raises(ValueError, match="scale < 0"):
            call(rng, x)
    assert ours.bit_generator.state == theirs.bit_generator.state
