"""What a caller of a decoder expects: `schema=` and `max_bytes=`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, TypeAlias

from taut.dtypes import Array, DType
from taut.errors import FormatError, SchemaError
from taut.formats.records import Contents, Tensors
from taut.schema import Schema

# One Schema holds for every tensor. A mapping names tensors that must be there, and they agree on their named axes.
Expected: TypeAlias = Schema | Mapping[str, Schema] | None

DEFAULT_MAX_BYTES = 1 << 30


class Expectation:
    __slots__ = ("max_bytes", "operation", "schema")

    def __init__(self, operation: str, schema: Expected, max_bytes: int | None) -> None:
        self.operation, self.schema, self.max_bytes = operation, schema, max_bytes
        if max_bytes is not None and not isinstance(max_bytes, Real):
            raise TypeError(f"error in {operation}: max_bytes= takes a number, not {max_bytes!r:.80}")
        if schema is None:
            return
        for one in schema.values() if isinstance(schema, Mapping) else [schema]:
            if not isinstance(one, Schema):
                raise TypeError(f"error in {operation}: schema= takes a Schema or a mapping of them, not {one!r:.80}")
            one.validate(operation)

    def of(self, name: str | None) -> Schema | None:
        return self.schema.get(name or "") if isinstance(self.schema, Mapping) else self.schema

    def dtype(self, name: str | None) -> DType | None:
        return None if (schema := self.of(name)) is None else schema.dtype

    def check(self, contents: Contents, default_max_bytes: int | None = None) -> None:
        """Refuse what the headers alone show to be wrong."""
        if self.schema is not None:
            self._check_schemas(contents)
        if (limit := default_max_bytes if self.max_bytes is None else self.max_bytes) is not None:
            size = sum([header.byte_size for header in contents.headers.values()])
            if size > limit:
                raise FormatError(f"the values would take {size} bytes, past the limit of {limit} (max_bytes)")

    def _check_schemas(self, contents: Contents) -> None:
        contents.require_readable(self.schema if isinstance(self.schema, Mapping) else ())
        if isinstance(self.schema, Mapping) and (
            missing := [name for name in self.schema if name not in contents.headers]
        ):
            message = (
                f"error in {self.operation}: expected a tensor {missing[0]!r}, but got {list(contents.headers)!r:.200}"
            )
            raise SchemaError(message, list(self.schema), list(contents.headers))
        lengths: dict[str, int] = {}
        for name, header in contents.headers.items():
            if (schema := self.of(name)) is not None:
                _check_form(schema, header.schema, self._label(contents, name), lengths)

    def check_schema(self, actual: Schema) -> None:
        """For a document that holds only a schema."""
        if isinstance(self.schema, Schema):
            _check_form(self.schema, actual, self.operation, {})

    def check_values(self, contents: Contents, name: str, values: Array, start: int | None = None) -> None:
        """Apply the expected schema's rules to a tensor's values or to those from the flat index `start` on."""
        if (schema := self.of(name)) is not None and (schema.finite or schema.bounds):
            label = self._label(contents, name) + (f", counting from value {start}" if start else "")
            Schema(values.shape, values.dtype, schema.finite, schema.bounds).check(values, label)

    def assemble(self, contents: Contents, arrays: Mapping[str, Array]) -> Any:
        """A Tensor or a mapping of them, which take over the arrays."""
        tensors = Tensors()
        for name, header in contents.headers.items():
            if self.schema is not None:
                self.check_values(contents, name, arrays[name])
            tensors[name] = header.tensor(arrays[name])
            if contents.lone:
                return tensors[name]
        tensors.describe_file(contents)
        return tensors

    def _label(self, contents: Contents, name: str) -> str:
        return self.operation if contents.lone else f"{self.operation}, tensor {name!r}"


def _check_form(expected: Schema, actual: Schema, operation: str, lengths: dict[str, int]) -> None:
    form = Schema(expected.shape, expected.dtype) if expected.finite or expected.bounds else expected
    try:
        form.check(actual, operation, lengths)
    except SchemaError as error:
        error.expected = expected
        raise
