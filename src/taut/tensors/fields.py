"""Tensors as pydantic fields. They are written in taut's own JSON, and read from that, nested lists or arrays."""

import importlib
import json
import math
from functools import partial
from typing import Any

from pydantic_core import core_schema

from taut.errors import FormatError
from taut.schema import Schema
from taut.tensors.evaluation import typed_array
from taut.tensors.f32 import F32Tensor
from taut.tensors.owned import Tensor, tensor
from taut.tensors.readable import Readable

_OPERATION = "a model field"


def field(kind: type[Tensor], schema: Schema | None) -> Any:
    if schema is not None:
        schema.validate(_OPERATION)
    record = _record_schema(kind, schema)
    accepted = {"anyOf": [record, {"type": "array", "description": "The values, as nested lists"}]}

    def describe(_: Any, handler: Any) -> dict[str, Any]:
        return dict(accepted if handler.mode == "validation" else record)

    return core_schema.no_info_plain_validator_function(
        partial(_validated, kind, schema),
        serialization=core_schema.plain_serializer_function_ser_schema(_written, when_used="json"),
        metadata={"pydantic_js_functions": [describe]},
    )


def _written(value: Tensor) -> Any:
    return json.loads(value.to_json())


def _validated(kind: type[Tensor], schema: Schema | None, value: Any) -> Tensor:
    result = _read(value, schema)
    if issubclass(kind, F32Tensor) and not isinstance(result, kind):
        result = kind(result.shape, result, result.metadata)
    if schema is not None:
        schema.check(result, _OPERATION)
    return result


def _read(value: Any, schema: Schema | None) -> Tensor:
    if isinstance(value, Readable):
        return value.eval().to_owned()
    if isinstance(value, dict):
        result = importlib.import_module("taut.formats").from_json(json.dumps(value, default=repr), schema=schema)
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
