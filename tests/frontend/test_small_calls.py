"""Library calls, comprehensions and iterators that become loops of their own."""

import bisect
import itertools
import math

import numpy as np
import pytest
from frontend.checking import agrees, assert_same, runs_body
from frontend.loops import load

import taut

NAMES = {"bisect": bisect, "itertools": itertools, "math": math}
IN_A_LOOP = [
    "np.searchsorted(t, A[i, 0])",
    "np.searchsorted(t, t[i], side='right') + np.searchsorted(t[:i % 3], 0.5)",
    "np.searchsorted(t.astype('f4'), t[i])",
    "np.interp(A[i, 1], t, t * t) + np.interp(t[i], t, -t)",
    "np.sort(A[i])[i % 12] + np.sort(K[i])[2]",
    "np.argsort(A[i])[3] + np.argsort(K[i] * 6 + np.arange(6))[1]",
    "np.roll(A[i], 5 - i)[1] + np.delete(A[i], i % 24 - 12)[4]",
    "bisect.bisect_left(t, A[i, 2]) + bisect.bisect(t, t[i], 2, 40) + math.gcd(i - 9, K[i, 0] * 6)",
    "(3 in K[i]) + A.flat[i * 7] + round(A[i, 3], 2) + (A, A[::-1])[i % 2][i, 0]",
    "sum([v * (j - k) for (j, k), v in np.ndenumerate(K[: i + 1])])",
    "sum([j * k * k for j, k in itertools.product(range(i), range(3, 0, -1))])",
    "sum([j * j * k for j, k in itertools.combinations(range(1, 3 * i, 2), 2)])",
]
WHOLE = [
    "for i in range(30): A[[i, 0]] = A[[0, i]]",
    "for i in range(30): A[i, K[i]] += np.arange(6)",
    "for i in range(30): A[i, [i % 12, -1, 3]] = i; A.flat[i::13] += 1",
    "return np.array([[A[i % 30, 0] * x for x in t] for i in range(99)])",
    "return np.array([A[: i % 9].sum(axis=0) for i in range(99)]), np.asarray([(i, x) for i, x in enumerate(t)])",
    "out = []\n    for i in range(30): out.append((i, A[i, 0] if i > 3 else 1))\n    return np.array(out)",
    "out = []\n    for i in range(30): out.append([i, K[i, 1]])\n    return out, np.array(out)",
]


def arguments():
    rng = np.random.default_rng(0)
    a = rng.uniform(-0.2, 1.2, (30, 12))
    a[4, :3], a[7, 1] = np.nan, np.inf
    return a, rng.integers(0, 12, (30, 6)), np.repeat(np.sort(rng.random(25)), 2)


def function_of(body):
    scope = load(f"def f(A, K, t):\n    {body}\n")
    scope |= NAMES
    return scope["f"]


@pytest.mark.parametrize("call", IN_A_LOOP)
def test_a_small_call_in_a_loop_compiles(call):
    agrees(function_of(f"out = np.zeros(30)\n    for i in range(30): out[i] = {call}\n    return out"), *arguments())


@pytest.mark.parametrize("body", WHOLE)
def test_rows_are_moved_and_gathered_in_compiled_code(body):
    agrees(function_of(body), *arguments())


@pytest.mark.parametrize(
    "body",
    [
        "x = np.zeros(2)\n    return np.array([np.add(x, i, out=x) for i in range(30)])",
        "return np.array([i if i < 20 else 0.5 for i in range(30)])",
        "out = []\n    for i in range(30): out.append(i if K[i, 0] < 99 else 0.5)\n    return np.array(out)",
        "out = []\n    for i in range(30):\n        out.append([i, 0])\n        out[-1][1] += 1\n    return out",
        "return np.array([np.argsort(k // 4) for k in K])",
        "for i in range(30): A[i, [0, i]] = -1",
        "for j, k in itertools.combinations(range(20), 2): A[j, k] = 0",
    ],
)
def test_the_unusual_cases_keep_their_meaning(body):
    def outcome(function, given):
        try:
            return function(*given), given
        except IndexError as error:
            return str(error), given

    function = function_of(body)
    assert_same(outcome(taut.fuse(function), arguments()), outcome(function, arguments()))


def test_the_argument_of_a_call_in_cpython_is_still_fused():
    order = []

    class Sink:
        @property
        def take(self):
            order.append("callee")
            return lambda *args, **kwargs: repr((args, kwargs))

    def function(x, sink):
        return sink.take(order.pop(), np.sqrt(x * x + 9) - 1, last=order.append(x.size) or 2 * x + 1)

    x = np.array([0.0, 4.0])
    assert taut.fuse(function)(x, Sink()) == function(x, Sink())
    assert order == [2, 2]

    def repeated(x):
        return itertools.repeat(np.sqrt(x * x + 9) - 1)

    assert taut.explain(repeated, x).kernels


def sieve(n):
    is_prime = np.ones(n, bool)
    for i in range(2, n):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return is_prime


def unpacks(n):
    x = np.arange(float(n))
    for i in range(n - 2):
        a, b, c = sorted(-x[i : i + 3])
        x[i], _ = x[i + 1 : i + 3] + a * b - c
    return x


@pytest.mark.parametrize("function", [sieve, unpacks])
def test_slices_whose_step_or_length_only_the_program_knows(function):
    assert not runs_body(agrees(function, 99), 99)


def test_a_weighted_choice_is_numpys():
    def chain(rng, table):
        states = [0]
        for _ in range(500):
            states.append(rng.choice(4, p=table[states[-1]]))
        return states, rng.random()

    table = np.random.default_rng(0).dirichlet(np.ones(4), 4)
    fused = taut.fuse(chain)
    assert_same(fused(np.random.default_rng(1), table), chain(np.random.default_rng(1), table))
    assert not runs_body(fused, np.random.default_rng(1), table)
    with pytest.raises(ValueError, match="sum to 1"):
        fused(np.random.default_rng(1), table * 2)
