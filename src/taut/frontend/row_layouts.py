"""How a list's items lie in rows of memory, and how such rows become a real list again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from taut.dtypes import DType
from taut.frontend.forms import Form

_NAN_BITS = np.array(np.nan).view(np.int64)


class Listed(tuple[Any, ...]):
    """The items of a short list that nothing but a row refers to."""


_MAKERS: dict[type, Any] = {Listed: list, tuple: tuple}


@dataclass(eq=False)
class Layout:
    """The form of a list's items, and the dtype of each column. Every column takes a slot of the same size."""

    form: Form
    columns: tuple[DType, ...]
    shape: tuple[int, ...] = ()  # if the items are arrays; the form is then that of an element

    @property
    def slot(self) -> int:
        return max((column.itemsize for column in self.columns), default=1) * math.prod(self.shape)

    @property
    def row(self) -> int:
        return self.slot * max(1, len(self.columns))

    def listed(self, data: Any, start: int, length: int) -> list[Any]:
        columns = (
            np.ndarray(length, dtype, data.view(np.uint8), (start * self.row + k * self.slot) * (length > 0), self.row)
            for k, dtype in enumerate(self.columns)
        )
        with np.errstate(all="ignore"):
            return _decoded(self.form, columns, length)


def _decoded(form: Form, columns: Iterator[Any], length: int) -> list[Any]:
    tags = next(columns) if form.count > 1 else None
    payload: Any = next(columns) if form.kinds else None
    options = [[same.value] * length for same in form.objects]
    for kind in form.kinds:
        values = (payload if np.dtype(kind).kind == "c" else payload.real).astype(kind)
        options.append(list(values) if issubclass(kind, np.generic) else values.tolist())
        for position in np.flatnonzero(values.view(np.int64) == _NAN_BITS) if kind is float else ():
            options[-1][position] = np.nan  # which `in` and `count` know by its identity
    if form.sequence is not None:
        items = (
            zip(*[_decoded(item, columns, length) for item in form.items], strict=True) if form.items else [()] * length
        )
        options.append(list(map(_MAKERS.get(form.sequence) or partial(tuple.__new__, form.sequence), items)))
    if tags is None:
        return options[0] if options else []
    return [options[tag][position] for position, tag in enumerate(tags.tolist())]
