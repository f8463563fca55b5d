"""Whatever a function reads can change between calls, and whatever it does happens once in each."""

import collections
import dataclasses
import enum
import functools
import math
import random
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body
from numpy import exp

import taut

X = np.linspace(-1, 1, 7)
K, TABLE, OPTIONS, STAGES = 2, np.arange(7.0), {"gain": 2.0, "bias": 1}, [1.0, 2.0]
SPACE = types.SimpleNamespace(np=np, gain=2.0)
MODULE = types.ModuleType("settings")
MODULE.gain = 2.0
CALLS = 0


def helper(x, power=2, *, offset=0):
    return x**power * K + offset


class Mode(enum.Enum):
    ADD = 1
    MULTIPLY = 2


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    gain: float = 2.0
    mode: Mode = Mode.ADD
    limit = 5

    @property
    def twice(self):
        return 2 * self.gain

    def __call__(self, x):
        y = x + self.weights if self.mode == Mode.ADD else x * self.weights
        return np.minimum(y * self.twice, self.limit)

    @taut.fuse
    def forward(self, x):
        return self(x) + 1


LAYER = Layer(np.arange(7.0))
PARTIAL = functools.partial(helper, offset=1)

READS = {
    "a global": (lambda x: x * K, lambda m: m.setitem(globals(), "K", 3)),
    "a global's type": (lambda x: x.astype("i1") * K, lambda m: m.setitem(globals(), "K", 2.0)),
    "a helper's global": (lambda x: helper(x), lambda m: m.setitem(globals(), "K", -1)),
    "a helper": (lambda x: helper(x), lambda m: m.setitem(globals(), "helper", np.sin)),
    "a helper's code": (lambda x: helper(x), lambda m: m.setattr(helper, "__code__", (lambda x, p: -x).__code__)),
    "a default": (lambda x: helper(x), lambda m: m.setattr(helper, "__defaults__", (3,))),
    "a keyword default": (lambda x: helper(x), lambda m: m.setitem(helper.__kwdefaults__, "offset", 4)),
    "an imported function": (lambda x: exp(x), lambda m: m.setitem(globals(), "exp", np.cos)),
    "a builtin": (lambda x: abs(x), lambda m: m.setitem(globals(), "abs", np.square)),
    "a module's attribute": (lambda x: x * MODULE.gain, lambda m: m.setattr(MODULE, "gain", 0.5)),
    "a namespace": (lambda x: SPACE.np.exp(x) * SPACE.gain, lambda m: m.setattr(SPACE, "gain", 3.0)),
    "an absent attribute": (lambda x: x * getattr(SPACE, "no", 1), lambda m: m.setattr(SPACE, "no", 2, raising=False)),
    "a dict's item": (lambda x: x * OPTIONS["gain"], lambda m: m.setitem(OPTIONS, "gain", 5.0)),
    "an absent item": (lambda x: x * OPTIONS.get("no", 1), lambda m: m.setitem(OPTIONS, "no", 5.0)),
    "a dict's order": (
        lambda x: x[:2] * np.array(list(OPTIONS.values())),
        lambda m: m.setitem(globals(), "OPTIONS", dict(reversed(OPTIONS.items()))),
    ),
    "a list's length": (lambda x: sum(x * s for s in STAGES), lambda m: m.setitem(globals(), "STAGES", [1.0, 2.0, 3])),
    "an array rebound": (lambda x: x + TABLE, lambda m: m.setitem(globals(), "TABLE", np.ones(7))),
    "an array's shape": (lambda x: x * len(TABLE), lambda m: m.setitem(globals(), "TABLE", np.ones(3))),
    "a property": (lambda x: LAYER(x), lambda m: m.setattr(LAYER, "gain", 0.25)),
    "a class attribute": (lambda x: LAYER(x), lambda m: m.setattr(Layer, "limit", 1)),
    "an enum": (lambda x: LAYER(x), lambda m: m.setattr(LAYER, "mode", Mode.MULTIPLY)),
    "a method": (lambda x: LAYER(x), lambda m: m.setattr(Layer, "__call__", lambda self, x: x)),
    "a nested fused method": (lambda x: LAYER.forward(x), lambda m: m.setattr(LAYER, "weights", -np.ones(7))),
    "a partial": (lambda x: PARTIAL(x), lambda m: m.setitem(PARTIAL.keywords, "offset", 9)),
    "math": (lambda x: x * math.sqrt(K) * math.pi, lambda m: m.setitem(globals(), "K", 9)),
}


@pytest.mark.parametrize(("function", "change"), READS.values(), ids=READS)
def test_a_replay_sees_a_change_to(function, change, monkeypatch):
    fused, before = agrees(function, X), function(X)
    assert not runs_body(fused, X)
    change(monkeypatch)
    after = function(X)
    assert after.dtype != before.dtype or not np.array_equal(after, before)
    assert_same(fused(X), after)


