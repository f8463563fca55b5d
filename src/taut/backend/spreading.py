"""The generated function that gives a loop's independent iterations to threads, where that pays."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

from taut.codegen.function import Module
from taut.codegen.ir import F64, I32, I64, PTR, Value, maximum, minimum
from taut.runtime import threads
from taut.runtime.native import memory, objects, workers
from taut.runtime.native.records import WORD, Address, Record, get, put
from taut.runtime.native.system import call_at, call_c, named

RAISED = -2
# In nanoseconds: the least work for threads, the most between signals, and how much makes their kernel worth compiling.
_SHARED_WORK, _BATCH, _REPAYS = 15_000, 100_000_000, 8_000_000


class Spread(NamedTuple):
    """A loop whose iterations threads may share."""

    kernel: Address
    launcher: Address
    lost: int  # the nanoseconds that it has run alone for want of a kernel
    compiler: Address  # fills in the first two
    can_fail: int


def emit_spread(module: Module, pool: memory.Pool) -> None:
    """`i64 spread(context, spread, captured, extents, count, first, end, time of each)` runs iterations on threads.

    It gives how many it ran, or -1 if it should not be asked again, or RAISED.
    """
    f = module.function("offset", I32, [PTR, PTR, I64, I64])  # the words are a kernel and its first iteration
    first = get(f.parameters[1], 1).to(I64)
    f.give(f.call(get(f.parameters[1], 0), I32, *f.parameters[:2], *(x + first for x in f.parameters[2:])))

    f = module.function("spread", I64, [PTR] * 4 + [I64] * 3 + [F64])
    context, spread, (captured, extents, arrays, first, end, each) = (
        f.parameters[0],
        Record(Spread, f.parameters[1]),
        f.parameters[2:],
    )
    count = minimum(end - first, (f.constant(float(_BATCH), F64) / maximum(each, 0.01)).to(I64))
    time, size = (each * count.to(F64)).to(I64), f.variable(f.constant(0))

    def each_array(action: Callable[[Value, Value], None]) -> None:
        size.set(0)
        with f.count(0, arrays * spread.can_fail) as position:
            low, high = (get(extents, position * 2 + k) for k in range(2))
            action(low, length := high.to(I64) - low.to(I64))
            size.set(size.value + length)

    with f.when(f.load(f.constant(ctypes.addressof(threads.COUNT), PTR), I64) < 2):
        f.give(f.constant(-1))
    each_array(lambda *_: None)
    with f.when((count < 2) | (time < (size.value >> 1) + _SHARED_WORK)):
        f.give(f.constant(0))
    f.call("acquire", None, context)
    with f.when(spread.kernel.eq(0)):
        spread.set("lost", lost := spread.lost + time)
        with f.when(lost < _REPAYS):
            f.give(f.constant(-1))
        call_c(f, "Py_DecRef", None, answer := call_c(f, "PyObject_CallNoArgs", PTR, spread.compiler))
        with f.when(answer.eq(0)):
            f.give(f.constant(RAISED))
    backup = call_at(f, pool.allocate, PTR, size.value, 0)
    with f.when(backup.eq(0)):
        f.give(f.constant(-1))
    each_array(lambda low, length: objects.copy(backup + size.value, low, length))
    launch, words = Record(workers.Launch, f.stack(WORD * len(workers.Launch._fields))), f.stack(2 * WORD)
    put(words, 0, spread.kernel)
    put(words, 1, first)
    for field, value in zip(
        workers.Launch._fields, workers.launch_of(named(f, "offset"), words, count, time), strict=True
    ):
        launch.set(field, value)
    has_failed = f.call(spread.launcher, I32, launch.pointer, captured).ne(0)
    with f.when(has_failed):
        each_array(lambda low, length: objects.copy(low, backup + size.value, length))
    call_at(f, pool.free, None, 0, backup, 0)
    f.give(has_failed.select(-1, count))
