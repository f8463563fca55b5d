"""The undo log, with which an exit takes back what has been written since its checkpoint.

An entry is the old bytes, and then their address and length. A statement's log is short, unless it has a recursion.
That one grows until it is as large as the arrays, and then gives way to a copy of each.
"""

from contextlib import ExitStack
from functools import cache
from typing import NamedTuple, cast

from taut.backend.containers import ContainerWriter
from taut.codegen.function import Module
from taut.codegen.ir import I32, I64, PTR, Value, integer, maximum, minimum
from taut.codegen.machine_code import LLVM_LOCK
from taut.codegen.target import host
from taut.graph import Dim
from taut.ir import program as ir
from taut.runtime.native import memory, objects
from taut.runtime.native.records import WORD, Address, Record, count_of, get, put, row
from taut.runtime.native.system import c_int, call_at, call_c, compile_for_good

_SHORT_BYTES = 16 << 10
_TRAILER = 2 * WORD


class Journal(NamedTuple):
    """A table of extents follows this. Only what lies in one is put back, since other memory may have been freed."""

    start: Address
    used: int
    room: int  # or 0 once the arrays have been copied, so that nothing more is logged
    capacity: int
    logged: int  # the bytes of the entries before those copies
    allocated: Address  # unless it is still on the stack


class Extent(NamedTuple):
    low: int
    high: int
    written_low: int  # of what has been written since the copy. Other threads may be using the rest
    written_high: int


class Log(NamedTuple):
    """What the journal is for, while one exit can be taken."""

    buffers: list[ir.Buffer]
    grows: bool


def logs_of(program: ir.Program) -> dict[ir.Exit, Log]:
    """Find the buffers that each exit restores: those that are saved for it, and that CPython can see."""
    saved: dict[ir.Exit, set[ir.Buffer]] = {}
    for save in (x for x in ir.running(program.body) if isinstance(x, ir.Save)):
        saved.setdefault(save.exit, set()).add(save.target.buffer)
    logs = {}
    for exit, targets in saved.items():
        views = [*(x.value for x in program.inputs), *(x for statement in exit.body for x in ir.reads(statement))]
        visible = dict.fromkeys(view.buffer for view in views if isinstance(view, ir.View))
        grows = any(isinstance(x, ir.Recursion) and x.exit is exit for x in ir.running(program.body))
        logs[exit] = Log([buffer for buffer in visible if any(map(buffer.may_overlap, targets))], grows)
    return logs


def _extents(journal: Record) -> Value:
    return journal.pointer + WORD * len(Journal._fields)


def _entry_bytes(length: Value) -> Value:
    return ((length + (WORD - 1)) & -WORD) + _TRAILER


def _append(journal: Record, address: Value, length: Value) -> None:
    f, entry = address.function, journal.start + (used := journal.used)
    if length.known is not None and length.known <= _TRAILER:
        f.store(entry, f.load(address, integer(8), int(length.known), align=1), align=1)
    else:
        objects.copy(entry, address, length)
    trailer = entry + (_entry_bytes(length) - _TRAILER)
    put(trailer, 0, address)
    put(trailer, 1, length)
    journal.set("used", used + _entry_bytes(length))


class JournalWriter(ContainerWriter):
    _logs: dict[ir.Exit, Log]

    @property
    def _journal(self) -> Record:
        raise NotImplementedError

    def _new_journal(self) -> Record:
        most = max(len(log.buffers) for log in self._logs.values())
        journal = Record(Journal, self.f.stack(WORD * (len(Journal._fields) + 1 + most * len(Extent._fields))))
        journal.set("start", self.f.stack(_SHORT_BYTES))
        journal.set("capacity", _SHORT_BYTES)
        journal.set("allocated", 0)
        return journal

    def _free_journal(self) -> None:
        with self.f.when((allocated := self._journal.allocated).ne(0), rare=True):
            call_at(self.f, memory.pool().free, None, 0, allocated, 0)

    def _open_journal(self, log: Log) -> None:
        self._journal.set("used", 0)
        self._journal.set("room", self._journal.capacity if log.grows else _SHORT_BYTES)
        if log.grows:
            self._note_extents(log)

    def _note_extents(self, log: Log) -> None:
        put(extents := _extents(self._journal), 0, len(log.buffers))
        for position, buffer in enumerate(log.buffers):
            assert buffer.layout is not None
            for field, end in zip(Extent._fields, self.extent(buffer.layout), strict=False):
                row(Extent, extents, self.f.constant(position)).set(field, end)

    def _undo(self, log: Log) -> None:
        self._note_extents(log)
        _call("undo", self._journal.pointer)

    def _write_save(self, save: ir.Save) -> None:
        """Log each run of elements that lie side by side."""
        view, size = save.target, save.target.dtype.itemsize
        axes, run = list(zip(view.shape, view.strides, strict=True)), cast(Dim, 1)
        while dense := next((axis for axis in axes if axis[1] == run), None):
            axes.remove(dense)
            run *= dense[0]
        with self.aside(), ExitStack() as loops:
            address = self.address(view)
            for length, stride in axes:
                address += loops.enter_context(self.f.count(0, self.size(length))) * self.size(stride * size)
            self._log(save, address, self.size(run * size))

    def _log(self, save: ir.Save, address: Value, length: Value) -> None:
        f, journal, log, view = self.f, self._journal, self._logs[save.exit], save.target
        is_full = journal.used + _entry_bytes(length) > journal.room
        if not log.grows:
            self._leave_if(is_full, save.exit)
            _append(journal, address, length)
            return
        with self.aside(), f.choose(is_full) as choice:
            with f.when(journal.room.ne(0), rare=True):
                self._leave_if(_call("overflow", journal.pointer, address, length).ne(0), save.exit)
            for position in (k for k, buffer in enumerate(log.buffers) if buffer.may_overlap(view.buffer)):
                extent = row(Extent, _extents(journal), f.constant(position))
                extent.set("written_low", minimum(extent.written_low, address.to(I64)))
                extent.set("written_high", maximum(extent.written_high, address.to(I64) + length))
            choice.otherwise()
            _append(journal, address, length)


