"""The generated function that runs a loop's iterations through its kernel, on threads or alone, where that pays."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from taut.backend import support
from taut.codegen.function import Module
from taut.codegen.ir import F64, I32, I64, PTR, Operand, Value, maximum, minimum
from taut.codegen.machine_code import LLVM_LOCK
from taut.codegen.target import host
from taut.runtime import threads
from taut.runtime.native import memory, objects, workers
from taut.runtime.native.records import WORD, Address, Record, get
from taut.runtime.native.system import c_int, call_at, call_c, compile_for_good, named, now, read, update

RAISED = -1
NEVER = -(2**62)  # as the time that a loop has lost
# In nanoseconds: the least work for threads, the most between signals, and how much makes a kernel worth compiling.
SHARED_WORK, _BATCH, REPAYS = 12_000, 100_000_000, 8_000_000
_TRIAL, _SHORT_TRIAL = 5_000, 1_000
_ASKING, _CALLING = 40, 80  # the nanoseconds that this function takes from a trial, and that it adds to a kernel's
_UNASKED = 30_000  # for so many, short runs go the way that the last one like them went
_STRIKES, _BAN = 3, 200  # after so many slow runs in a row, that way is left out for at most so many
_CACHED_BYTES, _COPIED_BYTES = 1 << 19, (24, 6)  # in a nanosecond: up to that size, and beyond it
_FEMTO = 1e6
_REST = 2**62
PROGRESS_BYTES = 2048


class Spread(NamedTuple):
    """The state of a loop that has a kernel or may get one, which lasts from call to call."""

    kernel: Address
    launcher: Address
    lost: int  # the nanoseconds that it has run without the kernel
    rate: int  # the femtoseconds that a unit of its work has taken without the kernel
    compiler: Address  # fills in the first two
    stops_cleanly: int  # if it fails, the iteration has written nothing yet
    is_shared: int  # threads may run it
    is_steady: int  # the sizes alone decide its work
    is_even: int  # its iterations take about as long as each other
    may_lose: int  # the program's own loop may well be quicker, whatever the threads gain
    width: int  # the iterations that go together
    speedup: int  # of its lanes, in sixteenths
    arrays: int  # that it writes, if it can fail
    strikes: int = 0  # how many runs in a row the kernel has been the slower way
    unshared: int = 0  # how many more runs are to go without threads
    ban: int = 0  # how many that was last time. It grows while threads keep losing, since a busy core soon passes
    kernel_rate: int = 0  # as `rate`, for the kernel on one thread, once that has been seen
    refused: int = 0  # the iterations of the last run that was too short for the kernel
    unasked: int = 0  # how many more such runs the program may make without asking
    accepted: int = 0  # the iterations of the last short run for which the kernel alone was the quicker way
    untimed: int = 0  # how many more runs of about that length go straight to it


class Run(NamedTuple):
    """One run of such a loop. The extents of the arrays follow, and then the values that the kernel needs."""

    stretch: int  # how many iterations the program is to run itself before it asks again
    began: int  # when it started on those
    work: int  # of an iteration
    elapsed: int  # the nanoseconds that the kernel's iterations would have taken it
    is_spoilt: int  # the kernel failed, and may have written what the program would not have


class Batch(NamedTuple):
    """The iterations that a kernel is given at once."""

    end: int
    stopped: int  # where it failed
    first: int
    width: int
    kernel: Address
    context: Address
    has_failed: int  # so that other threads stop. Their iterations may be endless ones that Python never reaches
    claimed: int  # this and the rest are for a kernel whose threads follow each other through the iterations in order
    finished: int
    progress: Address  # `PROGRESS_BYTES` of zeros, if threads share it


@cache
def _compiled() -> int:
    module = Module(host())
    _emit_batch(module, memory.pool())
    _emit_spread(module)
    return compile_for_good(module, level=0)["spread"]


def spread(context: Value, *args: Value) -> Value:
    with LLVM_LOCK:
        return call_at(context.function, _compiled(), I64, context, *args)


def _emit_spread(module: Module) -> None:
    """`i64 spread(context, spread, run, first, end)` gives how many iterations it has run, or RAISED.

    Stretches that the program runs itself tell how long iterations take, unless earlier runs have told that for good.
    """
    f = module.function("spread", I64, [PTR] * 3 + [I64] * 2)
    context, (first, end) = f.parameters[0], f.parameters[3:]
    record, run = Record(Spread, f.parameters[1]), Record(Run, f.parameters[2])
    stretch, is_steady, left, work = run.stretch, record.is_steady.ne(0), end - first, run.work.to(F64)

    def each() -> Value:
        return maximum(record.rate.to(F64) * work * (1 / _FEMTO), 0.01)

    def go_alone(iterations: Operand, has_run: Operand = 0) -> None:
        run.set("stretch", iterations)
        f.ret(f.constant(0).like(has_run))

    def time_alone(iterations: Value, has_run: Operand = 0) -> None:
        run.set("began", now(f))
        go_alone(maximum(iterations, 1), has_run)

    run.set("elapsed", 0)
    run.set("is_spoilt", 0)
    is_alike = (left >= record.accepted >> 1) & (left <= record.accepted * 2)
    with f.when(stretch.eq(0) & (record.untimed > 0) & is_alike):
        record.set("untimed", record.untimed - 1)
        run.set("elapsed", (each() * left.to(F64)).to(I64))
        none = f.constant(0)
        has_run = f.call("batch", I64, context, record.pointer, run.pointer, first, left, none, none)
        go_alone((has_run < left).select(f.constant(_REST), 0), has_run)
    with f.when(stretch.eq(0) & ~(is_steady & record.kernel.ne(0) & (record.lost >= REPAYS))):
        guess = record.rate.eq(0).select(work * 0.25, each())
        most = maximum(left >> record.speedup.ne(0).select(f.constant(4), 1), (_SHORT_TRIAL / guess).to(I64))
        time_alone(minimum(minimum((_TRIAL / guess).to(I64), most), left >> 1))
    with f.when(stretch > 0):
        taken = now(f) - run.began
        rate = (maximum(taken - _ASKING, taken >> 2).to(F64) * _FEMTO / (stretch.to(F64) * work)).to(I64) + 1
        with f.when(record.rate.eq(0)):  # the first iterations also wait for plans and for fresh pages
            record.set("rate", rate)
            time_alone(minimum(stretch, left >> 1))
        # A thread may be held up, so a steady rate rises only slowly. A very short trial tells little.
        usual = (taken < 3 * _ASKING).select(record.rate, minimum(rate, record.rate + (record.rate >> 3)))
        record.set("rate", is_steady.select(usual, rate))
    width = record.width
    count = minimum(left, ((_BATCH / each()).to(I64) + width) & -width)
    alone = (each() * count.to(F64)).to(I64)
    time = (alone.to(F64) * 16.0 / maximum(record.speedup, 16).to(F64)).to(I64)
    measured = (record.kernel_rate.to(F64) * work * count.to(F64) * (1 / _FEMTO)).to(I64)
    size = _each_extent(record, run, lambda *_: None)
    copying = size / (size < _CACHED_BYTES).select(*map(f.constant, _COPIED_BYTES))
    has_threads = record.is_shared.ne(0) & (f.load(f.constant(ctypes.addressof(threads.COUNT), PTR), I64) > 1)
    to_share = maximum(time, measured)
    is_shared = has_threads & (count >= 2 * width) & (to_share >= SHARED_WORK + 2 * copying) & (record.unshared <= 0)
    record.set("unshared", maximum(record.unshared - 1, 0))
    needs_backup = is_shared | record.stops_cleanly.eq(0)
    with f.when(~is_shared & (alone - time <= needs_backup.select(copying, 0) + _CALLING)):
        with f.when(is_steady):
            record.set("refused", end)
            record.set("unasked", _UNASKED / (alone + _CALLING))
        with f.when(is_steady | (first >= left)):
            go_alone(_REST)
        time_alone(stretch * 4)
    with f.when(record.lost + alone < REPAYS):
        next_stretch = is_steady.select(left, minimum(stretch * 4, left))
        record.set("lost", record.lost + (each() * is_steady.select(left, stretch).to(F64)).to(I64))
        time_alone(next_stretch - (next_stretch.eq(left) & ~is_steady).to(I64))
    with f.when(record.kernel.eq(0)):
        support.call(f, "acquire", None, context)
        call_c(f, "Py_DecRef", None, answer := call_c(f, "PyObject_CallNoArgs", PTR, record.compiler))
        with f.when(answer.eq(0) | record.kernel.eq(0)):
            go_alone(_REST, answer.eq(0).select(f.constant(RAISED), 0))
    # A kernel with lanes runs once alone, so that threads have that time to beat.
    is_shared &= ~(is_steady & record.kernel_rate.eq(0) & (time < alone) & (time < REPAYS))
    numbers = first, count, is_shared.select(to_share, 0), needs_backup.select(size, 0)
    began = now(f)
    has_run = f.call("batch", I64, context, record.pointer, run.pointer, *numbers)
    run.set("elapsed", alone)
    record.set("lost", REPAYS)
    taken = now(f) - began
    with f.when(~is_shared & is_steady):
        rate = (taken.to(F64) * _FEMTO / (count.to(F64) * work)).to(I64)
        record.set("kernel_rate", record.kernel_rate.eq(0).select(rate, minimum(rate, record.kernel_rate * 2)))
    is_slower = taken - _ASKING > maximum(alone, (is_shared & record.may_lose.eq(0)).select(measured, 0))
    record.set("strikes", (record.is_even.ne(0) & is_slower).select(record.strikes + 1, 0))
    record.set("ban", (is_shared & record.strikes.eq(0)).select(f.constant(0), record.ban))
    with f.when(record.strikes >= _STRIKES):  # as when threads write to the same cache lines
        record.set("strikes", 0)
        record.set("ban", minimum(record.ban * 4 + 1, _BAN))
        record.set("unshared", is_shared.select(record.ban, record.unshared))
        record.set("lost", REPAYS - is_shared.select(f.constant(0), _BAN * alone))
    with f.when(has_run < count):
        record.set("untimed", 0)
        record.set("lost", -4 * alone)  # so that failures cost only a part of the time
        go_alone(_REST, has_run)
    is_plain = ~(is_shared | is_slower) & (record.stops_cleanly.ne(0) | record.arrays.eq(0))
    record.set("accepted", end)
    record.set("untimed", is_plain.select(_UNASKED / (taken + _CALLING), 0))
    with f.when(is_steady | count.eq(left)):
        go_alone(0, count)
    time_alone(f.constant(1), count)


def _each_extent(record: Record, run: Record, action: Callable[[Value, Value, Value], None]) -> Value:
    """Call `action(address, length, bytes before)` for each extent that the kernel writes, and give their size."""
    f, extents = run.pointer.function, run.pointer + WORD * len(Run._fields)
    size = f.variable(f.constant(0))
    with f.count(0, record.arrays) as position:
        low, high = (get(extents, position * 2 + k) for k in range(2))
        action(low, length := maximum(high.to(I64) - low.to(I64), 0), size.value)
        size.set(size.value + length)
    return f.final(size)


def _emit_batch(module: Module, pool: memory.Pool) -> None:
    """`i64 batch(context, spread, run, first, count, time for threads or 0, bytes to back up)` gives how many ran."""
    f = module.function("tiles", I32, [PTR, PTR, I64, I64])
    batch = Record(Batch, f.parameters[1])
    bounds = (minimum(batch.first + tile * batch.width, batch.end) for tile in f.parameters[2:])
    with f.when(read(batch.at("has_failed")).ne(0)):
        f.ret(c_int(f, 1))
    failure = f.call(batch.kernel, I32, *f.parameters[:2], *bounds)
    with f.when(failure.ne(0)):
        update("or", batch.at("has_failed"), 1)
    f.ret(failure)

    f = module.function("batch", I64, [PTR] * 3 + [I64] * 4)
    context, (first, count, time, size) = f.parameters[0], f.parameters[3:]
    record, run = Record(Spread, f.parameters[1]), Record(Run, f.parameters[2])
    captured, width = run.pointer + WORD * (record.arrays * 2 + len(Run._fields)), record.width
    backup, status = f.variable(f.constant(0, PTR)), f.variable(f.constant(0, I32))
    with f.when(size > 0):
        backup.set(call_at(f, pool.allocate, PTR, size, 0))
        with f.when(backup.value.eq(0)):
            f.ret(f.constant(0))
        _each_extent(record, run, lambda low, length, before: objects.copy(backup.value + before, low, length))
    batch = Record(Batch, f.stack(WORD * len(Batch._fields)))
    values = first + count, first, first, width, record.kernel, context, *[f.constant(0)] * 3, f.stack(PROGRESS_BYTES)
    for field, value in zip(Batch._fields, values, strict=True):
        batch.set(field, value)
    with f.choose(time > 0) as choice:
        support.call(f, "acquire", None, context)
        objects.clear(batch.progress, f.constant(PROGRESS_BYTES))
        launch = Record(workers.Launch, f.stack(WORD * len(workers.Launch._fields)))
        fields = workers.launch_of(named(f, "tiles"), batch.pointer, (count + width - 1) / width, time)
        for field, number in zip(workers.Launch._fields, fields, strict=True):
            launch.set(field, number)
        status.set(f.call(record.launcher, I32, launch.pointer, captured))
        choice.otherwise()
        status.set(f.call(record.kernel, I32, captured, batch.pointer, first, first + count))
    has_failed = status.value.ne(0)
    with f.when(size > 0):
        with f.when(has_failed):
            _each_extent(record, run, lambda low, length, before: objects.copy(low, backup.value + before, length))
        call_at(f, pool.free, None, 0, backup.value, 0)
    is_kept = record.stops_cleanly.ne(0) & time.eq(0)
    run.set("is_spoilt", (has_failed & ~is_kept).to(I64))
    f.ret(has_failed.select(is_kept.select(batch.stopped - first, 0), count))
