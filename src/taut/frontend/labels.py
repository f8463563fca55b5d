"""Elementwise work on pandas Series and xarray DataArrays whose labels already agree.

The values go through kernels. The library does the same to miniatures, and so tells a result's name and attributes.
"""

from __future__ import annotations

import copy
import operator
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import INT64
from taut.frontend import arrays, numbers, routines
from taut.frontend.inputs import SHARED_WITH_LABELS
from taut.frontend.objects import Objects
from taut.frontend.ordering import example_of
from taut.frontend.values import Array, Labelled, Reference, Scalar, is_number
from taut.functions import Unsupported
from taut.ir import program as ir

_KINDS = {"Series": "pandas", "DataFrame": "pandas", "DataArray": "xarray"}
# pandas has rules of its own for the other operators.
_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "neg", "abs", *numbers.COMPARISONS)
_LOGICAL = ("and", "or", "xor", "invert")
_OWN_RULES = ("floor_divide", "remainder", "divmod", "matmul")
_REDUCTIONS: dict[str, tuple[Any, dict[str, int]]] = {
    **{name: (getattr(np, f"nan{name}"), {}) for name in ("sum", "mean", "min", "max")},
    **{name: (getattr(np, f"nan{name}"), {"ddof": 1}) for name in ("std", "var")},
}
ATTRIBUTES = ("values", "to_numpy", *_REDUCTIONS)


def is_labelled_type(kind: type) -> bool:
    return getattr(sys.modules.get(_KINDS.get(kind.__name__, "")), kind.__name__, None) is kind


def is_table(value: Any) -> bool:
    return type(value) is Reference and value.kind.__name__ == "DataFrame" and is_labelled_type(value.kind)


def is_labelled(value: Any) -> bool:
    return type(value) is Labelled or (
        type(value) is Reference and is_labelled_type(value.kind) and not is_table(value)
    )


def _column(owner: Any, key: str | None) -> Any:
    return owner if key is None else owner[key]


def _description(key: str | None, owner: Any) -> Any:
    """All that a program assumes of it, or None if it is the library's to deal with."""
    if not is_labelled_type(type(owner)) or (key is not None and key not in owner.columns):
        return None
    labelled = _column(owner, key)
    is_series = type(labelled).__name__ == "Series"
    if not (is_series or type(getattr(getattr(labelled, "variable", None), "_data", None)) is np.ndarray):
        return None
    texts = (labelled.name, *labelled.attrs.values())
    if not (isinstance(labelled.dtype, np.dtype) and labelled.dtype.char in "fdlq?" and labelled.dtype.isnative):
        return None
    if not labelled.ndim or not all(text is None or type(text) in (str, int, float) for text in texts):
        return None
    settings = (
        labelled.flags.allows_duplicate_labels if is_series else sys.modules["xarray"].get_options()["keep_attrs"]
    )
    return type(owner), labelled.dtype, repr((labelled.name, labelled.attrs, getattr(labelled, "dims", 1), settings))


def _is_described(description: Any, key: str | None, owner: Any) -> bool:
    found = _description(key, owner)
    return found is description if found is None or description is None else bool(found == description)


def _values(key: str | None, owner: Any) -> tuple[Any]:
    return (np.require(_column(owner, key).values, requirements=["C", "A"]),)


def read(b: Objects, value: Any, key: str | None = None) -> Labelled:
    """A Series or a DataArray from outside, or the column of a DataFrame."""
    if type(value) is Labelled:
        return value
    description = _description(key, example := b.example(value.source))
    b.guard(value.source, "passes", partial(_is_described, description, key))
    if description is None or b.is_graph or b.state.tables_changed:
        raise Unsupported(f"it uses a {value.kind.__name__} that is not of plain numbers, or that has changed")
    whole, given = _column(example, key), b.given(value.source)
    if (known := b.state.opened.get((value, key))) is not None:
        return known  # type: ignore[no-any-return]
    others = (x for (owner, _), x in b.state.opened.items() if owner is value and type(x) is Labelled)
    shape = next((x.array.view.shape for x in others), None)
    storage = b.new_storage(
        shape or tuple(b.facts.symbol(b.variable(INT64), 0, 2**48) for _ in whole.shape), whole.dtype
    )
    if b.writes_outside:
        raise Unsupported(SHARED_WITH_LABELS)
    b.reads_labelled = True
    b.emit(ir.Call(ir.Apply(partial(_values, key), (given,)), [storage.layout], b.exit_for_errors(), "", None))
    model = (whole.iloc[:1] if hasattr(whole, "iloc") else whole[(slice(1),) * whole.ndim]).copy(deep=True)
    itself = given if key is None else ir.Apply(operator.getitem, (given, ir.Held(key)))
    found = Labelled(Array(storage, storage.layout, (), False, False), value, model, _labelled, itself)
    b.state.opened = b.state.opened | {(value, key): found}
    return found


