"""Functions from modules that taut does not import: SciPy's, and `numpy.polynomial`.

They are known by identity, once the program has imported them, so none of the user's code runs.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

from taut import graph
from taut.dtypes import FLOAT64
from taut.functions import differences, distributions, fourier, images, linalg, probabilities
from taut.functions.arithmetic import absolute, sqrt, square, subtract
from taut.functions.operands import Unsupported, arrays, concrete, operand, stretched, tensor
from taut.graph import Node, Operand
from taut.graph.algebra import Wrapped

_LONGEST_SERIES = 64
_SERIES = {
    "polynomial": "polyval", "chebyshev": "chebval", "legendre": "legval", "hermite": "hermval",
    "hermite_e": "hermeval", "laguerre": "lagval",
}  # fmt: skip


def _series(module: str, name: str, x: Operand, c: Operand) -> Node:
    """NumPy's own recurrence runs on the nodes, and so takes the very same steps."""
    point, terms = operand(x), tensor(c)
    point, terms = (y if y.dtype.kind in "fc" else graph.astype(y, FLOAT64) for y in (point, terms))
    if terms.ndim != 1 or not isinstance(terms.shape[0], int) or not 2 < terms.shape[0] <= _LONGEST_SERIES:
        raise Unsupported(f"{name} has no definition for coefficients of {terms.describe()}")
    if graph.result_dtype(point, terms) != terms.dtype or (operand(x).dtype.kind in "biu" and terms.dtype != FLOAT64):
        raise Unsupported(f"{name} has no definition for coefficients that are narrower than the points")
    node: Node = getattr(import_module(module), name)(Wrapped(point), [Wrapped(term) for term in arrays(terms)]).node
    return stretched(node, point.shape)


_METRICS: dict[str, Callable[[Node], Node]] = {
    "euclidean": lambda gaps: sqrt(graph.reduce("sum", square(gaps), -1)),
    "sqeuclidean": lambda gaps: graph.reduce("sum", square(gaps), -1),
    "cityblock": lambda gaps: graph.reduce("sum", absolute(gaps), -1),
}


def _cdist(XA: Operand, XB: Operand, metric: str = "euclidean") -> Node:
    a, b = (probabilities.real_operand("cdist", tensor(x)) for x in (XA, XB))
    if (a.ndim, b.ndim) != (2, 2) or a.shape[1] != b.shape[1] or concrete(metric, "a metric") not in _METRICS:
        raise Unsupported("cdist has no definition for these arguments")
    a, b = graph.astype(a, FLOAT64), graph.astype(b, FLOAT64)
    return _METRICS[metric](subtract(graph.index(a, (slice(None), None)), b))


def _softplus(x: Operand) -> Node:
    return graph.apply("logaddexp", 0, operand(x))


# By their names, each with its module.
_FUNCTIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    **{name: ("scipy.special", getattr(probabilities, name)) for name in ("logsumexp", "softmax", "log_softmax")},
    "softplus": ("scipy.special", _softplus),
    "trapezoid": ("scipy.integrate", differences.trapezoid),
    "cumulative_trapezoid": ("scipy.integrate", differences.cumulative_trapezoid),
    **{name: ("scipy.ndimage", getattr(images, name)) for name in ("convolve", "correlate", "laplace", "sobel")},
    **{name: ("scipy.signal", getattr(images, name)) for name in ("convolve2d", "correlate2d")},
    **{name: ("scipy.fft", getattr(fourier, name)) for name in ("fftshift", "ifftshift")},
    "cdist": ("scipy.spatial.distance", _cdist),
    **{name: ("scipy.linalg", getattr(linalg, name)) for name in ("solve_triangular", "cho_factor", "cho_solve")},
    "cholesky": ("scipy.linalg", linalg.scipy_cholesky),
    **{
        name: (f"numpy.polynomial.{home}", partial(_series, f"numpy.polynomial.{home}", name))
        for home, name in _SERIES.items()
    },
}


def exported(module: str, name: str) -> Any:
    """What a module has under this name, or None if the program has not imported it."""
    loaded = sys.modules.get(module)
    return None if loaded is None else vars(loaded).get(name)


def distribution_of(method: Any) -> str | None:
    """The name of the distribution in `scipy.stats` that this is a method of."""
    if type(method) is not MethodType or not type(method.__self__).__module__.startswith("scipy.stats."):
        return None
    name = type(method.__self__).__name__.removesuffix("_gen")
    return name if method.__self__ is exported("scipy.stats", name) else None


def find_definition(function: Any) -> Callable[..., Any] | None:
    if (name := distribution_of(function)) is not None:
        return distributions.METHODS.get((name, function.__name__))
    if type(function) is not FunctionType or function.__name__ not in _FUNCTIONS:
        return None
    module, definition = _FUNCTIONS[function.__name__]
    return definition if exported(module, function.__name__) is function else None
