"""The generated functions that every program calls: buffers, the GIL, Python objects, and running a plan.

They are compiled once in a process. What differs between programs reaches them as records.
"""

import ctypes
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from taut.codegen.function import Function, Module
from taut.codegen.ir import F64, I32, I64, PTR, Operand, Type, Value
from taut.codegen.machine_code import LLVM_LOCK
from taut.codegen.target import host
from taut.planner.kernel import BROKE_REQUIREMENT
from taut.runtime import warming
from taut.runtime.native import memory, objects, workers
from taut.runtime.native.records import WORD, Address, Record, count_of, get, immortal, put
from taut.runtime.native.system import c_int, call_at, call_c, compile_for_good, now

_SIGNAL_NANOSECONDS = 20_000_000  # taking the GIL back can cost 5 ms, if another thread is busy
FAILED = BROKE_REQUIREMENT
ON_A_WORKER = -1  # in place of a context's time, where Python must not be touched
_BYTES = np.dtype("V1")  # marks the owner of memory that a view was the first to need


class Context(NamedTuple):
    """One call's state."""

    thread: Address  # null while the GIL is held
    polled: int  # when signals were last looked at


class Handle(NamedTuple):
    """Counts the references to some memory. Memory from the pool has this in its header."""

    references: int
    owner: Address  # the array that the memory belongs to, once there is one


class Slot(NamedTuple):
    """A buffer at run time."""

    handle: Address
    data: Address


class Make(IntEnum):
    """The kinds of instruction in a recipe."""

    HELD = 0
    GIVEN = 1
    INTEGER = 2
    FLOAT = 3
    BOOL = 4
    SCALAR = 5
    ARRAY = 6
    TUPLE = 7
    APPLY = 8
    ERROR = 9


IS_BASE = 1  # added to a handle's address
IS_BORROWED, IS_WRITABLE = 2, objects.WRITEABLE


class Instruction(NamedTuple):
    """Makes one Python object. A recipe is their count, the most operands that one has, and then the instructions."""

    make: int
    object: Address  # what is held, a function, or a dtype
    word: int  # where its value, or its shape and then its strides, are
    operands: Address  # a table of earlier instructions' positions
    rank: int
    address: int  # where an array's address is, with its handle after that
    flags: int


class Action(IntEnum):
    """The kinds of step in a plan."""

    END = 0
    LAUNCH = 1
    RESERVE = 2
    CALL = 3
    RELEASE = 4


class Header(NamedTuple):
    """A plan is one block of words: this, and then each step with its pointers and its words."""

    arguments: int
    buffers: int
    stack_buffer: int
    stack_bytes: int
    pointers: int  # the most that a step has


class StepRecord(NamedTuple):
    action: int
    length: int
    target: int  # the buffer that it fills
    detail: int  # the launcher, the number of bytes, or the recipe
    pointers: int


class Variant(NamedTuple):
    """A plan for some sizes. `fill` writes it if they pass its guards; without that, they must be these."""

    next: Address
    fill: Address
    sizes: Address
    words: Address
    length: int


class Plans(NamedTuple):
    """The plans of one Compute statement, newest first."""

    variants: Address
    planner: Address  # gives the address of a plan and what owns it, or None
    sizes: int


def _compile(is_optimised: bool) -> dict[str, int]:
    module, pool = Module(host()), memory.pool()
    for emit in (_emit_buffers, _emit_array, _emit_build, _emit_poll, _emit_steps, _emit_run):
        emit(module, pool)
    return compile_for_good(module, level=int(is_optimised))


@cache
def _places() -> dict[str, int]:
    """Give the word that holds each function's address. Optimised functions replace the first once calls are many."""
    addresses = _compile(is_optimised=(is_busy := warming.call_path.add(0)))
    start = immortal(WORD * len(addresses))
    places = {name: start + WORD * position for position, name in enumerate(addresses)}

    def install(compiled: dict[str, int]) -> None:
        for name, place in places.items():
            ctypes.c_void_p.from_address(place).value = compiled[name]

    install(addresses)
    if not is_busy:
        warming.when_busy.append(lambda: install(_compile(is_optimised=True)))
    return places


