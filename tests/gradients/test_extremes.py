"""Derivatives against mpmath, from zero to the ends of each domain, where formulas cancel, overflow or give 0 * inf."""

import itertools
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import taut
from taut import graph
from taut.gradients import elementwise
from taut.graph import reference
from taut.tensors import wrap

SIZES = [1e-30, 1e-12, 1e-4, 0.3, 1 - 2**-23, 1 + 2**-23, 2.5, 9.5, 20, 60, 87, 120, 400, 750, 1e8, 1e18, 1e30]
TOLERANCES = {"float32": 3e-5, "float64": 1e-12}


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


# Each function's first derivative, in mpmath.
UNARY = {
    **dict.fromkeys(("positive", "conjugate"), lambda x: 1),
    **dict.fromkeys(("absolute", "fabs"), mp.sign),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: mp.pi / 180),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: 180 / mp.pi),
    "negative": lambda x: -1,
    "square": lambda x: 2 * x,
    "reciprocal": lambda x: -1 / x**2,
    "sqrt": lambda x: 1 / (2 * mp.sqrt(x)),
    "cbrt": lambda x: 1 / (3 * mp.cbrt(x * x)),
    **dict.fromkeys(("exp", "expm1"), mp.exp),
    "exp2": lambda x: 2**x * mp.ln2,
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * mp.ln2),
    "log10": lambda x: 1 / (x * mp.ln10),
    "log1p": lambda x: 1 / (1 + x),
    "sin": mp.cos,
    "cos": lambda x: -mp.sin(x),
    "tan": lambda x: mp.sec(x) ** 2,
    "arcsin": lambda x: 1 / mp.sqrt(1 - x * x),
    "arccos": lambda x: -1 / mp.sqrt(1 - x * x),
    "arctan": lambda x: 1 / (1 + x * x),
    "sinh": mp.cosh,
    "cosh": mp.sinh,
    "tanh": lambda x: mp.sech(x) ** 2,
    "arcsinh": lambda x: 1 / mp.sqrt(x * x + 1),
    "arccosh": lambda x: 1 / mp.sqrt(x * x - 1),
    "arctanh": lambda x: 1 / (1 - x * x),
    "erf": lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi),
    "erfc": lambda x: -2 * mp.exp(-x * x) / mp.sqrt(mp.pi),
}
BINARY = {
    "add": lambda a, b: (1, 1),
    "subtract": lambda a, b: (1, -1),
    "multiply": lambda a, b: (b, a),
    "divide": lambda a, b: (1 / b, -a / b**2),
    "power": lambda a, b: (b * a ** (b - 1), a**b * mp.log(a)),
    "hypot": lambda a, b: (a / mp.hypot(a, b), b / mp.hypot(a, b)),
    "arctan2": lambda a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "logaddexp": lambda a, b: (sigmoid(a - b), sigmoid(b - a)),
    "logaddexp2": lambda a, b: (sigmoid((a - b) * mp.ln2), sigmoid((b - a) * mp.ln2)),
    "remainder": lambda a, b: (1, -mp.floor(a / b)),
    "fmod": lambda a, b: (1, -int(a / b)),
    "copysign": lambda a, b: (mp.sign(a * (b or 1)), 0),
}
SPECIAL = {
    "gammaln": mp.digamma,
    "ndtr": mp.npdf,
    "log_ndtr": lambda x: mp.npdf(x) / mp.ncdf(x) if x > -1e6 else -x - 1 / x,
    "ndtri": lambda p: 1 / mp.npdf(mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), scipy.special.ndtri(float(p)))),
    "logit": lambda p: 1 / (p * (1 - p)),
    "betaln": lambda a, b: (mp.digamma(a) - mp.digamma(a + b), mp.digamma(b) - mp.digamma(a + b)),
    "xlogy": lambda a, b: (mp.log(b), a / b),
    "xlog1py": lambda a, b: (mp.log1p(b), a / (1 + b)),
}
# These choose or copy an operand's gradient, and compute nothing that could lose it.
SELECTING = {"astype", "watch_finite", "where", "ldexp", "nextafter", "heaviside", "maximum", "minimum", "fmax", "fmin"}


def test_every_rule_is_checked():
    assert set(elementwise.RULES) == {*UNARY, *BINARY, *SELECTING, *SPECIAL, "float_power", "sinc"}


def points(dtype, sizes=SIZES):
    sizes = [*sizes, *([1e-300, 1e150, 1e300] if dtype == "float64" and sizes is SIZES else [])]
    return np.array([0, *sizes, *(-size for size in sizes)], dtype)


