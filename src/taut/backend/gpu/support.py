"""The generated functions that every program on a GPU calls: they talk to the driver, and get memory from CuPy.

Each gives zero, or else a status. A buffer's owner is a `Proxy`, so the CPU's own functions count its references.
"""

from functools import cache
from typing import NamedTuple

from taut.backend import support
from taut.backend.support import FAILED, Context, Handle, Slot
from taut.codegen.function import Function, Module
from taut.codegen.ir import I32, I64, PTR, Operand, Type, Value
from taut.codegen.target import host
from taut.runtime.cuda import driver, interop
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Address, Record, get, put
from taut.runtime.native.system import c_int, call_at, call_c, compile_for_good, keep_for_good

SLOT = WORD * len(Slot._fields)
SPARES = 3  # blocks that a statement in a loop keeps, which is enough for `old, now = now, new`
_NEEDS_SCRATCH = 1 << 16


class Queue(NamedTuple):
    """One call's state on the GPU."""

    stream: Address
    context: Address
    scratch: Address  # the slot of the memory that all of its plans share
    scratch_bytes: int


class DriverLaunch(NamedTuple):
    """The words of a step that launches a kernel start with this, and then a flag for each pointer that is a value."""

    function: Address
    threads: int
    pointers: int
    words: int


@cache
def addresses() -> dict[str, int]:
    module = Module(host())
    for emit in (_emit_driver_calls, _emit_memory, _emit_steps):
        emit(module)
    return compile_for_good(module, level=1)


def call(f: Function, name: str, result: Type | None, *args: Operand) -> Value:
    return call_at(f, addresses()[name], result, *args)


def call_driver(f: Function, name: str, *args: Operand) -> Value:
    return call_at(f, driver.address_of(name), I32, *args)


def _emit_driver_calls(module: Module) -> None:
    f = module.function("checked", I32, [PTR, I32])
    queue, status = Record(Queue, f.parameters[0]), f.parameters[1]
    with f.when(status.eq(0)):
        f.ret(status)
    support.call(f, "acquire", None, queue.context)
    code = call_c(f, "PyLong_FromLongLong", PTR, status.to(I64))
    call_c(f, "PyErr_SetObject", None, keep_for_good(driver.DriverError), code)
    call_c(f, "Py_DecRef", None, code)
    f.ret(c_int(f, FAILED))

    def queued(f: Function, name: str, *args: Operand) -> Value:
        queue = Record(Queue, f.parameters[0])
        return f.call("checked", I32, queue.pointer, call_driver(f, name, *args, queue.stream))

    f = module.function("clear", I32, [PTR, PTR, I64])
    with f.when(f.parameters[2].eq(0)):
        f.ret(c_int(f, 0))
    f.ret(queued(f, "cuMemsetD8Async", f.parameters[1], c_int(f, 0), f.parameters[2]))

    f = module.function("copy", I32, [PTR, PTR, PTR, I64])  # the target comes first, here and in the next
    with f.when(f.parameters[3].eq(0)):
        f.ret(c_int(f, 0))
    f.ret(queued(f, "cuMemcpyDtoDAsync_v2", *f.parameters[1:]))

    f = module.function("read", I32, [PTR, PTR, PTR, I64])
    context = Record(Context, Record(Queue, f.parameters[0]).context)
    with f.when(context.thread.eq(0)):  # other threads may run while this one waits
        context.set("thread", call_c(f, "PyEval_SaveThread", PTR))
    outcome = f.variable(queued(f, "cuMemcpyDtoHAsync_v2", *f.parameters[1:]))
    with f.when(outcome.value.eq(0)):
        outcome.set(queued(f, "cuStreamSynchronize"))
    support.call(f, "acquire", None, context.pointer)
    f.ret(outcome.value)

    f = module.function("launch", I32, [PTR, PTR, I64, I64, PTR])
    queue, (function, blocks, threads, parameter) = Record(Queue, f.parameters[0]), f.parameters[1:]
    put(parameters := f.stack(WORD), 0, parameter)
    one, shared_bytes = c_int(f, 1), c_int(f, 0)
    shape = blocks.to(I32), one, one, threads.to(I32), one, one
    launched = call_driver(f, "cuLaunchKernel", function, *shape, shared_bytes, queue.stream, parameters, 0)
    f.ret(f.call("checked", I32, queue.pointer, launched))


