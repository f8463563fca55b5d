"""NumPy's named reductions and running totals."""

from typing import Any

import numpy as np

from taut import graph
from taut.functions.folds import fold
from taut.functions.operands import concrete, tensor
from taut.graph import Node, Operand

__all__ = ["all", "any", "argmax", "argmin", "cumprod", "cumsum", "max", "mean", "min", "prod", "std", "sum", "var"]


def sum(a: Operand, axis: Any = None, dtype: Any = None, **options: Any) -> Node:
    return fold(np.add, a, axis, dtype, **options)


def prod(a: Operand, axis: Any = None, dtype: Any = None, **options: Any) -> Node:
    return fold(np.multiply, a, axis, dtype, **options)


def min(a: Operand, axis: Any = None, **options: Any) -> Node:
    return fold(np.minimum, a, axis, None, **options)


def max(a: Operand, axis: Any = None, **options: Any) -> Node:
    return fold(np.maximum, a, axis, None, **options)


def any(a: Operand, axis: Any = None, *, keepdims: bool = False, where: Operand = True) -> Node:
    return fold(np.logical_or, a, axis, keepdims=keepdims, where=where)


def all(a: Operand, axis: Any = None, *, keepdims: bool = False, where: Operand = True) -> Node:
    return fold(np.logical_and, a, axis, keepdims=keepdims, where=where)


def argmin(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return graph.reduce("argmin", tensor(a), axis, keepdims)


def argmax(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return graph.reduce("argmax", tensor(a), axis, keepdims)


def cumsum(a: Operand, axis: int | None = None, dtype: Any = None) -> Node:
    return graph.scan("cumsum", tensor(a), axis, dtype)


def cumprod(a: Operand, axis: int | None = None, dtype: Any = None) -> Node:
    return graph.scan("cumprod", tensor(a), axis, dtype)


def mean(a: Operand, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return graph.reduce("mean", tensor(a), axis, keepdims, dtype)


def var(a: Operand, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    return graph.reduce("var", tensor(a), axis, keepdims, dtype, concrete(ddof, "ddof"))


def std(a: Operand, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Node:
    return graph.reduce("std", tensor(a), axis, keepdims, dtype, concrete(ddof, "ddof"))
