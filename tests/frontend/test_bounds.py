"""Compiled code stays in its memory, and can be stopped, at odd or absurd lengths and among other threads."""

import signal
import threading
import time
from types import FunctionType

import numpy as np
import pytest
from frontend.checking import assert_same

import taut
from taut.backend import draws, library


@pytest.mark.parametrize(
    "row", [lambda x, y: x[19:] * y, lambda x, y: x[19:], lambda x, y: (x[19:] * y).sum()], ids=["times", "copy", "sum"]
)
def test_a_length_that_varies_is_broadcast_where_it_is_one(row):
    def rows(x, y, out):
        for i in range(len(out)):
            out[i] = row(x, y) + i
        return out

    fused, values = taut.fuse(rows), np.arange(300.0)
    for length, width in [(40, 21), (31, 12), (20, 12), (20, 15), (29, 10)]:
        assert_same(*(f(values[:length], values[:width], np.zeros((3, width))) for f in (fused, rows)))


def outer(a):
    return a[:, None] + a


def outer_in_a_loop(a):
    for _ in range(2):
        table = a[:, None] + a
        table[-1, 0] = 2
    return table


def zeros_in_a_loop(a):
    for i in range(2):
        table = np.zeros((len(a), len(a)))
        table[-1, i] = 2
    return table


@pytest.mark.parametrize("function", [outer, outer_in_a_loop, zeros_in_a_loop])
def test_a_size_that_wraps_round_is_refused(function):
    fused = taut.fuse(function)
    for length in (600, 700, 800):
        assert_same(*(f(np.broadcast_to(1.0, length)) for f in (fused, function)))
    for length in (2**31, 2**32):  # whose squares' bytes are multiples of 2**64
        with pytest.raises((MemoryError, ValueError)):
            fused(np.broadcast_to(1.0, length))


def test_a_product_that_lacks_memory_repeats_no_write(monkeypatch):
    def products(a):
        a -= 1
        out = np.zeros((a.shape[1], a.shape[1]))
        for i in range(len(out)):
            out[i] = a[:, i] @ a
        return out

    def lacking(*operands):
        raise MemoryError

    lacking = FunctionType(lacking.__code__, {"__name__": "numpy"})  # or it would pass for a signal handler
    make = library.LibraryFunction.__init__
    monkeypatch.setattr(library.LibraryFunction, "__init__", lambda self, _, *rest: make(self, lacking, *rest))
    a = np.zeros((200, 200))
    with pytest.raises(MemoryError):
        taut.fuse(products)(a)
    assert (a == -1).all()


def test_normal_draws_outlive_the_cache_of_their_table():
    """Of two threads that fill a cache at once, only one has its value kept."""

    def normal(generator):
        return generator.standard_normal(100)

    fused = taut.fuse(normal)
    fused(np.random.default_rng(0))
    draws._ziggurat.cache_clear()
    _reused = [np.ones(512) for _ in range(2000)]
    np.testing.assert_array_equal(fused(np.random.default_rng(0)), normal(np.random.default_rng(0)))


def test_a_mask_may_change_while_it_selects():
    @taut.fuse
    def picked(x, mask):
        total = 0.0
        for _ in range(100):
            chosen = x[mask]
            chosen[:1] = 1
            total += chosen.sum() - len(chosen)
        return total

    def flip():
        while not done.is_set():
            mask[:] = not mask[0]

    mask, done = np.zeros(1 << 20, bool), threading.Event()
    picked(x := np.ones(len(mask)), mask)
    (thread := threading.Thread(target=flip)).start()
    try:
        assert picked(x, mask) == 0
    finally:
        done.set()
        thread.join()


def test_ctrl_c_stops_an_inner_loop_that_data_make_endless():
    @taut.fuse
    def decay(out, counts):
        for i in range(len(out)):
            x = i * 1.0
            for _ in range(counts[i]):
                x = x * 0.999 + 1
            out[i] = x

    out, counts = np.zeros(2000), np.full(2000, 10_000)
    decay(out, counts)
    expected, counts[1500] = out.copy(), 10**12
    out[:] = 0

    def interrupt():
        while not out[1499]:
            time.sleep(0.001)
        time.sleep(0.05)
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            decay(out, counts)
    finally:
        signal.signal(signal.SIGINT, previous)
    np.testing.assert_array_equal(out, np.where(np.arange(2000) < 1500, expected, 0))
