"""The allocator of results, in the form of a NumPy data handler.

A fresh page costs more than most kernels spend on it, so freed blocks wait on a shelf for their size class. Only
atomic exchanges touch the shelves, so no thread and no fork can find them half changed. While large blocks wait, a
thread gives back those of each class that has gone unused for a second; when none are left, it ends.
"""

import ctypes
import mmap
import os
from functools import cache
from typing import NamedTuple

from taut.codegen.function import Function, Module
from taut.codegen.ir import F64, I32, I64, PTR, Value, maximum, minimum
from taut.codegen.machine_code import LLVM_LOCK
from taut.codegen.target import host
from taut.runtime.native import objects
from taut.runtime.native.records import WORD, Address, Record, immortal
from taut.runtime.native.system import (
    c_int,
    call_c,
    compile_for_good,
    held_lock,
    keep_for_good,
    read,
    replace,
    start_thread,
    update,
)
from taut.runtime.quotas import usable_memory
from taut.runtime.settings import whole_number

_LARGE = 32 << 10  # a larger block counts against the pool's limit, and is given back when idle
_MAPPED = 512 << 10  # a larger one comes straight from the system, since malloc might never give it back
_HAS_MMAP = hasattr(mmap, "MAP_ANONYMOUS")  # on Windows, malloc itself maps such blocks and gives them back
_HUGE = 4 << 20  # and a larger one asks for huge pages, as NumPy's do
_LINE, _PAGE, _HUGE_PAGE = 64, 4096, 2 << 20
_IDLE_MICROSECONDS = 1_000_000

# A size's class is the exponent and the first three mantissa bits of its float64: eight classes to a doubling.
_CLASS_SHIFT = 52 - 3
_FIRST_CLASS = (1023 + 6) * 8  # of 64 bytes
_CLASSES = (63 - 6) * 8 + 1
_FIRST_LARGE_CLASS = (_LARGE.bit_length() - 1 - 6) * 8 + 1
_PLACES = 30  # a long routine has dozens of temporaries of one size


class _Pool(NamedTuple):
    bytes: int  # in large blocks on the shelves
    sweeping: int


class _Shelf(NamedTuple):
    """The free blocks of one size class. `_PLACES` words follow, each empty or holding a block."""

    used: int  # since the last sweep
    requests: int  # since it was last cleared


class _Header(NamedTuple):
    """The record that lies just before a block's data."""

    spare: int  # these two are for a program, which counts its references to the memory
    owner: Address
    block: Address
    size: int


HEADER = WORD * len(_Header._fields)
_SHELF = WORD * (len(_Shelf._fields) + _PLACES)


class Pool(NamedTuple):
    """The addresses of `ptr allocate(i64 size, ptr neighbour)`, of `free(_, ptr data, _)` and of NumPy's handler."""

    allocate: int
    free: int
    handler: int


def pool() -> Pool:
    """The allocator, which is compiled at first use."""
    with LLVM_LOCK:
        return _compile()


@cache
def _compile() -> Pool:
    module, handler = Module(host()), objects.DataHandler()
    allocator = Allocator(module)
    addresses = compile_for_good(module, level=0)
    handler.fill([addresses[name] for name in Allocator.HANDLER])
    allocator.after_compiling(addresses)
    return Pool(addresses["allocate"], addresses["handler_free"], keep_for_good(handler.capsule))


def size_of(data: Value) -> Value:
    """Give the bytes that were asked for when this memory was allocated."""
    return Record(_Header, data + -HEADER).size


def _class_of(size: Value) -> Value:
    return ((maximum(size, _LINE) - 1).to(F64).bitcast(I64) >> _CLASS_SHIFT) + (1 - _FIRST_CLASS)


def _capacity(size_class: Value) -> Value:
    return ((size_class + _FIRST_CLASS) << _CLASS_SHIFT).bitcast(F64).to(I64)


def _length(size_class: Value) -> Value:
    """A block's length is its capacity, and room for the header and to place the data."""
    capacity = _capacity(size_class)
    length = capacity + (capacity > _LARGE).select(size_class.like(_PAGE + _LINE), 2 * _LINE)
    return (capacity >= _HUGE).select(length + (_HUGE_PAGE - 1) & -_HUGE_PAGE, length)  # so that Linux aligns it


