"""Gradients against central finite differences, in float64."""

import numpy as np
import pytest

import taut
from taut import graph
from taut.gradients import elementwise
from taut.graph import reference
from taut.planner.primitives import COSTS
from taut.tensors import wrap

# These have no floating-point result, so no gradient reaches them.
DISCRETE = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isinf", "isfinite"}
DISCRETE |= {"signbit", "invert", "left_shift", "right_shift", "bitwise_count", "logical_not"}
DISCRETE |= {f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")}
COMPOSITES = {*elementwise.RULES, *elementwise.STEPS} - set(COSTS)  # tested through the functions that build them
WITHOUT_DERIVATIVE = {"bitcast"}  # the bits of a float are no function of its value to first order


def values_of(exprs, arrays):
    """Through NumPy alone, which keeps the thousands of evaluations here quick."""
    dependencies = taut.tensors.evaluation.Dependencies([expr.node for expr in exprs])
    given = [arrays[name] for name in dependencies.placeholders]
    outputs, inputs = dependencies.bind(given, "test")
    return reference.evaluate(outputs, dict(zip(inputs, given, strict=True)))


def check(function, *arrays, named=False, order=2):
    """Compare slopes along random directions, of a weighted sum of the result and then of its gradient."""
    generator = np.random.default_rng(0)
    given = {f"x{k}": array for k, array in enumerate(arrays)}
    shapes = [[f"n{dim}" if named and dim > 1 else dim for dim in array.shape] for array in arrays]
    inputs = [taut.placeholder(name, shape, "float64") for name, shape in zip(given, shapes, strict=True)]
    result = function(*inputs)
    for _ in range(order):
        loss = np.sin(result * generator.uniform(0.5, 1, values_of([result], given)[0].shape)).sum()
        gradients = taut.grad(loss, inputs)
        for (name, array), x, gradient in zip(given.items(), inputs, gradients, strict=True):
            assert (gradient.ndim, gradient.dtype) == (x.ndim, x.dtype)
            (actual,) = values_of([gradient], given)
            assert actual.shape == array.shape
            step = generator.normal(size=array.shape) * 1e-6
            above, below = (values_of([loss], given | {name: array + sign * step})[0] for sign in (1, -1))
            assert (actual * step).sum() == pytest.approx((above - below) / 2, rel=1e-4, abs=1e-12)
        result = gradients[0]


def uniform(*shape, low=0.2, high=0.9):
    return np.random.default_rng([*shape, int(high * 100)]).uniform(low, high, shape)


def test_every_primitive_has_a_rule_or_a_reason():
    assert set(COSTS) - {*elementwise.RULES, *elementwise.STEPS} == DISCRETE | WITHOUT_DERIVATIVE


@pytest.mark.parametrize(
    "name", sorted({*elementwise.RULES, *elementwise.STEPS} - {"astype", "where", "ldexp", *COMPOSITES})
)
def test_elementwise(name):
    operands = [uniform(3, 4) + (name == "arccosh"), uniform(4, high=0.8)]
    if name in ("absolute", "fabs", "copysign", "remainder", "fmod", "arctan2", "cbrt"):
        operands = [x * np.array([1, -1, -1, 1]) ** (k + np.arange(4) // 2) for k, x in enumerate(operands)]
    operation = graph.elementwise.WATCH_FINITE if name == "watch_finite" else lambda *args: graph.apply(name, *args)
    count = getattr(getattr(np, name, None), "nin", 1)
    check(lambda *inputs: wrap(operation(*(x.node for x in inputs))), *operands[:count])


def updated(x, key, value):
    result = x * 1.5
    result[key] = value
    return result


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


INDEX = np.array([2, 0, 2, -1])
ONE_OPERAND = {
    **{f"{name} {axis}": lambda x, name=name, axis=axis: getattr(x, name)(axis=axis)
       for name in ("sum", "mean", "var", "std", "prod", "max", "min") for axis in (None, 1, (0, 2))},
    "kept": lambda x: x / x.sum(axis=(0, 1), keepdims=True),
    "sum of a sum": lambda x: x.sum(axis=1).sum(axis=0) + x.sum(),
    "cumsum": lambda x: x.cumsum(axis=1),
    "cumprod": lambda x: x.cumprod(axis=-1),
    "slices": lambda x: x[1:, ::-2, None, -1] * x[:-1, ::2, None, 0],
    "first row": lambda x: x[:1] - x,
    "new axis": lambda x: x[:, None],
    "transpose": lambda x: x.transpose(2, 0, 1),
    "reshape": lambda x: x.reshape(-1, x.shape[1]),
    "broadcast": lambda x: np.broadcast_to(x[:, None], (2, x.shape[0], 3, *x.shape[1:])),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, axis=1),
    "concatenate": lambda x: np.concatenate([x, x[:, 1:] ** 2, x], axis=1),
    "gather": lambda x: x[INDEX],
    "gather of two": lambda x: x[INDEX[:, None], :, [1, 1]],
    "update": lambda x: updated(x, np.s_[1:, :, 0], x[0, :, 1]),
    "scatter": lambda x: updated(x, np.s_[INDEX, 1, 2], x[0, INDEX, 0] * np.arange(4)),
    "where": lambda x: np.where(x > 0.5, np.log(x - 0.5), x * x),
    "masked sum": lambda x: np.where(x[..., 0] > 0.5, np.sqrt(x[..., :1] - 0.5 + 0 * x).sum(axis=-1), 0),
    "clip": lambda x: np.clip(x, 0.4, 0.7),
    "ldexp": lambda x: np.ldexp(x, 2),
    "powers": lambda x: x**2 + x**3 + 2**x + x**0.5 + x**-1,
    "softmax": softmax,
    "sinc": np.sinc,
    "logistic curves": lambda x: x[0] / (x + x[1] * np.exp(-x[2])) + np.log10(x[0] / 2**x - np.exp2(-9 * x) + 3),
    "shares": lambda x: np.exp(x) / (np.exp(x) + np.exp(x[0])) + (10**x - x[0]) ** -1.5 + np.log1p(x * np.exp(x[0])),
    "hyperbolic": lambda x: np.log(np.cosh(x)) + 1 / np.sinh(x) ** 2 + x / np.expm1(x) + np.log(3 - np.exp(x)),
    "squared roots": lambda x: np.hypot(x, x[0]) ** 2 + np.sqrt(x) ** 2 + x.std(axis=0) ** 2,
    "sort": lambda x: np.sort(x, axis=1),
    "median": lambda x: np.median(x, axis=1) + np.median(x, axis=(0, 2))[0],
    "quantile": lambda x: np.quantile(x, [0.3, 1], axis=0, keepdims=True),
    "interp": lambda x: np.interp(x, np.cumsum(x[0, 0]) / 3, x[1, 1]),
    "norm": lambda x: np.linalg.norm(x, axis=1),
    "einsum": lambda x: np.einsum("abc,adc,d->db", x, x, x[0, :, 0]),
    "average": lambda x: np.average(x, axis=0, weights=x * x),
}  # fmt: skip


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("name", ONE_OPERAND)
def test_views_gathers_and_reductions(name, named):
    check(ONE_OPERAND[name], uniform(3, 4, 5), named=named)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 4), (4, 2)), ((4,), (4, 2)), ((3, 4), (4,)), ((4,), (4,)), ((5, 3, 4), (4, 2)), ((4,), (5, 4, 2)),
     ((5, 1, 3, 4), (2, 4, 3))],
)  # fmt: skip
def test_matmul(left, right, named):
    operands = uniform(*left), uniform(*right, high=0.8)
    check(lambda a, b: a @ b, *operands, named=named)
    check(lambda a, b: np.where(a @ b > 1.1, np.sqrt(a) @ b, 0), *operands, named=named, order=1)