def call(f: Function, name: str, result: Type | None, *args: Operand) -> Value:
    """Call one of this module's functions from a program."""
    with LLVM_LOCK:
        function = f.load(f.constant(_places()[name], PTR), PTR)
    return f.call(function, result, *[f.constant(0).like(arg) for arg in args])


def _null(f: Function) -> Value:
    return f.constant(0, PTR)


def _emit_buffers(module: Module, pool: memory.Pool) -> None:
    f = module.function("acquire", None, [PTR])
    context = Record(Context, f.parameters[0])
    with f.when((thread := context.thread).ne(0)):
        call_c(f, "PyEval_RestoreThread", None, thread)
        context.set("thread", 0)
    f.ret()

    f = module.function("release", None, [PTR, PTR, I64])  # so many slots
    with f.count(0, f.parameters[2]) as position:
        slot = Record(Slot, f.parameters[1] + position * (2 * WORD))
        handle = Record(Handle, slot.handle)
        with f.when(handle.pointer.ne(0)):
            slot.set("handle", 0)
            handle.set("references", left := handle.references - 1)
            with f.when(left.eq(0)):
                owner, data = handle.owner, handle.pointer + memory.HEADER
                is_own = f.variable(owner.eq(0))
                with f.when(owner.ne(0)):
                    f.call("acquire", None, f.parameters[0])
                    is_own.set(objects.array_fields(owner).data.ne(data))
                    call_c(f, "Py_DecRef", None, owner)
                with f.when(is_own.value):
                    call_at(f, pool.free, None, 0, data, 0)
    f.ret()

    f = module.function("reserve", PTR, [PTR, PTR, I64, PTR])  # the address, or null with MemoryError set
    state, slot, (size, neighbour) = f.parameters[0], Record(Slot, f.parameters[1]), f.parameters[2:]
    handle = Record(Handle, slot.handle)
    with f.when(handle.pointer.ne(0)):
        data = handle.pointer + memory.HEADER
        with f.when(handle.references.eq(1) & handle.owner.eq(0)), f.when(memory.size_of(data) >= size):
            f.ret(data)
        f.call("release", None, state, slot.pointer, f.constant(1))
    data = call_at(f, pool.allocate, PTR, size, neighbour)
    with f.when(data.eq(0), rare=True):
        with f.when(Record(Context, state).polled.eq(ON_A_WORKER)):
            f.ret(data)
        f.call("acquire", None, state)
        f.ret(call_c(f, "PyErr_NoMemory", PTR))
    handle = Record(Handle, data + -memory.HEADER)
    for record, field, value in ((handle, "references", 1), (handle, "owner", 0), (slot, "handle", handle.pointer)):
        record.set(field, value)
    slot.set("data", data)
    f.ret(data)

    f = module.function("hold", PTR, [PTR, PTR, PTR])  # an array's memory, as `reserve` gives new memory
    state, slot, array = f.parameters[0], Record(Slot, f.parameters[1]), f.parameters[2]
    with f.when(f.call("reserve", PTR, state, slot.pointer, f.constant(0), _null(f)).eq(0), rare=True):
        f.ret(_null(f))
    call_c(f, "Py_IncRef", None, array)
    Record(Handle, slot.handle).set("owner", array)
    slot.set("data", data := objects.array_fields(array).data)
    f.ret(data)


