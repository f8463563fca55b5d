"""What a tensor must be: a shape whose axes may be named, a dtype, and rules on its values."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, Union, get_args, get_origin

import numpy as np

from taut.dtypes import Array, DType, as_dtype, is_float, is_integer, name_of
from taut.errors import DTypeError, FormatError, NonFiniteError, SchemaError
from taut.execution.arrays import all_finite, extremes
from taut.foreign import shared_array
from taut.graph.sizes import Size, broadcast_parts, describe_shape
from taut.runtime.devices import CPU, borrowed_from_gpu, device_of, on_host
from taut.runtime.finite import locate, non_finite

Axis: TypeAlias = int | str

MAX_RANK = 64
MAX_BYTES = 2**63

_USER_DEFINED = 2  # `dtype.isbuiltin` of the narrow dtypes
_ABSTRACT = ("number", "integer", "signedinteger", "unsignedinteger", "inexact", "floating", "complexfloating")
_TINYCHAIN_ROOT = "/state/scalar/value/number"
# TinyChain counts a complex number's bits per part.
TINYCHAIN_DTYPES = {
    _TINYCHAIN_ROOT + path: name
    for path, name in {
        "": "number",
        "/bool": "bool",
        "/uint": "unsignedinteger",
        "/int": "signedinteger",
        "/float": "floating",
        "/complex": "complexfloating",
        **{f"/{kind}/{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
        **{f"/float/{bits}": f"float{bits}" for bits in (32, 64)},
        **{f"/complex/{bits}": f"complex{2 * bits}" for bits in (32, 64)},
    }.items()
}


@dataclass(frozen=True, init=False, repr=False)
class Schema:
    """An immutable, hashable record, which may be invalid until `validate` or `check` has passed.

    An axis is a length or a name. `bounds` is the closed range of the values, with None for an open end.
    """

    shape: tuple[Any, ...]
    dtype: DType
    finite: bool
    bounds: tuple[Any, Any] | None

    def __init__(self, shape: Any, dtype: Any, finite: bool = False, bounds: Iterable[Any] | None = None) -> None:
        axes = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
        limits = None if bounds is None else tuple(x.item() if isinstance(x, np.generic) else x for x in bounds)
        vars(self).update(shape=tuple(map(_axis, axes)), dtype=_dtype(dtype), finite=bool(finite), bounds=limits)

    _validated = False

    @staticmethod
    def declared_by(annotation: Any) -> Schema | None:
        """The Schema in an `Annotated[..., Schema(...)]` type, if there is one."""
        notes = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
        return next((note for note in notes if isinstance(note, Schema)), None)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_rules(self) -> bool:
        """Whether a check has to read the values."""
        return self.finite or self.bounds is not None

    @property
    def volume(self) -> int:
        """The number of elements. It is an error to ask while an axis has only a name."""
        return math.prod(self.concrete_shape("volume"))

    @property
    def byte_size(self) -> int:
        return math.prod(self.concrete_shape("byte_size")) * self.dtype.itemsize

    def concrete_shape(self, operation: str) -> tuple[int, ...]:
        """The shape, validated, for an operation that needs the length of every axis."""
        self.validate(operation)
        if names := [axis for axis in self.shape if isinstance(axis, str)]:
            raise SchemaError(f"error in {operation}: axis {names[0]!r} of {self} has no length", actual=self)
        return self.shape

    def validate(self, operation: str = "validate") -> None:
        """Raise SchemaError if no tensor can have this schema. `operation` is the caller as users know it."""
        if self._validated:
            return
        if problem := self._shape_problem() or self._bounds_problem():
            raise SchemaError(f"error in {operation}: {problem}", actual=self)
        if not isinstance(self.dtype, np.dtype) or self.dtype.type is np.void:
            kind = "an abstract dtype: give one with a size" if str(self.dtype) in _ABSTRACT else "not a known dtype"
            raise DTypeError(f"error in {operation}: {self.dtype!r} is {kind}", actual=self)
        if self.bounds is not None and not (is_float(self.dtype) or is_integer(self.dtype) or self.dtype == bool):
            raise DTypeError(f"error in {operation}: {dtype_label(self.dtype)} values cannot have bounds", actual=self)
        size = math.prod(axis for axis in self.shape if isinstance(axis, int) and axis) * (self.dtype.itemsize or 1)
        if size > MAX_BYTES:
            raise SchemaError(f"error in {operation}: {self} takes more than 2**63 bytes", actual=self)
        vars(self)["_validated"] = True

    def _shape_problem(self) -> str | None:
        if self.rank > MAX_RANK:
            return f"a shape may have {MAX_RANK} axes, not {self.rank}"
        for position, axis in enumerate(self.shape):
            if not _is_axis(axis):
                return f"axis {position} is {axis!r}, which is neither an integer nor a name"
            if isinstance(axis, int) and axis < 0:
                return f"axis {position} has the negative length {axis}"
        return None

    def _bounds_problem(self) -> str | None:
        if self.bounds is None:
            return None
        if not _are_bounds(self.bounds):
            return f"bounds must be a pair of numbers, with None for an open end, not {self.bounds!r}"
        low, high = self.bounds
        return f"the bounds {self.bounds} hold no value" if None not in self.bounds and low > high else None

    def check(self, value: Any, operation: str = "check", lengths: dict[str, int] | None = None) -> dict[str, int]:
        """The lengths of the named axes in an array or a tensor that has this schema, or else an error.

        Calls that share a `lengths` dictionary must agree on every name in it. It is updated and returned.
        """
        if not self._validated:
            self.validate(operation)
        array = value if type(value) is np.ndarray else _described(value)
        shape, dtype = array.shape, array.dtype
        lengths = {} if lengths is None else lengths
        if (dtype is not self.dtype and not self._accepts(dtype)) or len(shape) != len(self.shape):
            raise self._mismatch(operation, array)
        if shape != self.shape:
            for axis, length in zip(self.shape, shape):  # noqa: B905  (the ranks are equal, and `strict` is slow)
                expected = lengths.setdefault(axis, length) if type(axis) is str else axis
                if expected != length and expected not in broadcast_parts(length):
                    raise self._mismatch(operation, array, axis, lengths)
        if self.finite or self.bounds is not None:
            on_gpu = array if device_of(array) != CPU else borrowed_from_gpu(array, operation)
            self._check_values(np.asarray(array) if on_gpu is None else on_gpu, operation)
        return lengths

    def _accepts(self, dtype: Any) -> bool:
        if not isinstance(dtype, np.dtype):
            return False
        if self.dtype.itemsize == 0:  # `str` and `bytes` stand for every length
            return dtype.kind in ("UT" if self.dtype.kind == "U" else "S")
        return as_dtype(dtype) == self.dtype

    def _mismatch(self, operation: str, array: Any, axis: Axis = 0, lengths: Mapping[str, int] = {}) -> SchemaError:
        actual = Schema(array.shape, array.dtype)
        named = f", where {axis} is {lengths[axis]}" if isinstance(axis, str) else ""
        kind = SchemaError if self._accepts(array.dtype) else DTypeError
        return kind(f"error in {operation}: expected {self}{named}, but got {actual}", self, actual)

    def _check_values(self, array: Array, operation: str) -> None:
        if self.finite:
            require_finite(array, operation)
        if self.bounds is None or array.size == 0:
            return
        low, high = (_comparable(bound, array.dtype) for bound in _closed(self.bounds))
        if array.dtype.isbuiltin == _USER_DEFINED:
            array = on_host(array).astype(np.float32)  # which holds every value of the narrow dtypes
        least, greatest = extremes(array)
        if not (low <= least and greatest <= high):
            array = on_host(array)
            index, count = locate(~((array >= low) & (array <= high)))
            problem = f"{count} of {array.size} values are outside {self.bounds}; the first is {array[index]!s}"
            actual = Schema(array.shape, self.dtype)
            raise SchemaError(f"error in {operation}: expected {self}, but {problem} at index {index}", self, actual)

    def to_value(self) -> list[Any]:
        """Plain data that JSON can hold: the axes, the dtype's name, and the rules if there are any."""
        rules: dict[str, Any] = {"finite": True} if self.finite else {}
        if self.bounds is not None:
            rules["bounds"] = list(self.bounds)
        value = [list(self.shape), _dtype_name(self.dtype), *([rules] if rules else [])]
        if self.opt_cast_from(value) != self:
            self.validate("to_value")
        return value

    @classmethod
    def from_value(cls, value: Any) -> Schema:
        """The inverse of `to_value`. The dtype may be a TinyChain path, and come first. The result is not validated."""
        match value:
            case [[*axes], dtype, *rest] | [dtype, [*axes], *rest] if len(rest) <= 1:
                if not all(map(_is_axis, axes)):
                    raise FormatError("error in from_value: each axis must be an integer or a name")
                return cls(axes, _read_dtype(dtype), **_read_rules(*rest))
        raise FormatError("error in from_value: a schema is [axes, dtype] or [axes, dtype, rules]")

    @classmethod
    def opt_cast_from(cls, value: Any) -> Schema | None:
        try:
            return cls.from_value(value)
        except FormatError:
            return None

    @classmethod
    def can_cast_from(cls, value: Any) -> bool:
        return cls.opt_cast_from(value) is not None

    def __str__(self) -> str:
        rules = [*(["finite"] if self.finite else []), *([f"within {self.bounds}"] if self.bounds else [])]
        return ", ".join([f"{describe_shape(self.shape)} {dtype_label(self.dtype)}", *rules])

    def __repr__(self) -> str:
        rules = (", finite=True" if self.finite else "") + (f", bounds={self.bounds}" if self.bounds else "")
        return f"Schema({self.shape}, {_dtype_name(self.dtype)!r}{rules})"

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        """As the note of an `Annotated` field, hand this schema to the field's tensor type."""
        kinds = get_args(source) if get_origin(source) in (Union, UnionType) else (source,)
        tensors = [kind for kind in kinds if kind is not NoneType]
        if len(tensors) != 1 or not hasattr(tensors[0], "_pydantic_field"):
            raise TypeError(f"a Schema in a pydantic field annotates Tensor or F32Tensor, not {source!r}")
        field = tensors[0]._pydantic_field(self)
        return {"type": "nullable", "schema": field} if NoneType in kinds else field


