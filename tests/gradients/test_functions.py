"""`grad` and `value_and_grad` of NumPy functions."""

import math
import pickle
from collections import namedtuple

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import taut

POINT = np.array([-1.2, 1, 0.5])
SCALE = 1.0


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("function", [rosenbrock, taut.fuse(rosenbrock)])
def test_it_fits_scipys_minimize(function):
    value, gradient = taut.value_and_grad(function)(POINT)
    assert (type(value), type(gradient), gradient.flags.writeable) == (np.float64, np.ndarray, True)
    np.testing.assert_allclose([value, *gradient], [rosenbrock(POINT), *scipy.optimize.rosen_der(POINT)])
    assert scipy.optimize.minimize(taut.value_and_grad(function), POINT, jac=True).x == pytest.approx([1, 1, 1], 1e-4)


def test_a_likelihood_with_data():
    def loss(theta, counts, prior=0.0):
        rate = np.exp(theta[0])
        return (rate - counts * theta[0] + scipy.special.gammaln(counts + 1)).sum() + prior * theta @ theta

    fit = scipy.optimize.minimize(taut.value_and_grad(loss), [0], args=(np.array([1, 2, 6]),), jac=True)
    assert np.exp(fit.x) == pytest.approx([3], 1e-5)
    slope = taut.grad(loss)
    assert [slope(np.ones(1), np.zeros(1), prior=k)[0] - math.e for k in range(6)] == pytest.approx(range(0, 12, 2))


def test_it_is_never_stale(monkeypatch):
    weights, settings = np.ones(3), {"power": 2}
    slope = taut.grad(lambda x: SCALE * (weights * x ** settings["power"]).sum())
    for _ in range(5):
        assert slope(POINT).tolist() == (2 * POINT).tolist()
    weights[1] = 5
    assert slope(POINT)[1] == 10
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert slope(POINT)[1] == 30
    settings["power"] = 3
    assert slope(POINT)[1] == 45
    weights = np.zeros(2, "float32")
    assert slope(np.ones(2, "float32")).tolist() == [0, 0]


def test_branches_and_loops_follow_the_values():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-12:
            x = (x + a / x) / 2
        return x if a > 1 else -x

    slope = taut.grad(root)
    assert [slope(a) for a in (4.0, 0.25, 4.0, 16.0)] == pytest.approx([0.25, -1, 0.25, 0.125])
    assert taut.grad(lambda x: np.log(x[x > 0]).sum())(POINT).tolist() == [0, 1, 2]
    assert taut.grad(lambda x: max(x) * x[int(x.argmin())])(POINT).tolist() == [1, -1.2, 0]


def test_arguments_and_results_of_several_forms():
    pair = namedtuple("pair", "w b")

    def loss(params, x, layers):
        y = (params["first"].w * x + params["first"].b).sum() * layers[0]
        return y, {"double": y * 2, "note": "kept"}

    args = {"first": pair(np.float32([1, 2]), 3.0)}, np.float32([4, 5]), [2.0]
    (value, aux), (by_layers, by_params) = taut.value_and_grad(loss, (-1, 0), has_aux=True)(*args)
    assert (value, aux, by_layers, by_params["first"].b) == (40, {"double": 80, "note": "kept"}, [20], 4)
    assert by_params["first"].w.dtype == np.float32 and by_params["first"].w.tolist() == [8, 10]
    assert taut.grad(loss, 1, has_aux=True)(*args)[0].tolist() == [2, 4]
    assert [x.tolist() for x in taut.grad(lambda a, b: a @ a, argnums=(0, 1))(POINT, POINT)] == [[-2.4, 2, 1], [0] * 3]
    assert taut.grad(lambda x: 1.5)(POINT).tolist() == [0, 0, 0]
    assert pickle.loads(pickle.dumps(taut.grad(rosenbrock)))(np.ones(2)).tolist() == [0, 0]


def test_writes_reach_neither_the_argument_nor_the_gradient():
    def loss(x):
        x[1:] *= 2
        return x @ x

    def by_steps(x):
        x, totals = np.asarray(x), np.zeros(3)
        for k in range(3):
            totals[k] = x[k] * k
        return np.array([totals.sum(), x[0]]).prod()

    point = np.ones(3)
    assert taut.grad(loss)(point).tolist() == [2, 8, 8] and point.tolist() == [1, 1, 1]
    assert taut.grad(by_steps)(point).tolist() == [3, 1, 2]


def test_gradients_nest_and_take_expressions():
    assert taut.grad(taut.grad(lambda x: x**3 if x > 0 else x))(2.0) == 12
    assert taut.grad(lambda x: x * taut.grad(lambda y: x + y * x)(1.0))(3.0) == 6
    x = taut.placeholder("x", (3,), "float64")
    assert taut.grad(rosenbrock)(x).eval(x=POINT).tolist() == pytest.approx(scipy.optimize.rosen_der(POINT))


def test_a_value_that_would_lose_its_gradient_is_refused_by_line():
    def swallowing(x):
        try:
            return x[0] * math.gamma(x[1])
        except Exception:
            return x[0]

    for function in (swallowing, lambda x: np.unique(x).sum(), lambda x: x.sum() * math.erfc(x.tolist()[0])):
        with pytest.raises(taut.ExpressionError, match=r"error in grad: the line at .*test_functions.py:\d+ "):
            taut.grad(function)(POINT)
        with pytest.raises(taut.ExpressionError, match="error in grad"):
            taut.grad(function)(taut.tensor(POINT) * 2)


def test_refusals():
    for call, message in [
        (lambda: taut.grad(np.sin)(POINT), "must return one float, but gives 3 float64"),
        (lambda: taut.grad(lambda x: (x, x))(1.0), "must return one float, but gives a tuple"),
        (lambda: taut.grad(np.sum)(np.arange(3)), "must hold real floats, but one is 3 int64"),
        (lambda: taut.grad(np.sum, 1)(POINT), "`argnums` is 1, but 1 arguments"),
        (lambda: taut.grad(np.sum, has_aux=True)(POINT), "must return a pair"),
        (lambda: taut.grad(taut.placeholder("x", ())), "an expression takes `wrt`"),
        (lambda: taut.value_and_grad(taut.placeholder("x", ())), "it takes a function"),
    ]:
        with pytest.raises(taut.TautError, match=message):
            call()
