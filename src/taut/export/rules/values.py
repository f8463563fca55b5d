"""What the elementwise rules are written with: lazy expressions, and NumPy's functions on them."""

from collections.abc import Callable
from typing import Any, TypeAlias

from taut.dtypes import DType
from taut.export import portable
from taut.graph import Node, astype
from taut.graph.sizes import broadcast_shapes
from taut.tensors import to_node, wrap

Value: TypeAlias = Any  # an Expr, which NumPy's annotations would take for an array
Rule: TypeAlias = Callable[..., Value]
NodeRule: TypeAlias = Callable[[Node], Node | None]


def bare(name: str, *operands: Value) -> Value:
    """The runtime's own elementwise operation. The result has the last operand's dtype."""
    args = tuple(map(to_node, operands))
    return wrap(portable.make(f"bare_{name}", args, broadcast_shapes(name, *(x.shape for x in args)), args[-1].dtype))


def refused_if(bad: Value, x: Value) -> Value:
    """`x`, or an error in the runtime if any of `bad` is true."""
    return wrap(portable.checked(to_node(x), to_node(~bad.any())))


def cast(x: Value, dtype: DType | str) -> Value:
    return wrap(astype(to_node(x), dtype))
