"""SciPy's functions in kernels, against SciPy and mpmath."""

import subprocess
import sys
from functools import partial

import mpmath as mp
import numpy as np
import pytest
from random_graphs import seeds
from running import program_for
from scipy import special, stats

import taut
from taut.execution import compute
from taut.functions import Unsupported, call_ufunc, scipy_definition
from taut.functions.distributions import METHODS
from taut.functions.special import SPECIAL
from taut.graph import reference
from taut.planner.plan import Launch
from taut.tensors import wrap

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_float = pytest.mark.parametrize("dtype", ["float32", "float64"])


def defined(function):
    return partial(call_ufunc, function, "__call__") if isinstance(function, np.ufunc) else scipy_definition(function)


def in_kernels(function, *values, **options):
    def build(*nodes):
        result = defined(function)(*nodes, **options)
        return list(result) if isinstance(result, tuple) else [result]

    program = program_for(build, *values)
    assert all(isinstance(step, Launch) for step in program.plan.steps)
    return program(*values)


def assert_like_scipy(function, *values, **options):
    wanted = function(*values, **options)
    wanted = wanted if isinstance(wanted, tuple) else [wanted]
    for got, want in zip(in_kernels(function, *values, **options), wanted, strict=True):
        info = np.finfo(want.dtype)
        np.testing.assert_allclose(got, want, rtol=100 * float(info.eps), atol=float(info.tiny), strict=True)


def quantile(p):
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), special.ndtri(float(p))) if p <= 0.5 else -quantile(1 - p)


# The true function, the bound in ULP for float32 and float64, and the size below which the error is absolute.
CASES = {
    "gammaln": (lambda x: mp.re(mp.loggamma(x)), (1, 10), lambda x: 4 * (x < 0)),
    "digamma": (mp.digamma, (1, 10), lambda x: 4 * (x < 0)),
    "betaln": (lambda a, b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b), (1, 10), lambda a, b: 16),
    "ndtr": (mp.ncdf, (4, 4), None),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), (4, 4), None),
    "ndtri": (quantile, (1, 10), None),
    "logit": (lambda p: mp.log(p / (1 - p)), (4, 4), None),
    "xlogy": (lambda x, y: x * mp.log(y), (3, 3), None),
    "xlog1py": (lambda x, y: x * mp.log1p(y), (3, 3), None),
}


def arguments(name, dtype, rng, count):
    def sizes(low, high):
        return 10 ** rng.uniform(low, high, count)

    if name in ("ndtri", "logit"):
        tiniest = np.log10(np.finfo(dtype).smallest_subnormal)
        groups = [rng.random(count), sizes(tiniest, 0), sizes(-7, -1), 1 - sizes(-7, 0), 0.5 + sizes(-7, -1)]
    elif "ndtr" in name:
        groups = [rng.normal(size=count), rng.uniform(-8, 8, count), rng.uniform(-40, 40, count), -sizes(-9, 9)]
    else:
        roots = rng.choice([1, 1.4616321449683622, 2], count) + sizes(-7, -1) * rng.choice([-1, 1], count)
        groups = [rng.uniform(0, 3, count), rng.uniform(0, 20, count), sizes(-3, 7), sizes(-15, 15), roots]
        groups += [-rng.uniform(0, 20, count), -sizes(-9, 4)] * (name in ("gammaln", "digamma"))
    x = np.concatenate(groups).astype(dtype)
    x = x[(x > 0) | (np.rint(x) != x)]
    return [x, rng.permutation(x)][: getattr(special, name).nin]


@each_float
@pytest.mark.parametrize("name", SPECIAL)
def test_the_error_is_within_its_bound(name, dtype):
    true, bounds, least = CASES[name]
    operands = arguments(name, dtype, np.random.default_rng(0), len(seeds(25)))
    (results,), errors = in_kernels(getattr(special, name), *operands), []
    with mp.workdps(70):
        for got, *point in zip(results.tolist(), *(x.tolist() for x in operands), strict=True):
            want = true(*map(mp.mpf, point))
            unit = np.spacing(np.dtype(dtype).type(max(abs(want), least(*point) if least else 0)))
            errors.append((float(abs(got - want) / float(unit)) if got != want else 0, point))
    print(name, dtype, max(errors))
    assert all(error <= bounds[dtype == "float64"] for error, _ in errors), max(errors)