def require_finite(array: Array, operation: str) -> None:
    """Raise NonFiniteError, with the count and the first index, if the array has a NaN or an infinity."""
    if not all_finite(array):
        index, count = locate(non_finite(array))
        problem = f"{count} of {array.size} values of {Schema(array.shape, array.dtype)} are not finite"
        message = f"error in {operation}: {problem}; the first is {on_host(array)[index]!s} at index {index}"
        raise NonFiniteError(message, operation, index)


def dtype_label(dtype: Any) -> str:
    """A dtype as messages show it."""
    if not isinstance(dtype, np.dtype):
        return str(dtype)
    return {"U": "str", "T": "str", "S": "bytes"}.get(dtype.kind) or name_of(dtype)


def _dtype_name(dtype: Any) -> str:
    """A name from which the same dtype is made again."""
    if isinstance(dtype, np.dtype) and dtype.kind in "UST" and dtype.itemsize:
        return "T" if dtype.kind == "T" else dtype.str[1:]
    return dtype_label(dtype)


def _dtype(spec: Any) -> Any:
    """The dtype, or else a name for `validate` to report."""
    try:
        return None if spec is None else as_dtype(spec)
    except DTypeError:
        name = getattr(spec, "__name__", str(spec))
        return _dtype(name.removeprefix("torch.")) if name.startswith("torch.") else name


