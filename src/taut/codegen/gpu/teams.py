"""How the threads of a team find one another, and swap values to finish a reduction."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from taut.codegen.function import Function
from taut.codegen.ir import BOOL, I32, I64, U32, Type, Value, from_lanes, halves, integer
from taut.planner.gpu import WARP, Threads

Exchange: TypeAlias = Callable[[Value], tuple[Value, Value]]

_SHARED = Type("ptr addrspace(3)", "p", 64)
_SLOTS = "slots"


def special_register(function: Function, name: str) -> Value:
    return function.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32, pure=True)


def barrier(function: Function) -> None:
    """Wait for the whole block. No thread ends early, so all of them arrive."""
    function.call("llvm.nvvm.barrier0", None)


def exchanges(threads: Threads, lanes: int) -> list[Exchange]:
    """List the steps for `Accumulator.total` that merge these lanes, and leave each member with the team's result."""
    distances = [threads.spacing << bit for bit in range(threads.team.bit_length() - 1)]
    near, far = [d for d in distances if d < WARP], [d for d in distances if d >= WARP]
    steps: list[Exchange] = [halves] * (lanes.bit_length() - 1)
    steps += [partial(_within_warp, distance) for distance in near]
    if threads.spacing > 1 or not far:
        return steps + [partial(_between_warps, threads, distance) for distance in far]
    # Each warp's threads agree by now, so they can each fetch another warp's value, and go on with shuffles.
    return [*steps, partial(_from_every_warp, threads), *(partial(_within_warp, d // WARP) for d in far[1:])]


def _each_lane(value: Value, move: Callable[[Value], Value]) -> Value:
    """Move each lane's bits with `move`, which takes and gives an int32 or an int64."""
    type = value.type
    bits = value if type == BOOL else value.bitcast(integer(type.bits))
    carrier = integer(max(32, type.bits))
    moved = from_lanes([move(bits.lane(lane).to(carrier)) for lane in range(value.lanes)]).to(bits.type)
    return moved.bitcast(type)


def _within_warp(distance: int, value: Value) -> tuple[Value, Value]:
    function = value.function
    everyone, away, last = (function.constant(number, I32) for number in (-1, distance, WARP - 1))

    def shuffled(bits: Value) -> Value:
        if bits.type == I64:
            return shuffled(bits.to(I32)).to(U32).to(I64) | shuffled((bits >> 32).to(I32)).to(I64) << 32
        return function.call("llvm.nvvm.shfl.sync.bfly.i32", I32, everyone, bits, away, last)

    return value, _each_lane(value, shuffled)


def _through_shared_memory(threads: Threads, source: Value, bits: Value) -> Value:
    """The bits that the thread `source` has."""
    function = bits.function
    array = f"[{threads.block} x i64]"
    function.module.declarations[_SLOTS] = f"@{_SLOTS} = internal addrspace(3) global {array} undef, align 8"

    def slot(thread: Value) -> Value:
        text = f"getelementptr {bits.type.text}, {_SHARED.text} @{_SLOTS}, {thread}"
        return function.pure(text, _SHARED, 1, thread)

    function.store(slot(special_register(function, "tid")), bits)
    barrier(function)
    found = function.load(slot(source), bits.type)
    barrier(function)
    return found


def _between_warps(threads: Threads, distance: int, value: Value) -> tuple[Value, Value]:
    partner = special_register(value.function, "tid") ^ distance
    return value, _each_lane(value, partial(_through_shared_memory, threads, partner))


def _from_every_warp(threads: Threads, value: Value) -> tuple[Value, Value]:
    """Each thread takes the values of one of the team's warps, and of the warp that differs in the lowest bit."""
    thread, warps = special_register(value.function, "tid"), threads.team // WARP
    lane = thread & WARP - 1
    source = (thread & -threads.team) + (lane & warps - 1) * WARP + lane
    return _within_warp(1, _each_lane(value, partial(_through_shared_memory, threads, source)))
