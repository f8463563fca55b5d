"""What taut proves of a loop, seen in its program, and that the results stay Python's."""

import copy
import math

import numpy as np
import pytest
from frontend.checking import assert_same
from frontend.loops import load

import taut
from taut.frontend import regions
from taut.ir import program as ir


@pytest.fixture
def loops_of(monkeypatch):
    """Checks a call against the undecorated one, and gives the loops of its program, outermost first."""
    programs, optimise = [], regions.optimise
    monkeypatch.setattr(regions, "optimise", lambda program: programs.append(optimise(program)) or programs[-1])

    def outcome(function, args):
        try:
            return function(*args), args
        except (IndexError, ZeroDivisionError) as error:
            return repr(error), args

    def run(function, *args):
        programs.clear()
        assert_same(outcome(taut.fuse(function), copy.deepcopy(args)), outcome(function, copy.deepcopy(args)))
        return [x for x in ir.running(programs[0].body) if isinstance(x, ir.Loop)]

    return run


def checks_in(loop):
    return [x for x in ir.running(loop.body) if isinstance(x, ir.Check) and x not in loop.invariants]


def values(*shape):
    return np.random.default_rng(0).random(shape)


def add_rows(groups, lengths, x, totals):
    for i in range(len(groups)):
        for j in range(min(max(int(lengths[i]), 0), x.shape[1])):
            totals[0, j] += 1
            totals[groups[i], j] += x[i, j]


@pytest.mark.parametrize(("group", "length"), [(2, 20), (-1, 20), (9, 20), (9, 0)])
def test_an_invariant_check_runs_once_and_fails_where_python_does(group, length, loops_of):
    groups, lengths = np.array([1, 0, group, 3] * 3), np.array([20, 3, length, 7] * 3)
    _, inner = loops_of(add_rows, groups, lengths, values(12, 20), np.zeros((4, 20)))
    assert inner.invariants and not checks_in(inner)


def mirrored(x, d):
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            d[i, j] = d[j, i] = x[i] - x[j]


def mirrored_rows(x, d):
    for i in range(len(x)):
        d[i, :i] = d[:i, i] = x[:i] * x[i]


def mirrored_twice(x, d):
    for i in range(len(x)):
        for j in range(len(x)):
            d[i, j] = d[j, i] = x[i] - x[j]


def past_the_diagonal(x, d):
    for i in range(len(x) - 1):
        for j in range(i + 2):
            d[i, j] = d[j, i] + x[i]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("function", "is_independent"),
    [(mirrored, True), (mirrored_rows, True), (mirrored_twice, False), (past_the_diagonal, False)],
)
def test_a_triangle_and_its_mirror_image_are_apart(function, is_independent, order, loops_of):
    outer, *_ = loops_of(function, values(20), np.zeros((20, 20), order=order))
    assert bool(outer.independence) == is_independent


def packed(x, out, k):
    for i in range(len(x)):
        for j in range(i - 3):
            out[k] = x[i] * x[j]
            k += 1
    return k


@pytest.mark.parametrize("start", [0, -5, 150, 2**60, np.int64(1)])
def test_a_counter_of_the_users_own_is_affine(start, loops_of):
    _, inner = loops_of(packed, values(20), np.zeros(200), start)
    assert not inner.label.parameters


def chained(a, out):
    for i in range(len(a)):
        if 0 < i < len(a) - 1:
            out[i] = a[i + 1] - a[i - 1]


def not_at_the_ends(a, out):
    for i in range(len(a)):
        if i == 0 or i == len(a) - 1:
            continue
        out[i] = a[i + 1] - a[i - 1]


def clamped(a, out):
    for i in range(len(a)):
        k = i * 3
        if k >= len(a):
            k = len(a) - 1
        out[i] = a[k] + a[i - 1]


def window(a, out):
    for i in range(len(a)):
        for j in range(max(0, i - 2), min(len(a), i + 3)):
            out[i] += a[j]


def every_other(a, out):
    for i in range(len(a)):
        for j in range(i % 2, len(a) - 1, 2):
            out[i] += a[j + 1]


def on_both_branches(a, out):
    for i in range(len(a)):
        if a[i] > 0.5:  # noqa: SIM108
            part = a[:2]
        else:
            part = a[2:4]
        out[i] = part[0]


@pytest.mark.parametrize("function", [chained, not_at_the_ends, clamped, window, every_other, on_both_branches])
def test_indices_that_the_code_keeps_in_range_need_no_check(function, loops_of):
    outer, *_ = loops_of(function, values(20), np.zeros(20))
    assert not checks_in(outer) and not outer.label.parameters


def reloaded(a, b, positions):
    for i in range(len(positions)):
        before = a[positions[i]] + a[positions[i]]
        b[positions[i] - i % 2] = before
        a[0] = a[positions[i]] + before


