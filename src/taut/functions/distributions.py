"""The densities of `scipy.stats`, and more of its normal distribution, with SciPy's edge cases."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import FLOAT64
from taut.functions.operands import Raises, Unsupported, tensor
from taut.functions.probabilities import real_operand
from taut.functions.special import LOG_ROOT_TWO_PI, SPECIAL
from taut.graph import Node, Operand
from taut.graph.algebra import Real, Wrapped, like, nodes_of, where


def _special(name: str, *operands: Real) -> Real:
    return Wrapped(SPECIAL[name](*nodes_of(*operands)))


_gammaln, _betaln, _xlogy, _xlog1py = (partial(_special, name) for name in ("gammaln", "betaln", "xlogy", "xlog1py"))


def _positive(*shapes: Real) -> list[Real]:
    return [x > 0 for x in shapes]


class Distribution(NamedTuple):
    """The functions take a standardised point, if any, and then the shapes."""

    shapes: tuple[str, ...]
    log_density: Callable[..., Real]
    is_outside: Callable[..., Real] | None = None  # of the support
    conditions: Callable[..., list[Real]] = _positive
    is_discrete: bool = False


def _student(z: Real, df: Real) -> Real:
    finite = -_betaln(df * 0.5, 0.5) - np.log(df) * 0.5 - (df + 1) * 0.5 * np.log1p(z * z / df)
    return where(np.isinf(df), z * z * -0.5 - LOG_ROOT_TWO_PI, finite)


def _lognormal(z: Real, s: Real) -> Real:
    return -np.square(np.log(z)) / (2 * s * s) - np.log(s * z * math.sqrt(math.tau))


def _binomial(k: Real, n: Real, p: Real) -> Real:
    return _gammaln(n + 1) - (_gammaln(k + 1) + _gammaln(n - k + 1)) + _xlogy(k, p) + _xlog1py(n - k, -p)


def _negative_binomial(k: Real, n: Real, p: Real) -> Real:
    return _gammaln(n + k) - _gammaln(k + 1) - _gammaln(n) + n * np.log(p) + _xlog1py(k, -p)


def _is_negative(z: Real, *_: Real) -> Real:
    return z < 0


def _is_beyond_one(z: Real, *_: Real) -> Real:
    return (z < 0) | (z > 1)


def _is_chance(p: Real) -> Real:
    return (p >= 0) & (p <= 1)


_DISTRIBUTIONS = {
    "t": Distribution(("df",), _student),
    "laplace": Distribution((), lambda z: np.log(np.exp(-abs(z)) * 0.5)),
    "logistic": Distribution((), lambda z: -abs(z) - 2 * np.log1p(np.exp(-abs(z)))),
    "expon": Distribution((), np.negative, _is_negative),
    "halfnorm": Distribution((), lambda z: 0.5 * math.log(2 / math.pi) - z * z * 0.5, _is_negative),
    "uniform": Distribution((), lambda z: like(z, 0), _is_beyond_one),
    "lognorm": Distribution(("s",), _lognormal, lambda z, _: z <= 0),
    "gamma": Distribution(("a",), lambda z, a: _xlogy(a - 1, z) - z - _gammaln(a), _is_negative),
    "chi2": Distribution(
        ("df",), lambda z, df: _xlogy(df / 2 - 1, z) - z / 2 - _gammaln(df / 2) - math.log(2) * df / 2, _is_negative
    ),
    "weibull_min": Distribution(("c",), lambda z, c: np.log(c) + _xlogy(c - 1, z) - z**c, _is_negative),
    "beta": Distribution(
        ("a", "b"), lambda z, a, b: _xlog1py(b - 1, -z) + _xlogy(a - 1, z) - _betaln(a, b), _is_beyond_one
    ),
    "poisson": Distribution(
        ("mu",), lambda k, mu: _xlogy(k, mu) - _gammaln(k + 1) - mu, _is_negative, lambda mu: [mu >= 0], True
    ),
    "bernoulli": Distribution(
        ("p",), lambda k, p: _xlogy(k, p) + _xlog1py(1 - k, -p), _is_beyond_one, lambda p: [_is_chance(p)], True
    ),
    "binom": Distribution(
        ("n", "p"),
        _binomial,
        lambda k, n, _: (k < 0) | (k > n),
        lambda n, p: [n >= 0, np.rint(n) == n, _is_chance(p)],
        True,
    ),
    "nbinom": Distribution(("n", "p"), _negative_binomial, _is_negative, lambda n, p: [n > 0, p > 0, p <= 1], True),
}
# SciPy takes the exponential of the logarithm for these too, or has a formula that rounds much as that does.
_WITH_DENSITY = ("t", "logistic", "expon", "halfnorm", "uniform", "lognorm", "gamma", "chi2", "laplace", "poisson")


def _wide(value: Operand) -> Real:
    node = real_operand("a distribution", tensor(value))
    if node.dtype.kind == "f" and node.dtype != FLOAT64:
        raise Unsupported("SciPy computes parts of this in a narrow dtype")
    return Wrapped(graph.astype(node, FLOAT64))


def _density(distribution: Distribution, is_log: bool, x: Operand, *args: Operand, **named: Operand) -> Node:
    defaults: dict[str, Any] = {"loc": 0} | ({} if distribution.is_discrete else {"scale": 1})
    names = (*distribution.shapes, *defaults)
    given = defaults | dict(zip(names, args, strict=False)) | named
    if given.keys() != set(names) or len(args) > len(names) or named.keys() & names[: len(args)]:
        raise Raises("TypeError")
    shapes, scale = [_wide(given[name]) for name in distribution.shapes], _wide(given.get("scale", 1))
    z = (_wide(x) - _wide(given["loc"])) / scale
    value = distribution.log_density(z, *shapes)
    value = value - np.log(scale) if is_log else np.exp(value) / scale
    outside = [distribution.is_outside(z, *shapes)] if distribution.is_outside else []
    outside += (
        [np.floor(z) != z] if distribution.is_discrete else [np.isinf(z)] * (distribution.log_density is _lognormal)
    )
    for condition in outside:
        value = where(condition, -math.inf if is_log else 0, value)
    is_valid = reduce(and_, [scale > 0, z == z, *distribution.conditions(*shapes)])
    return where(is_valid, value, math.nan).node  # type: ignore[no-any-return]


def _normal(formula: Callable[[Real, Real], Real], x: Operand, loc: Operand = 0, scale: Operand = 1) -> Node:
    """SciPy makes arrays of all three, so a Python number widens float32 here."""
    point, centre, width = (Wrapped(real_operand("norm", tensor(value))) for value in (x, loc, scale))
    standard = Wrapped(graph.astype(((point - centre) / width).node, FLOAT64))
    return where(width > 0, formula(standard, width), math.nan).node  # type: ignore[no-any-return]


def _normal_quantile(sign: int, q: Operand, loc: Operand = 0, scale: Operand = 1) -> Node:
    centre, width = _wide(loc), _wide(scale)
    return where(width > 0, _special("ndtri", _wide(q)) * sign * width + centre, math.nan).node  # type: ignore[no-any-return]


# By the names of the distribution and of its method.
METHODS: dict[tuple[str, str], Callable[..., Node]] = {
    ("norm", "pdf"): partial(_normal, lambda z, scale: np.exp(z * z * -0.5) / math.sqrt(math.tau) / scale),
    ("norm", "logpdf"): partial(_normal, lambda z, scale: z * z * -0.5 - LOG_ROOT_TWO_PI - np.log(scale)),
    ("norm", "cdf"): partial(_normal, lambda z, _: _special("ndtr", z)),
    ("norm", "sf"): partial(_normal, lambda z, _: _special("ndtr", -z)),
    ("norm", "logcdf"): partial(_normal, lambda z, _: _special("log_ndtr", z)),
    ("norm", "logsf"): partial(_normal, lambda z, _: _special("log_ndtr", -z)),
    ("norm", "ppf"): partial(_normal_quantile, 1),
    ("norm", "isf"): partial(_normal_quantile, -1),
    **{
        (name, "log" * is_log + ("pmf" if distribution.is_discrete else "pdf")): partial(_density, distribution, is_log)
        for name, distribution in _DISTRIBUTIONS.items()
        for is_log in (True, False)
        if is_log or name in _WITH_DENSITY
    },
}