def _emit_array(module: Module, pool: memory.Pool) -> None:
    """Emit `array`, which gives the array that owns a buffer if the view is all of it, or else a view of that."""
    f = module.function("array", PTR, [PTR, PTR, PTR])
    wanted, shape, pointers = Record(Instruction, f.parameters[0]), f.parameters[1], f.parameters[2]
    dtype, rank, flags, data = wanted.object, wanted.rank, wanted.flags, get(pointers, 0)
    strides, writable = shape.offset(rank, I64), (flags & IS_WRITABLE).to(I32)
    with f.when((flags & IS_BORROWED).ne(0)):
        f.ret(objects.new_array(data, dtype, rank, shape, strides, writable))
    with f.when(data.eq(0), rare=True):  # a variable that holds no array on this path
        call_c(f, "Py_IncRef", None, id(None))
        f.ret(f.constant(id(None), PTR))
    tagged = get(pointers, 1).to(I64)
    handle, is_base = Record(Handle, (tagged & ~IS_BASE).to(PTR)), (tagged & IS_BASE).ne(0)
    with f.when(handle.owner.eq(0)):
        start, length = handle.pointer + memory.HEADER, f.stack(WORD)
        put(length, 0, size := memory.size_of(start))
        flat = is_base.select(dtype, id(_BYTES)), is_base.select(rank, 1), is_base.select(shape, length)
        owner = objects.adopt(start, size, *flat, is_base.select(strides, _null(f)), f.constant(pool.handler, PTR))
        with f.when(owner.eq(0), rare=True):
            f.ret(owner)
        handle.set("owner", owner)
    owner = handle.owner
    call_c(f, "Py_IncRef", None, owner)
    with f.when(is_base & objects.array_fields(owner).dtype.ne(id(_BYTES))):
        f.ret(owner)
    view = objects.new_array(data, dtype, rank, shape, strides, writable & objects.array_int(owner, "flags"))
    with f.choose(view.eq(0), rare=True) as choice:
        call_c(f, "Py_DecRef", None, owner)
        choice.otherwise()
        objects.call_numpy(f, "SetBaseObject", I32, view, owner)
    f.ret(view)


def _emit_build(module: Module, pool: memory.Pool) -> None:
    """`ptr build(context, recipe, words, pointers, inputs)` gives a new reference, or null."""
    f = module.function("build", PTR, [PTR] * 5)
    context, recipe, words, pointers, inputs = f.parameters
    count, most_operands = (get(recipe, k).to(I64) for k in range(2))
    made, error = f.stack((count + most_operands) * WORD), f.stack(3 * WORD)
    operands, done = made.offset(count, PTR), f.variable(f.constant(0))
    f.call("acquire", None, context)
    put(error, 1, 0)
    with f.when(call_c(f, "PyErr_Occurred", PTR).ne(0), rare=True):
        call_c(f, "PyErr_Fetch", None, error, error + WORD, error + 2 * WORD)
        call_c(f, "PyErr_NormalizeException", None, error, error + WORD, error + 2 * WORD)
        for unwanted in (0, 2):
            call_c(f, "Py_DecRef", None, get(error, unwanted))
    answer = f.variable(_null(f))
    with f.loop() as loop:
        step = Record(Instruction, recipe.offset(done.value * len(Instruction._fields) + 2, I64))
        make, place = step.make, words.offset(step.word, I64)

        def shared(value: Value) -> Value:
            call_c(f, "Py_IncRef", None, value)
            return value

        def gathered() -> Value:
            with f.count(0, length := count_of(step.operands)) as k:
                put(operands, k, get(made, get(step.operands, k + 1).to(I64)))
            return length

        def packed() -> Value:
            items = call_c(f, "PyTuple_New", PTR, length := gathered())
            with f.when(items.ne(0)), f.count(0, length) as k:
                call_c(f, "PyTuple_SetItem", I32, items, k, shared(get(operands, k)))
            return items

        makers: dict[Make, Callable[[], Value]] = {
            Make.ARRAY: lambda: f.call("array", PTR, step.pointer, place, pointers.offset(step.address, PTR)),
            Make.SCALAR: lambda: objects.call_numpy(f, "Scalar", PTR, place, step.object, 0),
            Make.HELD: lambda: shared(step.object),
            Make.GIVEN: lambda: shared(get(inputs, step.word)),
            Make.INTEGER: lambda: call_c(f, "PyLong_FromLongLong", PTR, f.load(place, I64)),
            Make.FLOAT: lambda: call_c(f, "PyFloat_FromDouble", PTR, f.load(place, F64)),
            Make.BOOL: lambda: call_c(f, "PyBool_FromLong", PTR, f.load(place, I64) & 1),
            Make.TUPLE: packed,
            Make.APPLY: lambda: call_c(f, "PyObject_Vectorcall", PTR, step.object, operands, gathered(), 0),
            Make.ERROR: lambda: shared(get(error, 1).eq(0).select(id(None), get(error, 1))),
        }
        with f.loop() as cases:
            for kind, maker in makers.items():
                with f.when(make.eq(kind)):
                    answer.set(maker())
                    cases.leave()
            cases.leave()
        loop.leave(answer.value.eq(0) | (done.value + 1).eq(count))
        put(made, done.value, answer.value)
        done.set(done.value + 1)
    with f.count(0, done.value) as position:
        call_c(f, "Py_DecRef", None, get(made, position))
    with f.when(get(error, 1).ne(0), rare=True):
        call_c(f, "Py_DecRef", None, get(error, 1))
    f.ret(answer.value)


