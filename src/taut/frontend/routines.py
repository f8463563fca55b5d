"""NumPy's functions, methods and operators as the interpreter sees them: the real thing beside its definition."""

import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from taut import functions
from taut.functions import decompositions

# These give an array of rank 0 where others give a scalar.
_KEEP_ARRAYS = """array asanyarray asarray astype copy cov empty empty_like full full_like isin ones ones_like pad
roll select tensordot tile where zeros zeros_like"""
MAY_ALIAS = ("array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "astype")
MAY_GIVE_ITSELF = ("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "conj", "conjugate", "squeeze")
ADD_AXES = ("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_to", "expand_dims")
TAKE_A_SHAPE = ("empty", "eye", "full", "identity", "ones", "zeros")
# These give a view for some arguments only.
SOMETIMES_VIEW = ("diff", "einsum")
# These may give another order than row-major even when every operand has that.
_REORDERING = ("indexing", "einsum", "nanpercentile", "nanquantile")
# The arguments that are values to compute with. In other places an integer is a length, an axis or a count.
_OPERANDS: dict[str, tuple[Any, ...]] = {
    "array": (0,), "asarray": (0,), "indexing": (1,), "full": (1, "fill_value"), "full_like": (1, "fill_value"),
    "linspace": (0, 1), "searchsorted": (1,), "interp": (0,), "isclose": (0, 1), "append": (1,), "round": (0,),
    "insert": (2, "values"),
}  # fmt: skip
# Functions without a definition that only read their arguments and give new arrays, by what their shapes depend on.
_SELECTING = """argwhere bincount compress extract flatnonzero intersect1d nonzero setdiff1d setxor1d union1d unique
unique_all unique_counts unique_inverse unique_values roots where delete repeat"""
_PURE = """bartlett blackman hamming hanning kaiser i0 block cross ediff1d fftfreq rfftfreq geomspace histogram
histogram2d histogram_bin_edges lexsort packbits unpackbits polyadd polymul polysub polyfit ravel_multi_index
unravel_index resize sort_complex tril_indices triu_indices diag_indices unwrap vander choose nanpercentile
polyder polyint poly eigvals array_equiv
eig eigh lstsq matrix_rank multi_dot qr slogdet svd cond tensorinv roll"""
# Likewise, of other modules. None of these takes a function, or ever gives back an operand.
_PURE_ELSEWHERE = {
    "scipy.fft": """fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn dct idct dst idst dctn idctn
        dstn idstn fftfreq rfftfreq""",
    "scipy.integrate": "simpson",
    "scipy.linalg": """block_diag cholesky det eigh eigvalsh expm inv norm pinv solve solve_banded solveh_banded svd
        toeplitz""",
    "scipy.ndimage": """convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d laplace
        maximum_filter median_filter minimum_filter sobel uniform_filter uniform_filter1d""",
    "scipy.signal": "convolve convolve2d correlate correlate2d fftconvolve hilbert lfilter",
    "scipy.spatial.distance": "pdist",
    "scipy.special": "comb factorial polygamma spherical_jn spherical_yn",
    "scipy.stats": "entropy kurtosis rankdata skew zscore",
}
_DISTRIBUTIONS_METHODS = "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf"
_WRITING_OPTIONS = ("out", "output", "overwrite", "copy", "where", "workers")
_AXES = ("axis", "axis1", "axis2", "source", "destination")
_PURE_METHODS = ("nonzero", "compress")


@cache
def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _parameters(function: Any) -> tuple[str, ...]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_varnames[: code.co_argcount] if code else ()


class Routine(NamedTuple):
    """One of a library's functions, with its definition over nodes if it has one."""

    name: str
    real: Any
    define: Callable[..., Any] | None = None
    # An alias is its operand itself, if that has the dtype and the order already.
    gives: Literal["new", "view", "alias", "cast"] = "new"
    is_ufunc: bool = False
    skipped: int = 0  # arguments of its definition that come before NumPy's

    @property
    def keeps_arrays(self) -> bool:
        return self.name in _names(_KEEP_ARRAYS)

    @property
    def is_elementwise_ufunc(self) -> bool:
        return self.is_ufunc and self.name != "matmul" and getattr(self.real, "signature", None) is None

    @property
    def reorders(self) -> bool:
        return self.name in _REORDERING

    @property
    def takes_numbers(self) -> bool:
        """Whether every argument is a value to compute with."""
        return self.is_ufunc or self.gives == "cast" or self.name in ("clip", "where")

    @property
    def selects(self) -> bool:
        return self.name in _names(_SELECTING) or self.name == "indexing"

    def axes_among(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        named = [*zip(_parameters(self.define)[self.skipped :], args, strict=False), *kwargs.items()]
        return [value for name, value in named if name in _AXES]

    def is_operand(self, argument: int | str) -> bool:
        """Tells whether an argument is a value to compute with, and not a length, an axis or a count."""
        position = argument - self.skipped if isinstance(argument, int) else argument
        return self.takes_numbers or position in _OPERANDS.get(self.name, ())

    def is_pure(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Tells whether this call only reads its arguments, and gives new arrays."""
        if self.real is None or self.gives in ("view", "alias") or self.name in ("nan_to_num", "astype", "meshgrid"):
            return False
        if isinstance(self.real, np.ufunc):
            return len(args) <= self.real.nin and not any(name.startswith(_WRITING_OPTIONS) for name in kwargs)
        try:
            positional = list(inspect.signature(self.real).parameters)[: len(args)]
        except (TypeError, ValueError):
            positional = ["args"]
        if "args" in positional and not functions.elsewhere.distribution_of(self.real):  # which may hide an `out`
            positional += ["out"] * (len(args) > (4 if self.selects or self.name in _names(_PURE) else 2))
        return not any(name.startswith(_WRITING_OPTIONS) for name in (*positional, *kwargs))


@cache
def of_function(function: Any) -> Routine | None:
    """Returns the routine for a function, or None if it is not understood."""
    if isinstance(function, np.ufunc):
        return of_ufunc(function, "__call__")
    if issubclass(type(function), type) and issubclass(function, (np.number, np.bool_)):
        return Routine(function.__name__, function, partial(functions.FUNCTIONS[np.asarray], dtype=function), "cast")
    name = getattr(function, "__name__", "")
    if function in functions.FUNCTIONS:
        gives: Any = "view" if function in functions.VIEWS else "alias" if function in functions.ALIASES else "new"
        return Routine(name, function, functions.FUNCTIONS[function], gives)
    if function in decompositions.DEFINITIONS:
        return Routine(name, function, decompositions.DEFINITIONS[function])
    if name in _names(_PURE) | _names(_SELECTING) and any(
        getattr(x, name, None) is function for x in (np, np.linalg, np.fft)
    ):
        return Routine(name, function)
    if name == "where" and function is getattr(sys.modules.get("xarray"), "where", None):
        return Routine(name, function, functions.FUNCTIONS[np.where])
    return of_scipy(function)


def of_numpy(function: Any) -> Routine:
    """Returns the routine for a function that is known to be understood."""
    routine = of_function(function)
    assert routine is not None
    return routine


def of_scipy(function: Any) -> Routine | None:
    definition = functions.scipy_definition(function)
    return Routine(function.__name__, function, definition) if definition else of_library(function)


def of_library(function: Any) -> Routine | None:
    """Returns the routine for one of SciPy's pure functions that has no definition, or None."""
    name = getattr(function, "__name__", "")
    is_method = functions.elsewhere.distribution_of(function) and name in _names(_DISTRIBUTIONS_METHODS)
    homes = (module for module, names in _PURE_ELSEWHERE.items() if name in _names(names))
    if is_method or any(functions.elsewhere.exported(module, name) is function for module in homes):
        return Routine(name, function)
    return None


@cache
def of_ufunc(ufunc: np.ufunc, method: str) -> Routine:
    """Returns the routine for a ufunc's method. Only NumPy's and SciPy's are known to have no effects."""
    name, define = ufunc.__name__, partial(functions.call_ufunc, ufunc, method)
    is_pure = any(getattr(module, name, None) is ufunc for module in (np, sys.modules.get("scipy.special")))
    if method == "__call__":
        return Routine(name, ufunc if is_pure else None, define, is_ufunc=True)
    return Routine(f"{name}.{method}", getattr(ufunc, method) if is_pure else None, define)


@cache
def of_attribute(name: str) -> Routine:
    """Returns the routine for one of ndarray's methods or properties."""

    def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    define = functions.METHODS.get(name)
    real = call if name in _PURE_METHODS or define else None
    return Routine(name, real, define, "view" if name in functions.VIEW_METHODS else "new")


def of_index_trick(trick: Any) -> Routine | None:
    """Returns the routine for indexing `np.r_`, `np.mgrid` and their like, or None."""
    name = next((name for name in ("r_", "c_", "s_", "mgrid", "ogrid") if getattr(np, name) is trick), None)
    join = {"r_": np.concatenate, "c_": np.column_stack}.get(name or "")
    return Routine(name, trick.__getitem__, partial(_joined, join) if join else None) if name else None


def _joined(join: Any, key: Any) -> Any:
    entries = key if type(key) is tuple else (key,)
    if any(isinstance(entry, (slice, str)) for entry in entries):
        raise functions.Unsupported("it is given a range or a directive")
    parts: list[Any] = [x if type(x) in (int, float) else functions.operands.operand(x) for x in entries]
    dtype = functions.FUNCTIONS[np.result_type](*parts)
    arrays = [functions.FUNCTIONS[np.array](part, dtype, ndmin=1) for part in parts]
    if join is np.column_stack and any(array.ndim > 2 for array in arrays):
        raise functions.Unsupported("it joins along the last of several axes")
    return functions.FUNCTIONS[join](arrays)


@cache
def of_operator(stem: str) -> Routine:
    return Routine(stem, getattr(operator, f"__{stem}__"), functions.OPERATORS[stem], is_ufunc=True)


GETITEM = Routine("indexing", operator.getitem, functions.getitem)
COPY_TO = Routine("copyto", None, functions.operands.operand, is_ufunc=True)
SETITEM = Routine("assignment", None, functions.setitem, is_ufunc=True)