def test_cells_and_arrays_changed_in_place():
    gain, table, stages = 2.0, np.ones(7), [1.0]
    fused = agrees(lambda x: x * gain + table + stages[-1], X)
    for step in range(4):
        gain += 1
        table[step] = -step
        stages[0] *= 3
        assert_same(fused(X), fused.__wrapped__(X))
    gain = -0.5
    assert not runs_body(fused, X)  # a value that keeps changing becomes an input


def test_instances_share_a_method():
    first, second = Layer(np.ones(7)), Layer(np.zeros(7))
    assert_same(first.forward(X), first(X) + 1)
    assert not runs_body(Layer.forward, second, X)
    assert_same(second.forward(X), second(X) + 1)


def test_one_array_given_twice_is_told_from_two():
    fused = taut.fuse(lambda a, b: a + 1 if a is b else a - b)
    for b in (X.copy(), X, X.copy(), X):
        assert_same(fused(X, b), fused.__wrapped__(X, b))


@pytest.mark.parametrize("size", [5, 50_000])
def test_effects_happen_once_in_each_call(size, capsys):
    log, counter = [], types.SimpleNamespace(calls=0)

    def noisy(x, rng):
        counter.calls += 1
        y = x * 2 + rng.standard_normal(x.shape) + random.random() + np.random.rand()
        print("peak", y.max() > -100)
        log.append(y[:2])
        y += 1
        return y

    def run(function):
        random.seed(0)
        np.random.seed(0)
        rng = np.random.default_rng(0)
        return [function(np.ones(size), rng) for _ in range(60)]

    assert_same(run(taut.fuse(noisy)), run(noisy))
    assert_same(log[:60], log[60:])
    assert counter.calls == 120
    assert capsys.readouterr().out == "peak True\n" * 120


def test_a_function_that_assigns_a_global_or_a_nonlocal_does_so_at_each_call():
    total = 0

    def count(x):
        global CALLS
        CALLS += 1
        return x + CALLS

    def accumulate(x):
        nonlocal total
        total += 1
        return x + total

    fused, before = taut.fuse(count), CALLS
    assert [fused(np.zeros(1))[0] - before for _ in range(3)] == [1, 2, 3]
    fused = taut.fuse(lambda x: (accumulate(x * 2), total))
    assert [fused(X)[1] for _ in range(3)] == [1, 2, 3]


def test_a_value_is_read_before_other_code_changes_its_source():
    table = np.ones(7)

    def f(x):
        y = x + table
        np.random.default_rng(0).random(out=table)
        return y, x + table

    before, after = taut.fuse(f)(X)
    assert_same((before, after), (X + 1, X + table))


@dataclasses.dataclass
class Result:
    value: object


def test_no_lazy_value_escapes():
    state, queue = types.SimpleNamespace(), collections.deque()

    def f(x):
        state.last, state.items = x * 2, [x * 3]
        queue.append({"sum": x.sum()})
        items = [x + 1]
        state.kept = items
        items.append(x + 2)
        return Result(x * 4), (lambda: x * 5), (x * k for k in (6,))

    result, later, generator = taut.fuse(f)(X)
    escaped = [state.last, *state.items, queue[0]["sum"], *state.kept, result.value, later(), *generator]
    assert_same(escaped, [X * 2, X * 3, X.sum(), X + 1, X + 2, X * 4, X * 5, X * 6])


def test_an_exception_carries_real_values():
    def f(x):
        print(end="")
        raise ValueError(x * 2)

    with pytest.raises(ValueError) as caught:
        taut.fuse(f)(X)
    assert_same(caught.value.args[0], X * 2)


def test_outside_code_may_change_the_bodys_list():
    def f(x):
        parts = [x * 1, x * 2, x * 3]
        random.Random(1).shuffle(parts)
        return np.stack(parts)

    agrees(f, X, mode="re-run")


@pytest.mark.parametrize("effect_first", [False, True])
def test_callbacks_see_real_arrays(effect_first):
    from scipy.optimize import minimize_scalar

    def f(x):
        y = x * 2 + 1
        if effect_first:
            print(end="")
        with ThreadPoolExecutor(2) as pool:
            parts = list(pool.map(lambda k: y * k, range(4)))
        return minimize_scalar(lambda c: ((y - c) ** 2).sum()).x, parts, np.apply_along_axis(lambda r: r * y, 0, y)

    agrees(f, X, mode="re-run")


def test_threads_share_a_fused_function():
    fused = taut.fuse(lambda x, k: (x * k + 1)[x > 0].sum() if k % 2 else x * k)
    cases = [(np.arange(n % 5 + 1.0), n % 3) for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda case: fused(*case), cases)), [fused.__wrapped__(*case) for case in cases])