def _emit_memory(module: Module) -> None:
    """`ptr obtain(queue, slot, size, spares, count)` gives new memory, or null with an exception set.

    `spares` are so many slots with the blocks of earlier iterations, which spare a loop the trip to CuPy.
    """
    f = module.function("obtain", PTR, [PTR, PTR, I64, PTR, I64])
    context, slot = Record(Queue, f.parameters[0]).context, Record(Slot, f.parameters[1])
    size, spares, count = f.parameters[2:]

    def share(target: Record, source: Record) -> None:
        handle = Record(Handle, source.handle)
        handle.set("references", handle.references + 1)
        target.set("handle", handle.pointer)
        target.set("data", source.data)

    support.call(f, "release", None, context, slot.pointer, 1)
    with f.count(0, count) as position:
        spare = Record(Slot, spares + position * SLOT)
        handle = Record(Handle, spare.handle)
        with f.when(handle.pointer.ne(0)), f.when(handle.references.eq(1)):
            is_private = (objects.array_int(handle.owner, "flags") & objects.WRITEABLE).ne(0)
            with f.when(is_private & (get(objects.array_fields(handle.owner).shape, 0).to(I64) >= size)):
                share(slot, spare)
                f.ret(slot.data)
            support.call(f, "release", None, context, spare.pointer, 1)
    support.call(f, "acquire", None, context)
    number = call_c(f, "PyLong_FromLongLong", PTR, size)
    owner = call_c(f, "PyObject_CallOneArg", PTR, keep_for_good(interop.allocate), number)
    call_c(f, "Py_DecRef", None, number)
    with f.when(owner.eq(0), rare=True):
        f.ret(owner)
    data = support.call(f, "hold", PTR, context, slot.pointer, owner)
    call_c(f, "Py_DecRef", None, owner)
    with f.count(0, data.eq(0).select(0, count)) as position:
        spare = Record(Slot, spares + position * SLOT)
        with f.when(spare.handle.eq(0)):
            share(spare, slot)
            f.ret(data)
    f.ret(data)

    f = module.function("scratch", PTR, [PTR, I64])  # at least so many bytes, or null
    queue, size = Record(Queue, f.parameters[0]), f.parameters[1]
    with f.when(size <= queue.scratch_bytes):
        f.ret(Record(Slot, queue.scratch).data)
    data = f.call("obtain", PTR, queue.pointer, queue.scratch, size, f.constant(0, PTR), f.constant(0))
    queue.set("scratch_bytes", data.eq(0).select(0, size))
    f.ret(data)


def _emit_steps(module: Module) -> None:
    """Emit the steps that a plan runs as kernels. Their first pointers are the queue and the word for a status."""

    def step(name: str) -> tuple[Function, Value, Value]:
        f = module.function(name, I32, [PTR, PTR, I64, I64])
        return f, get(f.parameters[0], 0), get(f.parameters[0], 1)

    f, queue, _ = step("step.reserve")
    size = f.parameters[3]
    with f.when(size <= Record(Queue, queue).scratch_bytes):
        f.ret(c_int(f, 0))
    f.ret(f.call("scratch", PTR, queue, size).eq(0).select(c_int(f, FAILED), _NEEDS_SCRATCH))

    f, queue, status = step("step.clear")
    f.ret(f.call("clear", I32, queue, status, f.constant(WORD)))

    f, queue, status = step("step.check")
    failure = f.call("read", I32, queue, found := f.stack(WORD), status, f.constant(WORD))
    f.ret(failure.eq(0).select(f.load(found, I32), failure))

    f, queue, status = step("step.launch")
    launch = Record(DriverLaunch, f.parameters[1])
    count, words, flags = launch.pointers, launch.words, launch.pointer + WORD * len(DriverLaunch._fields)
    parameter = f.stack((count + 1 + words) * WORD)
    with f.count(0, count) as position:
        put(parameter, position, pointer := get(f.parameters[0], position + 2))
        with f.when(get(flags, position).ne(0)):
            put(parameter, position, f.load(pointer, I64, align=1))
    put(parameter, count, status)
    objects.copy(parameter.offset(count + 1, I64), flags.offset(count, I64), words * WORD)
    f.ret(f.call("launch", I32, queue, launch.function, f.parameters[3], launch.threads, parameter))

    # The last two arguments are the queue and the scratch. A plan starts again once it has enough of that.
    f = module.function("run", I32, [PTR, PTR, PTR, PTR, I64])
    state, (plans, sizes, arguments, count) = Record(Queue, f.parameters[0]), f.parameters[1:]
    put(arguments, count - 2, state.pointer)
    with f.loop():
        put(arguments, count - 1, Record(Slot, state.scratch).data)
        status = support.call(f, "run", I32, state.context, plans, sizes, arguments)
        with f.when(status.ne(_NEEDS_SCRATCH)):
            f.ret(status)
