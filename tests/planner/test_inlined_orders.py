"""Sorts, quantiles and searches that kernels take over give NumPy's values and errors."""

from itertools import product

import numpy as np
import pytest
from inlined_calls import agree, library_calls, refuses, sprinkled, whole

from taut.planner.inlining.networks import comparisons


def test_the_networks_sort(random):
    for count in range(1, 33):
        # A network that sorts every row of zeros and ones sorts anything.
        rows = np.array(list(product((0, 1), repeat=count))) if count <= 12 else random.random((3000, count))
        wanted = np.sort(rows)
        for i, j in comparisons(count):
            rows[:, i], rows[:, j] = np.minimum(rows[:, i], rows[:, j]), np.maximum(rows[:, i], rows[:, j])
        np.testing.assert_array_equal(rows, wanted)


@pytest.mark.parametrize(("dtype", "length"), [("f8", 1), ("f4", 8), ("f8", 5), ("f2", 4), ("i1", 6), ("u8", 3)])
def test_short_sorts_and_medians_are_kernels(random, dtype, length):
    x = (random.normal(size=(200, length)) * 60).astype(int).astype(dtype)
    x = sprinkled(random, x) if x.dtype.kind == "f" else x
    program = agree("np.sort(x), np.median(x, 1), np.median(np.transpose(x), 0, keepdims=True)", x=x)
    if x.dtype.kind == "f":
        assert np.signbit(program(x)[0]).sum() == np.signbit(x).sum()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_short_quantiles_are_kernels(random, dtype):
    x = (random.normal(size=(3, 100, 3)) * 60).astype(dtype)
    x = sprinkled(random, x) if x.dtype.kind == "f" else x
    agree("np.percentile(x, [0, 35, 50, 100], (2, 0)), np.quantile(x, q, 2, keepdims=True)", x=x, q=np.float32(0.8))
    agree("np.quantile(x, q, 0), np.percentile(x, 90, 0)", rtol=1e-5 * (dtype == "f4"), x=x, q=0.3)
    refuses(ValueError, "np.quantile(x, q, 0)", x=x, q=1.5)


def test_a_short_median_skips_nan(random):
    x = sprinkled(random, random.normal(size=(300, 6)))
    x[random.random(x.shape) < 0.5] = np.nan
    agree("np.nanmedian(x, 1)", x=x)


def test_a_median_filter_is_fused(random):
    windows = "np.lib.stride_tricks.sliding_window_view(x, (3, 3))"
    assert len(agree(f"np.median({windows}, (-1, -2))", x=sprinkled(random, random.random((30, 40)))).plan.steps) == 1


def tables(random, length):
    even = np.linspace(-2, 2, length)
    yield from (even, np.sort(random.normal(size=length)), np.round(even), np.geomspace(1e-9, 2, length), even * 0)


@pytest.mark.parametrize("length", [2, 11, 45])
def test_searches_are_numpys_to_the_bit(random, length):
    for table in tables(random, length):
        x = sprinkled(random, np.concatenate([random.normal(size=1500), table, np.nextafter(table, -9)]))
        y = sprinkled(random, random.normal(size=length), [np.nan, -0.0])
        agree("np.interp(x, t, y), np.interp(x, t, y, -5, 7.5)", x=x, t=table, y=y)
        for ends in (table[[0, -1]], (-np.inf, np.inf), (table[0], np.inf), (-1e308, 1e308)):
            table[[0, -1]] = ends
            agree("np.searchsorted(t, x), np.searchsorted(t, x, 'right')", x=x, t=table)
            agree("np.digitize(x, t), np.digitize(x, r, True)", x=x, t=table, r=table[::-1].copy())


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_bytes_are_looked_up(random, dtype):
    x, table = random.integers(0, 256, (70, 70)).astype(dtype), np.linspace(-100, 200, 300)
    program = agree("np.interp(x, t, y), np.searchsorted(t, x)", calls=1, x=x, t=table, y=random.random(300))
    assert {node.shape for node in library_calls(program)} == {(256,)}


def test_a_long_table_is_bisected(random):
    table, x = np.sort(whole(random, 1000) + random.integers(0, 99, 1000)), sprinkled(random, whole(random, 300) * 9)
    agree("np.searchsorted(t, x), np.searchsorted(t, s, 'right')", x=x, s=np.sort(x), t=table)


def test_searches_compare_integers_exactly(random):
    table = 2**62 + np.sort(random.integers(0, 900, 40))
    agree("np.searchsorted(t, x)", x=2**62 + random.integers(-9, 999, (40, 50)), t=table)
    agree("np.searchsorted(t, x), np.interp(x, t, t)", x=whole(random, 50, dtype="u1"), t=np.int8([-1, 1, 2]))


@pytest.mark.usefixtures("expected_stops")
def test_disorderly_tables_are_left_to_numpy(random):
    x = random.normal(size=50)
    for table in ([0, 2, 1.0], [0, 1, np.nan]):
        agree("np.searchsorted(t, x)", stops=True, x=x, t=np.array(table))
        agree("np.interp(x, t, t)", stops=True, x=x, t=np.array(table))
    agree("np.interp(x, t, y)", stops=True, x=x, t=np.arange(3.0), y=np.array([np.inf, np.inf, 0]))
    refuses(ValueError, "np.digitize(x, t)", x=x, t=np.array([0, 2, 1.0]))


def test_longer_networks_for_many_rows(random):
    agree("np.sort(x, 0), np.median(y, 0)", x=sprinkled(random, whole(random, 10, 4096)), y=whole(random, 33, 4096))


@pytest.mark.usefixtures("expected_stops")
def test_short_argsorts(random):
    tied = sprinkled(random, whole(random, 50, 6))
    agree("np.argsort(x, stable=True), np.argsort(y, 0)", x=tied, y=random.random((5, 40)))
    agree("np.argsort(x)", stops=True, x=tied)


def test_other_folds(random):
    x = sprinkled(random, random.normal(size=(30, 40)))
    x[:2, 0], n = np.nan, random.integers(0, 20, (30, 40), np.uint8)
    agree("np.fmax.reduce(x, 1), np.fmin.accumulate(x), np.logical_or.accumulate(x, 1), np.nanargmax(x, 1)", x=x)
    agree("np.subtract.accumulate(x), np.subtract.accumulate(n, 1), np.bitwise_xor.accumulate(m)", x=x, n=n, m=n > 9)
    agree("np.logaddexp.reduce(x, 1), np.nanargmin(x), np.isin(x, [0, np.nan, np.inf])", rtol=1e-14, x=x)
    agree("np.histogram(x, [-2, 0, 0.5, 3], weights=w)[0]", x=x, w=whole(random, 30, 40))
