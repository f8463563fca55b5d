"""A program's library calls on a GPU, and its arrays as Python gets them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from taut.backend.library import Expected, LibraryFunction
from taut.graph import Node
from taut.interruptions import pass_on_interruption
from taut.ir import program as ir
from taut.runtime.cuda import interop
from taut.runtime.library import quietly


def on_host(function: Callable[..., Any], *operands: Any) -> Any:
    """Call a function with copies of CuPy's arrays on the host."""

    def fetched(value: Any) -> Any:
        return type(value)(map(fetched, value)) if type(value) in (tuple, list) else interop.fetched(value)

    return quietly(function, *map(fetched, operands))


class GpuFunction:
    """Like a `LibraryFunction`, but it gives proxies. What CuPy cannot do, NumPy does on the host."""

    def __init__(self, function: Callable[..., Any], results: Sequence[Expected], tries_cupy: bool = True) -> None:
        self._function, self._results, self._tries_cupy = function, results, tries_cupy

    def __call__(self, *operands: Any) -> tuple[interop.Proxy, ...] | None:
        answer = interop.attempt(self._function, operands) if self._tries_cupy else NotImplemented
        if answer is NotImplemented and not self._results:  # it works in place, so copies are of no use
            return None
        try:
            answer = on_host(self._function, *operands) if answer is NotImplemented else answer
            values = answer if isinstance(answer, (tuple, list)) else [answer]
            pairs = zip(values, self._results, strict=True)
            arrays = [interop.dense(value, *expected) for value, expected in pairs]
        except Exception as error:
            pass_on_interruption(error)
            return None
        fit = all(array.ndim == len(order) for array, (_, order) in zip(arrays, self._results, strict=True))
        return tuple(map(_held, arrays)) if fit else None


def _held(array: Any) -> interop.Proxy:
    """Wrap a result without its array, which may be a view, or have other strides on an axis of length 1."""
    held = interop.proxy(array)
    held.array = None
    return held


def cupy_array(array: ir.ArrayOf) -> ir.Apply:
    """Make CuPy's array for a view. The NumPy array on the way has a GPU's address, so only a builtin may see it."""
    view = replace(array, is_base=False)
    interface = ir.Apply(getattr, (view, ir.Held("__array_interface__"), ir.Held(None)))
    if array.borrowed:
        return ir.Apply(partial(interop.borrowed, array.view.dtype), (interface,))
    is_base = ir.Number(array.is_base, bool) if isinstance(array.is_base, Node) else ir.Held(array.is_base)
    return ir.Apply(partial(interop.owned, array.view.dtype), (interface, replace(array, is_base=True), is_base))


def remade(value: ir.Object, replacement: Callable[[ir.Object], ir.Object]) -> ir.Object:
    """Rebuild an object with each part replaced, once however many others refer to it."""
    made: dict[int, ir.Object] = {}
    for part in ir.parts_of(value):
        is_call = isinstance(part, ir.Apply)
        new = ir.Apply(part.function, tuple([made[id(x)] for x in part.operands])) if is_call else part  # type: ignore[union-attr]
        made[id(part)] = replacement(new)
    return made[id(value)]


def for_cupy(part: ir.Object) -> ir.Object:
    if isinstance(part, ir.Apply) and isinstance(part.function, LibraryFunction):
        return ir.Apply(GpuFunction(part.function.function, part.function.results), part.operands)
    return cupy_array(part) if isinstance(part, ir.ArrayOf) else part
