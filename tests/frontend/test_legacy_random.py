"""`np.random.rand` and its kin in loops."""

import numpy as np
import pytest
from frontend.checking import assert_same, runs_body

import taut


def seen(function, *args):
    np.random.seed(5)
    np.random.randn()
    try:
        result = function(*args)
    except IndexError as error:
        result = str(error)
    return result, *args, *np.random.get_state()


@pytest.mark.parametrize(
    "call",
    [
        "rand()", "rand(2, 3)", "random() + np.random.randn()", "randn(3)", "normal(k, 0.5)", "uniform(-1, k, size=2)",
        "exponential(2)", "randint(k + 1)", "randint(-3, 2**32 - 3, 2)", "choice(x)", "choice(5)",
        "choice(2, (2, 3), p=[0.25, 0.75])",
        "choice(x[:3], p=[0.5, 0.0, 0.5])", "permutation(k % 20)", "permutation(x[:12].reshape(4, 3))",
        "shuffle(x[k // 2 : k : 9]) or 0",
    ],
)  # fmt: skip
def test_draws_and_the_state_are_numpys(call):
    names = {"np": np}
    exec(f"def f(x):\n for k in range(701):\n  last = np.random.{call}\n  x[k] += np.sum(last)\n return last", names)
    fused = taut.fuse(names["f"])
    assert_same(seen(fused, np.arange(701.0)), seen(names["f"], np.arange(701.0)), rtol=1e-15)
    assert not runs_body(fused, np.arange(701.0))


@pytest.mark.parametrize("shape", [(0,), (1,), (2,), (300,), (70_000,), (9, 4), (5, 0), (3, 2, 2)])
def test_a_generator_shuffles_as_numpys_does(shape):
    def mixed(x, generator):
        generator.shuffle(x[::-1])
        return generator.permutation(x), generator.integers(9), generator.permutation(len(x)), x

    x = np.asfortranarray(np.arange(np.prod(shape), dtype="f4").reshape(shape))
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    assert_same(taut.fuse(mixed)(x.copy("K"), ours), mixed(x.copy("K"), theirs))
    assert ours.bit_generator.state == theirs.bit_generator.state
    assert not x.size or not taut.explain(mixed, x, ours).outside


def test_a_draw_before_an_exception_is_made_once():
    def walk(x, own):
        for k in range(len(x) + 1):
            x[k] = np.random.randn(400)[0] + own.rand()

    fused = taut.fuse(lambda x: walk(x, np.random.RandomState(1)))
    assert_same(seen(fused, np.zeros(9)), seen(fused.__wrapped__, np.zeros(9)), rtol=0)