def _emit_poll(module: Module, pool: memory.Pool) -> None:
    """`i32 poll(context, recheck, inputs, count)` says whether to take the exit, and otherwise lets go of the GIL."""
    f = module.function("poll", I32, [PTR, PTR, PTR, I64])
    context, (recheck, inputs, count) = Record(Context, f.parameters[0]), f.parameters[1:]
    time = now(f)
    with f.when(context.thread.eq(0)), f.when(call_c(f, "PyErr_Occurred", PTR).ne(0)):
        f.ret(c_int(f, 1))
    with f.when(time - context.polled > _SIGNAL_NANOSECONDS):
        is_first = context.polled.eq(0)
        context.set("polled", time)
        f.call("acquire", None, context.pointer)
        with f.when(call_c(f, "PyErr_CheckSignals", I32).ne(0)):
            f.ret(c_int(f, 1))
        with f.when(~is_first & recheck.ne(0)):
            holds = call_c(f, "PyObject_Vectorcall", PTR, recheck, inputs, count, 0)
            call_c(f, "Py_DecRef", None, holds)
            with f.when(holds.ne(id(True))):
                f.ret(c_int(f, 1))
    with f.when(context.thread.eq(0)):
        context.set("thread", call_c(f, "PyEval_SaveThread", PTR))
    f.ret(c_int(f, 0))


