"""Whether every call that a route answers meets a function's schemas, so that nothing need check them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from taut.frontend.definition import Contract
from taut.graph import Dim
from taut.ir import program as ir
from taut.runtime.routes import Argument, Route, pack_tuple
from taut.schema import Schema

_STRAIGHT = (ir.Checkpoint, ir.Let, ir.Load, ir.Store, ir.Compute, ir.Release, ir.Return)


def is_proved(contract: Contract, names: Sequence[str], route: Route, program: ir.Program) -> bool:
    """Tells whether a route needs no checks of the schemas. `names` are those of the call's arguments."""
    end = program.body[-1]
    is_straight = all(isinstance(statement, _STRAIGHT) for statement in program.body)
    if contract.reads_values or not is_straight or not isinstance(end, ir.Return) or end.calls:
        return False
    given = {
        names[x.position]: y.value for x, y in zip(route.inputs, program.inputs, strict=True) if type(x) is Argument
    }
    if not contract.parameters.keys() <= given.keys():
        return False
    pairs: list[tuple[Schema | None, Any]] = [(schema, given[name]) for name, schema in contract.parameters.items()]
    if isinstance(contract.result, Schema):
        pairs.append((contract.result, _view_of(end.value)))
    elif contract.result is not None:
        items = end.value.operands if isinstance(end.value, ir.Apply) and end.value.function is pack_tuple else ()
        if len(items) != len(contract.result):
            return False
        pairs += zip(contract.result, map(_view_of, items), strict=True)
    lengths: dict[str, Dim] = {}
    return all(schema is None or _fits(schema, view, lengths) for schema, view in pairs)


def _view_of(value: ir.Object) -> ir.View | None:
    if isinstance(value, ir.Number) and issubclass(value.kind, np.generic):
        return ir.View(ir.Buffer(0), 0, (), (), value.node.dtype)
    return value.view if isinstance(value, ir.ArrayOf) else None


def _fits(schema: Schema, view: Any, lengths: dict[str, Dim]) -> bool:
    if not isinstance(view, ir.View) or (view.dtype, len(view.shape)) != (schema.dtype, schema.rank):
        return False
    axes = zip(schema.shape, view.shape, strict=True)
    return all((lengths.setdefault(axis, dim) if isinstance(axis, str) else axis) == dim for axis, dim in axes)
