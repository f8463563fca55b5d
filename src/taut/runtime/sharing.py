"""Shares a long library call among threads, where each of its rows or elements depends on no other.

NumPy lets go of the GIL meanwhile. The parts give the same bits as the whole, so a clock may choose between them.
"""

import ctypes
import math
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextvars import Context, copy_context
from time import perf_counter
from typing import Any

import numpy as np

from taut.functions.operations import last_two_axes
from taut.graph import Node, Operation
from taut.graph.sizes import dense_strides
from taut.graph.traced import is_traced
from taut.runtime.native import workers
from taut.runtime.native.records import NULL, Address
from taut.runtime.staging import allocate
from taut.runtime.threads import get_threads

_FEWEST_ELEMENTS = 1 << 14
_TRIAL_SHARE = 16  # the first part tells whether threads would pay, and is wasted if not
_SECONDS_A_THREAD, _SECONDS_A_PART = 1.5e-3, 7e-4  # handing over the GIL may take 0.1 ms
_LARGEST_MATRIX = 32  # LAPACK may use threads of its own for a larger one
_GROUP = 4  # NumPy's FFT takes rows in groups, and may round those that are left over in another way


def shared(node: Node, function: Callable[..., Any], order: Sequence[int]) -> Callable[..., Any]:
    """Give a function that computes the node as `function` does. `order` is that of its result's axes in memory."""
    if type(node.op) is not Operation or not (node.op.elementwise or node.op.spans) or node.dtype.kind not in "biufc":
        return function
    if not any(map(is_traced, node.shape)) and max(math.prod(x.dims) for x in (node, *node.args)) < _FEWEST_ELEMENTS:
        return function
    if node.op.spans is last_two_axes and max(node.args[0].dims[-2:]) > _LARGEST_MATRIX:
        return function
    return _ThreadedCall(function, node.op.spans(node) if node.op.spans else None, order)


def _scipy_is_quiet() -> bool:
    """Each thread has a `scipy.special.errstate` of its own."""
    special = sys.modules.get("scipy.special")
    return not special or all(action == "ignore" for error, action in special.geterr().items() if error != "memory")


class _ThreadedCall:
    """With `spans`, the one operand is not cut along those axes. Otherwise the operands are broadcast."""

    def __init__(self, function: Callable[..., Any], spans: Container[int] | None, order: Sequence[int]) -> None:
        self._function, self._spans, self._order = function, spans, order
        self._fewest: float = _FEWEST_ELEMENTS  # for which threads may pay

    def __call__(self, *operands: Any) -> Any:
        whole = np.broadcast(*operands) if self._spans is None else operands[0]
        if whole.size >= self._fewest and get_threads() > 1 and (self._spans or _scipy_is_quiet()):
            for axis in self._order:
                if axis not in (self._spans or ()) and whole.shape[axis] >= _TRIAL_SHARE * _GROUP:
                    return self._in_parts(operands, whole.shape, axis)
        return self._function(*operands)

    def _in_parts(self, operands: Sequence[Any], shape: tuple[int, ...], axis: int) -> Any:
        length, later = shape[axis], len(shape) - axis - 1
        is_cut = [np.ndim(x) > later and x.shape[~later] > 1 for x in operands]

        def part(rows: slice) -> Any:
            key = ..., rows, *[slice(None)] * later
            return self._function(*(x[key] if cut else x for x, cut in zip(operands, is_cut, strict=True)))

        done, began = length // (_TRIAL_SHARE * _GROUP) * _GROUP, perf_counter()
        first = part(slice(done))
        seconds = (perf_counter() - began) * length / done
        if (threads := min(get_threads(), int(seconds / _SECONDS_A_THREAD))) < 2:
            self._fewest = 1.5 * math.prod(shape)
            return self._function(*operands)
        lengths = (*first.shape[:axis], length, *first.shape[axis + 1 :])
        result = allocate(lengths, dense_strides(lengths, self._order), first.dtype)
        rows_of = np.moveaxis(result, axis, 0)

        def store(rows: slice) -> None:
            rows_of[rows] = np.moveaxis(part(rows) if rows.start else first, axis, 0)

        step = math.ceil(length * _SECONDS_A_PART / seconds / _GROUP) * _GROUP
        _on_workers(store, iter([slice(0, done), *(slice(k, k + step) for k in range(done, length, step))]), threads)
        return result


def _on_workers(task: Callable[[slice], None], parts: Iterator[slice], count: int) -> None:
    """Run tasks on the kernels' own threads. After a failure no thread starts another."""
    errors: list[BaseException] = []

    def party(context: Context) -> Iterator[int]:
        try:
            yield 0
            while not errors and (rows := next(parts, None)):
                context.run(task, rows)
        except GeneratorExit:  # no worker was free
            return
        except BaseException as error:
            errors.append(error)
        yield 0

    # ctypes would swallow Ctrl-C at the start of a function, so each callback resumes a generator inside its `try`.
    parties = [party(copy_context()) for _ in range(count)]
    for started in parties:
        next(started)
    kernel = ctypes.CFUNCTYPE(ctypes.c_int32)(map(next, parties).__next__)
    address = Address(ctypes.c_void_p.from_buffer(kernel).value or 0)
    workers.run(workers.Launch(address, NULL, count, count, count, 1, count, False), NULL)
    if errors:
        raise errors.pop()