def _emit_steps(module: Module, pool: memory.Pool) -> None:
    """`i32 steps(context, plan, arguments)`. An argument is an operand's address, or the slot for a result."""
    f = module.function("steps", I32, [PTR] * 3)
    context, header, arguments = f.parameters[0], Record(Header, f.parameters[1]), f.parameters[2]
    given, buffers = header.arguments, header.buffers
    addresses, slots = f.stack((buffers + header.pointers) * WORD), f.stack((buffers - given) * (2 * WORD))
    pointers, launch = (
        addresses.offset(buffers, PTR),
        Record(workers.Launch, f.stack(WORD * len(workers.Launch._fields))),
    )
    with f.count(0, given) as position:
        put(addresses, position, get(arguments, position))
    with f.count(0, buffers - given) as position:
        put(slots, position * 2, 0)
    put(addresses, header.stack_buffer, f.stack(header.stack_bytes))
    place, status = f.variable(header.pointer + WORD * len(Header._fields)), f.variable(c_int(f, 0))
    with f.loop() as loop:
        step = Record(StepRecord, place.value)
        action, target, detail, count = step.action, step.target, step.detail, step.pointers
        loop.leave(action.eq(Action.END))
        listed = step.pointer + WORD * len(StepRecord._fields)
        with f.count(0, count) as position:
            start = get(addresses, get(listed, position * 2).to(I64))
            put(pointers, position, start + get(listed, position * 2 + 1).to(I64))
        words = listed.offset(count * 2, I64)
        place.set(step.pointer.offset(step.length, I64))
        with f.when(action.eq(Action.LAUNCH)):
            planned, numbers = Record(workers.Launch, words), words + WORD * len(workers.Launch._fields)
            with f.choose(planned.parties.eq(0)) as choice:
                status.set(f.call(planned.kernel, I32, pointers, numbers, f.constant(0), planned.tiles))
                choice.otherwise()
                with f.count(0, len(workers.Launch._fields)) as position:
                    put(launch.pointer, position, get(words, position))
                launch.set("words", numbers)
                f.call("acquire", None, context)
                status.set(f.call(detail.to(PTR), I32, launch.pointer, pointers))
            loop.repeat(status.value.eq(0))
            loop.leave()
        is_result = target < given
        slot = is_result.select(get(arguments, is_result.select(target, 0)), slots + (target - given) * (2 * WORD))
        data = f.variable(slot)
        with f.when(action.eq(Action.RESERVE)):
            data.set(f.call("reserve", PTR, context, slot, detail, count.eq(0).select(_null(f), get(pointers, 0))))
        with f.when(action.eq(Action.RELEASE)):
            f.call("release", None, context, slot, f.constant(1))
        with f.when(action.eq(Action.CALL)):
            data.set(_null(f))
            answer = f.call("build", PTR, context, detail.to(PTR), words, pointers, _null(f))
            with f.when(answer.ne(0) & answer.ne(id(None))):
                data.set(f.call("hold", PTR, context, slot, call_c(f, "PyTuple_GetItem", PTR, answer, 0)))
            call_c(f, "Py_DecRef", None, answer)
        put(addresses, target, data.value)
        loop.repeat(data.value.ne(0))
        status.set(FAILED)
        loop.leave()
    f.call("release", None, context, slots, buffers - given)
    f.ret(status.value)


def _emit_run(module: Module, pool: memory.Pool) -> None:
    """`i32 run(context, plans, sizes, arguments)` finds or makes the plan for these sizes, and runs it."""
    f = module.function("filled", I32, [PTR] * 5)
    context, variant, (sizes, arguments, status) = f.parameters[0], Record(Variant, f.parameters[1]), f.parameters[2:]
    words = f.stack(variant.length * WORD)
    with f.when(f.call(variant.fill, I32, sizes, words).eq(0)):
        f.ret(c_int(f, 0))
    f.store(status, f.call("steps", I32, context, words, arguments))
    f.ret(c_int(f, 1))

    f = module.function("run", I32, [PTR] * 4)
    context, plans, (sizes, arguments) = f.parameters[0], Record(Plans, f.parameters[1]), f.parameters[2:]
    current, status = f.variable(plans.variants), f.stack(WORD)
    with f.loop() as search:
        search.leave(current.value.eq(0))
        variant = Record(Variant, current.value)
        current.set(variant.next)
        with f.when(variant.fill.ne(0)):
            search.repeat(f.call("filled", I32, context, variant.pointer, sizes, arguments, status).eq(0))
            f.ret(f.load(status, I32))
        with f.count(0, plans.sizes) as position:
            search.repeat(get(sizes, position).ne(get(variant.sizes, position)))
        f.ret(f.call("steps", I32, context, variant.words, arguments))
    f.call("acquire", None, context)
    address = call_c(f, "PyLong_FromVoidPtr", PTR, sizes)
    answer = call_c(f, "PyObject_CallOneArg", PTR, plans.planner, address)
    call_c(f, "Py_DecRef", None, address)
    outcome = f.variable(c_int(f, FAILED))
    with f.when(answer.ne(0) & answer.ne(id(None))):
        plan = call_c(f, "PyLong_AsVoidPtr", PTR, call_c(f, "PyTuple_GetItem", PTR, answer, 0))
        outcome.set(f.call("steps", I32, context, plan, arguments))
        f.call("acquire", None, context)
    call_c(f, "Py_DecRef", None, answer)
    f.ret(outcome.value)
