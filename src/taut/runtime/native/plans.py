"""Plans as records, and the generated function that runs any of them."""

from typing import NamedTuple

import numpy as np

from taut.codegen.function import Function, Module
from taut.codegen.ir import I32, I64, PTR, U64, Value
from taut.runtime.contract import Contract
from taut.runtime.executable import Executable, KernelStep
from taut.runtime.library import LibraryStep, Stopped, byte_strides, extent
from taut.runtime.native import memory, objects, workers
from taut.runtime.native.records import NULL, Address, Packer, Record, count_of, get, put, rows
from taut.runtime.native.system import c_int, call_at, call_c, keep_for_good
from taut.runtime.scratch import byte_size

DONE, DECLINED, RAISED = range(3)  # a declined plan has changed no input, and Python takes over

_STACK_SCRATCH = 16 << 10
_BYTES = np.dtype(np.uint8)


class Plan(NamedTuple):
    distances: Address
    allocations: Address
    steps: Address
    neighbour: int  # the slot of the largest input
    scratch: int  # the slot of the temporaries, which lie on the stack unless they are allocated


class Slot(NamedTuple):
    slot: int


class _Distance(NamedTuple):
    """The plan declines if `second`'s address, less `first`'s and less `start`, is below `length` when unsigned."""

    first: int
    second: int
    start: int
    length: int


class _Allocation(NamedTuple):
    slot: int
    size: int
    dtype: Address
    rank: int
    shape: Address
    strides: Address


class _Pointer(NamedTuple):
    slot: int
    offset: int


class _Step(NamedTuple):
    launch: Address  # or null, for a library call
    launcher: Address  # of a long launch
    operands: Address  # pointers, or slots
    function: Address
    result: int
    expired: Address


class PackedPlan(NamedTuple):
    address: Address
    slots: int
    results: tuple[int, ...]  # slots
    operands: int  # the most that a step has
    stack_bytes: int


def pack_plan(packer: Packer, contract: Contract) -> PackedPlan:
    executable = contract.runner.executable(contract.layout)
    packer.hold(executable)
    buffers, scratch = executable.plan.buffers, executable.scratch_slot
    allocations = [
        _Allocation(
            slot,
            byte_size(buffer),
            packer.hold(buffer.dtype),
            len(buffer.shape),
            packer.words(buffer.shape),
            packer.words(byte_strides(buffer)) if byte_size(buffer) else NULL,
        )
        for slot, buffer in enumerate(buffers)
        if buffer.role == "result"
    ]
    size = executable.scratch_bytes
    on_stack = size <= _STACK_SCRATCH and not any(
        isinstance(step, LibraryStep) and scratch in step.slots for step in executable.steps
    )
    if not on_stack:
        allocations.append(_Allocation(scratch, size, packer.hold(_BYTES), 1, packer.words([size]), NULL))
    steps = [_pack_step(packer, *pair) for pair in zip(executable.steps, executable.expired, strict=True)]
    largest = max(range(len(contract.signatures)), key=lambda slot: byte_size(buffers[slot]), default=scratch)
    tables = packer.table(_distances(contract, executable)), packer.table(allocations), packer.table(steps)
    operands = [len(step.pointers if isinstance(step, KernelStep) else step.slots) for step in executable.steps]
    address = packer.words(Plan(*tables, largest, scratch))
    return PackedPlan(address, scratch + 1, executable.plan.results, max(operands, default=0), size * on_stack)


def _pack_step(packer: Packer, step: KernelStep | LibraryStep, expired: list[int]) -> _Step:
    released = packer.table([Slot(slot) for slot in expired])
    if isinstance(step, LibraryStep):
        return _Step(NULL, NULL, packer.table([Slot(k) for k in step.slots]), packer.hold(step), step.result, released)
    launcher = Address(workers.launcher()) if step.launch.parties else NULL
    return _Step(packer.words(step.launch), launcher, packer.table(step.pointers), NULL, 0, released)


