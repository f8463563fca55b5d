"""What calibration needs, on values that are several times the budget."""

import gc
import os
import tempfile
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import taut

RNG = np.random.default_rng(0)
X = RNG.standard_normal((40_001, 3))
METHODS = ["linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"]
METHODS += [
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
]


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(taut.outofcore.tiling, "BLOCK_TIME", 1_000_000)
    with taut.set_memory(400_000):
        yield


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int8", "uint16", "int64"])
def test_quantiles_have_numpys_bits(lazy, dtype):
    values = (X * 20 + 100 * (dtype == "uint16")).astype(dtype)
    x = lazy(values)
    for call in (np.median, lambda x: np.percentile(x, 99.9), lambda x: np.quantile(x, [0, 0.37, 1], axis=0)):
        assert_array_equal(call(x), call(values), strict=True)


@pytest.mark.parametrize("method", METHODS)
def test_every_method(lazy, method):
    values, levels = RNG.permutation(20_000).astype("i2"), [0, 0.25, 0.250025, 0.250075, 0.5, 0.777, 1]
    with taut.set_memory(300_000):
        assert_array_equal(np.quantile(lazy(values), levels, method=method), np.quantile(values, levels, method=method))


@pytest.mark.filterwarnings("ignore")
def test_quantiles_with_nan_infinities_and_ties(lazy):
    values = np.maximum(X, 0).astype("f4")
    values[::9, 0], values[:, 1], values[:50, 2] = np.nan, np.nan, np.inf
    x = lazy(values)
    for call in (np.percentile, np.nanpercentile):
        assert_array_equal(call(x, [10, 90], axis=0, keepdims=True), call(values, [10, 90], axis=0, keepdims=True))
    assert_array_equal(np.nanmedian(abs(x - np.nanmedian(x))), np.nanmedian(abs(values - np.nanmedian(values))))
    with pytest.raises(ValueError, match="between 0 and 100"):
        np.percentile(x, 101).eval()


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize(
    "options", [{}, {"bins": 2048, "range": (-9, 9)}, {"bins": [-5, 0, 1, 30], "density": True}, {"weights": None}]
)
def test_histogram(lazy, dtype, options):
    values = (np.tile(X, 2) * 10).astype(dtype)
    weights = [{"weights": w} if "weights" in options else {} for w in (np.tile(X, 2) ** 2, lazy(np.tile(X, 2)) ** 2)]
    expected, found = np.histogram(values, **options | weights[0]), np.histogram(lazy(values), **options | weights[1])
    assert_allclose(found[0], expected[0], rtol=1e-12, strict=True)
    assert_array_equal(found[1], expected[1], strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.cov(x, rowvar=False),
        lambda x: np.cov(x.T + 1e6, bias=True),
        lambda x: np.cov(x[:, 0], x[:, 1], ddof=3),
        lambda x: np.cov(x[:, 0]),
        lambda x: np.cov(x.T * 1j + x.T[::-1]),
        lambda x: np.corrcoef(x, rowvar=False),
        lambda x: (x * 1j + x[::-1] + 5).std(axis=0, ddof=1),
        lambda x: (x * 1j + x[::-1]).astype(np.complex64).var(),
    ],
)
def test_covariances_and_complex_spreads(lazy, call):
    expected = np.asarray(call(X))
    assert_allclose(call(lazy(X)), expected, rtol=1e-5 if expected.dtype == "f4" else 1e-8, strict=True)


@pytest.mark.parametrize(
    "select",
    [
        lambda x: x[x > x.mean()],
        lambda x: x[x > 99],
        lambda x: x[x[:, 0] > -1],
        lambda x: x[x[:, 0] > -1, 2],
        lambda x: x.T[:, x[:, 0] > -1],
        lambda x: x.T[::2][..., x[:, 0] > -1],
        lambda x: x[:, x.max(axis=0) > x.max(axis=0).min()],
    ],
)
def test_selection_by_a_mask_is_lazy(lazy, select):
    taut.save("out.npy", select(lazy(X)))
    assert_array_equal(np.load("out.npy"), select(X), strict=True)


def test_a_selections_temporary_file_goes_with_it(lazy, monkeypatch, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    x = lazy(X)
    selected = x[x > 0]
    assert float(np.percentile(selected, 99)) == np.percentile(X[X > 0], 99) and len(os.listdir(folder)) == 1
    del selected
    gc.collect()
    assert not os.listdir(folder)


@pytest.mark.parametrize(
    "call", [np.histogram, lambda x: np.percentile(x, [1, 99]).eval(), lambda x: x[x > 0], lambda x: np.cov(x.T).eval()]
)
def test_they_stay_within_the_budget(lazy, call):
    x = lazy(np.tile(X.astype("f4"), (40, 1)))
    with taut.set_memory(budget := 4_000_000):
        call(x)  # which compiles
        tracemalloc.start()
        try:
            call(x)
            assert tracemalloc.get_traced_memory()[1] < budget
        finally:
            tracemalloc.stop()