def _labelled(model: Any, owner: Any, values: Any) -> Any:
    if hasattr(model, "iloc"):
        result = type(model)(values, owner.index, name=model.name, copy=False)
        result.flags.allows_duplicate_labels = model.flags.allows_duplicate_labels
    else:
        result = owner.copy(deep=False, data=values)
        result.name, result.encoding = model.name, {}
    result.attrs = copy.copy(model.attrs)
    return result


def _agree(first: Any, second: Any) -> tuple[()] | None:
    if hasattr(first, "iloc"):
        a, b = first.index, second.index
        return () if a is b or a.identical(b) else None
    return () if list(first.coords) == list(second.coords) and first.coords.identical(second.coords) else None


def _require_agreement(b: Objects, first: Labelled, second: Labelled) -> None:
    if type(first.model) is not type(second.model) or getattr(first.model, "dims", 1) != getattr(
        second.model, "dims", 1
    ):
        raise Unsupported("its operands need aligning")
    pair = first.owner, second.owner
    if first.owner is not second.owner and pair not in b.state.opened:
        b.emit(ir.Call(ir.Apply(_agree, tuple(b.given(x.source) for x in pair)), [], b.exit(), "", None))
        b.state.opened = b.state.opened | dict.fromkeys([pair, pair[::-1]], True)


def call(b: Objects, routine: routines.Routine, args: Sequence[Any], kwargs: dict[str, Any]) -> Labelled:
    values = [read(b, x) if is_labelled(x) else b.number(numbers.narrowed(b, x)) for x in args]
    b.held += values
    given = [x for x in values if type(x) is Labelled]
    kinds = {x.array.dtype.kind for x in given}
    if isinstance(routine.real, np.ufunc):
        is_same = (routine.real.nin, routine.real.nout) == (len(args), 1) and routine.name not in _OWN_RULES
    else:
        is_same = routine.name in (_LOGICAL if kinds == {"b"} else _OPERATORS)
        is_same = is_same and (routine.name not in _LOGICAL or len(given) == len(values))
    if kwargs or not (
        is_same and routine.is_elementwise_ufunc and all(type(x) is Labelled or is_number(x) for x in values)
    ):
        raise Unsupported(f"{routine.name} is left to the library of a {type(given[0].model).__name__}")
    for other in given[1:]:
        _require_agreement(b, given[0], other)
    models = [x.model if type(x) is Labelled else example_of(b, x) if type(x) is Scalar else x for x in values]
    with warnings.catch_warnings(action="ignore"):
        model = numbers.folded(routine.real, *models)
    array = arrays.call(b, routine, tuple(x.array if type(x) is Labelled else x for x in values), {})
    if type(model) is not type(given[0].model) or model.dtype != array.dtype:
        raise Unsupported(f"{routine.name} is left to the library of a {type(given[0].model).__name__}")
    return Labelled(array, given[0].owner, model, _labelled)


def reduce(b: Objects, name: str, value: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    series = read(b, value)
    if name == "to_numpy" and not (args or kwargs):
        return values_of(b, series)
    if args or kwargs or name not in _REDUCTIONS or not hasattr(series.model, "iloc") or series.array.dtype != float:
        raise Unsupported(f"it calls {name} of a {type(series.model).__name__}")
    b.require(series.array.view.shape[0], 2)
    function, options = _REDUCTIONS[name]
    return arrays.call(b, routines.of_numpy(function), (series.array,), dict(options))


def values_of(b: Objects, value: Any) -> Array:
    """Only where the library itself gives a read-only view."""
    labelled = read(b, value)
    if labelled.model.values.flags.writeable:
        raise Unsupported(f"it takes the values of a {type(labelled.model).__name__}")
    return Array(labelled.array.storage, labelled.array.view, labelled.array.steps, False, False)


def assign(b: Objects, table: Reference, key: Any, value: Any) -> None:
    """`table[key] = value`, by pandas itself."""
    if b.depth or any(type(x) is Labelled and x.itself is not None for x in b.live_values(held=False)):
        raise Unsupported("it changes a DataFrame in a loop or a branch, or while it holds a column")
    b.effect(operator.setitem, table, b.constant_of(key, "a column's name"), value)
    b.state.tables_changed = True
