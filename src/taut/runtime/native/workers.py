"""Shares a long launch's tiles among threads that never touch Python.

The caller and the workers are parties. Each starts on its own contiguous share, the same at every call, and then helps
with the others'. The caller invites each worker, and at the end takes back any invitation that was not accepted, so
it never waits for a worker that is slow to wake.
"""

import ctypes
import os
from array import array
from functools import cache
from math import trunc
from typing import NamedTuple

from taut.codegen.function import Function, Module
from taut.codegen.ir import BOOL, I32, I64, PTR, Value, minimum
from taut.codegen.machine_code import LLVM_LOCK
from taut.codegen.target import host
from taut.graph.traced import greatest, least
from taut.runtime import threads
from taut.runtime.native.records import Address, Record, immortal
from taut.runtime.native.system import (
    c_int,
    call_c,
    compile_for_good,
    give_way,
    held_lock,
    keep_for_good,
    now,
    pause,
    read,
    replace,
    start_thread,
    update,
)
from taut.runtime.native.trials import emit_sharing_pays

# Times are in nanoseconds. A launch's is the planner's guess for one thread.
LONG = 6_000  # from here on, a launch lets go of the GIL and takes helpers
_SHARE = LONG // 2  # the least work for which a spinning worker is invited
_WAKING_SHARE = 30_000  # and for which a sleeping one is woken, which costs the caller a system call
_SPIN = 250_000
_SELFISH_SPIN = 5_000
_CHUNK = 200_000  # the most that a party claims at once, and so about the longest that the others wait at the end
_ROUND = 100_000_000  # between checks for Ctrl-C

_LAUNCHER = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
INTERRUPTED = -1  # in place of a kernel's status: a signal handler has raised
_IDLE, _INVITED, _WORKING = range(3)
_LINE = 128  # fields that different threads write are this far apart


class Launch(NamedTuple):
    """A kernel with its tiles, and how threads should share them."""

    kernel: Address
    words: Address
    tiles: int
    parties: int  # the most that it has work for; zero if it is short
    sleepers: int  # how many of them are worth waking
    chunk: int  # in tiles, like the next
    round: int
    interruptible: int


def describe_launch(kernel: int, words: int, tiles: int, nanoseconds: float, interruptible: bool) -> Launch:
    def tiles_in(time: int) -> int:
        return greatest(1, least(tiles, trunc(tiles * time / greatest(nanoseconds, 1))))

    parties = least(tiles, trunc(nanoseconds / _SHARE)) * least(1, trunc(nanoseconds / LONG))  # which needs no guard
    sleepers = least(parties, trunc(nanoseconds / _WAKING_SHARE))
    round = greatest(tiles_in(_ROUND), 2 * threads.shared_count())
    return Launch(Address(kernel), Address(words), tiles, parties, sleepers, tiles_in(_CHUNK), round, interruptible)


def launch_of(kernel: Value, words: Value, tiles: Value, nanoseconds: Value) -> tuple[Value | int, ...]:
    """The fields of a launch that generated code has timed, and that is short enough for one round."""
    parties = minimum(tiles, nanoseconds / _SHARE)
    chunk = tiles * _CHUNK / nanoseconds + 1
    return kernel, words, tiles, parties, minimum(parties, nanoseconds / _WAKING_SHARE), chunk, tiles, 0


class _Crew(NamedTuple):
    busy: int
    ready: int  # parties that have their lock and their thread
    finished: int  # when the last job did


class _Job(NamedTuple):
    kernel: Address
    pointers: Address
    words: Address
    chunk: int
    parties: int
    status: int


class _Party(NamedTuple):
    state: int
    asleep: int  # whoever clears this for another party must release that party's lock
    lock: Address


class _Share(NamedTuple):
    next: int
    end: int


class _Shared:
    """The records that the threads share, as one function sees them."""

    TRIALS = 2 * _LINE * (threads.MAX_THREADS + 1)  # where their state is
    SIZE = TRIALS + _LINE

    def __init__(self, f: Function, address: int) -> None:
        self._start = f.constant(address, PTR)
        self.crew, self.job = Record(_Crew, self._start), Record(_Job, self._start + _LINE)

    def party(self, number: Value | int) -> Record:
        return Record(_Party, self._start + (number + 1) * (2 * _LINE))

    def share(self, number: Value) -> Record:
        return Record(_Share, self.party(number).pointer + _LINE)