def _axis(axis: Any) -> Any:
    if isinstance(axis, (Size, str)):
        return str(axis)
    return operator.index(axis) if isinstance(axis, np.integer) else axis


def _is_axis(axis: Any) -> bool:
    return type(axis) is int or (type(axis) is str and any(letter.isalpha() for letter in axis))


def _are_bounds(bounds: Any) -> bool:
    return len(bounds) == 2 and all(x is None or (type(x) in (int, float) and x == x) for x in bounds)


def _closed(bounds: tuple[Any, Any]) -> tuple[float, float]:
    return -math.inf if bounds[0] is None else bounds[0], math.inf if bounds[1] is None else bounds[1]


def _comparable(bound: float, dtype: DType) -> Any:
    """A bound as the dtype sees it: float32(0.1) is within (0, 0.1), and large integers compare exactly."""
    if is_float(dtype):
        with np.errstate(over="ignore"):
            rounded = float(np.float64(bound).astype(dtype))
        return np.float64(rounded if math.isfinite(rounded) else bound)
    return int(bound) if math.isfinite(bound) and bound == int(bound) else bound


def _described(value: Any) -> Any:
    """Something with a shape and a NumPy dtype, without evaluating or moving what already has them."""
    if isinstance(getattr(value, "dtype", None), np.dtype):
        return value
    if (shared := borrowed_from_gpu(value, "check")) is None:
        shared = shared_array(value, "check")
    return np.asarray(value) if shared is None else shared


def _read_dtype(name: Any) -> Any:
    if isinstance(name, Mapping) and len(name) == 1 and not any(name.values()):
        name = next(iter(name))  # a link, as TinyChain writes it among other values
    dtype = _dtype(TINYCHAIN_DTYPES.get(name, name)) if isinstance(name, str) else None
    if not (dtype.type is not np.void if isinstance(dtype, np.dtype) else dtype in _ABSTRACT):
        raise FormatError(f"error in from_value: {name!r:.80} is not a known dtype")
    return dtype


def _read_rules(rules: Any = {}) -> dict[str, Any]:  # noqa: B006  (it is only read)
    if isinstance(rules, Mapping) and rules.keys() <= {"finite", "bounds"}:
        finite, bounds = rules.get("finite", False), rules.get("bounds")
        if type(finite) is bool and (bounds is None or (isinstance(bounds, (list, tuple)) and _are_bounds(bounds))):
            return {"finite": finite, "bounds": bounds}
    raise FormatError('error in from_value: the rules are "finite", a boolean, and "bounds", a pair of numbers')
