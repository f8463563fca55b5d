"""pandas and xarray objects, against what the libraries themselves give."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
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
    made = xr.DataArray(rng.random((4, 30)), coordinates, ("time", "x"), name, attrs)
    made[1, 2] = made[:, 7] = np.nan
    made.x.attrs["units"] = "m"
    return made


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, xr.DataArray):
        xr.testing.assert_allclose(got, want)
        xr.testing.assert_identical(got.copy(data=want.values), want)
        assert (got.dtype, list(got.coords), list(got.xindexes)) == (want.dtype, list(want.coords), list(want.xindexes))
    elif isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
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
    lambda t: (t.loc[t.n > 3, "a"].mean(), t.loc[t.b < 0.5, "n"] * 2),
    lambda t: (t.a[t.n > 9] * t.b[t.n > 9]).sum(),
    lambda t: np.exp(t.b.values) + t.a.to_numpy(),
    lambda t: (t.a.shift(), t.n.shift(-2), t.b.diff(3), t.a.pct_change(), t.a.abs().round(2).pow(2), t.b.iloc[-1]),
    lambda t: (t.a.cumsum(), t.a.cummax(), t.a.cummin(), t.n.cumsum(), (t.a + 1).cumprod(), (t.a > 0.5).cumsum()),
    lambda t: (t.a.clip(0.7, 0.2), t.a.clip(lower=t.b), t.a.fillna(t.b), t.a.where(t.b > 0.5), t.a.mask(t.n < 5, 0)),
    lambda t: (t.n.mean(), t.n.std(), np.std(t.a), t.b.var(ddof=2), t.a.count(), t.a.isna().any(), (t.b > 0.3).mean()),
    lambda t: ((t.a[t.b > 0.5] * 2).mean(), t.a[t.n < 0].max(), t.a[t.n > 20], len(t), t.a.size),
    lambda t: (np.where(t.a.between(0.2, 0.6), t.n, 0) * t.b, scipy.stats.norm.cdf(t.a), (t.a > 0.5).astype(int) * t.b),
]


def keeping_what_it_assigns(t):
    t["c"] = kept = t.a * 2
    t["d"] = np.where(t.c > 1, 1, 0)
    return kept, t.d + t.c, t


def changing_some_rows(t):
    t.loc[t.b > 0.5, "a"] += t.b.mean() * 2 + 1
    return t.loc[t.b * 2 > 0.5], t


OTHERS = [
    changing_some_rows,
    with_column,
    holding_a_column,
    keeping_what_it_assigns,
    lambda t: t.n // 0,
    lambda t: t.nullable * 2 + t.a,
    lambda t: t.a + t.a[2:],
    lambda t: t.a[t.n > 9] * t.b[t.n > 8],
    lambda t: t.a[t.a > 0.5] * t.b[t.b > 0.5],
    lambda t: t.a[t.b > 0.5] + t.b,
    lambda t: t.n.where(t.n >= 0) + t.b.shift(50) + t.b.where(t.n > 3, 0.1),
]


@pytest.mark.parametrize("function", IN_KERNELS + OTHERS)
def test_a_table_gives_what_pandas_gives(function):
    fused = taut.fuse(function)
    if function in IN_KERNELS and pd.__version__ >= "3":
        assert taut.explain(fused, table()).mode == "replay"
    for given in (table(), table(70, 5), table()[:1], table().astype({"b": "float32"})):
        assert_same(fused(given.copy()), function(given.copy()))


def test_an_error_is_that_of_the_real_operands():
    with pytest.raises(ValueError, match=r"\(40,\) \(3,4\)"):
        taut.fuse(lambda x, y: x * y)(table().a, np.ones((3, 4)))


def test_an_assigned_column_does_not_change_with_the_series():
    kept, _, changed = taut.fuse(keeping_what_it_assigns)(table())
    kept.iloc[0] = -1
    assert changed.c.iloc[0] >= 0


def test_series_are_aligned_where_their_labels_differ():
    fused = taut.fuse(function := lambda x, y: x * 2 + y)
    for x, y in [(table().a, table().a), (table().a, table().b), (table().a, table(40, 7).a), (table().a, table(9).a)]:
        assert_same(fused(x, y), function(x, y))


def test_a_data_array_keeps_its_coordinates_and_attributes():
    fused, t = taut.fuse(function := lambda t, p: t * np.exp(-p / 2) ** 0.3), field("t", units="K")
    assert taut.explain(fused, t, field("p")).mode == "replay"
    for p in (field("p"), field("t", units="K"), field("p", units="Pa"), field("p", 2), t.T, t[0], t.chunk(2)):
        assert_same(fused(t, p), function(t, p))


@pytest.mark.parametrize(
    "function",
    [
        lambda t, p: ((t - t.mean("time")) / p.std(dim=["time"], ddof=1), t.max("x") * p, t.count(), np.mean(p)),
        lambda t, p: ((t * np.cos(t.x)).sum(("x", "time")) / t.sizes["x"], float(abs(t - p).max()), t["x"] * p.time),
        lambda t, p: (xr.where(t > p, t, 0), t.where(p > 0.5).fillna(p), t.clip(0.2, 0.8), (t > p).astype("float32")),
        lambda t, p: (t.values * (p * 2).values, t * np.arange(30), np.where(t > 0.5, t, 0)),
    ],
)
@pytest.mark.filterwarnings("ignore:Degrees of freedom", "ignore:All-NaN")
def test_dimensions_go_by_name(function):
    fused, t = taut.fuse(function), field("t", units="K", range=np.float32([0, 1]))
    assert taut.explain(fused, t, field("p")).mode == "replay"
    for p in (field("p"), field("p").astype("float32"), field("p").drop_vars("x").assign_coords(height=3)):
        assert_same(fused(t, p), function(t, p))


def test_a_result_has_the_layout_that_xarray_gives():
    fused = taut.fuse(function := lambda t: (np.cos(t.x) * t, t * 2, t.max("time")))
    cube = field("t").expand_dims(z=5).copy()
    for t in (cube, cube.transpose("x", "z", "time"), cube.transpose("x", "z", "time").copy(data=np.ones((30, 5, 4)))):
        assert_same(got := fused(t), want := function(t))
        assert [x.values.strides for x in got] == [x.values.strides for x in want]


def test_the_variables_of_a_dataset():
    fused = taut.fuse(function := lambda data: np.hypot(data.u, data["v"]) * data.depth + data.x, strict=True)
    data = xr.Dataset({"u": field("u", units="m/s"), "v": field("v").T, "depth": ("time", np.arange(4.0))})
    assert_same(fused(data), function(data))
