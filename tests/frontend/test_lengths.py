"""The calls of functions/calls.txt on lengths that keep changing, and on lengths that only a running loop knows.

A program for any length must give NumPy's result, and the very bits of one that was compiled for that length.
TAUT_EVERY_CALL=1 runs all of the calls, and not only a sample.
"""

import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from frontend.checking import assert_same
from numpy_calls import ON_ARRAYS

import taut
from taut.frontend import regions

ROWS = (Path(__file__).parents[1] / "functions" / "calls.txt").read_text().splitlines()
CALLS = [call.lstrip("~") for row in ROWS if row and not row.startswith("#") for call in row.split(" | ")]
AXES = {"a": "prc", "m": "rc", "q": "tpp", "v": "c", "u": "p", "odd": "rc", "mask": "rc"}
FIXED = {"i": np.array([2, -1]), "j": np.array([[0], [1], [-3]], "i1"), "s": np.array(1.5), "e": np.zeros((0, 3))}
FIXED |= {"big": 300, "half": 0.5, "at": np.s_, "array": np.array}


def defined(source):
    exec(source, names := ON_ARRAYS | FIXED)
    return names["function"]


def arguments(names, p, r, c):
    random, lengths = np.random.default_rng(p), {"p": p, "r": r, "c": c, "t": 2}
    values = {name: random.normal(size=[lengths[axis] for axis in axes]) for name, axes in AXES.items()}
    values["mask"], values["three"], values["odd"][1, 1] = values["mask"] < 0, p - 2, np.nan
    return [values[name] for name in names]


def outcome(function, *args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return repr(error)


def bits(result):
    return list(map(bits, result)) if isinstance(result, (tuple, list)) else np.asarray(result).tobytes()


def check(got, wanted):
    is_text = isinstance(wanted, np.ndarray) and wanted.dtype.kind not in "biufc"
    assert_same(
        *((got.tolist(), wanted.tolist()) if is_text else (got, wanted)), 1e-2 if "float16" in repr(got) else 1e-5
    )


SAMPLE = [call for call in CALLS if set(re.findall(r"\w+", call)) & {*AXES, "three"}]
SAMPLE = SAMPLE if os.environ.get("TAUT_EVERY_CALL") else [*SAMPLE[::25], "get(a, at[:, i])", "np.polyval(u, 2)"]


@pytest.mark.parametrize("call", SAMPLE)
def test_earlier_lengths_do_not_change_a_result(call):
    names = [name for name in (*AXES, "three") if re.search(rf"\b{name}\b", call)]
    function = defined(f"def function({', '.join(names)}): return {call}")
    fused = taut.fuse(function)
    for lengths in (11, 12, 13), (14, 40, 70), (19, 64, 37):
        check(got := outcome(fused, *arguments(names, *lengths)), outcome(function, *arguments(names, *lengths)))
    assert bits(got) == bits(outcome(taut.fuse(function), *arguments(names, *lengths)))


@pytest.mark.parametrize("call", SAMPLE)
def test_lengths_may_follow_a_counter(call):
    names = [name for name in AXES if re.search(rf"\b{name}\b", call)]
    ends = {"t": ":", "p": ":three", "r": ":three + 1", "c": ":2 * three"}
    function = defined(f"""
def function({", ".join(f"all_{name}" for name in names)}):
    results = []
    for three in range(9, -1, -3):
        {"; ".join(f"{name} = all_{name}[{', '.join(ends[axis] for axis in AXES[name])}]" for name in names)}
        results.append({call})
        if three == 3 and {bool(len(call) % 2)}:
            break
    return results""")
    given = arguments(names, 11, 12, 20)
    check(outcome(taut.fuse(function), *given), outcome(function, *given))


@pytest.mark.parametrize(
    "call",
    [
        "np.arange(len(x))", "np.arange(k, 2 * len(x), 3, dtype=float)", "np.arange(len(x), k, -2)",
        "np.linspace(0, x[0], k)", "np.logspace(0, 1, len(x))", "np.roll(x, k)", "np.fft.fftshift(x)",
        "np.pad(x, (2, k), 'reflect')", "np.repeat(x, k)", "np.delete(x, k)",
        "x[: len(x) // k * k].reshape(-1, k).sum(1)",
        "np.lib.stride_tricks.sliding_window_view(x, k).mean(-1)",
    ],
)  # fmt: skip
def test_one_program_serves_all_counts(call, monkeypatch):
    programs, optimise = [], regions.optimise
    monkeypatch.setattr(regions, "optimise", lambda program: programs.append(program) or optimise(program))
    function = defined(f"def function(x, k): return np.sin({call})")
    fused, x = taut.fuse(function), np.random.default_rng(0).random(600)
    for k in range(70, 92):
        assert_same(got := fused(x[: 6 * k + k % 5], k), function(x[: 6 * k + k % 5], k))
    assert len(programs) <= 3
    assert bits(got) == bits(taut.fuse(function)(x[: 6 * k + k % 5], k))


def test_a_program_of_many_kernels_takes_another_length():
    function = defined("def function(x):\n" + "    x = np.sort(-x)\n" * 300 + "    return x")
    fused = taut.fuse(function)
    for length in (20, 30):
        assert fused(np.arange(length)).tolist() == list(range(length))


def test_the_last_columns_add_in_one_order_whether_or_not_lengths_have_changed():
    def function(x, z, steps):
        for _ in range(steps):
            means = x[z > 0].mean(axis=0)
            x[0, 0] += 1
        return means

    fused, random = taut.fuse(function), np.random.default_rng(0)
    for shape in (90, 2321), (578, 16), (26, 55):
        x, z = random.standard_normal(shape, np.float32), random.standard_normal(shape[0], np.float32)
        got = fused(x.copy(), z, 3)
    assert bits(got) == bits(taut.fuse(function)(x, z, 3))
