"""Metadata is held as canonical JSON text, which tensors can share and no alias can change."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from taut.errors import SchemaError

EMPTY = "{}"


class Metadata(dict[str, Any]):
    """A copy of a tensor's metadata. It refuses writes, which would otherwise be lost in silence."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("metadata cannot be changed here: use set_metadata or with_metadata")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _plain(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    if isinstance(value, Mapping):
        if wrong := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"the key {wrong[0]!r} is not a string")
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, (list, tuple)) else value


def encode(metadata: Mapping[str, Any] | None, operation: str) -> str:
    if metadata is None or (type(metadata) is dict and not metadata):
        return EMPTY
    if not isinstance(metadata, Mapping):
        raise SchemaError(f"error in {operation}: metadata must be a mapping, not {type(metadata).__name__}")
    try:
        return json.dumps(_plain(metadata), sort_keys=True, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError(f"error in {operation}: metadata must be JSON values ({error})") from error


def decode(text: str) -> Metadata:
    return Metadata() if text == EMPTY else Metadata(json.loads(text))
