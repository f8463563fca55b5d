"""What `taut.grad` takes, and what kind of expression it gives."""

import numpy as np
import pytest

import taut
from taut import graph

x, y = taut.placeholder("x", (3,)), taut.placeholder("y", (3,))


def at(expr, **values):
    return np.asarray(expr.eval(**{name: np.array(value, "float32") for name, value in values.items()})).tolist()


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (x * y, "y"),
        (x * x, "2 * x"),
        (x**3, "3 * x ** 2"),
        (y - x * y, "-y"),
        ((x * y).mean() * 3, "y"),
        (np.exp(x * x), "2 * exp(x * x) * x"),
        (4 * (x * x), "8 * x"),
        (x / y, "1 / y"),
        (np.exp(x) + 1, "exp(x)"),
        (np.sin(x * 2).sum(), "2 * cos(x * 2)"),
        (np.where(y > 0, x * y, x), "where(y > 0, y, 1)"),
    ],
)
def test_it_is_simplified(expr, text):
    assert str(taut.grad(expr, x)).replace(".0", "") == text


def test_it_shares_the_forward_values():
    hidden = np.tanh(x * y)
    nodes = graph.topological([taut.grad(hidden.sum(), x).node])
    assert [node for node in nodes if node.op.name == "tanh"] == [hidden.node]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_it_keeps_the_dtype(dtype):
    z = taut.placeholder("z", ("n",), dtype)
    for loss in (z.mean(), (2**z + z**3).max(), np.where(z > 0, z, 0.5).std(), (z * np.ones(1)).sum()):
        assert taut.grad(loss, z).schema == z.schema
    nodes = graph.topological([taut.grad((2**z + z**3 + np.maximum(z, 0)).max(), z).node])
    assert dtype == "float64" or not any(node.dtype == np.float64 and node.ndim for node in nodes)


def test_no_nan_comes_through_a_discarded_side():
    root = np.sqrt(x)
    assert at(taut.grad(np.where(x > 0, x * np.log(x), 0), x), x=[-1, 0, 1]) == [0, 0, 1]
    assert at(taut.grad(np.where(x > 0, root, 0) + np.where(x > 2, root, 0), x), x=[-1, 1, 4]) == [0, 0.5, 0.5]
    assert at(taut.grad(np.where(x[::-1] > 0, root[::-1], 0), x), x=[-1, 0, 1]) == [0, 0, 0.5]
    assert at(taut.grad(np.sqrt(np.maximum(x, 0)), x), x=[-1, -2, 1]) == [0, 0, 0.5]
    assert at(taut.grad(taut.grad(np.where(x > 0, root, 0), x), x), x=[-1, 0, 1]) == [0, 0, -0.25]
    rows, w = np.array([[1, 4, 9], [-1, 0, 0]], "float32"), taut.variable("w", np.ones(3, "float32"))
    assert at(taut.grad(np.where(rows[:, 0] > 0, np.sqrt(taut.tensor(rows)) @ w, 0), w)) == [1, 2, 3]


def test_a_nan_that_counts_is_kept():
    assert np.isnan(at(taut.grad(np.where(x < 0, np.sqrt(x), 0), x), x=[-1, 1, 1])).tolist() == [True, False, False]


def test_corners():
    assert at(taut.grad(x.max(), x), x=[2, 1, 2]) == [0.5, 0, 0.5]
    assert at(taut.grad(np.maximum(x, 0), x), x=[-1, 0, 1]) == [0, 0.5, 1]
    assert at(taut.grad(abs(x), x), x=[-1, 0, 1]) == [-1, 0, 1]
    assert at(taut.grad(x**y, x), x=[0, 0, -2], y=[0, 1, 2]) == [0, 1, -4]
    assert at(taut.grad(x**y, y), x=[0, 0, 1], y=[1, 2, 2]) == [0, 0, 0]


def test_the_forms_of_wrt():
    hidden, t = x * 2, taut.tensor(np.array([1, 2, 3], "float32"))
    loss = (hidden * y * t).sum()
    by_name = taut.grad(loss, {"first": "x", "inner": hidden, "tensor": t})
    assert at(by_name["first"], y=[1, 1, 1]) == [2, 4, 6]
    assert at(by_name["inner"], y=[1, 1, 1]) == [1, 2, 3]
    assert at(by_name["tensor"], x=[1, 2, 3], y=[1, 1, 1]) == [2, 4, 6]
    assert at(taut.grad(y.sum(), x)) == [0, 0, 0]
    assert at(taut.grad(x * taut.placeholder("x", (3,)), x), x=[1, 2, 3]) == [2, 4, 6]


def test_it_accepts_the_placeholders_that_it_no_longer_reads():
    slope, ones, values = taut.grad(x * y, x), np.ones(3, "float32"), np.float32([1, 2, 3])
    assert at(slope, x=ones, y=values) == at(slope, y=values) == [1, 2, 3]
    assert at(taut.grad(slope, y), x=ones, y=ones) == [1, 1, 1]
    by_name, by_position = taut.compile(slope), taut.compile(taut.grad(2 * x, x))
    for _ in range(3):
        assert (by_name(x=ones, y=values).tolist(), by_position(values).tolist()) == ([1, 2, 3], [2, 2, 2])
    with pytest.raises(taut.ExpressionError, match="no placeholder is named 'z'"):
        slope.eval(x=ones, y=ones, z=ones)
    with pytest.raises(taut.ExpressionError, match="no value was given for 'y'"):
        slope.eval(x=ones)


def test_a_gradient_that_needs_only_a_length():
    z = taut.placeholder("z", ("n",))
    assert at(taut.grad(z.mean(), z), z=[7, 8]) == [0.5, 0.5]
    assert at(taut.grad(taut.grad(z.mean() ** 2, z).sum(), z), z=[7, 8]) == [1, 1]


def test_deep_and_shared_graphs_take_linear_work():
    value = x
    for _ in range(2000):
        value = np.sin(value) + value
    assert len(graph.topological([taut.grad(value, x).node])) < 6 * 2000


class Swish(taut.Op):
    def define(self, x):
        return x / (1 + np.exp(-x))


class Opaque(taut.Op):
    def compute(self, x):
        return x * x


class Square(Opaque):
    def gradient(self, g, result, x):
        return g * 2 * x


def test_users_operations():
    assert at(taut.grad(taut.Expr(Swish(x)), x), x=[0, 0, 0]) == [0.5] * 3
    assert at(taut.grad(taut.Expr(Square(x)) * 3, x), x=[1, 2, 3]) == [6, 12, 18]
    with pytest.raises(taut.ExpressionError, match=r"Opaque at .*test_grad.py:\d+ has no derivative"):
        taut.grad(taut.Expr(Opaque(x)), x)


@pytest.mark.filterwarnings("ignore:the assignment")
def test_refusals():
    w = taut.variable("w", np.ones(3, "float32"))
    for expr, wrt, message in [
        (x > 0, x, "the expression must have a real floating-point dtype"),
        (x, taut.placeholder("k", (), "int32"), "`wrt` must have"),
        (np.sin, x, "call the function on placeholders"),
        (x, "z", "nothing is named 'z'"),
        (x, np.ones(3), "holds a copy of any ndarray"),
        (abs(x * 1j), x, "has complex values"),
        (w.assign(w * x), x, "assign at .* has no derivative"),
    ]:
        with pytest.raises(taut.TautError, match=message):
            taut.grad(expr, wrt)
