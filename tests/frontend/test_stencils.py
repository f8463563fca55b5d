"""Time steps that are tiled give the very values that they do one after another.

TAUT_NESTS=first:last runs other random stencils, for a long run.
"""

import os
import random

import numpy as np
import pytest
from frontend.loops import load
from guard_pages import beside_unreadable_page

import taut
from taut.backend import wavefronts
from taut.backend.spreading import REPAYS, Spread

SHAPES = [(6000,), (150, 41), (333, 17), (120, 7, 9)]


@pytest.fixture
def tiled(monkeypatch):
    """Each stencil gets its kernel at once. This lists them."""
    kernels, plan = [], wavefronts.Wavefronts.__init__

    def planned(self, *args):
        plan(self, *args)
        self.record[Spread._fields.index("lost")] = REPAYS
        kernels.append(self)

    monkeypatch.setattr(wavefronts.Wavefronts, "__init__", planned)
    monkeypatch.setattr(wavefronts, "_SHARE", 1)
    monkeypatch.setattr(wavefronts, "_STRIP_BYTES", 1000)
    threads = taut.get_threads()
    yield kernels
    taut.set_threads(threads)


def source_of(choose, rank):
    def part(margin):
        shifts = [choose.randint(-margin, margin) for _ in range(rank)]
        return ", ".join(f"{margin + shift}:{shift - margin or ''}" for shift in shifts)

    def statement():
        a, b, c = choose.choices("uvw", k=3)
        margin = choose.choice([1, 1, 2])
        inner = ", ".join([f"{margin}:-{margin}"] * rank)
        terms = " + ".join(f"{choose.choice([b, c, 'k'])}[{part(margin)}]" for _ in range(choose.randint(1, 3)))
        return choose.choice(
            [f"{a}[{inner}] = ({terms}) * 0.3"] * 3
            + [
                f"{a}[{part(margin)}] -= ({terms}) * 0.1",
                f"old = {a}.copy(); {a}[{inner}] = old[{part(margin)}] / 2 + 1",
            ]
            + [f"{a}[:1] = {b}[1:2]", f"{a}[-1:] = forcing[t]", f"{a}[..., :1] = {b}[..., -1:]", f"{a}[:1] = {b}[-1:]"]
            + [
                f"time += 1 / (limit - t); {a}[2::2] += time",
                f"if t % 3: {a} *= 0.9",
                f"{a}[:] = {b} / 2 + {c}[::-1] / 4",
            ]
        )

    body = "".join(f"        {statement()}\n" for _ in range(choose.randint(1, 4)))
    head = "def f(u, v, w, k, forcing, limit):\n    time = 0.0\n    for t in range(len(forcing)):"
    return f"{head}\n{body}    return time\n"


def outcome(function, shape, order, limit):
    rng = np.random.default_rng(0)
    arrays = [beside_unreadable_page(np.array(rng.random(shape), order=order), limit > 50) for _ in range(4)]
    try:
        result = function(*arrays, rng.random(41), limit)
    except ZeroDivisionError:
        result = None
    return result, [array.tobytes() for array in arrays]


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("TAUT_NESTS", "0:14").split(":"))))
def test_a_random_stencil_gives_the_same_bits(seed, tiled):
    choose = random.Random(seed)
    shape, order = choose.choice(SHAPES), choose.choice("CCCCF")
    plain = load(source := source_of(choose, len(shape)))["f"]
    fused = taut.fuse(plain)
    for threads, rows, limit in [(1, 0, 99), (2, 0, 99), (3, 0, 30), (2, 13, 99), (5, 50, 99)]:
        taut.set_threads(threads)
        given = (shape[0] + rows, *shape[1:]), order, limit
        assert outcome(fused, *given) == outcome(plain, *given), source


def diffuse(u, v, w, k, forcing, limit):
    for _ in forcing:
        v[1:-1] = (u[2:] + u[:-2]) / 2
        u[1:-1] = (v[2:] + v[:-2]) / 2


@pytest.mark.parametrize("shape", SHAPES)
def test_a_plain_stencil_is_tiled_at_any_length(shape, tiled):
    fused = taut.fuse(diffuse)
    for rows in (shape[0], shape[0] + 1, shape[0] + 9):
        assert outcome(fused, (rows, *shape[1:]), "C", 0) == outcome(diffuse, (rows, *shape[1:]), "C", 0)
    assert [Spread(*kernel.record).lost for kernel in tiled] == [REPAYS] * 2
    assert all(Spread(*kernel.record).kernel for kernel in tiled)


def test_a_temporary_that_only_some_steps_make(tiled):
    def filtered(u, v, w, k, forcing, limit):
        for t in range(len(forcing)):
            v[1:-1] = (u[2:] + u[:-2]) / 2
            if t % 20 == 19:
                half = v * 0.5
                v[1:-1] = half[2:] + u[:-2]
                u[1:-1] = half[1:-1] + v[2:]
            u[1:-1] = (v[2:] + v[:-2]) / 2

    assert outcome(taut.fuse(filtered), (900, 20), "C", 0) == outcome(filtered, (900, 20), "C", 0)


def test_a_sweep_through_the_levels_of_each_column(tiled):
    def eliminate(a, b, d):
        for k in range(1, a.shape[-1]):
            w = a[..., k] / b[..., k - 1]
            b[..., k] -= w * a[..., k - 1]
            d[1:, :, k] -= w[1:] * d[:-1, :, k - 1]
        for k in range(a.shape[-1] - 2, -1, -1):
            d[..., k] -= a[..., k] * d[..., k + 1]

    given = np.random.default_rng(0).random((3, 70, 9, 21)) + np.reshape([0, 4, 0], (3, 1, 1, 1))
    ours, theirs = ([x.copy() for x in given] for _ in range(2))
    taut.set_threads(3)
    taut.fuse(eliminate)(*ours)
    eliminate(*theirs)
    np.testing.assert_array_equal(ours, theirs)
    assert len(tiled) == 2
