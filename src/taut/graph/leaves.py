"""Nodes without operands: inputs, arrays held by the graph, scalars and counters."""

from collections.abc import Iterable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from taut.dtypes import BOOL, FLOAT64, INT64, DType, as_dtype
from taut.errors import ExpressionError
from taut.graph.node import Node, Operation
from taut.graph.sizes import Dim, Size
from taut.graph.traced import is_traced

Operand: TypeAlias = Any  # a node, a Python or NumPy scalar, a Size, or anything that np.asarray takes

_WEAK_DTYPES: dict[type, DType] = {int: INT64, float: FLOAT64, complex: np.dtype(complex)}


def _unfed(name: str, **_: Any) -> NoReturn:
    raise ExpressionError(f"error in eval: no value was given for {name!r}")


def _given(**_: Any) -> NoReturn:
    raise TypeError("a leaf is made by its function in taut.graph.leaves")


INPUT = Operation("input", _given, _unfed)
DATA = Operation("data", _given, lambda array, **_: array)
CONSTANT = Operation("constant", _given, lambda value: value)
SIZE = Operation("size", _given, lambda size: size)
IOTA = Operation("iota", lambda size: ((size,), INT64), lambda size: np.arange(size, dtype=INT64))
WEAKEN = Operation("weaken", lambda x: ((), x.dtype), lambda x: np.asarray(x).item(), can_fail=False)


def input_node(name: str, shape: Iterable[Dim | str], dtype: Any, *, weak: bool = False, **notes: Any) -> Node:
    """A value that is fed at each run. It is known by its identity; the name and the notes are for front ends."""
    dims = tuple(Size.of(dim) if isinstance(dim, str) else dim for dim in shape)
    return Node(INPUT, (), {"name": name, **notes}, dims, as_dtype(dtype), weak=weak)


def data(array: Any, **notes: Any) -> Node:
    """An input that feeds itself, from a host or device array that it borrows."""
    return Node(DATA, (), {"array": array, **notes}, array.shape, as_dtype(array.dtype))


def constant(value: Any) -> Node:
    """A Python scalar, which is weak, or a NumPy scalar, which is not."""
    if (dtype := _WEAK_DTYPES.get(type(value))) is not None:
        return Node(CONSTANT, (), {"value": value}, (), dtype, weak=True)
    if isinstance(value, bool):
        return Node(CONSTANT, (), {"value": np.bool_(value)}, (), BOOL)
    return Node(CONSTANT, (), {"value": value}, (), value.dtype)


def size_node(size: Dim) -> Node:
    """An axis's length, or a number calculated from lengths, as a scalar. A length is weak."""
    if is_traced(size):
        return Node(SIZE, (), {"size": size}, (), _WEAK_DTYPES[size.__class__], weak=True)
    if not isinstance(size, Size):
        return constant(size)
    return Node(SIZE, (), {"size": size}, (), np.dtype(size.kind), weak=size.kind in _WEAK_DTYPES)


def iota(size: Dim) -> Node:
    """0, 1, ... size - 1 as int64."""
    return IOTA(size=size)


def weaken(x: Node) -> Node:
    """A rank-0 int64 or float64 as a Python scalar: what Python's own arithmetic on weak nodes gives."""
    return x if x.weak else Node(WEAKEN, (x,), {}, (), x.dtype, x.origin, weak=True)


def as_node(operand: Operand) -> Node:
    """A node for any operand. An array is borrowed: copy it first if it may change before the graph runs."""
    if type(operand) is Node:
        return operand
    if type(operand) in _WEAK_DTYPES or isinstance(operand, (bool, np.generic)):
        return constant(operand)
    return size_node(operand) if isinstance(operand, Size) or is_traced(operand) else data(np.asarray(operand))


def is_literal(leaf: Node) -> bool:
    """Whether an array is part of an operation, as a table is, and so belongs to no device. Operands have notes."""
    return "literal" in leaf.attrs or (leaf.op is DATA and len(leaf.attrs) == 1)
