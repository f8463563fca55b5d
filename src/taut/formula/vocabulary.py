"""The names and operators that a formula may use. The operations themselves are defined in `taut.functions`."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from taut import graph
from taut.formula import texts
from taut.functions import FUNCTIONS, METHODS, PROPERTIES, call_ufunc, getitem
from taut.functions.operands import tensor
from taut.functions.tables import PART_COPIES
from taut.graph import Node, Operand
from taut.graph.complexes import COMPLEX
from taut.graph.sizes import volume

_DTYPE_NAMES = (
    *("bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
CONSTANTS: dict[str, Any] = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None} | {
    name: name for name in _DTYPE_NAMES
}
MODULE_NAMES = ("np", "numpy")
_PARTS = {name: PART_COPIES[name] for name in ("real", "imag")}

ATTRIBUTES: dict[str, Callable[[Node], Any]] = {
    **{name: METHODS[name] for name in PROPERTIES},
    **_PARTS,
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x: volume(x.shape),
    "dtype": lambda x: x.dtype,
}
CALLABLE_METHODS = {name: method for name, method in (METHODS | PART_COPIES).items() if name not in PROPERTIES}


def _cast(dtype: str, x: Operand) -> Any:
    return FUNCTIONS[np.astype](x, dtype)


def _complex(real: Operand, imaginary: Operand) -> Node:
    return COMPLEX(_cast("float64", real), _cast("float64", imaginary))


def _ufunc(ufunc: np.ufunc, *operands: Operand, **options: Any) -> Any:
    if len(operands) != ufunc.nin:
        raise ValueError(f"{ufunc.__name__} takes {ufunc.nin} argument{'s' * (ufunc.nin > 1)}, not {len(operands)}")
    return call_ufunc(ufunc, "__call__", *operands, **options)


def _extreme(name: str, *arguments: Any, **options: Any) -> Any:
    """`max` or `min`, whose second argument is an axis, and not a second array as it is in Python."""
    if any(type(axis) is float or (type(axis) is Node and axis.ndim) for axis in arguments[1:2]):
        raise ValueError(f"{name} reduces one array over an axis: for two, write {name}imum(a, b)")
    return FUNCTIONS[getattr(np, name)](*arguments, **options)


def _length(value: Any) -> Any:
    if type(value) is not tuple and not tensor(value).ndim:
        raise ValueError("a scalar has no len")
    return len(value) if type(value) is tuple else tensor(value).shape[0]


@cache
def functions() -> dict[str, Callable[..., Any]]:
    """NumPy's names, then casts, SciPy's error functions, `len`, and the two that only numexpr has."""
    named: dict[str, Callable[..., Any]] = {}
    for name, value in vars(np).items():
        if isinstance(value, np.ufunc):
            named[name] = partial(_ufunc, value)
        elif callable(value) and value in FUNCTIONS:
            named[name] = FUNCTIONS[value]
    named["sliding_window_view"] = FUNCTIONS[np.lib.stride_tricks.sliding_window_view]
    named |= {name: partial(_cast, name) for name in _DTYPE_NAMES}
    named |= {name: partial(graph.apply, name) for name in ("erf", "erfc")}
    named |= {name: partial(_extreme, name) for name in ("max", "min")} | _PARTS | {"len": _length}
    return named | {"complex": _complex, "contains": partial(texts.test, "contains")}


def subscript(value: Any, key: Any) -> Any:
    """A tuple is a shape, or the several results of one function."""
    return value[key] if type(value) is tuple else getitem(value, key)