def _emit_await(module: Module) -> None:
    """Returns once a word holds a value. The party spins for a while, and then sleeps until it is woken."""
    f = module.function("await", None, [PTR, I64, PTR])
    word, wanted, party = f.parameters[0], f.parameters[1], Record(_Party, f.parameters[2])
    with f.loop():
        began = f.variable(f.constant(0))
        with f.loop() as spin:
            with f.count(0, 64):
                with f.when(read(word).eq(wanted)):
                    f.ret()
                pause(f)
            time = now(f)
            began.set(began.value.eq(0).select(time, began.value))
            spin.leave(time - began.value > _SPIN)
            with f.when(time - began.value > _SELFISH_SPIN):
                give_way(f)
        update("xchg", party.at("asleep"), 1)
        with f.when(read(word).eq(wanted)), f.when(replace(party.at("asleep"), 1, 0)):
            f.ret()
        call_c(f, "PyThread_acquire_lock", I32, party.lock, c_int(f, 1))


def _wake(f: Function, party: Record) -> None:
    with f.when(read(party.at("asleep")).ne(0)), f.when(replace(party.at("asleep"), 1, 0)):
        call_c(f, "PyThread_release_lock", None, party.lock)


def _emit_work(module: Module, address: int) -> None:
    """Runs chunks of the party's own share, and then of each other share, until none is left."""
    f = module.function("work", None, [I64])
    shared = _Shared(f, address)
    job = shared.job
    parties, chunk = job.parties, job.chunk
    with f.count(f.parameters[0], f.parameters[0] + parties) as turn:
        share = shared.share((turn < parties).select(turn, turn - parties))
        end = share.end
        with f.loop() as claims:
            claims.leave(read(share.at("next")) >= end)
            first = update("add", share.at("next"), chunk)
            claims.leave(first >= end)
            status = f.call(job.kernel, I32, job.pointers, job.words, first, minimum(first + chunk, end))
            with f.when(status.ne(0), rare=True):
                update("or", job.at("status"), status.to(I64))
    f.ret()


def _emit_worker(module: Module, address: int) -> None:
    f = module.function("worker", None, [I64])
    shared = _Shared(f, address)
    party = shared.party(f.parameters[0])
    with f.loop():
        f.call("await", None, party.at("state"), f.constant(_INVITED), party.pointer)
        with f.when(replace(party.at("state"), _INVITED, _WORKING)):
            f.call("work", None, f.parameters[0])
            update("xchg", party.at("state"), _IDLE)
            _wake(f, shared.party(0))


def _emit_enlist(module: Module, address: int) -> None:
    """`enlist` needs the GIL, and says how many parties the caller gets. With more than one, it holds the crew."""
    f = module.function("enlist", I64, [I64])
    shared = _Shared(f, address)
    wanted = minimum(f.parameters[0], f.load(f.constant(ctypes.addressof(threads.COUNT), PTR), I64))
    answer = f.stack(8)
    call_c(f, "PyContextVar_Get", I32, id(threads.ALONE), 0, answer)
    alone = f.load(answer, PTR)
    call_c(f, "Py_DecRef", None, alone)
    with f.when(alone.eq(id(True)) | (wanted < 2)):
        f.ret(f.constant(1))
    with f.when(~replace(shared.crew.at("busy"), 0, 1)):
        f.ret(f.constant(1))
    with f.loop() as hiring:
        number = shared.crew.ready
        hiring.leave(number >= wanted)
        party = shared.party(number)
        with f.when(party.lock.eq(0)):
            party.set("lock", held_lock(f))
        with f.when(number > 0):
            hiring.leave(~start_thread(f, "worker", number))
        shared.crew.set("ready", number + 1)
    parties = minimum(wanted, shared.crew.ready)
    with f.when(parties < 2):  # the system gave no thread
        update("xchg", shared.crew.at("busy"), 0)
    f.ret(parties)


