"""What a traced body has in place of an ndarray or a NumPy scalar."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from taut.dtypes import DType
from taut.graph import Node, Shape
from taut.graph.sizes import volume
from taut.tracing import routines
from taut.tracing.storage import Storage, View

if TYPE_CHECKING:
    from taut.tracing.selections import Selection
    from taut.tracing.tracer import Tracer


class LazyArray(View):
    __slots__ = ("selection", "tracer")
    __array_priority__ = 1000.0

    def __init__(self, tracer: Tracer, storage: Storage, steps: tuple[Node, ...] = (), scalar: bool = False) -> None:
        View.__init__(self, storage, steps, scalar)
        self.tracer = tracer
        self.selection: Selection | None = None

    @staticmethod
    def selected(tracer: Tracer, selection: Selection) -> LazyArray:
        """It has no storage, until something asks for that."""
        array = LazyArray(tracer, Storage(None))
        array.selection = selection
        del array.storage
        return array

    def become(self, other: LazyArray) -> None:
        self.selection, self.storage, self.exposed = None, other.storage, other.exposed

    def _looked_at(self) -> Any:
        if self.storage.slot is not None:  # what the body does next may depend on the data
            self.tracer.recording.guarding = False
        return self.described

    @property
    def shape(self) -> Shape:
        shape: Shape = self._looked_at().shape
        return shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self._looked_at().dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        counted = self.selection and self.tracer.selections.size(self.selection)
        return volume(self.shape) if counted is None else counted

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "cpu"

    def __getattr__(self, name: str) -> Any:
        if name == "storage":
            self.tracer.selections.settle()
            return object.__getattribute__(self, name)
        kind = self.described.dtype.type if self.scalar else np.ndarray
        if name.startswith("__array_") or not hasattr(kind, name):
            raise AttributeError(f"'numpy.{kind.__name__}' object has no attribute {name!r}")
        if name == "resize" and self.tracer.recording.replayable:
            self.tracer.recording.abandon("it resizes an array in place")
        routine = routines.of_attribute(name)
        if isinstance(routine.real, operator.attrgetter):
            return self.tracer.apply(routine, (self,), {})
        return partial(_call_method, routine, self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return self.tracer.decide(self)

    def __getitem__(self, key: Any) -> Any:
        return self.tracer.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tracer.assign(self, key, value)

    def fill(self, value: Any) -> None:
        if not self.scalar and (isinstance(value, (int, float, np.generic)) or getattr(value, "shape", None) == ()):
            self[...] = value
        else:
            _call_method(routines.of_attribute("fill"), self, value)

    def item(self, *position: Any) -> Any:
        if not position and self.size == 1 and self.dtype.kind in "fi":
            return self.tracer.convert(float if self.dtype.kind == "f" else int, self[(0,) * self.ndim])
        return _call_method(routines.of_attribute("item"), self, *position)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return self.tracer.membrane.enter_held(np.empty(0).__array_namespace__(api_version=api_version))  # type: ignore[arg-type]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.tracer.release(self), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.tracer.apply(routines.of_ufunc(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.tracer.membrane.enter_held(function)(*args, **kwargs)


def _call_method(routine: routines.Routine, array: LazyArray, /, *args: Any, **kwargs: Any) -> Any:
    return array.tracer.apply(routine, (array, *args), kwargs)


def _forward(stem: str) -> Callable[..., Any]:
    routine = routines.of_operator(stem)
    return lambda *operands: operands[0].tracer.apply(routine, operands, {})


def _reflected(stem: str) -> Callable[..., Any]:
    routine = routines.of_operator(stem)
    return lambda self, other: self.tracer.apply(routine, (other, self), {})


def _in_place(stem: str) -> Callable[..., Any]:
    return lambda self, other: self.tracer.apply_in_place(stem, self, other)


def _concretely(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: self.tracer.inspect(function, self, args)


_NEED_VALUES = routines.CONVERSIONS | {"contains": operator.contains}
_SPECIAL = {
    **{stem: _forward(stem) for stem in (*routines.ARITHMETIC, *routines.COMPARISONS, *routines.UNARY, "divmod")},
    **{f"r{stem}": _reflected(stem) for stem in (*routines.ARITHMETIC, "divmod")},
    **{f"i{stem}": _in_place(stem) for stem in routines.ARITHMETIC},
    **{name: _concretely(function) for name, function in _NEED_VALUES.items()},
}
for _name, _method in _SPECIAL.items():
    setattr(LazyArray, f"__{_name}__", _method)
