import numpy as np
import pytest
from frontend.checking import assert_same

import taut

X = np.linspace(0, 1, 4000).reshape(40, 100)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def test_a_replay_lists_its_kernel():
    explanation = taut.explain(taut.fuse(softmax), X)
    (kernel,) = explanation.steps
    assert (explanation.mode, kernel.kind, kernel.results) == ("replay", "kernel", ("40x100 float64",))
    assert {"max", "exp", "sum"} <= set(kernel.operations)
    assert "return e / e.sum(axis=-1, keepdims=True)" in str(explanation)
    assert {"x", "np", "exp"} <= set(explanation.guards)
    assert "define" not in str(explanation)
    assert "define" in str(taut.explain(softmax, X, ir=True))


def test_boundaries_and_outside_lines_have_reasons():
    def f(x):
        y = np.sort(x * 2) + 1
        print(end="")
        return y

    explanation, first = taut.explain(f, X), f.__code__.co_firstlineno
    assert (explanation.mode, explanation.why.reason) == ("re-run", "it calls print")
    assert [(step.kind, step.location.line - first) for step in explanation.outside] == [("library", 1), ("python", 2)]
    assert "sort needs it in memory" in explanation.kernels[0].reason


@pytest.mark.parametrize("splits", [False, True])
def test_the_callers_arrays_are_left_alone(splits):
    table = np.ones(100)

    def f(x):
        x += 1
        table[0] = 5
        if splits:
            np.random.default_rng(0).shuffle(x)
            table.sort()

    x = X.copy()
    assert taut.explain(f, x).mode == ("re-run" if splits else "replay")
    assert_same((x, table), (X, np.ones(100)))


def test_plain_numpy_says_why(monkeypatch):
    assert "MaskedArray" in str(taut.explain(softmax, np.ma.array(X)))
    with np.errstate(all="raise"):
        assert "np.errstate" in str(taut.explain(softmax, X))
    monkeypatch.setenv("TAUT_DISABLE", "1")
    assert taut.explain(softmax, X).why.reason == "TAUT_DISABLE is set"
    np.testing.assert_array_equal(taut.fuse(softmax)(X), softmax(X))


def test_formulas_and_expressions():
    assert len(taut.explain("exp(x - max(x, axis=-1, keepdims=True)) * k", x=X, k=2).kernels) == 1
    assert len(taut.explain(taut.tensor(X) * 2 + 1).kernels) == 1
    named = taut.placeholder("x", ("n", 100), "float64") * 2
    assert taut.explain(named, x=X).kernels[0].results == ("40x100 float64",)
    with pytest.raises(taut.ExpressionError, match="give it a value"):
        taut.explain(named)
    with pytest.raises(TypeError, match="expected a function, a formula or an Expr"):
        taut.explain(3)
