"""What xarray and the CF conventions keep in an array's attributes: its dimensions, packing and missing values."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from taut import graph
from taut.dtypes import FLOAT32, FLOAT64, DType
from taut.errors import FormatError
from taut.formats.casting import checked_cast
from taut.graph import Node

if TYPE_CHECKING:
    from taut.formats.records import Contents, Header

DIMENSIONS = "_ARRAY_DIMENSIONS"  # xarray's attribute in Zarr version 2, and the key in a tensor's metadata
FILL_VALUE = "_FillValue"
PACKING_KEYS = ("scale_factor", "add_offset", FILL_VALUE, "missing_value", "_Unsigned")
_NAMING_KEYS = ("coordinates", "bounds", "climatology")  # each lists the names of other arrays
_USUAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


class NonFinite(str):
    """NaN or an infinity in metadata, which is JSON and so holds it as text. Zarr gets the number back."""

    __slots__ = ()


def as_metadata(value: Any) -> Any:
    """An attribute, or a mapping of them, as JSON values. What JSON has no form for becomes its text."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_metadata(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [as_metadata(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return NonFinite(json.dumps(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def as_attribute(value: Any) -> Any:
    """Metadata with the numbers that `as_metadata` made text of."""
    if isinstance(value, Mapping):
        return {key: as_attribute(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_attribute(item) for item in value]
    return float(value) if isinstance(value, NonFinite) else value


def dimensions_of(header: Header) -> tuple[str | None, ...] | None:
    """The names of a tensor's axes, if it has them. Zarr lets single axes go without."""
    names = header.metadata.get(DIMENSIONS)
    fits = isinstance(names, list) and len(names) == len(header.shape)
    return tuple(names) if fits and names is not None and all(isinstance(n, str | None) for n in names) else None


def is_coordinate(name: str, header: Header) -> bool:
    return dimensions_of(header) == (name.rpartition("/")[2],)


def clock_of(header: Header) -> str | None:
    """What a tensor of times counts, and from when. The usual spellings of one clock give the same text."""
    unit, since, epoch = str(header.metadata.get("units")).partition(" since ")
    if not since:
        return None
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # that a time zone is applied
        epoch = str(np.datetime_as_string(np.datetime64(epoch.removesuffix("UTC").strip()), "auto"))
    calendar = str(header.metadata.get("calendar", "standard")).lower()
    return f"{unit.lower()} since {epoch}" + ("" if calendar in _USUAL_CALENDARS else f" ({calendar})")


def coordinates_of(contents: Contents) -> set[str]:
    """The arrays of a dataset that say where and when its data are, which rounding would move."""
    labelled = {name: header for name, header in contents.headers.items() if dimensions_of(header) is not None}
    attributes = [contents.metadata, *contents.groups.values(), *(header.metadata for header in labelled.values())]
    named = {word for each in attributes for key in _NAMING_KEYS for word in str(each.get(key, "")).split()}
    return {
        name
        for name, header in labelled.items()
        if is_coordinate(name, header)
        or not named.isdisjoint((name.rpartition("/")[2], f"/{name}"))
        or clock_of(header)
    }


def with_nan(values: Node, stored: Node, markers: Sequence[Any]) -> Node:
    """Floats, with NaN where what they were made from equals one of the markers."""
    return graph.where(_is_any(stored, markers), values.dtype.type("nan"), values) if markers else values


def _is_any(stored: Node, markers: Sequence[Any]) -> Node:
    return reduce(partial(graph.apply, "logical_or"), (graph.apply("equal", stored, marker) for marker in markers))


class Packing(NamedTuple):
    """How stored numbers stand for real ones: code * scale + offset, and NaN for a code that is `missing`."""

    scale: float
    offset: float
    missing: tuple[Any, ...]  # in the stored dtype
    codes: DType  # which differs from the stored dtype in its sign, if at all
    dtype: DType

    def unpack(self, stored: Node) -> Node:
        values = graph.astype(stored, self.codes)
        if (
            self.missing
            and (self.scale, self.offset) == (1, 0)
            and stored.dtype.kind in "iu"
            and stored.dtype.itemsize == 8
        ):
            present = graph.where(_is_any(stored, self.missing), 0, values)
            values = checked_cast(present, self.dtype, "an array with missing values", "read its raw codes")
        values = graph.astype(values, self.dtype)
        if self.scale != 1:
            values = graph.apply("multiply", values, self.scale)
        if self.offset:
            values = graph.apply("add", values, self.offset)
        return with_nan(values, stored, self.missing)

    def to_value(self) -> dict[str, Any]:
        return {"scale_factor": self.scale, "add_offset": self.offset, "missing": [m.item() for m in self.missing]}

    def __str__(self) -> str:
        scaling = [f"scale {self.scale:.6g}, offset {self.offset:.6g}"] * ((self.scale, self.offset) != (1, 0))
        return ", ".join([*scaling, *(f"missing {marker}" for marker in self.missing)])


def packing_of(attributes: Mapping[str, Any], stored: DType) -> Packing | None:
    """The packing that these attributes declare. The real values have the dtype that xarray gives them."""
    if stored.kind not in "iuf" or attributes.keys().isdisjoint(PACKING_KEYS):
        return None
    scale, offset = (_factor(attributes, key) for key in ("scale_factor", "add_offset"))
    markers = [item for key in (FILL_VALUE, "missing_value") for item in np.array(attributes.get(key, []), object).flat]
    sign = {"true": "u", "false": "i"}.get(str(as_metadata(attributes.get("_Unsigned"))).lower())
    codes = np.dtype(f"{sign}{stored.itemsize}") if sign and stored.kind != "f" else stored
    missing = tuple(dict.fromkeys(code for marker in markers if (code := _code(marker, stored, codes)) is not None))
    if factors := [factor for factor in (scale, offset) if factor is not None]:
        is_single = scale is not None and all(factor.dtype == FLOAT32 for factor in factors)
        dtype = FLOAT32 if is_single and np.can_cast(codes, FLOAT32) else FLOAT64
    else:
        dtype = codes if not missing or codes.kind == "f" else np.result_type(codes, FLOAT32)
    return Packing(1.0 if scale is None else float(scale), float(offset or 0), missing, codes, dtype)


def _factor(attributes: Mapping[str, Any], key: str) -> Any:
    if key not in attributes:
        return None
    factor = np.asarray(attributes[key])
    if factor.size != 1 or factor.dtype.kind not in "iuf":
        raise FormatError(f"its {key} is {attributes[key]!r:.80}, not a number")
    return factor.reshape(())[()]


def _code(marker: Any, stored: DType, codes: DType) -> Any:
    """The stored value that a marker stands for, or None if no stored value can equal it."""
    try:
        number = marker if isinstance(marker, (int, np.integer)) else float(marker)
    except (TypeError, ValueError):
        return None
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            code = stored.type(number)
        return code if np.isfinite(code) or math.isinf(number) else None
    fits = (dtype for dtype in (stored, codes) if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)
    dtype = next(fits, None)
    return dtype.type(number).view(stored) if dtype is not None and number == int(number) else None