@pytest.mark.parametrize("shape", [(), (1,), (4,), (3, 1), (1, 1, 4), (2, 1, 1)])
def test_broadcasting(shape):
    check(lambda a, b: (a + b).sum(axis=-1) * (b - a * b).mean(), uniform(*shape), uniform(3, 4, high=0.8))


@pytest.mark.parametrize("zeros", [[1], [0, 2], [1, 2, 3]])
def test_products_of_zeros(zeros):
    values = uniform(5)
    values[zeros] = 0
    check(lambda x: x.prod(), values, order=3)
    check(lambda x: x.cumprod(), values, order=3)


def definite(a):
    return a @ a.mT + np.eye(a.shape[-1])


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 6, 6)])
def test_small_matrices(shape):
    a = uniform(*shape) + 2 * np.eye(shape[-1])
    for function in (np.linalg.inv, lambda a: np.log(np.linalg.det(a)), np.linalg.cholesky):
        check(function, a)
    check(lambda a: np.linalg.cholesky(definite(a), upper=True), a)
    for right in (shape[-1:], (shape[-1], 2), (3, 1, shape[-1], 2)):
        check(np.linalg.solve, a, uniform(*right))


def test_the_determinant_of_a_singular_matrix():
    check(np.linalg.det, np.arange(9.0).reshape(3, 3), order=1)
