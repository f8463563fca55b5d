"""pandas and xarray objects, against what the libraries themselves give."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import taut

rng = np.random.default_rng(0)


def table(rows=40, start=0):
    made = pd.DataFrame(
        {"a": rng.random(rows), "b": rng.random(rows), "n": np.arange(rows)}, range(start, start + rows)
    )
    made.loc[start + 3, "a"] = np.nan
    made.attrs["source"] = "survey"
    return made.assign(text="x", nullable=made.b.astype("Float64"))


def field(name, start=0, **attrs):
    coordinates = {"time": np.arange(start, start + 4), "x": np.linspace(0, 1, 30), "height": 2}
    return xr.DataArray(rng.random((4, 30)), coordinates, ("time", "x"), name, attrs)


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, xr.DataArray):
        xr.testing.assert_allclose(got, want)
        xr.testing.assert_identical(got.copy(data=want.values), want)
    elif isinstance(want, (pd.Series, pd.DataFrame)):
        (pd.testing.assert_series_equal if want.ndim == 1 else pd.testing.assert_frame_equal)(got, want)
        assert got.attrs == want.attrs
    else:
        np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


def with_column(t):
    t["c"] = np.hypot(t.a, t["b"]) * 2
    t["a"] = t.c + t.a
    return t


def holding_a_column(t):
    old = t.a
    t["a"] = old * 2
    return old + t.a


IN_KERNELS = [
    lambda t: np.sin(t.a) ** 2 + t["a"],
    lambda t: t.a * t.b - t.n / 3,
    lambda t: (t.a > 0.5) & ~(t.b > 0.5),
    lambda t: (t.a - t.a.mean()) / t.a.std() + t.a.sum() * t.a.max(),
    lambda t: np.exp(t.b.values) + t.a.to_numpy(),
]
OTHERS = [with_column, holding_a_column, lambda t: t.n // 0, lambda t: t.nullable * 2 + t.a, lambda t: t.a + t.a[2:]]


@pytest.mark.parametrize("function", IN_KERNELS + OTHERS)
def test_a_table_gives_what_pandas_gives(function):
    fused = taut.fuse(function, strict=function in IN_KERNELS and pd.__version__ >= "3")
    for given in (table(), table(70, 5), table().astype({"b": "float32"})):
        assert_same(fused(given.copy()), function(given.copy()))


def test_series_are_aligned_where_their_labels_differ():
    fused = taut.fuse(function := lambda x, y: x * 2 + y)
    for x, y in [(table().a, table().a), (table().a, table().b), (table().a, table(40, 7).a), (table().a, table(9).a)]:
        assert_same(fused(x, y), function(x, y))


def test_a_data_array_keeps_its_coordinates_and_attributes():
    fused, t = taut.fuse(function := lambda t, p: t * np.exp(-p / 2) ** 0.3), field("t", units="K")
    assert taut.explain(fused, t, field("p")).mode == "replay"
    for p in (field("p"), field("t", units="K"), field("p", units="Pa"), field("p", 2), t.T, t[0], t.chunk(2)):
        assert_same(fused(t, p), function(t, p))
