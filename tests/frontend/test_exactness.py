"""Corners of Python in which a compiler could differ from the undecorated function."""

import enum
import functools
import gc
import signal
import sys
import types
import typing
import warnings
import weakref

import numpy as np
import pytest

import taut

X = np.array([1.0, 2.0, 3.0])
BIG = 30_000
CALLS = 260


def agrees(function, arguments, calls=CALLS):
    """`arguments(i)` makes the i-th call's arguments afresh."""
    fused = taut.fuse(function)
    for i in range(calls):
        np.testing.assert_array_equal(fused(*arguments(i)), function(*arguments(i)), f"call {i}", strict=True)


def test_getattr_default_on_a_module_that_gains_the_attribute():
    config = types.ModuleType("config")
    f = taut.fuse(lambda x: x * getattr(config, "gain", 1.0))
    f(X)
    config.gain = 3.0
    assert f(X).tolist() == [3, 6, 9]


def test_float_argument_is_np_nan():
    def fill(x, missing):
        return np.where(np.isnan(x) if missing is np.nan else x == missing, 0.0, x)

    agrees(fill, lambda i: (np.array([1.0, np.nan]), np.nan))


def test_float_argument_is_np_inf():
    agrees(lambda x, p: abs(x).max() if p is np.inf else (abs(x) ** p).sum() ** (1 / p), lambda i: (X, np.inf))


def test_dtype_type_from_a_helper_is_np_float64():
    def kind(x):
        return x.dtype.type

    agrees(lambda x: x * 2 if kind(x) is np.float64 else x * 3, lambda i: (X,))


def test_iadd_of_an_outside_list_extends_in_place():
    def collect(terms, extra):
        terms += extra

    def loss(x, extra):
        terms = [x]
        collect(terms, extra)
        return sum(terms)

    agrees(loss, lambda i: (X, [X * 10]))


def test_a_guard_does_not_fill_a_cached_property_early():
    class Model:
        def __init__(self):
            self.k = 1.0

        @functools.cached_property
        def w(self):
            return np.full(3, self.k)

        @taut.fuse
        def step(self, x, k):
            self.k = k
            return x * self.w

    used = Model()
    assert used.w[0] == 1
    used.step(X, 5.0)
    assert Model().step(X, 5.0).tolist() == [5, 10, 15]


def test_named_tuple_default_array_is_read_afresh():
    offset = np.zeros(3)

    class Params(typing.NamedTuple):
        gain: float
        shift: np.ndarray = offset

    f = taut.fuse(lambda x: x * 2 + Params(2.0).shift)
    f(X)
    offset[0] = 100
    assert f(X).tolist() == [102, 4, 6]


def test_branch_on_base_protects_a_view():
    @taut.fuse
    def doubled(x):
        if x.base is not None:
            x = x.copy()
        x *= 2
        return x

    doubled(np.ones(3))
    whole = np.ones(6)
    doubled(whole[:3])
    assert whole.tolist() == [1] * 6


def test_assigned_attribute_is_seen_through_dunder_dict():
    def f(x, state):
        state.last = x * 2
        return state.__dict__.get("last", x)

    agrees(f, lambda i: (X, types.SimpleNamespace()))


def test_failed_import_is_tried_again(monkeypatch):
    @taut.fuse
    def f(x):
        try:
            import late_module_for_taut  # noqa: F401
        except ImportError:
            return x * 1.0
        return x * 3.0

    f(X)
    monkeypatch.setitem(sys.modules, "late_module_for_taut", types.ModuleType("late_module_for_taut"))
    assert f(X).tolist() == [3, 6, 9]


def test_large_python_int_compares_exactly_with_a_float():
    agrees(lambda x: int(x.max()) > 2.0**53, lambda i: (np.array([2**53 + 1, 0]),))


def test_tofile_of_a_constant_is_repeated(tmp_path):
    @taut.fuse
    def f(x, path):
        np.arange(3).tofile(path)
        return x * 2

    path = tmp_path / "header.bin"
    f(X, str(path))
    path.unlink()
    f(X, str(path))
    assert path.exists()


def test_no_proxy_is_left_in_the_callers_lists():
    @taut.fuse
    def f(x, groups):
        rows = [groups.setdefault(k, []) for k in range(20)]
        for k, row in enumerate(rows):
            row.append(x * k)

    f(X, groups := {})
    assert {type(row[0]) for row in groups.values()} == {np.ndarray}


def test_the_same_input_gives_the_same_answer_at_every_call():
    x = np.random.default_rng(0).random((1_000_000, 2), np.float32) + 100
    f = taut.fuse(lambda x: (x - x.mean(axis=0)).T @ (x - x.mean(axis=0)) / len(x))
    variances = {float(f(x)[0, 0]) for _ in range(60)}
    assert len(variances) == 1


class Timeout(Exception):
    pass


@pytest.fixture
def alarm(monkeypatch):
    def handler(*_):
        raise Timeout

    # CPython drops what a handler raises inside a finalizer, so the alarm then rings again.
    monkeypatch.setattr(sys, "unraisablehook", lambda _: signal.setitimer(signal.ITIMER_REAL, 0.001))
    before = signal.signal(signal.SIGALRM, handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="Windows has no alarm")
