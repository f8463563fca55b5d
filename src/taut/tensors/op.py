"""Op: the class that users extend to add an operation."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from taut import graph
from taut.dtypes import Array, DType
from taut.errors import ExpressionError
from taut.graph import Node, Operation, Shape, reference
from taut.schema import Schema
from taut.tensors.arithmetic import Arithmetic, to_node
from taut.tensors.storage import frozen

if TYPE_CHECKING:
    from collections.abc import Callable


class Op:
    """An operation of your own. `taut.Expr(MyOp(x, y))` applies it.

    Give it either `define(self, *operands)`, in terms of other operations on expressions, or `compute(self, *arrays)`,
    a NumPy function. A definition is fused, differentiated and exported like any other expression. Override `schema`
    if the result is not like the first operand. Parameters are attributes that your `__init__` sets.

    Two more methods are optional: `gradient(self, upstream, result, *operands)` gives an expression for each operand,
    and `create_operation(self, graph, children, id_gen)` adds the operation to a TensorFlow graph.
    """

    operands: tuple[Any, ...] = ()

    if TYPE_CHECKING:
        define: Callable[..., Any]
        compute: Callable[..., Any]

    def __init__(self, *operands: Any) -> None:
        self.operands = tuple(Arithmetic._wrap(to_node(operand)) for operand in operands)

    @property
    def name(self) -> str:
        """How the operation is shown in formulas and errors."""
        return type(self).__name__

    def schema(self, *operands: Any, **_: Any) -> Schema | None:  # so typed, an override may name its operands
        """The result's schema, given the operands'. Raise to refuse them.

        By default it is that of the definition, or else that of the first operand.
        """
        return None

    def _node(self) -> Node:
        if not hasattr(self, "define") and not hasattr(self, "compute"):
            raise ExpressionError(f"error in {self.name}: an Op needs a `define` or a `compute` method")
        if not self.operands:
            raise ExpressionError(f"error in {self.name}: pass its operands to `Op.__init__`")
        # The graph keeps a copy, so that later changes to the parameters do not reach it.
        instance = copy.copy(self)
        vars(instance)["operands"] = ()
        expand = partial(_expand_unless_checked, instance) if hasattr(self, "define") else None
        infer, run = partial(_infer, instance), partial(_reference, instance)
        return UserOperation(self.name, infer, run, expand, instance=instance)(*map(to_node, self.operands))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UserOperation(Operation):
    instance: Op


def _schema_of(node: Node) -> Schema:
    return Schema(node.shape, node.dtype)


def _declared(op: Op, operands: tuple[Node, ...]) -> Schema | None:
    schema = op.schema(*map(_schema_of, operands))
    if schema is not None:
        if not isinstance(schema, Schema):
            raise ExpressionError(f"error in {op.name}: `schema` must return a Schema, not {type(schema).__name__}")
        schema.validate(op.name)
    return schema


def _infer(op: Op, *operands: Node) -> tuple[Shape, DType]:
    schema = _declared(op, operands)
    if hasattr(op, "define"):
        defined = _expand(op, *operands)
        if schema is not None and Schema(schema.shape, schema.dtype) != _schema_of(defined):
            problem = f"`schema` gives {schema}, but `define` gives {defined.describe()}"
            raise ExpressionError(f"error in {op.name}: {problem}")
        return defined.shape, defined.dtype
    if schema is None:
        return operands[0].shape, operands[0].dtype
    known = {str(dim): dim for operand in operands for dim in operand.shape}
    return graph.movement.as_shape([known.get(axis, axis) for axis in schema.shape]), schema.dtype


def _expand(op: Op, *operands: Node) -> Node:
    result = to_node(op.define(*map(Arithmetic._wrap, operands)))
    return graph.astype(result, result.dtype)  # an operation's result is never weak


def _expand_unless_checked(op: Op, *operands: Node) -> Any:
    """Rules on the result's values can be checked only if it stays one call."""
    schema = _declared(op, operands)
    return NotImplemented if schema is not None and schema.has_rules else _expand(op, *operands)


def _reference(op: Op, *values: Any) -> Array:
    operands = tuple(map(graph.as_node, values))
    if hasattr(op, "compute"):
        # A copy, because the function may go on writing to what it returned.
        result = np.array(op.compute(*(frozen(np.asarray(value)) for value in values)))
    else:
        (result,) = reference.evaluate([_expand(op, *operands)])
    (_declared(op, operands) or Schema(*_infer(op, *operands))).check(result, op.name)
    return result
