"""Ordinary Python in a fused body, and the fused function as a Python object."""

import gc
import inspect
import math
import pickle
import subprocess
import sys
import weakref
from collections import namedtuple

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body

import taut
from taut.frontend import regions

X = np.linspace(0.5, 2, 12).reshape(3, 4)
Pair = namedtuple("Pair", "low high")


def with_inner_functions(x):
    def square(v):
        return v * v

    rows = [square(x[i]) for i in range(len(x))]
    return np.stack(sorted(rows, key=lambda row: -row.size)) + sum(map(square, (x, x)))


def with_checks(x, dtype=np.float32):
    import numpy

    if not isinstance(x, np.ndarray) or type(x) is not numpy.ndarray or not hasattr(x, "shape") or np.isscalar(x):
        raise TypeError
    assert x.dtype == np.float64
    assert isinstance(x.sum(), float | int)
    assert np.issubdtype(x.dtype, np.floating)
    return dtype(x) + np.finfo(dtype).eps


def with_errstate(x):
    with np.errstate(divide="ignore"):
        return np.log(x - 0.5)


def with_constant_tables(x):
    weights = np.hamming(4)
    grid = np.zeros((3, 4))
    np.fill_diagonal(grid, 2)
    return (x * weights + grid + np.r_[1:5])[np.arange(3) != 1], grid


REPLAYED = [
    with_inner_functions,
    with_checks,
    with_errstate,
    with_constant_tables,
    lambda x: {"rows": [x.sum(1), x.shape], "pair": Pair(x.min(), x.max()), "name": "x", "none": None},
    lambda x: (float(x.mean()) * 2, x.max().item(), x[0, 0], np.where(x.sum() > 0, 1, 2)),
    lambda x: [row * k for k, row in enumerate(x)],
    lambda x: np.float64(2) * x + (np.float32(1) < x),
    lambda x: x[x > 1].mean(),
    lambda x: np.unique(x.round(), return_counts=True),
    lambda x: np.linalg.inv(x @ x.T + np.eye(3)) + np.fft.rfft(x).sum(),
    lambda x: np.allclose(x, X),
    lambda x: np.flip(np.float32(2)),
    lambda x: x[x > 1].sum() / len(x[x > 1]),
    lambda x: x[: int(x[0, -1] * 2)] + 1,
    lambda x: [k for k in range(9) if x.sum() > 3 * k],
    np.tanh,
]


@pytest.mark.parametrize("function", REPLAYED)
def test_this_is_replayed(function):
    agrees(function, X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: f"{x.sum():.2f} {x.shape}",
        lambda x: (x * 2).tolist(),
        lambda x: np.random.default_rng(0).random(4, dtype=x.dtype.type) + x,
    ],
)
def test_this_is_left_to_numpy(function):
    fused = agrees(function, X, mode="numpy")
    assert_same(fused(X * 1.5), function(X * 1.5))


def test_a_replay_bets_on_a_branch_and_writes_nothing_if_it_loses():
    def f(x):
        x += 1
        if (x < 0).any():
            raise ValueError("negative")
        return np.sqrt(x) if x.sum() > 20 else x * 2 if x.max() > 1 else -x

    fused = agrees(f, X)
    assert not runs_body(fused, X.copy())
    for x in (X / 9, X, X - 1.5, X * 0, X / 9, X, X * 0):
        ours, theirs = x.copy(), x.copy()
        assert_same((fused(ours), ours), (f(theirs), theirs))
    with pytest.raises(ValueError, match="negative"):
        fused(ours := X - 5)
    assert_same(ours, X - 4)


def test_functions_of_installed_libraries_can_be_fused():
    from scipy.special import logsumexp, softmax
    from scipy.stats import zscore

    for function in (logsumexp, softmax, zscore):
        assert_same(taut.fuse(function)(X), function(X))


def test_keywords_and_containers_as_arguments():
    def f(arrays, options, *rest, pair, scale=1.0, **more):
        total = np.concatenate(arrays) * options["gain"] + sum(rest) + pair.high
        return {name: total * value * scale for name, value in more.items()}

    agrees(f, [X, X + 1], {"gain": 2}, X[0], X[1], pair=Pair(0, X[2]), b=2.0, a=X[0])


def test_arguments_and_their_views_come_back_as_such():
    fused = taut.fuse(lambda x, options: (x, x[1:].T, np.asarray(x), options))
    for x, options in [(X.copy(), {}), (X.copy(), {})]:
        same, view, converted, given = fused(x, options)
        assert same is x
        assert converted is x
        assert given is options
        view[...] = 0
        assert not x[1:].any()


@pytest.mark.parametrize("shape", [(3, 4), (4, 3), (6, 2), (12, 1), (1, 12)])
def test_a_diagonal_is_a_read_only_view(shape):
    def f(x):
        diagonal = np.diag(x)
        x += 1
        return np.sqrt(diagonal), diagonal

    x = X.reshape(shape)
    fused = agrees(f, x)
    assert not taut.explain(fused, x).outside
    _, diagonal = fused(x := x.copy())
    assert np.shares_memory(diagonal, x)
    assert not diagonal.flags.writeable


def test_arrays_joined_by_indexing_are_fused():
    fused = agrees(lambda x: (np.r_[0, x[0], 1.5], np.r_[x, x], np.c_[x, [1, 2, 3]], np.r_[1:3]), X.astype("f4"))
    assert not taut.explain(fused, X.astype("f4")).outside


def test_each_result_is_new():
    fused = taut.fuse(lambda x: (np.hanning(4), x.copy()))
    for _ in range(3):
        window, copy = fused(X)
        assert_same((window, copy), (np.hanning(4), X))
        window[:] = copy[:] = -1


