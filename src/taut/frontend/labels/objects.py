"""Real pandas and xarray objects: what a program assumes of one, its values, and a result with its labels."""

from __future__ import annotations

import copy
import sys
from typing import Any

import numpy as np

from taut.frontend.ordering import order_of_array
from taut.frontend.structures import leaves

MODEL_LENGTH = 3
_HOMES = {"Series": "pandas", "DataFrame": "pandas", "DataArray": "xarray", "Dataset": "xarray"}


def is_labelled_type(kind: type) -> bool:
    return getattr(sys.modules.get(_HOMES.get(kind.__name__, "")), kind.__name__, None) is kind


def is_pandas(value: Any) -> bool:
    return _HOMES[type(value).__name__] == "pandas"


def part_of(owner: Any, key: str | None) -> Any:
    """Returns a column, a variable or a coordinate, or without a key the object itself."""
    return owner if key is None else owner[key]


def _has(owner: Any, key: str) -> bool:
    name = type(owner).__name__
    return name != "Series" and key in (owner.coords if name == "DataArray" else owner)


def _text(value: Any) -> str | None:
    """Returns a text that tells plain data apart, or None for anything else."""
    parts = [(x.dtype.str, x.tolist()) if type(x) is np.ndarray else x for x in leaves(value)]
    is_plain = all(x is None or type(x) in (str, int, float, bool) or isinstance(x, np.number) for x in leaves(parts))
    return repr((value, parts)) if is_plain else None


def order_of(whole: Any) -> tuple[int, ...]:
    """Returns the axes of the values in memory, outermost first."""
    is_plain = whole.ndim < 2 or whole.values.flags.c_contiguous
    return tuple(range(whole.ndim)) if is_plain else order_of_array(whole.values)


def _xarray_form(array: Any) -> Any:
    xarray, variable = sys.modules["xarray"], array.variable
    indexes = array.xindexes
    is_plain = type(variable._data) is np.ndarray or type(variable) is xarray.IndexVariable
    if not is_plain or any(type(index) is not xarray.indexes.PandasIndex for index in indexes.values()):
        return None
    coordinates = [(name, x.dims, bool(x.attrs), name in indexes) for name, x in array.coords.variables.items()]
    options = [x for name, x in xarray.get_options().items() if name == "keep_attrs" or name.startswith("arithmetic")]
    return array.dims, order_of(array), coordinates, bool(array.encoding), options


def description(key: str | None, owner: Any) -> str | None:
    """Returns all that a program assumes of an object, or None if it is the library's to deal with."""
    if not is_labelled_type(type(owner)) or (key is not None and not _has(owner, key)):
        return None
    whole = part_of(owner, key)
    if type(whole).__name__ not in ("Series", "DataArray"):
        return None
    if not (isinstance(whole.dtype, np.dtype) and whole.dtype.char in "fdilq?" and whole.dtype.isnative):
        return None
    form = whole.flags.allows_duplicate_labels if is_pandas(whole) else _xarray_form(whole)
    return None if form is None else _text((type(owner).__name__, whole.dtype.str, whole.name, whole.attrs, form))


def is_described(expected: str | None, key: str | None, owner: Any) -> bool:
    return description(key, owner) == expected


def model_of(whole: Any) -> Any:
    """Returns a miniature with the same description. Its labels agree with those of any other."""
    ones = np.ones((MODEL_LENGTH,) * whole.ndim, whole.dtype)
    if is_pandas(whole):
        model = type(whole)(ones, name=whole.name)
        model.flags.allows_duplicate_labels = whole.flags.allows_duplicate_labels
    else:
        coordinates = {
            name: (x.dims, np.indices((MODEL_LENGTH,) * x.ndim).sum(0), {"of": name} if x.attrs else {})
            for name, x in whole.coords.variables.items()
        }
        model = type(whole)(ones, coordinates, whole.dims, whole.name)
        model = model.drop_indexes([name for name in model.xindexes if name not in whole.xindexes])
        model.encoding = {"is_set": True} if whole.encoding else {}
    model.attrs = copy.deepcopy(whole.attrs)
    return model


def can_be_made(model: Any, operands: list[Any]) -> bool:
    """Tells whether the library's result has its operands' labels, as they are."""
    if type(model) is not type(operands[0]) or any(n != MODEL_LENGTH for n in model.shape):
        return False
    if is_pandas(model):
        return bool(model.index.identical(operands[0].index))
    return not model.encoding and all(
        (x.attrs, name in model.xindexes) == (operand.coords[name].attrs, name in operand.xindexes)
        for name, x in model.coords.items()
        for operand in operands
        if name in operand.coords
    )


def values_of(key: str | None, order: tuple[int, ...], owner: Any) -> tuple[Any]:
    dense = np.require(part_of(owner, key).values.transpose(order), requirements=["C", "A"])
    return (dense.transpose([order.index(axis) for axis in range(len(order))]),)


def labelled(model: Any, owners: tuple[Any, ...], values: Any, mask: Any) -> Any:
    """Makes the real result: these values with the model's name and attributes, and the owners' labels."""
    if is_pandas(model):
        result = type(model)(values, owners[0].index, name=model.name, copy=False)
        result.flags.allows_duplicate_labels = model.flags.allows_duplicate_labels
    else:
        homes = {name: next(x for x in owners if name in x.coords) for name in model.coords}
        variables = {name: home.coords.variables[name] for name, home in homes.items()}
        indexes = {name: homes[name].xindexes[name] for name in model.xindexes}
        result = type(model)(values, sys.modules["xarray"].Coordinates(variables, indexes), model.dims, model.name)
    result.attrs = copy.deepcopy(model.attrs)
    return result if mask is None else result[mask]


def agree(first: Any, second: Any) -> tuple[()] | None:
    """Returns no results if nothing needs aligning, and otherwise None, which makes the program leave."""
    if is_pandas(first):
        return () if first.index is second.index or first.index.identical(second.index) else None
    ours, theirs = first.coords.variables, second.coords.variables
    return (
        ()
        if all(x is theirs[name] or x.identical(theirs[name]) for name, x in ours.items() if name in theirs)
        else None
    )


def set_column(table: Any, key: Any, value: Any, is_shared: bool) -> None:
    """Assigns a column. A shared one is copied, as pandas would not know that a later Series has its memory."""
    table[key] = value.copy() if is_shared else value
