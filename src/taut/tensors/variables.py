"""Variables, and the assignments that change them."""

import warnings
from dataclasses import dataclass

from taut import functions, graph
from taut.dtypes import Array, DType
from taut.errors import ExpressionError, SchemaError
from taut.graph import Location, Node, Operation, Shape
from taut.graph.sizes import may_equal


@dataclass(eq=False, slots=True)
class Variable:
    """A variable's state. An assignment replaces the array and never writes to it, so tensors read earlier hold."""

    array: Array


class Pending:
    """Warns if its assignment is dropped before it has run."""

    __slots__ = ("location", "name", "settled")

    def __init__(self, name: str, location: Location | None) -> None:
        self.name, self.location, self.settled = name, location, False

    def settle(self) -> None:
        self.settled = True

    def __del__(self) -> None:
        if not self.settled:
            file, line = self.location[:2] if self.location else ("<unknown>", 0)
            message = f"the assignment to {self.name!r} was never evaluated: call .eval() on it"
            warnings.warn_explicit(message, RuntimeWarning, file, line)


def _infer_assignment(target: Node, value: Node, pending: Pending | None = None) -> tuple[Shape, DType]:
    if value.ndim != target.ndim or not all(map(may_equal, value.shape, target.shape)):
        problem = f"{target.attrs['name']} is {target.describe()}, but the value is {value.describe()}"
        raise SchemaError(f"error in assign: {problem}", target.shape, value.shape)
    return target.shape, target.dtype


ASSIGN = Operation("assign", _infer_assignment, lambda target, value, pending: value)


def assignment(target: Node, value: Node) -> Node:
    """The node that stores `value` in a variable when it is evaluated. Only a rank-0 value is broadcast."""
    if "variable" not in target.attrs:
        raise ExpressionError(f"error in assign: only a variable can be assigned to, not {target!r}")
    if not value.weak or graph.result_dtype(target, value, operation="assign") != target.dtype:
        functions.operands.check_cast("assign", value.dtype, target.dtype, "same_kind")
    stored = functions.operands.stored_as(value, target.dtype)
    stored = graph.broadcast_to(stored, target.shape) if target.ndim and not stored.ndim else stored
    location = ASSIGN(target, stored).location  # a value that does not fit raises here, and so does not warn too
    return ASSIGN(target, stored, pending=Pending(target.attrs["name"], location))