@each_float
@pytest.mark.parametrize("name", SPECIAL)
def test_special_values_are_scipys(name, dtype):
    ufunc, sizes = getattr(special, name), [0, 1e-30, 0.25, 0.5, 1, 1.5, 2, 3, 8, 20.25, 1e30, np.inf]
    x = np.array([*sizes, *(-size for size in sizes), -0.0, np.nan], dtype)
    operands = np.meshgrid(x, x) if ufunc.nin == 2 else [x]
    (got,), want = in_kernels(ufunc, *operands), ufunc(*operands)
    if name == "betaln":  # SciPy's sum of three logarithms has no digits left here
        got, want = (each[(abs(operands[0]) != x[10]) | (abs(operands[1]) != x[10])] for each in (got, want))
    tolerance = 1000 * np.finfo(dtype).eps
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * (name == "betaln"), strict=True)
    assert name == "betaln" or (np.signbit(got) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32"])
def test_ufuncs_have_scipys_dtypes(dtype):
    x = np.arange(1, 4).astype(dtype)
    assert_like_scipy(special.psi, x)
    for other in (2, 2.5, np.float32(2), np.float64(2)):
        assert_like_scipy(special.xlogy, x, other)
    assert_like_scipy(special.xlogy, 2, 3.5)


def test_other_special_ufuncs_are_library_calls():
    x = np.linspace(0.1, 0.9, 9)
    for ufunc, *operands in [(special.jv, 2, x), (special.psi, x + 1j), (special.logit, x.astype(np.longdouble))]:
        np.testing.assert_array_equal(compute([defined(ufunc)(*operands)])[0], ufunc(*operands), strict=True)
    with pytest.raises(Unsupported):
        defined(special.sici)(x)


INF, NAN = np.inf, np.nan
ROWS = np.array([[1, 2, 3], [0, -40, -50], [1e3, 1e3, 0], [-INF, -INF, -INF], [-INF, 0, 1], [INF, 0, INF], [NAN, 1, 2]])


@pytest.mark.parametrize("function", [special.logsumexp, special.softmax, special.log_softmax])
def test_sums_of_exponentials(function):
    long = np.random.default_rng(0).normal(size=(3, 50, 40))
    for x in (ROWS, ROWS.astype("float32"), np.arange(6).reshape(2, 3), long):
        assert_like_scipy(function, x, axis=-1)
    for axis in (None, 0, (0, 2)):
        assert_like_scipy(function, long, axis=axis)
    assert_like_scipy(function, np.arange(4, dtype="int8"))
    assert_like_scipy(function, np.arange(4, dtype="float16"))
    assert_like_scipy(function, 2.5)


@pytest.mark.parametrize("return_sign", [False, True])
def test_logsumexp_with_weights(return_sign):
    def weighted(a, b, **options):
        got = compute([*np.atleast_1d(defined(special.logsumexp)(a, b=b, return_sign=return_sign, **options))])
        want = special.logsumexp(a, b=b, return_sign=return_sign, **options)
        np.testing.assert_allclose(got, want if return_sign else [want], rtol=1e-6, strict=True)

    weights = np.array([[1, 2, 3], [0, 1, 1], [0, 0, 0], [-1, 1, 1], [1, 1, -4], [0, 1, 0]], float)
    weighted(ROWS[:, None], weights, axis=2)
    weighted(ROWS.astype("float32"), 2.0, axis=1, keepdims=True)
    weighted(ROWS, None, axis=1)


@pytest.mark.parametrize("name", ["pdf", "logpdf", "cdf", "sf", "logcdf", "logsf"])
def test_the_normal_distribution(name):
    method, x = getattr(stats.norm, name), np.array([-INF, -5, -1, 0, 0.3, 4, INF, NAN])
    assert_like_scipy(method, x[:, None, None], x[:, None], np.array([-1, 0, 0.9, 2, INF, NAN]))
    assert_like_scipy(method, x.astype("float32"), loc=1, scale=2.5)
    assert_like_scipy(method, np.arange(3))
    assert_like_scipy(method, 0.5, 1, 2)


@pytest.mark.parametrize(("name", "method"), [key for key in METHODS if key[0] != "norm" or key[1] in ("ppf", "isf")])
def test_other_distributions(name, method):
    distribution, points = getattr(stats, name), np.array([-INF, -2, 0, 0.3, 1, 2.5, 4, 30, INF, NAN])
    shapes = [np.array([-1, 0, 0.3, 1, 2, 7, NAN])] * distribution.numargs
    args = np.ix_(points, *shapes, [0, 1.0], *[[-1, 1, 2.5]] * ("pmf" not in method))
    got = reference.evaluate([defined(function := getattr(distribution, method))(*args)])[0]
    np.testing.assert_allclose(got, function(*args), rtol=1e-12, atol=1e-15, strict=True)


@each_float
def test_entropies(dtype):
    x = np.array([-INF, -1, 0, 1e-30, 0.3, 0.3001, 1, 1e30, INF, NAN], dtype)
    assert_like_scipy(special.rel_entr, x[:, None], x)
    for function in (special.entr, special.log_expit, special.softplus, special.expm1):
        assert_like_scipy(function, x)


def test_only_scipys_own_functions_have_definitions():
    def softmax(x):
        return x

    others = [softmax, np.sum, len, None, special.gammaln, stats.t.ppf, stats.expon.cdf, stats.norm(0, 2).pdf]
    assert not any(map(scipy_definition, others))
    for x in (np.zeros(0), np.zeros(3, complex)):
        with pytest.raises(Unsupported):
            scipy_definition(special.logsumexp)(x)
    with pytest.raises(Unsupported):
        scipy_definition(stats.norm.pdf)(1.0, size=3)
    script = (
        "import sys, taut.functions as f; assert f.scipy_definition(f.getitem) is None and 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", SPECIAL)
def test_first_and_second_derivatives(name):
    points = {"ndtri": [1e-9, 0.1, 0.5, 0.99], "logit": [1e-3, 0.5, 0.9], "log_ndtr": [-1e4, -40, -6.1, -5.9, 0, 3]}
    x = np.array(points.get(name, [0.1, 1, 2, 7.5, 20] + [-0.3, -2.6] * (getattr(special, name).nin == 1)))
    values = [x, x[::-1] + 0.5][: getattr(special, name).nin]
    inputs = [taut.placeholder(f"x{k}", x.shape, "float64") for k in range(len(values))]
    for k, wrt in enumerate(inputs):
        result = getattr(special, name)(*inputs)
        for order in (1, 2):
            result = taut.grad(result, wrt)
            orders = [order * (j == k) for j in range(len(values))]
            with mp.workdps(40):
                want = [float(mp.diff(CASES[name][0], point, orders)) for point in zip(*values, strict=True)]
            got = result.eval({f"x{j}": value for j, value in enumerate(values)})
            np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-20)


