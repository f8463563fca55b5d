"""Idioms from other people's libraries, which must compile and mean what they do in CPython."""

import collections
import pickle

import numpy as np
import pytest
import scipy.fft
from frontend.checking import agrees, assert_same, runs_body
from numpy.lib.stride_tricks import as_strided
from scipy.spatial import distance

import taut
from taut.frontend.regions import Region

X = np.random.default_rng(0).random(60)


@pytest.fixture
def programs(monkeypatch):
    """The list of programs that have been compiled."""
    made, keep = [], Region.keep
    monkeypatch.setattr(Region, "keep", lambda self, route, program: (made.append(program), keep(self, route, program)))
    return made


def test_unpickled_dtypes_share_a_program(programs):
    fused = taut.fuse(lambda x, dtype: (np.exp(x).astype(dtype), dtype))
    for _ in range(5):
        dtype = pickle.loads(pickle.dumps(np.dtype("float32")))
        result, given = fused(X, dtype)
        assert result.dtype == np.float32 and given is dtype
    assert len(programs) == 1
    assert fused(X, np.dtype("float16"))[0].dtype == np.float16
    assert not taut.fuse(lambda x, dtype: (x + 1, dtype is np.dtype("float32")))(X, dtype)[1]


@pytest.mark.parametrize("make", [lambda k: f"mode {k}", lambda k: frozenset({k, "mode 70"})])
def test_a_constant_that_is_always_new_stops_making_programs(programs, make):
    def function(x, mode):
        return x * 2 if "mode 70" in mode else x * 3

    fused = taut.fuse(function)
    for k in range(200):
        assert_same(fused(X, make(k)), function(X, make(k)))
    assert len(programs) < 80


class ItsOwnAttributes(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


class Bunch(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Dotted(dict):
    __getattr__ = dict.__getitem__


class Lenient(dict):
    __getattr__ = dict.get


@pytest.mark.parametrize("kind", [ItsOwnAttributes, Bunch, Dotted, Lenient])
def test_a_dict_may_give_its_items_as_attributes(kind):
    settings, fused = kind(gain=2.0, offset=1), taut.fuse(lambda x, p: x * p.gain + p["offset"])
    assert_same(fused(X, settings), X * 2 + 1)
    settings["gain"] = 3.0
    assert_same(fused(X, settings), X * 3 + 1)
    assert not runs_body(fused, X, settings)
    del settings["gain"]
    with pytest.raises({Dotted: KeyError, Lenient: TypeError}.get(kind, AttributeError)):
        fused(X, settings)


def test_an_assigned_attribute_shows_in_the_dict_that_holds_it():
    @taut.fuse
    def function(x, owner, entries):
        owner.gain = 5.0
        return x * entries["gain"]

    settings = ItsOwnAttributes(gain=1.0)
    assert_same(function(X, settings, settings), X * 5)
    owner = type("Owner", (), {})()
    for is_shared in (False, True):
        entries = collections.OrderedDict(gain=1.0)
        owner.__dict__ = entries if is_shared else {"gain": 1.0}
        assert_same(function(X, owner, entries), X * (5 if is_shared else 1))


def windows(x, width):
    return as_strided(x, (len(x) - width + 1, width), (x.strides[0],) * 2)


def smoothed_in_place(x):
    view = windows(x, 3)
    for _ in range(4):
        x[1:-1] = view.mean(axis=1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (windows(x, 7).std(axis=1), windows(np.sin(x)[::2], 4).max(axis=1), windows(x, 2)),
        lambda x: as_strided(a := x.reshape(6, 10), (4, 8, 3, 3), a.strides * 2, writeable=False).sum(axis=(2, 3)),
        smoothed_in_place,
        lambda x: (x.sum()[..., None] * x, x[0][None], np.atleast_1d(x.max()), np.expand_dims(x[1], 0)),
        lambda x: (np.array(x, copy=False) is x, np.asarray(x, float, copy=False) + 1),
        lambda x: (np.iterable(x), np.iterable(x[0]), np.iterable((1, 2)), x.shape == 1, x + 1),
        lambda x: (scipy.fft.fftshift(x), scipy.fft.ifftshift(x[1:]), scipy.fft.fftfreq(len(x), 0.1) * x),
        lambda x: np.place(x, x > 0.5, 0),
    ],
)
def test_it_is_compiled(function):
    agrees(function, X, rtol=1e-12)


def test_windows_may_have_any_width():
    fused = taut.fuse(lambda x, width: windows(x, width).sum(axis=1))
    for length, width in [(60, 5), (50, 20), (40, 30), (45, 45), (20, 21)]:
        assert_same(fused(X[:length], width), fused.__wrapped__(X[:length], width))


def test_a_strided_view_past_its_arrays_end_is_left_to_numpy():
    agrees(lambda x: as_strided(x[:10], (30,), (16,)) + 1, X, mode="numpy")


def test_a_write_through_windows_is_numpys():
    def function(x, counts):
        view = windows(x, 3)
        for count in counts:
            view[:count] += 1

    ours, theirs = X.copy(), X.copy()
    taut.fuse(function)(ours, np.array([20, 30]))
    function(theirs, np.array([20, 30]))
    assert_same(ours, theirs)


def test_a_copy_that_is_forbidden_raises():
    with pytest.raises(ValueError, match="Unable to avoid copy"):
        taut.fuse(lambda x: np.array(x, np.float32, copy=False) + 1)(X)


@pytest.mark.parametrize("metric", [distance.euclidean, distance.sqeuclidean, distance.cityblock, distance.cosine])
def test_scipys_distances_compile_in_loops(metric):
    def function(points):
        table = np.zeros((len(points),) * 2)
        for i, u in enumerate(points):
            for j, v in enumerate(points):
                table[i, j] = metric(u, v)
        return table, metric(points[0], points[1])

    fused = agrees(function, X.reshape(20, 3), rtol=1e-14)
    assert not runs_body(fused, X.reshape(20, 3))


def test_a_distance_survives_extreme_scales_and_refuses_nan():
    fused = taut.fuse(lambda x: distance.euclidean(x[:3], x[3:6]))
    for scale in (1e-200, 1e200):
        assert fused(X * scale) == fused.__wrapped__(X * scale)
    with pytest.raises(ValueError, match="NaNs"):
        fused(X * np.nan)


def test_a_list_that_gets_arrays_on_some_paths():
    def function(x, choices):
        parts = []
        if choices[0]:
            for value in x:
                if value > 0.5:
                    parts.append(x * value)
        else:
            for value in x:
                parts.append(x + value)
        return np.vstack(parts)

    assert_same(taut.fuse(function)(X, np.array([True])), function(X, np.array([True])))


def test_empty_arrays_need_no_library():
    def function(x):
        return np.array([]), np.exp(x[:0]) * 2, x[:0].sum(), x.reshape(6, 10)[:, :0].prod(axis=1), x[:0].all()

    assert not taut.explain(agrees(function, X), X).outside


@pytest.mark.parametrize("shape", [(20, 2), (20, 3), (7, 5), (9, 11), (4, 5, 3), (3, 19)])
@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
def test_short_rows_are_updated_in_place(shape, dtype):
    def function(p, v, m):
        for k in range(1, 4):
            p += v
            v[k:] -= p[:-k]
            p[..., 1:] -= v[..., :-1]
            v -= m[..., None] + np.arange(p.shape[-1], dtype=p.dtype)

    p, v = np.random.default_rng(0).integers(0, 9, (2, *shape)).astype(dtype)
    agrees(function, p, v, p[..., 0].copy(), rtol=0)