def _emit_share(module: Module, address: int) -> None:
    """`share` runs a range of tiles on the crew without the GIL, and then lets go of the crew."""
    f = module.function("share", I32, [PTR, PTR, I64, I64, I64])
    launch, (pointers, first, end, parties) = Record(Launch, f.parameters[0]), f.parameters[1:]
    shared, count = _Shared(f, address), end - first
    chunk = minimum(launch.chunk, count / (parties * 8) + 1)
    job = (launch.kernel, pointers, launch.words, chunk, parties, f.constant(0))
    for field, value in zip(_Job._fields, job, strict=True):
        shared.job.set(field, value)
    with f.count(0, parties) as number:
        shared.share(number).set("next", first + count * number / parties)
        shared.share(number).set("end", first + count * (number + 1) / parties)
    # Launches that come in quick succession are worth waking everyone for, however short each is.
    sleepers = (now(f) - shared.crew.finished < _SPIN).select(parties, launch.sleepers)
    with f.count(1, parties) as number:
        update("xchg", shared.party(number).at("state"), _INVITED)
        with f.when(number < sleepers):
            _wake(f, shared.party(number))
    f.call("work", None, f.constant(0))
    with f.count(1, parties) as number:
        state = shared.party(number).at("state")
        with f.when(~replace(state, _INVITED, _IDLE)):
            f.call("await", None, state, f.constant(_IDLE), shared.party(0).pointer)
    status = shared.job.status.to(I32)
    shared.crew.set("finished", now(f))
    update("xchg", shared.crew.at("busy"), 0)
    f.ret(status)


def _emit_launch(module: Module) -> None:
    """`launch` needs the GIL. It runs a long launch in rounds, before each of which signal handlers may run."""
    f = module.function("launch", I32, [PTR, PTR])
    launch, pointers = Record(Launch, f.parameters[0]), f.parameters[1]
    tiles, round = launch.tiles, launch.round
    status, most = f.variable(c_int(f, 0)), f.variable(launch.parties)
    with f.when(launch.chunk >= tiles):  # so it is short enough for its arrays to stay in a cache
        pays = f.call("sharing_pays", BOOL, launch.kernel.to(I64) + tiles)
        most.set(pays.select(most.value, 1))
    with f.count(0, tiles, round) as first:
        with f.when(launch.interruptible.ne(0)), f.when(call_c(f, "PyErr_CheckSignals", I32).ne(0)):
            f.ret(c_int(f, INTERRUPTED))
        end = minimum(first + round, tiles)
        parties = f.call("enlist", I64, minimum(most.value, end - first))
        thread = call_c(f, "PyEval_SaveThread", PTR)
        with f.choose(parties > 1) as choice:
            status.set(status.value | f.call("share", I32, launch.pointer, pointers, first, end, parties))
            choice.otherwise()
            status.set(status.value | f.call(launch.kernel, I32, pointers, launch.words, first, end))
        call_c(f, "PyEval_RestoreThread", None, thread)
    f.ret(status.value)


@cache
def _compile() -> int:
    module, address = Module(host()), immortal(_Shared.SIZE)
    _emit_await(module)
    emit_sharing_pays(module, address + _Shared.TRIALS)
    for emit in (_emit_work, _emit_worker, _emit_enlist, _emit_share):
        emit(module, address)
    _emit_launch(module)
    keep_for_good((threads.COUNT, threads.ALONE))
    if hasattr(os, "register_at_fork"):  # a child has no workers, and starts its own
        os.register_at_fork(after_in_child=lambda: ctypes.memset(address, 0, _Shared.SIZE))
    # Cache misses set the pace of this code, so it is not worth five times as long in LLVM.
    return compile_for_good(module, level=0)["launch"]


def launcher() -> int:
    """The address of `i32 launch(ptr Launch, ptr pointers)`, which is called with the GIL."""
    if not is_loaded():
        with LLVM_LOCK:
            return _compile()
    return _compile()


def run(launch: Launch, pointers: int) -> int:
    """Run a launch from Python, and give its status."""
    record = array("q", launch)
    return int(_LAUNCHER(launcher())(record.buffer_info()[0], pointers))


def is_loaded() -> bool:
    return bool(_compile.cache_info().currsize)