def scalar_work(x, rate, steps):
    if rate > 0.5:
        rate = 1 - rate
    return x * math.sqrt(rate) / (rate - 0.25) + (2 * steps + 1) * 0.9**steps + 1 / (rate - 0.125)


def test_new_scalar_values_are_replayed_with_pythons_errors():
    fused = taut.fuse(scalar_work)
    for rate, steps in [(0.3, 1), (0.4, 2), (0.7, 3)]:
        assert_same(fused(X, rate, steps), scalar_work(X, rate, steps))
    for rate, steps in [(0.35, 7), (0.8, 100), (0.01, -3)]:
        assert not runs_body(fused, X, rate, steps)
        assert_same(fused(X, rate, steps), scalar_work(X, rate, steps))
    for rate, steps, error in [(0.125, 1, ZeroDivisionError), (-1.0, 1, ValueError), (0.3, -(10**6), OverflowError)]:
        with pytest.raises(error):
            fused(X, rate, steps)
    assert_same(fused(X, 0.3, 2**62), scalar_work(X, 0.3, 2**62))


def test_scalars_keep_their_kinds():
    fused, x = taut.fuse(lambda x, k: x + k), np.arange(3, dtype=np.uint8)
    for k in (1, 2, 200, 1.0, 2.5, np.float32(2), np.float64(2), np.int16(300), np.int16(-2), True, 1j):
        assert_same(fused(x, k), x + k)
    with pytest.raises(OverflowError):
        fused(x, 300)
    power = taut.fuse(lambda x, p: x**p)
    for p in (1.3, 0.5, 2.0, 0.7):
        with np.errstate(invalid="ignore"):
            assert_same(power(np.array([-np.inf, 4]), p), np.array([-np.inf, 4]) ** p)


@pytest.mark.parametrize("size", [4, 30_000])
def test_a_long_loop_is_not_one_graph(size):
    def relax(x):
        for _ in range(700):
            x = x * 0.5 + 1
        return x

    agrees(relax, np.ones(size))


def test_guards_that_keep_missing_stop_causing_programs(monkeypatch):
    programs, compile_program = [], regions.compile_program
    monkeypatch.setattr(regions, "compile_program", lambda *args: programs.append(1) or compile_program(*args))
    for function in (lambda x, k: np.roll(x, k), lambda x, k: x * len(str(k))):
        fused = taut.fuse(function)
        for k in range(300):
            assert_same(fused(X, k), function(X, k))
    assert len(programs) < 200


def test_no_array_is_kept_alive():
    fused = [taut.fuse(f) for f in (lambda x: x * 2, lambda x: x[x > 1], lambda x: x * 2 if x.any() else x)]
    gc.disable()
    try:
        for function in fused * 2:
            x = X.copy()
            references = weakref.ref(x), weakref.ref(function(x))
            del x
            assert all(reference() is None for reference in references)
    finally:
        gc.enable()


@taut.fuse(finite=True)
def softplus(x, beta=1.0):
    """Smooth."""
    return np.log1p(np.exp(beta * x))


def test_it_looks_like_the_function():
    assert (softplus.__name__, softplus.__doc__, softplus.__module__) == ("softplus", "Smooth.", __name__)
    assert str(inspect.signature(softplus)) == "(x, beta=1.0)"
    with pytest.raises(TypeError, match="missing 1 required positional argument"):
        softplus()
    with pytest.raises(TypeError, match="error in fuse: expected a function, but got int"):
        taut.fuse(3)


def test_it_pickles():
    import cloudpickle

    assert pickle.loads(pickle.dumps(softplus)) is softplus
    copy = pickle.loads(cloudpickle.dumps(taut.fuse(lambda x: np.log(x - X), finite=True)))
    assert_same(copy(X + 1), np.log(X + 1 - X))
    with pytest.raises(taut.NonFiniteError):
        copy(X)


def test_a_scripts_function_pickles_by_name_and_by_value():
    script = (
        "import pickle, sys, cloudpickle, numpy as np, taut\n"
        "@taut.fuse\n"
        "def f(x): return np.exp(x) * 2\n"
        "assert pickle.loads(pickle.dumps(f))(np.zeros(1)) == 2\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(f))"
    )
    function = pickle.loads(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout)
    assert_same(function(X), np.exp(X) * 2)


def test_dask_and_xarray_take_it():
    blocks = pytest.importorskip("dask.array").from_array(X, chunks=2)
    xarray = pytest.importorskip("xarray")
    want = softplus.__wrapped__(X)
    mapped = blocks.map_blocks(softplus)
    assert_same(mapped.compute(), want)
    assert mapped.name == blocks.map_blocks(softplus).name
    assert mapped.name.startswith("softplus")
    assert_same(xarray.apply_ufunc(softplus, xarray.DataArray(blocks), dask="parallelized").values, want)
    assert_same(softplus(xarray.DataArray(X)).values, want)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + int(x.sum()),
        lambda x: np.pad(x, 1, constant_values=float(x.max())),
        lambda x: (x[x > 2] + int(x.sum())).sum(),
        lambda x: float(x.sum()) / float(x.max()),
    ],
)
@pytest.mark.parametrize("finite", [False, True])
def test_needing_a_number_halfway_through_a_call_does_not_repeat_a_write(use, finite):
    def f(x):
        x += x
        return use(x)

    assert_same(taut.fuse(f, finite=finite)(np.arange(4, dtype="i4")), f(np.arange(4, dtype="i4")))


def test_a_result_may_hold_one_object_many_times():
    agrees(lambda x: ((x + 1,) * 64, [x[0]] * 64), np.ones(3))
