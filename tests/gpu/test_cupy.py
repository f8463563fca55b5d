"""On a GPU: fused functions on CuPy's arrays."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pytest
from gpus import agrees, assert_numpys, in_cupy, needs_a_gpu, queued

import taut

cupy = pytest.importorskip("cupy")
pytestmark = needs_a_gpu

RNG = np.random.default_rng(0)
X, WIDE = np.arange(-5.0, 7).reshape(3, 4), RNG.normal(size=(40, 40))


def test_one_function_serves_both_kinds_of_array():
    shifted = taut.fuse(lambda x, k: x * k + np.ones(4) + np.array([1, 2, 3, 4]))
    for k in range(300):  # enough for the generated call path to take over
        want = X * k + np.arange(2, 6)
        assert_numpys(shifted(cupy.asarray(X), k), want)
        np.testing.assert_array_equal(shifted(X, k), want, strict=True)
    for other in (X.T.copy().T, X[::-1], X[:2], X[:0], X.astype("f4"), X[0], X * 1j):
        assert_numpys(shifted(in_cupy(other), 2), shifted(other, 2))


def test_writes_and_views_are_numpys():
    def scribble(x, y):
        x[1:] += x[:-1]
        y[y > 0] = 9
        row = x[0, ::-1]
        return x, row, (x + 1)[1:]

    whole = X.copy()
    x, y = in_cupy((whole, whole[:, 1:]))
    same, row, part = got = taut.fuse(scribble)(x, y)
    assert_numpys(got, scribble(whole, whole[:, 1:]))
    row[0] = 77
    assert same is x and float(x[0, 3]) == 77 and part.shape == (2, 4)


def test_arrays_may_be_in_lists_and_attributes():
    @taut.fuse
    def step(model, layers):
        model.state = np.zeros(4) + sum(model.state * w for w in layers["weights"])

    model = SimpleNamespace(state=cupy.ones(4))
    for power in (1, 2, 3):
        step(model, {"weights": [cupy.ones(4), cupy.ones(4) * 2]})
        assert_numpys(model.state, np.full(4, 3.0**power))
    step(model := SimpleNamespace(state=np.ones(4)), {"weights": [np.ones(4)]})
    assert type(model.state) is np.ndarray


def test_a_scalar_stays_on_the_gpu_as_in_cupy():
    spread = taut.fuse(lambda x: (x.sum(), np.sqrt((x * x).mean()), x[0, 1]))
    assert [(type(part), part.shape) for part in spread(cupy.asarray(X))] == [(cupy.ndarray, ())] * 3
    assert taut.fuse(lambda x: float(x.sum()))(cupy.asarray(X)) == 6
    assert "download" not in queued(spread, cupy.asarray(X))


def test_cupys_own_names_fuse():
    def decay(x):
        return cupy.sum(cupy.exp(-x) + cupy.zeros(4), axis=0)

    assert_numpys(taut.fuse(decay, strict=True)(cupy.asarray(X)), np.exp(-X).sum(axis=0))
    assert taut.fuse(lambda x, f: (f(x), f))(cupy.asarray(X), cupy.exp)[1] is cupy.exp


def test_what_is_not_understood_is_cupys():
    def mixed(x):
        xp = cupy.get_array_module(x)
        on_host = x.get() * 2
        doubled = xp.sqrt(np.zeros(4) + x * x) * 2
        return isinstance(x, np.ndarray), hasattr(x, "get"), on_host, doubled, {0: np.ones(2)}.pop(0)

    is_numpys, has_get, on_host, doubled, made = taut.fuse(mixed)(cupy.asarray(X))
    assert (is_numpys, has_get, type(on_host)) == (False, True, np.ndarray)
    assert_numpys((doubled, made), (abs(X) * 2, np.ones(2)))


def test_arrays_on_the_host_stay_there():
    def both(x, y):
        return np.zeros(4) + x, y + 1

    on_host, there = taut.fuse(both)(X, cupy.asarray(X))
    assert type(on_host) is np.ndarray and type(there) is cupy.ndarray
    with pytest.raises(TypeError, match=r"numpy\.ndarray"):
        taut.fuse(lambda x: x + X)(cupy.asarray(X))


def test_without_the_driver_cupy_does_the_work(monkeypatch):
    def missing(ordinal):
        raise taut.DeviceError("install it")

    monkeypatch.setattr("taut.runtime.cuda.driver.device", missing)
    with pytest.warns(RuntimeWarning, match="CuPy does the work: install it"):
        assert_numpys(taut.fuse(lambda x: x + 1)(cupy.asarray(X)), X + 1)


def test_a_kernel_that_does_not_compile_leaves_its_statement_to_cupy(monkeypatch):
    def refused(*args):
        raise taut.DeviceError("the assembler refused it")

    def sweeps(x):
        for _ in range(3):
            x[1:] += x[:-1]
            x *= 2
            for k in range(4):
                x[0, k] = x[0, k] + k

    monkeypatch.setenv("TAUT_DEBUG", "0")
    monkeypatch.setattr("taut.backend.gpu.plans.load_kernel", refused)
    monkeypatch.setattr("taut.backend.gpu.loops.LoadedKernel", refused)
    monkeypatch.setattr("taut.interruptions._OURS", {*sys.modules["taut.interruptions"]._OURS, __name__.split(".")[0]})
    agrees(sweeps, X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tanh(x[::-1] @ x.T) + 1,
        lambda x: np.sort(x * 2, axis=0),
        lambda x: abs(np.fft.fft(x)),
        lambda x: np.linalg.solve(x + 9 * np.eye(40), x[0]),
        lambda x: np.linalg.eigh(x + x.T)[0],
        lambda x: np.cumsum(x.ravel() * 2),
        lambda x: x[x > 0] * 2,
        lambda x: np.nonzero(x > 1),
        lambda x: np.unique(np.round(x)),
    ],
)
def test_library_steps_stay_on_the_gpu(function):
    counts = queued(agrees(function, WIDE), cupy.asarray(WIDE))
    assert "download" not in counts and any(name.startswith("cupy.") for name in counts)


def test_numpy_does_what_cupy_lacks():
    agrees(lambda x: np.linalg.svdvals(x * 2) + np.unwrap(x[0]), WIDE)


def assigned(x, keys, values):
    x[keys] = values


def in_columns(x, keys, values):
    x.reshape(4, 10)[:, keys] = values


def masked(x, keys, values):
    x[:30][keys >= 0] = values


@pytest.mark.parametrize(
    "scatter",
    [
        assigned,
        in_columns,
        masked,
        lambda x, keys, values: np.add.at(x, keys, values),
        lambda x, keys, values: np.subtract.at(x, keys, 2.0),
        lambda x, keys, values: np.maximum.at(x.reshape(4, 10), (slice(None), keys), values),
        lambda x, keys, values: np.multiply.at(x, keys, values),
        lambda x, keys, values: np.histogram(values, 7, (-1, 1))[0],
    ],
)
def test_repeated_positions_give_what_they_do_in_numpy(scatter):
    agrees(scatter, WIDE[0].copy(), RNG.integers(0, 10, 30), WIDE[1, :30].copy())


def test_the_finite_check_and_schemas_apply():
    logarithm, bad = taut.fuse(lambda x: np.log(x) + 1, finite=True), cupy.asarray(X)
    assert_numpys(logarithm(cupy.ones((3, 4))), np.ones((3, 4)))
    with pytest.raises(taut.NonFiniteError, match=r"log\(-5\.0\) gave nan at index \(0, 0\)"):
        logarithm(bad)
    with pytest.raises(taut.NonFiniteError):
        taut.fuse(lambda x: {0: np.log(x)}.pop(0), finite=True)(bad)

    @taut.fuse
    def rows(x: Annotated[np.ndarray, taut.Schema(("n", 4), "float64")]):
        return x + 1

    assert_numpys(rows(bad), X + 1)
    with pytest.raises(taut.SchemaError):
        rows(bad.T)


def test_a_gradient_is_computed_there():
    assert_numpys(taut.fuse(taut.grad(lambda x: (x * x).sum()))(cupy.asarray(X)), 2 * X)


def chain(x):
    return np.sort(np.zeros(40) + x @ x)[x[0].argmax()] * (2 if x.sum() > 0 else 3)


def test_work_goes_on_the_callers_stream():
    fused, x = agrees(chain, WIDE), cupy.asarray(WIDE)
    cupy.cuda.Stream.null.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert_numpys(fused(x * 1), chain(WIDE))
        assert queued(fused, x)["launch"]
        assert {used for _, used in sys.modules["simulated_gpu"].DRIVER.log} == {stream.ptr}


def test_threads_share_a_function():
    fused, arrays = taut.fuse(chain), [cupy.asarray(WIDE + k) for k in range(6)]
    with ThreadPoolExecutor(3) as pool:
        assert_numpys(list(pool.map(fused, arrays)), [chain(WIDE + k) for k in range(6)])


def test_a_call_gives_back_all_that_it_does_not_return():
    def leapfrog(x, log):
        old, now = x * 0, x
        for _ in range(9):
            old, now = now, np.sort(now) - old
            log.append(now)

    fused, x = agrees(leapfrog, WIDE, []), cupy.asarray(WIDE)
    assert queued(fused, x, [])
    gc.collect()
    before = len(blocks := sys.modules["simulated_gpu"].DRIVER.blocks)
    fused(x, log := [])
    assert len(blocks) == before + len(log)
    del log
    assert len(blocks) == before


def test_the_drivers_error_is_raised(monkeypatch):
    double, x = agrees(lambda x: x * 2, X), cupy.asarray(X)
    assert queued(double, x)
    monkeypatch.setattr(sys.modules["simulated_gpu"].DRIVER, "cuLaunchKernel", lambda *args: (700,))
    with pytest.raises(taut.DeviceError, match="CUresult 700"):
        double(x)