def test_an_element_is_loaded_again_only_after_a_store_that_may_change_it(loops_of):
    a, positions = values(20), np.arange(20)
    loads = [
        sum(isinstance(x, ir.Load) and x.result.dtype == float for x in ir.running(loop.body))
        for b in (values(20), a)
        for loop in loops_of(reloaded, a, b, positions)
    ]
    assert loads == [1, 2]


def on_the_running_value(x, y, out):
    total = 0.0
    for i in range(len(x)):
        step = math.exp(x[i])
        if total > y[i]:
            total -= step
        else:
            total += y[i]
        out[i] = total + y[i]


def binned(x, y, out):
    for i in range(len(x)):
        place = int(math.sqrt(x[i]) * math.exp(y[i]) * 10)
        if place < 20:
            out[place] += math.log(x[i])


def forces(x, y, out):
    offset, energy = np.zeros(2), 0.0
    for j in range(len(x)):
        if j == 7:
            continue
        for k in range(2):
            offset[k] = x[j] - y[k]
        energy += math.exp(-math.sqrt(offset[0] ** 2 + offset[1] ** 2))
        for k in range(2):
            out[k] -= offset[k] * math.sin(x[j])
    return energy, offset


@pytest.mark.parametrize("function", [on_the_running_value, binned, forces])
def test_a_fold_may_branch_and_write(function, loops_of):
    x, y = values(2, 30_000)
    outer, *_ = loops_of(function, x, y, np.zeros(len(x)))
    fused, ours, theirs = taut.fuse(function), np.zeros(len(x)), np.zeros(len(x))
    for _ in range(100):
        fused(x, y, np.zeros(len(x)))
    assert outer.fission
    assert_same((fused(x, y, ours), ours), (function(x, y, theirs), theirs), rtol=0)


def filtered(a, weights, out):
    for i in range(len(weights)):
        for j in range(weights.shape[1]):
            out += weights[i, j] * a[i : i + len(out), j : j + len(out)]


def test_a_short_loop_that_accumulates_is_one_pass(loops_of):
    assert not loops_of(filtered, values(102, 102), values(3, 3), values(100, 100))
    assert loops_of(filtered, values(12, 12), values(3, 3), values(10, 10))


def through_a_bytearray(raw, array, out):
    for i in range(len(out)):
        out[i] = array[0]
        raw[0] = i


def test_a_load_stays_in_a_loop_that_changes_a_container():
    raw, out = bytearray(1), np.zeros(20)
    taut.fuse(through_a_bytearray)(raw, np.frombuffer(raw, np.uint8), out)
    assert out.tolist() == [0, *range(19)]


def steered(setting, a, steps):
    for _ in range(steps):
        gain = setting[0]
        for i in range(len(a)):
            a[i] += gain


def test_a_long_loop_keeps_loading_what_another_thread_may_store(loops_of):
    outer, _ = loops_of(steered, np.ones(1), values(100), 3)
    assert not outer.invariants


def new_roots(a):
    out = np.zeros(len(a))
    try:
        for i in range(len(a)):
            out[i] = math.sqrt(a[i]) + math.atan(a[i])
    except ValueError:
        pass
    return out


def test_a_kernel_that_fails_leaves_zeros_in_a_new_array():
    a, fused = values(100_000), taut.fuse(new_roots)
    for _ in range(30):
        fused(a)
    a[20_000] = -1
    assert_same(fused(a), new_roots(a))


@pytest.mark.parametrize(
    ("formula", "low", "high"),
    [
        ("math.exp(x)", -745, 709), ("math.log(x)", 0, 2), ("math.log(x)", 0, 1e300), ("math.sin(x)", -50, 50),
        ("math.cos(x)", -2e6, 2e6), ("x ** (x - 1.5)", 0, 40), ("x ** 0.5", 0, 9), ("x ** 3", -9, 9),
        ("x ** -7", -9, 9), ("x ** 2", 2.0**-512, 2.0**-508),
    ],
)  # fmt: skip
def test_the_c_librarys_functions_keep_their_bits_in_lanes(formula, low, high):
    body = f"for i in range(len(a)):\n        x = float(a[i])\n        out[i] = {formula}\n    return out"
    function = load(f"import math\ndef f(a, out):\n    {body}\n")["f"]
    a, fused = np.random.default_rng(0).uniform(low, high, 200_000), taut.fuse(function)
    a[-64:-52] = [5e-324 if "-" not in formula else 1, 1e-30, 0.5, 1, 2, 4, *(math.pi * np.arange(1, 7) / 2)]
    for _ in range(25):
        found = fused(a, np.zeros_like(a))
    assert np.array_equal(found, function(a, np.zeros_like(a)))
