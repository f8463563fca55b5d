"""A seed's key is a hash of its value. Python's own `hash` differs between processes, and merges -1 with -2."""

import enum
import hashlib
import os
from collections.abc import Iterable, Mapping, Set
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from taut.errors import DTypeError

KEY_WORDS = 4


def seed_key(seed: Any) -> tuple[int, ...]:
    """`KEY_WORDS` words of 32 bits."""
    try:
        digest = _digest(seed)
    except RecursionError:
        raise DTypeError("error in and_seed: the seed contains itself, or is nested too deeply") from None
    return tuple(np.frombuffer(digest, "<u4").tolist())


def _hashed(kind: str, parts: Iterable[bytes]) -> bytes:
    return hashlib.blake2b(b"".join([kind.encode(), b":", *parts]), digest_size=4 * KEY_WORDS).digest()


def _digest(value: Any) -> bytes:
    if isinstance(value, np.generic) and not isinstance(value.item(), np.generic):
        value = value.item()
    if isinstance(value, enum.Enum):
        return _hashed("member", map(_digest, (type(value), value.name)))
    if value is None or value is ... or isinstance(value, (bool, float, complex)):
        return _hashed("number", [repr(value).encode()])
    if isinstance(value, int):
        return _hashed("integer", [hex(value).encode()])
    if isinstance(value, str):
        return _hashed("text", [value.encode(errors="surrogatepass")])
    if isinstance(value, (bytes, bytearray, memoryview)):
        return _hashed("bytes", [bytes(value)])
    if isinstance(value, os.PathLike):  # whose pickled state differs between versions of Python
        return _hashed("path", [os.fsencode(value)])
    if isinstance(value, (list, tuple)):
        return _hashed("sequence", map(_digest, value))
    if isinstance(value, (Set, Mapping)):
        return _hashed("set", sorted(map(_digest, value.items() if isinstance(value, Mapping) else value)))
    if isinstance(value, (type, FunctionType, BuiltinFunctionType, ModuleType, np.ufunc)):
        return _named(value)
    return _array(np.asarray(value)) if hasattr(value, "__array__") else _instance(value)


def _named(value: Any) -> bytes:
    name = getattr(value, "__qualname__", value.__name__)
    owner = getattr(value, "__self__", None)
    if isinstance(value, FunctionType) and "<" in name:  # a lambda or a closure, which its name does not identify
        raise _refusal(value)
    return _hashed("name", map(_digest, (name, owner)))


def _array(array: np.ndarray[Any, Any]) -> bytes:
    if array.dtype.kind not in "biufc":
        return _hashed("items", map(_digest, (array.shape, array.ravel().tolist())))
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return _hashed("array", [_digest((array.shape, little.dtype.str)), little.tobytes()])


def _instance(value: Any) -> bytes:
    """An object counts by the state that pickle would save, or else by a repr that shows no address."""
    kind: Any = type(value)
    try:
        recipe = value.__reduce_ex__(4)
    except TypeError:
        recipe = None
    if isinstance(recipe, str):
        return _hashed("name", map(_digest, (recipe, None)))
    if recipe is not None:
        _, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        contents = [x for x in arguments or () if x is not kind], state, list(items or ()), list(pairs or ())
        if contents[0] or state is not None or contents[2] or contents[3] or kind.__eq__ is not object.__eq__:
            return _hashed("object", map(_digest, (kind, *contents)))
    if f"{id(value):x}" in (text := repr(value)).lower() or str(id(value)) in text:
        raise _refusal(value)
    return _hashed("shown", map(_digest, (kind, text)))


def _refusal(value: Any) -> DTypeError:
    problem = f"this {type(value).__name__} has no identity but its address, which differs from run to run"
    return DTypeError(f"error in and_seed: {problem}; use a number, a string or an object with a value")
