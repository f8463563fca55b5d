"""A long library call runs in parts on the worker threads, and gives the bits of the whole call."""

import signal
import threading

import numpy as np
import pytest
from scipy import special

import taut
from taut.functions.sorting import sort
from taut.graph import input_node
from taut.runtime import sharing

RNG = np.random.default_rng(0)
CUBE = RNG.random((70, 90, 85))
STACK = CUBE[..., :9].reshape(-1, 9, 9)
CALLS = {
    "sort": (lambda x: np.sort(x, 0), CUBE),
    "argsort": (lambda x: np.argsort(x.T), CUBE.round(1)),
    "partition": (lambda x: np.partition(x, 3), CUBE.astype("f4")),
    "fftn": (lambda x: np.fft.ifftn(np.fft.fftn(x, norm="ortho"), (60, 99, 90), (0, 1, 2)), CUBE),
    "rfftn": (lambda x: np.fft.irfftn(np.fft.rfftn(x, axes=(2, 0)), axes=(1, 2, 0)), np.tile(CUBE, (2, 1, 1))),
    "rfft": (lambda x: np.fft.rfft(x, 50, 1), CUBE.astype("f4")),
    "matrices": (lambda x: (np.linalg.eigvalsh(x), np.linalg.det(x), np.linalg.inv(x)), STACK),
    "broadcast": (lambda x: (special.jv(x[:, :1, :1], x[0, :9]), special.jv(1.5, x[:3])), CUBE),
    "gcd": (lambda x: np.gcd(x, x[0, 0]), (CUBE * 1000).astype(int)),
}


@pytest.fixture
def launches(monkeypatch):
    """Threads take any call, and each use of them is counted."""
    seen, on_workers = [], sharing._on_workers
    monkeypatch.setattr(sharing, "_SECONDS_A_THREAD", 1e-7)
    monkeypatch.setattr(sharing, "_SECONDS_A_PART", 1e-4)
    monkeypatch.setattr(sharing, "_on_workers", lambda *args: seen.append(on_workers(*args)))
    with taut.set_threads(3):
        yield seen


@pytest.mark.parametrize("name", CALLS)
def test_the_parts_give_numpys_bits(name, launches):
    function, x = CALLS[name]
    found, wanted = taut.fuse(function)(x), function(x)
    for got, want in zip(*((z if type(z) is tuple else [z]) for z in (found, wanted)), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert got.strides == want.strides
    assert launches


def test_an_expression_is_shared_too(launches):
    np.testing.assert_array_equal(np.sort(taut.placeholder("x", CUBE.shape, "f8"), 1).eval(x=CUBE), np.sort(CUBE, 1))
    assert launches


def test_an_error_in_any_part_is_numpys(launches):
    stack = STACK.copy()
    stack[-2] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
        taut.fuse(lambda x: np.linalg.inv(x))(stack)


def test_scipys_error_state_holds_for_every_part(launches):
    x, fused = np.r_[CUBE.ravel(), 0], taut.fuse(lambda x: special.y0(x))
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        fused(x)
    assert not launches


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_caller_that_gets_no_workers_does_every_part():
    done = []
    with taut.set_threads(1):
        sharing._on_workers(done.append, iter(parts := [slice(k, k + 1) for k in range(5)]), 3)
    assert done == parts


def test_ctrl_c_stops_the_parts(launches):
    calls = []

    def interrupted(x):
        calls.append(x)
        if len(calls) > 1 and threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        return np.sort(x)

    x = np.tile(CUBE, (9, 1, 1))
    with pytest.raises(KeyboardInterrupt):
        sharing.shared(sort(input_node("x", x.shape, x.dtype)), interrupted, (0, 1, 2))(x)
    assert sum(map(len, calls)) < len(x)