def _call(name: str, *args: Value) -> Value:
    with LLVM_LOCK:
        return call_at(args[0].function, _compiled()[name], I32, *args)


@cache
def _compiled() -> dict[str, int]:
    module = Module(host())
    _emit_overflow(module, memory.pool())
    _emit_undo(module)
    return compile_for_good(module, level=1)


def _emit_overflow(module: Module, pool: memory.Pool) -> None:
    """`i32 overflow(journal, address, length)` logs what there was no room for. It gives 1 if memory is lacking."""
    f = module.function("overflow", I32, [PTR, PTR, I64])
    journal, (address, length) = Record(Journal, f.parameters[0]), f.parameters[1:]
    extents, used, copies = _extents(journal), journal.used, f.variable(f.constant(0))
    with f.count(0, count_of(extents)) as position:
        extent = row(Extent, extents, position)
        copies.set(copies.value + _entry_bytes(maximum(extent.high - extent.low, 0)))
    needed = used + _entry_bytes(length)
    closes = needed * 4 >= copies.value  # since an entry costs much more than a copy of as many bytes
    with f.when((capacity := closes.select(used + copies.value, 2 * needed)) > journal.capacity):
        with f.when((grown := call_at(f, pool.allocate, PTR, capacity, 0)).eq(0)):
            f.ret(c_int(f, 1))
        objects.copy(grown, journal.start, used)
        with f.when(journal.allocated.ne(0)):
            call_at(f, pool.free, None, 0, journal.allocated, 0)
        for field, value in (("start", grown), ("allocated", grown), ("capacity", capacity)):
            journal.set(field, value)
    with f.choose(closes) as choice:
        journal.set("room", 0)
        journal.set("logged", used)
        with f.count(0, count_of(extents)) as position:
            extent = row(Extent, extents, position)
            _append(journal, extent.low.to(PTR), maximum(extent.high - extent.low, 0))
            extent.set("written_low", extent.high)
            extent.set("written_high", extent.low)
        choice.otherwise()
        journal.set("room", journal.capacity)
        _append(journal, address, length)
    f.ret(c_int(f, 0))


def _emit_undo(module: Module) -> None:
    """`i32 undo(journal)` puts back the entries, the newest first."""
    f = module.function("undo", I32, [PTR])
    journal = Record(Journal, f.parameters[0])
    extents, end = _extents(journal), f.variable(journal.used)
    with f.loop() as loop:
        loop.leave(end.value.eq(0))
        is_copy, trailer = journal.room.eq(0) & (end.value > journal.logged), journal.start + (end.value - _TRAILER)
        address, length = (get(trailer, field).to(I64) for field in range(2))
        end.set(end.value - _entry_bytes(length))
        with f.count(0, count_of(extents)) as position:
            extent = row(Extent, extents, position)
            low = maximum(maximum(address, extent.low), is_copy.select(extent.written_low, address))
            high = minimum(minimum(address + length, extent.high), is_copy.select(extent.written_high, extent.high))
            parts = low.to(PTR), journal.start + (end.value + low - address), high - low
            # An array that was not written may be read-only.
            with f.when(low < high), f.when(call_c(f, "memcmp", I32, *parts).ne(0)):
                objects.copy(*parts)
    f.ret(c_int(f, 0))