def test_a_signal_handlers_exception_survives_a_trace(alarm):
    @taut.fuse
    def f(x):
        for i in range(100):
            x = np.sin(x) + i
        return x

    x = np.ones(200_000)
    with pytest.raises(Timeout):
        alarm(0.01)
        f(x)


@pytest.mark.parametrize("step", [np.nanargmax, lambda x: np.quantile(x, x[:2])], ids=["nanargmax", "quantile"])
def test_try_catches_a_library_calls_error_in_a_rerun(step):
    log = []

    def f(x):
        log.append(1)
        try:
            return step(x * 2)
        except ValueError:
            return -1

    agrees(f, lambda i: (np.full(BIG, np.nan),), calls=5)


def test_errstate_ignore_covers_a_replays_numpy_calls():
    def entropy(labels):
        p = np.bincount(labels, minlength=4) / labels.size
        with np.errstate(divide="ignore", invalid="ignore"):
            return -np.nansum(p * np.log2(p))

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        agrees(entropy, lambda i: (np.array([0, 1]),))


def test_a_warning_made_an_error_inside_the_body_is_caught():
    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(x * 2)
            except RuntimeWarning:
                return x * 0

    agrees(f, lambda i: (np.zeros(BIG),), calls=5)


def test_a_casting_error_can_be_printed():
    @taut.fuse
    def f(x):
        y = np.unique(x)
        y /= 2

    with pytest.raises(TypeError) as caught:
        f(np.arange(3))
    assert "Cannot cast" in str(caught.value)


def test_complex128_store_through_a_reversed_stride_compiles():
    out = np.zeros((30_001, 2), np.complex128)[::-2]
    taut.evaluate("v", v=np.ones((30_001, 2), np.complex128)[::2], out=out)
    assert (out == 1).all()


def test_an_argument_with_a_cycle():
    root = {"children": []}
    root["children"].append(node := {"gain": 2.0, "parent": root})
    agrees(lambda x, node: x * node["gain"], lambda i: (X, node), calls=3)


def test_recursion_200_deep():
    @taut.fuse
    def f(x, n):
        return x if n == 0 else f(x + 1, n - 1)

    assert f(X, 200).tolist() == [201, 202, 203]


class Mode(enum.StrEnum):
    FAST = "fast"


class Settings:
    def __getattr__(self, name):
        return {"gain": 2.0}[name]

    def __call__(self, x):
        return x * self.gain


def _resized(x):
    y = x * 2
    y.resize(5)
    return y


@pytest.mark.parametrize(
    "use",
    [
        lambda x, k, mode, settings: x * pow(k, 3, 7),
        lambda x, k, mode, settings: x * len("-".join([mode, "a"])),
        lambda x, k, mode, settings: settings(x),
        lambda x, k, mode, settings: _resized(x),
    ],
    ids=["three-argument pow", "str enum in join", "callable with __getattr__", "resize"],
)
def test_a_proxys_own_error_after_an_effect_does_not_reach_the_caller(use):
    log = []

    def f(*arguments):
        log.append(1)
        return use(*arguments)

    agrees(f, lambda i: (X, i, Mode.FAST, Settings()), calls=20)


def test_a_dropped_closure_frees_what_it_captured():
    def fit(w):
        taut.fuse(lambda x: (x * w).sum())(X)

    gc.disable()
    try:
        fit(w := np.ones(3))
        alive = weakref.ref(w)
        del w
        assert alive() is None
    finally:
        gc.enable()


def test_a_seeded_simulation_repeats():
    def run():
        step = taut.fuse(
            lambda x, rng: 3.9 * np.sin(x * np.pi) / 4 + 1e-9 * rng.standard_normal(x.shape) + 1e-3 * np.exp(-x)
        )
        x, rng = np.linspace(0.1, 0.9, 100_000), np.random.default_rng(0)
        for _ in range(200):
            x = step(x, rng)
        return x.tobytes()

    assert len({run() for _ in range(6)}) == 1


def test_a_result_does_not_depend_on_the_lengths_seen_before():
    def bump(x):
        return np.tanh(x) * x + np.exp(-x)

    x, used = np.random.default_rng(0).random(3000, np.float32), taut.fuse(bump)
    for n in range(1000, 1060):
        assert used(x[:n]).tobytes() == taut.fuse(bump)(x[:n]).tobytes()


def test_explain_changes_nothing():
    class Model:
        def __init__(self):
            self.u, self.time, self.log = np.ones(1000), 0.0, []

        @taut.fuse
        def step(self):
            self.u *= 0.5
            self.time += 1.0
            self.log.append(self.time)

    model = Model()
    taut.explain(model.step)
    assert (model.u[0], model.time, model.log) == (1, 0, [])


def test_a_copy_of_bools_keeps_their_bytes():
    agrees(lambda m: m.copy().view("u1"), lambda i: (np.tile(np.uint8([0, 255]), BIG).view(bool),), calls=5)
