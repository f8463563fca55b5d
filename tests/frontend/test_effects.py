"""Assignments to objects, warnings, logging and libraries that look at their caller."""

import contextlib
import copy
import dataclasses
import logging
import math
import sys
import warnings

import numexpr
import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body

import taut

X = np.linspace(0.5, 2, 12).reshape(3, 4)
log = logging.getLogger(__name__)


class Wave:
    def __init__(self):
        self.now, self.before, self.speed, self.time, self.steps = X.copy(), X / 2, X / 3, 0.0, 0

    def step(self, dt):
        self.speed *= 0.5
        self.now, self.before = 2 * self.now - self.before + self.speed, self.now
        self.time += dt
        self.steps += 1
        return self.now * self.time


def test_a_replay_assigns_attributes():
    fused, ours, theirs = taut.fuse(Wave.step), Wave(), Wave()
    for _ in range(5):
        now, speed = ours.now, ours.speed
        assert_same(fused(ours, 0.25), theirs.step(0.25))
        assert_same(vars(ours), vars(theirs))
        assert ours.before is now
        assert ours.speed is speed
    assert not runs_body(fused, ours, 0.25)


def test_two_objects_may_become_one():
    def f(first, second):
        first.now = first.now + 1
        return second.now * 2

    fused, wave = taut.fuse(f), Wave()
    assert_same(fused(Wave(), Wave()), X * 2)
    assert_same(fused(wave, wave), (X + 1) * 2)


def test_assignments_before_an_error_stay_and_later_ones_do_not_happen():
    def f(wave, index):
        wave.time = 1.0
        picked = wave.now[index]
        wave.steps = 1
        return picked

    fused = taut.fuse(f)
    fused(Wave(), np.array([0]))
    with pytest.raises(IndexError):
        fused(wave := Wave(), np.array([9]))
    assert (wave.time, wave.steps) == (1, 0)


def test_outside_code_sees_an_assignment():
    def f(wave):
        wave.now = wave.now * 2
        return copy.copy(wave).now

    assert_same(taut.fuse(f)(Wave()), X * 2)


def test_a_frozen_object_refuses_an_assignment():
    def f(state):
        state.values += 1

    state = dataclasses.make_dataclass("State", ["values"], frozen=True)(X.copy())
    with pytest.raises(dataclasses.FrozenInstanceError):
        taut.fuse(f)(state)
    assert_same(state.values, X + 1)


def test_updates_of_the_arrays_in_a_dict_are_replayed():
    def descend(weights, gradients):
        for name in weights:
            weights[name] -= 0.1 * gradients[name]

    agrees(descend, {"a": X, "b": X[0]}, {"a": X * 2, "b": X[1]})


def test_a_muted_logger_is_replayed_until_its_level_changes(caplog):
    def f(x):
        log.debug("total %s", x.sum())
        return x * 2

    fused = agrees(f, X)
    assert not runs_body(fused, X)
    with caplog.at_level(logging.DEBUG, __name__):
        fused(np.ones_like(X))
    (record,) = caplog.records
    assert (record.getMessage(), record.funcName, record.pathname) == ("total 12.0", "f", __file__)
    assert record.lineno == f.__code__.co_firstlineno + 1


@pytest.mark.parametrize("level", [1, 2])
def test_a_warning_names_the_users_line(level):
    def f(x):
        warnings.warn("careful", stacklevel=level)
        return x * 2

    with pytest.warns(UserWarning, match="careful") as caught:
        [function(X) for function in (f, taut.fuse(f))]
    assert (caught[0].filename, caught[0].lineno) == (caught[1].filename, caught[1].lineno)


def test_a_library_can_read_the_bodys_variables():
    def f(x):
        doubled = x * 2  # noqa: F841
        return numexpr.evaluate("doubled + x")

    agrees(f, X, mode="re-run")


def test_a_numpy_integer_repeats_a_list():
    assert taut.fuse(lambda x: [0] * x.argmax())(X) == [0] * 11


def test_math_on_a_computed_number_is_replayed_and_keeps_its_errors():
    fused = agrees(lambda x: x / math.sqrt(max(float(x.sum()), -1.0)) + float(x.max()) ** 0.5, X)
    with pytest.raises(ValueError, match=r"math domain error|expected a nonnegative input"):
        fused(-X)


def test_a_diagonal_is_filled_in_a_kernel():
    agrees(lambda x: np.fill_diagonal(x, np.inf), X)
    assert not taut.explain(lambda x: np.fill_diagonal(x, np.inf), X).outside


