"""How NumPy's functions read their arguments."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from taut import graph
from taut.dtypes import INT32, DType, name_of
from taut.errors import DTypeError, ExpressionError
from taut.graph import Dim, Node, Operand, Shape, Size
from taut.graph.leaves import CONSTANT, SIZE

_PLAIN = (np.ndarray, np.memmap, Size)


class Unsupported(ExpressionError):
    """The graph cannot express this call. NumPy may still run it on computed operands."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Raises(Unsupported):
    """NumPy or Python would raise here, so it is left to them to do so."""

    def __init__(self, what: str = "an exception") -> None:
        super().__init__(f"it raises {what}")


def holds_node(value: Any) -> bool:
    return any(map(holds_node, value)) if isinstance(value, (list, tuple)) else isinstance(value, (Node, Size))


def concrete(value: Any, what: str) -> Any:
    """A value on which the shape or the structure of the result depends."""
    if type(value) is Node and value.op is CONSTANT:
        return value.attrs["value"]
    if isinstance(value, Size):
        raise Unsupported(f"{what} cannot be {value}, which depends on a named axis")
    if holds_node(value):
        raise Unsupported(f"{what} must be known before the graph runs")
    return value


def fixed(dim: Dim, operation: str) -> int:
    if isinstance(dim, Size):
        raise Unsupported(f"{operation} needs the length of the axis {dim}")
    return dim


def operand(value: Operand) -> Node:
    """A node for an operand of a ufunc, where a Python scalar stays weak."""
    if type(value) is Node:
        return value
    if isinstance(value, (list, tuple)):
        if holds_node(value):
            return graph.concatenate([graph.index(tensor(item), None) for item in value])
    elif type(value) not in _PLAIN and hasattr(value, "__array_ufunc__"):
        raise Unsupported(f"{type(value).__name__} gives operations its own meaning")
    node = graph.as_node(value)
    if node.dtype.hasobject and not isinstance(value, np.ndarray):
        raise Unsupported(f"{type(value).__name__} is not an array of numbers")
    return node


def tensor(value: Operand) -> Node:
    """A node for `np.asarray(value)`, which is never weak."""
    node = operand(value)
    if not node.weak:
        return node
    return (
        graph.constant(np.asarray(node.attrs["value"])[()]) if node.op is CONSTANT else graph.astype(node, node.dtype)
    )


def stored_as(value: Operand, dtype: DType) -> Node:
    """A value as an array of this dtype stores it. Unlike a cast, this refuses a Python number that does not fit."""
    if type(value) is Node and value.weak and value.op is CONSTANT:
        value = value.attrs["value"]
    if isinstance(value, np.floating) and dtype.kind in "iu" and not np.isfinite(value):
        raise Unsupported(f"{value} is stored as an integer")
    if not holds_node(value) and isinstance(value, (int, float, complex, str, list, tuple, range)):
        with np.errstate(all="ignore"):
            array = np.array(value, dtype)
        return graph.data(array) if array.ndim or dtype.kind in "OSUT" else graph.constant(array[()])
    if isinstance(value, (list, tuple)):
        return graph.concatenate([graph.index(stored_as(item, dtype), None) for item in value])
    node = operand(value)
    if node.dtype.kind == "c" and dtype.kind not in "cb":
        raise Unsupported("a cast discards imaginary parts")
    if node.weak and node.op is not SIZE and dtype.kind in "iu" and node.dtype != dtype:
        raise Unsupported(f"whether a Python number fits {name_of(dtype)} depends on its value")
    return graph.astype(node, dtype)


def check_cast(operation: str, source: DType, target: DType, casting: Any) -> None:
    if casting == "same_value":
        raise Unsupported("casting='same_value' depends on the data")
    if not np.can_cast(source, target, casting):
        problem = f"cannot cast {name_of(source)} to {name_of(target)} under the rule {casting!r}"
        raise DTypeError(f"error in {operation}: {problem}")


def arrays(sequence: Any) -> Iterator[Node]:
    """The items of a list of arrays, or the rows of one array."""
    if isinstance(sequence, (list, tuple)):
        return map(tensor, sequence)
    whole = tensor(sequence)
    return (graph.index(whole, row) for row in range(fixed(whole.shape[0], "iteration")))


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """The key that applies one index to a non-negative axis."""
    return (*(slice(None),) * axis, entry)


def part(x: Node, axis: int, start: int | None, stop: int | None = None, step: int | None = None) -> Node:
    return graph.index(x, along(axis, slice(start, stop, step)))


def stretched(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else graph.broadcast_to(x, shape)


def length_of(dim: Dim) -> Node:
    """An axis's length as an int32 scalar, in which every runtime that a graph is exported to can compute."""
    return graph.astype(graph.size_node(dim), INT32)


def spread(vector: Node, axis: int, rank: int) -> Node:
    """A vector that broadcasts along one axis of an array of this rank."""
    return graph.index(vector, (..., *(None,) * (rank - axis - 1))) if axis < rank - 1 else vector


def keep_weak(function: Callable[..., Node], *operands: Node) -> Node:
    """Arithmetic that NumPy's source leaves to Python: on Python scalars alone it gives a Python scalar."""
    result = function(*operands)
    return graph.weaken(result) if all(x.weak for x in operands) else result
