"""`finite=True` over a whole call. A bad value on the way is only a suspect, since a later `where` may discard it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from taut.errors import NonFiniteError
from taut.execution.arrays import all_finite
from taut.frontend.structures import leaves
from taut.graph import Location, Node, reference
from taut.runtime.blame import diagnose
from taut.runtime.cuda import interop
from taut.runtime.finite import locate, non_finite
from taut.tensors import Tensor


class Watch(threading.local):
    """A watch keeps the suspect that one thread's call of one function has seen so far."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._suspect: NonFiniteError | None = None

    def alarm(
        self,
        binding: Sequence[bool],
        loops: Sequence[Location],
        roots: Sequence[Node],
        feeds: Mapping[Node, Any],
        *iterations: int,
    ) -> None:
        """Acts on a root that is not finite, or a NaN that became an integer. `binding` marks roots that must be."""
        values = reference.evaluate(roots, feeds) if not all(binding) else []
        strict = [root for k, root in enumerate(roots) if binding[k] or all_finite(values[k])]
        for chosen, is_final in ((strict, True), (roots, False)):
            try:
                diagnose(chosen, feeds)
            except NonFiniteError as error:
                blamed = self._blamed(error, loops, iterations)
                self._suspect = None if is_final else blamed
                if is_final:
                    raise blamed from None

    def _blamed(self, error: NonFiniteError, loops: Sequence[Location], iterations: Sequence[int]) -> NonFiniteError:
        """Returns the error to report. An input that is bad is put down to the earlier suspect that made it so."""
        if self._suspect is not None and " the input " in str(error).partition("\n")[0] + " ":
            return self._suspect
        places = [f"iteration {count} of the loop at {loop}" for loop, count in zip(loops, iterations, strict=True)]
        blamed = NonFiniteError("\n  in ".join([str(error), *places]), error.operation, error.index)
        blamed.iteration = tuple(iterations)
        return blamed

    def called(self, name: str, location: Location | None, *arrays: Any) -> tuple[()]:
        self._suspect = self._suspect or _first_bad(arrays, name, location)
        return ()

    def finished(self, result: Any, written: Iterable[Any] = (), name: str | None = None) -> Any:
        """Returns the result if all of it is finite, and otherwise raises."""
        suspect, self._suspect = self._suspect, None
        if (error := _first_bad((*leaves(result), *written), name or self._name)) is not None:
            raise suspect or error
        return result

    def run(self, rest: Callable[[], Any], arguments: Any) -> Any:
        """Runs a call in which CPython has some lines. A write that turns out bad is undone."""
        arrays = (x for x in leaves(arguments) if (type(x) is np.ndarray and x.flags.writeable) or interop.is_array(x))
        backups = [(x, x.copy()) for x in arrays]
        try:
            result = rest()
            return self.finished(result, [x for x, backup in backups if x.tobytes() != backup.tobytes()])
        except NonFiniteError:
            for array, backup in backups:
                array[...] = backup
            raise
        finally:
            self._suspect = None


def _first_bad(values: Iterable[Any], operation: str, place: object = None) -> NonFiniteError | None:
    for value in values:
        value = (
            value._array
            if isinstance(value, Tensor)
            else np.asarray(value)
            if isinstance(value, (np.generic, float, complex))
            else interop.fetched(value)
        )
        if isinstance(value, np.ndarray) and not all_finite(value := np.asarray(value)):
            index, _ = locate(non_finite(value))
            at = f" at {place}" if place else ""
            return NonFiniteError(
                f"error in {operation}{at}: it gave {value[index]} at index {index}", operation, index
            )
    return None