def test_numpy_takes_over_from_a_failed_engine_unless_it_is_being_debugged(monkeypatch):
    monkeypatch.setattr("taut.backend.plans.make_plan", None)
    with pytest.raises(SystemError, match="failed to compile"):
        taut.fuse(lambda x: x * 2)(X)
    monkeypatch.delenv("TAUT_DEBUG")
    assert_same(taut.fuse(lambda x: x * 2)(X), X * 2)


@pytest.mark.parametrize("step", ["taut.backend.plans.make_plan", "taut.frontend.regions.optimise"])
def test_what_fails_to_compile_is_seldom_tried_again(step, monkeypatch):
    monkeypatch.delenv("TAUT_DEBUG")
    fused, tries = taut.fuse(lambda x: x * 2), []
    with monkeypatch.context() as patch:
        patch.setattr(step, lambda *_: tries.append(step))
        for _ in range(200):
            assert_same(fused(X), X * 2)
    assert 2 <= len(tries) <= 16
    for _ in range(200):
        fused(X)
    assert not runs_body(fused, X)


def test_a_function_nested_past_the_recursion_limit_is_left_to_cpython(monkeypatch):
    monkeypatch.delenv("TAUT_DEBUG")
    branches = "".join(f"    elif x[0, 0] < {k / 500}: y = x * {k}\n" for k in range(300))
    exec(f"def f(x):\n    if x[0, 0] < 0: y = x\n{branches}    return y", scope := {})
    assert_same(taut.fuse(scope["f"])(X), X * 251)
    assert taut.explain(scope["f"], X).mode == "numpy"


@dataclasses.dataclass
class Fit:
    residuals: np.ndarray
    worst: int
    label: str = "fit"

    def doubled(self):
        return self.residuals * 2


def test_a_replay_makes_a_new_object_at_each_call():
    def f(x):
        fit = Fit(x - x.mean(), int(x.argmax()))
        return fit, fit, fit.residuals + 1

    fused = taut.fuse(f)
    (first, same, _), (second, _, more) = fused(X), fused(-X)
    assert first is same
    assert_same((vars(first), vars(second), more), (vars(f(X)[0]), vars(f(-X)[0]), f(-X)[2]))
    assert not runs_body(fused, X)
    agrees(lambda x: Fit(x + 1, 0).doubled(), X)


def test_a_computed_integer_is_pythons():
    agrees(lambda x: (int((x > 1).sum()) / x.size, x.argmin().item()), X)
    agrees(lambda x: int(x.argmax()) * 2**62, X)
    with pytest.raises(OverflowError):
        taut.fuse(lambda x: x.astype("u1") + int(x.astype(int).sum() * 100))(X)


def test_a_set_is_read_afresh():
    modes = {"double"}
    fused = agrees(lambda x, mode: x * 2 if mode in modes else x + 0, X, "double")
    modes.clear()
    assert_same(fused(X, "double"), X)


def test_errstate_does_not_end_a_replay():
    def f(x, rows):
        assert (x > 0).all()
        with np.errstate(divide="ignore"):
            return 1 / x[rows]

    assert not taut.explain(agrees(f, X, np.array([2, 0])), X, np.array([2, 0])).outside


def test_a_context_manager_sees_the_error_of_a_gather():
    def f(x, rows):
        with contextlib.suppress(IndexError):
            x = x[rows]
        return x + 1

    agrees(f, np.ones((3, 30_000)), np.array([5]), mode="numpy")


def test_a_library_outside_this_environment_is_left_as_it_is():
    source = "def peek(n):\n    for _ in range(n):\n        pass\n    return sys._getframe(1).f_code.co_name"
    library = {"sys": sys, "__name__": "library"}
    exec(compile(source, "/home/user/.local/lib/python3/site-packages/library.py", "exec"), library)
    peek = library["peek"]

    def f(x):
        y = np.exp(x) * 2 + x
        return y + 1, peek(1)

    agrees(f, X, mode="re-run")


def integers_below(rng, count):
    drawn = np.zeros(500, int)
    for i in range(len(drawn)):
        drawn[i] = rng.integers(-5, count - 5) + (rng.random() < 0.5 if i % 3 == 0 else 0)
    return drawn, rng.integers(0, count, 101), rng.bit_generator.state


def test_integers_of_any_range_follow_the_stream():
    fused = taut.fuse(integers_below)
    for count in (1, 7, 2**31 + 5, 2**32 - 1, 2**32, 2**32 + 1, 2**60):
        assert_same(fused(np.random.default_rng(1), count), integers_below(np.random.default_rng(1), count), 0)
