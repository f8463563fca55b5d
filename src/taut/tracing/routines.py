"""NumPy's functions, methods and operators as the tracer sees them: the real thing beside its definition on nodes."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from taut import functions

# These give an array of rank 0 where others give a scalar.
_KEEP_ARRAYS = """array asanyarray asarray astype copy cov empty empty_like full full_like isin ones ones_like pad
roll select tensordot tile where zeros zeros_like"""
MAY_ALIAS = ("array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "astype")
# These give a view for some arguments only.
SOMETIMES_VIEW = ("diff", "einsum")
# For these the graph lays a result out as NumPy does whatever the order of the operands.
_KNOWN_LAYOUT = """all any array asanyarray asarray ascontiguousarray asfortranarray astype clip copy flatten max mean
min prod round std sum var where"""
# These may give another order than row-major even when every operand has that.
_REORDERING = ("indexing", "einsum", "nanpercentile", "nanquantile")
_TAKE_NUMBERS = ("array", "asarray", "clip", "full", "full_like", "where")


@cache
def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Routine(NamedTuple):
    name: str
    real: Callable[..., Any]
    define: Callable[..., Any] | None = None
    # An alias is its operand itself, if that has the dtype and the order already.
    gives: Literal["new", "view", "alias", "cast"] = "new"
    is_ufunc: bool = False

    @property
    def keeps_arrays(self) -> bool:
        return self.name in _names(_KEEP_ARRAYS)

    @property
    def has_known_layout(self) -> bool:
        return self.name in _names(_KNOWN_LAYOUT)

    @property
    def is_elementwise_ufunc(self) -> bool:
        return self.is_ufunc and self.name != "matmul" and getattr(self.real, "signature", None) is None

    @property
    def reorders(self) -> bool:
        return self.name in _REORDERING

    @property
    def is_elementwise(self) -> bool:
        return self.is_ufunc or self.gives == "cast" or self.name == "clip"

    @property
    def takes_numbers(self) -> bool:
        """Whether its Python scalars are only ever operands, so that their values can be left until the call."""
        return self.is_elementwise or self.name in _TAKE_NUMBERS


@cache
def of_function(function: Any) -> Routine:
    if isinstance(function, np.ufunc):
        return of_ufunc(function, "__call__")
    if issubclass(type(function), type) and issubclass(function, (np.number, np.bool_)):
        return Routine(function.__name__, function, partial(functions.FUNCTIONS[np.asarray], dtype=function), "cast")
    gives: Any = "view" if function in functions.VIEWS else "alias" if function in functions.ALIASES else "new"
    return Routine(function.__name__, function, functions.FUNCTIONS.get(function), gives)


@cache
def of_ufunc(ufunc: np.ufunc, method: str) -> Routine:
    define = partial(functions.call_ufunc, ufunc, method)
    if method == "__call__":
        return Routine(ufunc.__name__, ufunc, define, is_ufunc=True)
    return Routine(f"{ufunc.__name__}.{method}", getattr(ufunc, method), define)


@cache
def of_attribute(name: str) -> Routine:
    """One of ndarray's methods or properties."""

    def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    real = call if callable(getattr(np.ndarray, name, None)) else operator.attrgetter(name)
    return Routine(name, real, functions.METHODS.get(name), "view" if name in functions.VIEW_METHODS else "new")


def of_index_trick(trick: Any) -> Routine:
    """Indexing of `np.r_`, `np.mgrid` and their like."""
    join = {id(np.r_): np.concatenate, id(np.c_): np.column_stack}.get(id(trick))
    return Routine(type(trick).__name__, trick.__getitem__, partial(_joined, join) if join else None)


def _joined(join: Any, key: Any) -> Any:
    entries = key if type(key) is tuple else (key,)
    if any(isinstance(entry, (slice, str)) for entry in entries):
        raise functions.Unsupported("it is given a range or a directive")
    parts: list[Any] = [x if type(x) in (int, float) else functions.operands.tensor(x) for x in entries]
    dtype = np.result_type(*[getattr(part, "dtype", part) for part in parts])
    arrays = [functions.FUNCTIONS[np.array](part, dtype, ndmin=1) for part in parts]
    if join is np.column_stack and any(array.ndim > 2 for array in arrays):
        raise functions.Unsupported("it joins along the last of several axes")
    return functions.FUNCTIONS[join](arrays)


def python_operator(stem: str) -> Callable[..., Any]:
    """The function behind the special method `__stem__`."""
    function: Callable[..., Any] = divmod if stem == "divmod" else getattr(operator, f"__{stem}__")
    return function


@cache
def of_operator(stem: str) -> Routine:
    return Routine(stem, python_operator(stem), functions.OPERATORS[stem], is_ufunc=True)


@cache
def in_place(stem: str) -> Routine:
    return Routine(stem, python_operator(f"i{stem}"))


ARITHMETIC = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift", "and", "or", "xor",
)  # fmt: skip
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
UNARY = ("neg", "pos", "invert", "abs")
CONVERSIONS: dict[str, Callable[..., Any]] = {
    "int": int, "float": float, "complex": complex, "index": operator.index, "hash": hash, "round": round,
    "trunc": math.trunc, "str": str, "repr": repr, "format": format,
}  # fmt: skip

GETITEM = Routine("indexing", operator.getitem, functions.getitem)
COPY_TO = Routine("copyto", lambda x, out, where: np.copyto(out, x, where=where), lambda x: x, is_ufunc=True)
SETITEM = Routine("assignment", operator.setitem, functions.setitem, is_ufunc=True)
