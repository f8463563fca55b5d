"""Tests on arrays of text, which numexpr has and the graph leaves to NumPy."""

import operator
from typing import Any

import numpy as np

from taut.dtypes import BOOL, Array, DType
from taut.errors import DTypeError
from taut.functions.operands import tensor
from taut.graph import Node, Operation, Shape
from taut.graph.sizes import broadcast_shapes


def is_text(value: Any) -> bool:
    return value.dtype.kind in "STU" if type(value) is Node else isinstance(value, (str, bytes))


def test(name: str, left: Any, right: Any) -> Node:
    """`name` is "contains", or a comparison's stem."""
    return _TEST(tensor(left), tensor(right), name=name)


def _infer(left: Node, right: Node, name: str) -> tuple[Shape, DType]:
    if not (is_text(left) and is_text(right)):
        raise DTypeError(f"error in {name}: not defined for {left.describe()} and {right.describe()}")
    return broadcast_shapes(name, left.shape, right.shape), BOOL


def _reference(left: Array, right: Array, name: str) -> Any:
    if "S" in (left.dtype.kind, right.dtype.kind):  # as in numexpr, text that meets bytes is encoded
        left, right = (text if text.dtype.kind == "S" else np.strings.encode(text) for text in (left, right))
    return np.strings.find(left, right) >= 0 if name == "contains" else getattr(operator, name)(left, right)


_TEST = Operation("test_text", _infer, _reference)
