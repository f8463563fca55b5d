"""The generated functions that pick rows by a mask. They read the mask as bits, 64 at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from taut.codegen.function import Function, Module
from taut.codegen.ir import BOOL, I64, PTR, Value, integer
from taut.codegen.machine_code import LLVM_LOCK
from taut.codegen.target import host
from taut.runtime.native import objects
from taut.runtime.native.system import call_at, compile_for_good

_BLOCK, _BYTE = 64, integer(8)
_INLINE_BYTES = 64


@contextmanager
def _blocks(f: Function, mask: Value, length: Value) -> Iterator[tuple[Value, Value]]:
    with f.count(0, length, _BLOCK) as start:
        place = f.stack(_BLOCK)
        with f.choose(length - start >= _BLOCK) as choice:
            f.store(place, f.load(mask + start, _BYTE, _BLOCK, align=1), align=1)
            choice.otherwise()
            f.store(place, f.constant(0, _BYTE, _BLOCK), align=1)
            objects.copy(place, mask + start, length - start)
        yield start, f.effect(f"bitcast {f.load(place, _BYTE, _BLOCK, align=1).ne(0)} to i64", I64)


@cache
def _compile(row: int | None) -> dict[str, int]:
    """Compile for rows of so many bytes. With 0 they are positions, and with None they have any size."""
    module = Module(host())
    f = module.function("count", I64, [PTR, I64])
    total = f.variable(f.constant(0))
    with _blocks(f, *f.parameters) as (_, bits):
        total.set(total.value + f.call("llvm.ctpop.i64", I64, bits))
    f.ret(total.value)

    f = module.function("compress", I64, [PTR, PTR, PTR, I64, I64, I64])
    target, source, mask, length, size, room = f.parameters
    place, picked = f.variable(target), f.variable(f.constant(0))
    with _blocks(f, mask, length) as (start, bits):
        wanted = picked.value + f.call("llvm.ctpop.i64", I64, bits)
        with f.when(wanted > room, rare=True):
            f.ret(picked.value)
        picked.set(wanted)
        left = f.variable(bits)
        with f.loop() as picking:
            picking.leave(left.value.eq(0))
            position = start + f.call("llvm.cttz.i64", I64, left.value, f.constant(True, BOOL))
            if row is None:
                objects.copy(place.value, source + position * size, size)
            else:
                f.store(place.value, f.load(source + position * row, _BYTE, row, align=1) if row else position, align=1)
            place.set(place.value + size)
            left.set(left.value & left.value - 1)
    f.ret(picked.value)
    return compile_for_good(module, level=1)


def count(mask: Value, length: Value, row: Value | None) -> Value:
    """Count the mask's true elements. `row` only chooses the module that `compress` will need too."""
    return call_at(mask.function, _functions(row)["count"], I64, mask, length)


def compress(target: Value, source: Value | None, mask: Value, length: Value, row: Value, room: Value) -> Value:
    """Copy the rows that a mask picks, or without a source their positions, and give how many that was.

    It is never more than `room`, even if another thread has changed the mask since it was counted.
    """
    address = _functions(None if source is None else row)["compress"]
    return call_at(mask.function, address, I64, target, target if source is None else source, mask, length, row, room)


def _functions(row: Value | None) -> dict[str, int]:
    with LLVM_LOCK:
        return _compile(0 if row is None else int(row.known) if row.known and row.known <= _INLINE_BYTES else None)