class Allocator:
    """Adds `ptr allocate(i64 size, ptr neighbour)`, and the functions of a data handler, to a module."""

    HANDLER = ("handler_malloc", "handler_calloc", "handler_realloc", "handler_free")

    def __init__(self, module: Module) -> None:
        self._module = module
        self._address = immortal(_SHELF * (_CLASSES + 1))
        megabytes = whole_number("TAUT_POOL_MB", least=0)
        self._limit = min(usable_memory() // 8, 1 << 30) if megabytes is None else min(megabytes << 20, 1 << 60)
        self._emit_clear()
        self._emit_obtain()
        self._emit_allocate()
        self._emit_free()
        self._emit_sweep()
        self._emit_handler()

    def after_compiling(self, addresses: dict[str, int]) -> None:
        clear = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(addresses["clear_all"])

        def start_afresh() -> None:
            clear(1 << 62)
            ctypes.memset(self._address, 0, _SHELF)

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=start_afresh)

    def _pool(self, f: Function) -> Record:
        return Record(_Pool, f.constant(self._address, PTR))

    def _shelf(self, size_class: Value) -> Record:
        return Record(_Shelf, size_class.function.constant(self._address + _SHELF, PTR) + size_class * _SHELF)

    def _place(self, size_class: Value, number: Value) -> Value:
        return self._shelf(size_class).pointer.offset(number + len(_Shelf._fields), I64)

    def _count(self, size_class: Value, sign: int) -> None:
        f = size_class.function
        with f.when(size_class >= _FIRST_LARGE_CLASS):
            update("add", self._pool(f).at("bytes"), _capacity(size_class) * sign)

    def _emit_clear(self) -> None:
        f = self._module.function("release", None, [PTR, I64])
        block, size_class = f.parameters
        if _HAS_MMAP:
            with f.when(_capacity(size_class) > _MAPPED):
                call_c(f, "munmap", I32, block, _length(size_class))
                f.ret()
        call_c(f, "free", None, block)
        f.ret()

        f = self._module.function("clear", None, [I64])
        (size_class,) = f.parameters
        with f.count(0, _PLACES) as number, f.when(read(self._place(size_class, number)).ne(0)):
            block = update("xchg", self._place(size_class, number), 0)
            with f.when(block.ne(0)):
                f.call("release", None, block.to(PTR), size_class)
                self._count(size_class, -1)
        f.ret()

        f = self._module.function("clear_all", None, [I64])  # the large classes with so few requests
        with f.count(_FIRST_LARGE_CLASS, _CLASSES) as size_class:
            requests = self._shelf(size_class).requests
            with f.when(requests <= f.parameters[0]):
                f.call("clear", None, size_class)
        f.ret()

    def _emit_obtain(self) -> None:
        """Emit `obtain`, which gets a new block from the system, or null."""
        f = self._module.function("obtain", PTR, [I64])
        (size_class,) = f.parameters
        capacity, length = _capacity(size_class), _length(size_class)
        with f.when(capacity <= _MAPPED):
            f.ret(call_c(f, "malloc", PTR, length))
        f.call("clear_all", None, f.constant(1))  # a size that was wanted only once must not add to the peak
        if _HAS_MMAP:
            access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            block = call_c(f, "mmap", PTR, 0, length, c_int(f, access), c_int(f, kind), c_int(f, -1), 0)
        else:
            block = call_c(f, "malloc", PTR, length)
        with f.when(block.eq(-1 if _HAS_MMAP else 0)):
            f.call("clear_all", None, f.constant(1 << 62))
            f.ret(f.constant(0, PTR))
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with f.when(capacity >= _HUGE):  # but not for the last part, most of which may never be touched
                call_c(f, "madvise", I32, block, capacity & -_HUGE_PAGE, c_int(f, mmap.MADV_HUGEPAGE))
        f.ret(block)

    def _emit_allocate(self) -> None:
        f = self._module.function("allocate", PTR, [I64, PTR])
        size, neighbour = f.parameters
        with f.when((size >> 52).ne(0), rare=True):
            f.ret(f.constant(0, PTR))
        size_class = _class_of(size)
        shelf = self._shelf(size_class)
        shelf.set("requests", shelf.requests + 1)
        block, number = f.variable(f.constant(0)), f.variable(f.constant(0))
        with f.loop() as search:
            with f.when(read(self._place(size_class, number.value)).ne(0)):
                block.set(update("xchg", self._place(size_class, number.value), 0))
            number.set(number.value + 1)
            search.leave(block.value.ne(0) | number.value.eq(_PLACES))
        with f.choose(block.value.eq(0), rare=True) as choice:
            block.set(f.call("obtain", PTR, size_class).to(I64))
            with f.when(block.value.eq(0)):
                f.ret(f.constant(0, PTR))
            choice.otherwise()
            self._count(size_class, -1)
        # A load waits on an earlier store whose address has the same low 12 bits, so the result starts half a page
        # away from the input that streams beside it.
        start = block.value + (HEADER + _LINE - 1) & -_LINE
        shift = (neighbour.to(I64) + _PAGE // 2 - start) & (_PAGE - _LINE)
        data = (start + (size > _LARGE).select(shift, 0)).to(PTR)
        header = Record(_Header, data + -HEADER)
        header.set("block", block.value)
        header.set("size", size)
        f.ret(data)

    def _emit_free(self) -> None:
        f = self._module.function("handler_free", None, [PTR, PTR, I64])
        data, pool = f.parameters[1], self._pool(f)
        with f.when(data.eq(0), rare=True):
            f.ret()
        header = Record(_Header, data + -HEADER)
        block, size_class = header.block, _class_of(header.size)
        is_large = size_class >= _FIRST_LARGE_CLASS
        with f.when(~is_large | (read(pool.at("bytes")) + _capacity(size_class) <= self._limit)):
            self._shelf(size_class).set("used", 1)
            with f.count(0, _PLACES) as number, f.when(replace(self._place(size_class, number), 0, block.to(I64))):
                self._count(size_class, 1)
                with f.when(is_large), f.when(replace(pool.at("sweeping"), 0, 1)):
                    started = start_thread(f, "sweep", f.constant(0))
                    with f.when(~started):
                        update("xchg", pool.at("sweeping"), 0)
                f.ret()
        f.call("release", None, block, size_class)
        f.ret()

    def _emit_sweep(self) -> None:
        """Emit the thread that gives idle blocks back to the system."""
        f = self._module.function("sweep", None, [I64])
        pool, timer = self._pool(f), held_lock(f)
        with f.loop() as sweeps:
            call_c(f, "PyThread_acquire_lock_timed", I32, timer, _IDLE_MICROSECONDS, c_int(f, 0))
            with f.count(_FIRST_LARGE_CLASS, _CLASSES) as size_class:
                shelf = self._shelf(size_class)
                with f.when(update("xchg", shelf.at("used"), 0).eq(0)):
                    f.call("clear", None, size_class)
                    shelf.set("requests", 0)
            sweeps.repeat(read(pool.at("bytes")).ne(0))
            # A block that arrives from here on starts another thread, unless this one sees it first.
            update("xchg", pool.at("sweeping"), 0)
            sweeps.leave(read(pool.at("bytes")).eq(0))
            sweeps.leave(~replace(pool.at("sweeping"), 0, 1))
        call_c(f, "PyThread_release_lock", None, timer)
        call_c(f, "PyThread_free_lock", None, timer)
        f.ret()

    def _emit_handler(self) -> None:
        """Emit what NumPy calls if it resizes a result, or wants more memory on its behalf."""
        f = self._module.function("handler_malloc", PTR, [PTR, I64])
        f.ret(f.call("allocate", PTR, f.parameters[1], f.constant(0, PTR)))

        f = self._module.function("handler_calloc", PTR, [PTR, I64, I64])
        size = f.parameters[1] * f.parameters[2]
        data = f.call("allocate", PTR, size, f.constant(0, PTR))
        with f.when(data.ne(0)):
            call_c(f, "memset", PTR, data, c_int(f, 0), size)
        f.ret(data)

        f = self._module.function("handler_realloc", PTR, [PTR, PTR, I64])
        context, old, size = f.parameters
        data = f.call("allocate", PTR, size, old)
        with f.when(data.ne(0) & old.ne(0)):
            call_c(f, "memcpy", PTR, data, old, minimum(size, Record(_Header, old + -HEADER).size))
            f.call("handler_free", None, context, old, size)
        f.ret(data)