def check(function, exact, *operands, order=1, infinite_too=False):
    """Compare wherever the function is finite, and its derivative is a real number in the dtype's range."""
    limits, tolerance = np.finfo(operands[0].dtype), TOLERANCES[operands[0].dtype.name]
    inputs = [taut.placeholder(f"x{k}", x.shape, x.dtype) for k, x in enumerate(operands)]
    value = function(*inputs)
    gradients = taut.grad(value, inputs)
    for _ in range(order - 1):
        gradients = taut.grad(gradients[0], inputs)
    feeds = {x.node: array for x, array in zip(inputs, operands, strict=True)}
    values, *found = reference.evaluate([x.node for x in (value, *gradients)], feeds)
    wrong, compared = [], 0
    for k in np.flatnonzero(np.isfinite(values) | infinite_too):
        at = [float(x[k]) for x in operands]
        with mp.workdps(100):
            try:
                slopes = exact(*map(mp.mpf, at))
            except ZeroDivisionError:
                continue
            for slope, actual in zip(slopes if isinstance(slopes, tuple) else [slopes], found, strict=True):
                if not isinstance(slope, mp.mpc) and abs(slope) < float(limits.max):
                    compared += 1
                    if not abs(float(actual[k]) - slope) <= tolerance * abs(slope) + 200 * float(limits.tiny):
                        wrong.append(f"{actual[k]} at {at}, not {mp.nstr(slope, 9)}")
    assert compared > 4 and not wrong, "\n".join(wrong)


def named(name):
    return lambda *inputs: wrap(graph.apply(name, *(x.node for x in inputs)))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", UNARY)
def test_unary_rules(name, dtype):
    check(named(name), UNARY[name], points(dtype))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", BINARY)
def test_binary_rules(name, dtype):
    values = points(dtype, [1e-30, 1e-4, 0.75, 2, 20, 60, 1e8, 1e30])
    a, b = np.array(list(itertools.product(values, values))).T
    usable = (a > 0) & (abs(b) < 100) if name == "power" else np.ones(len(a), bool)
    check(named(name), BINARY[name], a[usable], b[usable])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name, dtype):
    function, values = getattr(scipy.special, name), points(dtype, [1e-30, 1e-4, 0.75, 5.5, 9.5, 60.5, 1e8, 1e30])
    if function.nin == 1:
        check(function, SPECIAL[name], points(dtype)[points(dtype) > (-0.9 if name == "gammaln" else -np.inf)])
    else:
        check(function, SPECIAL[name], *np.array(list(itertools.product(values[values > 0], repeat=2))).T)


def bump(x):
    return sigmoid(x) * sigmoid(-x)


SIGMOIDS = {
    "sigmoid": taut.sigmoid,
    "by hand": lambda x: 1 / (np.exp(-x) + 1),
    "reciprocal": lambda x: (1 + np.exp(-x)) ** -1,
    "power": lambda x: np.power(1.0 + np.exp(-x), -1.0),
    "odds": lambda x: np.exp(x) / (1 + np.exp(x)),
    "tanh": lambda x: np.tanh(x / 2) / 2,
}
SOFTPLUSES = {
    "logaddexp": lambda x: np.logaddexp(0, x),
    "log1p": lambda x: np.log1p(np.exp(x)),
    "log": lambda x: np.log(1 + np.exp(x)),
}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", SIGMOIDS)
def test_sigmoids(name, dtype):
    check(SIGMOIDS[name], bump, points(dtype))
    far = points(dtype, SIZES[3:])  # beside zero the second derivative is a difference, and good to an absolute error
    check(SIGMOIDS[name], lambda x: bump(x) * -mp.tanh(x / 2), far, order=2)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", SOFTPLUSES)
def test_softplus(name, dtype):
    check(SOFTPLUSES[name], sigmoid, points(dtype), infinite_too=True)
    check(SOFTPLUSES[name], bump, points(dtype), order=2, infinite_too=True)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_other_compositions(dtype):
    x = points(dtype)
    check(lambda x: x / (1 + np.exp(-x)), lambda x: sigmoid(x) + x * bump(x), x[abs(x + 87) > 1])
    check(lambda x: 5 / (2 + 3 * np.exp(-x)), lambda x: 2.5 * bump(x - mp.log(1.5)), x)
    check(lambda x: np.log(np.cosh(x)), mp.tanh, x, infinite_too=True)
    check(lambda x: 1 / np.expm1(x), lambda x: -1 / (2 * mp.sinh(x / 2)) ** 2, x)
    check(np.sinc, lambda x: x and (mp.cospi(x) - mp.sincpi(x)) / x, x[(abs(x) < 3) & (abs(x) > 1e-31) | (x == 0)])


def gradient(function, at, order=1, dtype="float32"):
    value = function(x := taut.placeholder("x", np.shape(at), dtype))
    for _ in range(order):
        value = taut.grad(value, x)
    return np.asarray(value.eval(x=np.asarray(at, dtype))).tolist()