def _distances(contract: Contract, executable: Executable) -> list[_Distance]:
    def span(slot: int) -> list[int]:
        buffer = executable.plan.buffers[slot]
        return [offset * buffer.dtype.itemsize for offset in extent(buffer.shape, buffer.strides)]

    distances = []
    for first, second, are_twins in contract.neighbours():
        (first_low, first_high), (second_low, second_high) = span(first), span(second)
        start = first_low - second_high + 1
        if are_twins:
            distances.append(_Distance(first, second, 1, -1))
        elif all(byte_size(executable.plan.buffers[slot]) for slot in (first, second)):
            distances.append(_Distance(first, second, start, first_high - second_low - start))
    return distances


def emit_run_plan(module: Module) -> None:
    """`i32 run_plan(plan, holders, addresses, operands, scratch)`. The caller releases the holders that it fills."""
    f, pool = module.function("run_plan", I32, [PTR] * 5), memory.pool()
    plan, (holders, addresses, operands, scratch) = Record(Plan, f.parameters[0]), f.parameters[1:]
    with rows(_Distance, plan.distances) as (_, pair):
        distance = get(addresses, pair.second).to(I64) - get(addresses, pair.first).to(I64)
        with f.when((distance - pair.start).to(U64) < pair.length.to(U64), rare=True):
            f.give(c_int(f, DECLINED))
    put(addresses, plan.scratch, scratch)
    with rows(_Allocation, plan.allocations) as (_, wanted):
        data = call_at(f, pool.allocate, PTR, wanted.size, get(addresses, plan.neighbour))
        with f.when(data.eq(0), rare=True):
            f.give(c_int(f, DECLINED))
        layout = (wanted.dtype, wanted.rank, wanted.shape, wanted.strides)
        array = objects.adopt(data, wanted.size, *layout, f.constant(pool.handler, PTR))
        with f.when(array.eq(0), rare=True):
            call_at(f, pool.free, None, array, data, wanted.size)
            f.give(c_int(f, RAISED))
        put(holders, wanted.slot, array)
        put(addresses, wanted.slot, data)
    with rows(_Step, plan.steps) as (_, step):
        with f.choose(step.launch.ne(0)) as choice:
            _launch(f, step, addresses, operands)
            choice.otherwise()
            _call_library(f, step, holders, addresses, operands)
        with rows(Slot, step.expired) as (_, expired):
            call_c(f, "Py_DecRef", None, get(holders, expired.slot))
            put(holders, expired.slot, 0)
    f.give(c_int(f, DONE))


def _launch(f: Function, step: Record, addresses: Value, pointers: Value) -> None:
    with rows(_Pointer, step.operands) as (position, pointer):
        put(pointers, position, get(addresses, pointer.slot) + pointer.offset)
    launch, status = Record(workers.Launch, step.launch), f.variable(c_int(f, 0))
    with f.choose(step.launcher.eq(0)) as choice:
        status.set(f.call(launch.kernel, I32, pointers, launch.words, f.constant(0), launch.tiles))
        choice.otherwise()
        status.set(f.call(step.launcher, I32, launch.pointer, pointers))
    with f.when(status.value.ne(0), rare=True):
        f.give(status.value.eq(workers.INTERRUPTED).select(c_int(f, RAISED), DECLINED))


def _call_library(f: Function, step: Record, holders: Value, addresses: Value, operands: Value) -> None:
    with rows(Slot, step.operands) as (position, operand):
        put(operands, position, get(holders, operand.slot))
    array = call_c(f, "PyObject_Vectorcall", PTR, step.function, operands, count_of(step.operands), 0)
    with f.when(array.eq(0), rare=True):
        with f.when(call_c(f, "PyErr_ExceptionMatches", I32, keep_for_good(Stopped)).eq(0)):
            f.give(c_int(f, RAISED))
        call_c(f, "PyErr_Clear", None)
        f.give(c_int(f, DECLINED))
    put(holders, step.result, array)
    put(addresses, step.result, objects.array_fields(array).data)
