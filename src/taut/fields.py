"""Tensors as pydantic fields. They are written in taut's own JSON, and read from that, nested lists or arrays."""

import json
import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

from pydantic_core import core_schema

from taut.errors import FormatError, SchemaError
from taut.formats import from_json
from taut.schema import Schema
from taut.tensors.evaluation import typed_array
from taut.tensors.expr import Expr
from taut.tensors.f32 import F32Tensor
from taut.tensors.owned import Tensor, tensor
from taut.tensors.readable import Readable

_OPERATION = "a model field"


class FieldTensor(Tensor):
    """A Tensor in a model. It knows its field and its named axes, since pydantic shows a validator only values."""

    __slots__ = ("_field", "_lengths")

    _field: str | None
    _lengths: dict[str, int]

    def __eq__(self, other: object) -> Any:
        """Elementwise, as ever. pydantic compares models by the truth of this, for each field."""
        if other is None:
            return False
        if not (hasattr(self, "_field") and getattr(other, "_field", ()) == self._field):
            return super().__eq__(other)
        assert isinstance(other, Tensor)
        try:
            return _Comparison(super().__eq__(other)).between(self, other)
        except SchemaError:  # the shapes or the dtypes have no elementwise comparison
            return self.equals(other)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies of a model compare like the model."""
        if not hasattr(self, "_field"):
            return super().__reduce__()
        return _in_field, (self._sharing(Tensor), self._field, self._lengths)


class FieldF32Tensor(F32Tensor):
    """An F32Tensor in a model, which knows its named axes."""

    __slots__ = ("_field", "_lengths")


class _Comparison(Expr):
    """One field of two models, compared elementwise. Its truth is whether the two tensors are the same."""

    __slots__ = ("_compared",)

    def between(self, left: Tensor, right: Tensor) -> Self:
        self._compared = self.node, left, right
        return self

    def __bool__(self) -> bool:
        node, left, right = getattr(self, "_compared", (None, self, self))
        return left.equals(right) if node is self.node else super().__bool__()


def _in_field(value: Tensor, name: str | None, lengths: dict[str, int]) -> Tensor:
    kind = {Tensor: FieldTensor, F32Tensor: FieldF32Tensor}.get(type(value), type(value))
    if kind not in (FieldTensor, FieldF32Tensor):  # a user's own subclass
        return value
    held: FieldTensor = value._sharing(kind)
    held._field, held._lengths = name, lengths
    return held


def field(kind: type[Tensor], schema: Schema | None) -> Any:
    if schema is not None:
        schema.validate(_OPERATION)
    record = _record_schema(kind, schema)
    accepted = {"anyOf": [record, {"type": "array", "description": "The values, as nested lists"}]}

    def describe(_: Any, handler: Any) -> dict[str, Any]:
        return dict(accepted if handler.mode == "validation" else record)

    return core_schema.with_info_plain_validator_function(
        partial(_validated, kind, schema),
        serialization=core_schema.plain_serializer_function_ser_schema(_written, when_used="json"),
        metadata={"pydantic_js_functions": [describe]},
    )


def _written(value: Tensor) -> Any:
    return json.loads(value.to_json())


def _validated(kind: type[Tensor], schema: Schema | None, value: Any, info: Any) -> Tensor:
    result = _read(value, schema)
    if issubclass(kind, F32Tensor) and not isinstance(result, kind):
        result = kind(result.shape, result, result.metadata)
    own: dict[str, int] = {}
    if schema is not None:
        own = schema.check(result, _OPERATION)
        for lengths in _lengths_beside(schema, info) if own else ():
            if any(own.get(axis, length) != length for axis, length in lengths.items()):
                schema.check(result, _OPERATION, dict(lengths))
    return _in_field(result, info.field_name, own)


def _lengths_beside(schema: Schema, info: Any) -> Iterator[dict[str, int]]:
    """The named axes of the model's other fields. Their schemas are noted in its configuration, which they all see."""
    schemas = {} if info.config is None else info.config.setdefault("taut_schemas", {})
    schemas[info.field_name] = schema
    for name, other in (info.data or {}).items():
        if name != info.field_name:
            yield from _lengths_in(other, schemas.get(name))


def _lengths_in(value: Any, schema: Schema | None) -> Iterator[dict[str, int]]:
    """The named axes of each tensor in a field's value. A nested model has names of its own."""
    if isinstance(value, (FieldTensor, FieldF32Tensor)) and hasattr(value, "_lengths"):
        yield value._lengths
    elif isinstance(value, (list, tuple, dict, deque)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _lengths_in(item, schema)
    elif schema is not None and getattr(value, "ndim", None) == schema.rank:  # what the user's own validator gave
        yield {axis: length for axis, length in zip(schema.shape, value.shape, strict=True) if isinstance(axis, str)}


def _read(value: Any, schema: Schema | None) -> Tensor:
    if isinstance(value, Readable):
        return value.eval().to_owned()
    if isinstance(value, dict):
        result = from_json(json.dumps(value, default=repr), schema=schema)
    else:
        result = tensor(value if schema is None else typed_array(value, schema, _OPERATION))
    if not isinstance(result, Tensor) or (schema is None and result.dtype.hasobject):
        raise FormatError(f"error in {_OPERATION}: this {type(value).__name__} does not hold one tensor")
    return result


def _record_schema(kind: type[Tensor], schema: Schema | None) -> dict[str, Any]:
    length = {"type": "integer", "minimum": 0}
    dims: dict[str, Any] = {"type": "array", "items": length}
    dtype: dict[str, Any] = {"type": "string", "default": "float32"}
    values: dict[str, Any] = {"type": "array", "description": "Flat, in row-major order"}
    if issubclass(kind, F32Tensor):
        dtype["const"], values["items"] = "float32", {"type": "number"}
    if schema is not None:
        axes = [length | {"title": axis} if isinstance(axis, str) else {"const": axis} for axis in schema.shape]
        dims |= {"minItems": schema.rank, "maxItems": schema.rank} | ({"prefixItems": axes} if axes else {})
        if schema.dtype.itemsize:
            dtype["const"] = schema.to_value()[1]
        limits = zip(("minimum", "maximum"), schema.bounds or (), strict=False)
        values["items"] = values.get("items", {}) | {
            word: x for word, x in limits if x not in (None, math.inf, -math.inf)
        }
    return {
        "type": "object",
        "description": f"A tensor of {schema}" if schema else "A tensor",
        "properties": {
            "shape": {"type": "object", "properties": {"dims": dims}, "required": ["dims"]},
            "dtype": dtype,
            "name": {"type": "string"},
            "values": values,
            "metadata": {"type": "object"},
        },
        "required": ["shape", "values"],
    }
