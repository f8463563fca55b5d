"""Atomic operations, and calls to CPython and the C library, as generated code writes them."""

import ctypes
import os
from functools import cache
from typing import Any

from taut.codegen.function import Function, Module
from taut.codegen.ir import I32, I64, PTR, Operand, Type, Value
from taut.codegen.machine_code import MachineCode

_PY_EQ = 2


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """One of CPython's functions for Python to call. Its types are its own, not shared with other users of ctypes."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def call_at(f: Function, address: int, result: Type | None, *args: Operand) -> Value:
    """Call the function at an address. Plain numbers are passed as 64-bit words."""
    return f.call(f.constant(address, PTR), result, *[f.constant(0).like(arg) for arg in args])


@cache
def c_address(name: str) -> int:
    """The address of a function of CPython's or of the C library's. On POSIX they are all under one handle."""
    is_shared = os.name == "posix" or name.startswith(("Py", "_Py"))
    return ctypes.cast((ctypes.pythonapi if is_shared else ctypes.CDLL("ucrtbase"))[name], ctypes.c_void_p).value or 0


def call_c(f: Function, name: str, result: Type | None, *args: Operand) -> Value:
    return call_at(f, c_address(name), result, *args)


def call_builtin(f: Function, builtin: Any, argument: Any = NotImplemented) -> Value:
    """Call the C function behind a builtin that takes one argument, or none and so ignores it."""
    address = python_function("PyCFunction_GetFunction", ctypes.c_void_p, ctypes.py_object)(builtin)
    return call_at(f, address, PTR, keep_for_good(builtin.__self__), keep_for_good(argument))


def c_int(f: Function, number: int) -> Value:
    return f.constant(number, I32)


def named(f: Function, function: str) -> Value:
    """The address of another function in the module."""
    return Value(f, f"@{function}", PTR)


def are_equal(a: Value, b: Value) -> Value:
    """Python's `==` on two objects: 1, 0, or -1 if it raises."""
    return call_c(a.function, "PyObject_RichCompareBool", I32, a, b, c_int(a.function, _PY_EQ))


def keep_for_good(value: object) -> int:
    """The address of an object that now outlives even the interpreter's shutdown, as generated code does."""
    python_function("Py_IncRef", None, ctypes.py_object)(value)
    return id(value)


def compile_for_good(module: Module, level: int) -> dict[str, int]:
    """The addresses of its functions, which are never freed."""
    keep_for_good(code := MachineCode(module, level=level))
    return code.addresses


def read(pointer: Value) -> Value:
    return pointer.function.effect(f"load atomic i64, {pointer} seq_cst, align 8", I64)


def publish(pointer: Value, value: Value) -> None:
    """Store a word, so that a thread which reads it also sees all that this one has stored before."""
    pointer.function.emit(f"store atomic {value}, {pointer} release, align 8")


def update(operation: str, pointer: Value, operand: Operand) -> Value:
    """Apply "xchg", "add" or "or" to a word, and give what it held before."""
    f = pointer.function
    return f.effect(f"atomicrmw {operation} {pointer}, {f.constant(0).like(operand)} seq_cst", I64)


def replace(pointer: Value, old: int, new: Operand) -> Value:
    """Compare and swap a word, and give whether it held `old`."""
    f = pointer.function
    pair = f.effect(f"cmpxchg {pointer}, i64 {old}, {f.constant(0).like(new)} seq_cst seq_cst", I64)
    return f.effect(f"extractvalue {{i64, i1}} {pair.text}, 0", I64).eq(old)


def held_lock(f: Function) -> Value:
    """A new lock that blocks whoever next acquires it."""
    lock = call_c(f, "PyThread_allocate_lock", PTR)
    call_c(f, "PyThread_acquire_lock", I32, lock, c_int(f, 1))
    return lock


def start_thread(f: Function, function: str, argument: Value) -> Value:
    """Start a thread that knows nothing of Python and does not hold up the exit, and give whether that worked."""
    return call_c(f, "PyThread_start_new_thread", I32, named(f, function), argument).ne(-1)


def now(f: Function) -> Value:
    """Nanoseconds on a steady clock, without the GIL. The monotonic one may tick only every 16 ms on Windows."""
    if not hasattr(ctypes.pythonapi, "PyTime_PerfCounterRaw"):  # before Python 3.13
        return call_c(f, "_PyTime_GetPerfCounter", I64)
    answer = f.stack(8)
    call_c(f, "PyTime_PerfCounterRaw", I32, answer)
    return f.load(answer, I64)


def give_way(f: Function) -> None:
    """Let another thread have this core. On a crowded machine, whoever this one waits for may need it."""
    if os.name == "posix":
        call_c(f, "sched_yield", I32)


def pause(f: Function) -> None:
    """Tell the processor that this loop only waits."""
    if f.target.is_x86:
        f.call("llvm.x86.sse2.pause", None)
    elif f.target.triple.startswith(("aarch64", "arm64")):
        f.call("llvm.aarch64.hint", None, c_int(f, 1))
