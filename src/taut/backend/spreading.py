"""The generated function that runs a loop's iterations through its kernel, on threads or alone, where that pays."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

from taut.codegen.function import Module
from taut.codegen.ir import F64, I32, I64, PTR, Value, maximum, minimum
from taut.runtime import threads
from taut.runtime.native import memory, objects, workers
from taut.runtime.native.records import WORD, Address, Record, get
from taut.runtime.native.system import call_at, call_c, named

DECLINED, RAISED = -1, -2
NEVER = -(2**62)  # as the time that a loop has lost
# In nanoseconds: the least work for threads, the most between signals, and how much makes a kernel worth compiling.
SHARED_WORK, _BATCH, REPAYS = 12_000, 100_000_000, 8_000_000
_COPIED_BYTES = 6  # in a nanosecond, with a margin


class Spread(NamedTuple):
    """A loop that has a kernel, or may get one."""

    kernel: Address
    launcher: Address
    lost: int  # the nanoseconds that it has run without the kernel
    compiler: Address  # fills in the first two
    can_fail: int
    is_shared: int  # threads may run it
    width: int  # the iterations that go together
    speedup: int  # of its lanes, in sixteenths
    rate: int  # the femtoseconds that a unit of its work takes without the kernel, if that is steady


class _Batch(NamedTuple):
    end: int
    first: int
    width: int
    kernel: Address


def emit_spread(module: Module, pool: memory.Pool) -> None:
    """`i64 spread(context, spread, captured, extents, count, first, end, time of each)` runs some iterations.

    It gives how many it ran, or DECLINED if it should not be asked again, or RAISED.
    """
    f = module.function("tiles", I32, [PTR, PTR, I64, I64])
    batch = Record(_Batch, f.parameters[1])
    bounds = (minimum(batch.first + tile * batch.width, batch.end) for tile in f.parameters[2:])
    f.give(f.call(batch.kernel, I32, *f.parameters[:2], *bounds))

    f = module.function("spread", I64, [PTR] * 4 + [I64] * 3 + [F64])
    context, spread = f.parameters[0], Record(Spread, f.parameters[1])
    captured, extents, arrays, first, end, each = f.parameters[2:]
    width, most = spread.width, f.constant(float(_BATCH), F64) / maximum(each, 0.01)
    count = minimum(end - first, (most.to(I64) + width) & -width)
    alone, size = (each * count.to(F64)).to(I64), f.variable(f.constant(0))
    time = (alone.to(F64) * 16.0 / maximum(spread.speedup, 16).to(F64)).to(I64)

    def each_array(action: Callable[[Value, Value], None]) -> None:
        size.set(0)
        with f.count(0, arrays * spread.can_fail) as position:
            low, high = (get(extents, position * 2 + k) for k in range(2))
            action(low, length := maximum(high.to(I64) - low.to(I64), 0))
            size.set(size.value + length)

    each_array(lambda *_: None)
    copying = size.value / _COPIED_BYTES
    has_threads = spread.is_shared.ne(0) & (f.load(f.constant(ctypes.addressof(threads.COUNT), PTR), I64) > 1)
    is_shared = has_threads & (count >= 2 * width) & (time >= SHARED_WORK + 2 * copying)
    with f.when(~is_shared & (alone - time <= copying)):
        f.give((has_threads | spread.speedup.ne(0)).select(f.constant(0), DECLINED))
    with f.when(spread.lost < REPAYS):
        spread.set("lost", spread.lost + alone)
        with f.when(spread.lost < REPAYS):
            f.give(f.constant(DECLINED))
    with f.when(spread.kernel.eq(0)):
        f.call("acquire", None, context)
        call_c(f, "Py_DecRef", None, answer := call_c(f, "PyObject_CallNoArgs", PTR, spread.compiler))
        with f.when(answer.eq(0) | spread.kernel.eq(0)):
            f.give(answer.eq(0).select(f.constant(RAISED), DECLINED))
    backup = f.variable(f.constant(0, PTR))
    with f.when(size.value > 0):
        backup.set(call_at(f, pool.allocate, PTR, size.value, 0))
        with f.when(backup.value.eq(0)):
            f.give(f.constant(DECLINED))
    each_array(lambda low, length: objects.copy(backup.value + size.value, low, length))
    batch, status = Record(_Batch, f.stack(WORD * len(_Batch._fields))), f.variable(f.constant(0, I32))
    for field, value in zip(_Batch._fields, (first + count, first, width, spread.kernel), strict=True):
        batch.set(field, value)
    with f.choose(is_shared) as choice:
        f.call("acquire", None, context)
        launch = Record(workers.Launch, f.stack(WORD * len(workers.Launch._fields)))
        fields = workers.launch_of(named(f, "tiles"), batch.pointer, (count + width - 1) / width, time)
        for field, number in zip(workers.Launch._fields, fields, strict=True):
            launch.set(field, number)
        status.set(f.call(spread.launcher, I32, launch.pointer, captured))
        choice.otherwise()
        status.set(f.call(spread.kernel, I32, captured, batch.pointer, first, first + count))
    with f.when(has_failed := status.value.ne(0)):
        each_array(lambda low, length: objects.copy(low, backup.value + size.value, length))
        spread.set("lost", minimum(REPAYS - 4 * alone, 0))  # so that failures cost only a part of the time
    with f.when(backup.value.ne(0)):
        call_at(f, pool.free, None, 0, backup.value, 0)
    f.give(has_failed.select(DECLINED, count))