def test_logsumexp_has_softmax_for_its_gradient_even_at_a_tie():
    x, weights = taut.variable("x", np.array([1.0, 3.0, 3.0])), taut.variable("b", np.array([2.0, 0.0, 1.0]))
    share = special.softmax([1.0, 3.0, 3.0])
    gradient = taut.grad(wrap(defined(special.logsumexp)(x.node)), x)
    np.testing.assert_allclose(gradient, share)
    np.testing.assert_allclose(taut.grad(gradient[1], x), share[1] * (np.eye(3)[1] - share))
    by_weight = taut.grad(wrap(defined(special.logsumexp)(x.node, b=weights.node)), weights)
    np.testing.assert_allclose(by_weight, share / (share @ [2, 0, 1]))


def test_a_pole_is_blamed_on_the_function():
    with pytest.raises(taut.NonFiniteError, match=r"error in gammaln: gammaln\(-2.0\) gave inf at index \(1,\)"):
        compute([defined(special.gammaln)(np.array([1.0, -2.0]))], finite=True)


def test_a_row_is_read_by_one_kernel():
    x = np.ones((100, 50))
    for function in (special.logsumexp, special.softmax, special.log_softmax):
        assert len(program_for(lambda node, f=function: [defined(f)(node, axis=1)], x).plan.steps) == 1
