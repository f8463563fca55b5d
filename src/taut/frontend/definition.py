"""What `fuse` was given: a function, its options, and the schemas on its parameters and result."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, get_args, get_origin

from taut.errors import SchemaError
from taut.schema import Schema
from taut.tensors import Expr

# From Python 3.14 annotations are evaluated on demand, and some name what only a type checker imports.
_UNEVALUATED: dict[str, Any] = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}


class Contract(NamedTuple):
    """The schemas that a function declares. Named axes are shared among all of them."""

    parameters: dict[str, Schema]
    result: Schema | tuple[Schema | None, ...] | None

    @property
    def schemas(self) -> list[Schema]:
        results = (self.result,) if isinstance(self.result, Schema) else self.result or ()
        return [*self.parameters.values(), *filter(None, results)]

    @property
    def reads_values(self) -> bool:
        return any(schema.finite or schema.bounds is not None for schema in self.schemas)


class Definition:
    def __init__(self, function: Callable[..., Any], finite: bool = False, strict: bool = False) -> None:
        self.function = function
        self.finite = finite
        self.strict = strict
        self.name: str = getattr(function, "__name__", type(function).__name__)

    @cached_property
    def signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self.function, **_UNEVALUATED)
        except (TypeError, ValueError):
            return None

    @cached_property
    def package(self) -> str:
        """The function's package, whose helpers are read too, even if they are installed."""
        return package_of(getattr(self.function, "__func__", self.function))

    @property
    def is_plain(self) -> bool:
        """Whether a call of the fused function has no checks of its own."""
        return not (self.finite or self.contract)

    @cached_property
    def contract(self) -> Contract | None:
        """The declared schemas, or None if there are none. Annotations are read on first use, when all are defined."""
        if self.signature is None:
            return None
        declared = {name: self._declared(p.annotation) for name, p in self.signature.parameters.items()}
        parameters = {name: schema for name, schema in declared.items() if isinstance(schema, Schema)}
        contract = Contract(parameters, self._declared(self.signature.return_annotation))
        return contract if contract.schemas else None

    def _declared(self, annotation: Any) -> Any:
        if isinstance(annotation, str):
            annotation = self._resolve(annotation)
        if get_origin(annotation) is tuple:
            return tuple(map(Schema.declared_by, get_args(annotation)))
        options = (annotation, *get_args(annotation)) if type(None) in get_args(annotation) else (annotation,)
        return next(filter(None, map(Schema.declared_by, options)), None)

    def _resolve(self, text: str) -> Any:
        """Evaluates a postponed annotation as `typing.get_type_hints` would."""
        function = inspect.unwrap(self.function)
        module = sys.modules.get(getattr(function, "__module__", ""))
        try:
            return eval(text, getattr(function, "__globals__", getattr(module, "__dict__", {})))
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            if "Annotated[" in text and "Schema" in text:
                raise SchemaError(f"error in {self.name}: cannot read the annotation {text}: {error}") from error
            return None  # a name that only a type checker imports

    def argument_names(self, count: int, keywords: Sequence[str]) -> list[str]:
        """Returns the names of a call's positional arguments, and then of its keyword arguments."""
        parameters = self.signature.parameters.values() if self.signature else ()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
        return [*names, *(f"argument {position}" for position in range(len(names), count)), *keywords]

    def check_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, int]:
        """Checks all arguments but None, and returns the lengths of the named axes."""
        lengths: dict[str, int] = {}
        if self.contract is not None and self.signature is not None:
            for name, value in self.signature.bind(*args, **kwargs).arguments.items():
                if (schema := self.contract.parameters.get(name)) is not None and value is not None:
                    kind = self.signature.parameters[name].kind
                    packed = kind is inspect.Parameter.VAR_POSITIONAL, kind is inspect.Parameter.VAR_KEYWORD
                    for item in value if packed[0] else value.values() if packed[1] else (value,):
                        _check(schema, item, f"{self.name} (argument {name})", lengths)
        return lengths

    def check_result(self, result: Any, lengths: dict[str, int]) -> None:
        declared = self.contract.result if self.contract else None
        if isinstance(declared, Schema):
            if result is not None:
                _check(declared, result, f"{self.name} (result)", lengths)
        elif declared is not None and any(declared):
            if not isinstance(result, tuple) or len(result) != len(declared):
                raise SchemaError(f"error in {self.name} (result): expected a tuple of {len(declared)} values")
            for position, (schema, value) in enumerate(zip(declared, result, strict=True)):
                if schema is not None:
                    _check(schema, value, f"{self.name} (result {position})", lengths)


def _check(schema: Schema, value: Any, operation: str, lengths: dict[str, int]) -> None:
    """Checks a value. An expression has no values yet, so only its shape and dtype count."""
    (Schema(schema.shape, schema.dtype) if isinstance(value, Expr) else schema).check(value, operation, lengths)


def package_of(function: Any) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


def definition_of(function: Any) -> Definition | None:
    """Returns the definition of a fused function, or None, also for a wrapper that has copied its attributes."""
    return function.definition if getattr(type(function), "is_fused", False) is True else None
