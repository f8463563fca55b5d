"""NumPy's function objects and ndarray's attribute names, mapped to their definitions."""

from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from taut.errors import TautError
from taut.functions import (
    conversions,
    creation,
    differences,
    einstein,
    elsewhere,
    filters,
    fourier,
    gathers,
    histograms,
    joins,
    linalg,
    pointwise,
    products,
    queries,
    reductions,
    scatters,
    sorting,
    statistics,
    ufuncs,
    views,
)
from taut.functions.operands import Unsupported, tensor
from taut.graph import Node, Operand, apply
from taut.graph.complexes import IMAG, REAL

Definition: TypeAlias = Callable[..., Any]


def _guarded(name: str, definition: Definition) -> Definition:
    """Leave to NumPy a call with arguments that the definition does not take, or with a node for a plain value."""

    @wraps(definition)
    def call(*args: Any, **options: Any) -> Any:
        if options:
            if options.get("out", ...) is None:
                del options["out"]
            if type(options.get("keepdims")) is Node:
                raise Unsupported("keepdims must be known before the graph runs")
        try:
            return definition(*args, **options)
        except TypeError as error:
            if isinstance(error, TautError):
                raise
            raise Unsupported(f"{name} has no definition for these arguments ({error})") from error

    return call


def _matched(namespace: ModuleType, *modules: ModuleType) -> dict[Any, Definition]:
    """Each module lists, in `__all__`, definitions that have the names of NumPy's functions."""
    pairs = ((name, getattr(module, name)) for module in modules for name in module.__all__)
    return {getattr(namespace, name): _guarded(name, d) for name, d in pairs if hasattr(namespace, name)}


FUNCTIONS: dict[Any, Definition] = {
    **_matched(np, conversions, creation, differences, einstein, gathers, joins, pointwise, products, queries),
    **_matched(np, filters, histograms, reductions, scatters, sorting, statistics, views),
    **_matched(np.lib.stride_tricks, views),
    **_matched(np.linalg, linalg),
    **_matched(np.fft, fourier),
}

# NumPy answers these with views of the first operand, or of each operand in turn. A reshape copies where it must.
VIEWS = frozenset({*_matched(np, views), *_matched(np.lib.stride_tricks, views)})
# These return the operand itself if it has the dtype and the order already.
ALIASES = frozenset({np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray})


def _reshape(x: Operand, first: Any, *rest: Any, order: str = "C") -> Node:
    return views.reshape(x, (first, *rest) if rest else first, order)


def _transpose(x: Operand, *axes: Any) -> Node:
    return views.transpose(x, axes[0] if len(axes) == 1 and not hasattr(axes[0], "__index__") else axes or None)


_SAME_AS_FUNCTION = (
    "all any argmax argmin argpartition argsort astype cumprod cumsum diagonal dot imag max mean min prod ravel "
    "real repeat round searchsorted squeeze std sum swapaxes take trace var"
)
_OWN_METHODS: dict[str, Definition] = {
    "T": views.transpose,
    "mT": views.matrix_transpose,
    "copy": lambda x, order="C": conversions.copy(x, order),
    "clip": lambda x, min=None, max=None: pointwise.clip(x, min, max),
    "conj": views.real,
    "conjugate": views.real,
    "flatten": views.ravel,
    "reshape": _reshape,
    "transpose": _transpose,
}
METHODS: dict[str, Definition] = {name: FUNCTIONS[getattr(np, name)] for name in _SAME_AS_FUNCTION.split()} | {
    name: _guarded(name, definition) for name, definition in _OWN_METHODS.items()
}
PROPERTIES = frozenset({"T", "mT", "real", "imag"})
VIEW_METHODS = frozenset(
    {"T", "mT", "conj", "conjugate", "diagonal", "ravel", "real", "reshape", "squeeze", "swapaxes", "transpose"}
)


def _copying(name: str, of_complex: Callable[[Node], Node]) -> Definition:
    return _guarded(name, lambda val: of_complex(x) if (x := tensor(val)).dtype.kind == "c" else METHODS[name](x))


# NumPy's parts of a complex array are views. These are copies, for front ends that never write through them.
PART_COPIES = {"real": _copying("real", REAL), "imag": _copying("imag", IMAG)} | {
    name: _copying(name, partial(apply, "conjugate")) for name in ("conj", "conjugate")
}

call_ufunc = _guarded("the ufunc", ufuncs.call_ufunc)


def scipy_definition(function: Any) -> Definition | None:
    """The definition of a function of SciPy's that is not a ufunc, of a distribution's method, or of a series."""
    definition = elsewhere.find_definition(function)
    return definition and _guarded(function.__name__, definition)
