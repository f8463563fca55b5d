"""Sorts, order statistics and sets, in loops and on long arrays. Each gives NumPy's very values."""

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body
from frontend.loops import load

import taut

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def function_of(body):
    return load(f"def f(x, n):\n    {body}\n")["f"]


def sample(dtype, *shape, spread=40):
    x = (np.random.default_rng(len(shape)).random(shape) * spread).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[::5] = x.flat[::5].round()
        x.flat[[70, 71, 150, 151, 152, 260]] = np.nan, np.nan, np.inf, -np.inf, np.inf, np.finfo(dtype).max
    return x


IN_A_LOOP = [
    "np.median(w)",
    "np.median(x[i : i + 36].reshape(6, 6)[1:, :5])",
    "np.median(x[i : i + 40].reshape(20, 2), axis=0)[1]",
    "np.median(x[i : i + 1 + i % 7])",
    "np.percentile(w, 90) + np.quantile(w, i / 299)",
    "np.quantile(w, [0, 0.3, 1])[i % 3]",
    "np.sort(w[::-2])[i % 5] + np.sort(x[i : i + 5])[1]",
    "np.argsort(w)[i % 9] + np.argsort(x[i : i + 40].reshape(20, 2), 0)[3, 1]",
    "np.isin(w, x[:20]).sum() + np.isin(x[i], w, invert=True)",
    "len(np.unique(w)) + np.unique(w, return_counts=True)[1].max()",
    "np.intersect1d(w, x[:50]).size + np.setdiff1d(w, x[:50])[:1].sum() + len(np.union1d(w, x[:9]))",
]
SKIPPING_NAN = [
    "np.nanmedian(w) + np.nanmedian(x[i : i + 2])",
    "np.nanpercentile(x[i : i + 2], 30) + np.nanquantile(w, 0.8)",
]


@pytest.mark.parametrize(
    ("call", "dtype"),
    [*((call, dtype) for call in IN_A_LOOP for dtype in ("f8", "i2")), *((call, "f4") for call in SKIPPING_NAN)],
)
def test_a_loop_needs_no_python_to_put_values_in_order(call, dtype):
    f = function_of(f"out = np.zeros(300)\n    for i in range(300): w = x[i : i + n]; out[i] = {call}\n    return out")
    x = sample(dtype, 400)
    assert not taut.explain(f, x, 33).outside
    fused = agrees(f, x, 33, rtol=0)
    for n in (34, 51):
        assert_same(fused(x, n), f(x, n), rtol=0)
    assert not runs_body(fused, x, 33)


def test_threads_share_a_rolling_median():
    f = function_of("return np.array([np.median(x[i : i + n]) for i in range(len(x) - n)])")
    x, fused = sample("f8", 40_000), taut.fuse(f)
    want = np.median(np.lib.stride_tricks.sliding_window_view(x, 40)[:-1], axis=1)
    with taut.set_threads(3):
        for _ in range(40):
            assert_same(fused(x, 40), want, rtol=0)


def test_an_empty_window_and_a_bad_level_are_left_to_numpy():
    f = function_of("for i in range(20): x[i] = np.median(x[20 : 20 + i % 4]) + np.quantile(x[30:], i * n)")
    agrees(f, sample("f8", 300)[:60], 0.05, rtol=0)
    ours, theirs = sample("f8", 300)[:60], sample("f8", 300)[:60]
    for call, x in ((taut.fuse(f), ours), (f, theirs)):
        with pytest.raises(ValueError, match="Quantiles must be in the range"):
            call(x, 0.3)
    assert_same(ours, theirs, rtol=0)