def test_infinite_operands():
    ends = [-np.inf, np.inf]
    assert gradient(taut.sigmoid, ends) == gradient(np.tanh, ends) == [0, 0]
    assert gradient(lambda x: np.logaddexp(x, 0), ends) == [0, 1]
    assert gradient(lambda x: np.logaddexp(x, x), ends) == [1, 1]
    assert gradient(lambda x: np.hypot(x, 1), ends) == [-1, 1]
    assert gradient(lambda x: np.arctan2(x, 1), ends) == [0, 0]


NORMS = [
    np.linalg.norm,
    lambda x: np.sqrt((x * x).sum()),
    lambda x: np.sqrt(x @ x),
    lambda x: np.sqrt(np.einsum("i,i", x, x)),
    lambda x: np.hypot(x[0], x[1]),
]


@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_at_zero(norm):
    assert gradient(norm, [0, 0]) == gradient(lambda x: (norm(x) - 1) ** 2, [0, 0]) == [0, 0]
    assert gradient(lambda x: norm(x) ** 2, [0, 0]) == [0, 0]
    assert gradient(lambda x: norm(x) ** 2, [0, 0], order=2) == [2, 2]
    assert gradient(norm, [3, 4]) == pytest.approx([0.6, 0.8])


def test_other_roots_at_zero():
    for spread in (np.std, np.nanstd, lambda x: x.std(ddof=1) ** 2, lambda x: np.sqrt(x.var())):
        assert gradient(spread, [3, 3]) == [0, 0]
    for size in (lambda x: np.linalg.norm(x, 3), lambda x: ((x**2).mean() * 3) ** 0.5):
        assert gradient(size, [0, 0]) == [0, 0]
    assert gradient(lambda x: np.sqrt(x) ** 2, [0, 4]) == [1, 1]
    assert gradient(np.sqrt, [0]) == gradient(lambda x: np.sqrt(x * x - 1), [1]) == [np.inf]


def test_a_rule_does_not_skip_a_wanted_part():
    x = taut.placeholder("x", (1,))
    odds, root = np.exp(x), np.sqrt(x + 4)
    assert [g.eval(x=[0]).tolist() for g in taut.grad(1 / (1 + odds) + root**2, [odds, root])] == [[-0.25], [4]]


def test_products_that_underflow():
    assert gradient(np.prod, [2.0**-80, 2.0**-90]) == [2.0**-90, 2.0**-80]
    assert gradient(lambda x: x.cumprod()[-1], [2.0**-80, 2.0**-90]) == [2.0**-90, 2.0**-80]
    assert gradient(np.prod, [np.inf, 2]) == [2, np.inf]


def test_what_is_not_read_adds_zero():
    def overwritten(x):
        y = np.log(x)
        y[0] = 0
        return y

    for function in (lambda x: np.log(x)[1:], lambda x: np.log(x)[[1]], overwritten):
        assert gradient(function, [0, 2]) == [0, 0.5]
    assert gradient(lambda x: x.cumprod()[:2], [2, 3, np.nan]) == [4, 2, 0]


@pytest.mark.parametrize(("function", "name"), [(np.sqrt, "sqrt"), (lambda x: np.linalg.norm(x, 0.5), "norm")])
def test_a_backward_pass_is_blamed_at_its_forward_line(function, name):
    x = taut.placeholder("x", (2,))
    loss, line = function(x).sum(), function.__code__.co_firstlineno if name == "norm" else sys._getframe().f_lineno
    slope = taut.grad(loss * 3, x)
    with pytest.raises(taut.NonFiniteError, match=rf"the gradient of {name}: .*\n  at .*test_extremes.py:{line}\n"):
        taut.compile(slope, finite=True)(x=np.float32([0, 1]))


def test_a_nan_of_the_forward_pass_keeps_its_own_blame():
    x = taut.placeholder("x", (1,))
    with pytest.raises(taut.NonFiniteError, match=r"error in sqrt: sqrt\(-1"):
        taut.grad(np.sqrt(x), x).eval(x=[-1], finite=True)


@pytest.mark.parametrize("curve", [lambda p: np.exp(-2 * np.exp(-p)), lambda p: np.expm1(-2 * np.exp(-p))])
def test_a_double_exponential_is_flat_where_it_overflows(curve):
    slope = taut.grad(lambda p: curve(p).sum())(np.array([-800.0, -20, 0]))
    np.testing.assert_allclose(slope, [0, 0, 2 * np.exp(-2)])


def test_a_sigmoid_keeps_its_digits_beside_a_wider_constant():
    slope = taut.grad(lambda p: np.exp(p) / (np.exp(p) + np.exp(1)))(np.float32(20))
    assert slope == pytest.approx(np.exp(-19), rel=1e-6, abs=0)