WHOLE = [
    "np.median(x), np.median(x.ravel()[300:]), np.median(x.ravel()[301:]), np.median(x, 1, keepdims=True)",
    "np.percentile(x, [0, 100], 1), np.quantile(x[1:], n / 7), np.percentile(x[:, :99], [1, 50, 99.5], axis=-1)",
    "np.nanmedian(x), np.nanmedian(x.reshape(-1, 50), 1), np.nanmedian(x, 1), np.nanmedian(x.reshape(-1, 2), 1)",
    "np.nanpercentile(x, [10, 90], 1), np.nanquantile(x.reshape(-1, 2), 0.4, 1), np.nanquantile(x, n / 3)",
    "np.isin(x, x[1, :90]), np.isin(x, x[0, :90], invert=True), np.isin(x[0, :200], x[0, 60:90].astype('f8'))",
    "np.unique(x), np.unique(x.T, True, True, True), np.unique(x.T, return_inverse=True, return_counts=True)",
    "np.unique(x[:0], return_counts=True), np.unique(x[0, :1], return_inverse=True), np.intersect1d(x[0], x[1])",
]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1"])
@pytest.mark.parametrize("calls", WHOLE)
def test_long_arrays_get_numpys_values(calls, dtype):
    agrees(function_of(f"return {calls}"), sample(dtype, 3, 2500, spread=250), 3, rtol=0)


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8"])
def test_unique_counts_or_sorts_at_the_ends_of_a_dtype(dtype):
    limits, steps = np.iinfo(dtype), sample(dtype, 600)
    fused = taut.fuse(f := function_of("return np.unique(x, return_inverse=True, return_counts=True)"))
    for x in (limits.max - steps, limits.min + steps, np.r_[limits.max - steps[:300], limits.min + steps[300:]]):
        for got, want in zip(fused(x, 0), f(x, 0), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_in_a_loop_has_nan_last(side):
    body = f"t = np.sort(x)\n    return [np.searchsorted(t[i % n :][: i % 400], x[i], '{side}') for i in range(300)]"
    agrees(function_of(body), sample("f8", 300), 290, rtol=0)


def test_interpolation_in_a_loop_treats_infinities_as_numpy_does():
    body = "t = np.sort(x[:60])\n    return np.array([np.interp(x[i : i + 20], t, x[i : i + 60]) for i in range(n)])"
    agrees(function_of(body), sample("f8", 300), 240, rtol=0)


@pytest.mark.parametrize("length", [2, 4, 5, 12, 100])
def test_a_search_of_a_table_out_of_order_finds_what_numpy_does(length):
    calls = "np.searchsorted(t, v), np.searchsorted(t, v, 'right'), np.interp(v, t, y), np.interp(w, t, y).sum()"
    body = f"for i in range(200): t, v, w = x[i : i + n], x[i - 3], x[i : i + 8] * 0.9; out[i] = {calls}"
    f = function_of(f"out, y = np.zeros((200, 4)), x[:n]\n    {body}\n    return out")
    x = sample("f8", 300)
    for table in (x, np.sort(x)[::-1].copy(), np.where(x > 38, np.nan, np.sort(x))):
        agrees(f, table, length, rtol=1e-15)


@pytest.mark.parametrize("scale", [1, 10**6, 2**57])
def test_isin_of_many_integers(scale):
    x = (sample("i8", 3, 900, spread=120) - 60) * scale
    agrees(function_of("return np.isin(x.T, x[0, :40]), np.isin(x, x[1, :90].astype('i4'), invert=True)"), x, 0, rtol=0)


def test_a_stack_of_inverses_keeps_the_order_of_its_axes():
    x = (np.random.default_rng(0).random((2, 3, 10, 10)) + np.eye(10)).swapaxes(0, 1)
    f = function_of("return np.linalg.inv(x)")
    assert taut.fuse(f)(x, 0).strides == f(x, 0).strides


def test_a_library_call_is_made_once():
    x = sample("f8", 300)
    fused = agrees(function_of("return np.packbits(x > n)"), x, 3)
    assert not runs_body(fused, x, 3)
    f = function_of("found = np.nonzero(np.sort(x) > n)[0]\n    return np.ones(len(found)), found")
    assert [step.operations for step in taut.explain(f, x, 3).outside] == [("sort",)]
